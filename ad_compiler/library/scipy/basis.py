"""The mathematics of B-splines. A spline has knots `t`, coefficients `c` and a degree `k`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from ad_compiler.library import reductions, shapes
from ad_compiler.library.arithmetic import where
from ad_compiler.library.conversion import arange
from ad_compiler.library.numpy.basics import check, pick
from ad_compiler.library.numpy.elementwise import clip
from ad_compiler.library.numpy.sorting import searchsorted
from ad_compiler.tracer.array import parsed


def basis(t: Any, k: Any, x: Any, nu: Any = 0) -> tuple[Any, Any]:
    """The numbers of the `k + 1` B-splines that reach each point, and their derivative `nu` there.

    Both have a new last axis. Beyond the base interval, the first and the last piece go on.
    """
    k, nu = operator.index(k), operator.index(nu)
    check(nu >= 0, "Order of derivative cannot be negative")
    cell = clip(searchsorted(t, x, "right") - 1, k, t.size - k - 2)
    knots = {j: pick(t, cell + j) for j in range(1 - k, k + 1)}
    values = [where(x == x, float(nu <= k), x)]
    for degree in range(1, k + 1):  # the recurrence of Cox and de Boor
        raised: list[Any] = [0.0]
        for j, value in enumerate(values, 1):
            left, right = knots[j - degree], knots[j]
            share = value / where(right == left, np.inf, right - left)
            fall, rise = (-degree, degree) if degree > k - nu else (right - x, x - left)
            raised[-1:] = raised[-1] + share * fall, share * rise
        values = raised
    return (cell - k)[..., None] + arange(k + 1), shapes.stack(values, -1)


def evaluated(
    knots: Sequence[Any], c: Any, degrees: Sequence[Any], points: Sequence[Any], nus: Sequence[Any]
) -> Any:
    """A tensor product of splines, at points that broadcast. Further axes of `c` come last."""
    rank, indices, weights = len(knots), [], []
    for axis, given in enumerate(zip(knots, degrees, points, nus, strict=True)):
        numbers, values = basis(*given)
        others = tuple(k - rank for k in range(rank) if k != axis)
        indices.append(shapes.expand_dims(numbers, others))
        weights.append(shapes.expand_dims(values, others)[(..., *[None] * (c.ndim - rank))])
    terms = functools.reduce(operator.mul, weights, pick(c, *indices))
    return reductions.sum(terms, tuple(range(-c.ndim, rank - c.ndim)))


@parsed
def column(values: Any, like: Any) -> Any:
    """`values`, shaped to broadcast along the first axis of `like`."""
    return values.reshape(values.shape + (1,) * (like.ndim - 1))


@parsed
def derived(t: Any, c: Any, k: Any, n: Any) -> tuple[Any, Any, Any]:
    """Derivative `n`, or if that is negative an antiderivative. As in FITPACK, `c` is padded."""
    n, k = operator.index(n), operator.index(k)
    if n > k:
        raise ValueError("the order of a derivative must not exceed the degree of the spline")
    if not n:
        return t, c, k
    c, rest = c[: len(t) - k - 1], c.shape[1:]
    if n > 0:
        widths = t[k + 1 : -1] - t[1 : len(c)]
        check(np.all(widths != 0), "the spline has repeated inner knots, and is not differentiable")
        slopes = (c[1:] - c[:-1]) * k / column(widths, c)
        return derived(t[1:-1], np.concatenate([slopes, np.zeros((k, *rest))]), k - 1, n - 1)
    sums = np.cumsum(c * column(t[k + 1 :] - t[: len(c)], c), 0) / (k + 1)
    c = np.concatenate([np.zeros((1, *rest)), sums, np.broadcast_to(sums[-1], (k + 2, *rest))])
    return derived(np.concatenate([t[:1], t, t[-1:]]), c, k + 1, n + 1)


@parsed
def clamped(x: Any, low: Any, high: Any) -> Any:
    """Unlike `clip`, it keeps the whole derivative at the ends."""
    return np.where(x < low, low, np.where(x > high, high, x))


@parsed
def integral(t: Any, c: Any, k: Any, a: Any, b: Any, extrapolate: Any) -> Any:
    ends, low, high = np.array([a, b], np.float64), t[k], t[len(t) - k - 1]
    t, c, k = derived(t, c, k, -1)
    if extrapolate == "periodic":
        turns, rests = np.divmod(ends - low, high - low)
        values = evaluated([t], c, [k], [np.concatenate([low + rests, [low, high]])], [0])
        return values[1] - values[0] + (turns[1] - turns[0]) * (values[3] - values[2])
    values = evaluated([t], c, [k], [ends if extrapolate else clamped(ends, low, high)], [0])
    return values[1] - values[0]


@parsed
def with_ends(inner: Any, low: Any, high: Any, k: Any) -> Any:
    return np.concatenate([np.full(k + 1, low, float), inner, np.full(k + 1, high, float)])


@parsed
def inner_knots(x: Any, k: Any) -> Any:
    """Those of the not-a-knot condition, which leave as many coefficients as there are points."""
    if len(x) <= k:
        raise ValueError("a spline needs more points than its degree")
    sites, skipped = x if k % 2 else (x[1:] + x[:-1]) / 2, (k + 1) // 2
    return sites[skipped : len(sites) - skipped]


@parsed
def solved(numbers: Any, values: Any, right: Any) -> Any:
    """The coefficients at which the rows that `basis` has given equal `right`."""
    n, k = len(right), values.shape[1] - 1
    diagonals = k + np.arange(n)[:, None] - numbers
    is_in_band = (diagonals >= 0) & (diagonals <= 2 * k)
    message = "Colocation matrix is singular."
    check(np.all(is_in_band | (values == 0)), message, error=np.linalg.LinAlgError)
    bands = np.zeros((2 * k + 1, n))
    np.add.at(bands, (np.clip(diagonals, 0, 2 * k), numbers), values)
    columns = right.reshape(n, int(np.prod(right.shape[1:])))
    return scipy.linalg.solve_banded((k, k), bands, columns, check_finite=False).reshape(
        right.shape
    )


@parsed
def through(x: Any, y: Any, k: Any, t: Any = None) -> tuple[Any, Any]:
    """The knots and coefficients of a spline that interpolates along the first axis of `y`."""
    t = with_ends(inner_knots(x, k), x[0], x[-1], k) if t is None else t
    return t, solved(*basis(t, k, x), y)


@parsed
def through_grid(grid: Any, values: Any, degrees: Any) -> tuple[Any, Any]:
    knots = []
    for axis, x in enumerate(grid):
        t, c = through(x, np.moveaxis(values, axis, 0), degrees[axis])
        knots.append(t)
        values = np.moveaxis(c, 0, axis)
    return tuple(knots), values


@parsed
def _design(t: Any, k: Any, x: Any, columns: Any) -> Any:
    """The dense matrix of the basis. Numbers beyond `columns` start over."""
    (numbers, values), matrix = basis(t, k, x), np.zeros((len(x), columns))
    np.add.at(matrix, (np.arange(len(x))[:, None], numbers % columns), values)
    return matrix


@parsed
def periodic_through(x: Any, y: Any, k: Any) -> tuple[Any, Any]:
    """As `through`. The last point is the first one again."""
    n = len(x) - 1
    sites = x if k % 2 else np.concatenate([x[:1], (x[:-2] + x[1:-1]) / 2, x[-1:]])
    turns, places = np.divmod(np.arange(-k, n + k + 1), n)
    t = np.where((turns == 1) & (places == 0), x[-1], sites[places] + turns * (x[-1] - x[0]))
    c = np.linalg.solve(_design(t, k, x[:-1], n), y[:-1].reshape(n, int(np.prod(y.shape[1:]))))
    return t, c[np.arange(n + k) % n].reshape((n + k, *y.shape[1:]))


@parsed
def fitted(x: Any, y: Any, t: Any, k: Any, w: Any) -> Any:
    """The coefficients with the least sum of squared residuals, each times its weight."""
    n, weights = len(t) - k - 1, np.ones(len(x)) if w is None else np.asarray(w, np.float64)
    q, r = np.linalg.qr(_design(t, k, x, n) * weights[:, None])
    check(np.all(np.diagonal(r) != 0), "the knots must satisfy the Schoenberg-Whitney conditions")
    columns = y.reshape(len(x), int(np.prod(y.shape[1:]))) * weights[:, None]
    return np.linalg.solve(r, q.T @ columns).reshape((n, *y.shape[1:]))
