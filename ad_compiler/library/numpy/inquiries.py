"""Asking about an array, and taking Python numbers out of it."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad_compiler.library import arithmetic, shapes
from ad_compiler.library.conversion import asarray
from ad_compiler.library.numpy.basics import (
    check,
    unboxed,
)
from ad_compiler.library.numpy.registry import provides
from ad_compiler.tracer.array import Array, Kind, parsed
from ad_compiler.tracer.staging import current, kind_of


@provides("shape")
def _shape(a: Any) -> Any:
    return asarray(a).shape


@provides("ndim")
def _ndim(a: Any) -> int:
    return asarray(a).ndim


@provides("size")
def _size(a: Any, axis: Any = None) -> Any:
    a = asarray(a)
    return a.size if axis is None else a.shape[shapes.axis_of(axis, a.ndim)]


@provides("isscalar")
def isscalar(element: Any) -> bool:
    return kind_of(element) <= Kind.SCALAR or np.isscalar(element)


@provides("iterable")
def iterable(y: Any) -> bool:
    return y.ndim > 0 if isinstance(y, Array) else np.iterable(y)


@provides("iscomplexobj")
def iscomplexobj(x: Any) -> bool:
    if is_complex := asarray(x).dtype.kind == "c":
        current().reads_complex_dtype = True
    return is_complex


@provides("isrealobj")
def isrealobj(x: Any) -> bool:
    return not iscomplexobj(x)


@provides("iscomplex")
def iscomplex(x: Any) -> Any:
    return unboxed(arithmetic.imag(x) != 0)


@provides("isreal")
def isreal(x: Any) -> Any:
    return ~iscomplex(x)


@provides("result_type")
def result_type(*arrays_and_dtypes: Any) -> Any:
    def stand_in(x: Any) -> Any:
        if not isinstance(x, Array):
            return x
        return x.dtype.type(0).item() if x.kind is Kind.PYTHON else x.dtype

    return np.result_type(*map(stand_in, arrays_and_dtypes))


@provides(".itemsize", attribute=True)
def itemsize(a: Any) -> int:
    return a.dtype.itemsize


@provides(".nbytes", attribute=True)
def nbytes(a: Any) -> Any:
    return a.size * a.dtype.itemsize


@provides(".item")
def item(a: Any, *position: Any) -> Any:
    if not position:
        check(a.size == 1, "can only convert an array of size 1 to a Python scalar")
        return arithmetic.as_python(a[(0,) * a.ndim])
    key = position[0] if len(position) == 1 else position
    return arithmetic.as_python(a[key] if isinstance(key, tuple) else shapes.ravel(a)[key])


@provides(".tolist")
@parsed
def tolist(a: Any) -> Any:
    return [tolist(row) for row in a] if a.ndim else arithmetic.as_python(a)
