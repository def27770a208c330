"""Turns a sequence into arrays if its final length is known, and all its items have one shape.

The gradient of such a list is one array too, where each item would have had a shadow of its own.
And a loop that fills it writes to its own rows, so that threads can share it.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from ad_compiler.ir import sizes, switches
from ad_compiler.ir.builder import Rewriter, substitute
from ad_compiler.ir.flow import is_memory
from ad_compiler.ir.nodes import (
    IF,
    LOOP,
    Block,
    Const,
    Node,
    Operand,
    Var,
    as_extent,
    as_operand,
    is_counted,
    mentioned,
    type_of,
    uses,
)
from ad_compiler.ir.sizes import Extent
from ad_compiler.ir.types import FLOAT64, Type
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory, views
from ad_compiler.primitives.core import Term
from ad_compiler.primitives.views import At, whole
from ad_compiler.transforms.sequences import Sequences
from ad_compiler.transforms.simplify import simplify
from ad_compiler.transforms.stacks import Stack, extents_of, row_of

# A loop with a constant bound beyond this is likely to be ended by an error.
MOST_ITEMS = 1 << 27
_ACCESSES = (memory.append, memory.get, memory.length)


class _Count(NamedTuple):
    """How many records a block appends, and how many of those precede each access."""

    total: Extent
    before: dict[Node, Extent]


class _Plan(NamedTuple):
    records: _Count
    fields: Sequence[Type]
    valid: set[Extent]
    first: Node  # of its block's nodes, to use it
    last: Node  # to append to it


def _is_large(item: Operand) -> bool:
    return type_of(item).is_value and not type_of(item).is_tiny


def _count(block: Block, involved: set[Node], valid: set[Extent]) -> _Count | None:
    """`involved` are the accesses and the nodes around them."""
    total: Extent = 0
    before: dict[Node, Extent] = {}
    for node in filter(involved.__contains__, block.nodes):
        before[node] = total
        total += int(node.op is memory.append)
        for region in node.regions:
            inner = _count(region, involved, valid) if node.op in (IF, LOOP) else None
            if inner is None or (inner.total != 0 and not is_counted(node)):
                return None
            trips, done = _progress(node) if inner.total != 0 else (0, 0)
            before |= {x: total + done * inner.total + n for x, n in inner.before.items()}
            total += (trips if trips in valid else sizes.maximum(trips, 0)) * inner.total
    return _Count(total, before)


def _progress(loop: Node) -> tuple[Extent, Extent]:
    """The number of iterations, and of those that ran before the present one."""
    start, stop, step = (loop.attrs[key] for key in ("start", "stop", "step"))
    trips = sizes.trip_count(start, stop, step)
    number = sizes.floor_divide(sizes.of(loop.regions[0].params[0]) - start, step)
    return trips, trips - 1 - number if loop.attrs["reverse"] else number


class _Planner(Sequences):
    def __init__(self, body: Block, suits: Callable[[Node], bool]) -> None:
        super().__init__(body)
        self.given, self.suits = extents_of(body.params), suits
        self.plans = {
            x: plan for x in self.homes if not self.handovers(x) and (plan := self._plan(x))
        }
        # The inner list that each of these fields holds. As an array, it frees the outer list.
        self.inner: dict[tuple[Any, int], Var] = {}
        for outer in (x for x in self.homes if not self.handovers(x)):
            appends = self.of_kind(memory.append, outer)
            items: Any = appends[0].operands[1:] if len(appends) == 1 else ()
            for field, inner in enumerate(items):
                if inner in self.homes and (plan := self._inner_plan(inner, appends[0], field)):
                    self.plans[inner], self.inner[outer, field] = plan, inner

    def _is_known(self, sequence: Var, extents: Any) -> bool:
        """Whether these can be computed before the sequence is first used."""
        first = self.order[self.path(sequence, self.accesses[sequence][0])[0]]
        return all(self.order.get(var, -1) < first for var in mentioned(extents))

    def _plan(self, sequence: Var) -> _Plan | None:
        accesses, appends = self.accesses[sequence], self.of_kind(memory.append, sequence)
        loops = [loop for node in appends for loop in self.path(sequence, node)[:-1]]
        if not loops or not all(map(self.suits, loops)):
            return None
        fields: Any = [self.field_type(sequence, k) for k in range(len(appends[0].operands) - 1)]
        kept = [(x, node) for node in appends for x in node.operands[1:] if is_memory(x)]
        if not all(fields) or not all(self.is_handed_over(*each) for each in kept):
            return None
        involved = {node for access in accesses for node in self.path(sequence, access)}
        arrays = (var for node in involved for var in uses(node) if self._is_known(sequence, var))
        valid = self.given | extents_of(arrays)
        count = _count(self.homes[sequence], involved, valid)
        if count is None or not self._is_known(sequence, [count.total, *fields]):
            return None
        first, last = (self.path(sequence, node)[0] for node in (accesses[0], appends[-1]))
        is_huge = isinstance(count.total, int) and count.total > MOST_ITEMS
        if is_huge or sizes.may_divide_by_zero(count.total) or self._would_cost(sequence, last):
            return None
        return _Plan(count, fields, valid, first, last)

    def _would_cost(self, sequence: Var, last: Node) -> bool:
        """Whether large items would be copied, where a list only points to them.

        One from outside the loop would be once for each iteration. And the adjoint of one that
        is read before the array is full would pass over all of it, if only for one element.
        """
        for node in self.accesses[sequence]:
            is_early = self.order[self.path(sequence, node)[0]] <= self.order[last]
            if node.op is memory.get and is_early and _is_large(node.result):
                return True
            items = filter(_is_large, node.operands[1:])
            depth = len(self.around[node])
            is_repeated = depth > len(self.around[sequence])
            if is_repeated and any(len(self.around[item]) < depth for item in items):
                return True
        return False

    def _inner_plan(self, inner: Any, keeping: Any, field: int) -> _Plan | None:
        """For a list that is only read once it has become an item of another."""
        outer, plan = keeping.operands[0], self._plan(inner) if self.handovers(inner) == 1 else None
        if plan is None or [each.is_value for each in plan.fields] != [True]:
            return None
        (item,), gets = plan.fields, self.of_kind(memory.get, outer)
        names = [node.result for node in gets if node.attrs["field"] == field]
        is_only_read = not any(self.handovers(x) or self.of_kind(memory.append, x) for x in names)
        types = {node.result.type for x in names for node in self.of_kind(memory.get, x)}
        is_full = self.order[self.path(inner, keeping)[0]] > self.order[plan.last]
        is_fixed = self._is_known(outer, [plan.records.total, item]) and types <= {item}
        is_valid = all(isinstance(extent, int) or extent in plan.valid for extent in item.shape)
        return plan if is_only_read and is_full and is_fixed and is_valid else None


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
    def __init__(self, plans: dict[Any, _Plan], inner: dict[tuple[Any, int], Var]) -> None:
        super().__init__()
        self.plans, self.inner, self.outer = plans, inner, {outer for outer, _ in inner}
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
        elif accessed and not is_memory(self.operand(accessed)):  # an inner list, now an array
            self._access_inner(node)
        elif accessed in self.outer and node.op is not memory.length:
            self._access_outer(node)
        elif not self._copies_at_once(node):
            self.copy(node)
        for sequence in self.finished.get(node, ()):
            pairs = zip(self.stacks[sequence], self.plans[sequence].fields, strict=True)
            self.contents |= {stack: stack.content() for stack, field in pairs if field.is_value}

    def _allocate(self, sequence: Var, plan: _Plan) -> None:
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

    def _array_type(self, inner: Var) -> Type:
        plan = self.plans[inner]
        (item,) = plan.fields
        return substitute(item.with_shape((plan.records.total, *item.shape)), self.mapping)

    def _access_outer(self, node: Node) -> None:
        (outer, *operands), attrs = node.operands, self.attrs(node)
        layout, operands = list(attrs["layout"]), self.operands(operands)
        for field in (k for k in range(len(layout)) if (outer, k) in self.inner):
            array = self._array_type(inner := self.inner[outer, field])
            (layout[field],) = memory.layout_of([array])
            if node.op is memory.append:
                (stack,) = self.stacks[inner]
                operands[field] = stack.rows(array.shape[0], self.contents[stack]).operand
            elif attrs["field"] == field:
                attrs["type"] = array
        attrs["layout"] = tuple(layout)
        result = node.op.emit(self.builder, self.operand(outer), *operands, **attrs)
        self.mapping |= dict.fromkeys(node.results, result)

    def _access_inner(self, node: Node) -> None:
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


def _converted(body: Block, suits: Callable[[Node], bool]) -> Block:
    planner = _Planner(body, suits)
    if not planner.plans:
        return body
    body = simplify(_Converter(planner.plans, planner.inner).region(body))
    return _converted(body, suits) if planner.inner else body  # now for the outer lists


def lists_to_arrays(body: Block) -> Block:
    return _converted(body, lambda _: True) if switches.optimizes() else body


def tapes_to_arrays(body: Block) -> Block:
    """Only for loops that carry nothing: the others gain no threads, and would have to copy."""
    return _converted(body, lambda loop: not loop.operands)
