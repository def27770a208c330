"""Emitting loop nests for one block, and keeping lazy arrays right when memory changes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

from ad_compiler.codegen.kernels import arrays
from ad_compiler.codegen.kernels.arrays import Array, Indices, Lazy, Strided
from ad_compiler.codegen.kernels.fusion import Schedule
from ad_compiler.codegen.kernels.nests import (
    COUNTERS,
    INDICES,
    Buffer,
    Compute,
    Element,
    Nest,
    Scalar,
    Step,
    Store,
    parts,
)
from ad_compiler.codegen.kernels.steps import Let
from ad_compiler.codegen.kernels.tuning import (
    CHEAPER_THAN_EXPANSION,
    CHEAPER_THAN_MEMORY,
    COSTLIEST_LAZY,
    FEWEST_EXPANDED,
    JUMP_PENALTY,
    SHORT_LOOP,
    SHORT_PENALTY,
)
from ad_compiler.ir import sizes, switches
from ad_compiler.ir.flow import Aliases
from ad_compiler.ir.nodes import Block, Const, Node, Op, Operand, Var, captured, type_of, uses
from ad_compiler.ir.origin import Origin
from ad_compiler.ir.sizes import Extent, Shape
from ad_compiler.ir.types import TINY, DType
from ad_compiler.primitives import views
from ad_compiler.primitives.elementwise import Elementwise, cast
from ad_compiler.primitives.reductions import Reduction

# Beside element-wise primitives and reductions, these take their operand element by element.
_STREAMING = (cast, views.index, views.pad)

Statement = Callable[[Indices], Store]


class Emitter:
    """`values` holds an `Array` for each array variable, and a `Buffer` for each sequence."""

    def __init__(self, block: Block, aliases: Aliases, outer: Emitter | None) -> None:
        self.block, self.aliases, self.outer = block, aliases, outer
        self.schedule = Schedule()
        self.values: dict[Var, Any] = {}
        self.position = -1
        self.origin: Origin | None = None
        self.last_use: dict[Var, int] = {}
        self.demand: Counter[Var] = Counter()  # more than one: worth computing once
        self.needs_memory: set[Any] = set(block.results)  # of the values that a user takes whole
        self._last_user: dict[Var, Node] = {}
        self.last_store: dict[Any, int] = {}
        self.buffers: set[Buffer] = set()  # the temporaries of this block
        self.shared_calls: dict[Any, list[Strided]] = {}  # their results
        self._watched: dict[Var, None] = {}  # values that read memory which may change
        for position, node in enumerate(block.nodes):
            self.last_use.update(dict.fromkeys(uses(node, extents=False), position))
            self.last_store.update(dict.fromkeys(aliases.stores(node), position))
            self.demand.update(x for x in set(node.operands) if isinstance(x, Var))
            self._last_user.update({x: node for x in node.operands if isinstance(x, Var)})
            if not isinstance(node.op, Elementwise | Reduction) and node.op not in _STREAMING:
                self.needs_memory.update(uses(node, extents=False))
            if node.regions:
                self.demand.update(dict.fromkeys(captured(node.regions, False), 2))
        results = [x for x in block.results if isinstance(x, Var)]
        self.last_use.update(dict.fromkeys(results, len(block.nodes)))
        self.demand.update(results)

    def add(self, step: Step) -> None:
        step.origin = self.origin
        self.schedule.add(step)

    def sole_user(self, var: Var) -> Node | None:
        return self._last_user.get(var) if self.demand[var] == 1 else None

    def lookup(self, var: Any) -> Any:
        return (
            self.values[var] if var in self.values or self.outer is None else self.outer.lookup(var)
        )

    def array(self, operand: Operand) -> Array:
        found = type_of(operand)
        if found.is_scalar:
            return Lazy(found.dtype, (), lambda _: operand)
        return self.lookup(operand)

    def define(self, var: Var, array: Array) -> None:
        if var.type.is_scalar:
            self.add(Let(var, array.at(())))
            return
        is_cheap = array.cost <= CHEAPER_THAN_MEMORY and len(array.reads) <= 1
        is_cheap = is_cheap or (array.cost <= CHEAPER_THAN_EXPANSION and _is_expansion(array))
        is_repeated = self.demand[var] > 1 and (not is_cheap or var in self.needs_memory)
        is_wanted = is_repeated or array.cost > COSTLIEST_LAZY or not switches.optimizes()
        if var.type.is_value and array.cost and is_wanted:
            array = self.copied(array)
        self.values[var] = array
        if var.type.is_value and array.reads:
            self._watched[var] = None

    def temporary(self, dtype: DType, shape: Shape, memory: Any = None) -> Strided:
        self.buffers.add(buffer := Buffer(dtype, shape, memory=memory, origin=self.origin))
        return Strided.of(buffer)

    def copied(self, array: Array) -> Strided:
        self.fill(target := self.temporary(array.dtype, array.shape), array)
        return target

    def in_memory(self, array: Array) -> Strided:
        return array if isinstance(array, Strided) else self.copied(array)

    def dense(self, array: Array) -> Strided:
        return array if isinstance(array, Strided) and array.is_dense else self.copied(array)

    def stretched(self, array: Array, shape: Shape) -> Array:
        """`array` broadcast to `shape`, without computing any element twice."""
        if array.shape == shape:
            return array
        if array.cost and sizes.product(array.shape) != sizes.product(shape):
            array = self.copied(array)
        return arrays.viewed(array, shape, arrays.stretching(array.shape, shape))

    def before_changing(self, memory: Collection[Any], own_use: bool = False) -> None:
        """Compute the values that read `memory` and are needed later, or with `own_use` now."""
        for var in list(self._watched):
            if self.last_use.get(var, -1) < self.position:
                del self._watched[var]
            elif not self.values[var].reads.isdisjoint(memory) and (
                own_use or self.last_use[var] > self.position
            ):
                self.values[var] = self.copied(self.values[var])

    def overlaps(self, target: Strided, source: Array) -> bool:
        """Whether storing `source` to `target` could change an element that is still to be read."""
        if target.buffer.memory not in source.reads:
            return False
        indices = [0 if n == 1 else INDICES[k] for k, n in enumerate(target.shape)]
        place = target.at(indices)
        loads = (part for part in parts(source.at(indices)) if isinstance(part, Element))
        return any(load != place and load.buffer.memory is place.buffer.memory for load in loads)

    def fill(self, target: Strided, source: Array, combine: Op | None = None) -> None:
        source = self.stretched(source, target.shape)
        self.loops(
            target.shape, lambda indices: Store(target.at(indices), source.at(indices), combine)
        )

    def loops(self, shape: Shape, statement: Statement, keep_order: bool = False) -> None:
        order = self._order(shape, statement, keep_order)
        self.schedule.add(self._nested(shape, order, 0, [statement(_indices(shape, order))])[0])

    def reduce(
        self,
        shape: Shape,
        axes: Collection[int],
        target: Callable[[Indices], Element],
        source: Callable[[Indices], Scalar],
        combine: Op,
        identity: Const,
    ) -> None:
        """Combine `source` over `axes` of `shape`. `target` ignores those indices."""

        def statement(indices: Indices) -> Store:
            return Store(target(indices), source(indices), combine)

        order = self._order(shape, statement, False)
        indices = _indices(shape, order)
        leading = next((k for k, axis in enumerate(order) if axis in axes), len(order))
        kept = [*order[:leading], *(axis for axis in order[leading:] if axis not in axes)]
        start = Store(target(_indices(shape, kept)), identity)
        body = self._nested(shape, kept, leading, [start]) + self._nested(
            shape, order, leading, [statement(indices)]
        )
        *setup, item = self._nested(shape, order[:leading], 0, body)
        self.schedule.add(item, setup)

    def _nested(self, shape: Shape, order: Sequence[int], first: int, body: list[Any]) -> list[Any]:
        for depth in reversed(range(first, len(order))):
            body = [Nest(depth, shape[order[depth]], body, self.origin)]
        return body

    @staticmethod
    def _order(shape: Shape, statement: Statement, keep: bool) -> list[int]:
        """The axes that need a loop, with the one that walks memory best innermost."""
        order = [axis for axis, extent in enumerate(shape) if extent != 1]
        if keep or len(order) < 2 or (sizes.static_size(shape) or TINY + 1) <= TINY:
            return order
        store = statement(_indices(shape, order))
        elements = [store.target, *(part for part in parts(store) if isinstance(part, Element))]
        # Arithmetic that does not fill a vector loses in proportion to its amount.
        cost = sum(part.op.cost for part in parts(store) if isinstance(part, Compute))
        short_penalty = max(SHORT_PENALTY, cost // 2)

        strides = {
            axis: [sizes.coefficient(element.offset, counter) for element in elements]
            for axis, counter in zip(order, COUNTERS, strict=False)
        }

        def run(axis: int) -> Extent:
            """The iterations of a loop, with those round it that walk memory as one with it."""
            length = shape[axis]
            for outer in reversed(order[:-1]) if axis == order[-1] else ():
                pairs = zip(strides[outer], strides[axis], strict=True)
                if any(b is None or a != b * length for a, b in pairs):
                    break
                length *= shape[outer]
            return length

        def penalty(axis: int) -> int:
            jumps = sum(stride not in (0, 1, -1) for stride in strides[axis])
            is_short = isinstance(extent := run(axis), int) and extent < SHORT_LOOP
            return JUMP_PENALTY * jumps + short_penalty * is_short

        best = min(reversed(order), key=penalty)
        return [*(axis for axis in order if axis != best), best]


def _is_expansion(array: Array) -> bool:
    """Whether it is large, and each array that it reads is broadcast along some axis."""
    if (sizes.static_size(array.shape) or FEWEST_EXPANDED) < FEWEST_EXPANDED:
        return False
    axes = [axis for axis, extent in enumerate(array.shape) if extent != 1]
    loads = (x for x in parts(array.at(_indices(array.shape, axes))) if isinstance(x, Element))
    counters = set(COUNTERS[: len(axes)])
    return len(axes) > 1 and not any(counters <= set(parts(load)) for load in loads)


def _indices(shape: Shape, order: Sequence[int]) -> Indices:
    return [INDICES[order.index(axis)] if axis in order else 0 for axis in range(len(shape))]
