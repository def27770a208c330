"""Finds the reads in a loop nest that see their elements as they are before it, or after it.

Such a read needs no tape: the adjoint takes it from one copy of the array, made there.
This is the to-be-recorded analysis of Tapenade, and the cache analysis of Enzyme.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ad_compiler.ir import sizes
from ad_compiler.ir.builder import Builder
from ad_compiler.ir.nodes import CUSTOM, IF, LOOP, Node, Var
from ad_compiler.ir.sizes import Extent
from ad_compiler.primitives import memory, views
from ad_compiler.primitives.core import Role, is_view, role_of, root_of
from ad_compiler.transforms.analysis.apartness import Apartness
from ad_compiler.transforms.analysis.dependences import (
    Access,
    accesses_in,
    index_range,
    items_of,
    may_follow,
)
from ad_compiler.transforms.tuning import (
    MOST_COPIED_PER_READ,
    TYPICAL_EXTENT,
    TYPICAL_RAGGED_EXTENT,
)

_HUGE = 1 << 20


class _Copy(NamedTuple):
    """Of an array, or of a view that the nest does not move."""

    depth: int
    nest: Node
    source: Any
    is_after: bool


def _volume(read: Access, depth: int, homes: dict[Var, int]) -> Extent:
    """Roughly how many elements it takes in one run of the node at `depth`."""
    loops = [node for node in read.around[depth:] if node.op is LOOP]
    middles = {}
    for loop in loops:
        low, high = index_range(loop)
        middles[loop.regions[0].params[0]] = (
            None if high is None else sizes.floor_divide(low + high, 2)
        )

    def typical(extent: Any) -> Extent:
        if extent is None:
            return TYPICAL_RAGGED_EXTENT
        inner = [var for var in sizes.symbols(extent) if homes.get(var, 0) > depth]
        if any(middles.get(var) is None for var in inner):
            return TYPICAL_RAGGED_EXTENT
        return typical(sizes.substitute(extent, middles.get)) if inner else extent

    trips = (
        None if x["stop"] is None else sizes.trip_count(x["start"], x["stop"], x["step"])
        for x in (loop.attrs for loop in loops)
    )
    return sizes.product(map(typical, (*trips, *read.node.result.type.shape)))


def _covers(volume: Extent, size: Extent) -> bool:
    """Whether copying `size` elements is no worse than taping `volume`, however sizes grow."""

    def holds_at(extent: int) -> bool:
        excess: Any = sizes.substitute(volume * MOST_COPIED_PER_READ - size, lambda _: extent)
        return excess >= 0

    is_related = set(sizes.symbols(size)) <= set(sizes.symbols(volume))
    return is_related and holds_at(TYPICAL_EXTENT) and holds_at(_HUGE)


class _Finder:
    def __init__(self, apartness: Apartness) -> None:
        self.apartness, self.aliases, self.body = apartness, apartness.aliases, apartness.body
        self.reads: list[Access] = []
        self.stores: dict[Any, list[Access]] = defaultdict(list)  # by alias class
        self.homes: dict[Var, int] = {}  # how many nodes are around each definition
        self.blocks = {node: block for block in self.body.blocks() for node in block.nodes}
        for access in accesses_in(self.body):
            node, around, _ = access
            self.homes |= dict.fromkeys(node.results, len(around))
            self.homes |= {x: len(around) + 1 for region in node.regions for x in region.params}
            if node.op is memory.read and self._is_candidate(access):
                self.reads.append(access)
            elif not node.regions and role_of(node.op) in (Role.STORE, None):
                for group in self.aliases.stores(node):
                    self.stores[group].append(access)

    def _is_candidate(self, read: Access) -> bool:
        source, *indices = read.node.operands
        ops = {node.op for node in read.around}
        is_plain = not is_view(source) if indices else items_of(source) is not None
        return is_plain and LOOP in ops and CUSTOM not in ops and bool(root_of(source).type.shape)

    def _meets_store(self, read: Access, depth: int, is_after: bool) -> bool:
        """Whether the nest may change its elements after it, or else before it."""
        root, nest = root_of(read.node.operands[0]), read.around[depth]
        for store in (x for x in self.stores[self.aliases.find(root)] if nest in x.around):
            if role_of(store.node.op) is None or not _is_plain(store.around[depth:]):
                return True
            if (other := root_of(store.node.operands[0])) is not root:
                if not self.apartness.holds(root, other):
                    return True
            elif may_follow(*((read, store) if is_after else (store, read)), depth):
                return True
        return False

    def _copies(self, read: Access) -> Iterator[_Copy]:
        """Those that have its elements."""
        source: Any = read.node.operands[0]
        root = root_of(source)
        for depth in range(self.homes.get(root, 0), len(read.around)):
            if not _is_plain(inner := read.around[depth:]) or all(x.op is IF for x in inner):
                continue
            is_part = self.homes.get(source, 0) <= depth and is_view(source)
            for is_after in (x for x in (True, False) if not self._meets_store(read, depth, x)):
                yield _Copy(depth, inner[0], source if is_part else root, is_after)
                break

    def _is_worth(self, copy: _Copy, reads: Sequence[Access]) -> bool:
        """Outside all loops, one copy costs no more than making the array did."""
        is_once = all(node.op is IF for node in reads[0].around[: copy.depth])
        volume = sum(_volume(read, copy.depth, self.homes) for read in reads)
        is_own = root_of(copy.source).node is not None
        return (is_once and is_own) or _covers(volume, sizes.product(copy.source.type.shape))

    def replacements(self) -> dict[Node, Node]:
        groups: dict[_Copy, list[Access]] = defaultdict(list)
        for read in self.reads:
            for copy in self._copies(read):
                groups[copy].append(read)
        found: dict[Node, Node] = {}
        for copy in sorted(groups, key=lambda copy: copy.depth):
            reads = [read for read in groups[copy] if read.node not in found]
            if reads and self._is_worth(copy, reads):
                content = self._made(copy)
                found |= {read.node: _from_copy(read.node, copy.source, content) for read in reads}
        return found

    def _made(self, copy: _Copy) -> Var:
        builder, name = Builder(), root_of(copy.source).name
        builder.origin = copy.nest.origin
        content = memory.read.emit(builder, copy.source)
        content.name = f"{'final' if copy.is_after else 'initial'}_{name}" * name.isidentifier()
        nodes = [content.node, copy.nest]
        self.blocks[copy.nest].replace(copy.nest, nodes[::-1] if copy.is_after else nodes)
        return content


def _is_plain(nodes: Sequence[Node]) -> bool:
    return all(node.op in (IF, LOOP) for node in nodes)


def _from_copy(read: Node, copied: Var, content: Var) -> Node:
    source, *indices = read.operands
    items = tuple(views.whole(copied.type.shape)) if source is copied else items_of(source)
    op, attrs = (memory.gather, {}) if indices else (views.index, {"items": items})
    node = Node(op, [content, *indices], attrs, origin=read.origin)
    node.results = read.results  # which go on naming the read as their maker
    return node


def stable_reads(apartness: Apartness) -> dict[Node, Node]:
    """For each such read, a pure node with the same result. The copies are added to the block."""
    has_reads = any(node.op is memory.read for node in apartness.body.walk())
    return _Finder(apartness).replacements() if has_reads else {}
