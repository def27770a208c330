"""The operators and reductions of sparse matrices."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ad_compiler.frontend.sparse import dense
from ad_compiler.frontend.sparse.formats import (
    OPEN_FORMATS,
    Kind,
    is_model,
    is_sparse,
    made,
    result_of,
)
from ad_compiler.frontend.sparse.storage import Storage
from ad_compiler.frontend.state.forms import refuse
from ad_compiler.frontend.state.protocols import parsed
from ad_compiler.library.sparse import building, entries

_TRANSPOSED: dict[Any, Any] = {"csr": "csc", "csc": "csr"}
_DENSE_FIRST = "Use `.toarray()` first, or a method of the matrix."
# Those of NumPy's functions that end in a method of the matrix.
_AS_METHODS = (np.sum, np.mean, np.max, np.min, np.transpose)


@parsed
def operand(value: Any) -> Any:
    """A sparse matrix, a number or an ndarray."""
    if is_model(value, dense.Line):
        refuse("this use of a sparse array with one axis cannot be compiled", _DENSE_FIRST)
    return value if is_sparse(value) or np.isscalar(value) else np.asarray(value)


@parsed
def is_number(value: Any) -> Any:
    return not is_sparse(value) and np.ndim(value) == 0


@parsed
def summed(kind: Any, a: Any, is_faithful: Any, is_wide: Any) -> Any:
    """The result of an operation after which SciPy drops the zeros."""
    a = entries.merged(a, kind.format == "csc")
    return made(kind, a, True, is_faithful & entries.has_no_zero(a), is_wide)


@parsed
def identity(n: Any, dtype: Any) -> Any:
    return building.of_diagonals((np.ones(1, dtype),), (0,), (n, n))


def _elementwise(function: Any) -> Any:
    """For a function that keeps zero."""

    def method(self: Any) -> Any:
        a = self._distinct()
        return self._mapped("__abs__", entries.with_values(a, function(a.values)))

    return method


def _comparison(name: str) -> Any:
    compare = getattr(operator, name)

    def method(self: Any, other: Any) -> Any:
        if not is_number(operand(other)) or compare(0, other):
            refuse("this comparison of a sparse matrix cannot be compiled", _DENSE_FIRST)
        a = self._distinct()
        a = entries.with_values(a, compare(a.values, other))
        kind, _ = result_of(name, self, other)
        return summed(kind, entries.filtered(a, a.values), self._is_canonical(), self._is_wide)

    return method


def _extreme(function: Any) -> Any:
    def method(self: Any, axis: Any = None) -> Any:
        if axis is not None:
            refuse("the extremes of a sparse matrix along an axis cannot be compiled", _DENSE_FIRST)
        values = self._distinct().values
        is_full = len(values) == self._height * self._width
        return function(values) if is_full else function(values, initial=0)

    return method


def _choice(name: str) -> Any:
    choose = getattr(np, name)

    def method(self: Any, other: Any) -> Any:
        other = operand(other)
        if is_sparse(other):
            a, b = entries.aligned(self._entries(), other._entries())
            a = entries.with_values(a, choose(a.values, b.values))
        elif is_number(other) and choose(0, other) == 0:
            a = entries.with_values(a := self._distinct(), choose(a.values, other))
        else:
            refuse(f"this `{name}` of a sparse matrix is dense", _DENSE_FIRST)
        return summed(result_of(name, self, self)[0], a, False, self._is_wide)

    return method


class Algebra(Storage):
    def _mapped(self, name: Any, a: Any) -> Any:
        """From new values for the distinct entries."""
        kind, _ = result_of(name, self)
        is_faithful = self._is_faithful & (kind == self._kind)
        return made(kind, a, True, is_faithful, self._is_wide)

    def transpose(self, axes: Any = None, copy: Any = False) -> Any:
        if axes not in (None, (1, 0)):
            raise ValueError("Sparse arrays/matrices do not support an 'axes' parameter")
        a, format = entries.transposed(self._entries()), self._kind.format
        a = entries.copied(a) if copy or format not in OPEN_FORMATS else a
        kind = Kind(_TRANSPOSED.get(format, format), self._kind.is_array)
        is_sorted = self._is_sorted if format in _TRANSPOSED else False
        return made(kind, a, is_sorted, self._is_faithful, self._is_wide)

    @property
    def T(self) -> Any:
        return self.transpose()

    def conjugate(self, copy: Any = True) -> Any:
        if self.dtype.kind != "c" and not copy:
            return self
        a = self._entries()
        return self._like(entries.with_values(a, np.conj(a.values).astype(self.dtype)))

    conj = conjugate

    def getH(self) -> Any:
        return self.conjugate().transpose()

    @property
    def real(self) -> Any:
        whole = self.tocsr() if self._kind.format == "lil" else self
        return whole._like(entries.with_values(a := whole._entries(), a.values.real))

    @property
    def imag(self) -> Any:
        whole = self.tocsr() if self._kind.format == "lil" else self
        return whole._like(entries.with_values(a := whole._entries(), a.values.imag))

    def reshape(self, *shape: Any) -> Any:
        shape = shape[0] if len(shape) == 1 else shape
        if np.ndim(shape) == 0 or len(shape) != 2:
            refuse("a sparse array cannot be given another number of axes here", _DENSE_FIRST)
        a = entries.reshaped(self._entries(), shape[0], shape[1])
        return made(Kind(None, self._kind.is_array), a)

    def __neg__(self) -> Any:
        a = self._entries()
        a = entries.with_values(a, -a.values)
        kind, _ = result_of("__neg__", self)
        return self._like(a) if kind == self._kind else summed(kind, a, False, self._is_wide)

    def _scaled(self, name: Any, number: Any) -> Any:
        a = entries.typed(self._entries(), result_of(name, self, number)[1])
        values = a.values / number if name == "__truediv__" else a.values * number
        return entries.with_values(a, values.astype(a.values.dtype))

    def _plus(self, name: Any, other: Any, sign: Any) -> Any:
        if is_number(other):
            if other != 0:
                raise NotImplementedError(
                    "adding a nonzero scalar to a sparse array is not supported"
                )
            return self.copy()
        if not is_sparse(other):
            other = np.broadcast_to(other, self.shape)
            return self._dense(self.toarray() + other if sign > 0 else self.toarray() - other)
        (kind, dtype), a, b = result_of(name, self, other), self._entries(), other._entries()
        entries.require_shape(a, b.height, b.width)
        b = entries.typed(b, dtype)
        b = b if sign > 0 else entries.with_values(b, -b.values)
        is_faithful = self._is_canonical() & other._is_canonical()
        both = entries.joined((a, b), a.height, a.width)
        return summed(kind, both, is_faithful, self._is_wide | other._is_wide)

    def __add__(self, other: Any) -> Any:
        return self._plus("__add__", operand(other), 1)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self._plus("__sub__", operand(other), -1)

    def __rsub__(self, other: Any) -> Any:
        return -self._plus("__sub__", operand(other), -1)

    def multiply(self, other: Any) -> Any:
        other = operand(other)
        if is_number(other):
            return self._like(self._scaled("multiply", other))
        kind, _ = result_of("multiply", self, other)
        factor = other._entries() if is_sparse(other) else np.atleast_2d(other)
        a = entries.multiplied(
            self._entries(), factor, (self._is_faithful, is_sparse(other) and other._is_faithful)
        )
        if is_sparse(other) or kind.format in _TRANSPOSED:
            return summed(kind, a, False, self._is_wide)
        is_faithful = self._is_faithful & (self._kind.format == "csr" and kind.format == "coo")
        return made(kind, a, False, is_faithful & (self.shape == a[3:]), self._is_wide)

    def __truediv__(self, other: Any) -> Any:
        other = operand(other)
        if is_sparse(other):
            refuse("a quotient of sparse matrices is dense, and cannot be compiled", _DENSE_FIRST)
        if is_number(other):
            return self._like(self._scaled("__truediv__", other))
        return self.multiply(1.0 / other)

    def _scale_in_place(self, function: Any, number: Any) -> Any:
        if self._kind.format in OPEN_FORMATS:
            function(self._values, number, out=self._values)
        else:
            a = self._entries()
            values = function(a.values, number, out=a.values.copy())
            self._take(entries.with_values(a, values), self._is_sorted, self._is_faithful)
        return self

    def __imul__(self, other: Any) -> Any:
        is_scalar = is_number(operand(other))
        return self._scale_in_place(np.multiply, other) if is_scalar else self * other

    def __itruediv__(self, other: Any) -> Any:
        is_scalar = is_number(operand(other))
        return self._scale_in_place(np.divide, other) if is_scalar else self / other

    def __matmul__(self, other: Any) -> Any:
        is_matrix, other = is_model(other, dense.Matrix), operand(other)
        if is_sparse(other):
            kind, _ = result_of("__matmul__", self, other)
            product = entries.times_sparse(
                self._entries(), other._entries(), (self._is_faithful, other._is_faithful)
            )
            return summed(kind, product, False, self._is_wide | other._is_wide)
        if is_number(other):
            raise ValueError("Scalar operands are not allowed, use '*' instead")
        if other.ndim > 2:
            refuse("a product of a sparse matrix and a stack cannot be compiled", "Use a loop.")
        product = entries.times_dense(self._entries(), other, self._is_faithful)
        return self._dense(product) if is_matrix else product

    def __rmatmul__(self, other: Any) -> Any:
        other = other if is_model(other, dense.Matrix) else np.asarray(other)
        return (self.T @ other.T).T

    def dot(self, other: Any) -> Any:
        return self.multiply(other) if is_number(operand(other)) else self @ other

    def __mul__(self, other: Any) -> Any:
        return self.multiply(other) if self._kind.is_array else self.dot(other)

    def __rmul__(self, other: Any) -> Any:
        is_elementwise = self._kind.is_array or is_number(operand(other))
        return self.multiply(other) if is_elementwise else self.__rmatmul__(other)

    def power(self, n: Any) -> Any:
        if not is_number(operand(n)) or n == 0:
            raise NotImplementedError("the exponent must be a scalar, and not zero")
        a = self._distinct()
        if n < 0 and not entries.has_no_zero(a):
            refuse("whether SciPy stores this zero decides its negative power", _DENSE_FIRST)
        return self._mapped("__abs__", entries.with_values(a, a.values**n))

    def _matrix_power(self, n: Any) -> Any:
        if self._height != self._width:
            raise TypeError("sparse matrix is not square")
        if operator.index(n) < 0:
            raise ValueError("exponent must be >= 0")
        a = identity(self._height, self.dtype)
        for _ in range(n):
            a = entries.merged(entries.times_sparse(a, self._entries(), (False, False)), False)
        return made(Kind(None, self._kind.is_array), a)

    def __pow__(self, n: Any) -> Any:
        return self.power(n) if self._kind.is_array else self._matrix_power(n)

    __abs__, sqrt, sign = map(_elementwise, (np.abs, np.sqrt, np.sign))
    sin, tan, sinh, tanh = map(_elementwise, (np.sin, np.tan, np.sinh, np.tanh))
    arctan, expm1, log1p = map(_elementwise, (np.arctan, np.expm1, np.log1p))
    __lt__, __gt__, __ne__ = map(_comparison, ("__lt__", "__gt__", "__ne__"))
    __le__, __ge__, __eq__ = map(_comparison, ("__le__", "__ge__", "__eq__"))
    __hash__ = object.__hash__
    maximum, minimum = map(_choice, ("maximum", "minimum"))
    max, min = map(_extreme, (np.max, np.min))

    def sum(self, axis: Any = None, dtype: Any = None) -> Any:
        a = self._entries()
        total = a.values.sum(dtype=dtype)
        if axis is None:
            return total
        if axis not in (0, 1, -1, -2):
            raise ValueError("axis out of range")
        a = entries.typed(a if axis % 2 else entries.transposed(a), total.dtype)
        totals = entries.scattered(a.height, a.values, a.rows)
        return self._dense(totals[:, None] if axis % 2 and not self._kind.is_array else totals)

    def mean(self, axis: Any = None, dtype: Any = None) -> Any:
        count = self._height * self._width if axis is None else self.shape[axis]
        return self.sum(axis, dtype) / count

    def diagonal(self, k: Any = 0) -> Any:
        return entries.diagonal(self._entries(), k)

    def trace(self, offset: Any = 0) -> Any:
        return self.diagonal(offset).sum()

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        name = dense.name_of(function)
        if function in _AS_METHODS:
            return getattr(args[0], name)(*args[1:], **kwargs)
        if function not in (np.shape, np.ndim):
            refuse(f"`np.{name}` cannot be compiled for a sparse matrix", _DENSE_FIRST)
        return getattr(self, name)

    def __array_ufunc__(self, ufunc: Any, method: Any, *args: Any, **kwargs: Any) -> Any:
        if ufunc is not np.abs or kwargs:
            name = dense.name_of(ufunc)
            refuse(f"`np.{name}` cannot be compiled for a sparse matrix", _DENSE_FIRST)
        return abs(self)
