"""What every sparse matrix has: a shape, conversions, and the arrays that SciPy would store."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ad_compiler.frontend.sparse import dense
from ad_compiler.frontend.sparse.formats import (
    OPEN_FORMATS,
    Kind,
    Stored,
    detached,
    made,
    real_class,
    shares_with_coo,
)
from ad_compiler.frontend.state.forms import refuse
from ad_compiler.library.sparse import building, entries
from ad_compiler.library.sparse.entries import Entries

_COMPRESSED = ("csr", "csc")
_UNKNOWN_STORAGE = (
    "which entries SciPy stores for this sparse matrix, or in which order, is not known in "
    "compiled code",
    "Use operations on the whole matrix, or keep the arrays that it was made from.",
)
_UNKNOWN_FORMAT = (
    "SciPy chooses the format of this sparse matrix by its data",
    "Convert it first, for example with `.tocsr()`.",
)


def _real(kind: Kind, a: Entries, is_faithful: bool, is_wide: bool) -> Any:
    """SciPy's own matrix, from what the program has computed."""
    assert kind.format is not None
    cls, shape = real_class(kind.format, kind.is_array), (int(a.height), int(a.width))
    index = np.int64 if is_wide or max(*shape, len(a.values)) >= 2**31 else np.int32
    rows, columns = a.rows.astype(index), a.columns.astype(index)
    if is_faithful and kind.format in _COMPRESSED:
        axis = _COMPRESSED.index(kind.format)
        counts = np.bincount((rows, columns)[axis], minlength=shape[axis])
        starts = np.concatenate([[0], np.cumsum(counts)]).astype(index)
        return cls((a.values, (columns, rows)[axis], starts), shape=shape)
    matrix = real_class("coo", kind.is_array)((a.values, (rows, columns)), shape=shape)
    if not (is_faithful and kind.format == "coo"):
        matrix.eliminate_zeros()
    return matrix.asformat(kind.format)


class Storage(Stored):
    def _entries(self) -> Any:
        if self._table is not None:
            return self._table.entries(self._height, self._width)
        values = self._values if self._picks is None else self._values.reshape(-1)[self._picks]
        return entries.conformed(self._rows, self._columns, values, self._height, self._width)

    def _distinct(self) -> Any:
        """The entries in the format's order, with one for each position."""
        if self._is_sorted:
            return self._entries()
        return entries.merged(self._entries(), self._kind.format == "csc")

    def _is_canonical(self) -> Any:
        """Whether SciPy stores just these entries, sorted and without duplicates."""
        if self._kind.format not in _COMPRESSED:  # it would convert them, and so sort them
            return self._is_faithful & (self._kind.format == "coo" or self._has_no_zero())
        by_column = self._kind.format == "csc"
        return self._is_faithful & entries.is_in_order(self._entries(), by_column)

    def _has_no_zero(self) -> Any:
        return entries.has_no_zero(self._entries())

    def _take(self, a: Any, is_sorted: Any, is_faithful: Any) -> None:
        self._rows, self._columns, self._values = a.rows, a.columns, a.values
        self._is_sorted, self._is_faithful, self._picks = is_sorted, is_faithful, None
        if self._table is not None:
            self._table = None
            self._prepare()

    def _prepare(self) -> Any:
        """A format that is made for assignments gets its table here."""
        return self

    def _like(self, a: Any) -> Any:
        """A matrix with the same positions."""
        return made(self._kind, a, self._is_sorted, self._is_faithful, self._is_wide)

    def _as(self, kind: Any, copy: Any) -> Any:
        """In another class. The values are shared where SciPy shares them."""
        a, source, target = self._entries(), self._kind.format, kind.format
        is_sorted, is_faithful = False, self._is_faithful
        if source == target or (source in _COMPRESSED and target == "coo"):
            is_sorted = self._is_sorted if source == target or source == "csr" else False
            a = entries.copied(a) if copy or source not in OPEN_FORMATS else a
        elif target in _COMPRESSED:
            count, a, is_sorted = len(a.values), entries.merged(a, target == "csc"), True
            if source != "coo":  # only that sums duplicates, and only the open ones keep zeros
                is_faithful = is_faithful & (len(a.values) == count)
                is_faithful = is_faithful & (source in _COMPRESSED or entries.has_no_zero(a))
        else:
            a, is_faithful = entries.copied(a), False
        return made(kind, a, is_sorted, is_faithful, self._is_wide)._prepare()

    def asformat(self, format: Any, copy: Any = False) -> Any:
        if format is None or format == self._kind.format:
            return self.copy() if copy else self
        return self._as(Kind(format, self._kind.is_array), copy)

    def tocsr(self, copy: Any = False) -> Any:
        return self.asformat("csr", copy)

    def tocsc(self, copy: Any = False) -> Any:
        return self.asformat("csc", copy)

    def tocoo(self, copy: Any = None) -> Any:
        return self.asformat(
            "coo", not shares_with_coo(self._kind, False) if copy is None else copy
        )

    def tolil(self, copy: Any = False) -> Any:
        return self.asformat("lil", copy)

    def todok(self, copy: Any = False) -> Any:
        return self.asformat("dok", copy)

    def todia(self, copy: Any = False) -> Any:
        return self.asformat("dia", copy)

    def copy(self) -> Any:
        return self._as(self._kind, True)

    def astype(self, dtype: Any, casting: Any = "unsafe", copy: Any = True) -> Any:
        if np.dtype(dtype) == self.dtype:
            return self.copy() if copy else self
        a = self._entries()
        a = entries.with_values(a, a.values.astype(dtype, casting=casting))
        is_faithful = self._is_canonical() & (self._kind.format != "coo")  # it may sum duplicates
        return made(self._kind, a, self._is_sorted, is_faithful, self._is_wide)._prepare()

    def toarray(self, order: Any = None) -> Any:
        return entries.dense(self._entries())

    def todense(self, order: Any = None) -> Any:
        return self._dense(self.toarray())

    def _dense(self, array: Any) -> Any:
        return array if self._kind.is_array else dense.as_matrix(array)

    def _exported(self) -> Any:
        a = self._entries()
        if self._kind.format is None:
            refuse(*_UNKNOWN_FORMAT)
        return _real, (self._kind, a, self._is_faithful, self._is_wide)

    @property
    def shape(self) -> Any:
        return self._height, self._width

    def get_shape(self) -> Any:
        return self.shape

    @property
    def ndim(self) -> Any:
        return 2

    @property
    def dtype(self) -> Any:
        return self._values.dtype

    @property
    def format(self) -> Any:
        if self._kind.format is None:
            refuse(*_UNKNOWN_FORMAT)
        return self._kind.format

    def __len__(self) -> Any:
        raise TypeError("sparse array length is ambiguous; use getnnz() or shape[0]")

    def __bool__(self) -> Any:
        if self.shape != (1, 1):
            raise ValueError("The truth value of an array with more than one element is ambiguous.")
        return self.nnz != 0

    def _stored(self) -> Any:
        if not (self._kind.format in OPEN_FORMATS and self._is_faithful):
            refuse(*_UNKNOWN_STORAGE)
        return self._entries()

    def _index_array(self, positions: Any) -> Any:
        return detached(positions.astype(np.int64 if self._is_wide else np.int32))

    @property
    def data(self) -> Any:
        return self._stored().values

    @data.setter
    def data(self, values: Any) -> None:
        self._stored()
        self._values = np.asarray(values)

    @property
    def nnz(self) -> Any:
        return len(self._stored().values)

    size = nnz

    def getnnz(self, axis: Any = None) -> Any:
        if axis is None:
            return self.nnz
        a = self._stored()
        return np.bincount((a.columns, a.rows)[axis], minlength=(a.width, a.height)[axis])

    @property
    def row(self) -> Any:
        return self._index_array(self._stored().rows)

    @property
    def col(self) -> Any:
        return self._index_array(self._stored().columns)

    @property
    def coords(self) -> Any:
        return self.row, self.col

    @property
    def indices(self) -> Any:
        return self.row if self._kind.format == "csc" else self.col

    @property
    def indptr(self) -> Any:
        a = entries.transposed(self._stored()) if self._kind.format == "csc" else self._stored()
        return self._index_array(building.pointers(a.rows, a.height))

    def count_nonzero(self) -> Any:
        return operator.index(np.count_nonzero(self._distinct().values))

    def nonzero(self) -> Any:
        if not (self._kind.format in OPEN_FORMATS and self._is_faithful):
            refuse(*_UNKNOWN_STORAGE)
        a = entries.filtered(self._entries(), self._values != 0)
        a = entries.merged(a, False) if self._kind.format == "csc" else a
        index = np.int64 if self._is_wide else np.int32
        return a.rows.astype(index), a.columns.astype(index)

    def sum_duplicates(self) -> None:
        if not self._is_sorted:
            self._take(self._distinct(), True, self._is_faithful)

    def sort_indices(self) -> None:
        if not self._is_sorted:
            a = self._distinct()
            self._take(a, True, self._is_faithful & (len(a.values) == len(self._values)))

    def eliminate_zeros(self) -> None:
        a = self._entries()
        a = entries.filtered(a, entries.matters(a.values))
        self._take(a, self._is_sorted, self._is_faithful & entries.has_no_zero(a))
