"""SciPy's distances."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ad_compiler.ir.types import FLOAT64
from ad_compiler.library import arithmetic, reductions
from ad_compiler.library.conversion import asarray, cast, full, with_extents
from ad_compiler.library.numpy import linalg
from ad_compiler.library.numpy.basics import check, pick, rank_of
from ad_compiler.library.numpy.creation import diagonal_offsets
from ad_compiler.library.numpy.reductions import without_nan
from ad_compiler.library.numpy.registry import option, provides
from ad_compiler.library.numpy.selection import nonzero

_METRICS: dict[str, Callable[[Any], Any]] = {
    "euclidean": lambda gaps: linalg.norm(gaps, axis=-1),
    "sqeuclidean": lambda gaps: reductions.sum(arithmetic.square(gaps), -1),
    "cityblock": lambda gaps: linalg.norm(gaps, 1, axis=-1),
    "chebyshev": lambda gaps: linalg.norm(without_nan(gaps, 0), np.inf, axis=-1),
}


def _points(x: Any) -> Any:
    if rank_of(x) != 2:
        raise ValueError("the points must be the rows of a 2-dimensional array")
    return cast(asarray(x), FLOAT64)


@provides("scipy.spatial.distance.cdist")
def cdist(XA: Any, XB: Any, metric: Any = "euclidean") -> Any:
    a, b = _points(XA), _points(XB)
    message = "XA and XB must have the same number of columns, but have shapes {} and {}"
    b = with_extents(b, (b.extents[0], a.extents[1]), message, a.extents, b.extents)
    return _METRICS[option("metric", metric, *_METRICS)](a[:, None] - b)


@provides("scipy.spatial.distance.pdist")
def pdist(X: Any, metric: Any = "euclidean") -> Any:
    x = _points(X)
    first, second = nonzero(diagonal_offsets(x.shape[0]) > 0)
    return _METRICS[option("metric", metric, *_METRICS)](pick(x, first) - pick(x, second))


@provides("scipy.spatial.distance.squareform")
def squareform(X: Any, force: Any = "no", checks: Any = True) -> Any:
    x = asarray(X)
    ranks = {"no": (1, 2), "tomatrix": (1,), "tovector": (2,)}
    if x.ndim not in ranks[option("force", force, *ranks)]:
        raise ValueError("the distances have the wrong number of dimensions")
    if x.ndim == 2:
        x = with_extents(x, (x.extents[0],) * 2, "The matrix argument must be square.")
        if checks:
            check(reductions.all(x == x.T), "Distance matrix 'X' must be symmetric.")
            check(reductions.all(x.diagonal() == 0), "Distance matrix 'X' diagonal must be zero.")
        return x[diagonal_offsets(x.shape[0]) > 0]
    count = int(x.shape[0])
    n = math.isqrt(2 * count) + 1
    if n * (n - 1) != 2 * count:
        raise ValueError("Incompatible vector size. It must be a binomial coefficient n choose 2.")
    square = full((n, n), 0, x.dtype)
    first, second = nonzero(diagonal_offsets(n) > 0)
    square[first, second] = square[second, first] = x
    return square
