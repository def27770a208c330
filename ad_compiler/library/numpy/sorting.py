"""Sorting, searching, counting and sets."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ad_compiler.ir.types import COMPLEX64, COMPLEX128, FLOAT64, INT64, is_inexact
from ad_compiler.library import arithmetic, indexing, reductions, shapes
from ad_compiler.library.broadcasting import broadcast_to
from ad_compiler.library.conversion import arange, asarray, cast, full, stop_gradient
from ad_compiler.library.numpy.basics import (
    along,
    as_indices,
    check,
    doubled,
    flat_or_axis,
    fresh,
    length,
    more,
    pick,
    promoted,
    rank_of,
    real_only,
    replaced,
    span,
    with_rank,
)
from ad_compiler.library.numpy.reductions import cumsum, largest, routine_dtype
from ad_compiler.library.numpy.registry import option, provides
from ad_compiler.library.numpy.selection import along_axis_key
from ad_compiler.primitives import routines
from ad_compiler.tracer.staging import apply

# Every kind of sort gives the stable order, which is one of those that each may give.
_KINDS = (None, "quicksort", "mergesort", "heapsort", "stable", "quick", "merge", "heap")


def _keys(a: Any) -> Any:
    return cast(stop_gradient(a), routine_dtype(a.dtype))


@provides("argsort .argsort")
def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    option("kind", kind, *_KINDS)
    a, axis = flat_or_axis(with_rank(a, 1), axis)
    if a.dtype.kind == "c":
        parts = arithmetic.imag(a), arithmetic.real(a)
        return lexsort([*parts, *map(arithmetic.isnan, parts)], axis)
    order = apply(routines.argsort, shapes.moveaxis(_keys(a), axis, -1))
    return fresh(shapes.moveaxis(order, -1, axis))


@provides("sort")
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = flat_or_axis(a, axis)
    return pick(a, *along_axis_key(a, argsort(a, axis, kind), axis))


@provides("sort_complex")
def sort_complex(a: Any) -> Any:
    ordered = sort(a)
    is_short = ordered.dtype.kind in "iu" and ordered.dtype.itemsize <= 2
    return cast(ordered, COMPLEX64 if is_short or ordered.dtype == COMPLEX64 else COMPLEX128)


@provides(".sort")
def _sort_in_place(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    a[...] = sort(a, axis, kind)


def _partitioner(sorter: Callable[..., Any]) -> Callable[..., Any]:
    def partition(a: Any, kth: Any, axis: Any = -1) -> Any:
        a, axis = flat_or_axis(a, axis)
        kth, extent = as_indices(kth), a.shape[axis]
        check(reductions.all((kth >= -extent) & (kth < extent)), "kth out of bounds ({})", extent)
        return sorter(a, axis)

    return partition


provides("partition")(_partitioner(sort))
provides("argpartition .argpartition")(_partitioner(argsort))


@provides("lexsort")
def lexsort(keys: Any, axis: Any = -1) -> Any:
    first, *others = (asarray(key) for key in keys)
    axis = shapes.axis_of(axis, first.ndim)
    order = argsort(first, axis)
    for key in others:
        refined = argsort(key[along_axis_key(key, order, axis)], axis)
        order = order[along_axis_key(order, refined, axis)]
    return order


@provides("searchsorted .searchsorted")
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    a, v = promoted(a, v)
    if a.ndim != 1:
        raise ValueError("searchsorted needs a one-dimensional array to search")
    table = _keys(a if sorter is None else a[sorter])
    side = option("side", side, "left", "right")
    places = apply(routines.searchsorted, table, with_rank(_keys(v), 1), side=side)
    return places if v.ndim else places[0]


@provides("digitize")
def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    bins, side = asarray(bins), "left" if right else "right"
    rising = reductions.all(bins[1:] >= bins[:-1])
    falling = reductions.all(bins[1:] <= bins[:-1])
    check(rising | falling, "bins must be monotonically increasing or decreasing")
    places = searchsorted(arithmetic.where(rising, bins, bins[::-1]), x, side)
    return arithmetic.where(rising, places, bins.size - places)


@provides("bincount")
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    if (x := as_indices(x)).ndim != 1:
        raise ValueError("bincount needs a one-dimensional array")
    check(reductions.all(x >= 0), "'list' argument must have no negative elements")
    needed = arithmetic.as_python(largest(x, initial=-1) + 1)
    bins = more(needed, length(minlength, "'minlength' must not be negative"))
    counts = full(bins, 0, INT64 if weights is None else FLOAT64)
    if weights is not None:
        same = rank_of(weights) == 1 and asarray(weights).size == x.size
        check(same, "The weights and list don't have the same length.")
    indexing.add_at(counts, x, 1 if weights is None else real_only(weights))
    return counts


@provides("repeat .repeat")
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    a, axis = flat_or_axis(a, axis)
    extent, message = a.shape[axis], "repeats may not contain negative values."
    if not rank_of(repeats):
        count = length(repeats, message)
        copies = broadcast_to(
            shapes.expand_dims(a, axis + 1), replaced(a.shape, axis, extent, count)
        )
        return shapes.reshape(fresh(copies), replaced(a.shape, axis, extent * count))
    counts = broadcast_to(as_indices(repeats), extent)
    check(reductions.all(counts >= 0), message)
    # Each copy comes from the element whose number is that of the runs which ended before it.
    total = length(reductions.sum(counts))
    endings = full(total + 1, 0)
    indexing.add_at(endings, cumsum(counts), 1)
    return along(a, axis, cumsum(span(endings, 0, 0, total)))


@provides("unique")
def unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    *,
    equal_nan: Any = True,
) -> Any:
    ar = asarray(ar)
    flat = shapes.ravel(ar)
    order, place = argsort(flat), arange(flat.size)
    ordered = pick(flat, order)
    previous = pick(ordered, arithmetic.maximum(place - 1, 0))
    differs = (ordered != previous) & (previous == previous) if equal_nan else ordered != previous
    is_new = (place == 0) | differs
    starts = indexing.flatnonzero(is_new)
    results = [pick(ordered, starts)]
    if return_index:
        results.append(pick(order, starts))
    if return_inverse:
        inverse = full(flat.size, 0)
        inverse[order] = cumsum(is_new) - 1
        results.append(shapes.reshape(inverse, ar.shape))
    if return_counts:
        results.append(
            pick(shapes.concatenate([starts, [flat.size]]), arange(starts.size) + 1) - starts
        )
    return tuple(results) if len(results) > 1 else results[0]


@provides("unique_values")
def unique_values(x: Any, /) -> Any:
    return unique(x, equal_nan=False)


class UniqueAllResult(NamedTuple):
    values: Any
    indices: Any
    inverse_indices: Any
    counts: Any


class UniqueCountsResult(NamedTuple):
    values: Any
    counts: Any


class UniqueInverseResult(NamedTuple):
    values: Any
    inverse_indices: Any


def _unique_result(result: Any) -> Callable[[Any], Any]:
    wanted = [field in result._fields for field in UniqueAllResult._fields[1:]]
    return lambda x, /: result(*unique(x, *wanted, equal_nan=False))


provides("unique_all")(_unique_result(UniqueAllResult))
provides("unique_counts")(_unique_result(UniqueCountsResult))
provides("unique_inverse")(_unique_result(UniqueInverseResult))


@provides("add.reduceat")
def _add_reduceat(array: Any, indices: Any, axis: Any = 0) -> Any:
    rows, starts = shapes.moveaxis(array, axis, 0), as_indices(indices)
    inside = reductions.all((starts >= 0) & (starts < rows.shape[0]))
    check(inside, "an index is out of bounds in add.reduceat", error=IndexError)
    ends = pick(shapes.concatenate([starts, [rows.shape[0]]]), arange(starts.size) + 1)
    counts = arithmetic.maximum(ends - starts, 1)
    segment = repeat(arange(starts.size), counts)
    shifts = starts - (cumsum(counts) - counts)
    dtype = doubled(rows).dtype if is_inexact(rows.dtype) else INT64
    totals = full((starts.size, *rows.shape[1:]), 0, dtype)
    indexing.add_at(totals, segment, pick(rows, arange(segment.size) + pick(shifts, segment)))
    return shapes.moveaxis(cast(totals, reductions.total_dtype(rows, None)), 0, axis)


@provides("isin")
def isin(element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False) -> Any:
    element, table = asarray(element), sort(test_elements, None)
    found = searchsorted(table, element, "right") > searchsorted(table, element)
    found = found & (element == element)
    return fresh(~found if invert else found)


@provides("setdiff1d")
def setdiff1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    values = shapes.ravel(ar1) if assume_unique else unique(ar1)
    return values[isin(values, ar2, invert=True)]


@provides("intersect1d")
def intersect1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    first, second = promoted(ar1, ar2)
    values = unique(first)
    return values[isin(values, second)]


@provides("union1d")
def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(shapes.concatenate([ar1, ar2], None))
