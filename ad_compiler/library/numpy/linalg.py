"""Linear algebra."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from ad_compiler.ir.types import (
    FLOAT32,
    FLOAT64,
    HALVES,
    INT64,
    complex_dtype,
    is_floating,
    real_dtype,
)
from ad_compiler.library import arithmetic, reductions, shapes
from ad_compiler.library.broadcasting import broadcast_to, joint_shape
from ad_compiler.library.conversion import asarray, cast, full, retag, stop_gradient, with_extents
from ad_compiler.library.numpy.basics import (
    check,
    doubled,
    fewer,
    fresh,
    inexact,
    matrix_transpose,
    more,
    promoted,
    rank_of,
    real_only,
    span,
    unboxed,
    with_rank,
)
from ad_compiler.library.numpy.complex_numbers import real_where_possible
from ad_compiler.library.numpy.creation import diagonal_offsets, eye
from ad_compiler.library.numpy.polynomials import vander
from ad_compiler.library.numpy.reductions import largest
from ad_compiler.library.numpy.registry import constant_of, option, provides, refuse
from ad_compiler.library.promotion import result_dtype
from ad_compiler.library.shapes import axes_of
from ad_compiler.primitives import determinants, eigen, least_squares, matrices, spectra
from ad_compiler.primitives.core import Routine
from ad_compiler.tracer.array import Array, Kind
from ad_compiler.tracer.staging import apply, extent_of, integer

# Beyond this, LAPACK finds singular vectors by a method that loses the smallest values.
LARGEST_UNDIVIDED = 25


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class EigResult(NamedTuple):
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
    if a.dtype in HALVES:
        raise TypeError(f"array type {a.dtype} is unsupported in linalg")
    if a.ndim < 2:
        raise LinAlgError(f"{a.ndim}-dimensional array given. Array must be at least 2-dimensional")
    return a


def square_matrices(a: Any) -> Any:
    a, message = _matrices(a), "Last 2 dimensions of the array must be square"
    check(a.shape[-2] == a.shape[-1], message, error=LinAlgError)
    return with_extents(a, (*a.extents[:-1], a.extents[-2]), message)


def in_double(routine: Routine, *operands: Any, **attrs: Any) -> Any:
    """As in NumPy, float32 is computed in float64 and rounded once."""
    return cast(apply(routine, *map(doubled, operands), **attrs), operands[0].dtype)


def _rows(x: Any, start: Any, count: Any) -> Any:
    return span(x, x.ndim - 2, start, count)


def _columns(x: Any, start: Any, count: Any) -> Any:
    return span(x, x.ndim - 1, start, count)


def _result(x: Any, dtype: Any) -> Any:
    return fresh(cast(x, dtype))


def symmetric_from(a: Any, lower: Any) -> Any:
    """The symmetric matrix that one triangle stands for."""
    offsets = diagonal_offsets(a.shape[-1])
    return arithmetic.where(offsets < 0 if lower else offsets > 0, a, matrix_transpose(a))


def hermitian(a: Any) -> Any:
    return matrix_transpose(arithmetic.conj(a))


def hermitian_from(a: Any, lower: Any) -> Any:
    offsets = diagonal_offsets(a.shape[-1])
    mirrored = arithmetic.where(offsets < 0 if lower else offsets > 0, a, hermitian(a))
    return arithmetic.where(offsets == 0, arithmetic.real(a), mirrored)


def _as_real_matrix(a: Any) -> Any:
    """It does to the real parts of a vector, above the imaginary ones, what `a` does."""
    re, im = arithmetic.real(a), arithmetic.imag(a)
    return shapes.concatenate([shapes.concatenate(row, -1) for row in ([re, -im], [im, re])], -2)


def _from_halves(x: Any, rows: Any) -> Any:
    return arithmetic.from_parts(_rows(x, 0, rows), _rows(x, rows, rows))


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


@provides("linalg.det")
def det(a: Any) -> Any:
    return in_double(determinants.det, square_matrices(a))


@provides("linalg.slogdet")
def slogdet(a: Any) -> Any:
    a = square_matrices(a)
    if a.dtype.kind == "c":
        whole = in_double(matrices.logdet, a)
        size, sign = arithmetic.real(whole), arithmetic.exp(1j * arithmetic.imag(whole))
        return SlogdetResult(unboxed(arithmetic.where(size == -np.inf, 0, sign)), +size)
    return SlogdetResult(
        in_double(matrices.detsign, stop_gradient(a)), in_double(matrices.logabsdet, a)
    )


@provides("linalg.cholesky")
def cholesky(a: Any, /, *, upper: Any = False) -> Any:
    if upper:
        return fresh(matrix_transpose(cholesky(matrix_transpose(square_matrices(a)))))
    return in_double(matrices.cholesky, square_matrices(a))


def _spectrum(values: Any, a: Any, left: Any, right: Any, dtype: Any) -> Any:
    found = apply(spectra.spectrum, stop_gradient(values), a, left, right, single=dtype == FLOAT32)
    return _result(found, dtype)


def _eigh(a: Any, UPLO: Any, only_values: bool) -> Any:
    a = square_matrices(a)
    if UPLO.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    lower, n = UPLO.upper() == "L", a.shape[-1]
    if a.dtype.kind == "c":
        packed = apply(eigen.hermitian_eig, hermitian_from(doubled(a), lower), lower=lower)
        values = _result(packed[..., 0, :], real_dtype(a.dtype))
        return EighResult(values, _result(_rows(packed, 1, n), a.dtype))
    wide = symmetric_from(cast(a, FLOAT64), lower)
    packed = apply(
        spectra.eigh, wide, lower=lower, only_values=only_values, single=a.dtype == FLOAT32
    )
    vectors = _rows(packed, 1, n)
    values = _spectrum(packed[..., 0, :], wide, vectors, vectors, a.dtype)
    return EighResult(values, _result(vectors, a.dtype))


@provides("linalg.eigh")
def eigh(a: Any, UPLO: Any = "L") -> Any:
    return _eigh(a, UPLO, only_values=False)


@provides("linalg.eigvalsh")
def eigvalsh(a: Any, UPLO: Any = "L") -> Any:
    return _eigh(a, UPLO, only_values=True).eigenvalues


def complex_eig(a: Any) -> tuple[Any, Any]:
    """The values and the vectors, complex even if they need not be."""
    a = square_matrices(a)
    message = "Array must not contain infs or NaNs"
    check(reductions.all(arithmetic.isfinite(a)), message, error=LinAlgError)
    packed, dtype = apply(eigen.eig, doubled(a)), complex_dtype(a.dtype)
    return _result(packed[..., 0, :], dtype), _result(_rows(packed, 1, a.shape[-1]), dtype)


# Some releases of NumPy give real results where they can.
_IS_EIG_COMPLEX = np.linalg.eigvals(np.eye(1)).dtype.kind == "c"


@provides("linalg.eig")
def eig(a: Any) -> Any:
    values, vectors = complex_eig(a)
    if _IS_EIG_COMPLEX or asarray(a).dtype.kind == "c":
        return EigResult(values, vectors)
    is_real = reductions.all(arithmetic.imag(values) == 0)
    return EigResult(*real_where_possible(is_real, values, vectors))


@provides("linalg.eigvals")
def eigvals(a: Any) -> Any:
    return eig(a).eigenvalues


def _complex_svd(a: Any, full_matrices: Any) -> SVDResult:
    (m, n), wide = a.shape[-2:], doubled(a)
    packed = apply(eigen.complex_svd, wide, is_tall=(is_tall := bool(m >= n)))
    bases = [_rows(packed, 0, m), _rows(packed, m + 1, n)]
    if full_matrices and m != n:
        whole, count = apply(eigen.complex_basis, wide, is_tall=is_tall), packed.shape[-1]
        rest = apply(eigen.arbitrary, _columns(whole, count, whole.shape[-1] - count), wide)
        bases[not is_tall] = shapes.concatenate([bases[not is_tall], rest], -1)
    values = _result(packed[..., m, :], real_dtype(a.dtype))
    return SVDResult(_result(bases[0], a.dtype), values, _result(hermitian(bases[1]), a.dtype))


@provides("linalg.svd")
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True) -> Any:
    a = _matrices(a)
    check(~reductions.any(arithmetic.isnan(a)), "SVD did not converge", error=LinAlgError)
    if a.dtype.kind == "c":
        return _complex_svd(a, full_matrices) if compute_uv else _complex_svd(a, False).S
    (m, n), wide, single = a.shape[-2:], cast(a, FLOAT64), a.dtype == FLOAT32
    k = fewer(m, n)
    packed = apply(spectra.svd, wide, count=extent_of(k), single=single)
    u, values, v = _rows(packed, 0, m), packed[..., m, :], _rows(packed, m + 1, n)
    if not compute_uv:
        if not isinstance(k, int) or k > LARGEST_UNDIVIDED:  # else one call serves a gradient too
            values = apply(spectra.svdvals, wide, count=extent_of(k))
        return _spectrum(values, wide, u, v, a.dtype)

    def completed(basis: Any) -> Any:
        whole = apply(spectra.singular_basis, wide, count=extent_of(k))
        rest = _columns(whole, k, basis.shape[-2] - k)
        rest = apply(spectra.null_vectors, rest, basis, stop_gradient(values), single=single)
        return shapes.concatenate([basis, rest], -1)

    s = _spectrum(values, wide, u, v, a.dtype)
    if full_matrices and m != n:
        u, v = (completed(u), v) if m > n else (u, completed(v))
    return SVDResult(_result(u, a.dtype), s, _result(matrix_transpose(v), a.dtype))


@provides("linalg.svdvals")
def svdvals(x: Any, /) -> Any:
    return svd(x, compute_uv=False)


@provides("linalg.qr")
def qr(a: Any, mode: Any = "reduced") -> Any:
    a, mode = _matrices(a), option("mode", mode, "reduced", "complete", "r")
    (m, n), wide = a.shape[-2:], doubled(a)
    if m < n:
        q, r = qr(_columns(wide, 0, m))
        r = shapes.concatenate([r, hermitian(q) @ _columns(wide, m, n - m)], -1)
    else:
        packed = apply(matrices.qr, wide)
        q, r = _rows(packed, 0, m), _rows(packed, m, n)
    if mode == "complete" and m > n:
        rest = _columns(apply(matrices.complete_q, wide), n, m - n)
        rest = apply(eigen.arbitrary if a.dtype.kind == "c" else matrices.completion, rest, q)
        q = shapes.concatenate([q, rest], -1)
        r = shapes.concatenate([r, full((*a.shape[:-2], m - n, n), 0, FLOAT64)], -2)
    return _result(r, a.dtype) if mode == "r" else QRResult(*(_result(x, a.dtype) for x in (q, r)))


def _rounding_level(a: Any) -> Any:
    return more(*a.shape[-2:]) * float(np.finfo(a.dtype).eps)


@provides("linalg.pinv")
def pinv(a: Any, rcond: Any = None, *, rtol: Any = ...) -> Any:
    a = _matrices(a)
    if rcond is None:
        rcond = 1e-15 if rtol is ... else _rounding_level(a) if rtol is None else rtol
    elif rtol is not ...:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    if a.dtype.kind == "c":
        (m, n), inverse = a.shape[-2:], pinv(_as_real_matrix(a), rcond)
        return _from_halves(_columns(inverse, 0, m), n)
    cutoffs = broadcast_to(cast(stop_gradient(rcond), FLOAT64)[..., None], (*a.shape[:-2], 1))
    return in_double(least_squares.pinv, a, cutoffs, count=extent_of(fewer(*a.shape[-2:])))


@provides("linalg.matrix_rank")
def matrix_rank(A: Any, tol: Any = None, *, rtol: Any = None) -> Any:
    if tol is not None and rtol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    if (A := asarray(A)).ndim < 2:
        return retag(cast(reductions.any(A != 0), INT64), Kind.PYTHON)
    values = svdvals(A)
    if tol is None:
        tol = largest(values, -1, initial=0) * (
            _rounding_level(inexact(A)) if rtol is None else rtol
        )
    return reductions.sum(values > asarray(tol)[..., None], -1)


@provides("linalg.lstsq")
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    a, b = _matrices(a), _matrices(with_rank(b, 2))[0] if rank_of(b) == 1 else _matrices(b)
    if a.ndim != 2 or b.ndim > 2:
        raise LinAlgError("lstsq takes one matrix, and a vector or a matrix")
    (m, n), dtype = a.shape, result_dtype([a, b])
    check(m == b.shape[0], "Incompatible dimensions", error=LinAlgError)
    message = "SVD did not converge in Linear Least Squares"
    check(reductions.all(arithmetic.isfinite(a)), message, error=LinAlgError)
    a, columns = (doubled(cast(x, dtype)) for x in (a, b[:, None] if b.ndim == 1 else b))
    columns = with_extents(columns, (a.extents[0], columns.extents[1]), "Incompatible dimensions")
    cutoff = cast(stop_gradient(_rounding_level(a) if rcond is None else rcond), FLOAT64)
    # LAPACK reads any other cutoff as the unit roundoff.
    cutoff = arithmetic.where((cutoff > 0) & (cutoff < 1), cutoff, np.finfo(float).epsneg)
    system = [a, columns]
    if dtype.kind == "c":
        system = [_as_real_matrix(a), _columns(_as_real_matrix(columns), 0, columns.shape[1])]
    count = extent_of(fewer(*system[0].shape))
    x = apply(least_squares.lstsq, *system, cutoff[None], count=count)
    x = _from_halves(x, n) if dtype.kind == "c" else x
    values = svdvals(a)
    rank = reductions.sum(values > cutoff * largest(values, -1, initial=0))
    residuals = reductions.sum(arithmetic.squared_modulus(columns - a @ x), 0)
    residuals = residuals[: ((rank == n) & (m > n)) * residuals.size]
    residuals, values = (_result(y, real_dtype(dtype)) for y in (residuals, values))
    return (
        _result(x[:, 0] if b.ndim == 1 else x, dtype),
        residuals,
        cast(rank, np.dtype("i4")),
        values,
    )


@provides("polyfit")
def polyfit(
    x: Any, y: Any, deg: Any, rcond: Any = None, full: Any = False, w: Any = None, cov: Any = False
) -> Any:
    x, y, order = inexact(x), inexact(y), (int(deg) if isinstance(deg, float) else deg) + 1
    if x.dtype.kind == "c":
        refuse("`np.polyfit` at complex points")
    check(order > 0, "expected deg >= 0")
    if x.ndim != 1 or y.ndim not in (1, 2):
        raise TypeError("expected a 1D vector for x, and a 1D or 2D array for y")
    check(x.size > 0, "expected non-empty vector for x", error=TypeError)
    check(x.size == y.shape[0], "expected x and y to have same length", error=TypeError)
    powers = vander(x, order)
    if w is not None:
        if (w := inexact(real_only(w))).ndim != 1:
            raise TypeError("expected a 1-d array for weights")
        check(w.size == x.size, "expected w and y to have the same length", error=TypeError)
        powers, y = powers * w[:, None], cast(y * (w[:, None] if y.ndim > 1 else w), y.dtype)
    scale = norm(powers, axis=0)
    rcond = x.size * asarray(np.finfo(x.dtype).eps) if rcond is None else rcond
    scaled, residuals, rank, values = lstsq(powers / scale, y, rcond)
    coefficients = scaled / (scale[:, None] if y.ndim > 1 else scale)
    if full:
        return coefficients, residuals, rank, values, rcond
    if not cov:
        return coefficients
    covariance = inv((powers / scale).T @ (powers / scale)) / (scale[:, None] * scale)
    covariance = covariance[:, :, None] if y.ndim > 1 else covariance
    if cov == "unscaled":
        return coefficients, covariance
    message = "the number of data points must exceed order to scale the covariance matrix"
    check(x.size > order, message)
    residuals = with_extents(residuals, with_rank(y[0], 1).extents, "the fit is rank deficient")
    return coefficients, covariance * (residuals / (x.size - order))


@provides("linalg.matrix_power")
def matrix_power(a: Any, n: Any) -> Any:
    a, n = asarray(a), operator.index(n)
    square_matrices(doubled(a))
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
    if isinstance(ord, Array) and is_floating(ord.dtype):  # known only at run time
        result = _power_norm(
            x, arithmetic.where(arithmetic.isinf(ord) | (ord == 0), 1, ord), axis, keepdims
        )
        for limit in (0, 2, np.inf, -np.inf):
            result = arithmetic.where(ord == limit, _vector_norm(x, limit, axis, keepdims), result)
        return result
    ord = 2 if ord is None else constant_of(ord)
    if ord == 2:
        return arithmetic.norm_root(reductions.sum(arithmetic.squared_modulus(x), axis, keepdims))
    if ord == np.inf:
        return largest(abs(x), axis, keepdims, initial=0)
    if ord == -np.inf:
        return reductions.min(abs(x), axis, keepdims)
    if ord in (0, 1):
        return reductions.sum(abs(x) if ord else cast(x != 0, real_dtype(x.dtype)), axis, keepdims)
    return _power_norm(x, ord, axis, keepdims)


def _power_norm(x: Any, ord: Any, axis: Any, keepdims: Any) -> Any:
    ord = cast(ord, real_dtype(x.dtype))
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
    if ord == "nuc":
        result = reductions.sum(candidates, -1)
    else:
        result = largest(candidates, -1, initial=0) if ord > 0 else reductions.min(candidates, -1)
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
    x, p = _matrices(x), 2 if p is None else constant_of(p)
    is_filled = (x.shape[-2] > 0) & (x.shape[-1] > 0)
    check(is_filled, "cond is not defined on empty arrays", error=LinAlgError)
    if p in (2, -2):
        values = svdvals(x)
        most, least = reductions.max(values, -1), reductions.min(values, -1)
        result = most / least if p == 2 else least / most
    else:
        wide = doubled(square_matrices(x))
        is_singular = apply(matrices.detsign, wide) == 0
        inverse = inv(arithmetic.where(is_singular[..., None, None], eye(x.shape[-1]), wide))
        result = cast(matrix_norm(x, ord=p) * matrix_norm(inverse, ord=p), real_dtype(x.dtype))
        result = arithmetic.where(is_singular, np.nan, result)
    has_nan = reductions.any(arithmetic.isnan(x), (-2, -1))
    return unboxed(arithmetic.where(arithmetic.isnan(result) & ~has_nan, np.inf, result))
