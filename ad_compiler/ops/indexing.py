"""Picking elements and slices by position. An index out of range is an IndexError."""

from __future__ import annotations

import builtins
from typing import Any

from ad_compiler.library import arithmetic, indexing, shapes
from ad_compiler.library.broadcasting import broadcast_to, joint_shape
from ad_compiler.library.conversion import (
    as_integers,
    copy,
    stop_gradient,
    with_extents,
)
from ad_compiler.library.numpy.basics import positions
from ad_compiler.library.shapes import axis_of
from ad_compiler.ops.shapes import axis_key
from ad_compiler.ops.table import check_choice, define, operation
from ad_compiler.runtime.objects.tensor import Tensor
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import integer, kind_of, require


def checked_indices(indices: Tensor) -> Tensor:
    if indices.dtype.kind not in "iu":
        raise TypeError(f"indices are integers, not {indices.dtype}")
    return indices


@operation("gather")
def gather(input_params: Tensor, input_indices: Tensor, axis: Any, batch_dims: int = 0) -> Tensor:
    """Whole slices along `axis`. The first `batch_dims` axes of both inputs pair up."""
    x, indices, axis = (
        input_params,
        checked_indices(input_indices),
        axis_of(axis, input_params.ndim),
    )
    shared = batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    if not 0 <= shared <= min(axis, indices.ndim):
        raise ValueError(f"batch_dims ({batch_dims}) exceeds the axis or the rank of the indices")
    if not shared:
        picked = x[axis_key(axis, indices)]
        return picked if indices.ndim else copy(picked)
    message = "indices of shape {} do not share their batch axes with an input of shape {}"
    extents = x.extents[:shared] + indices.extents[shared:]
    paired: Any = with_extents(indices, extents, message, indices.extents, x.extents)
    batch = [positions(paired, k) for k in range(shared)]
    picked = shapes.moveaxis(x, axis, shared)[(*batch, paired)]
    own = range(shared, indices.ndim)
    return shapes.moveaxis(picked, own, [k + axis - shared for k in own])


@operation("Gather")
def gather_operator(params: Any, indices: Any, axis: Any, *, batch_dims: int = 0) -> Tensor:
    return gather(params, indices, axis, batch_dims)


def element_key(x: Tensor, axis: Any, index: Tensor) -> tuple[Tensor, ...]:
    """`index` along `axis`, and each element's own position along the other axes."""
    if index.ndim != x.ndim:
        raise ValueError(f"the index needs {x.ndim} axes, as the input has, not {index.ndim}")
    axis = axis_of(axis, x.ndim)
    return tuple(
        checked_indices(index) if k == axis else positions(index, k) for k in range(x.ndim)
    )


@operation("gather_d [.]gather_elements GatherD")
def gather_elements(input: Tensor, dim: Any, index: Tensor) -> Tensor:
    """One element for each of `index`."""
    return input[element_key(input, dim, index)]


@operation(".gather")
def gather_method(input: Tensor, *args: Any, **options: Any) -> Tensor:
    """`gather(dim, index)` picks elements, and `gather(input_indices, axis)` slices."""
    by_element = "index" in options or (args and kind_of(args[0]) is Kind.PYTHON)
    return (gather_elements if by_element else gather)(input, *args, **options)


def coordinate_key(indices: Tensor) -> tuple[Tensor, ...]:
    """Coordinates along the last axis of `indices`, as one array for each axis."""
    return tuple(shapes.moveaxis(checked_indices(indices), -1, 0))


@operation("[.]gather_nd GatherNd")
def gather_nd(input_x: Tensor, indices: Tensor) -> Tensor:
    picked = input_x[coordinate_key(indices)]
    return picked if indices.ndim > 1 else copy(picked)


@operation(".take")
def take(input: Tensor, indices: Tensor, axis: Any = None, mode: str = "clip") -> Tensor:
    check_choice("mode", mode, ("clip", "wrap", "raise"))
    input, axis = (shapes.ravel(input), 0) if axis is None else (input, axis)
    extent = input.shape[axis_of(axis, input.ndim)]
    if mode == "clip":
        indices = arithmetic.minimum(arithmetic.maximum(indices, -extent), extent - 1)
    return gather(input, indices % extent if mode == "wrap" else indices, axis)


@operation("[.]index_select")
def index_select(input: Tensor, axis: int, index: Tensor) -> Tensor:
    if index.ndim != 1:
        raise ValueError(f"the index of index_select has 1 axis, not {index.ndim}")
    return gather(input, index, axis)


@operation("embedding")
def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    """Rows of `weight`. The row `padding_idx` gets no gradient."""
    rows = gather(weight, input, 0)
    if padding_idx is None:
        return rows
    count = weight.shape[0]
    message = "padding_idx {} is out of range for {} rows"
    inside = (padding_idx >= -count) & (padding_idx < count)
    require(inside, ValueError, message, padding_idx, count, implicit=False)
    is_padding = input % count == padding_idx % count
    return arithmetic.where(is_padding[..., None], stop_gradient(rows), rows)


@operation("[.]masked_select MaskedSelect")
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    if mask.dtype.kind != "b":
        raise TypeError(f"the mask must be bool, not {mask.dtype}")
    shape = tuple(map(integer, joint_shape(input.extents, mask.extents)))
    values, mask = (shapes.ravel(broadcast_to(x, shape)) for x in (input, mask))
    return values[mask]


@operation("[.]nonzero")
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """One row of coordinates for each element that is not zero, or one Tensor for each axis."""
    if not input.ndim:
        raise ValueError("nonzero takes a Tensor of at least 1 axis")
    coordinates = indexing.nonzero(input)
    return coordinates if as_tuple else shapes.stack(coordinates, 1)


define("NonZero [.]argwhere", lambda input: nonzero(input))


@operation("[.]narrow")
def narrow(input: Tensor, axis: int, start: Any, length: Any) -> Tensor:
    axis = axis_of(axis, input.ndim)
    extent = input.shape[axis]
    first = start + (start < 0) * extent
    message = "{} elements from position {} do not fit in an axis of {}"
    fits = (first >= 0) & (length >= 0) & (first + length <= extent)
    require(fits, ValueError, message, length, start, extent, implicit=False)
    return input[axis_key(axis, builtins.slice(first, first + length))]


@operation("slice Slice")
def slice(input_x: Tensor, begin: Any, size: Any) -> Tensor:
    """A size of -1 takes the rest of that axis."""
    starts, lengths = as_integers(begin), as_integers(size)
    if not len(starts) == len(lengths) == input_x.ndim:
        raise ValueError(f"`begin` and `size` need one entry for each of {input_x.ndim} axes")
    for axis, (start, length) in enumerate(zip(starts, lengths, strict=True)):
        rest = input_x.shape[axis] - start
        input_x = narrow(input_x, axis, start, length + (length == -1) * (rest + 1))
    return input_x


@operation("StridedSlice")
def strided_slice_operator(
    input_x: Tensor,
    begin: Any,
    end: Any,
    strides: Any,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    """Python's slicing, spelled out. Bit k of each mask is about entry k."""
    entries = [as_integers(values) for values in (begin, end, strides)]
    if len(set(map(len, entries))) > 1:
        raise ValueError("`begin`, `end` and `strides` must have the same length")

    def part(bit: int, start: Any, stop: Any, step: Any) -> Any:
        if (ellipsis_mask | new_axis_mask) & bit:
            return ... if ellipsis_mask & bit else None
        if shrink_axis_mask & bit:
            return start
        bounds = (None if begin_mask & bit else start, None if end_mask & bit else stop)
        return builtins.slice(*bounds, step)

    return input_x[tuple(part(1 << k, *row) for k, row in enumerate(zip(*entries, strict=True)))]


@operation("strided_slice")
def strided_slice(
    input_x: Tensor,
    begin: Any,
    end: Any,
    strides: Any,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    return strided_slice_operator(**locals())
