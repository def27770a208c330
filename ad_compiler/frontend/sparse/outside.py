"""Sparse matrices and factorisations that exist outside the call.

The guards take them apart on each call, so their arrays are inputs like any others.
"""

from __future__ import annotations

import functools
import weakref
from typing import Any

import numpy as np
import scipy

from ad_compiler.frontend.sparse import formats
from ad_compiler.frontend.sparse.linalg import Factors
from ad_compiler.frontend.state.protocols import MODELS
from ad_compiler.library.sparse import solving
from ad_compiler.library.sparse.entries import Entries

# By the id of a matrix: copies of its index arrays, and the positions that those describe.
_positions: dict[int, tuple[Any, ...]] = {}


def _expanded(matrix: Any) -> tuple[Any, Any, bool]:
    """Rows and columns, which are checked, and whether they are sorted and distinct."""
    height, width = matrix.shape
    if matrix.format == "coo":
        major, minor = (np.array(x, np.int64) for x in matrix.coords)
    else:
        counts = np.diff(matrix.indptr)
        major, minor = np.repeat(np.arange(len(counts)), counts), matrix.indices.astype(np.int64)
    rows, columns = (minor, major) if matrix.format == "csc" else (major, minor)
    is_inside = len(rows) == len(columns) and np.all(
        (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    )
    if not is_inside:
        raise ValueError("the index arrays of this sparse matrix do not fit its shape")
    down, right = np.diff(major), np.diff(minor)
    return rows, columns, bool(np.all((down > 0) | ((down == 0) & (right > 0))))


def matrix_fields(given: Any) -> dict[str, Any]:
    matrix = given if given.format in formats.OPEN_FORMATS else given.tocoo()
    indices = matrix.coords if matrix.format == "coo" else (matrix.indptr, matrix.indices)
    known = _positions.get(id(given))
    if not (known and known[0] == matrix.shape and all(map(np.array_equal, known[1], indices))):
        if known is None:
            weakref.finalize(given, _positions.pop, id(given), None)
        known = _positions[id(given)] = matrix.shape, [x.copy() for x in indices], _expanded(matrix)
    rows, columns, is_sorted = known[2]
    entries = Entries(rows, columns, matrix.data, *matrix.shape)
    is_wide = indices[1].dtype == np.int64
    return formats.fields_of(entries, is_sorted, given.format != "bsr", is_wide)


class Triangles(Factors):
    """SciPy's own factors: `A[i, j]` is `(L @ U)[row_order[i], column_order[j]]`."""

    _upper: Any
    _row_order: Any
    _column_order: Any

    def _solve(self, b: Any, transposed: Any) -> Any:
        first, second = self._matrix, self._upper
        before, after = self._row_order, self._column_order
        if transposed:
            first, second, before, after = second, first, after, before
        if b.ndim == 0 or len(b) != len(before):
            raise ValueError("b is of incompatible size")
        permuted = np.zeros_like(b)
        permuted[before] = b
        half = solving.solve(first, permuted, "triangular", transposed)
        return solving.solve(second, half, "triangular", transposed)[after]


def _entries(matrix: Any) -> Entries:
    rows, columns, _ = _expanded(matrix)
    return Entries(rows, columns, matrix.data.copy(), *matrix.shape)


@functools.lru_cache(maxsize=8)  # a factorisation never changes
def _factor_fields(factors: Any) -> dict[str, Any]:
    orders = {"_row_order": factors.perm_r.copy(), "_column_order": factors.perm_c.copy()}
    return {"_matrix": _entries(factors.L), "_upper": _entries(factors.U), **orders}


def _model_of(value: Any) -> Any:
    if type(value).__name__ == "SuperLU":
        Triangles.stands_for = type(value)
        return Triangles, _factor_fields
    if not type(value).__module__.startswith("scipy.sparse.") or not scipy.sparse.issparse(value):
        return None
    return (formats.model_class(formats.kind_of(value)), matrix_fields) if value.ndim == 2 else None


MODELS.append(_model_of)
