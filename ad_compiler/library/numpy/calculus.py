"""Differences, integrals and interpolation."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ad_compiler.ir.types import BOOL, is_floating
from ad_compiler.library import arithmetic, reductions, shapes
from ad_compiler.library.arithmetic import isnan, where
from ad_compiler.library.broadcasting import broadcast_to
from ad_compiler.library.conversion import asarray, cast, with_extents
from ad_compiler.library.numpy.basics import (
    check,
    doubled,
    inexact,
    lying_along,
    more,
    pick,
    rank_of,
    real_only,
    replaced,
    span,
    weak,
)
from ad_compiler.library.numpy.creation import of_same_kind
from ad_compiler.library.numpy.elementwise import clip
from ad_compiler.library.numpy.reductions import cumulative_sum
from ad_compiler.library.numpy.registry import option, provides
from ad_compiler.library.numpy.sorting import argsort, searchsorted
from ad_compiler.library.promotion import result_dtype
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
    parts = [asarray(part) for part in (to_begin, steps, to_end) if part is not None]
    return shapes.concatenate([of_same_kind(part, steps.dtype) for part in parts], None)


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


def _trapezia(y: Any, x: Any, dx: Any, axis: Any) -> Any:
    """The area between each two samples."""
    y = asarray(y)
    if x is not None:
        is_vector = rank_of(x) == 1
        dx = lying_along(diff(x), axis_of(axis, y.ndim), y.ndim) if is_vector else diff(x, 1, axis)
    earlier, later = _neighbours(y, axis_of(axis, y.ndim))
    return dx * (later + earlier) / 2.0


@provides("scipy.integrate.trapezoid")
def _scipy_trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    """Releases differ in whether they keep the imaginary part that only the steps have."""
    if asarray(y).dtype.kind != "c":
        real_only(dx if x is None else x)
    return trapezoid(y, x, dx, axis)


@provides("trapezoid")
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    return reductions.sum(_trapezia(y, x, dx, axis), axis)


@provides("unwrap")
def unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * np.pi) -> Any:
    p, period = asarray(p), weak(period)
    axis, dtype = axis_of(axis, p.ndim), result_dtype([p, period])
    steps, half = diff(p, 1, axis), period / 2 if is_floating(dtype) else period // 2
    wrapped = (cast(steps, dtype) + half) % period - half
    is_ambiguous = (wrapped == -half) & (steps > 0) & (2 * half == period)
    is_small = abs(steps) < (period / 2 if discont is None else discont)
    corrections = where(is_small, 0, where(is_ambiguous, half, wrapped) - steps)
    return cast(p + cumulative_sum(corrections, axis=axis, include_initial=True), dtype)


@provides("interp")
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    x, xp, fp = doubled(real_only(x)), doubled(real_only(xp)), doubled(fp)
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
    slope = (y1 - y0) / (x1 - x0)
    line, from_right = slope * (x - x0) + y0, slope * (x - x1) + y1
    # A sample that is not finite spoils the line. NumPy then takes what is left of it.
    rest = where((x == x0) | ((y0 == y1) & ~isnan(x)), y0, from_right)
    inside = where(isnan(line), where((x == x1) | (x0 == x1), y1, rest), line)
    beyond = where(x > xp[-1], fp[-1] if right is None else right, inside)
    return where(x < xp[0], fp[0] if left is None else left, beyond)


@provides("scipy.integrate.cumulative_trapezoid")
def cumulative_trapezoid(
    y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1, initial: Any = None
) -> Any:
    from_zero = option("initial", initial, None, 0) is not None
    check(asarray(y).shape[axis] > 0, "At least one point is required along `axis`.")
    return cumulative_sum(_trapezia(y, x, dx, axis), axis=axis, include_initial=from_zero)
