"""The classes of sparse matrices, with their subscripts."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad_compiler.frontend.sparse import dense
from ad_compiler.frontend.sparse.algebra import Algebra, operand, summed
from ad_compiler.frontend.sparse.assembly import table_of
from ad_compiler.frontend.sparse.formats import BASES, Kind, is_sparse, made
from ad_compiler.frontend.state.forms import refuse
from ad_compiler.frontend.state.protocols import parsed
from ad_compiler.library.sparse import building, entries

# Up to so many elements, a block of a table is looked up element by element.
_LARGEST_BLOCK = 4096
_CONVERT = "Convert it with `.tocsr()` first."


@parsed
def _is_whole(key: Any) -> Any:
    return isinstance(key, slice) and key.start is None and key.stop is None and key.step is None


@parsed
def _part(key: Any) -> Any:
    if key is None or is_sparse(key):
        refuse("this subscript of a sparse matrix cannot be compiled", "Use positions or slices.")
    return slice(None) if key is Ellipsis else key


class Sparse(Algebra):
    def _keys(self, key: Any) -> Any:
        """A key for each axis, and the positions that it selects."""
        if self._kind.format not in ("csr", "csc", "lil", "dok", None):
            refuse(f"a subscript of a {self._kind.format} matrix cannot be compiled", _CONVERT)
        keys = key if isinstance(key, tuple) else (key,)
        if len(keys) > 2:
            raise IndexError("too many indices for a sparse matrix")
        row, column = _part(keys[0]), _part(keys[1] if len(keys) > 1 else Ellipsis)
        rows = entries.positions(row, 0, self._height)
        return row, column, rows, entries.positions(column, 1, self._width)

    def _values_at(self, rows: Any, columns: Any) -> Any:
        return entries.values_at(self._entries(), rows, columns)

    def _block(self, row: Any, column: Any, rows: Any, columns: Any) -> Any:
        """The entries in these rows and columns, in the format's order if the keys keep that."""
        a = self._entries()
        if self._kind.format == "csc":
            a, row, column, rows, columns = entries.transposed(a), column, row, columns, rows
        if not _is_whole(column):
            a = a if _is_whole(row) else entries.with_rows(a, rows)
            a = entries.with_columns(a, columns)
        else:
            a = entries.copied(a) if _is_whole(row) else entries.with_rows(a, rows)
        is_forward = isinstance(column, slice) and column.step is None
        is_sorted = self._is_sorted if is_forward else False
        a = entries.transposed(a) if self._kind.format == "csc" else a
        is_faithful = self._is_faithful & entries.are_distinct(columns)
        return made(self._kind, a, is_sorted, is_faithful, self._is_wide)

    def __getitem__(self, key: Any) -> Any:
        row, column, rows, columns = self._keys(key)
        if not (rows.ndim or columns.ndim):
            return self._values_at(rows, columns)
        is_grid = rows.ndim == 2 and rows.shape[1] == 1 and (columns.ndim == 1 or len(columns) == 1)
        has_slice = isinstance(row, slice) or isinstance(column, slice)
        if is_grid or (
            max(rows.ndim, columns.ndim) == 1 and (has_slice or rows.ndim != columns.ndim)
        ):
            block = self._block(row, column, np.ravel(rows), np.ravel(columns))
            is_line = self._kind.is_array and not (rows.ndim and columns.ndim)
            return dense.as_line(block.toarray().ravel()) if is_line else block
        if has_slice:
            raise IndexError("a slice of a sparse matrix cannot be paired with a 2-D index")
        values = self._values_at(*np.broadcast_arrays(rows, columns))
        if values.ndim == 1 and self._kind.format in ("csr", "csc"):
            return self._dense(values)
        if values.ndim == 1 and self._kind.is_array:
            return dense.as_line(values)
        return summed(self._kind, entries.of_grid(np.atleast_2d(values)), False, False)

    def getrow(self, i: Any) -> Any:
        return self.tocsr()[i, :]

    def getcol(self, j: Any) -> Any:
        column = self.tocsr()[:, j]
        return column.tocsc() if self._kind.format == "csc" else column

    def __setitem__(self, key: Any, value: Any) -> None:
        row, column, rows, columns = self._keys(key)
        value = np.asarray(value.toarray() if is_sparse(value) else value).astype(self.dtype)
        if rows.ndim == 1 == columns.ndim and (isinstance(row, slice) or isinstance(column, slice)):
            rows = rows[:, None]
        if rows.ndim or columns.ndim:
            rows, columns = np.broadcast_arrays(rows, columns)
        if value.ndim > rows.ndim or (value.ndim and value.size == rows.size and 1 in rows.shape):
            value = value.reshape(rows.shape)
        self._assign(rows, columns, np.broadcast_to(value, rows.shape) if rows.ndim else value[()])

    def setdiag(self, values: Any, k: Any = 0) -> None:
        if (k > 0 and k >= self._width) or (k < 0 and -k >= self._height):
            raise ValueError("k exceeds array dimensions")
        rows, columns = building.diagonal_positions(k, self._height, self._width)
        values = np.asarray(values).astype(self.dtype)
        if values.ndim:
            rows, columns, values = rows[: len(values)], columns[: len(values)], values[: len(rows)]
        self._assign(*np.broadcast_arrays(rows, columns, values))

    def _assign(self, rows: Any, columns: Any, values: Any) -> None:
        """Entries that exist are overwritten in place, as SciPy does."""
        rows, columns, values = np.ravel(rows), np.ravel(columns), np.ravel(values)
        if not self._is_sorted:
            self._take(self._distinct(), True, False)
        if entries.overwrite(self._entries(), self._values, rows, columns, values) < len(rows):
            added = entries.conformed(rows, columns, np.zeros_like(values), *self.shape)
            added = entries.filtered(added, entries.matters(values))
            self._take(entries.joined((self._entries(), added), *self.shape), False, False)
            self._take(self._distinct(), True, False)
            entries.overwrite(self._entries(), self._values, rows, columns, values)


class Editable(Sparse):
    """A format for assembly. With a table, an entry costs time in the length of its row alone."""

    def _prepare(self) -> Any:
        if self._table is None:
            self._table, self._is_sorted = table_of(self._distinct()), False
        return self

    def _values_at(self, rows: Any, columns: Any) -> Any:
        if self._table is None:
            return entries.values_at(self._entries(), rows, columns)
        if not rows.ndim:
            return self._table.get(rows, columns)
        values, i, j = np.zeros(rows.size, self.dtype), rows.flatten(), columns.flatten()
        for k in range(len(values)):
            values[k] = self._table.get(i[k], j[k])
        return values.reshape(rows.shape)

    def _block(self, row: Any, column: Any, rows: Any, columns: Any) -> Any:
        if self._table is not None and len(rows) * len(columns) <= _LARGEST_BLOCK:
            a = entries.of_grid(self._values_at(*np.broadcast_arrays(rows[:, None], columns)))
        else:
            a = entries.with_columns(entries.with_rows(self._entries(), rows), columns)
        return made(self._kind, a._replace(height=len(rows), width=len(columns)))

    def _assign(self, rows: Any, columns: Any, values: Any) -> None:
        table, matters = self._prepare()._table, entries.matters(values)
        if not rows.ndim:
            table.put(rows, columns, values, matters)
            return
        i, j, new, matters = rows.flatten(), columns.flatten(), values.flatten(), matters.flatten()
        for k in range(len(new)):
            table.put(i[k], j[k], new[k], matters[k])

    def _become(self, result: Any) -> Any:
        a = result._entries() if is_sparse(result) else entries.of_grid(np.asarray(result))
        self._take(entries.typed(a, self.dtype), False, False)
        return self

    def __iadd__(self, other: Any) -> Any:
        return self._become(self + operand(other))

    def __isub__(self, other: Any) -> Any:
        return self._become(self - operand(other))


BASES.update({None: Sparse, "lil": Editable, "dok": Editable})


@parsed
def as_sparse(value: Any, is_array: Any = False) -> Any:
    """`value` if it is sparse, and otherwise a COO matrix of it."""
    if is_sparse(value):
        return value
    array = np.asarray(value)
    if array.ndim > 2 or (array.ndim < 2 and is_array):
        refuse("a sparse array that has not two axes cannot be compiled", "Reshape it first.")
    a = entries.of_dense(np.atleast_2d(array))
    return made(Kind("coo", is_array), a, True, entries.has_no_zero(a))
