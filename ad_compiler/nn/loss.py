"""Losses as Cells. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

import math
from typing import Any

from ad_compiler import ops
from ad_compiler.ir.types import is_floating
from ad_compiler.library.barriers import marked_operand
from ad_compiler.library.conversion import cast
from ad_compiler.library.neural.losses import REDUCTIONS, reduce
from ad_compiler.nn import checks
from ad_compiler.nn.layer.of_functions import layer_classes
from ad_compiler.ops.table import tensor
from ad_compiler.runtime.objects.cell import Cell
from ad_compiler.runtime.objects.tensor import Tensor

__all__ = [
    "BCELoss",
    "BCEWithLogitsLoss",
    "CTCLoss",
    "CrossEntropyLoss",
    "HuberLoss",
    "KLDivLoss",
    "L1Loss",
    "LossBase",
    "MAELoss",
    "MSELoss",
    "NLLLoss",
    "RMSELoss",
    "SmoothL1Loss",
    "SoftmaxCrossEntropyWithLogits",
]


def _optional_tensor(value: Any) -> Tensor | None:
    return value if value is None or isinstance(value, Tensor) else Tensor(value)


class LossBase(Cell):
    """A subclass computes a loss for each element, and passes them to `get_loss`."""

    _reductions: tuple[str, ...] = REDUCTIONS
    # For subclasses, which know these from MindSpore.
    mul, reduce_mean, reduce_sum = ops.Mul(), ops.ReduceMean(), ops.ReduceSum()

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__()
        self.reduction = checks.one_of("reduction", reduction, *self._reductions)
        self.average, self.reduce = reduction != "sum", reduction != "none"

    def get_axis(self, x: Tensor) -> tuple[int, ...]:
        return tuple(range(x.ndim))

    def get_loss(self, x: Tensor, weights: Any = None) -> Tensor:
        loss = reduce(x if weights is None else x * weights, self.reduction)
        return cast(loss, x.dtype) if is_floating(x.dtype) else loss


def _triplet_margin_loss(
    x: Tensor,
    positive: Tensor,
    negative: Tensor,
    p: float = 2,
    swap: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
    margin: float = 1.0,
) -> Tensor:
    return ops.triplet_margin_loss(x, positive, negative, margin, p, eps, swap, reduction)


def _dice_loss(logits: Tensor, label: Tensor, smooth: float = 1e-5) -> Tensor:
    return 1 - 2 * (logits * label).sum() / ((logits * logits + label * label).sum() + smooth)


def _dice_loss_by_class(
    logits: Tensor,
    label: Tensor,
    weights: Any = None,
    ignore_indiex: Any = None,
    activation: Any = "softmax",
) -> Any:
    """The misspelling is MindSpore's, and so is a softmax over the last axis."""
    function = getattr(ops, activation) if isinstance(activation, str) else activation
    scores, count = logits if function is None else function(logits), int(label.shape[1])
    return (
        sum(
            _dice_loss(scores[:, k], label[:, k]) * (1 if weights is None else weights[k])
            for k in range(count)
            if k != ignore_indiex
        )
        / count
    )


def _focal_loss(
    logits: Tensor, labels: Tensor, weight: Any = None, gamma: float = 2.0, reduction: str = "mean"
) -> Tensor:
    """`labels` has one class along axis 1, or a share for each."""
    logs = ops.log_softmax(logits.reshape(*logits.shape[:2], -1), 1)
    labels = labels.reshape(*labels.shape[:2], -1)
    terms = -((1 - logs.exp()) ** gamma) * logs * (1 if weight is None else weight[:, None])
    if labels.shape[1] == 1:
        return reduce(ops.gather_elements(terms, 1, labels.int())[:, 0].mean(1), reduction)
    return reduce((terms * labels).mean(-1), reduction)


def _poisson_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    eps: float = 1e-8,
    reduction: str = "mean",
) -> Tensor:
    loss = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:  # Stirling's approximation of log(target!)
        count = ops.maximum(target, 1)
        stirling = count * count.log() - count + (2 * math.pi * count).log() / 2
        loss = loss + ops.where(target > 1, stirling, 0)
    return reduce(loss, reduction)


def _multi_margin_loss(
    x: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    reduction: str = "mean",
    weight: Any = None,
) -> Tensor:
    return ops.multi_margin_loss(x, target, p, margin, weight, reduction)


_OF_TWO = {
    "DiceLoss": _dice_loss,
    "FocalLoss": _focal_loss,
    "MultiClassDiceLoss": _dice_loss_by_class,
    "MultiMarginLoss": _multi_margin_loss,
    "PoissonNLLLoss": _poisson_loss,
    "HingeEmbeddingLoss": ops.hinge_embedding_loss,
    "MultiLabelSoftMarginLoss": ops.multilabel_soft_margin_loss,
    "SoftMarginLoss": ops.soft_margin_loss,
}
_OF_THREE = {
    "CosineEmbeddingLoss": ops.cosine_embedding_loss,
    "GaussianNLLLoss": ops.gaussian_nll_loss,
    "MarginRankingLoss": ops.margin_ranking_loss,
    "TripletMarginLoss": _triplet_margin_loss,
}
globals().update(layer_classes(__name__, _OF_TWO, 2) | layer_classes(__name__, _OF_THREE, 3))
__all__ += [*_OF_TWO, *_OF_THREE]


class MSELoss(LossBase):
    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.mse_loss(logits, labels, self.reduction)


class RMSELoss(LossBase):
    def __init__(self) -> None:
        super().__init__()

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.sqrt(ops.mse_loss(logits, labels))


class L1Loss(LossBase):
    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.l1_loss(logits, labels, self.reduction)


class MAELoss(L1Loss):
    pass


class SmoothL1Loss(LossBase):
    def __init__(self, beta: float = 1.0, reduction: str = "none") -> None:
        super().__init__(reduction)
        self.beta = checks.positive("beta", beta)

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.smooth_l1_loss(logits, labels, self.beta, self.reduction)


class HuberLoss(LossBase):
    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction)
        self.delta = checks.positive("delta", delta)

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.huber_loss(logits, labels, self.reduction, self.delta)


class KLDivLoss(LossBase):
    """Of log-probabilities against probabilities."""

    _reductions = (*REDUCTIONS, "batchmean")

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.kl_div(logits, labels, self.reduction)


class BCELoss(LossBase):
    """Binary cross-entropy of probabilities."""

    def __init__(self, weight: Any = None, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.weight = _optional_tensor(weight)

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.binary_cross_entropy(logits, labels, self.weight, self.reduction)


class BCEWithLogitsLoss(LossBase):
    def __init__(self, reduction: str = "mean", weight: Any = None, pos_weight: Any = None) -> None:
        super().__init__(reduction)
        self.weight, self.pos_weight = _optional_tensor(weight), _optional_tensor(pos_weight)

    def construct(self, input: Tensor, target: Tensor) -> Tensor:
        return ops.binary_cross_entropy_with_logits(
            input, target, self.weight, self.pos_weight, self.reduction
        )


class _ClassLoss(LossBase):
    def __init__(
        self, weight: Any = None, ignore_index: int = -100, reduction: str = "mean"
    ) -> None:
        super().__init__(reduction)
        self.weight = _optional_tensor(weight)
        self.ignore_index = checks.instance("ignore_index", ignore_index, int)


class NLLLoss(_ClassLoss):
    """Of log-probabilities (N, C, ...), against class labels (N, ...)."""

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.nll_loss(logits, labels, self.weight, self.ignore_index, self.reduction)


class CrossEntropyLoss(_ClassLoss):
    """Of logits (N, C, ...), against class labels (N, ...) or probabilities (N, C, ...)."""

    def __init__(
        self,
        weight: Any = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(weight, ignore_index, reduction)
        self.label_smoothing = checks.fraction("label_smoothing", label_smoothing)

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.cross_entropy(
            logits, labels, self.weight, self.ignore_index, self.reduction, self.label_smoothing
        )


class CTCLoss(LossBase):
    """Of log-probabilities (time, batch, classes), or (time, classes), against padded targets."""

    def __init__(
        self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False
    ) -> None:
        super().__init__(reduction)
        self.blank = checks.count("blank", blank, least=0)
        self.zero_infinity = checks.flag("zero_infinity", zero_infinity)

    def construct(
        self, log_probs: Tensor, targets: Tensor, input_lengths: Any, target_lengths: Any
    ) -> Tensor:
        options = self.blank, self.reduction, self.zero_infinity
        if log_probs.ndim != 2:
            return ops.ctc_loss(log_probs, targets, input_lengths, target_lengths, *options)[0]
        lengths = ops.ravel(input_lengths), ops.ravel(target_lengths)
        loss = ops.ctc_loss(log_probs[:, None], targets.reshape(1, -1), *lengths, *options)[0]
        return loss.reshape(())


def _targets(labels: Tensor, logits: Tensor, sparse: bool) -> Tensor:
    if sparse and is_floating(labels.dtype):
        raise TypeError(f"with sparse=True the labels are integers, not {labels.dtype}")
    if not sparse and labels.ndim != logits.ndim:
        raise ValueError(
            "the labels need the shape of the logits; for class labels set sparse=True"
        )
    labels = marked_operand(labels, "labels", "SoftmaxCrossEntropyWithLogits")
    return labels if sparse else ops.cast(labels, logits.dtype)


class SoftmaxCrossEntropyWithLogits(LossBase):
    """Of logits (N, C), against probabilities (N, C), or class labels (N,) if `sparse`."""

    def __init__(self, sparse: bool = False, reduction: str = "none") -> None:
        super().__init__(reduction)
        self.sparse = checks.flag("sparse", sparse)

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        targets = _targets(tensor(labels), tensor(logits), self.sparse)
        return ops.cross_entropy(logits, targets, reduction=self.reduction)
