"""The random numbers of one pass over a pipeline."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

Row = tuple[Any, ...]

_for_transforms = contextvars.ContextVar[np.random.Generator | None]("transforms", default=None)


class Epoch(NamedTuple):
    """`number` is the same in every process, and has one more place for each `repeat`."""

    order: np.random.Generator
    number: tuple[int, ...] = (0,)

    @staticmethod
    def seeded(seed: int, number: int = 0) -> Epoch:
        return Epoch(np.random.default_rng([seed, 0]), (number,))


Rows = Callable[[Epoch], Iterator[Row]]


def chance() -> np.random.Generator:
    """What a random transform draws from. Outside a pipeline, `numpy.random` seeds it."""
    return _for_transforms.get() or np.random.default_rng(np.random.randint(2**31, size=2))


def with_chance(make: Rows, epoch: Epoch, seed: int) -> Iterator[Row]:
    """An epoch's rows, whose transforms have random numbers that no other code draws from."""
    context = contextvars.copy_context()
    context.run(_for_transforms.set, np.random.default_rng([seed, 1]))
    rows = context.run(make, epoch)
    while (row := context.run(next, rows, None)) is not None:
        yield row
