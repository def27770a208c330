"""Making an array of a subclass, and taking it apart. It is a plain array and some attributes."""

from __future__ import annotations

import functools
import inspect
import math
import types
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel.attributes import bound_member, get_attribute
from ad_compiler.frontend.datamodel.members import NUMERICAL_PACKAGES, class_member, package_of
from ad_compiler.frontend.state.forms import typed_form
from ad_compiler.frontend.state.protocols import MODELS, form
from ad_compiler.frontend.state.values import (
    UNBOUND,
    AttributeView,
    Choice,
    Subarray,
    grown,
    python_type,
)
from ad_compiler.ir.origin import CompileError
from ad_compiler.tracer.staging import NeedsConstant, Staged, require

_ARRAY = "$array"  # a field that no attribute can be named like
_REMEDY = "Take the plain array first, with `np.asarray`."


class _Bare(np.ndarray):
    """A subclass without code."""


def refuse(use: str, owner: Subarray) -> NoReturn:
    raise NeedsConstant(f"{use} this {owner.stands_for.__name__} cannot be compiled", _REMEDY)


def hook(name: str) -> Callable[[Any], Any]:
    """Register a handler under the name by which the rest of the frontend calls it."""

    def register(handler: Any) -> Any:
        setattr(Subarray, name, form()(handler))
        return handler

    return register


def overrides(owner: Subarray, name: str) -> bool:
    return class_member(owner.stands_for, name)[0] not in (None, np.ndarray, object)


def array_of(machine: Machine, owner: Subarray) -> Staged:
    if not isinstance(array := machine.heap.fields[id(owner)][_ARRAY], Staged):
        refuse("choosing at run time the dtype or the dimensions of", owner)
    return array


def may_be_unset(held: Any) -> bool:
    return isinstance(held, Choice) and any(x is UNBOUND for x in held.options)


def attributes_of(machine: Machine, owner: Subarray) -> AttributeView:
    own = AttributeView(machine.heap.fields[id(owner)])
    del own[_ARRAY]
    if any(map(may_be_unset, own.values())):
        refuse("listing the attributes, which only some paths set, of", owner)
    own.owner = owner
    return own


def parts(value: Any) -> Iterator[Any]:
    """What nested lists and tuples hold."""
    if type(value) in (list, tuple) and not grown(value):
        for item in value:
            yield from parts(item)
    else:
        yield value


def plain(machine: Machine, value: Any) -> Any:
    """With plain arrays in place of those of subclasses."""
    if isinstance(value, Subarray):
        return array_of(machine, value)
    if any(isinstance(x, Subarray) for x in parts(value)):
        items = [plain(machine, item) for item in value]
        return tuple(items) if type(value) is tuple else machine.heap.fresh(items)
    return value


def is_contiguous(machine: Machine, array: Staged) -> Any:
    return get_attribute(machine, get_attribute(machine, array, "flags"), "c_contiguous")


def made(machine: Machine, cls: type, array: Any, source: Any) -> Any:
    """A new object of `cls` with the memory of `array`. `__array_finalize__` gets `source`."""
    if cls is np.ndarray:
        return array
    if not _is_supported(cls):
        raise CompileError(f"a {cls.__name__} cannot be made in compiled code", "Use an ndarray.")
    fields = {_ARRAY: machine.call(np.asarray, (array,))}
    owner = machine.merger().new_object(Subarray.standing_for(cls), fields)
    if overrides(owner, "__array_finalize__"):
        machine.call(bound_member(machine, owner, cls, "__array_finalize__"), (source,))
    return owner


def _is_supported(cls: type) -> bool:
    bases = [base for base in cls.__mro__ if base not in (np.ndarray, object)]
    return not any(
        package_of(base) in NUMERICAL_PACKAGES
        or vars(base).get("__slots__")
        or vars(base).keys() & {"__getattribute__", "__del__"}
        or isinstance(vars(base).get("__new__"), types.BuiltinMethodType)
        for base in bases
    ) and bool(cls.__dictoffset__)


def _fields_of(real: Any) -> dict[str, Any]:
    return {_ARRAY: np.ndarray.view(real, np.ndarray), **vars(real)}


def _model_of(value: Any) -> Any:
    cls: Any = type(value)
    is_subclassed = issubclass(cls, np.ndarray) and cls is not np.ndarray and _is_supported(cls)
    return (Subarray.standing_for(cls), _fields_of) if is_subclassed else None


MODELS.append(_model_of)


@hook("_view")
def view(machine: Machine, source: Any, dtype: Any = None, type: Any = None) -> Any:
    if type is None and inspect.isclass(dtype) and issubclass(dtype, np.ndarray):
        dtype, type = None, dtype
    if dtype is not None and isinstance(source, Subarray):  # NumPy sets it as an attribute
        refuse("a view with a dtype of", source)
    if not issubclass(python_type(source), np.ndarray):
        raise CompileError("only an ndarray can be viewed as a subclass", "Use `np.asarray`.")
    array = machine.call(np.ndarray.view, (plain(machine, source), dtype))
    return made(machine, type or python_type(source), array, source)


@typed_form(np.ndarray.__new__)
def _new(
    machine: Machine, cls: type, /, shape: Any, dtype: Any = float, buffer: Any = None, **rest: Any
) -> Any:
    usual = {"offset": 0, "strides": None, "order": None}
    if any(name not in usual or value is not usual[name] for name, value in rest.items()):
        raise CompileError("an array cannot be made with this layout", "Use slices.")
    if buffer is None:
        return made(machine, cls, machine.call(np.empty, (shape, dtype)), None)
    buffer = plain(machine, buffer)
    if python_type(buffer) is not np.ndarray or buffer.dtype != machine.call(np.dtype, (dtype,)):
        raise CompileError("a buffer must be an array of the same dtype", "Use `astype`.")
    size = math.prod(parts(shape))
    fits = is_contiguous(machine, buffer) & (buffer.size == size)
    require(fits, CompileError, "a buffer must be in C order, and of the array's size")
    return made(machine, cls, machine.call(np.reshape, (buffer, shape)), None)


def _real(cls: type, names: list[str], array: Any, *values: Any) -> Any:
    """The class is set last, since its `__array_finalize__` has had its turn."""
    real = array.view(_Bare)
    vars(real).update(zip(names, values, strict=True))
    real.__class__ = cls
    return real


@hook("_exported")
def _exported(machine: Machine, owner: Subarray) -> tuple[Any, tuple[Any, ...]]:
    try:
        _real(owner.stands_for, [], np.empty(0))
    except TypeError:
        refuse("handing plain Python", owner)
    own = attributes_of(machine, owner)
    maker = functools.partial(_real, owner.stands_for, list(own))
    return maker, (array_of(machine, owner), *own.values())
