"""Writes the body of a loop for a whole batch of iterations, with a lane for each.

Each node is done by its rule in `batching.py`. What does not depend on the iteration, like the
function itself under `jacfwd`, is done once for the batch.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from ad_compiler.ir import sizes
from ad_compiler.ir.builder import Builder, Rewriter, substitute, twins
from ad_compiler.ir.facts import Facts
from ad_compiler.ir.flow import is_memory
from ad_compiler.ir.nodes import (
    IF,
    LOOP,
    Block,
    Node,
    Operand,
    Var,
    as_extent,
    as_operand,
    type_of,
)
from ad_compiler.ir.sizes import Extent, Size
from ad_compiler.ir.types import Type, is_floating
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory, reductions, views
from ad_compiler.primitives.core import Role, Term, role_of, zeros
from ad_compiler.primitives.views import At, Span
from ad_compiler.transforms.analysis.dependences import index_range
from ad_compiler.transforms.analysis.sequences import Sequences
from ad_compiler.transforms.analysis.uniformity import Uniformity
from ad_compiler.transforms.cleanup.algebra import made_by
from ad_compiler.transforms.optimise import batching
from ad_compiler.transforms.optimise.batching import Value, require
from ad_compiler.transforms.optimise.lane_failures import Failures, is_about_floats

_FUNCTIONS: dict[str, Any] = {
    "min": ew.minimum,
    "max": ew.maximum,
    "floor_divide": ew.floor_divide,
    "modulo": ew.remainder,
    "wrap": lambda index, extent: ew.where(index < 0, index + extent, index),
}
_DIVISIONS = (ew.floor_divide, ew.remainder, ew.power, ew.integer_quotient, ew.integer_mean)


class _Lookup(NamedTuple):
    """A view whose place comes from data: `array[*positions]`, with a position for each lane."""

    array: Term
    positions: Sequence[Term]

    def lanes_last(self, picked: Term) -> Term:
        return views.transpose(picked, axes=(*range(1, picked.rank), 0))

    def lanes_first(self, value: Term) -> Term:
        shape = (*self.array.shape[len(self.positions) :], *self.positions[0].shape)
        return views.transpose(
            value.broadcast_to(shape), axes=(len(shape) - 1, *range(len(shape) - 1))
        )


class Lanes(Rewriter):
    """Writes one batch of a loop: `count` iterations, of which the first has the index `first`."""

    def __init__(
        self,
        loop: Node,
        varying: Uniformity,
        sequences: Sequences,
        batch: Var,
        first: Extent,
        count: Extent,
    ) -> None:
        super().__init__()
        self.loop, self.varying, self.sequences = loop, varying, sequences
        self.index, self.batch, self.count = loop.regions[0].params[0], batch, count
        self.mapping[self.index] = as_operand(first)
        self.mask: Term | None = None  # the lanes that take the branches around the cursor
        self.branch: Node | None = None  # the innermost of those that lanes take differently
        self.failures = Failures(count)
        self.lookups: dict[Operand, _Lookup] = {}  # of references
        self.checked: set[Any] = set()  # the flags and extents that have been seen to here
        self.may_fail = any(x.op is memory.check and x.operands in varying for x in loop.walk())

    def body(self) -> Block:
        self.splice(self.loop.regions[0])
        self.failures.finish(self.builder)
        return Block([self.batch], [*self.failures.start.block.nodes, *self.builder.block.nodes])

    @property
    def _has_strays(self) -> bool:
        """Whether a lane may hold any number, since it is left out or has failed."""
        return bool(self.mask) or self.may_fail

    def _is_affine(self, extent: Extent) -> bool:
        slope = sizes.coefficient(extent, self.index)
        return isinstance(slope, int) and extent - slope * sizes.of(self.index) not in self.varying

    def _slope(self, extent: Any) -> int:
        """How far an extent moves from one lane to the next."""
        return sizes.coefficient(extent, self.index) * self.loop.attrs["step"]

    def _evaluated(self, extent: Extent) -> Term:
        """In each lane, if it varies."""
        if extent not in self.varying or self._is_affine(extent):
            first = Term(self.builder, self.operand(as_operand(extent)))
            if extent not in self.varying:
                return first
            lanes = Term(self.builder, memory.arange.emit(self.builder, length=self.count))
            return first + lanes * self._slope(extent)
        require(not (self._has_strays and sizes.may_divide_by_zero(extent)))
        total = self._evaluated(0)
        for atoms, factor in sizes.terms_of(extent):
            total += functools.reduce(operator.mul, map(self._atom, atoms), self._evaluated(factor))
        return total

    def _atom(self, atom: Any) -> Term:
        if not isinstance(atom, sizes.Apply):
            return self.value(atom).term
        require(atom.function in _FUNCTIONS)
        return _FUNCTIONS[atom.function](*map(self._evaluated, atom.arguments))

    def value(self, operand: Operand) -> Value:
        require(operand not in self.lookups)
        if isinstance(operand, Size) or operand is self.index:
            return Value(self._evaluated(as_extent(operand)), operand in self.varying)
        return Value(Term(self.builder, self.operand(operand)), operand in self.varying)

    def _passed(self, operands: Sequence[Operand], flags: Sequence[bool]) -> list[Operand]:
        require(
            all(
                flag == (x in self.varying)
                for x, flag in zip(operands, flags, strict=True)
                if is_memory(x)
            )
        )
        pairs = zip(map(self.value, operands), flags, strict=True)
        return [(x.batched(self.count) if flag else x.term).operand for x, flag in pairs]

    def _widened(self, like: Type) -> Type:
        return like.with_shape((*like.shape, self.count))

    def _declared(self, variables: Sequence[Var]) -> list[Var]:
        fresh = twins(variables, self.mapping)
        for var, twin in zip(variables, fresh, strict=True):
            require(var.type.shape not in self.varying)
            twin.type = self._widened(twin.type) if var in self.varying else twin.type
        return fresh

    def visit(self, node: Node) -> None:
        op, role = node.op, role_of(node.op)
        require([result.type.shape for result in node.results] not in self.varying)
        if op in (IF, LOOP, memory.append, memory.get, memory.check):
            return getattr(self, f"_{op.name}")(node)
        require(role is not None)
        if role is Role.STORE:
            return self._store(node)
        if not (node.results in self.varying or node.operands in self.varying):
            self.copy(node)
            return None
        require(node.results and not op.effects)
        if op is views.index and (lookup := self._lookup(node)):
            if is_memory(node.result):
                self.lookups[node.result] = lookup
            else:
                picked = memory.gather(lookup.array, *lookup.positions)
                self.mapping[node.result] = lookup.lanes_last(picked).operand
            return None
        self.mapping[node.result] = self._computed(node).operand
        return None

    def _computed(self, node: Node) -> Term:
        op = node.op
        if op is views.index and node.attrs["items"] in self.varying:
            return self._across(node)
        if op is memory.read and (lookup := self.lookups.get(node.operands[0])):
            require(len(node.operands) == 1)
            return lookup.lanes_last(op(lookup.array, *lookup.positions))
        require(list(node.attrs.values()) not in self.varying)
        operands, attrs = list(map(self.value, node.operands)), self.attrs(node)
        if op is memory.new:
            return op(operands[0].batched(self.count))
        if op is memory.empty:
            return Term(self.builder, op.emit(self.builder, type=self._widened(attrs["type"])))
        if op is views.reshape and is_memory(node.operands[0]):  # it must still be contiguous
            require(any(made_by(node.operands[0], x) for x in (memory.new, memory.empty)))
        if self._has_strays and op in _DIVISIONS and not is_floating(node.result.type.dtype):
            require(node.operands[1] not in self.varying and op is not ew.power)
        return batching.apply(op, self.count, attrs, operands)

    def _check(self, node: Node) -> None:
        if (flag := node.operands[0]) in self.checked:
            return
        if node.operands not in self.varying and not (self.mask and is_about_floats(flag)):
            self._check_at_once(node)
            return
        self.checked.add(flag)
        has_failed = ew.logical_not(self.value(flag).term)
        self._note(node, has_failed & self.mask if self.mask else has_failed)

    def _note(self, check: Node, has_failed: Term) -> None:
        shown = check.operands[1:]
        require(all(type_of(x).is_scalar for x in shown))
        self.failures.note(check, has_failed, [self.value(x).term for x in shown])

    def _check_at_once(self, check: Node) -> None:
        """One that is the same in all lanes may guard an access, and so cannot wait.

        The first lane's error is then the right one. Under a mask, that lane's is not known yet.
        """
        flags = {x.operands[0] for x in self.loop.walk() if x.op is memory.check}
        require(not (self.mask and len(flags) > 1))
        if self.may_fail or any(map(is_about_floats, flags - {check.operands[0]})):
            has_failed = ew.logical_not(self.value(check.operands[0]).term)
            with self.builder.inside(Block()) as arm:
                self._note(check, has_failed)
                self.failures.report_if(has_failed)
            self.builder.add(IF, [has_failed.operand], {}, [], [arm, Block()])
        self.copy(check)

    def _inside(self, position: Term, extent: Extent) -> Term:
        """Stray lanes are sent to element 0. If there is none, they have all failed."""
        length = self._evaluated(extent)
        if self.may_fail and extent not in self.checked:
            self.checked.add(extent)
            self.failures.report_if(length.equals(0))
        return ew.where(ew.greater_equal(position, 0) & (position < length), position, 0)

    def _is_strided(self, item: Any, extent: Extent) -> bool:
        """Whether the lanes lie evenly along the axis, and inside it."""
        if not (isinstance(item, At) and self._is_affine(item.position)):
            return False
        (facts := Facts()).bounds[self.index] = index_range(self.loop)
        ends = item.position, extent - 1 - item.position
        return not (self.mask or self.failures.checks) or all(map(facts.nonnegative, ends))

    def _lookup(self, node: Node) -> _Lookup | None:
        """For a view of an array from outside, unless its lanes lie evenly along one axis."""
        (source,), own, items = node.operands, node.attrs["items"], list(self.attrs(node)["items"])
        if outer := self.lookups.get(source):
            require(own not in self.varying)
            leading = views.whole(outer.array.shape[: len(outer.positions)])
            return outer._replace(array=views.index(outer.array, items=(*leading, *items)))
        shape = type_of(source).shape
        extents = {
            k: shape[k - own[:k].count(None)] for k, item in enumerate(own) if item in self.varying
        }
        if len(extents) < 2 and all(self._is_strided(own[k], n) for k, n in extents.items()):
            return None
        require(source not in self.varying and all(isinstance(own[k], At) for k in extents))
        positions = []
        for k, extent in extents.items():
            items[k] = Span(0, substitute(extent, self.mapping))
            position = self._evaluated(own[k].position)
            positions.append(self._inside(position, extent) if self._has_strays else position)
        view = views.index(self.value(source).term, items=tuple(items))
        first = [sum(not isinstance(item, At) for item in items[:k]) for k in extents]
        axes = (*first, *(k for k in range(view.rank) if k not in first))
        return _Lookup(views.transpose(view, axes=axes), positions)

    def _across(self, node: Node) -> Term:
        """A view like `x[i]`, whose lanes lie along an axis of `x`."""
        (source,), items = node.operands, list(self.attrs(node)["items"])
        (axis,) = (k for k, item in enumerate(node.attrs["items"]) if item in self.varying)
        require(source not in self.varying)
        position = node.attrs["items"][axis].position
        items[axis] = Span(items[axis].position, self.count, self._slope(position))
        view = views.index(self.value(source).term, items=tuple(items))
        lanes = sum(not isinstance(item, At) for item in items[:axis])
        return views.transpose(view, axes=(*(k for k in range(view.rank) if k != lanes), lanes))

    def _store(self, node: Node) -> None:
        target, source, *indices = node.operands
        require(indices not in self.varying)
        if lookup := self.lookups.get(target):
            require(node.op is memory.accumulate and not indices)
            share = self.value(source).aligned()
            share = ew.where(self.mask, share, 0) if self.mask else share
            node.op(lookup.array, lookup.lanes_first(share), *lookup.positions)
            return
        if target not in self.varying and self.varying.is_private(target):
            self.copy(node)
            return
        place, value = self.value(target).term, self.value(source).aligned()
        picks = [self.value(index).term for index in indices]
        if self.mask:
            kept = memory.read(place, *picks) if node.op is memory.write else value.constant(0)
            value = ew.where(self.mask, value, kept)
        if target not in self.varying:  # all iterations add to it
            require(node.op is memory.accumulate)
            value = self._summed(source, value.broadcast_to((*type_of(source).shape, self.count)))
        node.op(place, value, *picks, **node.attrs)

    def _summed(self, source: Any, value: Term) -> Term:
        """Over the lanes. For an outer product, that is a product of matrices."""
        product = getattr(source, "node", None)
        if not self.mask and product and product.op in (ew.multiply, ew.times) and value.rank == 3:
            (a, b), (rows, columns) = product.operands, source.type.shape
            for side, (column, row) in enumerate([(a, b), (b, a)]):
                if (type_of(column).shape, type_of(row).shape[-1:]) == ((rows, 1), (columns,)):
                    if sizes.product(type_of(row).shape) != columns:
                        continue
                    left, right = (self.value(x).batched(self.count) for x in (column, row))
                    right = reductions.swap_last(right.reshape((right.shape[-2], self.count)))
                    masked = side if product.op is ew.times else None
                    return reductions.masked_product(
                        left.reshape((left.shape[0], self.count)), right, masked
                    )
        return value.sum([value.rank - 1])

    def _fields(self, node: Node) -> list[bool]:
        keys = (
            self.varying.field_key(node.operands[0], k) for k in range(len(node.attrs["layout"]))
        )
        return [key in self.varying.varying for key in keys]

    def _layout(self, node: Node) -> tuple[Type, ...]:
        pairs = zip(node.attrs["layout"], self._fields(node), strict=True)
        return memory.layout_of([self._widened(field) if flag else field for field, flag in pairs])

    def _is_tape_of(self, branch: Node, sequence: Var) -> bool:
        """Whether only the lanes that take an arm will look for its one record."""
        sequences = self.sequences
        is_beside = (
            sequence in sequences.homes and sequences.around[sequence] == sequences.around[branch]
        )
        uses_of = [node.op for node in sequences.accesses[sequence]]
        return is_beside and uses_of.count(memory.append) == 1 and memory.length not in uses_of

    def _append(self, node: Node) -> None:
        sequence: Any = node.operands[0]
        if self.branch and self.branch not in self.sequences.around.get(sequence, ()):
            require(self._is_tape_of(self.branch, sequence))
        fields = self._passed(node.operands[1:], self._fields(node))
        memory.append.emit(self.builder, self.operand(sequence), *fields, layout=self._layout(node))

    def _get(self, node: Node) -> None:
        sequence, position = node.operands
        is_tape = sequence in self.varying.tapes
        require(is_tape or position not in self.varying)
        (result,) = self._declared(node.results)
        attrs = node.attrs | {"layout": self._layout(node), "type": result.type}
        operands = self.operand(sequence), self.batch if is_tape else self.operand(position)
        self.builder.add(memory.get, operands, attrs, [result])

    def _region(self, region: Block, targets: Sequence[Var]) -> Block:
        checked = set(self.checked)
        with self.builder.inside(Block(self._declared(region.params))) as block:
            for inner in region.nodes:
                self.builder.origin = inner.origin
                self.visit(inner)
            block.results = self._passed(region.results, [x in self.varying for x in targets])
        self.checked = checked
        return block

    def _loop(self, node: Node) -> None:
        (body,) = node.regions
        carried = body.params[1:]
        require([*node.attrs.values(), carried[: node.attrs["guarded"]]] not in self.varying)
        initial = self._passed(node.operands, [x in self.varying for x in carried])
        attrs, block = self.attrs(node), self._region(body, carried)
        self.builder.add(LOOP, initial, attrs, self._declared(node.results), [block])

    def _if(self, node: Node) -> None:
        flag = self.value(node.operands[0])
        if not flag.is_batched:
            arms = [self._region(region, node.results) for region in node.regions]
            self.builder.add(IF, [flag.term.operand], {}, self._declared(node.results), arms)
            return
        require(not any(map(is_memory, node.results)))
        flags = flag.term, ew.logical_not(flag.term)
        outcomes = [self._masked(node, *arm) for arm in zip(node.regions, flags, strict=True)]
        for result, a, b in zip(node.results, *outcomes, strict=True):
            self.mapping[result] = ew.where.emit(self.builder, flag.term.operand, a, b)

    def _masked(self, node: Node, region: Block, flag: Term) -> Sequence[Operand]:
        """An arm runs for all lanes if any takes it, and changes memory only for those."""
        if not region.nodes:
            return self._passed(region.results, [True] * len(region.results))
        outer = self.mask, self.branch
        self.mask, self.branch = self.mask & flag if self.mask else flag, node
        is_taken = reductions.any(self.mask, axes=(0,), keepdims=False)
        taken, skipped = self._region(region, node.results), Block()
        self.mask, self.branch = outer
        results = [Var(type_of(x)) for x in taken.results]
        skipped.results = [zeros(Builder(skipped), x.type) for x in results]
        return self.builder.add(IF, [is_taken.operand], {}, results, [taken, skipped]).results
