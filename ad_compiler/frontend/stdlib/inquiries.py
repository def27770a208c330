"""The built-in functions that ask what a value is, and what attributes it has."""

from __future__ import annotations

import functools
import inspect
import numbers
import sys
import types
import typing
from abc import ABCMeta
from collections import abc
from typing import Any

import numpy as np

from ad_compiler.frontend.control.machine import Machine, negated
from ad_compiler.frontend.datamodel import (
    attributes,
    exceptions,
    folding,
    operators,
    stand_ins,
    text,
)
from ad_compiler.frontend.datamodel.identity import is_same
from ad_compiler.frontend.datamodel.members import class_member, package_of
from ad_compiler.frontend.state import boxes
from ad_compiler.frontend.state.forms import ABSENT, typed_form
from ad_compiler.frontend.state.values import Model, is_stand_in, python_type
from ad_compiler.ir.origin import CompileError
from ad_compiler.library.numpy import inquiries as library
from ad_compiler.tracer.array import MEMBERS, Kind
from ad_compiler.tracer.staging import Staged

typed_form(type)(stand_ins.exact_class)
typed_form(callable)(lambda _, value: callable(value))


def _either(machine: Machine, function: Any, value: Any, classes: Any) -> Any:
    """`function` for each class of a tuple or a union, until one holds."""
    first, *rest = typing.get_args(classes) or classes or [None]
    if first is None:
        return False
    flag = machine.call(function, (value, first))
    others = functools.partial(machine.call, function, (value, tuple(rest)))
    return machine.branch(flag, lambda: True, others)


def _is_several(classes: Any) -> bool:
    origin = typing.get_origin(classes)
    return isinstance(classes, tuple) or origin is typing.Union or origin is types.UnionType


@typed_form(isinstance)
def _isinstance(machine: Machine, value: Any, classes: Any) -> Any:
    if _is_several(classes):
        return _either(machine, isinstance, value, classes)
    cls = stand_ins.class_of(machine, value)
    if isinstance(value, Model) and len({issubclass(x, classes) for x in value.classes}) > 1:
        stand_ins.exact_class(machine, value)
    if cls is classes:
        return True
    if hook := attributes.hook_of_class(machine, classes, "__instancecheck__"):
        return operators.truth(machine, machine.call(hook, (value,)))
    if cls is abc.MappingView and getattr(classes, "__module__", "") == abc.__name__:
        stand_ins.exact_class(machine, value)
    if getattr(classes, "_is_protocol", False) and getattr(classes, "_is_runtime_protocol", False):
        flags = (_hasattr(machine, value, name) for name in _members_of(classes))
        return classes in cls.__mro__ or functools.reduce(lambda a, b: a & b, flags, True)
    if not isinstance(classes, type) and typing.get_origin(classes) is None:
        raise TypeError("isinstance() arg 2 must be a type, a tuple of types, or a union")
    return _is_subclass(machine, cls, classes)


def _is_subclass(machine: Machine, cls: Any, base: Any) -> bool:
    found = issubclass(cls, base)
    is_open = isinstance(base, ABCMeta) and package_of(base) not in sys.stdlib_module_names
    if is_open and not found:  # it may yet be registered
        names = ", ".join(map(machine.inputs.constant, (cls, base)))
        machine.inputs.require(f"not issubclass({names})")
    return found


def _members_of(protocol: Any) -> list[str]:
    names = getattr(protocol, "__protocol_attrs__", None)  # from Python 3.12 on
    return sorted(names or typing._get_protocol_attrs(protocol))  # type: ignore[attr-defined]


@typed_form(issubclass)
def _issubclass(machine: Machine, cls: Any, classes: Any) -> Any:
    if _is_several(classes):
        return _either(machine, issubclass, cls, classes)
    if hook := attributes.hook_of_class(machine, classes, "__subclasscheck__"):
        return operators.truth(machine, machine.call(hook, (cls,)))
    if is_stand_in(cls):
        raise TypeError("issubclass() arg 1 must be a class")
    return _is_subclass(machine, cls, classes)


@typed_form(getattr)
def _getattr(machine: Machine, owner: Any, name: Any, *default: Any) -> Any:
    name = text.constant(name)
    if not default:
        return attributes.get_attribute(machine, owner, name)
    flag = attributes.lacks_attribute(machine, owner, name)
    if flag is not None and not hasattr(boxes.real_class(python_type(owner)), name):
        return machine.branch(flag, lambda: default[0], lambda: _getattr(machine, owner, name))
    found = []
    # A property or a `__getattr__` may raise, so this is a `try` like any other.
    exceptions.watch(
        machine,
        (AttributeError,),
        lambda: found.append(attributes.get_attribute(machine, owner, name)),
        guards=True,
    )
    return (*found, *default)[0]


@typed_form(hasattr)
def _hasattr(machine: Machine, owner: Any, name: Any) -> Any:
    name = text.constant(name)
    if is_stand_in(owner) and stand_ins.has(machine, owner, name):
        return True
    return negated(is_same(machine, _getattr(machine, owner, name, ABSENT), ABSENT))


@typed_form(inspect.getattr_static)
def _static_attribute(machine: Machine, obj: Any, attr: Any, default: Any = ABSENT) -> Any:
    name = text.constant(attr)
    if not is_stand_in(obj) and (fields := machine.attributes(obj)) is not None:
        member = class_member(type(obj), name)[1]
        if name in fields and not inspect.isdatadescriptor(member):
            return attributes.get_attribute(machine, obj, name)
    elif name in getattr(obj if not is_stand_in(obj) else None, "__dict__", ()):
        raise CompileError("`getattr_static` cannot be compiled for this object", "Use `getattr`.")
    cls = obj if isinstance(obj, type) else stand_ins.exact_class(machine, obj)
    found = folding.by_guards(machine, inspect.getattr_static, (cls, name, None), {})
    if class_member(cls, name)[0] or (obj is cls and found is not None):
        return found
    if default is ABSENT:
        raise AttributeError(name)
    return default


@typed_form(np.isscalar)
def _is_scalar(machine: Machine, element: Any) -> bool:
    if isinstance(element, Staged):
        return library.isscalar(element)
    cls = stand_ins.class_of(machine, element)
    return cls in np.ScalarType or issubclass(cls, np.generic | numbers.Number)


@typed_form(np.iterable)
def _is_iterable(machine: Machine, y: Any) -> bool:
    if isinstance(y, Staged) or not (is_stand_in(y) or id(y) in machine.heap.fields):
        return library.iterable(y)
    return any(stand_ins.has(machine, y, name) for name in ("__iter__", "__getitem__"))


@typed_form(dir)
def _dir(machine: Machine, owner: Any) -> Any:
    if method := attributes.special_method(machine, owner, "__dir__"):
        return machine.call(sorted, (machine.call(method),))
    cls, fields = stand_ins.exact_class(machine, owner), ()
    if not is_stand_in(owner) and machine.attributes(owner) is not None:
        fields = attributes.get_attribute(machine, owner, "__dict__")
    elif cls.__dictoffset__:
        raise CompileError(f"`dir` cannot be compiled for this {cls.__name__}", "Use `hasattr`.")
    if cls.__module__ != "builtins" and not is_stand_in(owner):
        machine.inputs.require(f"dir({machine.inputs.constant(cls)}) == {dir(cls)!r}")
    is_tensor = isinstance(owner, Staged) and owner.kind is Kind.TENSOR
    members = (name for of_tensor, name in MEMBERS if of_tensor and is_tensor)
    return machine.heap.fresh(sorted({*dir(cls), *fields, *members}))
