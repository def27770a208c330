"""Averages, spreads, quantiles and histograms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ad_compiler.ir.types import (
    BOOL,
    FLOAT64,
    INT64,
    accumulator_dtype,
    is_floating,
    is_inexact,
    real_dtype,
)
from ad_compiler.library import arithmetic, indexing, reductions, shapes
from ad_compiler.library.arithmetic import isnan, where
from ad_compiler.library.broadcasting import broadcast_to
from ad_compiler.library.conversion import asarray, cast, full, stop_gradient, with_extents
from ad_compiler.library.numpy.basics import (
    ZERO,
    check,
    doubled,
    fresh,
    inexact,
    is_positive,
    pick,
    positions,
    promoted,
    rank_of,
    real_only,
    unboxed,
    weak,
    widened,
    with_rank,
)
from ad_compiler.library.numpy.creation import converted, linspace
from ad_compiler.library.numpy.diagonals import diagonal
from ad_compiler.library.numpy.elementwise import clip
from ad_compiler.library.numpy.reductions import largest, masked, smallest
from ad_compiler.library.numpy.registry import option, provides, refuse
from ad_compiler.library.numpy.sorting import searchsorted, sort
from ad_compiler.library.promotion import result_dtype
from ad_compiler.library.shapes import axes_of
from ad_compiler.tracer.staging import checked_dtype


def _count(a: Any, axis: Any, keepdims: Any, mask: Any) -> Any:
    if mask is True:
        return reductions.count(a, axis)
    return reductions.sum(broadcast_to(mask, a.shape), axis, keepdims)


@provides("mean .mean", out=3)
def mean(
    a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = False, *, where: Any = True
) -> Any:
    if where is True:
        return reductions.mean(a, axis, keepdims, dtype)
    a = converted(inexact(a), dtype)
    total = reductions.sum(masked(a, where, 0), axis, keepdims, accumulator_dtype(a.dtype))
    return cast(total / _count(a, axis, keepdims, where), a.dtype)


def _spread(finish: Callable[[Any], Any], without_freedom: float = 0.0) -> Callable[..., Any]:
    def spread(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        ddof: Any = 0,
        keepdims: Any = False,
        *,
        where: Any = True,
        correction: Any = None,
    ) -> Any:
        a = converted(inexact(a), dtype)
        wide = widened(a)
        deviations = masked(wide - mean(wide, axis, keepdims=True, where=where), where, 0)
        squares = reductions.sum(arithmetic.squared_modulus(deviations), axis, keepdims)
        freedom = _count(a, axis, keepdims, where) - (ddof if correction is None else correction)
        divisor = arithmetic.where(freedom > 0, freedom, without_freedom)
        return cast(finish(squares / cast(divisor, squares.dtype)), real_dtype(a.dtype))

    return spread


def _not_nan(a: Any, dtype: Any) -> Any:
    if (
        dtype is not None
        and is_floating(asarray(a).dtype)
        and not is_floating(checked_dtype(dtype))
    ):
        raise TypeError("if `a` is inexact, then `dtype` must be inexact")
    return ~isnan(a)


def _skipping_nan(finish: Callable[[Any], Any]) -> Callable[..., Any]:
    def nan_spread(
        a: Any, axis: Any = None, dtype: Any = None, ddof: Any = 0, keepdims: Any = False
    ) -> Any:
        spread = _spread(finish, np.nan if is_inexact(asarray(a).dtype) else 0.0)
        return spread(a, axis, dtype, ddof, keepdims, where=_not_nan(a, dtype))

    return nan_spread


var = provides("var .var", out=3)(_spread(lambda variance: variance))
std = provides("std .std", out=3)(_spread(arithmetic.norm_root))
provides("nanvar", out=3)(_skipping_nan(lambda variance: variance))
provides("nanstd", out=3)(_skipping_nan(arithmetic.norm_root))


@provides("nanmean", out=3)
def nanmean(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = False) -> Any:
    return mean(a, axis, dtype, keepdims, where=_not_nan(a, dtype))


@provides("average")
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    a = asarray(a)
    if weights is None:
        result = mean(a, axis, keepdims=keepdims)
        total = cast(asarray(reductions.count(a, axis)), result.dtype)
    else:
        a, weights = promoted(inexact(a), weights)
        axes = axes_of(axis, a.ndim)
        if weights.ndim != a.ndim:
            if axis is None or weights.ndim != len(axes):
                raise TypeError("weights need the shape of `a`, or that of its axes in `axis`")
            message = "Shape of weights must be consistent with shape of a along specified axis."
            weights = with_extents(weights, tuple(a.extents[k] for k in axes), message)
            weights = shapes.moveaxis(with_rank(weights, a.ndim), range(-len(axes), 0), axes)
        else:
            weights = with_extents(weights, a.extents, "the weights have shape {}, and `a` has {}")
        total = reductions.sum(weights, axis, keepdims)
        message = "Weights sum to zero, can't be normalized"
        check(reductions.all(total != 0), message, error=ZeroDivisionError)
        result = reductions.sum(a * weights, axis, keepdims) / total
    return (result, +broadcast_to(total, result.shape)) if returned else result


def _observations(m: Any, rowvar: Any) -> Any:
    if (m := asarray(m)).ndim > 2:
        raise ValueError("the observations have more than 2 dimensions")
    return with_rank(m if rowvar else shapes.transpose(m), 2)


@provides("cov")
def cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    rows = [_observations(each, rowvar) for each in (m, y) if each is not None]
    x = rows[0] if y is None else shapes.concatenate(rows)
    x = doubled(x) if dtype is None else converted(x, dtype)
    ddof = (0 if bias else 1) if ddof is None else ddof
    given = [
        cast(asarray(real_only(each)), real_dtype(x.dtype))
        for each in (fweights, aweights)
        if each is not None
    ]
    for each in given:
        check(~reductions.any(each < 0), "weights cannot be negative")
    if fweights is not None:
        is_whole = reductions.all(given[0] == arithmetic.rint(given[0]))
        check(is_whole, "fweights must be integer", error=TypeError)
    weights = math.prod(given) if given else None
    centred = x - average(x, 1, weights, keepdims=True)
    if weights is None:
        freedom, weighted = x.shape[1] - ddof, centred
    else:
        total, weighted = reductions.sum(weights), centred * weights
        freedom = total - ddof * (
            1 if aweights is None else reductions.sum(weights * given[-1]) / total
        )
    scale = cast(arithmetic.maximum(freedom, 0), real_dtype(x.dtype))
    return fresh(shapes.squeeze(weighted @ shapes.transpose(arithmetic.conj(centred)) / scale))


@provides("corrcoef")
def corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Any:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    deviations = arithmetic.sqrt(arithmetic.real(diagonal(c)))
    r = c / deviations[:, None] / deviations
    # Clipping removes only rounding error, so it must not cut the derivative.
    real = arithmetic.real(r)
    return r + stop_gradient(clip(real, -1, 1) - real)


# Where each method looks between two neighbours, given the lower one's index and the exact place.
_METHODS: dict[str, Callable[[Any, Any], Any]] = {
    "linear": lambda low, place: place - low,
    "lower": lambda low, place: 0.0 * low,
    "higher": lambda low, place: arithmetic.ceil(place) - low,
    "nearest": lambda low, place: arithmetic.rint(place) - low,
    "midpoint": lambda low, place: 0.5 * (arithmetic.ceil(place) - low),
}


def _between(below: Any, above: Any, share: Any) -> Any:
    """From the nearer neighbour, so that each is met exactly."""
    gap = above - below
    return where(share < 0.5, below + gap * share, above - gap * (1 - share))


def _middle(below: Any, above: Any) -> Any:
    total = widened(below) + widened(above)
    return cast(where(arithmetic.isinf(total), below / 2 + above / 2, total / 2), below.dtype)


def _quantile(a: Any, q: Any, axis: Any, method: str | None, keepdims: Any, skips_nan: bool) -> Any:
    """`method` is None for a median."""
    a, q, blend = asarray(real_only(a)), real_only(q), _METHODS[method or "linear"]
    interpolates = method in ("linear", "midpoint")
    if interpolates and a.dtype == BOOL:
        raise TypeError("booleans cannot be subtracted, so none lies between two")
    dtype = result_dtype([inexact(a), weak(q)]) if interpolates or not method else a.dtype
    axes, q = axes_of(axis, a.ndim), cast(asarray(q), FLOAT64)
    check(reductions.all((q >= 0) & (q <= 1)), "Quantiles must be in the range [0, 1]")
    kept, count = [n for k, n in enumerate(a.shape) if k not in axes], reductions.count(a, axes)
    lanes = shapes.reshape(shapes.moveaxis(a, axes, range(len(axes))), (count, *kept))
    ordered = cast(sort(lanes, 0), dtype)
    if not is_floating(dtype) or (method and not skips_nan):
        check(count > 0, "an empty array has no quantiles", error=IndexError)
    elif not is_positive(count):  # then the result is NaN
        ordered = shapes.concatenate([ordered, full((1, *kept), np.nan, dtype)])
    present = reductions.sum(~isnan(lanes), 0) if skips_nan else count
    last = arithmetic.maximum(present - 1, 0)
    place = q[(..., *[None] * len(kept))] * last
    low = arithmetic.floor(place)
    lane = [positions(ordered[0], k) for k in range(len(kept))]
    below, above = (
        pick(ordered, arithmetic.minimum(cast(low, INT64) + k, last), *lane) for k in (0, 1)
    )
    share = blend(low, place)
    if interpolates:
        result = _between(below, above, cast(share, dtype))
    else:
        result = where(share == 1, above, below)
        result = result if method else where(share == 0, below, _middle(below, above))
    if is_floating(dtype) and not skips_nan:
        result = where(isnan(ordered[last]), np.nan, result)
    return shapes.expand_dims(result, [q.ndim + k for k in axes]) if keepdims else unboxed(result)


def _quantiles(prefix: str, skips_nan: bool) -> None:
    def scaled(whole: int) -> Callable[..., Any]:
        def quantile(
            a: Any, q: Any, axis: Any = None, *, method: Any = "linear", keepdims: Any = False
        ) -> Any:
            method = option("method", method, *_METHODS)
            return _quantile(a, weak(q) / whole, axis, method, keepdims, skips_nan)

        return quantile

    def median(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
        return _quantile(a, 0.5, axis, None, keepdims, skips_nan)

    provides(f"{prefix}quantile", out=3)(scaled(1))
    provides(f"{prefix}percentile", out=3)(scaled(100))
    provides(f"{prefix}median", out=2)(median)


_quantiles("", skips_nan=False)
_quantiles("nan", skips_nan=True)


def _equal_bins(a: Any, edges: Any) -> Any:
    """Arithmetic finds the bin or its neighbour, and the edges themselves decide."""
    count, (low, high, x) = (
        edges.size - 1,
        (cast(each, FLOAT64) / 2 for each in (edges[0], edges[-1], a)),
    )
    guess = clip(cast((x - low) / (high - low) * count, INT64), 0, count - 1)
    guess = guess - cast(a < edges[guess], INT64)
    return clip(guess + cast(a >= edges[guess + 1], INT64), 0, count - 1)


def _bin_edges(a: Any, bins: Any, limits: Any) -> Any:
    if isinstance(bins, str):
        refuse(f"the argument `bins={bins!r}`", "Give the number of bins, or their edges.")
    if rank_of(bins):
        edges = asarray(bins)
        check(reductions.all(edges[1:] >= edges[:-1]), "`bins` must increase monotonically")
        return edges
    check(bins > 0, "`bins` must be positive, when an integer")
    if limits is None:
        values, is_empty = inexact(a), a.size == 0
        low = where(is_empty, 0, smallest(values, initial=np.inf))
        limits = low, where(is_empty, 1, largest(values, initial=-np.inf))
    low, high = map(weak, limits)
    is_finite = arithmetic.isfinite(low) & arithmetic.isfinite(high)
    check(is_finite & (low <= high), "the range must be finite and rising")
    margin = cast(arithmetic.equal(low, high), result_dtype([low, high, 1.0])) / 2
    dtype = result_dtype([low, high, a, 1.0])  # a value on an edge meets it in its own precision
    edges = linspace(low - margin, high + margin, bins + 1, dtype=dtype)
    check(~reductions.any(edges[1:] <= edges[:-1]), "Too many bins for data range.")
    return edges


@provides("histogram")
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    a = asarray(a)
    if weights is not None:
        message = "the weights have shape {}, and `a` has {}"
        weights = shapes.ravel(with_extents(asarray(weights), a.extents, message))
    a = shapes.ravel(a)
    edges = _bin_edges(a, bins, range)
    count, inside = edges.size - 1, (a >= edges[0]) & (a <= edges[-1])
    if rank_of(bins):
        places = clip(searchsorted(edges, a, "right") - 1, 0, count - 1)
    else:
        places = _equal_bins(where(inside, a, edges[0]), edges)
    amounts = where(inside, 1 if weights is None else weights, ZERO)
    totals = full(count, 0, doubled(amounts).dtype if is_inexact(amounts.dtype) else amounts.dtype)
    indexing.add_at(totals, places, amounts)
    totals = cast(totals, amounts.dtype)
    if density:
        totals = totals / cast(edges[1:] - edges[:-1], FLOAT64) / reductions.sum(totals)
    return totals, edges
