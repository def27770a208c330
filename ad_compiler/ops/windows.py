"""Convolution and pooling, of inputs laid out as (batch, channels, ...)."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from ad_compiler.library import reductions
from ad_compiler.library.conversion import as_integers
from ad_compiler.library.neural import windows
from ad_compiler.library.neural.normalization import per_channel
from ad_compiler.library.neural.windows import Margins, Slide
from ad_compiler.ops.table import Function, check_choice, define, operation
from ad_compiler.runtime.objects.tensor import Tensor
from ad_compiler.tracer.staging import require


def per_axis(name: str, value: Any, rank: int, least: int = 1) -> tuple[int, ...]:
    """One integer for all spatial axes, or one for each, maybe after ones for batch and channel."""
    values = tuple(map(operator.index, as_integers(value)))
    values = values[2:] if len(values) == rank + 2 and values[:2] == (1, 1) else values
    if len(values) not in (1, rank) or min(values) < least:
        raise ValueError(f"{name} is 1 or {rank} integers of at least {least}, not {value!r}")
    return values * (rank // len(values))


def slides_of(x: Tensor, rank: int, size: Any, stride: Any, dilation: Any = 1) -> list[Slide]:
    if x.ndim != rank + 2:
        raise ValueError(f"the input needs {rank + 2} axes (batch, channels, ...), not {x.ndim}")
    options = {"kernel_size": size, "stride": stride, "dilation": dilation}
    return list(map(Slide, *(per_axis(name, value, rank) for name, value in options.items())))


def margins_of(x: Tensor, slides: Sequence[Slide], pad_mode: str, padding: Any = 0) -> Margins:
    """`padding` is one width, one for each axis, or (before, after) for each axis in turn."""
    check_choice("pad_mode", pad_mode.lower(), ("valid", "same", "pad"))
    rank = len(slides)
    if len(as_integers(padding)) == 2 * rank:
        widths = per_axis("padding", padding, 2 * rank, least=0)
        margins = list(zip(widths[::2], widths[1::2], strict=True))
    else:
        margins = [(width, width) for width in per_axis("padding", padding, rank, least=0)]
    if pad_mode.lower() != "pad" and any(map(any, margins)):
        raise ValueError(f"padding must be 0 unless pad_mode is 'pad', and it is {pad_mode!r}")
    if pad_mode.lower() == "same":
        return list(map(Slide.same_margins, slides, x.shape[2:]))
    return margins


def _convolution(rank: int) -> Function:
    def convolution(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        pad_mode: str = "valid",
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor:
        """`weight` has the shape (output channels, input channels / groups, *kernel)."""
        if weight.ndim != rank + 2:
            raise ValueError(f"the weight needs {rank + 2} axes, not {weight.ndim}")
        slides = slides_of(input, rank, weight.shape[2:], stride, dilation)
        margins = margins_of(input, slides, pad_mode, padding)
        output = windows.convolve(input, weight, slides, margins, *per_axis("groups", groups, 1))
        return output if bias is None else output + per_channel(bias, output, "the bias")

    return convolution


define("conv1d", _convolution(1))
conv2d = define("conv2d", _convolution(2))
define("conv3d", _convolution(3))


@operation("Conv2D")
def conv2d_operator(
    x: Tensor,
    weight: Tensor,
    *,
    out_channel: int,
    kernel_size: Any,
    mode: int = 1,
    pad_mode: str = "valid",
    pad: Any = 0,
    stride: Any = 1,
    dilation: Any = 1,
    group: int = 1,
    data_format: str = "NCHW",
) -> Tensor:
    check_choice("mode", mode, (1,))
    check_choice("data_format", data_format, ("NCHW",))
    declared = (out_channel, *per_axis("kernel_size", kernel_size, 2))
    fits = weight.ndim == 4 and (weight.shape[0], *weight.shape[2:]) == declared
    message = f"a weight of shape {{}} does not have {out_channel=} and {kernel_size=}"
    require(fits, ValueError, message, weight.extents, implicit=False)
    return conv2d(x, weight, None, stride, pad_mode, pad, dilation, group)


def unpadded_pool(pool: Function, x: Tensor, size: Any, stride: Any, pad_mode: str) -> Tensor:
    """Over all axes after the channels. The margins of "same" do not count."""
    check_choice("pad_mode", pad_mode.lower(), ("valid", "same"))
    slides = slides_of(x, x.ndim - 2, size, stride)
    return pool(x, slides, margins_of(x, slides, pad_mode))


def _pooling_operator(pool: Function) -> Function:
    def pooling(
        x: Tensor,
        *,
        kernel_size: Any = 1,
        strides: Any = 1,
        pad_mode: str = "valid",
        data_format: str = "NCHW",
    ) -> Tensor:
        check_choice("data_format", data_format, ("NCHW",))
        if x.ndim != 4:
            raise ValueError(f"the input needs 4 axes (batch, channels, ...), not {x.ndim}")
        return unpadded_pool(pool, x, kernel_size, strides, pad_mode)

    return pooling


define("MaxPool", _pooling_operator(windows.max_pool))
define("AvgPool", _pooling_operator(windows.average_pool))


def _pool_margins(
    x: Tensor, slides: Sequence[Slide], padding: Any, ceil_mode: bool
) -> tuple[Margins, Margins]:
    """The margins asked for, and those with the overhang of a last, partial window as well."""
    asked = margins_of(x, slides, "pad", padding)
    if any(max(widths) >= slide.span for widths, slide in zip(asked, slides, strict=True)):
        raise ValueError(f"padding must be smaller than the window, and {padding} is not")
    return asked, [
        (before, after + (slide.overhang(extent, before, after) if ceil_mode else 0))
        for slide, extent, (before, after) in zip(slides, x.shape[2:], asked, strict=True)
    ]


def _define_pools(rank: int) -> None:
    @operation(f"max_pool{rank}d")
    def max_pool(
        x: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> Any:
        slides = slides_of(
            x, rank, kernel_size, kernel_size if stride is None else stride, dilation
        )
        margins = _pool_margins(x, slides, padding, ceil_mode)[1]
        peaks = windows.max_pool(x, slides, margins)
        return (peaks, windows.max_pool_positions(x, slides, margins)) if return_indices else peaks

    @operation(f"avg_pool{rank}d")
    def avg_pool(
        input_x: Tensor,
        kernel_size: Any = 1,
        stride: Any = 1,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        slides = slides_of(input_x, rank, kernel_size, stride)
        asked, margins = _pool_margins(input_x, slides, padding, ceil_mode)
        # Models pool globally with a window that is simply large enough.
        covers = (
            isinstance(n, int) and s.size > n > s.size - s.stride
            for s, n in zip(slides, input_x.shape[2:], strict=True)
        )
        if ceil_mode and not (divisor_override or any(map(any, asked))) and all(covers):
            return windows.adaptive_pool(input_x, (1,) * rank, reductions.mean)
        if divisor_override:
            return windows.sum_pool(input_x, slides, margins) / divisor_override
        if count_include_pad:
            input_x = windows.pad(input_x, asked)
            margins = [(0, full[1] - own[1]) for full, own in zip(margins, asked, strict=True)]
        return windows.average_pool(input_x, slides, margins)

    @operation(f"adaptive_avg_pool{rank}d")
    def adaptive_avg_pool(input: Tensor, output_size: Any) -> Tensor:
        return windows.adaptive_pool(
            input, _output_sizes(input, rank, output_size), reductions.mean
        )

    @operation(f"adaptive_max_pool{rank}d")
    def adaptive_max_pool(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
        sizes = _output_sizes(input, rank, output_size)
        peaks = windows.adaptive_pool(input, sizes, reductions.max)
        return (peaks, windows.adaptive_max_positions(input, sizes)) if return_indices else peaks

    if rank == 2:
        define("AdaptiveAvgPool2D", lambda x, *, output_size: adaptive_avg_pool(x, output_size))


def _output_sizes(x: Tensor, rank: int, output_size: Any) -> tuple[int, ...]:
    """A size of None keeps that of the input."""
    if x.ndim not in (rank + 1, rank + 2):
        raise ValueError(f"the input needs {rank + 1} or {rank + 2} axes, not {x.ndim}")
    if isinstance(output_size, list | tuple) and len(output_size) == rank:
        pairs = zip(output_size, x.shape[-rank:], strict=True)
        output_size = [own if size is None else size for size, own in pairs]
    return per_axis("output_size", output_size, rank)


for _rank in (1, 2, 3):
    _define_pools(_rank)
