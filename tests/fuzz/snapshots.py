"""All that a caller can see after a call, as facts that two runs can be compared by."""

from __future__ import annotations

import collections
import io
import itertools
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import ad_compiler as ad

# The key is an aspect and a place, such as ("identity", "result[2]"). A "value" is an array of
# floats, which may differ by rounding. Other facts must be equal.
Facts = dict[tuple[str, str], Any]
MODULE = "generated"


def _is_record(thing: Any) -> bool:
    is_own = type(thing).__module__ == MODULE and not isinstance(thing, ad.nn.Cell)
    return is_own or isinstance(thing, types.SimpleNamespace)


def _is_mutable(thing: Any) -> bool:
    return isinstance(thing, list | dict | collections.deque | np.ndarray) or _is_record(thing)


def _children(thing: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(thing, list | tuple | collections.deque):
        yield from ((f"[{k}]", item) for k, item in enumerate(thing))
    elif isinstance(thing, dict):
        yield from ((f"[{key!r}]", item) for key, item in thing.items())
    elif _is_record(thing):
        names = getattr(thing, "__slots__", None) or vars(thing)
        yield from ((f".{name}", getattr(thing, name)) for name in names)


def _contents(thing: Any) -> Iterator[tuple[str, Any]]:
    yield "type", type(thing).__name__
    if isinstance(thing, np.ndarray | np.generic | float | ad.Tensor):
        array = np.array(thing.asnumpy() if isinstance(thing, ad.Tensor) else thing)
        yield "dtype", array.dtype.name
        yield "shape", array.shape
        yield ("value", array) if array.dtype.kind in "fc" else ("content", array.tobytes())
    elif isinstance(thing, complex):
        yield "value", np.array(thing)
    elif isinstance(thing, int | str | bytearray | itertools.count):
        yield "content", repr(thing)
    elif isinstance(thing, io.StringIO):
        yield "content", thing.getvalue()
    else:
        yield "shape", [key for key, _ in _children(thing)]


def files(folder: Path) -> Facts:
    # A MATLAB file begins with the time.
    return {
        ("file", path.name): path.read_bytes()[128 * (path.suffix == ".mat") :]
        for path in folder.iterdir()
    }


class Watch:
    """Names the objects that exist before a call, so that they are known wherever they turn up."""

    def __init__(self, roots: dict[str, Any]) -> None:
        self.held: dict[int, tuple[str, Any]] = {}
        for place, thing in roots.items():
            self._hold(place, thing)

    def _hold(self, place: str, thing: Any) -> None:
        if id(thing) not in self.held:
            if _is_mutable(thing):
                self.held[id(thing)] = place, thing
            for key, child in _children(thing):
                self._hold(place + key, child)

    def facts(self, roots: dict[str, Any]) -> Facts:
        facts: Facts = {}
        known = dict(self.held)
        arrays = [(place, a) for place, a in known.values() if isinstance(a, np.ndarray)]

        def describe(place: str, thing: Any) -> None:
            facts.update(((aspect, place), fact) for aspect, fact in _contents(thing))
            for key, child in _children(thing):
                refer(place + key, child)

        def refer(place: str, thing: Any) -> None:
            is_known = id(thing) in known
            facts["identity", place] = known[id(thing)][0] if is_known else "new"
            if is_known:
                return
            if _is_mutable(thing):
                known[id(thing)] = place, thing
            if isinstance(thing, np.ndarray):
                facts["memory", place] = [at for at, a in arrays if np.shares_memory(a, thing)]
                arrays.append((place, thing))
            describe(place, thing)

        for place, thing in self.held.values():
            describe(place, thing)
        for place, thing in roots.items():
            refer(place, thing)
        return facts
