"""Assignments to the attributes of classes, such as a count of their instances."""

from __future__ import annotations

from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.state.heap import EXTERNAL
from ad_compiler.frontend.state.values import Variables


class _Variable:
    """One attribute of a class, as an object that the launcher can write back to."""

    def __init__(self, cls: type, name: str) -> None:
        self._cls, self._name = cls, name

    value = property(fset=lambda self, value: setattr(self._cls, self._name, value))


def can_assign(cls: type, name: str, value: Any) -> bool:
    """Only data may be replaced, since compiled code relies on the names and methods of a class."""
    is_data = name in vars(cls) and not any(
        callable(each) or hasattr(type(each), "__get__") for each in (vars(cls)[name], value)
    )
    is_plain = type(cls).__setattr__ is type.__setattr__ and not hasattr(type(cls), name)
    return is_data and is_plain and not name.startswith("__")


def assigned(machine: Machine, cls: type | None, name: str) -> Variables | None:
    """The fields of the variable, if compiled code has assigned to it on any path."""
    return machine.heap.fields.get(id(machine.class_variables.get((cls, name))))


def assign(machine: Machine, cls: type, name: str, old: Any, new: Any) -> None:
    if (cls, name) not in machine.class_variables:
        holder = machine.class_variables[cls, name] = _Variable(cls, name)
        machine.heap.fresh_object(holder, EXTERNAL)
        machine.heap.fields[id(holder)]["value"] = old
        machine.inputs.sources[id(holder)] = machine.inputs.root(holder)
    machine.change(assigned(machine, cls, name), "value", new, machine.class_variables[cls, name])
