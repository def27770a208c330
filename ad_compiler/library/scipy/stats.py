"""The methods of every distribution in `scipy.stats`, and of its frozen form."""

from __future__ import annotations

import types
from typing import Any

import numpy as np
import scipy

from ad_compiler.ir.types import INT64
from ad_compiler.library import arithmetic
from ad_compiler.library.arithmetic import exp, floor, isinf, sqrt, where
from ad_compiler.library.conversion import cast, stop_gradient
from ad_compiler.library.numpy import distributions, special
from ad_compiler.library.numpy.registry import provides
from ad_compiler.library.scipy.special import FUNCTIONS, Function, applied, by_formula, doubles
from ad_compiler.primitives.special.kernels import on_host
from ad_compiler.tracer.array import parsed

# A distribution's own formulas, such as `_cdf`, are compiled from SciPy's source. SciPy gives them
# only the points inside the support. Here a point inside stands in for each of the others.


@parsed
def _inside(formula: Any, is_inside: Any, x: Any, stand_in: Any, shapes: Any) -> Any:
    alike = np.broadcast_arrays(np.where(is_inside, x, stand_in), *shapes)
    values = formula(*[array.ravel() for array in alike])
    return np.broadcast_to(values, alike[0].size).reshape(alike[0].shape)


def _between(low: Any, high: Any) -> Any:
    low, high = doubles(low, high)
    near_one_end = where(isinf(low), where(isinf(high), 0, high - 1), low + 1)
    return stop_gradient(where(isinf(low) | isinf(high), near_one_end, 0.5 * (low + high)))


def _first(low: Any) -> Any:
    """A count in the support. It is an integer, so that counts keep their dtype."""
    return cast(where(isinf(*doubles(low)), 0, low), INT64)


@parsed
def _parameters(self: Any, args: Any, kwds: Any) -> tuple[Any, ...]:
    given, loc, scale = self._parse_args(*args, **kwds)
    shapes, loc, scale = [np.asarray(each) for each in given], np.asarray(loc), np.asarray(scale)
    return shapes, loc, scale, np.logical_and(self._argcheck(*shapes), scale > 0)


@parsed
def _result(is_valid: Any, x: Any, values: Any, self: Any) -> Any:
    return np.where(is_valid & (x == x), values, self.badvalue).astype(np.float64)[()]


@parsed
def _within_unit(p: Any) -> Any:
    """Unlike `clip`, it keeps the whole derivative at zero and one."""
    return np.where(p > 1, 1, np.where(p < 0, 0, p))


def _density(name: str, outside: float) -> Function:
    @parsed
    def method(self: Any, x: Any, *args: Any, **kwds: Any) -> Any:
        shapes, loc, scale, is_valid = _parameters(self, args, kwds)
        z = np.asarray((np.asarray(x) - loc) / scale, np.float64)
        is_inside, middle = self._support_mask(z, *shapes), _between(*self._get_support(*shapes))
        standard = _inside(getattr(self, name), is_inside, z, middle, shapes)
        scaled = standard - np.log(scale) if outside else standard / scale
        return _result(is_valid, z, np.where(is_inside, scaled, outside), self)

    return method


def _probability(name: str, below: float, above: float) -> Function:
    @parsed
    def method(self: Any, x: Any, *args: Any, **kwds: Any) -> Any:
        shapes, loc, scale, is_valid = _parameters(self, args, kwds)
        z = np.asarray((np.asarray(x) - loc) / scale, np.float64)
        (low, high), is_inside = self._get_support(*shapes), self._open_support_mask(z, *shapes)
        inside = _inside(getattr(self, name), is_inside, z, _between(low, high), shapes)
        outside = np.where(z >= high, above, below)
        return _result(is_valid, z, np.where(is_inside, inside, outside), self)

    return method


def _quantile(name: str, lowest: int) -> Function:
    @parsed
    def method(self: Any, q: Any, *args: Any, **kwds: Any) -> Any:
        shapes, loc, scale, is_valid = _parameters(self, args, kwds)
        q, (low, high) = np.asarray(q), self._get_support(*shapes)
        is_inside = (q > 0) & (q < 1)
        inside = _inside(getattr(self, name), is_inside, q, 0.5, shapes)
        z = np.where(is_inside, inside, np.where(q == lowest, low, high))
        return _result(is_valid & (q >= 0) & (q <= 1), loc, z * scale + loc, self)

    return method


def _mass(name: str, outside: float) -> Function:
    @parsed
    def method(self: Any, k: Any, *args: Any, **kwds: Any) -> Any:
        shapes, loc, _, is_valid = _parameters(self, args, kwds)
        k, (low, high) = np.asarray(k) - loc, self._get_support(*shapes)
        is_inside = (k >= low) & (k <= high)
        if not hasattr(self, "xk"):  # a distribution of given values need not have whole ones
            is_inside = is_inside & self._nonzero(k, *shapes)
        inside = _inside(getattr(self, name), is_inside, k, _first(low), shapes)
        inside = inside if outside else _within_unit(inside)
        return _result(is_valid, k, np.where(is_inside, inside, outside), self)

    return method


def _summed_mass(name: str, below: float, above: float) -> Function:
    @parsed
    def method(self: Any, k: Any, *args: Any, **kwds: Any) -> Any:
        shapes, loc, _, is_valid = _parameters(self, args, kwds)
        k, (low, high) = np.asarray(k) - loc, self._get_support(*shapes)
        is_inside = (k >= low) & (k < high) & np.isfinite(k)
        inside = _inside(getattr(self, name), is_inside, k, _first(low), shapes)
        inside = inside if "log" in name else _within_unit(inside)
        outside = np.where(k >= high, above, below)
        return _result(is_valid, k, np.where(is_inside, inside, outside), self)

    return method


for _name, _outside in {"p{}f": 0.0, "logp{}f": -np.inf}.items():
    for _kind, _letter, _make in (("continuous", "d", _density), ("discrete", "m", _mass)):
        _method = _name.format(_letter)
        provides(f"scipy.stats.rv_{_kind}.{_method}")(_make(f"_{_method}", _outside))
for _name, _ends in {
    "cdf": (0.0, 1.0),
    "sf": (1.0, 0.0),
    "logcdf": (-np.inf, 0.0),
    "logsf": (0.0, -np.inf),
}.items():
    provides(f"scipy.stats.rv_continuous.{_name}")(_probability(f"_{_name}", *_ends))
    provides(f"scipy.stats.rv_discrete.{_name}")(_summed_mass(f"_{_name}", *_ends))
provides("scipy.stats.rv_continuous.ppf")(_quantile("_ppf", 0))
provides("scipy.stats.rv_continuous.isf")(_quantile("_isf", 1))


@provides("scipy.stats.distributions.rv_frozen.__init__")
@parsed
def _freeze(self: Any, dist: Any, *args: Any, **kwds: Any) -> None:
    """SciPy copies `dist`, only so that the two can draw different random numbers."""
    self.dist, self.args, self.kwds = dist, args, kwds
    self.a, self.b = dist._get_support(*dist._parse_args(*args, **kwds)[0])


@provides("scipy.stats._multivariate.multivariate_normal_frozen.__init__")
@parsed
def _freeze_normal(
    self: Any, mean: Any = None, cov: Any = 1, allow_singular: Any = False, seed: Any = None
) -> None:
    """Only the density can be asked for, so it needs no `seed` and no factors."""
    cov = np.asarray(cov, np.float64)
    mean = np.zeros(len(np.atleast_1d(cov))) if mean is None else np.array(mean, float, ndmin=1)
    self.mean, self.dim, self.allow_singular = mean, len(mean), allow_singular
    self.cov_object = types.SimpleNamespace(
        covariance=cov if cov.ndim == 2 else cov * np.eye(len(mean))
    )


@provides("scipy.stats._multivariate.multivariate_normal_frozen.logpdf")
@parsed
def _frozen_normal_density(self: Any, x: Any) -> Any:
    return scipy.stats.multivariate_normal.logpdf(x, self.mean, self.cov, self.allow_singular)


@provides("scipy.stats._continuous_distns._log_gauss_mass")
def _log_gauss_mass(a: Any, b: Any) -> Any:
    """For `truncnorm`. An interval in the right tail is mirrored: `ndtr` is near one there."""
    a, b = doubles(a, b)
    low, high = where(a > 0, -b, a), where(a > 0, -a, b)
    upper = special.log_ndtr(high)
    in_tail = upper + arithmetic.log(-arithmetic.expm1(special.log_ndtr(low) - upper))
    return where(high <= 0, in_tail, arithmetic.log1p(-special.ndtr(low) - special.ndtr(-high)))


def _noncentral_density(x: Any, df: Any, shift: Any) -> Any:
    order, decay = 0.5 * df - 1, exp(-0.5 * (sqrt(x) - sqrt(shift)) ** 2)
    return 0.5 * decay * (x / shift) ** (0.5 * order) * FUNCTIONS["ive"](order, sqrt(x * shift))


def _binomial(name: str, at_most: float) -> Function:
    return lambda k, n, p: where(k < n, FUNCTIONS[name](floor(k) + 1, n - floor(k), p), at_most)


def _negative_binomial_mass(k: Any, n: Any, p: Any) -> Any:
    return distributions.trials(n, k, p, special.log_comb(k + n, k)) * (n / (k + n))


# The kernels that SciPy keeps for its distributions alone, which native code cannot call.
_PRIVATE: dict[str, Function] = {
    "_beta_pdf": distributions.beta_density,
    "_beta_ppf": lambda q, a, b: FUNCTIONS["betaincinv"](a, b, q),
    "_binom_cdf": _binomial("betaincc", 1.0),
    "_binom_pmf": distributions.binomial_mass,
    "_binom_sf": _binomial("betainc", 0.0),
    "_nbinom_cdf": lambda k, n, p: FUNCTIONS["betainc"](n, floor(k) + 1, p),
    "_nbinom_mean": lambda n, p: n * (1 - p) / p,
    "_nbinom_pmf": _negative_binomial_mass,
    "_nbinom_sf": lambda k, n, p: FUNCTIONS["betaincc"](n, floor(k) + 1, p),
    "_nbinom_variance": lambda n, p: n * (1 - p) / (p * p),
    "_ncx2_cdf": FUNCTIONS["chndtr"],
}
# These formulas lose digits in the tails, so only their derivatives are used.
_ON_HOST: dict[str, tuple[str, Function]] = {
    "_cauchy_isf": ("a, b, c", lambda q, loc, scale: loc + scale / arithmetic.tan(np.pi * q)),
    "_cauchy_ppf": ("a, b, c", lambda q, loc, scale: loc - scale / arithmetic.tan(np.pi * q)),
    "_log1mexp": ("a", lambda x: arithmetic.log(-arithmetic.expm1(x))),
    "_ncx2_pdf": ("a, b, c", _noncentral_density),
    "_ncx2_sf": ("a, b, c", lambda x, df, shift: -FUNCTIONS["chndtr"](x, df, shift)),
    "_skewnorm_cdf": (
        "a, b, c, d",
        lambda x, loc, scale, a: (
            special.ndtr((x - loc) / scale) - 2 * FUNCTIONS["owens_t"]((x - loc) / scale, a)
        ),
    ),
}
for _name, (_operands, _formula) in _ON_HOST.items():
    _value = on_host(_name, f"scipy.special._ufuncs.{_name}({_operands})")
    _PRIVATE[_name] = by_formula(applied(_value), _formula)


def _of_doubles(function: Function) -> Function:
    return lambda *x: function(*doubles(*x))


for _name, _formula in _PRIVATE.items():
    provides(f"scipy.special._ufuncs.{_name}")(_of_doubles(_formula))
