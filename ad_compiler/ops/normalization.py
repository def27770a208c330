"""Batch, layer and group normalisation. Statistics are taken in at least float32."""

from __future__ import annotations

import math
from typing import Any

from ad_compiler import communication
from ad_compiler.library import arithmetic, reductions, shapes
from ad_compiler.library.barriers import marked_operand
from ad_compiler.library.conversion import (
    as_integers,
    cast,
    copy,
    full,
    stop_gradient,
    with_extents,
)
from ad_compiler.library.neural import normalization
from ad_compiler.library.neural.precision import widen
from ad_compiler.ops.collectives import all_reduce
from ad_compiler.ops.state import store
from ad_compiler.ops.table import check_choice, define, operation
from ad_compiler.runtime.objects.tensor import Tensor
from ad_compiler.tracer.staging import extent_of


@operation("batch_norm")
def batch_norm(
    input_x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Training updates the running statistics in place; `momentum` weights the new batch."""
    if not training:
        if running_mean is None or running_var is None:
            raise ValueError("batch_norm needs running statistics unless it is training")
        mean, variance = (
            marked_operand(x, "statistics", "batch_norm") for x in (running_mean, running_var)
        )
        return normalization.batch_norm_inference(input_x, mean, variance, weight, bias, eps)
    output, mean, variance = normalization.batch_norm_training(input_x, weight, bias, eps)
    _update(running_mean, running_var, mean, variance, momentum)
    return output


def _update(running_mean: Any, running_var: Any, mean: Any, variance: Any, momentum: Any) -> None:
    for running, latest in ((running_mean, mean), (running_var, variance)):
        if running is not None:
            latest = with_extents(latest, running.extents, "{} channels, but statistics for {}")
            store(running, stop_gradient((1 - momentum) * running + momentum * latest))


def sync_batch_norm(
    x: Tensor,
    running_mean: Any,
    running_var: Any,
    weight: Any,
    bias: Any,
    training: bool,
    momentum: Any,
    eps: Any,
) -> Tensor:
    """`batch_norm`, whose batch in training is that of all ranks together."""
    if not (training and communication.is_shared()):
        return batch_norm(x, running_mean, running_var, weight, bias, training, momentum, eps)
    wide, axes = widen(x), (0, *range(2, x.ndim))
    count = all_reduce(full((), x.shape[0] * math.prod(x.shape[2:]), wide.dtype, x.kind))
    mean = all_reduce(reductions.sum(wide, axes)) / count
    centred = wide - shapes.reshape(mean, (-1, *[1] * (x.ndim - 2)))
    squares = all_reduce(reductions.sum(centred * centred, axes))
    unbiased = squares / arithmetic.maximum(count - 1, 1)
    _update(running_mean, running_var, mean, unbiased, momentum)
    return normalization.batch_norm_inference(x, mean, squares / count, weight, bias, eps)


@operation("BatchNorm")
def batch_norm_operator(
    input_x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    is_training: bool = False,
    epsilon: float = 1e-5,
    momentum: float = 0.1,
    data_format: str = "NCHW",
) -> tuple[Tensor, ...]:
    """The output, then copies of the other four inputs, where MindSpore has its workspace."""
    check_choice("data_format", data_format, ("NCHW",))
    output = batch_norm(input_x, mean, variance, scale, bias, is_training, momentum, epsilon)
    return output, *map(copy, (scale, bias, mean, variance))


def _layer_norm(
    x: Tensor, first_axis: int, first_weight_axis: int, weight: Any, bias: Any, epsilon: Any
) -> tuple[Tensor, Tensor, Tensor]:
    message, extents = (
        "a weight or bias of shape {} cannot scale axes of {}",
        x.extents[first_weight_axis:],
    )
    weight, bias = (
        None if p is None else with_extents(p, extents, message) for p in (weight, bias)
    )
    return normalization.layer_norm(x, weight, bias, first_axis, epsilon)


@operation("layer_norm")
def layer_norm(
    input: Tensor,
    normalized_shape: Any,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    last = tuple(map(extent_of, as_integers(normalized_shape)))
    first_axis = max(input.ndim - len(last), 0)
    message = "an input of shape {} does not end in the normalized_shape {}"
    x: Any = with_extents(input, input.extents[:first_axis] + last, message, input.extents, last)
    return _layer_norm(x, first_axis, first_axis, weight, bias, eps)[0]


@operation("LayerNorm")
def layer_norm_operator(
    input_x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    begin_norm_axis: int = 1,
    begin_params_axis: int = 1,
    epsilon: float = 1e-7,
) -> tuple[Tensor, Tensor, Tensor]:
    """(output, mean, variance)."""
    axes = (shapes.axis_of(axis, input_x.ndim) for axis in (begin_norm_axis, begin_params_axis))
    first_axis, first_weight_axis = axes
    return _layer_norm(input_x, first_axis, first_weight_axis, gamma, beta, epsilon)


@operation("rms_norm")
def rms_norm(x: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    """(output, reciprocal of the root mean square), over as many last axes as `gamma` has."""
    wide, axes = widen(x), tuple(range(-gamma.ndim, 0))
    scale = 1 / arithmetic.sqrt(reductions.mean(arithmetic.square(wide), axes, True) + epsilon)
    return cast(wide * scale * gamma, x.dtype), scale


define("RmsNorm", lambda x, gamma, *, epsilon=1e-6: rms_norm(x, gamma, epsilon))


@operation("group_norm")
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    return normalization.group_norm(input, num_groups, weight, bias, eps)
