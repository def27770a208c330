"""What a `for` loop gets from each kind of iterable."""

from __future__ import annotations

import collections.abc
import functools
from typing import Any

from ad_compiler.frontend import lists
from ad_compiler.frontend.heap import CONTENTS
from ad_compiler.frontend.loops import MOST_UNROLLED, visit_items
from ad_compiler.frontend.machine import Machine
from ad_compiler.frontend.objects import adopt, special_method
from ad_compiler.frontend.values import Choice, Counted, OneShot, Range, Visit, grown
from ad_compiler.ir.origin import CompileError
from ad_compiler.library import arithmetic
from ad_compiler.library.conversion import arange, asarray
from ad_compiler.library.staging import NeedsConstant, Staged, extent_of, integer, require

# A list of more numbers than this is looped over like an array.
LONGEST_UNROLLED_NUMBERS = 16

_STATIC_ITERABLES: Any = (tuple, dict, str, bytes, set, frozenset, collections.abc.MappingView)

Items = list[Any] | Counted | Visit


def one_shot(machine: Machine, items: Items) -> OneShot:
    return OneShot(items, machine.heap.fresh({"used": False}))


def items_of(machine: Machine, value: Any) -> Items:
    if isinstance(value, OneShot):
        if value.state["used"] is not False:
            raise CompileError(
                "this iterator may already have been used", "Make a list of it, or make it anew."
            )
        machine.heap.set(value.state, "used", True)
        return value.items
    if isinstance(value, range | Range):
        return _counted_range(value)
    if isinstance(value, Staged):
        if not value.ndim:
            raise TypeError("iteration over a number or a 0-d array")
        return Counted(0, value.extents[0], 1, lambda index: value[index])
    if state := grown(value):
        length = extent_of(state.length)

        def item(index: Any) -> Any:
            if grown(value) is not state and grown(value) != state:
                raise NeedsConstant("this list grows while a loop goes through it")
            return lists.item_at(machine, state, index)

        return Counted(0, length, 1, item)
    if isinstance(value, list | tuple) and (table := number_table(value)) is not None:
        return Counted(0, len(value), 1, table)
    if isinstance(value, list):
        return value
    if isinstance(value, _STATIC_ITERABLES):
        return [adopt(machine, item) for item in value]
    if isinstance(value, Choice):
        raise NeedsConstant("what this loop goes through has a type that depends on the data")
    if method := special_method(machine, value, "__iter__"):
        return items_of(machine, machine.call(method))
    if type(value).__module__ in ("itertools", "numpy"):
        return [adopt(machine, item) for item in _limited(value)]
    raise TypeError(f"{type(value).__name__!r} object is not iterable")


def _limited(iterator: Any) -> list[Any]:
    items = [item for item, _ in zip(iterator, range(MOST_UNROLLED + 1), strict=False)]
    if len(items) > MOST_UNROLLED:
        raise CompileError("this iterator is too long to unroll", "Use nested loops over ranges.")
    return items


def number_table(items: Any, shortest: int = LONGEST_UNROLLED_NUMBERS + 1) -> Any:
    """A function that indexes a list of numbers of one type at run time, or None."""

    def signature(item: Any) -> Any:
        if isinstance(item, Staged):
            return None if item.ndim or item.kind > 1 else (item.kind, item.dtype.kind)
        return (0, "f" if type(item) is float else "i") if type(item) in (int, float) else None

    signatures: set[Any] = {signature(item) for item in items} if len(items) >= shortest else {None}
    if None in signatures or len({kind for _, kind in signatures}) > 1:
        return None
    table, is_python = asarray(list(items)), all(kind == 0 for kind, _ in signatures)
    return lambda index: arithmetic.as_python(table[index]) if is_python else table[index]


def _counted_range(bounds: range | Range) -> Counted:
    start, stop, step = map(extent_of, (bounds.start, bounds.stop, bounds.step))
    if isinstance(step, int):
        return Counted(start, stop, step, lambda index: index)
    start, stop, step = integer(start), integer(stop), integer(step)
    require(step != 0, ValueError, "range() arg 3 must not be zero", implicit=False)
    return Counted(0, extent_of(-((start - stop) // step)), 1, lambda index: start + index * step)


def extend(machine: Machine, target: list[Any], source: Any, unroll_up_to: int = 0) -> None:
    items = items_of(machine, source)
    if isinstance(items, Counted) and isinstance(n := items.length, int) and n <= unroll_up_to:
        items = [items.at(position) for position in range(n)]
    if isinstance(items, list) and not grown(target):
        machine.change(target, CONTENTS, (*target, *items))
    else:
        items = list(items) if isinstance(items, list) else items
        visit_items(machine, items, functools.partial(append, machine, target), lambda: False)


def append(machine: Machine, target: list[Any], item: Any) -> None:
    state = grown(target)
    contents = (lists.appended(machine, state, item),) if state else (*target, item)
    machine.change(target, CONTENTS, contents)


def to_list(machine: Machine, source: Any) -> list[Any]:
    """As `list(source)`: the result may be one that grows at run time."""
    result: list[Any] = machine.heap.fresh([])
    if isinstance(source, list | tuple) and not grown(source):
        result += source
    else:
        extend(machine, result, source, LONGEST_UNROLLED_NUMBERS)
    return result


def indexable(machine: Machine, source: Any) -> list[Any] | Counted:
    items = items_of(machine, source)
    if isinstance(items, list | Counted):
        return items
    return indexable(machine, to_list(machine, one_shot(machine, items)))


def unpacked(machine: Machine, source: Any, expected: int | None = None) -> list[Any]:
    """The items of `source`, whose number must be a constant."""
    if isinstance(source, list | tuple) and not grown(source):
        return list(source)
    items = indexable(machine, source)
    if isinstance(items, list):
        return items
    if expected is not None:
        message = f"expected {expected} values to unpack, got {{}}"
        require(
            integer(items.length) == expected, ValueError, message, items.length, implicit=False
        )
    count = integer(items.length).__index__() if expected is None else expected
    if count > 16 * MOST_UNROLLED:
        raise CompileError(f"{count} items are too many to unpack", "Keep them in an array.")
    return [items.at(position) for position in range(count)]


def for_library(machine: Machine, value: Any) -> Any:
    """An argument as the library takes it: arrays, numbers and containers of them."""
    if isinstance(value, Choice):
        raise NeedsConstant(
            "the type of this value depends on the data", "Give it one type on every path."
        )
    if isinstance(value, OneShot):
        value = to_list(machine, value)
    if isinstance(value, Range):
        return value.start + value.step * arange(integer(_counted_range(value).length))
    if grown(value):
        return lists.stacked(machine, value, lambda item: asarray(for_library(machine, item)))
    if type(value) in (list, tuple):
        parts = [for_library(machine, item) for item in value]
        changed = any(new is not old for new, old in zip(parts, value, strict=True))
        return type(value)(parts) if changed else value
    return value
