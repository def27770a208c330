"""Layers that are put together from others, and the rarer ones with weights."""

from __future__ import annotations

from typing import Any

from ad_compiler import ops
from ad_compiler.nn import checks
from ad_compiler.nn.layer.activations import LeakyReLU, as_activation
from ad_compiler.nn.layer.basic import Dense
from ad_compiler.nn.layer.convolution import Conv2d
from ad_compiler.nn.layer.normalization import BatchNorm1d, BatchNorm2d
from ad_compiler.nn.layer.weights import fan_uniform, weight
from ad_compiler.runtime.objects.cell import Cell
from ad_compiler.runtime.objects.dtypes import float32
from ad_compiler.runtime.objects.tensor import Tensor

__all__ = ["BiDense", "Conv2dBnAct", "DenseBnAct", "EmbeddingLookup", "TimeDistributed"]


class _Finished(Cell):
    """A layer, then maybe a batch norm, then maybe an activation."""

    def _end_with(self, batchnorm: Cell | None, activation: Any, alpha: float) -> None:
        self.has_bn, self.has_act = batchnorm is not None, activation is not None
        self.batchnorm = batchnorm
        self.activation = (
            LeakyReLU(alpha) if activation == "leakyrelu" else as_activation(activation)
        )

    def _finish(self, x: Tensor) -> Tensor:
        x = x if self.batchnorm is None else self.batchnorm(x)
        return x if self.activation is None else self.activation(x)


class Conv2dBnAct(_Finished):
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
        weight_init: Any = "normal",
        bias_init: Any = "zeros",
        has_bn: bool = False,
        momentum: float = 0.997,
        eps: float = 1e-5,
        activation: Any = None,
        alpha: float = 0.2,
        after_fake: bool = True,
    ) -> None:
        super().__init__()
        window = kernel_size, stride, pad_mode, padding, dilation, group
        self.conv = Conv2d(in_channels, out_channels, *window, has_bias, weight_init, bias_init)
        self._end_with(
            BatchNorm2d(out_channels, eps, momentum) if has_bn else None, activation, alpha
        )

    def construct(self, x: Tensor) -> Tensor:
        return self._finish(self.conv(x))


class DenseBnAct(_Finished):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        weight_init: Any = "normal",
        bias_init: Any = "zeros",
        has_bias: bool = True,
        has_bn: bool = False,
        momentum: float = 0.9,
        eps: float = 1e-5,
        activation: Any = None,
        alpha: float = 0.2,
        after_fake: bool = True,
    ) -> None:
        super().__init__()
        self.dense = Dense(in_channels, out_channels, weight_init, bias_init, has_bias)
        self._end_with(
            BatchNorm1d(out_channels, eps, momentum) if has_bn else None, activation, alpha
        )

    def construct(self, x: Tensor) -> Tensor:
        return self._finish(self.dense(x))


class BiDense(Cell):
    """`input1 @ weight[k] @ input2 + bias[k]` for each output `k`."""

    def __init__(
        self,
        in1_channels: int,
        in2_channels: int,
        out_channels: int,
        weight_init: Any = None,
        bias_init: Any = None,
        has_bias: bool = True,
        dtype: Any = float32,
    ) -> None:
        super().__init__()
        self.in1_channels = checks.count("in1_channels", in1_channels)
        self.in2_channels = checks.count("in2_channels", in2_channels)
        self.out_channels = checks.count("out_channels", out_channels)
        self.has_bias, default = checks.flag("has_bias", has_bias), fan_uniform(in1_channels)
        shape = (out_channels, in1_channels, in2_channels)
        self.weight = weight("weight", shape, dtype, weight_init, default)
        self.bias = weight("bias", shape[:1], dtype, bias_init, default) if has_bias else None

    def construct(self, input1: Tensor, input2: Tensor) -> Tensor:
        return ops.bidense(input1, input2, self._cast(self.weight), self._cast(self.bias))


class EmbeddingLookup(Cell):
    """An embedding. Its gradient is dense, wherever it is asked to be kept."""

    def __init__(
        self,
        vocab_size: int,
        embedding_size: int,
        param_init: Any = "normal",
        target: str = "CPU",
        slice_mode: str = "batch_slice",
        manual_shapes: Any = None,
        max_norm: Any = None,
        sparse: bool = True,
        dtype: Any = float32,
    ) -> None:
        super().__init__()
        checks.one_of("max_norm", max_norm, None)
        self.vocab_size = checks.count("vocab_size", vocab_size)
        self.embedding_size = checks.count("embedding_size", embedding_size)
        shape = (vocab_size, embedding_size)
        self.embedding_table = weight("embedding_table", shape, dtype, param_init)

    def construct(self, indices: Tensor) -> Tensor:
        return ops.gather(self._cast(self.embedding_table), indices, 0)


class TimeDistributed(Cell):
    """Applies `layer` to each step, or with `reshape_with_axis` to all steps as one batch."""

    def __init__(self, layer: Any, time_axis: int, reshape_with_axis: int | None = None) -> None:
        super().__init__()
        self.layer, self.time_axis, self.reshape_with_axis = layer, time_axis, reshape_with_axis

    def construct(self, inputs: Tensor) -> Tensor:
        axis = self.time_axis % inputs.ndim
        if self.reshape_with_axis is None:
            return ops.stack([self.layer(step) for step in ops.unstack(inputs, axis)], axis)
        if (axis, self.reshape_with_axis) != (1, 0):
            raise ValueError("`reshape_with_axis` must be None, or 0 with a `time_axis` of 1")
        outputs = self.layer(inputs.reshape(-1, *inputs.shape[2:]))
        return outputs.reshape(*inputs.shape[:2], *outputs.shape[1:])
