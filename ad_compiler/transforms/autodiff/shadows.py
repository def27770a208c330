"""Shadows for the memory whose identity is known only at run time.

A reference that is swapped in a loop, chosen by a branch or kept in a list gets its shadow in the
forward sweep, where the shadow can take the same way. So do the items of a list, unless that stays
under one name and they have one shape. The adjoint leaves these shadows zero, so that it can run
again. A tiny item has only a number, which is its row in one array of cotangents.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from ad_compiler.ir import sizes
from ad_compiler.ir.builder import Builder, substitute, twins
from ad_compiler.ir.flow import is_memory
from ad_compiler.ir.nodes import OPTIONAL, Block, Const, Node, Operand, Var, defined, type_of
from ad_compiler.ir.types import INDEX, INT64, Storage, Type
from ad_compiler.primitives import memory
from ad_compiler.primitives.core import zeros
from ad_compiler.transforms.analysis.activity import Activity
from ad_compiler.transforms.analysis.sequences import Sequences
from ad_compiler.transforms.analysis.stacks import Row, Stack, extents_of
from ad_compiler.transforms.autodiff.pairing import Pairing


def _homes_of_lists(activity: Activity) -> dict[Any, Block]:
    """For each class of sequences that never leaves the body, the innermost block it stays in."""
    aliases, paths = activity.aliases, defaultdict(list)

    def visit(path: tuple[Block, ...]) -> None:
        for var in (x for x in defined(path[-1]) if x.type.storage is Storage.SEQUENCE):
            for group in aliases.reachable([var]):
                paths[group].append(path)
        for region in (region for node in path[-1].nodes for region in node.regions):
            visit((*path, region))

    visit((body := activity.body,))
    public = aliases.reachable([*body.params, *body.results])
    return {
        group: [blocks[0] for blocks in zip(*own, strict=False) if len(set(blocks)) == 1][-1]
        for group, own in paths.items()
        if group not in public
    }


class Shadows(Pairing):
    prefix = "d"

    def __init__(self, activity: Activity) -> None:
        super().__init__(activity)
        self.travelling = set(map(activity.aliases.find, activity.aliases.crossing))
        self.of_fields: dict[tuple[Node, int], Operand] = {}  # by the new `append`
        self.sequences = Sequences(activity.body)
        self.uniform = set(filter(self._is_uniform, self.sequences.homes))
        self.numbered = _homes_of_lists(activity) if self.sequences.homes else {}
        self.counters: dict[Any, dict[Type, Var]] = defaultdict(dict)  # by class of sequences
        self.copies: dict[Block, Block] = {}
        self.rows: dict[Any, tuple[Var, Operand]] = {}  # by new variable, or `append` and field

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

    def splice(self, block: Block, arguments: Sequence[Operand] | None = None) -> list[Operand]:
        self.copies[block] = self.builder.block
        return super().splice(block, arguments)

    def _counter(self, sequence: Any, item: Type) -> Var | None:
        """Of the items of this type in all the lists that `sequence` may be, if they have one."""
        group = self.activity.key(sequence)
        if group not in self.numbered or not item.is_tiny:
            return None
        if item not in self.counters[group]:
            builder = Builder()
            self.counters[group][item] = memory.new.emit(builder, Const(0, INT64))
            self.counters[group][item].name = "item_count"
            self.copies[self.numbered[group]].nodes[:0] = builder.block.nodes
        return self.counters[group][item]

    def stored_partner(self, node: Node, position: int) -> Operand:
        if counter := self._counter(node.operands[0], node.attrs["layout"][position]):
            number = memory.read.emit(self.builder, counter)
            memory.accumulate.emit(self.builder, counter, Const(1, INT64))
            self.rows[self._latest, position] = counter, number
            return number
        shadow = self.of_fields[self._latest, position] = self._blank(node.operands[position + 1])
        return shadow

    def stored_type(self, sequence: Any, value: Type) -> Type:
        return INDEX if self._counter(sequence, value) else value.as_reference()

    def pair(self, var: Var, partner: Operand) -> None:
        if is_memory(partner):
            return super().pair(var, partner)
        node: Any = var.node
        counter: Any = self._counter(node.operands[0], var.type)
        self.rows[self.mapping[var]] = counter, partner
        return None

    def _numbered_rows(self) -> dict[Any, Row]:
        """Each array is never made, but its cotangent is."""
        arrays = {}
        for group, counters in self.counters.items():
            builder = Builder(self.copies[self.numbered[group]])
            for item, counter in counters.items():
                count = sizes.of(memory.read.emit(builder, counter))
                arrays[counter] = Stack(builder, count, item, (), "items").array
        return {key: Row(arrays[counter], number) for key, (counter, number) in self.rows.items()}

    def rewrite(self, body: Block) -> tuple[Block, dict[Any, Any]]:
        """The new block, and its shadows: by variable, by `append` and field, and `_stand_ins`."""
        block = self.builder.block
        block.params = twins(body.params, self.mapping)
        for param in filter(self.is_paired, body.params):
            self.pair(param, self._blank(param))
        block.results = self.splice(body)
        shadows = {self.mapping[var]: shadow for var, shadow in self.partners.items()}
        return block, shadows | self.of_fields | self._stand_ins(block) | self._numbered_rows()

    def _stand_ins(self, body: Block) -> dict[Any, Operand]:
        """By uniform sequence and field: an array that is never made, but whose cotangent is."""
        found: dict[Any, Operand] = {}
        active = {self.mapping[old]: old for old in self.uniform if old in self.activity}
        for block in body.blocks() if active else ():
            builder = Builder(block)
            for sequence in [x for node in block.nodes for x in node.results if x in active]:
                old, count = active[sequence], memory.length.emit(builder, sequence)
                length, count.name = sizes.of(count), f"{OPTIONAL}len_{old.name}"
                for field in (fields := self.activity.active_fields(old)):
                    name = old.name + f"_field_{field}" * (len(fields) > 1)
                    row = substitute(self.sequences.field_type(old, field), self.mapping)
                    stack = Stack(builder, length, row, extents_of(body.params), name)
                    found[sequence, field] = stack.array
        return found
