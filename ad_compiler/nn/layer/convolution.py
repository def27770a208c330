"""Convolutions of inputs laid out as (batch, channels, ...)."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ad_compiler import ops
from ad_compiler.nn import checks
from ad_compiler.nn.layer.weights import fan_uniform, weight
from ad_compiler.runtime.objects.cell import Cell
from ad_compiler.runtime.objects.dtypes import float32
from ad_compiler.runtime.objects.tensor import Tensor


class _Convolution(Cell):
    _rank: int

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
        self.in_channels = checks.count("in_channels", in_channels)
        self.out_channels = checks.count("out_channels", out_channels)
        self.kernel_size = checks.counts("kernel_size", kernel_size, self._rank)
        self.stride = checks.counts("stride", stride, self._rank)
        self.pad_mode = checks.pad_mode(pad_mode, padding)
        self.padding = checks.counts("padding", padding, 2 * self._rank, least=0)
        self.dilation = checks.counts("dilation", dilation, self._rank)
        self.group = checks.count("group", group)
        self.has_bias = checks.flag("has_bias", has_bias)
        if in_channels % group or out_channels % group:
            raise ValueError(f"`group` ({group}) must divide `in_channels` and `out_channels`")
        # MindSpore's checkpoints hold a one-dimensional kernel as an image of one row.
        shape = (out_channels, in_channels // group, *(1, *self.kernel_size)[-2:])
        if self._rank == 1 and isinstance(weight_init, Tensor | np.ndarray):
            weight_init = weight_init[:, :, None] if weight_init.ndim == 3 else weight_init
        default = fan_uniform(math.prod(shape[1:]))
        self.weight = weight("weight", shape, dtype, weight_init, default)
        self.bias = weight("bias", (out_channels,), dtype, bias_init, default) if has_bias else None

    def _convolve(self, convolution: Any, x: Tensor, kernels: Tensor) -> Tensor:
        kernels, bias = self._cast(kernels), self._cast(self.bias)
        return convolution(
            x, kernels, bias, self.stride, self.pad_mode, self.padding, self.dilation, self.group
        )


class Conv1d(_Convolution):
    """Over (batch, channels, length). By default the output keeps the length, and has no bias."""

    _rank = 1

    def construct(self, x: Tensor) -> Tensor:
        return self._convolve(ops.conv1d, x, self.weight[:, :, 0])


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
        checks.one_of("data_format", data_format, "NCHW")
        window = kernel_size, stride, pad_mode, padding, dilation, group
        super().__init__(
            in_channels, out_channels, *window, has_bias, weight_init, bias_init, dtype
        )

    def construct(self, x: Tensor) -> Tensor:
        return self._convolve(ops.conv2d, x, self.weight)
