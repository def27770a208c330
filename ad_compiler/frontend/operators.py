"""Python's operators, subscripts and truth, on any mix of constant and run-time values."""

from __future__ import annotations

import collections
import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ad_compiler.frontend import iteration, lists, sequences, text
from ad_compiler.frontend.assumptions import reconsider_with
from ad_compiler.frontend.heap import CONTENTS, EXTERNAL
from ad_compiler.frontend.limits import SHORT
from ad_compiler.frontend.machine import Machine, negated
from ad_compiler.frontend.objects import adopt, get_attribute, is_generated, special_method
from ad_compiler.frontend.protocols import form
from ad_compiler.frontend.values import (
    NUMBERS,
    Choice,
    Closure,
    Counted,
    Range,
    Text,
    grown,
    identical,
    type_name,
)
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import BOOL
from ad_compiler.library import arithmetic, indexing, shapes
from ad_compiler.library.array import Kind
from ad_compiler.library.staging import NeedsConstant, Staged, extent_of, integer, kind_of, require

_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
_SEQUENCES = (list, tuple, str)


def _dispatched(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def run(machine: Machine, *values: Any) -> Any:
        return machine.dispatch(functools.partial(function, machine), *values)

    return run


def _is_number(value: Any) -> bool:
    return isinstance(value, NUMBERS) or (isinstance(value, Staged) and value.kind <= Kind.SCALAR)


def _readable(machine: Machine, value: Any) -> Any:
    """`value`, unless it is a collection from outside whose content no guard covers."""
    is_guarded = isinstance(value, list | dict | set) or machine.heap.birth(value) != EXTERNAL
    if not is_guarded and hasattr(type(value), "__len__"):
        raise CompileError(
            f"compiled code cannot look into this {type(value).__name__}",
            "Make a list or an array of it outside.",
        )
    return text.constant(value) if isinstance(value, Text) else value


def is_constant(machine: Machine, value: Any) -> bool:
    """Whether Python's own operations can be applied to `value` and all that it holds."""
    held = machine.heap.reachable([value])
    return not any(
        isinstance(x, Staged | Closure) or id(x) in machine.heap.fields for x in held.values()
    )


@form()
def present(machine: Any, value: Any, absent: Any, error: Any = None, message: Any = "") -> Any:
    """For parsed code: `value`, which must not be `absent`."""
    return machine.without(value, absent, error, message)


@_dispatched
def truth(machine: Machine, value: Any) -> Any:
    """A bool, or a staged one."""
    if isinstance(value, Staged):
        if value.ndim:
            message = "the truth value of an array with {} elements is ambiguous"
            require(value.size == 1, ValueError, message, value.size, implicit=False)
            value = shapes.reshape(value, ())
        flag = value if value.dtype == BOOL else value != 0
        return arithmetic.as_python(flag) if isinstance(flag, Staged) else flag
    if grown(value) or isinstance(value, Range):
        return length(machine, value) > 0
    method = special_method(machine, value, "__bool__") or special_method(machine, value, "__len__")
    return truth(machine, machine.call(method)) if method else bool(_readable(machine, value))


@_dispatched
def length(machine: Machine, value: Any) -> Any:
    if isinstance(value, Staged) and value.ndim:
        return value.shape[0]
    if isinstance(value, Staged):
        raise TypeError(f"object of type {type_name(value)!r} has no len()")
    if grown(value) or isinstance(value, Range):
        return integer(iteration.indexable(machine, value).length)
    method = special_method(machine, value, "__len__")
    return machine.call(method) if method else len(_readable(machine, value))


@_dispatched
def unary(machine: Machine, name: str, value: Any) -> Any:
    method = special_method(machine, value, f"__{name}__")
    return machine.call(method) if method else adopt(machine, getattr(operator, name)(value))


def _overloaded(machine: Machine, stem: str, a: Any, b: Any) -> Any:
    """What the operands' own classes make of an operator."""
    turns = [(a, b, stem), (b, a, _MIRRORED.get(stem, f"r{stem}"))]
    if type(a) is not type(b) and isinstance(b, type(a)):
        turns.reverse()
    for own, other, spelling in turns:
        if is_generated(own, f"__{spelling}__"):
            if type(own) is type(other):
                return binary(machine, spelling, *(_compared(machine, x) for x in (own, other)))
            continue
        method = special_method(machine, own, f"__{spelling}__")
        if method and (result := machine.call(method, (other,))) is not NotImplemented:
            return result
    return NotImplemented


def _compared(machine: Machine, record: Any) -> tuple[Any, ...]:
    fields = (field for field in dataclasses.fields(record) if field.compare)
    return tuple(get_attribute(machine, record, field.name) for field in fields)


@_dispatched
def binary(machine: Machine, name: str, a: Any, b: Any) -> Any:
    """`name` is that of a function in `operator`."""
    if not all(isinstance(x, (Staged, *NUMBERS)) for x in (a, b)):
        for attempt in (_overloaded, _on_objects, _on_strings, _on_containers):
            if (result := attempt(machine, name.rstrip("_"), a, b)) is not NotImplemented:
                return result
        is_numpys = any(isinstance(x, Staged | np.generic) and kind_of(x) for x in (a, b))
        if not (is_numpys or is_constant(machine, (a, b))):
            return _on_unrelated(name, a, b)
        a, b = iteration.for_library(machine, a), iteration.for_library(machine, b)
    if name == "truediv" and isinstance(a, NUMBERS) and type(b) is float and b == 0:
        return (np.float64(a) / b).item()  # as at run time
    return adopt(machine, getattr(operator, name)(a, b))


def _on_unrelated(name: str, a: Any, b: Any) -> bool:
    if name in ("eq", "ne"):
        return (a is b) == (name == "eq")
    raise TypeError(f"unsupported operand types for {name}: {type_name(a)!r} and {type_name(b)!r}")


def _on_objects(machine: Machine, name: str, a: Any, b: Any) -> Any:
    objects = [x for x in (a, b) if id(x) in machine.heap.fields and not isinstance(x, dict)]
    if not objects:
        return NotImplemented
    if name == "ne":
        return negated(truth(machine, binary(machine, "eq", a, b)))
    if any(machine.attributes(x) is None and hasattr(type(x), f"__r{name}__") for x in objects):
        raise CompileError(
            f"the operators of a {type(objects[0]).__name__} cannot be compiled",
            "Make an array of it outside.",
        )
    return is_same(machine, a, b) if name == "eq" else _on_unrelated(name, a, b)


def _on_strings(machine: Machine, name: str, a: Any, b: Any) -> Any:
    if isinstance(a, str | Text) and name == "mod":
        return text.percent(machine, a, b)
    if not (isinstance(a, str | Text) and isinstance(b, str | Text)):
        return NotImplemented
    if name == "add":
        return text.joined([a, b])
    return getattr(operator, name)(text.constant(a), text.constant(b))


def _on_containers(machine: Machine, name: str, a: Any, b: Any) -> Any:
    kinds = [next((k for k in (list, tuple, dict) if isinstance(x, k)), None) for x in (a, b)]
    if name == "mul" and isinstance(a, _SEQUENCES) != isinstance(b, _SEQUENCES):
        items, count = (a, b) if isinstance(a, _SEQUENCES) else (b, a)
        return _repeated(machine, items, count) if _is_number(count) else NotImplemented
    if kinds[0] is None or kinds[0] is not kinds[1]:
        return NotImplemented
    if kinds[0] is dict:
        if name in ("eq", "ne") and a.keys() == b.keys():
            return binary(machine, name, tuple(a.values()), tuple(map(b.get, a)))
        return machine.merger().rebuilt(a, {**a, **b}) if name == "or" else NotImplemented
    if name in _MIRRORED and not is_constant(machine, (a, b)):
        if name in ("eq", "ne") and not (grown(a) or grown(b)):
            same = len(a) == len(b) and _equal_items(machine, a, b)
            return same if name == "eq" else negated(same)
        return machine.invoke(sequences.compare, (getattr(operator, name), a, b), {})
    if name == "add" and kinds[0] is list:
        iteration.extend(machine, joined := iteration.to_list(machine, a), b)
        return joined
    return (*a, *b) if name == "add" else NotImplemented


def _repeated(machine: Machine, items: Any, count: Any) -> Any:
    count = integer(extent_of(count))
    is_fixed = not isinstance(items, list) or machine.builder.origin in machine.assumed.fixed_lists
    if is_fixed or not (grown(items) or isinstance(count, Staged) or count > 4 * SHORT):
        return adopt(machine, items * operator.index(count))
    if len(items) == 1 and _is_number(items[0]):
        return lists.repeated_number(machine, items[0], count)
    return machine.invoke(sequences.repeated, (items, count), {})


def _equal_items(machine: Machine, a: Any, b: Any) -> Any:
    pairs = zip(a, b, strict=True)
    flags = (x is y or truth(machine, binary(machine, "eq", x, y)) for x, y in pairs)
    return functools.reduce(operator.and_, flags, True)


@_dispatched
def in_place(machine: Machine, name: str, target: Any, other: Any) -> Any:
    """What `target <name>= other` binds."""
    if isinstance(target, Staged) and target.kind >= Kind.NDARRAY:
        return indexing.update(functools.partial(binary, machine, name), target, other)
    if method := special_method(machine, target, f"__i{name.rstrip('_')}__"):
        return machine.call(method, (other,))
    if isinstance(target, list) and name == "add":
        machine.call(get_attribute(machine, target, "extend"), (other,))
    elif isinstance(target, dict) and name == "or_":
        machine.call(dict.update, (target, other))
    elif isinstance(target, list | set):
        machine.change(target, CONTENTS, binary(machine, name, target, other))
    else:
        return binary(machine, name, target, other)
    return target


def is_same(machine: Machine, a: Any, b: Any) -> Any:
    if isinstance(a, Choice) and (b is None or type(b) is object):
        found = [k for k in machine.narrowing.possible(a) if a.options[k] is b]
        return bool(found) and a.tag == found[0]
    return _is_same(machine, a, b)


@_dispatched
def _is_same(machine: Machine, a: Any, b: Any) -> Any:
    if a is b:
        return True
    if not (isinstance(a, Staged) or isinstance(b, Staged)):
        if id(b) not in machine.heap.relatives(a):
            return False
        reconsider_with(machine.assumed.distinct, machine.heap.sites_of(a))
    elif not (isinstance(a, Staged) and isinstance(b, Staged)):
        flag, other = (a, b) if isinstance(a, Staged) else (b, a)
        is_bool = flag.kind is Kind.PYTHON and flag.dtype == BOOL
        return is_bool and isinstance(other, bool) and flag == other
    elif all(getattr(x, "original", None) is not None for x in (a, b)):
        return a.original is b.original
    raise CompileError(
        "whether these are one object is known only at run time, so `is` cannot compare them",
        "Compare with ==, or keep a flag.",
    )


@_dispatched
def contains(machine: Machine, item: Any, container: Any) -> Any:
    if method := special_method(machine, container, "__contains__"):
        return truth(machine, machine.call(method, (item,)))
    if isinstance(container, range | Range) and identical(container.step, 1) and _is_number(item):
        within = (item >= container.start) & (item < container.stop) & (item // 1 == item)
        return truth(machine, within)
    if isinstance(container, Staged):
        return truth(machine, (container == iteration.for_library(machine, item)).any())
    if isinstance(container, dict | set | frozenset | str | Text):
        if isinstance(item, Text) or not _varies(machine, item):
            return static_key(item) in _readable(machine, container)
    elif grown(container) or not isinstance(container, list | tuple):
        return machine.invoke(sequences.contains, (container, item), {})
    flags = (_equal_items(machine, [each], [item]) for each in container)
    return functools.reduce(operator.or_, flags, False)


def _varies(machine: Machine, key: Any) -> bool:
    """Whether a key has run-time parts that unrolling would not make constants."""
    if isinstance(key, tuple):
        return any(_varies(machine, part) for part in key)
    if not isinstance(key, Staged):
        return isinstance(key, Choice)
    return key.dtype.kind not in "iu" or not lists.follows_loop(machine, key)


def static_key(key: Any) -> Any:
    """A key of a dict or a set, which must be a constant."""
    if isinstance(key, tuple):
        return tuple(map(static_key, key))
    if isinstance(key, slice):
        return slice(*map(static_key, (key.start, key.stop, key.step)))
    if isinstance(key, Text):
        return text.constant(key)
    if isinstance(key, Staged | Choice):
        if isinstance(key, Choice) or key.ndim or key.dtype.kind == "f":
            raise NeedsConstant("this key is known only at run time", "Use a string or an int.")
        return bool(key) if key.dtype == BOOL else operator.index(key)
    return key


def _key_among(machine: Machine, entries: dict[Any, Any], key: Any, error: Any, cause: str) -> Any:
    """A constant key, or a `Choice` of those in `entries`."""
    if not _varies(machine, key):
        return static_key(key)
    if not entries:
        raise NeedsConstant(_NEW_KEY, "Use a list or an array.")
    position: Any = -1
    for k, each in enumerate(entries):
        position = arithmetic.where(_equal_items(machine, [each], [key]), k, position)
    require(position >= 0, error, cause, implicit=False)
    return Choice(arithmetic.as_python(position), tuple(entries))


_NEW_KEY = "a dict cannot be given a key that is known only at run time"


def entry(machine: Machine, entries: dict[Any, Any], key: Any) -> Any:
    makes_entries = isinstance(entries, collections.defaultdict)

    def value(key: Any) -> Any:
        if makes_entries and key not in entries:
            machine.change(entries, key, machine.call(entries.default_factory))  # type: ignore[attr-defined]
        if key not in entries and not isinstance(entries, collections.Counter):
            raise KeyError(key)
        return dict.get(entries, key, 0)

    failure = (
        (CompileError, _NEW_KEY)
        if hasattr(type(entries), "__missing__")
        else (KeyError, "no such key")
    )
    return machine.dispatch(value, _key_among(machine, entries, key, *failure))


def get_item(machine: Machine, container: Any, key: Any) -> Any:
    return machine.dispatch(
        lambda owner: iteration.with_known_types(
            machine, functools.partial(_get_item, machine, owner), key
        ),
        container,
    )


def _get_item(machine: Machine, container: Any, key: Any) -> Any:
    if isinstance(container, Staged):
        if container.kind is Kind.PYTHON:
            raise TypeError(f"{type_name(container)!r} object is not subscriptable")
        return adopt(machine, container[_array_key(machine, key)])
    if method := special_method(machine, container, "__getitem__"):
        return machine.call(method, (key,))
    if isinstance(container, list | tuple | str | range | Range):
        return item_of_sequence(machine, container, key)
    if isinstance(container, dict):
        return entry(machine, container, key)
    if isinstance(container, type):
        return container[static_key(key)]  # type: ignore[index]
    if not hasattr(container, "__getitem__"):
        raise TypeError(f"{type_name(container)!r} object is not subscriptable")
    return machine.call(container.__getitem__, (key,))


def _array_key(machine: Machine, key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(_array_key(machine, part) for part in key)
    if isinstance(key, slice):
        return slice(*(iteration.for_library(machine, x) for x in (key.start, key.stop, key.step)))
    return iteration.for_library(machine, key)


def _position(key: Any) -> Any:
    is_flag = isinstance(key, Staged) and key.kind is Kind.PYTHON and key.dtype == BOOL
    return integer(extent_of(key + 0 if is_flag else key))


def _is_constant_slice(machine: Machine, key: slice, items: Any) -> bool:
    """Whether slicing `items` should be left to Python."""
    bounds = [x for x in (key.start, key.stop, key.step) if isinstance(x, Staged)]
    if grown(items) or isinstance(items, Range):
        return False
    is_unrolled = len(items) <= SHORT and all(lists.follows_loop(machine, x) for x in bounds)
    return not bounds or isinstance(items, tuple | str) or is_unrolled


def item_of_sequence(machine: Machine, items: Any, key: Any) -> Any:
    if not isinstance(key, slice):
        if not isinstance(items, range | Range):
            return lists.item_at(machine, items, _position(key))
        numbers = iteration.indexable(machine, items)
        message = "range object index out of range"
        return numbers.at(
            integer(lists.checked_position(machine, key, integer(numbers.length), message))
        )
    if _is_constant_slice(machine, key, items):
        part = items[static_key(key)]
        return machine.heap.fresh(part) if isinstance(part, list) else part
    start, count, step = map(integer, indexing.span_in(key, extent_of(length(machine, items))))
    if isinstance(items, range | Range):
        first, stride = items.start + start * items.step, step * items.step
        return machine.call(range, (first, first + count * stride, stride))
    part = Counted(
        0, extent_of(count), 1, lambda k: lists.item_at(machine, items, start + k * step)
    )
    return iteration.to_list(machine, iteration.one_shot(machine, part))


def set_item(machine: Machine, container: Any, key: Any, value: Any) -> None:
    machine.dispatch(
        lambda owner: iteration.with_known_types(
            machine, lambda k: _set_item(machine, owner, k, value), key
        ),
        container,
    )


def _set_item(machine: Machine, container: Any, key: Any, value: Any) -> None:
    if isinstance(container, Staged):
        key = _array_key(machine, key)
        iteration.with_known_types(
            machine, lambda v: container.__setitem__(key, iteration.for_library(machine, v)), value
        )
    elif method := special_method(machine, container, "__setitem__"):
        machine.call(method, (key, value))
    elif isinstance(container, dict):
        key = _key_among(machine, container, key, CompileError, _NEW_KEY)
        machine.dispatch(lambda known: machine.change(container, known, value), key)
    elif not isinstance(container, list):
        raise TypeError(f"{type_name(container)!r} object does not support item assignment")
    elif not isinstance(key, slice):
        lists.replace_item(machine, container, _position(key), value)
    elif key.start is key.stop is key.step is None:
        machine.change(container, CONTENTS, iteration.to_list(machine, value))
    else:
        changed = machine.invoke(sequences.with_slice, (container, key, value), {})
        machine.change(container, CONTENTS, iteration.to_list(machine, changed))


@_dispatched
def delete_item(machine: Machine, container: Any, key: Any) -> None:
    if method := special_method(machine, container, "__delitem__"):
        machine.call(method, (key,))
    elif isinstance(container, list) and isinstance(key, slice) and key.step is None:
        set_item(machine, container, key, ())
    elif isinstance(container, list) and not isinstance(key, slice):
        machine.call(list.pop, (container, key))
    elif isinstance(container, list | dict):
        machine.call(container.__delitem__, (key,))
    else:
        raise TypeError(f"{type_name(container)!r} object does not support item deletion")
