"""Functions that call another function, or loop as often as the data says."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import is_inexact
from ad_compiler.library.numpy.registry import provides
from ad_compiler.tracer.array import parsed
from ad_compiler.tracer.staging import current, require

_TRIMMED = (
    "a zero that depends on the data cannot be trimmed in compiled code\n"
    "Use the coefficients as they are, as `np.polyval` does."
)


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
def vectorize(
    pyfunc: Any, otypes: Any = None, doc: Any = None, excluded: Any = None, *, signature: Any = None
) -> Any:
    if excluded:
        return _excluding(pyfunc, otypes, tuple(excluded), signature)
    if signature is not None:
        return _over_core_axes(pyfunc, otypes, signature)

    def vectorized(*args: Any, **kwargs: Any) -> Any:
        arrays = np.broadcast_arrays(*args, *kwargs.values())
        columns, shape = [array.ravel() for array in arrays], arrays[0].shape
        if not arrays[0].size:
            raise ValueError("cannot call `vectorize` on size 0 inputs")

        def call(items: Any) -> Any:
            return pyfunc(*items[: len(args)], **dict(zip(kwargs, items[len(args) :], strict=True)))

        def gathered(values: Any, number: int) -> Any:
            model = first[number] if isinstance(first, tuple) else first
            dtype = np.dtype(otypes[number]) if otypes else np.asarray(model).dtype
            if dtype.kind == "i":  # which raises for inf and NaN
                values = [int(value) for value in values]
            if dtype.kind == "f":  # which raises for a complex number
                values = [float(value) for value in values]
            return np.array(values, dtype).reshape(shape)

        # NumPy learns the dtypes from a call of their own, which gets its scalars.
        first = None if otypes else call([column[0] for column in columns])
        results = [call([column.item(k) for column in columns]) for k in range(arrays[0].size)]
        if not isinstance(results[0], tuple):
            return gathered(results, 0)
        return tuple([gathered([row[n] for row in results], n) for n in range(len(results[0]))])

    return vectorized


@parsed
def _excluding(pyfunc: Any, otypes: Any, excluded: Any, signature: Any) -> Any:
    def vectorized(*args: Any, **kwargs: Any) -> Any:
        given = dict(enumerate(args)) | kwargs
        varying = tuple([key for key in given if key not in excluded])
        if not varying:
            return pyfunc(*args, **kwargs)

        def call(*items: Any) -> Any:
            values = given | dict(zip(varying, items, strict=True))
            named = {name: values[name] for name in kwargs}
            return pyfunc(*[values[k] for k in range(len(args))], **named)

        return vectorize(call, otypes, signature=signature)(*[given[key] for key in varying])

    return vectorized


def _core_axes(signature: str) -> tuple[Any, ...]:
    """The names of the axes of each input, and of each output."""
    sides = (re.findall(r"\((.*?)\)", side) for side in signature.split("->"))
    return tuple(tuple(tuple(re.findall(r"\w+", each)) for each in side) for side in sides)


@parsed
def _note_sizes(sizes: Any, names: Any, shape: Any) -> None:
    if len(shape) != len(names):
        raise ValueError("an array does not have the core dimensions of the signature")
    for name, size in zip(names, shape, strict=True):
        if sizes.setdefault(name, size) != size:
            raise ValueError("inconsistent size for a core dimension")


@parsed
def _over_core_axes(pyfunc: Any, otypes: Any, signature: Any) -> Any:
    inputs, outputs = _core_axes(signature)

    def vectorized(*args: Any) -> Any:
        if len(args) != len(inputs):
            raise TypeError("wrong number of positional arguments")
        sizes: Any = {}
        arrays, outer, cores = [np.asarray(x) for x in args], [], []
        for array, names in zip(arrays, inputs, strict=True):
            first = max(array.ndim - len(names), 0)
            _note_sizes(sizes, names, array.shape[first:])
            outer.append(array.shape[:first])
            cores.append(array.shape[first:])
        shape = np.broadcast_shapes(*outer)
        if not (count := math.prod(shape)):
            raise CompileError("`np.vectorize` cannot be compiled for no items", "Test for that.")
        rows = [
            np.broadcast_to(array, shape + core).reshape((count, *core))
            for array, core in zip(arrays, cores, strict=True)
        ]
        results = [pyfunc(*[each[k] for each in rows]) for k in range(count)]
        if (len(results[0]) if isinstance(results[0], tuple) else 1) != len(outputs):
            raise ValueError("wrong number of outputs from pyfunc")
        stacks = []
        for n, names in enumerate(outputs):
            column = [row[n] for row in results] if isinstance(results[0], tuple) else results
            stack = np.array(column).astype(otypes[n] if otypes else np.asarray(column[0]).dtype)
            _note_sizes(sizes, names, stack.shape[1:])
            stacks.append(stack.reshape(shape + stack.shape[1:]))
        return stacks[0] if len(outputs) == 1 else tuple(stacks)

    return vectorized


@provides("trim_zeros")
@parsed
def trim_zeros(filt: Any, trim: Any = "fb") -> Any:
    """A zero that a derivative may need, such as the first coefficient of a fit, is not dropped."""
    items, trim = np.asarray(filt), trim.lower()
    if items.ndim != 1 or trim not in ("f", "b", "fb", "bf"):
        raise CompileError("this use of `np.trim_zeros` cannot be compiled", "Give it a vector.")
    if is_inexact(items.dtype) and not _is_known(items):
        if len(items):
            ends = items[0] if "f" in trim else 1, items[-1] if "b" in trim else 1
            require((ends[0] != 0) & (ends[1] != 0), CompileError, _TRIMMED, implicit=False)
        return filt[:]
    kept = np.flatnonzero(items)
    if not len(kept):
        return filt[:0]
    return filt[kept[0] if "f" in trim else 0 : kept[-1] + 1 if "b" in trim else len(filt)]


def _is_known(array: Any) -> bool:
    return current().known(array.operand) is not None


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
