"""NumPy's broadcasting over extents that may be known only at run time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ad_compiler.ir import sizes
from ad_compiler.ir.sizes import Extent, Shape
from ad_compiler.library.conversion import as_integers, asarray, length_of
from ad_compiler.primitives import views
from ad_compiler.tracer.array import Array
from ad_compiler.tracer.staging import apply, facts, integer, require


def _joint_extent(a: Extent, b: Extent, shapes: Sequence[Shape]) -> Extent:
    if a == b or 1 in (a, b):
        return sizes.stretch(a, b)
    # If the example settles it, the signature takes a guard and the code needs no check.
    for left, right, result in ((a, b, a), (a, 1, b), (b, 1, a)):
        if facts().example(left - right) == 0 and facts().compare("==", left - right):
            return result
    left, right = integer(a), integer(b)
    message = "operands could not be broadcast together with shapes" + " {}" * len(shapes)
    require((left == right) | (left == 1) | (right == 1), ValueError, message, *shapes)
    return sizes.stretch(a, b)


def joint_shape(*shapes: Shape) -> Shape:
    joint: list[Extent] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis in range(-len(shape), 0):
            joint[axis] = _joint_extent(joint[axis], shape[axis], shapes)
    return tuple(joint)


def _aligned(x: Array, shape: Shape) -> Array:
    """Leave only the broadcasting that primitives do unasked: new axes and constant ones."""
    trailing = shape[len(shape) - x.ndim :]
    wanted = tuple(1 if own == 1 else full for own, full in zip(x.extents, trailing, strict=True))
    return x if wanted == x.extents else apply(views.broadcast, x, shape=wanted)


def align(arrays: Sequence[Array]) -> list[Array]:
    """Check that arrays broadcast together, and prepare them for an element-wise primitive."""
    shape = joint_shape(*(x.extents for x in arrays))
    return [_aligned(x, shape) for x in arrays]


def fit(x: Array, shape: Shape) -> Array:
    """Check that `x` broadcasts to `shape`, and prepare it for being stored there."""
    message = "could not broadcast input array from shape {} into shape {}"
    details = (x.extents, shape)
    require(x.ndim <= len(shape), ValueError, message, *details)
    for own, full in zip(x.shape[::-1], map(integer, shape[::-1]), strict=False):
        require((own == full) | (own == 1), ValueError, message, *details)
    return _aligned(x, shape)


def broadcast_to(x: Any, shape: Any) -> Any:
    """As NumPy's: a read-only view."""
    x = asarray(x)
    extents = tuple(map(length_of, as_integers(shape)))
    x = fit(x, extents)
    return x if x.extents == extents else apply(views.broadcast, x, shape=extents)
