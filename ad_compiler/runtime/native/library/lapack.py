"""The LAPACK in SciPy, which wants columns contiguous and every argument behind a pointer."""

from ..compiler.functions import External, cold, local
from ..compiler.types import Ptr, f64, i32, i64, u8
from ..prelude.pointers import cast, is_null, stack
from ..prelude.scalars import minimum, select
from .memory import alloc, release

LOWER = ord("L")


def _lapack(name: str, arguments: int) -> External:
    return External(f"scipy:cython_lapack:d{name}", None, *[Ptr[u8]] * arguments)


getrf, potrf = _lapack("getrf", 6), _lapack("potrf", 5)
geqrf, orgqr = _lapack("geqrf", 8), _lapack("orgqr", 9)
syevd, gesdd, gelsd = _lapack("syevd", 11), _lapack("gesdd", 14), _lapack("gelsd", 14)


@local
def transpose(source: Ptr[f64], target: Ptr[f64], rows: i64, columns: i64) -> None:
    for first in range(0, rows, 16):  # in strips, whose cache lines last until they are used up
        for j in range(columns):
            for i in range(first, minimum(first + 16, rows)):
                target[j * rows + i] = source[i * columns + j]


@cold
def factor_as_numpy(ctx: Ptr[i64], a: Ptr[f64], lu: Ptr[f64], n: i64) -> i64:
    """`lu_factor` of one matrix. The order of rounding decides whether a pivot is exactly zero."""
    block, sizes = alloc(ctx, 8 * (n + 1) * n), stack(2, i32)
    if is_null(block):
        return -1
    columns, sizes[0] = cast(block, f64), n
    pivots = cast(columns + n * n, i32)
    transpose(a, columns, n, n)
    getrf(sizes, sizes, columns, sizes, pivots, sizes + 1)
    transpose(columns, lu, n, n)
    for i in range(n):
        lu[n * n + i] = pivots[i] - 1
    release(ctx, block)
    return 0


@cold
def cholesky_as_numpy(ctx: Ptr[i64], a: Ptr[f64], factor: Ptr[f64], n: i64) -> i64:
    """`cholesky` of one matrix that is definite by no more than rounding, if at all."""
    block, mode, sizes = alloc(ctx, 8 * n * n), stack(1, u8), stack(2, i32)
    if is_null(block):
        return -1
    columns, mode[0], sizes[0] = cast(block, f64), LOWER, n
    transpose(a, columns, n, n)
    potrf(mode, sizes, columns, sizes, sizes + 1)
    for i in range(n):
        for j in range(n):
            factor[i * n + j] = select(j <= i, columns[j * n + i], 0.0)
    release(ctx, block)
    return sizes[1]
