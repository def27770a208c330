"""Gives a loop nest one flat tape for each of its blocks, in place of a tape of tapes.

An outer record then holds where its part of the inner tape begins, and no iteration allocates.
"""

from __future__ import annotations

from typing import Any

from ad_compiler.ir import sizes
from ad_compiler.ir.builder import Builder
from ad_compiler.ir.nodes import IF, LOOP, Block, Node, Var, as_extent, as_operand, mentioned
from ad_compiler.ir.types import INDEX
from ad_compiler.primitives import memory
from ad_compiler.transforms.analysis.sequences import Sequences


class _Flattener(Sequences):
    def __init__(self, body: Block) -> None:
        super().__init__(body)
        self.blocks = {node: block for block in body.blocks() for node in block.nodes}

    def _fetched(self, outer: Var, field: int) -> list[Node]:
        return [node for node in self.of_kind(memory.get, outer) if node.attrs["field"] == field]

    def _is_nested(self, inner: Any, append: Node, field: int) -> bool:
        """Whether each `inner` is full before the next is made, and is then only read."""
        outer: Any = append.operands[0]
        if inner not in self.homes or self.handovers(inner) != 1:
            return False
        around, depth = self.around[inner], len(self.around[outer])
        is_inside = len(around) > depth and around[:depth] == self.around[outer]
        return (
            is_inside
            and all(node.op in (IF, LOOP) for node in around[depth:])
            and not self.of_kind(memory.length, inner)
            and all(
                self.counts[node.result] == len(self.of_kind(memory.get, node.result))
                for node in self._fetched(outer, field)
            )
        )

    def flatten_into(self, outer: Var) -> bool:
        appends = self.of_kind(memory.append, outer)
        if self.handovers(outer) or len(appends) != 1:
            return False
        (append,) = appends
        fields = [k for k, x in enumerate(append.operands[1:]) if self._is_nested(x, append, k)]
        layout = tuple(INDEX if k in fields else x for k, x in enumerate(append.attrs["layout"]))
        for field in fields:
            self._flatten(outer, append, field)
        for node in (append, *self.of_kind(memory.get, outer)) if fields else ():
            node.attrs = node.attrs | {"layout": layout}
        return bool(fields)

    def _flatten(self, outer: Any, append: Node, field: int) -> None:
        """The variables that held an inner tape now hold the position of its first record."""
        inner: Any = append.operands[1 + field]
        each = as_extent(inner.node.operands[0])
        is_known = all(self.order.get(var, -1) < self.order[outer] for var in mentioned(each))
        each = each if is_known and not sizes.may_divide_by_zero(each) else 1
        builder = Builder()
        builder.origin = inner.node.origin
        flat = memory.sequence.emit(builder, as_operand(as_extent(outer.node.operands[0]) * each))
        flat.name = inner.name
        self.blocks[outer.node].replace(outer.node, [outer.node, *builder.block.nodes])
        inner.node.op, inner.node.operands = memory.length, [flat]
        for node in (fetched := self._fetched(outer, field)):
            node.attrs = node.attrs | {"type": INDEX}
        for start in (inner, *(node.result for node in fetched)):
            start.type = INDEX
            for node in self.accesses[start]:
                node.operands[0] = flat
                if node.op is memory.get:
                    node.operands[1] = as_operand(sizes.of(start) + as_extent(node.operands[1]))


def flatten_tapes(body: Block) -> Block:
    """In place, a level at a time from the outside in."""
    while any(node.op is memory.sequence for node in body.walk()):
        flattener = _Flattener(body)
        outermost = [x for x in flattener.homes if not flattener.handovers(x)]
        if not [outer for outer in outermost if flattener.flatten_into(outer)]:
            break
    return body
