"""Sparse linear algebra of `scipy.sparse.linalg`."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import scipy

from ad_compiler.frontend.sparse.algebra import identity
from ad_compiler.frontend.sparse.formats import Kind, is_sparse, made
from ad_compiler.frontend.sparse.matrix import as_sparse
from ad_compiler.frontend.state.forms import refuse
from ad_compiler.frontend.state.protocols import form, parsed
from ad_compiler.frontend.state.values import Model
from ad_compiler.library.numpy.registry import provides
from ad_compiler.library.sparse import entries, solving

# The exponential's first term that is left out is below 2**26 / 26!, or 2e-19.
_LONGEST_STEP, _TERMS = 2, 26
_ORDERINGS = ("COLAMD", "MMD_ATA", "MMD_AT_PLUS_A", "NATURAL")


@parsed
def _floating(*dtypes: Any) -> Any:
    return np.result_type(np.float32, *dtypes)


@parsed
def _ordering(name: Any) -> Any:
    if (name := "COLAMD" if name is None else name.upper()) not in _ORDERINGS:
        raise ValueError("invalid value for 'ColPerm' parameter")
    return name


@parsed
def _note_sorting(A: Any) -> None:
    """SciPy sorts a compressed matrix in place, which changes what its arrays show."""
    if A._kind.format in ("csr", "csc") and not (_is_callers(A) or A._is_sorted):
        A._is_faithful = A._is_canonical()


@form()
def _is_callers(machine: Any, matrix: Any = None) -> Any:
    return machine.dispatch(lambda option: id(option) in machine.inputs.sources, matrix)


@provides("scipy.sparse.linalg.spsolve")
@parsed
def spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: Any = True) -> Any:
    A, right = as_sparse(A), b.toarray() if is_sparse(b) else np.asarray(b)
    _note_sorting(A)
    a = entries.typed(A._entries(), _floating(A.dtype, right.dtype))
    # As SciPy does, take the rows of a CSR matrix as the columns of its transpose.
    is_flipped, ordering = A._kind.format == "csr", _ordering(permc_spec)
    a = entries.transposed(a) if is_flipped else a
    is_column = right.ndim == 2 and right.shape[1] == 1
    x = solving.solve(a, right[:, 0] if is_column else right, ordering, is_flipped)
    if solving.is_singular(a, ordering):
        warnings.warn("Matrix is exactly singular", scipy.sparse.linalg.MatrixRankWarning, 1)
    if is_sparse(b) and x.ndim == 2:
        return made(Kind(None, A._kind.is_array), entries.of_dense(x))
    return x


class Factors(Model):
    """What `splu` gives. The factors themselves stay with the routine that solves."""

    manual = "docs/sparse.md"
    _matrix: Any
    _ordering: Any

    @property
    def shape(self) -> Any:
        return self._matrix.height, self._matrix.width

    def _solve(self, b: Any, transposed: Any) -> Any:
        return solving.solve(self._matrix, b, self._ordering, transposed)

    def solve(self, rhs: Any, trans: Any = "N") -> Any:
        if trans not in ("N", "T", "H"):
            raise ValueError("trans must be N, T, or H")
        b = np.asarray(rhs).astype(self._matrix.values.dtype, casting="safe")
        if trans == "H":
            return np.conj(self._solve(np.conj(b), True))
        return self._solve(b, trans == "T")


@form()
def _factors(machine: Any = None, /, **fields: Any) -> Any:
    Factors.stands_for = scipy.sparse.linalg.SuperLU
    return machine.merger().new_object(Factors, fields)


@provides("scipy.sparse.linalg.splu")
@parsed
def splu(
    A: Any,
    permc_spec: Any = None,
    diag_pivot_thresh: Any = None,
    relax: Any = None,
    panel_size: Any = None,
    options: Any = None,
) -> Any:
    """The last four only trade accuracy for speed, so the defaults serve for them."""
    _note_sorting(A := as_sparse(A))
    a = entries.copied(entries.typed(A._entries(), _floating(A.dtype)))
    solving.require_square(a)
    if solving.is_singular(a, ordering := _ordering(permc_spec)):
        raise RuntimeError("Factor is exactly singular")
    return _factors(_matrix=a, _ordering=ordering)


@provides("scipy.sparse.linalg.factorized")
@parsed
def factorized(A: Any) -> Any:
    return splu(A).solve


@provides("scipy.sparse.linalg.inv")
@parsed
def inv(A: Any) -> Any:
    if not is_sparse(A):
        raise TypeError("Input must be a sparse arrays")
    x = splu(A).solve(entries.dense(identity(A._height, A.dtype)))
    return made(Kind(None, A._kind.is_array), entries.of_dense(x))


@provides("scipy.sparse.linalg.spsolve_triangular")
@parsed
def spsolve_triangular(
    A: Any,
    b: Any,
    lower: Any = True,
    overwrite_A: Any = False,
    overwrite_b: Any = False,
    unit_diagonal: Any = False,
) -> Any:
    A, b = as_sparse(A), np.asarray(b)
    a = entries.typed(A._entries(), _floating(A.dtype, b.dtype))
    solving.require_square(a)
    below = a.rows - a.columns if lower else a.columns - a.rows
    if np.any((below < 0) & (a.values != 0)):
        refuse("this matrix is not triangular, so SciPy's result is not defined", "Use `tril`.")
    a = entries.filtered(a, below > 0 if unit_diagonal else below >= 0)
    if unit_diagonal:
        a = entries.joined((a, identity(a.height, a.values.dtype)), a.height, a.width)
    elif np.any(entries.diagonal(a, 0) == 0):
        raise np.linalg.LinAlgError("A is singular: zero entry on diagonal.")
    return solving.solve(a, b, "triangular", False)


@provides("scipy.sparse.linalg.norm")
@parsed
def norm(x: Any, ord: Any = None, axis: Any = None) -> Any:
    if not is_sparse(x):
        raise TypeError("input is not sparse. use numpy.linalg.norm")
    a = x._distinct()
    if axis is None and ord in (None, "fro", "f"):
        return np.linalg.norm(a.values)
    if not (ord in (1, np.inf) if axis is None else axis in (0, 1, -1, -2) and ord in (None, 1, 2)):
        refuse("this norm of a sparse matrix cannot be compiled", "Use `.toarray()` first.")
    a = a if (ord != 1 if axis is None else axis % 2) else entries.transposed(a)
    if axis is not None and ord != 1:
        squares = entries.scattered(a.height, np.abs(a.values) ** 2, a.rows)
        return np.sqrt(squares)
    sizes = np.abs(a.values)
    totals = entries.scattered(a.height, sizes.astype(sizes.sum().dtype), a.rows)
    return totals.max() if axis is None else totals


@provides("scipy.sparse.linalg.expm_multiply")
@parsed
def expm_multiply(A: Any, B: Any) -> Any:
    """Taylor's series, in steps that are short enough for its terms not to cancel."""
    A, x = as_sparse(A), B.toarray() if is_sparse(B) else np.asarray(B)
    solving.require_square(A._entries())
    dtype, shift = np.result_type(A.dtype, x.dtype, 1.0), A.trace() / max(len(x), 1)
    A = A - shift * made(A._kind, identity(A._height, dtype))
    steps, x = max(int(np.ceil(norm(A, 1) / _LONGEST_STEP)), 1), x.astype(dtype)
    for _ in range(steps):
        term = x
        for k in range(1, _TERMS):
            term = (A @ term / (k * steps)).astype(dtype)
            x = x + term
        x = (x * np.exp(shift / steps)).astype(dtype)
    return made(Kind(None, B._kind.is_array), entries.of_dense(x)) if is_sparse(B) else x


@provides("scipy.sparse.linalg.matrix_power")
@parsed
def matrix_power(A: Any, power: Any) -> Any:
    return A._matrix_power(power)
