"""Transforms that move pixels. Each gives the kind of image that it was given."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ad_compiler.dataset.epochs import chance
from ad_compiler.dataset.transforms import Transform, is_pil
from ad_compiler.dataset.vision import images
from ad_compiler.dataset.vision.resampling import Inter, resized, rotated
from ad_compiler.nn import checks


class Border(enum.StrEnum):
    CONSTANT = "constant"
    EDGE = "edge"
    REFLECT = "reflect"
    SYMMETRIC = "symmetric"


class _Moving(Transform):
    """Given several images, such as a picture and its mask, it treats them all alike."""

    def __call__(self, *given: Any) -> Any:
        sizes = [images.size_of(image) for image in given]
        choice = self._choose(*sizes[0])
        if choice is not None and len(set(sizes)) > 1:
            raise ValueError(f"{type(self).__name__} needs images of one size, not {sizes}")
        results = tuple(self._apply(image, choice) for image in given)
        return results[0] if len(results) == 1 else results

    def _choose(self, height: int, width: int) -> Any:
        """The random part."""
        return None

    def _apply(self, image: Any, choice: Any) -> Any:
        raise NotImplementedError


def _cropped(image: Any, top: int, left: int, height: int, width: int) -> Any:
    if is_pil(image):
        return image.crop((left, top, left + width, top + height))
    array = images.as_array(image)
    leading = (slice(None),) * images.row_axis(array)
    return array[*leading, top : top + height, left : left + width].copy()


def _colour(array: Any, fill: tuple[int, ...]) -> Any:
    """A value for each channel, from those for red, green and blue."""
    channels = array.shape[-1] if array.ndim > 2 else 1
    return np.array([*fill, *[0] * channels][:channels])


def _padded(image: Any, sides: Sequence[int], fill: tuple[int, ...], mode: Border) -> Any:
    if not any(sides):
        return image
    array, (left, top, right, bottom) = images.as_array(image), sides
    axis, widths = images.row_axis(array), [(0, 0)] * array.ndim
    widths[axis : axis + 2] = (top, bottom), (left, right)
    if mode != Border.CONSTANT:
        return images.like(image, np.pad(array, widths, mode.value))  # type: ignore[call-overload]
    shape = [length + sum(pair) for length, pair in zip(array.shape, widths, strict=True)]
    result = np.full(shape, _colour(array, fill), array.dtype)
    result[*(slice(pair[0], pair[0] + n) for pair, n in zip(widths, array.shape, strict=True))] = (
        array
    )
    return images.like(image, result)


def _sides(padding: Any) -> tuple[int, ...]:
    """Left, top, right and bottom. Two numbers are for left and right, and top and bottom."""
    is_pair = isinstance(padding, tuple | list) and len(padding) == 2
    return checks.counts("padding", [*padding, *padding] if is_pair else padding, 4, least=0)


def _range(name: str, pair: Sequence[float]) -> tuple[float, float]:
    if len(pair) != 2 or checks.number(name, pair[0]) > checks.number(name, pair[1]):
        raise ValueError(f"`{name}` must be (least, most), not {pair!r}")
    return pair[0], pair[1]


class Resize(_Moving):
    """To (height, width), or so that the shorter side has the length `size`."""

    def __init__(self, size: Any, interpolation: Inter = Inter.LINEAR) -> None:
        is_pair = isinstance(size, tuple | list)
        self.size: Any = checks.counts("size", size, 2) if is_pair else checks.count("size", size)
        self.interpolation = Inter(interpolation)

    def _apply(self, image: Any, choice: None) -> Any:
        size, (height, width) = self.size, images.size_of(image)
        if isinstance(size, int):
            if is_pil(image):  # MindSpore's two back ends round the longer side differently
                longer = size / (width / height) if width < height else size * (width / height)
            else:
                longer = size * max(height, width) / min(height, width)
            size = (int(longer), size) if width < height else (size, int(longer))
        return resized(image, size, self.interpolation)


class Crop(_Moving):
    """`coordinates` are those of the upper left corner, as (y, x)."""

    def __init__(self, coordinates: Sequence[int], size: Any) -> None:
        self.coordinates = checks.counts("coordinates", coordinates, 2, least=0)
        self.size = checks.counts("size", size, 2)

    def _apply(self, image: Any, choice: None) -> Any:
        if any(np.add(self.coordinates, self.size) > (whole := images.size_of(image))):
            raise ValueError(f"cannot crop {self.size} at {self.coordinates} from {whole}")
        return _cropped(images.as_array(image), *self.coordinates, *self.size)


class CenterCrop(_Moving):
    """An image that is too small is padded with zeros."""

    def __init__(self, size: Any) -> None:
        self.size = checks.counts("size", size, 2)

    def _apply(self, image: Any, choice: None) -> Any:
        spare = np.subtract(images.size_of(image), self.size).tolist()
        if is_pil(image):  # MindSpore's two back ends round a half differently
            return _cropped(image, *(round(each / 2) for each in spare), *self.size)
        rows, columns = (max(-each, 0) for each in spare)
        sides = columns - columns // 2, rows - rows // 2, columns // 2, rows // 2
        image = _padded(image, sides, (0, 0, 0), Border.CONSTANT)
        return _cropped(image, *(max(each, 0) // 2 for each in spare), *self.size)


class Pad(_Moving):
    def __init__(
        self, padding: Any, fill_value: Any = 0, padding_mode: Border = Border.CONSTANT
    ) -> None:
        self.padding, self.padding_mode = _sides(padding), Border(padding_mode)
        self.fill_value = checks.counts("fill_value", fill_value, 3, least=0)

    def _apply(self, image: Any, choice: Any) -> Any:
        return _padded(image, self.padding, self.fill_value, self.padding_mode)


class RandomCrop(Pad):
    """Pads first. `pad_if_needed` adds what an image still lacks to both of its sides."""

    def __init__(
        self,
        size: Any,
        padding: Any = None,
        pad_if_needed: bool = False,
        fill_value: Any = 0,
        padding_mode: Border = Border.CONSTANT,
    ) -> None:
        super().__init__(padding or 0, fill_value, padding_mode)
        self.size = checks.counts("size", size, 2)
        self.pad_if_needed = checks.flag("pad_if_needed", pad_if_needed)

    def _choose(self, height: int, width: int) -> Any:
        left, top, right, bottom = self.padding
        padded = height + top + bottom, width + left + right
        spare = [have - wanted for have, wanted in zip(padded, self.size, strict=True)]
        if min(spare) < 0 and not self.pad_if_needed:
            raise ValueError(f"cannot crop {self.size} from {padded} without `pad_if_needed`")
        rows, columns = (max(-each, 0) for each in spare)
        return (columns, rows) * 2, [int(chance().integers(abs(each) + 1)) for each in spare]

    def _apply(self, image: Any, choice: Any) -> Any:
        extra, corner = choice
        image = _padded(super()._apply(image, None), extra, self.fill_value, self.padding_mode)
        return _cropped(image, *corner, *self.size)


class RandomResizedCrop(_Moving):
    """A part with a share `scale` of the area and a `ratio` of width to height, resized."""

    def __init__(
        self,
        size: Any,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Inter = Inter.BILINEAR,
        max_attempts: int = 10,
    ) -> None:
        self.size, self.interpolation = checks.counts("size", size, 2), Inter(interpolation)
        self.scale, self.ratio = _range("scale", scale), _range("ratio", ratio)
        self.max_attempts = checks.count("max_attempts", max_attempts)
        checks.nonnegative("scale", scale[0])
        checks.positive("ratio", ratio[0])

    def _choose(self, height: int, width: int) -> Any:
        random = chance()
        for _ in range(self.max_attempts):
            area = height * width * random.uniform(*self.scale)
            ratio = math.exp(random.uniform(math.log(self.ratio[0]), math.log(self.ratio[1])))
            rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < rows <= height and 0 < columns <= width:
                top, left = random.integers([height - rows + 1, width - columns + 1]).tolist()
                return top, left, rows, columns
        rows = max(1, min(height, round(width / self.ratio[0])))
        columns = max(1, min(width, round(height * self.ratio[1])))
        return (height - rows) / 2, (width - columns) / 2, rows, columns

    def _apply(self, image: Any, choice: Any) -> Any:
        box = [round(each) if is_pil(image) else math.ceil(each) for each in choice]
        return resized(_cropped(image, *box), self.size, self.interpolation)


class RandomCropDecodeResize(RandomResizedCrop):
    def __call__(self, *given: Any) -> Any:
        return super().__call__(*(np.asarray(images.decoded(data)) for data in given))


class RandomHorizontalFlip(_Moving):
    _AXIS = 1

    def __init__(self, prob: float = 0.5) -> None:
        self.prob = checks.fraction("prob", prob)

    def _choose(self, height: int, width: int) -> Any:
        return chance().random() < self.prob

    def _apply(self, image: Any, choice: Any) -> Any:
        array = images.as_array(image)
        axis = images.row_axis(array) + self._AXIS
        return images.like(image, np.flip(array, axis) if choice else array)


class RandomVerticalFlip(RandomHorizontalFlip):
    _AXIS = 0


class HorizontalFlip(_Moving):
    """It always gives an array."""

    _AXIS = 1

    def _apply(self, image: Any, choice: None) -> Any:
        array = images.as_array(image)
        return np.flip(array, images.row_axis(array) + self._AXIS).copy()


class VerticalFlip(HorizontalFlip):
    _AXIS = 0


class RandomRotation(_Moving):
    """Counter-clockwise, by an angle between two `degrees`, or within plus or minus one."""

    def __init__(
        self,
        degrees: Any,
        resample: Inter = Inter.NEAREST,
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill_value: Any = 0,
    ) -> None:
        if not isinstance(degrees, tuple | list):
            degrees = -checks.nonnegative("degrees", degrees), degrees
        self.degrees = _range("degrees", degrees)
        modes = Inter.NEAREST, Inter.BILINEAR, Inter.BICUBIC
        self.resample = Inter(checks.one_of("resample", resample, *modes))
        self.expand, self.center = checks.flag("expand", expand), center
        self.fill_value = checks.counts("fill_value", fill_value, 3, least=0)

    def _choose(self, height: int, width: int) -> Any:
        return chance().uniform(*self.degrees)

    def _apply(self, image: Any, choice: Any) -> Any:
        fill = _colour(images.as_array(image), self.fill_value)
        return rotated(image, choice, self.resample, self.expand, self.center, fill)
