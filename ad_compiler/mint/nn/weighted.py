"""The layers of `mint.nn` that have Parameters."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ad_compiler import ops
from ad_compiler.initializer import Normal
from ad_compiler.mint.nn import functional
from ad_compiler.nn import checks
from ad_compiler.nn.layer.normalization import check_rank
from ad_compiler.nn.layer.weights import fan_uniform, frozen, weight
from ad_compiler.ops.normalization import sync_batch_norm
from ad_compiler.runtime.objects.cell import Cell
from ad_compiler.runtime.objects.dtypes import float32
from ad_compiler.runtime.objects.tensor import Parameter, Tensor

__all__ = [
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose2d",
    "Embedding",
    "GroupNorm",
    "LayerNorm",
    "Linear",
    "PReLU",
    "SyncBatchNorm",
]


def _weight(name: str, shape: Any, dtype: Any, init: Any, default: Any = None) -> Parameter:
    return weight(name, shape, float32 if dtype is None else dtype, init, default)


class Linear(Cell):
    dense = ops.Dense()  # for subclasses, which know it from MindSpore

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        weight_init: Any = None,
        bias_init: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.in_features = checks.count("in_features", in_features)
        self.out_features = checks.count("out_features", out_features)
        self.has_bias = checks.flag("bias", bias)
        default = fan_uniform(in_features)
        self.weight = _weight("weight", (out_features, in_features), dtype, weight_init, default)
        self.bias = _weight("bias", (out_features,), dtype, bias_init, default) if bias else None

    def construct(self, x: Tensor) -> Tensor:
        return ops.dense(x, self._cast(self.weight), self._cast(self.bias))


class Embedding(Cell):
    """The row of `padding_idx` starts as zeros, and gets no gradient."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: Any = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        checks.one_of("max_norm", max_norm, None)
        checks.one_of("scale_grad_by_freq", scale_grad_by_freq, False)
        checks.one_of("sparse", sparse, False)
        self.num_embeddings = checks.count("num_embeddings", num_embeddings)
        self.embedding_dim = checks.count("embedding_dim", embedding_dim)
        self.padding_idx, self.max_norm, self.norm_type = padding_idx, max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        shape, dtype = (num_embeddings, embedding_dim), float32 if dtype is None else dtype
        self.weight = weight("weight", shape, dtype, _weight, Normal(1.0))
        self.weight.requires_grad = not _freeze
        if padding_idx is not None and _weight is None:
            self.weight[padding_idx] = 0

    def construct(self, input: Tensor) -> Tensor:
        return ops.embedding(input, self.weight, self.padding_idx)


class PReLU(Cell):
    def __init__(self, num_parameters: int = 1, init: float = 0.25, dtype: Any = None) -> None:
        super().__init__()
        self.num_parameters = checks.count("num_parameters", num_parameters)
        self.weight = _weight("weight", (num_parameters,), dtype, init)

    def construct(self, input: Tensor) -> Tensor:
        return ops.prelu(input, self._cast(self.weight))


class _Convolution(Cell):
    _rank: int
    transposed = False
    # For subclasses, which know these from MindSpore.
    conv1d, conv2d, conv3d = (staticmethod(getattr(functional, f"conv{k}d")) for k in (1, 2, 3))

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.in_channels = checks.count("in_channels", in_channels)
        self.out_channels = checks.count("out_channels", out_channels)
        self.kernel_size = checks.counts("kernel_size", kernel_size, self._rank)
        self.stride = checks.counts("stride", stride, self._rank)
        self.dilation = checks.counts("dilation", dilation, self._rank)
        self.groups = checks.count("groups", groups)
        self.output_padding = (0,) * self._rank
        modes = ("zeros",) if self.transposed else ("zeros", "reflect", "replicate", "circular")
        self.padding_mode = checks.one_of("padding_mode", padding_mode, *modes)
        if isinstance(padding, str) and not self.transposed:
            self.padding = checks.one_of("padding", padding, "same", "valid")
        else:
            self.padding = checks.counts("padding", padding, self._rank, least=0)
        if padding == "same" and max(self.stride) > 1:
            raise ValueError("padding='same' needs a stride of 1")
        if in_channels % groups or out_channels % groups:
            raise ValueError(f"`groups` ({groups}) must divide `in_channels` and `out_channels`")
        first, second = (in_channels, out_channels)[:: 1 if self.transposed else -1]
        shape = (first, second // groups, *self.kernel_size)
        init = fan_uniform(math.prod(shape[1:]))
        self.weight = _weight("weight", shape, dtype, init)
        self.bias = _weight("bias", (out_channels,), dtype, init) if bias else None

    @property
    def _reversed_padding(self) -> tuple[int, ...]:
        return _widths(self.padding, self.kernel_size, self.dilation)

    def construct(self, input: Tensor) -> Tensor:
        x, padding = input, self.padding
        if self.padding_mode != "zeros":
            x, padding = ops.pad(x, self._reversed_padding, self.padding_mode), 0
        kernels, bias = self._cast(self.weight), self._cast(self.bias)
        convolve = getattr(functional, f"conv{self._rank}d")
        return convolve(x, kernels, bias, self.stride, padding, self.dilation, self.groups)


def _widths(padding: Any, kernel_size: Any, dilation: Any) -> tuple[int, ...]:
    """A convolution's padding as `pad` takes it."""
    if isinstance(padding, str):
        pairs = zip(kernel_size, dilation, strict=True)
        totals = [(size - 1) * gap * (padding == "same") for size, gap in pairs]
    else:
        totals = [2 * width for width in padding]
    return tuple(width for total in totals[::-1] for width in (total // 2, total - total // 2))


class Conv1d(_Convolution):
    _rank = 1


class Conv2d(_Convolution):
    _rank = 2


class Conv3d(_Convolution):
    _rank = 3


class ConvTranspose2d(_Convolution):
    _rank = 2
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Any = 1,
        padding_mode: str = "zeros",
        dtype: Any = None,
    ) -> None:
        window = kernel_size, stride, padding, dilation, groups
        super().__init__(in_channels, out_channels, *window, bias, padding_mode, dtype)
        self.output_padding = checks.counts("output_padding", output_padding, 2, least=0)

    def _output_padding(
        self,
        input: Tensor,
        output_size: Any,
        stride: Any,
        padding: Any,
        kernel_size: Any,
        num_spatial_dims: int,
        dilation: Any,
    ) -> Any:
        """What makes the output as large as `output_size`, if that is given."""
        if output_size is None:
            return self.output_padding
        return [
            output_size[k]
            - (input.shape[k] - 1) * stride[k]
            + 2 * padding[k]
            - dilation[k] * (kernel_size[k] - 1)
            - 1
            for k in range(-num_spatial_dims, 0)
        ]

    def construct(self, input: Tensor, output_size: Any = None) -> Tensor:
        kernels, bias = self._cast(self.weight), self._cast(self.bias)
        extra = self._output_padding(
            input, output_size, self.stride, self.padding, self.kernel_size, 2, self.dilation
        )
        window = self.stride, self.padding, extra, self.groups, self.dilation
        return ops.conv_transpose2d(input, kernels, bias, *window)


class LayerNorm(Cell):
    def __init__(
        self,
        normalized_shape: Any,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        rank = len(normalized_shape) if isinstance(normalized_shape, tuple | list) else 1
        self.normalized_shape = shape = checks.counts("normalized_shape", normalized_shape, rank)
        self.eps = checks.nonnegative("eps", eps)
        self.elementwise_affine = checks.flag("elementwise_affine", elementwise_affine)
        self.weight = _weight("weight", shape, dtype, 1) if elementwise_affine else None
        self.bias = _weight("bias", shape, dtype, 0) if elementwise_affine and bias else None

    def construct(self, input: Tensor) -> Tensor:
        return ops.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class GroupNorm(Cell):
    """Without `affine` its Parameters are frozen."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.num_groups = checks.count("num_groups", num_groups)
        self.num_channels = checks.count("num_channels", num_channels)
        if num_channels % num_groups:
            raise ValueError(f"`num_groups` ({num_groups}) must divide `num_channels`")
        self.eps = checks.nonnegative("eps", eps)
        self.affine = checks.flag("affine", affine)
        self.weight = _weight("weight", (num_channels,), dtype, 1).requires_grad_(affine)
        self.bias = _weight("bias", (num_channels,), dtype, 0).requires_grad_(affine)

    def construct(self, input: Tensor) -> Tensor:
        return ops.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class _BatchNorm(Cell):
    """`momentum` weights the new batch. With None, the statistics are plain averages."""

    _ranks: tuple[int, ...]
    _normalize = staticmethod(ops.batch_norm)

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.num_features = checks.count("num_features", num_features)
        self.eps = checks.nonnegative("eps", eps)
        self.momentum = None if momentum is None else checks.fraction("momentum", momentum)
        self.affine = checks.flag("affine", affine)
        self.track_running_stats = tracks = checks.flag("track_running_stats", track_running_stats)

        def vector(name: str, value: int, is_trained: bool) -> Parameter:
            return _weight(name, (num_features,), dtype, value).requires_grad_(is_trained)

        self.weight = vector("weight", 1, True) if affine else None
        self.bias = vector("bias", 0, True) if affine else None
        self.running_mean = vector("running_mean", 0, False) if tracks else None
        self.running_var = vector("running_var", 1, False) if tracks else None
        self.num_batches_tracked: Any = (
            frozen("num_batches_tracked", np.int64(0)) if tracks else None
        )

    def construct(self, input: Tensor) -> Tensor:
        check_rank(input, self._ranks)
        mean, variance, momentum = self.running_mean, self.running_var, self.momentum
        if self.training and self.track_running_stats:
            self.num_batches_tracked += 1
            momentum = 1 / self.num_batches_tracked if momentum is None else momentum
        elif self.training:
            mean = variance = None
        training = self.training or mean is None
        return self._normalize(
            input, mean, variance, self.weight, self.bias, training, momentum, self.eps
        )


class BatchNorm1d(_BatchNorm):
    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    _ranks = (5,)


class SyncBatchNorm(_BatchNorm):
    """Takes its statistics over the batches of all ranks."""

    _ranks = (2, 3, 4, 5)
    _normalize = staticmethod(sync_batch_norm)

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        dtype: Any = None,
    ) -> None:
        checks.one_of("process_group", process_group, None)
        super().__init__(num_features, eps, momentum, affine, track_running_stats, dtype)
