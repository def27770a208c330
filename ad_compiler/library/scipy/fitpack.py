"""SciPy's splines from FITPACK."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
import scipy

from ad_compiler.library.numpy.basics import check
from ad_compiler.library.numpy.registry import constant_of, option, provides, refuse
from ad_compiler.library.scipy import basis
from ad_compiler.library.scipy.splines import samples
from ad_compiler.tracer.array import parsed

_BEYOND = ("extrapolate", "zeros", "raise", "const")


def _beyond(ext: Any) -> int:
    if (ext := constant_of(ext)) not in (*_BEYOND, *range(4)):
        raise ValueError(f"Unknown extrapolation mode {ext}.")
    return _BEYOND.index(ext) if isinstance(ext, str) else ext


def _require_no_smoothing(s: Any) -> None:
    if s is None or constant_of(s) != 0:
        refuse(
            "a smoothing spline, whose knots depend on the data,",
            "Make it outside, or pass `s=0`, or fix the knots as `LSQUnivariateSpline` does.",
        )


@parsed
def _fit(x: Any, y: Any, w: Any, ends: Any, k: Any, inner: Any) -> tuple[Any, Any, Any]:
    """With `inner` knots by least squares, and otherwise through the points."""
    (x, y), k = samples(x, y, 0, False), operator.index(k)
    if y.ndim != 1 or not 1 <= k <= 5:
        raise ValueError("`y` must be a vector, and the degree between 1 and 5")
    low, high = x[0] if ends[0] is None else ends[0], x[-1] if ends[1] is None else ends[1]
    is_sorted = np.all(x[1:] > x[:-1]) if inner is None else np.all(x[1:] >= x[:-1])
    check(is_sorted & (low <= x[0]) & (high >= x[-1]), "`x` must be increasing, within its bounds")
    if inner is None:
        t, c = basis.through(x, y, k, basis.with_ends(basis.inner_knots(x, k), low, high, k))
    else:
        t = basis.with_ends(np.asarray(inner, np.float64), low, high, k)
        check(np.all(np.diff(t[k : len(t) - k]) > 0), "the inner knots must be increasing")
        c = basis.fitted(x, y, t, k, w)
    return t, np.pad(c, (0, k + 1)), k


@provides("scipy.interpolate.splrep")
@parsed
def splrep(
    x: Any,
    y: Any,
    w: Any = None,
    xb: Any = None,
    xe: Any = None,
    k: Any = 3,
    *,
    s: Any = None,
    t: Any = None,
    per: Any = 0,
) -> Any:
    if t is None:
        _require_no_smoothing(0 if s is None and w is None else s)
    if not per:
        return _fit(x, y, w, (xb, xe), k, t)
    if t is not None:
        refuse("a periodic spline with given knots")
    (x, y), k = samples(x, y, 0, False), option("k", k, 1, 3, 5)
    check(np.all(x[1:] > x[:-1]), "`x` must be increasing")
    t, c = basis.periodic_through(x, y, k)
    return t, np.pad(c, (0, k + 1)), k


@provides("scipy.interpolate.splprep")
@parsed
def splprep(x: Any, *, u: Any = None, k: Any = 3, s: Any = None, per: Any = 0) -> Any:
    _require_no_smoothing(s)
    points, k = np.asarray(x, np.float64).T, option("k", k, *range(1, 6, 2 if per else 1))
    if per and np.any(points[0] != points[-1]):
        refuse("a periodic curve whose ends differ", "Make the last point equal to the first.")
    if u is None:  # the length of the polygon so far
        lengths = np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1))
        u = np.concatenate([[0], lengths / lengths[-1]])
    u, points = samples(u, points, 0, False)
    check(np.all(u[1:] > u[:-1]), "Invalid inputs.")
    t, c = basis.periodic_through(u, points, k) if per else basis.through(u, points, k)
    return [t, [c[:, axis] for axis in range(operator.index(c.shape[1]))], k], u


@provides("scipy.interpolate.splev")
@parsed
def splev(x: Any, tck: Any, der: Any = 0, ext: Any = 0) -> Any:
    ext = option("ext", ext, 0, 1, 2, 3)
    if isinstance(tck, scipy.interpolate.BSpline):
        if ext or tck.c.ndim > 1:
            raise ValueError("`splev` takes a BSpline only with `ext=0` and one column")
        return tck(x, der, extrapolate=True)
    t, c, k = np.asarray(tck[0], np.float64), np.asarray(tck[1], np.float64), tck[2]
    if c.ndim > 1:
        return [splev(x, (t, row, k), der, ext) for row in tck[1]]
    if not 0 <= der <= k:
        raise ValueError("the order of a derivative must be between zero and the degree")
    x, low, high = np.asarray(x, np.float64), t[k], t[len(t) - k - 1]
    is_beyond = (x < low) | (x > high)
    if ext == 2:
        check(~np.any(is_beyond), "Found x value not in the domain")
    if ext == 3 and not der:  # FITPACK extrapolates a derivative
        x = basis.clamped(x, low, high)
    y = basis.evaluated([t], c, [k], [x], [der])
    return np.where(is_beyond, 0, y) if ext == 1 else np.asarray(y)


@provides("scipy.interpolate.splint")
@parsed
def splint(a: Any, b: Any, tck: Any) -> Any:
    if isinstance(tck, scipy.interpolate.BSpline):
        return tck.integrate(a, b, extrapolate=False)
    t, c, k = np.asarray(tck[0], np.float64), np.asarray(tck[1], np.float64), tck[2]
    if c.ndim > 1:
        return [splint(a, b, (t, row, k)) for row in tck[1]]
    return float(basis.integral(t, c, k, a, b, False))


@provides("scipy.interpolate.splder")
@parsed
def splder(tck: Any, n: Any = 1) -> Any:
    if isinstance(tck, scipy.interpolate.BSpline):
        return tck.derivative(n)
    return basis.derived(tck[0], tck[1], tck[2], n)


@provides("scipy.interpolate.splantider")
@parsed
def splantider(tck: Any, n: Any = 1) -> Any:
    if isinstance(tck, scipy.interpolate.BSpline):
        return tck.antiderivative(n)
    return basis.derived(tck[0], tck[1], tck[2], -n)


@parsed
def _fill(self: Any, x: Any, y: Any, w: Any, bbox: Any, k: Any, inner: Any, *options: Any) -> None:
    """Set what the other methods of a `UnivariateSpline` read."""
    ext, check_finite = options
    x, y = samples(x, y, 0, check_finite)
    t, c, k = self._eval_args = _fit(x, y, w, bbox, k, inner)
    misses = (
        0.0 if inner is None else (splev(x, (t, c, k)) - y) * (1 if w is None else np.asarray(w))
    )
    self._data = (x, y, w, t[0], t[-1], k, None, len(t), t, c, float(np.sum(misses * misses)))
    self.ext = _beyond(ext)


@provides("scipy.interpolate.UnivariateSpline.__init__")
@parsed
def _smoothing(
    self: Any,
    x: Any,
    y: Any,
    w: Any = None,
    bbox: Any = (None, None),
    k: Any = 3,
    s: Any = None,
    ext: Any = 0,
    check_finite: Any = False,
) -> None:
    _require_no_smoothing(s)
    _fill(self, x, y, w, bbox, k, None, ext, check_finite)


@provides("scipy.interpolate.InterpolatedUnivariateSpline.__init__")
@parsed
def _interpolating(
    self: Any,
    x: Any,
    y: Any,
    w: Any = None,
    bbox: Any = (None, None),
    k: Any = 3,
    ext: Any = 0,
    check_finite: Any = False,
) -> None:
    _fill(self, x, y, w, bbox, k, None, ext, check_finite)


@provides("scipy.interpolate.LSQUnivariateSpline.__init__")
@parsed
def _least_squares(
    self: Any,
    x: Any,
    y: Any,
    t: Any,
    w: Any = None,
    bbox: Any = (None, None),
    k: Any = 3,
    ext: Any = 0,
    check_finite: Any = False,
) -> None:
    _fill(self, x, y, w, bbox, k, t, ext, check_finite)


@provides("scipy.interpolate.UnivariateSpline.__call__")
@parsed
def _call(self: Any, x: Any, nu: Any = 0, ext: Any = None) -> Any:
    return splev(x, self._eval_args, nu, _beyond(self.ext if ext is None else ext))


@provides("scipy.interpolate.UnivariateSpline.derivative")
@parsed
def _derivative(self: Any, n: Any = 1) -> Any:
    ext = 1 if self.ext == 3 else self.ext
    return scipy.interpolate.UnivariateSpline._from_tck(splder(self._eval_args, n), ext)


@provides("scipy.interpolate.UnivariateSpline.antiderivative")
@parsed
def _antiderivative(self: Any, n: Any = 1) -> Any:
    return scipy.interpolate.UnivariateSpline._from_tck(splder(self._eval_args, -n), self.ext)


@provides("scipy.interpolate.UnivariateSpline.derivatives")
@parsed
def _derivatives(self: Any, x: Any) -> Any:
    if np.ndim(x):
        refuse("`derivatives` at an array of points", "Call the spline with `nu`.")
    return np.stack([splev(x, self._eval_args, nu, 2) for nu in range(self._eval_args[2] + 1)])


@provides("scipy.interpolate.UnivariateSpline.integral")
@parsed
def _integral(self: Any, a: Any, b: Any) -> Any:
    return splint(a, b, self._eval_args)


@provides("scipy.interpolate.RectBivariateSpline.__init__")
@parsed
def _over_rectangle(
    self: Any, x: Any, y: Any, z: Any, *, kx: Any = 3, ky: Any = 3, s: Any = 0
) -> None:
    _require_no_smoothing(s)
    grid, z = [np.ravel(each).astype(np.float64) for each in (x, y)], np.asarray(z, np.float64)
    if z.shape != (len(grid[0]), len(grid[1])):
        raise ValueError("`z` must have the lengths of `x` and `y` as its shape")
    for sites in grid:
        check(np.all(sites[1:] > sites[:-1]), "`x` and `y` must be strictly increasing")
    self.degrees = option("kx", kx, 1, 2, 3, 4, 5), option("ky", ky, 1, 2, 3, 4, 5)
    knots, c = basis.through_grid(grid, z, self.degrees)
    self.tck, self.fp = (*knots, c.ravel()), 0.0


@parsed
def _surface(self: Any) -> tuple[Any, Any]:
    (tx, ty, c), (kx, ky) = self.tck[:3], self.degrees
    rows, columns = len(tx) - kx - 1, len(ty) - ky - 1
    return (tx, ty), c[: rows * columns].reshape(rows, columns)


@provides("scipy.interpolate.BivariateSpline.__call__")
@parsed
def _call_surface(self: Any, x: Any, y: Any, dx: Any = 0, dy: Any = 0, grid: Any = True) -> Any:
    (knots, c), degrees = _surface(self), self.degrees
    if (dx or dy) and not (0 <= dx < degrees[0] and 0 <= dy < degrees[1]):
        raise ValueError("the order of a derivative must be less than the degree")
    x, y = np.asarray(x, np.float64), np.asarray(y, np.float64)
    if grid:
        if not (_is_vector(x) and _is_vector(y)):
            raise ValueError("`x` and `y` must be vectors when `grid` is True")
        x, y = x.reshape(x.size, 1), y.reshape(y.size)
        check(np.all(x[1:] >= x[:-1]) & np.all(y[1:] >= y[:-1]), "`x` and `y` must be increasing")
    points = [
        basis.clamped(at, t[k], t[len(t) - k - 1])
        for at, t, k in zip((x, y), knots, degrees, strict=True)
    ]
    return np.asarray(basis.evaluated(knots, c, degrees, points, (dx, dy)))


@parsed
def _is_vector(x: Any) -> Any:
    return x.ndim < 2 or x.size == max(x.shape)


@provides("scipy.interpolate.BivariateSpline.integral")
@parsed
def _volume(self: Any, xa: Any, xb: Any, ya: Any, yb: Any) -> Any:
    ((tx, ty), c), (kx, ky) = _surface(self), self.degrees
    return float(basis.integral(ty, basis.integral(tx, c, kx, xa, xb, False), ky, ya, yb, False))
