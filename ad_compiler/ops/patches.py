"""Cutting inputs into patches and adding patches up, as a transposed convolution does."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ad_compiler.library import shapes
from ad_compiler.library.conversion import as_integers, copy
from ad_compiler.library.neural import windows
from ad_compiler.library.neural.normalization import per_channel
from ad_compiler.library.neural.windows import Margins, Slide
from ad_compiler.ops.creation import is_tensor, item
from ad_compiler.ops.table import check_choice, operation
from ad_compiler.ops.windows import margins_of, per_axis, slides_of
from ad_compiler.runtime.objects.tensor import Tensor
from ad_compiler.tracer.staging import require


@operation("[.]unfold")
def unfold(
    input: Tensor, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Tensor:
    """Images as (batch, channels * size of a patch, patches)."""
    slides = slides_of(input, 2, kernel_size, stride, dilation)
    found = windows.patches(input, slides, margins_of(input, slides, "pad", padding))
    columns = copy(shapes.moveaxis(found, (2, 3), (4, 5)))
    return shapes.reshape(columns, (input.shape[0], -1, math.prod(found.shape[2:4])))


@operation("[.]fold")
def fold(
    input: Tensor,
    output_size: Any,
    kernel_size: Any,
    dilation: Any = 1,
    padding: Any = 0,
    stride: Any = 1,
) -> Tensor:
    """The sum of the patches that `unfold` lays out so."""
    if input.ndim != 3:
        raise ValueError(f"the input of fold needs 3 axes, not {input.ndim}")
    slides = slides_of(input[..., None], 2, kernel_size, stride, dilation)
    widths = per_axis("padding", padding, 2, 0)
    if is_tensor(output_size):
        sizes = tuple(map(item, shapes.reshape(output_size, 2)))
    else:
        sizes = as_integers(output_size) * (2 // len(as_integers(output_size)))
    spare = [n + 2 * w - s.span for n, w, s in zip(sizes, widths, slides, strict=True)]
    places = [n // slide.stride + 1 for n, slide in zip(spare, slides, strict=True)]
    message = "an output of that size has {} patches, not {}"
    count = math.prod(places)
    require(input.shape[2] == count, ValueError, message, count, input.shape[2], implicit=False)
    window = [slide.size for slide in slides]
    channels = input.shape[1] // math.prod(window)
    parts = shapes.reshape(input, (input.shape[0], channels, *window, *places))
    crops = [(w, w - n % s.stride) for n, w, s in zip(spare, widths, slides, strict=True)]
    return windows.overlap_add(parts, slides, crops)


def transposed(
    x: Tensor, weight: Tensor, bias: Any, slides: Sequence[Slide], crops: Margins, groups: int
) -> Tensor:
    if weight.ndim != x.ndim:
        raise ValueError(f"the weight needs {x.ndim} axes, not {weight.ndim}")
    output = windows.convolve_transposed(x, weight, slides, crops, *per_axis("groups", groups, 1))
    return output if bias is None else output + per_channel(bias, output, "the bias")


def _define_transposed(rank: int) -> None:
    @operation(f"conv_transpose{rank}d")
    def conv_transpose(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        dilation: Any = 1,
    ) -> Tensor:
        """`weight` has the shape (input channels, output channels / groups, *kernel)."""
        slides = slides_of(input, rank, weight.shape[2:], stride, dilation)
        extras = per_axis("output_padding", output_padding, rank, 0)
        if any(n >= max(s.stride, s.dilation) for n, s in zip(extras, slides, strict=True)):
            raise ValueError("`output_padding` must be smaller than the stride or the dilation")
        margins = zip(margins_of(input, slides, "pad", padding), extras, strict=True)
        crops = [(before, after - extra) for (before, after), extra in margins]
        return transposed(input, weight, bias, slides, crops, groups)


for _rank in (1, 2, 3):
    _define_transposed(_rank)


def crops_to(x: Tensor, slides: Sequence[Slide], sizes: Any, pad_mode: str, pad: Any) -> Margins:
    """What takes a transposed convolution back to `sizes`, the input of the plain one."""
    asked, crops = margins_of(x, slides, pad_mode, pad), []
    for slide, extent, size, (before, _) in zip(slides, x.shape[2:], sizes, asked, strict=True):
        before = slide.same_margins(size)[0] if pad_mode.lower() == "same" else before
        crops.append((before, (extent - 1) * slide.stride + slide.span - before - size))
    return crops


@operation("Conv2DTranspose Conv2DBackpropInput")
def conv2d_transpose_operator(
    dout: Tensor,
    weight: Tensor,
    input_size: Any,
    *,
    out_channel: int,
    kernel_size: Any,
    pad_mode: str = "valid",
    pad: Any = 0,
    pad_list: Any = None,
    mode: int = 1,
    stride: Any = 1,
    dilation: Any = 1,
    group: int = 1,
    data_format: str = "NCHW",
) -> Tensor:
    """The gradient of `Conv2D` by its input, which has the shape `input_size`."""
    check_choice("mode", mode, (1,))
    check_choice("pad_list", pad_list, (None,))
    check_choice("data_format", data_format, ("NCHW",))
    declared = (out_channel, *per_axis("kernel_size", kernel_size, 2))
    fits = weight.ndim == 4 and (weight.shape[0], *weight.shape[2:]) == declared
    message = f"a weight of shape {{}} does not have {out_channel=} and {kernel_size=}"
    require(fits, ValueError, message, weight.extents, implicit=False)
    slides = slides_of(dout, 2, kernel_size, stride, dilation)
    crops = crops_to(dout, slides, as_integers(input_size)[2:], pad_mode, pad)
    return transposed(dout, weight, None, slides, crops, group)
