"""SciPy's interpolators on grids and on scattered points."""

from __future__ import annotations

import functools
import itertools
import operator
import types
from typing import Any

import numpy as np
import scipy

from ad_compiler.ir.types import is_inexact
from ad_compiler.library import shapes
from ad_compiler.library.arithmetic import exp, log, sqrt, where
from ad_compiler.library.conversion import full
from ad_compiler.library.numpy.basics import check, pick
from ad_compiler.library.numpy.registry import constant_of, option, provides, refuse, take_complex
from ad_compiler.library.scipy import basis
from ad_compiler.library.scipy.piecewise import interval_of
from ad_compiler.tracer.array import parsed

_DEGREES = {"slinear": 1, "cubic": 3, "quintic": 5}
_DEGREES |= {f"{name}_legacy": degree for name, degree in _DEGREES.items()}
_METHODS = ("linear", "nearest", *_DEGREES)


def _in_cells(grid: Any, values: Any, points: Any, method: str) -> Any:
    """From the corners of the cell that holds each point."""
    corners = []
    for sites, x in zip(grid, points, strict=True):
        cell = interval_of(sites, x)
        low, high = pick(sites, cell), pick(sites, cell + 1)
        share = (x - low) / (high - low)
        nearest = [(where(share <= 0.5, cell, cell + 1), None)]
        corners.append(nearest if method == "nearest" else [(cell, 1 - share), (cell + 1, share)])
    terms, rest = [], (..., *[None] * (values.ndim - len(grid)))
    for corner in itertools.product(*corners):
        weights = [weight[rest] for _, weight in corner if weight is not None]
        terms.append(functools.reduce(operator.mul, weights, pick(values, *(k for k, _ in corner))))
    return functools.reduce(operator.add, terms)


@parsed
def _spline(grid: Any, values: Any, method: Any) -> Any:
    t, c = basis.through_grid(grid, values, [_DEGREES[method]] * len(grid))
    return types.SimpleNamespace(t=t, c=c)


@provides("scipy.interpolate.RegularGridInterpolator.__init__")
@parsed
def _on_grid(
    self: Any,
    points: Any,
    values: Any,
    method: Any = "linear",
    bounds_error: Any = True,
    fill_value: Any = np.nan,
    *,
    solver: Any = None,
    solver_args: Any = None,
) -> None:
    """The system of a spline is solved directly, so a `solver` has nothing to add."""
    grid, values = [], np.asarray(values)
    values = values if is_inexact(values.dtype) else values.astype(np.float64)
    for axis, given in enumerate(points):
        sites = np.asarray(given, np.float64)
        if sites.ndim != 1 or axis >= values.ndim or len(sites) != values.shape[axis]:
            raise ValueError("each axis of the values needs a vector of points of its length")
        if len(sites) < 2:
            refuse("a grid with one point along an axis", "Leave that axis out.")
        if sites[-1] < sites[0]:
            sites, values = sites[::-1], np.flip(values, axis)
        check(np.all(sites[1:] > sites[:-1]), "the points must be strictly ascending or descending")
        grid.append(sites)
    if hasattr(scipy.interpolate.RegularGridInterpolator, "grid"):  # from SciPy 1.17, a property
        self._grid, self._values, self._asarray = tuple(grid), values, np.asarray
    else:
        self.grid, self.values = tuple(grid), values
    self.method, self.bounds_error = option("method", method, *_METHODS), bounds_error
    self.fill_value = fill_value
    self._spline = _spline(grid, values, method) if method in _DEGREES else None


@parsed
def _coordinates(xi: Any, rank: int) -> Any:
    """One array for each axis of the grid, from a tuple of those or from an array of points."""
    if isinstance(xi, tuple) and len(xi) != 1:
        points = [each.astype(np.float64) for each in np.broadcast_arrays(*xi)]
        points = points if points[0].ndim else [each[()] for each in points]
    else:
        xi = np.asarray(xi[0] if isinstance(xi, tuple) else xi, np.float64)
        xi = xi.reshape(-1, rank) if xi.ndim == 1 else xi
        points = [xi[..., axis] for axis in range(xi.shape[-1])]
    if len(points) != rank:
        raise ValueError("the points must have a coordinate for each axis of the grid")
    return points


@provides("scipy.interpolate.RegularGridInterpolator.__call__")
@parsed
def _call_on_grid(self: Any, xi: Any, method: Any = None, *, nu: Any = None) -> Any:
    grid, values, rank = self.grid, self.values, len(self.grid)
    method = option("method", self.method if method is None else method, *_METHODS)
    if nu is not None and method not in ("slinear", "cubic", "quintic"):
        raise ValueError("only the methods 'slinear', 'cubic' and 'quintic' have derivatives")
    points, is_beyond, is_nan = _coordinates(xi, rank), np.False_, np.False_
    for sites, x in zip(grid, points, strict=True):
        is_beyond, is_nan = is_beyond | (x < sites[0]) | (x > sites[-1]), is_nan | np.isnan(x)
    if self.bounds_error:
        check(~np.any(is_beyond | is_nan), "One of the requested xi is out of bounds")
    if method in _DEGREES:
        is_kept = method == self.method and "legacy" not in method
        spline = self._spline if is_kept else _spline(grid, values, method)
        nus = [0] * rank if nu is None else nu
        y = basis.evaluated(spline.t, spline.c, [_DEGREES[method]] * rank, points, nus)
    else:
        y = _in_cells(grid, values, points, method)
    shape = np.shape(is_nan) + (1,) * (values.ndim - rank)
    if not self.bounds_error and self.fill_value is not None:
        y = np.where(np.reshape(is_beyond, shape), np.asarray(self.fill_value, y.dtype), y)
    return np.where(np.reshape(is_nan, shape), np.nan, y)


@provides("scipy.interpolate.interpn")
@parsed
def interpn(
    points: Any,
    values: Any,
    xi: Any,
    method: Any = "linear",
    bounds_error: Any = True,
    fill_value: Any = np.nan,
) -> Any:
    method = "cubic" if method == "splinef2d" else method
    interpolator = scipy.interpolate.RegularGridInterpolator
    return interpolator(points, values, method, bounds_error, fill_value)(xi)


def _off_centre(squares: Any, function: Any) -> Any:
    return where(squares == 0, 0, function(where(squares == 0, 1, squares)))


# A function of the squared distance, which is smooth where a point meets a centre, and the least
# degree of the polynomial that goes with it.
_KERNELS: dict[str, tuple[Any, int]] = {
    "cubic": (lambda s: _off_centre(s, lambda s: s * sqrt(s)), 1),
    "gaussian": (lambda s: exp(-s), 0),
    "inverse_multiquadric": (lambda s: 1 / sqrt(s + 1), 0),
    "inverse_quadratic": (lambda s: 1 / (s + 1), 0),
    "linear": (lambda s: _off_centre(s, lambda s: -sqrt(s)), 0),
    "multiquadric": (lambda s: -sqrt(s + 1), 0),
    "quintic": (lambda s: _off_centre(s, lambda s: -s * s * sqrt(s)), 2),
    "thin_plate_spline": (lambda s: _off_centre(s, lambda s: 0.5 * s * log(s)), 1),
}
_SCALE_FREE = ("cubic", "linear", "quintic", "thin_plate_spline")


def _radial(x: Any, centres: Any, kernel: str, epsilon: Any) -> Any:
    gaps = [epsilon * (x[:, k, None] - centres[:, k]) for k in range(x.shape[1])]
    return _KERNELS[kernel][0](functools.reduce(operator.add, (gap * gap for gap in gaps)))


def _exponents(rank: Any, degree: Any, kernel: str) -> list[list[int]]:
    """Of each monomial, in SciPy's order."""
    degree = _KERNELS[kernel][1] if degree is None else int(constant_of(degree))
    check(degree >= -1, "`degree` must be at least -1.")
    axes = range(rank)
    choices = (itertools.combinations_with_replacement(axes, n) for n in range(degree + 1))
    return [[choice.count(k) for k in axes] for choice in itertools.chain(*choices)]


def _monomials(x: Any, count: Any) -> Any:
    """The first `count` of them, as columns."""
    exponents: list[list[int]] = []
    degree = 0
    while len(exponents) < operator.index(count):
        exponents, degree = _exponents(x.shape[1], degree, ""), degree + 1
    ones = full((x.shape[0], 1), 1.0)
    factors = ([x[:, k, None] for k, n in enumerate(row) for _ in range(n)] for row in exponents)
    return shapes.concatenate(
        [ones[:, :0], *(functools.reduce(operator.mul, each, ones) for each in factors)], 1
    )


@provides("scipy.interpolate.RBFInterpolator.__init__")
@parsed
def _on_points(
    self: Any,
    y: Any,
    d: Any,
    neighbors: Any = None,
    smoothing: Any = 0.0,
    kernel: Any = "thin_plate_spline",
    epsilon: Any = None,
    degree: Any = None,
) -> None:
    y, d = np.asarray(y, np.float64), np.asarray(d)
    self.neighbors = option("neighbors", neighbors, None)
    self.kernel = kernel = option("kernel", kernel.lower(), *_KERNELS)
    if y.ndim != 2 or len(d) != len(y):
        raise ValueError("`y` must be a matrix, with a row for each item of `d`")
    if epsilon is None and kernel not in _SCALE_FREE:
        raise ValueError("`epsilon` must be specified for this kernel")
    if d.dtype.kind == "c":
        refuse("an `RBFInterpolator` of complex values", "Interpolate the two parts.")
    self.epsilon = 1.0 if epsilon is None else float(epsilon)
    self.y, self.d, self.d_shape = y, d.reshape(len(y), -1).astype(np.float64), d.shape[1:]
    self.smoothing, self.d_dtype = np.full(len(y), smoothing, np.float64), np.float64
    exponents = _exponents(y.shape[1], degree, kernel)
    self.powers, count = np.array(exponents, np.int64).reshape(-1, y.shape[1]), len(exponents)
    if count > len(y):
        raise ValueError("there are fewer points than terms of the polynomial")
    low, high = np.min(y, 0), np.max(y, 0)
    self._shift, self._scale = (high + low) / 2, np.where(high == low, 1, (high - low) / 2)
    terms = _monomials((y - self._shift) / self._scale, count)
    radial = _radial(y, y, kernel, self.epsilon) + np.diag(self.smoothing)
    system = np.vstack([np.hstack([radial, terms]), np.pad(terms.T, [(0, 0), (0, count)])])
    self._coeffs = np.linalg.solve(system, np.pad(self.d, [(0, count), (0, 0)]))


@provides("scipy.interpolate.RBFInterpolator.__call__")
@parsed
def _call_on_points(self: Any, x: Any) -> Any:
    x, n = np.asarray(x, np.float64), len(self.y)
    option("neighbors", self.neighbors, None)
    if np.dtype(self.d_dtype).kind == "c":
        refuse("an `RBFInterpolator` of complex values", "Interpolate the two parts.")
    if x.ndim != 2 or x.shape[1] != self.y.shape[1]:
        raise ValueError("`x` must be a matrix, with as many columns as `y`")
    terms = _monomials((x - self._shift) / self._scale, len(self.powers))
    y = _radial(x, self.y, self.kernel, self.epsilon) @ self._coeffs[:n] + terms @ self._coeffs[n:]
    return y.reshape((len(x), *self.d_shape))


@provides("scipy.interpolate.BarycentricInterpolator._evaluate")
@parsed
def _barycentric(self: Any, x: Any) -> Any:
    """Times the distance to the nearest node, the formula has its derivatives at the nodes too."""
    gaps = x[:, None] - self.xi
    nearest = np.argmin(np.abs(gaps), 1)
    is_nearest = np.arange(len(self.xi)) == nearest[:, None]
    ratios = (x - self.xi[nearest])[:, None] / np.where(is_nearest, 1, gaps)
    weights = self.wi * np.where(is_nearest, 1, ratios)
    return weights @ self.yi / np.sum(weights, 1, keepdims=True)


take_complex("scipy.interpolate.RegularGridInterpolator.__init__ scipy.interpolate.interpn")
