"""Solving and factorising `count` row-major float64 matrices. A positive result reports a failure.

Small systems take plain loops. Large ones, and decompositions whose signs have to be NumPy's, go to
the LAPACK in SciPy, which wants columns contiguous and every argument behind a pointer.
"""

from ..compiler.functions import External, inline, local, shared
from ..compiler.types import Ptr, boolean, f64, i32, i64, u8
from ..prelude.pointers import cast, is_null, stack
from ..prelude.scalars import absolute, isfinite, maximum, minimum, select, sqrt
from .elementary import exp, log
from .gemm import gemm
from .memory import alloc, release

SMALL = 32
WORD = 8  # bytes: room for an element of any type
BLOCK = 64  # columns of workspace, so that LAPACK can use its blocked algorithms
LOWER, UPPER, RIGHT, PLAIN, UNIT, VECTORS, SOME = b"LURNUVS"


def _fortran(module: str, name: str, arguments: int) -> External:
    return External(f"scipy:cython_{module}:d{name}", None, *[Ptr[u8]] * arguments)


trsm = _fortran("blas", "trsm", 11)
getrf, potrf = _fortran("lapack", "getrf", 6), _fortran("lapack", "potrf", 5)
geqrf, orgqr = _fortran("lapack", "geqrf", 8), _fortran("lapack", "orgqr", 9)
syevd, gesdd = _fortran("lapack", "syevd", 11), _fortran("lapack", "gesdd", 14)


@local
def _copy(source: Ptr[f64], target: Ptr[f64], count: i64) -> None:
    for i in range(count):
        target[i] = source[i]


@local
def _transpose(source: Ptr[f64], target: Ptr[f64], rows: i64, columns: i64) -> None:
    for first in range(0, rows, 16):  # in strips, whose cache lines last until they are used up
        for j in range(columns):
            for i in range(first, minimum(first + 16, rows)):
                target[j * rows + i] = source[i * columns + j]


@inline
def _swap(a: Ptr[f64], b: Ptr[f64], count: i64) -> None:
    for i in range(count):
        a[i], b[i] = b[i], a[i]


@inline
def _factor_workspace(ctx: Ptr[i64], n: i64) -> Ptr[u8]:
    return alloc(ctx, WORD * (2 * n + 1) * n)


@inline
def _pivots(lu: Ptr[f64], n: i64) -> Ptr[i32]:
    return cast(lu + 2 * n * n, i32)


@local
def _factor(a: Ptr[f64], lu: Ptr[f64], n: i64) -> boolean:
    """LU with row exchanges, which count from one as LAPACK's do. False if `a` is singular."""
    pivots = _pivots(lu, n)
    if n > SMALL:
        size, info, columns = stack(1, i32), stack(1, i32), lu + n * n
        size[0] = n
        _transpose(a, columns, n, n)
        getrf(size, size, columns, size, pivots, info)
        _transpose(columns, lu, n, n)
        return info[0] == 0
    _copy(a, lu, n * n)
    for k in range(n):
        best = k
        for i in range(k + 1, n):
            best = select(absolute(lu[i * n + k]) > absolute(lu[best * n + k]), i, best)
        pivots[k] = best + 1
        if best != k:
            _swap(lu + k * n, lu + best * n, n)
        if lu[k * n + k] == 0.0:
            return False
        for i in range(k + 1, n):
            ratio = lu[i * n + k] / lu[k * n + k]
            lu[i * n + k] = ratio
            for j in range(k + 1, n):
                lu[i * n + j] -= ratio * lu[k * n + j]
    return True


@local
def _substitute(a: Ptr[f64], x: Ptr[f64], n: i64, k: i64, lower: boolean, unit: boolean) -> None:
    """Replace the n by k matrix `x` with the solution for one triangle of `a`."""
    if n > SMALL and k > 1:
        # BLAS sees the transposed equation, with the unknown on the left.
        modes, sizes, one = stack(4, u8), stack(2, i32), stack(1, f64)
        modes[0], modes[1] = RIGHT, select(lower, UPPER, LOWER)
        modes[2], modes[3] = PLAIN, select(unit, UNIT, PLAIN)
        sizes[0], sizes[1], one[0] = k, n, 1
        trsm(modes, modes + 1, modes + 2, modes + 3, sizes, sizes + 1, one, a, sizes + 1, x, sizes)
        return
    for step in range(n):
        i = select(lower, step, n - 1 - step)
        first = select(lower, 0, i + 1)
        for column in range(k):
            total = x[i * k + column]
            for j in range(first, first + step):
                total -= a[i * n + j] * x[j * k + column]
            x[i * k + column] = total if unit else total / a[i * n + i]


@local
def _is_triangular(a: Ptr[f64], n: i64, lower: boolean) -> boolean:
    """With no zero on the diagonal. Most other matrices show it in their first row or two."""
    for i in range(n):
        if a[i * n + i] == 0.0:
            return False
        for j in range(select(lower, i + 1, 0), select(lower, n, i)):
            if a[i * n + j] != 0.0:
                return False
    return True


@local
def _solve_in_place(ctx: Ptr[i64], a: Ptr[f64], x: Ptr[f64], count: i64, n: i64, k: i64) -> i64:
    block = _factor_workspace(ctx, n)
    if is_null(block):
        return -1
    lu, status = cast(block, f64), 0
    for item in range(count):
        matrix, rows = a + item * n * n, x + item * n * k
        is_lower = n > SMALL and _is_triangular(matrix, n, True)
        if is_lower or (n > SMALL and _is_triangular(matrix, n, False)):  # a Cholesky factor, say
            _substitute(matrix, rows, n, k, is_lower, False)
            continue
        if not _factor(matrix, lu, n):
            status = 1
            break
        for i in range(n):
            _swap(rows + i * k, rows + (_pivots(lu, n)[i] - 1) * k, k)
        _substitute(lu, rows, n, k, True, True)
        _substitute(lu, rows, n, k, False, False)
    release(ctx, block)
    return status


@shared
def solve(ctx: Ptr[i64], a: Ptr[f64], b: Ptr[f64], x: Ptr[f64], count: i64, n: i64, k: i64) -> i64:
    _copy(b, x, count * n * k)
    return _solve_in_place(ctx, a, x, count, n, k)


@shared
def inv(ctx: Ptr[i64], a: Ptr[f64], x: Ptr[f64], count: i64, n: i64, columns: i64) -> i64:
    for item in range(count):
        for i in range(n):
            for j in range(n):
                x[(item * n + i) * n + j] = i == j
    return _solve_in_place(ctx, a, x, count, n, n)


@shared
def solve_triangular(
    ctx: Ptr[i64], a: Ptr[f64], b: Ptr[f64], x: Ptr[f64], count: i64, n: i64, k: i64, lower: i64
) -> i64:
    _copy(b, x, count * n * k)
    for item in range(count):
        triangle = a + item * n * n
        for i in range(n):
            if triangle[i * n + i] == 0.0:
                return 1
        _substitute(triangle, x + item * n * k, n, k, lower != 0, False)
    return 0


# What `_determinants` gives.
VALUE, SIGN, LOGARITHM = range(3)


@local
def _determinants(
    ctx: Ptr[i64], a: Ptr[f64], result: Ptr[f64], count: i64, n: i64, wanted: i64
) -> i64:
    block = _factor_workspace(ctx, n)
    if is_null(block):
        return -1
    lu = cast(block, f64)
    for item in range(count):
        sign, logarithm = 0.0, log(0.0)
        if _factor(a + item * n * n, lu, n):
            sign, logarithm = 1.0, 0.0
            for i in range(n):
                pivot = lu[i * n + i]
                sign = select((pivot < 0.0) != (_pivots(lu, n)[i] != i + 1), -sign, sign)
                logarithm += log(absolute(pivot))
        result[item] = select(
            wanted == VALUE, sign * exp(logarithm), select(wanted == SIGN, sign, logarithm)
        )
    release(ctx, block)
    return 0


@shared
def det(ctx: Ptr[i64], a: Ptr[f64], result: Ptr[f64], count: i64, n: i64, columns: i64) -> i64:
    return _determinants(ctx, a, result, count, n, VALUE)


@shared
def detsign(ctx: Ptr[i64], a: Ptr[f64], result: Ptr[f64], count: i64, n: i64, columns: i64) -> i64:
    return _determinants(ctx, a, result, count, n, SIGN)


@shared
def logabsdet(
    ctx: Ptr[i64], a: Ptr[f64], result: Ptr[f64], count: i64, n: i64, columns: i64
) -> i64:
    return _determinants(ctx, a, result, count, n, LOGARITHM)


@local
def _cholesky_in_place(a: Ptr[f64], n: i64) -> boolean:
    if n > SMALL:
        triangle, size, info = stack(1, u8), stack(1, i32), stack(1, i32)
        triangle[0], size[0] = UPPER, n
        potrf(triangle, size, a, size, info)
        return info[0] == 0
    for i in range(n):
        for j in range(i + 1):
            total = a[i * n + j]
            for k in range(j):
                total -= a[i * n + k] * a[j * n + k]
            if j == i and total <= 0.0:
                return False
            a[i * n + j] = sqrt(total) if j == i else total / a[j * n + j]
    return True


@shared
def cholesky(ctx: Ptr[i64], a: Ptr[f64], result: Ptr[f64], count: i64, n: i64, columns: i64) -> i64:
    for item in range(count):
        for i in range(n):
            row = (item * n + i) * n
            for j in range(n):
                result[row + j] = select(j <= i, a[row + j], 0.0)
        if not _cholesky_in_place(result + item * n * n, n):
            return 1
    return 0


@shared
def eigh(
    ctx: Ptr[i64], a: Ptr[f64], packed: Ptr[f64], count: i64, n: i64, columns: i64, lower: i64
) -> i64:
    modes, sizes, info = stack(2, u8), stack(3, i32), stack(1, i32)
    reals, integers = 2 * n * n + (6 + BLOCK) * n + 1, 5 * n + 3
    modes[0], modes[1] = VECTORS, select(lower != 0, LOWER, UPPER)
    sizes[0], sizes[1], sizes[2], info[0] = n, reals, integers, 0
    block = alloc(ctx, WORD * (n * n + reals + integers))
    if is_null(block):
        return -1
    vectors = cast(block, f64)
    work = vectors + n * n
    for item in range(count * minimum(n, 1)):
        values = packed + item * (n + 1) * n
        _transpose(a + item * n * n, vectors, n, n)
        # fmt: off
        syevd(
            modes, modes + 1, sizes, vectors, sizes, values,
            work, sizes + 1, work + reals, sizes + 2, info,
        )
        # fmt: on
        if info[0] != 0:
            break
        _transpose(vectors, values + n, n, n)
    release(ctx, block)
    return absolute(info[0])


@shared
def svd(ctx: Ptr[i64], a: Ptr[f64], packed: Ptr[f64], count: i64, m: i64, n: i64) -> i64:
    for i in range(count * m * n):
        if not isfinite(a[i]):  # LAPACK may never return
            return 1
    k, mode, sizes, info = minimum(m, n), stack(1, u8), stack(4, i32), stack(1, i32)
    reals = 4 * k * k + 7 * k + BLOCK * (maximum(m, n) + 2 * k)
    mode[0], sizes[0], sizes[1], sizes[2], sizes[3], info[0] = SOME, m, n, k, reals, 0
    block = alloc(ctx, WORD * (m * n + m * k + reals + 8 * k))
    if is_null(block):
        return -1
    columns = cast(block, f64)
    u = columns + m * n
    work = u + m * k
    for item in range(count * minimum(k, 1)):
        values = packed + (item * (m + 1 + n) + m) * k
        _transpose(a + item * m * n, columns, m, n)
        # fmt: off
        gesdd(
            mode, sizes, sizes + 1, columns, sizes, values, u, sizes, values + k, sizes + 2,
            work, sizes + 3, work + reals, info,
        )
        # fmt: on
        if info[0] != 0:
            break
        _transpose(u, values - m * k, k, m)
    release(ctx, block)
    return absolute(info[0])


@shared
def pinv(
    ctx: Ptr[i64], a: Ptr[f64], cutoffs: Ptr[f64], x: Ptr[f64], count: i64, m: i64, n: i64
) -> i64:
    k = minimum(m, n)
    block = alloc(ctx, WORD * (m + 1 + n) * k)
    if is_null(block):
        return -1
    u, status = cast(block, f64), 0
    values = u + m * k
    v = values + k
    for item in range(count):
        status = svd(ctx, a + item * m * n, u, 1, m, n)
        if status != 0:
            break
        for i in range(n):
            for j in range(k):
                counts = values[j] > cutoffs[item] * values[0]
                v[i * k + j] = select(counts, v[i * k + j] / values[j], 0.0)
        status = gemm(ctx, n, m, k, v, k, 1, u, 1, k, x + item * n * m, m, 1, False)
        if status != 0:
            break
    release(ctx, block)
    return status


@shared
def qr(ctx: Ptr[i64], a: Ptr[f64], packed: Ptr[f64], count: i64, m: i64, n: i64) -> i64:
    sizes, info = stack(3, i32), stack(1, i32)
    sizes[0], sizes[1], sizes[2] = m, n, BLOCK * n
    block = alloc(ctx, WORD * (m + 1 + BLOCK) * n)
    if is_null(block):
        return -1
    columns = cast(block, f64)
    scales = columns + m * n
    for item in range(count * minimum(n, 1)):
        q = packed + item * (m + n) * n
        _transpose(a + item * m * n, columns, m, n)
        geqrf(sizes, sizes + 1, columns, sizes, scales, scales + n, sizes + 2, info)
        for i in range(n):
            for j in range(n):
                q[(m + i) * n + j] = select(i <= j, columns[j * m + i], 0.0)
        orgqr(sizes, sizes + 1, sizes + 1, columns, sizes, scales, scales + n, sizes + 2, info)
        _transpose(columns, q, n, m)
    release(ctx, block)
    return 0
