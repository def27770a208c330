"""Transforms of the values of pixels, and of how an image is held."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ad_compiler.dataset.epochs import chance
from ad_compiler.dataset.transforms import Transform, TypeCast
from ad_compiler.dataset.vision import images
from ad_compiler.nn import checks

_LUMA = np.array([0.299, 0.587, 0.114])


class Decode(Transform):
    """From the bytes of a file to RGB."""

    def __init__(self, to_pil: bool = False) -> None:
        self.gives_pil = checks.flag("to_pil", to_pil)

    def __call__(self, data: Any) -> Any:
        image = images.decoded(data)
        return image if self.gives_pil else np.array(image)


class ToPIL(Transform):
    gives_pil = True

    def __call__(self, image: Any) -> Any:
        return images.as_pil(image)


class ToNumpy(Transform):
    def __call__(self, image: Any) -> Any:
        return np.array(image)


class ToType(TypeCast):
    """Another name for `TypeCast`."""


class HWC2CHW(Transform):
    """An image with no axis of channels stays as it is."""

    def __call__(self, image: Any) -> Any:
        array = images.as_array(image)
        if array.ndim > 3:
            raise ValueError(f"HWC2CHW takes [H, W] or [H, W, C], not the shape {array.shape}")
        return (array.transpose(2, 0, 1) if array.ndim == 3 else array).copy()


class ToTensor(HWC2CHW):
    """An ndarray of [C, H, W], divided by 255 whatever its dtype was."""

    def __init__(self, output_type: Any = np.float32) -> None:
        self.output_type = np.dtype(output_type)

    def __call__(self, image: Any) -> Any:
        array = super().__call__(np.atleast_3d(images.as_array(image)))
        return (array.astype(np.float32) * np.float32(1 / 255)).astype(self.output_type, copy=False)


class Rescale(Transform):
    """`image * rescale + shift`, as float32."""

    def __init__(self, rescale: float, shift: float) -> None:
        self.rescale, self.shift = checks.number("rescale", rescale), checks.number("shift", shift)

    def __call__(self, image: Any) -> Any:
        # With float32 factors and one rounding, as in MindSpore's fused multiply-add.
        scale, shift = float(np.float32(self.rescale)), float(np.float32(self.shift))
        return (np.asarray(image, np.float64) * scale + shift).astype(np.float32)


class Normalize(Transform):
    """`(image - mean) / std` as float32, with one value for each channel or one for all."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], is_hwc: bool = True) -> None:
        self.mean = np.array([checks.number("mean", each) for each in mean], np.float32)
        self.std = np.array([checks.positive("std", each) for each in std], np.float32)
        self.is_hwc = checks.flag("is_hwc", is_hwc)
        if len(mean) != len(std):
            raise ValueError(f"`mean` has {len(mean)} values, but `std` has {len(std)}")

    def __call__(self, image: Any) -> Any:
        array = images.as_array(image).astype(np.float32, copy=False)
        channels = array.shape[-1 if self.is_hwc else -3] if array.ndim > 2 else 1
        if len(self.mean) not in (1, channels):
            raise ValueError(
                f"Normalize has {len(self.mean)} means, but with is_hwc={self.is_hwc} "
                f"the shape {array.shape} has {channels} channels"
            )
        shape = (-1,) if self.is_hwc or array.ndim == 2 else (-1, 1, 1)
        return (array - self.mean.reshape(shape)) / self.std.reshape(shape)


class Grayscale(Transform):
    gives_pil = True

    def __init__(self, num_output_channels: int = 1) -> None:
        self.num_output_channels = checks.one_of("num_output_channels", num_output_channels, 1, 3)

    def __call__(self, image: Any) -> Any:
        grey = images.as_pil(image).convert("L")
        return grey.convert("RGB") if self.num_output_channels == 3 else grey


def _blended(array: Any, other: Any, factor: float) -> Any:
    return np.clip(np.rint(array * factor + other * (1 - factor)), 0, 255).astype(np.uint8)


def _hue_turned(array: Any, turns: float) -> Any:
    hsv = np.array(images.as_pil(array).convert("HSV"))
    hsv[..., 0] += np.uint8(int(turns * 255) % 256)
    image = images.pillow().frombytes("HSV", hsv.shape[1::-1], hsv.tobytes())
    return np.asarray(image.convert("RGB"))


# name -> the value that changes nothing, the least and the most, and what a value does
_ADJUSTMENTS: dict[str, tuple[float, float, float, Any]] = {
    "brightness": (1, 0, math.inf, lambda x, factor: _blended(x, 0, factor)),
    "contrast": (1, 0, math.inf, lambda x, factor: _blended(x, round((x @ _LUMA).mean()), factor)),
    "saturation": (1, 0, math.inf, lambda x, f: _blended(x, np.rint(x @ _LUMA)[..., None], f)),
    "hue": (0, -0.5, 0.5, _hue_turned),
}


class RandomColorAdjust(Transform):
    """Each argument is a range, or how far to go to either side. They apply in random order."""

    def __init__(
        self,
        brightness: Any = (1, 1),
        contrast: Any = (1, 1),
        saturation: Any = (1, 1),
        hue: Any = (0, 0),
    ) -> None:
        self._changes = []
        for name, given in zip(_ADJUSTMENTS, (brightness, contrast, saturation, hue), strict=True):
            neutral, least, most, change = _ADJUSTMENTS[name]
            if not isinstance(given, tuple | list):
                given = max(neutral - checks.nonnegative(name, given), least), neutral + given
            if len(given) != 2 or not least <= given[0] <= given[1] <= most:
                raise ValueError(f"`{name}` must be a range from {least} to {most}, not {given}")
            if tuple(given) != (neutral, neutral):
                self._changes.append((change, given))

    def __call__(self, image: Any) -> Any:
        array, random = images.as_array(image), chance()
        if array.shape[2:] != (3,) or array.dtype != np.uint8:
            found = f"{array.dtype}{list(array.shape)}"
            raise ValueError(f"RandomColorAdjust takes uint8[H, W, 3], not {found}")
        for place in random.permutation(len(self._changes)):
            change, limits = self._changes[place]
            array = change(array, random.uniform(*limits))
        return images.like(image, array)
