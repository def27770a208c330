"""A layer with weights that compiled code makes. As in Python, each call draws new ones.

One layer, built while compiling, gives the structure. Plain Python builds another each time that
the program gets there, and gives the values.
"""

from __future__ import annotations

import functools
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import instances
from ad_compiler.frontend.datamodel.subscripts import set_item
from ad_compiler.frontend.effects.door import call_out
from ad_compiler.frontend.state.protocols import form
from ad_compiler.frontend.state.values import StagedParameter
from ad_compiler.ir.origin import CompileError
from ad_compiler.library import conversion
from ad_compiler.library.barriers import differentiating
from ad_compiler.runtime.objects.cell import Cell, ParameterTuple
from ad_compiler.runtime.objects.random import stream
from ad_compiler.runtime.objects.tensor import Parameter, Tensor
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import staging


def _built(start: Any, cls: Any, args: Any, kwargs: Any) -> tuple[Cell, Tensor]:
    """The Cell, and where its draws from `start` end. The random stream stays where it was."""
    counter = stream().counter
    with staging(None):
        before, counter[...] = counter.copy(), start
        try:
            return cls(*args, **kwargs), counter.copy()
        finally:
            counter[...] = before


def _tensors(cell: Cell) -> list[Tensor]:
    held = (value for _, each in cell.cells_and_names() for _, value in each._members())
    return list({id(value): value for value in held if isinstance(value, Tensor)}.values())


def _values(*recipe: Any) -> tuple[Tensor, ...]:
    cell, end = _built(*recipe)
    return (*_tensors(cell), end)


def _twin(machine: Machine, value: Any, twins: dict[int, Any]) -> Any:
    """`value` as an object that compiled code has made, with `twins` in place of its Tensors."""
    if id(value) in twins or machine.heap.birth(value) is not None:
        return twins.get(id(value), value)
    convert = functools.partial(_twin, machine, twins=twins)
    if isinstance(value, Cell):
        twins[id(value)] = twin = machine.heap.fresh_object(object.__new__(type(value)))
        machine.heap.fields[id(twin)].update({k: convert(v) for k, v in vars(value).items()})
        return twin
    if type(value) is dict:
        return machine.heap.fresh({key: convert(item) for key, item in value.items()})
    if type(value) is list:
        return machine.heap.fresh(list(map(convert, value)))
    return tuple(map(convert, value)) if type(value) in (tuple, ParameterTuple) else value


@form(instances.built_in_cell)
def _new_cell(machine: Machine, cls: type, args: Any, kwargs: Any) -> Any:
    remedy = "Make it outside, for example in `__init__`."
    weights = list(filter(instances.has_state, machine.heap.reachable([args, kwargs]).values()))
    # A container would rename Parameters from outside, and another layer may copy its arguments.
    are_new = all(isinstance(each, StagedParameter) and each.original is None for each in weights)
    if weights and not (are_new and hasattr(cls, "_children")):
        raise CompileError(f"compiled code cannot give these weights to a {cls.__name__}", remedy)
    model, _ = _built(stream().counter, cls, args, kwargs)
    if weights:
        return _twin(machine, model, {})
    if not instances.has_state(model):
        return model
    if differentiating.get():
        cause = f"a {cls.__name__} that is made under a derivative would be new on every call"
        raise CompileError(cause, remedy)
    counter = machine.inputs.take(stream().counter, machine.inputs.root(stream().counter))
    tensors = _tensors(model)
    like = tuple(conversion.full(x.shape, 0, x.dtype, Kind.TENSOR) for x in (*tensors, counter))
    recipe = conversion.copy(counter), cls, args, kwargs
    *values, end = call_out(machine, cls.__name__, _values, recipe, like=like)
    set_item(machine, counter, ..., end)
    twins = {
        id(tensor): StagedParameter(value.operand) if isinstance(tensor, Parameter) else value
        for tensor, value in zip(tensors, values, strict=True)
    }
    return _twin(machine, model, twins)
