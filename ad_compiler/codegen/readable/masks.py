"""Shows `where(flags, d / x * y, times(over(d, x), y))` as one formula.

Its `times` and `over` get the flags as a third operand. Where those hold, they are `*` and `/`.
"""

from __future__ import annotations

from typing import Any

from ad_compiler.ir.builder import Rewriter
from ad_compiler.ir.nodes import Block, Node, Operand, type_of
from ad_compiler.primitives import elementwise as ew

_MASKED = {ew.multiply: ew.times, ew.divide: ew.over}


def _unsigned(value: Any) -> tuple[Any, list[Node]]:
    """What a value negates, and the negations on the way."""
    node = getattr(value, "node", None)
    if node is None or node.op is not ew.negative:
        return value, []
    inner, negations = _unsigned(node.operands[0])
    return inner, [*negations, node]


def _steps(plain: Any, masked: Any, is_negated: bool = False) -> list[Node] | None:
    """The nodes that lead to `masked` from what both start with, if `plain` is made alike."""
    (plain, signs), (masked, negations) = _unsigned(plain), _unsigned(masked)
    is_negated ^= (len(signs) + len(negations)) % 2 == 1
    if plain is masked:
        return None if is_negated else negations
    a, b = getattr(plain, "node", None), getattr(masked, "node", None)
    if a is None or b is None or a.op not in _MASKED or b.op not in (a.op, _MASKED[a.op]):
        return None
    for first, other in [a.operands, a.operands[::-1]][: 1 + (a.op is ew.multiply)]:
        earlier = _steps(first, b.operands[0], is_negated) if other == b.operands[1] else None
        if earlier is not None:
            return [*earlier, b, *negations]
    return None


class _Merger(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.made: dict[tuple[Block, Node, Operand], Operand] = {}

    def visit(self, node: Node) -> None:
        steps = _steps(node.operands[1], node.operands[2]) if node.op is ew.where else None
        if not steps or type_of(node.operands[2]) != node.result.type:
            self.copy(node)
            return
        flags, value = self.operands([node.operands[0], steps[0].operands[0]])
        for step in steps:
            if (key := (self.builder.block, step, flags)) not in self.made:
                made = step.op.emit(self.builder, value, *self.operands(step.operands[1:]))
                made.node.operands += [flags] * (step.op in _MASKED.values())
                made.name = (node if step is steps[-1] else step).result.name
                self.made[key] = made
            value = self.made[key]
        self.mapping[node.result] = value


def with_flags_as_arguments(body: Block) -> Block:
    has_choices = any(node.op is ew.where for node in body.walk())
    return _Merger().region(body) if has_choices else body
