"""Restores the curvature that the conventions at a kink drop.

At zero, `abs` and a norm have no slope by convention, so the chain rule would find none in
`norm(x) ** 2` or `cos(abs(x))` at any order, although those are smooth. Write such a value as
`f(t)`, where `t` is the distance from the kink. The conventions keep only `f(0)` of its Taylor
series. The even terms are polynomials in the operands, since `t * t` is one, and this pass adds
them at the kink, where their value is zero. The odd terms cancel if the whole is smooth.

A tie of `maximum(a, b)` is the same kink as `abs(a - b)`. A value is followed through element-wise
operations and views, and gets its terms where it is used in any other way.
"""

from __future__ import annotations

import functools
import math
import operator
from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from ad_compiler.ir.builder import Rewriter
from ad_compiler.ir.nodes import JVP, VJP, Block, Const, Node, Operand, Var, type_of
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory, reductions, views
from ad_compiler.primitives.core import Primitive, Term
from ad_compiler.transforms.activity import differentiable_positions
from ad_compiler.transforms.algebra import made_by
from ad_compiler.transforms.dead_code import remove_dead_code

# The slope of each primitive by the distance from its kink.
_SLOPES = {ew.absolute: 1.0, ew.norm: 1.0, ew.hypot: 1.0}
_SLOPES |= {ew.maximum: 0.5, ew.larger: 0.5, ew.minimum: -0.5, ew.smaller: -0.5}
_VIEWS = (views.index, views.reshape, views.transpose, views.broadcast, memory.gather)
_MOST_KINKS = 3  # that one value is followed for, so that a long sum of them stays cheap


class _Kink(NamedTuple):
    is_met: Term
    squared_distance: Term


class _EvenTerms(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.order = 0  # how many derivatives are taken of the code at the cursor
        self.kinks: dict[Operand, dict[Hashable, _Kink]] = {}
        self.slopes: dict[Hashable, dict[Operand, Term]] = defaultdict(dict)

    def term(self, operand: Operand) -> Term:
        return Term(self.builder, operand)

    def operand(self, operand: Operand) -> Operand:
        return self._completed(super().operand(operand))

    def visit(self, node: Node) -> None:
        operands = [Rewriter.operand(self, x) for x in node.operands]
        followed = [x in self.kinks for x in operands]
        if self.order > 1 and _is_elementwise(node):
            self._keep(node, self._emit(node.op, *operands, **node.attrs))
        elif node.op in _VIEWS and followed[0]:
            self._keep(node, self._view(node, operands))
        elif node.op is reductions.matmul and all(followed) and not node.result.type.shape:
            products = self._completed(self._emit(ew.multiply, *operands))
            self._keep(node, self.term(products).sum([0]).operand)
        else:
            self.order += node.op in (VJP, JVP)
            self.copy(node)
            self.order -= node.op in (VJP, JVP)

    def _keep(self, node: Node, result: Operand) -> None:
        assert isinstance(result, Var)
        result.name, self.mapping[node.result] = node.result.name, result

    def _emit(self, op: Primitive, *operands: Operand, **attrs: object) -> Var:
        """An element-wise operation, with its derivatives by the distance from each kink."""
        if len({key for x in operands for key in self.kinks.get(x, ())}) > _MOST_KINKS:
            operands = tuple(map(self._completed, operands))
        result = op.emit(self.builder, *operands, **attrs)
        kinks = {}
        for key, kink in (pair for x in operands for pair in self.kinks.get(x, {}).items()):
            if result not in self.slopes[key]:
                self._derive(result.node, self.slopes[key], self.order // 2 * 2)
            if result in self.slopes[key]:
                kinks[key] = kink
        if op in _SLOPES:
            key, kink = self._kink_of(result.node)
            if key not in kinks:
                kinks[key], self.slopes[key][result] = kink, self.term(result).constant(_SLOPES[op])
        if kinks:
            self.kinks[result] = kinks
        return result

    def _kink_of(self, node: Node) -> tuple[Hashable, _Kink]:
        y, a, *others = map(self.term, (node.result, *node.operands))
        if node.op is ew.norm:
            return node.result, _Kink(y.equals(0), self.term(self._completed(a.operand)))
        if node.op is ew.hypot:
            return node.result, _Kink(y.equals(0), self._square(a) + self._square(others[0]))
        gap = self.term(self._emit(ew.subtract, *node.operands)) if others else a
        return _sides(*node.operands), _Kink(gap.equals(0), self._square(gap))

    def _square(self, x: Term) -> Term:
        return self.term(self._completed(self._emit(ew.square, x.operand)))

    def _derive(self, node: Node, slopes: dict[Operand, Term], times: int) -> None:
        """Forward mode for one node, and then for the nodes that this has made."""
        if not times or not _is_elementwise(node):
            return
        nodes = self.builder.block.nodes
        start, (y, *terms) = len(nodes), map(self.term, (node.result, *node.operands))
        shares = [
            slope.astype(y.dtype) if node.op is ew.cast else node.op.partials[k](slope, y, *terms)
            for k in differentiable_positions(node)
            if (slope := slopes.get(node.operands[k]))
        ]
        if shares:
            slopes[node.result] = functools.reduce(operator.add, shares)
        for made in nodes[start:]:
            self._derive(made, slopes, times - 1)

    def _view(self, node: Node, operands: list[Operand]) -> Operand:
        (source, *indices), attrs = operands, self.attrs(node)

        def viewed(x: Term) -> Term:
            whole = x.broadcast_to(type_of(source).shape).operand
            return self.term(node.op.emit(self.builder, whole, *indices, **attrs))

        result = viewed(self.term(source)).operand
        self.kinks[result] = {}
        for key, kink in self.kinks[source].items():
            moved = (key, type_of(source).shape, node.op, *indices, *attrs.values())
            self.kinks[result][moved], latest = _Kink(*map(viewed, kink)), result
            for derivative in self._derivatives(source, key):
                self.slopes[moved][latest] = slope = viewed(derivative)
                latest = slope.operand
        return result

    def _derivatives(self, value: Operand, key: Hashable) -> list[Term]:
        found: list[Term] = []
        while len(found) < self.order and (slope := self.slopes[key].get(value)):
            found.append(slope)
            value = slope.operand
        return found

    def _completed(self, value: Operand) -> Operand:
        """`value` plus its even terms."""
        total = self.term(value)
        for key, (is_met, squared) in self.kinks.get(value, {}).items():
            for half, derivative in enumerate(self._derivatives(value, key)[1::2], 1):
                if 2 * half == self.order:  # what depends on its slope is of a higher order
                    derivative = ew.stop_gradient(derivative)
                weight = ew.where(ew.isfinite(derivative), derivative, 0)
                small = ew.where(is_met, squared, 0).astype(total.dtype)
                total += weight / math.factorial(2 * half) * math.prod([small] * half)
        return total.operand


def _is_elementwise(node: Node) -> bool:
    is_known = node.op is ew.cast or isinstance(node.op, ew.Elementwise)
    return is_known and node.result.type.dtype.kind == "f"


def _sides(*operands: Operand) -> frozenset[Operand]:
    """The values that are equal at a kink, without a zero, however their difference is written."""
    sides = [x for x in operands if not (isinstance(x, Const) and x.value == 0)]
    inner = len(sides) == 1 and (made_by(sides[0], ew.subtract) or made_by(sides[0], ew.negative))
    return _sides(*inner.operands) if inner else frozenset(sides)


def _has_kink(block: Block, order: int = 0) -> bool:
    """Whether one is differentiated twice."""
    return any(
        (order > 1 and node.op in _SLOPES)
        or any(_has_kink(region, order + (node.op in (VJP, JVP))) for region in node.regions)
        for node in block.nodes
    )


def restore_curvature(body: Block) -> Block:
    return remove_dead_code(_EvenTerms().region(body)) if _has_kink(body) else body
