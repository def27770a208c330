"""Dense results that are no ndarrays: `np.matrix`, and one row or column of a sparse array."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad_compiler.frontend.sparse.formats import each, is_model, is_sparse, new, real_class
from ad_compiler.frontend.state.forms import refuse
from ad_compiler.frontend.state.protocols import form, parsed
from ad_compiler.frontend.state.values import Model

_CONVERT = "Convert it with `np.asarray` first."
# Of NumPy's functions, these call the method, give an ndarray, or give a matrix.
_METHODS = (np.sum, np.mean, np.max, np.min, np.transpose, np.reshape, np.squeeze)
_PLAIN = (np.ravel, np.diag, np.where, np.shape, np.ndim, np.size, np.trace, np.linalg.norm)
_PLAIN += (np.linalg.det, np.linalg.slogdet, np.linalg.eigvalsh)  # type: ignore[assignment]
_WRAPPED = (np.dot, np.linalg.inv, np.linalg.cholesky, np.clip)


@parsed
def as_matrix(array: Any) -> Any:
    if not isinstance(array, np.ndarray) or not array.ndim:
        return array
    if array.ndim > 2:
        raise ValueError("shape too large to be a matrix.")
    return new(Matrix, _array=array if array.ndim == 2 else array[None])


@parsed
def plain(value: Any) -> Any:
    return value._array if is_model(value, Matrix) else value


@form()
def name_of(machine: Any, function: Any = None) -> Any:
    return function.__name__


def _operator(function: Any, is_reflected: bool = False) -> Any:
    def method(self: Any, other: Any) -> Any:
        if is_sparse(other):
            return NotImplemented
        return function(other, self) if is_reflected else function(self, other)

    return method


def _reduction(function: Any) -> Any:
    def method(self: Any, axis: Any = None) -> Any:
        return as_matrix(function(self._array, axis=axis, keepdims=axis is not None))

    return method


class Matrix(Model):
    """What the `_matrix` classes give in place of an ndarray."""

    stands_for = np.matrix
    _array: Any

    def _exported(self) -> Any:
        return np.ndarray.view, (self._array, np.matrix)

    def __array__(self) -> Any:
        return self._array

    def __array_ufunc__(self, ufunc: Any, method: Any, *args: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs:
            refuse("this use of a ufunc cannot be compiled for an `np.matrix`", _CONVERT)
        return as_matrix(ufunc(*each(plain, args)))

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        if function in _METHODS:
            return getattr(args[0], name_of(function))(*args[1:], **kwargs)
        is_solve = function is np.linalg.solve  # whose result is like its right-hand side
        if not (is_solve or function in _PLAIN or function in _WRAPPED):
            refuse(f"`{name_of(function)}` cannot be compiled for an `np.matrix`", _CONVERT)
        result = function(*each(plain, args), **kwargs)
        is_wrapped = is_model(args[1], Matrix) if is_solve else function in _WRAPPED
        return as_matrix(result) if is_wrapped else result

    getA = __array__
    A = property(getA)

    def getA1(self) -> Any:
        return self._array.ravel()

    A1 = property(getA1)
    shape = property(parsed(lambda self: self._array.shape))
    size = property(parsed(lambda self: self._array.size))
    dtype = property(parsed(lambda self: self._array.dtype))
    ndim = property(parsed(lambda self: 2))

    def transpose(self) -> Any:
        return as_matrix(self._array.T)

    T = property(transpose)

    def ravel(self) -> Any:
        return as_matrix(self._array.ravel())

    def flatten(self) -> Any:
        return as_matrix(self._array.flatten())

    def squeeze(self) -> Any:
        return as_matrix(self._array.squeeze())

    def reshape(self, *shape: Any) -> Any:
        return as_matrix(self._array.reshape(*shape))

    def item(self, *position: Any) -> Any:
        return self._array.item(*position)

    def __len__(self) -> Any:
        return len(self._array)

    def __getitem__(self, key: Any) -> Any:
        part = self._array[key]
        is_column = isinstance(key, tuple) and np.isscalar(key[-1]) and part.ndim == 1
        return as_matrix(part[:, None] if is_column else part)

    def __mul__(self, other: Any) -> Any:
        if is_sparse(other):
            return NotImplemented
        other = plain(other)
        return np.dot(self, np.atleast_2d(other) if np.ndim(other) else other)

    def __rmul__(self, other: Any) -> Any:
        return np.dot(other, self)

    def dot(self, other: Any) -> Any:
        return np.dot(self, other)

    def __neg__(self) -> Any:
        return as_matrix(-self._array)

    def __abs__(self) -> Any:
        return as_matrix(abs(self._array))

    __add__, __radd__ = _operator(np.add), _operator(np.add, True)
    __sub__, __rsub__ = _operator(np.subtract), _operator(np.subtract, True)
    __truediv__, __rtruediv__ = _operator(np.divide), _operator(np.divide, True)
    __matmul__, __rmatmul__ = _operator(np.matmul), _operator(np.matmul, True)
    __lt__, __gt__ = _operator(np.less), _operator(np.greater)
    sum, mean, max, min = map(_reduction, (np.sum, np.mean, np.max, np.min))


class Line(Model):
    """A sparse array with one axis. It is no longer than a vector, so it is kept as one."""

    _array: Any

    @property
    def shape(self) -> Any:
        return self._array.shape

    def toarray(self) -> Any:
        return self._array.copy()

    todense = toarray

    def sum(self) -> Any:
        return self._array.sum()

    def __matmul__(self, other: Any) -> Any:
        if is_sparse(other) or is_model(other, Model):
            refuse("this product of sparse arrays cannot be compiled", "Use `.toarray()` first.")
        return self._array @ other

    dot = __matmul__

    def __rmatmul__(self, other: Any) -> Any:
        return other @ self._array

    def __mul__(self, other: Any) -> Any:
        if not np.isscalar(other):
            refuse("this product of sparse arrays cannot be compiled", "Use `.toarray()` first.")
        return as_line(self._array * other)

    __rmul__ = __mul__


@form()
def as_line(machine: Any, array: Any = None) -> Any:
    Line.stands_for = real_class("coo", True)
    Line.classes = Line.stands_for, real_class("csr", True)
    return machine.merger().new_object(Line, {"_array": array})
