"""Histograms, runs of equal values, and statistics that come from ranks."""

from __future__ import annotations

from typing import Any

from ad_compiler.library import arithmetic, indexing, reductions, shapes
from ad_compiler.library.conversion import cast, full, stop_gradient
from ad_compiler.library.numpy import sorting
from ad_compiler.library.numpy.basics import positions
from ad_compiler.ops.creation import arange
from ad_compiler.ops.indexing import gather_elements, narrow
from ad_compiler.ops.ordering import cumsum, searchsorted, sort
from ad_compiler.ops.table import Function, Scalar, check_choice, define, operation, tensor
from ad_compiler.runtime.objects.dtypes import float32, float64, int32, int64
from ad_compiler.runtime.objects.tensor import Tensor
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import require


@operation("[.]bincount")
def bincount(input: Tensor, weights: Tensor | None = None, minlength: Any = 0) -> Tensor:
    """Without weights the counts are float32."""
    counts = tensor(sorting.bincount(input, weights, minlength))
    return cast(counts, float32 if weights is None else weights.dtype)


@operation("[.]histc")
def histc(input: Tensor, bins: int = 100, min: Scalar = 0.0, max: Scalar = 0.0) -> Tensor:
    """Counts in bins of equal width. Equal bounds stand for the range of the values."""
    x = cast(shapes.ravel(stop_gradient(input)), float64)
    require(min <= max, ValueError, "`min` cannot exceed `max`", implicit=False)
    low = arithmetic.where(min == max, reductions.min(x), min)
    high = arithmetic.where(min == max, reductions.max(x), max)
    low, high = low - cast(low == high, float64), high + cast(low == high, float64)
    inside = (x >= low) & (x <= high)
    places = arithmetic.where(inside, arithmetic.floor((x - low) * bins / (high - low)), 0)
    counts = full((bins,), 0, int64, Kind.TENSOR)
    indexing.add_at(counts, arithmetic.minimum(cast(places, int64), bins - 1), cast(inside, int64))
    return cast(counts, input.dtype)


@operation("bucketize")
def bucketize(input: Tensor, boundaries: Tensor, *, right: bool = False) -> Tensor:
    return searchsorted(boundaries, input, out_int32=True, right=right)


@operation("[.]unique_consecutive")
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: Any = None
) -> Any:
    """The first of each run, and if asked each element's run and each run's length."""
    x = shapes.ravel(input) if dim is None else shapes.moveaxis(input, dim, 0)
    changes = reductions.any(x[1:] != x[:-1], tuple(range(1, x.ndim)))
    is_first = shapes.concatenate([full(x[:1].shape[:1], True, kind=Kind.TENSOR), changes], 0)
    values, runs = x[is_first], cumsum(is_first, 0, int64) - 1
    found = [values if dim is None else shapes.moveaxis(values, 0, dim)]
    if return_inverse:
        found.append(shapes.reshape(runs, input.shape) if dim is None else runs)
    if return_counts:
        found.append(tensor(sorting.bincount(runs)))
    return tuple(found) if len(found) > 1 else found[0]


@operation(".unique")
def sorted_unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: Any = None,
) -> Any:
    """Unlike the function, it sorts."""
    check_choice("dim", dim, (None,))
    found = sorting.unique(input, False, return_inverse, return_counts)
    return tuple(map(tensor, found)) if return_inverse or return_counts else tensor(found)


@operation("[.]median")
def median(input: Tensor, axis: int = -1, keepdims: bool = False) -> tuple[Tensor, ...]:
    """The lower of the two middle values, and its position."""
    order = cast(sort(input, axis)[1], int64)
    middle = narrow(order, axis, (input.shape[axis] - 1) // 2, 1)
    # NaN sorts last, and is the median of whatever holds one.
    last = narrow(order, axis, -1, 1)
    places = arithmetic.where(arithmetic.isnan(gather_elements(input, axis, last)), last, middle)
    found = gather_elements(input, axis, places), places
    return found if keepdims else tuple(shapes.squeeze(part, axis) for part in found)


def _running_extreme(beats: Function, dtype: Any) -> Function:
    def running(input: Tensor, axis: int) -> tuple[Tensor, Tensor]:
        """(values, positions). Of equal values the last counts, and NaN beats any."""
        x = shapes.moveaxis(input, axis, -1)
        best = positions(x, x.ndim - 1) + full(x.shape, 0, int64, Kind.TENSOR)
        steps, reach = arange(x.shape[-1]), 1
        while reach < x.shape[-1]:  # each pass doubles the stretch that a position has seen
            earlier = best[..., arithmetic.maximum(steps - reach, 0)]
            own, rival = gather_elements(x, -1, best), gather_elements(x, -1, earlier)
            best = arithmetic.where(beats(own, rival) | arithmetic.isnan(own), best, earlier)
            reach *= 2
        best = shapes.moveaxis(best, -1, axis)
        return gather_elements(input, axis, best), cast(best, dtype)

    return running


# In MindSpore too, the positions of one are int64 and those of the other int32.
define("[.]cummax", _running_extreme(arithmetic.greater_equal, int64))
define("[.]cummin", _running_extreme(arithmetic.less_equal, int32))


@operation("sequence_mask")
def sequence_mask(lengths: Tensor, maxlen: Any = None) -> Tensor:
    return arange(reductions.max(lengths) if maxlen is None else maxlen) < lengths[..., None]
