"""Reshaping, joining and splitting. As in NumPy, what can be a view is one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ad_compiler.library import broadcasting, shapes
from ad_compiler.library.conversion import as_integers, copy
from ad_compiler.library.numpy import joining, reshaping
from ad_compiler.library.shapes import axes_of, axis_of
from ad_compiler.ops.lists import RunTimeList
from ad_compiler.ops.table import check_choice, define, operation, require_positive, tensor
from ad_compiler.runtime.objects.tensor import Tensor
from ad_compiler.tracer.array import Array, member
from ad_compiler.tracer.staging import require


def spread(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Integers given one by one, or as one sequence."""
    return as_integers(arguments[0]) if len(arguments) == 1 else arguments


def axis_key(axis: int, key: Any) -> tuple[Any, ...]:
    """An index that applies `key` to one axis, which is not negative."""
    return (*[slice(None)] * axis, key, ...)


@operation("shape Shape")
def shape(input_x: Tensor) -> tuple[int, ...]:
    return input_x.shape


@operation("size Size [.]numel .nelement")
def size(input_x: Tensor) -> int:
    return input_x.size


@operation("rank Rank .dim .ndimension")
def rank(input_x: Tensor) -> int:
    return input_x.ndim


@operation("reshape Reshape")
def reshape(input: Tensor, shape: Any) -> Tensor:
    return shapes.reshape(input, shape)


@operation(".reshape")
def reshape_method(input: Tensor, *extents: Any, shape: Any = None) -> Tensor:
    return shapes.reshape(input, spread(extents) if shape is None else shape)


@operation(".reshape_as .view_as")
def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    return shapes.reshape(input, other.shape)


@operation("[.]ravel")
def ravel(input: Tensor) -> Tensor:
    return shapes.ravel(input)


@operation("flatten")
def flatten(input: Tensor, order: str = "C", *, start_dim: int = 1, end_dim: int = -1) -> Tensor:
    check_choice("order", order, ("C", "F"))
    if input.ndim < 2 and start_dim in (0, 1, -1) and end_dim in (0, -1):
        return shapes.ravel(input)
    first, last = axis_of(start_dim, input.ndim), axis_of(end_dim, input.ndim) + 1
    if first >= last:
        raise ValueError("start_dim cannot come after end_dim")
    input = shapes.transpose(input) if order == "F" else input
    extents = input.shape
    return shapes.reshape(
        input, (*extents[:first], math.prod(extents[first:last]), *extents[last:])
    )


@operation(".flatten")
def flatten_method(
    input: Tensor, *args: Any, order: str = "C", start_dim: int = 0, end_dim: int = -1
) -> Tensor:
    """By position, either the order, or the first axis and then the last."""
    if len(args) == 1 and isinstance(args[0], str):
        order = args[0]
    else:
        start_dim, end_dim = args + (start_dim, end_dim)[len(args) :]
    return flatten(input, order, start_dim=start_dim, end_dim=end_dim)


@operation("Flatten")
def flatten_samples(input_x: Tensor) -> Tensor:
    return shapes.reshape(input_x, (input_x.shape[0], math.prod(input_x.shape[1:])))


@operation("transpose permute Transpose")
def transpose(input: Tensor, input_perm: Any = None, dims: Any = None) -> Tensor:
    """The order of the axes goes by either name."""
    if (input_perm is None) == (dims is None):
        raise TypeError("transpose takes the new order of the axes, once")
    return shapes.transpose(input, dims if input_perm is None else input_perm)


@operation(".permute")
def permute_method(input: Tensor, *axes: Any, dims: Any = None) -> Tensor:
    return shapes.transpose(input, spread(axes) if axes and axes[0] is not None else dims)


@operation(".transpose")
def transpose_method(input: Tensor, *axes: Any, **pair: int) -> Tensor:
    """Two integers are axes to swap. Any other number of them, or a tuple, is a permutation."""
    return (
        swapaxes(input, *axes, **pair) if len(axes) == 2 or pair else permute_method(input, *axes)
    )


@operation("[.]swapaxes [.]swapdims")
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    return shapes.swapaxes(input, axis0, axis1)


@operation("[.]moveaxis [.]movedim")
def moveaxis(x: Tensor, source: Any, destination: Any) -> Tensor:
    return shapes.moveaxis(x, source, destination)


@operation("[.]t")
def t(input: Tensor) -> Tensor:
    if input.ndim > 2:
        raise ValueError(f"t takes a Tensor of at most 2 axes, not {input.ndim}")
    return shapes.transpose(input)


member("T", tensor=True, attribute=True)(lambda x: shapes.transpose(x))
member("mT", tensor=True, attribute=True)(lambda x: shapes.swapaxes(x, -1, -2))
member("itemsize", tensor=True, attribute=True)(lambda x: x.dtype.itemsize)
member("nbytes", tensor=True, attribute=True)(lambda x: x.size * x.dtype.itemsize)
# MindSpore gives those of a row-major copy, even for a view.
member("strides", tensor=True, attribute=True)(
    lambda x: tuple([math.prod(x.shape[k + 1 :]) * x.dtype.itemsize for k in range(x.ndim)])
)


@operation(".stride")
def stride(input: Tensor, dim: int | None = None) -> Any:
    """In elements, and of a row-major copy, as which every operation sees a Tensor."""
    steps = [math.prod(input.shape[k + 1 :]) for k in range(input.ndim)]
    return steps if dim is None else steps[dim]


@operation(".resize")
def resize(input: Tensor, *new_shape: Any) -> Tensor:
    """A copy with the first elements, and then zeros."""
    result = input.new_zeros(spread(new_shape))
    count = min(int(result.size), int(input.size))
    shapes.ravel(result)[:count] = shapes.ravel(input)[:count]
    return result


@operation(".sum_to_size")
def sum_to_size(input: Tensor, *size: Any) -> Tensor:
    wanted = (1,) * (input.ndim - len(spread(size))) + spread(size)
    axes = tuple(k for k, n in enumerate(wanted) if n == 1)
    return shapes.reshape(input.sum(axes, keepdims=True) if axes else input + 0, spread(size))


member("H", tensor=True, attribute=True)(lambda x: x.T.conj())
member("mH", tensor=True, attribute=True)(lambda x: x.mT.conj())


@operation("[.]expand_dims [.]unsqueeze ExpandDims")
def expand_dims(input_x: Tensor, axis: int) -> Tensor:
    return shapes.expand_dims(input_x, axis)


@operation("squeeze")
def squeeze(input: Tensor, axis: Any = None) -> Tensor:
    """Of the axes named, or else of all, drop those of extent 1."""
    axes = axes_of(None if axis is None else as_integers(axis) or None, input.ndim)
    return shapes.squeeze(input, [k for k in axes if input.shape[k] == 1])


@operation(".squeeze")
def squeeze_method(input: Tensor, *axes: Any, axis: Any = None) -> Tensor:
    return squeeze(input, axes[0] if len(axes) == 1 else axes or axis)


define("Squeeze", lambda input, *, axis=(): squeeze(input, axis))


@operation("[.]broadcast_to")
def broadcast_to(input: Tensor, shape: Any) -> Tensor:
    """An extent of -1 keeps that of the input."""
    wanted = list(as_integers(shape))
    for axis in range(-min(input.ndim, len(wanted)), 0):
        wanted[axis] = input.shape[axis] if wanted[axis] == -1 else wanted[axis]
    return copy(broadcasting.broadcast_to(input, wanted))


define("BroadcastTo", lambda input, *, shape: broadcast_to(input, shape))
define(".expand", lambda input, *size: broadcast_to(input, spread(size)))
define(".expand_as", lambda input, other: broadcast_to(input, other.shape))


@operation("cat concat")
def cat(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    if isinstance(tensors, RunTimeList):
        return tensors.joined(np.concatenate, axis)
    return shapes.concatenate(tensors, axis)


@operation("stack")
def stack(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    if isinstance(tensors, RunTimeList):
        return tensors.joined(np.stack, axis)
    return shapes.stack(tensors, axis)


@operation("unstack [.]unbind")
def unstack(input_x: Tensor, axis: int = 0) -> tuple[Tensor, ...]:
    return tuple(shapes.moveaxis(input_x, axis, 0))


@operation("Concat")
def concat_operator(tensors: Sequence[Tensor], *, axis: int = 0) -> Tensor:
    return cat(tensors, axis)


@operation("Stack")
def stack_operator(tensors: Sequence[Tensor], *, axis: int = 0) -> Tensor:
    return stack(tensors, axis)


define("Unstack", lambda input_x, *, axis=0: unstack(input_x, axis))


def _pieces(x: Tensor, lengths: Sequence[Any], axis: int) -> tuple[Tensor, ...]:
    bounds = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return tuple(x[axis_key(axis, slice(start, stop))] for start, stop in bounds)


@operation("[.]split")
def split(
    tensor: Tensor, split_size_or_sections: Any = None, axis: int = 0, *, output_num: Any = None
) -> tuple[Tensor, ...]:
    """Into pieces of one length, of which the last may be shorter, or of the lengths listed.

    Older releases give the number of pieces instead.
    """
    if (split_size_or_sections is None) == (output_num is None):
        raise TypeError("split takes either `split_size_or_sections` or `output_num`")
    if output_num is not None:
        return split_evenly(tensor, axis=axis, output_num=output_num)
    axis, lengths = axis_of(axis, tensor.ndim), split_size_or_sections
    extent = tensor.shape[axis]
    if not isinstance(lengths, list | tuple):
        require_positive("the length of a piece", lengths)
        whole = [lengths] * max(int((extent - 1) // lengths), 0)
        lengths = [*whole, extent - sum(whole)]
    message = "pieces of lengths {} do not make up an axis of {}"
    for condition in (sum(lengths) == extent, *(length >= 0 for length in lengths)):
        require(condition, ValueError, message, tuple(lengths), extent, implicit=False)
    return _pieces(tensor, lengths, axis)


@operation("[.]chunk")
def chunk(input: Tensor, chunks: int, axis: int = 0) -> tuple[Tensor, ...]:
    """Into at most `chunks` pieces."""
    require_positive("chunks", chunks)
    return split(input, max(-(-input.shape[axis_of(axis, input.ndim)] // chunks), 1), axis)


@operation("[.]tensor_split")
def tensor_split(input: Tensor, indices_or_sections: Any, axis: int = 0) -> tuple[Tensor, ...]:
    """Into a number of nearly equal pieces, or at the positions listed."""
    return tuple(map(tensor, joining.array_split(input, indices_or_sections, axis)))


@operation("hstack")
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    parts = [x if x.ndim else x[None] for x in tensors]
    return cat(parts, int(bool(parts) and parts[0].ndim > 1))


@operation("vstack")
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    return cat([x if x.ndim > 1 else shapes.reshape(x, (1, x.size)) for x in tensors])


@operation(".select")
def select_method(input: Tensor, dim: Any, index: Any) -> Tensor:
    """One slice. Given a mask and a Tensor instead, it is `where`."""
    if isinstance(dim, Array) and dim.dtype.kind == "b":
        return input.where(dim, index)
    return input[axis_key(axis_of(dim, input.ndim), index)]


@operation("Split")
def split_evenly(input_x: Tensor, *, axis: int = 0, output_num: int = 1) -> tuple[Tensor, ...]:
    extent = input_x.shape[axis_of(axis, input_x.ndim)]
    message = f"an axis of {{}} cannot be split into {output_num} equal pieces"
    require(
        output_num > 0 and extent % output_num == 0, ValueError, message, extent, implicit=False
    )
    return split(input_x, [extent // output_num] * output_num, axis)


@operation("[.]flip reverse")
def flip(input: Tensor, dims: Any) -> Tensor:
    return copy(reshaping.flip(input, dims))


@operation("[.]rot90")
def rot90(input: Tensor, k: int = 1, dims: Any = (0, 1)) -> Tensor:
    return copy(tensor(reshaping.rot90(input, k, dims)))


define("ReverseV2", lambda input, *, axis: flip(input, axis))
