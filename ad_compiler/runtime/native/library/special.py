"""Special functions that libm lacks. They compute in float64."""

import math

from ..compiler.functions import local, shared
from ..compiler.types import Real, f64, i64
from ..prelude.pointers import stack
from ..prelude.scalars import LIBM, absolute, copysign, floor, minimum, polynomial, rint, sqrt
from .elementary import erf, exp, log

erfc, pow, tan, tgamma = (LIBM[name] for name in ("erfc", "pow", "tan", "tgamma"))

INF, NAN, PI = math.inf, math.nan, math.pi
ROOT_HALF, ROOT_TWO_PI = math.sqrt(0.5), math.sqrt(2 * math.pi)

# The asymptotic series of polygamma has converged from this argument plus thrice its order on.
ASYMPTOTIC = 16.0
# Around its positive root the terms of digamma cancel, so there it is its Taylor series.
DIGAMMA_ROOT, DIGAMMA_ROOT_LOW = 1.4616321449683622, 9.549995429965697e-17
# fmt: off
DIGAMMA_NEAR_ROOT = (
    0.9676722454476212, -0.4427631689835921, 0.258499760955651, -0.16394270544240652,
    0.10782405069126237, -0.07219956125645471, 0.04880428816414311, -0.03316112647484736,
    0.022597648232218104, -0.01542476590494896, 0.010538791616612175, -0.007204534386356869,
    0.004926781395729853, -0.003369801655439328, 0.002305126326734928, -0.0015769367714301972,
)
# fmt: on
# Abramowitz and Stegun 26.2.23: the normal quantile to within 4.5e-4.
QUANTILE_ABOVE = (2.515517, 0.802853, 0.010328)
QUANTILE_BELOW = (1.0, 1.432788, 0.189269, 0.001308)


@local
def _hurwitz_zeta(order: f64, x: f64) -> f64:
    """The sum of `(x + k) ** -(order + 1)`. For order 0, which diverges, minus digamma."""
    s, total = order + 1.0, 0.0
    while x < ASYMPTOTIC + 3.0 * order:
        total += 1.0 / x if order == 0.0 else pow(x, -s)
        x += 1.0
    # Euler-Maclaurin. The table holds B(2k) / (2k)!.
    bernoulli = stack(6, f64)
    bernoulli[0], bernoulli[1], bernoulli[2] = 1.0 / 12.0, -1.0 / 720.0, 1.0 / 30240.0
    bernoulli[3], bernoulli[4] = -1.0 / 1209600.0, 1.0 / 47900160.0
    bernoulli[5] = -691.0 / 1307674368000.0
    series, term = 0.5, s / x
    for k in range(6):
        series += bernoulli[k] * term
        term *= (s + f64(2 * k + 1)) * (s + f64(2 * k + 2)) / (x * x)
    if order == 0.0:
        return total + series / x - log(x)
    return total + pow(x, -order) * (series / x + 1.0 / order)


@shared
def polygamma(given_order: Real, given: Real) -> Real:
    order, x = f64(given_order), f64(given)
    if x != x or not (0.0 <= order < INF) or x == -INF:
        return Real(NAN)
    sign = 1.0 if (i64(order) & 1) == 1 else -1.0
    if x <= 0.0 and x == floor(x):
        return Real(sign * INF if order > 0.0 else (copysign(INF, -x) if x == 0.0 else NAN))
    if order == 0.0 and absolute(x - DIGAMMA_ROOT) < 0.125:
        offset = x - DIGAMMA_ROOT - DIGAMMA_ROOT_LOW
        return Real(offset * polynomial(offset, DIGAMMA_NEAR_ROOT))
    if order == 0.0 and x < 0.0:
        return Real(-_hurwitz_zeta(0.0, 1.0 - x) - PI / tan(PI * (x - rint(x))))
    return Real(sign * tgamma(order + 1.0) * _hurwitz_zeta(order, x))


@shared
def ndtri(given: Real) -> Real:
    """The inverse of the normal distribution function, by Halley's method from a rough guess."""
    p = f64(given)
    tail = minimum(p, 1.0 - p)
    if not tail > 0.0:
        return Real(copysign(INF, p - 0.5) if tail == 0.0 else NAN)
    t = sqrt(-2.0 * log(tail))
    x = polynomial(t, QUANTILE_ABOVE) / polynomial(t, QUANTILE_BELOW) - t
    for _ in range(3):
        # Near the middle only erf keeps the relative accuracy.
        if tail > 0.25:
            excess = 0.5 * erf(x * ROOT_HALF) + (0.5 - tail)
        else:
            excess = 0.5 * erfc(-x * ROOT_HALF) - tail
        half_growth = exp(0.25 * x * x)
        step = excess * half_growth * half_growth * ROOT_TWO_PI
        x -= step / (1.0 + 0.5 * x * step)
    return Real(copysign(x, p - 0.5))
