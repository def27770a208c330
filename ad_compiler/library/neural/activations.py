"""Activation functions, and softmax with its relatives."""

from __future__ import annotations

import math
from typing import Any

from ad_compiler.library import arithmetic, reductions
from ad_compiler.library.arithmetic import exp, expm1, log, sigmoid, tanh, where
from ad_compiler.library.composites import composite
from ad_compiler.library.conversion import cast, stop_gradient
from ad_compiler.library.neural.precision import rounded_once, widen
from ad_compiler.tracer.array import Array
from ad_compiler.tracer.staging import named


def hard_sigmoid(x: Array) -> Any:
    wide = widen(x)
    return cast(where(wide <= -3, 0, where(wide >= 3, 1, (wide + 3) / 6)), x.dtype)


@rounded_once
def hard_swish(x: Array) -> Any:
    return x * named(hard_sigmoid(x), "gate")


def leaky_relu(x: Array, slope: Any) -> Any:
    return where(x > 0, x, slope * x)


@rounded_once
def elu(x: Array, alpha: Any) -> Any:
    return where(x > 0, x, alpha * expm1(x))


@rounded_once
def celu(x: Array, alpha: Any) -> Any:
    return where(x > 0, x, alpha * expm1(x / alpha))


@rounded_once
def selu(x: Array) -> Any:
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


@rounded_once
def silu(x: Array) -> Any:
    return x * sigmoid(x)


@rounded_once
def fast_gelu(x: Array) -> Any:
    return x * sigmoid(1.702 * x)


@composite()
@rounded_once
def gelu(x: Array) -> Any:
    z = named(x * math.sqrt(0.5), "z")
    return named(0.5 * x, "half_x") * named(1 + arithmetic.erf(z), "one_plus_erf_z")


@composite()
@rounded_once
def tanh_gelu(x: Array) -> Any:
    # (1 + tanh(u)) / 2 is sigmoid(2 * u), which is cheaper and has no cancellation.
    scale = 2 * math.sqrt(2 / math.pi)
    steepness = named(scale + 0.044715 * scale * arithmetic.square(x), "steepness")
    return x * named(sigmoid(x * steepness), "gate")


@rounded_once
def softplus(x: Array) -> Any:
    """log(1 + exp(x)). Each side of zero is smooth, so all derivatives are right at zero too."""
    is_linear = named(x > 0, "on_linear_side")
    tail = exp(named(where(is_linear, -x, x), "minus_magnitude"))
    return where(is_linear, x, 0) + arithmetic.log1p(tail)


@rounded_once
def mish(x: Array) -> Any:
    return x * tanh(softplus(x))


def shifted(x: Array, axis: Any) -> Any:
    """`x` less its largest value. Softmax does not depend on the shift, so its adjoint omits it."""
    return named(x - named(reductions.max(stop_gradient(x), axis, True), "peak"), "shifted")


def log_total(x: Array, axis: Any, keepdims: bool) -> Any:
    """log(sum(exp(x))), for an `x` that is shifted."""
    return log(named(reductions.sum(named(exp(x), "exps"), axis, keepdims), "total"))


@composite()
@rounded_once
def softmax(x: Array, axis: Any) -> Any:
    exps = named(exp(shifted(x, axis)), "exps")
    # One division for each row, and none in the adjoint, instead of one for each element.
    return exps * named(1 / named(reductions.sum(exps, axis, keepdims=True), "total"), "inverse")


@composite()
@rounded_once
def log_softmax(x: Array, axis: Any) -> Any:
    x = shifted(x, axis)
    return x - log_total(x, axis, keepdims=True)
