"""Moves out of an innermost loop on scalars the additions that would keep it from vectorising.

A small place that every iteration adds to gets a total of its own, which can stay in registers.
Shares for neighbouring elements, as in the adjoint of a stencil, are collected in vectors and added
afterwards.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from ad_compiler.ir import sizes
from ad_compiler.ir.builder import Builder
from ad_compiler.ir.flow import Aliases, effects_of
from ad_compiler.ir.nodes import (
    IF,
    LOOP,
    RECUR,
    Block,
    Node,
    Var,
    as_operand,
    defined,
    mentioned,
    type_of,
)
from ad_compiler.ir.types import FLOAT32, FLOAT64, Type
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory, reductions, views
from ad_compiler.primitives.core import Role, Term, is_view, role_of, root_of, zeros
from ad_compiler.primitives.views import At, Span
from ad_compiler.transforms.cleanup.algebra import made_by
from ad_compiler.transforms.tuning import LARGEST_TOTAL


class _ScalarLoop:
    def __init__(self, loop: Node) -> None:
        self.loop, self.body = loop, loop.regions[0]
        self.nodes = list(self.body.walk())
        self.own = {var for block in self.body.blocks() for var in defined(block)}
        self.has_effects = any(effects_of(node) for node in self.nodes)
        self.before, self.after = Builder(), Builder()
        self.before.origin = self.after.origin = loop.origin

    def qualifies(self) -> bool:
        computed = (x for n in self.nodes if getattr(n.op, "cost", 0) for x in n.results)
        return not any(node.op in (LOOP, RECUR) for node in self.nodes) and all(
            var.type.as_value().is_tiny for var in computed
        )

    def additions(self, aliases: Aliases, visible: set[Any]) -> list[Node]:
        """The accumulations that nothing can see before the loop has ended."""
        accesses = [node for node in self.nodes if role_of(node.op) in (Role.LOAD, Role.STORE)]
        seen = {aliases.find(x.operands[0]) for x in accesses if x.op is not memory.accumulate}
        if self.has_effects:
            seen |= visible  # the caller sees its arrays after a failure
        return [
            node
            for node in accesses
            if aliases.find(target := node.operands[0]) not in seen and not node.operands[2:]
            if root_of(target) not in self.own and target.type.dtype in (FLOAT32, FLOAT64)  # type: ignore[union-attr]
        ]

    def _fixed_path(self, target: Any) -> tuple[Any, ...] | None:
        """An outer reference and the views that lead from it, if they are the same throughout."""
        if target not in self.own:
            return (target,)
        attrs = tuple(target.node.attrs.items())
        if not is_view(target) or not self.own.isdisjoint(mentioned(attrs)):
            return None
        path = self._fixed_path(target.node.operands[0])
        return path and (*path, (target.node.op, attrs))

    def _followed(self, path: tuple[Any, ...]) -> Var:
        target, *steps = path
        for op, attrs in steps:
            target = op.emit(self.after, target, **dict(attrs))
        return target

    def hold_totals(self, additions: list[Node]) -> None:
        by_place = defaultdict(list)
        for store in additions:
            target: Any = store.operands[0]
            is_small = 0 < (sizes.static_size(target.type.shape) or 0) <= LARGEST_TOTAL
            if is_small and not root_of(target).type.as_value().is_tiny:
                by_place[self._fixed_path(target), target.type].append(store)
        for (path, kind), stores in by_place.items():
            if path is not None:
                total = memory.new.emit(self.before, zeros(self.before, kind))
                for store in stores:
                    store.operands[0] = total
                self._add_total(path, Term(self.after, memory.read.emit(self.after, total)))

    def _add_total(self, path: tuple[Any, ...], amount: Term) -> None:
        """If no iteration added anything, the place may not even exist."""
        is_needed = ew.not_equal(amount, 0)
        if amount.rank:
            is_needed = reductions.any(is_needed, axes=tuple(range(amount.rank)), keepdims=False)
        with self.after.inside(Block()) as region:
            memory.accumulate.emit(self.after, self._followed(path), amount.operand)
        self.after.add(IF, [is_needed.operand], {}, [], [region, Block()])

    def _walk_of(self, store: Node) -> tuple[Any, tuple[Any, ...]] | None:
        """The path to an array whose last axis a store walks along, and the positions in it."""
        view, index = made_by(store.operands[0], views.index), self.body.params[0]
        if view is None or view.result.type.shape or store not in self.body.nodes:
            return None
        *fixed, last = (item.position for item in view.attrs["items"])
        is_plain = self.own.isdisjoint(mentioned((*fixed, last - sizes.of(index))))
        path = self._fixed_path(view.operands[0])
        return (path, (*fixed, last - sizes.of(index))) if is_plain and path else None

    def collect_shares(self, additions: list[Node]) -> None:
        attrs = self.loop.attrs
        if self.loop.operands or self.has_effects or attrs["step"] != 1:
            return
        by_row = defaultdict(list)
        for store in additions:
            if walk := self._walk_of(store):
                path, positions = walk
                by_row[path, positions[:-1]].append((store, positions[-1]))
        with self.after.inside(Block()) as region:
            for (path, fixed), stores in by_row.items():
                if len({shift for _, shift in stores}) > 1:
                    for store, shift in stores:
                        self._collect(store, path, fixed, shift)
        if region.nodes:
            has_run = ew.less.emit(self.after, *map(as_operand, (attrs["start"], attrs["stop"])))
            self.after.add(IF, [has_run], {}, [], [region, Block()])

    def _collect(self, store: Node, path: Any, fixed: Any, shift: sizes.Extent) -> None:
        start, stop = self.loop.attrs["start"], self.loop.attrs["stop"]
        dtype, inside = type_of(store.operands[1]).dtype, Builder()
        inside.origin = store.origin
        shares = memory.empty.emit(self.before, type=Type(dtype, (sizes.maximum(stop - start, 0),)))
        own = views.index.emit(inside, shares, items=(At(sizes.of(self.body.params[0]) - start),))
        memory.write.emit(inside, own, store.operands[1])
        self.body.replace(store, inside.block.nodes)
        items = (*map(At, fixed), Span(start + shift, stop - start))
        place = views.index.emit(self.after, self._followed(path), items=items)
        filled = views.index.emit(self.after, shares, items=(Span(0, stop - start),))
        memory.accumulate.emit(self.after, place, memory.read.emit(self.after, filled))


def prepare_scalar_loops(body: Block, spared: Collection[Node] = ()) -> Block:
    """In place."""
    aliases = Aliases(body)
    visible = aliases.reachable(aliases.outer)
    for block in body.blocks():
        for node in [node for node in block.nodes if node.op is LOOP and node not in spared]:
            if not (loop := _ScalarLoop(node)).qualifies():
                continue
            loop.hold_totals(additions := loop.additions(aliases, visible))
            loop.collect_shares(additions)
            block.replace(node, [*loop.before.block.nodes, node, *loop.after.block.nodes])
    return body
