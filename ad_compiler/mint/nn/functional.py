"""The functions of `mint.nn`."""

from __future__ import annotations

from typing import Any

from ad_compiler import ops
from ad_compiler.library import arithmetic
from ad_compiler.library.barriers import marked_operand
from ad_compiler.library.conversion import cast
from ad_compiler.library.neural import losses, resampling
from ad_compiler.library.neural.losses import reduce
from ad_compiler.mint.table import Namespace
from ad_compiler.nn.layer.pooling import batched
from ad_compiler.ops.reductions import vector_norm
from ad_compiler.ops.resizing import interpolation
from ad_compiler.ops.state import store
from ad_compiler.ops.table import Function, check_choice
from ad_compiler.runtime.objects.dtypes import int64
from ad_compiler.runtime.objects.tensor import Tensor
from ad_compiler.tracer.staging import require

entry = Namespace(globals())
entry.share("""
    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d
    adaptive_max_pool2d conv_transpose2d cross_entropy fold gelu grid_sample group_norm hardshrink
    hardsigmoid hardswish l1_loss layer_norm linear=dense logsigmoid mish mse_loss
    cosine_embedding_loss pixel_shuffle prelu selu sigmoid soft_margin_loss softplus
    softshrink tanh unfold max_unpool2d
""")
entry.define("interpolate upsample", interpolation(resampling.cubic, resampling.cubic))


def _placed(input: Tensor, result: Tensor, inplace: bool) -> Tensor:
    return store(input, result) if inplace else result


def _hardtanh(input: Tensor, low: Any, high: Any) -> Tensor:
    """No gradient passes at a bound."""
    return arithmetic.where(input <= low, low, arithmetic.where(input >= high, high, input))


def _softmax_axis(x: Tensor, dim: int | None) -> int:
    return int(x.ndim not in (0, 1, 3)) if dim is None else dim


_ROWS: dict[str, Function] = {
    "batch_norm": lambda input, running_mean, running_var, weight=None, bias=None, *args, **named: (
        ops.batch_norm(input, running_mean, running_var, weight, bias, *args, **named)
    ),
    "binary_cross_entropy": lambda input, target, weight=None, reduction="mean": (
        ops.binary_cross_entropy(input, target, weight, reduction)
    ),
    "dropout": lambda input, p=0.5, training=True, inplace=False: _placed(
        input, ops.dropout(input, p, training), inplace
    ),
    "dropout2d": lambda input, p=0.5, training=True, inplace=False: _placed(
        input, ops.dropout2d(input, p, training), inplace
    ),
    "elu": lambda input, alpha=1.0, inplace=False: _placed(input, ops.elu(input, alpha), inplace),
    "flatten": lambda input, start_dim=0, end_dim=-1: input.flatten(start_dim, end_dim),
    "glu": lambda input, dim=-1: ops.glu(input, dim),
    "hardtanh": lambda input, min_val=-1.0, max_val=1.0, inplace=False: _placed(
        input, _hardtanh(input, min_val, max_val), inplace
    ),
    "leaky_relu": lambda input, negative_slope=0.01: ops.leaky_relu(input, negative_slope),
    "nll_loss": lambda input, target, weight=None, ignore_index=-100, reduction="mean": (
        ops.nll_loss(input, target, weight, ignore_index, reduction)
    ),
    "pad": lambda input, pad, mode="constant", value=None: ops.pad(
        input, pad, mode, value if mode == "constant" or value else None
    ),
    "relu": lambda input, inplace=False: _placed(input, ops.relu(input), inplace),
    "relu6": lambda input, inplace=False: _placed(input, _hardtanh(input, 0, 6), inplace),
    "relu_": lambda input: store(input, ops.relu(input)),
    "elu_": lambda input, alpha=1.0: store(input, ops.elu(input, alpha)),
    "hardtanh_": lambda input, min_val=-1.0, max_val=1.0: store(
        input, _hardtanh(input, min_val, max_val)
    ),
    "threshold_": lambda input, threshold, value: store(
        input, ops.threshold(input, threshold, value)
    ),
    "silu": lambda input, inplace=False: _placed(input, ops.silu(input), inplace),
    "threshold": lambda input, threshold, value, inplace=False: _placed(
        input, ops.threshold(input, threshold, value), inplace
    ),
}
for _name, _definition in _ROWS.items():
    entry.define(_name, _definition)


@entry("softmax")
def _softmax(input: Tensor, dim: int | None = None, dtype: Any = None) -> Tensor:
    return ops.softmax(input, _softmax_axis(input, dim), dtype)


@entry("log_softmax")
def _log_softmax(input: Tensor, dim: int | None = None, *, dtype: Any = None) -> Tensor:
    x = input if dtype is None else ops.cast(input, dtype)
    return ops.log_softmax(x, _softmax_axis(input, dim))


@entry("normalize")
def _normalize(input: Tensor, p: float = 2.0, dim: Any = 1, eps: float = 1e-12) -> Tensor:
    return input / ops.clamp(vector_norm(input, p, dim, True), eps)


@entry("embedding")
def _embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: Any = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
) -> Tensor:
    check_choice("max_norm", max_norm, (None,))
    check_choice("scale_grad_by_freq", scale_grad_by_freq, (False,))
    return ops.embedding(input, weight, padding_idx)


@entry("one_hot")
def _one_hot(tensor: Tensor, num_classes: Any = -1) -> Tensor:
    """By default with as many classes as the largest label needs."""
    count = ops.amax(tensor).item() + 1 if num_classes == -1 else num_classes
    known = ops.all((tensor >= 0) & (tensor < count))
    require(known, ValueError, "a label is not one of the {} classes", count, implicit=False)
    return cast(losses.one_hot(tensor, count, -1), int64)


def _define_windows(rank: int) -> None:
    @entry(f"conv{rank}d")
    def convolution(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor:
        """`padding` may be "same" or "valid"."""
        margins = (padding, 0) if isinstance(padding, str) else ("pad", padding)
        options = weight, bias, stride, *margins, dilation, groups
        return batched(getattr(ops, f"conv{rank}d"), input, rank, *options)

    @entry(f"avg_pool{rank}d")
    def avg_pool(
        input: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        window = kernel_size, kernel_size if stride is None else stride, padding
        options = ceil_mode, count_include_pad, divisor_override
        return batched(getattr(ops, f"avg_pool{rank}d"), input, rank, *window, *options)


for _rank in (1, 2, 3):
    _define_windows(_rank)


@entry("max_pool2d")
def _max_pool2d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    window = kernel_size, stride, padding, dilation
    return batched(ops.max_pool2d, input, 2, *window, return_indices, ceil_mode)


@entry("binary_cross_entropy_with_logits")
def _binary_cross_entropy_with_logits(
    input: Any, target: Any, weight: Any = None, reduction: str = "mean", pos_weight: Any = None
) -> Tensor:
    return ops.binary_cross_entropy_with_logits(input, target, weight, pos_weight, reduction)


@entry("smooth_l1_loss")
def _smooth_l1_loss(input: Any, target: Any, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    if beta == 0:
        return ops.l1_loss(input, target, reduction)
    return ops.smooth_l1_loss(input, target, beta, reduction)


@entry("kl_div")
def _kl_div(
    input: Tensor, target: Tensor, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    if not log_target:
        return ops.kl_div(input, target, reduction)
    target = marked_operand(target, "labels", "kl_div")
    terms = arithmetic.exp(target) * (target - input)
    is_by_sample = reduction == "batchmean"
    return reduce(terms, "sum") / input.shape[0] if is_by_sample else reduce(terms, reduction)
