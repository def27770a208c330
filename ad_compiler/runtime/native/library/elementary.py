"""exp, log and their relatives as branch-free polynomials, so that loops over them vectorise.

The coefficients are weighted least-squares fits at Chebyshev nodes of the stated intervals.
"""

import math
from math import inf, nan

from ..compiler.functions import elementary, inline
from ..compiler.types import Bits, PerReal, Real
from ..prelude.scalars import (
    absolute,
    copysign,
    from_bits,
    multiply_add,
    polynomial,
    select,
    to_bits,
)

FRACTION_BITS = PerReal(23, 52)
SMALLEST_NORMAL = PerReal(2.0**-126, 2.0**-1022)
# Adding this rounds to an integer, which is then also in the low bits of the sum.
ROUNDER = PerReal(1.5 * 2**23, 1.5 * 2**52)
LOG2_E = 1 / math.log(2)
SQRT_HALF = math.sqrt(0.5)
# ln 2 in two parts, the first so short that its product with any exponent is exact.
LN2_HIGH = PerReal(float.fromhex("0x1.62ep-1"), float.fromhex("0x1.62e42feep-1"))
LN2_LOW = PerReal(3.1946184945309415e-05, 1.9082149292705877e-10)
EXP_IS_ZERO = PerReal(-104.0, -746.0)
EXP_IS_INFINITE = PerReal(89.0, 710.0)
ERF_IS_ONE = PerReal(4.0, 6.0)

# fmt: off
# (expm1(r) - r) / r^2 for |r| <= ln(2) / 2
EXPM1 = PerReal(
    (0.5, 0.16666546, 0.041666385, 0.008366225, 0.0013939254),
    (0.5, 0.16666666666666674, 0.041666666666666685, 0.008333333333322665, 0.0013888888888874474,
     0.0001984126988377058, 2.4801587345658497e-05, 2.7557246373990826e-06, 2.7557255340456863e-07,
     2.510834151992453e-08, 2.0920601008681037e-09),
)
# (2 atanh(s) / s - 2) / s^2, in s^2, for |s| <= 3 - sqrt(8)
ATANH = PerReal(
    (0.66666746, 0.39980298, 0.29808336),
    (0.6666666666666685, 0.39999999999703967, 0.2857142868368181, 0.22222204160918135,
     0.18183291882693564, 0.15320645055964752, 0.1473312061010299),
)
# erf(x) / x - 1, in x^2, for |x| <= 1
ERF = PerReal(
    (0.12837917, -0.37612626, 0.11283597, -0.026854329, 0.005189312, -0.0008018855, 7.8824974e-05),
    (0.12837916709551256, -0.37612638903183543, 0.1128379167094513, -0.026866170643256995,
     0.005223977607269946, -0.0008548325982543225, 0.00012055295112667001, -1.4924740785377576e-05,
     1.6447471190594618e-06, -1.6208829856810202e-07, 1.3721520406351094e-08,
     -7.798543850549947e-10),
)
# erfc(x) exp(x^2), in (x - 1) / (x + 2), for 1 <= x <= ERF_IS_ONE
SCALED_ERFC = PerReal(
    (0.4275836, -0.819643, 0.56998426, -0.18364647, -0.008015787),
    (0.42758357615580705, -0.8196360443517524, 0.5697080080045529, -0.18007610162859175,
     -0.025632360938276776, 0.027560674464966652, 0.00642878447134994, -0.0044532872974547034,
     -0.0024288967376219412, -9.247603867342799e-05, 0.0013406345524481092, -0.0002728492977171552),
)
# fmt: on


@inline
def _at_most(x: Real, limit: Real) -> Real:
    """Keeps a NaN, as `minimum` does, but is a single instruction."""
    return select(x > limit, limit, x)


@inline
def _scale(x: Real, exponent: Bits) -> Real:
    """x * 2^exponent, where both x and the result are normal."""
    return from_bits(to_bits(x) + (exponent << Bits(FRACTION_BITS)))


@inline
def _binary_exponent(x: Real) -> Real:
    """ROUNDER + k, for the k that puts exp(x) / 2^k nearest to 1."""
    return multiply_add(x, Real(LOG2_E), Real(ROUNDER))


@inline
def _reduced_expm1(x: Real, rounded: Real) -> Real:
    """exp(x) / 2^k - 1."""
    k = rounded - Real(ROUNDER)
    r = multiply_add(k, -Real(LN2_LOW), multiply_add(k, -Real(LN2_HIGH), x))
    return multiply_add(r * r, polynomial(r, EXPM1), r)


@elementary
def exp(x: Real) -> Real:
    # Computing an underflow is a hundred times slower than selecting its result.
    vanishes = x < Real(EXP_IS_ZERO)
    x = select(vanishes, Real(0), _at_most(x, Real(EXP_IS_INFINITE)))
    rounded = _binary_exponent(x)
    k = to_bits(rounded) - to_bits(Real(ROUNDER))
    # 2^k itself may be out of range, so apply it in halves.
    first, second = _scale(Real(1), k >> Bits(1)), _scale(Real(1), k - (k >> Bits(1)))
    return select(
        vanishes, Real(0), multiply_add(_reduced_expm1(x, rounded), first, first) * second
    )


@elementary
def expm1(x: Real) -> Real:
    clamped = select(x < Real(-40), Real(-40), _at_most(x, Real(EXP_IS_INFINITE)))
    rounded = _binary_exponent(clamped)
    small = _reduced_expm1(clamped, rounded)
    half = _scale(Real(0.5), to_bits(rounded))  # 2^k may overflow where the result does not
    large = Real(2) * multiply_add(small, half, half - Real(0.5))
    return copysign(select(rounded == Real(ROUNDER), small, large), x)


@elementary
def tanh(x: Real) -> Real:
    twice = Real(2) * _at_most(absolute(x), Real(20))
    rounded = _binary_exponent(twice)
    power = _scale(Real(1), to_bits(rounded))
    grown = multiply_add(_reduced_expm1(twice, rounded), power, power - Real(1))
    return copysign(grown / (grown + Real(2)), x)


@elementary
def tanh_slope(x: Real) -> Real:
    decay = exp(Real(-2) * absolute(x))
    return Real(4) * decay / ((Real(1) + decay) * (Real(1) + decay))


@elementary
def log(x: Real) -> Real:
    subnormal = x < Real(SMALLEST_NORMAL)
    normal = x * select(subnormal, Real(2.0**54), Real(1))
    # normal = 2^exponent * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
    exponent = (to_bits(normal) - to_bits(Real(SQRT_HALF))) >> Bits(FRACTION_BITS)
    f = _scale(normal, -exponent) - Real(1)
    k = from_bits(to_bits(Real(ROUNDER)) + exponent) - Real(ROUNDER)
    k -= select(subnormal, Real(54), Real(0))
    s = f / (f + Real(2))
    half_square = Real(0.5) * f * f
    series = multiply_add(s * s, polynomial(s * s, ATANH), half_square)
    tail = multiply_add(s, series, k * Real(LN2_LOW)) - half_square
    result = multiply_add(k, Real(LN2_HIGH), f + tail)
    special = select(x == Real(0), Real(-inf), select(x < Real(0), Real(nan), x))
    return select((x > Real(0)) & (x < Real(inf)), result, special)


@elementary
def log1p(x: Real) -> Real:
    total = Real(1) + x
    lost = (x - (total - Real(1))) / total  # what rounding the sum took from its logarithm
    return copysign(log(total) + select(lost == lost, lost, Real(0)), x)


@elementary
def erf(x: Real) -> Real:
    size = _at_most(absolute(x), Real(ERF_IS_ONE))
    square = size * size
    near = multiply_add(size, polynomial(square, ERF), size)
    scaled = polynomial((size - Real(1)) / (size + Real(2)), SCALED_ERFC)
    far = multiply_add(exp(-square), -scaled, Real(1))
    return copysign(select(size < Real(1), near, far), x)
