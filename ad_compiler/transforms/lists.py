"""Turns a sequence into arrays if its final length is known, and all its items have one shape.

The gradient of such a list is one array too, where each item would have had a shadow of its own.
And a loop that fills it writes to its own rows, so that threads can share it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ad_compiler.ir import sizes
from ad_compiler.ir.builder import Rewriter, substitute
from ad_compiler.ir.nodes import (
    IF,
    LOOP,
    Block,
    Node,
    Var,
    as_extent,
    as_operand,
    mentioned,
    type_of,
    uses,
)
from ad_compiler.ir.sizes import Extent
from ad_compiler.ir.types import Type
from ad_compiler.primitives import memory, views
from ad_compiler.primitives.views import At, whole
from ad_compiler.transforms.stacks import Stack, extents_of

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


def _is_counted(node: Node) -> bool:
    return node.op is LOOP and not node.attrs["guarded"] and node.attrs["stop"] is not None


def _count(block: Block, involved: set[Node], valid: set[Extent]) -> _Count | None:
    """`involved` are the accesses and the nodes around them."""
    total, before = _Count(0, {})
    for node in filter(involved.__contains__, block.nodes):
        before[node] = total
        total += int(node.op is memory.append)
        for region in node.regions:
            inner = _count(region, involved, valid) if node.op in (IF, LOOP) else None
            if inner is None or (inner.total != 0 and not _is_counted(node)):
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


class _Survey:
    def __init__(self, body: Block) -> None:
        self.counts, self.given = body.use_counts(), extents_of(body.params)
        self.order: dict[Any, int] = {}  # of nodes, and of the variables that they define
        self.parents: dict[Node, Node] = {}
        self.accesses: dict[Any, list[Node]] = defaultdict(list)
        for position, node in enumerate(body.walk()):
            self.order |= dict.fromkeys([node, *node.results], position)
            for region in node.regions:
                self.order |= dict.fromkeys(region.params, position)
                self.parents |= dict.fromkeys(region.nodes, node)
            if node.op in _ACCESSES:
                self.accesses[node.operands[0]].append(node)

    def _path(self, node: Node, creation: Node) -> list[Node]:
        """From a node outwards, up to the block in which the sequence is made."""
        parent = self.parents.get(node)
        is_top = parent is None or parent is self.parents.get(creation)
        return [node] if is_top else [node, *self._path(parent, creation)]  # type: ignore[arg-type]

    def plan(self, creation: Node, block: Block, suits: Callable[[Node], bool]) -> _Plan | None:
        accesses = self.accesses[creation.result]
        paths = {node: self._path(node, creation) for node in accesses}
        appends = [node for node in accesses if node.op is memory.append]
        loops = [around for node in appends for around in paths[node][1:]]
        escapes = self.counts[creation.result] > len(accesses)
        if escapes or not loops or not all(map(suits, loops)):
            return None
        fields, *others = {tuple(map(type_of, node.operands[1:])) for node in appends}
        fetched = (node for node in accesses if node.op is memory.get)
        if others or any(node.result.type != fields[node.attrs["field"]] for node in fetched):
            return None
        first, last = paths[accesses[0]][-1], paths[appends[-1]][-1]

        def is_known(var: Var) -> bool:
            return self.order.get(var, -1) < self.order[first]

        involved = {node for path in paths.values() for node in path}
        valid = self.given | extents_of(filter(is_known, (x for n in involved for x in uses(n))))
        count = _count(block, involved, valid) if all(x.is_value for x in fields) else None
        if count and all(map(is_known, mentioned([count.total, [x.shape for x in fields]]))):
            return _Plan(count, fields, valid, first, last)
        return None


def _copied_rows(loop: Node) -> tuple[Node, Var] | None:
    """The `get` and the array of a loop that only copies items to all the rows of that array."""
    if not _is_counted(loop) or loop.operands or len(loop.regions[0].nodes) != 3:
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
    def __init__(self, plans: dict[Any, _Plan]) -> None:
        super().__init__()
        self.plans = plans
        self.begun: dict[Node, list[Var]] = defaultdict(list)
        self.finished: dict[Node, list[Var]] = defaultdict(list)
        for sequence, plan in plans.items():
            self.begun[plan.first].append(sequence)
            self.finished[plan.last].append(sequence)
        self.stacks: dict[Any, list[Stack]] = {}
        self.contents: dict[Stack, Var] = {}  # of those that are full

    def visit(self, node: Node) -> None:
        for sequence in self.begun.get(node, ()):
            self._allocate(sequence, self.plans[sequence])
        if node.op in _ACCESSES and node.operands[0] in self.plans:
            self._access(node)
        elif not self._copies_at_once(node):
            self.copy(node)
        for sequence in self.finished.get(node, ()):
            self.contents |= {stack: stack.content() for stack in self.stacks[sequence]}

    def _allocate(self, sequence: Var, plan: _Plan) -> None:
        total, fields, valid = substitute(
            (plan.records.total, tuple(plan.fields), tuple(plan.valid)), self.mapping
        )
        self.stacks[sequence] = [
            Stack(self.builder, total, field, valid, sequence.name) for field in fields
        ]

    def _access(self, node: Node) -> None:
        sequence, *operands = node.operands
        stacks, operands = self.stacks[sequence], self.operands(operands)
        length = substitute(self.plans[sequence].records.before[node], self.mapping)
        if node.op is memory.append:
            for stack, value in zip(stacks, operands, strict=True):
                stack.put(length, value)
        elif node.op is memory.length:
            self.mapping[node.result] = as_operand(length)
        else:
            stack = stacks[node.attrs["field"]]
            item = stack.row(as_extent(operands[0]), self.contents.get(stack))
            item = item if stack in self.contents else memory.read.emit(self.builder, item)
            self.mapping[node.result], item.name = item, node.result.name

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
    made = [(x, block) for block in body.blocks() for x in block.nodes if x.op is memory.sequence]
    if not made:
        return body
    survey = _Survey(body)
    plans = {x.result: plan for x, block in made if (plan := survey.plan(x, block, suits))}
    return _Converter(plans).region(body) if plans else body


def lists_to_arrays(body: Block) -> Block:
    return _converted(body, lambda _: True)


def tapes_to_arrays(body: Block) -> Block:
    """Only for loops that carry nothing: the others gain no threads, and would have to copy."""
    return _converted(body, lambda loop: not loop.operands)
