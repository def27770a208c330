"""Element-wise functions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ad_compiler.ir.types import BOOL, FLOAT64, is_floating, is_inexact
from ad_compiler.library import arithmetic, reductions
from ad_compiler.library.arithmetic import isinf, isnan, where
from ad_compiler.library.broadcasting import align
from ad_compiler.library.conversion import asarray, cast, copy
from ad_compiler.library.numpy.basics import (
    ZERO,
    as_ndarray,
    fewer,
    inexact,
    span,
    unboxed,
    weak,
    widened,
)
from ad_compiler.library.numpy.registry import provides, store
from ad_compiler.library.promotion import dtype_of, float_dtype, result_dtype
from ad_compiler.primitives import routines
from ad_compiler.primitives.elementwise import Elementwise
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import apply, checked_dtype, kind_of


def floats(*values: Any) -> list[Any]:
    """The operands of a ufunc that computes only in floating point."""
    operands, kind = arithmetic.operands_of(values)
    dtype = float_dtype(result_dtype(operands), kind)
    return [asarray(cast(x, dtype)) for x in operands]


def on_floats(primitive: Elementwise) -> Callable[..., Any]:
    return lambda *values: apply(primitive, *align(floats(*values)))


logaddexp = on_floats(routines.logaddexp)


def _logaddexp2(a: Any, b: Any) -> Any:
    a, b = reals(a, b)
    high, low = widened(where(a > b, a, b)), widened(where(a > b, b, a))
    is_infinite = isinf(high) & (high == low)
    power = arithmetic.exp2(where(is_infinite, 0, low - high))
    return cast(high + arithmetic.log1p(power) / math.log(2), a.dtype)


def _numbers(x: Any) -> Any:
    """For a ufunc that has no loop for booleans."""
    return cast(x, np.dtype(np.int8)) if (x := asarray(x)).dtype == BOOL else x


def _positive(x: Any) -> Any:
    if dtype_of(x) == BOOL:
        raise TypeError("`positive` does not take booleans")
    return arithmetic.positive(x)


def _reciprocal(x: Any) -> Any:
    x = _numbers(x)
    return 1 / x if is_inexact(x.dtype) else where(abs(x) == 1, x, ZERO)


def reals(*values: Any) -> list[Any]:
    if (operands := floats(*values))[0].dtype.kind == "c":
        raise TypeError("this ufunc does not take complex numbers")
    return operands


def _real(x: Any) -> Any:
    return reals(x)[0]


def _float_power(a: Any, b: Any) -> Any:
    dtype = np.result_type(dtype_of(a), dtype_of(b), FLOAT64)
    return arithmetic.power(cast(weak(a), dtype), cast(weak(b), dtype))


def _heaviside(x: Any, at_zero: Any) -> Any:
    x, at_zero = reals(x, at_zero)
    return where(x == 0, at_zero, arithmetic.maximum(arithmetic.sign(x), 0))


def _ignoring_nan(extreme: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, b: where(isnan(a), b, where(isnan(b), a, extreme(a, b)))


def _ldexp(x: Any, exponent: Any) -> Any:
    if is_inexact(dtype_of(exponent)):
        raise TypeError("the exponent of `ldexp` must be an integer")
    # In three steps, as 2 ** exponent alone may overflow where the product does not.
    (x,), exponent = reals(x), clip(cast(asarray(exponent), FLOAT64), -2200, 2200)
    third = arithmetic.trunc(exponent / 3)
    scaled = cast(x, FLOAT64) * arithmetic.exp2(third) * arithmetic.exp2(third)
    return cast(scaled * arithmetic.exp2(exponent - 2 * third), x.dtype)


_SAME_NAME = """absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and
    bitwise_or bitwise_xor cbrt ceil copysign cos cosh divide equal exp exp2 expm1 floor
    floor_divide fmod greater greater_equal hypot invert isfinite isinf isnan left_shift less
    less_equal log log10 log1p log2 logical_and logical_not logical_or logical_xor maximum minimum
    multiply negative nextafter not_equal power remainder right_shift rint sign signbit sin
    sinh sqrt square subtract tan tanh trunc"""

UFUNCS: dict[str, Callable[..., Any]] = {
    **{name: getattr(arithmetic, name) for name in _SAME_NAME.split()},
    "conjugate": lambda x: arithmetic.positive(arithmetic.conj(_numbers(x))),
    "deg2rad": lambda x: _real(x) * (math.pi / 180),
    "degrees": lambda x: _real(x) * (180 / math.pi),
    "fabs": lambda x: abs(_real(x)),
    "float_power": _float_power,
    "fmax": _ignoring_nan(arithmetic.maximum),
    "fmin": _ignoring_nan(arithmetic.minimum),
    "heaviside": _heaviside,
    "ldexp": _ldexp,
    "logaddexp": logaddexp,
    "logaddexp2": _logaddexp2,
    "positive": _positive,
    "rad2deg": lambda x: _real(x) * (180 / math.pi),
    "radians": lambda x: _real(x) * (math.pi / 180),
    "reciprocal": _reciprocal,
}


def as_ufunc(function: Callable[..., Any], arity: int) -> Callable[..., Any]:
    """`function`, with the options that every ufunc has."""

    def ufunc(*x: Any, out: Any = None, where: Any = True, dtype: Any = None) -> Any:
        if len(x) not in (arity, arity + 1):
            raise TypeError(f"this ufunc takes {arity} operands and `out`, but got {len(x)}")
        operands, out = [weak(each) for each in x[:arity]], x[arity] if len(x) > arity else out
        if dtype is not None and (dtype := checked_dtype(dtype)) != BOOL:
            for each in operands:
                is_weak_int = kind_of(each) is Kind.PYTHON and dtype_of(each).kind in "bi"
                if not (is_weak_int or np.can_cast(dtype_of(each), dtype, "same_kind")):
                    raise TypeError(f"cannot cast an input from {dtype_of(each)} to {dtype}")
            operands = [asarray(cast(each, dtype)) for each in operands]
        result = unboxed(function(*operands))
        if dtype is not None and result.dtype != dtype:
            raise TypeError(f"this ufunc cannot give {dtype} for these operands")
        if where is not True:
            kept = ZERO if out is None else out[0] if isinstance(out, tuple) else out
            result = arithmetic.where(where, result, kept)
        return result if out is None else store(out, result)

    return ufunc


def _outer(function: Callable[..., Any]) -> Callable[..., Any]:
    def outer(A: Any, B: Any, /) -> Any:
        A, B = asarray(A), asarray(B)
        return function(A[(..., *[None] * B.ndim)], B)

    return outer


for _name, _function in UFUNCS.items():
    provides(_name)(as_ufunc(_function, getattr(np, _name).nin))
    if getattr(np, _name).nin == 2:
        provides(f"{_name}.outer", out=2)(_outer(_function))


@provides("divmod")
def _divmod(x1: Any, x2: Any, /) -> Any:
    return arithmetic.floor_divide(x1, x2), arithmetic.remainder(x1, x2)


@provides("modf")
def modf(x: Any, /) -> Any:
    (x,) = floats(x)
    whole = arithmetic.trunc(x)
    fraction = where(arithmetic.signbit(x), -(whole - x), x - whole)  # a zero has the sign of `x`
    return where(isinf(x), arithmetic.copysign(0, x), fraction), whole


@provides("fix", out=1)
def fix(x: Any) -> Any:
    return unboxed(arithmetic.trunc(x))


@provides("round around .round", out=2)
def _round(a: Any, decimals: Any = 0) -> Any:
    a, decimals = asarray(a), operator.index(decimals)
    if a.dtype == BOOL:
        if decimals:
            raise TypeError("booleans cannot be rounded to decimals")
        return arithmetic.rint(a)
    if a.dtype.kind == "c":
        parts = (_round(part(a), decimals) for part in (arithmetic.real, arithmetic.imag))
        return arithmetic.from_parts(*parts)
    if not is_floating(a.dtype) and decimals >= 0:
        return unboxed(copy(a))
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return cast(arithmetic.rint(a / scale) * scale, a.dtype)
    return arithmetic.rint(a * scale) / scale if decimals else arithmetic.rint(a)


@provides("clip .clip", out=3)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    a = asarray(a)
    if a.dtype.kind in "iu":  # a bound that the dtype cannot hold, and so never meets, is dropped
        low = None if isinstance(low, int) and low < np.iinfo(a.dtype).min else low
        high = None if isinstance(high, int) and high > np.iinfo(a.dtype).max else high
    if low is None and high is None:
        return unboxed(copy(a))
    a = a if low is None else arithmetic.maximum(a, low)
    return a if high is None else arithmetic.minimum(a, high)


@provides("sinc")
def sinc(x: Any) -> Any:
    # Near zero the series keeps the derivatives, which the quotient loses to cancellation.
    angle = math.pi * inexact(x)
    is_small, y = abs(angle) < 1, widened(angle)
    square, far = arithmetic.square(where(is_small, y, 0)), where(is_small, 1, y)
    series: Any = 0.0
    for k in range(10, -1, -1):
        series = series * square + (-1) ** k / math.factorial(2 * k + 1)
    return cast(where(is_small, series, arithmetic.sin(far) / far), angle.dtype)


@provides("isposinf", out=1)
def isposinf(x: Any) -> Any:
    return arithmetic.equal(_real(x), np.inf)


@provides("isneginf", out=1)
def isneginf(x: Any) -> Any:
    return arithmetic.equal(_real(x), -np.inf)


@provides("nan_to_num")
def nan_to_num(
    x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    x = asarray(x)
    result = +x
    if x.dtype.kind == "c":
        parts = (part(x) for part in (arithmetic.real, arithmetic.imag))
        result = arithmetic.from_parts(*(nan_to_num(y, True, nan, posinf, neginf) for y in parts))
    if is_floating(x.dtype):
        largest = float(np.finfo(x.dtype).max)
        for mask, value in (
            (isnan(x), nan),
            (isposinf(x), largest if posinf is None else posinf),
            (isneginf(x), -largest if neginf is None else neginf),
        ):
            result = where(mask, cast(weak(value), x.dtype), result)
    return unboxed(result if copy or x.kind < Kind.NDARRAY else store(x, result))


@provides("isclose")
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    a, b = weak(a), weak(b) * 1.0
    near = arithmetic.less_equal(abs(a - b), atol + rtol * abs(b))
    close = (near & arithmetic.isfinite(b)) | (a == b)
    return close | (isnan(a) & isnan(b)) if equal_nan else close


@provides("allclose")
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    return arithmetic.as_python(reductions.all(isclose(a, b, rtol, atol, equal_nan)))


@provides("array_equal")
def array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    a, b = asarray(a1), asarray(a2)
    if a.ndim != b.ndim:
        return False
    fits: Any = True
    for axis, (m, n) in enumerate(zip(a.shape, b.shape, strict=True)):  # they may depend on data
        fits, a, b = fits & (m == n), span(a, axis, 0, fewer(m, n)), span(b, axis, 0, fewer(m, n))
    same = (a == b) | (isnan(a) & isnan(b)) if equal_nan else a == b
    return arithmetic.as_python(reductions.all(same) & fits)


@provides("select")
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("select needs one choice for each condition, and at least one")
    if any(asarray(condition).dtype != BOOL for condition in condlist):
        raise TypeError("the conditions of select must be boolean arrays")
    dtype = result_dtype([*map(weak, choicelist), weak(default)])
    result = cast(weak(default), dtype)
    for condition, choice in list(zip(condlist, choicelist, strict=True))[::-1]:
        result = where(condition, choice, asarray(result))
    return as_ndarray(result)
