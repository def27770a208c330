"""Decompositions of `count` row-major float64 matrices. A positive result reports a failure.

Their signs have to be NumPy's, so they go to LAPACK. A size beyond its 32-bit integers counts as a
lack of memory.
"""

from math import nan

from ..compiler.functions import local, shared
from ..compiler.types import Ptr, boolean, f64, i32, i64, u8
from ..prelude.pointers import cast, is_null, stack
from ..prelude.scalars import absolute, isfinite, maximum, minimum, select
from .elimination import set_identity
from .gemm import gemm
from .lapack import gelsd, geqrf, gesdd, orgqr, syevd, transpose
from .memory import alloc, release

WORD = 8  # bytes: room for an element of any type
BLOCK = 64  # columns of workspace, so that LAPACK can use its blocked algorithms
LARGEST_SIZE = 2**31 - 1
LOWER, UPPER, VECTORS = b"LUV"
ALL, SOME, NONE = b"ASN"  # which vectors


@local
def _fill(target: Ptr[f64], value: f64, count: i64) -> None:
    for i in range(count):
        target[i] = value


@local
def _is_finite(a: Ptr[f64], count: i64) -> boolean:
    """If not, LAPACK's singular value decomposition may never return."""
    result = True
    for i in range(count):
        result &= isfinite(a[i])
    return result


# fmt: off
@shared
def eigh(
    ctx: Ptr[i64], a: Ptr[f64], packed: Ptr[f64], count: i64, n: i64, columns: i64, lower: i64,
    only_values: i64,
) -> i64:
    modes, sizes, info = stack(2, u8), stack(3, i32), stack(1, i32)
    reals, integers = 2 * n * n + (6 + BLOCK) * n + 1, 5 * n + 3
    modes[1] = select(lower != 0, LOWER, UPPER)
    sizes[0], sizes[1], sizes[2], info[0] = n, reals, integers, 0
    block = alloc(ctx, select(reals > LARGEST_SIZE, -1, WORD * (n * n + reals + integers)))
    if is_null(block):
        return -1
    vectors = cast(block, f64)
    work = vectors + n * n
    for item in range(count * minimum(n, 1)):
        values = packed + item * (n + 1) * n
        transpose(a + item * n * n, vectors, n, n)
        # Without the vectors, LAPACK reports NaN in another way.
        modes[0] = select(only_values != 0 and not _is_finite(vectors, n * n), NONE, VECTORS)
        syevd(
            modes, modes + 1, sizes, vectors, sizes, values,
            work, sizes + 1, work + reals, sizes + 2, info,
        )
        if info[0] != 0:
            break
        transpose(vectors, values + n, n, n)
        _fill(values + n, nan, select(modes[0] == NONE, n * n, 0))
    release(ctx, block)
    return absolute(info[0])


@local
def _svd(
    ctx: Ptr[i64], a: Ptr[f64], u: Ptr[f64], values: Ptr[f64], v: Ptr[f64], m: i64, n: i64, job: i64
) -> i64:
    """Of one matrix. After a failure the results are NaN."""
    k, mode, sizes, info = minimum(m, n), stack(1, u8), stack(4, i32), stack(1, i32)
    width = select(job == ALL, m, select(job == SOME, k, 0))
    height = select(job == ALL, n, width)
    reals = 4 * k * minimum(k, width) + 7 * k + BLOCK * (minimum(maximum(m, n), 4 * k) + 2 * k)
    reals += select(job == ALL, maximum(m, n), 0)
    mode[0], sizes[0], sizes[1], sizes[2], sizes[3] = job, m, n, maximum(height, 1), reals
    fits = maximum(maximum(m, n), reals) <= LARGEST_SIZE
    block = alloc(ctx, select(fits, WORD * (m * n + m * width + reals + 8 * k), -1))
    if is_null(block):
        return -1
    columns, info[0] = cast(block, f64), 1
    left = columns + m * n
    work = left + m * width
    if k == 0:
        info[0] = 0
        set_identity(left, width)
        set_identity(v, height)
    elif _is_finite(a, m * n):
        transpose(a, columns, m, n)
        gesdd(
            mode, sizes, sizes + 1, columns, sizes, values, left, sizes, v, sizes + 2,
            work, sizes + 3, work + reals, info,
        )
    if info[0] != 0:
        _fill(left, nan, m * width)
        _fill(values, nan, k)
        _fill(v, nan, n * height)
    transpose(left, u, width, m)
    release(ctx, block)
    return absolute(info[0])
# fmt: on


@shared
def svd(ctx: Ptr[i64], a: Ptr[f64], packed: Ptr[f64], count: i64, m: i64, n: i64) -> i64:
    k = minimum(m, n)
    for item in range(count):
        u = packed + item * (m + 1 + n) * k
        if _svd(ctx, a + item * m * n, u, u + m * k, u + (m + 1) * k, m, n, SOME) < 0:
            return -1
    return 0


@shared
def svdvals(ctx: Ptr[i64], a: Ptr[f64], values: Ptr[f64], count: i64, m: i64, n: i64) -> i64:
    for item in range(count):
        if _svd(ctx, a + item * m * n, a, values + item * minimum(m, n), a, m, n, NONE) < 0:
            return -1
    return 0


@shared
def singular_basis(ctx: Ptr[i64], a: Ptr[f64], basis: Ptr[f64], count: i64, m: i64, n: i64) -> i64:
    k, side = minimum(m, n), maximum(m, n)
    block = alloc(ctx, WORD * (k + 1) * k)
    if is_null(block):
        return -1
    values, status = cast(block, f64), 0
    for item in range(count):
        wanted, other = basis + item * side * side, values + k
        u, v = select(m > n, wanted, other), select(m > n, other, wanted)
        status = minimum(status, _svd(ctx, a + item * m * n, u, values, v, m, n, ALL))
    release(ctx, block)
    return status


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
        status = _svd(ctx, a + item * m * n, u, values, v, m, n, SOME)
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


# fmt: off
@shared
def lstsq(
    ctx: Ptr[i64], a: Ptr[f64], b: Ptr[f64], cutoff: Ptr[f64], x: Ptr[f64], m: i64, n: i64, k: i64
) -> i64:
    """After a failure the solution is NaN."""
    side, is_finite = maximum(m, n), _is_finite(a, m * n)
    _fill(x, select(is_finite, 0.0, nan), n * k)
    if m * n * k == 0 or not is_finite:
        return 0
    if maximum(side, k) > LARGEST_SIZE:
        return -1
    sizes, wanted, found = stack(5, i32), stack(1, f64), stack(3, i32)
    rank, integers, info = found, found + 1, found + 2
    sizes[0], sizes[1], sizes[2], sizes[3], sizes[4] = m, n, k, side, -1
    gelsd(  # only asks how much workspace is best
        sizes, sizes + 1, sizes + 2, a, sizes, b, sizes + 3, x, cutoff, rank,
        wanted, sizes + 4, integers, info,
    )
    sizes[4] = reals = i64(wanted[0])
    words = m * n + side * (k + 1) + reals + integers[0]
    block = alloc(ctx, select((reals > 0) & (reals <= LARGEST_SIZE), WORD * words, -1))
    if is_null(block):
        return -1
    columns = cast(block, f64)
    right = columns + m * n
    work = right + side * (k + 1)
    transpose(a, columns, m, n)
    for j in range(k):
        for i in range(side):
            right[j * side + i] = b[i * k + j] if i < m else 0.0
    gelsd(
        sizes, sizes + 1, sizes + 2, columns, sizes, right, sizes + 3, right + side * k, cutoff,
        rank, work, sizes + 4, work + reals, info,
    )
    for i in range(n):
        for j in range(k):
            x[i * k + j] = select(info[0] == 0, right[j * side + i], nan)
    release(ctx, block)
    return 0


@local
def _qr(
    ctx: Ptr[i64], a: Ptr[f64], result: Ptr[f64], count: i64, m: i64, n: i64, width: i64, rows: i64
) -> i64:
    """So many columns of Q, above so many rows of R."""
    sizes, info = stack(4, i32), stack(1, i32)
    sizes[0], sizes[1], sizes[2], sizes[3] = m, n, width, BLOCK * width
    block = alloc(ctx, select(m > LARGEST_SIZE, -1, WORD * (m + 1 + BLOCK) * width))
    if is_null(block):
        return -1
    columns = cast(block, f64)
    scales = columns + m * width
    for item in range(count * minimum(width, 1)):
        q = result + item * (m + rows) * width
        transpose(a + item * m * n, columns, m, n)
        geqrf(sizes, sizes + 1, columns, sizes, scales, scales + n, sizes + 3, info)
        for i in range(rows):
            for j in range(n):
                q[(m + i) * n + j] = select(i <= j, columns[j * m + i], 0.0)
        orgqr(sizes, sizes + 2, sizes + 1, columns, sizes, scales, scales + n, sizes + 3, info)
        transpose(columns, q, width, m)
    release(ctx, block)
    return 0
# fmt: on


@shared
def qr(ctx: Ptr[i64], a: Ptr[f64], packed: Ptr[f64], count: i64, m: i64, n: i64) -> i64:
    return _qr(ctx, a, packed, count, m, n, n, n)


@shared
def complete_q(ctx: Ptr[i64], a: Ptr[f64], q: Ptr[f64], count: i64, m: i64, n: i64) -> i64:
    return _qr(ctx, a, q, count, m, n, m, 0)
