"""Joining, splitting and padding."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from ad_compiler.ir.types import BOOL
from ad_compiler.library import arithmetic, reductions, shapes
from ad_compiler.library.broadcasting import broadcast_to
from ad_compiler.library.conversion import arange, asarray, cast, full
from ad_compiler.library.numpy.basics import (
    along,
    as_indices,
    check,
    common_shape,
    fewer,
    flat_or_axis,
    fresh,
    length,
    more,
    rank_of,
    replaced,
    span,
    weak,
    with_rank,
)
from ad_compiler.library.numpy.creation import from_slice, of_same_kind
from ad_compiler.library.numpy.registry import option, provides, refuse
from ad_compiler.library.numpy.reshaping import axes_for_3d, flip
from ad_compiler.library.numpy.sorting import argsort
from ad_compiler.library.promotion import result_dtype
from ad_compiler.library.shapes import axis_of
from ad_compiler.tracer.array import Array, Kind, parsed
from ad_compiler.tracer.staging import Staged, current, extent_of, facts


@provides("concatenate", out=2)
def concatenate(arrays: Any, /, axis: Any = 0, *, dtype: Any = None) -> Any:
    if not isinstance(arrays, Array):
        return of_same_kind(shapes.concatenate(arrays, axis), dtype)
    # The parts are rows, and their number need not be known yet.
    if axis is None:
        return of_same_kind(fresh(shapes.ravel(arrays)), dtype)
    if arrays.ndim < 2:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    count, part = arrays.shape[0], arrays.shape[1:]
    check(count > 0, "need at least one array to concatenate")
    axis = axis_of(axis, len(part))
    merged = replaced(part, axis, count * part[axis])
    return of_same_kind(shapes.reshape(fresh(shapes.moveaxis(arrays, 0, axis)), merged), dtype)


@provides("stack", out=2)
def stack(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Any:
    if isinstance(arrays, Array) and arrays.ndim:
        check(arrays.shape[0] > 0, "need at least one array to stack")
    return of_same_kind(shapes.stack(arrays, axis), dtype)


def _stacker(new_axes: Callable[[int], tuple[int, ...]], axis: int) -> Callable[..., Any]:
    """Give each part the `new_axes` for its rank, then join along `axis`, or the last there is."""

    def stacked(tup: Any, *, dtype: Any = None) -> Any:
        if isinstance(tup, Array):
            parts = shapes.expand_dims(tup, tuple(k + 1 for k in new_axes(tup.ndim - 1)))
            rank = parts.ndim - 1
        else:
            parts = [shapes.expand_dims(part, new_axes(rank_of(part))) for part in tup]
            rank = parts[0].ndim if parts else 1
        return concatenate(parts, min(axis, rank - 1), dtype=dtype)

    return stacked


provides("vstack")(_stacker(lambda rank: tuple(range(2 - rank)), 0))
provides("hstack")(_stacker(lambda rank: tuple(range(1 - rank)), 1))
provides("dstack")(_stacker(axes_for_3d, 2))
column_stack = provides("column_stack")(_stacker(lambda rank: tuple(range(rank, 2)), 1))


@provides("append")
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return shapes.concatenate([arr, values], axis)


@provides("block")
def block(arrays: Any) -> Any:
    def depth(item: Any) -> int:
        if isinstance(item, tuple):
            raise TypeError("only lists can be used to arrange blocks")
        depths = {depth(part) + 1 for part in item} if isinstance(item, list) else {0}
        if len(depths) != 1:
            raise ValueError("the lists of blocks are empty, or differ in depth")
        return depths.pop()

    def rank(item: Any) -> int:
        return max(map(rank, item)) if isinstance(item, list) else rank_of(item)

    def assemble(item: Any, levels: int) -> Any:
        if not levels:
            return with_rank(item, total)
        return shapes.concatenate([assemble(part, levels - 1) for part in item], -levels)

    total = max(depth(arrays), rank(arrays))
    return assemble(arrays, depth(arrays)) if depth(arrays) else fresh(arrays)


def _subscript_parts(key: Any) -> list[Any]:
    items = key if isinstance(key, tuple) else (key,)
    if any(isinstance(item, str) for item in items):
        refuse("a string in `np.r_` or `np.c_`", "Use np.concatenate.")
    parts = [from_slice(item) if isinstance(item, slice) else weak(item) for item in items]
    return [with_rank(cast(part, result_dtype(parts)), 1) for part in parts]


@provides("r_.__getitem__")
def _rows(key: Any) -> Any:
    return shapes.concatenate(_subscript_parts(key))


@provides("c_.__getitem__")
def _columns(key: Any) -> Any:
    parts = _subscript_parts(key)
    return shapes.concatenate([part if part.ndim > 1 else part[:, None] for part in parts], -1)


@provides("array_split")
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    ary = asarray(ary, Kind.NDARRAY)
    axis = axis_of(axis, ary.ndim)
    if rank_of(indices_or_sections):
        if isinstance(indices_or_sections, Staged):
            count = indices_or_sections.extents[0]
            if facts().example(count) is None:
                stage: Any = current()
                return stage.invoke(_split_at, (ary, indices_or_sections, axis), {})
        cuts = [None, *indices_or_sections, None]
        return [along(ary, axis, slice(*cuts[k : k + 2])) for k in range(len(cuts) - 1)]
    count = _section_count(indices_or_sections)
    size, longer = ary.shape[axis] // count, ary.shape[axis] % count
    starts = [k * size + fewer(k, longer) for k in range(count + 1)]
    return [span(ary, axis, starts[k], starts[k + 1] - starts[k]) for k in range(count)]


@parsed
def _split_at(ary: Any, cuts: Any, axis: int) -> Any:
    """For a number of cuts that depends on the data."""
    parts, start = [], 0
    for cut in cuts:
        parts.append(along(ary, axis, slice(start, int(cut))))
        start = int(cut)
    parts.append(along(ary, axis, slice(start, None)))
    return parts


def _section_count(sections: Any) -> int:
    if (count := operator.index(sections)) <= 0:
        raise ValueError("number sections must be larger than 0.")
    return count


@provides("split")
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    if rank_of(indices_or_sections):
        return array_split(ary, indices_or_sections, axis)
    ary, count = asarray(ary), _section_count(indices_or_sections)
    axis = axis_of(axis, ary.ndim)
    size = ary.shape[axis] // count
    check(size * count == ary.shape[axis], "array split does not result in an equal division")
    return [span(ary, axis, k * size, size) for k in range(count)]


def _splitter(axis: int, least_rank: int) -> Callable[..., Any]:
    def splitter(ary: Any, indices_or_sections: Any) -> Any:
        if rank_of(ary) < least_rank:
            raise ValueError(f"this split only works on arrays of {least_rank} or more dimensions")
        return split(ary, indices_or_sections, min(axis, rank_of(ary) - 1))

    return splitter


provides("vsplit")(_splitter(0, 2))
provides("hsplit")(_splitter(1, 1))
provides("dsplit")(_splitter(2, 3))


@provides("unstack")
def unstack(x: Any, /, *, axis: Any = 0) -> Any:
    return tuple(shapes.moveaxis(x, axis, 0))


@provides("insert")
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    arr, axis = flat_or_axis(arr, axis)
    if isinstance(obj, slice) or rank_of(obj):
        return _inserted_at_each(arr, obj, values, axis)
    extent, message = arr.shape[axis], "index {} is out of bounds for axis {} with size {}"
    check((obj >= -extent) & (obj <= extent), message, obj, axis, extent, error=IndexError)
    values = shapes.moveaxis(with_rank(cast(values, arr.dtype), arr.ndim), 0, axis)
    values = broadcast_to(values, replaced(arr.shape, axis, values.shape[axis]))
    before = along(arr, axis, slice(obj))
    after = span(arr, axis, before.shape[axis], extent - before.shape[axis])
    return shapes.concatenate([before, values, after], axis)


def _inserted_at_each(arr: Any, obj: Any, values: Any, axis: int) -> Any:
    extent = arr.shape[axis]
    if rank_of(obj := arange(extent)[obj] if isinstance(obj, slice) else obj) > 1:
        raise ValueError("index array argument obj to insert must be one dimensional or scalar")
    if asarray(obj).dtype == BOOL:
        refuse("`np.insert` at a mask", "Pass np.flatnonzero(mask).")
    places = as_indices(obj)
    values = with_rank(cast(values, arr.dtype), arr.ndim)
    inside = reductions.all((places >= -extent) & (places <= extent))
    check(inside, "an index is out of bounds for size {}", extent, error=IndexError)
    (count,) = common_shape(places, arange(values.shape[axis]))  # one place takes any number
    places = broadcast_to(arithmetic.where(places < 0, places + extent, places), count)
    places = places + argsort(argsort(places))  # each moves up by those that go before it
    is_old, before = full(extent + count, True), [slice(None)] * axis
    is_old[places] = False
    result = full(replaced(arr.shape, axis, extent + count), 0, arr.dtype)
    result[(*before, places)], result[(*before, is_old)] = values, arr
    return result


def _pairs(given: Any, rank: int) -> list[tuple[Any, Any]]:
    """A (before, after) for each axis, from any of the forms that `np.pad` takes."""
    depth = rank_of(given)
    rows = [[given]] if not depth else [list(given)] if depth == 1 else [list(r) for r in given]
    if depth > 2 or len(rows) not in (1, rank) or any(len(row) not in (1, 2) for row in rows):
        raise ValueError(f"cannot read the argument of `pad` as {rank} pairs")
    return [(row[0], row[-1]) for row in rows] * (rank if len(rows) == 1 else 1)


def _extended(x: Any, axis: int, before: Any, after: Any, mode: str) -> Any:
    """Continue `x` periodically or by mirroring."""
    extent, skip = x.shape[axis], int(mode == "reflect")
    if facts().nonnegative(extent_of(extent - skip - more(before, after))):
        if mode == "wrap":
            left, right = span(x, axis, extent - before, before), span(x, axis, 0, after)
        else:
            left = flip(span(x, axis, skip, before), axis)
            right = flip(span(x, axis, extent - skip - after, after), axis)
        return shapes.concatenate([left, x, right], axis)
    period = extent if mode == "wrap" else more(2 * (extent - skip), 1)
    place = (arange(before + extent + after) - before) % period
    return along(x, axis, arithmetic.where(place < extent, place, period - place - (1 - skip)))


@provides("pad")
def pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = None) -> Any:
    result = array = asarray(array)
    option("mode", mode, "constant", "edge", "wrap", "reflect", "symmetric")
    if constant_values is not None and mode != "constant":
        raise ValueError(f"unsupported keyword argument for mode {mode!r}: constant_values")
    values = _pairs(0 if constant_values is None else constant_values, array.ndim)
    for axis, pair in enumerate(_pairs(pad_width, array.ndim)):
        widths = [length(width, "index can't contain negative values") for width in pair]
        if all(isinstance(width, int) and not width for width in widths):
            continue
        extent = array.shape[axis]
        if mode == "constant":
            edges = [cast(asarray(value), array.dtype) for value in values[axis]]
        else:
            check(extent > 0, f"can't extend empty axis {axis} using mode {mode!r}")
            if mode != "edge":
                result = _extended(result, axis, widths[0], widths[1], mode)
                continue
            edges = [span(result, axis, start, 1) for start in (0, extent - 1)]
        left, right = (
            broadcast_to(edge, replaced(result.shape, axis, width))
            for edge, width in zip(edges, widths, strict=True)
        )
        result = shapes.concatenate([left, result, right], axis)
    return fresh(result) if result is array else result
