"""`pow` without branches or tables, so that a loop over an array vectorises.

The logarithm is kept in two doubles, and the error before the last rounding is a small part of an
ulp. So a power that a double can hold, such as `10.0 ** 15.0`, is exact.
"""

from math import inf, nan

from ..compiler.functions import Builtin, elementary, inline
from ..compiler.types import f32, f64
from ..prelude.scalars import absolute, fma, from_bits, polynomial, rint, select, signbit, to_bits
from . import elementary as series
from .elementary import LOG2_E, SQRT_HALF, exp, log

ROUNDER, SMALLEST_NORMAL = series.ROUNDER.f64, series.SMALLEST_NORMAL.f64
LN2_HIGH, LN2_LOW = series.LN2_HIGH.f64, series.LN2_LOW.f64
EXP_IS_ZERO, EXP_IS_INFINITE = series.EXP_IS_ZERO.f64, series.EXP_IS_INFINITE.f64
EXPM1 = series.EXPM1.f64
TWO_THIRDS_HIGH, TWO_THIRDS_LOW = 2 / 3, 2.0**-53 / 3
ATANH_TAIL = tuple(2 / k for k in range(5, 27, 2))  # (2 atanh(s) - 2 s - 2 s^3 / 3) / s^5, in s^2


@inline
def _lost(total: f64, large: f64, small: f64) -> f64:
    """What rounding took from `total = large + small`."""
    return (large - total) + small


@inline
def _exp(high: f64, low: f64) -> f64:
    is_ordinary = (high >= EXP_IS_ZERO) & (high <= EXP_IS_INFINITE)
    x, low = select(is_ordinary, high, 0.0), select(is_ordinary, low, 0.0)
    rounded = fma(x, LOG2_E, ROUNDER)
    near, rest = fma(rounded - ROUNDER, -LN2_HIGH, x), fma(rounded - ROUNDER, -LN2_LOW, low)
    r = near + rest
    lead = 1.0 + r
    tail = fma(r * r, polynomial(r, EXPM1), fma(_lost(r, near, rest), lead, _lost(lead, 1.0, r)))
    k = to_bits(rounded) - to_bits(ROUNDER)
    first, second = from_bits(((k >> 1) + 1023) << 52), from_bits((k - (k >> 1) + 1023) << 52)
    beyond = select(high < 0.0, 0.0, high * inf)
    return select(is_ordinary, (lead + tail) * first * second, beyond)


@inline
def _of_magnitude(x: f64, y: f64) -> f64:
    subnormal = x < SMALLEST_NORMAL
    normal = x * select(subnormal, 2.0**54, 1.0)
    exponent = (to_bits(normal) - to_bits(SQRT_HALF)) >> 52
    f = from_bits(to_bits(normal) - (exponent << 52)) - 1.0
    k = from_bits(to_bits(ROUNDER) + exponent) - ROUNDER - select(subnormal, 54.0, 0.0)
    # log(1 + f) = 2 atanh(s), for s = f / (2 + f).
    below = 2.0 + f
    inverse = 1.0 / below
    s = f * inverse
    s_low = fma(-s, _lost(below, 2.0, f), fma(-s, below, f)) * inverse
    square = s * s
    cube = square * s
    cube_low = fma(fma(s, s, -square), s, fma(square, s, -cube))
    third = cube * TWO_THIRDS_HIGH
    low = fma(cube, TWO_THIRDS_HIGH, -third) + fma(cube, TWO_THIRDS_LOW, cube_low * TWO_THIRDS_HIGH)
    low += fma(
        cube * square, polynomial(square, ATANH_TAIL), 2.0 * s_low * fma(square, 1.0 + square, 1.0)
    )
    first = k * LN2_HIGH + 2.0 * s
    second = first + third
    low += _lost(first, k * LN2_HIGH, 2.0 * s) + fma(k, LN2_LOW, _lost(second, first, third))
    high = second + low
    low = _lost(high, second, low)
    high = select((x > 0.0) & (x < inf), high, select(x == 0.0, -inf, x))
    return _exp(y * high, fma(y, low, fma(y, high, -(y * high))))


@inline
def _completed(x: f64, y: f64, size: f64) -> f64:
    """From `|x| ** y`, with the signs and the special cases of C's `pow`."""
    is_whole = rint(y) == y
    size = select((y == 0.0) | (x == 1.0) | ((x == -1.0) & is_whole), 1.0, size)
    size = select(signbit(x) & is_whole & (rint(0.5 * y) != 0.5 * y), -size, size)
    return select((x < 0.0) & (x > -inf) & (not is_whole), nan, size)


@elementary
def _double(x: f64, y: f64) -> f64:
    return _completed(x, y, _of_magnitude(absolute(x), y))


@elementary
def _single(x: f32, y: f32) -> f32:
    return f32(_completed(f64(x), f64(y), exp(f64(y) * log(absolute(f64(x))))))


vector_pow = Builtin("vector_pow", _single.resolve, _double.resolve)
