"""What calling a class does: making an object, an exception or a Cell, or finding a member."""

from __future__ import annotations

import builtins
import collections
import dataclasses
import enum
import types
from collections.abc import Sequence
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import folding, iteration, methods, text, tuples
from ad_compiler.frontend.datamodel.assignments import set_attribute, store_attribute
from ad_compiler.frontend.datamodel.attributes import get_attribute, hook_of_class
from ad_compiler.frontend.datamodel.members import (
    FIXED_PACKAGES,
    class_member,
    is_generated,
    package_of,
)
from ad_compiler.frontend.source.sources import signature_of
from ad_compiler.frontend.state import boxes, purity
from ad_compiler.frontend.state.forms import typed_form
from ad_compiler.frontend.state.protocols import FORMS, Versioned, form
from ad_compiler.frontend.state.values import Choice, StagedParameter, python_type
from ad_compiler.ir.origin import CompileError


def new_object(machine: Machine, cls: type, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if (call := hook_of_class(machine, cls, "__call__")) is not None:
        return machine.call(call, args, kwargs)
    return _construct(machine, cls, *args, **kwargs)


@form(type.__call__)
def _construct(machine: Machine, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    if isinstance(getattr(class_member(cls, "__new__")[1], "__func__", None), types.FunctionType):
        instance = machine.call(get_attribute(machine, cls, "__new__"), (cls, *args), kwargs)
        if (
            isinstance(instance, Choice)
            and issubclass(cls, float | int | str)
            and class_member(cls, "__init__")[0] is not object
        ):
            raise CompileError(
                f"the class of this new {cls.__name__} depends on the data", "Make it outside."
            )
        if not issubclass(boxes.real_class(python_type(instance)), cls):
            return instance
    elif (base := boxes.base_of(cls)) in (float, int, str):
        instance = machine.call(base.__new__, (cls, *args), kwargs)
    else:
        instance = _allocate(machine, cls)
    if class_member(cls, "__init__")[0] is not object:
        machine.call(get_attribute(machine, instance, "__init__"), args, kwargs)
    elif (args or kwargs) and class_member(cls, "__new__")[0] is object:
        raise TypeError(f"{cls.__name__}() takes no arguments")
    return instance


@form(object.__new__, dict.__new__, list.__new__)
def _allocate(machine: Machine, cls: Any, /, *_: Any, **__: Any) -> Any:
    if (base := boxes.base_of(cls)) not in (object, dict, list, types.SimpleNamespace):
        raise CompileError(f"a {cls.__name__} cannot be made in compiled code", "Make it outside.")
    instance = base.__new__(cls)
    return machine.heap.fresh_object(instance)


@typed_form(str.__new__)
def _new_string(machine: Machine, cls: Any, value: Any = "", /) -> Any:
    """A string of a subclass is a constant, so no attribute can be set on it."""
    shown = machine.call(str, (value,))
    return machine.dispatch(lambda each: str.__new__(cls, str.__str__(text.constant(each))), shown)


@form(dict.__init__, collections.OrderedDict.__init__)
def _fill_dict(machine: Machine, made: Any, source: Any = (), /, **named: Any) -> None:
    for key, value in (methods.as_dict(machine, source) | named).items():
        machine.change(made, key, value)


@form(collections.defaultdict.__init__)
def _fill_default_dict(
    machine: Machine, made: Any, factory: Any = None, /, *args: Any, **named: Any
) -> None:
    if factory is not None:
        raise CompileError(
            f"a {type(made).__name__} with a default factory cannot be made in compiled code",
            "Give its class a `__missing__`, or make it outside.",
        )
    _fill_dict(machine, made, *args, **named)


form(list.__init__)(lambda machine, made, items=(), /: iteration.extend(machine, made, items))


def makes_named_tuple(callee: Any) -> bool:
    """Whether this is a `__new__` that `namedtuple` wrote, which has no source."""
    return isinstance(callee, types.FunctionType) and "_tuple_new" in callee.__code__.co_names


def named_tuple(machine: Machine, new: Any, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    items = dict(zip(cls._fields, new(cls, *args, **kwargs), strict=True))
    for name in cls._fields[len(args) :]:
        if name not in kwargs:
            items[name] = _default(machine, new, name)
    return tuples.made(machine, cls, items.values())


def _default(machine: Machine, function: Any, name: str) -> Any:
    """The default of a parameter of a generated method."""
    code, place = function.__code__, machine.inputs.root(function)
    if (from_end := code.co_varnames.index(name) - code.co_argcount) < 0:
        value, suffix = function.__defaults__[from_end], f".__defaults__[{from_end}]"
    else:
        value, suffix = function.__kwdefaults__[name], f".__kwdefaults__[{name!r}]"
    return machine.inputs.take(value, place.then(suffix, name))


def dataclass_with(initializer: Any, args: Sequence[Any]) -> Any:
    """The dataclass whose generated `__init__` this is, if it is one."""
    if not (args and getattr(initializer, "__name__", "") == "__init__"):
        return None
    owners = (cls for cls in type(args[0]).__mro__ if vars(cls).get("__init__") is initializer)
    return next((cls for cls in owners if is_generated(cls, "__init__")), None)


def fill_dataclass(machine: Machine, cls: Any, args: Any, kwargs: dict[str, Any]) -> None:
    """What the generated `__init__` does, which has no source."""
    signature, fields = signature_of(cls.__init__), dataclasses.fields(cls)
    instance, given = args[0], signature.bind(*args, **kwargs).arguments
    assign = store_attribute if cls.__dataclass_params__.frozen else set_attribute
    for field in fields:
        place = machine.inputs.root(cls).then(f".__dataclass_fields__[{field.name!r}]", field.name)
        if field.name in given:
            value = given[field.name]
        elif field.init and field.default_factory is dataclasses.MISSING:
            value = _default(machine, cls.__init__, field.name)
        elif field.default is not dataclasses.MISSING:
            value = machine.inputs.take(field.default, place.then(".default"))
        elif field.default_factory is not dataclasses.MISSING:
            value = machine.call(
                machine.inputs.take(field.default_factory, place.then(".default_factory"))
            )
        else:
            continue
        assign(machine, instance, field.name, value)
    if hasattr(cls, "__post_init__"):
        stored = {field.name for field in fields}
        names = [name for name in list(signature.parameters)[1:] if name not in stored]
        passed = [given[n] if n in given else get_attribute(machine, cls, n) for n in names]
        machine.call(get_attribute(machine, instance, "__post_init__"), passed)


def _is_users(cls: type, name: str) -> bool:
    """Whether a method of `cls` is Python code that nothing is known about."""
    definer, member = class_member(cls, name)
    is_python = isinstance(getattr(member, "__func__", member), types.FunctionType)
    return is_python and package_of(definer) not in {*FIXED_PACKAGES, "enum"}


def new_error(machine: Machine, cls: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if not (_is_users(cls, "__init__") or _is_users(cls, "__new__")):
        return cls(*args, **kwargs)

    def make() -> Any:
        error = machine.heap.fresh_object(cls.__new__(cls, *args))
        machine.call(get_attribute(machine, error, "__init__"), args, kwargs)
        # Everything else takes an exception as a real object.
        for name, value in machine.heap.fields.pop(id(error)).items():
            object.__setattr__(error, name, value)
        return error

    # It is made once more when the compiled code raises it.
    if _is_users(cls, "__new__") or not folding.is_harmless(machine, make):
        machine.refuse_if_reached(
            f"making a {cls.__name__} may have effects, which cannot be compiled",
            "Let its `__init__` only set attributes.",
        )
    return make()


def _initializer_form(initialize: Any) -> Any:
    return lambda machine, error, /, *args, **kwargs: initialize(error, *args, **kwargs)


FORMS.update(
    {
        cls.__init__: _initializer_form(cls.__init__)
        for cls in vars(builtins).values()
        if isinstance(cls, type) and issubclass(cls, BaseException)
    }
)


def new_cell(machine: Machine, cls: type, args: Any, kwargs: dict[str, Any]) -> Any:
    if _is_users(cls, "__init__") or _is_users(cls, "__new__"):
        return new_object(machine, cls, args, kwargs)
    if (
        not purity.only_stages(definer := class_member(cls, "__init__")[0])
        and definer is not object
    ):
        folding.refuse_impure(cls)
    return machine.call(built_in_cell, (cls, tuple(args), machine.heap.fresh(dict(kwargs))))


def built_in_cell(cls: type, args: Any, kwargs: dict[str, Any]) -> Any:
    """The runtime, which knows Cells, has the form of this."""
    return cls(*args, **kwargs)


def keep_inside(machine: Machine, made: Any) -> None:
    """A Cell's new weights are only arrays, which would not be Parameters in plain Python."""
    held = machine.heap.reachable([made]).values() if isinstance(made, Versioned) else ()
    if any(isinstance(each, StagedParameter) and each.original is None for each in held):
        raise CompileError(
            f"a {type(made).__name__} with weights that compiled code has made cannot leave it",
            "Make it outside, for example in `__init__`.",
        )


def has_state(value: Any) -> bool:
    """Whether `value` is a Parameter, or a Cell that holds one."""
    if not isinstance(value, Versioned):
        return isinstance(value, StagedParameter)
    return bool(getattr(value, "is_parameter", False) or getattr(value, "get_parameters", list)())


def member_of(machine: Machine, cls: enum.EnumType, args: Any, kwargs: dict[str, Any]) -> Any:
    args, kwargs = folding.as_constant((tuple(args), kwargs), cls)
    is_known = len(args) == 1 and any(args[0] in (x, x.value) for x in cls.__members__.values())  # type: ignore[var-annotated]
    if is_known or not _is_users(cls, "_missing_"):
        return cls(*args, **kwargs)
    found = machine.call(get_attribute(machine, cls, "_missing_"), args, kwargs)
    return machine.without(found, None, ValueError, f"{args[0]!r} is not a valid {cls.__name__}")
