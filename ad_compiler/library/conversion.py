"""Making arrays: from numbers and lists, from other arrays, and from nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ad_compiler.ir.nodes import Const
from ad_compiler.ir.sizes import Extent, Shape
from ad_compiler.ir.types import BOOL, COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, INT64, DType
from ad_compiler.library.promotion import dtype_of, result_dtype
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory, views
from ad_compiler.tracer.array import Array, Concrete, Kind
from ad_compiler.tracer.staging import (
    Staged,
    active,
    apply,
    checked_dtype,
    constant,
    current,
    extent_of,
    facts,
    integer,
    kind_of,
    operand_of,
    require,
)

# What Python's numbers become in a Tensor.
FOR_TENSORS = {FLOAT64: FLOAT32, COMPLEX128: COMPLEX64}


def retag(x: Array, kind: Kind) -> Any:
    """The same memory, seen as another Python type."""
    return x if active() is None else Staged(operand_of(x), kind)


def asarray(x: Any, kind: Kind | None = None) -> Any:
    """`x` as an Array of `kind`. By default Tensors stay Tensors and all else is NumPy's."""
    if isinstance(x, list | tuple):
        return _from_sequence(x, kind or Kind.NDARRAY)
    if not isinstance(x, Array):
        if not isinstance(x, np.ndarray | np.generic | int | float | complex | range):
            raise TypeError(f"expected an array or a number, not {type(x).__name__}")
        if kind is Kind.TENSOR and type(x) in (float, complex):
            x = FOR_TENSORS[dtype_of(x)].type(x)
        x = constant(x, max(kind_of(x), Kind.SCALAR))
    if isinstance(x, Concrete) and active() is not None:
        x = current().capture(x)
    if kind is Kind.TENSOR and x.kind is Kind.PYTHON:
        x = cast(x, FOR_TENSORS.get(x.dtype, x.dtype))
    if kind is None or (kind is Kind.NDARRAY and x.kind <= Kind.SCALAR):
        kind = max(x.kind, Kind.SCALAR)
    return x if x.kind is kind else retag(x, kind)


def _leaves(nested: Any) -> list[Any]:
    if isinstance(nested, list | tuple):
        return [leaf for item in nested for leaf in _leaves(item)]
    return [nested]


def _from_sequence(items: Sequence[Any], kind: Kind) -> Any:
    leaves = _leaves(items)
    if not any(isinstance(leaf, Array) for leaf in leaves):
        data = np.array(items)
        narrows = kind is Kind.TENSOR and data.dtype in FOR_TENSORS
        return copy(constant(data.astype(FOR_TENSORS[data.dtype]) if narrows else data, kind))
    dtype = result_dtype([asarray(leaf, kind) for leaf in leaves])

    def build(item: Any) -> Array:
        if not isinstance(item, list | tuple):
            return cast(asarray(item, kind), dtype)
        parts = [build(part) for part in item]
        message = "setting an array element with a sequence: the parts have shapes {} and {}"
        parts = [with_extents(part, parts[0].extents, message) for part in parts]
        return apply(views.stack, *parts, kind=kind, axis=0)

    return build(items)


def with_extents(x: Array, extents: Shape, message: str, *details: Any) -> Array:
    """`x`, checked to have exactly these extents and typed so.

    `message` is formatted with `details`, or else with the two shapes.
    """
    details = details or (x.extents, tuple(extents))
    require(x.ndim == len(extents), ValueError, message, *details)
    for have, want in zip(x.extents, extents, strict=True):
        require(integer(have) == integer(want), ValueError, message, *details)
    return x if x.extents == tuple(extents) else apply(views.broadcast, x, shape=tuple(extents))


def _require_range(number: Any, dtype: DType) -> None:
    """NumPy wraps an array round, but not a Python number."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    if number.dtype == INT64:
        message = f"Python integer {{}} out of bounds for {dtype}"
        require((number >= low) & (number <= high), OverflowError, message, number, implicit=False)
        return
    require(number == number, ValueError, "cannot convert float NaN to integer", implicit=False)
    fits = ((number > low - 1.0) | (number == float(low))) & (number < high + 1.0)
    require(fits, OverflowError, f"this float is out of bounds for {dtype}", implicit=False)


def _is_pythons_complex(x: Any) -> bool:
    return kind_of(x) is Kind.PYTHON and dtype_of(x) == COMPLEX128


def cast(x: Any, dtype: DType) -> Any:
    """`x` with this dtype: the same array if it already has it."""
    if kind_of(x) is Kind.PYTHON and not isinstance(x, Array):
        with np.errstate(all="ignore"):
            return constant(np.array(x, dtype), Kind.PYTHON)
    if dtype.kind not in "bc" and any(map(_is_pythons_complex, _leaves(x))):
        raise TypeError("a real number is needed, not 'complex'")
    x = x if isinstance(x, Array) else asarray(x)
    if x.dtype == dtype:
        return x
    if x.kind is Kind.PYTHON and x.dtype != BOOL and dtype.kind in "iu":
        _require_range(x, dtype)
    if isinstance(x, Staged) and (known := current().conversions.get((x.operand, dtype))):
        return Staged(known, x.kind)
    return retag(apply(ew.cast, x, dtype=dtype), x.kind)


def copy(x: Array, like: Array | None = None) -> Any:
    """A new array with the content of `x`. To NumPy it is in C order, or in that of `like`."""
    if x.kind <= Kind.SCALAR:
        return x
    models = [like] if like is not None and like.ndim == x.ndim > 1 else []
    return retag(apply(memory.copy, x, *models), x.kind)


def astype(x: Any, dtype: Any) -> Any:
    """Always a new array."""
    x, dtype = asarray(x), checked_dtype(dtype)
    converted = cast(x, dtype)
    is_constant = isinstance(converted, Staged) and isinstance(converted.operand, Const)
    return copy(converted) if x.dtype == dtype or is_constant else converted


def stop_gradient(x: Any) -> Any:
    x = asarray(x) if not isinstance(x, Array) else x
    return copy(x) if active() is None else retag(apply(ew.stop_gradient, x), x.kind)


def length_of(value: Any, message: str = "negative dimensions are not allowed") -> Extent:
    """An integer that must not be negative, as an extent."""
    extent = extent_of(value)
    require(integer(extent) >= 0, ValueError, message, implicit=False)
    return facts().maximum(extent, 0)


def as_integers(value: Any) -> tuple[Any, ...]:
    """One integer or a sequence of them, as a tuple."""
    many = isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0
    return tuple(value) if many else (value,)


def full(shape: Any, value: Any, dtype: Any = None, kind: Kind = Kind.NDARRAY) -> Any:
    """A new array of this shape, filled with a number."""
    extents = tuple(map(length_of, as_integers(shape)))
    value = asarray(value, kind)
    value = cast(value, dtype_of(value) if dtype is None else checked_dtype(dtype))
    assert not value.ndim, "fill with a number; broadcast_to takes arrays"
    return copy(retag(apply(views.broadcast, value, shape=extents), kind))


def arange(length: Any, kind: Kind = Kind.NDARRAY) -> Any:
    """0, 1, ... below `length`, as int64."""
    return apply(memory.arange, kind=kind, length=facts().maximum(extent_of(length), 0))
