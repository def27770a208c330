"""Skews a nest of two loops whose inner one is a recurrence, as in Gauss-Seidel or an alignment.

Each cell waits for its left neighbour, so the processor idles. Cells of the next rows, a few
columns back, wait for neither, and a wavefront runs them in between. Every element still sees
its loads and stores in the same order.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from ad_compiler.ir import sizes
from ad_compiler.ir.builder import Rewriter
from ad_compiler.ir.flow import Aliases, effects_of
from ad_compiler.ir.nodes import IF, LOOP, Block, Node, defined, type_of, uses
from ad_compiler.ir.types import FORMATS
from ad_compiler.primitives import memory
from ad_compiler.primitives.core import Role, role_of, root_of
from ad_compiler.transforms import tuning
from ad_compiler.transforms.analysis.dependences import (
    Access,
    accesses_in,
    may_meet_behind,
    may_meet_in_row,
    may_meet_later,
)
from ad_compiler.transforms.analysis.independence import summed_arrays
from ad_compiler.transforms.optimise.interchange import can_repeat, inner_loop


class Wavefront(NamedTuple):
    outer: Node
    inner: Node
    repeated: list[Node]  # what the inner loop needs of the outer one's nodes
    lag: int  # in columns, from one row to the next


def _is_slight(node: Node) -> bool:
    """Whether it does a little work, and can fail only by a check."""
    if node.op in (IF, memory.check, memory.get) or role_of(node.op) is Role.VIEW:
        return True
    arrays = node.operands[1:] if role_of(node.op) is Role.STORE else node.results
    is_tiny = all(type_of(x).as_value().is_tiny for x in arrays)
    is_plain = role_of(node.op) is not None and node.op is not memory.append
    return is_plain and is_tiny and not effects_of(node)


def _repeated(outer: Node, inner: Node, aliases: Aliases) -> list[Node] | None:
    wanted, changed, found = set(uses(inner)), aliases.stores(outer), []
    for node in reversed(outer.regions[0].nodes[:-1]):
        if not wanted.isdisjoint(node.results):
            if not can_repeat(node, changed, aliases):
                return None
            wanted.update(uses(node))
            found.append(node)
    return found[::-1]


def _conflicts(outer: Node, inner: Node, aliases: Aliases) -> list[tuple[Access, Access]] | None:
    """The pairs of accesses whose order may matter, or None if they cannot be compared."""
    own = {var for block in inner.regions[0].blocks() for var in defined(block)}
    changed, groups, pairs = aliases.stores(outer), defaultdict(list), []
    for access in accesses_in(Block(nodes=[outer])):
        if role_of(access.node.op) in (Role.LOAD, Role.STORE):
            groups[aliases.find(access.node.operands[0])].append(access)
    for group, accesses in groups.items():
        if group not in changed:
            continue
        root, *others = {root_of(x.node.operands[0]) for x in accesses}
        if others or not root.type.is_reference or len(accesses) > tuning.MOST_COMPARED_ACCESSES:
            return None
        if root in own and role_of(root.node.op) is Role.ALLOCATE:
            continue
        if root not in uses(outer):
            return None
        is_total = all(x.node.op is memory.accumulate for x in accesses)
        if not is_total or FORMATS[root.type.dtype].is_narrow_float:
            stores = [x for x in accesses if x.node.op.role is Role.STORE]
            pairs += [(a, b) for a in accesses for b in accesses if a in stores or b in stores]
    return pairs


def _waits(inner: Node, pairs: list[tuple[Access, Access]]) -> bool:
    """Whether a long chain leads from one cell to the next. A store that may be skipped is none."""
    links = [
        (a.node, b.node)
        for a, b in pairs
        if inner in a.around and inner in b.around and a.node.op.role is Role.STORE
        if all(node.regions[-1].nodes for node in a.around)
        if b.node.op is not memory.write and may_meet_in_row(a, b)
    ]
    stores, loads = {a for a, _ in links}, {b for _, b in links}
    depths: dict[Any, int] = {}

    def follow(block: Block) -> Iterator[int]:
        for node in block.nodes:
            for region in node.regions:
                yield from follow(region)
            given = [*node.operands, *(x for region in node.regions for x in region.results)]
            reached = [depths[x] for x in given if x in depths] + [0] * (node in loads)
            if reached:
                depth = max(reached) + getattr(node.op, "cost", 0)
                depths.update(dict.fromkeys(node.results, depth))
                yield from [depth] * (node in stores)

    return max(follow(inner.regions[0]), default=0) >= tuning.SHORTEST_CHAIN


def _lag(inner: Node, pairs: list[tuple[Access, Access]]) -> int | None:
    """The nodes before the inner loop run for a whole band of rows, ahead of its cells."""
    cells = [(a, b) for a, b in pairs if inner in a.around and inner in b.around]
    if any(may_meet_later(a, b) for a, b in pairs if inner in a.around and inner not in b.around):
        return None
    for lag in range(1, tuning.LONGEST_LAG + 1):
        if not (cells := [(a, b) for a, b in cells if may_meet_behind(a, b, lag)]):
            return lag
    return None


def _wavefront(outer: Node, aliases: Aliases) -> Wavefront | None:
    inner, (body,) = inner_loop(outer), outer.regions
    if inner is None or inner is not body.nodes[-1]:
        return None
    trips = sizes.trip_count(*(inner.attrs[key] for key in ("start", "stop", "step")))
    nodes = [node for node in body.walk() if node is not inner]
    is_short = isinstance(trips, int) and trips < tuning.SHORTEST_WAVE_ROW
    if is_short or not all(map(_is_slight, nodes)):
        return None
    is_seen = not aliases.stores(outer).isdisjoint(aliases.reachable(aliases.outer))
    if is_seen and any(map(effects_of, nodes)):
        return None  # after a failure, the caller would see what later rows wrote
    repeated, pairs = _repeated(outer, inner, aliases), _conflicts(outer, inner, aliases)
    if repeated is None or pairs is None or not _waits(inner, pairs):
        return None
    lag = _lag(inner, pairs) if summed_arrays(outer, aliases) is None else None
    return None if lag is None else Wavefront(outer, inner, repeated, lag)


def wavefronts(body: Block) -> list[Wavefront]:
    aliases = Aliases(body)
    found = (_wavefront(node, aliases) for node in body.walk() if node.op is LOOP)
    return [wavefront for wavefront in found if wavefront]


def mark_wavefronts(body: Block) -> Block:
    """In place. It runs last, so no pass has to keep a wavefront's promise."""
    for outer, inner, repeated, lag in wavefronts(body):
        (cell,) = inner.regions
        inner.regions = [Rewriter().region(Block(cell.params, [*repeated, *cell.nodes]))]
        outer.attrs = outer.attrs | {"lag": lag}
    return body
