"""Merges the thin matrix products of many iterations into one thick product.

Such are a layer applied to one sample or time step, and its weight gradient. A product of a matrix
and a vector waits for memory, and one of two matrices runs several times faster. The loop is cut
into batches of iterations. Each batch runs in stages, with the merged products between them, and
what a later stage needs waits in a stack: an array with a row for each iteration.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ad_compiler.ir import sizes
from ad_compiler.ir.builder import Rewriter, substitute, twins
from ad_compiler.ir.flow import Aliases
from ad_compiler.ir.nodes import (
    LOOP,
    RECUR,
    RECURSIVE,
    Block,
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
from ad_compiler.ir.sizes import Extent, Shape
from ad_compiler.ir.types import FLOAT32, FLOAT64, INDEX
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory, views
from ad_compiler.primitives.core import Term
from ad_compiler.primitives.reductions import masked_product, matmul, swap_last
from ad_compiler.primitives.views import At, Span
from ad_compiler.transforms.analysis.stacks import Stack, extents_of, row_of
from ad_compiler.transforms.optimise.stages import Iteration, assign_stages, maker
from ad_compiler.transforms.tuning import (
    DEEP,
    FEWEST_TRIPS,
    SHORTEST_SIDE,
    SMALLEST_MATRIX,
    THICK,
    Target,
)


class _Merge(NamedTuple):
    """A product of two factors, for a node that gives it or that adds it to `matrix`."""

    matrix: Any
    factors: tuple[Any, Any]
    share: Node | None = None  # what computes the product, if it is added


def _at_least(extent: Extent | None, least: int) -> bool:
    return not isinstance(extent, int) or extent >= least


def _is_large(matrix: Operand) -> bool:
    dtype, shape, _ = type_of(matrix)
    is_wide = len(shape) == 2 and all(_at_least(side, SHORTEST_SIDE) for side in shape)
    is_float = dtype in (FLOAT32, FLOAT64)
    return is_float and is_wide and _at_least(sizes.product(shape), SMALLEST_MATRIX)


def _application(loop: Iteration, node: Node) -> _Merge | None:
    """One matrix, applied to a vector or a few rows that differ in each iteration."""
    a, b = node.operands
    matrix, other = (b, a) if a in loop.varying else (a, b)
    rows = type_of(other).shape[:-1]
    is_thin = not rows or (other is a and not _at_least(rows[0], THICK))
    is_applied = is_thin and other in loop.varying and matrix not in loop.varying
    return _Merge(matrix, (a, b)) if is_applied else None


def _factors(product: Node) -> tuple[Any, Any] | None:
    """The operands of a product of matrices, or the two sides of an outer product."""
    if product.op not in (matmul, ew.multiply, ew.times) or product.result.type.rank != 2:
        return None
    (a, b), (rows, columns) = product.operands, product.result.type.shape
    if product.op is matmul:
        depth = type_of(b).shape[0]
        return None if isinstance(depth, int) and depth >= DEEP else (a, b)
    for column, row in ((a, b), (b, a)):
        if type_of(column).shape == (rows, 1) and type_of(row).shape in ((columns,), (1, columns)):
            return column, row
    return None


def _addition(loop: Iteration, node: Node) -> _Merge | None:
    """A product that is added to a matrix which the loop does not look at."""
    target, share, *indices = node.operands
    product: Any = share.node if share in loop.local else None  # type: ignore[union-attr]
    if indices or not product or not (factors := _factors(product)):
        return None
    is_free = target not in loop.varying and loop.aliases.find(target) not in loop.ordered
    is_whole = type_of(target).shape == type_of(share).shape
    # A factor that is the same in every iteration would be stored once for each.
    is_plain = is_free and is_whole and loop.varying.issuperset(factors)
    return _Merge(target, factors, product) if is_plain else None


_RECOGNISERS = {matmul: _application, memory.accumulate: _addition}


def _merges(loop: Iteration) -> dict[Node, _Merge]:
    found, counts = {}, loop.body.use_counts()
    for node in loop.body.nodes:
        merge = node.op in _RECOGNISERS and _RECOGNISERS[node.op](loop, node)
        is_gain = merge and _is_large(merge.matrix) and loop.is_fixed(merge.matrix, *merge.factors)
        if merge and is_gain and not (merge.share and counts[merge.share.result] > 1):
            found[node] = merge
    return found


def _rearranged(loop: Iteration, var: Var) -> Any:
    """The operand of a view that shows all of it, in the same way in every iteration."""
    node: Any = var.node
    if node not in loop.repeatable or node.op not in (views.index, views.transpose, views.reshape):
        return None
    source = node.operands[0]
    is_all = sizes.product(source.type.shape) == sizes.product(var.type.shape)
    is_steady = loop.local.isdisjoint(mentioned(list(node.attrs.values())))
    return source if is_all and is_steady else None


def _stride(loop: Iteration, var: Var) -> int | None:
    """For a view like `x[i]` of an array that stays the same, how far it moves with the index."""
    node, index = var.node, loop.body.params[0]
    if (
        node not in loop.repeatable
        or node.op is not views.index
        or node.operands[0] in loop.varying
    ):
        return None
    first, *others = node.attrs["items"]
    is_row = isinstance(first, At) and loop.local.intersection(mentioned(first)) == {index}
    if not is_row or not loop.local.isdisjoint(mentioned(others)):
        return None
    stride = sizes.coefficient(first.position, index)
    return stride if isinstance(stride, int) else None


class _Plan:
    """Which products are merged, and what each stage computes and keeps."""

    def __init__(self, loop: Iteration, merges: dict[Node, _Merge]) -> None:
        self.loop, body = loop, loop.body
        shares = {merge.share for merge in merges.values()}
        self.inputs: dict[Any, list[Var]] = {
            node: [merges[node].matrix, *merges[node].factors] if node in merges else [*uses(node)]
            for node in body.nodes
            if node not in shares
        }
        for param, result in zip(body.params[1:], body.results, strict=True):
            self.inputs[param] = [*mentioned([result, type_of(result).shape])]
        self.stages, possible = assign_stages(loop, self.inputs, merges)
        self.merges = {node: merges[node] for node in possible}
        self.kept: dict[Var, None] = {}
        for vertex, variables in self.inputs.items():
            if vertex in self.merges:
                factors = filter(loop.varying.__contains__, self.merges[vertex].factors)
                for factor in factors:
                    self._keep_factor(factor)
            elif vertex not in loop.repeatable:
                self._keep_for(self.stages[vertex], variables)

    def _keep_factor(self, var: Var) -> None:
        while source := _rearranged(self.loop, var):
            var = source
        if var.node not in self.merges and not _stride(self.loop, var):
            self.kept[var] = None
            self._keep_for(self.stages[maker(var)], [var])

    def _keep_for(self, stage: int, variables: Iterable[Var]) -> None:
        for var in filter(self.loop.local.__contains__, variables):
            if var.node in self.loop.repeatable:
                self._keep_for(stage, self.inputs[var.node])
            elif self.stages[maker(var)] != stage and not self._is_at_hand(var):
                self.kept[var] = None

    def _is_at_hand(self, var: Var) -> bool:
        return var is self.loop.body.params[0] or var.node in self.merges

    def within(self, stage: int, vertices: Iterable[Any]) -> list[Any]:
        return [vertex for vertex in vertices if self.stages.get(vertex) == stage]

    def most_rows(self, target: Target) -> Extent:
        results = (result for node in self.merges for result in node.results)
        width = sum(sizes.product(var.type.shape) for var in (*self.kept, *results))
        matrices = (sizes.product(x.matrix.type.shape) for x in self.merges.values())
        room = target.stack_room + sum(matrices)
        rows = sizes.floor_divide(room, sizes.maximum(width, 1))
        return sizes.minimum(sizes.maximum(rows, 1), target.most_rows)


def _plan(node: Node, aliases: Aliases) -> _Plan | None:
    if not is_counted(node) or "lanes" in node.attrs:
        return None
    ops = {inner.op for inner in node.regions[0].walk()}
    trips = sizes.trip_count(*(node.attrs[key] for key in ("start", "stop", "step")))
    if ops & {RECUR, RECURSIVE} or not ops & _RECOGNISERS.keys():
        return None
    if LOOP in ops and not node.operands:  # threads share long iterations better than batches
        return None
    loop = Iteration(node, aliases)
    merges = _merges(loop) if _at_least(trips, FEWEST_TRIPS) else {}
    plan = _Plan(loop, merges) if merges else None
    return plan if plan and plan.merges else None


class _Batch:
    """Emits `count` iterations of a loop with these `attrs`, from number `first` on."""

    def __init__(
        self, writer: Rewriter, plan: _Plan, attrs: dict[str, Any], first: Extent, count: Extent
    ) -> None:
        self.writer, self.builder, self.plan, self.loop = writer, writer.builder, plan, plan.loop
        self.first, self.count, self.attrs = first, count, attrs
        self.stacks: dict[Var, Term] = {}

    def emit(self, initial: list[Operand]) -> list[Operand]:
        carried = dict(zip(self.loop.body.params[1:], initial, strict=True))
        origin = self.builder.origin
        for stage in range(max(self.plan.stages.values()) + 1):
            self.builder.origin = origin
            self._stage(stage, carried)
            for node in self.plan.within(stage, self.plan.merges):
                self.builder.origin = node.origin
                self._merged(node, self.plan.merges[node])
        return list(carried.values())

    def _shape(self, var: Var) -> Shape:
        return substitute(var.type.shape, self.writer.mapping)

    def _set_index(self, number: Extent) -> None:
        index = self.attrs["start"] + number * self.attrs["step"]
        self.writer.mapping[self.loop.body.params[0]] = as_operand(index)

    def _provide(self, variables: Iterable[Var], ready: set[Var], row: Extent = 0) -> None:
        """Make these variables of the loop known at the cursor."""
        for var in variables:
            if var in self.loop.local and var not in ready:
                ready.add(var)
                if var.node in self.loop.repeatable:
                    self._provide(self.plan.inputs[var.node], ready, row)
                    self.writer.copy(var.node)
                else:
                    stack = self.stacks[var].operand
                    self.writer.mapping[var] = row_of(self.builder, stack, row, self._shape(var))

    def _nodes(self, stage: int) -> Iterator[Node]:
        for node in self.plan.within(stage, self.loop.body.nodes):
            if node not in self.loop.repeatable and node not in self.plan.merges:
                yield node

    def _stage(self, stage: int, carried: dict[Var, Operand]) -> None:
        plan, writer, builder, body = self.plan, self.writer, self.builder, self.loop.body
        nodes, params = list(self._nodes(stage)), plan.within(stage, carried)
        valid = substitute(tuple(extents_of(self.loop.outer)), writer.mapping)
        stacks = {
            var: Stack(builder, self.count, substitute(var.type, writer.mapping), valid)
            for var in plan.kept
            if plan.stages[maker(var)] == stage
        }
        if not (nodes or params or stacks):
            return
        number, ready = Var(INDEX), {body.params[0], *params}
        row = sizes.of(number) - self.first
        self._set_index(sizes.of(number))
        with builder.inside(Block([number, *twins(params, writer.mapping)])) as block:
            for node in nodes:
                builder.origin = node.origin
                self._provide(plan.inputs[node], ready, row)
                writer.visit(node)
                ready.update(node.results)
            self._provide([*stacks, *(x for p in params for x in plan.inputs[p])], ready, row)
            for var, stack in stacks.items():
                stack.put(row, writer.operand(var))
            block.results = [writer.operand(body.results[body.params.index(p) - 1]) for p in params]
        initial, reverse = [carried[param] for param in params], self.attrs["reverse"]
        bounds = {"start": self.first, "stop": self.first + self.count, "nonempty": True}
        made = builder.loop(block, initial, reverse=reverse, **bounds)
        carried.update(zip(params, made.results, strict=True))
        for var, stack in stacks.items():
            self.stacks[var] = stack.rows(self.count, stack.content())

    def _steady(self, var: Var) -> Term:
        self._provide([var], set())
        return Term(self.builder, self.writer.operand(var))

    def _stacked(self, var: Any) -> Term:
        if var in self.stacks:
            return self.stacks[var]
        node = var.node
        if stride := _stride(self.loop, var):
            self._set_index(self.first)
            start, *others = self.writer.attrs(node)["items"]
            rows = Span(start.position, self.count, stride * self.attrs["step"])
            return views.index(self._steady(node.operands[0]), items=(rows, *others))
        stack, attrs = self._stacked(node.operands[0]), self.writer.attrs(node)
        if node.op is views.transpose:
            return views.transpose(stack, axes=(0, *(1 + axis for axis in attrs["axes"])))
        if node.op is views.index:
            return views.index(stack, items=(Span(0, self.count), *attrs["items"]))
        return stack.reshape((self.count, *attrs["shape"]))

    def _merged(self, node: Node, merge: _Merge) -> None:
        matrix, (a, b) = self._steady(merge.matrix), merge.factors
        if merge.share is None:
            rows, right = (b, swap_last(matrix)) if a is merge.matrix else (a, matrix)
            side = node.attrs.get("masked")
            side = 1 - side if side is not None and a is merge.matrix else side
            product = masked_product(_as_rows(self._stacked(rows)), right, side)
            self.stacks[node.result] = product.reshape((self.count, *self._shape(node.result)))
            return
        left, right = _as_rows(swap_last(self._stacked(a))), _as_rows(self._stacked(b))
        side = merge.share.attrs.get("masked")
        if merge.share.op is ew.times:
            side = int(merge.share.operands[0] is not a)
        memory.accumulate(matrix, masked_product(swap_last(left), right, side))


def _as_rows(stack: Term) -> Term:
    return stack.reshape((sizes.product(stack.shape[:-1]), stack.shape[-1]))


class _Batching(Rewriter):
    def __init__(self, body: Block, target: Target) -> None:
        super().__init__()
        self.aliases, self.target = Aliases(body), target

    def _rounded_up(self, a: Extent, b: Extent) -> Extent:
        """In a variable, since every extent of a batch mentions it."""
        if isinstance(a, int) and isinstance(b, int):
            return -(-a // b)
        return as_extent(ew.floor_divide.emit(self.builder, as_operand(a + b - 1), as_operand(b)))

    def visit(self, node: Node) -> None:
        if not (plan := _plan(node, self.aliases)):
            self.copy(node)
            return
        attrs, initial = self.attrs(node), self.operands(node.operands)
        trips = sizes.maximum(sizes.trip_count(attrs["start"], attrs["stop"], attrs["step"]), 0)
        batches = self._rounded_up(trips, substitute(plan.most_rows(self.target), self.mapping))
        if batches == 1:
            self.bind(node.results, _Batch(self, plan, attrs, 0, trips).emit(initial))
            return
        number, rows = Var(INDEX), self._rounded_up(trips, sizes.maximum(batches, 1))
        done = sizes.of(number) * rows
        count = rows if rows * batches == trips else sizes.minimum(rows, trips - done)
        batch = _Batch(self, plan, attrs, done, count)
        carried = twins(node.regions[0].params[1:], self.mapping)
        with self.builder.inside(Block([number, *carried])) as block:
            block.results = batch.emit(list(carried))
        attrs |= {"start": 0, "stop": batches, "step": 1, "batches": True}
        self.builder.add(LOOP, initial, attrs, twins(node.results, self.mapping), [block])


def batch_products(body: Block, target: Target) -> Block:
    return _Batching(body, target).region(body)
