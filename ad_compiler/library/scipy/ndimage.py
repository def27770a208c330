"""The compiled steps of `scipy.ndimage`, which its linear filters and transforms end in."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
import scipy

from ad_compiler.ir.types import FLOAT64, INT64, is_floating
from ad_compiler.library import reductions, shapes
from ad_compiler.library.arithmetic import floor, where
from ad_compiler.library.conversion import arange, as_integers, asarray, cast, full
from ad_compiler.library.indexing import assign
from ad_compiler.library.numpy.basics import lying_along, more, pick, positions
from ad_compiler.library.numpy.joining import pad
from ad_compiler.library.numpy.registry import constant_of, provides, refuse, take_complex
from ad_compiler.library.scipy.special import with_derivative_of
from ad_compiler.library.scipy.stencils import correlated
from ad_compiler.primitives.filters import spline_prefilter
from ad_compiler.tracer.array import parsed
from ad_compiler.tracer.staging import apply

# By SciPy's number for each.
_MODES = ("nearest", "wrap", "reflect", "mirror", "constant", "grid-wrap", "grid-constant")
_PADDINGS = ("edge", "wrap", "symmetric", "reflect", "constant", "wrap", "constant")


def _store(output: Any, result: Any) -> None:
    if not is_floating(output.dtype):  # it is truncated, so the order of rounding would show
        refuse(f"a result of `scipy.ndimage` in {output.dtype}", "Convert the input to floats.")
    assign(output, cast(result, output.dtype))


def _extended(x: Any, weights: Any, origins: Any, mode: Any, cval: Any) -> Any:
    pairs = zip(weights.shape, origins, strict=True)
    widths = [(n // 2 + origin, n - 1 - n // 2 - origin) for n, origin in pairs]
    padding = _PADDINGS[mode]
    return pad(
        cast(x, FLOAT64), widths, padding, constant_values=cval if padding == "constant" else None
    )


@provides("scipy.ndimage._nd_image.correlate1d")
@parsed
def _correlate1d(
    x: Any, weights: Any, axis: Any, output: Any, mode: Any, cval: Any, origin: Any
) -> None:
    axis = constant_of(axis)
    weights = lying_along(weights, axis, x.ndim)
    origins = [origin if k == axis else 0 for k in range(x.ndim)]
    if x.size:
        _store(output, correlated(_extended(x, weights, origins, mode, cval), weights))


def _without_negligible(weights: Any) -> Any:
    return with_derivative_of(where(abs(weights) > np.finfo(float).eps, weights, 0), weights)


@provides("scipy.ndimage._nd_image.correlate")
@parsed
def _correlate(x: Any, weights: Any, output: Any, mode: Any, cval: Any, origins: Any) -> None:
    if x.size:
        extended = _extended(x, weights, origins, mode, cval)
        _store(output, correlated(extended, _without_negligible(weights), True))


@provides("scipy.ndimage._nd_image.uniform_filter1d")
@parsed
def _uniform_filter1d(
    x: Any, size: Any, axis: Any, output: Any, mode: Any, cval: Any, origin: Any
) -> None:
    _correlate1d(x, np.full(size, 1 / size), axis, output, mode, cval, origin)


@parsed
def _for_each(value: Any, axes: Any) -> Any:
    values: Any = [value] * len(axes) if isinstance(value, str) or not np.iterable(value) else value
    if len(values) != len(axes):
        raise RuntimeError("sequence argument must have length equal to input rank")
    return values


@provides("scipy.ndimage.gaussian_filter")
@parsed
def gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Any:
    """SciPy lists the axes whose `sigma` is not zero, which only the data may tell."""
    is_given = isinstance(output, np.ndarray)
    x = np.array(input, output.dtype if is_given else output)
    if np.iscomplexobj(input) and x.dtype.kind != "c":
        raise RuntimeError("output must have complex dtype")
    axes = _axes(axes, x.ndim)
    sigmas, orders, modes, radii = [_for_each(each, axes) for each in (sigma, order, mode, radius)]
    for k, axis in enumerate(axes):
        if sigmas[k] > 1e-15:
            options = orders[k], None, modes[k], cval, truncate
            x = scipy.ndimage.gaussian_filter1d(x, sigmas[k], axis, *options, radius=radii[k])
    if is_given:
        np.copyto(output, x)
    return output if is_given else x


def _axes(axes: Any, rank: int) -> tuple[int, ...]:
    given = range(rank) if axes is None else as_integers(axes)
    return np.lib.array_utils.normalize_axis_tuple(tuple(map(operator.index, given)), rank)


def _continuation(mode: Any) -> str:
    """How a spline goes on beyond the edges."""
    return {"constant": "mirror", "wrap": "mirror"}.get(_MODES[mode], _MODES[mode])


@provides("scipy.ndimage._nd_image.spline_filter1d")
def _spline_filter1d(x: Any, order: Any, axis: Any, output: Any, mode: Any) -> None:
    ends = {"nearest": "reflect", "grid-constant": "mirror"}.get(_MODES[mode], _continuation(mode))
    options = {"order": constant_of(order), "axis": constant_of(axis), "mode": ends}
    _store(output, apply(spline_prefilter, cast(x, FLOAT64), **options))


def _folded(x: Any, n: Any, mode: str) -> Any:
    """A coordinate or an index, brought back to an axis of length `n`."""
    if mode == "reflect":
        turn = where(x < 0, -x - 1, x)
        turn = where(turn < 0, turn, turn % (2 * n))
        return where(turn >= n, 2 * n - 1 - turn, turn)
    if mode == "mirror":
        period = more(2 * n - 2, 1)
        turn = where(x < 0, -x, x) % period
        return where((turn >= n) | ((x < 0) & (turn > n - 1)), period - turn, turn)
    if mode == "grid-wrap":
        return x % n
    if mode == "wrap":  # the first and the last point are one
        period = more(n - 1, 1)
        return where(x < 0, period - -x % period, where(x > n - 1, x % period, x))
    return where(x < 0, 0, where(x > n - 1, n - 1, x))


def _spline_weights(offset: Any, order: int) -> Any:
    """The uniform B-splines that reach into a cell, along a new last axis."""
    weights = [full(offset.shape, 1.0)]
    for degree in range(1, order + 1):
        rising = [(offset + (degree - 1 - k)) / degree * w for k, w in enumerate(weights)]
        falling = [(k + 1 - offset) / degree * w for k, w in enumerate(weights)]
        weights = [falling[0], *map(operator.add, rising, falling[1:]), rising[-1]]
    return shapes.stack(weights, -1)


def _sample(x: Any, coordinates: list[Any], order: Any, mode: Any, cval: Any) -> Any:
    """The spline whose coefficients are `x`, at one array of coordinates for each axis."""
    order, name, rank = constant_of(order), _MODES[mode], x.ndim
    indices, weights, is_beyond, is_filled = [], [], [], []
    for axis, (at, n) in enumerate(zip(coordinates, x.shape, strict=True)):
        is_beyond.append((at < 0) | (at > n - 1) | (at != at))
        # Elsewhere it is enough to fold the indices, but for the direction in which a tie rounds.
        if name == "wrap" or (not order and name != "grid-constant"):
            at = _folded(at, n, name)
        at = at + 0.5 * (order % 2 == 0)
        others = [k - rank for k in range(rank) if k != axis]
        taps = cast(floor(at), INT64)[..., None] + (arange(order + 1) - order // 2)
        taps = shapes.expand_dims(taps, tuple(others))
        is_filled.append((taps < 0) | (taps >= n))
        indices.append(_folded(taps, n, _continuation(mode)) % n)
        weights.append(shapes.expand_dims(_spline_weights(at - floor(at), order), tuple(others)))
    terms = pick(cast(x, FLOAT64), *indices)
    if name == "grid-constant":
        terms = where(functools.reduce(operator.or_, is_filled), cval, terms)
    total = reductions.sum(functools.reduce(operator.mul, weights, terms), tuple(range(-rank, 0)))
    if name == "constant":
        return where(functools.reduce(operator.or_, is_beyond), cval, total)
    return total


@provides("scipy.ndimage._nd_image.geometric_transform")
def _geometric_transform(
    x: Any, mapping: Any, coordinates: Any, matrix: Any, offset: Any, output: Any, *options: Any
) -> None:
    order, mode, cval, margin = options[:4]
    if mapping is not None:
        refuse("`scipy.ndimage.geometric_transform`", "Use `map_coordinates`.")
    if coordinates is None:
        grid = [positions(output, axis) for axis in range(output.ndim)]
        coordinates = [
            sum((matrix[axis, k] * along for k, along in enumerate(grid)), offset[axis])
            for axis in range(x.ndim)
        ]
    places = [cast(asarray(coordinates[axis]), FLOAT64) + margin for axis in range(x.ndim)]
    _store(output, _sample(x, places, order, mode, cval))


@provides("scipy.ndimage._nd_image.zoom_shift")
def _zoom_shift(x: Any, zooms: Any, shifts: Any, output: Any, *options: Any) -> None:
    order, mode, cval, margin, is_by_cells = options
    places = []
    for axis in range(x.ndim):
        at = cast(positions(output, axis), FLOAT64) + (0 if shifts is None else shifts[axis])
        if zooms is not None:
            at = (at + 0.5) * zooms[axis] - 0.5 if is_by_cells else at * zooms[axis]
        places.append(at + margin)
    _store(output, _sample(x, places, order, mode, cval))


take_complex("scipy.ndimage.gaussian_filter")
