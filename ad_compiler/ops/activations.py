"""Activations that take options. Those that take none are rows of `elementwise`."""

from __future__ import annotations

from typing import Any

from ad_compiler.ir.types import FLOAT64
from ad_compiler.library import arithmetic, reductions, shapes
from ad_compiler.library.conversion import cast, stop_gradient
from ad_compiler.library.neural import activations, losses
from ad_compiler.library.neural.normalization import per_channel
from ad_compiler.ops.shapes import split_evenly
from ad_compiler.ops.table import check_choice, define, operation, require_positive
from ad_compiler.runtime.objects.random import stream
from ad_compiler.runtime.objects.tensor import Tensor


@operation("[.]softmax")
def softmax(input: Tensor, axis: Any = -1, dtype: Any = None) -> Tensor:
    return activations.softmax(input if dtype is None else cast(input, dtype), axis)


@operation("[.]log_softmax")
def log_softmax(logits: Tensor, axis: Any = -1) -> Tensor:
    return activations.log_softmax(logits, axis)


@operation("softmin")
def softmin(x: Tensor, axis: Any = -1, *, dtype: Any = None) -> Tensor:
    return softmax(-x, axis, dtype)


@operation("gumbel_softmax")
def gumbel_softmax(logits: Tensor, tau: float = 1.0, hard: bool = False, dim: int = -1) -> Tensor:
    """With `hard` the value is one-hot, and the gradient still that of the softmax."""
    require_positive("tau", tau)
    waits = -arithmetic.log1p(-stream().uniform(logits.shape, FLOAT64))
    soft = softmax((logits - cast(arithmetic.log(waits + 1e-300), logits.dtype)) / tau, dim)
    if not hard:
        return soft
    chosen = losses.one_hot(reductions.argmax(soft, dim), soft.shape[dim], dim)
    return cast(chosen, soft.dtype) + (soft - stop_gradient(soft))


_GELUS = {"none": activations.gelu, "tanh": activations.tanh_gelu}


@operation("gelu")
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    check_choice("approximate", approximate, _GELUS)
    return _GELUS[approximate](input)


@operation("leaky_relu")
def leaky_relu(input: Tensor, alpha: float = 0.2) -> Tensor:
    return activations.leaky_relu(input, alpha)


@operation("prelu PReLU")
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`weight` holds one slope, or one for each channel."""
    if weight.size == 1:
        return activations.leaky_relu(input, shapes.reshape(weight, ()))
    return activations.leaky_relu(input, per_channel(weight, input, "the weight"))


@operation("elu")
def elu(input_x: Tensor, alpha: float = 1.0) -> Tensor:
    return activations.elu(input_x, alpha)


@operation("celu")
def celu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return activations.celu(x, alpha)


@operation("softplus")
def softplus(input: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    """Linear where `beta * input` exceeds `threshold`."""
    scaled = beta * input
    return arithmetic.where(scaled > threshold, input, activations.softplus(scaled) / beta)


@operation("hardtanh")
def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    return arithmetic.minimum(arithmetic.maximum(input, min_val), max_val)


@operation("[.]hardshrink")
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    return arithmetic.where(abs(input) <= lambd, 0, input)


@operation("softshrink")
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    return arithmetic.where(abs(input) <= lambd, 0, input - arithmetic.sign(input) * lambd)


@operation("threshold")
def threshold(input: Tensor, thr: float, value: float) -> Tensor:
    return arithmetic.where(input <= thr, value, input)


@operation("glu")
def glu(x: Tensor, axis: int = -1) -> Tensor:
    values, gates = split_evenly(x, axis=axis, output_num=2)
    return values * arithmetic.sigmoid(gates)


@operation("ReLU6Grad")
def relu6_grad(y_grad: Tensor, x: Tensor) -> Tensor:
    return arithmetic.where((x > 0) & (x <= 6), y_grad, 0)


define("Softmax", lambda input, *, axis=-1: softmax(input, axis))
define("LogSoftmax", lambda logits, *, axis=-1: log_softmax(logits, axis))
define("Elu", lambda input_x, *, alpha=1.0: elu(input_x, alpha))


@operation("swiglu")
def swiglu(input: Tensor, dim: int = -1) -> Tensor:
    """The SiLU of the first half along `dim`, times the second half."""
    gate, values = split_evenly(input, axis=dim, output_num=2)
    return activations.silu(gate) * values
