"""Python's operators and truth, on any mix of constant and run-time values."""

from __future__ import annotations

import dataclasses
import enum
import functools
import operator
from collections import Counter, OrderedDict, defaultdict
from collections.abc import ItemsView, Set
from typing import Any, NoReturn

import numpy as np

from ad_compiler.frontend.control import rehearsal
from ad_compiler.frontend.control.machine import Machine, negated
from ad_compiler.frontend.datamodel import (
    foreign,
    iteration,
    lists,
    number_operators,
    sequences,
    text,
    unboxing,
)
from ad_compiler.frontend.datamodel.attributes import adopt, get_attribute, special_method
from ad_compiler.frontend.datamodel.identity import is_itself, is_same
from ad_compiler.frontend.datamodel.keys import static_key, varies
from ad_compiler.frontend.datamodel.members import is_foreign, is_generated
from ad_compiler.frontend.state import boxes
from ad_compiler.frontend.state.forms import dispatched
from ad_compiler.frontend.state.heap import CONTENTS, EXTERNAL
from ad_compiler.frontend.state.limits import SHORT
from ad_compiler.frontend.state.values import (
    NUMBERS,
    Closure,
    Deque,
    Labelled,
    LongTuple,
    Lookup,
    Model,
    OneShot,
    Range,
    Subarray,
    Text,
    grown,
    identical,
    is_scalar,
    python_type,
    type_name,
)
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import BOOL, COMPLEX128, FLOAT64
from ad_compiler.library import arithmetic, float_errors, indexing, shapes
from ad_compiler.library.promotion import dtype_of
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import Staged, extent_of, integer, kind_of, require

_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
_SEQUENCES = (list, tuple, str)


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
        isinstance(x, Staged | Closure | Deque)
        or id(x) in machine.heap.fields
        or boxes.overrides(x)
        for x in held.values()
    )


@dispatched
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


@dispatched
def length(machine: Machine, value: Any) -> Any:
    if isinstance(value, Staged) and value.ndim:
        return value.shape[0]
    if isinstance(value, Staged | Closure | OneShot):
        raise TypeError(f"object of type {type_name(value)!r} has no len()")
    if grown(value) or isinstance(value, Range):
        return integer(iteration.indexable(machine, value).length)
    method = special_method(machine, value, "__len__")
    return machine.call(method) if method else len(_readable(machine, value))


@dispatched
def unary(machine: Machine, name: str, value: Any) -> Any:
    method = special_method(machine, value, f"__{name}__")
    return machine.call(method) if method else adopt(machine, getattr(operator, name)(value))


def _overloaded(machine: Machine, stem: str, a: Any, b: Any) -> Any:
    """What the operands' own classes make of an operator."""
    turns = [(a, b, stem), (b, a, _MIRRORED.get(stem, f"r{stem}"))]
    if type(a) is not type(b) and isinstance(b, type(a)):
        turns.reverse()
    for own, other, spelling in turns:
        if is_generated(type(own), f"__{spelling}__"):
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


@dispatched
def binary(machine: Machine, name: str, a: Any, b: Any) -> Any:
    """`name` is that of a function in `operator`."""
    if isinstance(a, Subarray) or isinstance(b, Subarray):
        return machine.call(Subarray._binary, (name, a, b))
    if name == "mod" and isinstance(a, str | Text) and boxes.is_subclassed(b):
        return text.percent(machine, a, b)
    if number_operators.applies(name, a, b):
        return number_operators.binary(machine, name.rstrip("_"), a, b)
    if not all(isinstance(x, (Staged, *NUMBERS)) for x in (a, b)):
        a, b = _as_array(machine, a, b), _as_array(machine, b, a)
        for attempt in (_overloaded, _on_objects, foreign.compared, _on_strings, _on_containers):
            if (result := attempt(machine, name.rstrip("_"), a, b)) is not NotImplemented:
                return result
        has_array = any(isinstance(x, Staged | np.generic) and kind_of(x) for x in (a, b))
        if not (has_array or is_constant(machine, (a, b))):
            return foreign.unrelated(machine, name, a, b)
        a, b = iteration.for_library(machine, a), iteration.for_library(machine, b)
    if not any(isinstance(x, Staged) for x in (a, b)):
        return adopt(machine, getattr(operator, name)(a, b))
    stage = functools.partial(_on_staged, machine, name, a, b)
    refuse = functools.partial(foreign.refuse_operator, machine, name, a, b)
    return rehearsal.checked(machine, stage, getattr(operator, name), (a, b), {}, refuse)


def _on_staged(machine: Machine, name: str, a: Any, b: Any) -> Any:
    are_pythons = all(kind_of(x) is Kind.PYTHON for x in (a, b))
    if are_pythons and name == "pow" and COMPLEX128 in (dtype_of(a), dtype_of(b)):
        return float_errors.complex_power(a, b)
    if are_pythons and name == "pow" and FLOAT64 not in (dtype_of(a), dtype_of(b)):
        return _power_of_ints(machine, *(x + 0 if dtype_of(x) == BOOL else x for x in (a, b)))
    if are_pythons and name in float_errors.OPERATORS:
        return float_errors.OPERATORS[name](a, b)
    return adopt(machine, getattr(operator, name)(a, b))


def _as_array(machine: Machine, value: Any, other: Any) -> Any:
    """`value`, or the array that NumPy makes of it when it meets `other`."""
    if not (isinstance(other, Staged) and other.kind in (Kind.SCALAR, Kind.NDARRAY)):
        return value
    has_operators = any(special_method(machine, value, name) for name in ("__add__", "__radd__"))
    offers_array = not has_operators and special_method(machine, value, "__array__")
    return machine.call(np.asarray, (value,)) if isinstance(value, range) or offers_array else value


def _power_of_ints(machine: Machine, a: Any, b: Any) -> Any:
    """An int, unless the exponent is negative."""
    is_whole = machine.facts.compare(">=", extent_of(b))
    return machine.branch(
        b >= 0 if is_whole is None else is_whole,
        lambda: arithmetic.whole_power(a, b),
        lambda: float_errors.power(a, b),
    )


def _cannot_operate(value: Any) -> NoReturn:
    raise CompileError(
        f"the operators of a {type_name(value)} cannot be compiled", "Use an array in its place."
    )


def _on_objects(machine: Machine, name: str, a: Any, b: Any) -> Any:
    objects = [x for x in (a, b) if id(x) in machine.heap.fields and not isinstance(x, dict)]
    if not objects:
        return NotImplemented
    for lookup in (x for x in objects if isinstance(x, Lookup)):
        raise lookup.refusal("an operator on it")
    for model in (x for x in objects if isinstance(x, Model)):
        raise model.refusal(f"the operator `{name}` on")
    if name == "ne" and any(special_method(machine, x, "__eq__") for x in objects):
        return negated(truth(machine, binary(machine, "eq", a, b)))
    is_equality = name in ("eq", "ne")
    if not (is_equality and (a is b or a is None or b is None)):
        for each in objects:
            spellings = ("eq",) if is_equality else (name, _MIRRORED.get(name, f"r{name}"))
            if not callable(each) and any(is_foreign(each, f"__{n}__") for n in spellings):
                _cannot_operate(each)
    if not is_equality:
        return foreign.unrelated(machine, name, a, b)
    if (unequal := foreign.compared(machine, name, a, b)) is not NotImplemented:
        return unequal
    if name == "ne":
        return negated(truth(machine, binary(machine, "eq", a, b)))
    return is_same(machine, a, b)


def _on_strings(machine: Machine, name: str, a: Any, b: Any) -> Any:
    if isinstance(a, str | Text) and name == "mod":
        return text.percent(machine, a, b)
    if not (isinstance(a, str | Text) and isinstance(b, str | Text)):
        return NotImplemented
    if name == "add":
        return text.joined([a, b])
    return getattr(operator, name)(text.constant(a), text.constant(b))


def _container_kind(value: Any) -> type | None:
    if isinstance(value, LongTuple | Deque | Range):
        return python_type(value)
    return next((kind for kind in (list, tuple, dict, range) if isinstance(value, kind)), None)


def _on_containers(machine: Machine, name: str, a: Any, b: Any) -> Any:
    kinds = [_container_kind(x) for x in (a, b)]
    if name == "mul" and isinstance(a, _SEQUENCES) != isinstance(b, _SEQUENCES):
        items, count = (a, b) if isinstance(a, _SEQUENCES) else (b, a)
        return _repeated(machine, items, count) if is_scalar(count) else NotImplemented
    if name in _MIRRORED and isinstance(a, Set) and isinstance(b, Set):
        items = tuple(a), tuple(b)
        if any(isinstance(x, ItemsView) for x in (a, b)) and not is_constant(machine, items):
            return machine.invoke(sequences.compare_as_sets, (name, *items), {})
    if kinds[0] is None or kinds[0] is not kinds[1]:
        return NotImplemented
    if kinds[0] is range:
        is_staged = name in ("eq", "ne") and Range in (type(a), type(b))
        relation = getattr(operator, name, None)
        return (
            machine.invoke(sequences.compare, (relation, a, b), {}) if is_staged else NotImplemented
        )
    if isinstance(a, Counter) and isinstance(b, Counter):  # their operators are their own
        return NotImplemented if is_constant(machine, (a, b)) else _cannot_operate(a)
    if kinds[0] is dict:
        is_ordered = isinstance(a, OrderedDict) and isinstance(b, OrderedDict)
        if name in ("eq", "ne") and (list(a) == list(b) if is_ordered else a.keys() == b.keys()):
            return binary(machine, name, tuple(a.values()), tuple(map(b.get, a)))
        like = b if type(a) is dict else a  # only these two classes have a `|` of their own
        like = like if isinstance(like, OrderedDict | defaultdict) else {}
        return machine.merger().rebuilt(like, {**a, **b}) if name == "or" else NotImplemented
    if name in _MIRRORED and not is_constant(machine, (a, b)):
        if name in ("eq", "ne") and not (grown(a) or grown(b)):
            same = len(a) == len(b) and equal_items(machine, a, b)
            return same if name == "eq" else negated(same)
        return machine.invoke(sequences.compare, (getattr(operator, name), a, b), {})
    if name == "add" and (isinstance(a, list) or isinstance(b, list)):
        iteration.extend(machine, joined := iteration.to_list(machine, a), b)
        return joined if kinds[0] is list else iteration.long_tuple(machine, joined)
    return (*a, *b) if name == "add" else NotImplemented


def _repeated(machine: Machine, items: Any, count: Any) -> Any:
    count = integer(extent_of(count))
    if isinstance(items, LongTuple):
        return iteration.long_tuple(machine, machine.invoke(sequences.repeated, (items, count), {}))
    if isinstance(items, Deque):
        longer = _repeated(machine, iteration.to_list(machine, items), count)
        return machine.call(Deque.stands_for, (longer, items.maxlen))
    is_fixed = not isinstance(items, list) or machine.builder.origin in machine.assumed.fixed_lists
    if is_fixed or not (grown(items) or isinstance(count, Staged) or count > 4 * SHORT):
        return adopt(machine, items * operator.index(count))
    if len(items) == 1 and is_scalar(items[0]):
        return lists.repeated_number(machine, items[0], count)
    return machine.invoke(sequences.repeated, (items, count), {})


def equal_items(machine: Machine, a: Any, b: Any) -> Any:
    pairs = zip(a, b, strict=True)
    flags = (
        is_itself(machine, x, y) or truth(machine, binary(machine, "eq", x, y)) for x, y in pairs
    )
    return functools.reduce(operator.and_, flags, True)


@dispatched
def in_place(machine: Machine, name: str, target: Any, other: Any) -> Any:
    """What `target <name>= other` binds."""
    if isinstance(target, Subarray) or (
        isinstance(other, Subarray) and python_type(target) is np.ndarray
    ):
        return machine.call(Subarray._in_place, (name, target, other))
    if isinstance(target, Staged) and target.kind >= Kind.NDARRAY:
        if isinstance(other, Labelled):  # which would give the variable its labels
            raise CompileError(
                f"an array cannot be updated in place with a {type_name(other)} in compiled code",
                "Take the values first, with `.to_numpy()`.",
            )
        operate = functools.partial(binary, machine, name)
        return indexing.update(operate, target, other, is_elementwise=name != "matmul")
    if isinstance(target, LongTuple):
        return binary(machine, name, target, other)
    if method := special_method(machine, target, f"__i{name.rstrip('_')}__"):
        return machine.call(method, (other,))
    is_array = isinstance(other, Staged) and other.kind >= Kind.NDARRAY
    if isinstance(target, list) and (is_array or isinstance(other, Subarray)):
        return binary(machine, name, target, other)  # Python asks the array first
    if isinstance(target, list) and name == "add":
        machine.call(get_attribute(machine, target, "extend"), (other,))
    elif isinstance(target, dict) and name == "or_" and not isinstance(target, Counter):
        machine.call(dict.update, (target, other))
    elif isinstance(target, list | set):
        machine.change(target, CONTENTS, binary(machine, name, target, other))
    else:
        return binary(machine, name, target, other)
    return target


@dispatched
def contains(machine: Machine, item: Any, container: Any) -> Any:
    if method := special_method(machine, container, "__contains__"):
        return truth(machine, machine.call(method, (item,)))
    if isinstance(container, range | Range) and identical(container.step, 1) and is_scalar(item):
        unboxing.refuse_own_operators(item)
        within = (item >= container.start) & (item < container.stop) & (item // 1 == item)
        return truth(machine, within)
    if isinstance(container, Staged):
        if container.kind <= Kind.SCALAR:
            raise TypeError(f"argument of type {type_name(container)!r} is not iterable")
        equal = binary(machine, "eq", container, item)
        return truth(machine, equal.any() if isinstance(equal, Staged) else equal)
    if isinstance(container, dict | set | frozenset | str | Text | enum.Flag):
        if isinstance(item, Text) or not varies(machine, item):
            with machine.keying(container):
                return static_key(machine, item) in _readable(machine, container)
    elif grown(container) or not isinstance(container, list | tuple):
        return machine.invoke(sequences.contains, (container, item), {})
    flags = (equal_items(machine, [each], [item]) for each in container)
    return functools.reduce(operator.or_, flags, False)
