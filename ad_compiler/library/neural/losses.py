"""Losses. Classes lie along axis 1, and a label picks its entry by comparison, which fuses."""

from __future__ import annotations

from typing import Any

from ad_compiler.library import arithmetic, reductions, shapes
from ad_compiler.library.arithmetic import where
from ad_compiler.library.conversion import arange, cast, with_extents
from ad_compiler.library.neural import activations
from ad_compiler.library.neural.normalization import per_channel
from ad_compiler.library.neural.precision import rounded_once
from ad_compiler.library.numpy.basics import is_zero
from ad_compiler.tracer.array import Array
from ad_compiler.tracer.staging import named, require

REDUCTIONS = ("mean", "sum", "none")


def reduce(losses: Array, reduction: str, total_weight: Array | None = None) -> Any:
    """A mean is over `total_weight`, or else over the number of losses."""
    if reduction not in REDUCTIONS:
        raise ValueError(f"reduction is one of {REDUCTIONS}, not {reduction!r}")
    if reduction == "none":
        return losses
    if reduction == "sum":
        return reductions.sum(losses)
    return (
        reductions.mean(losses) if total_weight is None else reductions.sum(losses) / total_weight
    )


def one_hot(labels: Array, depth: Any, axis: int) -> Any:
    """A mask with a new axis of `depth` classes. A label out of range marks none."""
    if labels.dtype.kind not in "iu":
        raise TypeError(f"class labels are integers, not {labels.dtype}")
    axis = shapes.axis_of(axis, labels.ndim + 1)
    classes = named(arange(depth, labels.kind), "class_numbers")
    if axis < labels.ndim:
        classes = shapes.expand_dims(classes, tuple(range(1, labels.ndim + 1 - axis)))
    return named(shapes.expand_dims(labels, axis) == classes, "is_label")


class Labels:
    """Checked class labels for `scores`, with the weight that each sample carries."""

    def __init__(self, scores: Array, labels: Array, weight: Array | None, ignored: Any) -> None:
        classes = scores.shape[1]
        message = "scores of shape {} need labels of shape {}, not {}"
        extents = (scores.extents[0], *scores.extents[2:])
        labels = with_extents(labels, extents, message, scores.extents, extents, labels.extents)
        self.mask = one_hot(labels, classes, 1)
        self.counted = named(labels != ignored, "counted")
        known = reductions.all((labels >= 0) & (labels < classes) | ~self.counted)
        message = "a label is out of range: there are {} classes, counted from 0"
        require(known, ValueError, message, classes, implicit=False)
        self.class_weights = None
        if weight is not None:
            self.class_weights = per_channel(cast(weight, scores.dtype), scores, "the weight")
        self.sample_weights = (
            cast(self.counted, scores.dtype)
            if self.class_weights is None
            else where(self.counted, self.pick(self.class_weights), 0)
        )
        self.total_weight = named(reductions.sum(self.sample_weights), "total_weight")

    def pick(self, scores: Array) -> Any:
        """Each sample's entry for its own class."""
        return named(reductions.sum(where(self.mask, scores, 0), 1), "picked")

    def weigh(self, losses: Array) -> Any:
        """An ignored sample gives zero, even if its loss is not finite."""
        all_losses = losses if self.class_weights is None else losses * self.sample_weights
        return named(where(self.counted, all_losses, 0), "losses")

    def smooth(self, losses: Array, log_probs: Array, amount: Any) -> Any:
        """Mix in the loss against a uniform distribution."""
        spread = log_probs if self.class_weights is None else log_probs * self.class_weights
        return (1 - amount) * losses - amount * where(self.counted, reductions.mean(spread, 1), 0)


def negative_log_likelihood(log_probs: Array, labels: Labels, smoothing: Any = 0) -> Any:
    losses = labels.weigh(-labels.pick(log_probs))
    return losses if is_zero(smoothing) else labels.smooth(losses, log_probs, smoothing)


def cross_entropy(logits: Array, labels: Labels, smoothing: Any = 0) -> Any:
    if not is_zero(smoothing):
        return negative_log_likelihood(activations.log_softmax(logits, 1), labels, smoothing)
    shifted = activations.shifted(logits, 1)
    return labels.weigh(activations.log_total(shifted, 1, False) - labels.pick(shifted))


def soft_cross_entropy(logits: Array, targets: Array, weight: Array | None, smoothing: Any) -> Any:
    """Against a probability for each class."""
    targets = with_extents(targets, logits.extents, "probabilities of shape {} for logits of {}")
    if not is_zero(smoothing):
        targets = targets * (1 - smoothing) + smoothing / logits.shape[1]
    if weight is not None:
        targets = targets * per_channel(weight, logits, "the weight")
    return -reductions.sum(targets * activations.log_softmax(logits, 1), 1)


@rounded_once
def binary_cross_entropy(probabilities: Array, targets: Array) -> Any:
    # The offset keeps a certain, wrong prediction finite, along with its gradient.
    hit, miss = arithmetic.log(probabilities + 1e-12), arithmetic.log(1 - probabilities + 1e-12)
    return -(targets * hit + (1 - targets) * miss)


@rounded_once
def binary_cross_entropy_with_logits(logits: Array, targets: Array, positive: Array | None) -> Any:
    surprise = named(activations.softplus(-logits), "surprise")
    if positive is not None:
        surprise = surprise * (1 + (positive - 1) * targets)
    return (1 - targets) * logits + surprise


def huber(error: Array, delta: Any) -> Any:
    """Quadratic up to `delta`, and linear beyond."""
    size = abs(error)
    return where(size < delta, 0.5 * arithmetic.square(error), delta * (size - 0.5 * delta))


def kl_divergence(log_probs: Array, targets: Array) -> Any:
    return where(targets <= 0, 0, targets * (arithmetic.log(targets) - log_probs))
