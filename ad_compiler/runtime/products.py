"""`jvp` and `vjp`: the derivative applied to one vector."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ad_compiler.frontend import derivatives
from ad_compiler.frontend.machine import Machine
from ad_compiler.frontend.protocols import form
from ad_compiler.frontend.specialize import deep_stack
from ad_compiler.ir.builder import Builder, substitute, twins
from ad_compiler.ir.nodes import Block, Const, Function, Var
from ad_compiler.ir.types import INT64, SEQUENCE
from ad_compiler.library.array import Concrete, Kind
from ad_compiler.library.staging import Staged
from ad_compiler.primitives import memory
from ad_compiler.runtime import native
from ad_compiler.runtime.compiled import name_of, transformed
from ad_compiler.runtime.gradients import Linearisation, checked_weights, split_aux, staged_form
from ad_compiler.runtime.native_backend import NativeProgram, copied_block
from ad_compiler.runtime.python_backend import PythonProgram


@staged_form
def _jvp(machine: Machine, fn: Any, has_aux: bool, inputs: Any, v: Any) -> Any:
    if not isinstance(inputs, tuple | list):
        inputs, v = (inputs,), (v,)
    elif len(inputs) == 1 and not isinstance(v, tuple | list):
        v = (v,)
    leaves, positions = (
        derivatives.Leaves(machine, tuple(inputs), derivatives.is_differentiable),
        range(len(inputs)),
    )
    if not leaves.items:
        raise TypeError("none of the inputs has a derivative; pass floats")

    def function(given: list[Any]) -> tuple[Any, Any]:
        return split_aux(
            derivatives.call_with(machine, fn, inputs, {}, positions, leaves.replaced(given)),
            has_aux,
        )

    tangents = leaves.matching(tuple(v), "`v`")
    outputs, aux, moved = derivatives.jvp(
        machine, function, leaves.items, tangents, name=name_of(fn)
    )
    result = outputs.value, outputs.replaced(moved, keep_others=False)
    return (*result, aux[0] if len(aux) == 1 else aux) if has_aux else result


def jvp(fn: Any, inputs: Any, v: Any, has_aux: bool = False) -> Any:
    """`fn(*inputs)` and its derivative along `v`; with `has_aux`, also `fn`'s other outputs."""
    return transformed(fn, _jvp, has_aux)(inputs, v)


form(jvp)(lambda machine, fn, inputs, v, has_aux=False: _jvp(machine, fn, has_aux, inputs, v))


def _linearised(
    machine: Machine, fn: Any, inputs: Any, weights: Any, has_aux: bool
) -> Linearisation:
    def has_leaves(value: Any) -> bool:
        return bool(derivatives.Leaves(machine, value, derivatives.is_differentiable).items)

    positions = [k for k, value in enumerate(inputs) if has_leaves(value)]
    call = Linearisation(machine, fn, inputs, {}, positions, weights, has_aux)
    call.inputs.value = tuple(inputs)  # so that an input without a gradient gets None
    return call


def _as_output(cotangents: tuple[Any, ...], output: Any) -> Any:
    """Several cotangents may be given spread out, or as one tuple."""
    is_spread = isinstance(output, tuple) and len(cotangents) == len(output)
    return (
        cotangents
        if len(cotangents) > 1 or (is_spread and not isinstance(cotangents[0], tuple))
        else cotangents[0]
    )


@staged_form
def _pull(machine: Machine, call: Linearisation, *cotangents: Any) -> Any:
    seeds = call.outputs.matching(_as_output(cotangents, call.outputs.value), "a cotangent")
    inputs, weights = call.gradients(seeds)
    return inputs if call.weights is None else (inputs, weights)


def vjp(fn: Any, *inputs: Any, weights: Any = None, has_aux: bool = False) -> Any:
    """`fn(*inputs)`, and a function from a cotangent of that to the gradient of each input."""
    output, aux, residuals, plan = transformed(
        fn, _forward_only, checked_weights(weights), has_aux
    )(*inputs)
    pullback = functools.partial(plan.run, residuals, _shapes(output))
    return (output, pullback, aux) if has_aux else (output, pullback)


@form(vjp)
def _vjp(
    machine: Machine, fn: Any, *inputs: Any, weights: Any = None, has_aux: bool = False
) -> Any:
    call = _linearised(machine, fn, inputs, checked_weights(weights), has_aux)
    result = call.outputs.value, functools.partial(_pull, call)
    return (*result, call.aux) if has_aux else result


@staged_form
def _forward_only(machine: Machine, fn: Any, weights: Any, has_aux: bool, /, *inputs: Any) -> Any:
    call = _linearised(machine, fn, inputs, weights, has_aux)
    saved = memory.bundle.emit(machine.builder, call.pullback.link, adjoint=None)
    slots = [_Slot(position, x.kind) for position, x in enumerate(call.pullback.inputs)]
    by_position, by_weight = call.arranged(slots)
    plan = _Backward(
        by_position if weights is None else (by_position, by_weight), machine.heap.fields
    )
    return call.outputs.value, call.aux, Staged(saved, Kind.NDARRAY), plan


class _Slot:
    """Where one gradient goes in the result of a pullback."""

    def __init__(self, position: int, kind: Kind) -> None:
        self.position, self.kind = position, kind

    def filled(self, arrays: Sequence[Any]) -> Any:
        array = arrays[self.position]
        converters: list[Callable[[], Any]] = [
            array.item,
            lambda: array[()],
            lambda: array,
            lambda: Concrete.wrap(array),
        ]
        return converters[self.kind]()


def _mapped(function: Callable[[Any], Any], value: Any, fields: Callable[[Any], Any]) -> Any:
    """As `map_leaves`, outside compiled code. `fields` gives the attributes of a plain object."""
    if isinstance(value, dict):
        return {key: _mapped(function, item, fields) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [_mapped(function, item, fields) for item in value]
        return tuple.__new__(type(value), items) if isinstance(value, tuple) else items
    if (attributes := fields(value)) is None:
        return function(value)
    twin: Any = object.__new__(type(value))
    for name, item in attributes.items():
        object.__setattr__(twin, name, _mapped(function, item, fields))
    return twin


def _leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    _mapped(
        found.append,
        value,
        lambda x: None if isinstance(x, Concrete) else getattr(x, "__dict__", None),
    )
    return [x for x in found if isinstance(x, Concrete | np.ndarray | np.generic | int | float)]


def _shapes(output: Any) -> Any:
    return output if isinstance(output, tuple) else None, [
        np.shape(leaf) for leaf in _leaves(output)
    ]


class _Backward:
    """The second half of a forward and backward pair, compiled when it is first called."""

    def __init__(self, layout: Any, fields: dict[int, Any]) -> None:
        self.layout, self.fields = layout, fields
        self.native: NativeProgram | None = None

    def run(self, residuals: tuple[Any, Any, Function], outputs: Any, *cotangents: Any) -> Any:
        (saved, owner, adjoint), (structure, shapes) = residuals, outputs
        given, params = (
            _leaves(_as_output(cotangents, structure)),
            adjoint.body.params[adjoint.saved :],
        )
        if [np.shape(leaf) for leaf in given] != shapes:
            raise ValueError(
                f"the cotangents have shapes {list(map(np.shape, given))}, but the outputs {shapes}"
            )
        arrays = [
            np.array(leaf, p.type.dtype, order="C") for leaf, p in zip(given, params, strict=True)
        ]
        if isinstance(owner, PythonProgram):
            gradients = owner.pull(adjoint, saved, arrays)
        else:
            gradients = self._run_native(adjoint, saved, arrays)
        return _mapped(
            lambda slot: slot and slot.filled(gradients),
            self.layout,
            lambda x: self.fields.get(id(x)),
        )

    def _run_native(self, adjoint: Function, saved: int, arrays: Sequence[Any]) -> list[Any]:
        if self.native is None:
            with deep_stack():
                self.native = NativeProgram(_from_bundle(adjoint))
        program, context = self.native, native.thread_context()
        lowered, given = program.lowered, [np.array(saved), *arrays]
        outputs = [
            np.empty(*(o.type[1::-1] if o.is_known else (1 + o.type.rank, INT64)))
            for o in lowered.outputs
        ]
        words = [given[k].item() if not given[k].ndim else id(given[k]) for k in program.positions]
        words += map(id, (*lowered.constants, *outputs))
        table = struct.pack(
            "".join("d" if isinstance(word, float) else "q" for word in words), *words
        )
        program.listen(context)
        if status := program.entry(context.address, table):
            program.fail(context, status)
        gradients = [
            array
            if output.is_known
            else copied_block(array[0], array[1:].tolist(), output.type.dtype)
            for array, output in zip(outputs, lowered.outputs, strict=True)
        ]
        context.reset()
        return gradients


def _from_bundle(adjoint: Function) -> Block:
    """The adjoint as a program of its own: (bundle, *cotangents) -> gradients."""
    builder, mapping = Builder(Block([bundle := Var(SEQUENCE)])), dict[Var, Any]()
    kept = adjoint.body.params[: adjoint.saved]
    layout = memory.layout_of([param.type for param in kept])
    for field, param in enumerate(kept):
        attrs = {"field": field, "layout": layout, "type": substitute(param.type, mapping)}
        mapping[param] = memory.get.emit(builder, bundle, Const(0, INT64), **attrs)
    saved = list(mapping.values())
    builder.block.params += twins(adjoint.body.params[adjoint.saved :], mapping)
    builder.block.results += builder.call(adjoint, [*saved, *builder.block.params[1:]])
    return builder.block
