"""The NumPy meaning of primitives that NumPy has no short spelling for.

Readable source carries a copy of each one it uses, so these may refer to nothing but `np`, `scipy`,
one another and `CompileError`, for which it has a stand-in. Other files add theirs to `NAMESPACE`.
"""

from typing import Any

import numpy as np
import scipy

from ad_compiler.ir.origin import CompileError


def times(d: Any, *factors: Any, used: Any = False) -> Any:
    """The product. Where `d` is zero, and not known to be `used`, even inf and NaN give zero."""
    for factor in factors:
        d = np.where(used | (d != 0), d * factor, 0)[()]
    return d


def over(d: Any, divisor: Any, used: Any = False) -> Any:
    """`d / divisor`. Where `d` is zero, and not known to be `used`, even 0 and NaN give zero."""
    return np.where(used | (d != 0), d / divisor, 0)[()]


def maximum_adjoint(d: Any, a: Any, b: Any) -> Any:
    """The gradients by `a` and by `b`: the larger gets `d`, and a tie shares it."""
    shares = np.where(b > a, 0, d), np.where(b > a, d, 0)
    return [np.where(a == b, d * 0.5, share)[()] for share in shares]


def minimum_adjoint(d: Any, a: Any, b: Any) -> Any:
    """The gradients by `a` and by `b`: the smaller gets `d`, and a tie shares it."""
    return maximum_adjoint(d, -a, -b)


def over_squared_radius(a: Any, b: Any) -> Any:
    """`a / (a**2 + b**2)`, without squares that leave the range: a slope of `arctan2`."""
    scale = np.maximum(np.abs(a), np.abs(b))
    p, q = a / scale, b / scale
    return np.where(np.isinf(scale), 0, p / (p**2 + q**2) / scale)[()]


def add_at(total: Any, key: Any, terms: Any) -> None:
    """`np.add.at`. Many terms are summed in float64, so that the last are not rounded away."""
    sums = np.zeros(total.shape) if total[key].size > total.size else total
    np.add.at(sums, key, terms)
    if sums is not total:
        total += sums


def scaled(t: Any, factor: Any) -> Any:
    """`t * factor`, but zero where `factor` alone is infinite: the product then cannot move."""
    product = t * factor
    return np.where(np.isinf(factor) & np.isfinite(t), np.zeros_like(product), product)[()]


def masked_matmul(a: Any, b: Any, side: str) -> Any:
    """`a @ b`, where the zeros on one `side` win over inf and NaN on the other."""
    is_finite = np.isfinite(b if side == "left" else a)
    if is_finite.all():
        return a @ b
    if side == "right":
        product = masked_matmul(b.mT if b.ndim > 1 else b, a.mT if a.ndim > 1 else a, "left")
        return product.mT if product.ndim > 1 else product
    product = a @ np.where(is_finite, b, 0)
    rows = np.moveaxis(np.where(is_finite, 0, b), -min(b.ndim, 2), 0)
    for column, row in zip(np.moveaxis(a, -1, 0), rows, strict=True):
        if row.any() and column.any():
            is_outer = column.ndim and row.ndim
            pair = (column[..., None], row[..., None, :]) if is_outer else (column, row)
            product = product + times(*pair)
    return product


def sigmoid(x: Any) -> Any:
    """The logistic function; float16 is computed in float32 and rounded once."""
    wide = x.astype(np.promote_types(x.dtype, np.float32))
    return (1 / (1 + np.exp(-wide))).astype(x.dtype)


def unbroadcast(d: Any, shape: Any) -> Any:
    """Sum `d` over the axes along which an array of `shape` was stretched."""
    axes = tuple(axis for axis, extent in enumerate(shape) if extent != d.shape[axis])
    return d.sum(axis=axes, keepdims=True, dtype=d.dtype)


def unfold(x: Any, windows: Any) -> Any:
    """Sliding windows: each (axis, size, step, dilation) adds a last axis of that size."""
    for axis, size, step, dilation in windows:
        x = np.lib.stride_tricks.sliding_window_view(x, (size - 1) * dilation + 1, axis)
        x = x[(slice(None),) * axis + (slice(None, None, step), ..., slice(None, None, dilation))]
    return x


def fold(d: Any, windows: Any, shape: Any) -> Any:
    """Add each element of `d` to the place that `unfold` took it from."""
    total = np.zeros(shape, d.dtype)
    for taps in np.ndindex(d.shape[len(shape) :]):
        place = [slice(None)] * len(shape)
        for tap, (axis, _, step, dilation) in zip(taps, windows, strict=True):
            place[axis] = slice(tap * dilation, tap * dilation + d.shape[axis] * step, step)
        total[tuple(place)] += d[(..., *taps)]
    return total


def delay(x: Any, axis: int) -> Any:
    """Move each element one place along `axis`, and put zero first."""
    moved = np.zeros_like(x)
    np.moveaxis(moved, axis, 0)[1:] = np.moveaxis(x, axis, 0)[:-1]
    return moved


def recurrence(factors: Any, terms: Any, axis: int) -> Any:
    """`y[i] = times(y[i - 1], factors[i]) + terms[i]` along `axis`."""
    y = np.array(terms)
    rows, factors = np.moveaxis(y, axis, 0), np.moveaxis(factors, axis, 0)
    for i in range(1, len(rows)):
        rows[i] += times(rows[i - 1], factors[i])
    return y


def solve_triangular(a: Any, b: Any, lower: bool) -> Any:
    """Solve with one triangle of `a`. An upper one needs no pivoting, so a lower is flipped."""
    if lower:
        return np.linalg.solve(np.triu(a[..., ::-1, ::-1]), b[..., ::-1, :])[..., ::-1, :].copy()
    return np.linalg.solve(np.triu(a), b)


def cholesky_adjoint(factor: Any, d_factor: Any) -> Any:
    """The gradient by the lower triangle of the matrix that was factorised."""
    halving = 1 - np.eye(factor.shape[-1]) / 2
    left = solve_triangular(factor.mT, np.tril(factor.mT @ np.tril(d_factor)) * halving, False)
    both = solve_triangular(factor.mT, left.mT, False)
    return np.tril(both + both.mT) * halving


def packed_eigh(a: Any, lower: bool, only_values: bool) -> Any:
    """A row of eigenvalues above the matrix of eigenvectors."""
    values, vectors = np.linalg.eigh(a, "L" if lower else "U")
    if only_values and not np.isfinite(a).all():  # LAPACK then reports NaN in another way
        values = np.linalg.eigvalsh(a, "L" if lower else "U")
    return np.concatenate([values[..., None, :], vectors], -2)


def packed_svd(a: Any) -> Any:
    """U, a row of singular values, and V, one above the other. NaN unless `a` is finite."""
    is_finite = np.isfinite(a).all((-2, -1), keepdims=True)
    u, s, vh = np.linalg.svd(np.where(is_finite, a, 0), full_matrices=False)
    return np.where(is_finite, np.concatenate([u, s[..., None, :], vh.mT], -2), np.nan)


def singular_values(a: Any) -> Any:
    """NaN unless `a` is finite."""
    is_finite = np.isfinite(a).all((-2, -1), keepdims=True)
    return np.where(is_finite[..., 0], np.linalg.svdvals(np.where(is_finite, a, 0)), np.nan)


def singular_basis(a: Any) -> Any:
    """The whole of U for a tall matrix, and of V for a wide one. NaN unless `a` is finite."""
    is_finite = np.isfinite(a).all((-2, -1), keepdims=True)
    u, _, vh = np.linalg.svd(np.where(is_finite, a, 0))
    return np.where(is_finite, u if a.shape[-2] > a.shape[-1] else vh.mT, np.nan)


def diagonalised(a: Any) -> Any:
    """L, a row d, and R, such that `L @ a @ R.T` is `diag(d)` and `det(L) * det(R)` is one."""
    n = a.shape[-1]
    packed = np.empty((*a.shape[:-2], 2 * n + 1, n))
    for item in np.ndindex(a.shape[:-2]):
        rest, left, right = a[item].copy(), np.eye(n), np.eye(n)
        for k in range(n - 1):
            i, j = divmod(np.abs(rest[k:, k:]).argmax(), n - k)
            for rows, other in ((rest, i), (left, i), (rest.T, j), (right, j)):
                if other:  # an exchange that keeps the determinant
                    rows[[k, k + other]] = rows[k + other], -rows[k]
            if pivot := rest[k, k]:
                right[k + 1 :] -= np.outer(rest[k, k + 1 :] / pivot, right[k])
                left[k + 1 :] -= np.outer(rest[k + 1 :, k] / pivot, left[k])
                rest[k + 1 :] -= np.outer(rest[k + 1 :, k] / pivot, rest[k])
        packed[item] = np.vstack([left, rest.diagonal(), right])
    return packed


def tried_cholesky(a: Any) -> Any:
    try:
        return np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        return np.full_like(a, -np.inf)


def all_reduce(x: Any, operation: str) -> None:
    """Combine `x` in place with that of every other rank, if all have made the same call."""
    from zlib import crc32

    from mpi4py import MPI

    call = crc32(repr((operation, x.dtype.name, x.size)).encode())
    extremes = np.array([call, -call])
    MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, extremes, MPI.MAX)
    if extremes.sum():
        raise RuntimeError("the ranks are out of step: one has ended, or reduces something else")
    flat = x.reshape(-1)
    # MPI compares with `>`, so whether a NaN wins would depend on the rank.
    if keeps_nan := operation in ("max", "min") and x.dtype.kind not in "biuc":
        MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, is_nan := np.isnan(flat), MPI.LOR)
    MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, flat, getattr(MPI, operation.upper()))
    if keeps_nan:
        flat[is_nan] = np.nan


def report_state(number: Any, *values: Any) -> None:
    """Gets the values that the caller's objects must be left with, should the call now fail."""


def strict(function: Any, *operands: Any) -> Any:
    """`function` of Python's floats, which raises where NumPy would give inf or NaN."""
    return np.float64(function(*map(float, operands)))


def strict_divide(a: Any, b: Any) -> Any:
    """`a / b` for Python's floats: a divisor of zero raises."""
    return np.float64(float(a) / float(b))


def strict_power(a: Any, b: Any) -> Any:
    """`a ** b` for Python's floats, which raises unless the result is real and in range."""
    if a < 0 and np.isfinite(a) and np.floor(b) < b:
        raise CompileError("a negative number to a fractional power is complex")
    return np.float64(float(a) ** float(b))


def int64(exact: int) -> Any:
    """A Python int, which compiled code holds in 64 bits."""
    if not -(2**63) <= exact < 2**63:
        raise OverflowError("a Python int outgrew 64 bits")
    return np.int64(exact)


# What the NumPy text of a primitive may mention.
NAMESPACE: dict[str, Any] = {"np": np, "scipy": scipy} | {
    name: value for name, value in globals().items() if getattr(value, "__module__", "") == __name__
}
