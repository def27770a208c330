"""The adaptive Gauss-Kronrod integration of QUADPACK (Piessens et al., 1983), for easy integrands.

It bisects as QAGS and QAGI do, and gives up before their extrapolation or their handling of
roundoff could change the result. SciPy then starts again.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.polynomial import legendre

from ad_compiler.frontend.state.protocols import parsed

_EPS = float(np.finfo(float).eps)
# The epsilon algorithm trusts no result before its fourth, so there are at most five levels.
_UNUSED_EXTRAPOLATIONS, _MOST_PANELS = 3, 33


def _rule(n: int) -> Any:
    """Rows of nodes on -1 to 1, of Kronrod's weights, and of those of Gauss's `n` points."""
    gauss, gauss_weights = legendre.leggauss(n)
    x, weights = legendre.leggauss(2 * n)
    values = legendre.legvander(x, n + 1)
    # The new nodes are the roots of a polynomial that is orthogonal to P_n times any up to P_n.
    moments = (values[:, : n + 1].T * weights * values[:, n]) @ values
    stieltjes = np.r_[np.linalg.solve(moments[:, :-1], -moments[:, -1]), 1]
    added = legendre.legroots(stieltjes)
    added -= legendre.legval(added, stieltjes) / legendre.legval(added, legendre.legder(stieltjes))
    nodes = np.r_[gauss, (added - added[::-1]) / 2]
    kronrod = np.linalg.solve(legendre.legvander(nodes, 2 * n).T, 2 * np.eye(2 * n + 1)[0])
    return np.array([nodes, kronrod, np.r_[gauss_weights, np.zeros(n + 1)]])


FINITE, INFINITE = _rule(10), _rule(7)


@parsed
def _panel(f: Any, a: Any, b: Any, centre: Any, half: Any) -> Any:
    """The integral, its error, and whether that says more than the spread of the values does."""
    rule = FINITE if np.isfinite(a) and np.isfinite(b) else INFINITE
    values = np.zeros(rule.shape[1])
    for k in range(len(values)):
        t = centre + half * rule[0, k]
        for side in range(1 + (np.isinf(a) and np.isinf(b))):
            x, stretch = t, np.float64(1)
            if not np.isfinite(b - a):
                distance, stretch = (1 - t) / t * (1 - 2 * side), 1 / t**2
                x = a + distance if np.isfinite(a) else b - distance if np.isfinite(b) else distance
            values[k] += f(float(x)) * stretch
    total, size = np.sum(rule[1] * values), half * np.sum(rule[1] * np.abs(values))
    spread = half * np.sum(rule[1] * np.abs(values - total / 2))
    error = half * np.abs(total - np.sum(rule[2] * values))
    if spread != 0 and error != 0:
        error = spread * np.minimum(1, (200 * error / spread) ** 1.5)
    error = np.maximum(error, 50 * _EPS * size)
    return half * total, error, error == 0 or error != spread


@parsed
def integrate(f: Any, a: Any, b: Any, epsabs: Any, epsrel: Any, limit: Any) -> Any:
    """The integral for `a < b`, the estimate of its error, and whether they are QUADPACK's."""
    centres, halves = np.zeros(_MOST_PANELS), np.zeros(_MOST_PANELS)
    areas, errors = np.zeros(_MOST_PANELS), np.zeros(_MOST_PANELS)
    centres[0], halves[0] = ((a + b) / 2, (b - a) / 2) if np.isfinite(b - a) else (0.5, 0.5)
    small, worst, count, extrapolations, stalls = 0.375 * halves[0], 0, 1, 0, 0
    allowed = extrapolated = before = np.float64(0)
    is_clearing = False  # the errors of the large panels, before an extrapolation
    while a < b and count < min(limit, _MOST_PANELS) and stalls < 5:
        is_informative = True
        for side in range(min(count, 2)):
            k = count - 1 if side else worst
            areas[k], errors[k], is_informative = _panel(f, a, b, centres[k], halves[k])
        area, error = np.sum(areas), np.sum(errors)
        wanted = np.maximum(epsabs, epsrel * np.abs(area))
        if not np.isfinite(area + error) or wanted <= 100 * _EPS * np.sum(np.abs(areas)):
            break
        if error <= wanted and (count > 1 or is_informative):
            return area, error, True
        stalls += count > 1 and errors[worst] + errors[count - 1] >= 0.99 * before
        worst, large = int(np.argmax(errors)), np.where(halves > small, errors, 0.0)
        if count == 2:
            allowed, extrapolated = wanted, area
        elif count > 2 and (is_clearing or halves[worst] <= small):
            is_clearing = np.sum(large) > allowed
            if is_clearing:
                worst = int(np.argmax(large))
            elif extrapolations == _UNUSED_EXTRAPOLATIONS:
                break
            elif np.abs(area - extrapolated) <= 8 * _EPS * np.abs(area):
                break  # two equal terms may end the extrapolation at once
            else:
                small, extrapolations, extrapolated = small / 2, extrapolations + 1, area
        halves[worst], before = halves[worst] / 2, errors[worst]
        centres[count], halves[count] = centres[worst] + halves[worst], halves[worst]
        centres[worst] -= halves[worst]
        count += 1
    return np.float64(0), np.float64(0), False
