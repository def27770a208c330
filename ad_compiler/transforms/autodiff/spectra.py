"""Completes the derivative of a function that combines eigenvalues with their eigenvectors.

The rules in `primitives/spectra.py` miss the terms `(g[j] - g[i]) / (w[j] - w[i])` within a cluster
of values `w`, where `g` is whatever was made of the values before it met the vectors. By
l'Hôpital's rule these are slopes of `g` in a direction that splits the clusters. So this pass
carries that tangent forward from the values. Where `g` scales the vectors, as in `V * g` and
`V @ diag(g)`, it adds the missing terms (Daleckii and Krein's formula). Where `g` meets them in
another way, the derivative raises unless the slopes are zero. Singular values are treated alike.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

from numpy.linalg import LinAlgError

from ad_compiler.ir import sizes
from ad_compiler.ir.builder import Builder
from ad_compiler.ir.flow import Aliases
from ad_compiler.ir.nodes import Block, Const, Node, Operand, Var, type_of, uses
from ad_compiler.ir.sizes import Shape
from ad_compiler.ir.types import FLOAT64
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory, reductions, routines, spectra, views
from ad_compiler.primitives.core import MaskedTerm, Role, Term, is_view, role_of, root_of, zeros
from ad_compiler.primitives.elementwise import absolute, stop_gradient, where
from ad_compiler.primitives.markers import everywhere, linked, tripwire
from ad_compiler.primitives.matrices import diagonal_as_row, offsets
from ad_compiler.primitives.reductions import swap_last as T
from ad_compiler.transforms.analysis.activity import Activity, differentiable_positions
from ad_compiler.transforms.autodiff.closure_conversion import Closed
from ad_compiler.transforms.autodiff.eigenvectors import PRODUCTS, QUOTIENTS, Tracker, Vectors
from ad_compiler.transforms.cleanup.algebra import unstretched
from ad_compiler.transforms.cleanup.dead_code import remove_dead_code

_CARRIED = (
    *(reductions.matmul, views.stack, views.concatenate, tripwire),
    *(routines.cumprod, routines.recurrence),
)
_ACCESSES = (memory.read, memory.accumulate)
_CORRECTION = "is_correction"
_UNRESOLVED = (
    LinAlgError,
    "this derivative cannot be found at a repeated eigenvalue or singular value, or a singular "
    "value of zero. Move them apart, or, for a first derivative, scale all the vectors at once, "
    "as in (V * f(w)) @ V.T",
)


def _accumulators(block: Block) -> set[Operand]:
    """The arrays that start as zeros, and that only this block adds to and reads."""
    found: set[Operand] = set()
    for node in block.nodes:
        if node.op is memory.new and isinstance(unstretched(node.operands[0]), Const):
            found.add(node.result)
        elif node.op not in _ACCESSES and role_of(node.op) is not Role.VIEW:
            found -= set(map(root_of, uses(node)))
    return found - set(map(root_of, block.results))


class _Completion:
    """For one `spectrum` node. It changes the block in place."""

    def __init__(self, source: Node, tainted: Activity) -> None:
        self.source, self.tainted, self.builder = source, tainted, Builder()
        self.single = source.attrs["single"]
        self.a, self.left, self.right = map(self.term, source.operands[1:])
        self.slopes: dict[Operand, Term] = {}  # of what is made of the values alone
        self.vectors = Tracker(self.left.operand, self.right.operand)
        self.sums: set[Operand] = set()  # of that and of something else, so far used linearly
        self.accumulators: set[Operand] = set()
        self.shadows: dict[Operand, Operand] = {}
        self.has_corrected = False

    def term(self, operand: Operand) -> Term:
        return Term(self.builder, operand)

    def block(self, block: Block, is_outermost: bool = False) -> None:
        self.accumulators |= _accumulators(block)
        nodes, block.nodes = block.nodes, []
        with self.builder.inside(block):
            for node in nodes:
                self.builder.origin = node.origin
                self.visit(node)
            # A caller that gets both the values and the vectors may combine them.
            if not is_outermost or any(map(self._has_vectors, block.results)):
                block.results = list(map(self.guarded, block.results))

    def visit(self, node: Node) -> None:
        if node.op in _ACCESSES and root_of(node.operands[0]) in self.accumulators:
            self._access(node)
            return
        from_values = [k for k, x in enumerate(node.operands) if x in self.slopes]
        is_pure = role_of(node.op) in (Role.PURE, Role.VIEW)
        if is_pure and from_values:
            from_values = [k for k in from_values if k in differentiable_positions(node)]
        if from_values and is_pure and (self._carry(node) or self._correct(node, *from_values)):
            return
        for k in from_values:
            node.operands[k] = self.guarded(node.operands[k])
        for region in node.regions:
            self.block(region)
        self.builder.block.nodes.append(node)
        if node is self.source:
            self._split()
        elif is_pure:
            self.vectors.follow(node)

    def _access(self, node: Node) -> None:
        """An adjoint collects the cotangents of single values in an array. That gets a shadow."""

        def shadow_of(place: Any) -> Operand:
            if is_view(place):
                view = place.node
                return view.op.emit(self.builder, shadow_of(view.operands[0]), **view.attrs)
            if place not in self.shadows:
                self.shadows[place] = memory.new.emit(self.builder, zeros(self.builder, place.type))
            return self.shadows[place]

        self.builder.block.nodes.append(node)
        place, *others = node.operands
        root = root_of(place)
        if node.op is memory.read and root in self.shadows:
            slope = memory.read.emit(self.builder, shadow_of(place), *others)
            self.slopes[node.result] = self.term(slope)
            if root in self.sums:
                self.sums.add(node.result)
        elif node.op is memory.accumulate:
            value, *indices = others
            if value in self.slopes:
                memory.accumulate.emit(
                    self.builder, shadow_of(place), self.slopes[value].operand, *indices
                )
            if self._has_vectors(value):
                self.sums.add(root)

    def _has_vectors(self, x: Operand) -> bool:
        return x in self.sums or (x in self.tainted and x not in self.slopes)

    def guarded(self, operand: Operand) -> Operand:
        if operand not in self.slopes:
            return operand
        is_flat = self.slopes[operand].equals(0)
        return tripwire(self.term(operand), is_flat, self.a, failure=_UNRESOLVED).operand

    def _split(self) -> None:
        """The direction sums to zero in each cluster, so symmetric functions have no slope."""
        values = stop_gradient(self.term(self.source.result))
        self.row = row = spectra.as_row(values)
        self.is_close = spectra.in_one_cluster(row, self.single)
        ahead = ew.sign(-offsets(self.is_close)).astype(FLOAT64)
        self.direction = where(self.is_close, ahead, 0).sum((row.rank - 2,), keepdims=True)
        # The vector of such a value may turn out of the others' span, by any angle.
        self.is_loose = row.equals(0) & (row.constant(self.a.shape[-2] != self.a.shape[-1]) > 0)
        self.direction = where(self.is_loose, self.direction + 0.5, self.direction)
        self.slopes[self.source.result] = self.direction.reshape(values.shape)

    def _carry(self, node: Node) -> bool:
        """Forward mode, for a node whose operands have nothing to do with the vectors."""
        op: Any = node.op
        is_simple = isinstance(op, ew.Elementwise | reductions.Reduction) or op.linear
        if not (is_simple or op in _CARRIED):
            return False
        if any(map(self._has_vectors, node.operands)):
            if not (op.linear or op in (ew.add, ew.subtract, reductions.sum)):
                return False
            self.sums.add(node.result)
        self.builder.block.nodes.append(node)
        y, *terms = map(self.term, (node.result, *node.operands))
        slopes: list[Any] = list(map(self.slopes.get, node.operands))
        if isinstance(op, ew.Elementwise):
            shares = [
                op.partials[k](MaskedTerm(self.builder, slope.operand), y, *terms)  # type: ignore[misc]
                for k in differentiable_positions(node)
                if (slope := slopes[k])
            ]
            total = functools.reduce(operator.add, shares)
        elif op is tripwire:
            total = slopes[0] or y.constant(0)
        elif op.linear:
            total = self.term(
                op.emit(self.builder, slopes[0].operand, *node.operands[1:], **node.attrs)
            )
        else:
            total = op.jvp(slopes, y, *terms, **node.attrs)
        if isinstance(op, reductions.Reduction):  # what cancels but for rounding
            size = absolute(op.jvp([absolute(slopes[0])], y, *terms, **node.attrs))  # type: ignore[misc, arg-type]
            total = where(absolute(total) < spectra.rounding(self.single) ** 0.5 * size, 0, total)
        self.slopes[node.result] = self.term(total.operand).broadcast_to(y.shape)
        return True

    def _correct(self, node: Node, k: int, *others: int) -> bool:
        """Add the missing terms, if the operand at `k` scales the vectors."""
        if others or len(node.operands) != 2 or node.operands[k] in self.sums:
            return False
        scaled = node.operands[1 - k]
        first, *second = self.vectors.quadratic.get(scaled, [scaled])
        vectors = self.vectors.linear.get(first)
        is_summed = node.op is reductions.matmul and type_of(node.operands[k]).rank == 1
        if vectors is None or (node.op is reductions.matmul and bool(second) != is_summed):
            return False
        if (scales := self._scales(node, k, type_of(first).shape, vectors.axis)) is None:
            return False
        g, slope, is_diagonal = scales
        extra = self._missing(self.term(first), vectors, g.astype(FLOAT64), slope.astype(FLOAT64))
        for factor in second:
            extra = ew.times(extra, self.term(factor))
        if is_summed:
            extra = extra.sum((extra.rank + vectors.axis,))
        result, plain = node.result, Var(node.result.type)
        self.builder.add(node.op, node.operands, node.attrs, [plain])
        is_safe = is_diagonal & ew.bitwise_or(self._is_whole(vectors), slope.equals(0))
        checked = tripwire(self.term(plain), is_safe, self.a, failure=_UNRESOLVED)
        self.builder.add(linked, [checked.operand, extra.operand], {_CORRECTION: True}, [result])
        if not second:
            self.vectors.linear[result] = vectors
        self.has_corrected = True
        return True

    def _scales(self, node: Node, k: int, shape: Shape, axis: int) -> tuple[Term, ...] | None:
        """As rows, each vector's factor and its slope. And whether they are all that there is."""
        g, slope = self.term(node.operands[k]), self.slopes[node.operands[k]]
        batch, count = self.vectors.batch, shape[axis]
        if node.op is reductions.matmul:
            if axis != (-1 if k else max(-2, -len(shape))):
                return None
            if g.rank == 1:
                return spectra.as_row(g), spectra.as_row(slope), g.constant(1) > 0
            if g.shape != (*batch, count, count):
                return None
            is_diagonal = ew.bitwise_or(offsets(g).equals(0), g.equals(0) & slope.equals(0))
            is_fine = ew.bitwise_or(everywhere(is_diagonal), everywhere(slope.equals(0)))
            return diagonal_as_row(g), diagonal_as_row(slope), is_fine
        wanted = [*batch, *[1] * (len(shape) - len(batch))]
        wanted[axis] = count
        is_factor = node.op in PRODUCTS or (node.op in QUOTIENTS and k == 1)
        if not is_factor or [1] * (len(shape) - g.rank) + list(g.shape) != wanted:
            return None
        g, slope = (x.reshape((*batch, 1, count)) for x in (g, slope))
        if node.op in QUOTIENTS:
            g, slope = 1 / g, -ew.over(ew.over(slope, g), g)
        return g, slope, g.constant(1) > 0

    def _is_whole(self, vectors: Vectors) -> Term:
        """For each selected vector, whether all that it may turn into are selected too."""
        pairs, axes = self.is_close.astype(FLOAT64), (self.row.rank - 2,)
        among = vectors.selected(T(vectors.selected(pairs))).sum(axes, keepdims=True)
        is_whole = among.equals(vectors.selected(pairs.sum(axes, keepdims=True)))
        return is_whole & ew.logical_not(vectors.selected(self.is_loose))

    def _missing(self, x: Term, vectors: Vectors, g: Term, slope: Term) -> Term:
        """Zeros, with the derivative that `x * g` lacks."""

        def among(matrix: Term) -> Term:
            return T(vectors.selected(T(vectors.selected(matrix))))

        def quotients(y: Term, of: Term, is_wanted: Term) -> Term:
            return where(is_wanted, y - T(y), 0) / where(is_wanted, of - T(of), 1)

        def differs(y: Term) -> Term:
            window = spectra.rounding(self.single) ** (1 / 3)
            return absolute(y - T(y)) > window * ew.maximum(absolute(y), T(absolute(y)))

        row, direction = vectors.selected(self.row), vectors.selected(self.direction)
        is_pair = among(self.is_close) & ew.not_equal(direction, T(direction))
        # Values that are close only beside the largest may still have a good difference quotient.
        is_resolved = (
            differs(g)
            & differs(row)
            & ew.logical_not(spectra.is_negligible(row - T(row), self.row, False))
        )
        factors = where(
            is_resolved,
            quotients(g, row, is_pair & is_resolved),
            quotients(slope, direction, is_pair),
        )
        turned = T(stop_gradient(self.left)) @ self.a @ stop_gradient(self.right)
        coupling = 0.5 * (turned + T(turned))
        if self.left.operand is not self.right.operand:
            own = T(turned) if vectors.is_right else turned
            coupling = where(spectra.both_vanish(self.row, self.single), own, coupling)
        order, batch = [*range(x.rank)], self.vectors.batch
        order.append(order.pop(vectors.axis))
        moved = views.transpose(x.astype(FLOAT64), axes=tuple(order))
        flat = moved.reshape((*batch, sizes.product(moved.shape[len(batch) : -1]), row.shape[-1]))
        nothing = flat.constant(0).broadcast_to(flat.shape)
        extra = spectra.mixing(nothing, among(coupling), flat, factors).reshape(moved.shape)
        return views.transpose(extra, axes=tuple(map(order.index, range(x.rank)))).astype(x.dtype)


def _uses_vectors(body: Block, root: Operand) -> bool:
    """Whether anything but `spectrum` reads the decomposition, or may."""
    users = (n for n in body.walk() if n.op not in (spectra.spectrum, ew.stop_gradient))
    operands = [x for n in users if role_of(n.op) is not Role.VIEW for x in n.operands]
    results = [x for n in body.walk() for region in n.regions for x in region.results]
    return any(root_of(x) is root for x in (*operands, *results, *body.results))


def complete_spectra(closed: Closed) -> Closed:
    body = closed.body
    sources = [node for node in body.walk() if node.op is spectra.spectrum]
    if not sources:
        return closed
    for node in body.walk():  # those of an inner derivative, which are about to be made again
        if node.op is linked and _CORRECTION in node.attrs:
            node.operands, node.attrs = node.operands[:1], {}
    found = [node.result for node in body.walk() if node.op in (spectra.eigh, spectra.svd)]
    used = [root for root in found if _uses_vectors(body, root)]
    saved = [node.result for node in body.walk() if node.op is memory.get]
    for source in sources:
        # Vectors may also come from another decomposition of the matrix, or from a tape.
        roots = list(map(root_of, source.operands[2:]))
        starts = used if roots[0] in found else [*used, *roots, *saved]
        if starts:
            tainted = Activity(body, Aliases(body, closed.outside), starts, body.results)
            completion = _Completion(source, tainted)
            completion.block(body, is_outermost=True)
            if completion.has_corrected and roots[0] in found:
                roots[0].node.attrs = roots[0].node.attrs | {"is_invariant": True}
    results, body.results = body.results, [*body.results, *closed.inputs]
    remove_dead_code(body).results = results
    return closed
