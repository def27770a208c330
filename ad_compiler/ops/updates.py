"""One step of each optimizer, as an operator that changes its variables in place."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from ad_compiler.library.arithmetic import exp, maximum, sign, sqrt, square, where
from ad_compiler.library.composites import composite
from ad_compiler.library.conversion import cast, copy, with_extents
from ad_compiler.library.neural.precision import widen
from ad_compiler.ops.reductions import vector_norm
from ad_compiler.ops.state import store
from ad_compiler.ops.table import Function, Scalar, Variable, define, operands, tensor
from ad_compiler.primitives.core import root_of
from ad_compiler.runtime.objects.tensor import Tensor
from ad_compiler.tracer.staging import Staged, named


def _traced_once(step: Function, results: tuple[str, ...]) -> Function:
    """`step`, as a composite that gives the next values of its variables, which are then stored.

    A model has hundreds of Parameters. `results` name the variables that `step` returns.
    """
    signature = inspect.signature(step)
    # The state is stored before the weight, so that all the stores fuse into one loop.
    variables = [p.name for p in signature.parameters.values() if p.annotation == "Variable"]
    variables = [*variables[1:], variables[0]]

    @composite()
    @functools.wraps(step)
    def on_copies(*values: Any) -> tuple[Any, ...]:
        given = dict(zip(signature.parameters, values, strict=True))
        copies = {name: named(copy(given[name]), f"new_{name}") for name in variables}
        step(**given | copies)
        return tuple(copies.values())

    def call(*args: Any, **kwargs: Any) -> Any:
        (bound := signature.bind(*args, **kwargs)).apply_defaults()
        given = bound.arguments
        arrays = {key: root_of(x.operand) for key, x in given.items() if isinstance(x, Staged)}
        written, everything = [arrays.get(name) for name in variables], [*arrays.values()]
        if not all(getattr(x, "is_input", False) and everything.count(x) == 1 for x in written):
            return step(*args, **kwargs)  # eagerly, or on arrays that may overlap
        for name, value in zip(variables, on_copies(*given.values()), strict=True):
            store(given[name], value)
        return tuple(given[name] for name in results) if results[1:] else given[results[0]]

    return call


def _rule(name: str, results: str = "") -> Callable[[Function], Function]:
    """Define an operator whose variables and Tensors must all have one shape."""

    def register(step: Function) -> Function:
        signature = inspect.signature(step)
        parameters = signature.parameters.values()
        shaped = [p.name for p in parameters if p.annotation in ("Variable", "Tensor")]

        run = _traced_once(step, tuple(results.split())) if results else step

        @functools.wraps(step)
        def checked(*args: Any, **kwargs: Any) -> Any:
            given = dict(zip(signature.parameters, args, strict=False)) | kwargs
            if not given.keys() >= set(shaped):
                signature.bind(*args, **kwargs)  # which says what is missing
            for other in shaped[1:]:
                message = f"{name}: `{other}` has shape {{}}, but `{shaped[0]}` has {{}}"
                with_extents(given[other], given[shaped[0]].extents, message)
            return run(*args, **kwargs)

        return define(name, checked)

    return register


def _average(old: Variable, new: Any, decay: Any) -> Tensor:
    """Move a running average towards `new`, in place."""
    return store(old, decay * old + (1 - decay) * new)


def _descend(var: Variable, step: Any) -> Tensor:
    return store(var, var - step)


@_rule("ApplyGradientDescent")
def gradient_descent(var: Variable, alpha: Scalar, delta: Tensor) -> Tensor:
    return _descend(var, alpha * delta)


@_rule("ApplyMomentum")
def momentum_step(
    variable: Variable,
    accumulation: Variable,
    learning_rate: Scalar,
    gradient: Tensor,
    momentum: Scalar,
    *,
    use_nesterov: bool = False,
    use_locking: bool = False,
    gradient_scale: float = 1.0,
) -> Tensor:
    gradient = gradient if gradient_scale == 1 else gradient * gradient_scale
    store(accumulation, momentum * accumulation + gradient)
    direction = gradient + momentum * accumulation if use_nesterov else accumulation
    return _descend(variable, learning_rate * direction)


@_rule("SGD")
def sgd(
    parameters: Variable,
    gradient: Tensor,
    learning_rate: Scalar,
    accum: Variable,
    momentum: Scalar,
    stat: Variable,
    *,
    dampening: float = 0.0,
    weight_decay: float = 0.0,
    nesterov: bool = False,
) -> Tensor:
    """`stat` is positive until the first step with momentum has filled `accum`."""
    gradient = gradient + weight_decay * parameters if weight_decay else gradient
    moving = momentum > 0
    velocity = where(stat > 0, gradient, momentum * accum + (1 - dampening) * gradient)
    store(accum, where(moving, velocity, accum))
    store(stat, where(moving, 0, stat))
    direction = gradient + momentum * velocity if nesterov else velocity
    return _descend(parameters, learning_rate * where(moving, direction, gradient))


def _moments(m: Variable, v: Variable, gradient: Tensor, beta1: Any, beta2: Any) -> None:
    _average(m, gradient, beta1)
    _average(v, square(widen(gradient)), beta2)


@_rule("Adam", "var m v")
def adam(
    var: Variable,
    m: Variable,
    v: Variable,
    beta1_power: Scalar,
    beta2_power: Scalar,
    lr: Scalar,
    beta1: Scalar,
    beta2: Scalar,
    epsilon: Scalar,
    gradient: Tensor,
    *,
    use_locking: bool = False,
    use_nesterov: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    _moments(m, v, gradient, beta1, beta2)
    rate = lr * (1 - beta2_power) ** 0.5 / (1 - beta1_power)
    direction = beta1 * m + (1 - beta1) * gradient if use_nesterov else m
    return _descend(var, rate * direction / (sqrt(widen(v)) + epsilon)), m, v


@_rule("AdamWeightDecay", "var m v")
def adam_weight_decay(
    var: Variable,
    m: Variable,
    v: Variable,
    lr: Scalar,
    beta1: Scalar,
    beta2: Scalar,
    epsilon: Scalar,
    decay: Scalar,
    gradient: Tensor,
    *,
    use_locking: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    _moments(m, v, gradient, beta1, beta2)
    return _descend(var, lr * (m / (sqrt(widen(v)) + epsilon) + decay * var)), m, v


@_rule("ApplyAdaMax")
def adamax(
    var: Variable,
    m: Variable,
    v: Variable,
    beta1_power: Scalar,
    lr: Scalar,
    beta1: Scalar,
    beta2: Scalar,
    epsilon: Scalar,
    grad: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    _average(m, grad, beta1)
    store(v, maximum(beta2 * v, abs(grad)))
    return _descend(var, lr / (1 - beta1_power) * m / (widen(v) + epsilon)), m, v


def _accumulate_squares(accum: Variable, grad: Tensor, update: bool = True) -> Tensor:
    """The root of the sum of all squared gradients so far."""
    return sqrt(widen(store(accum, accum + square(grad)) if update else accum))


@_rule("ApplyAdagrad")
def adagrad(
    var: Variable, accum: Variable, lr: Scalar, grad: Tensor, *, update_slots: bool = True
) -> tuple[Tensor, Tensor]:
    root = _accumulate_squares(accum, grad, update_slots)
    # A weight that has never had a gradient stays as it is.
    return _descend(var, where(grad == 0, 0, lr * grad / root)), accum


@_rule("ApplyAdagradV2")
def adagrad_v2(
    var: Variable,
    accum: Variable,
    lr: Scalar,
    grad: Tensor,
    *,
    epsilon: float,
    update_slots: bool = True,
) -> tuple[Tensor, Tensor]:
    root = _accumulate_squares(accum, grad, update_slots)
    return _descend(var, lr * grad / (root + epsilon)), accum


@_rule("ApplyAdadelta")
def adadelta(
    var: Variable,
    accum: Variable,
    accum_update: Variable,
    lr: Scalar,
    rho: Scalar,
    epsilon: Scalar,
    grad: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    _average(accum, square(grad), rho)
    update = sqrt(widen(accum_update) + epsilon) / sqrt(widen(accum) + epsilon) * grad
    _average(accum_update, square(update), rho)
    return _descend(var, lr * update), accum, accum_update


@_rule("ApplyRMSProp")
def rmsprop(
    var: Variable,
    mean_square: Variable,
    moment: Variable,
    learning_rate: Scalar,
    grad: Tensor,
    decay: Scalar,
    momentum: Scalar,
    epsilon: Scalar,
    *,
    use_locking: bool = False,
) -> Tensor:
    spread = sqrt(widen(_average(mean_square, square(grad), decay)) + epsilon)
    return _descend(var, store(moment, momentum * moment + learning_rate * grad / spread))


@_rule("ApplyCenteredRMSProp")
def centered_rmsprop(
    var: Variable,
    mean_gradient: Variable,
    mean_square: Variable,
    moment: Variable,
    grad: Tensor,
    learning_rate: Scalar,
    decay: Scalar,
    momentum: Scalar,
    epsilon: Scalar,
    *,
    use_locking: bool = False,
) -> Tensor:
    _moments(mean_gradient, mean_square, grad, decay, decay)
    spread = sqrt(mean_square - square(widen(mean_gradient)) + epsilon)
    return _descend(var, store(moment, momentum * moment + learning_rate * grad / spread))


@_rule("ApplyAddSign")
def add_sign(
    var: Variable,
    m: Variable,
    lr: Scalar,
    alpha: Scalar,
    sign_decay: Scalar,
    beta: Scalar,
    grad: Tensor,
) -> tuple[Tensor, Tensor]:
    agreement = sign(grad) * sign(_average(m, grad, beta))
    return _descend(var, lr * (alpha + sign_decay * agreement) * grad), m


@_rule("ApplyPowerSign")
def power_sign(
    var: Variable,
    m: Variable,
    lr: Scalar,
    logbase: Scalar,
    sign_decay: Scalar,
    beta: Scalar,
    grad: Tensor,
) -> tuple[Tensor, Tensor]:
    agreement = sign(grad) * sign(_average(m, grad, beta))
    return _descend(var, lr * exp(logbase * sign_decay * agreement) * grad), m


def _shrunk(x: Tensor, amount: Any) -> Tensor:
    """`x` moved towards zero, but not past it."""
    return sign(x) * maximum(abs(x) - amount, 0)


@_rule("ApplyProximalGradientDescent")
def proximal_descent(var: Variable, alpha: Scalar, l1: Scalar, l2: Scalar, delta: Tensor) -> Tensor:
    return _proximal_step(var, alpha, l1, l2, delta)


def _proximal_step(var: Variable, rate: Any, l1: Any, l2: Any, grad: Tensor) -> Tensor:
    return store(var, _shrunk(var - rate * grad, rate * l1) / (1 + rate * l2))


@_rule("ApplyProximalAdagrad")
def proximal_adagrad(
    var: Variable,
    accum: Variable,
    lr: Scalar,
    l1: Scalar,
    l2: Scalar,
    grad: Tensor,
    *,
    use_locking: bool = False,
) -> tuple[Tensor, Tensor]:
    return _proximal_step(var, lr / _accumulate_squares(accum, grad), l1, l2, grad), accum


@_rule("ApplyFtrl")
def ftrl(
    var: Variable,
    accum: Variable,
    linear: Variable,
    grad: Tensor,
    lr: Scalar,
    l1: Scalar,
    l2: Scalar,
    lr_power: Scalar,
    *,
    use_locking: bool = False,
) -> Tensor:
    before = widen(accum) ** -lr_power
    after = widen(store(accum, accum + square(grad))) ** -lr_power
    store(linear, linear + grad - (after - before) / lr * var)
    return store(var, -_shrunk(linear, l1) / (after / lr + 2 * l2))


def _lamb_direction(m: Any, v: Any, beta1: Any, beta2: Any, epsilon: Any, step: Any) -> Tensor:
    """Adam's direction, with the bias of both moments corrected."""
    m, v = widen(m), widen(v)
    step = cast(tensor(step), m.dtype)
    return m / (1 - beta1**step) / (sqrt(v / (1 - beta2**step)) + epsilon)


@_rule("LambApplyOptimizerAssign")
def lamb_moments(
    grad: Tensor,
    v: Variable,
    m: Variable,
    var: Tensor,
    beta1: Scalar,
    sub1: Scalar,
    beta2: Scalar,
    sub2: Scalar,
    eps: Scalar,
    steps: Scalar,
    decay_flag: Scalar,
    weight_decay: Scalar,
) -> tuple[Tensor, Tensor, Tensor]:
    """The first half of Lamb: (direction, v, m). `sub1` and `sub2` are one less each beta."""
    store(m, beta1 * m + sub1 * grad)
    store(v, beta2 * v + sub2 * square(widen(grad)))
    direction = _lamb_direction(m, v, beta1, beta2, eps, steps) + decay_flag * weight_decay * var
    return cast(direction, grad.dtype), v, m


@_rule("LambApplyWeightAssign")
def lamb_weights(
    w_norm: Scalar, g_norm: Scalar, lr: Scalar, update: Tensor, var: Variable
) -> Tensor:
    """The second half of Lamb: a step whose length is in proportion to the weight's."""
    w_norm, g_norm = operands(w_norm, g_norm)
    return _descend(var, where((w_norm > 0) & (g_norm > 0), w_norm / g_norm, 1) * lr * update)


@_rule("Lamb")
def lamb(
    var: Variable,
    m: Variable,
    v: Variable,
    lr: Scalar,
    beta1: Scalar,
    beta2: Scalar,
    epsilon: Scalar,
    decay: Scalar,
    global_step: Scalar,
    gradient: Tensor,
) -> Tensor:
    """The trust ratio is the norm of the weight over that of the direction, and is not clamped."""
    _moments(m, v, gradient, beta1, beta2)
    direction = _lamb_direction(m, v, beta1, beta2, epsilon, global_step) + decay * var
    return lamb_weights(vector_norm(widen(var)), vector_norm(direction), lr, direction, var)
