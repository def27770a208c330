"""Resizing along one axis, as a weighted sum of a few neighbours of each new position."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ad_compiler.ir.types import FLOAT32, FLOAT64, INT64
from ad_compiler.library import arithmetic, shapes
from ad_compiler.library.arithmetic import where
from ad_compiler.library.broadcasting import broadcast_to
from ad_compiler.library.conversion import arange, cast, copy
from ad_compiler.library.numpy.basics import more, replaced
from ad_compiler.tracer.array import Array, Kind
from ad_compiler.tracer.staging import named

# Gives the neighbours of positions on an axis of some extent, and their weights.
Taps = Callable[[Any, Any], list[tuple[Any, Any]]]


def _clamped(index: Any, extent: Any) -> Any:
    return arithmetic.minimum(arithmetic.maximum(cast(index, INT64), 0), extent - 1)


def _take(x: Array, axis: int, index: Any) -> Any:
    return x[(*[slice(None)] * axis, _clamped(index, x.shape[axis]))]


def _sources(extent: Any, size: Any, grid: str, step: Any, dtype: Any) -> Any:
    """Where each new element lies among the old. `step` is their distance, if not the ratio."""
    places = cast(arange(size, Kind.TENSOR), dtype)
    if grid == "corners":
        return places * ((extent - 1) / more(size - 1, 1))
    step = extent / size if step is None else step
    return (places + 0.5) * step - 0.5 if grid == "centres" else places * step


def nearest(x: Array, axis: int, size: Any, grid: str, step: Any = None) -> Any:
    """`grid` says what coincides: the "corners", the "centres" or the "starts" of elements."""
    extent = x.shape[axis]
    if grid != "corners" and step is None and size % extent == 0:  # its adjoint is a plain sum
        spread = replaced(x.shape, axis, extent, int(size // extent))
        repeated = copy(broadcast_to(shapes.expand_dims(x, axis + 1), spread))
        return shapes.reshape(repeated, replaced(x.shape, axis, size))
    # In float32, as other frameworks do, which decides where a position is nearly whole.
    places = cast(arange(size, Kind.TENSOR), FLOAT32)
    if grid == "corners":
        return _take(x, axis, _sources(extent, size, grid, step, FLOAT32) + 0.5)
    step = extent / size if step is None else step
    return _take(x, axis, (places + 0.5 if grid == "centres" else places) * step)


def linear(sources: Any, extent: Any) -> list[tuple[Any, Any]]:
    low = arithmetic.floor(sources)
    return [(low, 1 - (sources - low)), (low + 1, sources - low)]


def _keys_kernel(distance: Any, a: float) -> Any:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return where(distance <= 1, near, ((distance - 5) * distance + 8) * distance * a - 4 * a)


def cubic(sources: Any, extent: Any) -> list[tuple[Any, Any]]:
    """Keys' kernel with a slope of -0.75. The edges are repeated."""
    low = arithmetic.floor(sources)
    return [(low + k, _keys_kernel(abs(sources - low - k), -0.75)) for k in range(-1, 3)]


def _rounded(sources: Any) -> Any:
    """MindSpore looks its cubic weights up in a table of 1024 steps."""
    return arithmetic.rint(sources * 1024) / 1024


def tabled_cubic(sources: Any, extent: Any) -> list[tuple[Any, Any]]:
    return cubic(_rounded(sources), extent)


def inner_cubic(sources: Any, extent: Any) -> list[tuple[Any, Any]]:
    """Keys' kernel with a slope of -0.5. Neighbours that lie inside share all the weight."""
    sources = _rounded(sources)
    indices = [arithmetic.floor(sources) + k for k in range(-1, 3)]
    weights = [
        where((index >= 0) & (index < extent), _keys_kernel(abs(sources - index), -0.5), 0)
        for index in indices
    ]
    total = functools.reduce(arithmetic.add, weights)
    return [(index, weight / total) for index, weight in zip(indices, weights, strict=True)]


def interpolated(x: Array, axis: int, size: Any, grid: str, taps: Taps, step: Any = None) -> Any:
    sources = named(_sources(x.shape[axis], size, grid, step, FLOAT64), "sources")
    after = tuple(range(1, x.ndim - axis))
    terms = (
        _take(x, axis, index) * shapes.expand_dims(cast(weight, x.dtype), after)
        for index, weight in taps(sources, x.shape[axis])
    )
    return functools.reduce(arithmetic.add, terms)
