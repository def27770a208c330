"""Linear algebra."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from ad_compiler.ir.types import FLOAT16, FLOAT64
from ad_compiler.library import arithmetic, reductions, shapes
from ad_compiler.library.array import Array
from ad_compiler.library.broadcasting import broadcast_to, joint_shape
from ad_compiler.library.conversion import asarray, cast, stop_gradient, with_extents
from ad_compiler.library.numpy.basics import (
    check,
    fewer,
    fresh,
    inexact,
    matrix_transpose,
    more,
    promoted,
    span,
    unboxed,
    with_rank,
)
from ad_compiler.library.numpy.creation import eye
from ad_compiler.library.numpy.polynomials import vander
from ad_compiler.library.numpy.reductions import largest
from ad_compiler.library.numpy.registry import constant_of, option, provides, refuse
from ad_compiler.library.shapes import axes_of
from ad_compiler.library.staging import apply, extent_of, integer
from ad_compiler.primitives import matrices
from ad_compiler.primitives.core import Routine


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


class QRResult(NamedTuple):
    Q: Any
    R: Any


def _matrices(a: Any) -> Any:
    a = inexact(a)
    if a.dtype == FLOAT16:
        raise TypeError("array type float16 is unsupported in linalg")
    if a.ndim < 2:
        raise LinAlgError(f"{a.ndim}-dimensional array given. Array must be at least 2-dimensional")
    return a


def square_matrices(a: Any) -> Any:
    a, message = _matrices(a), "Last 2 dimensions of the array must be square"
    check(a.shape[-2] == a.shape[-1], message, error=LinAlgError)
    return with_extents(a, (*a.extents[:-1], a.extents[-2]), message)


def in_double(routine: Routine, *operands: Any, **attrs: Any) -> Any:
    """As in NumPy, float32 is computed in float64 and rounded once."""
    return cast(apply(routine, *(cast(x, FLOAT64) for x in operands), **attrs), operands[0].dtype)


def _rows(packed: Any, start: Any, count: Any) -> Any:
    return fresh(span(packed, packed.ndim - 2, start, count))


def solved(a: Any, b: Any, solver: Callable[[Any, Any], Any]) -> Any:
    a, b = promoted(square_matrices(a), inexact(b))
    if not b.ndim:
        raise ValueError("the right-hand side must have at least one dimension")
    columns = b[:, None] if b.ndim == 1 else b
    extents = (*columns.extents[:-2], a.extents[-1], columns.extents[-1])
    message = "a system of shape {} has no right-hand side of shape {}"
    columns = with_extents(columns, extents, message, a.extents, b.extents)
    batch = tuple(map(integer, joint_shape(a.extents[:-2], columns.extents[:-2])))
    solution = solver(*(broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, columns)))
    return fresh(solution[..., 0]) if b.ndim == 1 else solution


@provides("linalg.solve")
def solve(a: Any, b: Any) -> Any:
    return solved(a, b, lambda *operands: in_double(matrices.solve, *operands))


@provides("linalg.inv")
def inv(a: Any) -> Any:
    return in_double(matrices.inv, square_matrices(a))


def _expansion(rows: list[list[Any]]) -> Any:
    if len(rows) == 1:
        return rows[0][0]
    total = None
    for k, element in enumerate(rows[0]):
        term = element * _expansion([row[:k] + row[k + 1 :] for row in rows[1:]])
        total = term if total is None else total - term if k % 2 else total + term
    return total


@provides("linalg.det")
def det(a: Any) -> Any:
    a = square_matrices(a)
    n = a.shape[-1]
    if isinstance(n, int) and 1 <= n <= 3:  # as a polynomial, differentiable even where singular
        return +unboxed(_expansion([[a[..., i, j] for j in range(n)] for i in range(n)]))
    return in_double(matrices.det, a)


@provides("linalg.slogdet")
def slogdet(a: Any) -> Any:
    a = square_matrices(a)
    return SlogdetResult(
        in_double(matrices.detsign, stop_gradient(a)), in_double(matrices.logabsdet, a)
    )


@provides("linalg.cholesky")
def cholesky(a: Any, /, *, upper: Any = False) -> Any:
    if upper:
        return fresh(matrix_transpose(cholesky(matrix_transpose(square_matrices(a)))))
    return in_double(matrices.cholesky, square_matrices(a))


@provides("linalg.eigh")
def eigh(a: Any, UPLO: Any = "L") -> Any:
    a = square_matrices(a)
    is_lower = option("UPLO", UPLO.upper(), "L", "U") == "L"
    packed = in_double(matrices.eigh, a, lower=is_lower)
    return EighResult(fresh(packed[..., 0, :]), _rows(packed, 1, a.shape[-1]))


@provides("linalg.eigvalsh")
def eigvalsh(a: Any, UPLO: Any = "L") -> Any:
    return eigh(a, UPLO).eigenvalues


@provides("linalg.svd")
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True) -> Any:
    a = _matrices(a)
    m, n = a.shape[-2:]
    if compute_uv and full_matrices and m != n:
        refuse("a full SVD of a matrix that is not square", "Pass full_matrices=False.")
    packed = in_double(matrices.svd, a, count=extent_of(fewer(m, n)))
    values = fresh(packed[..., m, :])
    if not compute_uv:
        return values
    return SVDResult(_rows(packed, 0, m), values, fresh(matrix_transpose(_rows(packed, m + 1, n))))


@provides("linalg.svdvals")
def svdvals(x: Any, /) -> Any:
    return svd(x, compute_uv=False)


@provides("linalg.qr")
def qr(a: Any, mode: Any = "reduced") -> Any:
    a = _matrices(a)
    m, n = a.shape[-2:]
    if m < n:
        q, r = qr(span(a, a.ndim - 1, 0, m))
        r = shapes.concatenate([r, matrix_transpose(q) @ span(a, a.ndim - 1, m, n - m)], -1)
    else:
        packed = in_double(matrices.qr, a)
        q, r = _rows(packed, 0, m), _rows(packed, m, n)
    return r if option("mode", mode, "reduced", "r") == "r" else QRResult(q, r)


def _rounding_level(a: Any) -> Any:
    return more(*a.shape[-2:]) * float(np.finfo(a.dtype).eps)


@provides("linalg.pinv")
def pinv(a: Any, rcond: Any = None, *, rtol: Any = 1e-15) -> Any:
    a = _matrices(a)
    cutoff = rcond if rcond is not None else _rounding_level(a) if rtol is None else rtol
    cutoffs = broadcast_to(cast(stop_gradient(cutoff), a.dtype)[..., None], (*a.shape[:-2], 1))
    return in_double(matrices.pinv, a, cutoffs)


@provides("linalg.matrix_rank")
def matrix_rank(A: Any, tol: Any = None, *, rtol: Any = None) -> Any:
    A = _matrices(with_rank(A, 2))
    values = svdvals(A)
    if tol is None:
        tol = largest(values, -1, initial=0) * (_rounding_level(A) if rtol is None else rtol)
    return reductions.sum(values > asarray(tol)[..., None], -1)


@provides("linalg.lstsq")
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    a, b = promoted(_matrices(a), inexact(b))
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise LinAlgError("lstsq takes one matrix, and a vector or a matrix")
    check(a.shape[0] == b.shape[0], "Incompatible dimensions", error=LinAlgError)
    cutoff = _rounding_level(a) if rcond is None else rcond
    cutoff = arithmetic.where(cutoff < 0, np.finfo(a.dtype).epsneg, cutoff)
    solution, rank = pinv(a, cutoff) @ b, matrix_rank(a, rtol=cutoff)
    residuals = with_rank(reductions.sum(arithmetic.square(b - a @ solution), 0), 1)
    reported = (rank == a.shape[1]) & (a.shape[0] > a.shape[1])
    return solution, residuals[: reported * residuals.size], cast(rank, np.dtype("i4")), svdvals(a)


@provides("polyfit")
def polyfit(x: Any, y: Any, deg: Any, rcond: Any = None, *, w: Any = None) -> Any:
    powers, y = vander(inexact(x), deg + 1), inexact(y)
    if w is not None:
        w = asarray(w)[:, None]
        powers, y = powers * w, y * (w if y.ndim > 1 else w[:, 0])
    scale = norm(powers, axis=0)
    return pinv(powers / scale, rtol=rcond) / scale[:, None] @ y


@provides("linalg.matrix_power")
def matrix_power(a: Any, n: Any) -> Any:
    a, n = asarray(a), operator.index(n)
    square_matrices(cast(a, np.dtype(float)))
    if n == 0:
        return fresh(broadcast_to(eye(a.shape[-1], dtype=a.dtype), a.shape))
    if n < 0:
        return matrix_power(inv(a), -n)
    if n == 1:
        return a
    even = matrix_power(a @ a, n // 2)
    return even @ a if n % 2 else even


def _vector_norm(x: Any, ord: Any, axis: Any, keepdims: Any) -> Any:
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order {ord!r} for vectors")
    if isinstance(ord, Array) and ord.dtype.kind == "f":  # known only at run time
        result = _power_norm(
            x, arithmetic.where(arithmetic.isinf(ord) | (ord == 0), 1, ord), axis, keepdims
        )
        for limit in (0, np.inf, -np.inf):
            result = arithmetic.where(ord == limit, _vector_norm(x, limit, axis, keepdims), result)
        return result
    ord = 2 if ord is None else constant_of(ord)
    if ord == 2:
        return arithmetic.norm_root(reductions.sum(arithmetic.square(x), axis, keepdims))
    if ord == np.inf:
        return largest(abs(x), axis, keepdims, initial=0)
    if ord == -np.inf:
        return reductions.min(abs(x), axis, keepdims)
    if ord in (0, 1):
        return reductions.sum(abs(x) if ord else cast(x != 0, x.dtype), axis, keepdims)
    return _power_norm(x, ord, axis, keepdims)


def _power_norm(x: Any, ord: Any, axis: Any, keepdims: Any) -> Any:
    ord = cast(ord, x.dtype)
    total = reductions.sum(abs(x) ** ord, axis, keepdims)
    return arithmetic.where(total == 0, 0, total ** (1 / ord))


def _matrix_norm(x: Any, ord: Any, axes: tuple[int, ...], keepdims: Any) -> Any:
    if ord is None or (isinstance(ord, str) and ord in ("fro", "f")):
        return _vector_norm(x, 2, axes, keepdims)
    ord = constant_of(ord)
    if ord not in ("nuc", 1, -1, 2, -2, np.inf, -np.inf):
        raise ValueError("Invalid norm order for matrices.")
    x = shapes.moveaxis(x, axes, (-2, -1))
    if ord in ("nuc", 2, -2):
        candidates = svdvals(x)
    else:
        candidates = reductions.sum(abs(x), -2 if abs(ord) == 1 else -1)
    reduce = reductions.sum if ord == "nuc" else reductions.max if ord > 0 else reductions.min
    result = reduce(candidates, -1)
    return shapes.expand_dims(result, axes) if keepdims else result


@provides("linalg.norm")
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x = inexact(x)
    axes = axes_of(axis, x.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        return _vector_norm(x, ord, axes, keepdims)
    if len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    return _matrix_norm(x, ord, axes, keepdims)


@provides("linalg.vector_norm")
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    return _vector_norm(inexact(x), ord, axis, keepdims)


@provides("linalg.matrix_norm")
def matrix_norm(x: Any, /, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


@provides("linalg.cond")
def cond(x: Any, p: Any = None) -> Any:
    if p is None:
        return matrix_norm(x, ord=2) / matrix_norm(x, ord=-2)
    return matrix_norm(x, ord=p) * matrix_norm(
        pinv(x) if constant_of(p) in (2, -2) else inv(x), ord=p
    )
