"""Matrix products with arbitrary strides."""

from ..compiler.functions import inline, shared
from ..compiler.types import Ptr, Real, boolean, i64


# fmt: off
@inline
def gemm(
    ctx: Ptr[i64], m: i64, n: i64, k: i64,
    a: Ptr[Real], a_row: i64, a_col: i64,
    b: Ptr[Real], b_row: i64, b_col: i64,
    c: Ptr[Real], c_row: i64, c_col: i64, accumulate: boolean,
) -> i64:
    return gemm_batched(
        ctx, 1, 0, 0, 0, m, n, k, a, a_row, a_col, b, b_row, b_col, c, c_row, c_col, accumulate
    )


@shared
def gemm_batched(
    ctx: Ptr[i64], count: i64, a_step: i64, b_step: i64, c_step: i64, m: i64, n: i64, k: i64,
    a: Ptr[Real], a_row: i64, a_col: i64,
    b: Ptr[Real], b_row: i64, b_col: i64,
    c: Ptr[Real], c_row: i64, c_col: i64, accumulate: boolean,
) -> i64:
    for item in range(count):
        for i in range(m):
            for j in range(n):
                at = item * c_step + i * c_row + j * c_col
                total = c[at] if accumulate else Real(0)
                for p in range(k):
                    left = a[item * a_step + i * a_row + p * a_col]
                    total += left * b[item * b_step + p * b_row + j * b_col]
                c[at] = total
    return 0
# fmt: on
