"""Lets the adjoint of a dynamic program skip the cells that are off the chosen path.

A minimum or a maximum passes its cotangent to one of its operands, so in a table that they fill
nearly every cell's cotangent is zero.
"""

from __future__ import annotations

import math
from typing import Any

from ad_compiler.ir.builder import Builder
from ad_compiler.ir.flow import Aliases, effects_of
from ad_compiler.ir.nodes import IF, LOOP, Block, Const, Node, Operand, Var, uses
from ad_compiler.ir.types import is_floating
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory
from ad_compiler.primitives.core import Role, role_of

# The operands that must be zero for the result to be, whatever the others are.
_ZERO_FROM: dict[Any, tuple[int, ...]] = {
    ew.where: (1, 2),
    ew.add: (0, 1),
    ew.subtract: (0, 1),
    **dict.fromkeys((ew.negative, ew.cast, ew.times, ew.over), (0,)),
}


class _Zeros:
    """What is zero in a loop's body if the cell that `load` reads is."""

    def __init__(self, body: Block, load: Node) -> None:
        self.load, self.values, self.chosen = load, {load.result}, set[Operand]()
        for node in body.walk():
            operands = node.operands
            needed = [operands[k] for k in _ZERO_FROM.get(node.op, ())]
            if node.op is ew.multiply:
                needed = [x for x in operands if not (type(x) is Const and math.isfinite(x.value))]
            if needed and all(map(self.holds, needed)):
                self.values.add(node.result)
                if node.op is ew.where or not self.chosen.isdisjoint(needed):
                    self.chosen.add(node.result)

    def holds(self, operand: Operand) -> bool:
        return operand in self.values or (isinstance(operand, Const) and operand.value == 0)

    def changes_nothing(self, store: Node) -> bool:
        is_cleared = store.op is memory.write and store.operands[::2] == self.load.operands
        return (is_cleared or store.op is memory.accumulate) and self.holds(store.operands[1])


def _cotangent_of_cell(body: Block, aliases: Aliases) -> Var | None:
    """A number without which the body does nothing, and which it hands to one of several cells."""
    stores = [node for node in body.walk() if role_of(node.op) is Role.STORE]
    for load in body.nodes:
        if load in stores or load.regions:
            break
        if load.op is memory.read and load.result.type.is_scalar:
            table = aliases.find(load.operands[0])
            shares = [x for x in stores if aliases.find(x.operands[0]) == table]
            if len(shares) < 2 or not is_floating(load.result.type.dtype):
                continue
            zeros = _Zeros(body, load)
            choices = sum(x.operands[1] in zeros.chosen for x in shares)
            if choices > 1 and all(map(zeros.changes_nothing, stores)):
                return load.result
    return None


def _guard(body: Block, cotangent: Var) -> None:
    needed, first = {cotangent}, set()
    for node in reversed(body.nodes):
        if not needed.isdisjoint(node.results):
            first.add(node)
            needed.update(uses(node))
    rest = Block(nodes=[node for node in body.nodes if node not in first])
    body.nodes, builder = [node for node in body.nodes if node in first], Builder(body)
    builder.origin = body.nodes[-1].origin
    is_on_path = ew.not_equal.emit(builder, cotangent, Const(0, cotangent.type.dtype))
    builder.add(IF, [is_on_path], {}, [], [rest, Block()])


def _is_plain(node: Node) -> bool:
    return (node.op is IF or role_of(node.op) is not None) and not effects_of(node)


def follow_chosen_paths(body: Block) -> Block:
    """In place."""
    aliases = Aliases(body)
    for loop in [node for node in body.walk() if node.op is LOOP and not node.operands]:
        inner = loop.regions[0]
        if all(map(_is_plain, inner.walk())) and (found := _cotangent_of_cell(inner, aliases)):
            _guard(inner, found)
    return body
