"""Cholesky's factorisation and its adjoint, in the manner of `elimination.py`."""

from ..compiler.functions import local, shared
from ..compiler.types import Ptr, boolean, f64, i64
from ..prelude.pointers import cast, is_null
from ..prelude.scalars import maximum, minimum, select, sqrt
from .elimination import (
    BLOCK,
    CANCELLATION,
    COLUMNS_A_LINE,
    bandwidth,
    context_for,
    divide_row,
    subtract_product,
    subtract_rows,
)
from .lapack import cholesky_as_numpy
from .memory import alloc, release

PANEL = 2 * BLOCK  # the depth of the adjoint's products


@local
def _factor_symmetric(ctx: Ptr[i64], u: Ptr[f64], n: i64, band: i64) -> i64:
    """Replace the upper triangle with the transpose of its Cholesky factor."""
    for first in range(0, n, BLOCK):
        size, width = minimum(BLOCK, n - first), minimum(BLOCK + band, n - first)
        depth, corner = minimum(band, first), u + (first * n + first)
        above = corner - depth * n
        if subtract_product(ctx, size, width, depth, above, 1, n, above, n, 1, corner, n, 1) < 0:
            return -1
        for i in range(size):
            row, count = corner + (i * n + i), width - i
            subtract_rows(row, corner + i, n, corner + i, n, i, count)
            if row[0] <= 0.0:
                return 1
            row[0] = sqrt(row[0])
            divide_row(row + 1, row[0], count - 1)
    return 0


@local
def _transpose_triangle(source: Ptr[f64], target: Ptr[f64], n: i64, lower: boolean) -> None:
    """From that triangle of `source`, which then holds zeros if it is `target`."""
    for first in range(0, n, COLUMNS_A_LINE):
        for j in range(first, n):
            for i in range(first, minimum(first + COLUMNS_A_LINE, j + 1)):
                above, below = i * n + j, j * n + i
                value = source[select(lower, below, above)]
                target[select(lower, below, above)] = 0
                target[select(lower, above, below)] = value


@shared
def cholesky(ctx: Ptr[i64], a: Ptr[f64], result: Ptr[f64], count: i64, n: i64, columns: i64) -> i64:
    for item in range(count):
        factor = result + item * n * n
        _transpose_triangle(a + item * n * n, factor, n, True)
        band = bandwidth(a + item * n * n, n, True)
        status = _factor_symmetric(context_for(ctx, band), factor, n, band)
        _transpose_triangle(factor, factor, n, False)
        for i in range(n):
            pivot, diagonal = factor[i * n + i], a[(item * n + i) * n + i]
            status = select(status == 0 and pivot * pivot < CANCELLATION * diagonal, 1, status)
        if status > 0:
            status = cholesky_as_numpy(ctx, a + item * n * n, factor, n)
        if status != 0:
            return status
    return 0


_FAILED = float("-inf")


@shared
def tried_cholesky(
    ctx: Ptr[i64], a: Ptr[f64], result: Ptr[f64], count: i64, n: i64, columns: i64
) -> i64:
    status = cholesky(ctx, a, result, count, n, columns)
    if status > 0:
        result[0] = _FAILED
        return 0
    return status


@local
def _reverse_corner(factor: Ptr[f64], d: Ptr[f64], n: i64, size: i64) -> None:
    """The adjoint for a block on the diagonal, a column at a time. It leaves `d + d.T` there."""
    for j in range(size - 1, -1, -1):
        row, pivot = d + j * n, factor[j * n + j]
        for i in range(j + 1, size):
            d[i * n + j] = share = d[i * n + j] / pivot
            row[j] -= share * factor[i * n + j]
            subtract_rows(d + i * n, d + (i * n + j), 1, factor + j * n, n, 1, j)
        row[j] /= pivot
        subtract_rows(row, row + j, n, factor + j * n, n, size - j, j)
        for i in range(j + 1, size):
            row[i] = d[i * n + j]


@local
def _reverse_panel(
    ctx: Ptr[i64], factor: Ptr[f64], d: Ptr[f64], work: Ptr[f64], n: i64, first: i64, last: i64
) -> i64:
    """The adjoint for some columns, once all later ones are done. `work` gets those columns of `d`
    below the diagonal block, as rows."""
    size, rest, corner, below = last - first, n - last, first * n + first, last * n + first
    for i in range(rest):
        for j in range(size):
            work[j * rest + i] = d[below + i * n + j]
    for j in range(size - 1, -1, -1):
        row, pivot = work + j * rest, factor + (corner + j * n + j)
        subtract_rows(row, pivot + n, n, row + rest, rest, size - 1 - j, rest)
        divide_row(row, pivot[0], rest)
    for i in range(rest):
        for j in range(size):
            d[below + i * n + j] = work[j * rest + i]
    rows, later, d_rows, d_later = (
        factor + first * n,
        factor + last * n,
        d + first * n,
        d + last * n,
    )
    status = subtract_product(ctx, rest, first, size, d + below, n, 1, rows, n, 1, d_later, n, 1)
    status |= subtract_product(ctx, size, last, rest, work, rest, 1, later, n, 1, d_rows, n, 1)
    _reverse_corner(factor + corner, d + corner, n, size)
    status |= subtract_product(ctx, size, first, size, d + corner, n, 1, rows, n, 1, d_rows, n, 1)
    for i in range(size):
        d[corner + i * n + i] *= 0.5
        for j in range(i + 1, n - first):
            d[corner + i * n + j] = 0.0
    return status


@shared
def cholesky_adjoint(
    ctx: Ptr[i64],
    factors: Ptr[f64],
    d: Ptr[f64],
    result: Ptr[f64],
    count: i64,
    n: i64,
    columns: i64,
) -> i64:
    """The factorisation's own steps in reverse: a sixth of the work of the formula."""
    block = alloc(ctx, 8 * PANEL * maximum(n, 1))
    if is_null(block):
        return -1
    for k in range(count * n * n):
        result[k] = d[k]
    status, own = 0, context_for(ctx, n)
    for item in range(count):
        factor, adjoint = factors + item * n * n, result + item * n * n
        for last in range(n, 0, -PANEL):
            first = maximum(last - PANEL, 0)
            status |= _reverse_panel(own, factor, adjoint, cast(block, f64), n, first, last)
    release(ctx, block)
    return status
