"""Restores the derivatives that the conventions at a kink drop from a smooth function.

At zero, `abs` and a norm have no slope by convention, so the chain rule would find none in
`norm(x) ** 2` or `cos(abs(x))` at any order, although those are smooth. Write such a value as
`f(t)`, where `t` is the distance from the kink. The conventions keep only `f(0)` of its Taylor
series. The even terms are polynomials in the operands, since `t * t` is one, and this pass adds
them at the kink, where their value is zero. The odd terms cancel if the whole is smooth, unless
the program tells the sides apart, as in `sign(x) * f(abs(x))` and `where(x >= 0, f(abs(x)), y)`.
There `t` is `x`, and they are added too.

A tie of `maximum(a, b)` is the same kink as `abs(a - b)`. A value is followed through element-wise
operations, views and joins, and gets its terms where it is used in any other way.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ad_compiler.ir import sizes
from ad_compiler.ir.builder import Rewriter
from ad_compiler.ir.nodes import CALL, JVP, VJP, Block, Const, Node, Op, Operand, Var, type_of
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import is_floating
from ad_compiler.primitives import complexes, memory, reductions, views
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives.core import Primitive, Term
from ad_compiler.transforms.analysis.activity import differentiable_positions
from ad_compiler.transforms.cleanup.algebra import made_by
from ad_compiler.transforms.cleanup.dead_code import remove_dead_code
from ad_compiler.transforms.cleanup.inline import inline
from ad_compiler.transforms.cleanup.simplify import simplify

# The slope of each primitive by the distance from its kink.
_SLOPES = {ew.absolute: 1.0, ew.copysign: 1.0, ew.norm: 1.0, ew.hypot: 1.0}
_SLOPES |= {ew.maximum: 0.5, ew.larger: 0.5, ew.minimum: -0.5, ew.smaller: -0.5}
_VIEWS = (views.index, views.reshape, views.transpose, views.broadcast, memory.gather)
_JOINS = (views.stack, views.concatenate)
# Which operand of a comparison is the larger on the side that a tie belongs to.
_LARGER = {ew.greater_equal: 0, ew.less: 0, ew.greater: 1, ew.less_equal: 1}
_LONGEST: dict[Any, int] = {reductions.max: 2, reductions.min: 2, reductions.sum: 1}
_MOST_KINKS = 3  # that one value is followed for, so that a long sum of them stays cheap


class _Kink(NamedTuple):
    is_met: Term
    squared_distance: Term


class _Terms(Rewriter):
    def __init__(self, sided: set[Node]) -> None:
        super().__init__()
        self.sided = sided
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
        if node in self.sided:
            self._keep(node, self._on_its_side(node, operands))
        elif self.order and _is_elementwise(node):
            self._keep(node, self._emit(node.op, *operands, **node.attrs))
        elif node.op in _VIEWS and followed[0]:
            self._keep(node, self._view(node, operands))
        elif node.op in _JOINS and any(followed):
            self._keep(node, self._join(node, operands))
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
        given, keys = operands, {key for x in operands for key in self.kinks.get(x, ())}
        if len(operands) > 1 and len(keys) > _MOST_KINKS:
            operands = tuple(map(self._completed, operands))
        result = op.emit(self.builder, *operands, **attrs)
        kinks = {}
        for key, kink in (pair for x in operands for pair in self.kinks.get(x, {}).items()):
            if result not in self.slopes[key]:
                self._derive(result.node, self.slopes[key], self.order)
            if result in self.slopes[key]:
                kinks[key] = kink
        if op in _SLOPES:
            key, kink = self._kink_of(result.node, given)
            if key not in kinks:
                slope = self.term(result).constant(_SLOPES[op])
                slope = ew.copysign(slope, self.term(operands[1])) if op is ew.copysign else slope
                kinks[key], self.slopes[key][result] = kink, slope
        if kinks:
            self.kinks[result] = kinks
        return result

    def _kink_of(self, node: Node, given: tuple[Operand, ...]) -> tuple[Hashable, _Kink]:
        y, a = map(self.term, (node.result, node.operands[0]))
        if node.op is ew.norm:
            return node.result, _Kink(y.equals(0), self.term(self._completed(a.operand)))
        if node.op is ew.hypot:
            first, second = (self._square(self.term(x)) for x in given)
            return node.result, _Kink(y.equals(0), first + second)
        sides = node.operands[: 1 if node.op is ew.copysign else 2]
        gap = self.term(self._emit(ew.subtract, *sides)) if len(sides) > 1 else a
        return _sides(*sides), _Kink(gap.equals(0), self._square(gap))

    def _square(self, x: Term) -> Term:
        return self.term(self._completed(self._emit(ew.square, x.operand)))

    def _derive(self, node: Node, slopes: dict[Operand, Term], times: int) -> None:
        """Forward mode for one node, and then for the nodes that this has made."""
        if not times or not _is_elementwise(node):
            return
        nodes = self.builder.block.nodes
        start, (y, *terms) = len(nodes), map(self.term, (node.result, *node.operands))
        shares = []
        for k in differentiable_positions(node):
            if (slope := slopes.get(node.operands[k])) and node.op is ew.cast:
                shares.append(slope.astype(y.dtype))
            elif slope:
                # If an operand without a rule is active, the derivative itself will refuse it.
                with contextlib.suppress(CompileError):
                    shares.append(node.op.partials[k](slope, y, *terms))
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
            derivatives = list(map(viewed, self._derivatives(source, key)))
            self._follow(result, moved, _Kink(*map(viewed, kink)), derivatives)
        return result

    def _join(self, node: Node, operands: list[Operand]) -> Operand:
        """Each element has its own kinks, so the first of each part make one, and so on."""
        parts = list(map(self.term, operands))

        def joined(*column: Term) -> Term:
            whole = (x.broadcast_to(part.shape) for x, part in zip(column, parts, strict=True))
            return node.op(*whole, **self.attrs(node))

        def expansion(part: Term, key: Hashable) -> list[Term]:
            zero = part.constant(0)
            is_met, squared = self.kinks.get(part.operand, {}).get(key) or (zero > 0, zero)
            derivatives = [*self._derivatives(part.operand, key), *[zero] * self.order]
            return [is_met, squared.astype(part.dtype), *derivatives[: self.order]]

        result = joined(*parts).operand
        self.kinks[result] = {}
        for keys in itertools.zip_longest(*(self.kinks.get(x, ()) for x in operands)):
            is_met, squared, *derivatives = map(joined, *map(expansion, parts, keys))
            self._follow(result, (result, keys), _Kink(is_met, squared), derivatives)
        return result

    def _follow(self, value: Operand, key: Hashable, kink: _Kink, derivatives: list[Term]) -> None:
        self.kinks[value][key] = kink
        for slope in derivatives:
            self.slopes[key][value], value = slope, slope.operand

    def _on_its_side(self, node: Node, operands: list[Operand]) -> Operand:
        total = self.term(result := self._emit(node.op, *operands))
        position, larger, smaller = next(_side_tests(node.op, operands))
        value = result if node.op is ew.where else operands[1 - position]
        if (key := _sides(larger, smaller)) not in self.kinks.get(value, ()):
            return result
        distance = (self.term(larger) - self.term(smaller)).astype(total.dtype)
        distance = ew.where(distance.equals(0), distance, 0)
        total = self.term(self._completed(result))
        derivatives = self._derivatives(value, key)
        for order in range(1, len(derivatives) + 1, 2):
            weight = derivatives[order - 1]
            if node.op is ew.copysign:  # it takes the size, which the first term shows
                weight = weight * ew.sign(derivatives[0])
            total += self._term(weight, order, math.prod([distance] * order))
        return total.operand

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
                small = ew.where(is_met, squared, 0).astype(total.dtype)
                total += self._term(derivative, 2 * half, math.prod([small] * half))
        return total.operand

    def _term(self, derivative: Term, order: int, power: Any) -> Term:
        if order == self.order:  # what depends on its slope is of a higher order
            derivative = ew.stop_gradient(derivative)
        return ew.where(ew.isfinite(derivative), derivative, 0) / math.factorial(order) * power


def _is_elementwise(node: Node) -> bool:
    is_known = node.op is ew.cast or isinstance(node.op, ew.Elementwise)
    return is_known and is_floating(node.result.type.dtype)


def _sides(*operands: Operand) -> frozenset[Operand]:
    """The values that are equal at a kink, without a zero, however their difference is written."""
    sides = [x for x in operands if not (isinstance(x, Const) and x.value == 0)]
    inner = len(sides) == 1 and (made_by(sides[0], ew.subtract) or made_by(sides[0], ew.negative))
    return _sides(*inner.operands) if inner else frozenset(sides)


def _side_tests(op: Any, operands: list[Operand]) -> Iterator[tuple[int, Operand, Operand]]:
    """The position of an operand that tells the sides of a kink apart, and those two values."""
    for position, operand in enumerate(operands):
        test, zero = getattr(operand, "node", None), Const(0, type_of(operand).dtype)
        if op is ew.copysign and position:
            yield position, operand, zero
        elif test and op is ew.multiply and test.op is ew.sign:
            yield position, test.operands[0], zero
        elif test and op is ew.where and not position and test.op in _LARGER:
            yield position, test.operands[_LARGER[test.op]], test.operands[1 - _LARGER[test.op]]


def _is_short(node: Node) -> bool:
    """Whether it takes a modulus or an extreme of at most two elements, or sums one."""
    if node.op is complexes.modulus:
        return True
    if node.op not in _LONGEST or not is_floating(node.result.type.dtype):
        return False
    shape = type_of(node.operands[0]).shape
    return (
        0
        < (sizes.static_size(tuple(shape[k] for k in node.attrs["axes"])) or 0)
        <= _LONGEST[node.op]
    )


class _Unreducing(Rewriter):
    """Writes reductions and moduli as element-wise operations, whose kinks can be followed."""

    def __init__(self, chosen: set[Node]) -> None:
        super().__init__()
        self.chosen = chosen

    def visit(self, node: Node) -> None:
        if node not in self.chosen:
            self.copy(node)
            return
        x, parts = Term(self.builder, self.operand(node.operands[0])), []
        if node.op is complexes.modulus:
            self.mapping[node.result] = ew.hypot(complexes.real(x), complexes.imag(x)).operand
            return
        for position in np.ndindex(*(x.shape[axis] for axis in node.attrs["axes"])):
            items = views.whole(x.shape)
            for axis, k in zip(node.attrs["axes"], position, strict=True):
                items[axis] = views.Span(k, 1) if node.attrs["keepdims"] else views.At(k)
            parts.append(views.index(x, items=tuple(items)))
        self.mapping[node.result] = functools.reduce(node.op.combine, parts).operand


def _differentiated(block: Block, order: int = 0) -> Iterator[tuple[Node, int]]:
    """The nodes that a derivative is taken of, and how many."""
    for node in block.nodes:
        if order:
            yield node, order
        for region in node.regions:
            yield from _differentiated(region, order + (node.op in (VJP, JVP)))


def _sided(nodes: Collection[Node]) -> set[Node]:
    """Those that tell apart the sides of a kink among them."""
    folded = {_sides(*node.operands) for node in nodes if node.op is ew.absolute}
    return {
        node
        for node in nodes
        if any(_sides(a, b) in folded for _, a, b in _side_tests(node.op, node.operands))
    }


def has_sided_kinks(region: Block, ops: Collection[Op]) -> bool:
    """Whether even a first derivative needs terms. `ops` are all that the region may run."""
    if ew.absolute not in ops or not any(op in ops for op in (ew.copysign, ew.sign, ew.where)):
        return False
    return bool(_sided(list(filter(_is_elementwise, simplify(inline(region, CALL)).walk()))))


def complete_kinks(body: Block) -> Block:
    if short := {node for node, order in _differentiated(body) if order > 1 and _is_short(node)}:
        body = simplify(_Unreducing(short).region(body))
    nodes = {node: order for node, order in _differentiated(body) if _is_elementwise(node)}
    sided = _sided(nodes)
    if not sided and not any(node.op in _SLOPES and nodes[node] > 1 for node in nodes):
        return body
    return remove_dead_code(_Terms(sided).region(body))
