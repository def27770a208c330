"""Follows eigenvectors, or singular vectors, through operations that treat them all alike."""

from __future__ import annotations

from typing import NamedTuple

from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import Node, Operand, type_of
from ad_compiler.ir.sizes import Shape
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory, reductions, views
from ad_compiler.primitives.core import Term
from ad_compiler.primitives.markers import linked, tripwire
from ad_compiler.primitives.views import At, Span

PRODUCTS, QUOTIENTS = (ew.multiply, ew.times), (ew.divide, ew.over)


class Vectors(NamedTuple):
    """Of an array that is linear in the vectors, and has one element for each along an axis."""

    axis: int  # from the end
    is_right: bool
    selections: tuple[Span | Operand, ...] = ()  # the slices and index arrays that chose them

    def selected(self, x: Term) -> Term:
        """The same choice along the last axis of `x`."""
        for each in self.selections:
            if isinstance(each, Span):
                x = views.index(x, items=(*views.whole(x.shape[:-1]), each))
            else:
                backwards = tuple(range(x.rank))[::-1]
                picked = memory.gather(views.transpose(x, axes=backwards), Term(x.builder, each))
                x = views.transpose(picked, axes=backwards)
        return x


def _reshaped_axis(old: Shape, new: Shape, axis: int) -> int | None:
    after = sizes.product(old[len(old) + axis + 1 :])
    fits = (k for k in range(-len(new), 0) if new[k] == old[axis])
    return next((k for k in fits if sizes.product(new[len(new) + k + 1 :]) == after), None)


def _is_uniform(x: Operand, axis: int) -> bool:
    shape = type_of(x).shape
    return len(shape) < -axis or shape[axis] == 1


class Tracker:
    """The axes of a stack of matrices, `batch`, must stay first."""

    def __init__(self, left: Operand, right: Operand) -> None:
        self.batch = type_of(left).shape[:-2]
        self.linear = {right: Vectors(-1, is_right=True), left: Vectors(-1, is_right=False)}
        self.quadratic: dict[Operand, tuple[Operand, Operand]] = {}  # products of two linear ones

    def follow(self, node: Node) -> None:
        op, operands = node.op, node.operands
        found = [(k, self.linear[x]) for k, x in enumerate(operands) if x in self.linear]
        if not found:
            return
        (k, vectors), last = found[0], found[-1][1]
        after = None
        if op is ew.square or (op in PRODUCTS and len(found) == 2):
            if vectors == last._replace(is_right=vectors.is_right):
                self.quadratic[node.result] = operands[0], operands[-1]
        elif op in (ew.add, ew.subtract):
            after = vectors if len(found) == 2 and vectors == last else None
        elif op is views.index:
            after = self._indexed(node, vectors)
        elif op is memory.gather:
            after = self._gathered(node, vectors)
        elif (axis := self._axis_after(node, k, vectors.axis)) is not None:
            after = vectors._replace(axis=axis) if len(found) == 1 or op is linked else None
        if after and node.result.type.shape[: after.axis][: len(self.batch)] == self.batch:
            self.linear[node.result] = after

    def _indexed(self, node: Node, vectors: Vectors) -> Vectors | None:
        items, whole = node.attrs["items"], views.whole(type_of(node.operands[0]).shape)
        place = [n for n, item in enumerate(items) if item is not None][vectors.axis]
        if isinstance(items[place], At) or [*items[: len(self.batch)]] != views.whole(self.batch):
            return None
        chosen = () if items[place] == whole[vectors.axis] else (items[place],)
        axis = -sum(not isinstance(item, At) for item in items[place:])
        return vectors._replace(axis=axis, selections=vectors.selections + chosen)

    def _gathered(self, node: Node, vectors: Vectors) -> Vectors | None:
        source, *indices = node.operands
        place = type_of(source).rank + vectors.axis
        if self.batch or (place < len(indices) and [type_of(x).rank for x in indices] != [1]):
            return None
        chosen = tuple(indices) if place == 0 else ()
        return vectors._replace(selections=vectors.selections + chosen)

    def _axis_after(self, node: Node, k: int, axis: int) -> int | None:
        op, old, new = node.op, type_of(node.operands[k]).shape, node.result.type.shape
        if op in (ew.cast, ew.negative, memory.copy, linked, tripwire):
            return None if k else axis
        if op in PRODUCTS or (op in QUOTIENTS and k == 0):
            return axis if _is_uniform(node.operands[1 - k], axis) else None
        if op is views.transpose:
            order = node.attrs["axes"]
            keeps_batch = order[: len(self.batch)] == tuple(range(len(self.batch)))
            return order.index(len(old) + axis) - len(old) if keeps_batch else None
        if op is views.reshape:
            return _reshaped_axis(old, new, axis)
        if op is reductions.matmul and len(old) > 1 and axis == (-2, -1)[k]:
            return max(axis, -len(new))
        return None
