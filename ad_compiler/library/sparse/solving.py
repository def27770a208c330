"""Solves with a square sparse matrix, which are differentiated through `a @ x == b`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import FLOAT64, INT64
from ad_compiler.library import arithmetic, shapes
from ad_compiler.library.conversion import (
    arange,
    asarray,
    cast,
    copy,
    full,
    with_extents,
)
from ad_compiler.library.numpy.basics import check, is_zero, span
from ad_compiler.library.numpy.reductions import largest
from ad_compiler.library.sparse.entries import (
    Entries,
    blank,
    joined,
    require_shape,
    times_dense,
    transposed,
)
from ad_compiler.primitives import sparse, sparse_fits
from ad_compiler.primitives.markers import tripwire
from ad_compiler.tracer.staging import apply, extent_of

_MISMATCH = "a right-hand side of shape {} does not fit the matrix, which needs {}"
_ESTIMATE = CompileError, "the norms that a solver reports have no derivative; compute them from x"


def require_square(a: Entries) -> None:
    check(a.height == a.width, "matrix must be square (has shape {})", (a.height, a.width))


def _right_side(a: Entries, b: Any) -> Any:
    require_square(a)
    check(b.ndim in (1, 2), "the right-hand side must be a vector or a matrix")
    message = "matrix - rhs dimension mismatch ({} - {})"
    check(a.height == b.shape[0], message, (a.height, a.width), b.shape[0])
    return cast(b, a.values.dtype)


def _positions(a: Entries) -> list[Any]:
    """A loop that carries a matrix gives each of its arrays an extent of its own."""
    message = "a sparse matrix has {} positions and {} values"
    return [with_extents(x, a.values.extents, message) for x in (a.rows, a.columns)]


def is_singular(a: Entries, ordering: str) -> Any:
    operands = a.values, a.rows, a.columns
    return apply(sparse.is_singular, *operands, n=extent_of(a.height), ordering=ordering)


def solve(a: Entries, b: Any, ordering: str, transposed: bool) -> Any:
    """NaN if the matrix is singular."""
    operands = a.values, *_positions(a), _right_side(a, b)
    return apply(sparse.solve, *operands, method=ordering, transposed=transposed)


def _packed(limits: Any) -> Any:
    return shapes.stack([cast(asarray(-1 if x is None else x), FLOAT64) for x in limits])


def iterate(
    method: str, a: Entries, b: Any, start: Any, limits: Any, inverse: Entries | None
) -> tuple[Any, Any]:
    """SciPy's solution, which has no derivative, and its status."""
    b = _right_side(a, b)
    start = full(b.size, 0, b.dtype) if start is None else _right_side(a, start)
    m = blank(a.height, a.width, b.dtype) if inverse is None else inverse
    require_shape(m, a.height, a.width)
    operands = a.values, a.rows, a.columns, b, start, _packed(limits), m.values, shapes.stack(m[:2])
    outcome = apply(sparse.iterate, *operands, method=method, preconditioned=inverse is not None)
    status = arithmetic.as_python(cast(outcome[b.size].real, INT64))
    return copy(span(outcome, 0, 0, b.size)), status


def _spoilt(a: Entries, has_converged: Any) -> tuple[Any, ...]:
    """The operands for a derivative, which is NaN if there was no solution to take it at."""
    poison = cast(arithmetic.where(has_converged, 0.0, math.nan), a.values.dtype)
    return a.values + poison, *_positions(a)


def _is_negligible(residual: Any, b: Any) -> Any:
    """A solver also reports a failure if it was asked for more than rounding allows."""
    sizes = [largest(abs(x), initial=0) for x in (residual, b)]
    return sizes[0] <= float(np.finfo(b.dtype).eps) ** 0.6 * sizes[1]


def as_solution(method: str, a: Entries, b: Any, x: Any, status: Any) -> Any:
    """`x`, with the derivatives that the equation gives it."""
    x, b = _right_side(a, x), _right_side(a, b)
    operands = *_spoilt(a, (status == 0) | _is_negligible(b - times_dense(a, x, True), b)), b
    return apply(sparse.solution, x, *operands, method=method, transposed=False)


def fit(method: str, a: Entries, b: Any, limits: Any) -> tuple[Any, ...]:
    """What `lsqr` or `lsmr` gives. The first of the `limits` is the damping."""
    b, width = with_extents(cast(b, FLOAT64), (extent_of(a.height),), _MISMATCH), extent_of(a.width)
    outcome = apply(
        sparse_fits.fit, a.values, *a[:2], b, _packed(limits), method=method, width=width
    )
    report = [outcome[a.width + k] for k in range(sparse_fits.REPORTED[method])]
    status, steps = (arithmetic.as_python(cast(x, INT64)) for x in report[:2])
    if not is_zero(damping := limits[0]):  # it is one more equation for each unknown
        rows = arange(a.width)
        more = rows + a.height, rows, full(a.width, damping, FLOAT64)
        a, b = joined((a, more), a.height + a.width, a.width), shapes.concatenate((b, 0.0 * rows))
    x = copy(span(outcome, 0, 0, a.width))
    slopes = (times_dense(transposed(a), r, True) for r in (b - times_dense(a, x, True), b))
    has_given_up = (status == 3) | (status >= 6)
    operands = *_spoilt(a, ~asarray(has_given_up) | _is_negligible(*slopes)), b
    x = apply(sparse_fits.best_fit, x, *operands, width=width)
    never = asarray(False)
    estimates = (apply(tripwire, each, never, x, failure=_ESTIMATE) for each in report[2:])
    return x, status, steps, *estimates
