"""Convolution and pooling over the last axes of an array laid out as (batch, channels, ...)."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ad_compiler.library import reductions, shapes
from ad_compiler.library.arithmetic import where
from ad_compiler.library.composites import composite
from ad_compiler.library.conversion import arange, copy, full
from ad_compiler.library.neural.precision import rounded_once
from ad_compiler.library.numpy.basics import more
from ad_compiler.primitives import reductions as primitives
from ad_compiler.primitives import views
from ad_compiler.tracer.array import Array
from ad_compiler.tracer.staging import apply, extent_of, named, require

Margins = Sequence[tuple[Any, Any]]  # (before, after) for each of the last axes


class Slide(NamedTuple):
    """How a window moves along one axis."""

    size: int
    stride: int = 1
    dilation: int = 1

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def same_margins(self, extent: Any) -> tuple[Any, Any]:
        """What gives ceil(extent / stride) windows. An odd element goes at the end."""
        total = max(self.span - 1 - (extent - 1) % self.stride, 0)
        return total // 2, total - total // 2

    def overhang(self, extent: Any, before: int, after: int) -> Any:
        """The extra margin for a last, partial window, if that starts inside the array."""
        last_start = -((self.span - extent - before - after) // self.stride) * self.stride
        return (
            last_start + self.span - extent - before - after if last_start < extent + before else 0
        )


def pad(x: Array, margins: Margins, value: Any = 0) -> Any:
    """Surround the last axes with a constant. With no margins, the result is `x` itself."""
    if not any(map(any, margins)):
        return x
    pairs = list(zip(x.shape[-len(margins) :], margins, strict=True))
    shape = (*x.shape[: -len(margins)], *(extent + sum(widths) for extent, widths in pairs))
    padded = named(full(shape, value, x.dtype, x.kind), "padded")
    padded[(..., *(slice(before, before + extent) for extent, (before, _) in pairs))] = x
    return padded


def patches(x: Array, slides: Sequence[Slide], margins: Margins, value: Any = 0) -> Any:
    """A view as (batch, channels, *places, *window)."""
    specs = [(axis, *slide) for axis, slide in enumerate(slides, -len(slides))]
    return shapes.unfold(pad(x, margins, value), specs)


@composite("convolution")
def convolve(
    x: Array, weight: Array, slides: Sequence[Slide], margins: Margins, groups: int
) -> Any:
    """Cross-correlation, as one matrix product for the whole batch."""
    rank, (batch, channels), (filters, depth) = len(slides), x.shape[:2], weight.shape[:2]
    message = f"the input has {{}} channels, but the weight expects {{}} (groups={groups})"
    require(channels == depth * groups, ValueError, message, channels, depth * groups)
    message = f"{{}} output channels cannot be split into {groups} groups"
    require(filters % groups == 0, ValueError, message, filters)

    windows = named(patches(x, slides, margins), "windows")
    places = windows.shape[2 : 2 + rank]
    # Positions go last, so that copying the patches out runs along the rows of the image.
    columns = shapes.transpose(windows, (1, *range(-rank, 0), 0, *range(2, 2 + rank)))
    stack, patch_size = (groups,) if groups > 1 else (), math.prod(weight.shape[1:])
    columns = named(
        shapes.reshape(columns, (*stack, patch_size, math.prod((batch, *places)))), "patches"
    )
    kernels = named(shapes.reshape(weight, (*stack, filters // groups, patch_size)), "kernels")
    product = named(kernels @ columns, "product")
    return shapes.swapaxes(shapes.reshape(product, (filters, batch, *places)), 0, 1)


def overlap_add(parts: Array, slides: Sequence[Slide], crops: Margins) -> Any:
    """The sum of windows (batch, channels, *window, *places). A negative crop adds zeros."""
    rank = len(slides)
    reaches = [(n - 1) * s.stride + 1 for n, s in zip(parts.shape[-rank:], slides, strict=True)]
    axes = list(zip(reaches, slides, crops, strict=True))
    shape = (*parts.shape[:2], *(reach + slide.span - 1 for reach, slide, _ in axes))
    by_place = shapes.moveaxis(parts, tuple(range(2, 2 + rank)), tuple(range(-rank, 0)))
    windows = tuple(views.Window(axis, *slide) for axis, slide in enumerate(slides, 2))
    total = apply(views.fold, by_place, windows=windows, shape=tuple(map(extent_of, shape)))
    total = pad(named(total, "total"), [(0, more(-after, 0)) for _, after in crops])
    kept = [slice(before, reach + slide.span - 1 - after) for reach, slide, (before, after) in axes]
    for span in kept:
        message = "the padding leaves nothing of the output"
        require(span.start < span.stop, ValueError, message, implicit=False)
    return total[(..., *kept)]


@composite("transposed_convolution")
def convolve_transposed(
    x: Array, weight: Array, slides: Sequence[Slide], crops: Margins, groups: int
) -> Any:
    """One matrix product gives each position's window of the output."""
    (batch, channels, *places), (expected, depth, *window) = x.shape, weight.shape
    message = "the input has {} channels, but the weight expects {}"
    require(channels == expected, ValueError, message, channels, expected)
    message = f"{{}} input channels cannot be split into {groups} groups"
    require(channels % groups == 0, ValueError, message, channels)

    stack = (groups,) if groups > 1 else ()
    rows = (*stack, channels // groups)
    columns = shapes.reshape(shapes.swapaxes(x, 0, 1), (*rows, math.prod((batch, *places))))
    kernels = named(shapes.reshape(weight, (*rows, math.prod((depth, *window)))), "kernels")
    product = named(shapes.swapaxes(kernels, -1, -2) @ columns, "product")
    parts = shapes.reshape(product, (groups * depth, *window, batch, *places))
    return copy(overlap_add(shapes.moveaxis(parts, len(slides) + 1, 0), slides, crops))


@composite()
def max_pool(x: Array, slides: Sequence[Slide], margins: Margins) -> Any:
    lowest = primitives.max.identity(x.dtype)
    windows = named(patches(x, slides, margins, lowest), "windows")
    return named(reductions.max(windows, tuple(range(-len(slides), 0))), "peaks")


def max_pool_positions(x: Array, slides: Sequence[Slide], margins: Margins) -> Any:
    """Where the first maximum of each window stands in its flattened channel."""
    rank, axes = len(slides), tuple(range(-len(slides), 0))
    size = math.prod(x.shape[-rank:])
    places = patches(shapes.reshape(arange(size, x.kind), x.shape[-rank:]), slides, margins, size)
    values = patches(x, slides, margins)
    is_peak = values == shapes.expand_dims(max_pool(x, slides, margins), axes)
    return reductions.min(where(is_peak | (values != values), places, size), axes)


def sum_pool(x: Array, slides: Sequence[Slide], margins: Margins) -> Any:
    return reductions.sum(patches(x, slides, margins), tuple(range(-len(slides), 0)))


@composite()
@rounded_once
def average_pool(x: Array, slides: Sequence[Slide], margins: Margins) -> Any:
    """The margins do not count towards an average."""
    if not any(map(any, margins)):
        return sum_pool(x, slides, margins) / math.prod(slide.size for slide in slides)
    ones = full(x.shape[-len(slides) :], 1, x.dtype, x.kind)
    return sum_pool(x, slides, margins) / named(sum_pool(ones, slides, margins), "counts")


def adaptive_max_positions(x: Array, sizes: Sequence[int]) -> Any:
    """Where the first maximum of each adaptive window stands in its flattened channel."""
    rank, size = len(sizes), math.prod(x.shape[-len(sizes) :])
    places, axes = shapes.reshape(arange(size, x.kind), x.shape[-rank:]), tuple(range(-rank, 0))
    found = []
    for spans in itertools.product(*map(_spans, x.shape[-rank:], sizes)):
        window = x[(..., *spans)]
        is_peak = (window == reductions.max(window, axes, True)) | (window != window)
        found.append(reductions.min(where(is_peak, places[spans], size), axes))
    return shapes.reshape(shapes.stack(found, -1), (*x.shape[:-rank], *sizes))


def _spans(extent: Any, size: int) -> list[slice]:
    return [slice(k * extent // size, -(-(k + 1) * extent // size)) for k in range(size)]


def adaptive_pool(x: Array, sizes: Sequence[int], reduce: Any) -> Any:
    """Reduce the last axes to `sizes`, over windows that are as equal as they can be."""
    for axis, size in enumerate(sizes, x.ndim - len(sizes)):
        extent = x.shape[axis]
        if size == 1 or extent % size == 0:
            split = (*x.shape[:axis], size, extent // size, *x.shape[axis + 1 :])
            x = reduce(shapes.reshape(x, split), axis + 1)
        else:
            spans = _spans(extent, size)
            parts = [reduce(x[(*[slice(None)] * axis, span)], axis) for span in spans]
            x = shapes.stack(parts, axis)
    return x
