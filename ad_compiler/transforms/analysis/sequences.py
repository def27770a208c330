"""Who uses each sequence of a block, and what its records hold."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import (
    Block,
    Node,
    Var,
    as_extent,
    is_counted,
    mentioned,
    progress,
    type_of,
)
from ad_compiler.ir.types import Type
from ad_compiler.primitives import memory
from ad_compiler.primitives.core import Role, role_of


class Sequences:
    def __init__(self, body: Block) -> None:
        self.counts = body.use_counts()
        self.homes: dict[Var, Block] = {}  # of the sequences that are made here
        # By first operand: the views, loads and stores of each array or sequence.
        self.accesses: dict[Any, list[Node]] = defaultdict(list)
        # For nodes and variables: the position in the program, and the nodes around it.
        self.order: dict[Any, int] = {}
        self.around: dict[Any, tuple[Node, ...]] = {}
        self._visit(body, ())

    def _visit(self, block: Block, around: tuple[Node, ...]) -> None:
        self._place(block.params, around)
        for node in block.nodes:
            self._place([node, *node.results], around)
            if node.op is memory.sequence:
                self.homes[node.result] = block
            elif role_of(node.op) in (Role.VIEW, Role.LOAD, Role.STORE):
                self.accesses[node.operands[0]].append(node)
            for region in node.regions:
                self._visit(region, (*around, node))

    def _place(self, items: list[Any], around: tuple[Node, ...]) -> None:
        self.order |= dict.fromkeys(items, len(self.order))
        self.around |= dict.fromkeys(items, around)

    def of_kind(self, op: Any, sequence: Var) -> list[Node]:
        return [node for node in self.accesses[sequence] if node.op is op]

    def handovers(self, sequence: Var) -> int:
        """How often it is handed on, where accesses under another name may follow."""
        return self.counts[sequence] - len(self.accesses[sequence])

    def is_handed_over(self, reference: Any, append: Node) -> bool:
        """Whether it is a new array that only its record leads to from now on."""
        is_new = reference.node is not None and reference.node.op in (memory.new, memory.empty)
        is_own = is_new and self.around[reference] == self.around[append]
        return is_own and self.handovers(reference) == 1 and self._is_done(reference, append)

    def _is_done(self, reference: Var, moment: Node) -> bool:
        accesses = self.accesses[reference]
        parts = (node.result for node in accesses if role_of(node.op) is Role.VIEW)
        return all(self.order[node] < self.order[moment] for node in accesses) and all(
            not self.handovers(view) and self._is_done(view, moment) for view in parts
        )

    def path(self, sequence: Var, node: Node) -> tuple[Node, ...]:
        """From a node of the sequence's own block inwards to `node`."""
        return (*self.around[node][len(self.around[sequence]) :], node)

    def reader(self, loop: Node, tape: Var) -> Node | None:
        """The loop whose iterations take the same records as those of `loop` gave."""
        gets = self.of_kind(memory.get, tape)
        is_own = tape in self.homes and loop in self.homes[tape].nodes and not self.handovers(tape)
        if not (gets and is_own and len(self.accesses[tape]) == len(gets) + 1):
            return None
        reader = self.path(tape, gets[0])[0]
        if not is_counted(reader) or loop.attrs["reverse"] or reader is loop:
            return None
        number = progress(loop.attrs, reader.regions[0].params[0])[1]
        is_alike = all(reader.attrs[key] == loop.attrs[key] for key in ("start", "stop", "step"))
        are_own = (reader in self.around[x] and as_extent(x.operands[1]) == number for x in gets)
        return reader if is_alike and all(are_own) else None

    def field_type(self, sequence: Var, field: int) -> Type | None:
        """The type that a field has in every record, if the sequence's own block can name it."""
        types = {type_of(x.operands[1 + field]) for x in self.of_kind(memory.append, sequence)}
        fetched = self.of_kind(memory.get, sequence)
        types |= {node.result.type for node in fetched if node.attrs["field"] == field}
        depth = len(self.around[sequence])
        extents = [extent for each in types for extent in each.shape]
        is_fixed = all(len(self.around.get(var, ())) <= depth for var in mentioned(extents))
        is_safe = not any(map(sizes.may_divide_by_zero, extents))
        return types.pop() if is_fixed and is_safe and len(types) == 1 else None
