"""SciPy's probability distributions."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ad_compiler.ir.types import FLOAT64
from ad_compiler.library import reductions, shapes
from ad_compiler.library.arithmetic import exp, floor, log, log1p, where
from ad_compiler.library.array import F
from ad_compiler.library.conversion import asarray, cast
from ad_compiler.library.numpy import linalg, scipy_linalg, special
from ad_compiler.library.numpy.basics import with_rank
from ad_compiler.library.numpy.creation import eye, zeros
from ad_compiler.library.numpy.diagonals import diagonal
from ad_compiler.library.numpy.registry import provides
from ad_compiler.library.numpy.special import betaln, gammaln, xlog1py, xlogy

_LOG_TWO_PI = math.log(2 * math.pi)


def _doubles(*values: Any) -> list[Any]:
    return [cast(asarray(value), FLOAT64) for value in values]


def _normal(standard: Callable[[Any], Any]) -> Callable[..., Any]:
    """`standard` takes the distance from the mean, in standard deviations."""

    def method(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
        x, loc, scale = _doubles(x, loc, scale)
        return where(scale > 0, standard((x - loc) / scale), np.nan)

    return method


for _name, _standard in {
    "cdf": special.ndtr,
    "logcdf": special.log_ndtr,
    "logsf": lambda z: special.log_ndtr(-z),
    "sf": lambda z: special.ndtr(-z),
}.items():
    provides(f"scipy.stats.norm.{_name}")(_normal(_standard))


@provides("scipy.stats.norm.ppf")
def _normal_quantile(q: Any, loc: Any = 0, scale: Any = 1) -> Any:
    q, loc, scale = _doubles(q, loc, scale)
    return where(scale > 0, special.ndtri(q) * scale + loc, np.nan)


def _density(name: str, kind: str = "pdf") -> Callable[[F], F]:
    """Register a function as the `logpdf` of a distribution, and its exponential as the `pdf`."""

    def register(logarithm: F) -> F:
        density = functools.wraps(logarithm)(lambda *a, **k: exp(logarithm(*a, **k)))
        provides(f"scipy.stats.{name}.{kind}")(density)
        return provides(f"scipy.stats.{name}.log{kind}")(logarithm)

    return register


def _scaled(standard: Callable[..., Any], x: Any, loc: Any, scale: Any, *shape: Any) -> Any:
    """A log-density, from that at location 0 and scale 1. `shape` holds positive parameters."""
    x, loc, scale, *positives = _doubles(x, loc, scale, *shape)
    is_valid = functools.reduce(operator.and_, (each > 0 for each in (scale, *positives)))
    return where(is_valid, standard((x - loc) / scale, *positives) - log(scale), np.nan)


def _without_shape(standard: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda x, loc=0, scale=1: _scaled(standard, x, loc, scale)


for _name, _standard in {
    "cauchy": lambda z: -math.log(math.pi) - log1p(z * z),
    "expon": lambda z: where(z < 0, -np.inf, -z),
    "laplace": lambda z: -math.log(2) - abs(z),
    "norm": lambda z: -0.5 * (z * z + _LOG_TWO_PI),
}.items():
    _density(_name)(_without_shape(_standard))


@_density("beta")
def _beta(x: Any, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> Any:
    def standard(z: Any, a: Any, b: Any) -> Any:
        inside = xlogy(a - 1, z) + xlog1py(b - 1, -z) - betaln(a, b)
        return where((z < 0) | (z > 1), -np.inf, inside)

    return _scaled(standard, x, loc, scale, a, b)


@_density("gamma")
def _gamma(x: Any, a: Any, loc: Any = 0, scale: Any = 1) -> Any:
    def standard(z: Any, a: Any) -> Any:
        return where(z < 0, -np.inf, xlogy(a - 1, z) - z - gammaln(a))

    return _scaled(standard, x, loc, scale, a)


@_density("lognorm")
def _lognorm(x: Any, s: Any, loc: Any = 0, scale: Any = 1) -> Any:
    def standard(z: Any, s: Any) -> Any:
        return where(z <= 0, -np.inf, -0.5 * ((log(z) / s) ** 2 + _LOG_TWO_PI) - log(s * z))

    return _scaled(standard, x, loc, scale, s)


@_density("t")
def _student(x: Any, df: Any, loc: Any = 0, scale: Any = 1) -> Any:
    def standard(z: Any, df: Any) -> Any:
        tails = 0.5 * (df + 1) * log1p(z * z / df)
        finite = -tails - 0.5 * log(df) - betaln(0.5 * df, asarray(0.5))
        return where(df == np.inf, -0.5 * (z * z + _LOG_TWO_PI), finite)

    return _scaled(standard, x, loc, scale, df)


def _is_outside(k: Any, most: Any = np.inf) -> Any:
    """Whether a count cannot occur. NaN is neither outside nor inside."""
    return (k < 0) | (k > most) | (floor(k) < k)


@_density("poisson", "pmf")
def _poisson(k: Any, mu: Any) -> Any:
    k, mu = _doubles(k, mu)
    inside = xlogy(k, mu) - mu - gammaln(k + 1)
    return where(mu >= 0, where(_is_outside(k), -np.inf, inside), np.nan)


@_density("binom", "pmf")
def _binomial(k: Any, n: Any, p: Any) -> Any:
    k, n, p = _doubles(k, n, p)
    inside = special.log_comb(n, k) + xlogy(k, p) + xlog1py(n - k, -p)
    is_valid = ~_is_outside(n) & (p >= 0) & (p <= 1)
    return where(is_valid, where(_is_outside(k, n), -np.inf, inside), np.nan)


_density("bernoulli", "pmf")(lambda k, p: _binomial(k, 1, p))


@_density("multivariate_normal")
def _multivariate_normal(x: Any, mean: Any = None, cov: Any = 1) -> Any:
    if mean is None:
        mean = zeros(with_rank(cov, 1).shape[0])
    x, mean, cov = _doubles(x, with_rank(mean, 1), cov)
    n = mean.shape[0]
    factor = linalg.cholesky(cov if cov.ndim == 2 else eye(n) * cov)
    points = (x[:, None] if x.ndim == 1 and n == 1 else with_rank(x, 2)) - mean
    columns = shapes.transpose(shapes.reshape(points, (math.prod(points.shape[:-1]), n)))
    whitened = scipy_linalg.solve_triangular(factor, columns, lower=True, check_finite=False)
    squares = shapes.reshape(reductions.sum(whitened * whitened, 0), points.shape[:-1])
    normaliser = reductions.sum(log(diagonal(factor))) + 0.5 * n * _LOG_TWO_PI
    return -0.5 * shapes.squeeze(squares) - normaliser
