"""The private copies that stand for the caller's lists, dicts and sets, and how they compare."""

from __future__ import annotations

from collections import deque
from typing import Any

from ad_compiler.frontend.state.values import (
    Deque,
    base_of_dict,
    entries_of,
    identical,
)
from ad_compiler.ir.origin import CompileError

# By its class: a view of a new dict that shows these items.
VIEWS: dict[type, Any] = {
    type({}.keys()): lambda keys: dict.fromkeys(keys).keys(),
    type({}.values()): lambda values: dict(enumerate(values)).values(),
    type({}.items()): lambda items: dict(items).items(),
}


def stores_of(value: Any) -> tuple[Any, Any]:
    return value, getattr(value, "__dict__", value)


def has_own_lookup(container: Any) -> bool:
    cls, base = type(container), base_of_dict(container)
    if isinstance(container, dict):
        return cls.__getitem__ is not base.__getitem__ or cls.__iter__ is not base.__iter__
    return cls.__getitem__ is not list.__getitem__


def twin_of(container: Any) -> Any:
    if type(container) is deque:
        return Deque.limited_to(container.maxlen)(container)
    if type(container).__module__ in ("builtins", "collections"):
        return container.copy()
    if has_own_lookup(container) and not isinstance(container, dict):
        raise CompileError(
            f"a {type(container).__name__} looks up its items in a way of its own",
            "Pass a plain list.",
        )
    twin = (dict if isinstance(container, dict) else list).__new__(type(container))
    if isinstance(container, dict):
        for key, value in entries_of(container).items():
            base_of_dict(twin).__setitem__(twin, key, value)
    else:
        list.extend(twin, container)
    object.__setattr__(twin, "__dict__", getattr(container, "__dict__", {}))
    return twin


def contents_of(container: Any) -> Any:
    """What `identical` compares to tell whether a list, a dict or a set has changed."""
    if isinstance(container, set):
        return frozenset(container)
    return tuple(dict.items(container) if isinstance(container, dict) else container)


def same_structure(a: Any, b: Any) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        return same_structure(list(a.items()), list(b.items()))
    if type(a) in VIEWS and type(a) is type(b):
        return same_structure(list(a), list(b))
    if isinstance(a, list | tuple) and type(a) is type(b):
        return len(a) == len(b) and all(map(same_structure, a, b))
    return a == b if isinstance(a, set | slice) else identical(a, b)
