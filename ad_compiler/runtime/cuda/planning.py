"""Static memory planning: the large temporaries of a graph lie in one arena.

A first recording only notes when each is made and dropped. Those whose lives do not overlap then
share memory whatever their sizes, which a pool of whole blocks cannot arrange.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ad_compiler.runtime.cuda.device import Device
from ad_compiler.runtime.cuda.memory import Block, Borrowed
from ad_compiler.runtime.cuda.run import GRAPH_SLACK, Recording, Run

# In bytes. A smaller graph reuses no memory, so that more of its kernels can overlap.
SMALLEST_ARENA = GRAPH_SLACK
SMALLEST_PLANNED, ALIGNMENT = 1 << 16, 512

T = TypeVar("T")


@dataclasses.dataclass(eq=False)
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


class _Survey(Run):
    """Queues nothing, and notes the lives of the large blocks."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.lives: list[Life] = []
        self.empty = lambda nbytes: noted(self.lives if nbytes >= SMALLEST_PLANNED else [], nbytes)

    def queue(self, *_: Any) -> None:
        pass

    def table(self, rows: Sequence[Sequence[int]]) -> Block:
        return Borrowed.of(0, 0)


class _Planned(Recording):
    def __init__(self, device: Device, lives: Sequence[Life]) -> None:
        super().__init__(device)
        size = place(lives)
        device.pool.drain(device.release)  # what the first call used is of no help
        self.blocks.append(device.pool.empty(size))
        self._lives, self._made, self._small, self.empty = lives, 0, self.empty, self._empty

    def _empty(self, nbytes: int) -> Block:
        if nbytes < SMALLEST_PLANNED:
            return self._small(nbytes)
        life, self._made = self._lives[self._made], self._made + 1
        assert nbytes <= life.size, "two recordings differ"
        block = Borrowed.of(self.blocks[0] + life.offset, nbytes)
        block.root = ~life.start  # blocks that start at one address may end at others
        # Its first writer follows all users of the blocks that were there before.
        for root in (~x.start for x in self._lives[: life.start] if x.shares_memory(life)):
            self._readers[block.root] += self._readers.get(root, ())
            self._readers[block.root] += [self._writer[root]] if root in self._writer else ()
        self._readers[block.root] = [*{*self._readers[block.root]}]
        return block


def recorded(device: Device, work: Callable[[Run], T]) -> tuple[Recording, T]:
    """`work` is called twice. What it returns keeps its blocks for as long as the graph lives."""
    kept = work(survey := _Survey(device))
    lives = [dataclasses.replace(life) for life in survey.lives]
    del kept
    is_large = sum(life.size for life in lives) > SMALLEST_ARENA
    recording = _Planned(device, lives) if is_large else Recording(device)
    return recording, work(recording)
