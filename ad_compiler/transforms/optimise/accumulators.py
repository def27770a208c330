"""Turns a carried value that each iteration only adds to into an accumulator.

The iterations then no longer depend on one another through it, so they may be reordered, merged
with another loop or shared among threads, and an array is added to in place.
"""

from __future__ import annotations

from ad_compiler.ir.builder import Rewriter, twins
from ad_compiler.ir.nodes import IF, LOOP, Block, Node, Var, captured, mentioned, uses
from ad_compiler.ir.types import FLOAT32, FLOAT64
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory
from ad_compiler.primitives.core import zeros


def _destination(var: Var, block: Block) -> int | None:
    """The one result of `block` that is `var` plus something, if nothing else depends on `var`."""
    users = [node for node in block.nodes if var in uses(node)]
    if len(users) + block.results.count(var) != 1:
        return None
    if not users:
        return block.results.index(var)
    (node,) = users
    position: int | None = None
    if node.regions and not var.type.is_tiny:
        return None  # a path that adds nothing must not cost a pass over the array
    if node.op is IF:
        found = {_destination(var, region) for region in node.regions}
        position = found.pop() if len(found) == 1 else None
    elif node.operands.count(var) != 1:
        return None
    elif node.op is ew.add or (node.op is ew.subtract and node.operands[0] is var):
        position = 0
    elif node.op is LOOP and var not in captured(node.regions):
        position = node.operands.index(var)
        position = position if _is_sum(node, position) else None
    if position is None or node.results[position].type != var.type:
        return None
    return _destination(node.results[position], block)


def _is_sum(loop: Node, position: int) -> bool:
    (body,) = loop.regions
    param = body.params[1 + position]
    is_fixed = not set(mentioned(param.type.shape)).intersection(body.params)
    is_float = param.type.is_value and param.type.dtype in (FLOAT32, FLOAT64)
    return is_fixed and is_float and _destination(param, body) == position


class _Summing(Rewriter):
    def visit(self, node: Node) -> None:
        carried = range(len(node.results)) if node.op is LOOP else ()
        sums = [position for position in carried if _is_sum(node, position)]
        if not sums:
            self.copy(node)
            return
        builder, (body,), initial = self.builder, node.regions, self.operands(node.operands)
        others = [position for position in carried if position not in sums]
        totals = {position: memory.new.emit(builder, initial[position]) for position in sums}
        params = twins([body.params[0], *(body.params[1 + k] for k in others)], self.mapping)
        with builder.inside(Block(params)) as block:
            for position, total in totals.items():
                self.mapping[body.params[1 + position]] = zeros(builder, total.type)
            results = self.splice(body)
            for position, total in totals.items():
                memory.accumulate.emit(builder, total, results[position])
            block.results = [results[position] for position in others]
        finals = twins([node.results[position] for position in others], self.mapping)
        builder.add(LOOP, [initial[k] for k in others], self.attrs(node), finals, [block])
        for position, total in totals.items():
            self.mapping[node.results[position]] = memory.read.emit(builder, total)


def accumulate_sums(body: Block) -> Block:
    return _Summing().region(body)
