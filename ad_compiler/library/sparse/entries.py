"""A sparse matrix as its entries, and the operations on those.

Positions are int64 and in bounds: they are checked where they come in, and never again. Entries
are in any order, and those at one position add up.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ad_compiler.ir.types import BOOL, INT64, is_differentiable, is_floating
from ad_compiler.library import arithmetic, indexing, reductions, shapes
from ad_compiler.library.broadcasting import broadcast_to
from ad_compiler.library.conversion import arange, asarray, cast, copy, full, with_extents
from ad_compiler.library.numpy.basics import check, fewer, more, pick, promoted, span
from ad_compiler.library.numpy.reductions import largest
from ad_compiler.primitives import elementwise, memory, sparse
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import apply, extent_of, integer, named, new_extent

_MOST_ENTRIES = 2**46


class Entries(NamedTuple):
    rows: Any
    columns: Any
    values: Any
    height: Any
    width: Any


def conformed(rows: Any, columns: Any, values: Any, height: Any, width: Any) -> Entries:
    """After a branch or a loop, each of the three vectors has a name of its own for its length."""
    message = "the index and data arrays of a sparse matrix have the shapes {} and {}"
    rows, columns = (with_extents(x, values.extents, message) for x in (rows, columns))
    return Entries(rows, columns, values, height, width)


def blank(height: Any, width: Any, dtype: Any) -> Entries:
    return Entries(full(0, 0, INT64), full(0, 0, INT64), full(0, 0, dtype), height, width)


def with_values(a: Entries, values: Any) -> Entries:
    return a._replace(values=values)


def typed(a: Entries, dtype: Any) -> Entries:
    return a._replace(values=cast(a.values, np.dtype(dtype)))


def copied(a: Entries) -> Entries:
    return a._replace(values=copy(a.values))


def transposed(a: Entries) -> Entries:
    return Entries(a.columns, a.rows, a.values, a.width, a.height)


def taken(a: Entries, chosen: Any) -> Entries:
    return Entries(*(pick(x, chosen) for x in a[:3]), a.height, a.width)  # type: ignore[call-arg]


def filtered(a: Entries, mask: Any) -> Entries:
    return taken(a, indexing.flatnonzero(mask))


def matters(values: Any) -> Any:
    """Which must be stored. The derivative by a zero need not be zero."""
    is_nonzero = (values := asarray(values)) != 0
    if not is_differentiable(values.dtype):
        return is_nonzero
    return is_nonzero | apply(sparse.is_varied, values)


def has_no_zero(a: Entries) -> Any:
    return reductions.all(a.values != 0)


def is_in_order(a: Entries, by_column: bool) -> Any:
    """Whether the entries are sorted, and no two have one position."""
    keys = _keys(transposed(a) if by_column else a)
    count = more(keys.size - 1, 0)
    return reductions.all(span(keys, 0, 0, count) < span(keys, 0, keys.size - count, count))


def _keys(a: Entries) -> Any:
    check(
        a.height * 1.0 * a.width < 2.0**63, "this sparse matrix is too large", error=OverflowError
    )
    return a.rows * a.width + a.columns


def scattered(shape: Any, values: Any, *places: Any) -> Any:
    """Zeros, to which each of the values is added at its place."""
    is_logical = values.dtype == BOOL
    values = cast(values, INT64) if is_logical else values
    apply(memory.accumulate, total := full(shape, 0, values.dtype), values, *places)
    return total != 0 if is_logical else total


def merged(a: Entries, by_column: bool) -> Entries:
    """Sorted, with one entry for each position."""
    if by_column:
        return transposed(merged(transposed(a), False))
    layout = named(apply(sparse.slots, a.rows, a.columns), "layout")
    slots = named(layout[0], "slots")
    count = integer(new_extent(named(largest(slots, initial=-1) + 1, "count"), slots.extents[0]))
    rows, columns = (copy(span(layout[k], 0, 0, count)) for k in (1, 2))
    values = named(scattered(count, a.values, slots), "values")
    return Entries(named(rows, "rows"), named(columns, "columns"), values, a.height, a.width)


def matches(keys: Any, others: Any) -> tuple[Any, Any]:
    """Each `p` and `q` with `keys[p] == others[q]`, in the order of `p` and then `q`."""
    count = new_extent(apply(sparse.count_pairs, keys, others), _MOST_ENTRIES)
    found = apply(sparse.pairs, keys, others, kind=Kind.NDARRAY, count=count)
    return found[0], found[1]


def located(a: Entries, rows: Any, columns: Any) -> tuple[Any, Any]:
    """Which of these positions have an entry, and which entries those are."""
    return matches(rows * a.width + columns, _keys(a))


def values_at(a: Entries, rows: Any, columns: Any) -> Any:
    if not rows.ndim:
        is_there = (a.rows == rows) & (a.columns == columns)
        return cast(reductions.sum(arithmetic.where(is_there, a.values, False)), a.values.dtype)
    asked, found = located(a, shapes.ravel(rows), shapes.ravel(columns))
    return shapes.reshape(scattered(rows.size, pick(a.values, found), asked), rows.shape)


def of_grid(array: Any) -> Entries:
    """An entry for every element."""
    height, width = array.shape
    rows, columns = (broadcast_to(x, array.shape) for x in (arange(height)[:, None], arange(width)))
    return Entries(*(copy(x).reshape(-1) for x in (rows, columns, array)), height, width)  # type: ignore[call-arg]


def of_dense(array: Any) -> Entries:
    rows, columns = indexing.nonzero(matters(array))
    return Entries(rows, columns, pick(array, rows, columns), *array.shape)


def dense(a: Entries) -> Any:
    return scattered((a.height, a.width), a.values, a.rows, a.columns)


def joined(parts: Any, height: Any, width: Any) -> Entries:
    """The sum of the parts, as all their entries."""
    rows, columns, values = (
        shapes.concatenate(each) if len(parts) > 1 else copy(each[0])
        for each in zip(*(part[:3] for part in parts), strict=True)
    )
    return Entries(rows, columns, values, height, width)


def require_shape(a: Entries, height: Any, width: Any) -> None:
    is_same = (a.height == height) & (a.width == width)
    check(is_same, "inconsistent shapes {} and {}", (a.height, a.width), (height, width))


def _require_product(a: Entries, shape: tuple[Any, ...]) -> None:
    message = "matmul: dimension mismatch of shapes {} and {}"
    check(a.width == shape[0], message, (a.height, a.width), shape)


def _times(values: Any, factors: Any, is_faithful: Any) -> Any:
    """A zero that SciPy may not have stored must not make NaN of an infinite factor."""
    values, factors = promoted(values, factors)
    if is_faithful is True or not is_floating(values.dtype):
        return values * factors
    return apply(elementwise.times, values, factors)


def _times_entries(left: Any, right: Any, are_faithful: tuple[Any, Any]) -> Any:
    if are_faithful[1] is not True:
        left = arithmetic.where((right != 0) | arithmetic.isfinite(left), left, False)
    return _times(left, right, are_faithful[0])


def times_dense(a: Entries, x: Any, is_faithful: Any) -> Any:
    """`a @ x`, for a vector or a matrix."""
    _require_product(a, x.shape)
    gathered = named(pick(x, a.columns), "gathered")
    terms = _times(a.values[:, None] if x.ndim > 1 else a.values, gathered, is_faithful)
    return named(scattered((a.height, *x.shape[1:]), terms, a.rows), "product")


def times_sparse(a: Entries, b: Entries, are_faithful: tuple[Any, Any]) -> Entries:
    _require_product(a, (b.height, b.width))
    left, right = matches(a.columns, b.rows)
    values = _times_entries(pick(a.values, left), pick(b.values, right), are_faithful)
    return Entries(pick(a.rows, left), pick(b.columns, right), values, a.height, b.width)


def stretched(a: Entries, height: Any, width: Any) -> Entries:
    """`a` broadcast along the axes that are known to have one element."""
    for _ in range(2):
        if extent_of(a.height) == 1 != extent_of(height):
            a = with_rows(a, full(height, 0, INT64))
        a, height, width = transposed(a), width, height
    return a


def multiplied(a: Entries, other: Any, are_faithful: tuple[Any, Any]) -> Entries:
    """The element-wise product with a dense matrix or with other entries."""
    if isinstance(other, Entries):
        a, other = stretched(a, other.height, other.width), stretched(other, a.height, a.width)
        require_shape(a, other.height, other.width)
        own, found = located(other, a.rows, a.columns)
        a = taken(a, own)
        return with_values(a, _times_entries(a.values, pick(other.values, found), are_faithful))
    a = stretched(a, *other.shape)
    return with_values(a, _times(a.values, sampled(a, other), are_faithful[0]))


def sampled(a: Entries, array: Any) -> Any:
    """The elements of a dense matrix at the positions of the entries."""
    pairs = zip(array.shape, (a.height, a.width), strict=True)
    fits = [(have == 1) | (have == want) for have, want in pairs]
    check(fits[0] & fits[1], "inconsistent shapes {} and {}", (a.height, a.width), array.shape)
    places = zip((a.rows, a.columns), array.shape, strict=True)
    return pick(array, *(arithmetic.minimum(x, extent - 1) for x, extent in places))


def with_rows(a: Entries, chosen: Any) -> Entries:
    """`a[chosen]`, in which each row keeps its order."""
    rows, found = matches(chosen, a.rows)
    return Entries(rows, pick(a.columns, found), pick(a.values, found), chosen.size, a.width)


def with_columns(a: Entries, chosen: Any) -> Entries:
    """`a[:, chosen]`, with the entries in their order."""
    found, columns = matches(a.columns, chosen)
    return Entries(pick(a.rows, found), columns, pick(a.values, found), a.height, chosen.size)


def are_distinct(positions: Any) -> Any:
    return apply(sparse.count_pairs, positions, positions) == positions.size


def aligned(a: Entries, b: Entries) -> tuple[Entries, Entries]:
    """Both with the same distinct positions, which are those that either has."""
    require_shape(a, b.height, b.width)
    left, right = (
        merged(joined(parts, a.height, a.width), False)
        for parts in ((a, _cleared(b)), (_cleared(a), b))
    )
    return left, with_values(left, span(right.values, 0, 0, left.values.size))


def _cleared(a: Entries) -> Entries:
    return with_values(a, full(a.values.size, 0, a.values.dtype))


def diagonal(a: Entries, k: Any) -> Any:
    count = more(fewer(a.height + fewer(k, 0), a.width - more(k, 0)), 0)
    on = filtered(a, a.columns - a.rows == k)
    return scattered(count, on.values, arithmetic.minimum(on.rows, on.columns))


def reshaped(a: Entries, height: Any, width: Any) -> Entries:
    size = a.height * a.width
    height, width = (
        arithmetic.as_python(asarray(arithmetic.where(x < 0, size // more(other, 1), x)))
        for x, other in ((height, width), (width, height))
    )
    check(height * width == size, "cannot reshape a sparse matrix of size {}", size)
    keys, stride = _keys(a), more(width, 1)
    return Entries(keys // stride, keys % stride, copy(a.values), height, width)


def positions(key: Any, axis: int, extent: Any) -> Any:
    """What an integer, a slice, a mask or an array of integers selects along one axis."""
    if isinstance(key, slice):
        start, count, step = map(integer, indexing.span_in(key, extent_of(extent)))
        return start + step * arange(count)
    if not (key := asarray(key)).ndim:
        return cast(asarray(integer(indexing.position_in(key, axis, extent_of(extent))[0])), INT64)
    if key.dtype.kind in "iu":
        key = cast(key, INT64)
        is_inside = reductions.all((key >= -extent) & (key < extent))
        check(is_inside, "an index is out of range for axis {}", axis, error=IndexError)
        return arithmetic.where(key < 0, key + extent, key)
    return arange(extent)[key]


def overwrite(a: Entries, stored: Any, rows: Any, columns: Any, values: Any) -> Any:
    """Write to the `stored` values of distinct entries. Gives how many positions had an entry."""
    new = conformed(rows, columns, values, a.height, a.width)
    asked, found = located(a, new.rows, new.columns)
    apply(memory.write, stored, pick(values, asked), found)
    return asked.size
