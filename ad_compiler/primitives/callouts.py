"""Calls of plain Python from compiled code.

A `display` with a special template hands over the arguments and makes the call. One `fetch` for
each result follows it at once.
"""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from ad_compiler.ir.effects import Effect
from ad_compiler.primitives.complexes import as_pairs
from ad_compiler.primitives.core import Role, Routine

# With this template the values wait for the next call, whose own did not all fit.
HAND_OVER = "\0hand over"
_CALL = "\0call "

# The launcher of a program keeps its callouts alive.
_known: weakref.WeakValueDictionary[int, Callout] = weakref.WeakValueDictionary()
_numbers = itertools.count()


class Callout:
    """`run(values)` gives the results, as contiguous arrays."""

    def __init__(self, name: str, run: Callable[[Sequence[Any]], Sequence[Any]]) -> None:
        self.run, number = run, next(_numbers)
        self.template = f"{_CALL}{number} {name}"
        _known[number] = self


class _Exchange(threading.local):
    arguments: Sequence[Any] = ()
    results: Sequence[Any] = ()


_exchange = _Exchange()


def callee_of(template: str) -> tuple[str, int] | None:
    """The name and the number of what a `display` calls."""
    if not template.startswith(_CALL):
        return None
    number, _, name = template.removeprefix(_CALL).partition(" ")
    return name, int(number)


def hand_over(*values: Any) -> None:
    _exchange.arguments = (*_exchange.arguments, *values)


def call_external(name: str, number: int, *values: Any) -> None:
    values, _exchange.arguments = (*_exchange.arguments, *values), ()
    _exchange.results = _known[number].run(values)


def external_result(position: int) -> Any:
    return _exchange.results[position]


def _fetched(like: Any, position: int) -> Any:
    result = external_result(position)
    return as_pairs(result) if result.ndim < like.ndim else result


# One result of the latest call. The operand only gives its type.
fetch = Routine(
    "fetch",
    role=Role.EFFECT,
    effects=Effect.ORDERED,
    infer=lambda like, position: like.as_value(),
    evaluate=_fetched,
    python="external_result(position)",
    native="fetch",
    extents=lambda like, position: (position,),
    cost=100,
    noun="received",
)
