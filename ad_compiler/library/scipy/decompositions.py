"""SciPy's spellings of the decompositions that NumPy has too, and functions of matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad_compiler.ir.types import COMPLEX128, complex_dtype
from ad_compiler.library import arithmetic, reductions, shapes
from ad_compiler.library.conversion import asarray, cast, full, stop_gradient
from ad_compiler.library.numpy import linalg
from ad_compiler.library.numpy.basics import (
    check,
    doubled,
    fresh,
    more,
    pick,
    promoted,
    span,
    with_rank,
)
from ad_compiler.library.numpy.complex_numbers import real_where_possible
from ad_compiler.library.numpy.creation import diagonal_offsets
from ad_compiler.library.numpy.reductions import cumsum
from ad_compiler.library.numpy.registry import constant_of, option, provides, refuse, take_complex
from ad_compiler.library.numpy.scipy_linalg import check_finite_if, for_lapack
from ad_compiler.primitives import eigen
from ad_compiler.primitives.markers import linked
from ad_compiler.primitives.matrix_functions import matrix_function
from ad_compiler.tracer.staging import apply, current


def _matrix(a: Any, check_finite: Any = True, is_square: bool = False) -> Any:
    check_finite_if(check_finite, a)
    if (a := for_lapack(a)).ndim < 2:
        raise ValueError("expected a matrix")
    if a.ndim > 2:
        refuse("this function of SciPy on a stack of matrices", "Use NumPy's, or a loop.")
    if not is_square:
        return a
    check(a.shape[0] == a.shape[1], "expected square matrix")
    return linalg.square_matrices(a)


def _eig(a: Any, b: Any, check_finite: Any) -> tuple[Any, Any, Any]:
    """The values, the right vectors, and whether SciPy gives those as real ones."""
    a = _matrix(a, check_finite, is_square=True)
    if b is None:
        values, vectors = linalg.complex_eig(a)
    else:
        a, b = promoted(a, _matrix(b, check_finite, is_square=True))
        check(a.shape[0] == b.shape[0], "a and b must have the same shape")
        found = cast(apply(eigen.pencil, doubled(a), doubled(b)), complex_dtype(a.dtype))
        values, vectors = fresh(found[0]), fresh(span(found, 0, a.shape[0] + 1, a.shape[0]))
    return values, vectors, a.dtype.kind != "c" and reductions.all(arithmetic.imag(values) == 0)


def _left_of(a: Any, right: Any) -> Any:
    """LAPACK's left vectors have unit length, and the largest element of each is real."""
    found = apply(eigen.left_vectors, stop_gradient(doubled(_matrix(a, is_square=True))))
    is_pivot = (size := abs(found)) == reductions.max(size, 0)
    is_pivot = is_pivot & (cumsum(is_pivot, 0) == 1)
    own = linalg.hermitian(linalg.inv(doubled(right)))
    wanted, have = (reductions.sum(arithmetic.where(is_pivot, x, 0), 0) for x in (found, own))
    turned = own * (wanted / have)
    return cast(apply(linked, found, turned / linalg.norm(turned, axis=0)), right.dtype)


@provides("scipy.linalg.eigvals")
def eigvals(a: Any, b: Any = None, *, check_finite: Any = True) -> Any:
    return _eig(a, b, check_finite)[0]


@provides("scipy.linalg.eig")
def eig(
    a: Any, b: Any = None, left: Any = False, right: Any = True, *, check_finite: Any = True
) -> Any:
    if left and b is not None:
        refuse("the left vectors of a generalised eigenproblem")
    values, vectors, is_real = _eig(a, b, check_finite)
    wanted = ([_left_of(a, vectors)] if left else []) + [vectors] * bool(right)
    wanted = real_where_possible(is_real, *wanted) if wanted and is_real is not False else wanted
    return (values, *wanted) if wanted else values


@provides("scipy.linalg.svd")
def svd(
    a: Any,
    full_matrices: Any = True,
    compute_uv: Any = True,
    overwrite_a: Any = False,
    check_finite: Any = True,
    lapack_driver: Any = "gesdd",
) -> Any:
    if compute_uv:  # the other driver gives the vectors other signs
        option("lapack_driver", lapack_driver, "gesdd")
    found = linalg.svd(_matrix(a, check_finite), full_matrices, compute_uv)
    return tuple(found) if compute_uv else found


@provides("scipy.linalg.svdvals")
def svdvals(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    return linalg.svdvals(_matrix(a, check_finite))


@provides("scipy.linalg.qr")
def qr(a: Any, *, mode: Any = "full", pivoting: Any = False, check_finite: Any = True) -> Any:
    option("pivoting", pivoting, False)
    a, mode = _matrix(a, check_finite), option("mode", mode, "full", "economic", "r")
    factors = tuple(linalg.qr(a, "reduced" if mode == "economic" else "complete"))
    return factors[1:] if mode == "r" else factors


def _pseudo_inverse(a: Any, atol: Any, rtol: Any, return_rank: Any) -> Any:
    rtol = more(*a.shape) * float(np.finfo(a.dtype).eps) if rtol is None else rtol
    check((rtol >= 0) & (atol is None or atol >= 0), "atol and rtol values must be positive.")
    if atol is not None:
        largest = linalg.norm(stop_gradient(a), 2)
        rtol = rtol + atol / arithmetic.where(largest > 0, largest, 1)
    inverse = linalg.pinv(a, rtol)
    return (inverse, linalg.matrix_rank(a, rtol=rtol)) if return_rank else inverse


@provides("scipy.linalg.pinv")
def pinv(
    a: Any,
    *,
    atol: Any = None,
    rtol: Any = None,
    return_rank: Any = False,
    check_finite: Any = True,
) -> Any:
    return _pseudo_inverse(_matrix(a, check_finite), atol, rtol, return_rank)


@provides("scipy.linalg.pinvh")
def pinvh(
    a: Any,
    atol: Any = None,
    rtol: Any = None,
    lower: Any = True,
    return_rank: Any = False,
    check_finite: Any = True,
) -> Any:
    whole = linalg.hermitian_from(_matrix(a, check_finite, is_square=True), lower)
    return _pseudo_inverse(whole, atol, rtol, return_rank)


@provides("scipy.linalg.lstsq")
def lstsq(
    a: Any, b: Any, cond: Any = None, *, check_finite: Any = True, lapack_driver: Any = None
) -> Any:
    option("lapack_driver", lapack_driver, None, "gelsd", "gelss")
    check_finite_if(check_finite, b)
    a, b = promoted(_matrix(a, check_finite), for_lapack(b))
    check(a.shape[0] == b.shape[0], "Shape mismatch: a and b should have the same number of rows")
    x, residues, rank, values = linalg.lstsq(a, b, np.finfo(a.dtype).eps if cond is None else cond)
    if b.ndim == 1 or b.dtype.kind == "c":  # then their rank or dtype depends on the data
        has_some = current().guess(asarray(residues.size > 0), exactly=True)  # type: ignore[attr-defined]
        residues = cast(residues, b.dtype) if not has_some else residues[(0,) * (b.ndim == 1)]
    return x, residues, rank.item(), values


def _of_matrix(a: Any, exponent: float | None) -> Any:
    a = _matrix(a, is_square=True)
    found = apply(matrix_function, cast(a, COMPLEX128), exponent=exponent, is_block=False)
    if a.dtype.kind == "c":
        return found
    return real_where_possible(reductions.all(arithmetic.imag(found) == 0), found)[0]


@provides("scipy.linalg.logm")
def logm(A: Any) -> Any:
    return _of_matrix(A, None)


@provides("scipy.linalg.fractional_matrix_power")
def fractional_matrix_power(A: Any, t: Any) -> Any:
    if (t := constant_of(t)) == int(t):
        return linalg.matrix_power(_matrix(A, is_square=True), int(t))
    return _of_matrix(A, t)


def _vector(c: Any) -> Any:
    if (c := with_rank(c, 1)).ndim > 1:
        refuse("a batch of special matrices", "Pass vectors.")
    return c


@provides("scipy.linalg.circulant")
def circulant(c: Any) -> Any:
    c = _vector(c)
    return pick(c, -diagonal_offsets(c.size) % more(c.size, 1))


@provides("scipy.linalg.hankel")
def hankel(c: Any, r: Any = None) -> Any:
    c = _vector(c)
    c, r = promoted(c, full(c.shape, 0, c.dtype) if r is None else _vector(r))
    values = shapes.concatenate([c, r[1:]])
    return pick(values, diagonal_offsets(c.size, r.size)[::-1] + (c.size - 1))


_NAMES = "circulant eig eigvals fractional_matrix_power hankel logm lstsq pinv pinvh qr svd svdvals"
take_complex(" ".join(f"scipy.linalg.{name}" for name in _NAMES.split()))
