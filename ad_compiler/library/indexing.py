"""NumPy's indexing, for reading and for writing."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ad_compiler.ir import sizes
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.sizes import Extent, Shape
from ad_compiler.ir.types import BOOL, INT64, is_inexact
from ad_compiler.library import arithmetic, reductions, shapes
from ad_compiler.library.barriers import marked
from ad_compiler.library.broadcasting import broadcast_to, fit, joint_shape
from ad_compiler.library.conversion import asarray, cast, copy, retag
from ad_compiler.primitives import memory, views
from ad_compiler.primitives import reductions as reduce
from ad_compiler.primitives.views import At, Span, whole
from ad_compiler.tracer.array import OPERATORS, Array, Concrete, Kind
from ad_compiler.tracer.staging import (
    Staged,
    apply,
    extent_of,
    facts,
    integer,
    kind_of,
    new_extent,
    require,
    settled,
)

_OUT_OF_BOUNDS = "index {} is out of bounds for axis {} with size {}"


def position_in(index: Any, axis: int, extent: Extent) -> At:
    position, known = extent_of(index), facts()
    if known.nonnegative(position):
        wrapped, lowest = position, True
    else:
        lowest = known.nonnegative(position + extent) or integer(position) >= integer(-extent)
        is_negative = known.nonnegative(-position - 1)
        wrapped = position + extent if is_negative else sizes.wrap(position, extent)
    highest = known.nonnegative(extent - 1 - position) or integer(position) < integer(extent)
    details = position, axis, extent
    require(lowest & highest, IndexError, _OUT_OF_BOUNDS, *details, index=(position, extent))
    return At(wrapped)


def span_in(key: slice, extent: Extent) -> Span:
    known = facts()
    step = 1 if key.step is None else extent_of(key.step)
    require(integer(step) != 0, ValueError, "slice step cannot be zero", implicit=False)
    backward = known.nonnegative(-step - 1)
    if not backward and not known.nonnegative(step):
        message = "a slice step that is known only at run time must be positive"
        require(integer(step) > 0, CompileError, message, implicit=False)
    low, high = (-1, extent - 1) if backward else (0, extent)

    def bound(value: Any, default: Extent) -> Extent:
        if value is None:
            return default
        position = extent_of(value)
        if known.nonnegative(position):
            return known.minimum(position, high)
        if isinstance(position, int) and not backward:  # so `x[:-1]` is as long as `x[1:]`
            return extent - known.minimum(-position, extent)
        if known.nonnegative(-position - 1):
            return known.maximum(position + extent, low)
        return sizes.minimum(sizes.maximum(sizes.wrap(position, extent), low), high)

    start = bound(key.start, high if backward else low)
    stop = bound(key.stop, low if backward else high)
    gap, stride = (start - stop, -step) if backward else (stop - start, step)
    return Span(start, sizes.floor_divide(known.maximum(gap, 0) + stride - 1, stride), step)


def flatnonzero(mask: Any) -> Any:
    mask = shapes.ravel(cast(asarray(mask), BOOL))
    length = new_extent(reductions.sum(mask), mask.extents[0])
    return apply(memory.nonzero, mask, length=length)


def nonzero(mask: Any) -> tuple[Any, ...]:
    mask = asarray(mask)
    remaining, positions = flatnonzero(mask), []
    for extent in mask.shape[:0:-1]:
        positions.append(remaining % extent)
        remaining = remaining // extent
    return (remaining, *positions[::-1])


def _checked(indices: Array, axis: int, extent: Extent) -> Array:
    indices = cast(indices, INT64)
    axes, size = tuple(range(indices.ndim)), integer(extent)
    outside = (indices < -size) | (indices >= size)
    # One pass finds whether any index is bad, and which.
    nothing = np.iinfo(np.int64).min
    offenders = arithmetic.where(outside, arithmetic.maximum(indices, nothing + 1), nothing)
    if 0 not in indices.extents:
        worst = apply(reduce.max, offenders, axes=axes, keepdims=False)
        require(worst == nothing, IndexError, _OUT_OF_BOUNDS, worst, axis, extent)
    return indices


@dataclass
class _Selection:
    """`base[*indices]`, with its first axes moved `shift` places to the right."""

    base: Array
    indices: list[Array]
    shift: int = 0
    distinct: bool = False

    @property
    def extents(self) -> Shape:
        picked = self.indices[0].extents if self.indices else ()
        rest = self.base.extents[len(self.indices) :]
        return rest[: self.shift] + picked + rest[self.shift :]

    def moved(self, x: Array, outward: bool) -> Any:
        first = tuple(range(self.indices[0].ndim))
        places = tuple(axis + self.shift for axis in first)
        return shapes.moveaxis(x, *((first, places) if outward else (places, first)))


def _normalized(key: Any) -> Any:
    if key is None or key is Ellipsis or isinstance(key, slice) or type(key) is int:
        return key
    if isinstance(key, list | tuple) and not key:
        key = np.zeros(0, np.int64)
    if not isinstance(key, Array):
        key = asarray(key) if not isinstance(key, float | str) else asarray(0.0)
    if is_inexact(key.dtype):
        raise IndexError("only integers, slices, `...`, None and integer or boolean arrays index")
    return key


def _is_flag(key: Any) -> bool:
    return isinstance(key, Array) and key.dtype == BOOL and not key.ndim


def _axes_taken(key: Any) -> int:
    if key is None or key is Ellipsis:
        return 0
    return key.ndim if isinstance(key, Array) and key.dtype == BOOL else 1


def _is_tuple_in_disguise(x: Array, key: Any) -> bool:
    """MindSpore reads a list as a tuple, unless it holds only numbers."""
    nested = (list, tuple, slice, type(None), type(Ellipsis))
    return (
        x.kind is Kind.TENSOR
        and isinstance(key, list)
        and any(isinstance(part, nested) or kind_of(part) is Kind.TENSOR for part in key)
    )


def _select(x: Array, key: Any) -> _Selection:
    key = tuple(key) if _is_tuple_in_disguise(x, key) else key
    keys = [_normalized(part) for part in (key if isinstance(key, tuple) else (key,))]
    spare = x.ndim - sum(map(_axes_taken, keys))
    if spare < 0:
        raise IndexError(
            f"too many indices for array: array is {x.ndim}-dimensional, "
            f"but {x.ndim - spare} were indexed"
        )
    if sum(part is Ellipsis for part in keys) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if any(map(_is_flag, keys)):  # each is a mask on a new axis of one element
        starts = itertools.accumulate(
            (spare if k is Ellipsis else _axes_taken(k) for k in keys), initial=0
        )
        places = [axis for axis, k in zip(starts, keys, strict=False) if _is_flag(k)]
        wider = shapes.expand_dims(x, tuple(axis + count for count, axis in enumerate(places)))
        return _select(wider, tuple(shapes.reshape(k, (1,)) if _is_flag(k) else k for k in keys))
    items: list[At | Span | None] = []
    arrays: dict[int, Array] = {}  # by axis of the view that the plain indices make
    advanced: list[tuple[int, int]] = []  # (place in the key, axis of that view)
    axis = 0
    for place, part in enumerate(keys):
        kept = sum(not isinstance(item, At) for item in items)
        taken = spare if part is Ellipsis else _axes_taken(part)
        extents = x.extents[axis : axis + taken]
        if part is None or part is Ellipsis:
            items += [None] if part is None else whole(extents)
        elif isinstance(part, slice):
            items.append(span_in(part, extents[0]))
        elif not getattr(part, "ndim", 0):
            items.append(position_in(part, axis, extents[0]))
            advanced.append((place, kept))
        else:
            items += whole(extents)
            advanced.append((place, kept))
            arrays.update(enumerate(_index_arrays(part, axis, extents), kept))
        axis += taken
    items += whole(x.extents[axis:])
    base = x if items == whole(x.extents) else shapes.view(views.index, x, items=tuple(items))
    if not arrays:
        return _Selection(base, [])
    shape = tuple(map(integer, joint_shape(*(index.extents for index in arrays.values()))))
    adjacent = advanced[-1][0] - advanced[0][0] == len(advanced) - 1
    return _Selection(
        shapes.moveaxis(base, tuple(arrays), tuple(range(len(arrays)))),
        [broadcast_to(index, shape) for index in arrays.values()],
        shift=advanced[0][1] if adjacent else 0,
        distinct=all(part.dtype == BOOL for part in keys if getattr(part, "ndim", 0)),
    )


def _index_arrays(part: Array, axis: int, extents: Shape) -> tuple[Array, ...]:
    if part.dtype != BOOL:
        return (_checked(part, axis, extents[0]),)
    _require_mask(part, extents)
    return nonzero(part)


def _require_mask(mask: Array, extents: Shape) -> None:
    message = "boolean index of shape {} did not match indexed axes of shape {}"
    for have, want in zip(mask.shape, extents, strict=True):
        require(have == integer(want), IndexError, message, mask.extents, extents, implicit=False)


def getitem(x: Any, key: Any) -> Any:
    if key is Ellipsis and kind_of(x) is Kind.SCALAR:  # this makes an array of a scalar
        return copy(retag(asarray(x), Kind.NDARRAY))
    selection = _select(x := asarray(x), key)
    if selection.indices:
        picked = apply(memory.gather, selection.base, *selection.indices, kind=x.kind)
        return selection.moved(picked, outward=True)
    parts = key if isinstance(key, tuple) else (key,)
    if selection.base.ndim or any(part is Ellipsis for part in parts):
        return shapes.as_new_view(selection.base, x)
    element = copy(selection.base)
    if x.kind is Kind.TENSOR or not isinstance(element, Staged):
        return element
    return Staged(settled(element.operand), Kind.SCALAR)


def _store(primitive: Any, x: Array, key: Any, value: Any) -> None:
    if x.kind < Kind.NDARRAY:
        raise TypeError("a scalar does not support item assignment")
    selection, is_signed = _select(x, key), x.kind is Kind.NDARRAY and x.dtype.kind == "i"
    is_scalar = kind_of(value) is Kind.SCALAR and not selection.indices
    if is_signed and is_scalar and not np.can_cast(value.dtype, x.dtype):
        value = arithmetic.as_python(asarray(value))  # as NumPy does, so it must be in range
    value, extents = cast(value, x.dtype), selection.extents
    while value.ndim > len(extents) and value.shape[0] == 1:
        value = getitem(value, (0, ...))
    value = fit(value, extents)
    if selection.shift and value.ndim:
        value = shapes.expand_dims(value, tuple(range(len(extents) - value.ndim)))
        value = selection.moved(value, outward=False)
    attrs: dict[str, Any] = (
        {"distinct": True} if selection.distinct and primitive is memory.write else {}
    )
    apply(primitive, selection.base, value, *selection.indices, **attrs)
    if isinstance(x, Concrete):
        np.asarray(x._data)  # storage on a GPU passes the write on to whoever shares it


def setitem(x: Array, key: Any, value: Any) -> None:
    is_mask = isinstance(key, Array) and key.dtype == BOOL and key.ndim <= x.ndim
    if is_mask and not (value := cast(value, x.dtype)).ndim:
        _require_mask(key, x.extents[: key.ndim])
        mask = shapes.expand_dims(key, tuple(range(key.ndim, x.ndim))) if key.ndim < x.ndim else key
        key, value = ..., arithmetic.where(mask, value, x)
    _store(memory.write, x, key, value)


def add_at(x: Array, key: Any, value: Any) -> None:
    """`x[key] += value`, where an index that repeats adds each time."""
    _store(memory.accumulate, x, key, value)


def assign(target: Array, value: Any) -> Any:
    """Store the result of an in-place operator, or of a call with `out=`, by NumPy's rules."""
    if not np.can_cast(value.dtype, target.dtype, "same_kind"):
        raise TypeError(f"cannot store a {value.dtype} result in an array of {target.dtype}")
    message = "an output of shape {} cannot hold a result of shape {}"
    require(value.ndim <= target.ndim, ValueError, message, target.extents, value.extents)
    is_tensor = target.kind is Kind.TENSOR
    setitem(target, ..., value if is_tensor else marked(value, "an assignment to an ndarray"))
    return target


def _as_long_as(target: Array, other: Any) -> Array:
    """A slice with run-time bounds must have the known extents of what is added to it."""
    node = getattr(getattr(target, "operand", None), "node", None)
    if node is None or node.op is not views.index or not isinstance(other, Array):
        return target
    items, message = list(node.attrs["items"]), "a slice of shape {} cannot take one of shape {}"
    kept = [k for k, item in enumerate(items) if not isinstance(item, At)]
    for k, wanted in zip(kept[::-1], other.extents[::-1], strict=False):
        is_open = items[k] is not None and facts().example(items[k].length) is None
        if is_open and isinstance(wanted, int) and wanted > 1:
            is_same = integer(items[k].length) == wanted
            require(is_same, ValueError, message, target.extents, other.extents, implicit=False)
            items[k] = items[k]._replace(length=wanted)
    if tuple(items) == node.attrs["items"]:
        return target
    return shapes.view(views.index, Staged(node.operands[0], target.kind), items=tuple(items))


def update(
    operate: Callable[[Any, Any], Any], target: Array, other: Any, is_elementwise: bool = False
) -> Any:
    """An augmented assignment: in place for ndarrays and Parameters, a new value otherwise."""
    if target.kind is not Kind.NDARRAY and not getattr(type(target), "is_parameter", False):
        return operate(target, other)
    place = _as_long_as(target, other) if is_elementwise else target
    assign(place, operate(place, other))
    return target


OPERATORS.update(getitem=getitem, setitem=setitem)
