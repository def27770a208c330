"""Small steps that many of NumPy's functions share."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad_compiler.ir.types import FLOAT64, INT64, accumulator_dtype, is_inexact
from ad_compiler.library import shapes
from ad_compiler.library.broadcasting import broadcast_to, joint_shape
from ad_compiler.library.conversion import arange, asarray, cast, copy, length_of, retag
from ad_compiler.library.promotion import dtype_of, result_dtype
from ad_compiler.primitives import memory, views
from ad_compiler.tracer.array import Array, Kind
from ad_compiler.tracer.staging import apply, extent_of, facts, integer, require

# A zero that takes the dtype of whatever it meets. A plain 0 would turn booleans into integers.
ZERO = False


def check(condition: Any, message: str, *details: Any, error: type[Exception] = ValueError) -> None:
    """A requirement that the operations of a composite would not enforce by themselves."""
    require(condition, error, message, *details, implicit=False)


def fresh(x: Any) -> Any:
    """A new ndarray with the content of `x`, even if that is a scalar."""
    return copy(retag(asarray(x), Kind.NDARRAY))


def as_ndarray(x: Any) -> Any:
    """`x` itself if it is an ndarray."""
    x = asarray(x)
    return x if x.kind >= Kind.NDARRAY else fresh(x)


def unboxed(x: Any) -> Any:
    """`x`, as a NumPy scalar if it has no axes."""
    return x if x.ndim else x[()]


def weak(x: Any) -> Any:
    """An array, or a Python number, which adapts to the dtype of what it meets."""
    return x if isinstance(x, Array | int | float | complex) else asarray(x)


def inexact(x: Any) -> Any:
    """An array of floats or complex numbers: integers become float64."""
    x = asarray(x)
    return x if is_inexact(x.dtype) else cast(x, FLOAT64)


def doubled(x: Any) -> Any:
    """In double precision, real or complex."""
    x = asarray(x)
    return cast(x, np.promote_types(x.dtype, FLOAT64))


def real_only(x: Any) -> Any:
    if dtype_of(x := weak(x)).kind == "c":
        raise TypeError("this argument must be real")
    return x


def widened(x: Any) -> Any:
    """float16 as float32, for the steps of a function that rounds once."""
    return cast(x, accumulator_dtype(x.dtype))


def promoted(*values: Any) -> list[Any]:
    arrays = [asarray(value) for value in values]
    return [cast(array, result_dtype(arrays)) for array in arrays]


def as_indices(x: Any) -> Any:
    is_empty_list = isinstance(x, list | tuple) and not x
    if not is_empty_list and is_inexact(dtype_of(x := asarray(x))):
        raise TypeError(f"indices must be integers, not {x.dtype}")
    return cast(asarray(x), INT64)


def rank_of(x: Any) -> int:
    return 0 if isinstance(x, int | float | complex) else asarray(x).ndim


def fewer(a: Any, b: Any) -> Any:
    """The smaller of two integers, which need not be known yet."""
    return integer(facts().minimum(extent_of(a), extent_of(b)))


def more(a: Any, b: Any) -> Any:
    return integer(facts().maximum(extent_of(a), extent_of(b)))


def is_zero(amount: Any) -> bool:
    """Whether a term can be left out. A value known only at run time may be anything."""
    return isinstance(amount, int | float | np.number) and not amount


def is_positive(count: Any) -> bool:
    """Whether an integer is known, while compiling, to be above zero."""
    return facts().nonnegative(extent_of(count) - 1)


def estimate(extent: Any) -> int:
    """The likely value of an extent, for a choice that changes only how long the code takes."""
    example = facts().example(extent_of(extent))
    return 1000 if example is None else example


def length(value: Any, message: str = "negative dimensions are not allowed") -> Any:
    return integer(length_of(value, message))


def common_shape(*arrays: Array) -> tuple[Any, ...]:
    return tuple(map(integer, joint_shape(*(array.extents for array in arrays))))


def broadcast_together(*values: Any) -> list[Any]:
    arrays = [asarray(value) for value in values]
    shape = common_shape(*arrays)
    return [broadcast_to(array, shape) for array in arrays]


def replaced(shape: tuple[Any, ...], axis: int, *extents: Any) -> tuple[Any, ...]:
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def flat_or_axis(x: Any, axis: Any) -> tuple[Any, int]:
    """What `axis=None` means to functions that work along one axis: the flattened array."""
    x = asarray(x)
    return (shapes.ravel(x), 0) if axis is None else (x, shapes.axis_of(axis, x.ndim))


def along(x: Any, axis: int, key: Any) -> Any:
    return x[(*[slice(None)] * axis, key)]


def span(x: Any, axis: int, start: Any, count: Any, step: Any = 1) -> Any:
    """A slice that is known to be in bounds, so that its extent is `count` and nothing vaguer."""
    part = views.Span(extent_of(start), extent_of(count), extent_of(step))
    return shapes.view(views.index, x, items=replaced(tuple(views.whole(x.extents)), axis, part))


def pick(x: Any, *indices: Any) -> Any:
    """`x[*indices]` for integer arrays that are known to be in bounds."""
    indices = tuple(broadcast_together(*indices))
    return apply(memory.gather, x, *indices) if indices[0].ndim else x[indices]


def cycled(values: Any, count: Any) -> Any:
    """`count` of the values, starting over when they run out."""
    values = asarray(values)
    if not values.ndim:
        return values
    values = shapes.ravel(values)
    check((values.size > 0) | (count == 0), "there are no values to put")
    return pick(values, arange(count) % more(values.size, 1))


def lying_along(vector: Any, axis: int, rank: int) -> Any:
    """A vector, shaped to broadcast along one axis of an array of `rank`."""
    return shapes.expand_dims(vector, tuple(k for k in range(rank) if k != axis))


def positions(x: Any, axis: int) -> Any:
    """The index of each element of `x` along one axis."""
    return lying_along(arange(x.shape[axis]), axis, x.ndim)


def with_rank(x: Any, rank: int) -> Any:
    """`x` with at least `rank` axes: new ones come first."""
    x = asarray(x)
    return shapes.expand_dims(x, tuple(range(rank - x.ndim))) if x.ndim < rank else x


def matrix_transpose(x: Any) -> Any:
    return shapes.swapaxes(x, -1, -2)
