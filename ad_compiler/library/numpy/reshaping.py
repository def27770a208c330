"""Changing the shape of an array, or the order of its elements."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from ad_compiler.ir import sizes
from ad_compiler.library import arithmetic, broadcasting, conversion, reductions, shapes
from ad_compiler.library.conversion import as_integers, asarray
from ad_compiler.library.numpy import basics
from ad_compiler.library.numpy.basics import as_ndarray, check, fresh, more, span, with_rank
from ad_compiler.library.numpy.registry import option, provides
from ad_compiler.library.shapes import axes_of, axis_of
from ad_compiler.tracer.array import Array
from ad_compiler.tracer.staging import extent_of, facts, integer


@provides("reshape")
def reshape(
    a: Any, shape: Any = None, order: Any = "C", *, newshape: Any = None, copy: Any = None
) -> Any:
    shape = newshape if shape is None else shape
    if isinstance(shape, Array) and shape.ndim:  # which extent is -1 is known only at run time
        rest = asarray(a).size // arithmetic.maximum(abs(reductions.prod(shape)), 1)
        shape = arithmetic.where(shape < 0, rest, shape)
    shape = as_integers(shape)
    a = fresh(a) if option("copy", copy, None, True) else a
    if option("order", order, "C", "F") == "F":
        return shapes.transpose(shapes.reshape(shapes.transpose(a), shape[::-1]))
    return shapes.reshape(a, shape)


@provides(".reshape")
def _reshape_method(a: Any, *shape: Any, order: Any = "C", copy: Any = None) -> Any:
    return reshape(a, shape[0] if len(shape) == 1 else shape, order, copy=copy)


@provides("ravel .ravel")
def ravel(a: Any, order: Any = "C") -> Any:
    return shapes.ravel(shapes.transpose(a) if option("order", order, "C", "F") == "F" else a)


@provides(".flatten")
def flatten(a: Any, order: Any = "C") -> Any:
    return fresh(ravel(a, order))


@provides("transpose")
def transpose(a: Any, axes: Any = None) -> Any:
    return shapes.transpose(a, axes)


@provides(".transpose")
def _transpose_method(a: Any, *axes: Any) -> Any:
    return shapes.transpose(a, axes[0] if len(axes) == 1 else axes or None)


provides(".T", attribute=True)(transpose)
provides(".mT", attribute=True)(basics.matrix_transpose)
provides("matrix_transpose linalg.matrix_transpose")(basics.matrix_transpose)


@provides("swapaxes .swapaxes")
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Any:
    return shapes.swapaxes(a, axis1, axis2)


@provides("moveaxis")
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    return shapes.moveaxis(a, source, destination)


@provides("rollaxis")
def rollaxis(a: Any, axis: Any, start: Any = 0) -> Any:
    a = asarray(a)
    axis, start = axis_of(axis, a.ndim), start + a.ndim if start < 0 else start
    return shapes.moveaxis(a, axis, start - (axis < start))


@provides("expand_dims")
def expand_dims(a: Any, axis: Any) -> Any:
    return shapes.expand_dims(a, axis)


@provides("squeeze .squeeze")
def squeeze(a: Any, axis: Any = None) -> Any:
    return shapes.squeeze(a, axis)


def axes_for_3d(rank: int) -> tuple[int, ...]:
    """The axes that `atleast_3d` adds."""
    return {0: (0, 1, 2), 1: (0, 2), 2: (2,)}.get(rank, ())


def _at_least(lift: Callable[[Any], Any]) -> Callable[..., Any]:
    def at_least(*arys: Any) -> Any:
        lifted = tuple(lift(asarray(a)) for a in arys)
        return lifted[0] if len(lifted) == 1 else lifted

    return at_least


provides("atleast_1d")(_at_least(lambda a: with_rank(a, 1)))
provides("atleast_2d")(_at_least(lambda a: with_rank(a, 2)))
provides("atleast_3d")(
    _at_least(lambda a: a if a.ndim > 2 else shapes.expand_dims(a, axes_for_3d(a.ndim)))
)


@provides("broadcast_to")
def broadcast_to(array: Any, shape: Any) -> Any:
    return as_ndarray(broadcasting.broadcast_to(array, shape))


@provides("broadcast_arrays")
def broadcast_arrays(*args: Any) -> Any:
    return tuple(map(as_ndarray, basics.broadcast_together(*args)))


@provides("broadcast_shapes")
def broadcast_shapes(*args: Any) -> Any:
    extents = (tuple(map(conversion.length_of, as_integers(shape))) for shape in args)
    return tuple(map(integer, broadcasting.joint_shape((), *extents)))


@provides("flip")
def flip(m: Any, axis: Any = None) -> Any:
    m = asarray(m)
    axes = axes_of(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if k in axes else 1) for k in range(m.ndim))]


provides("flipud")(lambda m: flip(m, 0))
provides("fliplr")(lambda m: flip(m, 1))


@provides("rot90")
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    m = asarray(m)
    first, second = axes_of(axes, m.ndim)
    turns = operator.index(k) % 4
    flipped = flip(m, [(), (second,), (first, second), (first,)][turns])
    return shapes.swapaxes(flipped, first, second) if turns % 2 else flipped


def _rolled(a: Any, shift: Any, axis: int) -> Any:
    count, moved, known = a.extents[axis], extent_of(shift), facts()
    if isinstance(moved, int) and known.nonnegative(count - abs(moved)):
        moved = moved if moved >= 0 else count + moved
    else:
        moved = sizes.modulo(moved, known.maximum(count, 1))
    tail, head = integer(moved), integer(count - moved)
    return shapes.concatenate([span(a, axis, head, tail), span(a, axis, 0, head)], axis)


@provides("roll")
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a, shifts = asarray(a), as_integers(shift)
    if axis is None:
        return shapes.reshape(roll(shapes.ravel(a), shift, 0), a.shape)
    axes = as_integers(axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ValueError("`shift` and `axis` cannot be broadcast together")
    for k in range(max(len(shifts), len(axes))):
        a = _rolled(a, shifts[k % len(shifts)], axis_of(axes[k % len(axes)], a.ndim))
    return a


@provides("tile")
def tile(A: Any, reps: Any) -> Any:
    counts = [basics.length(count) for count in as_integers(reps)]
    A = with_rank(A, len(counts))
    pairs = list(zip([1] * (A.ndim - len(counts)) + counts, A.shape, strict=True))
    spread = shapes.expand_dims(A, tuple(range(0, 2 * A.ndim, 2)))
    copies = broadcasting.broadcast_to(spread, [extent for pair in pairs for extent in pair])
    return shapes.reshape(fresh(copies), [count * extent for count, extent in pairs])


@provides("resize")
def resize(a: Any, new_shape: Any) -> Any:
    flat, shape = shapes.ravel(a), [basics.length(extent) for extent in as_integers(new_shape)]
    check(flat.size > 0, "an empty array cannot be resized in compiled code")
    size = integer(sizes.product(map(extent_of, shape)))
    return shapes.reshape(basics.pick(flat, conversion.arange(size) % more(flat.size, 1)), shape)


@provides("lib.stride_tricks.sliding_window_view")
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Any:
    x, widths = asarray(x), as_integers(window_shape)
    axes = range(x.ndim) if axis is None else as_integers(axis)
    if len(axes) != len(widths):
        raise ValueError("`window_shape` needs one element for each axis")
    return shapes.unfold(x, [(k, width, 1, 1) for k, width in zip(axes, widths, strict=True)])
