"""Noticing, at little cost for a call, the changes that no object reports.

Stable guards run when the epoch advances. A class does not advance it, nor does a write that goes
round `__setattr__`. So each call also compares a digest of the classes and the `Versioned` objects
with that of the last time that the stable guards held.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from ad_compiler.frontend.state.protocols import Versioned
from ad_compiler.frontend.state.values import TENSOR_CLASSES

_PACKAGE = __name__.partition(".")[0]
_IMMUTABLE_TYPE = 1 << 8
_WORD = ctypes.sizeof(ctypes.c_void_p)
_VERSION_OFFSET = 48 * _WORD  # of `tp_version_tag` in a class
_TYPE_OFFSET = object.__basicsize__ - _WORD  # of `ob_type` in any object


class Watchlist:
    """The classes and the `Versioned` objects that one specialisation has looked into."""

    def __init__(self, constant: Callable[[Any], str], require: Callable[..., None]) -> None:
        self._constant, self._require = constant, require
        self._classes: dict[int, _Outline] = {}
        self._objects: dict[int, Any] = {}
        self._trees: set[int] = set()

    def add_class(self, cls: type) -> None:
        is_plumbing = _is_own(cls) and not issubclass(cls, Versioned)
        if not (cls.__flags__ & _IMMUTABLE_TYPE or is_plumbing or id(cls) in self._classes):
            self._classes[id(cls)] = outline = _Outline(cls)
            self._require(f"{self._constant(outline)}.holds()", True)

    def covers(self, cls: Any, name: str, value: Any) -> bool:
        """Whether `cls.name` can cease to be `value` only by a change to the class."""
        return id(cls) in self._classes and any(
            vars(base).get(name, self) is value for base in cls.__mro__
        )

    def add_object(self, owner: Versioned) -> None:
        if id(owner) not in self._objects:
            self._objects[id(owner)] = owner
            self.add_class(type(owner))
            self._require(f"type({self._constant(owner)}) is {self._constant(type(owner))}", True)

    def add_tree(self, value: Any) -> None:
        """All that a `structural` method of `value` can read."""
        if isinstance(value, Versioned) and id(value) not in self._trees:
            self._trees.add(id(value))
            self.add_object(value)
            self.add_tree(tuple(vars(value).values()))
        for item in value if isinstance(value, tuple) else ():
            self.add_tree(item)

    def settled(self) -> Watched:
        """What a launcher keeps. It must not keep the example arguments alive."""
        return Watched(self._classes, self._objects)


class Watched:
    def __init__(self, classes: dict[int, _Outline], objects: dict[int, Any]) -> None:
        self._classes, self._objects = classes, objects

    def __bool__(self) -> bool:
        return bool(self._classes)

    def snapshot(self, digest: Callable[[bytes], int]) -> tuple[bytes, int | None, Any]:
        """A table for `digest`, its digest now, and the objects whose addresses that relies on.

        The table has two counts, the addresses of some words, and those of some objects.
        """
        versions = [outline.version() for outline in self._classes.values()]
        words = [address + _VERSION_OFFSET for address in self._classes]
        words += [address + _TYPE_OFFSET for address in self._objects]
        count = 2 + len(words) + len(self._objects)
        table = struct.pack(f"{count}q", len(words), len(self._objects), *words, *self._objects)
        # Data is guarded on each call, and may be too large to keep alive.
        values = [value for owner in self._objects.values() for value in [*vars(owner).values()]]
        data = {list, dict, np.ndarray, TENSOR_CLASSES.get(False)}
        kept = [value for value in values if type(value) not in data]
        return table, digest(table) if all(versions) else None, kept


def digest_in_python(table: bytes) -> int:
    """For the back end that needs no machine code. The native runtime has a faster one."""
    word_count, _, *addresses = memoryview(table).cast("q")
    words = [ctypes.c_int64.from_address(address).value for address in addresses[:word_count]]
    for address in addresses[word_count:]:
        fields = vars(ctypes.cast(address, ctypes.py_object).value)
        words += len(fields), *map(id, list(fields)), *map(id, list(fields.values()))
    return hash(struct.pack(f"{len(words)}q", *words))


def _is_own(cls: type) -> bool:
    return str(cls.__module__).partition(".")[0] == _PACKAGE


class _Outline:
    """Which names a class and its bases define, and which of them are code.

    The values of a user's other attributes are guarded where they are read, and may vary.
    """

    def __init__(self, cls: type) -> None:
        self._cls, self._word = cls, _version_word(cls)
        self._checked, self._members = self.version(), self._found()

    def version(self) -> int:
        """Zero if the class has none, so that the guards run on every call."""
        if not self._word.value:
            type.__getattribute__(self._cls, "__init__")  # a lookup gives it a new one
        return self._word.value * _HAS_VERSIONS

    def holds(self) -> bool:
        if not (version := self.version()) or version != self._checked:
            found = self._found()
            if found.keys() != self._members.keys() or any(
                member is not self._members[key] for key, member in found.items()
            ):
                return False
            self._checked = version
        return True

    def _found(self) -> dict[Any, Any]:
        found: dict[Any, Any] = dict(enumerate(self._cls.__mro__))
        for k, base in enumerate(self._cls.__mro__):
            for name, member in () if base.__flags__ & _IMMUTABLE_TYPE else [*vars(base).items()]:
                is_code = callable(member) or hasattr(type(member), "__get__")
                if is_code or name not in _ADDED_BY_PYTHON:
                    found[k, name] = member if is_code or _is_own(base) else None
        return found


# These appear when a class is first copied or inspected.
_ADDED_BY_PYTHON = (
    "__slotnames__",
    "__annotations__",
    "__annotations_cache__",
    "__annotate_func__",
)


def _version_word(cls: type) -> ctypes.c_uint:
    """CPython clears this number whenever the class or a base changes, and never reuses it."""
    return ctypes.c_uint.from_address(id(cls) + _VERSION_OFFSET)


def _versions_work() -> bool:
    base: Any = type("Base", (), {})
    word = _version_word(derived := type("Derived", (base,), {}))
    type.__getattribute__(derived, "__init__")
    before, base.added = word.value, None
    return before != 0 == word.value


_HAS_VERSIONS = _versions_work()
