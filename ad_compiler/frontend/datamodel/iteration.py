"""What a `for` loop gets from each kind of iterable."""

from __future__ import annotations

import collections.abc
import enum
import functools
import itertools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from ad_compiler.frontend.control.loops import visit_items
from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import lists, mixed_lists, unboxing
from ad_compiler.frontend.datamodel.attributes import adopt, special_method
from ad_compiler.frontend.datamodel.members import NUMERICAL_PACKAGES, package_of
from ad_compiler.frontend.state import boxes, variants
from ad_compiler.frontend.state.assumptions import reconsider_with
from ad_compiler.frontend.state.forms import present
from ad_compiler.frontend.state.heap import CONTENTS
from ad_compiler.frontend.state.limits import MOST_UNPACKED, MOST_UNROLLED, SHORT
from ad_compiler.frontend.state.protocols import parsed
from ad_compiler.frontend.state.values import (
    Choice,
    Counted,
    LongTuple,
    Lookup,
    Model,
    OneShot,
    Range,
    StagedParameter,
    Variables,
    Visit,
    grown,
    identical,
    python_type,
    type_name,
)
from ad_compiler.frontend.state.variants import Variant
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.sizes import Extent
from ad_compiler.library.conversion import arange, asarray
from ad_compiler.tracer.staging import NeedsConstant, Staged, extent_of, integer, require

# The length of an iterator that never ends.
ENDLESS = 2**61
END = object()  # for `next` to give after the last item

_CONSTANT_ITERABLES: Any = (dict, str, bytes, set, frozenset, enum.EnumType)
# A library call is compiled once for each combination of types of so many values.
_MOST_DISPATCHED = 3


class _Resized(CompileError):
    def __init__(self, items: list[Any]) -> None:
        super().__init__(
            "this list changes length while `enumerate`, `zip` or the like goes through it",
            "Go through a copy, or use `while` and an index.",
        )
        self.items = items


def one_shot(machine: Machine, items: Counted | Visit, *sources: Any) -> OneShot:
    return OneShot(items, machine.heap.fresh(Variables(used=False, position=0)), sources)


def listed(items: Any) -> Counted:
    return Counted(0, len(items), 1, items.__getitem__, unrolled=True)


def _keeps_position(machine: Machine, iterator: OneShot) -> bool:
    site = machine.heap.sites[id(iterator.state)]
    return isinstance(iterator.items, Counted) and site in machine.assumed.resumed_iterators


def _handed_over(machine: Machine, iterator: OneShot) -> Counted | Visit:
    """Most iterators are used once, and so need no position."""
    if _keeps_position(machine, iterator):
        return items_of(machine, machine.invoke(_remaining, (iterator,), {}))
    if iterator.state["used"] is not False:
        if isinstance(iterator.items, Counted):
            reconsider_with(
                machine.assumed.resumed_iterators, machine.heap.sites_of(iterator.state)
            )
        raise CompileError(
            "a generator cannot be resumed, and this one may already have been used",
            "Make a list of it, or go through it in one `for` loop.",
        )
    machine.heap.set(iterator.state, "used", True)
    return iterator.items


@parsed
def _remaining(iterator: Any) -> Any:
    while True:
        item = next(iterator, END)
        if item is END:
            return
        yield present(item, END, StopIteration)


def advanced(machine: Machine, iterator: OneShot, at_end: Callable[[], Any]) -> Any:
    """The next item of an iterator over a sequence."""
    items, state = iterator.items, iterator.state
    assert isinstance(items, Counted)
    reconsider_with(machine.assumed.resumed_iterators, machine.heap.sites_of(state))

    def step() -> Any:
        machine.heap.set(state, "position", (position := state["position"]) + 1)
        return items.at(position)

    def overrun() -> Any:
        if items.overrun:
            machine.heap.set(state, "position", (position := state["position"]) + 1)
            items.overrun(position)
        return at_end()

    return machine.branch(state["position"] < integer(items.length), step, overrun)


def items_of(machine: Machine, value: Any) -> Counted | Visit:
    if isinstance(value, OneShot):
        return _handed_over(machine, value)
    if isinstance(value, range | Range):
        return _counted_range(value)
    if isinstance(value, Staged):
        if not value.ndim:
            raise TypeError(f"{type_name(value)!r} object is not iterable")
        return Counted(0, value.extents[0], 1, lambda index: value[index])
    if isinstance(value, Choice):
        return functools.partial(visit, machine, value)
    if not isinstance(value, type) and (method := special_method(machine, value, "__iter__")):
        if (iterator := machine.call(method)) is value:
            raise CompileError(
                f"a loop cannot go through this {type(value).__name__} by calling `__next__`",
                "Write `__iter__` as a generator.",
            )
        return items_of(machine, iterator)
    if isinstance(value, list | tuple):
        return _counted_sequence(machine, value)
    if isinstance(value, collections.abc.MappingView):
        return _counted_view(value)
    if isinstance(value, np.ndarray):
        return listed([adopt(machine, item) for item in value])
    if isinstance(value, _CONSTANT_ITERABLES):
        return listed(list(value))
    if special_method(machine, value, "__getitem__") and special_method(machine, value, "__len__"):
        return items_of(machine, machine.invoke(_by_index, (value,), {}))
    if hasattr(python_type(value), "__iter__") or special_method(machine, value, "__getitem__"):
        raise CompileError(
            f"compiled code cannot go through this {type_name(value)}",
            "Make a list or an array of it outside.",
        )
    raise TypeError(f"{type_name(value)!r} object is not iterable")


def _counted_sequence(machine: Machine, items: Any) -> Counted:
    count = lists.length(items)

    def item(index: Any) -> Any:
        if not identical(lists.length(items), count):
            raise _Resized(items)
        return lists.item_at(machine, items, index)

    unrolled = not (grown(items) or lists.is_table(machine, items))
    return Counted(0, extent_of(count), 1, item, unrolled)


def _counted_view(view: Any) -> Counted:
    """The keys, values or items of a dict, each read when its turn comes."""
    count = len(view)

    def item(position: int) -> Any:
        if len(view) != count:
            raise RuntimeError("dictionary changed size during iteration")
        return next(itertools.islice(view, position, None))

    return Counted(0, count, 1, item, unrolled=True)


def drained(machine: Machine, value: Any) -> Any:
    """As `adopt`, but an iterator of Python's own is run to its end, as it cannot be undone."""
    if type(value) is tuple:
        return tuple(drained(machine, part) for part in value)
    if not isinstance(value, collections.abc.Iterator) or isinstance(value, np.broadcast):
        return adopt(machine, value)
    items = [drained(machine, item) for item in itertools.islice(value, MOST_UNROLLED + 1)]
    if len(items) > MOST_UNROLLED:
        raise CompileError("this iterator is too long to unroll", "Use nested loops over ranges.")
    return one_shot(machine, items_of(machine, machine.heap.fresh(items)), items)


def _require_countable(start: Extent, stop: Extent, step: int) -> None:
    """Raise OverflowError where counting the items would wrap, by doing so in checked integers."""
    _ = integer(stop) - integer(start) + (step - (1 if step > 0 else -1))


def _counted_range(bounds: range | Range) -> Counted:
    start, stop, step = map(extent_of, (bounds.start, bounds.stop, bounds.step))
    if isinstance(step, int):
        if (start, step) != (0, 1):
            _require_countable(start, stop, step)
        return Counted(start, stop, step, lambda index: index)
    start, stop, step = integer(start), integer(stop), integer(step)
    require(step != 0, ValueError, "range() arg 3 must not be zero", implicit=False)
    return Counted(0, extent_of(-((start - stop) // step)), 1, lambda index: start + index * step)


def visit(machine: Machine, source: Any, body: Any, stopped: Any, **hints: Any) -> None:
    """Call `body` with each item of any iterable until `stopped()`."""
    if isinstance(source, Choice):
        return machine.dispatch(lambda each: visit(machine, each, body, stopped, **hints), source)
    if not isinstance(source, list):
        return visit_items(machine, items_of(machine, source), body, stopped, **hints)
    count = lists.length(source)
    try:
        with machine.transaction():
            visit_items(machine, items_of(machine, source), body, stopped, **hints)
            if not identical(lists.length(source), count) and stopped() is not True:
                raise _Resized(source)
    except _Resized as error:
        if error.items is not source:
            raise
        visit(machine, machine.invoke(_by_index, (source,), {}), body, stopped)


@parsed
def _by_index(items: Any) -> Any:
    position = 0
    while position < len(items):
        yield items[position]
        position += 1


def extend(machine: Machine, target: list[Any], source: Any, unroll_up_to: int = 0) -> None:
    if isinstance(source, list | tuple) and not grown(source) and not grown(target):
        return machine.change(target, CONTENTS, (*target, *source))
    items = items_of(machine, to_list(machine, source) if source is target else source)
    if isinstance(items, Counted) and isinstance(n := items.length, int) and n <= unroll_up_to:
        items = items.renumbered(unrolled=True)
    visit_items(machine, items, functools.partial(lists.append, machine, target), lambda: False)


def to_list(machine: Machine, source: Any) -> list[Any]:
    """As `list(source)`: the result may be one whose items exist at run time."""
    result: list[Any] = machine.heap.fresh([])
    extend(machine, result, source, SHORT)
    return result


def to_tuple(machine: Machine, source: Any = ()) -> Any:
    if isinstance(source, list | tuple) and not grown(source):
        return tuple(source)
    items = indexable(machine, source)
    if machine.facts.example(items.length) is None:
        return long_tuple(machine, one_shot(machine, items, source))
    return tuple(_one_by_one(machine, items, None))


def long_tuple(machine: Machine, source: Any) -> Any:
    items = to_list(machine, source)
    return machine.heap.fresh(LongTuple(items)) if grown(items) else tuple(items)


def indexable(machine: Machine, source: Any) -> Counted:
    """The items of `source`. Those of a generator are all made at once."""
    items = items_of(machine, source)
    if isinstance(items, Counted):
        return items
    return indexable(machine, to_list(machine, one_shot(machine, items)))


def unpacked(machine: Machine, source: Any, expected: int | None = None) -> list[Any]:
    """The items of `source`, whose number must be a constant."""
    if isinstance(source, list | tuple) and not grown(source):
        return list(source)
    return _one_by_one(machine, indexable(machine, source), expected)


def _one_by_one(machine: Machine, items: Counted, expected: int | None) -> list[Any]:
    if expected is not None:
        message = f"expected {expected} values to unpack, got {{}}"
        is_right = integer(items.length) == expected
        require(is_right, ValueError, message, items.length, implicit=False)
    if (count := machine.facts.pin(items.length) if expected is None else expected) is None:
        raise NeedsConstant(
            "a tuple or a call needs a fixed number of items, but this number depends on the data",
            "Keep the items in a list or an array.",
        )
    if count > MOST_UNPACKED:
        raise CompileError(f"{count} items are too many to unpack", "Keep them in an array.")
    taken = [items.at(position) for position in range(count)]
    if items.overrun:
        items.overrun(count)
    return taken


# These need no converting, and are the same on every path.
_PLAIN = frozenset([Staged, StagedParameter, bool, int, float, str, type(None)])


def for_library(machine: Machine, value: Any, dtype: Any = None) -> Any:
    """An argument as the library takes it: arrays, numbers and containers of them.

    `dtype` is for the variants in it.
    """
    if type(value) in _PLAIN:
        return value
    if isinstance(value, Choice) and len(possible := machine.narrowing.possible(value)) == 1:
        value = value.options[possible[0]]
    if isinstance(value, Choice):
        message = "a value that is None on some paths is needed as an array or a number"
        value = machine.without(value, None, CompileError, message)
    if isinstance(value, Choice) and all(isinstance(x, enum.IntEnum) for x in value.options):
        value = machine.dispatch(int, value)
    if isinstance(value, Choice):
        raise NeedsConstant(
            "the type of this value depends on the data", "Give it one type on every path."
        )
    if isinstance(value, Variant) and dtype is not None:
        return Staged(variants.converted(value, dtype), value.kind)
    if boxes.is_subclassed(value):
        return unboxing.for_numpy(machine, value)
    if isinstance(value, Lookup):
        raise value.refusal("this use of it")
    # An object that was made while compiling, such as a `poly1d` of constants, has no fields here.
    if id(value) in machine.heap.fields or _is_numerical_object(value):
        value = _offered(machine, value)
    if isinstance(value, OneShot):
        value = to_list(machine, value)
    if isinstance(value, Range):
        return value.start + value.step * arange(integer(_counted_range(value).length))
    if dtype is None and isinstance(value, list) and (cases := mixed_lists.variant_cases(value)):
        dtype = np.result_type(*(case.dtype for case in cases))
    element = getattr(state.element, "type", list) if (state := grown(value)) else list
    if issubclass(element, Model) and not issubclass(element, boxes.Box):
        return value
    if grown(value):
        return lists.stacked(
            machine, value, lambda item: asarray(for_library(machine, item, dtype))
        )
    if type(value) is tuple or isinstance(value, list):
        parts = [for_library(machine, item, dtype) for item in value]
        changed = any(new is not old for new, old in zip(parts, value, strict=True))
        return type(value)(parts) if changed else value
    return value


def _is_numerical_object(value: Any) -> bool:
    offer = getattr(type(value), "__array__", None)
    return isinstance(offer, types.FunctionType) and package_of(type(value)) in NUMERICAL_PACKAGES


def _offered(machine: Machine, value: Any) -> Any:
    """The array or the integer that a user's object offers in its own place."""
    if method := special_method(machine, value, "__array__"):
        return machine.call(method)
    return as_index(machine, value)


def as_index(machine: Machine, value: Any) -> Any:
    """`value`, or the integer that its `__index__` gives."""
    method = special_method(machine, value, "__index__")
    return machine.call(method) if method else value


def with_known_types(machine: Machine, function: Callable[..., Any], *values: Any) -> Any:
    """As `machine.dispatch`, but a few of the items of tuples and lists may be a `Choice` too."""

    def replaced(value: Any, choose: Callable[[Any], Any]) -> Any:
        if type(value) in (tuple, list) and not grown(value):
            parts = [replaced(item, choose) for item in value]
            is_same = all(new is old for new, old in zip(parts, value, strict=True))
            return value if is_same else type(value)(parts)
        if type(value) is slice:
            bounds = value.start, value.stop, value.step
            return slice(*(choose(x) if isinstance(x, Choice) else x for x in bounds))
        return choose(value) if isinstance(value, Choice | Variant) else value

    def attempt(*values: Any) -> Any:
        found: dict[int, Any] = {}
        replaced(values, lambda each: found.setdefault(id(each), each))
        choices = [each for each in found.values() if isinstance(each, Choice)]
        varying = list(found.values()) if len(found) <= _MOST_DISPATCHED else choices

        def with_options(*options: Any) -> Any:
            known = dict(zip(map(id, varying), options, strict=True))
            return attempt(*replaced(values, lambda each: known.get(id(each), each)))

        if 0 < len(varying) <= _MOST_DISPATCHED:
            return machine.dispatch(with_options, *varying)
        for k, items in enumerate(values):
            if (grown(items) or type(items) in (list, tuple)) and mixed_lists.variant_cases(items):
                return mixed_lists.with_dtype(
                    machine,
                    items,
                    lambda dtype, k=k: attempt(  # type: ignore[misc]
                        *values[:k], for_library(machine, values[k], dtype), *values[k + 1 :]
                    ),
                )
        return function(*values)

    is_known = _PLAIN.issuperset(map(type, values))
    return function(*values) if is_known else machine.dispatch(attempt, *values)
