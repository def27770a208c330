"""SciPy's normal distribution, distances and integrals."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ad_compiler.ir.types import FLOAT64
from ad_compiler.library import arithmetic, reductions, shapes
from ad_compiler.library.arithmetic import exp, log, where
from ad_compiler.library.conversion import asarray, cast, with_extents
from ad_compiler.library.numpy import calculus, linalg, scipy_linalg, special
from ad_compiler.library.numpy.basics import pick, rank_of, with_rank
from ad_compiler.library.numpy.creation import diagonal_offsets, eye
from ad_compiler.library.numpy.reductions import cumulative_sum
from ad_compiler.library.numpy.registry import option, provides
from ad_compiler.library.numpy.selection import diagonal, nonzero

_LOG_TWO_PI = math.log(2 * math.pi)


def _doubles(*values: Any) -> list[Any]:
    return [cast(asarray(value), FLOAT64) for value in values]


def _normal(standard: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """`standard(z, scale)` takes the distance from the mean, in standard deviations."""

    def method(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
        x, loc, scale = _doubles(x, loc, scale)
        return where(scale > 0, standard((x - loc) / scale, scale), np.nan)

    return method


for _name, _standard in {
    "cdf": lambda z, scale: special.ndtr(z),
    "logcdf": lambda z, scale: special.log_ndtr(z),
    "logpdf": lambda z, scale: -0.5 * (z * z + _LOG_TWO_PI) - log(scale),
    "logsf": lambda z, scale: special.log_ndtr(-z),
    "pdf": lambda z, scale: exp(-0.5 * (z * z + _LOG_TWO_PI)) / scale,
    "sf": lambda z, scale: special.ndtr(-z),
}.items():
    provides(f"scipy.stats.norm.{_name}")(_normal(_standard))


@provides("scipy.stats.norm.ppf")
def _normal_quantile(q: Any, loc: Any = 0, scale: Any = 1) -> Any:
    q, loc, scale = _doubles(q, loc, scale)
    return where(scale > 0, special.ndtri(q) * scale + loc, np.nan)


@provides("scipy.stats.multivariate_normal.logpdf")
def _multivariate_logpdf(x: Any, mean: Any, cov: Any = 1) -> Any:
    x, mean, cov = _doubles(x, with_rank(mean, 1), cov)
    n = mean.shape[0]
    factor = linalg.cholesky(cov if cov.ndim == 2 else eye(n) * cov)
    points = (x[:, None] if x.ndim == 1 and n == 1 else with_rank(x, 2)) - mean
    columns = shapes.transpose(shapes.reshape(points, (math.prod(points.shape[:-1]), n)))
    whitened = scipy_linalg.solve_triangular(factor, columns, lower=True, check_finite=False)
    squares = shapes.reshape(reductions.sum(whitened * whitened, 0), points.shape[:-1])
    normaliser = reductions.sum(log(diagonal(factor))) + 0.5 * n * _LOG_TWO_PI
    return -0.5 * shapes.squeeze(squares) - normaliser


provides("scipy.stats.multivariate_normal.pdf")(
    lambda x, mean, cov=1: exp(_multivariate_logpdf(x, mean, cov))
)

_METRICS: dict[str, Callable[[Any], Any]] = {
    "euclidean": lambda gaps: linalg.norm(gaps, axis=-1),
    "sqeuclidean": lambda gaps: reductions.sum(arithmetic.square(gaps), -1),
    "cityblock": lambda gaps: linalg.norm(gaps, 1, axis=-1),
    "chebyshev": lambda gaps: linalg.norm(gaps, np.inf, axis=-1),
}


def _points(x: Any) -> Any:
    if rank_of(x) != 2:
        raise ValueError("the points must be the rows of a 2-dimensional array")
    return _doubles(x)[0]


@provides("scipy.spatial.distance.cdist")
def cdist(XA: Any, XB: Any, metric: Any = "euclidean") -> Any:
    a, b = _points(XA), _points(XB)
    message = "XA and XB must have the same number of columns, but have shapes {} and {}"
    b = with_extents(b, (b.extents[0], a.extents[1]), message, a.extents, b.extents)
    return _METRICS[option("metric", metric, *_METRICS)](a[:, None] - b)


@provides("scipy.spatial.distance.pdist")
def pdist(X: Any, metric: Any = "euclidean") -> Any:
    x = _points(X)
    first, second = nonzero(diagonal_offsets(x.shape[0]) > 0)
    return _METRICS[option("metric", metric, *_METRICS)](pick(x, first) - pick(x, second))


@provides("scipy.integrate.cumulative_trapezoid")
def cumulative_trapezoid(
    y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1, initial: Any = None
) -> Any:
    from_zero = option("initial", initial, None, 0) is not None
    return cumulative_sum(calculus.trapezia(y, x, dx, axis), axis=axis, include_initial=from_zero)
