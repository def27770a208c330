"""Python's operators, subscripts and truth, on any mix of constant and run-time values."""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ad_compiler.frontend import iteration, lists, text
from ad_compiler.frontend.heap import CONTENTS
from ad_compiler.frontend.machine import Machine, negated
from ad_compiler.frontend.objects import adopt, special_method
from ad_compiler.frontend.values import (
    NUMBERS,
    Choice,
    Counted,
    Range,
    StagedParameter,
    Text,
    grown,
)
from ad_compiler.ir import sizes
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
    return truth(machine, machine.call(method)) if method else bool(value)


@_dispatched
def length(machine: Machine, value: Any) -> Any:
    if isinstance(value, Staged) and value.ndim:
        return value.shape[0]
    if grown(value) or isinstance(value, Range):
        return integer(iteration.indexable(machine, value).length)  # type: ignore[union-attr]
    method = special_method(machine, value, "__len__")
    return machine.call(method) if method else len(value)


@_dispatched
def unary(machine: Machine, name: str, value: Any) -> Any:
    method = special_method(machine, value, f"__{name}__")
    return machine.call(method) if method else adopt(machine, getattr(operator, name)(value))


@_dispatched
def binary(machine: Machine, name: str, a: Any, b: Any) -> Any:
    """`name` is that of a function in `operator`."""
    stem = name.rstrip("_")
    for own, other, spelling in ((a, b, stem), (b, a, _MIRRORED.get(stem, f"r{stem}"))):
        method = None if isinstance(own, Text) else special_method(machine, own, f"__{spelling}__")
        if method and (result := machine.call(method, (other,))) is not NotImplemented:
            return result
    if (
        isinstance(a, str | Text)
        and (name == "mod" or isinstance(b, str | Text))
        and name in text.OPERATORS
    ):
        return text.OPERATORS[name](a, b)
    if name == "add" and isinstance(a, list) and isinstance(b, list):
        iteration.extend(machine, joined := iteration.to_list(machine, a), b)
        return joined
    if name == "mul" and isinstance(a, _SEQUENCES) != isinstance(b, _SEQUENCES):
        items, count = (a, b) if isinstance(a, _SEQUENCES) else (b, a)
        if _is_number(count) and not grown(items):
            return adopt(machine, items * operator.index(count))
    if name in ("eq", "ne") and isinstance(a, list | tuple) and type(a) is type(b):
        same = _equal_items(machine, a, b)
        return same if name == "eq" else negated(same)
    for number, other in ((a, b), (b, a)):
        if (
            isinstance(number, Staged)
            and number.kind is Kind.PYTHON
            and isinstance(other, _SEQUENCES)
        ):
            number = number.dtype.type(0).item()
            return getattr(operator, name)(number, other)  # False for ==, else Python's TypeError
    a, b = iteration.for_library(machine, a), iteration.for_library(machine, b)
    if name == "truediv" and isinstance(a, NUMBERS) and type(b) is float and b == 0:
        return (np.float64(a) / b).item()  # as at run time
    return adopt(machine, getattr(operator, name)(a, b))


def _equal_items(machine: Machine, a: Any, b: Any) -> Any:
    a, b = iteration.unpacked(machine, a), iteration.unpacked(machine, b)
    pairs = zip(a, b, strict=False)
    flags = (x is y or truth(machine, binary(machine, "eq", x, y)) for x, y in pairs)
    return len(a) == len(b) and functools.reduce(operator.and_, flags, True)


@_dispatched
def in_place(machine: Machine, name: str, target: Any, other: Any) -> Any:
    """What `target <name>= other` binds."""
    if isinstance(target, Staged) and target.kind >= Kind.NDARRAY:
        return indexing.update(functools.partial(binary, machine, name), target, other)
    if isinstance(target, list) and name == "add":
        iteration.extend(machine, target, other)
        return target
    if isinstance(target, list | dict | set):
        raise CompileError(f"this in-place operator on a {type(target).__name__} is not supported")
    method = special_method(machine, target, f"__i{name.rstrip('_')}__")
    return machine.call(method, (other,)) if method else binary(machine, name, target, other)


@_dispatched
def is_same(machine: Machine, a: Any, b: Any) -> Any:
    if a is b or not (isinstance(a, Staged) or isinstance(b, Staged)):
        return a is b
    if isinstance(a, StagedParameter) and isinstance(b, StagedParameter):
        if a.original is not None and b.original is not None:
            return a.original is b.original
    elif not (isinstance(a, Staged) and isinstance(b, Staged)):
        flag, other = (a, b) if isinstance(a, Staged) else (b, a)
        is_bool = flag.kind is Kind.PYTHON and flag.dtype == BOOL
        return is_bool and isinstance(other, bool) and flag == other
    raise CompileError(
        "`is` cannot compare two run-time values", "Compare with ==, or pass a flag."
    )


@_dispatched
def contains(machine: Machine, item: Any, container: Any) -> Any:
    if method := special_method(machine, container, "__contains__"):
        return truth(machine, machine.call(method, (item,)))
    if isinstance(container, range | Range) and container.step == 1 and _is_number(item):
        within = (item >= container.start) & (item < container.stop) & (item // 1 == item)
        return truth(machine, within)
    if isinstance(container, Staged) or grown(container):
        return truth(machine, (iteration.for_library(machine, container) == item).any())
    if not isinstance(container, list | tuple) and not isinstance(item, Staged):
        return static_key(item) in container
    flags = (
        each is item or truth(machine, binary(machine, "eq", each, item))
        for each in iteration.unpacked(machine, container)
    )
    return functools.reduce(operator.or_, flags, False)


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


def _follows_loop(machine: Machine, index: Staged) -> bool:
    """Whether unrolling would make `index` a constant that differs in every iteration."""
    extent = extent_of(index)
    atoms = [atom for monomial, _ in sizes.terms_of(extent) for atom in monomial]
    return all(atom in machine.facts.bounds or atom in machine.facts.examples for atom in atoms)


def _item_of_sequence(machine: Machine, items: Any, key: Any) -> Any:
    if isinstance(key, Staged) and machine.facts.example(extent_of(key)) is None:
        if table := iteration.number_table(items, shortest=1):
            return table(key)
        if items and not _follows_loop(machine, key):
            tag = _checked_position(key, len(items))
            return machine.dispatch(lambda item: item, Choice(tag, tuple(items)))
    return adopt(machine, items[static_key(key)])


def _checked_position(key: Staged, count: int) -> Any:
    index = integer(extent_of(key))
    require(
        (index >= -count) & (index < count), IndexError, "list index out of range", implicit=False
    )
    return index % count


@_dispatched
def get_item(machine: Machine, container: Any, key: Any) -> Any:
    if isinstance(container, Staged):
        if container.kind is Kind.PYTHON:
            raise TypeError("a number is not subscriptable")
        return adopt(machine, container[iteration.for_library(machine, key)])
    if method := special_method(machine, container, "__getitem__"):
        return machine.call(method, (key,))
    if grown(container) or isinstance(container, Range):
        return _item_of_counted(machine, container, key)
    if isinstance(container, list | tuple | range):
        return _item_of_sequence(machine, container, key)
    if isinstance(container, dict):
        key = static_key(key)
        if isinstance(container, collections.defaultdict) and key not in container:
            machine.change(container, key, machine.call(container.default_factory))
        return container[key]
    return machine.call(container.__getitem__, (key,))


def _item_of_counted(machine: Machine, container: Any, key: Any) -> Any:
    if (state := grown(container)) and not isinstance(key, slice):
        return lists.item_at(machine, state, key)
    items = iteration.indexable(machine, container)
    assert isinstance(items, Counted)
    if not isinstance(key, slice):
        return items.at(integer(indexing.position_in(key, 0, items.length).position))
    start, count, step = indexing.span_in(key, items.length)
    part = Counted(0, count, 1, lambda k: items.at(integer(start + extent_of(k) * step)))
    return iteration.to_list(machine, iteration.one_shot(machine, part))


def set_item(machine: Machine, container: Any, key: Any, value: Any) -> None:
    machine.dispatch(lambda owner, place: _set_item(machine, owner, place, value), container, key)


def _set_item(machine: Machine, container: Any, key: Any, value: Any) -> None:
    if isinstance(container, Staged):
        key = iteration.for_library(machine, key)
        machine.dispatch(
            lambda v: container.__setitem__(key, iteration.for_library(machine, v)), value
        )
    elif method := special_method(machine, container, "__setitem__"):
        machine.call(method, (key, value))
    elif isinstance(container, dict):
        machine.change(container, static_key(key), value)
    elif grown(container):
        raise NeedsConstant(
            "an item of a list that grows at run time cannot be replaced", "Use an array."
        )
    elif isinstance(container, list):
        items = list(container)
        if (
            isinstance(key, Staged)
            and not _follows_loop(machine, key)
            and _all_numbers(value, *items)
        ):
            position = _checked_position(key, len(items))
            items = [_either(position == k, value, old) for k, old in enumerate(items)]
        else:
            is_slice = isinstance(key, slice)
            items[static_key(key)] = iteration.unpacked(machine, value) if is_slice else value
        machine.change(container, CONTENTS, tuple(items))
    else:
        raise TypeError(f"{type(container).__name__!r} object does not support item assignment")


def _all_numbers(*values: Any) -> bool:
    return all(map(_is_number, values))


def _either(flag: Any, a: Any, b: Any) -> Any:
    if not isinstance(flag, Staged):
        return a if flag else b
    chosen = arithmetic.where(flag, a, b)
    return chosen if max(kind_of(a), kind_of(b)) > Kind.PYTHON else arithmetic.as_python(chosen)
