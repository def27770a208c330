"""Primitives that rearrange elements without computing anything."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import Node, type_of
from ad_compiler.ir.sizes import Extent, Shape
from ad_compiler.ir.types import Type
from ad_compiler.primitives import helpers
from ad_compiler.primitives.core import Primitive, Role, Term


class At(NamedTuple):
    """Drops an axis. The position is in bounds and not negative."""

    position: Extent


class Span(NamedTuple):
    """Keeps `length` elements of an axis, all in bounds."""

    start: Extent
    length: Extent
    step: Extent = 1


class Window(NamedTuple):
    axis: int
    size: int
    step: int = 1
    dilation: int = 1


# One item for each axis of the operand, and None for each new axis.
Items = tuple[At | Span | None, ...]


def whole(shape: Shape) -> list[At | Span | None]:
    return [Span(0, extent) for extent in shape]


def _infer_index(x: Type, *, items: Items) -> Type:
    assert sum(item is not None for item in items) == x.rank, "one item for each axis"
    kept = (item for item in items if not isinstance(item, At))
    return x.with_shape(tuple(1 if item is None else item.length for item in kept))


def _evaluate_index(x: Any, *, items: Items) -> Any:
    def key(item: Any) -> Any:
        if isinstance(item, Span):
            stop: Any = item.start + item.length * item.step
            return (
                slice(item.start, stop if stop >= 0 else None, item.step)
                if item.length
                else slice(0)
            )
        return None if item is None else item.position

    return np.asarray(x)[(*map(key, items), ...)]


# No `vjp`: the differentiator accumulates into the same view of the operand's gradient, which
# costs as much as the view is large and no more.
index = Primitive(
    "index",
    infer=_infer_index,
    evaluate=_evaluate_index,
    role=Role.VIEW,
    linear=True,
    cost=0,
    noun="part",
)

transpose: Primitive = Primitive(
    "transpose",
    infer=lambda x, axes: x.with_shape(tuple(x.shape[axis] for axis in axes)),
    evaluate=lambda x, axes: np.transpose(x, axes),
    role=Role.VIEW,
    vjp=lambda _, d, y, x, axes: transpose(d, axes=tuple(map(axes.index, range(len(axes))))),
    linear=True,
    cost=0,
    noun="transposed",
)

# A reference is reshaped only if it is known to be contiguous, or is a vector.
reshape = Primitive(
    "reshape",
    infer=lambda x, shape: x.with_shape(shape),
    evaluate=lambda x, shape: np.reshape(x, shape),
    role=Role.VIEW,
    vjp=lambda _, d, y, x, shape: d.reshape(x.shape),
    linear=True,
    cost=0,
    noun="reshaped",
)

# An extent of the operand that differs from the result's is 1 or equal to it at run time.
broadcast = Primitive(
    "broadcast",
    infer=lambda x, shape: Type(x.dtype, shape),
    evaluate=lambda x, shape: np.broadcast_to(x, shape),
    vjp=lambda _, d, y, x, shape: d.sum_to(x.shape),
    linear=True,
    cost=0,
    noun="filled",
)

unbroadcast = Primitive(
    "unbroadcast",
    infer=lambda x, shape: Type(x.dtype, shape),
    evaluate=helpers.unbroadcast,
    vjp=lambda _, d, y, x, shape: d.broadcast_to(x.shape),
    linear=True,
    noun="total",
)


def _infer_unfold(x: Type, *, windows: tuple[Window, ...]) -> Type:
    shape = list(x.shape)
    for axis, size, step, dilation in windows:
        shape[axis] = sizes.floor_divide(shape[axis] - (size - 1) * dilation - 1, step) + 1
    return Type(x.dtype, (*shape, *(window.size for window in windows)))


unfold = Primitive(
    "unfold",
    infer=_infer_unfold,
    evaluate=helpers.unfold,
    vjp=lambda _, d, y, x, windows: fold(d, windows=windows, shape=x.shape),
    linear=True,
    cost=0,
    noun="windows",
)

fold: Primitive = Primitive(
    "fold",
    infer=lambda x, windows, shape: Type(x.dtype, shape),
    evaluate=helpers.fold,
    vjp=lambda _, d, y, x, windows, shape: unfold(d, windows=windows),
    linear=True,
    cost=4,
    noun="folded",
)


def _infer_pad(x: Type, *, widths: tuple[tuple[Extent, Extent], ...]) -> Type:
    pairs = zip(x.shape, widths, strict=True)
    return Type(x.dtype, tuple(before + extent + after for extent, (before, after) in pairs))


# With zeros. Only passes for native code emit it, so it needs no derivative.
pad = Primitive(
    "pad", infer=_infer_pad, evaluate=lambda x, widths: np.pad(x, widths), noun="padded"
)


def part_items(joined: Shape, parts: Sequence[Shape], axis: int) -> list[Items]:
    """Where each operand of `concatenate` or `stack` lies in the result."""
    places: list[At | Span]
    if len(parts[0]) < len(joined):
        places = [At(position) for position in range(len(parts))]
    else:
        lengths = [shape[axis] for shape in parts]
        starts = itertools.accumulate(lengths[:-1], initial=0)
        places = [Span(start, length) for start, length in zip(starts, lengths, strict=True)]
    return [(*whole(joined[:axis]), place, *whole(joined[axis + 1 :])) for place in places]


def _infer_join(stacks: bool, parts: Sequence[Type], axis: int) -> Type:
    others = {(t.dtype, t.shape[:axis], t.shape[axis + (not stacks) :]) for t in parts}
    assert len(others) == 1, f"parts differ: {parts}"
    dtype, before, after = others.pop()
    length = len(parts) if stacks else sum(part.shape[axis] for part in parts)
    return Type(dtype, (*before, length, *after))


def _join(name: str, noun: str) -> Primitive:
    def vjp(position: int, d: Term, y: Term, *parts: Term, axis: int) -> Term:
        return index(d, items=part_items(y.shape, [part.shape for part in parts], axis)[position])

    def jvp(tangents: Sequence[Term | None], y: Term, *parts: Term, axis: int) -> Term:
        pairs = zip(tangents, parts, strict=True)
        return join(
            *(t or part.constant(0).broadcast_to(part.shape) for t, part in pairs), axis=axis
        )

    join = Primitive(
        name,
        infer=lambda *parts, axis: _infer_join(name == "stack", parts, axis),
        evaluate=lambda *parts, axis: getattr(np, name)(parts, axis),
        vjp=vjp,
        jvp=jvp,
        noun=noun,
    )
    return join


concatenate = _join("concatenate", "joined")
stack = _join("stack", "stacked")


def splits_vector(node: Node) -> bool:
    """Whether a reshape is one that NumPy makes a view of whatever the layout."""
    return type_of(node.operands[0]).rank == 1 < node.result.type.rank


def keeps_density(node: Node) -> bool:
    """Whether a view of a C-contiguous array is C-contiguous."""
    shape = type_of(node.operands[0]).shape
    if node.op is transpose:
        moved = [axis for axis in node.attrs["axes"] if shape[axis] != 1]
        return moved == sorted(moved)
    if node.op is not index:
        return node.op is reshape
    items = [item for item in node.attrs["items"] if item is not None]
    spans = (k for k, item in enumerate(items) if isinstance(item, Span) and item.length != 1)
    first = next(spans, len(items))
    is_whole = items[first + 1 :] == whole(shape[first + 1 :])
    return is_whole and (first == len(items) or items[first].step == 1)
