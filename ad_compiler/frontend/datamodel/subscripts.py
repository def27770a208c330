"""Reading, writing and deleting the items of arrays, sequences, dicts and objects."""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable
from typing import Any

from ad_compiler.frontend.control import rehearsal
from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import iteration, lists, sequences, text
from ad_compiler.frontend.datamodel.attributes import adopt, hook_of_class, special_method
from ad_compiler.frontend.datamodel.keys import static_key, varies
from ad_compiler.frontend.datamodel.operators import equal_items, length
from ad_compiler.frontend.state.forms import dispatched
from ad_compiler.frontend.state.heap import CONTENTS
from ad_compiler.frontend.state.limits import SHORT
from ad_compiler.frontend.state.values import (
    Choice,
    Counted,
    LongTuple,
    Range,
    Text,
    grown,
    type_name,
)
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import BOOL
from ad_compiler.library import arithmetic, indexing
from ad_compiler.library.barriers import marked
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import NeedsConstant, Staged, extent_of, integer, require

_NEW_KEY = "a dict cannot be given a key that is known only at run time"


def _key_among(machine: Machine, entries: dict[Any, Any], key: Any, error: Any, cause: str) -> Any:
    """A constant key, or a `Choice` of those in `entries`."""
    if not varies(machine, key):
        return static_key(machine, key)
    if not dict.keys(entries):
        raise NeedsConstant(_NEW_KEY, "Use a list or an array.")
    position: Any = -1
    for k, each in enumerate(dict.keys(entries)):
        position = arithmetic.where(equal_items(machine, [each], [key]), k, position)
    require(position >= 0, error, cause, implicit=False)
    return Choice(arithmetic.as_python(position), tuple(dict.keys(entries)))


def entry(machine: Machine, entries: dict[Any, Any], key: Any) -> Any:
    makes_entries = isinstance(entries, collections.defaultdict)

    def value(key: Any) -> Any:
        if key not in dict.keys(entries) and (
            own := special_method(machine, entries, "__missing__")
        ):
            return machine.call(own, (key,))
        if makes_entries and key not in dict.keys(entries):
            machine.change(entries, key, machine.call(entries.default_factory))  # type: ignore[attr-defined]
        if key not in dict.keys(entries) and not isinstance(entries, collections.Counter):
            raise KeyError(key)
        return dict.get(entries, key, 0)

    failure = (
        (CompileError, _NEW_KEY)
        if hasattr(type(entries), "__missing__")
        else (KeyError, "no such key")
    )
    return machine.dispatch(value, _key_among(machine, entries, key, *failure))


def _with_known_key(machine: Machine, access: Callable[..., Any], container: Any, key: Any) -> Any:
    def on_owner(owner: Any) -> Any:
        own = _without_none(machine, key) if isinstance(owner, Staged) else key
        return iteration.with_known_types(machine, functools.partial(access, machine, owner), own)

    return machine.dispatch(on_owner, container)


def _without_none(machine: Machine, key: Any) -> Any:
    """A position that is None on some paths has not been found yet. It asks for no new axis."""
    if type(key) is tuple:
        return tuple(_without_none(machine, part) for part in key)
    if not isinstance(key, Choice) or len(machine.narrowing.possible(key)) == 1:
        return key
    return machine.without(
        key,
        None,
        CompileError,
        "this index is None here, and a position on other paths\nTest it with `if`.",
    )


def _one_key(machine: Machine, key: Choice) -> Any:
    """Objects that are equal find the same entry, so a lookup needs no branch between them."""
    if not all(id(x) in machine.heap.fields for x in key.options):
        return key
    first, *others = (static_key(machine, x) for x in key.options)
    return first if all(x in {first} for x in others) else key


def get_item(machine: Machine, container: Any, key: Any) -> Any:
    if type(container) is dict and isinstance(key, Choice):
        key = _one_key(machine, key)
    return _with_known_key(machine, _get_item, container, key)


def _get_item(machine: Machine, container: Any, key: Any) -> Any:
    if isinstance(container, Staged):
        if container.kind is Kind.PYTHON:
            raise TypeError(f"{type_name(container)!r} object is not subscriptable")
        return adopt(
            machine, _on_array(machine, operator.getitem, container, _array_key(machine, key))
        )
    if isinstance(container, Text):
        container = text.constant(container)
    if method := special_method(machine, container, "__getitem__"):
        return machine.call(method, (key,))
    if isinstance(container, list | tuple | str | range | Range):
        return item_of_sequence(machine, container, key)
    if isinstance(container, dict):
        with machine.keying(container):
            return entry(machine, container, key)
    if isinstance(container, type):
        if hook := hook_of_class(machine, container, "__getitem__"):
            return machine.call(hook, (key,))
        return container[static_key(machine, key)]  # type: ignore[index]
    if not hasattr(container, "__getitem__"):
        raise TypeError(f"{type_name(container)!r} object is not subscriptable")
    return machine.call(container.__getitem__, (key,))


def _on_array(machine: Machine, access: Callable[..., Any], *args: Any) -> Any:
    def refuse(error: Exception) -> None:
        machine.refuse_if_reached(
            f"this subscript cannot be compiled ({error})", "Use integers, slices and arrays."
        )

    return rehearsal.checked(machine, functools.partial(access, *args), access, args, {}, refuse)


def _array_key(machine: Machine, key: Any) -> Any:
    if isinstance(key, LongTuple):
        key = tuple(iteration.unpacked(machine, key))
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
    key = iteration.as_index(machine, key)
    if not isinstance(key, slice):
        if not isinstance(items, range | Range):
            return lists.item_at(machine, items, _position(key))
        numbers = iteration.indexable(machine, items)
        message = "range object index out of range"
        return numbers.at(
            integer(lists.checked_position(machine, key, integer(numbers.length), message))
        )
    if _is_constant_slice(machine, key, items):
        part = items[static_key(machine, key)]
        return machine.heap.fresh(part) if isinstance(part, list) else part
    start, count, step = map(integer, indexing.span_in(key, extent_of(length(machine, items))))
    if isinstance(items, range | Range):
        first, stride = items.start + start * items.step, step * items.step
        return machine.call(range, (first, first + count * stride, stride))
    part = Counted(
        0, extent_of(count), 1, lambda k: lists.item_at(machine, items, start + k * step)
    )
    collect = iteration.long_tuple if isinstance(items, LongTuple) else iteration.to_list
    return collect(machine, iteration.one_shot(machine, part))


def set_item(machine: Machine, container: Any, key: Any, value: Any) -> None:
    _with_known_key(machine, functools.partial(_set_item, value=value), container, key)


def _set_item(machine: Machine, container: Any, key: Any, value: Any) -> None:
    if isinstance(container, Staged):
        key = _array_key(machine, key)

        def store(item: Any) -> None:
            item = iteration.for_library(machine, item)
            is_tensor = container.kind is Kind.TENSOR
            item = item if is_tensor else marked(item, "an assignment to an ndarray")
            _on_array(machine, operator.setitem, container, key, item)

        iteration.with_known_types(machine, store, value)
    elif method := special_method(machine, container, "__setitem__"):
        machine.call(method, (key, value))
    elif isinstance(container, dict):
        with machine.keying(container):
            key = _key_among(machine, container, key, CompileError, _NEW_KEY)
        machine.dispatch(lambda known: machine.change(container, known, value), key)
    elif not isinstance(container, list) and hasattr(type(container), "__setitem__"):
        machine.call(container.__setitem__, (key, value))
    elif not isinstance(container, list) or isinstance(container, LongTuple):
        raise TypeError(f"{type_name(container)!r} object does not support item assignment")
    elif not isinstance(key, slice):
        lists.replace_item(machine, container, _position(iteration.as_index(machine, key)), value)
    elif key.start is key.stop is key.step is None:
        machine.change(container, CONTENTS, iteration.to_list(machine, value))
    else:
        changed = machine.invoke(sequences.with_slice, (container, key, value), {})
        machine.change(container, CONTENTS, iteration.to_list(machine, changed))


@dispatched
def delete_item(machine: Machine, container: Any, key: Any) -> None:
    if method := special_method(machine, container, "__delitem__"):
        machine.call(method, (key,))
    elif isinstance(container, list) and isinstance(key, slice) and key.step is None:
        if grown(container) and not isinstance(container, LongTuple):
            machine.invoke(sequences.delete_slice, (container, key), {})
        else:
            set_item(machine, container, key, ())
    elif isinstance(container, list) and not isinstance(key, slice):
        machine.call(list.pop, (container, key))
    elif hasattr(type(container), "__delitem__"):
        machine.call(container.__delitem__, (key,))
    else:
        raise TypeError(f"{type_name(container)!r} object does not support item deletion")
