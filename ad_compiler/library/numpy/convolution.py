"""Convolution and correlation."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad_compiler.ir.types import accumulator_dtype
from ad_compiler.library.conversion import cast, full
from ad_compiler.library.numpy.basics import check, estimate, fewer, more, promoted, span
from ad_compiler.library.numpy.registry import option, provides
from ad_compiler.tracer.array import parsed


def _operands(a: Any, v: Any) -> tuple[Any, Any]:
    """The likely longer one first, so that the loop over the second is short."""
    if a.ndim > 1 or v.ndim > 1:
        raise ValueError("object too deep for desired array")
    check((a.size > 0) & (v.size > 0), "the arrays cannot be empty")
    a, v = (cast(each, accumulator_dtype(each.dtype)) for each in promoted(a, v))
    return (v, a) if estimate(v.size) > estimate(a.size) else (a, v)


def _kept(m: Any, n: Any, mode: Any, centre: Any) -> tuple[Any, Any]:
    """Where the part of the full convolution that `mode` keeps starts, and its length."""
    if option("mode", mode, "full", "same", "valid") == "full":
        return 0, m + n - 1
    if mode == "same":
        return centre, more(m, n)
    return fewer(m, n) - 1, more(m, n) - fewer(m, n) + 1


def _add_shifted(result: Any, signal: Any, weight: Any, shift: Any) -> None:
    """Add `weight * signal`, moved right by `shift`, where it overlaps `result`."""
    start = fewer(more(shift, 0), result.size)
    count = more(fewer(signal.size + shift, result.size) - start, 0)
    part = span(result, 0, start, count)
    part[...] = part + span(signal, 0, start - shift, count) * weight


@parsed
def _convolution(a: Any, v: Any, mode: Any, centre: Any) -> Any:
    signal, weights = _operands(a, v)
    start, count = _kept(a.size, v.size, mode, centre)
    result = full(count, 0, signal.dtype)
    for k in range(weights.size):
        _add_shifted(result, signal, weights[k], k - start)
    return cast(result, np.result_type(a, v))


@provides("convolve")
@parsed
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    a, v = np.atleast_1d(a, v)
    return _convolution(a, v, mode, (fewer(a.size, v.size) - 1) // 2)


@provides("correlate")
@parsed
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = np.atleast_1d(a, v)
    return _convolution(a, v[::-1].conj(), mode, fewer(a.size, v.size - 1) // 2)
