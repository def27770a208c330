"""Reductions and the matrix product."""

from __future__ import annotations

import math
from typing import Any

from ad_compiler.ir.types import BOOL, INT64, UINT64, DType, accumulator_dtype, is_inexact
from ad_compiler.library import arithmetic
from ad_compiler.library.broadcasting import broadcast_to, joint_shape
from ad_compiler.library.conversion import arange, asarray, astype, cast, with_extents
from ad_compiler.library.promotion import default_float, result_dtype
from ad_compiler.library.shapes import axes_of, axis_of, expand_dims, ravel, reshape
from ad_compiler.primitives import reductions
from ad_compiler.primitives.reductions import Reduction
from ad_compiler.tracer.array import OPERATORS, Array, Kind
from ad_compiler.tracer.staging import apply, checked_dtype, integer, require


def _reduce(reduction: Reduction, x: Array, axis: Any, keepdims: Any, dtype: DType) -> Any:
    axes = tuple(sorted(axes_of(axis, x.ndim)))
    if not axes:
        return astype(x, dtype)[()] if not x.ndim else astype(x, dtype)
    wide = cast(cast(x, dtype), accumulator_dtype(dtype))
    return cast(apply(reduction, wide, axes=axes, keepdims=bool(keepdims)), dtype)


def total_dtype(x: Array, dtype: Any) -> DType:
    if dtype is not None:
        return checked_dtype(dtype)
    if x.dtype.kind == "u" and x.kind is not Kind.TENSOR:
        return UINT64
    return x.dtype if is_inexact(x.dtype) else INT64


def sum(x: Any, axis: Any = None, keepdims: Any = False, dtype: Any = None) -> Any:
    x = asarray(x)
    dtype = total_dtype(x, dtype)
    return _reduce(reductions.any if dtype == BOOL else reductions.sum, x, axis, keepdims, dtype)


def prod(x: Any, axis: Any = None, keepdims: Any = False, dtype: Any = None) -> Any:
    x = asarray(x)
    dtype = total_dtype(x, dtype)
    return _reduce(reductions.all if dtype == BOOL else reductions.prod, x, axis, keepdims, dtype)


def count(x: Array, axis: Any = None) -> Any:
    """How many elements a reduction over `axis` combines."""
    return math.prod(x.shape[k] for k in axes_of(axis, x.ndim))


def mean(x: Any, axis: Any = None, keepdims: Any = False, dtype: Any = None) -> Any:
    x = asarray(x)
    natural = x.dtype if is_inexact(x.dtype) else default_float(x.kind)
    dtype = natural if dtype is None else checked_dtype(dtype)
    return cast(sum(x, axis, keepdims, accumulator_dtype(dtype)) / count(x, axis), dtype)


def _extreme(numeric: Reduction, logical: Reduction, x: Any, axis: Any, keepdims: Any) -> Any:
    x = asarray(x)
    message = f"zero-size array to reduction operation {numeric.combine.name} which has no identity"
    for k in axes_of(axis, x.ndim):
        require(x.shape[k] > 0, ValueError, message)
    if x.dtype.kind == "c":
        return _last_in_order(numeric, x, axis, keepdims)
    return _reduce(logical if x.dtype == BOOL else numeric, x, axis, keepdims, x.dtype)


def _last_in_order(extreme: Reduction, z: Any, axis: Any, keepdims: Any) -> Any:
    """By the real parts, and then by the imaginary ones. Equal elements share the derivative."""

    def kept(part: Any, flags: Any) -> Any:
        return arithmetic.where(flags, part, extreme.identity(part.dtype))

    def among(part: Any, flags: Any) -> Any:
        return flags & (part == _reduce(extreme, kept(part, flags), axis, True, part.dtype))

    wins = among(arithmetic.imag(z), among(arithmetic.real(z), True)) | arithmetic.isnan(z)
    parts = (kept(part(z), wins) for part in (arithmetic.real, arithmetic.imag))
    return arithmetic.from_parts(*(_reduce(extreme, x, axis, keepdims, x.dtype) for x in parts))


def max(x: Any, axis: Any = None, keepdims: Any = False) -> Any:
    return _extreme(reductions.max, reductions.any, x, axis, keepdims)


def min(x: Any, axis: Any = None, keepdims: Any = False) -> Any:
    return _extreme(reductions.min, reductions.all, x, axis, keepdims)


def any(x: Any, axis: Any = None, keepdims: Any = False) -> Any:
    return _reduce(reductions.any, asarray(x), axis, keepdims, BOOL)


def all(x: Any, axis: Any = None, keepdims: Any = False) -> Any:
    return _reduce(reductions.all, asarray(x), axis, keepdims, BOOL)


def _first_position(extreme: Any, x: Any, axis: Any, keepdims: Any) -> Any:
    """Where the extreme first stands. A NaN is more extreme than any number."""
    x = asarray(x)
    if axis is None:
        position = _first_position(extreme, ravel(x), 0, False)
        return reshape(position, (1,) * x.ndim) if keepdims else position
    axis = axis_of(axis, x.ndim)
    hits = x == extreme(x, axis, keepdims=True)
    if is_inexact(x.dtype):
        hits = hits | arithmetic.isnan(x)
    positions = expand_dims(arange(x.shape[axis], x.kind), tuple(range(1, x.ndim - axis)))
    return min(arithmetic.where(hits, positions, x.shape[axis]), axis, keepdims)


def argmax(x: Any, axis: Any = None, keepdims: Any = False) -> Any:
    return _first_position(max, x, axis, keepdims)


def argmin(x: Any, axis: Any = None, keepdims: Any = False) -> Any:
    return _first_position(min, x, axis, keepdims)


def matmul(a: Any, b: Any) -> Any:
    a, b = asarray(a), asarray(b)
    if not (a.ndim and b.ndim):
        raise ValueError("matmul needs arrays of at least one dimension; use * for a scalar")
    dtype, inner = result_dtype([a, b]), b.ndim - 2 if b.ndim > 1 else 0
    message = "matmul: shapes {} and {} are not aligned"
    extents = (*b.extents[:inner], a.extents[-1], *b.extents[inner + 1 :])
    b = with_extents(b, extents, message, a.extents, b.extents)
    wide = INT64 if dtype == BOOL else accumulator_dtype(dtype)
    return cast(_product(cast(a, wide), cast(b, wide)), dtype)


def _product(a: Array, b: Array) -> Any:
    if a.ndim <= 2 and b.ndim <= 2:
        return apply(reductions.matmul, a, b)
    if b.ndim <= 2:  # one tall product instead of many small ones
        rows = reshape(a, (math.prod(a.shape[:-1]), a.shape[-1]))
        # What is known of the sizes may have given `rows` a simpler inner extent.
        b = with_extents(b, (rows.extents[1], *b.extents[1:]), "matmul: {} is not {}")
        return reshape(_product(rows, b), (*a.shape[:-1], *b.shape[1:]))
    if a.ndim == 1:
        return _product(a[None], b)[..., 0, :]
    batch = tuple(map(integer, joint_shape(a.extents[:-2], b.extents[:-2])))
    a, b = (broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b))
    return apply(reductions.matmul, a, b)


OPERATORS["matmul"] = matmul
