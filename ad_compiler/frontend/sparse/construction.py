"""Sparse matrices of `scipy.sparse`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ad_compiler.frontend.sparse.algebra import identity as unit_entries
from ad_compiler.frontend.sparse.algebra import summed
from ad_compiler.frontend.sparse.constants import of_constants
from ad_compiler.frontend.sparse.formats import (
    Kind,
    each,
    is_sparse,
    made,
    result_of,
    shares_with_coo,
)
from ad_compiler.frontend.sparse.matrix import as_sparse
from ad_compiler.frontend.state.forms import refuse
from ad_compiler.frontend.state.protocols import parsed
from ad_compiler.ir.types import is_inexact
from ad_compiler.library.numpy.registry import provides
from ad_compiler.library.sparse import building, entries

_FLOATING = "floating"  # the dtype of `diags` if none is given


@parsed
def _values(data: Any, dtype: Any, copy: Any) -> Any:
    return np.array(data, dtype) if copy else np.asarray(data, dtype)


@parsed
def _is_wide(kind: Any, indices: Any) -> Any:
    """The `_array` classes keep the width of the indices that they are given."""
    return kind.is_array and isinstance(indices, np.ndarray) and indices.dtype == np.int64


@parsed
def _from_bands(is_array: Any, bands: Any, offsets: Any, shape: Any) -> Any:
    if shape is None:
        raise ValueError("expected a shape argument")
    bands = np.atleast_2d(bands)
    a = building.of_bands(bands, offsets, shape)
    matrix = made(Kind("dia", is_array), entries.with_values(a, bands), False, True)
    matrix._picks = a.values
    return matrix


@parsed
def _from_parts(kind: Any, parts: Any, shape: Any, dtype: Any, copy: Any) -> Any:
    if len(parts) == 2 and np.isscalar(parts[0]) and np.isscalar(parts[1]):
        a = entries.blank(*building.dimensions(parts), np.float64 if dtype is None else dtype)
        return made(kind, a, True, True)._prepare()
    if len(parts) == 2 and kind.format == "dia":
        return _from_bands(kind.is_array, _values(parts[0], dtype, copy), parts[1], shape)
    if len(parts) == 2 and kind.format in ("coo", "csr", "csc") and len(parts[1]) == 2:
        rows, columns = parts[1][0], parts[1][1]
        a = building.of_coordinates(_values(parts[0], dtype, copy), rows, columns, shape)
        coordinates = made(Kind("coo", kind.is_array), a, False, True, _is_wide(kind, rows))
        return coordinates.asformat(kind.format)
    if len(parts) != 3 or kind.format not in ("csr", "csc"):
        refuse(f"a {kind.format} matrix cannot be made from this tuple", "See docs/sparse.md.")
    if kind.format == "csc":
        flipped = None if shape is None else (shape[1], shape[0])
        return _from_parts(Kind("csr", kind.is_array), parts, flipped, dtype, copy).T
    a = building.of_compressed_rows(_values(parts[0], dtype, copy), parts[1], parts[2], shape)
    return made(kind, a, False, True, _is_wide(kind, parts[1]) or _is_wide(kind, parts[2]))


def _class(kind: Kind) -> None:
    @provides(f"scipy.sparse.{kind.format}_{'array' if kind.is_array else 'matrix'}")
    @parsed
    def construct(arg1: Any, shape: Any = None, dtype: Any = None, copy: Any = False) -> Any:
        if (known := of_constants(kind, arg1, shape, dtype)) is not None:
            return known
        if isinstance(arg1, tuple):
            return _from_parts(kind, arg1, shape, dtype, copy)
        source = as_sparse(arg1 if is_sparse(arg1) else np.asarray(arg1, dtype), kind.is_array)
        if shape is not None and (shape[0] != source._height or shape[1] != source._width):
            refuse("a sparse matrix cannot be given another shape than its source has", "Omit it.")
        if dtype is not None:
            source = source.astype(dtype, copy=False)
        if kind.format == "csr" and not is_sparse(arg1):  # it is in order already
            return made(kind, source._entries(), True, source._is_faithful)
        return source._as(
            kind, copy or (kind.format == "coo" and not shares_with_coo(source._kind, True))
        )


for _format in ("coo", "csc", "csr", "dia", "dok", "lil"):
    _class(Kind(_format, False))
    _class(Kind(_format, True))


@parsed
def _diagonals(is_array: Any, diagonals: Any, offsets: Any, shape: Any, dtype: Any) -> Any:
    if np.ndim(offsets) == 0:
        if np.ndim(diagonals) > 1:
            raise ValueError("Different number of diagonals and offsets.")
        diagonals, offsets = (diagonals,), (offsets,)
    a = building.of_diagonals(each(np.asarray, diagonals), each(operator.index, offsets), shape)
    if dtype is _FLOATING:
        dtype = None if is_inexact(a.values.dtype) else np.float64
    return made(Kind("dia", is_array), a if dtype is None else entries.typed(a, dtype), False, True)


@provides("scipy.sparse.diags")
@parsed
def diags(
    diagonals: Any, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = _FLOATING
) -> Any:
    return _diagonals(False, diagonals, offsets, shape, dtype).asformat(format)


@provides("scipy.sparse.diags_array")
@parsed
def diags_array(
    diagonals: Any,
    /,
    *,
    offsets: Any = 0,
    shape: Any = None,
    format: Any = None,
    dtype: Any = _FLOATING,
) -> Any:
    return _diagonals(True, diagonals, offsets, shape, dtype).asformat(format)


@provides("scipy.sparse.spdiags")
@parsed
def spdiags(data: Any, diags: Any, m: Any = None, n: Any = None, format: Any = None) -> Any:
    data = np.asarray(data)
    shape = (m, n) if n is not None else m if m is not None else (len(data[0]), len(data[0]))
    return _from_bands(False, data, diags, shape).asformat(format)


@parsed
def _eye(is_array: Any, m: Any, n: Any, k: Any, dtype: Any, format: Any) -> Any:
    a = building.of_diagonals((np.ones(1, dtype),), (k,), (m, m if n is None else n))
    return made(Kind(format or "dia", is_array), a, True, True)._prepare()


@provides("scipy.sparse.eye")
@parsed
def eye(m: Any, n: Any = None, k: Any = 0, dtype: Any = float, format: Any = None) -> Any:
    return _eye(False, m, n, k, dtype, format)


@provides("scipy.sparse.eye_array")
@parsed
def eye_array(m: Any, n: Any = None, *, k: Any = 0, dtype: Any = float, format: Any = None) -> Any:
    return _eye(True, m, n, k, dtype, format)


@provides("scipy.sparse.identity")
@parsed
def identity(n: Any, dtype: Any = "d", format: Any = None) -> Any:
    return _eye(False, n, n, 0, dtype, format)


@parsed
def _finished(kind: Any, a: Any, format: Any, dtype: Any = None) -> Any:
    """From entries in any order."""
    kind, a = Kind(format or kind.format, kind.is_array), entries.typed(a, dtype or a.values.dtype)
    return (
        summed(kind, a, False, False) if kind.format in ("csr", "csc") else made(kind, a)
    )._prepare()


@provides("scipy.sparse.kron")
@parsed
def kron(A: Any, B: Any, format: Any = None) -> Any:
    a, b = as_sparse(A), as_sparse(B)
    kind = Kind(None, result_of("kron", a, b)[0].is_array)
    return _finished(kind, building.kron(a._entries(), b._entries()), format)


@provides("scipy.sparse.kronsum")
@parsed
def kronsum(A: Any, B: Any, format: Any = None) -> Any:
    A, B = as_sparse(A), as_sparse(B)
    (kind, dtype), a, b = result_of("kronsum", A, B), A._entries(), B._entries()
    if a.height != a.width or b.height != b.width:
        raise ValueError("A and B must be square")
    first = building.kron(unit_entries(b.height, dtype), a)
    second = building.kron(b, unit_entries(a.height, dtype))
    return _finished(kind, entries.joined((first, second), first.height, first.width), format)


@parsed
def _block(value: Any) -> Any:
    return None if value is None else as_sparse(value)


@parsed
def _line(blocks: Any) -> Any:
    return each(_block, blocks)


@parsed
def _entries(block: Any) -> Any:
    return None if block is None else block._entries()


@parsed
def _line_entries(blocks: Any) -> Any:
    return each(_entries, blocks)


@parsed
def _grid(name: Any, given: Any, grid: Any, format: Any, dtype: Any) -> Any:
    a = building.of_blocks(each(_line_entries, grid))
    return _finished(result_of(name, given)[0], a, format, dtype)


@provides("scipy.sparse.bmat")
@parsed
def bmat(blocks: Any, format: Any = None, dtype: Any = None) -> Any:
    grid = each(_line, blocks)
    return _grid("bmat", grid, grid, format, dtype)


@provides("scipy.sparse.block_array")
@parsed
def block_array(blocks: Any, *, format: Any = None, dtype: Any = None) -> Any:
    grid = each(_line, blocks)
    return _grid("block_array", grid, grid, format, dtype)


@provides("scipy.sparse.hstack")
@parsed
def hstack(blocks: Any, format: Any = None, dtype: Any = None) -> Any:
    line = _line(blocks)
    return _grid("hstack", line, (line,), format, dtype)


@provides("scipy.sparse.vstack")
@parsed
def vstack(blocks: Any, format: Any = None, dtype: Any = None) -> Any:
    line = _line(blocks)
    return _grid("vstack", line, each(lambda block: (block,), line), format, dtype)


@provides("scipy.sparse.block_diag")
@parsed
def block_diag(mats: Any, format: Any = None, dtype: Any = None) -> Any:
    if isinstance(mats, np.ndarray) and mats.ndim == 3:
        kind, _ = result_of("block_diag", (np.ones((2, 2)),))
        return _finished(kind, building.of_stack(mats), format, dtype)
    blocks = _line(mats)
    a = building.along_diagonal(_line_entries(blocks))
    return _finished(result_of("block_diag", blocks)[0], a, format, dtype)


def _triangle(name: str, keeps: Any) -> None:
    @provides(f"scipy.sparse.{name}")
    @parsed
    def triangle(A: Any, k: Any = 0, format: Any = None) -> Any:
        whole = as_sparse(A).tocoo()
        a = whole._entries()
        a = entries.filtered(a, keeps(a.columns - a.rows, k))
        kind, _ = result_of(name, whole)
        return made(kind, a, False, whole._is_faithful, whole._is_wide).asformat(format)


_triangle("triu", operator.ge)
_triangle("tril", operator.le)


@provides("scipy.sparse.find")
@parsed
def find(A: Any) -> Any:
    matrix = as_sparse(A)
    a = entries.merged(matrix._entries(), False)
    a = entries.filtered(a, entries.matters(a.values))
    if not entries.has_no_zero(a):
        refuse("`find` would drop a zero that has a derivative", "Use the whole matrix.")
    index = np.int64 if matrix._is_wide else np.int32
    return a.rows.astype(index), a.columns.astype(index), a.values


@provides("scipy.sparse.csgraph.laplacian")
@parsed
def laplacian(
    csgraph: Any, normed: Any = False, return_diag: Any = False, use_out_degree: Any = False
) -> Any:
    graph = as_sparse(csgraph)
    a, n = graph._entries(), graph._height
    if n != graph._width:
        raise ValueError("csgraph must be a square matrix or array")
    a = entries.filtered(a, a.rows != a.columns)
    if normed and a.values.dtype.kind in "biu":
        a = entries.typed(a, np.float64)
    degrees = diagonal = entries.scattered(n, a.values, a.rows if use_out_degree else a.columns)
    if normed:
        diagonal = (degrees != 0).astype(degrees.dtype)
        degrees = np.sqrt(np.where(degrees != 0, degrees, 1))
        a = entries.with_values(a, a.values / degrees[a.rows] / degrees[a.columns])
    parts = entries.with_values(a, -a.values), building.of_diagonals((diagonal,), (0,), (n, n))
    result = made(Kind(None, graph._kind.is_array), entries.joined(parts, n, n))
    result = result if is_sparse(csgraph) else result.toarray()
    return (result, degrees) if return_diag else result
