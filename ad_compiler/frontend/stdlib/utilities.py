"""`copy`, `dataclasses`, `functools`, `collections` and other tools of the standard library."""

from __future__ import annotations

import collections
import copy
import copyreg
import dataclasses
import functools
import math
import operator
import sys
import types
import typing
from collections.abc import Mapping
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import attributes, folding, identity, iteration, lists, methods
from ad_compiler.frontend.datamodel.assignments import store_attribute
from ad_compiler.frontend.datamodel.members import is_overridden
from ad_compiler.frontend.state import boxes
from ad_compiler.frontend.state.forms import typed_form, written_in_python
from ad_compiler.frontend.state.protocols import form
from ad_compiler.frontend.state.values import Choice, Closure, Model, grown, python_type
from ad_compiler.frontend.state.variants import Variant
from ad_compiler.frontend.stdlib import iterators
from ad_compiler.ir.origin import CompileError
from ad_compiler.library import conversion
from ad_compiler.library import numpy as numpy_library
from ad_compiler.tracer.staging import Staged, extent_of

_PICKLING = ("__getstate__", "__setstate__", "__reduce__", "__reduce_ex__")

form(BaseException.__setattr__)(store_attribute)
form(typing.cast)(lambda _, hint, value: value)


@form(functools.partial)
def _partial(machine: Machine, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return functools.partial(function, *args, **kwargs)


@form(types.SimpleNamespace)
def _namespace(machine: Machine, /, **fields: Any) -> Any:
    return machine.merger().new_object(types.SimpleNamespace, fields)


@written_in_python(functools.wraps)
def _wraps(wrapped: Any) -> Any:
    return lambda wrapper: _named_after(wrapper, wrapped)


@form()
def _named_after(machine: Any, wrapper: Any, wrapped: Any = None) -> Any:
    if isinstance(wrapper, Closure):
        wrapper.wrapped = wrapped
    return wrapper


@written_in_python(functools.cache)
def _cache(function: Any) -> Any:
    results: dict[Any, Any] = {}

    def cached(*args: Any, **kwargs: Any) -> Any:
        key = args, tuple(kwargs.items())
        if key not in results:
            results[key] = function(*args, **kwargs)
        return results[key]

    return cached


@written_in_python(functools.lru_cache)
def _lru_cache(maxsize: Any = 128, typed: bool = False) -> Any:
    return _cache(maxsize) if callable(maxsize) else _cache


@written_in_python(operator.itemgetter)
def _itemgetter(*keys: Any) -> Any:
    return lambda owner: owner[keys[0]] if len(keys) == 1 else tuple([owner[key] for key in keys])


@written_in_python(operator.attrgetter)
def _attrgetter(path: str) -> Any:
    return lambda owner: functools.reduce(getattr, path.split("."), owner)


@form(collections.OrderedDict)
def _ordered_dict(machine: Machine, source: Any = (), /, **named: Any) -> Any:
    return methods.filled_dict(machine, collections.OrderedDict(), source, named)


@form(collections.defaultdict)
def _default_dict(machine: Machine, factory: Any = None, source: Any = (), /, **named: Any) -> Any:
    return methods.filled_dict(machine, collections.defaultdict(factory), source, named)


@typed_form(collections.Counter)
def _counter(machine: Machine, source: Any = None, /, **named: Any) -> Any:
    if source is not None and not issubclass(python_type(source), Mapping):
        source = iteration.unpacked(machine, source)
    return folding.fold(machine, collections.Counter, (source,), named)


@form(dict.fromkeys)
def _from_keys(machine: Machine, keys: Any, value: Any = None) -> Any:
    return methods.new_dict(
        machine, iterators.mapped(machine, lambda key: (key, value), keys, value)
    )


def _pickles_itself(machine: Machine, value: Any) -> bool:
    """Whether `copy` would ask its class how to take it apart and put it together."""
    if isinstance(value, boxes.Box):
        return True
    if type(value) in copyreg.dispatch_table and id(value) in machine.heap.fields:
        return True
    has_parts = isinstance(value, tuple) or id(value) in machine.heap.fields
    return has_parts and any(is_overridden(value, name) for name in _PICKLING)


class _Memo(dict[Any, Any]):
    """What one deep copy has copied: each original and its twin."""

    def shown_by(self, machine: Machine) -> Any:
        return machine.merger().new_object(_ShownMemo, {"_memo": lambda: self})


class _ShownMemo(Model):
    """What `__deepcopy__` is given. It can only be handed on."""

    stands_for = dict


def _copied(machine: Machine, value: Any, memo: dict[Any, Any] | None) -> Any:
    """A shallow copy, or with a memo a deep one."""
    if isinstance(value, Choice | Variant):
        return machine.dispatch(lambda option: _copied(machine, option, copy.copy(memo)), value)
    key = (value.operand, value.kind) if isinstance(value, Staged) else id(value)
    if memo is not None and key in memo:
        identity.tell_views_apart(machine, value)
        return memo[key][1]
    hook = attributes.special_method(machine, value, "__copy__" if memo is None else "__deepcopy__")
    if hook and memo is None:
        return machine.call(hook)
    if hook and isinstance(memo, _Memo):
        twin = machine.call(hook, (memo.shown_by(machine),))
        memo[key] = value, twin
        return twin
    is_object = id(value) in machine.heap.fields
    is_closed = is_object and not callable(value) and machine.attributes(value) is None
    if hook or is_closed or _pickles_itself(machine, value):
        raise CompileError(
            f"this {type(value).__name__} cannot be copied in compiled code", "Copy it outside."
        )

    def part(item: Any) -> Any:
        return item if memo is None else _copied(machine, item, memo)

    if isinstance(value, Staged):
        twin = conversion.copy(value, like=value)
    elif isinstance(value, set):
        twin = machine.heap.fresh(set(value))
    elif grown(value):
        each = iterators.mapped(
            machine, lambda x: x if memo is None else _copied(machine, x, {}), value
        )
        twin = machine.heap.fresh(type(value)(iteration.to_list(machine, each)))
    elif (parts := machine.merger().parts(value)) is not None:
        twin = machine.merger().rebuilt(value, {key: part(item) for key, item in parts.items()})
    else:
        twin = value
    if memo is not None:
        memo[key] = value, twin  # holding `value` keeps its id its own
    return twin


form(copy.copy)(lambda machine, value: _copied(machine, value, None))


@form(copy.deepcopy)
def _deep_copy(machine: Machine, value: Any, memo: Any = None) -> Any:
    if isinstance(memo, _ShownMemo):
        return _copied(machine, value, machine.heap.fields[id(memo)]["_memo"]())
    if memo is not None:
        raise CompileError("compiled code cannot give `deepcopy` a memo", "Leave it out.")
    twin = _copied(machine, value, memo := _Memo())
    machine.inputs.require_separate(original for original, _ in memo.values())
    return twin


def _class_of(value: Any) -> Any:
    return value if isinstance(value, type) else python_type(value)


typed_form(dataclasses.fields)(lambda _, value: dataclasses.fields(_class_of(value)))
typed_form(dataclasses.is_dataclass)(lambda _, value: dataclasses.is_dataclass(_class_of(value)))


@typed_form(dataclasses.replace)
def _replace(machine: Machine, instance: Any, /, **changes: Any) -> Any:
    names = [field.name for field in dataclasses.fields(python_type(instance)) if field.init]
    kept = {n: attributes.get_attribute(machine, instance, n) for n in names if n not in changes}
    return machine.call(type(instance), (), kept | changes)


def _unwrapped(machine: Machine, value: Any, as_dict: bool) -> Any:
    """A deep copy in which each dataclass has become a dict or a tuple."""
    if dataclasses.is_dataclass(value) and id(value) in machine.heap.fields:
        names = (field.name for field in dataclasses.fields(value))
        fields = {
            n: _unwrapped(machine, attributes.get_attribute(machine, value, n), as_dict)
            for n in names
        }
        return machine.heap.fresh(fields) if as_dict else tuple(fields.values())
    if grown(value) or not isinstance(value, list | tuple | dict):
        return _copied(machine, value, {})
    parts = (machine.merger().parts(value) or {}).items()
    return machine.merger().rebuilt(value, {k: _unwrapped(machine, x, as_dict) for k, x in parts})


typed_form(dataclasses.asdict)(functools.partial(_unwrapped, as_dict=True))
typed_form(dataclasses.astuple)(functools.partial(_unwrapped, as_dict=False))


@typed_form(math.factorial)
def _factorial(machine: Machine, n: Any) -> Any:
    """A series' loop is unrolled if its factorials outgrow 64 bits, which constants may."""
    if isinstance(n, Staged) and n.dtype.kind == "i" and lists.follows_loop(machine, n):
        fits_int, fits_float = (
            machine.facts.nonnegative(most - extent_of(n)) for most in (20, 170)
        )
        n = operator.index(n) if fits_float and not fits_int else n
    if not isinstance(n, Staged):
        return math.factorial(n)
    return machine.call(numpy_library.lookup(math.factorial), (n,))


@written_in_python(operator.methodcaller)
def _methodcaller(name: str, /, *args: Any, **kwargs: Any) -> Any:
    return lambda owner: getattr(owner, name)(*args, **kwargs)


@form(sys.exit)
def _exit(machine: Machine, *_: Any) -> None:
    machine.refuse_if_reached("compiled code cannot end the process", "Raise an exception.")
