"""The real and imaginary part of each complex operation.

The inverse functions follow Kahan's "Branch Cuts for Complex Elementary Functions", which keeps the
sign of a zero on the cuts. Division is Smith's, as NumPy's is.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ad_compiler.ir.nodes import Const
from ad_compiler.ir.types import FLOAT32, FLOAT64
from ad_compiler.primitives import complexes, determinants, masking, matrices, reductions, views
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives.core import Term
from ad_compiler.primitives.elementwise import absolute, copysign, where

LARGEST_MULTIPLIED_POWER = 100  # as in NumPy
# Beyond what size a square leaves the range, and the factors for a larger and a smaller number.
_SCALES = {FLOAT32: (1e18, 2.0**-70, 2.0**90), FLOAT64: (1e150, 2.0**-600, 2.0**600)}


class Pair(NamedTuple):
    """A part may have fewer elements than the whole. One that is known to be zero is None."""

    re: Any
    im: Any

    def filled(self) -> Pair:
        zero = (self.re or self.im).constant(0)
        return Pair(self.re or zero, self.im or zero)

    def swapped(self) -> Pair:
        return Pair(self.im, self.re)


def _plus(a: Any, b: Any) -> Any:
    return a + b if a and b else a or b


def _minus(a: Any, b: Any) -> Any:
    return a - b if a and b else a or (b and -b)


def _product(a: Pair, b: Pair, times: Callable[[Term, Term], Term] = Term.__mul__) -> Pair:
    def term(x: Any, y: Any) -> Any:
        return x and y and times(x, y)

    return Pair(
        _minus(term(a.re, b.re), term(a.im, b.im)), _plus(term(a.re, b.im), term(a.im, b.re))
    )


def _scaled(z: Pair, factor: Any) -> Pair:
    return Pair(*(part and part * factor for part in z))


def _quotient(top: Pair, bottom: Pair) -> Pair:
    if bottom.im is None:
        return Pair(*(part and part / bottom.re for part in top))
    (a, b), (c, d) = top.filled(), bottom.filled()
    is_flat = ew.greater_equal(absolute(c), absolute(d))
    long, short = where(is_flat, c, d), where(is_flat, d, c)
    ratio = where(long.equals(0), 0, short / long)
    scale = 1 / (long + short * ratio)
    re = where(is_flat, a, b) + where(is_flat, b, a) * ratio
    return Pair(re * scale, where(is_flat, b - a * ratio, b * ratio - a) * scale)


def _where(flag: Term, a: Pair, b: Pair) -> Pair:
    return Pair(*((x or y) and where(flag, x or 0, y or 0) for x, y in zip(a, b, strict=True)))


def _either(test: Any) -> Callable[..., Term]:
    return lambda *zs: ew.bitwise_or(*map(test, *(z.filled() for z in zs)))


def _both(test: Any) -> Callable[..., Term]:
    return lambda *zs: ew.bitwise_and(*map(test, *(z.filled() for z in zs)))


_is_zero = _both(lambda part: part.equals(0))
_is_infinite, _is_finite = _either(ew.isinf), _both(ew.isfinite)
_ZERO = Pair(None, None)


def _modulus(z: Pair) -> Term:
    """Unlike the C library's `hypot`, this can be vectorised."""
    if not (z.re and z.im):
        return absolute(z.re or z.im)
    x, y = z
    size, (limit, down, up) = absolute(x) + absolute(y), _SCALES[x.dtype]
    scale = where(size > limit, down, where(size < 1 / limit, up, x.constant(1)))
    back = where(size > limit, 1 / down, where(size < 1 / limit, 1 / up, x.constant(1)))
    length = ew.sqrt(ew.square(x * scale) + ew.square(y * scale)) * back
    return where(_is_infinite(z), math.inf, length)


def _exp(z: Pair) -> Pair:
    if z.im is None:
        return Pair(ew.exp(z.re), None)
    if z.re is None:
        return Pair(ew.cos(z.im), ew.sin(z.im))
    size = ew.exp(z.re)
    return Pair(size * ew.cos(z.im), where(z.im.equals(0), z.im, size * ew.sin(z.im)))


def _expm1(z: Pair) -> Pair:
    x, y = z.filled()
    return Pair(ew.expm1(x) * ew.cos(y) - 2 * ew.square(ew.sin(0.5 * y)), ew.exp(x) * ew.sin(y))


def _log(z: Pair) -> Pair:
    x, y = z.filled()
    long, short = ew.maximum(absolute(x), absolute(y)), ew.minimum(absolute(x), absolute(y))
    near_one = 0.5 * ew.log1p((long - 1) * (long + 1) + short * short)
    size = where((long > 0.7) & (long < 1.5), near_one, ew.log(_modulus(z)))
    return Pair(size, ew.arctan2(y, x))


def _sqrt(z: Pair) -> Pair:
    x, y = z.filled()
    long = ew.sqrt(0.5 * absolute(x) + _modulus(_scaled(z, 0.5)))
    short = where(ew.isinf(y), math.inf, ew.over(absolute(y), 2 * long))
    return Pair(where(x < 0, short, long), copysign(where(x < 0, long, short), y))


def _known(z: Pair) -> complex | None:
    parts = [part.operand for part in z.filled()]
    return complex(*(x.value for x in parts)) if all(isinstance(x, Const) for x in parts) else None


def _whole_power(z: Pair, n: int) -> Pair:
    one = Pair(z.filled().re.constant(1), None)
    if n < 2:
        return z if n == 1 else one if n == 0 else _quotient(one, _whole_power(z, -n))
    half = _whole_power(z, n // 2)
    return _product(_product(half, half), z) if n % 2 else _product(half, half)


def _power(a: Pair, b: Pair) -> Pair:
    if (known := _known(b)) is not None and not known.imag:
        if known.real.is_integer() and abs(known) < LARGEST_MULTIPLIED_POWER:
            return _whole_power(a, int(known.real))
        if known == 0.5:
            return _sqrt(a)
    re = b.filled().re
    at_zero = where(re > 0, re.constant(0), math.nan)
    general = _where(_is_zero(a), Pair(at_zero, at_zero), _exp(_product(b, _log(a))))
    return _where(_is_zero(b), Pair(re.constant(1), None), general)


def _sinh(z: Pair) -> Pair:
    x, y = z.filled()
    return Pair(ew.sinh(x) * ew.cos(y), ew.cosh(x) * ew.sin(y))


def _cosh(z: Pair) -> Pair:
    x, y = z.filled()
    return Pair(ew.cosh(x) * ew.cos(y), ew.sinh(x) * ew.sin(y))


def _tanh(z: Pair) -> Pair:
    x, y = z.filled()
    tangent, sinh = ew.tan(y), ew.sinh(x)
    secant2 = 1 + ew.square(tangent)
    divisor = 1 + secant2 * ew.square(sinh)
    near = Pair(secant2 * ew.cosh(x) * sinh / divisor, tangent / divisor)
    far = Pair(copysign(1, x), 4 * tangent / secant2 * ew.exp(-2 * absolute(x)))
    return _where(absolute(x) > 20, far, near)


def _tanh_slope(z: Pair) -> Pair:
    """It is even, so the exponential can be made the small one."""
    small = _exp(_scaled(z, copysign(2, -z.filled().re))).filled()
    sum_ = Pair(1 + small.re, small.im)
    return _quotient(_scaled(small, 4), _product(sum_, sum_))


def _arcsin(z: Pair) -> Pair:
    x, y = z.filled()
    a, b = _sqrt(Pair(1 - x, -y)), _sqrt(Pair(1 + x, y))
    return Pair(ew.arctan2(x, a.re * b.re - a.im * b.im), ew.arcsinh(a.re * b.im - a.im * b.re))


def _arccos(z: Pair) -> Pair:
    x, y = z.filled()
    a, b = _sqrt(Pair(1 - x, -y)), _sqrt(Pair(1 + x, y))
    return Pair(2 * ew.arctan2(a.re, b.re), ew.arcsinh(b.re * a.im - b.im * a.re))


def _arccosh(z: Pair) -> Pair:
    x, y = z.filled()
    a, b = _sqrt(Pair(x - 1, y)), _sqrt(Pair(x + 1, y))
    return Pair(ew.arcsinh(a.re * b.re + a.im * b.im), 2 * ew.arctan2(a.im, b.re))


def _arctanh(z: Pair) -> Pair:
    x, y = z.filled()
    gap = ew.hypot(1 - absolute(x), y)
    near_pole = 0.5 * (ew.log(ew.hypot(1 + absolute(x), y)) - ew.log(gap))
    re = copysign(where(gap < 0.5, near_pole, 0.25 * ew.log1p(4 * absolute(x) / gap / gap)), x)
    return Pair(re, 0.5 * ew.arctan2(2 * y, (1 - x) * (1 + x) - y * y))


def _turned(formula: Callable[[Pair], Pair]) -> Callable[[Pair], Pair]:
    """From an odd function to its circular or hyperbolic twin."""
    return lambda z: formula(z.swapped()).swapped()


def _conj(z: Pair) -> Pair:
    return Pair(z.re, z.im and -z.im)


# Each takes a `Pair` for a complex operand and a `Term` for a real one, and gives either.
POINTWISE: dict[Any, Callable[..., Any]] = {
    complexes.complex_of: Pair,
    complexes.conj: _conj,
    complexes.modulus: _modulus,
    complexes.squared_modulus: lambda z: _plus(*(part and ew.square(part) for part in z)),
    ew.add: lambda a, b: Pair(*map(_plus, a, b)),
    ew.subtract: lambda a, b: Pair(*map(_minus, a, b)),
    ew.negative: lambda z: Pair(*(part and -part for part in z)),
    ew.multiply: _product,
    ew.square: lambda z: _product(z, z),
    ew.divide: _quotient,
    ew.power: _power,
    ew.times: lambda a, b: _where(_is_zero(a), _ZERO, _product(a, b)),
    ew.over: lambda a, b: _where(_is_zero(a), _ZERO, _quotient(a, b)),
    masking.scaled: lambda a, b: _where(_is_infinite(b) & _is_finite(a), _ZERO, _product(a, b)),
    masking.is_present: _either(masking.is_present),
    ew.where: _where,
    ew.alias: lambda z: z,
    ew.stop_gradient: lambda z: z,
    ew.equal: _both(ew.equal),
    ew.not_equal: _either(ew.not_equal),
    ew.isnan: _either(ew.isnan),
    ew.isinf: _is_infinite,
    ew.isfinite: _is_finite,
    ew.sqrt: _sqrt,
    ew.exp: _exp,
    ew.exp2: lambda z: _exp(_scaled(z, math.log(2))),
    ew.expm1: _expm1,
    ew.log: _log,
    ew.log2: lambda z: _scaled(_log(z), 1 / math.log(2)),
    ew.log10: lambda z: _scaled(_log(z), 1 / math.log(10)),
    ew.log1p: lambda z: _log(Pair(1 + z.filled().re, z.im)),
    ew.sinh: _sinh,
    ew.sin: _turned(_sinh),
    ew.cosh: _cosh,
    ew.cos: lambda z: _conj(_cosh(z.swapped())),
    ew.tanh: _tanh,
    ew.rounded_tanh: _tanh,
    ew.tan: _turned(_tanh),
    ew.tanh_slope: _tanh_slope,
    ew.arcsin: _arcsin,
    ew.arcsinh: _turned(_arcsin),
    ew.arccos: _arccos,
    ew.arccosh: _arccosh,
    ew.arctanh: _arctanh,
    ew.arctan: _turned(_arctanh),
}


def _as_real_matrix(a: Pair) -> Term:
    """It does to the real parts of a vector, above the imaginary ones, what `a` does."""
    axis = a.re.rank - 1
    halves = views.concatenate(a.re, -a.im, axis=axis), views.concatenate(a.im, a.re, axis=axis)
    return matrices.packed(*halves)


def _solver(solve: Any) -> Callable[[Pair, Pair], Pair]:
    def solved(a: Pair, b: Pair) -> Pair:
        matrix = _as_real_matrix(_conj(a) if solve is matrices.solve_transposed else a)
        return Pair(*matrices.rows_of(solve(matrix, matrices.packed(*b)), *a.re.shape[-2:]))

    return solved


def _inverse(a: Pair) -> Pair:
    zeros = a.re.constant(0).broadcast_to(a.re.shape)
    return _solver(matrices.solve)(a, Pair(matrices.identity_like(a.re), zeros))


def _determinant(a: Pair) -> Pair | None:
    if a.re.shape[-1] != 2:
        return None
    (p, q), (r, s) = (map(Pair, *rows) for rows in zip(*map(determinants.elements, a), strict=True))
    return Pair(*map(_minus, _product(p, s), _product(q, r)))


# These take parts of the whole shape, which only a product leaves out. None leaves it to the host.
MATRICES: dict[Any, Callable[..., Pair | None]] = {
    reductions.matmul: lambda a, b, **attrs: _product(
        a, b, lambda x, y: reductions.matmul(x, y, **attrs)
    ),
    matrices.solve: _solver(matrices.solve),
    matrices.solve_transposed: _solver(matrices.solve_transposed),
    matrices.inv: _inverse,
    determinants.det: _determinant,
}
