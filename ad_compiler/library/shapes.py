"""Reshaping, transposing and joining."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from numpy.exceptions import AxisError

from ad_compiler.ir import sizes
from ad_compiler.library.conversion import as_integers, asarray, cast, length_of, with_extents
from ad_compiler.library.promotion import result_dtype
from ad_compiler.primitives import views
from ad_compiler.primitives.core import is_view
from ad_compiler.primitives.views import At, Window, whole
from ad_compiler.tracer.array import Array, Kind
from ad_compiler.tracer.staging import Staged, apply, current, extent_of, facts, integer, require


def axis_of(axis: Any, rank: int) -> int:
    axis = operator.index(axis)
    if not -rank <= axis < rank:
        raise AxisError(axis, rank)
    return int(axis % rank)


def axes_of(axis: Any, rank: int) -> tuple[int, ...]:
    """None, an axis or several, as distinct non-negative axes in the order given."""
    axes = tuple(range(rank) if axis is None else (axis_of(k, rank) for k in as_integers(axis)))
    if len(set(axes)) < len(axes):
        raise ValueError(f"repeated axis in {axes}")
    return axes


def view(primitive: Any, x: Array, **attrs: Any) -> Any:
    """A view is an array, even of a scalar."""
    return apply(primitive, x, kind=max(x.kind, Kind.NDARRAY), **attrs)


def as_new_view(result: Any, x: Any) -> Any:
    """`result`, a view of `x`. NumPy makes another object even if that shows all of `x`."""
    if result is x and x.kind is Kind.NDARRAY and current().tells_views_apart():
        return view(views.index, x, items=tuple(whole(x.extents)))
    return result


def reshape(x: Any, shape: Any) -> Any:
    x, wanted = asarray(x), [extent_of(extent) for extent in as_integers(shape)]
    unknown = [axis for axis, extent in enumerate(wanted) if not facts().nonnegative(extent)]
    unknown = [axis for axis in unknown if facts().nonnegative(-wanted[axis] - 1)]
    if len(unknown) > 1:
        raise ValueError("can only specify one unknown dimension")
    extents = [1 if k in unknown else length_of(integer(n)) for k, n in enumerate(wanted)]
    size, known = sizes.product(x.extents), sizes.product(extents)
    message, details = "cannot reshape array of size {} into shape {}", (size, tuple(wanted))
    is_own = known == size or sizes.exact_quotient(size, known) is not None
    if not is_own and facts().magnitude(known) >= 2**63:  # it could wrap to the right size
        rough = math.prod(integer(extent) * 1.0 for extent in extents)
        require(rough < 2.0**62, ValueError, message, *details)
    if unknown:
        require(integer(known) > 0, ValueError, message, *details)
        quotient = sizes.exact_quotient(size, known)
        extents[unknown[0]] = sizes.floor_divide(size, known) if quotient is None else quotient
    require(integer(sizes.product(extents)) == integer(size), ValueError, message, *details)
    return x if tuple(extents) == x.extents else view(views.reshape, x, shape=tuple(extents))


def ravel(x: Any) -> Any:
    """NumPy copies any view with gaps here. A `reshape` node that keeps the shape says so."""
    x = asarray(x)
    if x.ndim == 1 and x.kind is Kind.TENSOR:
        return x
    x = as_new_view(x, x) if x.ndim == 1 else x
    is_column = sum(extent != 1 for extent in x.extents) <= 1
    if x.ndim > 1 and isinstance(x, Staged) and (is_column or is_view(x.operand)):
        x = view(views.reshape, x, shape=x.extents)
    return view(views.reshape, x, shape=(sizes.product(x.extents),))


def transpose(x: Any, axes: Any = None) -> Any:
    x = asarray(x)
    order = axes_of(axes, x.ndim)[:: -1 if axes is None else 1]
    if len(order) != x.ndim:
        raise ValueError("axes don't match array")
    return x if order == tuple(range(x.ndim)) else view(views.transpose, x, axes=order)


def moveaxis(x: Any, source: Any, destination: Any) -> Any:
    x = asarray(x)
    sources, destinations = axes_of(source, x.ndim), axes_of(destination, x.ndim)
    if len(sources) != len(destinations):
        raise ValueError("`source` and `destination` must have the same number of axes")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return transpose(x, order)


def swapaxes(x: Any, axis1: Any, axis2: Any) -> Any:
    x = asarray(x)
    order, a, b = list(range(x.ndim)), axis_of(axis1, x.ndim), axis_of(axis2, x.ndim)
    order[a], order[b] = b, a
    return transpose(x, order)


def expand_dims(x: Any, axis: Any) -> Any:
    x = asarray(x)
    items = whole(x.extents)
    for place in sorted(axes_of(axis, x.ndim + len(as_integers(axis)))):
        items.insert(place, None)
    return view(views.index, x, items=tuple(items))


def squeeze(x: Any, axis: Any = None) -> Any:
    x = asarray(x)
    axes = [k for k in axes_of(axis, x.ndim) if axis is not None or x.shape[k] == 1]
    items = whole(x.extents)
    for k in axes:
        message = "cannot select an axis to squeeze out which has size not equal to one"
        require(x.shape[k] == 1, ValueError, message, implicit=False)
        items[k] = At(0)
    return view(views.index, x, items=tuple(items)) if axes else x


def unfold(x: Any, windows: Sequence[tuple[int, int, int, int]]) -> Any:
    """Sliding windows, to be read only: each (axis, size, step, dilation) adds a last axis."""
    x = asarray(x)
    specs = tuple(Window(axis_of(w[0], x.ndim), *map(operator.index, w[1:])) for w in windows)
    if len({spec.axis for spec in specs}) < len(specs) or min(min(s[1:]) for s in specs) < 1:
        raise ValueError("windows need distinct axes and a positive size, step and dilation")
    for axis, size, _, dilation in specs:
        span, message = (size - 1) * dilation + 1, "a window of {} is larger than the extent {}"
        require(x.shape[axis] >= span, ValueError, message, span, x.shape[axis])
    return apply(views.unfold, x, windows=specs)


def _promoted(arrays: Any, verb: str) -> list[Array]:
    parts = [asarray(part) for part in arrays]
    if not parts:
        raise ValueError(f"need at least one array to {verb}")
    dtype = result_dtype(parts)
    return [cast(part, dtype) for part in parts]


def concatenate(arrays: Any, axis: Any = 0) -> Any:
    parts = _promoted(arrays, "concatenate")
    if axis is None:
        parts, axis = [ravel(part) for part in parts], 0
    if not all(part.ndim for part in parts):
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    first, axis = parts[0].extents, axis_of(axis, parts[0].ndim)
    message = f"arrays of shapes {{}} and {{}} cannot be concatenated along axis {axis}"

    def matched(part: Array) -> Array:
        extents = (*first[:axis], *(part.extents[axis : axis + 1] or (0,)), *first[axis + 1 :])
        return with_extents(part, extents, message, first, part.extents)

    return apply(views.concatenate, *map(matched, parts), axis=axis)


def stack(arrays: Any, axis: Any = 0) -> Any:
    if isinstance(arrays, Array):  # its rows
        return +moveaxis(arrays, 0, axis)
    parts = _promoted(arrays, "stack")
    message = "all input arrays must have the same shape, not {} and {}"
    parts = [with_extents(part, parts[0].extents, message) for part in parts]
    return apply(views.stack, *parts, axis=axis_of(axis, parts[0].ndim + 1))
