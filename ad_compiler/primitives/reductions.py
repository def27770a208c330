"""Reductions and the matrix product. None takes float16: callers widen it to float32."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ad_compiler.ir.types import BOOL, INT64, DType, Type, is_floating, is_inexact
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import helpers, memory
from ad_compiler.primitives.core import PRIMITIVES, MaskedTerm, Primitive, Term
from ad_compiler.primitives.elementwise import Elementwise, where
from ad_compiler.primitives.views import Span, index, transpose, whole

Axes = tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Reduction(Primitive):
    combine: Elementwise
    identity: Callable[[DType], Any]


def _infer(x: Type, *, axes: Axes, keepdims: bool) -> Type:
    shape = (1 if k in axes else n for k, n in enumerate(x.shape) if keepdims or k not in axes)
    return Type(x.dtype, tuple(shape))


def expand(x: Term, axes: Axes) -> Term:
    """Insert axes of extent 1."""
    items = whole(x.shape)
    for axis in sorted(axes):
        items.insert(axis, None)
    return index(x, items=tuple(items))


def flipped(x: Term, axis: int) -> Term:
    items = whole(x.shape)
    items[axis] = Span(x.shape[axis] - 1, x.shape[axis], -1)
    return index(x, items=tuple(items))


def is_first(x: Term, axis: int) -> Term:
    first = Term(x.builder, memory.arange.emit(x.builder, length=x.shape[axis])).equals(0)
    return expand(first, tuple(range(1, x.rank - axis))) if axis < x.rank - 1 else first


def _restore(reduced: Term, axes: Axes, keepdims: bool) -> Term:
    """Make a reduction's result broadcast against its operand."""
    leading = axes == tuple(range(len(axes)))
    return reduced if keepdims or leading else expand(reduced, axes)


def _reduction(
    name: str,
    combine: Elementwise,
    identity: Callable[[DType], Any],
    weights: Callable[[Term, Term, Axes], Term] | None,
    noun: str,
) -> Reduction:
    """`weights(result, operand, axes)` gives the derivative of the result by each element."""

    def vjp(_: int, d: Term, y: Term, x: Term, *, axes: Axes, keepdims: bool) -> Term:
        d = type(d)(d.builder, _restore(d, axes, keepdims).operand)
        if weights is None:
            return d.broadcast_to(x.shape)
        return d * weights(_restore(y, axes, keepdims), x, axes)

    def jvp(tangents: Sequence[Term], y: Term, x: Term, *, axes: Axes, keepdims: bool) -> Term:
        (t,) = tangents
        if weights is not None:
            t = ew.times(weights(_restore(y, axes, keepdims), x, axes), t)
        return t.sum(axes, keepdims)

    ufunc = getattr(np, combine.name)
    return Reduction(
        name,
        infer=_infer,
        evaluate=lambda x, axes, keepdims: ufunc.reduce(x, axes, x.dtype, keepdims=keepdims),
        vjp=vjp,
        jvp=jvp,
        combine=combine,
        identity=identity,
        cost=2,
        noun=noun,
    )


def _tie_weights(y: Term, x: Term, axes: Axes) -> Term:
    winners = x.equals(y).astype(x.dtype).named("winners")
    ties = winners.sum(axes, keepdims=True)
    return winners * (1 / ties) if is_floating(x.dtype) else ew.exact_share(winners, ties)


def _product_weights(y: Term, x: Term, axes: Axes) -> Term:
    """The product of the other elements. Dividing by the element would fail near a zero."""
    others = _other_factors(x if is_inexact(x.dtype) else x.astype(INT64), axes).astype(x.dtype)
    if not is_inexact(x.dtype):
        return others
    # The product of what follows an element may leave the range although the whole does not.
    is_lost = _is_ordinary(y) & ew.logical_not(_is_ordinary(others))
    return where(is_lost, y / where(is_lost, x, 1), others)


def _is_ordinary(x: Term) -> Term:
    return ew.isfinite(x) & ew.not_equal(x, 0)


def _other_factors(x: Term, axes: Axes) -> Term:
    axis, rest = axes[-1], axes[:-1]
    after = flipped(_earlier_factors(flipped(x, axis), axis), axis)
    others = _earlier_factors(x, axis) * after
    return others * _other_factors(prod(x, axes=(axis,), keepdims=True), rest) if rest else others


def _earlier_factors(x: Term, axis: int) -> Term:
    running = PRIMITIVES["cumprod"](x, axis=axis)
    return where(is_first(x, axis), 1, PRIMITIVES["delay"](running, axis=axis))


def _limit(lowest: bool) -> Callable[[DType], Any]:
    def limit(dtype: DType) -> Any:
        if dtype == BOOL:
            return not lowest
        if is_floating(dtype):
            return -np.inf if lowest else np.inf
        return np.iinfo(dtype).min if lowest else np.iinfo(dtype).max

    return limit


sum = _reduction("sum", ew.add, lambda _: 0, None, "total")
prod: Reduction = _reduction("prod", ew.multiply, lambda _: 1, _product_weights, "product")
max = _reduction("max", ew.maximum, _limit(lowest=True), _tie_weights, "largest")
min = _reduction("min", ew.minimum, _limit(lowest=False), _tie_weights, "smallest")
any = _reduction("any", ew.bitwise_or, lambda _: False, None, "some")
all = _reduction("all", ew.bitwise_and, lambda _: True, None, "every")

# By the operation that combines: the identity for a dtype.
IDENTITIES: dict[Any, Callable[[DType], Any]] = {
    op.combine: op.identity for op in (sum, prod, max, min, any, all)
}


def _infer_matmul(a: Type, b: Type, masked: int | None = None) -> Type:
    assert a.dtype == b.dtype, "dtypes differ"
    assert a.shape[:-2] == b.shape[:-2], "batch axes differ"
    assert a.shape[-1] == b.shape[-2 if b.rank > 1 else -1], "inner extents differ"
    return Type(a.dtype, a.shape[:-1] + (b.shape[-1:] if b.rank > 1 else ()))


def swap_last(x: Term) -> Term:
    return transpose(x, axes=(*range(x.rank - 2), x.rank - 1, x.rank - 2))


def masked_product(a: Term, b: Term, masked: int | None) -> Term:
    return a @ b if masked is None or not is_inexact(a.dtype) else matmul(a, b, masked=masked)


def _matmul_vjp(
    position: int, d: Term, y: Term, a: Term, b: Term, masked: int | None = None
) -> Term:
    other = (b, a)[position]
    winner = position if masked is None and isinstance(d, MaskedTerm) else masked
    if other.rank == 1:
        left, right = (other, d) if position else (d, other)
        left = expand(left, (1,)) if d.rank else left
        if winner is None:
            return Term.__mul__(*((left, right) if d.rank else (d, other)))
        return ew.times(right, left) if winner else ew.times(left, right)
    if d.rank == 1:  # the matrix stands on the other side, and needs no transpose
        flipped_winner = None if winner is None else 1 - winner
        return masked_product(*((d, a) if position else (b, d)), flipped_winner)
    return masked_product(*((swap_last(a), d) if position else (d, swap_last(b))), winner)


def _matmul_jvp(
    tangents: Sequence[Term | None], y: Term, a: Term, b: Term, masked: int | None = None
) -> Term | None:
    left = tangents[0] and masked_product(tangents[0], b, masked)
    right = tangents[1] and masked_product(a, tangents[1], masked)
    return left + right if left and right else left or right


# Vectors and matrices in any pairing, or stacks of matrices with equal batch axes. The zeros of
# the operand at position `masked`, if that is given, win over inf and NaN in the other.
matmul: Primitive = Primitive(
    "matmul",
    infer=_infer_matmul,
    evaluate=lambda a, b, masked=None: (
        a @ b if masked is None else helpers.masked_matmul(a, b, ("left", "right")[masked])
    ),
    vjp=_matmul_vjp,
    jvp=_matmul_jvp,
    cost=2,
    noun="product",
)
