"""Incomplete gamma and beta functions, error functions, and their inverses."""

from __future__ import annotations

import math
from collections.abc import Callable

from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives.core import Primitive, Term
from ad_compiler.primitives.elementwise import exp, log, log1p, square, where
from ad_compiler.primitives.routines import gammaln, polygamma
from ad_compiler.primitives.special.cylinders import ive
from ad_compiler.primitives.special.integrals import (
    beta_by_shape,
    gamma_by_shape,
    poisson_mixture_by_shape,
)
from ad_compiler.primitives.special.kernels import kernel

_ROOT_PI, _ROOT_TWO_PI = math.sqrt(math.pi), math.sqrt(2 * math.pi)
_LOW_POWER = 17  # no derivative is taken so often that it would reach the constant of a higher one

betaln = kernel(
    "betaln",
    lambda y, a, b: polygamma(0, a) - polygamma(0, a + b),
    lambda y, a, b: polygamma(0, b) - polygamma(0, a + b),
)


def _with_powers(logarithm: Term, *powers: tuple[Term, Term, Term]) -> Term:
    """`exp(logarithm)` times each `base ** power`, which comes as (base, log(base), power).

    A low power of a small base stays a power, since its logarithm has no derivatives at zero.
    """
    factor = logarithm.constant(1)
    for base, log_base, power in powers:
        is_factor = (base < 0.01) & ew.bitwise_or(power < _LOW_POWER, base.equals(0))
        factor = factor * where(is_factor, base, 1) ** where(is_factor, power, 0)
        logarithm = logarithm + power * where(is_factor, 0, log_base)
        logarithm = where(is_factor & (power > _LOW_POWER), 0, logarithm)
    return factor * exp(logarithm)


def _gamma_density(a: Term, x: Term) -> Term:
    return where(x.equals(math.inf), 0, _with_powers(-x - gammaln(a), (x, log(x), a - 1)))


def _beta_density(a: Term, b: Term, x: Term) -> Term:
    return _with_powers(-betaln(a, b), (x, log(x), a - 1), (1 - x, log1p(-x), b - 1))


def _log_student_peak(df: Term) -> Term:
    return -0.5 * log(df) - betaln(0.5 * df, 0.5)


def _student_density(df: Term, t: Term) -> Term:
    density = exp(_log_student_peak(df) - 0.5 * (df + 1) * log1p(t * t / df))
    return where(ew.isinf(df), exp(-0.5 * t * t) / _ROOT_TWO_PI, density)


def _student_by_shape(df: Term, t: Term) -> Term:
    half, total = 0.5 * df, df + t * t
    tails = beta_by_shape(half, t.constant(0.5), df / total, t * t / total, betaln(half, 0.5))
    general = where(t < 0, 0.25 * tails, -0.25 * tails) - _student_density(df, t) * t / (2 * df)
    # Both tails have a kink at zero. Their difference is a straight line there.
    growth = 0.5 * (polygamma(0, half + 0.5) - polygamma(0, half) - 1 / df)
    central = t * exp(_log_student_peak(df)) * growth
    return where(ew.isinf(t), 0, where(ew.absolute(t) < 1e-8, central, general))


_GAMMA = (gamma_by_shape, _gamma_density)
_BETA = (
    lambda a, b, x: beta_by_shape(a, b, x, 1 - x, betaln(a, b)),
    lambda a, b, x: -beta_by_shape(b, a, 1 - x, x, betaln(a, b)),
    _beta_density,
)


def _with_inverse(
    name: str, inverse: str, sign: int, *slopes: Callable[..., Term]
) -> tuple[Primitive, Primitive]:
    """A distribution function, or with a `sign` of -1 its complement. The density comes last."""
    *by_shapes, density = slopes

    def direct(slope: Callable[..., Term]) -> Callable[..., Term]:
        return lambda y, *operands: sign * slope(*operands)

    def implicit(slope: Callable[..., Term]) -> Callable[..., Term]:
        return lambda y, *given: -ew.over(slope(*given[:-1], y), density(*given[:-1], y))

    return kernel(name, *map(direct, slopes)), kernel(
        inverse, *map(implicit, by_shapes), lambda y, *given: sign / density(*given[:-1], y)
    )


gammainc, gammaincinv = _with_inverse("gammainc", "gammaincinv", 1, *_GAMMA)
gammaincc, gammainccinv = _with_inverse("gammaincc", "gammainccinv", -1, *_GAMMA)
betainc, betaincinv = _with_inverse("betainc", "betaincinv", 1, *_BETA)
betaincc, betainccinv = _with_inverse("betaincc", "betainccinv", -1, *_BETA)
stdtr, stdtrit = _with_inverse("stdtr", "stdtrit", 1, _student_by_shape, _student_density)


def _noncentral_density(x: Term, df: Term, shift: Term) -> Term:
    """Of chi-squared. The Bessel function stays in range, and the series is regular at zero."""
    is_far, series = x * shift > 0.1, x.constant(1)
    for k in range(7, 0, -1):
        series = 1 + series * (0.25 * x * shift) / (k * (0.5 * df + (k - 1)))
    near = series * exp(-0.5 * shift) * _gamma_density(0.5 * df, 0.5 * x)
    order, root = 0.5 * df - 1, ew.sqrt(x * shift)
    growth = 0.5 * (order * log(x / shift) - square(ew.sqrt(x) - ew.sqrt(shift)))
    far = exp(growth + log(ive(order, root, root)))
    return 0.5 * where(is_far, far, near)


def _noncentral_by_df(x: Term, df: Term, shift: Term) -> Term:
    return 0.5 * poisson_mixture_by_shape(0.5 * df, 0.5 * x, 0.5 * shift)


chndtr = kernel(
    "chndtr",
    lambda y, x, df, shift: _noncentral_density(x, df, shift),
    lambda y, x, df, shift: _noncentral_by_df(x, df, shift),
    lambda y, x, df, shift: -_noncentral_density(x, df + 2, shift),
)
chndtrix = kernel(
    "chndtrix",
    lambda y, p, df, shift: 1 / _noncentral_density(y, df, shift),
    lambda y, p, df, shift: -_noncentral_by_df(y, df, shift) / _noncentral_density(y, df, shift),
    lambda y, p, df, shift: (
        _noncentral_density(y, df + 2, shift) / _noncentral_density(y, df, shift)
    ),
)


def laplace_tail(x: Term, sign: int) -> Term:
    """The `r` with which erfcx is a multiple of `1 / (x + r)`, for an `x` of size 8 or more.

    With a `sign` of -1, Dawson's and Faddeeva's functions are multiples of `1 / (x - r)`. The slope
    of each is `-2 * r` times its value, and has no terms that cancel.
    """
    tail = 7 / x
    for k in range(13, 0, -1):
        tail = 0.5 * k / (x + tail if sign > 0 else x - tail)
    return tail


def _without_cancelling(y: Term, x: Term, sign: int, near: Term) -> Term:
    is_far = (x if sign > 0 else ew.absolute(x)) > 8
    return where(is_far, -2 * laplace_tail(where(is_far, x, 8), sign) * y, near)


erfcx = kernel("erfcx", lambda y, x: _without_cancelling(y, x, 1, 2 * x * y - 2 / _ROOT_PI))
dawsn = kernel("dawsn", lambda y, x: _without_cancelling(y, x, -1, 1 - 2 * x * y))
erfi = kernel("erfi", lambda y, x: 2 / _ROOT_PI * exp(square(x)))
ndtri_exp = kernel("ndtri_exp", lambda y, x: 0.5 * _ROOT_TWO_PI * erfcx(-math.sqrt(0.5) * y))
owens_t = kernel(
    "owens_t",
    lambda y, h, a: exp(-0.5 * h * h) * ew.erf(math.sqrt(0.5) * h * a) / (-2 * _ROOT_TWO_PI),
    lambda y, h, a: exp(-0.5 * h * h * (1 + a * a)) / (2 * math.pi * (1 + a * a)),
)
