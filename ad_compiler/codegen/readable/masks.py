"""Shows `where(flags, d / x * y, times(over(d, x), y))` as one formula.

Its `times` and `over` get the flags as a third operand. Where those hold, they are `*` and `/`.
"""

from __future__ import annotations

from typing import Any

from ad_compiler.ir.builder import Rewriter
from ad_compiler.ir.nodes import Block, Node, Operand, type_of
from ad_compiler.primitives import elementwise as ew

_MASKED = {ew.multiply: ew.times, ew.divide: ew.over}


def _steps(plain: Any, masked: Any) -> list[Node] | None:
    """The nodes that lead to `masked` from what both start with, if `plain` is made alike."""
    if plain is masked:
        return []
    a, b = getattr(plain, "node", None), getattr(masked, "node", None)
    if a is None or b is None or b.op not in (a.op, _MASKED.get(a.op)) or a.regions:
        return None
    orders = [a.operands, a.operands[::-1]][: 1 + (a.op is ew.multiply)]
    for first, *others in orders if a.op in (*_MASKED, ew.negative) else ():
        if others == b.operands[1:] and (earlier := _steps(first, b.operands[0])) is not None:
            return [*earlier, b]
    return None


class _Merger(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.made: dict[tuple[Block, Node, Operand], Operand] = {}

    def visit(self, node: Node) -> None:
        steps = _steps(*node.operands[1:]) if node.op is ew.where else None
        if not steps or type_of(node.operands[2]) != node.result.type:
            self.copy(node)
            return
        flags, value = self.operands([node.operands[0], steps[0].operands[0]])
        for step in steps:
            if (key := (self.builder.block, step, flags)) not in self.made:
                made = step.op.emit(self.builder, value, *self.operands(step.operands[1:]))
                made.node.operands += [flags] * (step.op is not ew.negative)
                made.name = (node if step is steps[-1] else step).result.name
                self.made[key] = made
            value = self.made[key]
        self.mapping[node.result] = value


def with_flags_as_arguments(body: Block) -> Block:
    has_choices = any(node.op is ew.where for node in body.walk())
    return _Merger().region(body) if has_choices else body
