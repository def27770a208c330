"""Lets an adjoint keep one copy of an array, in place of several values made from its views.

A stencil reads shifted views of an array and then overwrites it. No read can be repeated later,
so each that matters would be kept. As views of one snapshot, they can all be made again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ad_compiler.ir.builder import Builder
from ad_compiler.ir.nodes import CALL, RECUR, Block, Node, Var
from ad_compiler.ir.sizes import Shape
from ad_compiler.primitives import memory, views
from ad_compiler.transforms.analysis.stencil_views import Place, place_of
from ad_compiler.transforms.autodiff.residuals import Plan

_MAY_WRITE = (memory.write, memory.accumulate, CALL, RECUR)

_Reads = list[tuple[Node, Shape]]  # each with where it starts


class _Snapshot(NamedTuple):
    content: Var
    replacements: dict[Node, list[Node]]  # of the reads, with the same results


def _overlapping_reads(block: Block) -> Iterator[tuple[Place, _Reads]]:
    """Reads of one place with no write between them."""
    groups: dict[Place, _Reads] = defaultdict(list)
    for node in block.nodes:
        if node.op is memory.read and not node.operands[1:]:
            if found := place_of(node.operands[0]):
                groups[found[0]].append((node, found[1]))
        elif groups and any(inner.op in _MAY_WRITE for inner in node.walk()):
            yield from groups.items()
            groups.clear()
    yield from groups.items()


def _snapshot(place: Place, reads: _Reads) -> _Snapshot:
    builder, array = Builder(), place.array
    builder.origin = reads[0][0].origin
    if list(place.items) != views.whole(array.type.shape):
        array = views.index.emit(builder, array, items=place.items)
    content = memory.read.emit(builder, array)
    content.name = f"old_{place.array.name}" if place.array.name.isidentifier() else ""
    replacements = {}
    for read, starts in reads:
        items = tuple(map(views.Span, starts, read.result.type.shape))
        view = Node(views.index, [content], {"items": items}, [read.result], [], read.origin)
        replacements[read] = [view]
    replacements[reads[0][0]][:0] = builder.block.nodes
    return _Snapshot(content, replacements)


def _rebuild(block: Block, nodes: Sequence[Node], replacements: Mapping[Node, list[Node]]) -> None:
    block.nodes = [each for node in nodes for each in replacements.get(node, [node])]
    for node in block.nodes:
        for result in node.results:
            result.node = node


def _replacements(snapshots: Iterable[_Snapshot]) -> dict[Node, list[Node]]:
    return {read: new for each in snapshots for read, new in each.replacements.items()}


def plan_with_snapshots(
    primal: Block, make_plan: Callable[[], Plan], stable_reads: Mapping[Node, Node]
) -> Plan:
    """Offer the plan every snapshot, and leave in `primal` those that it keeps.

    The `stable_reads` have theirs already, from around the whole nest.
    """
    nodes = primal.nodes
    stable = {node: [stable_reads[node]] for node in nodes if node in stable_reads}
    _rebuild(primal, nodes, stable)
    offered = [_snapshot(*group) for group in _overlapping_reads(primal) if len(group[1]) > 1]
    _rebuild(primal, nodes, stable | _replacements(offered))
    plan = make_plan()
    _rebuild(primal, nodes, _replacements(each for each in offered if each.content in plan.kept))
    return plan
