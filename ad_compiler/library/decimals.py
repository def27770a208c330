"""Python's `round(number, digits)`. It rounds the exact value, where NumPy rounds a scaled one."""

from __future__ import annotations

from typing import Any

from ad_compiler.ir.types import is_floating
from ad_compiler.library import arithmetic, float_errors
from ad_compiler.library.arithmetic import as_python, where
from ad_compiler.library.conversion import asarray, stop_gradient
from ad_compiler.tracer.staging import require


def rounded(number: Any, digits: int) -> Any:
    """`number` is a Python int, bool or float that is known only at run time."""
    if is_floating(number.dtype):
        result = as_python(_rounded_float(stop_gradient(asarray(number)), digits))
        return float_errors.finite(result, number) if digits < -290 else result
    if digits >= 0:
        return number + 0
    if digits < -18:  # the unit itself outgrows 64 bits
        is_small = digits < -19 or (number >= -5 * 10**18) & (number <= 5 * 10**18)
        require(is_small, OverflowError, "a Python int outgrew 64 bits", implicit=False)
        return 0
    unit = 10**-digits
    count, rest = number // unit, number % unit
    return (count + (2 * rest + count % 2 > unit)) * unit


def _rounded_float(x: Any, digits: int) -> Any:
    if digits > 323:
        return x
    if digits < -308:
        return where(arithmetic.isfinite(x), arithmetic.copysign(0.0, x), x)
    # A power of ten in two factors, so that no product overflows. The first scales exactly.
    twos, fives = 2.0**digits, 5 ** abs(digits)
    high = float(fives)
    low = float(fives - int(high))
    y = x * twos
    scaled = y * high if digits >= 0 else y / high
    tie = arithmetic.floor(scaled) + 0.5
    side = _excess(y, high, tie) + y * low if digits >= 0 else -_excess(tie, high, y) - tie * low
    is_off_tie = (side != 0) & (abs(scaled) < 2.0**52)
    whole = where(is_off_tie, tie + arithmetic.copysign(0.5, side), arithmetic.rint(scaled))
    result = (whole / high if digits >= 0 else whole * high) / twos
    return where(abs(scaled) < 2.0**53, arithmetic.copysign(result, x), x)


def _excess(a: Any, b: Any, c: Any) -> Any:
    """`a * b - c`, with the right sign however close they are: each partial product is exact."""
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return a_high * b_high - c + a_high * b_low + a_low * b_high + a_low * b_low


def _halves(x: Any) -> tuple[Any, Any]:
    """Veltkamp's split into two floats of 26 bits, in a form that a fused multiply-add keeps."""
    spread = x * 2.0**27 + x
    high = spread - (spread - x)
    return high, x - high
