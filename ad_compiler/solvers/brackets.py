"""Searches for a root between two points, which take the steps that SciPy's take.

Each gets the function, the ends with their values of opposite signs, and the tolerances. It gives
the root, the number of iterations and of further calls, and whether it has converged.
"""

from __future__ import annotations

import math
from typing import Any

from ad_compiler.frontend.state.protocols import parsed


@parsed
def bisection(f: Any, ends: Any, xtol: Any, rtol: Any, maxiter: Any) -> Any:
    start, f_start, end, _ = ends
    width = end - start
    for count in range(1, maxiter + 1):
        width /= 2
        middle = start + width
        value = f(middle)
        if value == 0 or abs(width) < xtol + rtol * abs(middle):
            return middle, count, count, True
        if (value < 0) == (f_start < 0):
            start = middle
    return start, maxiter, maxiter, False


@parsed
def ridders(f: Any, ends: Any, xtol: Any, rtol: Any, maxiter: Any) -> Any:
    """Ridders (1979): false position, once an exponential has straightened the function."""
    a, f_a, b, f_b = ends
    x, tolerance = a, xtol + rtol * min(abs(a), abs(b))
    for count in range(1, maxiter + 1):
        half = (b - a) / 2
        middle = a + half
        f_middle = f(middle)
        shift = (1 if f_b > f_a else -1) * f_middle * half / math.sqrt(f_middle**2 - f_a * f_b)
        x = middle - (1 if shift > 0 else -1) * min(abs(shift), abs(half) - tolerance / 2)
        value = f(x)
        if (value < 0) != (f_middle < 0):
            a, f_a, b, f_b = x, value, middle, f_middle
        elif (value < 0) != (f_a < 0):
            b, f_b = x, value
        else:
            a, f_a = x, value
        tolerance = xtol + rtol * x
        if value == 0 or abs(b - a) < tolerance:
            return x, count, 2 * count, True
    return x, maxiter, 2 * maxiter, False


@parsed
def _parabolic(f_best: Any, f_last: Any, f_far: Any, near_slope: Any, far_slope: Any) -> Any:
    """Brent (1973): inverse quadratic interpolation."""
    bend = f_far * far_slope - f_last * near_slope
    return -f_best * bend / (far_slope * near_slope * (f_far - f_last))


@parsed
def _hyperbolic(f_best: Any, f_last: Any, f_far: Any, near_slope: Any, far_slope: Any) -> Any:
    """Bus and Dekker (1975): rational interpolation."""
    return -f_best * (f_far - f_last) / (f_far * near_slope - f_last * far_slope)


@parsed
def _dekker(curve: Any, f: Any, ends: Any, xtol: Any, rtol: Any, maxiter: Any) -> Any:
    """The root stays between `best` and `far`. A step that gains too little is dropped."""
    last, f_last, best, f_best = ends
    far, f_far = last, f_last
    step = earlier = best - last
    for count in range(1, maxiter + 1):
        if f_best != 0 and (f_last < 0) != (f_best < 0):
            far, f_far = last, f_last
            step = earlier = best - last
        if abs(f_far) < abs(f_best):
            last, f_last, best, f_best, far, f_far = best, f_best, far, f_far, best, f_best
        least, half = (xtol + rtol * abs(best)) / 2, (far - best) / 2
        if f_best == 0 or abs(half) < least:
            return best, count, count - 1, True
        is_taken, trial = False, half
        if abs(earlier) > least and abs(f_best) < abs(f_last):
            if last == far:
                trial = -f_best * (best - last) / (f_best - f_last)
            else:
                slopes = (f_last - f_best) / (last - best), (f_far - f_best) / (far - best)
                trial = curve(f_best, f_last, f_far, *slopes)
            is_taken = 2 * abs(trial) < min(abs(earlier), 3 * abs(half) - least)
        earlier, step = (step, trial) if is_taken else (half, half)
        last, f_last = best, f_best
        best += step if abs(step) > least else least if half > 0 else -least
        f_best = f(best)
    return best, maxiter, maxiter, False


@parsed
def brent(f: Any, ends: Any, xtol: Any, rtol: Any, maxiter: Any) -> Any:
    return _dekker(_parabolic, f, ends, xtol, rtol, maxiter)


@parsed
def bus_and_dekker(f: Any, ends: Any, xtol: Any, rtol: Any, maxiter: Any) -> Any:
    return _dekker(_hyperbolic, f, ends, xtol, rtol, maxiter)
