"""Diagonals and triangles."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from ad_compiler.library import arithmetic, indexing, reductions, shapes
from ad_compiler.library.conversion import arange, asarray, full
from ad_compiler.library.numpy.basics import (
    ZERO,
    check,
    cycled,
    fewer,
    more,
    pick,
    span,
    unboxed,
)
from ad_compiler.library.numpy.creation import diagonal_offsets
from ad_compiler.library.numpy.registry import provides
from ad_compiler.library.shapes import axes_of
from ad_compiler.primitives import views
from ad_compiler.tracer.staging import apply, named


def _diagonal_layout(a: Any, offset: Any, axis1: Any, axis2: Any) -> tuple[Any, Any, Any, Any]:
    """`a` with the two axes last, the row and column where the diagonal starts, and its length."""
    if (a := asarray(a)).ndim < 2:
        raise ValueError("diag requires an array of at least two dimensions")
    a = shapes.moveaxis(a, axes_of((axis1, axis2), a.ndim), (-2, -1))
    row, column = more(-offset, 0), more(offset, 0)
    return a, row, column, more(fewer(a.shape[-2] - row, a.shape[-1] - column), 0)


def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    # As a slice of the flattened matrix, it sees later writes to `a`, as NumPy's does.
    a, row, column, count = _diagonal_layout(a, offset, axis1, axis2)
    *batch, rows, columns = a.shape
    flat = shapes.reshape(a, (*batch, rows * columns))
    return span(flat, len(batch), fewer(row * columns + column, rows * columns), count, columns + 1)


@provides("diagonal .diagonal")
def _read_only_diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    view = diagonal(a, offset, axis1, axis2)
    return apply(views.broadcast, view, shape=view.extents)


@provides("trace .trace", out=5)
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Any:
    a, row, column, count = _diagonal_layout(a, offset, axis1, axis2)
    steps = named(arange(count), "diagonal")
    elements = pick(shapes.moveaxis(a, (-2, -1), (0, 1)), steps + row, steps + column)
    return unboxed(reductions.sum(elements, 0, dtype=dtype))


@provides("linalg.diagonal")
def _stacked_diagonal(x: Any, /, *, offset: Any = 0) -> Any:
    return _read_only_diagonal(x, offset, -2, -1)


@provides("linalg.trace")
def _stacked_trace(x: Any, /, *, offset: Any = 0, dtype: Any = None) -> Any:
    return trace(x, offset, -2, -1, dtype)


@provides("diagflat")
def diagflat(v: Any, k: Any = 0) -> Any:
    v = shapes.ravel(v)
    if not isinstance(k, int) or k:
        v = shapes.concatenate([full(more(k, 0), 0, v.dtype), v, full(more(-k, 0), 0, v.dtype)])
    return arithmetic.where(named(diagonal_offsets(v.size) == k, "is_diagonal"), v, ZERO)


@provides("diag")
def diag(v: Any, k: Any = 0) -> Any:
    if (v := asarray(v)).ndim not in (1, 2):
        raise ValueError("Input must be 1- or 2-d.")
    return diagflat(v, k) if v.ndim == 1 else _read_only_diagonal(v, k)


@provides("fill_diagonal")
def fill_diagonal(a: Any, val: Any) -> None:
    if a.ndim < 2:
        raise ValueError("array must be at least 2-d")
    count = fewer(*a.shape) if a.ndim == 2 else _common_extent(a)
    a[diag_indices(count, a.ndim)] = cycled(val, count)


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
        is_inside = named(inside(diagonal_offsets(*m.shape[-2:]), k), "in_triangle")
        return arithmetic.where(is_inside, m, ZERO)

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
