"""sin and cos. Both evaluate the same two polynomials, so a pair of them costs little more."""

import math

from ..compiler.functions import Builtin, elementary, inline
from ..compiler.types import Bits, PerReal, Real, f32, f64
from ..prelude.fallback import libm_beyond
from ..prelude.scalars import from_bits, multiply_add, polynomial, select, to_bits
from .elementary import ROUNDER

# Below this, the products of a quadrant number with the 33-bit parts of pi / 2 are exact.
REDUCIBLE = 2.0**20
HALF_PI_1 = float.fromhex("0x1.921fb544p+0")
HALF_PI_2 = float.fromhex("0x1.0b4611a6p-34")
HALF_PI_3 = float.fromhex("0x1.3198a2ep-69")
HALF_PI_AFTER_1 = float.fromhex("0x1.0b4611a626331p-34")
HALF_PI_AFTER_3 = float.fromhex("0x1.b839a252049c1p-104")
TWO_OVER_PI = 2 / math.pi
SIGN_POSITION = PerReal(31, 63)

# fmt: off
# (sin(r) / r - 1) / r^2 and (cos(r) - 1) / r^2, in r^2, for |r| a little beyond pi / 4
SINE = PerReal(
    (-0.16666657, 0.008332238, -0.00019523567),
    (-0.16666666666666646, 0.008333333333325333, -0.00019841269831739406, 2.7557314267359586e-06,
     -2.5050837430502664e-08, 1.5900914441838738e-10),
)
COSINE = PerReal(
    (-0.5, 0.041666627, -0.0013886887, 2.4400084e-05),
    (-0.5, 0.041666666666666546, -0.0013888888888869543, 2.480158728748742e-05,
     -2.7557313900787924e-07, 2.0875672047604133e-09, -1.1357345601690215e-11),
)
# fmt: on
DOUBLE_ROUNDER = ROUNDER.f64

_sin_if_large = libm_beyond("sin", REDUCIBLE)
_cos_if_large = libm_beyond("cos", REDUCIBLE)


@inline
def _reduce_single(x: f32, quadrant: f64) -> f32:
    r = multiply_add(quadrant, -HALF_PI_1, f64(x))
    return f32(multiply_add(quadrant, -HALF_PI_AFTER_1, r))


@inline
def _reduce_double(x: f64, quadrant: f64) -> f64:
    r = multiply_add(quadrant, -HALF_PI_2, multiply_add(quadrant, -HALF_PI_1, x))
    return multiply_add(quadrant, -HALF_PI_AFTER_3, multiply_add(quadrant, -HALF_PI_3, r))


_reduce = Builtin("reduce", _reduce_single.resolve, _reduce_double.resolve)


@inline
def _shifted_sin(x: Real, quarter_turns: Bits) -> Real:
    """sin(x + quarter_turns * pi / 2)."""
    rounded = multiply_add(f64(x), TWO_OVER_PI, DOUBLE_ROUNDER)
    r = _reduce(x, rounded - DOUBLE_ROUNDER)
    square = r * r
    sine = multiply_add(r * square, polynomial(square, SINE), r)
    cosine = multiply_add(square, polynomial(square, COSINE), Real(1))
    quadrant = Bits(to_bits(rounded)) + quarter_turns
    size = select((quadrant & Bits(1)) == Bits(0), sine, cosine)
    return from_bits(to_bits(size) ^ ((quadrant >> Bits(1)) << Bits(SIGN_POSITION)))


@elementary
def sin(x: Real) -> Real:
    return _sin_if_large(x, select(x == Real(0), x, _shifted_sin(x, Bits(0))))


@elementary
def cos(x: Real) -> Real:
    return _cos_if_large(x, _shifted_sin(x, Bits(1)))
