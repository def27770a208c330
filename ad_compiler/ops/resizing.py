"""Resizing and rearranging the last axes of inputs laid out as (batch, channels, ...)."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

from ad_compiler.library import arithmetic, reductions, shapes
from ad_compiler.library.conversion import arange, as_integers, cast
from ad_compiler.library.neural import resampling, windows
from ad_compiler.library.neural.precision import rounded_once
from ad_compiler.library.neural.resampling import Taps
from ad_compiler.library.numpy.basics import more
from ad_compiler.ops.repeating import meshgrid
from ad_compiler.ops.table import Function, check_choice, define, operation, require_positive
from ad_compiler.runtime.objects.dtypes import int64
from ad_compiler.runtime.objects.tensor import Tensor
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import require

# The number of axes that each of these modes resizes.
_WEIGHTED = {"linear": 1, "bilinear": 2, "trilinear": 3, "bicubic": 2}
_NEAREST = {"nearest": "starts", "nearest-exact": "centres"}


def _for_each_axis(name: str, value: Any, x: Tensor) -> tuple[Any, ...]:
    values = as_integers(value)
    if x.ndim < 3 or len(values) not in (1, x.ndim - 2):
        raise ValueError(f"`{name}` has one entry for each axis after the batch and the channels")
    for each in values:
        require_positive(name, each)
    return values * ((x.ndim - 2) // len(values))


def _resized(x: Tensor, sizes: Any, grid: str, taps: Any = None, steps: Any = None) -> Tensor:
    def resize(x: Any) -> Any:
        for axis, size in enumerate(_for_each_axis("size", sizes, x), 2):
            step = steps[axis - 2] if steps else None
            if taps is None:
                x = resampling.nearest(x, axis, size, grid, step)
            else:
                x = resampling.interpolated(x, axis, size, grid, taps, step)
        return x

    return resize(x) if taps is None else rounded_once(resize)(x)


def interpolation(on_corners: Taps, on_centres: Taps) -> Function:
    """`ops` and `mint` differ in their cubic weights."""

    def interpolate(
        input: Tensor,
        size: Any = None,
        scale_factor: Any = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> Tensor:
        """To `size`, or by `scale_factor`, which also spaces the samples unless recomputed."""
        check_choice("mode", mode, (*_NEAREST, *_WEIGHTED, "area"))
        if (size is None) == (scale_factor is None):
            raise ValueError("give either `size` or `scale_factor`")
        if align_corners is not None and mode not in _WEIGHTED:
            raise ValueError(f"the mode {mode!r} has no `align_corners`")
        steps = None
        if size is None:
            factors = list(map(float, _for_each_axis("scale_factor", scale_factor, input)))
            pairs = zip(input.shape[2:], factors, strict=True)
            size = [n * int(f) if f.is_integer() else math.floor(int(n) * f) for n, f in pairs]
            if not recompute_scale_factor:
                steps = [None if factor.is_integer() else 1 / factor for factor in factors]
        if mode == "area":
            sizes = list(map(int, _for_each_axis("size", size, input)))
            return windows.adaptive_pool(input, sizes, reductions.mean)
        if mode in _NEAREST:
            return _resized(input, size, _NEAREST[mode], None, steps)
        rank = _WEIGHTED[mode]
        if input.ndim != rank + 2:
            raise ValueError(
                f"the mode {mode!r} needs an input of {rank + 2} axes, not {input.ndim}"
            )
        taps = (
            (on_corners if align_corners else on_centres)
            if mode == "bicubic"
            else resampling.linear
        )
        return _resized(input, size, "corners" if align_corners else "centres", taps, steps)

    return interpolate


define("interpolate upsample", interpolation(resampling.tabled_cubic, resampling.inner_cubic))


def _grid(align_corners: bool, half_pixel_centers: bool) -> str:
    if align_corners and half_pixel_centers:
        raise ValueError("`align_corners` and `half_pixel_centers` cannot be combined")
    return "corners" if align_corners else "centres" if half_pixel_centers else "starts"


@operation("ResizeNearestNeighbor")
def resize_nearest(
    input_x: Tensor, *, size: Any, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    return _resized(input_x, size, _grid(align_corners, half_pixel_centers))


@operation("ResizeBilinearV2")
def resize_bilinear(
    x: Tensor, size: Any, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    return _resized(x, size, _grid(align_corners, half_pixel_centers), resampling.linear)


define(
    "ResizeBilinear",
    lambda x, *, size, align_corners=False, half_pixel_centers=False: resize_bilinear(
        x, size, align_corners=align_corners, half_pixel_centers=half_pixel_centers
    ),
)


@operation("grid_sample")
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = False,
) -> Tensor:
    """`input` at the points of `grid`, whose coordinates run from -1 to 1, the last axis first."""
    check_choice("mode", mode, ("bilinear", "nearest"))
    check_choice("padding_mode", padding_mode, ("zeros", "border"))
    rank = input.ndim - 2
    fits = grid.ndim == input.ndim and grid.shape[-1] == rank and grid.shape[0] == input.shape[0]
    message = "a grid of shape {} does not fit an input of shape {}"
    require(fits, ValueError, message, grid.extents, input.extents, implicit=False)

    def taps(axis: int) -> list[tuple[Any, Any]]:
        last, share = input.shape[2 + axis] - 1, (grid[..., rank - 1 - axis] + 1) / 2
        place = share * last if align_corners else share * (last + 1) - 0.5
        if padding_mode == "border":
            place = arithmetic.where(place <= 0, 0, arithmetic.where(place >= last, last, place))
        near = (
            resampling.linear(place, last + 1)
            if mode == "bilinear"
            else [(arithmetic.rint(place), 1)]
        )
        inside = [(index >= 0) & (index <= last) for index, _ in near]
        return [
            (cast(arithmetic.where(is_in, index, 0), int64), cast(is_in, input.dtype) * weight)
            for (index, weight), is_in in zip(near, inside, strict=True)
        ]

    samples = shapes.expand_dims(arange(input.shape[0], Kind.TENSOR), tuple(range(1, rank + 1)))
    by_place = shapes.moveaxis(input, 1, -1)
    terms = (
        by_place[(samples, *(index for index, _ in corner))]
        * shapes.expand_dims(math.prod(weight for _, weight in corner), -1)
        for corner in itertools.product(*map(taps, range(rank)))
    )
    return cast(shapes.moveaxis(functools.reduce(arithmetic.add, terms), -1, 1), input.dtype)


@operation("affine_grid")
def affine_grid(theta: Tensor, size: Any, align_corners: bool = False) -> Tensor:
    """The grid with which `grid_sample` applies the affine maps `theta` to images of `size`."""

    def coordinates(count: Any) -> Tensor:
        steps = 2 * cast(arange(count, Kind.TENSOR), theta.dtype) - (count - 1)
        return steps / more(count - align_corners, 1)

    grids = meshgrid(*map(coordinates, as_integers(size)[2:]), indexing="ij")
    points = shapes.stack([*grids[::-1], grids[0].fill(1)], -1)
    moved = shapes.reshape(points, (-1, points.shape[-1])) @ shapes.swapaxes(theta, -1, -2)
    return shapes.reshape(moved, (theta.shape[0], *points.shape[:-1], len(grids)))


@operation("pixel_shuffle")
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Spread groups of channels over squares of pixels."""
    (*batch, channels, height, width), k = input.shape, upscale_factor
    require_positive("upscale_factor", k)
    blocks = shapes.reshape(input, (*batch, channels // (k * k), k, k, height, width))
    spread = shapes.moveaxis(blocks, (-4, -3), (-3, -1))
    return shapes.reshape(spread, (*batch, channels // (k * k), height * k, width * k))


@operation("pixel_unshuffle")
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    (*batch, channels, height, width), k = input.shape, downscale_factor
    require_positive("downscale_factor", k)
    blocks = shapes.reshape(input, (*batch, channels, height // k, k, width // k, k))
    gathered = shapes.moveaxis(blocks, (-3, -1), (-4, -3))
    return shapes.reshape(gathered, (*batch, channels * k * k, height // k, width // k))
