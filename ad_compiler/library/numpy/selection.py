"""Picking elements, and writing to chosen places."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ad_compiler.ir.types import BOOL, is_floating, is_inexact
from ad_compiler.library import arithmetic, indexing, reductions, shapes
from ad_compiler.library.conversion import arange, as_integers, asarray, cast, copy, full
from ad_compiler.library.numpy.basics import (
    along,
    as_indices,
    as_ndarray,
    check,
    cycled,
    flat_or_axis,
    lying_along,
    positions,
    real_only,
    span,
    weak,
    with_rank,
)
from ad_compiler.library.numpy.elementwise import clip
from ad_compiler.library.numpy.registry import option, provides, refuse, store
from ad_compiler.tracer.array import Array, Kind
from ad_compiler.tracer.staging import Staged, kind_of


@provides("where")
def where(condition: Any, x: Any = None, y: Any = None, /) -> Any:
    if x is None and y is None:
        return nonzero(condition)
    if x is None or y is None:
        raise ValueError("either both or neither of x and y should be given")
    return as_ndarray(arithmetic.where(condition, x, y))


@provides("nonzero .nonzero")
def nonzero(a: Any) -> Any:
    if not asarray(a).ndim:
        raise ValueError("Calling nonzero on 0d arrays is not allowed.")
    return indexing.nonzero(a)


@provides("flatnonzero")
def flatnonzero(a: Any) -> Any:
    return indexing.flatnonzero(a)


@provides("argwhere")
def argwhere(a: Any) -> Any:
    return shapes.stack(nonzero(a), 1)


def _in_range(indices: Any, extent: Any, mode: str) -> Any:
    indices = as_indices(indices)
    if option("mode", mode, "raise", "wrap", "clip") == "raise":
        return indices
    return indices % extent if mode == "wrap" else clip(indices, 0, extent - 1)


@provides("take .take", out=3)
def take(a: Any, indices: Any, axis: Any = None, mode: Any = "raise") -> Any:
    a, axis = flat_or_axis(a, axis)
    indices = _in_range(indices, a.shape[axis], mode)
    return copy(along(a, axis, indices))


def along_axis_key(arr: Any, indices: Any, axis: int) -> tuple[Any, ...]:
    if indices.ndim != arr.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    return tuple(indices if k == axis else positions(arr, k) for k in range(arr.ndim))


@provides("take_along_axis")
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    arr, axis = flat_or_axis(arr, axis)
    return arr[along_axis_key(arr, asarray(indices), axis)]


@provides("put_along_axis")
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if axis is None:
        put(arr, indices, values)
    else:
        arr[along_axis_key(arr, asarray(indices), shapes.axis_of(axis, arr.ndim))] = values


@provides("compress", out=3)
def compress(condition: Any, a: Any, axis: Any = None) -> Any:
    if asarray(condition).ndim != 1:
        raise ValueError("condition must be a 1-d array")
    return take(a, indexing.flatnonzero(condition), axis)


@provides(".compress", out=3)
def _compress_method(a: Any, condition: Any, axis: Any = None) -> Any:
    return compress(condition, a, axis)


@provides("extract")
def extract(condition: Any, arr: Any) -> Any:
    return take(arr, indexing.flatnonzero(condition))


@provides("choose .choose", out=2)
def choose(a: Any, choices: Any, mode: Any = "raise") -> Any:
    a, choices = _in_range(a, len(choices), mode), list(choices)
    check(reductions.all((a >= 0) & (a < len(choices))), "invalid entry in choice array")
    result = choices[0]
    for k, choice in enumerate(choices):
        result = arithmetic.where(a == k, choice, result)
    return result


@provides("delete")
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    arr, axis = flat_or_axis(arr, axis)
    extent = arr.shape[axis]
    if isinstance(obj, slice) or asarray(obj).ndim:
        kept = full(extent, True)
        kept[list(obj) if isinstance(obj, tuple) else obj] = False
        return along(arr, axis, kept)
    message = "index {} is out of bounds for axis {} with size {}"
    check((obj >= -extent) & (obj < extent), message, obj, axis, extent, error=IndexError)
    before = along(arr, axis, slice(obj))
    count = before.shape[axis]
    return shapes.concatenate([before, span(arr, axis, count + 1, extent - count - 1)], axis)


@provides("ix_")
def ix_(*args: Any) -> Any:
    vectors = [asarray(vector) for vector in args]
    if any(vector.ndim != 1 for vector in vectors):
        raise ValueError("Cross index must be 1 dimensional")
    vectors = [indexing.flatnonzero(v) if v.dtype == BOOL else v for v in vectors]
    return tuple(lying_along(vector, k, len(args)) for k, vector in enumerate(vectors))


def _unraveled(flat: Any, shape: tuple[Any, ...]) -> tuple[Any, ...]:
    inner = [math.prod(shape[k + 1 :]) for k in range(len(shape))]
    return tuple(flat // step % extent for step, extent in zip(inner, shape, strict=True))


class _Flat(Staged):
    """`base.flat`. It indexes `base` itself, of which a flattened view may not exist."""

    __slots__ = ("base",)

    def __init__(self, base: Any) -> None:
        super().__init__(shapes.ravel(base).operand, Kind.NDARRAY)
        self.base = base

    def _key(self, key: Any) -> Any:
        is_integer = kind_of(key) <= Kind.SCALAR
        flat = key if is_integer else arange(self.size)[key]
        message = "index {} is out of bounds for size {}"
        if is_integer:
            check(
                (key >= -self.size) & (key < self.size), message, key, self.size, error=IndexError
            )
        return _unraveled(flat, self.base.shape)

    def __getitem__(self, key: Any) -> Any:
        return self.base[self._key(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        place = self._key(key)
        count = asarray(place[0]).size
        values = cycled(value, count)
        self.base[place] = (
            shapes.reshape(values, asarray(place[0]).shape) if values.ndim else values
        )


@provides(".flat", attribute=True)
def _flat(a: Any) -> Any:
    return _Flat(with_rank(a, 1))


@provides("unravel_index")
def unravel_index(indices: Any, shape: Any) -> Any:
    flat, shape = as_indices(indices), as_integers(shape)
    inside = reductions.all((flat >= 0) & (flat < math.prod(shape)))
    check(inside, "an index is out of bounds for an array of shape {}", shape)
    return _unraveled(flat, shape)


@provides("ravel_multi_index")
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise") -> Any:
    flat: Any = 0
    for given, extent in zip(multi_index, as_integers(dims), strict=True):
        index = _in_range(given, extent, mode)
        check(reductions.all((index >= 0) & (index < extent)), "invalid entry in coordinates array")
        flat = flat * extent + index
    return flat


@provides("put .put")
def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    flat = shapes.ravel(_in_range(ind, a.size, mode))
    inside = reductions.all((flat >= -a.size) & (flat < a.size))
    check(inside, "an index is out of bounds for size {}", a.size, error=IndexError)
    a[_unraveled(flat, a.shape)] = cycled(v, flat.size)


@provides("putmask")
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    values = cast(cycled(values if a.dtype.kind == "c" else real_only(values), a.size), a.dtype)
    values = shapes.reshape(values, a.shape) if values.ndim else values
    a[...] = arithmetic.where(shapes.reshape(mask, a.shape), values, a)


@provides("place")
def place(arr: Any, mask: Any, vals: Any) -> None:
    chosen = cast(shapes.reshape(asarray(mask), arr.shape), BOOL)
    vals = vals if arr.dtype.kind == "c" else real_only(vals)
    arr[chosen] = cast(cycled(vals, reductions.sum(chosen)), arr.dtype)


@provides("copyto")
def copyto(dst: Any, src: Any, *, where: Any = True) -> None:
    src = weak(src)
    store(
        dst, src if where is True and isinstance(src, Array) else arithmetic.where(where, src, dst)
    )


@provides(".fill")
def fill(a: Any, value: Any) -> None:
    a[...] = value


def _at(subtracts: bool) -> Callable[..., None]:
    def at(a: Any, indices: Any, b: Any, /) -> None:
        if not isinstance(a, Array) or a.kind < Kind.NDARRAY:
            raise TypeError("first operand must be array")
        b = asarray(b if a.dtype.kind == "c" else real_only(b))
        if not is_inexact(a.dtype) and is_floating(b.dtype):
            refuse(f"adding floats to {a.dtype} with `at`", "Convert the array or the values.")
        if a.dtype != BOOL:
            indexing.add_at(a, indices, -cast(b, a.dtype) if subtracts else b)
        elif b.dtype != BOOL:
            refuse("adding integers to booleans with `at`", "Convert the array or the values.")
        elif subtracts:
            raise TypeError("booleans cannot be subtracted")
        else:
            counts = full(a.shape, 0)
            indexing.add_at(counts, indices, b)
            a[counts > 0] = True

    return at


provides("add.at")(_at(subtracts=False))
provides("subtract.at")(_at(subtracts=True))


provides("s_.__getitem__")(lambda key: key)
