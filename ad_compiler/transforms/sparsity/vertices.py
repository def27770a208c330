"""Gives each element that depends on a seed a vertex in a graph, and records the edges.

An array's partner has the numbers of its elements' vertices, or zero for none. What only moves
elements moves those too. What combines elements makes vertices, with edges from its operands'.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ad_compiler.ir import sizes
from ad_compiler.ir.builder import Builder
from ad_compiler.ir.flow import Aliases
from ad_compiler.ir.nodes import Block, Const, Node, Operand, Var, as_extent, as_operand, type_of
from ad_compiler.ir.types import BOOL, INT64, Type, is_differentiable
from ad_compiler.primitives import complexes, memory, patterns, reductions, routines, views
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives.core import Role, Routine, Term, role_of, zeros
from ad_compiler.transforms.analysis.activity import Activity
from ad_compiler.transforms.autodiff.pairing import Pairing

# Their first operands hold the elements, and any others say where those go.
_MOVING = (memory.gather, memory.read, memory.new, memory.copy, routines.delay)
_MOVING += (views.broadcast, views.unfold, views.pad)  # type: ignore[assignment]
# The two parts of a complex number have one vertex.
_PARTS = (complexes.real, complexes.imag)
_POINTWISE = (ew.cast, complexes.complex_of, complexes.modulus, complexes.squared_modulus)
_SCANS = (routines.cumsum, routines.recurrence)


class _Dependence(Activity):
    """Through every operation, whether or not it has a derivative."""

    def is_carrier(self, var: Var) -> bool:
        return True

    def _edges(self, node: Node) -> Iterable[tuple[Any, Any]]:
        if role_of(node.op) in (Role.PURE, Role.VIEW) and node.result.type.is_value:
            return [(x, node.result) for x in node.operands if self.is_carrier(node.result)]
        return super()._edges(node)


class _Flow(_Dependence):
    """A tangent that is only compared, as a mask is made, passes nothing on."""

    def is_carrier(self, var: Var) -> bool:
        return is_differentiable(var.type.dtype)


class Vertices(Pairing):
    prefix = "vertices"

    def __init__(self, builder: Builder, body: Block, edges: Var, count: Var) -> None:
        """`body` gives the seed and the tangent. `edges` and their `count` are references."""
        seed: Any = body.results[0].node  # type: ignore[union-attr]
        aliases, (point,), output = Aliases(body), seed.operands, body.results[1]
        super().__init__(_Flow(body, aliases, [seed.result], [output]))
        read = getattr(point, "node", None)
        points = read.operands[:1] if read and read.op is memory.read else [point]
        self.moving = _Dependence(body, aliases, [*points, seed.result], []).varied
        # Where a write may be to one part alone, the other keeps its dependences.
        self.split = {self.activity.key(x.result) for x in body.walk() if x.op in _PARTS}
        self.builder, self.edges, self.count = builder, edges, count
        self.inputs = as_operand(sizes.product(seed.result.type.shape))

    def is_paired(self, operand: Operand) -> bool:
        return operand in self.activity

    def partner_type(self, value: Type) -> Type:
        return value._replace(dtype=INT64)

    def stored_partner(self, node: Node, position: int) -> Operand:
        return self.partner(node.operands[position + 1])

    def stored_type(self, sequence: Any, value: Type) -> Type:
        return self.partner_type(value)

    def term(self, operand: Operand) -> Term:
        return Term(self.builder, operand)

    def numbered(self, shape: sizes.Shape) -> Term:
        """0, 1, ... in an array of this shape."""
        if not shape:
            return self.term(Const(0, INT64))
        return self.term(memory.arange.emit(self.builder, length=sizes.product(shape))).reshape(
            shape
        )

    def _reserved(self, shape: sizes.Shape) -> Term:
        """The next places among the edges. Their numbers serve to name new vertices too."""
        start = self.term(memory.read.emit(self.builder, self.count))
        end = start + start.constant(sizes.product(shape))
        memory.write.emit(self.builder, self.count, end.operand)
        return start + self.numbered(shape)

    def link(self, target: Term, source: Term, places: Term | None = None) -> None:
        shape = ew.broadcast_shapes(target.shape, source.shape)
        places = places or self._reserved(shape)
        column = ew.minimum(places + 1, places.constant(type_of(self.edges).shape[1] - 1))
        for row, vertices in enumerate((target, source)):
            items = (views.At(row), views.Span(0, type_of(self.edges).shape[1]))
            line = views.index.emit(self.builder, self.edges, items=items)
            memory.write.emit(self.builder, line, vertices.operand, column.operand)

    def joined(self, shape: sizes.Shape, first: Term, *others: Term) -> Term:
        """New vertices, each with an edge from the corresponding one of each source."""
        places = self._reserved(shape)
        fresh = places + (self.term(self.inputs) + 1)
        self.link(fresh, first, places)
        for source in others:
            self.link(fresh.broadcast_to(shape), source)
        return fresh

    def fresh(self, shape: sizes.Shape) -> Term:
        return self.joined(shape, self.term(Const(0, INT64)))

    def _is_fixed(self, operand: Operand) -> bool:
        """Whether it is the same at every point, so that its zeros may be left out."""
        return self.activity.key(operand) not in self.moving

    def visit(self, node: Node) -> None:
        if node.op is patterns.seed:
            result = self.term(zeros(self.builder, type_of(self.operand(node.operands[0]))))
            self.mapping[node.result] = (result + 1).operand
            self.pair(node.result, (self.numbered(result.shape) + 1).operand)
        elif node.op in _PARTS and self.is_paired(node.result):
            self.copy(node)
            self.pair(node.result, self.partner(node.operands[0]))
        else:
            super().visit(node)

    def primitive(self, node: Node, copy: Node) -> None:
        if node.op in (memory.write, memory.accumulate):
            if node.operands[0] in self.activity:
                self._store(node, copy)
        elif any(result in self.activity for result in node.results):
            shape = copy.result.type.shape
            found = self._vertices(node, copy, shape)
            is_value = node.result.type.is_value
            self.pair(node.result, (found.broadcast_to(shape) if is_value else found).operand)

    def _store(self, node: Node, copy: Node) -> None:
        (target, value), places = map(self.partner, node.operands[:2]), copy.operands[2:]
        if node.op is memory.write and self.activity.key(node.operands[0]) not in self.split:
            memory.write.emit(self.builder, target, value, *places)
        elif node.operands[1] in self.partners:
            old = self.term(memory.read.emit(self.builder, target, *places))
            memory.write.emit(self.builder, target, self.joined(old.shape, old).operand, *places)
            # Of the vertices for a place that repeats, one has been kept. It takes all the terms.
            self.link(self.term(memory.read.emit(self.builder, target, *places)), self.term(value))

    def _vertices(self, node: Node, copy: Node, shape: sizes.Shape) -> Term:
        op, builder = node.op, self.builder
        sources = [self.term(self.partners[x]) for x in node.operands if x in self.partners]
        if op is memory.empty:
            return memory.new(self.term(zeros(builder, Type(INT64, shape))))
        if op in _MOVING:
            others = () if op is memory.copy else copy.operands[1:]
            return self.term(
                op.emit(builder, self.partner(node.operands[0]), *others, **copy.attrs)
            )
        if op in (views.concatenate, views.stack):
            return self.term(op.emit(builder, *map(self.partner, node.operands), **copy.attrs))
        if op is ew.where and self._is_fixed(node.operands[0]):
            arms = map(self.partner, node.operands[1:])
            return self.term(op.emit(builder, copy.operands[0], *arms))
        if isinstance(op, ew.Elementwise) or op in _POINTWISE:
            sources = list({x.operand: x for x in sources}.values())
            return sources[0] if len(sources) == 1 else self.joined(shape, *sources)
        if op is reductions.matmul:
            return self._product(node, copy, shape)
        if op in _SCANS:
            fresh = self.joined(shape, *sources)
            self.link(fresh, routines.delay(fresh, **copy.attrs))
            return fresh
        return self._many_to_one(copy, shape, sources)

    def _many_to_one(self, copy: Node, shape: sizes.Shape, sources: Sequence[Term]) -> Term:
        op, attrs = copy.op, copy.attrs
        spread: Callable[[Term], Term]
        if isinstance(op, reductions.Reduction):
            axes = () if attrs["keepdims"] else attrs["axes"]
            spread = functools.partial(reductions.expand, axes=axes)
        elif op is views.fold:
            spread = functools.partial(views.unfold, windows=attrs["windows"])
        elif op is views.unbroadcast:
            spread = lambda x: x.broadcast_to(sources[0].shape)  # noqa: E731
        else:
            return self._everything(copy, shape, sources)
        self.link(spread(fresh := self.fresh(shape)), sources[0])
        return fresh

    def _everything(self, copy: Node, shape: sizes.Shape, sources: Sequence[Term]) -> Term:
        """Unknown means dense, but each matrix of a stack is a problem of its own."""

        def widened(x: Term, rank: int) -> Term:
            return reductions.expand(x, tuple(range(x.rank, rank)))

        batch = type_of(copy.operands[0]).shape[:-2]
        is_stack = type(copy.op) is Routine and not {"axis", "axes"} & copy.attrs.keys()
        if not is_stack or any(
            x[: len(batch)] != batch for x in (shape, *(s.shape for s in sources))
        ):
            batch = ()
        hubs = self.fresh(batch)
        for source in sources:
            self.link(widened(hubs, source.rank), source)
        return widened(hubs, len(shape))

    def _product(self, node: Node, copy: Node, shape: sizes.Shape) -> Term:
        """As a product of two matrices, or of two stacks."""
        a, b = (type_of(x).shape for x in copy.operands)
        a, b = a if len(a) > 1 else (1, *a), b if len(b) > 1 else (*b, 1)
        result = self.fresh((*a[:-1], b[-1]))
        for position in (k for k in (0, 1) if node.operands[k] in self.partners):
            source = self.term(self.partners[node.operands[position]]).reshape((a, b)[position])
            other, target = self.term(copy.operands[1 - position]).reshape((b, a)[position]), result
            if not position:  # now the source is on the right
                source, other, target = map(reductions.swap_last, (source, other, target))
            if other.rank == 2 and self._is_fixed(node.operands[1 - position]):
                rows, inner = self._nonzero(other)
                self.link(memory.gather(target, rows), memory.gather(source, inner))
            else:
                columns = self.fresh((*source.shape[:-2], 1, source.shape[-1]))
                self.link(columns, source)
                self.link(target, columns)
        return result.reshape(shape)

    def _nonzero(self, matrix: Term) -> tuple[Term, Term]:
        mask = matrix.astype(BOOL).reshape((sizes.product(matrix.shape),))
        flat = memory.nonzero(mask, length=as_extent(mask.astype(INT64).sum((0,)).operand))
        width = ew.maximum(flat.constant(matrix.shape[1]), 1)
        return ew.floor_divide(flat, width), ew.remainder(flat, width)
