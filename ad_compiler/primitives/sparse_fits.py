"""Least squares with a sparse matrix of real numbers.

The derivatives are those of the pseudo-inverse at a constant rank (Golub and Pereyra), so a matrix
may have a null space on either side.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy

from ad_compiler.ir.types import Type
from ad_compiler.primitives import memory
from ad_compiler.primitives.core import Routine, Term
from ad_compiler.primitives.markers import marker
from ad_compiler.primitives.routines import Tangents, helper, host_routine, plus
from ad_compiler.primitives.sparse import product

# How many numbers each method gives after the solution.
REPORTED = {"lsqr": 8, "lsmr": 7}


@helper
def sparse_lstsq(values: Any, rows: Any, columns: Any, b: Any, width: Any) -> Any:
    """The shortest of the best solutions, as accurate as LSQR gets it, or else NaN."""
    scale = np.abs(b).max(initial=0) or 1
    if not (np.isfinite(values).all() and np.isfinite(scale)):
        return np.full(width, np.nan, b.dtype)
    matrix = scipy.sparse.csr_array((values, (rows, columns)), shape=(len(b), width))
    limits = {"atol": 1e-14, "btol": 1e-14, "conlim": 0, "iter_lim": 50 * width + 100}
    x, status, *_ = scipy.sparse.linalg.lsqr(matrix.astype(float), b / float(scale), **limits)
    return (x * (scale if status < 6 else np.nan)).astype(b.dtype)


@helper
def fitted(method: str, matrix: Any, b: Any, width: Any, limits: Any) -> Any:
    """What `lsqr` or `lsmr` gives: the solution, and after it the numbers that it reports."""
    *options, most = limits.tolist()
    matrix, solver = (
        scipy.sparse.csr_array(matrix, shape=(len(b), width)),
        getattr(scipy.sparse.linalg, method),
    )
    x, *report = solver(matrix, b, *options, None if most < 0 else int(most))
    return np.append(x, report[:8])


def _vjp(
    position: int, d: Term, x: Term, values: Term, rows: Term, columns: Term, b: Term, width: Any
) -> Term | None:
    if position in (1, 2):
        return None
    d_b = lstsq(values, columns, rows, d, width=b.shape[0]).named("d_right_side")
    if position:
        return d_b
    residual = b - product(values, rows, columns, x, b.shape)
    unreached = d - product(values, columns, rows, d_b, x.shape)
    outer_products = (
        (-d_b, x),
        (residual, lstsq(values, rows, columns, d_b, width=width)),
        (lstsq(values, columns, rows, x, width=b.shape[0]), unreached),
    )
    first, *others = (memory.gather(u, rows) * memory.gather(v, columns) for u, v in outer_products)
    return sum(others, first)


def _jvp(
    tangents: Tangents, x: Term, values: Term, rows: Term, columns: Term, b: Term, width: Any
) -> Term:
    moved, turned = tangents[3], None
    if t := tangents[0]:
        residual, height = b - product(values, rows, columns, x, b.shape), b.shape[0]
        turned = product(t, columns, rows, lstsq(values, columns, rows, x, width=height), x.shape)
        pulled = product(t, columns, rows, residual, x.shape)
        moved = plus(moved, lstsq(values, columns, rows, pulled, width=height))
        moved -= product(t, rows, columns, x, b.shape)
        moved -= product(values, rows, columns, turned, b.shape)
    return plus(lstsq(values, rows, columns, moved, width=width), turned)


lstsq: Routine = host_routine(
    "sparse_lstsq",
    "sparse_lstsq(a, b, c, d, width)",
    infer=lambda values, *_, width: Type(values.dtype, (width,)),
    vjp=_vjp,
    jvp=_jvp,
    cost=2000,
    noun="solution",
)
# best_fit(x, values, rows, columns, b) is `x`, with the derivative that `lstsq` has there.
best_fit = marker("best_fit", _vjp, _jvp)
# fit(values, rows, columns, b, limits)
fit = host_routine(
    "fit",
    "fitted(method, (a, (b, c)), d, width, e)",
    infer=lambda values, *_, method, width: Type(values.dtype, (width + REPORTED[method],)),
    cost=2000,
    noun="outcome",
)
