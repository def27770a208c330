"""Picking elements, diagonals and triangles, and writing to chosen places."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from ad_compiler.ir.types import BOOL
from ad_compiler.library import arithmetic, indexing, reductions, shapes
from ad_compiler.library.array import Array, Kind
from ad_compiler.library.conversion import arange, as_integers, asarray, cast, copy, full
from ad_compiler.library.numpy.basics import (
    along,
    as_indices,
    as_ndarray,
    check,
    fewer,
    flat_or_axis,
    lying_along,
    more,
    pick,
    positions,
    span,
    unboxed,
    weak,
    with_rank,
)
from ad_compiler.library.numpy.creation import diagonal_offsets
from ad_compiler.library.numpy.elementwise import clip
from ad_compiler.library.numpy.registry import option, provides, store
from ad_compiler.library.shapes import axes_of
from ad_compiler.library.staging import Staged, kind_of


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
        kept[obj] = False
        return along(arr, axis, kept)
    message = "index {} is out of bounds for axis {} with size {}"
    check((obj >= -extent) & (obj < extent), message, obj, axis, extent, error=IndexError)
    place = arange(extent - 1)
    return along(arr, axis, place + (place >= obj % extent))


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
        values = _cycled(value, count)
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


def _cycled(values: Any, count: Any) -> Any:
    """`count` of the values, starting over when they run out."""
    values = asarray(values)
    if not values.ndim:
        return values
    values = shapes.ravel(values)
    check((values.size > 0) | (count == 0), "there are no values to put")
    return pick(values, arange(count) % more(values.size, 1))


@provides("put .put")
def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    flat = shapes.ravel(_in_range(ind, a.size, mode))
    inside = reductions.all((flat >= -a.size) & (flat < a.size))
    check(inside, "an index is out of bounds for size {}", a.size, error=IndexError)
    a[_unraveled(flat, a.shape)] = _cycled(v, flat.size)


@provides("putmask")
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    values = cast(_cycled(values, a.size), a.dtype)
    values = shapes.reshape(values, a.shape) if values.ndim else values
    a[...] = arithmetic.where(shapes.reshape(mask, a.shape), values, a)


@provides("copyto")
def copyto(dst: Any, src: Any, *, where: Any = True) -> None:
    src = weak(src)
    store(
        dst, src if where is True and isinstance(src, Array) else arithmetic.where(where, src, dst)
    )


@provides(".fill")
def fill(a: Any, value: Any) -> None:
    a[...] = value


def _at(sign: Callable[[Any], Any]) -> Callable[..., None]:
    def at(a: Any, indices: Any, b: Any, /) -> None:
        if not isinstance(a, Array) or a.kind < Kind.NDARRAY:
            raise TypeError("first operand must be array")
        indexing.add_at(a, indices, sign(asarray(b)))

    return at


provides("add.at")(_at(lambda b: b))
provides("subtract.at")(_at(lambda b: -b))


def _diagonal_layout(a: Any, offset: Any, axis1: Any, axis2: Any) -> tuple[Any, Any, Any, Any]:
    """`a` with the two axes last, the row and column where the diagonal starts, and its length."""
    if (a := asarray(a)).ndim < 2:
        raise ValueError("diag requires an array of at least two dimensions")
    a = shapes.moveaxis(a, axes_of((axis1, axis2), a.ndim), (-2, -1))
    row, column = more(-offset, 0), more(offset, 0)
    return a, row, column, more(fewer(a.shape[-2] - row, a.shape[-1] - column), 0)


@provides("diagonal .diagonal")
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    # As a slice of the flattened matrix, it sees later writes to `a`, as NumPy's does.
    a, row, column, count = _diagonal_layout(a, offset, axis1, axis2)
    *batch, rows, columns = a.shape
    flat = shapes.reshape(a, (*batch, rows * columns))
    return span(flat, len(batch), fewer(row * columns + column, rows * columns), count, columns + 1)


@provides("trace .trace", out=5)
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Any:
    a, row, column, count = _diagonal_layout(a, offset, axis1, axis2)
    elements = pick(
        shapes.moveaxis(a, (-2, -1), (0, 1)), arange(count) + row, arange(count) + column
    )
    return unboxed(reductions.sum(elements, 0, dtype=dtype))


@provides("linalg.diagonal")
def _stacked_diagonal(x: Any, /, *, offset: Any = 0) -> Any:
    return diagonal(x, offset, -2, -1)


@provides("linalg.trace")
def _stacked_trace(x: Any, /, *, offset: Any = 0, dtype: Any = None) -> Any:
    return trace(x, offset, -2, -1, dtype)


@provides("diagflat")
def diagflat(v: Any, k: Any = 0) -> Any:
    v = shapes.ravel(v)
    if not isinstance(k, int) or k:
        v = shapes.concatenate([full(more(k, 0), 0, v.dtype), v, full(more(-k, 0), 0, v.dtype)])
    return arithmetic.where(diagonal_offsets(v.size) == k, v, False)


@provides("diag")
def diag(v: Any, k: Any = 0) -> Any:
    if (v := asarray(v)).ndim not in (1, 2):
        raise ValueError("Input must be 1- or 2-d.")
    return diagflat(v, k) if v.ndim == 1 else diagonal(v, k)


@provides("fill_diagonal")
def fill_diagonal(a: Any, val: Any) -> None:
    if a.ndim < 2:
        raise ValueError("array must be at least 2-d")
    count = fewer(*a.shape) if a.ndim == 2 else _common_extent(a)
    a[diag_indices(count, a.ndim)] = _cycled(val, count)


def _common_extent(a: Any) -> Any:
    for extent in a.shape[1:]:
        check(extent == a.shape[0], "All dimensions of input must be of equal length")
    return a.shape[0]


@provides("diag_indices")
def diag_indices(n: Any, ndim: Any = 2) -> Any:
    return (arange(n),) * operator.index(ndim)


@provides("diag_indices_from")
def diag_indices_from(arr: Any) -> Any:
    if (arr := asarray(arr)).ndim < 2:
        raise ValueError("input array must be at least 2-d")
    return diag_indices(_common_extent(arr), arr.ndim)


def _triangle(name: str, inside: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def triangle(m: Any, k: Any = 0) -> Any:
        m = asarray(m)
        return arithmetic.where(inside(diagonal_offsets(*m.shape[-2:]), k), m, False)

    def indices(n: Any, k: Any = 0, m: Any = None) -> Any:
        return indexing.nonzero(inside(diagonal_offsets(n, m), k))

    def indices_from(arr: Any, k: Any = 0) -> Any:
        if (arr := asarray(arr)).ndim != 2:
            raise ValueError("input array must be 2-d")
        return indices(arr.shape[0], k, arr.shape[1])

    provides(f"{name}_indices")(indices)
    provides(f"{name}_indices_from")(indices_from)
    return provides(name)(triangle)


tril = _triangle("tril", arithmetic.less_equal)
triu = _triangle("triu", arithmetic.greater_equal)


@provides("vander")
def vander(x: Any, N: Any = None, increasing: Any = False) -> Any:
    if (x := asarray(x)).ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    exponents = arange(x.size if N is None else N)
    return x[:, None] ** (exponents if increasing else exponents[::-1])


provides("s_.__getitem__")(lambda key: key)
