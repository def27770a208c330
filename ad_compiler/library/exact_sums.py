"""The sum of floats with one rounding, as `math.fsum` gives it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ad_compiler.tracer.array import parsed

# Partial sums have no bit position in common, and float64 spans fewer positions than this.
_MOST_PARTIALS = 2100


@parsed
def exact_sum(terms: Any) -> Any:
    """Shewchuk's algorithm: keep what each addition rounds away, in order of size."""
    partials, count = np.zeros(min(len(terms), _MOST_PARTIALS) + 1), 0
    infinite = undefined = np.float64(0)
    for term in terms:
        if math.isnan(term):
            undefined, count = term, 0
        elif math.isinf(term):
            infinite, count = infinite + term, 0
        else:
            count = _grow(partials, count, term)
    if math.isnan(infinite):
        raise ValueError("-inf + inf in fsum")
    return _rounded(partials, count) if infinite + undefined == 0 else infinite + undefined


@parsed
def _two_sum(a: Any, b: Any) -> Any:
    """The rounded sum, and its exact error."""
    large, small = (b, a) if abs(a) < abs(b) else (a, b)
    total = large + small
    return total, small - (total - large)


@parsed
def _grow(partials: Any, count: int, term: Any) -> int:
    kept = 0
    for position in range(count):
        term, error = _two_sum(term, partials[position])
        if error != 0:
            partials[kept] = error
            kept += 1
    if not math.isfinite(term):
        raise OverflowError("intermediate overflow in fsum")
    partials[kept] = term
    return kept + (1 if term != 0 else 0)


@parsed
def _rounded(partials: Any, count: int) -> Any:
    total = error = np.float64(0)
    while count > 0 and error == 0:
        count -= 1
        total, error = _two_sum(total, partials[count])
    # An error of half a unit was rounded to even. What lies below it may decide otherwise.
    if count > 0 and (error < 0) == (partials[count - 1] < 0):
        beyond = total + 2 * error
        if beyond - total == 2 * error:
            return beyond
    return total
