"""Turns a sequence into arrays if its final length is known, and all its items have one shape.

The gradient of such a list is one array too, where each item would have had a shadow of its own.
And a loop that fills it writes to its own rows, so that threads can share it.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any

from ad_compiler.ir import sizes, switches
from ad_compiler.ir.builder import Rewriter, substitute
from ad_compiler.ir.flow import is_memory
from ad_compiler.ir.nodes import (
    Block,
    Const,
    Node,
    Var,
    as_extent,
    as_operand,
    is_counted,
    type_of,
)
from ad_compiler.ir.sizes import Extent
from ad_compiler.ir.types import FLOAT64
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory, views
from ad_compiler.primitives.core import Term
from ad_compiler.primitives.views import At, whole
from ad_compiler.transforms.analysis.stacks import Stack, row_of
from ad_compiler.transforms.cleanup.simplify import simplify
from ad_compiler.transforms.memory.list_plans import Plan, Planner

_ACCESSES = (memory.append, memory.get, memory.length)


def _copied_rows(loop: Node) -> tuple[Node, Var] | None:
    """The `get` and the array of a loop that only copies items to all the rows of that array."""
    if not is_counted(loop) or loop.operands or len(loop.regions[0].nodes) != 3:
        return None
    (index,), (item, place, store) = loop.regions[0].params, loop.regions[0].nodes
    if (item.op, place.op, store.op) != (memory.get, views.index, memory.write):
        return None
    array, row = place.operands[0], sizes.of(index)
    bounds = (loop.attrs["start"], loop.attrs["step"], loop.attrs["stop"], *item.result.type.shape)
    is_copy = (
        bounds == (0, 1, *type_of(array).shape)
        and as_extent(item.operands[1]) == row
        and place.attrs["items"] == (At(row), *whole(item.result.type.shape))
        and store.operands == [place.result, item.result]
    )
    return (item, array) if is_copy else None  # type: ignore[return-value]


class _Converter(Rewriter):
    def __init__(self, plans: dict[Any, Plan], handed_on: Collection[Var]) -> None:
        super().__init__()
        self.plans, self.handed_on = plans, handed_on
        self.begun: dict[Node, list[Var]] = defaultdict(list)
        self.finished: dict[Node, list[Var]] = defaultdict(list)
        for sequence, plan in plans.items():
            self.begun[plan.first].append(sequence)
            self.finished[plan.last].append(sequence)
        self.stacks: dict[Any, list[Stack]] = {}
        self.contents: dict[Stack, Var] = {}  # of those that no longer change

    def visit(self, node: Node) -> None:
        for sequence in self.begun.get(node, ()):
            self._allocate(sequence, self.plans[sequence])
        accessed: Any = node.operands[0] if node.op in _ACCESSES else None
        if accessed in self.plans:
            self._access(node)
        elif accessed in self.handed_on:
            self._access_array(node)
        elif not self._copies_at_once(node):
            self.copy(node)
        for sequence in self.finished.get(node, ()):
            self._finish(sequence, self.plans[sequence])

    def _finish(self, sequence: Var, plan: Plan) -> None:
        pairs = zip(self.stacks[sequence], plan.fields, strict=True)
        self.contents |= {stack: stack.content() for stack, field in pairs if field.is_value}
        if sequence in self.handed_on:
            (stack,), total = self.stacks[sequence], substitute(plan.records.total, self.mapping)
            self.mapping[sequence] = stack.rows(total, self.contents[stack]).operand

    def _allocate(self, sequence: Var, plan: Plan) -> None:
        total, fields, valid = substitute(
            (plan.records.total, tuple(plan.fields), tuple(plan.valid)), self.mapping
        )
        self._require_countable(total, valid)
        self.stacks[sequence] = [
            Stack(self.builder, total, field, valid, sequence.name) for field in fields
        ]

    def _require_countable(self, total: Extent, valid: Collection[Extent]) -> None:
        """A total that wrapped round would give an array that is too short."""
        terms = [(atoms, factor) for atoms, factor in sizes.terms_of(total) if atoms]
        is_modest = all(len(atoms) == 1 and sizes.of(*atoms) in valid for atoms, _ in terms)
        if is_modest or [(len(atoms), factor) for atoms, factor in terms] == [(1, 1)]:
            return
        bound = zero = Term(self.builder, Const(0, FLOAT64))
        for atoms, factor in terms:
            factors = (ew.absolute(zero.constant(sizes.of(atom))) for atom in atoms)
            bound = bound + functools.reduce(operator.mul, factors) * abs(factor)
        attrs = {"error": MemoryError, "message": "this list is too long", "implicit": True}
        memory.check.emit(self.builder, (bound < 2.0**62).operand, **attrs)

    def _access(self, node: Node) -> None:
        sequence, *operands = node.operands
        stacks, operands = self.stacks[sequence], self.operands(operands)
        length = substitute(self.plans[sequence].records.before[node], self.mapping)
        if node.op is memory.append:
            for stack, x in zip(stacks, operands, strict=True):
                stack.put(length, memory.read.emit(self.builder, x) if is_memory(x) else x)
        elif node.op is memory.length:
            self.mapping[node.result] = as_operand(length)
        else:
            stack = stacks[node.attrs["field"]]
            item = stack.row(as_extent(operands[0]), self.contents.get(stack))
            if is_memory(item) and node.result.type.is_value:
                item = memory.read.emit(self.builder, item)
            self.mapping[node.result], item.name = item, node.result.name

    def _access_array(self, node: Node) -> None:
        array, *position = self.operands(node.operands)
        length, shape = type_of(array).shape[0], type_of(array).shape[1:]
        is_get = node.op is memory.get
        found = row_of(self.builder, array, as_extent(*position), shape) if is_get else None
        self.mapping[node.result] = found or as_operand(length)

    def _copies_at_once(self, node: Node) -> bool:
        item, array = _copied_rows(node) or (None, None)
        if item is None or item.operands[0] not in self.plans:
            return False
        stack, target = self.stacks[item.operands[0]][item.attrs["field"]], self.operand(array)  # type: ignore[arg-type]
        if stack in self.contents:
            rows = stack.rows(type_of(target).shape[0], self.contents[stack])
            memory.write.emit(self.builder, target, rows.operand)
        return stack in self.contents


def _retype(body: Block, planner: Planner) -> None:
    """In place: give the variables and the records that hold lists the types of their arrays."""
    for name, array in planner.arrays.items():
        name.type = name.type if name in planner.plans else array
    by_class = {planner.aliases.find(name): array for name, array in planner.arrays.items()}
    for node in (x for x in body.walk() if x.op in (memory.append, memory.get)):
        slots = planner.aliases.slots(node.operands[0])
        fields = (by_class.get(slots.get(k), old) for k, old in enumerate(node.attrs["layout"]))
        node.attrs = node.attrs | {"layout": memory.layout_of(list(fields))}
        if node.op is memory.get:
            node.attrs["type"] = node.result.type


def _converted(body: Block, suits: Callable[[Node], bool], is_for_reader: bool = False) -> Block:
    has_sequences = any(node.op is memory.sequence for node in body.walk())
    if not has_sequences or not (planner := Planner(body, suits)).plans:
        return body
    if planner.arrays:
        _retype(body, planner)
    body = simplify(_Converter(planner.plans, planner.arrays).region(body), None, is_for_reader)
    # Now for the lists that held them.
    return _converted(body, suits, is_for_reader) if planner.arrays else body


def lists_to_arrays(body: Block, is_for_reader: bool = False) -> Block:
    return _converted(body, lambda _: True, is_for_reader) if switches.optimizes() else body


def tapes_to_arrays(body: Block) -> Block:
    """Only for loops that carry nothing: the others gain no threads, and would have to copy."""
    return _converted(body, lambda loop: not loop.operands)
