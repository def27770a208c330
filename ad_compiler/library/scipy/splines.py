"""SciPy's B-splines."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
import scipy

from ad_compiler.library.numpy.basics import check
from ad_compiler.library.numpy.registry import provides, refuse, take_complex
from ad_compiler.library.scipy import basis
from ad_compiler.tracer.array import parsed

_CONDITIONS = {"clamped": 1, "natural": 2}  # the derivative that each makes zero


@parsed
def _within_base(t: Any, k: Any, x: Any, extrapolate: Any) -> tuple[Any, Any]:
    """The points at which to evaluate, and which of them have no value."""
    low, high = t[k], t[len(t) - k - 1]
    if extrapolate == "periodic":
        return low + (x - low) % (high - low), np.isnan(x)
    return x, np.isnan(x) if extrapolate else ~((x >= low) & (x <= high))


@provides("scipy.interpolate.BSpline.__call__")
@parsed
def _call(self: Any, x: Any, nu: Any = 0, extrapolate: Any = None) -> Any:
    t, c, k, axis = self.t, self.c, self.k, operator.index(self.axis)
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    x, is_void = _within_base(t, k, np.asarray(x, np.float64), extrapolate)
    y = np.where(basis.column(is_void, c), np.nan, basis.evaluated([t], c, [k], [x], [nu]))
    return np.moveaxis(y, tuple(range(x.ndim)), tuple(range(axis, axis + x.ndim)))


@provides("scipy.interpolate.BSpline.derivative")
@parsed
def _derivative(self: Any, nu: Any = 1) -> Any:
    t, c, k = basis.derived(self.t, self.c.copy(), self.k, nu)
    return self.construct_fast(t, c, k, self.extrapolate, self.axis)


@provides("scipy.interpolate.BSpline.antiderivative")
@parsed
def _antiderivative(self: Any, nu: Any = 1) -> Any:
    t, c, k = basis.derived(self.t, self.c.copy(), self.k, -nu)
    extrapolate = False if self.extrapolate == "periodic" else self.extrapolate
    return self.construct_fast(t, c, k, extrapolate, self.axis)


@provides("scipy.interpolate.BSpline.integrate")
@parsed
def _integrate(self: Any, a: Any, b: Any, extrapolate: Any = None) -> Any:
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    return np.asarray(basis.integral(self.t, self.c, self.k, a, b, extrapolate))


@provides("scipy.interpolate.BSpline.design_matrix")
@parsed
def _design_matrix(x: Any, t: Any, k: Any, extrapolate: Any = False) -> Any:
    x, t, k = np.asarray(x, np.float64), np.asarray(t, np.float64), operator.index(k)
    is_sorted = (len(t) >= 2 * k + 2) & np.all(t[1:] >= t[:-1]) & np.all(np.isfinite(t))
    check(is_sorted, "Expect t to be a sorted vector of at least 2 * k + 2 knots.")
    x, is_void = _within_base(t, k, x, extrapolate)
    check(~np.any(is_void | np.isinf(x)), "`x` is out of the bounds of the knots")
    (numbers, values), starts = basis.basis(t, k, x), np.arange(len(x) + 1) * (k + 1)
    shape = len(x), len(t) - k - 1
    return scipy.sparse.csr_array((values.ravel(), numbers.ravel(), starts), shape=shape)


@parsed
def samples(x: Any, y: Any, axis: Any, check_finite: Any) -> tuple[Any, Any]:
    """Both in double precision, and `y` with `axis` first."""
    if np.iscomplexobj(x):
        raise ValueError("`x` must be real")
    x, y = np.asarray(x, np.float64), np.moveaxis(np.asarray(y), axis, 0)
    y = y.astype(np.promote_types(y.dtype, np.float64))
    if x.ndim != 1 or len(x) != len(y):
        raise ValueError("`x` must be a vector, with the length of `y` along `axis`")
    if check_finite:
        check(np.isfinite(x).all() & np.isfinite(y).all(), "Array must not contain infs or nans.")
    return x, y


@parsed
def _conditions(given: Any, t: Any, k: Any, x: Any, shape: Any) -> list[Any]:
    """The rows and right sides for the derivatives at one end."""
    if isinstance(given, str):
        if given not in _CONDITIONS:
            raise ValueError(f"Unknown boundary condition : {given}")
        given = [(_CONDITIONS[given], np.zeros(shape))]
    rows = []
    for order, value in () if given is None else given:
        if not 0 <= order <= k:
            raise ValueError("the order of a boundary condition must not exceed the degree")
        rows.append((*basis.basis(t, k, x, order), np.reshape(value, (1, *shape))))
    return rows


@provides("scipy.interpolate.make_interp_spline")
@parsed
def make_interp_spline(
    x: Any,
    y: Any,
    k: Any = 3,
    t: Any = None,
    bc_type: Any = None,
    axis: Any = 0,
    check_finite: Any = True,
) -> Any:
    make, k = scipy.interpolate.BSpline.construct_fast, operator.index(k)
    x, y = samples(x, y, axis, check_finite)
    axis = axis % y.ndim
    check(~np.any(x[1:] <= x[:-1]), "Expect x to be a 1D strictly increasing sequence.")
    if bc_type is None or bc_type in ("not-a-knot", "periodic"):
        left = right = None
    else:
        left, right = (bc_type, bc_type) if isinstance(bc_type, str) else bc_type
    is_free = left is None and right is None
    if bc_type == "periodic":
        check(np.allclose(y[0], y[-1], atol=1e-15), "First and last points do not match")
    if k == 0 or (k == 1 and t is None):
        if not (is_free and t is None):
            raise ValueError("a spline of this degree takes no knots and no boundary conditions")
        return make(np.concatenate([x[:k], x, x[-1:]]), y, k, axis=axis)
    if bc_type == "periodic":
        if t is not None:
            raise NotImplementedError("a periodic spline chooses its own knots")
        return make(*basis.periodic_through(x, y, k), k, "periodic", axis)
    if t is None:
        t = basis.with_ends(basis.inner_knots(x, k) if is_free else x[1:-1], x[0], x[-1], k)
    else:
        t = np.asarray(t, np.float64)
        check(np.all(t[1:] >= t[:-1]), "Expect t to be a 1-D sorted array_like.")
        check((x[0] >= t[k]) & (x[-1] <= t[-k]), "`x` is out of the bounds of the knots")
    rows = [
        *_conditions(left, t, k, x[:1], y.shape[1:]),
        (*basis.basis(t, k, x), y),
        *_conditions(right, t, k, x[-1:], y.shape[1:]),
    ]
    numbers, values, sides = [np.concatenate([row[n] for row in rows]) for n in range(3)]
    if len(sides) != len(t) - k - 1:
        raise ValueError("The number of derivatives at boundaries does not match the knots")
    return make(t, basis.solved(numbers, values, sides), k, axis=axis)


@provides("scipy.interpolate.make_lsq_spline")
@parsed
def make_lsq_spline(
    x: Any, y: Any, t: Any, k: Any = 3, w: Any = None, axis: Any = 0, check_finite: Any = True
) -> Any:
    (x, y), t, k = samples(x, y, axis, check_finite), np.asarray(t, np.float64), operator.index(k)
    check(np.all(x[1:] >= x[:-1]) & np.all(t[1:] >= t[:-1]), "Expect x and t to be sorted.")
    check((k == 0) | ((x[0] >= t[k]) & (x[-1] <= t[-k])), "`x` is out of the bounds of the knots")
    c = basis.fitted(x, y, t, k, w)
    return scipy.interpolate.BSpline.construct_fast(t, c, k, axis=axis % y.ndim)


@provides("scipy.interpolate.make_smoothing_spline")
@parsed
def make_smoothing_spline(x: Any, y: Any, w: Any = None, lam: Any = None) -> Any:
    """Reinsch's algorithm gives the smoothed values, and a natural spline goes through them."""
    x, y = samples(x, y, 0, True)
    if lam is None or y.ndim > 1:
        refuse("`make_smoothing_spline` without `lam`, or of several columns,")
    w, h = np.ones(len(x)) if w is None else np.asarray(w, np.float64), np.diff(x)
    is_valid = (len(x) >= 5) & (lam >= 0) & np.all(w > 0) & np.all(h > 0)
    check(is_valid, "`x` must have five ascending points, and `w` and `lam` must be positive")
    # The three diagonals of the second differences.
    slack, first, last = lam / w, 1 / h[:-1], 1 / h[1:]
    middle = -first - last
    main = (
        (h[:-1] + h[1:]) / 3 + first**2 * slack[:-2] + middle**2 * slack[1:-1] + last**2 * slack[2:]
    )
    near = h[1:-1] / 6 + first[1:] * (middle[:-1] * slack[1:-2] + middle[1:] * slack[2:-1])
    far = last[:-2] * first[2:] * slack[2:-2]
    above, below = (
        [np.pad(far, (2, 0)), np.pad(near, (1, 0))],
        [np.pad(near, (0, 1)), np.pad(far, (0, 2))],
    )
    bends = scipy.linalg.solve_banded(
        (2, 2), np.stack([*above, main, *below]), np.diff(np.diff(y) / h)
    )
    jumps = np.diff(np.pad(np.diff(np.pad(bends, 1)) / h, 1))
    return make_interp_spline(x, y - slack * jumps, bc_type="natural")


take_complex("scipy.interpolate.make_interp_spline")
