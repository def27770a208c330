"""What calling a Cell, assigning to it and making a Tensor mean inside compiled code."""

from __future__ import annotations

import functools
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import iteration
from ad_compiler.frontend.datamodel.assignments import store_attribute
from ad_compiler.frontend.datamodel.attributes import get_attribute
from ad_compiler.frontend.datamodel.instances import has_state
from ad_compiler.frontend.datamodel.subscripts import set_item
from ad_compiler.frontend.regions import derivatives
from ad_compiler.frontend.source.sources import signature_of
from ad_compiler.frontend.state.heap import EXTERNAL
from ad_compiler.frontend.state.protocols import form, parsed
from ad_compiler.frontend.state.values import TENSOR_CLASSES
from ad_compiler.ir.origin import CompileError
from ad_compiler.library import conversion
from ad_compiler.library.barriers import marked
from ad_compiler.runtime.objects.cell import Cell
from ad_compiler.runtime.objects.hooks import run_hooked
from ad_compiler.runtime.objects.tensor import Parameter, Tensor
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import Staged, checked_dtype, staging

TENSOR_CLASSES.update({False: Tensor, True: Parameter})


def run_cell(cell: Cell, *args: Any, **kwargs: Any) -> Any:
    return cell._run(*args, **kwargs)


@form(run_cell, Cell.__call__)
def _call_cell(machine: Machine, cell: Cell, /, *args: Any, **kwargs: Any) -> Any:
    try:
        if get_attribute(machine, cell, "_hooks"):
            return machine.call(_with_hooks, (cell, args, machine.heap.fresh(kwargs)))
        return _construct(machine, cell, *args, **kwargs)
    except ValueError as error:
        cell._note_place(error)
        raise


@parsed
def _with_hooks(cell: Any, args: Any, kwargs: Any) -> Any:
    return run_hooked(cell, functools.partial(_construct, cell), args, kwargs)


@form()
def _construct(machine: Machine, cell: Cell, /, *args: Any, **kwargs: Any) -> Any:
    run = get_attribute(machine, cell, "_run")
    if (bprop := machine.call(getattr, (cell, "bprop", None))) is not None:
        if owned := machine.call(getattr, (cell, "internal_params", None)):
            inputs = _by_position(cell, args, kwargs)
            return derivatives.with_custom_rule(
                machine,
                functools.partial(_on_first, run, len(inputs)),
                lambda given, *outputs: machine.call(
                    _all_gradients, (cell, given[: len(inputs)], outputs)
                ),
                (*inputs, *owned),
                closed=False,
            )
        return derivatives.with_custom_rule(
            machine,
            run,
            lambda inputs, *outputs: machine.call(bprop, (*inputs, *outputs)),
            _by_position(cell, args, kwargs),
            closed=False,
        )
    if get_attribute(machine, cell, "_recompute"):
        return derivatives.checkpoint(machine, lambda: machine.call(run, args, kwargs))
    return machine.call(run, args, kwargs)


@parsed
def _on_first(run: Any, count: int, *values: Any) -> Any:
    return run(*values[:count])


@parsed
def _all_gradients(cell: Any, inputs: Any, outputs: Any) -> tuple[Any, ...]:
    """With `internal_params`, `bprop` gives those of the inputs, and a dict by Parameter."""
    of_inputs, by_parameter = cell.bprop(*inputs, *outputs)
    if not isinstance(by_parameter, dict):
        raise TypeError("with `internal_params`, `bprop` gives a tuple and a dict of gradients")
    of_inputs = of_inputs if isinstance(of_inputs, tuple) else (of_inputs,)
    return (*of_inputs, *[by_parameter[parameter] for parameter in cell.internal_params])


def _by_position(cell: Cell, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    if not kwargs:
        return args
    bound = signature_of(type(cell).construct).bind(cell, *args, **kwargs)
    if bound.kwargs:
        raise CompileError(
            f"a Cell with `bprop` cannot take `{next(iter(bound.kwargs))}` by keyword",
            "Pass it by position.",
        )
    return bound.args[1:]


@form(Cell.__setattr__)
def _set_on_cell(machine: Machine, cell: Cell, name: str, value: Any) -> None:
    if (
        isinstance(held := vars(cell).get(name), Parameter)
        and getattr(value, "original", None) is held
    ):
        get_attribute(machine, cell, name)  # so that it is guarded to stay there
        return
    is_new = machine.heap.birth(cell) not in (None, EXTERNAL)
    if has_state(value) or (isinstance(value, Cell) and not is_new):
        raise CompileError(
            f"compiled code cannot make a Parameter or a Cell the attribute `{name}`",
            "Use ops.assign to copy values, and build the model in `__init__`.",
        )
    if isinstance(vars(cell).get(name), Parameter) and value is not None:
        set_item(machine, get_attribute(machine, cell, name), ..., value)
    else:
        store_attribute(machine, cell, name, value)


@form(Tensor)
def _make_tensor(
    machine: Machine, input_data: Any = None, dtype: Any = None, **options: Any
) -> Any:
    if options:
        if not isinstance(options.get("init"), int | float):
            raise CompileError(
                "this Tensor cannot be made in compiled code", "Use ops.zeros or ops.full."
            )
        return conversion.full(options["shape"], options["init"], dtype or "float32", Kind.TENSOR)

    def convert(data: Any) -> Any:
        data = iteration.for_library(machine, data)
        if not any(
            isinstance(x, Staged) for x in derivatives.Leaves(machine, data, _is_staged).items
        ):
            with staging(None):
                values = Tensor(data, dtype).asnumpy()
            return conversion.copy(conversion.asarray(values, Kind.TENSOR))
        is_tensor = isinstance(data, Staged) and data.kind is Kind.TENSOR
        data = data if is_tensor else marked(data, "`Tensor()` of a list")
        array = conversion.asarray(
            data, None if dtype is not None and isinstance(data, Staged) else Kind.TENSOR
        )
        array = conversion.retag(
            array if dtype is None else conversion.cast(array, checked_dtype(dtype)), Kind.TENSOR
        )
        return array if is_tensor else conversion.copy(array)

    return machine.dispatch(convert, input_data)


def _is_staged(value: Any) -> bool:
    return isinstance(value, Staged)


@form(Parameter)
def _make_parameter(machine: Machine, *_: Any, **__: Any) -> Any:
    raise CompileError(
        "a Parameter that is made in compiled code would be new on every call",
        "Make it outside, for example in `__init__`.",
    )
