"""The objects from outside that hold too much to be taken apart where paths meet.

A registry of units is one. Taking it apart would guard all that it holds, once for each way there.
"""

from __future__ import annotations

import types
from collections.abc import Iterable
from typing import Any

from ad_compiler.frontend.state.limits import MOST_PARTS
from ad_compiler.frontend.state.protocols import Versioned

_UNOPENED = (type, types.ModuleType, types.FunctionType, Versioned)


class VastObjects:
    def __init__(self) -> None:
        self._verdicts: dict[int, bool] = {}  # the heap holds each object, so ids stay unique

    def includes(self, value: Any) -> bool:
        """A list or a dict is judged by its items, each for itself."""
        if id(value) not in self._verdicts:
            self._verdicts[id(value)] = not isinstance(value, list | dict) and _is_vast(value)
        return self._verdicts[id(value)]


def _is_vast(value: Any) -> bool:
    """A part counts once for each way to it, as in a template."""
    pending: list[tuple[Any, tuple[int, ...]]] = [(value, ())]
    for _ in range(MOST_PARTS):
        if not pending:
            return False
        part, enclosing = pending.pop()
        if id(part) not in enclosing:
            way = (*enclosing, id(part))
            pending += ((inner, way) for inner in _parts(part) if type(inner) not in (int, float))
    return bool(pending)


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, _UNOPENED):
        return ()
    if isinstance(value, dict):
        return dict.values(value)
    if isinstance(value, list):
        return list.__iter__(value)
    if isinstance(value, tuple):
        return tuple.__iter__(value)
    if type(value).__dictoffset__:
        return dict.values(object.__getattribute__(value, "__dict__"))
    return ()
