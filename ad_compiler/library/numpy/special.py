"""SciPy's special functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ad_compiler.ir.types import FLOAT32, FLOAT64
from ad_compiler.library import arithmetic, reductions, shapes
from ad_compiler.library.arithmetic import exp, log, log1p, where
from ad_compiler.library.conversion import arange, asarray, cast
from ad_compiler.library.numpy.basics import broadcast_together, check, fresh, inexact, weak
from ad_compiler.library.numpy.elementwise import as_ufunc, logaddexp, on_floats
from ad_compiler.library.numpy.reductions import exponential_shift
from ad_compiler.library.numpy.registry import provides
from ad_compiler.library.promotion import result_dtype
from ad_compiler.primitives import routines

erfc, ndtri = on_floats(routines.erfc), on_floats(routines.ndtri)
gamma, gammaln = on_floats(routines.gamma), on_floats(routines.gammaln)
_polygamma = on_floats(routines.polygamma)


def ndtr(x: Any) -> Any:
    return 0.5 * erfc(x * -math.sqrt(0.5))


def log_ndtr(x: Any) -> Any:
    # Far in the lower tail erfc underflows, and the asymptotic series has converged.
    wide = cast(x, FLOAT64)
    series: Any = 1.0
    for k in range(11, 0, -2):
        series = 1 - k * series / (wide * wide)
    tail = log(series / -wide) - 0.5 * wide * wide - 0.5 * math.log(2 * math.pi)
    nearer_tail = ndtr(where(wide > 0, -wide, wide))
    body = where(wide > 0, log1p(-nearer_tail), log(nearer_tail))
    return cast(where(wide < -20, tail, body), x.dtype)


def _erfinv(y: Any) -> Any:
    # Forming 1 - y rounds a small y away. One step of Newton's method restores it.
    x = where(y < 0, ndtri(0.5 + 0.5 * y), -ndtri(0.5 - 0.5 * y)) * math.sqrt(0.5)
    excess = (arithmetic.erf(x) - y) * exp(x * x) * (0.5 * math.sqrt(math.pi))
    return where(abs(y) < 0.5, x - excess, x)


def _weighted_log(logarithm: Callable[[Any], Any]) -> Callable[[Any, Any], Any]:
    def weighted(x: Any, y: Any) -> Any:
        logs = logarithm(y)
        return where((x == 0) & ~arithmetic.isfinite(logs) & (y == y), 0, x * logs)

    return weighted


xlogy, xlog1py = _weighted_log(log), _weighted_log(log1p)


def _rel_entr(x: Any, y: Any) -> Any:
    outside = (x < 0) | (y < 0) | ((x > 0) & (y == 0))
    return where(outside, np.inf, where((x == 0) & (y >= 0), 0, x * log(x / y)))


def _stirling_error(x: Any) -> Any:
    """What Stirling's formula lacks of gammaln. Above 50, three terms are exact to rounding."""
    return (1 / 12 - (1 / 360 - 1 / 1260 / (x * x)) / (x * x)) / x


def betaln(a: Any, b: Any) -> Any:
    large, small = (cast(where(a > b, *pair), FLOAT64) for pair in ((a, b), (b, a)))
    total = large + small
    # Of gammaln(large) - gammaln(total), most digits cancel. The formula's terms do not.
    stirling = small * (1 - log(total)) - (large - 0.5) * log1p(small / large)
    stirling = stirling + (_stirling_error(large) - _stirling_error(total))
    difference = where((large > 50) & (total > 50), stirling, gammaln(large) - gammaln(total))
    return cast(gammaln(small) + difference, a.dtype)


def log_comb(n: Any, k: Any) -> Any:
    return -betaln(k + 1, n - k + 1) - log1p(n)


def _gamma_sign(x: Any) -> Any:
    return where((x < 0) & (arithmetic.floor(x) % 2 == 1), cast(-1, x.dtype), cast(1, x.dtype))


def _beta(a: Any, b: Any) -> Any:
    return exp(betaln(a, b)) * cast(_gamma_sign(a) * _gamma_sign(b) * _gamma_sign(a + b), a.dtype)


_UNARY: dict[str, Callable[..., Any]] = {
    "digamma": lambda x: _polygamma(0, x),
    "entr": lambda x: where(x < 0, -np.inf, -xlogy(x, x)),
    "erf": arithmetic.erf,
    "erfc": erfc,
    "erfinv": _erfinv,
    "erfcinv": lambda y: ndtri(0.5 * y) * -math.sqrt(0.5),
    "expit": arithmetic.sigmoid,
    "expm1": arithmetic.expm1,
    "gamma": gamma,
    "gammaln": gammaln,
    "log1p": log1p,
    "log_expit": lambda x: -logaddexp(0, -x),
    "log_ndtr": log_ndtr,
    "loggamma": lambda x: where(x < 0, np.nan, gammaln(x)),
    "logit": lambda p: log(p / (1 - p)),
    "ndtr": ndtr,
    "ndtri": ndtri,
    "softplus": lambda x: logaddexp(0, x),
}
_BINARY: dict[str, Callable[..., Any]] = {
    "beta": _beta,
    "betaln": betaln,
    "kl_div": lambda x, y: _rel_entr(x, y) - x + y,
    "rel_entr": _rel_entr,
    "xlog1py": xlog1py,
    "xlogy": xlogy,
}


def _in_single_or_double(function: Callable[..., Any]) -> Callable[..., Any]:
    def promoting(*values: Any) -> Any:
        dtype = FLOAT32 if result_dtype(values) == FLOAT32 else FLOAT64
        return function(*(inexact(cast(weak(value), dtype)) for value in values))

    return promoting


for _arity, _table in enumerate((_UNARY, _BINARY), 1):
    for _name, _function in _table.items():
        provides(f"scipy.special.{_name}")(as_ufunc(_in_single_or_double(_function), _arity))


@provides("scipy.special.polygamma")
def polygamma(n: Any, x: Any) -> Any:
    return fresh(_polygamma(cast(weak(n), FLOAT64), cast(weak(x), FLOAT64)))


@provides("scipy.special.factorial")
def factorial(n: Any) -> Any:
    n = cast(asarray(n), FLOAT64)
    return where(n < 0, 0, gamma(n + 1))


@provides("scipy.special.comb")
def comb(N: Any, k: Any) -> Any:
    is_whole = all(asarray(x).dtype.kind != "f" for x in (N, k))
    n, k = (cast(asarray(x), FLOAT64) for x in (N, k))
    ways = exp(log_comb(n, k))
    return where((k < 0) | (k > n), 0, arithmetic.rint(ways) if is_whole else ways)


@provides("scipy.special.multigammaln")
def multigammaln(a: Any, d: Any) -> Any:
    a = inexact(a)
    check(reductions.all(a > 0.5 * (d - 1)), "condition a > 0.5 * (d - 1) not met")
    terms = gammaln(a[..., None] - 0.5 * arange(d))
    return d * (d - 1) * (0.25 * math.log(math.pi)) + reductions.sum(terms, -1)


@provides("scipy.special.logsumexp")
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: Any = False, return_sign: Any = False
) -> Any:
    a = inexact(a)
    if b is not None:
        a, b = broadcast_together(a, cast(weak(b), result_dtype([a, weak(b)])))
    shift = exponential_shift(a if b is None else where(b == 0, -np.inf, a), axis)
    terms = exp(a - shift)
    if b is not None:
        terms = where((b == 0) & ~arithmetic.isfinite(terms), 0, b * terms)
    total = reductions.sum(terms, axis, keepdims)
    shift = shift if keepdims else shapes.squeeze(shift, shapes.axes_of(axis, a.ndim))
    if return_sign:
        return log(abs(total)) + shift, arithmetic.sign(total)
    return log(total) + shift


@provides("scipy.special.softmax")
def softmax(x: Any, axis: Any = None) -> Any:
    x = inexact(x)
    terms = exp(x - exponential_shift(x, axis))
    return terms / reductions.sum(terms, axis, keepdims=True)


@provides("scipy.special.log_softmax")
def log_softmax(x: Any, axis: Any = None) -> Any:
    x = inexact(x)
    shifted = x - exponential_shift(x, axis)
    return shifted - log(reductions.sum(exp(shifted), axis, keepdims=True))
