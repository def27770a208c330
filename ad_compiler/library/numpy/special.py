"""SciPy's special functions."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ad_compiler.ir.types import FLOAT32, FLOAT64, INT64
from ad_compiler.library import arithmetic, reductions
from ad_compiler.library.arithmetic import exp, isfinite, log, log1p, where
from ad_compiler.library.conversion import arange, asarray, cast, stop_gradient
from ad_compiler.library.numpy.basics import (
    ZERO,
    broadcast_together,
    check,
    fresh,
    inexact,
    pick,
    weak,
    widened,
)
from ad_compiler.library.numpy.elementwise import as_ufunc, logaddexp, on_floats
from ad_compiler.library.numpy.reductions import exponential_peak, reduced
from ad_compiler.library.numpy.reductions import logsumexp as unweighted_logsumexp
from ad_compiler.library.numpy.registry import provides
from ad_compiler.library.promotion import dtype_of, result_dtype
from ad_compiler.primitives import routines
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import kind_of, named

erfc, ndtri = on_floats(routines.erfc), on_floats(routines.ndtri)
_gamma, gammaln = on_floats(routines.gamma), on_floats(routines.gammaln)
_polygamma = on_floats(routines.polygamma)

_FEW_FACTORS = 30
_FACTORIALS = [float(math.factorial(k)) for k in range(23)]


def ndtr(x: Any) -> Any:
    return 0.5 * erfc(x * -math.sqrt(0.5))


def log_ndtr(x: Any) -> Any:
    # Far in the lower tail erfc underflows, and the asymptotic series has converged.
    far, near = where(x < -20, x, -20), where(x < -20, -20, x)
    series: Any = 1.0
    for k in range(15, 0, -2):
        series = 1 - k * series / far / far
    tail = log(series) - log(-far) - 0.5 * far * far - 0.5 * math.log(2 * math.pi)
    nearer_tail = ndtr(where(near > 0, -near, near))
    body = where(near > 0, log1p(-nearer_tail), log(where(near > 0, 1, nearer_tail)))
    return where(x < -20, tail, body)


def _logit(p: Any) -> Any:
    # Near a half the odds are near one, and their logarithm is all rounding error.
    is_central = abs(p - 0.5) < 0.25
    excess = where(is_central, 2 * p - 1, 0)
    return where(is_central, log1p(excess / (1 - p)), log(p / (1 - p)))


def _erfinv(y: Any) -> Any:
    # Forming 1 - y rounds a small y away. One step of Newton's method restores it.
    x = where(y < 0, ndtri(0.5 + 0.5 * y), -ndtri(0.5 - 0.5 * y)) * math.sqrt(0.5)
    excess = (arithmetic.erf(x) - y) * exp(x * x) * (0.5 * math.sqrt(math.pi))
    return where(abs(y) < 0.5, x - excess, x)


def _weighted_log(logarithm: Callable[[Any], Any], pole: int) -> Callable[[Any, Any], Any]:
    def weighted(x: Any, y: Any) -> Any:
        # A weight of zero wins over the pole, and over what lies beyond it.
        is_void = (x == 0) & ((y <= pole) | (y == np.inf))
        return x * logarithm(where(is_void, pole + 1, asarray(y, is_void.kind)))

    return weighted


xlogy, xlog1py = _weighted_log(log, 0), _weighted_log(log1p, -1)


def _log_ratio(x: Any, y: Any) -> Any:
    """`log(x / y)`, also where that quotient is near one or out of range."""
    ratio = stop_gradient(x / y)
    is_near, is_lost = (ratio > 0.5) & (ratio < 2), ~((ratio > 1e-300) & (ratio < 1e300))
    direct = log(x / where(is_lost, 1, y)) - log(where(is_lost, y, 1))
    return where(is_near, log1p(where(is_near, x - y, 0) / y), direct)


def _rel_entr(x: Any, y: Any) -> Any:
    is_inside = ~((x <= 0) | (y <= 0)) | (x != x) | (y != y)
    inside = x * _log_ratio(where(is_inside, x, 1), where(is_inside, y, 1))
    return where(is_inside | ((x == 0) & (y >= 0)), inside, np.inf)


def _kl_div(x: Any, y: Any) -> Any:
    is_outside = ((x < 0) | (y < 0) | ((x > 0) & (y == 0))) & (x == x) & (y == y)
    return where(is_outside, np.inf, _rel_entr(x, y) + (y - x))


def stirling_error(x: Any) -> Any:
    """What Stirling's formula lacks of gammaln. Above 50, four terms are exact to rounding."""
    square = 1 / x / x
    return (1 / 12 - (1 / 360 - (1 / 1260 - square / 1680) * square) * square) / x


def _ordered(a: Any, b: Any) -> tuple[Any, Any]:
    return where(a > b, a, b), where(a > b, b, a)


def log_beta(a: Any, b: Any) -> Any:
    """Its error is relative to its terms, which serves for the logarithm of a density."""
    large, small = _ordered(a, b)
    total = large + small
    # Of gammaln(large) - gammaln(total), most digits cancel. The formula's terms do not.
    is_far = (large > 50) & (total > 50)
    far, far_total = where(is_far, large, 50), where(is_far, total, 50)
    stirling = small * (1 - log(far_total)) - (far - 0.5) * log1p(where(is_far, small, 0) / far)
    stirling = stirling + (stirling_error(far) - stirling_error(far_total))
    return gammaln(small) + where(is_far, stirling, gammaln(large) - gammaln(total))


def log_comb(n: Any, k: Any) -> Any:
    return -log_beta(k + 1, n - k + 1) - log1p(n)


def _is_pole(x: Any) -> Any:
    return (x <= 0) & (x == arithmetic.floor(x))


def _gamma_sign(x: Any) -> Any:
    return where((x < 0) & (arithmetic.floor(x) % 2 == 1), -1.0, 1.0)


def _beta(a: Any, b: Any) -> tuple[Any, Any]:
    """The beta function, and the logarithm of its size."""
    large, small = _ordered(a, b)
    # The pole of gamma(small) may meet one of gamma(total), and the limit is a reflection.
    is_limit = (
        _is_pole(small)
        & (large == arithmetic.floor(large))
        & (large + small < 1)
        & (large > 0)
        & isfinite(small)
    )
    small, sign = where(is_limit, 1 - large - small, small), where(is_limit, 1 - large % 2 * 2, 1.0)
    total, is_pole = large + small, (_is_pole(small) | _is_pole(large)) & (large == large)
    limit = where(large == np.inf, -np.inf * arithmetic.sign(small), log_beta(large, small))
    logarithm = where(is_pole, np.inf, limit)
    signs = where(is_pole, 1, _gamma_sign(large) * _gamma_sign(small) * _gamma_sign(total))
    # Where the gammas are in range, their product has less error than an exponential.
    is_direct = (abs(logarithm) < 600) & (abs(large) + abs(small) < 170) & (abs(small) > 1e-100)
    p, q = where(is_direct, large, 1), where(is_direct, small, 1)
    direct = _gamma(p) / _gamma(p + q) * _gamma(q)
    value = where(is_direct, direct, signs * exp(logarithm))
    return sign * value, where(is_direct, log(abs(direct)), logarithm)


def _corrected(rough: Any, value: Any) -> Any:
    """`value`, with the derivatives of `rough`, which is near it."""
    return rough + stop_gradient(where(isfinite(value - rough), value - rough, 0))


def gamma(x: Any) -> Any:
    """Exact for the whole numbers whose factorials a float holds."""
    rough = _gamma(x)
    is_listed = (x >= 1) & (x <= len(_FACTORIALS)) & (x == arithmetic.floor(x))
    listed = pick(asarray(_FACTORIALS), cast(where(is_listed, x - 1, 0), INT64))
    return _corrected(rough, where(is_listed, cast(listed, rough.dtype), rough))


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
    "gammaln": lambda x: where(x == -np.inf, x, gammaln(x)),
    "log1p": log1p,
    "log_expit": lambda x: -logaddexp(0, -x),
    "log_ndtr": log_ndtr,
    "loggamma": lambda x: where(x < 0, np.nan, gammaln(x)),
    "logit": _logit,
    "ndtr": ndtr,
    "ndtri": ndtri,
}
_BINARY: dict[str, Callable[..., Any]] = {
    "beta": lambda a, b: _beta(a, b)[0],
    "betaln": lambda a, b: _beta(a, b)[1],
    "kl_div": _kl_div,
    "rel_entr": _rel_entr,
    "xlog1py": xlog1py,
    "xlogy": xlogy,
}
# The steps of these would magnify the roundings of float32.
_IN_DOUBLE = ("beta", "betaln", "erfcinv", "erfinv", "kl_div", "log_ndtr", "ndtr", "rel_entr")


def _with_scipys_dtype(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def promoting(*values: Any) -> Any:
        # Which loop a narrow dtype takes differs among SciPy's functions and releases.
        ones = [dtype_of(x).type(1) for x in values]
        ones = [
            x.item() if kind_of(v) is Kind.PYTHON else x for x, v in zip(ones, values, strict=True)
        ]
        dtype = getattr(importlib.import_module("scipy.special"), name)(*ones).dtype
        working = FLOAT64 if name in _IN_DOUBLE else dtype
        return cast(function(*(asarray(cast(cast(x, dtype), working)) for x in values)), dtype)

    return promoting


for _arity, _table in enumerate((_UNARY, _BINARY), 1):
    for _name, _function in _table.items():
        provides(f"scipy.special.{_name}")(as_ufunc(_with_scipys_dtype(_name, _function), _arity))
provides("scipy.special.softplus")(as_ufunc(lambda x: logaddexp(0, x), 1))


@provides("scipy.special.polygamma")
def polygamma(n: Any, x: Any) -> Any:
    return fresh(_polygamma(cast(weak(n), FLOAT64), cast(weak(x), FLOAT64)))


@provides("scipy.special.factorial")
def factorial(n: Any) -> Any:
    n = cast(asarray(n), FLOAT64)
    return where(n < 0, 0, gamma(where(n < 0, 0, n) + 1))


@provides("scipy.special.comb")
def comb(N: Any, k: Any) -> Any:
    dtype = FLOAT32 if all(asarray(x).dtype == FLOAT32 for x in (N, k)) else FLOAT64
    n, k = broadcast_together(*(cast(asarray(x), FLOAT64) for x in (N, k)))
    is_inside = (k >= 0) & (k <= n)
    n, k = where(is_inside, n, 0), where(is_inside, k, 0)
    beta, logarithm = _beta(k + 1, n - k + 1)
    ways = where(beta > 1e-290, 1 / (n + 1) / beta, exp(-logarithm - log1p(n)))
    # A few whole factors are multiplied out, so that a whole number comes out whole.
    is_whole = (n == arithmetic.floor(n)) & (k == arithmetic.floor(k))
    count, steps = where(is_whole, arithmetic.minimum(k, n - k), k)[..., None], arange(_FEW_FACTORS)
    above, below = (
        reductions.prod(where(steps < count, x[..., None] - steps, 1), -1)
        for x in (n, count[..., 0])
    )
    is_few = (count[..., 0] <= _FEW_FACTORS) & (k == arithmetic.floor(k)) & isfinite(above)
    exact = where(is_few, above / below, ways)
    ways = _corrected(ways, where(is_whole, arithmetic.rint(exact), exact))
    return cast(where(is_inside, ways, 0), dtype)


@provides("scipy.special.multigammaln")
def multigammaln(a: Any, d: Any) -> Any:
    a = inexact(a)
    check(~reductions.any(a <= 0.5 * (d - 1)), "condition a > 0.5 * (d - 1) not met")
    terms = gammaln(a[..., None] - 0.5 * arange(d))
    return d * (d - 1) * (0.25 * math.log(math.pi)) + reductions.sum(terms, -1)


@provides("scipy.special.logsumexp")
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: Any = False, return_sign: Any = False
) -> Any:
    if b is None:
        result = unweighted_logsumexp(inexact(a), axis, keepdims)
        sign = where(result == result, cast(result > -np.inf, result.dtype), result)
        return (result, sign) if return_sign else result
    dtype = result_dtype([weak(a), weak(b), 1.0])
    a, b = broadcast_together(*(widened(asarray(cast(weak(x), dtype))) for x in (a, b)))
    peak, shift = exponential_peak(where(b == 0, -np.inf, a), axis)
    is_void = (b == 0) & ~isfinite(exp(a - shift))
    ones = cast((a == shift) & isfinite(b), a.dtype)
    rest = reductions.sum(b * (exp(where(is_void, -np.inf, a - shift)) - ones), axis, True)
    first = reductions.sum(where(ones == 1, b, 0), axis, True)
    total = first + rest
    size = (abs(total) if return_sign else total) + cast(peak == -np.inf, a.dtype)
    is_near_one = (first == 1) & (abs(rest) < 0.5)
    logarithm = where(is_near_one, log1p(where(is_near_one, first - 1 + rest, 0)), log(size))
    result, sign = (
        reduced(cast(x, dtype), axis, keepdims) for x in (logarithm + peak, arithmetic.sign(total))
    )
    return (result, sign) if return_sign else result


@provides("scipy.special.softmax")
def softmax(x: Any, axis: Any = None) -> Any:
    x = asarray(x)
    terms = named(exp(x - reductions.max(stop_gradient(x), axis, True)), "exps")
    return cast(widened(terms) / reductions.sum(widened(terms), axis, True), terms.dtype)


@provides("scipy.special.log_softmax")
def log_softmax(x: Any, axis: Any = None) -> Any:
    x = asarray(x)
    peak = reductions.max(stop_gradient(x), axis, True)
    shifted = x - where(isfinite(peak), peak, ZERO)
    terms = exp(shifted)
    return shifted - cast(log(reductions.sum(widened(terms), axis, True)), terms.dtype)
