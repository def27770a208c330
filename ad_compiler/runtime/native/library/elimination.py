"""Gaussian elimination on `count` row-major float64 matrices. A positive result is a failure.

Each algorithm takes a block of rows at a time. One matrix product brings the block up to date with
all that precede it, so nearly all the work is in `gemm`, on the pool's own threads.
A factorisation keeps to the band of the matrix, which is narrow if that was assembled on a mesh.
"""

from ..compiler.functions import inline, local, shared
from ..compiler.types import Ptr, Unique, boolean, f64, i64
from ..prelude.pointers import cast, is_null, stack
from ..prelude.scalars import absolute, isfinite, maximum, minimum, quotient, radd, select
from .crew import crew_member
from .elementary import exp, log
from .gemm import gemm
from .lapack import factor_as_numpy
from .memory import alloc, release
from .parallel import parallel, threads

BLOCK = 24  # a multiple of the height of gemm's tiles
COLUMNS_A_LINE = 8
PRODUCTS_A_PIECE = 2e5
SMALLEST_SHARED = 400
CANCELLATION = 1e-11
# In place of the first pivot: the matrix is triangular, and stands for itself.
LOWER, UPPER = -1.0, -2.0
# What `lu_determinant` gives.
VALUE, SIGN, LOGARITHM = range(3)


@local
def _copy(source: Unique[f64], target: Unique[f64], count: i64) -> None:
    for i in range(count):
        target[i] = source[i]


@local
def set_identity(a: Ptr[f64], n: i64) -> None:
    for i in range(n):
        for j in range(n):
            a[i * n + j] = select(i == j, 1.0, 0.0)


@inline
def _swap(a: Ptr[f64], b: Ptr[f64], count: i64) -> None:
    for i in range(count):
        a[i], b[i] = b[i], a[i]


@local
def divide_row(row: Ptr[f64], divisor: f64, count: i64) -> None:
    for j in range(count):
        row[j] /= divisor


@local
def subtract_rows(
    row: Unique[f64], weights: Ptr[f64], step: i64, x: Ptr[f64], x_row: i64, rows: i64, count: i64
) -> None:
    """Subtract a weighted sum of the rows of `x`, four at a time."""
    for _ in range(rows >> 2):
        a, b, c, d = weights[0], weights[step], weights[2 * step], weights[3 * step]
        for j in range(count):
            row[j] -= (a * x[j] + b * x[x_row + j]) + (c * x[2 * x_row + j] + d * x[3 * x_row + j])
        weights, x = weights + 4 * step, x + 4 * x_row
    for i in range(rows & 3):
        for j in range(count):
            row[j] -= weights[i * step] * x[i * x_row + j]


# fmt: off
@local
def subtract_product(
    ctx: Ptr[i64], m: i64, n: i64, k: i64, a: Ptr[f64], a_row: i64, a_col: i64,
    b: Ptr[f64], b_row: i64, b_col: i64, c: Ptr[f64], c_row: i64, c_col: i64,
) -> i64:
    """`c -= a @ b`, for an `a` with few rows."""
    if n == 0 or k == 0:
        return 0
    block = alloc(ctx, 8 * m * k)
    if is_null(block):
        return -1
    negated = cast(block, f64)
    for i in range(m):
        for p in range(k):
            negated[i * k + p] = -a[i * a_row + p * a_col]
    status = gemm(ctx, m, n, k, negated, k, 1, b, b_row, b_col, c, c_row, c_col, True)
    release(ctx, block)
    return status


@local
def _substitute_forward(
    ctx: Ptr[i64], a: Ptr[f64], a_row: i64, a_col: i64, x: Ptr[f64], x_row: i64, n: i64, k: i64,
    unit: boolean,
) -> i64:
    """Replace `k` columns of `x` with their solutions for the lower triangle of `a`."""
    for first in range(0, n, BLOCK):
        rows, block = minimum(BLOCK, n - first), x + first * x_row
        if subtract_product(
            ctx, rows, k, first, a + first * a_row, a_row, a_col, x, x_row, 1, block, x_row, 1
        ) != 0:
            return -1
        for i in range(rows):
            weights, row = a + ((first + i) * a_row + first * a_col), block + i * x_row
            subtract_rows(row, weights, a_col, block, x_row, i, k)
            if not unit:
                divide_row(row, weights[i * a_col], k)
    return 0


@local
def _substitute_piece(
    piece: i64, first: i64, last: i64, ctx: Ptr[i64], a: Ptr[f64], a_row: i64, a_col: i64,
    x: Ptr[f64], x_row: i64, n: i64, k: i64, unit: boolean, status: Ptr[i64],
) -> None:
    """`first` and `last` count cache lines of columns."""
    start, member = first * COLUMNS_A_LINE, crew_member(ctx, piece)
    columns = minimum(last * COLUMNS_A_LINE, k) - start
    block = alloc(member, 8 * n * columns)  # in `x`, the pieces' rows would share cache lines
    if is_null(block):
        status[0] = -1
        return
    own = cast(block, f64)
    for i in range(n):
        _copy(x + (i * x_row + start), own + i * columns, columns)
    if _substitute_forward(member, a, a_row, a_col, own, columns, n, columns, unit) != 0:
        status[0] = -1
    for i in range(n):
        _copy(own + i * columns, x + (i * x_row + start), columns)
    release(member, block)


@local
def _substitute(
    ctx: Ptr[i64], a: Ptr[f64], x: Ptr[f64], n: i64, k: i64,
    lower: boolean, unit: boolean, transposed: boolean,
) -> i64:
    """Replace the n by k matrix `x` with the solution for a triangle of `a`, or its transpose."""
    if k == 1:
        _substitute_vector(a, x, n, lower, unit, transposed)
        return 0
    a_row, a_col, x_row = select(transposed, 1, n), select(transposed, n, 1), k
    if lower == transposed:  # an upper triangle is a lower one, read from its last element
        a, a_row, a_col, x, x_row = a + (n * n - 1), -a_row, -a_col, x + (n - 1) * k, -k
    lines = quotient(k + COLUMNS_A_LINE - 1, COLUMNS_A_LINE)
    worth = i64(f64(n) * f64(n) * f64(k) * (0.5 / PRODUCTS_A_PIECE))
    pieces = minimum(minimum(threads(ctx), lines >> 1), worth)
    if pieces <= 1:
        return _substitute_forward(ctx, a, a_row, a_col, x, x_row, n, k, unit)
    status = stack(1, i64)
    status[0] = 0
    parallel(
        ctx, _substitute_piece, lines, pieces, ctx, a, a_row, a_col, x, x_row, n, k, unit, status
    )
    return status[0]
# fmt: on


@local
def _substitute_vector(
    a: Ptr[f64], x: Unique[f64], n: i64, lower: boolean, unit: boolean, transposed: boolean
) -> None:
    """Either way the loops run along the rows of `a`."""
    for step in range(n):
        i = select(lower != transposed, step, n - 1 - step)
        row, total = a + i * n, x[i]
        first, last = select(lower, 0, i + 1), select(lower, i, n)
        for j in range(first, select(transposed, first, last)):
            total = radd(total, -row[j] * x[j])
        x[i] = solution = total if unit else total / row[i]
        for j in range(first, select(transposed, last, first)):
            x[j] -= row[j] * solution


@inline
def is_singular(triangle: Ptr[f64], n: i64) -> boolean:
    has_zero = False
    for i in range(n):
        has_zero |= triangle[i * n + i] == 0.0
    return has_zero


@shared
def solve_triangular(
    ctx: Ptr[i64], a: Ptr[f64], b: Ptr[f64], x: Ptr[f64], count: i64, n: i64, k: i64, lower: i64
) -> i64:
    _copy(b, x, count * n * k)
    for item in range(count):
        triangle = a + item * n * n
        if is_singular(triangle, n):
            return 1
        if _substitute(ctx, triangle, x + item * n * k, n, k, lower != 0, False, False) != 0:
            return -1
    return 0


@inline
def context_for(ctx: Ptr[i64], n: i64) -> Ptr[i64]:
    """One with a single thread, unless the matrix is too large for one core's cache anyway."""
    return select((n < SMALLEST_SHARED) & (threads(ctx) > 1), crew_member(ctx, 0), ctx)


@local
def bandwidth(a: Ptr[f64], n: i64, lower: boolean) -> i64:
    """How many diagonals below, or above, hold all but zeros. A full matrix shows it at once."""
    width = select(n > BLOCK, 0, n)
    for step in range(n):
        i = select(lower, n - 1 - step, step)
        first, last = select(lower, 0, i + width + 1), select(lower, i - width, n)
        is_filled = False
        for j in range(first, last):
            is_filled |= a[i * n + j] != 0.0
        for j in range(first, select(is_filled, last, first)):
            width = maximum(width, select(a[i * n + j] != 0.0, select(lower, i - j, j - i), 0))
    is_finite = True  # else elimination spreads NaN beyond the band
    for k in range(select(width < n - 1, n * n, 0)):
        is_finite &= isfinite(a[k])
    return select(is_finite, width, n)


@local
def _factor_columns(a: Ptr[f64], pivots: Ptr[f64], n: i64, first: i64, last: i64, end: i64) -> None:
    """Eliminate within some columns down to row `end`, exchanging whole rows.

    A column of zeros stays as it is.
    """
    for k in range(first, last):
        best, largest = k, absolute(a[k * n + k])
        for i in range(k + 1, end):
            if absolute(a[i * n + k]) > largest:
                best, largest = i, absolute(a[i * n + k])
        pivots[k] = best
        if best != k:
            _swap(a + k * n, a + best * n, n)
        for i in range(k + 1, select(largest == 0.0, 0, end)):
            a[i * n + k] = ratio = a[i * n + k] / a[k * n + k]
            _subtract_multiple(a + (i * n + k + 1), ratio, a + (k * n + k + 1), last - k - 1)


@inline
def _subtract_multiple(row: Unique[f64], ratio: f64, other: Ptr[f64], count: i64) -> None:
    for j in range(count):
        row[j] -= ratio * other[j]


@local
def _factor(ctx: Ptr[i64], a: Ptr[f64], n: i64, below: i64, above: i64) -> i64:
    """Crout's order: a block of columns, and then the rows beside it.

    `above` is the bandwidth of U, which exchanges of rows have widened.
    """
    for first in range(0, n, BLOCK):
        last, start = minimum(first + BLOCK, n), maximum(first - above, 0)
        end, width = minimum(last + below, n), minimum(above, n - last)
        size, depth, corner = last - first, first - start, a + (first * n + first)
        left, top, beside = corner - depth, corner - depth * n, corner + size
        # Transposed, so that the operand with few rows comes first.
        if subtract_product(ctx, size, end - first, depth, top, 1, n, left, 1, n, corner, 1, n) < 0:
            return -1
        _factor_columns(a, a + n * n, n, first, last, end)
        if (
            subtract_product(ctx, size, width, depth, left, n, 1, top + size, n, 1, beside, n, 1)
            < 0
        ):
            return -1
        for i in range(1, select(last < n, size, 0)):
            subtract_rows(beside + i * n, corner + i * n, 1, beside, n, i, width)
    return 0


@inline
def has_cancelled(lu: Ptr[f64], n: i64) -> boolean:
    """Whether a pivot is so much smaller than its terms that the matrix may be singular."""
    found = False
    for i in range(1, n):
        terms = 0.0
        for j in range(n):
            if j < i and (n <= BLOCK or lu[i * n + j] != 0.0):  # which spares a walk down a column
                terms += absolute(lu[i * n + j] * lu[j * n + i])
        found |= absolute(lu[i * n + i]) < CANCELLATION * terms
    return found


@shared
def lu_factor(
    ctx: Ptr[i64], a: Ptr[f64], packed: Ptr[f64], count: i64, n: i64, columns: i64
) -> i64:
    """L below the diagonal and U from it, above a row of the rows that were exchanged."""
    for item in range(count * minimum(n, 1)):
        lu = packed + item * (n + 1) * n
        _copy(a + item * n * n, lu, n * n)
        below, above = bandwidth(lu, n, True), bandwidth(lu, n, False)
        if below == 0 or above == 0:  # a Cholesky factor, say
            for i in range(n):
                lu[n * n + i] = select(above == 0, LOWER, UPPER)
            continue
        if _factor(context_for(ctx, minimum(n, below + above)), lu, n, below, below + above) != 0:
            return -1
        if has_cancelled(lu, n) and factor_as_numpy(ctx, a + item * n * n, lu, n) != 0:
            return -1
    return 0


@local
def _exchange(x: Ptr[f64], pivots: Ptr[f64], n: i64, k: i64, undo: boolean) -> None:
    for step in range(n):
        i = select(undo, n - 1 - step, step)
        if i64(pivots[i]) != i:
            _swap(x + i * k, x + i64(pivots[i]) * k, k)


@shared
def lu_solve(
    ctx: Ptr[i64], packed: Ptr[f64], b: Ptr[f64], x: Ptr[f64], count: i64, n: i64, k: i64, flip: i64
) -> i64:
    """With `flip`, for the transpose of the matrix that was factorised."""
    _copy(b, x, count * n * k)
    status, transposed = 0, flip != 0
    for item in range(count * minimum(n, 1)):
        lu, rows = packed + item * (n + 1) * n, x + item * n * k
        pivots = lu + n * n
        if is_singular(lu, n):
            return 1
        if pivots[0] < 0.0:
            status |= _substitute(ctx, lu, rows, n, k, pivots[0] == LOWER, False, transposed)
            continue
        if not transposed:
            _exchange(rows, pivots, n, k, False)
        status |= _substitute(ctx, lu, rows, n, k, not transposed, not transposed, transposed)
        status |= _substitute(ctx, lu, rows, n, k, transposed, transposed, transposed)
        if transposed:
            _exchange(rows, pivots, n, k, True)
    return status


@inline
def lu_determinant(
    ctx: Ptr[i64], packed: Ptr[f64], result: Ptr[f64], count: i64, n: i64, wanted: i64
) -> i64:
    for item in range(count):
        lu, sign, logarithm = packed + item * (n + 1) * n, 1.0, 0.0
        for i in range(n):
            is_exchanged = lu[n * n + i] > f64(i)
            sign = select((lu[i * n + i] < 0.0) != is_exchanged, -sign, sign)
            logarithm += log(absolute(lu[i * n + i]))
        if is_singular(lu, n):
            sign, logarithm = 0.0, log(0.0)
        result[item] = select(
            wanted == VALUE, sign * exp(logarithm), select(wanted == SIGN, sign, logarithm)
        )
    return 0


@local
def _diagonalise(a: Ptr[f64], left: Ptr[f64], right: Ptr[f64], n: i64) -> None:
    """With complete pivoting. An exchange negates a row, which keeps the determinant."""
    for k in range(n - 1):
        row, column, largest = k, k, 0.0
        for i in range(k, n):
            for j in range(k, n):
                if absolute(a[i * n + j]) > largest:
                    row, column, largest = i, j, absolute(a[i * n + j])
        for j in range(select(row != k, n, 0)):
            a[k * n + j], a[row * n + j] = a[row * n + j], -a[k * n + j]
            left[k * n + j], left[row * n + j] = left[row * n + j], -left[k * n + j]
        for j in range(select(column != k, n, 0)):
            a[j * n + k], a[j * n + column] = a[j * n + column], -a[j * n + k]
            right[k * n + j], right[column * n + j] = right[column * n + j], -right[k * n + j]
        pivot = a + (k * n + k)
        for i in range(1, select(pivot[0] == 0.0, 0, n - k)):
            _subtract_multiple(right + (k + i) * n, pivot[i] / pivot[0], right + k * n, n)
            _subtract_multiple(left + (k + i) * n, pivot[i * n] / pivot[0], left + k * n, n)
            _subtract_multiple(pivot + (i * n + 1), pivot[i * n] / pivot[0], pivot + 1, n - k - 1)


@shared
def diagonalised(
    ctx: Ptr[i64], a: Ptr[f64], packed: Ptr[f64], count: i64, n: i64, balanced: i64
) -> i64:
    """L, a row d, and R, such that L a R' is diag(d), and det(L) det(R) is one."""
    block = alloc(ctx, 8 * (n + 1) * n)
    if is_null(block):
        return -1
    work, status = cast(block, f64), 0
    for item in range(count * minimum(n, 1)):
        matrix, left = a + item * n * n, packed + item * (2 * n + 1) * n
        row, right = left + n * n, left + (n + 1) * n
        set_identity(right, n)
        if balanced == 0 and n > BLOCK:  # the inverse is much quicker to find, where it will do
            status = minimum(status, lu_factor(ctx, matrix, work, 1, n, n))
            lu_determinant(ctx, work, row, 1, n, VALUE)
            if status == 0 and absolute(row[0]) > 1e-150 and absolute(row[0]) < 1e150:
                status = lu_solve(ctx, work, right, left, 1, n, n, 0)
                right[0] = row[0]
                for i in range(1, n):
                    row[i] = 1.0
                continue
        set_identity(left, n)
        _copy(matrix, work, n * n)
        _diagonalise(work, left, right, n)
        for i in range(n):
            row[i] = work[i * n + i]
    release(ctx, block)
    return status
