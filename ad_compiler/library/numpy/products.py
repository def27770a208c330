"""Products of vectors, matrices and tensors."""

from __future__ import annotations

import functools
import itertools
import math
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

from ad_compiler.library import reductions, shapes
from ad_compiler.library.arithmetic import conj
from ad_compiler.library.broadcasting import broadcast_to, joint_shape
from ad_compiler.library.conversion import asarray, cast, with_extents
from ad_compiler.library.numpy.basics import (
    as_ndarray,
    check,
    estimate,
    promoted,
    rank_of,
    unboxed,
    widened,
    with_rank,
)
from ad_compiler.library.numpy.creation import converted, of_same_kind
from ad_compiler.library.numpy.diagonals import diagonal
from ad_compiler.library.numpy.registry import BY_KEYWORD, provides, refuse
from ad_compiler.library.shapes import axes_of
from ad_compiler.tracer.staging import integer


@provides("matmul linalg.matmul", out=2)
def matmul(x1: Any, x2: Any, /, *, dtype: Any = None) -> Any:
    return reductions.matmul(of_same_kind(x1, dtype), of_same_kind(x2, dtype))


@provides("tensordot linalg.tensordot")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = asarray(a), asarray(b)
    left, right = axes if isinstance(axes, list | tuple) else (range(-axes, 0), range(axes))
    left, right = axes_of(left, a.ndim), axes_of(right, b.ndim)
    message = "shapes {} and {} are not aligned"
    check(len(left) == len(right), message, a.extents, b.extents)
    for i, j in zip(left, right, strict=True):
        check(a.shape[i] == b.shape[j], message, a.extents, b.extents)
    a = shapes.moveaxis(a, left, range(a.ndim - len(left), a.ndim))
    b = shapes.moveaxis(b, right, range(len(right)))
    rows, columns = a.shape[: a.ndim - len(left)], b.shape[len(right) :]
    inner = math.prod(b.shape[: len(right)])
    product = shapes.reshape(a, (math.prod(rows), inner)) @ shapes.reshape(
        b, (inner, math.prod(columns))
    )
    return shapes.reshape(product, rows + columns)


@provides("dot .dot", out=2)
def dot(a: Any, b: Any) -> Any:
    a, b = asarray(a), asarray(b)
    if not (a.ndim and b.ndim):
        return a * b
    return a @ b if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@provides("vdot")
def vdot(a: Any, b: Any, /) -> Any:
    return conj(shapes.ravel(a)) @ shapes.ravel(b)


@provides("inner")
def inner(a: Any, b: Any, /) -> Any:
    a, b = asarray(a), asarray(b)
    return dot(a, shapes.transpose(b)) if b.ndim <= 2 or not a.ndim else tensordot(a, b, (-1, -1))


@provides("outer linalg.outer", out=2)
def outer(a: Any, b: Any) -> Any:
    return shapes.ravel(a)[:, None] * shapes.ravel(b)


@provides("vecdot linalg.vecdot", out=2)
def vecdot(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    a, b = (shapes.moveaxis(x, axis, -1) for x in promoted(x1, x2))
    b = with_extents(b, (*b.extents[:-1], a.extents[-1]), "vecdot: shape {} should be {}")
    products = widened(conj(a)) * widened(b)
    return cast(reductions.sum(products, -1, dtype=products.dtype), a.dtype)


provides("matvec", out=2)(lambda x1, x2, /: (asarray(x1) @ asarray(x2)[..., None])[..., 0])
provides("vecmat", out=2)(lambda x1, x2, /: (conj(x1)[..., None, :] @ asarray(x2))[..., 0, :])


@provides("linalg.multi_dot", out=1)
def multi_dot(arrays: Any) -> Any:
    if len(arrays) < 2:
        raise ValueError("Expecting at least two arrays.")
    factors = [asarray(array) for array in arrays]
    # Factor k has extents[k] rows and extents[k + 1] columns. A vector at an end has one.
    sizes = [with_rank(factors[0], 2).shape[0], *(with_rank(f, 1).shape[0] for f in factors[1:])]
    extents = [*map(estimate, sizes), estimate(math.prod(factors[-1].shape[1:]))]

    @functools.cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The multiplications that the product of some factors needs, and where it splits."""
        last = extents[start] * extents[stop]
        splits = (
            (cheapest(start, k)[0] + cheapest(k, stop)[0] + last * extents[k], k)
            for k in range(start + 1, stop)
        )
        return min(splits, default=(0, start))

    def product(start: int, stop: int) -> Any:
        if stop - start == 1:
            return factors[start]
        split = cheapest(start, stop)[1]
        return dot(product(start, split), product(split, stop))

    return product(0, len(factors))


@provides("kron")
def kron(a: Any, b: Any) -> Any:
    rank = max(rank_of(a), rank_of(b))
    a, b = with_rank(a, rank), with_rank(b, rank)
    blocks = shapes.expand_dims(a, range(1, 2 * rank, 2)) * shapes.expand_dims(
        b, range(0, 2 * rank, 2)
    )
    return shapes.reshape(blocks, [m * n for m, n in zip(a.shape, b.shape, strict=True)])


@provides("cross linalg.cross")
def cross(
    a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = promoted(a, b)
    a, b = shapes.moveaxis(a, axisa, 0), shapes.moveaxis(b, axisb, 0)
    if len(a) not in (2, 3) or len(b) not in (2, 3):
        raise ValueError("incompatible dimensions for cross product (dimension must be 2 or 3)")
    if len(a) == len(b) == 2:
        return as_ndarray(a[0] * b[1] - a[1] * b[0])
    u, v = [*a, 0][:3], [*b, 0][:3]
    parts = [u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return shapes.stack(parts, axisc)


class _Labelled(NamedTuple):
    """An operand of `einsum`, with a letter for each axis."""

    array: Any
    labels: str

    def arranged(self, labels: Sequence[str]) -> Any:
        """The array with its axes in this order, and a new axis for each label that it lacks."""
        order = [self.labels.index(label) for label in labels if label in self.labels]
        missing = [k for k, label in enumerate(labels) if label not in self.labels]
        array = shapes.transpose(self.array, order)
        return shapes.expand_dims(array, missing) if missing else array

    def keeping(self, needed: str) -> _Labelled:
        """Summed over the other labels."""
        axes = [k for k, label in enumerate(self.labels) if label not in needed]
        if not axes:
            return self
        total = reductions.sum(self.array, axes, dtype=self.array.dtype)
        return _Labelled(total, "".join(label for label in self.labels if label in needed))

    def without_repeats(self) -> _Labelled:
        for label in self.labels:
            if self.labels.count(label) > 1:
                first = self.labels.index(label)
                second = self.labels.index(label, first + 1)
                same = self.array.shape[first] == self.array.shape[second]
                check(same, f"the axes of one operand that are labelled {label!r} differ in size")
                taken = diagonal(self.array, 0, first, second)
                return _Labelled(taken, self.labels.replace(label, "", 2) + label).without_repeats()
        return self


def _parse(subscripts: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The labels of each operand and of the result, with new labels in place of `...`."""
    left, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks):
        raise ValueError(f"{subscripts!r} names {len(terms)} operands, but {len(ranks)} are given")
    if not all(set(t.replace("...", "", 1)) <= set(string.ascii_letters) for t in (*terms, output)):
        raise ValueError(f"subscripts must be letters, not {subscripts!r}")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    if any(n < 0 or (n and "..." not in term) for term, n in zip(terms, hidden, strict=True)):
        raise ValueError(f"{subscripts!r} does not fit operands of ranks {list(ranks)}")
    spare = "".join(chr(0x100 + k) for k in range(max(hidden)))
    if not arrow:
        output = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    terms = [t.replace("...", spare[len(spare) - n :]) for t, n in zip(terms, hidden, strict=True)]
    output = output.replace("...", spare)
    if len(set(output)) < len(output) or not set(spare) <= set(output) <= set("".join(terms)):
        raise ValueError(f"the output of {subscripts!r} repeats, lacks or invents a subscript")
    return terms, output


def _contract(a: _Labelled, b: _Labelled, needed: str) -> _Labelled:
    """The product of two operands, summed over the labels that are not `needed`."""
    a, b = a.keeping(needed + b.labels), b.keeping(needed + a.labels)
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    batch = [label for label in a.labels if label in b.labels and label in needed]
    summed = [label for label in a.labels if label not in needed]
    if not (summed and rows and columns):  # no element is reused, so a fused loop is as quick
        labels = a.labels + "".join(columns)
        return _Labelled(a.arranged(labels) * b.arranged(labels), labels).keeping(needed)
    extent = dict(zip(a.labels + b.labels, a.array.shape + b.array.shape, strict=True))

    def as_matrices(operand: _Labelled, first: list[str], second: list[str]) -> Any:
        groups = [*([label] for label in batch), first, second]
        shape = [math.prod(extent[label] for label in group) for group in groups]
        return shapes.reshape(operand.arranged(batch + first + second), shape)

    product = as_matrices(a, rows, summed) @ as_matrices(b, summed, columns)
    labels = "".join(batch + rows + columns)
    return _Labelled(shapes.reshape(product, [extent[label] for label in labels]), labels)


def _stretched(operands: list[_Labelled]) -> list[_Labelled]:
    """Broadcast, so that each label has one extent."""
    extents: dict[str, Any] = {}
    for array, labels in operands:
        for label, extent in zip(labels, array.extents, strict=True):
            (extents[label],) = joint_shape((extents.get(label, 1),), (extent,))
    return [
        _Labelled(broadcast_to(array, [integer(extents[label]) for label in labels]), labels)
        for array, labels in operands
    ]


@provides("einsum", out=BY_KEYWORD)
def einsum(subscripts: Any, *operands: Any, dtype: Any = None, optimize: Any = False) -> Any:
    if not isinstance(subscripts, str):
        refuse("`np.einsum` with lists of axes", "Give the subscripts as a string.")
    arrays = [converted(array, dtype) for array in promoted(*operands)]
    terms, output = _parse(subscripts, [array.ndim for array in arrays])
    pending = [_Labelled(*pair).without_repeats() for pair in zip(arrays, terms, strict=True)]
    pending = _stretched(pending)
    likely = {
        label: estimate(extent)
        for array, labels in pending
        for label, extent in zip(labels, array.shape, strict=True)
    }

    def needed_after(pair: tuple[int, int]) -> str:
        return output + "".join(each.labels for k, each in enumerate(pending) if k not in pair)

    def cost(pair: tuple[int, int]) -> tuple[int, int]:
        """The multiplications for a pair, and the size of their result."""
        labels = set(pending[pair[0]].labels + pending[pair[1]].labels)
        kept = labels & set(needed_after(pair))
        return math.prod(likely[k] for k in labels), math.prod(likely[k] for k in kept)

    while len(pending) > 1:
        i, j = min(itertools.combinations(range(len(pending)), 2), key=cost)
        pending[i] = _contract(pending[i], pending[j], needed_after((i, j)))
        del pending[j]
    return unboxed(pending[0].keeping(output).arranged(output))
