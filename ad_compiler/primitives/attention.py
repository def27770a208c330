"""Fused attention and its adjoint, which keep no scores in between.

The operands are laid out as (batch, heads, positions, depth). The scores are `scale * q @ k.mT`,
plus a `bias` if there is one. With a `fill`, that replaces each score whose bias is -inf.

Beside the result comes the log-sum-exp of each row. It is NaN unless the row is *regular*: its
weights can be had back from that number, and those of its filled scores are negligible.
"""

from __future__ import annotations

import math
from typing import Any

from ad_compiler.ir.sizes import Shape
from ad_compiler.ir.types import Type, accumulator_dtype
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import reductions
from ad_compiler.primitives.core import MaskedTerm, Term
from ad_compiler.primitives.reductions import swap_last
from ad_compiler.primitives.vendors import VendorRoutine, vendor_routine, wide_product

_LARGEST_REGULAR, _NEGLIGIBLE = 8192.0, 30.0


def regular_range(fill: float | None) -> tuple[float, float]:
    """Of the log-sum-exp."""
    above_fill = -math.inf if fill is None else fill + _NEGLIGIBLE
    return max(-_LARGEST_REGULAR, above_fill), _LARGEST_REGULAR


def _softmax(q: Term, k: Term, bias: Any, scale: float, fill: float | None) -> tuple[Term, Term]:
    """The weights, and the log-sum-exp."""
    scores = wide_product(q, swap_last(k)) * scale
    for each in bias:
        scores = scores + each.astype(scores.dtype)
        scores = scores if fill is None else ew.where(each.equals(-math.inf), fill, scores)
    peak = reductions.max(scores, axes=(3,), keepdims=True)
    total = (exps := ew.exp(scores - peak)).sum((3,), keepdims=True)
    return exps * (1 / total), peak + ew.log(total)


def _attention(_: Shape, q: Term, k: Term, v: Term, *bias: Term, scale: float, fill: Any) -> Any:
    (weights, sums), (low, high) = _softmax(q, k, bias, scale, fill), regular_range(fill)
    result = wide_product(weights.astype(v.dtype), v).astype(v.dtype)
    return result, ew.where((sums > low) & (sums < high), sums, math.nan)


def _scores_adjoint(d: Term, weights: Term, v: Term, bias: Any, fill: Any, masked: Any) -> Term:
    times = ew.multiply if masked is None else ew.times
    d_weights = wide_product(d, swap_last(v), masked)
    d_scores = times(d_weights - times(d_weights, weights).sum((3,), keepdims=True), weights)
    return d_scores if fill is None else ew.where(bias[0].equals(-math.inf), 0, d_scores)


def _adjoint(_: Shape, *operands: Term, scale: float, fill: Any, masked: Any = None) -> Any:
    d, _result, _sums, q, k, v, *bias = operands
    weights = _softmax(q, k, bias, scale, fill)[0]
    d_scores = (_scores_adjoint(d, weights, v, bias, fill, masked) * scale).astype(d.dtype)
    discards = masked if fill is None else 0
    gradients = (
        wide_product(d_scores, k, discards),
        wide_product(swap_last(d_scores), q, discards),
        wide_product(swap_last(weights.astype(d.dtype)), d, None if masked is None else 1),
    )
    return [gradient.astype(d.dtype) for gradient in gradients]


def _vjp(position: int, d: Term, y: Term, *operands: Term, part: int, **attrs: Any) -> Term:
    masked, (q, k, v, *bias) = 0 if isinstance(d, MaskedTerm) else None, operands
    if position < 3:
        sums = attention(*operands, part=1, **attrs)
        return attention_adjoint(d, y, sums, *operands, part=position, masked=masked, **attrs)
    d_scores = _scores_adjoint(d, _softmax(q, k, bias, **attrs)[0], v, bias, attrs["fill"], masked)
    return d_scores.sum_to(bias[0].shape).astype(bias[0].dtype)


def _results(q: Type, k: Type, v: Type, *_: Type, **__: Any) -> list[Type]:
    rows = q.shape[:3]
    return [Type(q.dtype, (*rows, v.shape[3])), Type(accumulator_dtype(q.dtype), (*rows, 1))]


# attention(q, k, v, *bias)
attention: VendorRoutine = vendor_routine("attention", _results, formula=_attention, vjp=_vjp)
# attention_adjoint(d, result, log-sum-exp, q, k, v, *bias) gives the gradients of q, k and v.
# If `masked` is 0, the zeros of `d` win over inf and NaN.
attention_adjoint: VendorRoutine = vendor_routine(
    "attention_adjoint", lambda *types, **_: types[3:6], formula=_adjoint
)
