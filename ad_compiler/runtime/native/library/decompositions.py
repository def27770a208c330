"""Decompositions of `count` row-major float64 matrices. A positive result reports a failure.

Their signs have to be NumPy's, so they go to the LAPACK in SciPy, which wants columns contiguous
and every argument behind a pointer. A size beyond its 32-bit integers counts as a lack of memory.
"""

from ..compiler.functions import External, local, shared
from ..compiler.types import Ptr, f64, i32, i64, u8
from ..prelude.pointers import cast, is_null, stack
from ..prelude.scalars import absolute, isfinite, maximum, minimum, select
from .gemm import gemm
from .memory import alloc, release

WORD = 8  # bytes: room for an element of any type
BLOCK = 64  # columns of workspace, so that LAPACK can use its blocked algorithms
LARGEST_SIZE = 2**31 - 1
LOWER, UPPER, VECTORS, SOME = b"LUVS"


def _lapack(name: str, arguments: int) -> External:
    return External(f"scipy:cython_lapack:d{name}", None, *[Ptr[u8]] * arguments)


geqrf, orgqr = _lapack("geqrf", 8), _lapack("orgqr", 9)
syevd, gesdd = _lapack("syevd", 11), _lapack("gesdd", 14)


@local
def _transpose(source: Ptr[f64], target: Ptr[f64], rows: i64, columns: i64) -> None:
    for first in range(0, rows, 16):  # in strips, whose cache lines last until they are used up
        for j in range(columns):
            for i in range(first, minimum(first + 16, rows)):
                target[j * rows + i] = source[i * columns + j]


@shared
def eigh(
    ctx: Ptr[i64], a: Ptr[f64], packed: Ptr[f64], count: i64, n: i64, columns: i64, lower: i64
) -> i64:
    modes, sizes, info = stack(2, u8), stack(3, i32), stack(1, i32)
    reals, integers = 2 * n * n + (6 + BLOCK) * n + 1, 5 * n + 3
    modes[0], modes[1] = VECTORS, select(lower != 0, LOWER, UPPER)
    sizes[0], sizes[1], sizes[2], info[0] = n, reals, integers, 0
    block = alloc(ctx, select(reals > LARGEST_SIZE, -1, WORD * (n * n + reals + integers)))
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
    reals = 4 * k * k + 7 * k + BLOCK * (minimum(maximum(m, n), 4 * k) + 2 * k)
    mode[0], sizes[0], sizes[1], sizes[2], sizes[3], info[0] = SOME, m, n, k, reals, 0
    fits = maximum(maximum(m, n), reals) <= LARGEST_SIZE
    block = alloc(ctx, select(fits, WORD * (m * n + m * k + reals + 8 * k), -1))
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
    block = alloc(ctx, select(m > LARGEST_SIZE, -1, WORD * (m + 1 + BLOCK) * n))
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
