"""Banded systems, matrix equations and more of SciPy's decompositions."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import scipy

from ad_compiler.frontend.state.protocols import parsed
from ad_compiler.library.numpy.registry import solver
from ad_compiler.primitives import matrix_equations as kernels
from ad_compiler.solvers.equations import refined
from ad_compiler.solvers.steering import frozen, linked, order, primitive, refuse


@parsed
def _double(a: Any, check_finite: Any = False, or_complex: Any = False) -> Any:
    a = np.asarray(a)
    dtype = np.complex128 if or_complex and a.dtype.kind == "c" else np.float64
    if not (a.dtype == dtype or (a.dtype.kind in "iu" and a.dtype.itemsize >= 4)):
        refuse(f"this solver cannot be compiled for {a.dtype}", "Convert the arrays to float64.")
    if a.ndim > 2:
        refuse("this solver cannot be compiled for a batch", "Loop over the matrices.")
    if check_finite and not np.all(np.isfinite(a)):
        raise ValueError("array must not contain infs or NaNs")
    return np.asarray(a, dtype)


@parsed
def _square(a: Any, check_finite: Any = False, or_complex: Any = False) -> Any:
    a = np.atleast_2d(_double(a, check_finite, or_complex))
    if a.shape[0] != a.shape[1]:
        raise ValueError("expected square matrix")
    return a[:, : len(a)]


@parsed
def _columns(b: Any, rows: Any) -> Any:
    if len(b) != rows:
        raise ValueError("shapes of the matrix and of b are not compatible.")
    return b[:, None] if b.ndim == 1 else b


@parsed
def _band_solution(found: Any, band: Any, below: Any, b: Any) -> Any:
    def residual(x: Any) -> Any:
        total, n = -b, len(x)
        for row in range(len(band)):
            shift = row - (len(band) - below - 1)  # from an element's column to its row
            first, count = min(max(-shift, 0), n), max(n - abs(shift), 0)
            part, to = (
                band[row, first : first + count, None] * x[first : first + count],
                max(shift, 0),
            )
            total[to : to + count] += part
        return total

    def inverse(defect: Any) -> Any:
        return primitive(
            kernels.banded_inverse, defect, frozen(band), below=below, transposed=False
        )

    return refined(found, residual, inverse)


@solver("scipy.linalg.solve_banded")
def solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> Any:
    (below, above), ab, b = l_and_u, _double(ab, check_finite, True), _double(b, check_finite, True)
    ab, b = np.asarray(ab, np.result_type(ab, b)), np.asarray(b, np.result_type(ab, b))
    if below + above + 1 != len(ab):
        raise ValueError("invalid values for the number of lower and upper diagonals")
    columns = _columns(b, ab.shape[1])
    found = primitive(kernels.banded, frozen(columns), frozen(ab), below=below)
    return _band_solution(found, ab, below, columns).reshape(b.shape)


@solver("scipy.linalg.solveh_banded")
def solveh_banded(
    ab: Any,
    b: Any,
    overwrite_ab: Any = False,
    overwrite_b: Any = False,
    lower: Any = False,
    check_finite: Any = True,
) -> Any:
    ab, b = _double(ab, check_finite), _double(b, check_finite)
    columns, width = _columns(b, ab.shape[1]), len(ab) - 1
    found = primitive(kernels.definite_banded, frozen(columns), frozen(ab), lower=bool(lower))
    band = np.zeros((2 * width + 1, len(b)))
    for k in range(min(width + 1, len(b))):
        diagonal = ab[k, : len(b) - k] if lower else ab[width - k, k:]
        band[width - k, k:] = band[width + k, : len(b) - k] = diagonal
    return _band_solution(found, band, width, columns).reshape(b.shape)


@solver("scipy.linalg.solve_toeplitz")
def solve_toeplitz(c_or_cr: Any, b: Any, check_finite: Any = True) -> Any:
    c, r = c_or_cr if isinstance(c_or_cr, tuple) else (c_or_cr, c_or_cr)
    c, r, b = _double(c, check_finite), _double(r, check_finite), _double(b, check_finite)
    columns, fixed = _columns(b, len(c)), frozen((c, np.concatenate([c[:1], r[1:]])))
    return refined(
        primitive(kernels.toeplitz, frozen(columns), *fixed),
        lambda x: scipy.linalg.toeplitz(c, r) @ x - columns,
        lambda defect: primitive(kernels.toeplitz_inverse, defect, *fixed),
    ).reshape(b.shape)


@parsed
def _sylvester_inverse(a: Any, b: Any) -> Any:
    return lambda defect: primitive(kernels.sylvester_inverse, defect, frozen(a), frozen(b))


@parsed
def _stein_inverse(a: Any) -> Any:
    return lambda defect: primitive(kernels.stein_inverse, defect, frozen(a))


@parsed
def _alike(*arrays: Any) -> Any:
    """In double precision, and all complex if one is."""
    dtype = np.result_type(*[_double(x, False, True) for x in arrays])
    return [np.asarray(x, dtype) for x in arrays]


@solver("scipy.linalg.solve_sylvester")
def solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    a, b, q = _alike(_square(a, False, True), _square(b, False, True), q)
    found = primitive(kernels.sylvester, *frozen((q, a, b)))
    return refined(found, lambda x: a @ x + x @ b - q, _sylvester_inverse(a, b))


@solver("scipy.linalg.solve_continuous_lyapunov")
def solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    a, q = _alike(_square(a, False, True), _square(q, False, True))
    found, flipped = primitive(kernels.lyapunov, *frozen((q, a))), a.conj().T
    return refined(found, lambda x: a @ x + x @ flipped - q, _sylvester_inverse(a, flipped))


@solver("scipy.linalg.solve_discrete_lyapunov")
def solve_discrete_lyapunov(a: Any, q: Any, method: Any = None) -> Any:
    a, q = _alike(_square(a, False, True), _square(q, False, True))
    found = primitive(kernels.stein, *frozen((q, a)), method=method)
    return refined(found, lambda x: x - a @ x @ a.conj().T - q, _stein_inverse(a))


@solver("scipy.linalg.sqrtm")
def sqrtm(A: Any) -> Any:
    a = _square(A, False, True)
    found = primitive(kernels.square_root, frozen(a))
    return refined(found, lambda x: x @ x - a, _sylvester_inverse(found, found))


@solver("scipy.optimize.nnls")
def nnls(A: Any, b: Any, *, maxiter: Any = None) -> Any:
    a, b = _double(A, True), _double(b, True).ravel()
    if a.ndim != 2 or len(a) != len(b):
        raise ValueError("Incompatible dimensions of A and b")
    found = primitive(kernels.nonnegative_fit, *frozen((a, b[: len(a)])), maxiter=maxiter)
    x = found
    if order():  # the zeros stay, and the others solve a problem without bounds
        x = linked(found, np.linalg.lstsq(np.where(found > 0, a, 0), b)[0] * (found > 0))
    return x, np.linalg.norm(a @ x - b).item()


@parsed
def _riccati(kernel: Any, a: Any, b: Any, q: Any, r: Any, e: Any, s: Any, balanced: Any) -> Any:
    """The solution, and the matrices as the equation has them."""
    if e is not None:
        refuse("the argument `e` of a Riccati equation cannot be compiled", "Solve for it first.")
    a, b, q, r = _square(a), np.atleast_2d(_double(b)), _square(q), _square(r)
    cross = np.zeros(b.shape) if s is None else np.atleast_2d(_double(s))
    options = {"crossed": s is not None, "balanced": bool(balanced)}
    found = primitive(kernel, *frozen((a, b, q, r, cross)), **options)
    return found, a, b, (q + q.T) / 2, (r + r.T) / 2, cross


@solver("scipy.linalg.solve_continuous_are")
def solve_continuous_are(
    a: Any, b: Any, q: Any, r: Any, e: Any = None, s: Any = None, balanced: Any = True
) -> Any:
    found, a, b, q, r, s = _riccati(kernels.continuous_riccati, a, b, q, r, e, s, balanced)
    if not order():
        return found

    def closed_loop(x: Any) -> Any:
        gain = np.linalg.solve(r, b.T @ x + s.T)
        return a - b @ gain, gain

    def residual(x: Any) -> Any:
        loop, gain = closed_loop(x)
        return a.T @ x + x @ loop - s @ gain + q

    loop = closed_loop(found)[0]
    return refined(found, residual, _sylvester_inverse(loop.T, loop))


@solver("scipy.linalg.solve_discrete_are")
def solve_discrete_are(
    a: Any, b: Any, q: Any, r: Any, e: Any = None, s: Any = None, balanced: Any = True
) -> Any:
    found, a, b, q, r, s = _riccati(kernels.discrete_riccati, a, b, q, r, e, s, balanced)
    if not order():
        return found

    def closed_loop(x: Any) -> Any:
        gain = np.linalg.solve(r + b.T @ x @ b, b.T @ x @ a + s.T)
        return a - b @ gain, gain

    def residual(x: Any) -> Any:
        loop, gain = closed_loop(x)
        return x - a.T @ x @ loop + s @ gain - q

    return refined(found, residual, _stein_inverse(closed_loop(found)[0].T))


@parsed
def _row_order(pivots: Any) -> Any:
    rows = np.arange(len(pivots))
    for k in range(len(pivots)):
        rows[k], rows[pivots[k]] = rows[pivots[k]], rows[k]
    return rows


@parsed
def _triangles(lu: Any) -> Any:
    return np.tril(lu, -1) + np.eye(len(lu)), np.triu(lu)


@solver("scipy.linalg.lu_factor")
def lu_factor(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    a = _double(a, check_finite, True)
    if a.ndim != 2 or a.shape[0] != a.shape[1] or not a.size:
        refuse("`lu_factor` cannot be compiled for this shape", "Pass a square matrix.")
    packed = primitive(kernels.pivoted_lu, frozen(a[:, : len(a)]))
    found, pivots = packed[:-1].copy(), packed[-1].real.astype(np.int32)
    is_singular = np.any(np.diagonal(found) == 0)
    if is_singular:
        warnings.warn("Singular matrix.", scipy.linalg.LinAlgWarning, stacklevel=2)

    def residual(lu: Any) -> Any:
        return np.matmul(*_triangles(lu)) - a[_row_order(pivots)]

    def inverse(defect: Any) -> Any:
        lower, upper = _triangles(np.where(is_singular, np.eye(len(a)), found))
        half = scipy.linalg.solve_triangular(lower, defect, lower=True, check_finite=False)
        inner = scipy.linalg.solve_triangular(upper, half.T, "T", check_finite=False).T
        return (lower @ np.tril(inner, -1) + np.triu(inner) @ upper) * (
            np.nan if is_singular else 1.0
        )

    return refined(found, residual, inverse), pivots


@solver("scipy.linalg.lu")
def lu(
    a: Any,
    permute_l: Any = False,
    overwrite_a: Any = False,
    check_finite: Any = True,
    p_indices: Any = False,
) -> Any:
    found, pivots = lu_factor(a, False, check_finite)
    (lower, upper), rows = _triangles(found), np.argsort(_row_order(pivots))
    if permute_l:
        return lower[rows], upper
    return rows.astype(np.int32) if p_indices else np.eye(len(rows))[rows], lower, upper


@solver("scipy.linalg.lu_solve")
def lu_solve(
    lu_and_piv: Any, b: Any, trans: Any = 0, overwrite_b: Any = False, check_finite: Any = True
) -> Any:
    lu, b = _square(lu_and_piv[0], False, True), _double(b, check_finite, True)
    x, rows = _columns(b, len(lu)), _row_order(lu_and_piv[1])
    if np.any(np.diagonal(lu) == 0):
        refuse("`lu_solve` cannot be compiled for a singular matrix", "Test the diagonal first.")

    def through(x: Any, is_lower: Any) -> Any:
        return scipy.linalg.solve_triangular(lu, x, trans, is_lower, is_lower, check_finite=False)

    if trans == 0:
        return through(through(x[rows], True), False).reshape(b.shape)
    return through(through(x, False), True)[np.argsort(rows)].reshape(b.shape)


@parsed
def _chosen(indices: Any, n: Any) -> Any:
    first, last = (0, n - 1) if indices is None else indices
    if not 0 <= first <= last < n:
        raise ValueError("Requested eigenvalue indices are not valid.")
    return first, last + 1


@parsed
def _with_scipys_signs(vectors: Any, a: Any, b: Any, **options: Any) -> Any:
    theirs = primitive(kernels.eigenvectors, *frozen((vectors, a, b)), **options)
    return vectors * np.where(np.sum(frozen(vectors).conj() * theirs, 0).real < 0, -1.0, 1.0)


@parsed
def _hermitian(a: Any, lower: Any) -> Any:
    half = np.tril(a, -1) if lower else np.triu(a, 1)
    return half + half.conj().T + np.diag(np.diagonal(a).real)


@solver("scipy.linalg.eigh")
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: Any = True,
    eigvals_only: Any = False,
    check_finite: Any = True,
    subset_by_index: Any = None,
    driver: Any = None,
) -> Any:
    reduced = a = _hermitian(_square(a, check_finite, True), lower)
    first, stop = _chosen(subset_by_index, len(a))
    if b is not None:
        b = _hermitian(_square(b, check_finite, True), lower)
        factor = np.linalg.cholesky(b)
        half = scipy.linalg.solve_triangular(factor, a, lower=True, check_finite=False)
        reduced = scipy.linalg.solve_triangular(
            factor, half.conj().T, lower=True, check_finite=False
        )
    if eigvals_only:
        return np.linalg.eigvalsh(reduced)[first:stop]
    values, vectors = np.linalg.eigh(reduced, "L" if lower else "U")
    vectors, kind = vectors[:, first:stop], "lower" if lower else "upper"
    if b is not None:
        vectors = scipy.linalg.solve_triangular(factor, vectors, "C", True, check_finite=False)
    options = {
        "problem": kind if b is None else f"general {kind}",
        "first": first,
        "driver": driver,
    }
    return values[first:stop], _with_scipys_signs(vectors, a, a if b is None else b, **options)


@solver("scipy.linalg.eigvalsh")
def eigvalsh(
    a: Any,
    b: Any = None,
    *,
    lower: Any = True,
    check_finite: Any = True,
    subset_by_index: Any = None,
) -> Any:
    options = {"lower": lower, "check_finite": check_finite, "subset_by_index": subset_by_index}
    return eigh(a, b, eigvals_only=True, **options)


@solver("scipy.linalg.eigh_tridiagonal")
def eigh_tridiagonal(
    d: Any, e: Any, eigvals_only: Any = False, select: Any = "a", select_range: Any = None
) -> Any:
    d, e = _double(d, True), _double(e, True)
    if select not in ("a", "i"):
        refuse(f"`select={select!r}` cannot be compiled", "Select by index.")
    if len(d) != len(e) + 1:
        raise ValueError("d must have one more element than e")
    first, stop = _chosen(select_range if select == "i" else None, len(d))
    matrix = np.diag(d) + np.diag(e, -1)
    if eigvals_only:
        return np.linalg.eigvalsh(matrix)[first:stop]
    values, vectors = np.linalg.eigh(matrix)
    options = {"problem": "tridiagonal", "first": first, "driver": None}
    return values[first:stop], _with_scipys_signs(vectors[:, first:stop], d, e, **options)


@solver("scipy.linalg.eigvalsh_tridiagonal")
def eigvalsh_tridiagonal(d: Any, e: Any, select: Any = "a", select_range: Any = None) -> Any:
    return eigh_tridiagonal(d, e, True, select, select_range)
