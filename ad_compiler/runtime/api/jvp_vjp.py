"""`jvp` and `vjp`: the derivative applied to one vector."""

from __future__ import annotations

import functools
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.regions import derivatives
from ad_compiler.frontend.regions.derivatives import Leaves, is_differentiable
from ad_compiler.frontend.state.protocols import form
from ad_compiler.primitives import memory
from ad_compiler.runtime.api.gradients import (
    Linearisation,
    checked_weights,
    split_aux,
    staged_form,
    with_aux,
)
from ad_compiler.runtime.api.pullbacks import Backward, Pullback, Slot, as_one, layout_of
from ad_compiler.runtime.jit.compiled import name_of, transformed
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import Staged


@staged_form
def _jvp(machine: Machine, fn: Any, has_aux: bool, inputs: Any, v: Any) -> Any:
    if type(inputs) not in (tuple, list):
        inputs, v = (inputs,), (v,)
    elif type(v) not in (tuple, list):
        v = (v,)
    leaves = Leaves(machine, tuple(inputs), is_differentiable)
    if not leaves.items:
        raise TypeError("none of the inputs has a derivative; pass floats")

    def function(given: list[Any]) -> tuple[Any, Any]:
        values = leaves.replaced(given)
        output = derivatives.call_with(machine, fn, inputs, {}, range(len(inputs)), values)
        return split_aux(output, has_aux)

    tangents = leaves.matching(tuple(v), "`v`")
    outputs, aux, moved = derivatives.jvp(
        machine, function, leaves.items, tangents, name=name_of(fn)
    )
    return with_aux((outputs.value, outputs.replaced(moved, keep_others=False)), aux)


def jvp(fn: Any, inputs: Any, v: Any, has_aux: bool = False) -> Any:
    """`fn(*inputs)` and its derivative along `v`; with `has_aux`, also `fn`'s other outputs."""
    return transformed(fn, _jvp, has_aux)(inputs, v)


@form(jvp)
def _jvp_inside(machine: Machine, fn: Any, inputs: Any, v: Any, has_aux: bool = False) -> Any:
    return machine.call(_jvp, (fn, has_aux, inputs, v))


@staged_form
def _hvp(machine: Machine, fn: Any, x: Any, v: Any, /, *args: Any, **kwargs: Any) -> Any:
    def gradient(point: Any) -> Any:
        call = Linearisation(machine, fn, (point, *args), kwargs, (0,), None, False)
        return call.gradients(call.ones())[0][0]

    leaves = derivatives.differentiable_arguments(machine, (x,), (0,))
    outputs, _, moved = derivatives.jvp(
        machine,
        lambda given: (gradient(*leaves.replaced(given)), None),
        leaves.items,
        leaves.matching((v,), "`v`"),
        name=name_of(fn),
    )
    return outputs.replaced(moved, keep_others=False)


def hvp(fn: Any) -> Any:
    """`hvp(fn)(x, v, *args)` is the Hessian of `fn(x, *args)` by `x`, applied to `v`."""
    return transformed(fn, _hvp)


def _linearised(
    machine: Machine, fn: Any, inputs: Any, weights: Any, has_aux: bool
) -> Linearisation:
    positions = [k for k, x in enumerate(inputs) if Leaves(machine, x, is_differentiable).items]
    call = Linearisation(machine, fn, inputs, {}, positions, weights, has_aux)
    call.inputs.value = tuple(inputs)  # so that an input without a gradient gets None
    return call


def vjp(fn: Any, *inputs: Any, weights: Any = None, has_aux: bool = False) -> Any:
    """`fn(*inputs)`, and a function from a cotangent of that to the gradient of each input."""
    forward = transformed(fn, _forward_only, checked_weights(weights), has_aux)
    output, aux, residuals, backward = forward(*inputs)
    return with_aux((output, Pullback(backward, residuals, output)), aux)


@staged_form
def _forward_only(machine: Machine, fn: Any, weights: Any, has_aux: bool, /, *inputs: Any) -> Any:
    call = _linearised(machine, fn, inputs, weights, has_aux)
    saved = memory.bundle.emit(machine.builder, call.pullback.link, adjoint=None)
    outputs = call.outputs.replaced(_slots(call.outputs.items), keep_others=False)
    by_position, by_weight = call.arranged(_slots(call.pullback.inputs))
    gradients = by_position if weights is None else (by_position, by_weight)
    backward = Backward(layout_of(machine, outputs), layout_of(machine, gradients))
    return call.outputs.value, call.aux, Staged(saved, Kind.NDARRAY), backward


def _slots(arrays: Any) -> list[Slot]:
    return [Slot(position, array.kind) for position, array in enumerate(arrays)]


@form(vjp)
def _vjp(
    machine: Machine, fn: Any, *inputs: Any, weights: Any = None, has_aux: bool = False
) -> Any:
    call = _linearised(machine, fn, inputs, checked_weights(weights), has_aux)
    return with_aux((call.outputs.value, functools.partial(_pull, call)), call.aux)


@staged_form
def _pull(machine: Machine, call: Linearisation, *cotangents: Any) -> Any:
    given = as_one(cotangents, isinstance(call.outputs.value, tuple))
    inputs, weights = call.gradients(call.outputs.matching(given, "a cotangent"))
    return inputs if call.weights is None else (inputs, weights)
