"""Writing by position, in place or in a copy. An index out of range is an IndexError."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad_compiler.library import arithmetic, indexing, reductions, shapes
from ad_compiler.library.barriers import marked_operand
from ad_compiler.library.broadcasting import broadcast_to
from ad_compiler.library.conversion import (
    arange,
    cast,
    copy,
    full,
    with_extents,
)
from ad_compiler.library.shapes import axis_of
from ad_compiler.ops.indexing import checked_indices, coordinate_key, element_key
from ad_compiler.ops.shapes import axis_key
from ad_compiler.ops.table import Function, Variable, check_choice, define, operation
from ad_compiler.runtime.objects.dtypes import int64
from ad_compiler.runtime.objects.tensor import Tensor
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import named, require


def _subtract_at(x: Tensor, key: Any, value: Tensor) -> None:
    indexing.add_at(x, key, -value)


# Of updates to one place, the last stays; additions all count.
_WRITERS: dict[str, Function] = {
    "update": indexing.setitem,
    "add": indexing.add_at,
    "sub": _subtract_at,
}


def _write(x: Tensor, how: str, key: tuple[Tensor, ...], updates: Tensor) -> Tensor:
    """Write to the leading axes of `x`, one update for each index, and return `x`."""
    extents = key[0].extents + x.extents[len(key) :]
    _WRITERS[how](x, key, with_extents(updates, extents, "updates of shape {} should have {}"))
    return x


def _define_scatters(how: str) -> None:
    @operation(f"scatter_{how}")
    def rows(input_x: Variable, indices: Tensor, updates: Tensor) -> Tensor:
        """Write whole rows, in place."""
        return _write(input_x, how, (checked_indices(indices),), updates)

    @operation(f"scatter_nd_{how}")
    def coordinates(
        input_x: Variable, indices: Tensor, updates: Tensor, use_locking: bool = False
    ) -> Tensor:
        """Write at the coordinates that lie along the last axis of `indices`, in place."""
        return _write(input_x, how, coordinate_key(indices), updates)

    @operation(f"tensor_scatter_{how} TensorScatter{how.title()}")
    def into_copy(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return coordinates(copy(input_x), indices, updates)

    define(f"Scatter{how.title()}", lambda *inputs, use_locking=False: rows(*inputs))
    define(f"ScatterNd{how.title()}", lambda *inputs, use_locking=False: coordinates(*inputs))


for _how in _WRITERS:
    _define_scatters(_how)


@operation("scatter_nd ScatterNd")
def scatter_nd(indices: Tensor, updates: Tensor, shape: Any) -> Tensor:
    """Zeros, with `updates` added at the coordinates along the last axis of `indices`."""
    zeros = full(shape, 0, updates.dtype, Kind.TENSOR)
    return _write(zeros, "add", coordinate_key(indices), updates)


@operation("tensor_scatter_elements")
def scatter_elements(
    input_x: Tensor,
    indices: Tensor,
    updates: Tensor | float,
    axis: int = 0,
    reduction: str = "none",
) -> Tensor:
    """The inverse of `gather_elements`, into a copy."""
    check_choice("reduction", reduction, ("none", "add"))
    result, key = copy(input_x), element_key(input_x, axis, indices)
    values = cast(updates, result.dtype)
    if values.ndim:
        values = with_extents(values, indices.extents, "updates of shape {} for indices of {}")
    _WRITERS["add" if reduction == "add" else "update"](result, key, values)
    return result


def _leading(src: Any, index: Tensor) -> Any:
    """A source may be larger than its index."""
    is_alike = getattr(src, "ndim", 0) == index.ndim > 0
    return src[tuple(slice(extent) for extent in index.shape)] if is_alike else src


@operation("[.]scatter")
def scatter(
    input: Tensor, axis: int, index: Tensor, src: Tensor | float, *, reduce: str | None = None
) -> Tensor:
    return scatter_elements(input, index, _leading(src, index), axis, reduce or "none")


@operation(".masked_scatter")
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A copy with the first elements of `source`, in their order, where `mask` is true."""
    mask = broadcast_to(mask, input.shape)
    message = "the mask selects {} elements, but the source has {}"
    count = reductions.sum(mask)
    require(count <= source.size, ValueError, message, count, source.size, implicit=False)
    # A spare first element lets the places before any true one pick something.
    spare = full((1,), 0, source.dtype, Kind.TENSOR)
    values = shapes.concatenate([spare, shapes.ravel(source)], 0)[shapes.ravel(mask).cumsum(0)]
    return input.masked_fill(mask, shapes.reshape(values, input.shape))


@operation(".index_put")
def index_put(input: Tensor, indices: Any, values: Tensor, accumulate: bool = False) -> Tensor:
    result = copy(input)
    _WRITERS["add" if accumulate else "update"](result, tuple(indices), values)
    return result


@operation(".index_copy_")
def index_copy_(input: Variable, dim: int, index: Tensor, tensor: Tensor) -> Tensor:
    input[axis_key(axis_of(dim, input.ndim), checked_indices(index))] = tensor
    return input


@operation("[.]select_scatter")
def select_scatter(input: Tensor, src: Tensor, axis: int, index: Any) -> Tensor:
    result = copy(input)
    result[axis_key(axis_of(axis, input.ndim), index)] = src
    return result


@operation("[.]slice_scatter")
def slice_scatter(
    input: Tensor, src: Tensor, axis: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Tensor:
    return select_scatter(input, src, axis, slice(start, end, step))


@operation(".scatter_add")
def scatter_add_method(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Unlike the function, it adds elements, to a copy."""
    return scatter_elements(input, index, _leading(src, index), dim, "add")


@operation(".index_add")
def index_add_method(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1
) -> Tensor:
    """Unlike the function, it adds to a copy."""
    return index_add(copy(input), index, alpha * source, dim)


@operation("[.]index_fill")
def index_fill(x: Tensor, axis: int, index: Tensor, value: Tensor | float) -> Tensor:
    result = copy(x)
    result[axis_key(axis_of(axis, x.ndim), checked_indices(index))] = marked_operand(
        value, "value", "index_fill"
    )
    return result


@operation("index_add")
def index_add(
    x: Variable,
    indices: Tensor,
    y: Tensor,
    axis: int,
    use_lock: bool = True,
    check_index_bound: bool = True,
) -> Tensor:
    """Add slices along `axis`, in place."""
    _write(
        shapes.moveaxis(x, axis, 0), "add", (checked_indices(indices),), shapes.moveaxis(y, axis, 0)
    )
    return x


@operation("unsorted_segment_sum UnsortedSegmentSum")
def unsorted_segment_sum(input_x: Tensor, segment_ids: Tensor, num_segments: Any) -> Tensor:
    """The sum of each segment's slices. Those with a negative id are left out."""
    rank = checked_indices(segment_ids).ndim
    known = reductions.all(segment_ids < num_segments)
    message = "a segment id is out of range: there are {} segments, counted from 0"
    require(known, IndexError, message, num_segments, implicit=False)
    # Negative ids go to a spare first row.
    sums = full((num_segments + 1, *input_x.shape[rank:]), 0, input_x.dtype, Kind.TENSOR)
    rows = arithmetic.maximum(cast(segment_ids, int64) + 1, 0)
    return _write(named(sums, "spare_row_and_sums"), "add", (named(rows, "rows"),), input_x)[1:]


def _extremes_at(x: Tensor, key: tuple[Tensor, ...], updates: Tensor, is_max: bool) -> Tensor:
    """A copy in which each place has the extreme of its value and its updates."""
    places = shapes.reshape(arange(x.size, Kind.TENSOR), x.shape)[key]
    values = with_extents(updates, places.extents, "updates of shape {} should have {}").ravel()
    # Of writes to one place the last stays, so the extreme one goes last.
    order = values.argsort(0, not is_max)
    best = copy(x).ravel()
    best[places.ravel()[order]] = values[order]
    best = shapes.reshape(best, x.shape)
    return arithmetic.where(best > x if is_max else best < x, best, x)


def _define_extremes(how: str) -> None:
    @operation(f"tensor_scatter_{how} .scatter_{how} TensorScatter{how.title()}")
    def into_copy(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return _extremes_at(input_x, coordinate_key(indices), updates, how == "max")

    @operation(f"scatter_{how}")
    def rows(input_x: Variable, indices: Tensor, updates: Tensor) -> Tensor:
        input_x[...] = into_copy(input_x, indices[..., None], updates)
        return input_x

    @operation(f"[.]unsorted_segment_{how} UnsortedSegment{how.title()}")
    def segments(x: Tensor, segment_ids: Tensor, num_segments: Any) -> Tensor:
        """An empty segment has the dtype's other extreme. Negative ids are left out."""
        limits = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
        start = limits.min if how == "max" else limits.max
        empty = full((num_segments + 1, *x.shape[segment_ids.ndim :]), start, x.dtype, Kind.TENSOR)
        ids = arithmetic.maximum(cast(checked_indices(segment_ids), int64) + 1, 0)
        return _extremes_at(empty, (ids,), x, how == "max")[1:]

    define(f"Scatter{how.title()}", lambda *inputs, use_locking=False: rows(*inputs))


_define_extremes("max")
_define_extremes("min")
