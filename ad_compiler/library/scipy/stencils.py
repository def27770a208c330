"""Sliding a small array of weights over a large one."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from typing import Any

import numpy as np

from ad_compiler.library.broadcasting import align
from ad_compiler.library.numpy.basics import span
from ad_compiler.primitives import elementwise as ew
from ad_compiler.tracer.array import parsed
from ad_compiler.tracer.staging import apply

# Up to this many taps are one pass over the array. More are a loop, to keep the program short.
_MOST_UNROLLED = 27


def _is_small(weights: Any) -> bool:
    is_static = all(isinstance(extent, int) for extent in weights.extents)
    return is_static and math.prod(weights.extents) <= _MOST_UNROLLED


def _tap(x: Any, weights: Any, offsets: Any, skips_zeros: bool) -> Any:
    """The share of the weight at `offsets` in every window."""
    for axis, offset in enumerate(offsets):
        x = span(x, axis, offset, x.shape[axis] - weights.shape[axis] + 1)
    weight = weights[tuple(offsets)]
    return apply(ew.times, *align([weight, x])) if skips_zeros else weight * x


def _unrolled(x: Any, weights: Any, skips_zeros: bool) -> Any:
    places = itertools.product(*map(range, weights.extents))
    return functools.reduce(operator.add, (_tap(x, weights, at, skips_zeros) for at in places))


@parsed
def correlated(x: Any, weights: Any, skips_zeros: bool = False) -> Any:
    """The weighted sum of each window that lies wholly in `x`. Ranks and dtypes are equal.

    With `skips_zeros`, a weight of zero wins over inf and NaN.
    """
    if _is_small(weights):
        return _unrolled(x, weights, skips_zeros)
    total = np.zeros([n - m + 1 for n, m in zip(x.shape, weights.shape, strict=True)], x.dtype)
    for number in range(weights.size):
        offsets: list[Any] = []
        rest = number
        for axis in range(x.ndim - 1, -1, -1):
            offsets.insert(0, rest % weights.shape[axis])
            rest = rest // weights.shape[axis]
        total += _tap(x, weights, offsets, skips_zeros)
    return total
