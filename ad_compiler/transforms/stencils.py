"""Turns additions to several shifted views of one array into one addition to all of it.

This is the adjoint of a stencil. Each element then gathers its shares in one pass, which threads
can divide, and an array that starts as zeros is never filled or read.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from typing import Any, NamedTuple

from ad_compiler.ir.builder import Builder
from ad_compiler.ir.flow import Aliases
from ad_compiler.ir.nodes import RECUR, Block, Node, Var, uses
from ad_compiler.ir.sizes import Extent, Shape
from ad_compiler.ir.types import FLOAT32, FLOAT64
from ad_compiler.primitives import memory, views
from ad_compiler.primitives.core import Role, Term, has_effect, role_of
from ad_compiler.primitives.views import At, Items, Span
from ad_compiler.transforms.algebra import made_by

# A view that leaves out more of an axis than this is added by itself, at the cost of its own size.
WIDEST_MARGIN = 16
MOST_SHARES = 32


class _Place(NamedTuple):
    """An array, or one of its rows or planes."""

    array: Var
    items: Items


def _is_most(length: Extent, extent: Extent) -> bool:
    margin = extent - length
    is_short = isinstance(extent, int) and isinstance(margin, int) and 2 * margin > extent
    return isinstance(margin, int) and margin <= WIDEST_MARGIN and not is_short


def _place_of(store: Node) -> tuple[_Place, Shape] | None:
    """What an accumulation covers most of, and where in that it starts."""
    target: Any = store.operands[0]
    if store.operands[2:] or target.type.dtype not in (FLOAT32, FLOAT64):
        return None
    view = made_by(target, views.index)
    array = view.operands[0] if view else target
    items = view.attrs["items"] if view else tuple(views.whole(target.type.shape))
    if None in items or target.type.as_value().is_tiny:
        return None
    pairs = list(zip(items, array.type.shape, strict=True))
    spans = [(item, extent) for item, extent in pairs if isinstance(item, Span)]
    if not all(item.step == 1 and _is_most(item.length, extent) for item, extent in spans):
        return None
    covered = tuple(item if isinstance(item, At) else Span(0, extent) for item, extent in pairs)
    return _Place(array, covered), tuple(item.start for item, _ in spans)


def _gathered(place: _Place, stores: list[tuple[Node, Shape]]) -> list[Node]:
    builder = Builder()
    builder.origin = stores[-1][0].origin
    target = views.index.emit(builder, place.array, items=place.items)
    shares = []
    for store, starts in stores:
        share = Term(builder, store.operands[1]).broadcast_to(store.operands[0].type.shape)  # type: ignore[union-attr]
        axes = zip(starts, share.shape, target.type.shape, strict=True)
        shares.append(views.pad(share, widths=tuple((k, full - k - n) for k, n, full in axes)))
    memory.accumulate.emit(builder, target, functools.reduce(operator.add, shares).operand)
    return builder.block.nodes


def _merged(run: list[Node]) -> list[Node] | None:
    """Accumulations into one class of memory, with the merged ones first. None if none merge."""
    groups = defaultdict(list)
    for store in run:
        if found := _place_of(store):
            groups[found[0]].append((store, found[1]))
    nodes: list[Node] = []
    merged: set[Node] = set()
    for place, stores in groups.items():
        if len({starts for _, starts in stores}) > 1 and len(stores) <= MOST_SHARES:
            nodes += _gathered(place, stores)
            merged.update(store for store, _ in stores)
    return [*nodes, *(store for store in run if store not in merged)] if nodes else None


def _gather_in(block: Block, aliases: Aliases, visible: set[Any]) -> None:
    runs: dict[Any, list[Node]] = defaultdict(list)  # that nothing has seen yet, by alias class
    finished = []
    for node in block.nodes:
        if node.op is memory.accumulate:
            runs[aliases.find(node.operands[0])].append(node)
        elif runs and (has_effect(node.op) or role_of(node.op) not in (Role.PURE, Role.VIEW)):
            inner = [each.op for each in node.walk()]
            seen = set(runs) if RECUR in inner else aliases.reachable(uses(node))
            if any(map(has_effect, inner)):
                seen |= visible  # the caller sees its arrays after a failure
            finished += [runs.pop(group) for group in list(runs) if group in seen]
    replacements: dict[Node, list[Node]] = {}
    for run in (*finished, *runs.values()):
        if len(run) > 1 and (nodes := _merged(run)):
            replacements |= {store: [] for store in run} | {run[-1]: nodes}
    block.nodes = [each for node in block.nodes for each in replacements.get(node, [node])]


def gather_stencils(body: Block) -> Block:
    """In place."""
    aliases = Aliases(body)
    visible = aliases.reachable(aliases.outer)
    for block in body.blocks():
        _gather_in(block, aliases, visible)
    return body
