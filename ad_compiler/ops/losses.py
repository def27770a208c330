"""Losses. Those over classes are computed in at least float32, and rounded once."""

from __future__ import annotations

from typing import Any

from ad_compiler.ir.types import is_floating
from ad_compiler.library import arithmetic, shapes
from ad_compiler.library.barriers import marked_operand
from ad_compiler.library.conversion import cast, stop_gradient, with_extents
from ad_compiler.library.neural import activations, losses
from ad_compiler.library.neural.losses import REDUCTIONS, Labels, reduce
from ad_compiler.library.neural.precision import rounded_once, widen
from ad_compiler.ops.table import (
    Function,
    check_choice,
    operation,
    require_fraction,
    require_positive,
)
from ad_compiler.runtime.objects.tensor import Tensor
from ad_compiler.tracer.staging import named


@operation("mse_loss")
def mse_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    return reduce(arithmetic.square(named(input - target, "error")), reduction)


@operation("l1_loss")
def l1_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    return reduce(abs(named(input - target, "error")), reduction)


@operation("huber_loss")
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0
) -> Tensor:
    require_positive("delta", delta)
    return reduce(losses.huber(input - target, delta), reduction)


@operation("smooth_l1_loss")
def smooth_l1_loss(
    input: Tensor, target: Tensor, beta: float = 1.0, reduction: str = "none"
) -> Tensor:
    require_positive("beta", beta)
    return reduce(losses.huber(input - target, beta) / beta, reduction)


@operation("SmoothL1Loss")
def smooth_l1_operator(
    logits: Any, labels: Any, *, beta: float = 1.0, reduction: str = "none"
) -> Tensor:
    return smooth_l1_loss(logits, labels, beta, reduction)


@operation("kl_div")
def kl_div(logits: Tensor, labels: Tensor, reduction: str = "mean") -> Tensor:
    """`logits` are log-probabilities, and `labels` probabilities."""
    check_choice("reduction", reduction, (*REDUCTIONS, "batchmean"))
    terms = losses.kl_divergence(logits, marked_operand(labels, "labels", "kl_div"))
    return (
        reduce(terms, "sum") / logits.shape[0]
        if reduction == "batchmean"
        else reduce(terms, reduction)
    )


@operation("KLDivLoss")
def kl_div_operator(logits: Any, labels: Any, *, reduction: str = "mean") -> Tensor:
    return kl_div(logits, labels, reduction)


def _alike(labels: Tensor, logits: Tensor) -> Any:
    return with_extents(labels, logits.extents, "labels of shape {} do not match the input's {}")


@operation("binary_cross_entropy")
def binary_cross_entropy(
    logits: Tensor, labels: Tensor, weight: Tensor | None = None, reduction: str = "mean"
) -> Tensor:
    """Despite their name, `logits` are probabilities."""
    weight = marked_operand(weight, "weight", "binary_cross_entropy")
    terms = losses.binary_cross_entropy(logits, _alike(labels, logits))
    return reduce(terms if weight is None else terms * weight, reduction)


@operation("BinaryCrossEntropy")
def binary_cross_entropy_operator(
    logits: Any, labels: Any, weight: Any = None, *, reduction: str = "mean"
) -> Tensor:
    return binary_cross_entropy(logits, labels, weight, reduction)


@operation("binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    weight, pos_weight = (
        marked_operand(x, "weights", "binary_cross_entropy_with_logits")
        for x in (weight, pos_weight)
    )
    terms = losses.binary_cross_entropy_with_logits(input, _alike(target, input), pos_weight)
    return reduce(terms if weight is None else terms * weight, reduction)


@operation("BCEWithLogitsLoss")
def binary_cross_entropy_with_logits_operator(*inputs: Any, reduction: str = "mean") -> Tensor:
    return binary_cross_entropy_with_logits(*inputs, reduction=reduction)


@operation("SigmoidCrossEntropyWithLogits")
def sigmoid_cross_entropy(logits: Any, label: Tensor) -> Tensor:
    label = marked_operand(label, "labels", "SigmoidCrossEntropyWithLogits")
    return binary_cross_entropy_with_logits(logits, label, reduction="none")


@rounded_once
def _class_loss(
    scores: Tensor,
    loss: Function,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: Any,
) -> Any:
    require_fraction("label_smoothing", smoothing)
    if not scores.ndim:
        raise ValueError("scores need an axis of classes")
    soft = loss is losses.cross_entropy and is_floating(target.dtype)
    single = scores.ndim == 1
    if single:
        scores, target = scores[None], shapes.reshape(target, (1, -1) if soft else (1,))
    if soft:
        terms, total_weight = losses.soft_cross_entropy(scores, target, weight, smoothing), None
    else:
        labels = Labels(scores, target, weight, ignore_index)
        terms, total_weight = loss(scores, labels, smoothing), labels.total_weight
    return reduce(terms[0] if single else terms, reduction, total_weight)


@operation("cross_entropy")
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Of logits (N, C, ...), against class labels (N, ...) or probabilities (N, C, ...)."""
    loss = losses.cross_entropy
    return _class_loss(input, loss, target, weight, ignore_index, reduction, label_smoothing)


@operation("nll_loss")
def nll_loss(
    inputs: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Of log-probabilities (N, C, ...), against class labels (N, ...)."""
    loss = losses.negative_log_likelihood
    return _class_loss(inputs, loss, target, weight, ignore_index, reduction, label_smoothing)


def _require_matrix(logits: Tensor) -> None:
    if logits.ndim != 2:
        raise ValueError(f"the logits have 2 axes, samples and classes, not {logits.ndim}")


@operation("NLLLoss")
def nll_loss_operator(
    logits: Tensor,
    labels: Tensor,
    weight: Tensor,
    *,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> tuple[Tensor, Tensor]:
    """(loss, total weight), in the dtypes of `logits` and of `weight`."""
    _require_matrix(logits)
    scores = widen(logits)
    targets = Labels(scores, labels, stop_gradient(weight), ignore_index)
    loss = reduce(losses.negative_log_likelihood(scores, targets), reduction, targets.total_weight)
    return cast(loss, logits.dtype), cast(targets.total_weight, weight.dtype)


@operation("NLLLossGrad")
def nll_loss_grad(
    logits: Tensor,
    loss_grad: Tensor,
    labels: Tensor,
    weight: Tensor,
    total_weight: Tensor,
    *,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> Tensor:
    """The gradient of NLLLoss by its logits."""
    check_choice("reduction", reduction, REDUCTIONS)
    _require_matrix(logits)
    targets = Labels(widen(logits), labels, weight, ignore_index)
    d_loss = widen(loss_grad) / widen(total_weight) if reduction == "mean" else widen(loss_grad)
    return cast(arithmetic.where(targets.mask, targets.weigh(-d_loss)[:, None], 0), logits.dtype)


@operation("SoftmaxCrossEntropyWithLogits")
def softmax_cross_entropy(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """(each sample's loss, its gradient by the logits), for labels that are probabilities."""
    _require_matrix(logits)
    labels = marked_operand(labels, "labels", "SoftmaxCrossEntropyWithLogits")
    loss = cross_entropy(logits, cast(labels, logits.dtype), reduction="none")
    return loss, activations.softmax(logits, 1) - labels


@operation("SparseSoftmaxCrossEntropyWithLogits")
def sparse_softmax_cross_entropy(
    logits: Tensor, labels: Tensor, *, is_grad: bool = False
) -> Tensor:
    """The mean loss for class labels, or with `is_grad` its gradient by the logits."""
    _require_matrix(logits)
    if not is_grad:
        return cross_entropy(logits, labels)
    is_label = Labels(logits, labels, None, -100).mask
    return (activations.softmax(logits, 1) - is_label) / logits.shape[0]
