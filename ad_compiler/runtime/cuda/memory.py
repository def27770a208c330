"""Device memory: blocks that return to their pool when Python drops them, and sequences."""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any, NamedTuple

_SMALLEST_BLOCK, _COARSEST_STEP = 512, 1 << 24


class Address(int):
    """A place in a block, which it keeps alive. `root` is where that block starts."""

    root: int
    owner: Any

    def shifted(self, nbytes: int) -> Address:
        address = Address(self + nbytes)
        address.root, address.owner = self.root, self
        return address

    @property
    def block(self) -> Block:
        return self if isinstance(self, Block) else self.owner.block


class Block(Address):
    """Its `owner` is the queue of free blocks of its size."""

    nbytes: int

    def __del__(self) -> None:
        self.owner.append(self.root)


class Borrowed(Block):
    """Its `owner` is another library's array."""

    @classmethod
    def of(cls, start: int, nbytes: int) -> Borrowed:
        block = cls(start)
        block.root, block.nbytes = start, nbytes
        return block

    def __del__(self) -> None:
        """The owner frees it."""


class Pool:
    """All work is queued in one order, so a block can be reused as soon as the host drops it.

    Nothing is reused until `slack` bytes are out, because reuse makes one kernel wait for another.
    """

    def __init__(self, allocate: Callable[[int], int], slack: int = 0) -> None:
        self._allocate, self._slack = allocate, slack
        self._free: dict[int, collections.deque[int]] = collections.defaultdict(collections.deque)

    def empty(self, nbytes: int) -> Block:
        step = max(_SMALLEST_BLOCK, 1 << max(nbytes.bit_length() - 4, 0))  # wastes at most 1/8
        step = min(step, _COARSEST_STEP)
        size = max(-(-nbytes // step), 1) * step
        free = self._free[size]
        if free and self._slack <= 0:
            start = free.popleft()
        else:
            start = self._allocate(size)
            self._slack -= size
        block = Block(start)
        block.root, block.owner, block.nbytes = int(start), free, nbytes
        return block

    def drain(self, release: Callable[[int], None]) -> None:
        for free in self._free.values():
            while free:
                release(free.popleft())


class Sequence:
    """Records of one size. Their small fields lie on the device; the host keeps their blocks."""

    def __init__(self, run: Any, expected: int) -> None:
        self.run, self.expected = run, expected
        self.length = self.size = self._capacity = 0
        self._storage: Any = None
        self.held: dict[int, dict[int, Any]] = collections.defaultdict(dict)

    @property
    def data(self) -> Address:
        """The first record. Space is found only when a field is used, which many never are."""
        needed = self.length * self.size
        if self._storage is None or needed > self._capacity:
            capacity = max(needed, 2 * self._capacity, min(self.expected * self.size, 1 << 24))
            larger = self.run.empty(capacity)
            if self._capacity:
                self.run.copy(larger, self._storage, self._capacity)
            self._storage, self._capacity = larger, capacity
        return self._storage

    def extend(self, count: int, size: int) -> Address:
        """Add records for a kernel to fill, and give the first."""
        self.length, self.size = self.length + count, size
        return self.data.shifted((self.length - count) * size)

    def append(self, size: int) -> Record:
        self.length, self.size = self.length + 1, size
        return Record(self, self.length - 1)

    def record(self, position: int) -> Record:
        return Record(self, position)


class Record(NamedTuple):
    sequence: Sequence
    position: int

    @property
    def held(self) -> dict[int, Any]:
        return self.sequence.held[self.position]

    def field(self, offset: int) -> Address:
        return self.sequence.data.shifted(self.position * self.sequence.size + offset)
