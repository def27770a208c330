"""Derivatives by orders and shape parameters, which are integrals that SciPy has no kernel for.

Each is a sum over fixed nodes, on which the trapezoidal rule has converged to rounding. The nodes
are not differentiated, so the derivative of the sum is as good a rule for the next integral.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ad_compiler.ir.origin import CompileError
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory
from ad_compiler.primitives.core import Term
from ad_compiler.primitives.elementwise import exp, expm1, log, log1p, sqrt, stop_gradient, where
from ad_compiler.primitives.markers import require
from ad_compiler.primitives.routines import gammaln, polygamma

# The double exponential rule, for an integrand on (0, inf) that falls off within some tens.
_STEPS = np.arange(-58, 70) / 16
_DISTANCES = np.exp(_STEPS - np.exp(-_STEPS))
_WEIGHTS = _DISTANCES * (1 + np.exp(-_STEPS)) / 16


def _table(like: Term, values: Any) -> Term:
    return Term(like.builder, memory.constant.emit(like.builder, literal=memory.Literal(values)))


def _each(x: Term) -> Term:
    """`x`, with a last axis for the nodes."""
    return x.reshape((*x.shape, 1)) if x.rank else x


def _total(terms: Term) -> Term:
    return terms.sum([terms.rank - 1])


def _refuse_where(is_outside: Term, cause: str) -> None:
    require(ew.logical_not(is_outside), (CompileError, cause))


def _outwards(slope: Term, curvature: Term) -> Term:
    """The scale of a log-concave integrand, with the sign of the way that leads from its peak."""
    scale = 1 / (ew.absolute(slope) + sqrt(curvature))
    return stop_gradient(where(slope < 0, scale, -scale))


def gamma_by_shape(a: Term, x: Term) -> Term:
    """Of `gammainc`. It is one term and an integral at `a + 1`, whose tail is never long."""
    is_end = ew.bitwise_or(x.equals(0), ew.isinf(x))
    x, raised = where(is_end, 1, x), a + 1
    score, scale = log(x) - polygamma(0, raised), _outwards(raised - x, x)
    moves = _each(scale) * _table(x, _DISTANCES)  # of log(x)
    decay = exp(_each(raised) * moves - _each(x) * expm1(moves))
    tail = scale * _total(_table(x, _WEIGHTS) * decay * (_each(score) + moves))
    return where(is_end, 0, exp(a * log(x) - x - gammaln(raised)) * (score - x * tail))


def beta_by_shape(a: Term, b: Term, x: Term, rest: Term, log_beta: Term) -> Term:
    """Of `betainc` by `a`, where `rest` is `1 - x`. Both shapes are raised, as for gamma."""
    is_end = ew.bitwise_or(x.equals(0), rest.equals(0))
    x, rest = where(is_end, 0.5, x), where(is_end, 0.5, rest)
    log_x = where(x < 0.5, log(x), log1p(-rest))
    log_rest = where(x < 0.5, log1p(-x), log(rest))
    p, q, total = a + 1, b + 1, a + b
    score, scale = log_x - polygamma(0, p), _outwards(p * rest - q * x, (p + q) * x * rest)
    moves = _each(scale) * _table(x, _DISTANCES)  # of logit(x)
    up, down = -log1p(_each(rest) * expm1(-moves)), -log1p(_each(x) * expm1(moves))
    scores = _each(score + polygamma(0, p + q)) + up
    tail = scale * _total(_table(x, _WEIGHTS) * exp(_each(p) * up + _each(q) * down) * scores)
    second = score + polygamma(0, total + 1) + rest * (total + 1) * tail
    terms = score + polygamma(0, total) - x * total / b * second
    return where(is_end, 0, exp(a * log_x + b * log_rest - log_beta) / a * terms)


def log_kv_by_order(v: Term, x: Term) -> Term:
    """The mean of `t tanh(v t)` under the weight `cosh(v t) exp(-x cosh t)`."""
    cause = "`scipy.special.kv` cannot be differentiated by its order at an argument below 1e-40"
    _refuse_where((x > 0) & (x < 1e-40), cause)
    size = where(v < 0, -v, v)
    peak = stop_gradient(ew.arcsinh(size / x))
    end = stop_gradient(peak + 2 * ew.arcsinh(5 / sqrt(ew.hypot(v, x))))
    t = _each(end) * _table(x, (np.arange(256) + 0.5) / 256)
    rise = 2 * ew.sinh(0.5 * (t + _each(peak))) * ew.sinh(0.5 * (t - _each(peak)))
    weights = exp(_each(size) * (t - _each(peak)) - _each(x) * rise)
    gap = -expm1(-2 * _each(size) * t)
    mean = _total(weights * gap * t) / _total(weights * (2 - gap))
    return where(v < 0, -mean, mean)


def _counts_around(peak: Term, variance: Term) -> Term:
    """The terms of a series that matter. If they form a wide hump, a sample of them is enough."""
    stride = ew.maximum(ew.floor(0.5 * sqrt(variance)), 1)
    first = ew.maximum(peak - 45 * stride, 0)
    return _each(first) + _each(stride) * _table(peak, np.arange(104.0))


def poisson_mixture_by_shape(a: Term, x: Term, mean: Term) -> Term:
    """The mean of `gamma_by_shape(a + k, x)`, for a Poisson count `k`."""
    peak = ew.floor(mean)
    k, is_small = _counts_around(peak, peak), _each(mean < 1)
    factor = where(is_small, _each(mean), 1) ** k  # it has derivatives at a mean of zero
    powers = (k - _each(peak)) * log(where(is_small, 1, _each(mean)))
    weights = factor * exp(powers + _each(gammaln(peak + 1)) - gammaln(k + 1))
    return _total(weights * gamma_by_shape(_each(a) + k, _each(x))) / _total(weights)


def log_iv_by_order(v: Term, x: Term) -> Term:
    """From the power series, whose terms are positive once `k + v` is."""
    cause = "`scipy.special.iv` cannot be differentiated by its order at a negative integer"
    _refuse_where((v < 0) & v.equals(ew.floor(v)), cause)
    peak = ew.floor(0.5 * (ew.hypot(v, x) - v))
    k = _counts_around(peak, 1 / (1 / peak + 1 / (peak + v + 1)))
    log_half, shifted = log(0.5 * x), k + _each(v + 1)
    largest = stop_gradient(gammaln(peak + 1) + gammaln(peak + v + 1))
    powers = 2 * (k - _each(peak)) * _each(log_half)
    weights = exp(powers + _each(largest) - gammaln(k + 1) - gammaln(shifted))
    weights = where((shifted < 0) & ew.remainder(ew.floor(shifted), 2).equals(1), -weights, weights)
    return log_half - _total(weights * polygamma(0, shifted)) / _total(weights)


def carlson_integral(name: str, operands: Sequence[Term], powers: Sequence[float]) -> Term:
    """Of the product of `(t + operand) ** -power`, over all positive `t`.

    The closed forms of these derivatives divide by differences of the operands.
    """
    _refuse_where(operands[-1] < 0, f"a principal value of `{name}` cannot be differentiated")
    largest = smallest = operands[-1]
    for x in operands[:-1]:
        largest, smallest = ew.maximum(largest, x), where((x > 0) & (x < smallest), x, smallest)
    low, high = (_each(stop_gradient(x)) for x in (log(smallest) - 2, log(largest) + 2))
    count, margin = 320, 4.5
    step = (high - low + 2 * margin) / count
    even = low - margin + step * _table(low, np.arange(count) + 0.5)
    above, below = exp(even - high), exp(low - even)  # they hurry through the tails
    t = exp(even + above - below)
    exponent = log(t)
    for x, power in zip(operands, powers, strict=True):
        exponent = exponent - power * log(t + _each(x))
    return _total(exp(exponent) * (1 + above + below) * step)
