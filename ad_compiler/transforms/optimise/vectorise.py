"""Chooses the maps whose iterations run side by side, in the lanes of vector registers.

One kind is a long chain of small steps, as in `vmap` or `jacfwd` of a time loop. A chain leaves the
processor waiting, and multiplies its matrices by one vector at a time. The other is dear arithmetic
on scalars, as in a sum over observations, whose lookups and short loops LLVM would not vectorise.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from ad_compiler.ir import sizes
from ad_compiler.ir.effects import Effect
from ad_compiler.ir.flow import Aliases, effects_of
from ad_compiler.ir.nodes import (
    IF,
    LOOP,
    Block,
    Node,
    Var,
    is_counted,
    mentioned,
    uses,
)
from ad_compiler.ir.sizes import Extent
from ad_compiler.ir.types import HALVES, INDEX
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory
from ad_compiler.transforms.analysis.independence import summed_arrays
from ad_compiler.transforms.analysis.sequences import Sequences
from ad_compiler.transforms.analysis.uniformity import Uniformity
from ad_compiler.transforms.optimise.batching import Unbatchable, require
from ad_compiler.transforms.optimise.lanes import Lanes
from ad_compiler.transforms.tuning import (
    FEWEST_LANES,
    LANES,
    LARGEST_LANE,
    LARGEST_SCALAR_LANE,
    LEAST_LANE_WORK,
    MOST_BATCHED_NODES,
    SCALAR_LANES,
    typical_size,
)


class _Vectoriser:
    def __init__(self, body: Block) -> None:
        self.aliases, self.sequences = Aliases(body), Sequences(body)
        self.visible = self.aliases.reachable(self.aliases.outer)
        self.blocks = {node: block for block in body.blocks() for node in block.nodes}
        self.extents = set(mentioned([param.type.shape for param in body.params]))

    def _has_chain(self, loop: Node) -> bool:
        inner = (node for node in loop.regions[0].walk() if node.op is LOOP)
        return any(summed_arrays(node, self.aliases) is None for node in inner)

    def _tapes(self, loop: Node) -> list[Var]:
        (body,), outer = loop.regions, uses(loop)
        appended = (node.operands[0] for node in body.nodes if node.op is memory.append)
        return [x for x in appended if x in outer]  # type: ignore[misc]

    def _is_map(self, loop: Node, tapes: Sequence[Var]) -> bool:
        effects = {effects_of(node) for node in loop.walk()} - {Effect.NONE}
        is_seen = effects and self.aliases.stores(loop) & self.visible
        if is_seen or effects - {Effect.MAY_FAIL}:
            return False
        return summed_arrays(loop, self.aliases, self.aliases.reachable(tapes)) is not None

    def _lanes(self, loops: Sequence[Node], varying: Uniformity, trips: Extent, most: int) -> int:
        nodes = [
            (node, node not in loop.regions[0].nodes)
            for loop in loops
            for node in loop.regions[0].walk()
        ]
        require(len(nodes) <= MOST_BATCHED_NODES)
        for node, is_inner in nodes:
            for result in (x for x in node.results if x in varying and x.type.is_value):
                size = sizes.static_size(result.type.shape)
                is_small = size is not None and size <= LARGEST_LANE
                require(
                    result.type.dtype not in HALVES
                    and (
                        is_small
                        or not is_inner
                        or _is_summed(result, node, self.blocks[node], varying)
                    )
                )
        if not isinstance(trips, int):
            return most
        require(trips >= FEWEST_LANES)
        batches = max(-(-trips // most), 1 + (trips >= 2 * FEWEST_LANES))
        return -(-trips // batches)

    def _batched(self, loop: Node, varying: Uniformity, trips: Extent, lanes: int) -> Node:
        batch = Var(INDEX)
        done = sizes.of(batch) * lanes
        is_even = isinstance(trips, int) and trips % lanes == 0
        count = lanes if is_even else sizes.minimum(lanes, trips - done)
        first = loop.attrs["start"] + done * loop.attrs["step"]
        body = Lanes(loop, varying, self.sequences, batch, first, count).body()
        attrs = {"start": 0, "stop": sizes.floor_divide(trips + lanes - 1, lanes), "step": 1}
        return Node(LOOP, [], loop.attrs | attrs | {"lanes": lanes}, [], [body], loop.origin)

    def attempt(self, loop: Node) -> bool:
        if not is_counted(loop) or loop.operands or "lanes" in loop.attrs:
            return False
        has_chain = self._has_chain(loop)
        trips = sizes.trip_count(*(loop.attrs[key] for key in ("start", "stop", "step")))
        try:
            require(has_chain or _may_gain(loop, self.extents))
            tapes = self._tapes(loop)
            readers = [self.sequences.reader(loop, tape) for tape in tapes]
            require(all(readers))
            loops = [loop, *dict.fromkeys(filter(None, readers))]
            require(all(self._is_map(each, tapes) for each in loops))
            varying = Uniformity(loops, self.aliases, tapes)
            require(has_chain or _gains(loops, varying))
            lanes = self._lanes(loops, varying, trips, LANES if has_chain else SCALAR_LANES)
            batched = [self._batched(each, varying, trips, lanes) for each in loops]
        except Unbatchable:
            return False
        for old, new in zip(loops, batched, strict=True):
            self.blocks[old].replace(old, [new])
        return True


def _may_gain(loop: Node, extents: Collection[Var]) -> bool:
    """Whether it is the innermost long loop, works on scalars, and is too irregular for LLVM."""

    def is_long(node: Node) -> bool:
        trips = sizes.trip_count(*(node.attrs[key] or 0 for key in ("start", "stop", "step")))
        if isinstance(trips, int):
            return trips >= LANES
        return any(var in extents for var in mentioned(trips))

    nodes = list(loop.regions[0].walk())
    shapes = (x.type.shape for node in nodes for x in node.results if x.type.is_value)
    counts = map(sizes.static_size, shapes)
    inner = [node for node in nodes if node.op is LOOP]
    return (
        is_long(loop)
        and not any(map(is_long, inner))
        and bool(inner or any(node.attrs.get("index") for node in nodes))
        and all(count is not None and count <= LARGEST_SCALAR_LANE for count in counts)
    )


def _dear_work(block: Block, varying: Uniformity) -> tuple[int, int]:
    """Of divisions and elementary functions: what all lanes need, and what only some may."""
    sure = unsure = 0
    for node in block.nodes:
        if isinstance(node.op, ew.Elementwise) and node.op.cost > 1 and node.results in varying:
            sure += node.op.cost * typical_size(node.result.type.shape)
        for region in node.regions:
            inner, rest = _dear_work(region, varying)
            if node.op is IF and node.operands in varying:
                unsure += inner + rest
            else:
                sure, unsure = sure + inner, unsure + rest
    return sure, unsure


def _gains(loops: Sequence[Node], varying: Uniformity) -> bool:
    """A branch that few lanes take costs all of them its work."""
    sure, unsure = map(sum, zip(*(_dear_work(x.regions[0], varying) for x in loops), strict=True))
    return sure >= LEAST_LANE_WORK and unsure <= 2 * sure


def _is_summed(result: Var, node: Node, block: Block, varying: Uniformity) -> bool:
    """Whether it is an outer product that only goes into a sum over all iterations."""
    users = [each for each in block.nodes if result in uses(each)]
    return node.op in (ew.multiply, ew.times) and all(
        each.op is memory.accumulate and each.operands[0] not in varying for each in users
    )


def vectorise_maps(body: Block) -> bool:
    """In place. Of nested maps, the outermost that can be is chosen. Says whether any was."""

    def candidates(block: Block) -> Any:
        for node in (x for x in block.nodes if "lanes" not in x.attrs):
            yield from [node] * (node.op is LOOP)
            for region in node.regions:
                yield from candidates(region)

    tried: set[Node] = set()
    while any(x not in tried for x in candidates(body)):
        vectoriser = _Vectoriser(body)
        untried = (x for x in candidates(body) if x not in tried and not tried.add(x))  # type: ignore[func-returns-value]
        if not any(map(vectoriser.attempt, untried)):
            break
    return any("lanes" in node.attrs for node in body.walk())
