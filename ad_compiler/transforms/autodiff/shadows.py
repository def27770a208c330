"""Shadows for the memory whose identity is known only at run time.

A reference that is swapped in a loop, chosen by a branch or kept in a list gets its shadow in the
forward sweep, where the shadow can take the same way. So do the items of a list, unless that stays
under one name and they have one shape. The adjoint leaves these shadows zero, so that it can run
again.
"""

from __future__ import annotations

from typing import Any

from ad_compiler.ir import sizes
from ad_compiler.ir.builder import Builder, substitute, twins
from ad_compiler.ir.flow import is_memory
from ad_compiler.ir.nodes import Block, Node, Operand, Var, type_of
from ad_compiler.ir.types import Type
from ad_compiler.primitives import memory
from ad_compiler.primitives.core import zeros
from ad_compiler.transforms.analysis.activity import Activity
from ad_compiler.transforms.analysis.sequences import Sequences
from ad_compiler.transforms.analysis.stacks import Stack, extents_of
from ad_compiler.transforms.autodiff.pairing import Pairing


class Shadows(Pairing):
    prefix = "d"

    def __init__(self, activity: Activity) -> None:
        super().__init__(activity)
        self.travelling = set(map(activity.aliases.find, activity.aliases.crossing))
        self.of_fields: dict[tuple[Node, int], Operand] = {}  # by the new `append`
        self.sequences = Sequences(activity.body)
        self.uniform = set(filter(self._is_uniform, self.sequences.homes))

    def _is_uniform(self, sequence: Var) -> bool:
        """Whether one array for each field can hold the cotangents of all records."""
        fields = self.activity.active_fields(sequence)
        types = (self.sequences.field_type(sequence, field) for field in fields)
        return not self.sequences.handovers(sequence) and all(x and x.is_value for x in types)

    def is_paired(self, operand: Operand) -> bool:
        if not is_memory(operand) or operand not in self.activity or operand in self.uniform:
            return False
        return not type_of(operand).is_reference or self.activity.key(operand) in self.travelling

    def _blank(self, operand: Operand) -> Var:
        return memory.new.emit(self.builder, zeros(self.builder, type_of(self.operand(operand))))

    def primitive(self, node: Node, copy: Node) -> None:
        if node.op in (memory.new, memory.empty) and self.is_paired(node.result):
            self.pair(node.result, self._blank(node.result))

    def copy(self, node: Node) -> Node:
        self._latest = super().copy(node)
        return self._latest

    def stored_partner(self, node: Node, position: int) -> Operand:
        shadow = self.of_fields[self._latest, position] = self._blank(node.operands[position + 1])
        return shadow

    def stored_type(self, value: Type) -> Type:
        return value.as_reference()

    def rewrite(self, body: Block) -> tuple[Block, dict[Any, Operand]]:
        """The new block, and its shadows: by variable, by `append` and field, and `_stand_ins`."""
        block = self.builder.block
        block.params = twins(body.params, self.mapping)
        for param in filter(self.is_paired, body.params):
            self.pair(param, self._blank(param))
        block.results = self.splice(body)
        shadows = {self.mapping[var]: shadow for var, shadow in self.partners.items()}
        return block, shadows | self.of_fields | self._stand_ins(block)

    def _stand_ins(self, body: Block) -> dict[Any, Operand]:
        """By uniform sequence and field: an array that is never made, but whose cotangent is."""
        found: dict[Any, Operand] = {}
        active = {self.mapping[old]: old for old in self.uniform if old in self.activity}
        for block in body.blocks() if active else ():
            builder = Builder(block)
            for sequence in [x for node in block.nodes for x in node.results if x in active]:
                old, length = active[sequence], sizes.of(memory.length.emit(builder, sequence))
                for field in self.activity.active_fields(old):
                    row = substitute(self.sequences.field_type(old, field), self.mapping)
                    stack = Stack(builder, length, row, extents_of(body.params), old.name)
                    found[sequence, field] = stack.array
        return found
