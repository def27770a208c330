"""Making named tuples and other subclasses of `tuple`, whose generated methods have no source."""

from __future__ import annotations

import types
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.state.protocols import form, parsed
from ad_compiler.frontend.state.values import Variables, rebuild_tuple


def made(machine: Machine, cls: type, items: Any) -> Any:
    value = rebuild_tuple(cls, items)
    if cls.__dictoffset__:
        machine.heap.on_tuples.add(value, machine.heap.fresh(Variables()), machine.depth)
    return value


@form(tuple.__new__)
def _new_tuple(machine: Machine, cls: Any, items: Any = ()) -> Any:
    plain = machine.call(tuple, (items,))
    return plain if cls is tuple else made(machine, cls, plain)


def written_out(callee: Any) -> Any:
    """The source of a method that SciPy generates for results with more fields than items."""
    if isinstance(callee, types.FunctionType) and "_tuple_new" in callee.__globals__:
        return {"__init__": _fill_extras, "__setattr__": _set_extra}.get(callee.__code__.co_name)
    return None


@parsed
def _fill_extras(result: Any, /, *items: Any, **named: Any) -> None:
    for key in result._extra_fields:
        if key not in named:
            raise TypeError(f"missing keyword argument '{key}'")
    for key, value in named.items():
        if key in result._extra_fields:
            result.__dict__[key] = value
        elif key not in result._fields:
            raise TypeError(f"unexpected keyword argument '{key}'")


@parsed
def _set_extra(result: Any, key: str, value: Any) -> None:
    if key in result._fields:
        raise AttributeError(f"can't set attribute {key!r} of class {type(result).__name__!r}")
    result.__dict__[key] = value
