"""The NumPy meaning of primitives that NumPy has no short spelling for.

Readable source carries a copy of each one it uses, so these may refer to nothing but `np`.
"""

from typing import Any

import numpy as np


def times(d: Any, factor: Any) -> Any:
    """`d * factor`, but zero where `d` is zero even if `factor` is inf or NaN."""
    product = d * factor
    return np.where(d == 0, np.zeros_like(product), product)[()]


def over(d: Any, divisor: Any) -> Any:
    """`d / divisor`, but zero where `d` is zero even if `divisor` is zero or NaN."""
    quotient = d / divisor
    return np.where(d == 0, np.zeros_like(quotient), quotient)[()]


def sigmoid(x: Any) -> Any:
    """The logistic function; float16 is computed in float32 and rounded once."""
    wide = x.astype(np.promote_types(x.dtype, np.float32))
    return (1 / (1 + np.exp(-wide))).astype(x.dtype)


def unbroadcast(d: Any, shape: Any) -> Any:
    """Sum `d` over the axes along which an array of `shape` was stretched."""
    axes = tuple(axis for axis, extent in enumerate(shape) if extent != d.shape[axis])
    return d.sum(axis=axes, keepdims=True, dtype=d.dtype)


def unfold(x: Any, windows: Any) -> Any:
    """Sliding windows: each (axis, size, step, dilation) adds a last axis of that size."""
    for axis, size, step, dilation in windows:
        x = np.lib.stride_tricks.sliding_window_view(x, (size - 1) * dilation + 1, axis)
        x = x[(slice(None),) * axis + (slice(None, None, step), ..., slice(None, None, dilation))]
    return x


def fold(d: Any, windows: Any, shape: Any) -> Any:
    """Add each element of `d` to the place that `unfold` took it from."""
    total = np.zeros(shape, d.dtype)
    for taps in np.ndindex(d.shape[len(shape) :]):
        place = [slice(None)] * len(shape)
        for tap, (axis, _, step, dilation) in zip(taps, windows, strict=True):
            place[axis] = slice(tap * dilation, tap * dilation + d.shape[axis] * step, step)
        total[tuple(place)] += d[(..., *taps)]
    return total
