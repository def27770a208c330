"""Making arrays."""

from __future__ import annotations

import builtins
import enum
from collections.abc import Callable
from typing import Any

import numpy as np

from ad_compiler.ir.types import (
    BFLOAT16,
    COMPLEX128,
    DTYPES,
    FLOAT64,
    HALVES,
    INT64,
    DType,
    is_floating,
)
from ad_compiler.library import arithmetic, conversion, reductions, shapes
from ad_compiler.library.broadcasting import broadcast_to
from ad_compiler.library.conversion import as_integers, asarray, cast, retag
from ad_compiler.library.numpy.basics import (
    as_ndarray,
    broadcast_together,
    check,
    fresh,
    length,
    lying_along,
    more,
    unboxed,
    weak,
    with_rank,
)
from ad_compiler.library.numpy.registry import option, provides, refuse
from ad_compiler.library.promotion import dtype_of, result_dtype
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import checked_dtype


def converted(x: Any, dtype: Any) -> Any:
    """`x` itself, unless a `dtype` is given and differs."""
    return x if dtype is None else cast(x, checked_dtype(dtype))


def of_same_kind(x: Any, dtype: Any) -> Any:
    """As `converted`, for the functions that refuse to make, say, ints of floats."""
    if dtype is not None and not np.can_cast(own := asarray(x).dtype, dtype, "same_kind"):
        raise TypeError(f"cannot cast an input from {own} to {np.dtype(dtype)}")
    return converted(x, dtype)


def _laid_out(x: Any, order: Any, like: Any = None) -> Any:
    """A copy. Its order is only a matter of record, as it decides what `reshape` shares."""
    if option("order", order, None, "C", "F", "A", "K") == "F":
        return shapes.transpose(fresh(shapes.transpose(x)))
    if order == "C" or (x := asarray(x)).ndim < 2:
        return fresh(x)
    return conversion.copy(retag(x, Kind.NDARRAY), x if like is None else like)


def _contiguous(x: Any, order: Any) -> Any:
    """`x` itself if it has this order, as a reshape is then a view, and otherwise a copy."""
    if option("order", order, None, "C", "F", "A", "K") == "F":
        return shapes.transpose(_contiguous(shapes.transpose(x), "C"))
    return shapes.reshape(shapes.ravel(x), x.shape) if order == "C" else x


@provides("array")
def array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: int = 0
) -> Any:
    if isinstance(copy, enum.Enum):
        copy = {"ALWAYS": True, "NEVER": False, "IF_NEEDED": None}[copy.name]
    source = object if isinstance(object, list | tuple) and dtype is not None else weak(object)
    result = asarray(converted(source, dtype))
    is_same = result is object and result.kind is Kind.NDARRAY
    if copy is False and not is_same:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    if is_same and not copy:
        return with_rank(_contiguous(result, order), ndmin)
    is_new = isinstance(object, list | tuple) and order != "F"
    return with_rank(result if is_new else _laid_out(result, order), ndmin)


@provides("asarray asanyarray")
def _asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    return array(a, dtype, copy=copy, order=order)


@provides("ascontiguousarray")
def ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@provides("asfortranarray")
def asfortranarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@provides("copy")
def _copy(a: Any, order: Any = "K") -> Any:
    return _laid_out(a, order)


@provides(".copy")
def _copy_method(a: Any, order: Any = "C") -> Any:
    return a if a.kind <= Kind.SCALAR else _laid_out(a, order)


@provides("astype .astype")
def astype(
    x: Any, dtype: Any, order: Any = "K", casting: Any = "unsafe", *, copy: Any = True
) -> Any:
    x, dtype = asarray(x), checked_dtype(dtype)
    if not np.can_cast(x.dtype, dtype, casting):
        raise TypeError(f"cannot cast {x.dtype} to {dtype} according to the rule {casting!r}")
    if x.kind <= Kind.SCALAR:
        return cast(x, dtype)
    if x.dtype == dtype:
        return array(x, copy=copy or None, order=order)
    return _laid_out(cast(x, dtype), order) if order in ("C", "F") else conversion.astype(x, dtype)


def _scalar_type(dtype: DType) -> Callable[..., Any]:
    def convert(value: Any = 0, imaginary: Any = None, /) -> Any:
        if imaginary is not None:
            if dtype != COMPLEX128:
                raise TypeError(f"{dtype} takes one number")
            value = value + 1j * imaginary
        return unboxed(asarray(cast(weak(value), dtype)))

    return convert


for _dtype in sorted(DTYPES - {BFLOAT16}, key=lambda dtype: (dtype.kind, dtype.itemsize)):
    provides(_dtype.name)(_scalar_type(_dtype))


@provides("full")
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Any:
    value = asarray(converted(weak(fill_value), dtype))
    return _laid_out(broadcast_to(value, shape), order)


@provides("ndarray")
def _ndarray(shape: Any, dtype: Any = float, *, order: Any = None) -> Any:
    return full(shape, 0, dtype, order)


@provides("zeros empty")
def zeros(shape: Any, dtype: Any = None, order: Any = "C") -> Any:
    return full(shape, 0.0, dtype, order)


@provides("ones")
def ones(shape: Any, dtype: Any = None, order: Any = "C") -> Any:
    return full(shape, 1.0, dtype, order)


@provides("full_like")
def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None
) -> Any:
    a = asarray(a)
    dtype = a.dtype if dtype is None else dtype
    value = asarray(converted(weak(fill_value), dtype))
    return _laid_out(broadcast_to(value, a.shape if shape is None else shape), order, a)


@provides("zeros_like empty_like")
def zeros_like(a: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Any:
    return full_like(a, 0, dtype, order, shape=shape)


@provides("ones_like")
def ones_like(a: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Any:
    return full_like(a, 1, dtype, order, shape=shape)


def diagonal_offsets(rows: Any, columns: Any = None) -> Any:
    """Which diagonal each element of a matrix is on: column minus row."""
    columns = rows if columns is None else columns
    return conversion.arange(length(columns)) - conversion.arange(length(rows))[:, None]


@provides("eye")
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return cast(diagonal_offsets(N, M) == k, checked_dtype(dtype))


@provides("identity")
def identity(n: Any, dtype: Any = None) -> Any:
    return eye(n, dtype=dtype)


@provides("tri")
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return cast(diagonal_offsets(N, M) <= k, checked_dtype(dtype))


@provides("arange")
def arange(start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
    if stop is None:
        start, stop = 0, start
    start, step = 0 if start is None else start, 1 if step is None else step
    check(step != 0, "division by zero", error=ZeroDivisionError)
    if any(dtype_of(x).kind == "c" for x in (start, stop, step)):
        refuse("`np.arange` of complex numbers")
    is_whole = all(not is_floating(dtype_of(x)) for x in (start, stop, step))
    start, stop, step = (
        arithmetic.as_python(cast(x, INT64 if is_whole else FLOAT64)) for x in (start, stop, step)
    )
    if is_whole:
        count = stop - start if isinstance(step, int) and step == 1 else -((start - stop) // step)
    else:
        ratio = asarray((stop - start) / step)
        check(abs(ratio) < 2.0**62, "arange: cannot compute length")
        count = cast(arithmetic.ceil(ratio), INT64)
    result = conversion.arange(count)
    if isinstance(start, int) and isinstance(step, int) and (start, step) == (0, 1):
        return converted(result, dtype)
    if not is_whole:
        # NumPy steps by the distance between its first two elements, after rounding them.
        start, second = (converted(asarray(x), dtype) for x in (start, start + step))
        step = second - start
    return converted(start + result * step, dtype)


@provides("linspace")
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    num = length(num, "Number of samples must be non-negative.")
    working = result_dtype([weak(start), weak(stop), 1.0])
    start, stop = broadcast_together(cast(weak(start), working), cast(weak(stop), working))
    intervals = num - 1 if endpoint else num
    step = (stop - start) / more(intervals, 1)
    place = lying_along(conversion.arange(num), 0, start.ndim + 1)
    samples = cast(place, working) * step + start
    if working in HALVES:  # there a step readily underflows
        fractions = cast(place / more(intervals, 1), working)
        samples = arithmetic.where(step == 0, fractions * (stop - start) + start, samples)
    if endpoint:
        samples = arithmetic.where(place == more(intervals, 1), stop, samples)
    if dtype is not None and np.dtype(dtype).kind in "iu":
        samples = arithmetic.floor(samples)
    samples = converted(shapes.moveaxis(samples, 0, axis), dtype)
    return (samples, arithmetic.where(intervals > 0, step, np.nan)) if retstep else samples


@provides("logspace")
def logspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0, dtype: Any = None
) -> Any:
    return converted(arithmetic.power(base, linspace(start, stop, num, endpoint)), dtype)


@provides("geomspace")
def geomspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, dtype: Any = None) -> Any:
    ends = [asarray(start), asarray(stop)]
    working = np.result_type(*(end.dtype for end in ends), dtype or FLOAT64, 1.0)
    start, stop = broadcast_together(*(cast(end, working) for end in ends))
    check(reductions.all((start != 0) & (stop != 0)), "Geometric sequence cannot include zero")
    # In decades, which meet the powers of ten exactly.
    sign, num = arithmetic.sign(start), length(num, "Number of samples must be non-negative.")
    decades = arithmetic.log10(start / sign), arithmetic.log10(stop / sign)
    samples = sign * logspace(*decades, num, endpoint)
    place = lying_along(conversion.arange(num), 0, start.ndim + 1)
    samples = arithmetic.where(place == num - 1, stop, samples) if endpoint else samples
    return converted(arithmetic.where(place == 0, start, samples), dtype)


@provides("meshgrid")
def meshgrid(*xi: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy") -> Any:
    axes = list(range(len(xi)))
    if option("indexing", indexing, "xy", "ij") == "xy":
        axes[:2] = axes[:2][::-1]
    grids = [lying_along(shapes.ravel(x), k, len(xi)) for x, k in zip(xi, axes, strict=True)]
    grids = grids if sparse or not grids else broadcast_together(*grids)
    return tuple(map(fresh if copy else as_ndarray, grids))


@provides("indices")
def indices(dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    ranges = [arange(length(extent), dtype=dtype) for extent in as_integers(dimensions)]
    grids = meshgrid(*ranges, sparse=sparse, indexing="ij")
    return grids if sparse else shapes.stack(grids)


def from_slice(key: slice) -> Any:
    """The numbers that `np.r_` and `np.mgrid` read a slice as: an imaginary step is a count."""
    if isinstance(key.step, complex):
        return linspace(0 if key.start is None else key.start, key.stop, int(abs(key.step)))
    return arange(key.start, key.stop, key.step)


def _grid(sparse: bool) -> Callable[[Any], Any]:
    def subscript(key: Any) -> Any:
        if isinstance(key, slice):
            return from_slice(key)
        ranges = [from_slice(part) for part in key]
        ranges = [cast(each, result_dtype(ranges)) for each in ranges]
        grids = meshgrid(*ranges, sparse=sparse, indexing="ij")
        return grids if sparse else shapes.stack(grids)

    return subscript


provides("mgrid.__getitem__")(_grid(sparse=False))
provides("ogrid.__getitem__")(_grid(sparse=True))


def _window(profile: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """`profile` gives the height on -1 to 1."""

    def window(M: Any) -> Any:
        return profile((2 * conversion.arange(M) + (1 - M)) / more(M - 1, 1))

    return window


def _cosines(*weights: float) -> Callable[[Any], Any]:
    return lambda x: builtins.sum(w * arithmetic.cos(k * np.pi * x) for k, w in enumerate(weights))


provides("hanning")(_window(_cosines(0.5, 0.5)))
provides("hamming")(_window(_cosines(0.54, 0.46)))
provides("blackman")(_window(_cosines(0.42, 0.5, 0.08)))
provides("bartlett")(_window(lambda x: 1 - abs(x)))
