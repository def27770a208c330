"""Assignments to the attributes of classes, such as a count of their instances."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.state.heap import EXTERNAL
from ad_compiler.frontend.state.values import UNBOUND, Variables


class _Variable:
    """One attribute of a class, as an object that the launcher can write back to."""

    __slots__ = ("_cls", "_name")  # with a `__dict__`, a store would go past the property

    def __init__(self, cls: type, name: str) -> None:
        self._cls, self._name = cls, name

    value = property(fset=lambda self, value: setattr(self._cls, self._name, value))


def can_assign(cls: type, name: str, value: Any) -> bool:
    """Only data may be replaced, since compiled code relies on the names and methods of a class."""
    found = [vars(base)[name] for base in cls.__mro__ if name in vars(base)]
    is_data = bool(found) and not any(
        callable(each) or hasattr(type(each), "__get__") for each in (found[0], value)
    )
    is_plain = type(cls).__setattr__ is type.__setattr__ and not hasattr(type(cls), name)
    return is_data and is_plain and not name.startswith("__")


def is_assigned(machine: Machine, cls: type, name: str) -> bool:
    """Whether compiled code has assigned to this variable of `cls` or of a base, on any path."""
    return any((base, name) in machine.class_variables for base in cls.__mro__)


def read(
    machine: Machine, order: tuple[type, ...], name: str, outside: Callable[[type], Any]
) -> Any:
    """The variable of the first of these classes that has one. `outside` reads it from a class."""
    cls, fields = order[0], assigned(machine, order[0], name)
    if name in vars(cls):
        return fields["value"] if fields else outside(cls)
    machine.inputs.require(f"{name!r} not in {machine.inputs.constant(cls)}.__dict__")

    def own_or_inherited(value: Any) -> Any:
        return read(machine, order[1:], name, outside) if value is UNBOUND else value

    return machine.dispatch(own_or_inherited, fields["value"] if fields else UNBOUND)


def assigned(machine: Machine, cls: type | None, name: str) -> Variables | None:
    """The fields of the variable, if compiled code has assigned to it on any path."""
    return machine.heap.fields.get(id(machine.class_variables.get((cls, name))))


def assign(machine: Machine, cls: type, name: str, old: Any, new: Any) -> None:
    """`old` is unbound if the class has only inherited the variable so far."""
    if (cls, name) not in machine.class_variables:
        holder = machine.class_variables[cls, name] = _Variable(cls, name)
        machine.heap.fresh_object(holder, EXTERNAL)
        machine.heap.fields[id(holder)]["value"] = old
        machine.inputs.sources[id(holder)] = machine.inputs.root(holder)
    machine.change(assigned(machine, cls, name), "value", new, machine.class_variables[cls, name])
