"""Turns additions to several shifted views of one array into one addition to all of it.

This is the adjoint of a stencil. Each element then gathers its shares in one pass, which threads
can divide, and an array that starts as zeros is never filled or read.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from typing import Any

from ad_compiler.ir.builder import Builder
from ad_compiler.ir.flow import Aliases, effects_of
from ad_compiler.ir.nodes import RECUR, Block, Node, uses
from ad_compiler.ir.sizes import Shape
from ad_compiler.primitives import memory, views
from ad_compiler.primitives.core import Role, Term, role_of
from ad_compiler.transforms.analysis.stencil_views import Place, place_of
from ad_compiler.transforms.tuning import MOST_SHARES


def _gathered(place: Place, stores: list[tuple[Node, Shape]]) -> list[Node]:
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
        if not store.operands[2:] and (found := place_of(store.operands[0])):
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
        elif runs and (effects_of(node) or role_of(node.op) not in (Role.PURE, Role.VIEW)):
            recurs = any(each.op is RECUR for each in node.walk())
            seen = set(runs) if recurs else aliases.reachable(uses(node))
            if any(map(effects_of, node.walk())):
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
