"""The operator classes of three-dimensional windows, and the rarer kinds of pooling."""

from __future__ import annotations

import math
from typing import Any

from ad_compiler.library import shapes
from ad_compiler.library.conversion import arange, as_integers, cast, full
from ad_compiler.library.neural import windows
from ad_compiler.ops.patches import crops_to, transposed
from ad_compiler.ops.repeating import pad as padded
from ad_compiler.ops.table import EXPORTS, check_choice, operation
from ad_compiler.ops.windows import per_axis, slides_of, unpadded_pool
from ad_compiler.runtime.objects.dtypes import int64
from ad_compiler.runtime.objects.tensor import Tensor
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import require


def _check_weight(weight: Tensor, channels: int, kernel_size: Any, mode: int, layout: str) -> None:
    check_choice("mode", mode, (1,))
    check_choice("data_format", layout, ("NCDHW",))
    declared = (channels, *per_axis("kernel_size", kernel_size, 3))
    fits = weight.ndim == 5 and (weight.shape[0], *weight.shape[2:]) == declared
    message = f"a weight of shape {{}} does not have {channels} channels and {kernel_size=}"
    require(fits, ValueError, message, weight.extents, implicit=False)


@operation("Conv3D")
def convolution(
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
    data_format: str = "NCDHW",
) -> Tensor:
    _check_weight(weight, out_channel, kernel_size, mode, data_format)
    return EXPORTS["conv3d"](x, weight, None, stride, pad_mode, pad, dilation, group)


@operation("Conv3DTranspose")
def transposed_convolution(
    dout: Tensor,
    weight: Tensor,
    *,
    in_channel: int,
    out_channel: int,
    kernel_size: Any,
    mode: int = 1,
    pad_mode: str = "valid",
    pad: Any = 0,
    stride: Any = 1,
    dilation: Any = 1,
    group: int = 1,
    output_padding: Any = 0,
    data_format: str = "NCDHW",
) -> Tensor:
    _check_weight(weight, in_channel, kernel_size, mode, data_format)
    if pad_mode.lower() == "pad":
        options = stride, pad, output_padding, group, dilation
        return EXPORTS["conv_transpose3d"](dout, weight, None, *options)
    check_choice("output_padding", output_padding, (0, (0, 0, 0)))
    slides = slides_of(dout, 3, kernel_size, stride, dilation)
    sizes = [
        n * s.stride + (0 if pad_mode.lower() == "same" else max(s.span - s.stride, 0))
        for n, s in zip(dout.shape[2:], slides, strict=True)
    ]
    crops = crops_to(dout, slides, sizes, pad_mode, pad)
    return transposed(dout, weight, None, slides, crops, group)


@operation("MaxPool3D")
def max_pool(
    x: Tensor,
    *,
    kernel_size: Any = 1,
    strides: Any = 1,
    pad_mode: str = "VALID",
    pad_list: Any = 0,
    ceil_mode: bool | None = None,
    data_format: str = "NCDHW",
) -> Tensor:
    check_choice("data_format", data_format, ("NCDHW",))
    if pad_mode.lower() == "pad":
        return EXPORTS["max_pool3d"](x, kernel_size, strides, pad_list, ceil_mode=bool(ceil_mode))
    check_choice("pad_list", pad_list, (0,))
    check_choice("ceil_mode", ceil_mode, (None,))
    return unpadded_pool(windows.max_pool, x, kernel_size, strides, pad_mode)


@operation("AvgPool3D")
def average_pool(
    x: Tensor,
    *,
    kernel_size: Any = 1,
    strides: Any = 1,
    pad_mode: str = "valid",
    pad: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int = 0,
    data_format: str = "NCDHW",
) -> Tensor:
    check_choice("data_format", data_format, ("NCDHW",))
    check_choice("pad_mode", pad_mode.lower(), ("valid", "pad"))
    options = ceil_mode, count_include_pad, divisor_override
    return EXPORTS["avg_pool3d"](x, kernel_size, strides, pad, *options)


def _define_pools(rank: int) -> None:
    @operation(f"max_unpool{rank}d")
    def max_unpool(
        x: Tensor,
        indices: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        output_size: Any = None,
    ) -> Tensor:
        """Zeros, with each value back where max pooling found it."""
        slides = slides_of(x, rank, kernel_size, stride or kernel_size)
        axes = zip(x.shape[2:], slides, per_axis("padding", padding, rank, 0), strict=True)
        sizes = [(n - 1) * slide.stride + slide.size - 2 * width for n, slide, width in axes]
        sizes = list(as_integers(output_size)[-rank:]) if output_size else sizes
        planes = x.shape[0] * x.shape[1]
        result = full((planes, math.prod(sizes)), 0, x.dtype, Kind.TENSOR)
        places = cast(shapes.reshape(indices, (planes, -1)), int64)
        result[arange(planes, Kind.TENSOR)[:, None], places] = shapes.reshape(x, (planes, -1))
        return shapes.reshape(result, (*x.shape[:2], *sizes))

    if rank < 3:

        @operation(f"lp_pool{rank}d")
        def lp_pool(
            x: Tensor,
            norm_type: float,
            kernel_size: Any,
            stride: Any = None,
            ceil_mode: bool = False,
        ) -> Tensor:
            pool = EXPORTS[f"avg_pool{rank}d"]
            means = pool(x**norm_type, kernel_size, stride or kernel_size, 0, ceil_mode)
            return (means * math.prod(per_axis("kernel_size", kernel_size, rank))) ** (
                1 / norm_type
            )


for _rank in (1, 2, 3):
    _define_pools(_rank)


@operation("lrn")
def local_response_norm(
    x: Tensor,
    depth_radius: int = 5,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
    norm_region: str = "ACROSS_CHANNELS",
) -> Tensor:
    check_choice("norm_region", norm_region, ("ACROSS_CHANNELS",))
    squares = padded(x * x, (0, 0) * (x.ndim - 2) + (depth_radius, depth_radius))
    near = sum(squares[:, k : k + x.shape[1]] for k in range(2 * depth_radius + 1))
    return x / (bias + alpha * near) ** beta
