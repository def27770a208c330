"""Batching rules: what each pure primitive becomes when it runs for many iterations at once.

A batched array has one more axis, its last, with a *lane* for each iteration. Loops over it then
use vector instructions, whatever the other extents are. A rule takes the number of lanes, the
node's attributes and its operands, and raises `Unbatchable` if it has no answer.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from ad_compiler.ir import sizes
from ad_compiler.ir.sizes import Extent
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory, reductions, views
from ad_compiler.primitives.core import Term
from ad_compiler.primitives.reductions import expand, masked_product, swap_last
from ad_compiler.primitives.views import At, Span, whole
from ad_compiler.transforms.tuning import MOST_UNROLLED_TERMS, SMALLEST_BATCHED_PRODUCT


class Unbatchable(Exception):
    """The loop stays as it is."""


def require(condition: Any) -> None:
    if not condition:
        raise Unbatchable


class Value(NamedTuple):
    term: Term
    is_batched: bool

    @property
    def rank(self) -> int:
        """In one iteration."""
        return self.term.rank - self.is_batched

    def aligned(self) -> Term:
        """Fit to broadcast against batched arrays."""
        return expand(self.term, (self.rank,)) if self.rank and not self.is_batched else self.term

    def batched(self, lanes: Extent) -> Term:
        return (
            self.term if self.is_batched else self.aligned().broadcast_to((*self.term.shape, lanes))
        )


RULES: dict[Any, Callable[..., Term]] = {}


def _batches(*keys: Any) -> Callable[[Any], Any]:
    def register(rule: Any) -> Any:
        RULES.update(dict.fromkeys(keys, rule))
        return rule

    return register


def apply(op: Any, lanes: Extent, attrs: dict[str, Any], operands: list[Value]) -> Term:
    rule = RULES.get(op) or RULES.get(type(op))
    require(rule)
    return rule(op, lanes, *operands, **attrs)  # type: ignore[misc]


@_batches(ew.Elementwise, ew.cast, reductions.Reduction)
def _same(op: Any, lanes: Extent, *operands: Value, **attrs: Any) -> Term:
    return op(*(x.aligned() for x in operands), **attrs)


@_batches(ew.larger, ew.smaller)
def _python_extremum(op: Any, lanes: Extent, first: Value, second: Value) -> Term:
    a, b = first.aligned(), second.aligned()
    return ew.where(b > a if op is ew.larger else b < a, b, a)


@_batches(views.index)
def _index(op: Any, lanes: Extent, x: Value, items: views.Items) -> Term:
    return op(x.term, items=(*items, Span(0, lanes)))


@_batches(views.transpose)
def _transpose(op: Any, lanes: Extent, x: Value, axes: tuple[int, ...]) -> Term:
    return op(x.term, axes=(*axes, x.rank))


@_batches(views.reshape, views.broadcast, views.unbroadcast)
def _reshape(op: Any, lanes: Extent, x: Value, shape: sizes.Shape) -> Term:
    return op(x.term, shape=(*shape, lanes))


@_batches(views.concatenate, views.stack)
def _join(op: Any, lanes: Extent, *parts: Value, axis: int) -> Term:
    return op(*(part.batched(lanes) for part in parts), axis=axis)


@_batches(memory.gather, memory.read)
def _load(op: Any, lanes: Extent, x: Value, *indices: Value) -> Term:
    require(not any(index.is_batched for index in indices))
    return op(x.term, *(index.term for index in indices))


def _at(x: Term, axis: int, position: int) -> Term:
    items = whole(x.shape)
    items[axis] = At(position)
    return views.index(x, items=tuple(items))


def _by_elements(a: Value, b: Value, masked: int | None) -> Term:
    left = expand(a.aligned(), (a.rank,)) if b.rank == 2 else a.aligned()
    right, axis = b.aligned(), a.rank - 1

    def product(x: Term, y: Term) -> Term:
        return x * y if masked is None else ew.times(y, x) if masked else ew.times(x, y)

    depth = right.shape[0]
    if not (isinstance(depth, int) and 0 < depth <= MOST_UNROLLED_TERMS):
        return product(left, right).sum([axis])
    terms = (product(_at(left, axis, k), _at(right, 0, k)) for k in range(depth))
    return functools.reduce(operator.add, terms)


@_batches(reductions.matmul)
def _matmul(op: Any, lanes: Extent, a: Value, b: Value, masked: int | None = None) -> Term:
    """A matrix that all lanes share meets all their vectors in one product of matrices."""
    require(max(a.rank, b.rank) <= 2)
    shared = a if b.is_batched else b
    size = sizes.static_size(shared.term.shape[: shared.rank])
    is_small = size is not None and size < SMALLEST_BATCHED_PRODUCT
    if shared.is_batched or shared.rank == 1 or is_small:
        require(is_small or not shared.is_batched or min(a.rank, b.rank) == 1)
        return _by_elements(a, b, masked)
    if shared is a:
        depth, *others = b.term.shape
        columns = b.term.reshape((depth, sizes.product(others)))
        return masked_product(a.term, columns, masked).reshape((a.term.shape[0], *others))
    matrix = swap_last(b.term).broadcast_to((*a.term.shape[:-2], *b.term.shape[::-1]))
    return masked_product(matrix, a.term, None if masked is None else 1 - masked)
