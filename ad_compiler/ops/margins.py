"""Losses that rank, embed or separate by a margin, and likelihoods."""

from __future__ import annotations

import math

from ad_compiler.library import arithmetic, reductions
from ad_compiler.library.conversion import stop_gradient
from ad_compiler.library.neural.activations import softplus
from ad_compiler.library.neural.losses import reduce
from ad_compiler.ops.reductions import vector_norm
from ad_compiler.ops.table import operation
from ad_compiler.runtime.objects.tensor import Tensor
from ad_compiler.tracer.staging import require


@operation("cosine_embedding_loss")
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: str = "mean"
) -> Tensor:
    norms = vector_norm(input1, 2, -1) * vector_norm(input2, 2, -1)
    cosine = reductions.sum(input1 * input2, -1) / norms
    apart = arithmetic.where(target == -1, arithmetic.relu(cosine - margin), 0)
    return reduce(arithmetic.where(target == 1, 1 - cosine, apart), reduction)


@operation("margin_ranking_loss")
def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: str = "mean"
) -> Tensor:
    return reduce(arithmetic.relu(margin - target * (input1 - input2)), reduction)


@operation("hinge_embedding_loss")
def hinge_embedding_loss(
    inputs: Tensor, targets: Tensor, margin: float = 1.0, reduction: str = "mean"
) -> Tensor:
    apart = arithmetic.where(targets == -1, arithmetic.relu(margin - inputs), 0)
    return reduce(arithmetic.where(targets == 1, inputs, apart), reduction)


@operation("triplet_margin_loss")
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: Tensor | float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    def distance(a: Tensor, b: Tensor) -> Tensor:
        return vector_norm(a - b + eps, p, 1)

    far = distance(anchor, negative)
    far = arithmetic.minimum(far, distance(positive, negative)) if swap else far
    return reduce(arithmetic.relu(distance(anchor, positive) - far + margin), reduction)


@operation("soft_margin_loss")
def soft_margin_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    return reduce(softplus(-target * input), reduction)


@operation("multilabel_soft_margin_loss")
def multilabel_soft_margin_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, reduction: str = "mean"
) -> Tensor:
    terms = target * softplus(-input) + (1 - target) * softplus(input)
    return reduce(reductions.mean(terms if weight is None else terms * weight, -1), reduction)


@operation("gaussian_nll_loss")
def gaussian_nll_loss(
    x: Tensor,
    target: Tensor,
    var: Tensor,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """A variance below `eps` counts as `eps`."""
    is_valid = reductions.all(stop_gradient(var) >= 0)
    require(is_valid, ValueError, "a variance cannot be negative", implicit=False)
    var = arithmetic.maximum(var, eps)
    terms = (arithmetic.log(var) + arithmetic.square(x - target) / var) / 2
    return reduce(terms + math.log(2 * math.pi) / 2 if full else terms, reduction)


@operation("multi_margin_loss")
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """How far the other classes' scores come within `margin` of the right one's."""
    excess = (margin - input.gather_elements(1, target[:, None]) + input).clamp(0) ** p
    losses = excess.scatter(1, target[:, None], 0).mean(1)
    return reduce(losses if weight is None else losses * weight[target], reduction)
