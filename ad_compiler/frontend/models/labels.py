"""The two parts of a labelled array: an object that the guards read, and computed values."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.control.rehearsal import CONSTANTS
from ad_compiler.frontend.guards.access_paths import Source
from ad_compiler.frontend.state import failures
from ad_compiler.frontend.state.layouts import view_chain
from ad_compiler.frontend.state.values import Choice, Labelled
from ad_compiler.ir.types import BOOL, FLOAT64, INT64
from ad_compiler.tracer.staging import NeedsConstant, Staged, staging

REMEDY = "Take the values first, with `.to_numpy()`."


class NotConstant(Exception):
    """An argument exists only at run time."""


def refuse(use: str, owner: Labelled) -> NoReturn:
    raise NeedsConstant(f"{use} this {owner.stands_for.__name__} cannot be compiled", REMEDY)


def template_of(machine: Machine, column: Labelled) -> tuple[Any, Source]:
    """The object whose labels `column` has."""
    place = machine.heap.fields[id(column)]["_place"]
    if not isinstance(place, str):
        refuse("choosing at run time the labels of", column)
    return machine.inputs.labelled[place]


def computed_of(machine: Machine, column: Labelled) -> Any:
    if isinstance(values := machine.heap.fields[id(column)]["_values"], Choice):
        refuse("choosing at run time the values of", column)
    return values or None if isinstance(values, dict) else values


def columns_of(machine: Machine, table: Labelled) -> dict[Any, Any] | None:
    """The computed columns of a table that compiled code has made, or None for anything else."""
    computed_of(machine, table)
    values = machine.heap.fields[id(table)]["_values"]
    return values if isinstance(values, dict) else None


def _spelled(machine: Machine, value: Any) -> tuple[Any, str]:
    """A real argument, and how the guards get it."""
    if isinstance(value, Labelled) and computed_of(machine, value) is None:
        real, source = template_of(machine, value)
        return real, source.text
    if type(value) in (list, tuple, slice):
        items = (value.start, value.stop, value.step) if type(value) is slice else value
        parts = [_spelled(machine, item) for item in items]
        reals, text = [real for real, _ in parts], "".join(f"{text}, " for _, text in parts)
        if type(value) is slice:
            return slice(*reals), f"slice({text})"
        return type(value)(reals), f"{type(value).__name__}([{text}])"
    if type(value) is dict:
        items, text = _spelled(machine, list(value.items()))
        return dict(items), f"dict({text})"
    if not isinstance(value, CONSTANTS):
        raise NotConstant
    return value, repr(value) if type(value) in (str, int) else machine.inputs.constant(value)


def read(machine: Machine, function: Any, /, *args: Any, name: str = "", **options: Any) -> Any:
    """What the guards get from a call that only reads objects from outside."""
    inputs = machine.inputs
    reals, text = _spelled(machine, args)
    named = {key: _spelled(machine, value) for key, value in options.items()}
    call = functools.partial(function, *reals, **{key: real for key, (real, _) in named.items()})
    text = "".join([f"*{text}", *(f", {key}={each}" for key, (_, each) in named.items())])
    text = f"{inputs.constant(function)}({text})"
    owners = (template_of(machine, x)[1] for x in args if isinstance(x, Labelled))
    owner = next(owners, Source("", (), ""))
    constants = [repr(x) for x in (*args, *options.values()) if not isinstance(x, Labelled)]
    place = Source(text, (*owner.key, id(function), *constants), name or owner.name)
    try:
        with staging(None):
            result = call()
    except Exception as error:
        inputs.require(f"{inputs.constant(_fails)}(lambda: {text}, {inputs.constant(type(error))})")
        raise failures.vouched(error) from None
    if not isinstance(result, (*CONSTANTS, list, tuple)):
        return inputs.take_labelled(result, place)
    taken = inputs.take(result, place)
    # The guards make the call once, and the program may make it again for another copy.
    if isinstance(result, np.ndarray) and not np.may_share_memory(result, call()):
        return machine.call(np.copy, (taken,))
    return machine.call(list, (taken,)) if isinstance(result, list) else taken


def _fails(action: Callable[[], Any], expected: type[Exception]) -> bool:
    try:
        action()
    except expected:
        return True
    return False


def has_same_labels(a: Any, b: Any) -> bool:
    first, second = a.keys(), b.keys()
    return first is second or np.array_equal(first, second)


def require_same_labels(machine: Machine, a: Labelled, b: Labelled) -> None:
    (first, source), (second, place) = template_of(machine, a), template_of(machine, b)
    if not has_same_labels(first, second):
        refuse("aligning other labels with those of", a)
    if place.text != source.text:
        check = machine.inputs.constant(has_same_labels)
        machine.inputs.require(f"{check}({source.text}, {place.text})")


def values_of(machine: Machine, value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(values_of(machine, item) for item in value)
    if not isinstance(value, Labelled):
        return value
    computed = computed_of(machine, value)
    if computed is None:
        return read(machine, np.asarray, value)
    real, _ = template_of(machine, value)
    if isinstance(computed, dict):
        return _stacked(machine, value, computed)
    # Some classes hand out their values only to be read.
    if not np.asarray(real).flags.writeable:
        machine.read_only.add(view_chain(computed.operand)[0])
    return computed


def bare(machine: Machine, value: Labelled) -> Labelled:
    """With the same labels, and whatever the guards have in place of the computed values."""
    fields = {"_place": template_of(machine, value)[1].text, "_values": None}
    return machine.merger().new_object(type(value), fields)


def _stacked(machine: Machine, table: Labelled, computed: dict[Any, Any]) -> Any:
    whole = read(machine, np.asarray, bare(machine, table))
    if not isinstance(whole, Staged) or whole.dtype != FLOAT64:
        refuse("an array of other columns than floats from", table)
    result = machine.call(np.copy, (whole,))
    for position, name in enumerate(read(machine, _names, bare(machine, table))):
        if name in computed:
            machine.call(operator.setitem, (result, (slice(None), position), computed[name]))
    real = template_of(machine, table)[0]
    if np.shares_memory(first := np.asarray(real), np.asarray(real)):
        if first.flags.writeable:
            machine.detached[view_chain(result.operand)[0]] = "the values of a data frame"
        else:
            machine.read_only.add(view_chain(result.operand)[0])
    return result


def _names(table: Any) -> list[Any]:
    return list(table.keys())


def operand_of(machine: Machine, value: Any) -> Any:
    """The values of a column, where NumPy's arithmetic is that of its class."""
    if not isinstance(value, Labelled):
        return value
    real, source = template_of(machine, value)
    dtype = getattr(real, "dtype", None)
    is_plain = isinstance(dtype, np.dtype) and dtype in (BOOL, INT64, FLOAT64)
    if not (is_plain and np.ndim(real) == 1 and hasattr(real, "keys")):
        refuse("arithmetic on run-time data and", value)
    machine.inputs.require(f"{source.text}.dtype == {machine.inputs.constant(dtype)}")
    computed = computed_of(machine, value)
    return read(machine, np.asarray, value) if computed is None else computed
