"""Standardising over some axes, which batch, layer and group normalisation all do."""

from __future__ import annotations

from typing import Any

from ad_compiler.library import arithmetic, reductions, shapes
from ad_compiler.library.composites import composite
from ad_compiler.library.conversion import cast
from ad_compiler.library.neural.precision import rounded_once, widen
from ad_compiler.library.numpy.basics import more
from ad_compiler.tracer.array import Array
from ad_compiler.tracer.staging import named, require


def per_channel(values: Array, x: Array, name: str) -> Any:
    """A vector with one entry for each channel of `x`, shaped to broadcast along axis 1."""
    if x.ndim < 2:
        raise ValueError(f"an input with channels has at least 2 axes, not {x.ndim}")
    message = f"{name} has shape {{}}, but the input has {{}} channels"
    fits = values.ndim == 1 and values.shape[0] == x.shape[1]
    require(fits, ValueError, message, values.extents, x.shape[1], implicit=False)
    return shapes.expand_dims(values, tuple(range(1, x.ndim - 1))) if x.ndim > 2 else values


def standardize(x: Array, axes: tuple[int, ...], epsilon: Any) -> tuple[Any, Any, Any]:
    """The standardised values, the mean and the biased variance. The last two keep their axes."""
    mean = named(reductions.mean(x, axes, keepdims=True), "mean")
    centered = named(x - mean, "centered")
    variance = named(reductions.mean(arithmetic.squared_modulus(centered), axes, True), "variance")
    return _scaled(centered, variance, epsilon), mean, variance


def _scaled(centered: Array, variance: Array, epsilon: Any) -> Any:
    inverse_std = named(1 / named(arithmetic.sqrt(variance + epsilon), "std"), "inverse_std")
    return named(centered * inverse_std, "normalized")


def affine(x: Array, weight: Array | None, bias: Array | None) -> Any:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


@composite()
def layer_norm(
    x: Array, weight: Array | None, bias: Array | None, first_axis: int, epsilon: Any
) -> tuple[Any, Any, Any]:
    """The output, the mean and the variance."""
    normalized, mean, variance = standardize(widen(x), tuple(range(first_axis, x.ndim)), epsilon)
    return cast(affine(normalized, weight, bias), x.dtype), mean, variance


def _channel_affine(x: Array, weight: Array | None, bias: Array | None) -> Any:
    return affine(
        x,
        None if weight is None else per_channel(weight, x, "the weight"),
        None if bias is None else per_channel(bias, x, "the bias"),
    )


@composite("batch_norm")
def batch_norm_training(
    x: Array, weight: Array | None, bias: Array | None, epsilon: Any
) -> tuple[Any, Any, Any]:
    """The output, and each channel's mean and unbiased variance."""
    axes = (0, *range(2, x.ndim))
    normalized, mean, variance = standardize(widen(x), axes, epsilon)
    count = reductions.count(x, axes)
    unbiased = variance * named(count / more(count - 1, 1), "correction")
    output = cast(_channel_affine(normalized, weight, bias), x.dtype)
    return output, named(shapes.ravel(mean), "means"), named(shapes.ravel(unbiased), "variances")


@composite()
@rounded_once
def batch_norm_inference(
    x: Array, mean: Array, variance: Array, weight: Array | None, bias: Array | None, epsilon: Any
) -> Any:
    centered = x - per_channel(mean, x, "the running mean")
    variance = per_channel(widen(variance), x, "the running variance")
    return _channel_affine(_scaled(centered, variance, epsilon), weight, bias)


@composite()
@rounded_once
def group_norm(
    x: Array, groups: int, weight: Array | None, bias: Array | None, epsilon: Any
) -> Any:
    if x.ndim < 2 or groups < 1:
        raise ValueError("group normalisation needs an input with channels, and at least 1 group")
    batch, channels, *rest = x.shape
    message = f"{{}} channels cannot be split into {groups} groups"
    require(channels % groups == 0, ValueError, message, channels, implicit=False)
    grouped = shapes.reshape(x, (batch, groups, channels // groups, *rest))
    normalized, _, _ = standardize(grouped, tuple(range(2, grouped.ndim)), epsilon)
    return _channel_affine(shapes.reshape(normalized, x.shape), weight, bias)
