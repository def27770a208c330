"""Mends a matrix product in which the zeros of the left operand must win over inf and NaN."""

from ..compiler.functions import local, shared
from ..compiler.types import Ptr, Real, boolean, i64
from ..prelude.pointers import cast, is_null
from ..prelude.scalars import isfinite, select
from .gemm import ITEM_BYTES, gemm
from .memory import alloc, release


@local
def _is_finite(x: Ptr[Real], rows: i64, columns: i64, row: i64, col: i64) -> boolean:
    if row == 1:
        rows, columns, row, col = columns, rows, col, row
    count = 0
    for i in range(rows):
        for j in range(columns):
            count += i64(isfinite(x[i * row + j * col]))
    return count == rows * columns


# fmt: off
@shared
def mask_gemm(
    ctx: Ptr[i64], count: i64, a_step: i64, b_step: i64, c_step: i64, m: i64, n: i64, k: i64,
    a: Ptr[Real], a_row: i64, a_col: i64,
    b: Ptr[Real], b_row: i64, b_col: i64,
    c: Ptr[Real], c_row: i64, c_col: i64,
) -> i64:
    """`c` holds the plain product. Returns 0, or -1 if there is no memory to work in."""
    for _ in range(select(m > 0, count, 0)):
        # An element of `b` that is not finite spoils a whole column, so one row tells.
        if not _is_finite(c, 1, n, 0, c_col) and not _is_finite(b, k, n, b_row, b_col):
            block = alloc(ctx, k * n * ITEM_BYTES)
            if is_null(block):
                return -1
            clean = cast(block, Real)
            for p in range(k):
                for j in range(n):
                    x = b[p * b_row + j * b_col]
                    clean[p * n + j] = select(isfinite(x), x, Real(0))
            if gemm(ctx, m, n, k, a, a_row, a_col, clean, n, 1, c, c_row, c_col, False) < 0:
                return -1
            release(ctx, block)
            for p in range(k):
                for i in range(select(_is_finite(b + p * b_row, 1, n, 0, b_col), 0, m)):
                    weight = a[i * a_row + p * a_col]
                    for j in range(select(weight == Real(0), 0, n)):
                        x = b[p * b_row + j * b_col]
                        c[i * c_row + j * c_col] += select(isfinite(x), Real(0), weight * x)
        a, b, c = a + a_step, b + b_step, c + c_step
    return 0
# fmt: on
