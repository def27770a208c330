"""Static memory planning: the large temporaries of a graph lie in one arena.

A first recording only notes when each is made and dropped. Those whose lives do not overlap then
share memory whatever their sizes, which a pool of whole blocks cannot arrange.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ad_compiler.runtime.cuda.memory import Block

ALIGNMENT = 512


@dataclass(eq=False)
class Life:
    """Time is counted in allocations. It is alive from `start`, and no longer at `end`."""

    lives: list[Life]
    size: int
    start: int
    end: float = math.inf
    offset: int = 0

    def append(self, _: int) -> None:
        """Its block calls this as it is dropped."""
        self.end = len(self.lives)

    def shares_memory(self, other: Life) -> bool:
        return self.offset < other.offset + other.size and other.offset < self.offset + self.size


def noted(lives: list[Life], nbytes: int) -> Block:
    """A block with no memory, whose life joins `lives`."""
    lives.append(Life(lives, -(-nbytes // ALIGNMENT) * ALIGNMENT, len(lives)))
    block = Block(0)
    block.root, block.owner, block.nbytes = 0, lives[-1], nbytes
    return block


def place(lives: Sequence[Life]) -> int:
    """Gives each the first gap that fits, from the largest down, and returns the arena's size."""
    placed: list[Life] = []
    for life in sorted(lives, key=lambda life: -life.size):
        others = (x for x in placed if x.start < life.end and life.start < x.end)
        for other in sorted(others, key=lambda x: x.offset):
            if life.shares_memory(other):
                life.offset = other.offset + other.size
        placed.append(life)
    return max((life.offset + life.size for life in lives), default=0)
