"""Solves with a square sparse matrix, which are differentiated through `a @ x == b`."""

from __future__ import annotations

import math
from typing import Any

from ad_compiler.ir.types import FLOAT64, INT64
from ad_compiler.library import arithmetic, shapes
from ad_compiler.library.conversion import asarray, cast, copy, full
from ad_compiler.library.numpy.basics import check, span
from ad_compiler.library.sparse.entries import Entries, blank, require_shape
from ad_compiler.primitives import sparse
from ad_compiler.tracer.staging import apply, extent_of


def require_square(a: Entries) -> None:
    check(a.height == a.width, "matrix must be square (has shape {})", (a.height, a.width))


def _right_side(a: Entries, b: Any) -> Any:
    require_square(a)
    check(b.ndim in (1, 2), "the right-hand side must be a vector or a matrix")
    message = "matrix - rhs dimension mismatch ({} - {})"
    check(a.height == b.shape[0], message, (a.height, a.width), b.shape[0])
    return cast(b, a.values.dtype)


def is_singular(a: Entries, ordering: str) -> Any:
    operands = a.values, a.rows, a.columns
    return apply(sparse.is_singular, *operands, n=extent_of(a.height), ordering=ordering)


def solve(a: Entries, b: Any, ordering: str, transposed: bool) -> Any:
    """NaN if the matrix is singular."""
    operands = a.values, a.rows, a.columns, _right_side(a, b)
    return apply(sparse.solve, *operands, method=ordering, transposed=transposed)


def iterate(
    method: str, a: Entries, b: Any, start: Any, limits: Any, inverse: Entries | None
) -> tuple[Any, Any]:
    """The solution and the status. If that is not zero, every derivative is NaN."""
    b = _right_side(a, b)
    start = full(b.size, 0, b.dtype) if start is None else _right_side(a, start)
    limits = shapes.stack([cast(asarray(-1 if x is None else x), FLOAT64) for x in limits])
    m = blank(a.height, a.width, b.dtype) if inverse is None else inverse
    require_shape(m, a.height, a.width)
    operands = a.values, a.rows, a.columns, b, start, limits, m.values, shapes.stack(m[:2])
    outcome = apply(sparse.iterate, *operands, method=method, preconditioned=inverse is not None)
    x, status = copy(span(outcome, 0, 0, b.size)), cast(outcome[b.size].real, INT64)
    spoilt = a.values + cast(arithmetic.where(status == 0, 0.0, math.nan), b.dtype)
    x = apply(sparse.solution, x, spoilt, a.rows, a.columns, b, method=method, transposed=False)
    return x, arithmetic.as_python(status)
