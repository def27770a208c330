"""`elimination.py` for matrices whose few rows are known when compiling.

Inlined with constant sizes, these loops unroll, and the matrices stay in registers. So rows are
exchanged by selecting, never by an index that depends on the data.
"""

from ..compiler.functions import inline
from ..compiler.types import Ptr, boolean, f64, i64
from ..prelude.pointers import stack
from ..prelude.scalars import absolute, likely, select, sqrt
from .elimination import CANCELLATION, has_cancelled, is_singular
from .lapack import cholesky_as_numpy, factor_as_numpy

ROOM = 42  # for the factors of the largest of these matrices, which has six rows


@inline
def _move(source: Ptr[f64], target: Ptr[f64], count: i64) -> None:
    for i in range(count):
        target[i] = source[i]


@inline
def _exchange_if(condition: boolean, a: Ptr[f64], b: Ptr[f64], count: i64) -> None:
    for j in range(count):
        a[j], b[j] = select(condition, b[j], a[j]), select(condition, a[j], b[j])


@inline
def _substitute(
    a: Ptr[f64], x: Ptr[f64], n: i64, k: i64, lower: boolean, unit: boolean, transposed: boolean
) -> None:
    for step in range(n):
        i = select(lower != transposed, step, n - 1 - step)
        for earlier in range(n):
            j = select(lower != transposed, earlier, n - 1 - earlier)
            for column in range(select(earlier < step, k, 0)):
                weight = a[select(transposed, j * n + i, i * n + j)]
                x[i * k + column] -= weight * x[j * k + column]
        for column in range(select(unit, 0, k)):
            x[i * k + column] /= a[i * n + i]


@inline
def tiny_solve_triangular(
    ctx: Ptr[i64], a: Ptr[f64], b: Ptr[f64], x: Ptr[f64], count: i64, n: i64, k: i64, lower: i64
) -> i64:
    for item in range(count):
        if is_singular(a + item * n * n, n):
            return 1
        for i in range(n * k):
            x[item * n * k + i] = b[item * n * k + i]
        _substitute(a + item * n * n, x + item * n * k, n, k, lower != 0, False, False)
    return 0


@inline
def tiny_lu_factor(
    ctx: Ptr[i64], a: Ptr[f64], packed: Ptr[f64], count: i64, n: i64, columns: i64
) -> i64:
    for item in range(count):
        lu = packed + item * (n + 1) * n
        for i in range(n * n):
            lu[i] = a[item * n * n + i]
        for k in range(n):
            best, largest = k, absolute(lu[k * n + k])
            for i in range(n):
                is_better = (i > k) & (absolute(lu[i * n + k]) > largest)
                best = select(is_better, i, best)
                largest = select(is_better, absolute(lu[i * n + k]), largest)
            lu[n * n + k] = best
            for i in range(n):
                if i > k:
                    _exchange_if(i == best, lu + k * n, lu + i * n, n)
            for i in range(n):
                if i > k:
                    lu[i * n + k] = ratio = select(
                        largest == 0.0, 0.0, lu[i * n + k] / lu[k * n + k]
                    )
                    for j in range(n):
                        if j > k:
                            lu[i * n + j] -= ratio * lu[k * n + j]
        if not likely(not has_cancelled(lu, n)):
            copy = stack(ROOM, f64)  # an address that escapes would keep a matrix out of registers
            _move(a + item * n * n, copy, n * n)
            if factor_as_numpy(ctx, copy, copy, n) != 0:
                return -1
            _move(copy, lu, (n + 1) * n)
    return 0


@inline
def _exchange_rows(x: Ptr[f64], pivots: Ptr[f64], n: i64, k: i64, undo: boolean) -> None:
    for step in range(n):
        i = select(undo, n - 1 - step, step)
        for other in range(n):
            if other > i:
                _exchange_if(pivots[i] == f64(other), x + i * k, x + other * k, k)


@inline
def tiny_lu_solve(
    ctx: Ptr[i64], packed: Ptr[f64], b: Ptr[f64], x: Ptr[f64], count: i64, n: i64, k: i64, flip: i64
) -> i64:
    transposed = flip != 0
    for item in range(count):
        lu, rows = packed + item * (n + 1) * n, x + item * n * k
        if is_singular(lu, n):
            return 1
        for i in range(n * k):
            rows[i] = b[item * n * k + i]
        if not transposed:
            _exchange_rows(rows, lu + n * n, n, k, False)
        _substitute(lu, rows, n, k, not transposed, not transposed, transposed)
        _substitute(lu, rows, n, k, transposed, transposed, transposed)
        if transposed:
            _exchange_rows(rows, lu + n * n, n, k, True)
    return 0


@inline
def tiny_cholesky(
    ctx: Ptr[i64], a: Ptr[f64], result: Ptr[f64], count: i64, n: i64, columns: i64
) -> i64:
    for item in range(count):
        factor, is_doubtful = result + item * n * n, False
        for i in range(n):
            for j in range(n):
                total = select(j <= i, a[(item * n + i) * n + j], 0.0)
                for k in range(n):
                    if k < j and j <= i:
                        total -= factor[i * n + k] * factor[j * n + k]
                if j == i:
                    is_doubtful |= total <= CANCELLATION * absolute(a[(item * n + i) * n + i])
                if j <= i:
                    total = sqrt(total) if j == i else total / factor[j * n + j]
                factor[i * n + j] = total
        if not likely(not is_doubtful):
            copy = stack(ROOM, f64)
            _move(a + item * n * n, copy, n * n)
            status = cholesky_as_numpy(ctx, copy, copy, n)
            if status != 0:
                return status
            _move(copy, factor, n * n)
    return 0
