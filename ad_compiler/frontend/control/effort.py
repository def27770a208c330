"""Counting statements, so that a program is refused as soon as it is clear that it has too many."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ad_compiler.frontend.state.limits import MOST_STATEMENTS, SHOWS_PACE, TooLarge

_CHECK_EVERY = 100
_FANS_OUT = 1.5  # the least ratio between the costs of two levels of a tree of calls


class _Unrolling(NamedTuple):
    times: int
    calls: int  # in progress around the loop
    starts: list[int]  # the count of statements as each iteration began


class Effort:
    def __init__(self) -> None:
        self.statements = 0
        self._open: list[_Unrolling] = []
        self._costs: dict[tuple[Any, int], int] = {}  # of the latest call, by function and level

    @contextlib.contextmanager
    def unrolling(self, times: int, calls: int) -> Iterator[Callable[[], None]]:
        """Gives a function to call before each iteration."""
        self._open.append(loop := _Unrolling(times, calls, []))
        try:
            yield lambda: loop.starts.append(self.statements)
        finally:
            self._open.pop()

    def count(self) -> None:
        self.statements += 1
        if self.statements % _CHECK_EVERY == 0:
            _require_room(self._expected())

    def note_call(self, definition: Any, level: int, start: int) -> None:
        """A call has ended inside `level` calls of the same code, which may fan out as it did."""
        self._costs[definition, level] = cost = self.statements - start
        if level and cost >= SHOWS_PACE:
            costs = [self._costs.get((definition, level + k), math.inf) for k in range(4)]
            if all(outer >= _FANS_OUT * inner for outer, inner in itertools.pairwise(costs)):
                _require_room(start + cost * _FANS_OUT**level)

    def _expected(self) -> float:
        """The count at the end of the loops being unrolled, if they go on as they began."""
        end: float = self.statements
        inner_calls = None
        for times, calls, starts in reversed(self._open):
            if starts and self.statements - starts[0] >= SHOWS_PACE:
                costs = [b - a for a, b in itertools.pairwise(starts)]
                pace = 0.0
                if len(costs) > 1:  # the dearest may be an exception, such as a model's backbone
                    pace = (sum(costs) - max(costs)) / (len(costs) - 1)
                elif calls == inner_calls:  # each iteration will run the loop that is nested in it
                    pace = min([end - starts[-1], *costs])
                end += pace * max(times - len(starts), 0)
            inner_calls = calls
        return end


def _require_room(statements: float) -> None:
    if statements > MOST_STATEMENTS:
        raise TooLarge(
            f"the program is too large: it takes more than {MOST_STATEMENTS:,} statements",
            "Loop over arrays instead of over lists, and compile parts of it separately.",
        )
