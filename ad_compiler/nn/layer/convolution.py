"""Convolutions of inputs laid out as (batch, channels, ...)."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ad_compiler import ops
from ad_compiler.nn import checks
from ad_compiler.nn.layer.of_functions import as_operator
from ad_compiler.nn.layer.weights import fan_uniform, weight
from ad_compiler.ops.patches import crops_to, transposed
from ad_compiler.ops.windows import slides_of
from ad_compiler.runtime.objects.cell import Cell
from ad_compiler.runtime.objects.dtypes import float32
from ad_compiler.runtime.objects.tensor import Tensor


class _Convolution(Cell):
    _rank: int
    transposed = False
    # For subclasses, which know these from MindSpore.
    bias_add, shape = ops.BiasAdd(), ops.Shape()

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        pad_mode: str = "same",
        padding: Any = 0,
        dilation: Any = 1,
        group: int = 1,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = None,
        dtype: Any = float32,
    ) -> None:
        super().__init__()
        self.data_format = "NCDHW" if self._rank == 3 else "NCHW"
        self.in_channels = checks.count("in_channels", in_channels)
        self.out_channels = checks.count("out_channels", out_channels)
        self.kernel_size = checks.counts("kernel_size", kernel_size, self._rank)
        self.stride = checks.counts("stride", stride, self._rank)
        self.pad_mode = checks.pad_mode(pad_mode, padding)
        widths = checks.counts("padding", padding, 2 * self._rank, least=0)
        self.padding = padding if isinstance(padding, int) else widths
        self.dilation = checks.counts("dilation", dilation, self._rank)
        self.group = checks.count("group", group)
        self.has_bias = checks.flag("has_bias", has_bias)
        if in_channels % group or out_channels % group:
            raise ValueError(f"`group` ({group}) must divide `in_channels` and `out_channels`")
        if self._rank == 1:  # in MindSpore's attributes and checkpoints, an image of one row
            self.kernel_size, self.stride = (1, *self.kernel_size), (1, *self.stride)
            self.padding, self.dilation = (0, 0, *widths), (1, *self.dilation)
        first, second = (
            (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        )
        shape = (first, second // group, *self.kernel_size)
        if self._rank == 1 and isinstance(weight_init, Tensor | np.ndarray):
            weight_init = weight_init[:, :, None] if weight_init.ndim == 3 else weight_init
        default = fan_uniform(math.prod(shape[1:]))
        self.weight = weight("weight", shape, dtype, weight_init, default)
        self.bias = weight("bias", (out_channels,), dtype, bias_init, default) if has_bias else None

    def _convolve(self, convolution: Any, x: Tensor, kernels: Tensor, bias: Any) -> Tensor:
        kernels, bias = self._cast(kernels), self._cast(bias)
        stride, dilation = self.stride[-self._rank :], self.dilation[-self._rank :]
        return convolution(
            x, kernels, bias, stride, self.pad_mode, self._widths, dilation, self.group
        )

    @property
    def _widths(self) -> tuple[int, ...]:
        """Before and after, for each axis."""
        count, padding = 2 * self._rank, self.padding
        return (padding,) * count if isinstance(padding, int) else padding[-count:]


class Conv1d(_Convolution):
    """Over (batch, channels, length). By default the output keeps the length, and has no bias."""

    _rank = 1
    expand_dims, squeeze = ops.ExpandDims(), ops.Squeeze(2)

    @as_operator
    def conv2d(self, x: Tensor, weight: Tensor) -> Tensor:
        """The convolution of an image of one row, with another weight, for subclasses."""
        return self._convolve(ops.conv1d, x[:, :, 0], weight[:, :, 0], None)[:, :, None]

    def construct(self, x: Tensor) -> Tensor:
        return self._convolve(ops.conv1d, x, self.weight[:, :, 0], self.bias)


class Conv2d(_Convolution):
    """Over (batch, channels, height, width). `padding` may be (top, bottom, left, right)."""

    _rank = 2

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        pad_mode: str = "same",
        padding: Any = 0,
        dilation: Any = 1,
        group: int = 1,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = None,
        data_format: str = "NCHW",
        dtype: Any = float32,
    ) -> None:
        self.format = checks.one_of("data_format", data_format, "NCHW")
        window = kernel_size, stride, pad_mode, padding, dilation, group
        super().__init__(
            in_channels, out_channels, *window, has_bias, weight_init, bias_init, dtype
        )

    @as_operator
    def conv2d(self, x: Tensor, weight: Tensor) -> Tensor:
        """The convolution with another weight and no bias, for subclasses."""
        return self._convolve(ops.conv2d, x, weight, None)

    def construct(self, x: Tensor) -> Tensor:
        return self._convolve(ops.conv2d, x, self.weight, self.bias)


class Conv3d(_Convolution):
    """Over (batch, channels, depth, height, width)."""

    _rank = 3

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        pad_mode: str = "same",
        padding: Any = 0,
        dilation: Any = 1,
        group: int = 1,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = None,
        data_format: str = "NCDHW",
        dtype: Any = float32,
    ) -> None:
        window = kernel_size, stride, pad_mode, padding, dilation, group
        super().__init__(
            in_channels, out_channels, *window, has_bias, weight_init, bias_init, dtype
        )
        self.format = checks.one_of("data_format", data_format, "NCDHW")

    def conv3d(self, x: Tensor, weight: Tensor) -> Tensor:
        """The convolution with another weight and no bias, for subclasses."""
        return self._convolve(ops.conv3d, x, weight, None)

    def construct(self, x: Tensor) -> Tensor:
        return self._convolve(ops.conv3d, x, self.weight, self.bias)


def _transposed(
    x: Tensor,
    kernels: Tensor,
    bias: Any,
    stride: Any,
    pad_mode: str,
    padding: Any,
    dilation: Any,
    group: int,
) -> Tensor:
    """With "same" each axis grows by its stride, and with "valid" at least by that."""
    slides = slides_of(x, kernels.ndim - 2, kernels.shape[2:], stride, dilation)
    sizes = []
    for k, (slide, extent) in enumerate(zip(slides, x.shape[2:], strict=True)):
        overlap = slide.span - slide.stride
        growths = {"same": 0, "valid": max(overlap, 0), "pad": overlap - sum(padding[2 * k :][:2])}
        sizes.append(extent * slide.stride + growths[pad_mode])
    return transposed(
        x, kernels, bias, slides, crops_to(x, slides, sizes, pad_mode, padding), group
    )


class _Transposed(_Convolution):
    """The gradient of a convolution by its input. The weight is (inputs, outputs / group, ...)."""

    transposed = True

    def _set_output_padding(self, value: Any) -> None:
        extras = checks.counts("output_padding", value, self._rank, least=0)
        self.output_padding = value if self._rank == 2 and isinstance(value, int) else extras
        limits = zip(extras, self.stride, self.dilation, strict=True)
        if any(extra >= max(steps) for extra, *steps in limits):
            raise ValueError("`output_padding` must be smaller than the stride or the dilation")
        if any(extras) and self.pad_mode != "pad":
            raise ValueError(f"`output_padding` needs pad_mode='pad', not {self.pad_mode!r}")


class Conv1dTranspose(_Transposed):
    _rank = 1

    def construct(self, x: Tensor) -> Tensor:
        return self._convolve(_transposed, x, self.weight[:, :, 0], self.bias)


class Conv2dTranspose(_Transposed):
    """As in MindSpore, `output_padding` adds zeros, which do not even get the bias."""

    _rank = 2

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        pad_mode: str = "same",
        padding: Any = 0,
        output_padding: Any = 0,
        dilation: Any = 1,
        group: int = 1,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = None,
        dtype: Any = float32,
    ) -> None:
        window = kernel_size, stride, pad_mode, padding, dilation, group
        super().__init__(
            in_channels, out_channels, *window, has_bias, weight_init, bias_init, dtype
        )
        self._set_output_padding(output_padding)

    def construct(self, x: Tensor) -> Tensor:
        y = self._convolve(_transposed, x, self.weight, self.bias)
        extra = self.output_padding
        rows, columns = (extra, extra) if isinstance(extra, int) else extra
        return ops.pad(y, (0, columns, 0, rows)) if rows or columns else y


class Conv3dTranspose(_Transposed):
    _rank = 3

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        pad_mode: str = "same",
        padding: Any = 0,
        dilation: Any = 1,
        group: int = 1,
        output_padding: Any = 0,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = None,
        data_format: str = "NCDHW",
        dtype: Any = float32,
    ) -> None:
        window = kernel_size, stride, pad_mode, padding, dilation, group
        super().__init__(
            in_channels, out_channels, *window, has_bias, weight_init, bias_init, dtype
        )
        self.format = checks.one_of("data_format", data_format, "NCDHW")
        self._set_output_padding(output_padding)

    def construct(self, x: Tensor) -> Tensor:
        if self.pad_mode != "pad":
            return self._convolve(_transposed, x, self.weight, self.bias)
        kernels, bias = self._cast(self.weight), self._cast(self.bias)
        window = self.stride, self._widths, self.output_padding, self.group, self.dilation
        return ops.conv_transpose3d(x, kernels, bias, *window)
