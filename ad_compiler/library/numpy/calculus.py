"""Differences, integrals, interpolation, convolution and polynomials."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ad_compiler.ir.types import BOOL, FLOAT64
from ad_compiler.library import arithmetic, reductions, shapes
from ad_compiler.library.arithmetic import where
from ad_compiler.library.broadcasting import broadcast_to
from ad_compiler.library.conversion import arange, asarray, cast, full, with_extents
from ad_compiler.library.numpy.basics import (
    along,
    check,
    fewer,
    inexact,
    lying_along,
    more,
    pick,
    promoted,
    rank_of,
    replaced,
    span,
    weak,
    with_rank,
)
from ad_compiler.library.numpy.elementwise import clip
from ad_compiler.library.numpy.reductions import cumsum
from ad_compiler.library.numpy.registry import option, provides
from ad_compiler.library.numpy.sorting import argsort, searchsorted
from ad_compiler.library.shapes import axes_of, axis_of


def _neighbours(a: Any, axis: int) -> tuple[Any, Any]:
    """All but the last element along `axis`, and all but the first."""
    count = more(a.shape[axis] - 1, 0)
    return span(a, axis, 0, count), span(a, axis, a.shape[axis] - count, count)


@provides("diff")
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    a, n = asarray(a), operator.index(n)
    if n < 0 or not a.ndim:
        raise ValueError("diff needs a non-negative order and at least one dimension")
    axis = axis_of(axis, a.ndim)
    parts = [asarray(part) for part in (prepend, a, append) if part is not None]
    if n and len(parts) > 1:
        edge = replaced(a.shape, axis, 1)
        a = shapes.concatenate([p if p.ndim else broadcast_to(p, edge) for p in parts], axis)
    for _ in range(n):
        earlier, later = _neighbours(a, axis)
        a = later != earlier if a.dtype == BOOL else later - earlier
    return a


@provides("ediff1d")
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    steps = diff(shapes.ravel(ary))
    parts = [cast(asarray(p), steps.dtype) for p in (to_begin, steps, to_end) if p is not None]
    return shapes.concatenate(parts, None)


def _slope(f: Any, spacing: Any, axis: int, edge_order: int) -> Any:
    n = f.shape[axis]
    message = "Shape of array too small to calculate a numerical gradient"
    check(n > edge_order, message)
    inner = more(n - 2, 0)
    if rank_of(spacing):
        message = "when 1d, distances must match the length of the corresponding dimension"
        coordinates = with_extents(inexact(spacing), f.extents[axis : axis + 1], message)
        spacing = lying_along(diff(coordinates), axis, f.ndim)
    slopes = diff(f, axis=axis) / spacing

    def pair(x: Any, start: Any, count: Any) -> tuple[Any, Any]:
        """The values on the intervals before and after some points."""
        if not rank_of(x):
            return x, x
        return span(x, axis, start, count), span(x, axis, start + 1, count)

    if rank_of(spacing):
        (left, right), (before, after) = pair(slopes, 0, inner), pair(spacing, 0, inner)
        middle = (left * after + right * before) / (before + after)
    else:
        middle = (span(f, axis, 2, inner) - span(f, axis, 0, inner)) / (2 * spacing)
    first, last = span(slopes, axis, 0, 1), span(slopes, axis, inner, 1)
    if edge_order == 2:  # the slope of the parabola through the three outermost points
        (left, right), (before, after) = pair(slopes, 0, 1), pair(spacing, 0, 1)
        first = left - (right - left) * before / (before + after)
        (left, right), (before, after) = pair(slopes, n - 3, 1), pair(spacing, n - 3, 1)
        last = right + (right - left) * after / (before + after)
    return cast(shapes.concatenate([first, middle, last], axis), f.dtype)


@provides("gradient")
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    f = inexact(f)
    axes, order = axes_of(axis, f.ndim), option("edge_order", edge_order, 1, 2)
    spacings = [weak(spacing) for spacing in varargs or (1.0,)]
    if len(spacings) == 1 and not rank_of(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    slopes = tuple(_slope(f, h, k, order) for h, k in zip(spacings, axes, strict=True))
    return slopes[0] if len(slopes) == 1 else slopes


def trapezia(y: Any, x: Any, dx: Any, axis: Any) -> Any:
    """The area between each two samples."""
    y = asarray(y)
    if x is not None:
        is_vector = rank_of(x) == 1
        dx = lying_along(diff(x), axis_of(axis, y.ndim), y.ndim) if is_vector else diff(x, 1, axis)
    earlier, later = _neighbours(y, axis_of(axis, y.ndim))
    return dx * (later + earlier) / 2.0


@provides("trapezoid scipy.integrate.trapezoid")
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    return reductions.sum(trapezia(y, x, dx, axis), axis)


@provides("unwrap")
def unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * np.pi) -> Any:
    p = inexact(p)
    axis = axis_of(axis, p.ndim)
    steps, half = diff(p, 1, axis, prepend=along(p, axis, slice(1))), period / 2
    wrapped = (steps + half) % period - half
    wrapped = where((wrapped == -half) & (steps > 0), half, wrapped)
    corrections = where(abs(steps) < (half if discont is None else discont), 0, wrapped - steps)
    return p + cumsum(corrections, axis)


@provides("interp")
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    x, xp, fp = (cast(asarray(each), FLOAT64) for each in (x, xp, fp))
    if xp.ndim != 1:
        raise ValueError("Data points must be 1-D sequences")
    fp = with_extents(fp, xp.extents, "fp and xp are not of the same length: {} and {}")
    check(xp.size > 0, "array of sample points is empty")
    if period is not None:
        check(period != 0, "period must be a non-zero value")
        period, left, right = abs(period), None, None
        x, order = x % period, argsort(xp % period)
        xp, fp = pick(xp % period, order), pick(fp, order)
        xp = shapes.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = shapes.concatenate([fp[-1:], fp, fp[:1]])
    last = xp.size - 1
    low = clip(searchsorted(xp, x, "right") - 1, 0, more(last - 1, 0))
    high = arithmetic.minimum(low + 1, last)
    x0, x1, y0, y1 = pick(xp, low), pick(xp, high), pick(fp, low), pick(fp, high)
    inside = where(x0 == x1, y1, (y1 - y0) / (x1 - x0) * (x - x0) + y0)
    beyond = where(x > xp[-1], fp[-1] if right is None else right, inside)
    return where(x < xp[0], fp[0] if left is None else left, beyond)


def _correlation(a: Any, v: Any, mode: str, centre: Any) -> Any:
    """`centre(m, n)` is where the part that mode "same" keeps starts in the full correlation."""
    a, v = (with_rank(each, 1) for each in promoted(a, v))
    if a.ndim > 1 or v.ndim > 1:
        raise ValueError("object too deep for desired array")
    m, n = a.size, v.size
    check((m > 0) & (n > 0), "the arrays cannot be empty")
    start, count = 0, m + n - 1
    if option("mode", mode, "full", "same", "valid") == "same":
        start, count = centre(m, n), more(m, n)
    elif mode == "valid":
        start, count = fewer(m, n) - 1, more(m, n) - fewer(m, n) + 1
    margin = full(n - 1, 0, a.dtype)
    padded = span(shapes.concatenate([margin, a, margin]), 0, start, count + n - 1)
    if isinstance(n, int):
        windows = shapes.unfold(padded, [(0, n, 1, 1)])
    else:
        windows = pick(padded, arange(count)[:, None] + arange(n))
    return reductions.sum(windows * v, 1, dtype=a.dtype)


@provides("convolve")
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    return _correlation(a, with_rank(v, 1)[::-1], mode, lambda m, n: (fewer(m, n) - 1) // 2)


@provides("correlate")
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    return _correlation(a, v, mode, lambda m, n: fewer(m, n - 1) // 2)


@provides("polyval")
def polyval(p: Any, x: Any) -> Any:
    x = asarray(x)
    result = where(True, False, x)
    for k, coefficient in enumerate(asarray(p)):
        result = (result * x if k else result) + coefficient
    return result


@provides("polynomial.polynomial.polyval")
def _ascending_polyval(x: Any, c: Any) -> Any:
    c = with_rank(inexact(c), 1)
    return polyval(c[::-1][(..., *[None] * rank_of(x))], x)


@provides("polyder")
def polyder(p: Any, m: Any = 1) -> Any:
    p = asarray(p)
    if (m := operator.index(m)) < 0:
        raise ValueError("Order of derivative must be positive (see polyint)")
    for _ in range(m):
        p = _neighbours(p, 0)[0]
        p = p * (p.size - arange(p.size))
    return p


@provides("polyint")
def polyint(p: Any) -> Any:
    p = asarray(p)
    return shapes.concatenate([p / (p.size - arange(p.size)), [0]])
