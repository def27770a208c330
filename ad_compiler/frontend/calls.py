"""What a call does, by the kind of object that is called."""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from ad_compiler.frontend import failures, iteration, lists, methods, sequences
from ad_compiler.frontend.inputs import is_package_object
from ad_compiler.frontend.machine import Machine
from ad_compiler.frontend.objects import (
    FIXED_PACKAGES,
    adopt,
    class_member,
    get_attribute,
    is_generated,
    package_of,
    set_attribute,
    special_method,
    store_attribute,
)
from ad_compiler.frontend.protocols import FORMS, STRUCTURAL, Versioned
from ad_compiler.frontend.values import (
    IMMUTABLE,
    NUMBERS,
    Choice,
    Closure,
    Range,
    Text,
    grown,
    rebuild_tuple,
    type_name,
)
from ad_compiler.ir.nodes import Const
from ad_compiler.ir.origin import CompileError
from ad_compiler.library import numpy as numpy_library
from ad_compiler.library.array import PARSED
from ad_compiler.library.staging import NeedsConstant, Staged, staging

_CONSTANT_TYPES = (
    *NUMBERS,
    *IMMUTABLE,
    *(type, np.finfo, np.iinfo, enum.Enum, types.NoneType),
    *(types.EllipsisType, types.BuiltinFunctionType, np.ufunc),
)
# Calls that look pure to `_evaluate_now`, but read or change the world.
_IMPURE = {
    *("open", "input", "exec", "eval", "compile", "globals", "locals", "vars", "id", "hash"),
    *("breakpoint", "exit", "quit", "help", "seterr", "set_printoptions", "memmap", "fromfile"),
    *("load", "save", "savez", "savez_compressed", "loadtxt", "savetxt", "genfromtxt"),
}

_IMPURE_PACKAGES = frozenset(["random", "os", "logging", "warnings", "time", "tqdm", "numba"])
_PARTIAL_PARTS = ("func", "args", "keywords")
_JOINING = (np.concatenate, np.hstack, np.vstack)
_CACHED = type(functools.cache(len))


def _table_entry(table: Any, callee: Any) -> Any:
    try:
        return table[callee] if isinstance(table, dict) else callee in table
    except (KeyError, TypeError):
        return None


def call(machine: Machine, callee: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if isinstance(callee, Choice):
        return machine.dispatch(lambda option: call(machine, option, args, kwargs), callee)
    if isinstance(callee, Closure):
        return machine.invoke(callee, args, kwargs)
    if isinstance(callee, types.MethodType) and not numpy_library.lookup(callee):
        return call(machine, callee.__func__, (callee.__self__, *args), kwargs)
    if handler := _table_entry(FORMS, callee):
        return handler(machine, *args, **kwargs)
    if isinstance(callee, functools.partial):
        function, first, options = (get_attribute(machine, callee, n) for n in _PARTIAL_PARTS)
        return call(machine, function, (*first, *args), options | kwargs)
    if (inner := _wrapped_function(machine, callee)) is not None:
        return call(machine, inner, args, kwargs)
    if (cls := _dataclass_with(callee, args)) is not None:
        return _fill_dataclass(machine, cls, args, kwargs)
    if isinstance(callee, types.FunctionType) and _is_parsed(callee, args):
        return machine.invoke(callee, args, kwargs)
    if isinstance(callee, type) and _is_users_class(callee):
        return _instantiate(machine, callee, args, kwargs)
    if methods.is_container_method(callee):
        return methods.call(machine, callee, args, kwargs)
    if not isinstance(callee, type) and (method := special_method(machine, callee, "__call__")):
        return call(machine, method, args, kwargs)
    if not callable(callee):
        raise TypeError(f"{type_name(callee)!r} object is not callable")

    def with_known_types(*values: Any) -> Any:
        named = dict(zip(kwargs, values[len(args) :], strict=True))
        return _call_directly(machine, callee, values[: len(args)], named)

    return iteration.with_known_types(machine, with_known_types, *args, *kwargs.values())


def _wrapped_function(machine: Machine, callee: Any) -> Any:
    """What stands behind numba's decorators, whose users have promised that it is the same."""
    if package_of(callee) == "numba" and callee.__name__ == "prange":
        return range
    if package_of(type(callee)) == "numba" and hasattr(callee, "py_func"):
        return machine.inputs.take(callee.py_func, machine.inputs.root(callee).then(".py_func"))
    return None


def _is_parsed(function: types.FunctionType, args: Sequence[Any]) -> bool:
    if not is_package_object(function):
        home = function.__globals__.get("__name__", "").partition(".")[0]
        if home == "functools":  # the comparisons that `total_ordering` adds
            return "_from_" in function.__code__.co_name
        return home not in FIXED_PACKAGES and home not in _IMPURE_PACKAGES
    is_method = bool(args) and function.__code__.co_varnames[:1] == ("self",)
    is_versioned = is_method and isinstance(args[0], Versioned) and function not in STRUCTURAL
    return is_versioned or function in PARSED


def _is_users_class(cls: type) -> bool:
    is_special = issubclass(cls, BaseException | enum.Enum | Versioned)
    return not is_special and (package_of(cls) not in FIXED_PACKAGES or hasattr(cls, "_fields"))


def _call_directly(machine: Machine, callee: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if _table_entry(STRUCTURAL, callee):
        return machine.inputs.call_result(callee, *args, **kwargs)
    if isinstance(callee, type) and issubclass(callee, BaseException):
        return callee(*args, **kwargs)
    if isinstance(callee, type) and issubclass(callee, Versioned):
        return _make_cell(callee, args, kwargs)
    is_own = is_package_object(callee) or package_of(callee) == package_of(Machine)
    implementation = callee if is_own else numpy_library.lookup(callee)
    if (
        any(callee is each for each in _JOINING)
        and args
        and grown(args[0])
        and lists.is_ragged(args[0])
    ):
        return machine.invoke(sequences.joined, (callee, *args), kwargs)
    if isinstance(callee, _CACHED):
        return _cached_result(machine, callee, args, kwargs)
    if isinstance(callee, enum.EnumType):
        return callee(*_as_constant(tuple(args), callee))
    if implementation is None:
        return iteration.drained(machine, _evaluate_now(callee, args, kwargs))
    args = [iteration.for_library(machine, value) for value in args]
    kwargs = {name: iteration.for_library(machine, value) for name, value in kwargs.items()}
    if implementation in PARSED:
        return machine.invoke(implementation, args, kwargs)
    try:
        return adopt(machine, implementation(*args, **kwargs))
    except (TypeError, AttributeError) as error:
        raise failures.vouched(error) from None


def _cached_result(machine: Machine, callee: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """With constant arguments, a function behind `functools.cache` is called by the guards."""
    if not all(
        isinstance(x, (*_CONSTANT_TYPES, tuple)) or _is_integer(x)
        for x in (*args, *kwargs.values())
    ):
        raise CompileError(
            f"`{_spelling(callee)}` keeps a cache, so its arguments must be constants",
            "Call the function without its cache.",
        )
    args, kwargs = _as_constant((tuple(args), kwargs), callee)
    bound = functools.partial(callee, *args, **kwargs)
    with staging(None):
        result = bound()
    source = machine.inputs.root(bound, callee.__name__)._replace(
        key=(callee, repr((args, kwargs)))
    )
    return machine.inputs.take(result, source.then("()"))


def _is_integer(value: Any) -> bool:
    return isinstance(value, Staged) and not value.ndim and value.dtype.kind in "iu"


def _make_cell(cls: type, args: Any, kwargs: dict[str, Any]) -> Any:
    """A Cell without state may be made at compile time."""
    with staging(None):
        cell = cls(*args, **kwargs)
    if getattr(cell, "is_parameter", False) or getattr(cell, "get_parameters", list)():
        raise CompileError(
            f"a {cls.__name__} that is made in compiled code would be new on every call",
            "Make it outside, for example in `__init__`.",
        )
    return cell


def _as_constant(value: Any, callee: Any) -> Any:
    if isinstance(value, _CONSTANT_TYPES):
        return value
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(_as_constant(item, callee) for item in value)
    if isinstance(value, dict):
        return {key: _as_constant(item, callee) for key, item in value.items()}
    if isinstance(value, slice | Range):
        bounds = _as_constant((value.start, value.stop, value.step), callee)
        return (slice if isinstance(value, slice) else range)(*bounds)
    if isinstance(value, Staged) and isinstance(value.operand, Const):
        return value.dtype.type(value.operand.value)
    if _is_integer(value):
        return value.__index__()
    raise (NeedsConstant if isinstance(value, Text) else CompileError)(
        f"`{_spelling(callee)}` cannot be compiled",
        "Write it with the functions that docs/supported.md lists, or call it outside.",
    )


def _spelling(callee: Any) -> str:
    name = getattr(callee, "__qualname__", None) or getattr(callee, "__name__", None)
    if name is None:  # an object that can be called
        return _spelling(type(callee))
    module = getattr(callee, "__module__", None)
    return f"{module}.{name}" if module not in (None, "builtins") else name


def _evaluate_now(callee: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run a pure function of constants at compile time."""
    owner = getattr(callee, "__self__", None)
    is_method = owner is not None and not isinstance(owner, types.ModuleType | type)
    module = getattr(callee, "__module__", None) or type(owner).__module__
    is_random = "random" in module or "stats" in module or "random" in type(owner).__module__
    is_pure = (
        isinstance(owner, _CONSTANT_TYPES) if is_method else package_of(callee) in FIXED_PACKAGES
    )
    if is_random or not is_pure or getattr(callee, "__name__", "") in _IMPURE:
        raise CompileError(
            f"`{_spelling(callee)}` cannot be compiled",
            "Call it outside and pass the result in."
            + (" The random functions of `ops` can be compiled." if is_random else ""),
        )
    before = _as_constant((tuple(args), kwargs), callee)
    given = _as_constant(before, callee)
    with staging(None):
        result = callee(*given[0], **given[1])
    if given != before:  # it has changed a copy of the program's list or dict
        raise CompileError(
            f"`{_spelling(callee)}` changes its argument, which cannot be compiled",
            "Make the change with assignments.",
        )
    return result


def _instantiate(machine: Machine, cls: type, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return _named_tuple(machine, cls, args, kwargs)
    if class_member(cls, "__new__")[0] is not object or package_of(cls) in _IMPURE_PACKAGES:
        raise CompileError(f"a {cls.__name__} cannot be made in compiled code", "Make it outside.")
    instance: Any = machine.heap.fresh_object(object.__new__(cls))
    if class_member(cls, "__init__")[0] is not object or args or kwargs:
        call(machine, get_attribute(machine, instance, "__init__"), args, kwargs)
    return instance


def _named_tuple(machine: Machine, cls: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    items = dict(zip(cls._fields, cls(*args, **kwargs), strict=True))
    for name, default in getattr(cls, "_field_defaults", {}).items():
        if items[name] is default:
            place = machine.inputs.root(cls).then(f"._field_defaults[{name!r}]", name)
            items[name] = machine.inputs.take(default, place)
    return rebuild_tuple(cls, items.values())


def _dataclass_with(initializer: Any, args: Sequence[Any]) -> Any:
    """The dataclass whose generated `__init__` this is, if it is one."""
    if not (args and getattr(initializer, "__name__", "") == "__init__"):
        return None
    owners = (cls for cls in type(args[0]).__mro__ if vars(cls).get("__init__") is initializer)
    return next((cls for cls in owners if is_generated(cls, "__init__")), None)


def _fill_dataclass(machine: Machine, cls: Any, args: Any, kwargs: dict[str, Any]) -> None:
    """What the generated `__init__` does, which has no source."""
    signature, fields = inspect.signature(cls.__init__), dataclasses.fields(cls)
    instance, given = args[0], signature.bind(*args, **kwargs).arguments
    assign = store_attribute if cls.__dataclass_params__.frozen else set_attribute
    for field in fields:
        place = machine.inputs.root(cls).then(f".__dataclass_fields__[{field.name!r}]", field.name)
        if field.name in given:
            value = given[field.name]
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
