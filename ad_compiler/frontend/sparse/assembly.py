"""The entries of a LIL or DOK matrix, which a program reads and sets one at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad_compiler.frontend.sparse.formats import new
from ad_compiler.frontend.state.protocols import parsed
from ad_compiler.frontend.state.values import Model
from ad_compiler.library.sparse import entries


class Table(Model):
    """Lists of the entries, in which those of each row are linked from the newest to the oldest.

    Position 0 is no entry. It ends each chain, and its value is zero.
    """

    stands_for = object
    newest: Any
    older: Any
    rows: Any
    columns: Any
    values: Any

    def find(self, row: Any, column: Any) -> Any:
        position = self.newest[row]
        while position > 0 and self.columns[position] != column:
            position = self.older[position]
        return position

    def get(self, row: Any, column: Any) -> Any:
        return self.values[self.find(row, column)]

    def put(self, row: Any, column: Any, value: Any, matters: Any) -> None:
        position = self.find(row, column)
        if position > 0:
            self.values[position] = value
        elif matters:
            self.older.append(self.newest[row])
            self.newest[row] = len(self.values)
            self.rows.append(row)
            self.columns.append(column)
            self.values.append(value)

    def entries(self, height: Any, width: Any) -> Any:
        rows, columns = np.array(self.rows)[1:], np.array(self.columns)[1:]
        return entries.conformed(rows, columns, np.array(self.values)[1:], height, width)


@parsed
def _listed(array: Any) -> Any:
    return list(np.concatenate((np.zeros(1, array.dtype), array)))


@parsed
def table_of(a: Any) -> Any:
    """From distinct entries."""
    newest, older = np.zeros(a.height, np.int64), np.zeros(len(a.rows), np.int64)
    for k in range(len(a.rows)):
        older[k], newest[a.rows[k]] = newest[a.rows[k]], k + 1
    rows, columns, values = _listed(a.rows), _listed(a.columns), _listed(a.values)
    return new(
        Table, newest=newest, older=_listed(older), rows=rows, columns=columns, values=values
    )
