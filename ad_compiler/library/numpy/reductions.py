"""Reductions and running totals."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ad_compiler.ir.types import BOOL, INT64, DType, accumulator_dtype, is_floating, is_inexact
from ad_compiler.library import arithmetic, reductions, shapes
from ad_compiler.library.broadcasting import broadcast_to
from ad_compiler.library.conversion import asarray, cast, stop_gradient
from ad_compiler.library.numpy.basics import (
    check,
    flat_or_axis,
    is_positive,
    replaced,
    unboxed,
    weak,
    widened,
)
from ad_compiler.library.numpy.creation import converted
from ad_compiler.library.numpy.elementwise import floats, reals
from ad_compiler.library.numpy.registry import BY_KEYWORD, provides, refuse
from ad_compiler.library.promotion import dtype_of
from ad_compiler.primitives import routines
from ad_compiler.primitives.core import Primitive
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import apply, checked_dtype, kind_of, named


def masked(a: Any, mask: Any, neutral: Any) -> Any:
    """`a`, with `neutral` where the argument `where` of a reduction leaves an element out."""
    if mask is True:
        return a
    return arithmetic.where(broadcast_to(mask, a.shape), a, cast(neutral, a.dtype))


def _total(
    reduce: Callable[..., Any], combine: Callable[..., Any], builtin: Callable[..., Any]
) -> Callable[..., Any]:
    def total(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        is_plain = axis is dtype is initial is None and not keepdims and where is True
        if is_plain and _is_shape(a):  # as a polynomial, `np.prod(x.shape)` can be an extent
            return asarray(builtin(a))
        result = reduce(masked(asarray(a), where, builtin(())), axis, keepdims, dtype)
        if initial is not None:
            result = combine(result, cast(initial, result.dtype))
        return result

    return total


def _is_shape(a: Any) -> bool:
    return isinstance(a, tuple) and len(a) > 0 and all(map(_is_python_int, a))


def _is_python_int(value: Any) -> bool:
    return kind_of(value) is Kind.PYTHON and dtype_of(value) == INT64


total = provides("sum .sum", out=3)(_total(reductions.sum, arithmetic.add, sum))
prod = provides("prod .prod", out=3)(_total(reductions.prod, arithmetic.multiply, math.prod))


def _extreme(reduce: Callable[..., Any], combine: Callable[..., Any]) -> Callable[..., Any]:
    def extreme(
        a: Any, axis: Any = None, keepdims: Any = False, initial: Any = None, where: Any = True
    ) -> Any:
        a = asarray(a)
        if initial is None:
            if where is not True:
                raise ValueError("to use a `where` mask here, one has to specify `initial`")
            return reduce(a, axis, keepdims)
        initial = cast(weak(initial), a.dtype)
        a = masked(a, where, initial)
        maybe_empty = [k for k in shapes.axes_of(axis, a.ndim) if not is_positive(a.shape[k])]
        for k in maybe_empty:
            a = _prefixed(a, k, initial)
        result = reduce(a, axis, keepdims)
        return result if maybe_empty else combine(result, initial)

    return extreme


def _prefixed(a: Any, axis: int, value: Any) -> Any:
    edge = broadcast_to(cast(value, a.dtype), replaced(a.shape, axis, 1))
    return shapes.concatenate([edge, a], axis)


largest = provides("max amax .max", out=2)(_extreme(reductions.max, arithmetic.maximum))
smallest = provides("min amin .min", out=2)(_extreme(reductions.min, arithmetic.minimum))


@provides("ptp", out=2)
def ptp(a: Any, axis: Any = None, keepdims: Any = False) -> Any:
    return reductions.max(a, axis, keepdims) - reductions.min(a, axis, keepdims)


@provides("any .any", out=2)
def _any(a: Any, axis: Any = None, keepdims: Any = False, *, where: Any = True) -> Any:
    return reductions.any(masked(asarray(a), where, False), axis, keepdims)


@provides("all .all", out=2)
def _all(a: Any, axis: Any = None, keepdims: Any = False, *, where: Any = True) -> Any:
    return reductions.all(masked(asarray(a), where, True), axis, keepdims)


@provides("argmax .argmax", out=2)
def argmax(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return reductions.argmax(a, axis, keepdims)


@provides("argmin .argmin", out=2)
def argmin(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return reductions.argmin(a, axis, keepdims)


@provides("count_nonzero")
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    count = reductions.sum(cast(asarray(a), BOOL), axis, keepdims)
    is_int = axis is None and not keepdims and type(np.count_nonzero(0)) is int  # before NumPy 2.3
    return arithmetic.as_python(count) if is_int else count


def without_nan(a: Any, neutral: Any) -> Any:
    a = asarray(a)
    return arithmetic.where(arithmetic.isnan(a), neutral, a) if is_inexact(a.dtype) else a


@provides("nansum", out=3)
def nansum(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = False) -> Any:
    return reductions.sum(without_nan(a, 0), axis, keepdims, dtype)


@provides("nanprod", out=3)
def nanprod(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = False) -> Any:
    return prod(without_nan(a, 1), axis, dtype, keepdims)


def _nan_extreme(reduce: Callable[..., Any], neutral: float) -> Callable[..., Any]:
    def extreme(a: Any, axis: Any = None, keepdims: Any = False) -> Any:
        result = reduce(without_nan(a, neutral), axis, keepdims)
        if not is_inexact(result.dtype):
            return result
        return arithmetic.where(reductions.all(arithmetic.isnan(a), axis, keepdims), np.nan, result)

    return extreme


def _nan_position(find: Callable[..., Any], neutral: float) -> Callable[..., Any]:
    def position(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
        present = reductions.any(~arithmetic.isnan(a), axis)
        check(reductions.all(present), "All-NaN slice encountered")
        return find(without_nan(a, neutral), axis, keepdims)

    return position


provides("nanmax", out=2)(_nan_extreme(reductions.max, -np.inf))
provides("nanmin", out=2)(_nan_extreme(reductions.min, np.inf))
provides("nanargmax", out=2)(_nan_position(reductions.argmax, -np.inf))
provides("nanargmin", out=2)(_nan_position(reductions.argmin, np.inf))


def exponential_peak(a: Any, axis: Any) -> tuple[Any, Any]:
    """The largest value, and what to subtract so that `exp` cannot overflow.

    Results depend on neither.
    """
    peak = named(largest(stop_gradient(a), axis, keepdims=True, initial=-np.inf), "peak")
    return peak, named(arithmetic.where(arithmetic.isfinite(peak), peak, 0), "shift")


def logsumexp(a: Any, axis: Any = None, keepdims: Any = False) -> Any:
    (a,) = reals(a)
    wide = widened(a)
    peak, shift = exponential_peak(wide, axis)
    # The ones of the largest terms would round the others away, so they are counted apart. A row
    # of -inf counts as one too: its result is then its peak, and its derivative is zero.
    ones = named(cast(wide == shift, wide.dtype), "is_peak")
    rest = reductions.sum(named(arithmetic.exp(wide - shift), "exps") - ones, axis, keepdims=True)
    ties = arithmetic.maximum(reductions.sum(ones, axis, keepdims=True) - 1, 0)
    log_total = arithmetic.log1p(named(rest + ties, "exps_sum_minus_one")) + peak
    return reduced(cast(log_total, a.dtype), axis, keepdims)


def reduced(result: Any, axis: Any, keepdims: Any) -> Any:
    """The result of a reduction that has kept its axes, as it was asked for."""
    axes = shapes.axes_of(axis, result.ndim)
    return result if keepdims else unboxed(shapes.squeeze(result, axes))


def _check_loop(own: DType, wanted: Any) -> None:
    """For a ufunc whose results are all of one kind."""
    if wanted is not None and checked_dtype(wanted).kind != own.kind:
        raise TypeError(f"this ufunc cannot give {checked_dtype(wanted)}")


def _ufunc_reduce(reduce: Callable[..., Any]) -> Callable[..., Any]:
    def ufunc_reduce(array: Any, axis: Any = 0, dtype: Any = None, keepdims: Any = False) -> Any:
        result = reduce(converted(asarray(array), dtype), axis, keepdims)
        if reduce is logsumexp or result.dtype == BOOL:
            _check_loop(result.dtype, dtype)
        return converted(result, dtype)

    return ufunc_reduce


for _name, _reduce in {
    "add": reductions.sum,
    "multiply": reductions.prod,
    "maximum": reductions.max,
    "minimum": reductions.min,
    "logical_and": reductions.all,
    "logical_or": reductions.any,
    "logaddexp": logsumexp,
}.items():
    provides(f"{_name}.reduce", out=3)(_ufunc_reduce(_reduce))


def routine_dtype(dtype: DType) -> DType:
    """Routines take float32, float64 and int64, and a few of them complex numbers."""
    return accumulator_dtype(dtype) if is_inexact(dtype) else INT64


def _scan(routine: Primitive, a: Any, axis: Any, dtype: Any) -> Any:
    a, axis = flat_or_axis(a, axis)
    dtype = checked_dtype(dtype)
    return cast(apply(routine, cast(cast(a, dtype), routine_dtype(dtype)), axis=axis), dtype)


def _running_total(routine: Primitive) -> Callable[..., Any]:
    def running(a: Any, axis: Any = None, dtype: Any = None) -> Any:
        a = asarray(a)
        return _scan(routine, a, axis, reductions.total_dtype(a, dtype))

    return running


cumsum = provides("cumsum .cumsum", out=3)(_running_total(routines.cumsum))
cumprod = provides("cumprod .cumprod", out=3)(_running_total(routines.cumprod))


@provides("nancumsum", out=3)
def nancumsum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return cumsum(without_nan(a, 0), axis, dtype)


@provides("nancumprod", out=3)
def nancumprod(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return cumprod(without_nan(a, 1), axis, dtype)


def _cumulative(running: Callable[..., Any], identity: int) -> Callable[..., Any]:
    def cumulative(
        x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: Any = False
    ) -> Any:
        if axis is None and asarray(x).ndim > 1:
            raise ValueError("For arrays which have more than one dimension `axis` is required.")
        x, axis = flat_or_axis(x, axis)
        result = running(x, axis, dtype)
        return _prefixed(result, axis, identity) if include_initial else result

    return cumulative


cumulative_sum = provides("cumulative_sum", out=BY_KEYWORD)(_cumulative(cumsum, 0))
provides("cumulative_prod", out=BY_KEYWORD)(_cumulative(cumprod, 1))


def _ufunc_accumulate(running: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    def accumulate(array: Any, axis: Any = 0, dtype: Any = None) -> Any:
        return running(asarray(array), axis, dtype)

    return accumulate


def _keeping_dtype(routine: Primitive) -> Callable[[Any, Any, Any], Any]:
    return lambda a, axis, dtype: _scan(routine, a, axis, a.dtype if dtype is None else dtype)


def _running_logsumexp(a: Any, axis: Any, dtype: Any) -> Any:
    (a,) = floats(a)
    _check_loop(a.dtype, dtype)
    return _keeping_dtype(routines.cumlogsumexp)(a, axis, dtype)


def _past_nan(routine: Primitive, worst: float) -> Callable[[Any, Any, Any], Any]:
    def running(a: Any, axis: Any, dtype: Any) -> Any:
        if (a := cast(a, a.dtype if dtype is None else dtype)).dtype.kind == "c":
            refuse("this accumulation of complex numbers")
        best = _keeping_dtype(routine)(without_nan(a, worst), axis, None)
        has_number = cumsum(a == a, axis) > 0
        return arithmetic.where(has_number, best, np.nan) if is_floating(a.dtype) else best

    return running


for _name, _running in {
    "fmax": _past_nan(routines.cummax, -np.inf),
    "fmin": _past_nan(routines.cummin, np.inf),
    "add": cumsum,
    "multiply": cumprod,
    "maximum": _keeping_dtype(routines.cummax),
    "minimum": _keeping_dtype(routines.cummin),
    "logaddexp": _running_logsumexp,
}.items():
    provides(f"{_name}.accumulate", out=3)(_ufunc_accumulate(_running))
