"""Functions that call another function, or loop as often as the data says."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad_compiler.library.numpy.registry import provides
from ad_compiler.tracer.array import parsed


@provides("apply_along_axis")
@parsed
def apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    lanes = np.moveaxis(arr, axis, -1)
    rows = lanes.reshape(np.prod((1, *lanes.shape[:-1])), lanes.shape[-1])
    if not len(rows):
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    results = np.array([func1d(row, *args, **kwargs) for row in rows])
    outer, place = lanes.ndim - 1, axis % lanes.ndim
    added = tuple(range(outer, outer + results.ndim - 1))
    results = results.reshape(lanes.shape[:-1] + results.shape[1:])
    return np.moveaxis(results, added, tuple([k - outer + place for k in added]))


@provides("vectorize")
@parsed
def vectorize(pyfunc: Any, otypes: Any = None) -> Any:
    def vectorized(*args: Any, **kwargs: Any) -> Any:
        arrays = np.broadcast_arrays(*args, *kwargs.values())
        columns, shape = [array.ravel() for array in arrays], arrays[0].shape
        if not arrays[0].size:
            raise ValueError("cannot call `vectorize` on size 0 inputs")

        def call(items: Any) -> Any:
            return pyfunc(*items[: len(args)], **dict(zip(kwargs, items[len(args) :], strict=True)))

        def gathered(values: Any, number: int) -> Any:
            if otypes:
                if np.dtype(otypes[number]).kind == "i":  # which raises for inf and NaN
                    values = [int(value) for value in values]
                if np.dtype(otypes[number]).kind == "f":  # which raises for a complex number
                    values = [float(value) for value in values]
                return np.array(values, otypes[number]).reshape(shape)
            model = first[number] if isinstance(first, tuple) else first
            return np.array(values).astype(np.asarray(model).dtype).reshape(shape)

        # NumPy learns the dtypes from a call of their own, which gets its scalars.
        first = None if otypes else call([column[0] for column in columns])
        results = [call([column.item(k) for column in columns]) for k in range(arrays[0].size)]
        if not isinstance(results[0], tuple):
            return gathered(results, 0)
        return tuple([gathered([row[n] for row in results], n) for n in range(len(results[0]))])

    return vectorized


@provides("fromiter")
@parsed
def fromiter(iter: Any, dtype: Any, count: Any = -1) -> Any:
    values = np.array([value for value in iter], dtype)  # noqa: C416
    if count > len(values):
        raise ValueError("iterator too short")
    return values[: len(values) if count < 0 else count]


@provides("fromfunction")
@parsed
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    return function(*np.indices(shape, dtype), **kwargs)


@provides("piecewise")
@parsed
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x = np.asarray(x)
    is_single = not isinstance(condlist, list | tuple) and np.ndim(condlist) == x.ndim
    conditions = [condlist] if is_single else list(condlist)
    if len(funclist) == len(conditions) + 1:
        conditions.append(~np.any(conditions, axis=0))
    values, result = x.ravel(), np.zeros(x.size, x.dtype)
    for condition, piece in zip(conditions, funclist, strict=True):
        chosen = np.flatnonzero(condition)
        result[chosen] = piece(values[chosen], *args, **kw) if callable(piece) else piece
    return result.reshape(x.shape)


@provides("ndenumerate")
@parsed
def ndenumerate(arr: Any) -> Any:
    arr = np.asarray(arr)
    for position in np.ndindex(arr.shape):
        yield position, arr[position]


@parsed
def _combine_at(combine: Any, a: Any, indices: Any, b: Any) -> None:
    places = np.arange(a.size).reshape(a.shape)[indices]
    values = np.broadcast_to(b, np.shape(places)).flatten()
    for place, value in zip(np.ravel(places), values, strict=True):
        a.flat[place] = combine(a.flat[place], value)


@provides("multiply.at")
@parsed
def _multiply_at(a: Any, indices: Any, b: Any, /) -> None:
    _combine_at(np.multiply, a, indices, b)


@provides("maximum.at")
@parsed
def _maximum_at(a: Any, indices: Any, b: Any, /) -> None:
    _combine_at(np.maximum, a, indices, b)


@provides("minimum.at")
@parsed
def _minimum_at(a: Any, indices: Any, b: Any, /) -> None:
    _combine_at(np.minimum, a, indices, b)
