"""Running results along the middle axis of an (outer, length, inner) array."""

from typing import Any

from ..compiler.functions import inline
from ..compiler.types import Ptr, Real, i64
from ..prelude.scalars import absolute, maximum, minimum, select
from .elementary import exp, log1p
from .overloads import numeric


@numeric
def _start(x: Ptr[Real], y: Ptr[Real], outer: i64, length: i64, inner: i64) -> None:
    """Each scan begins with its first element."""
    for block in range(outer):
        start = block * length * inner
        for i in range(start, start + minimum(length, 1) * inner):
            y[i] = x[i]


@numeric
def delay(ctx: Ptr[i64], x: Ptr[Real], y: Ptr[Real], outer: i64, length: i64, inner: i64) -> i64:
    for block in range(outer):
        start = block * length * inner
        for i in range(start, start + minimum(length, 1) * inner):
            y[i] = 0
        for i in range(start + inner, start + length * inner):
            y[i] = x[i - inner]
    return 0


@numeric
def recurrence(
    ctx: Ptr[i64], a: Ptr[Real], b: Ptr[Real], y: Ptr[Real], outer: i64, length: i64, inner: i64
) -> i64:
    _start(b, y, outer, length, inner)
    for block in range(outer):
        for i in range((block * length + 1) * inner, (block + 1) * length * inner):
            y[i] = select(y[i - inner] == Real(0), b[i], a[i] * y[i - inner] + b[i])
    return 0


@numeric
def cumsum(ctx: Ptr[i64], x: Ptr[Real], y: Ptr[Real], outer: i64, length: i64, inner: i64) -> i64:
    _start(x, y, outer, length, inner)
    for block in range(outer):
        start, end = block * length * inner, (block + 1) * length * inner
        if inner == 1 and length > 0:  # the common case keeps its total in a register
            total = x[start]
            for i in range(start + 1, end):
                total += x[i]
                y[i] = total
        else:
            for i in range(start + inner, end):
                y[i] = y[i - inner] + x[i]
    return 0


@numeric
def _product(a: Real, b: Real) -> Real:
    return a * b


@inline
def _log_sum(a: Real, b: Real) -> Real:
    return maximum(a, b) + log1p(exp(-absolute(select(a == b, Real(0), a - b))))


combine: Any  # each copy of `_scan` has its own


def _scan(ctx: Ptr[i64], x: Ptr[Real], y: Ptr[Real], outer: i64, length: i64, inner: i64) -> i64:
    _start(x, y, outer, length, inner)
    for block in range(outer):
        for i in range((block * length + 1) * inner, (block + 1) * length * inner):
            y[i] = combine(y[i - inner], x[i])  # noqa: F821
    return 0


cumprod = numeric(_scan, "cumprod", combine=_product)
cummax = numeric(_scan, "cummax", combine=maximum)
cummin = numeric(_scan, "cummin", combine=minimum)
cumlogsumexp = numeric(_scan, "cumlogsumexp", combine=_log_sum)
