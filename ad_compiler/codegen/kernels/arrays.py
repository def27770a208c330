"""An array during lowering: a function from indices to the scalar that stands there."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from ad_compiler.codegen.kernels.nests import Address, Buffer, Compute, Element, Inside, Scalar
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import Const
from ad_compiler.ir.sizes import Extent, Shape
from ad_compiler.ir.types import DType
from ad_compiler.primitives.elementwise import where
from ad_compiler.primitives.views import At, Items, Window

Indices = Sequence[Extent]
# From the indices of a view to those of what it is a view of. Always linear.
IndexMap = Callable[[Indices], Indices]


def dense_strides(shape: Shape) -> Shape:
    return tuple(0 if n == 1 else sizes.product(shape[k + 1 :]) for k, n in enumerate(shape))


class Strided(NamedTuple):
    """Elements that are in memory."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: Extent = 0

    @classmethod
    def of(cls, buffer: Buffer) -> Strided:
        return cls(buffer, buffer.shape, dense_strides(buffer.shape))

    def at(self, indices: Indices) -> Element:
        steps = (index * stride for index, stride in zip(indices, self.strides, strict=True))
        return Element(self.buffer, sum(steps, self.offset))

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def reads(self) -> frozenset[Any]:
        return frozenset([self.buffer.memory])

    @property
    def cost(self) -> int:
        return 0

    @property
    def address(self) -> Address:
        return Address(self.buffer, self.offset)

    @property
    def is_dense(self) -> bool:
        return self.strides == dense_strides(self.shape)

    @property
    def is_whole(self) -> bool:
        return self.is_dense and self.offset == 0 and sizes.product(self.shape) == self.buffer.size


class Lazy(NamedTuple):
    """Elements that are computed where they are used, from the memory in `reads`."""

    dtype: DType
    shape: Shape
    at: Callable[[Indices], Scalar]
    reads: frozenset[Any] = frozenset()
    cost: int = 0


Array: TypeAlias = Strided | Lazy


def viewed(array: Array, shape: Shape, index_map: IndexMap) -> Array:
    if isinstance(array, Lazy):
        return array._replace(shape=shape, at=lambda indices: array.at(index_map(indices)))
    origin = array.at(index_map([0] * len(shape))).offset
    units = ([int(k == axis) for k in range(len(shape))] for axis in range(len(shape)))
    strides = (array.at(index_map(unit)).offset - origin for unit in units)
    kept = tuple(0 if n == 1 else stride for n, stride in zip(shape, strides, strict=True))
    return Strided(array.buffer, shape, kept, origin)


def _confined(scalar: Scalar, margins: Shape) -> Scalar:
    if isinstance(scalar, Compute):
        return scalar._replace(operands=tuple(_confined(x, margins) for x in scalar.operands))
    if not isinstance(scalar, Element):
        return scalar
    picks = tuple(pick._replace(index=_confined(pick.index, margins)) for pick in scalar.picks)
    return scalar._replace(picks=picks, margins=tuple(dict.fromkeys(scalar.margins + margins)))


def pieced(shape: Shape, pieces: Sequence[tuple[Array, Shape]]) -> Lazy:
    """Arrays that do not overlap, each at the indices that it starts from, among zeros."""
    dtype = pieces[0][0].dtype
    zero = Const(0, dtype)

    def at(indices: Indices) -> Scalar:
        result: Scalar = zero
        for array, starts in pieces:
            own = [index - start for index, start in zip(indices, starts, strict=True)]
            margins: Shape = ()
            for index, start, length, extent in zip(own, starts, array.shape, shape, strict=True):
                margins += (index,) * (start != 0) + (length - 1 - index,) * (
                    start + length != extent
                )
            if any(isinstance(margin, int) and margin < 0 for margin in margins):
                continue
            margins = tuple(margin for margin in margins if not isinstance(margin, int))
            value = _confined(array.at(own), margins)
            if not margins or (result == zero and isinstance(value, Element)):
                result = value
            elif value != zero:
                result = Compute(where, dtype, dtype, (Inside(margins), value, result))
        return result

    reads = frozenset().union(*(array.reads for array, _ in pieces))
    cost = sum(array.cost + bool(array.reads) for array, _ in pieces)
    return Lazy(dtype, shape, at, reads, cost)


def indexing(items: Items) -> IndexMap:
    def index_map(indices: Indices) -> Indices:
        remaining, source = iter(indices), []
        for item in items:
            if isinstance(item, At):
                source.append(item.position)
            elif item is None:
                next(remaining)  # a new axis
            else:
                source.append(item.start + next(remaining) * item.step)
        return source

    return index_map


def transposing(axes: Sequence[int]) -> IndexMap:
    return lambda indices: [indices[axes.index(axis)] for axis in range(len(axes))]


def stretching(source: Shape, shape: Shape) -> IndexMap:
    """An extent that differs from the result's is 1, or turns out to equal it at run time."""
    aligned = shape[len(shape) - len(source) :]
    steps = [
        1 if own == full else sizes.minimum(own - 1, 1)
        for own, full in zip(source, aligned, strict=True)
    ]
    return lambda indices: [
        index * step for index, step in zip(indices[len(shape) - len(source) :], steps, strict=True)
    ]


def unfolding(windows: Sequence[Window], rank: int) -> IndexMap:
    def index_map(indices: Indices) -> Indices:
        source = list(indices[:rank])
        for tap, (axis, _, step, dilation) in zip(indices[rank:], windows, strict=True):
            source[axis] = source[axis] * step + tap * dilation
        return source

    return index_map


def _groups(source: Shape, shape: Shape) -> list[tuple[list[int], list[int]]]:
    """Runs of axes with equal numbers of elements. Axes of extent 1 belong to none."""
    sides = [[k for k, extent in enumerate(each) if extent != 1] for each in (source, shape)]
    groups: list[tuple[list[int], list[int]]] = []
    while sides[0] and sides[1]:
        left, right = [sides[0].pop(0)], [sides[1].pop(0)]
        while (a := sizes.product(source[k] for k in left)) != (
            b := sizes.product(shape[k] for k in right)
        ):
            is_smaller = (
                a < b
                if isinstance(a, int) and isinstance(b, int)
                else sizes.exact_quotient(b, a) is not None
            )
            side = 0 if (is_smaller and sides[0]) or not sides[1] else 1
            if not sides[side]:
                break
            (left, right)[side].append(sides[side].pop(0))
        groups.append((left, right))
    if (
        sides[0]
        or sides[1]
        or any(
            sizes.product(source[k] for k in left) != sizes.product(shape[k] for k in right)
            for left, right in groups
        )
    ):  # equal only at run time
        return [(list(range(len(source))), list(range(len(shape))))]
    return groups


def reshaped(array: Array, shape: Shape) -> Array | None:
    """None if the elements must be copied first."""
    if isinstance(array, Strided) and array.is_dense:
        return Strided(array.buffer, shape, dense_strides(shape), array.offset)
    groups = _groups(array.shape, shape)
    for axes, _ in groups:
        pairs = itertools.pairwise(axes)
        if len(axes) != 1 and (
            isinstance(array, Lazy)
            or not axes
            or any(array.strides[a] != array.strides[b] * array.shape[b] for a, b in pairs)
        ):
            return None

    def index_map(indices: Indices) -> Indices:
        source: list[Extent] = [0] * len(array.shape)
        for axes, own in groups:  # merged axes are evenly spaced, so the last can stand for all
            steps = dense_strides(tuple(shape[k] for k in own))
            source[axes[-1]] = sum(indices[k] * step for k, step in zip(own, steps, strict=True))
        return source

    return viewed(array, shape, index_map)
