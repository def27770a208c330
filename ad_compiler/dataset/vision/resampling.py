"""Resizing and rotating.

MindSpore does both with Pillow for Pillow's images, and with OpenCV for arrays. The two differ
widely, since OpenCV does not smooth what it shrinks. So arrays follow OpenCV's formulas here.
"""

from __future__ import annotations

import enum
import functools
import math
from typing import Any

import numpy as np

from ad_compiler.dataset.transforms import is_pil
from ad_compiler.dataset.vision import images


class Inter(enum.IntEnum):
    NEAREST = 0
    ANTIALIAS = 1
    BILINEAR = LINEAR = 2
    BICUBIC = CUBIC = 3
    AREA = 4
    PILCUBIC = 5


_PILLOW_FILTERS = {
    Inter.NEAREST: "NEAREST",
    Inter.ANTIALIAS: "LANCZOS",
    Inter.LINEAR: "BILINEAR",
    Inter.CUBIC: "BICUBIC",
    Inter.AREA: "BOX",
    Inter.PILCUBIC: "BICUBIC",
}
_SPLINE_ORDERS = {Inter.NEAREST: 0, Inter.LINEAR: 1, Inter.CUBIC: 3}
_ONE = 2**11  # a weight of 1, in the fixed point of OpenCV's bytes
_CUBIC_SLOPE = -0.75

Taps = tuple[Any, Any]


@functools.lru_cache(maxsize=1024)
def _taps(old: int, new: int, mode: Inter, shrinks: bool) -> Taps:
    """For each tap and each new pixel: which old pixel it reads, and with what weight."""
    scale, places = 1 / (new / old), np.arange(new)
    if mode == Inter.NEAREST:
        read, weights = np.floor(places * scale)[None], np.ones((1, new))
    elif mode == Inter.AREA and shrinks:
        read = np.floor(places * scale) + np.arange(math.ceil(scale) + 1)[:, None]
        overlap = np.minimum(read + 1, (places + 1) * scale) - np.maximum(read, places * scale)
        weights = np.maximum(overlap, 0) / scale
    elif mode == Inter.AREA:
        first = np.floor(places * scale)
        share = np.maximum(places + 1 - (first + 1) * (new / old), 0) % 1
        read, weights = np.stack([first, first + 1]), np.stack([1 - share, share])
    else:
        centres = ((places + 0.5) * scale - 0.5).astype(np.float32)
        read = np.floor(centres) + np.c_[[0, 1] if mode == Inter.LINEAR else [-1, 0, 1, 2]]
        d, a = np.abs(read - centres), _CUBIC_SLOPE
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
        weights = 1 - d if mode == Inter.LINEAR else np.where(d <= 1, near, far)
    return np.clip(read, 0, old - 1).astype(np.intp), weights


def _terms(array: Any, axis: int, taps: Taps) -> list[Any]:
    shape = (-1,) + (1,) * (array.ndim - axis - 1)
    return [array.take(read, axis) * w.reshape(shape) for read, w in zip(*taps, strict=True)]


def _stored(values: Any, dtype: Any) -> Any:
    if dtype.kind in "iu":
        values = np.clip(np.rint(values), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype)


def resized(image: Any, size: tuple[int, ...], mode: Inter) -> Any:
    if mode in (Inter.ANTIALIAS, Inter.PILCUBIC) or is_pil(image):
        result = images.as_pil(image).resize(size[::-1], _pillow_filter(mode))
        return result if is_pil(image) else np.array(result).reshape(size + np.shape(image)[2:])
    array, old = images.as_array(image), images.size_of(image)
    axis, shrinks = images.row_axis(array), old[0] >= size[0] and old[1] >= size[1]
    down, across = (_taps(*pair, mode, shrinks) for pair in zip(old, size, strict=True))
    if mode == Inter.NEAREST:
        return array.take(down[0][0], axis).take(across[0][0], axis + 1)
    if array.dtype == np.uint8 and len(down[0]) == 2 and not (mode == Inter.AREA and shrinks):
        # These shifts round as OpenCV does, so that the bytes are equal.
        down, across = ((read, np.rint(w * _ONE).astype(np.int32)) for read, w in (down, across))
        left, right = _terms(array, axis + 1, across)
        upper, lower = _terms((left + right) >> 4, axis, down)
        return (((upper >> 16) + (lower >> 16) + 2) >> 2).astype(np.uint8)
    return _stored(sum(_terms(sum(_terms(array, axis, down)), axis + 1, across)), array.dtype)


def _pillow_filter(mode: Inter) -> Any:
    return images.pillow().Resampling[_PILLOW_FILTERS[mode]]


def rotated(image: Any, degrees: float, mode: Inter, expand: bool, center: Any, fill: Any) -> Any:
    """Counter-clockwise. `center` is (x, y), and `fill` has a value for each channel."""
    if is_pil(image):
        colour = tuple(fill.tolist()) if len(fill) > 1 else fill.item()
        return image.rotate(degrees, _pillow_filter(mode), expand, center, fillcolor=colour)
    from scipy import ndimage  # slow to import

    array, old = images.as_array(image), np.array(images.size_of(image))
    if array.ndim > 3:
        raise ValueError(f"cannot rotate the shape {array.shape}, which is not one image")
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    back = np.array([[cos, sin], [-sin, cos]])
    extent = np.abs(back) @ old if expand else old
    new = np.rint(extent).astype(int)
    pivot = (old - 1) / 2 if center is None else np.array(center[::-1])
    offset = pivot - back @ (pivot + (extent - old) / 2)
    planes = [
        ndimage.affine_transform(
            plane, back, offset, tuple(new), float, _SPLINE_ORDERS[mode], "grid-constant", value
        )
        for plane, value in zip(np.atleast_3d(array).transpose(2, 0, 1), fill, strict=True)
    ]
    return _stored(np.stack(planes, -1), array.dtype).reshape(*new, *array.shape[2:])
