"""Polynomials."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ad_compiler.library import shapes
from ad_compiler.library.arithmetic import where
from ad_compiler.library.conversion import arange, asarray, cast
from ad_compiler.library.numpy.basics import (
    check,
    fresh,
    inexact,
    length,
    rank_of,
    with_rank,
)
from ad_compiler.library.numpy.creation import zeros_like
from ad_compiler.library.numpy.reductions import cumprod
from ad_compiler.library.numpy.registry import provides


@provides("polyval")
def polyval(p: Any, x: Any) -> Any:
    x = asarray(x)
    result = zeros_like(x)
    for coefficient in asarray(p):
        result = result * x + coefficient
    return result


@provides("polynomial.polynomial.polyval")
def _ascending_polyval(x: Any, c: Any) -> Any:
    c = with_rank(inexact(c), 1)
    check(c.shape[0] > 0, "a polynomial needs a coefficient", error=IndexError)
    return polyval(c[::-1][(..., *[None] * rank_of(x))], x)


@provides("polyder")
def polyder(p: Any, m: Any = 1) -> Any:
    p = asarray(p)
    if (m := operator.index(m)) < 0:
        raise ValueError("Order of derivative must be positive (see polyint)")
    for _ in range(m):
        p = p[:-1]
        p = p * (p.size - arange(p.size))
    return p


@provides("polyint")
def polyint(p: Any) -> Any:
    p = asarray(p)
    return shapes.concatenate([p / (p.size - arange(p.size)), [0]])


@provides("vander")
def vander(x: Any, N: Any = None, increasing: Any = False) -> Any:
    if (x := asarray(x)).ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    is_first = arange(length(x.size if N is None else N)) == 0
    powers = cumprod(where(is_first, 1, cast(x, np.promote_types(x.dtype, int))[:, None]), 1)
    return powers if increasing else fresh(powers[:, ::-1])
