"""The methods of lists, tuples, dicts, sets and strings."""

from __future__ import annotations

import collections
import string
import types
from collections.abc import Callable, Sequence
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import (
    dynamic_dicts,
    iteration,
    lists,
    operators,
    sequences,
    subscripts,
    text,
)
from ad_compiler.frontend.datamodel.attributes import adopt, get_attribute
from ad_compiler.frontend.datamodel.keys import static_key
from ad_compiler.frontend.datamodel.members import is_overridden
from ad_compiler.frontend.datamodel.operators import is_constant
from ad_compiler.frontend.state.heap import CONTENTS
from ad_compiler.frontend.state.protocols import parsed
from ad_compiler.frontend.state.values import UNBOUND, Lookup, Text, entries_of, grown, identical
from ad_compiler.ir.origin import CompileError

_CONTAINERS = (list, tuple, dict, set, frozenset, str)
# The `copy` of any other dict gives a plain one.
_COPYING = (collections.Counter, collections.OrderedDict, collections.defaultdict)
_OF_NAMED_TUPLES = ("_replace", "_asdict", "_make")
_TAKE_A_KEY = (
    *("get", "pop", "setdefault", "move_to_end", "__contains__", "__delitem__"),
    *("add", "discard", "remove"),
)


def is_container_method(callee: Any) -> bool:
    if _is_from_keys(callee):
        return True
    if isinstance(callee, types.FunctionType):
        return callee.__name__ in _OF_NAMED_TUPLES
    if isinstance(callee, types.MethodDescriptorType | types.WrapperDescriptorType):
        return issubclass(callee.__objclass__, _CONTAINERS)
    is_bound = isinstance(callee, types.BuiltinMethodType | types.MethodWrapperType)
    return is_bound and isinstance(callee.__self__, _CONTAINERS)


def _is_from_keys(callee: Any) -> bool:
    cls = callee.__self__ if isinstance(callee, types.BuiltinMethodType) else None
    return isinstance(cls, type) and issubclass(cls, dict) and callee.__name__ == "fromkeys"


@parsed
def _from_keys(cls: Any, /, iterable: Any, value: Any = None) -> Any:
    made = cls()
    for key in iterable:
        made[key] = value
    return made


def call(machine: Machine, method: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name = method.__name__
    if _is_from_keys(method):
        return machine.invoke(_from_keys, (method.__self__, *args), kwargs)
    if name in _OF_NAMED_TUPLES:
        args = (args[0], iteration.unpacked(machine, args[1])) if name == "_make" else args
        return adopt(machine, method(*args, **kwargs))
    owner, *args = (method.__self__, *args) if hasattr(method, "__self__") else args
    handler = next(found for cls, found in _BY_CLASS.items() if isinstance(owner, cls))
    with machine.keying(owner):
        return iteration.with_known_types(
            machine,
            lambda *keys: handler(machine, owner, name, *keys, *args[len(keys) :], **kwargs),
            *args[: name in _TAKE_A_KEY or isinstance(owner, str)],
        )


def _on_sequence(machine: Machine, items: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    if name == "pop" and (not args or identical(args[0], -1)):
        return lists.pop_last(machine, items)
    if name == "pop" and grown(items) and identical(args[0], 0):
        return lists.pop_first(machine, items)
    if name in _DIRECT:
        return _DIRECT[name](machine, items, *args)
    compares = name in ("index", "count", "remove", "sort")
    if (
        not grown(items)
        and not kwargs
        and is_constant(machine, (*items, *args) if compares else args[:1])
    ):
        changed = list(items)
        result = getattr(changed, name)(*args)
        if name not in ("index", "count"):
            machine.change(items, CONTENTS, changed)
        return result
    if name not in ("index", "count", "remove", "sort", "pop", "insert", "reverse"):
        raise CompileError(f"the method `{name}` cannot be compiled here", "Use an operator.")
    return machine.invoke(getattr(sequences, name), (items, *args), kwargs)


def _on_dict(machine: Machine, owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    if name in ("keys", "values", "items"):
        return getattr(dict, name)(owner)
    if name == "copy":
        is_plain = not isinstance(owner, _COPYING)
        return machine.merger().rebuilt({} if is_plain else owner, entries_of(owner))
    if name == "get" and not is_constant(machine, args[0]):
        found = operators.contains(machine, args[0], owner)
        default = (*args, None)[1]
        return machine.branch(
            found, lambda: subscripts.entry(machine, owner, args[0]), lambda: default
        )
    if name == "__getitem__":
        return subscripts.entry(machine, owner, *args)
    if name == "__setitem__":
        return machine.change(owner, static_key(machine, args[0]), args[1])
    if name in _TAKE_A_KEY and args:
        args = (static_key(machine, args[0]), *args[1:])
    elif name == "update" and args:
        args = (as_dict(machine, args[0]),)
    changed = owner.copy() if type(owner) is collections.OrderedDict else entries_of(owner)
    if not hasattr(changed, name):
        raise CompileError(f"the method `{name}` of a dict cannot be compiled", "Build a new dict.")
    result = getattr(changed, name)(*args, **kwargs)
    for key in (*dict.keys(owner), *changed):
        if changed.get(key, UNBOUND) is not dict.get(owner, key, UNBOUND):
            machine.change(owner, key, changed.get(key, UNBOUND))
    for key, value in changed.items() if name == "move_to_end" else ():
        machine.change(owner, key, UNBOUND)
        machine.change(owner, key, value)
    return result


def _on_set(machine: Machine, owner: Any, name: str, /, *args: Any) -> Any:
    args = tuple(
        static_key(machine, x) if name in _TAKE_A_KEY else as_set(machine, x) for x in args
    )
    changed = owner.copy()
    result = getattr(changed, name)(*args)
    if changed != owner:
        machine.change(owner, CONTENTS, changed)
    return machine.heap.fresh(result) if isinstance(result, set) else result


def _on_string(machine: Machine, owner: str, name: str, /, *args: Any, **kwargs: Any) -> Any:
    if name == "format":
        return text.format_method(machine, owner, *args, **kwargs)
    if name == "format_map":
        (source,) = args
        named = {key: subscripts.get_item(machine, source, key) for key in _names_in(owner)}
        return text.format_method(machine, owner, **named)
    if name == "join":
        return text.joined(iteration.unpacked(machine, *args), owner)
    args = tuple(text.constant(x) if isinstance(x, Text) else x for x in args)
    return adopt(machine, getattr(owner, name)(*args, **kwargs))


def _names_in(template: str) -> list[str]:
    fields = (field for _, field, _, _ in string.Formatter().parse(template) if field)
    return [field.partition(".")[0].partition("[")[0] for field in fields]


def as_dict(machine: Machine, source: Any) -> dict[Any, Any]:
    if isinstance(source, Lookup):
        raise source.refusal("a copy of it with constant keys")
    if isinstance(source, dict) and not is_overridden(source, "__iter__"):
        return entries_of(source)
    if isinstance(source, dict):  # Python then asks its class for the keys and the values
        keys = iteration.unpacked(machine, machine.call(get_attribute(machine, source, "keys")))
        return {static_key(machine, k): subscripts.get_item(machine, source, k) for k in keys}
    pairs = (iteration.unpacked(machine, pair, 2) for pair in iteration.unpacked(machine, source))
    return {static_key(machine, key): value for key, value in pairs}


def as_set(machine: Machine, source: Any) -> set[Any]:
    return {static_key(machine, item) for item in iteration.unpacked(machine, source)}


def new_set(machine: Machine, source: Any = ()) -> Any:
    if dynamic_dicts.is_due(machine):
        return dynamic_dicts.members(machine, source)
    with machine.keying(made := machine.heap.fresh(set())):
        made.update(as_set(machine, source))
    return made


def new_dict(machine: Machine, source: Any = (), /, **named: Any) -> Any:
    return filled_dict(machine, {}, source, named)


def filled_dict(machine: Machine, empty: Any, source: Any, named: dict[str, Any]) -> Any:
    if dynamic_dicts.is_due(machine) and type(empty) is not collections.OrderedDict:
        made = dynamic_dicts.entries(machine, source, getattr(empty, "default_factory", None))
        machine.invoke(dynamic_dicts.Entries.update, (made, named), {})
        return made
    with machine.keying(machine.heap.fresh(empty)):
        empty.update(as_dict(machine, source) | named)
    return empty


_BY_CLASS: dict[Any, Callable[..., Any]] = {
    list | tuple: _on_sequence,
    dict: _on_dict,
    set | frozenset: _on_set,
    str: _on_string,
}
_DIRECT: dict[str, Callable[..., Any]] = {
    "append": lists.append,
    "extend": iteration.extend,
    "copy": iteration.to_list,
    "clear": lambda machine, items: machine.change(items, CONTENTS, ()),
    "__getitem__": subscripts.item_of_sequence,
    "__len__": lambda _, items: lists.length(items),
}
