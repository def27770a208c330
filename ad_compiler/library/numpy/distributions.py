"""SciPy's probability distributions."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import FLOAT64, is_floating
from ad_compiler.library import reductions, shapes
from ad_compiler.library.arithmetic import exp, floor, log, log1p, where
from ad_compiler.library.conversion import asarray, cast, stop_gradient
from ad_compiler.library.numpy import linalg, scipy_linalg, special
from ad_compiler.library.numpy.basics import check, with_rank
from ad_compiler.library.numpy.creation import eye, zeros
from ad_compiler.library.numpy.diagonals import diagonal
from ad_compiler.library.numpy.registry import provides
from ad_compiler.library.numpy.special import gammaln, log_beta, stirling_error, xlog1py, xlogy
from ad_compiler.tracer.array import F

_LOG_TWO_PI = math.log(2 * math.pi)
_LOW_POWER = 16  # no derivative is taken so often that it would reach the constant of a higher one
# SciPy takes a covariance for singular if its eigenvalues are further apart than this.
_SINGULAR = 1e6 * np.finfo(float).eps


def _doubles(*values: Any) -> list[Any]:
    return [cast(asarray(value), FLOAT64) for value in values]


def _standardized(x: Any, loc: Any, scale: Any) -> tuple[Any, Any]:
    """The distance from `loc` in units of `scale`, and that unit. Integers subtract as such."""
    x, loc = asarray(x), asarray(loc)
    is_whole = not (is_floating(x.dtype) or is_floating(loc.dtype))
    distance, scale = _doubles(x - loc if is_whole else operator.sub(*_doubles(x, loc)), scale)
    return distance / scale, scale


def _normal(standard: Callable[[Any], Any]) -> Callable[..., Any]:
    """`standard` takes the distance from the mean, in standard deviations."""

    def method(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
        z, scale = _standardized(x, loc, scale)
        return where(scale > 0, standard(z), np.nan)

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


def _density(name: str, kind: str = "pdf", direct: Any = None) -> Callable[[F], F]:
    """Register a function as the `logpdf` of a distribution, and `direct` as its `pdf`.

    By default that is its exponential.
    """

    def register(logarithm: F) -> F:
        density = direct or functools.wraps(logarithm)(lambda *a, **k: exp(logarithm(*a, **k)))
        provides(f"scipy.stats.{name}.{kind}")(density)
        return provides(f"scipy.stats.{name}.log{kind}")(logarithm)

    return register


def _scaled(
    standard: Callable[..., Any], x: Any, loc: Any, scale: Any, *shape: Any, is_log: bool = True
) -> Any:
    """A density, from that at location 0 and scale 1. `shape` holds positive parameters."""
    (z, scale), positives = _standardized(x, loc, scale), _doubles(*shape)
    is_valid = functools.reduce(operator.and_, (each > 0 for each in (scale, *positives)))
    density = standard(z, *positives)
    return where(is_valid, density - log(scale) if is_log else density / scale, np.nan)


def _times_power(base: Any, power: Any, logarithm: Any) -> tuple[Any, Any]:
    """`base ** power * exp(logarithm)`, as a factor and a logarithm of the rest.

    Near zero the derivatives of `exp(power * log(base))` cancel, or are lost, so a low power of a
    small base stays a power.
    """
    is_factor = (base >= 0) & (base < 0.01) & ((power <= _LOW_POWER) | (base == 0))
    factor = where(is_factor, base, 1) ** where(is_factor, power, 0)
    rest = logarithm + xlogy(where(is_factor, 0, power), where(is_factor, 1, base))
    return factor, where(is_factor & (power > _LOW_POWER), 0, rest)


def trials(hits: Any, misses: Any, p: Any, log_ways: Any) -> Any:
    """`p ** hits * (1 - p) ** misses * exp(log_ways)`, where the ways are those to order them."""
    is_low = p < 0.5
    rare, rare_count = where(is_low, p, 1 - p), where(is_low, hits, misses)
    common = xlog1py(where(is_low, misses, hits), -rare)
    factor, logarithm = _times_power(rare, rare_count, log_ways + common)
    # For large counts those terms cancel. Loader's saddle-point form has none that is large.
    is_large = (hits > 50) & (misses > 50) & (rare > 0)
    hits, misses, p = (
        where(is_large, hits, 50),
        where(is_large, misses, 50),
        where(is_large, p, 0.5),
    )
    count = hits + misses
    saddle = stirling_error(count) - 0.5 * (_LOG_TWO_PI + log(hits / count * misses))
    for seen, expected in ((hits, count * p), (misses, count * (1 - p))):
        gap = (expected - seen) / seen
        log_ratio = where(gap > -0.5, log1p(where(gap > -0.5, gap, 0)), log(expected / seen))
        saddle = saddle - stirling_error(seen) - seen * (gap - log_ratio)
    return factor * exp(where(is_large, saddle, logarithm))


def _log_cauchy(z: Any) -> Any:
    large = where(abs(z) > 1e100, abs(z), 1)  # its square might overflow
    return -math.log(math.pi) - 2 * log(large) - log1p(where(abs(z) > 1e100, 0, z) ** 2)


def _without_shape(standard: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda x, loc=0, scale=1: _scaled(standard, x, loc, scale)


for _name, _standard in {
    "cauchy": _log_cauchy,
    "expon": lambda z: where(z < 0, -np.inf, -z),
    "laplace": lambda z: -math.log(2) - abs(z),
    "norm": lambda z: -0.5 * (z * z + _LOG_TWO_PI),
}.items():
    _density(_name)(_without_shape(_standard))


def beta_density(x: Any, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> Any:
    def standard(z: Any, a: Any, b: Any) -> Any:
        is_outside, is_large = (z < 0) | (z > 1), (a > 2) & (b > 2)
        count = where(is_large, a + b - 1, 1)
        inside = trials(a - 1, b - 1, where(is_outside, 0.5, z), -log_beta(a, b) - log(count))
        return where(is_outside, 0, count * inside)

    return _scaled(standard, x, loc, scale, a, b, is_log=False)


@_density("beta", direct=beta_density)
def _beta(x: Any, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> Any:
    def standard(z: Any, a: Any, b: Any) -> Any:
        inside = xlogy(a - 1, z) + xlog1py(b - 1, -z) - log_beta(a, b)
        return where((z < 0) | (z > 1), -np.inf, inside)

    return _scaled(standard, x, loc, scale, a, b)


def _gamma_density(x: Any, a: Any, loc: Any = 0, scale: Any = 1) -> Any:
    def standard(z: Any, a: Any) -> Any:
        factor, logarithm = _times_power(
            where(z < 0, 1, z), a - 1, -where(z < 0, 1, z) - gammaln(a)
        )
        return where(z < 0, 0, factor * exp(logarithm))

    return _scaled(standard, x, loc, scale, a, is_log=False)


@_density("gamma", direct=_gamma_density)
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
        finite = -tails - 0.5 * log(df) - log_beta(0.5 * df, asarray(0.5))
        return where(df == np.inf, -0.5 * (z * z + _LOG_TWO_PI), finite)

    return _scaled(standard, x, loc, scale, df)


def _is_outside(k: Any, most: Any = np.inf) -> Any:
    """Whether a count cannot occur. NaN is neither outside nor inside."""
    return (k < 0) | (k > most) | (floor(k) < k)


def _poisson_mass(k: Any, mu: Any) -> Any:
    k, mu = _doubles(k, mu)
    count = where(_is_outside(k), 0, k)
    factor, logarithm = _times_power(mu, count, -mu - gammaln(count + 1))
    return where(mu >= 0, where(_is_outside(k), 0, factor * exp(logarithm)), np.nan)


@_density("poisson", "pmf", _poisson_mass)
def _poisson(k: Any, mu: Any) -> Any:
    k, mu = _doubles(k, mu)
    inside = xlogy(k, mu) - mu - gammaln(k + 1)
    return where(mu >= 0, where(_is_outside(k), -np.inf, inside), np.nan)


def _log_ways(k: Any, n: Any) -> Any:
    return where((k == 0) | (k == n), 0, special.log_comb(n, k))


def _if_binomial(n: Any, p: Any, result: Any) -> Any:
    return where(~_is_outside(n) & (n == n) & (p >= 0) & (p <= 1), result, np.nan)


def binomial_mass(k: Any, n: Any, p: Any) -> Any:
    k, n, p = _doubles(k, n, p)
    hits = where(_is_outside(k, n), 0, k)
    inside = trials(hits, n - hits, p, _log_ways(hits, n))
    return _if_binomial(n, p, where(_is_outside(k, n), 0, inside))


@_density("binom", "pmf", binomial_mass)
def _binomial(k: Any, n: Any, p: Any) -> Any:
    k, n, p = _doubles(k, n, p)
    inside = _log_ways(k, n) + xlogy(k, p) + xlog1py(n - k, -p)
    return _if_binomial(n, p, where(_is_outside(k, n), -np.inf, inside))


def _bernoulli_mass(k: Any, p: Any) -> Any:
    k, p = _doubles(k, p)
    return _if_binomial(asarray(1), p, where(_is_outside(k, 1), 0, k * p + (1 - k) * (1 - p)))


@_density("bernoulli", "pmf", _bernoulli_mass)
def _bernoulli(k: Any, p: Any) -> Any:
    k, p = _doubles(k, p)
    inside = xlogy(k, p) + xlog1py(1 - k, -p)
    return _if_binomial(asarray(1), p, where(_is_outside(k, 1), -np.inf, inside))


@_density("multivariate_normal")
def _multivariate_normal(
    x: Any, mean: Any = None, cov: Any = 1, allow_singular: Any = False
) -> Any:
    if mean is None:
        mean = zeros(with_rank(cov, 1).shape[0])
    x, mean, cov = _doubles(x, with_rank(mean, 1), cov)
    n = mean.shape[0]
    cov = cov if cov.ndim == 2 else eye(n) * cov
    if allow_singular:
        message = "a density with a singular covariance cannot be compiled"
        spectrum = linalg.eigvalsh(stop_gradient(cov))
        check(spectrum[0] > _SINGULAR * spectrum[-1], message, error=CompileError)
    factor = linalg.cholesky(cov)
    # These bound the smallest eigenvalue from above, and the largest from below.
    is_regular = reductions.min(diagonal(factor)) ** 2 > _SINGULAR * reductions.max(diagonal(cov))
    check(is_regular, "the covariance must be positive definite", error=np.linalg.LinAlgError)
    points = (x[:, None] if x.ndim == 1 and n == 1 else with_rank(x, 2)) - mean
    columns = shapes.transpose(shapes.reshape(points, (math.prod(points.shape[:-1]), n)))
    whitened = scipy_linalg.solve_triangular(factor, columns, lower=True, check_finite=False)
    squares = shapes.reshape(reductions.sum(whitened * whitened, 0), points.shape[:-1])
    normaliser = reductions.sum(log(diagonal(factor))) + 0.5 * n * _LOG_TWO_PI
    return -0.5 * shapes.squeeze(squares) - normaliser
