"""Transforms for any column. Each can be given to `map`, or called on an array."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ad_compiler.dataset.epochs import Row, chance
from ad_compiler.nn import checks

__all__ = ["Compose", "OneHot", "PadEnd", "RandomApply", "RandomChoice", "TypeCast"]


def is_pil(value: Any) -> bool:
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(value, module.Image)


class Transform:
    """The base of the transforms that come with the package."""

    __call__: Callable[..., Any]
    gives_pil = False


class Compose(Transform):
    """One function after another. A tuple that one returns is the arguments of the next."""

    def __init__(self, transforms: Sequence[Callable[..., Any]]) -> None:
        self.transforms = list(transforms)
        if not self.transforms or not all(map(callable, self.transforms)):
            raise TypeError(f"expected a list of transforms or functions, not {transforms!r:.80}")
        self.gives_pil = any(getattr(each, "gives_pil", False) for each in self.transforms)

    def _chosen(self) -> Sequence[Callable[..., Any]]:
        return self.transforms

    def _steps(self) -> Iterator[Callable[..., Any]]:
        for each in self._chosen():
            yield from each._steps() if isinstance(each, Compose) else (each,)

    def on_columns(self, *values: Any, keeps_pil: bool = False) -> Row:
        follows_function = False
        for step in self._steps():
            is_builtin = isinstance(step, Transform)
            if is_builtin and follows_function and not keeps_pil:
                # MindSpore resamples what a plain function returns as an array, not with Pillow.
                values = tuple(np.array(each) if is_pil(each) else each for each in values)
            result = step(*values)
            values = result if isinstance(result, tuple) else (result,)
            follows_function = not is_builtin
        return values

    def __call__(self, *values: Any) -> Any:
        """Where Pillow takes part, MindSpore gives a tuple even of one, and programs index it."""
        has_pil = self.gives_pil or any(map(is_pil, values))
        results = self.on_columns(*values, keeps_pil=has_pil)
        return results if (has_pil and type(self) is Compose) or len(results) != 1 else results[0]


class RandomApply(Compose):
    """All of the transforms with the probability `prob`, or else none."""

    def __init__(self, transforms: Sequence[Callable[..., Any]], prob: float = 0.5) -> None:
        super().__init__(transforms)
        self.prob = checks.fraction("prob", prob)

    def _chosen(self) -> Sequence[Callable[..., Any]]:
        return self.transforms if chance().random() < self.prob else ()


class RandomChoice(Compose):
    """One of the transforms."""

    def _chosen(self) -> Sequence[Callable[..., Any]]:
        return [self.transforms[chance().integers(len(self.transforms))]]


class TypeCast(Transform):
    def __init__(self, data_type: Any) -> None:
        if data_type is None:
            raise TypeError("`data_type` must be a dtype, not None")
        self.data_type = np.dtype(data_type)

    def __call__(self, value: Any) -> Any:
        return np.asarray(value).astype(self.data_type)


class OneHot(Transform):
    """In the labels' dtype, or float64 if smoothed. Axes of length 1 are dropped first."""

    def __init__(self, num_classes: int, smoothing_rate: float = 0.0) -> None:
        self.num_classes = checks.count("num_classes", num_classes)
        self.smoothing_rate = checks.fraction("smoothing_rate", smoothing_rate)

    def __call__(self, label: Any) -> Any:
        labels = np.asarray(label).squeeze()
        if labels.dtype.kind not in "iu":
            raise TypeError(f"OneHot takes integers, not {labels.dtype}")
        if len(wrong := labels[(labels < 0) | (labels >= self.num_classes)]):
            raise ValueError(f"the label {wrong[0]} is not one of {self.num_classes} classes")
        hot = labels[..., None] == np.arange(self.num_classes)
        if rate := self.smoothing_rate:
            return hot * (1 - rate) + rate / self.num_classes
        return hot.astype(labels.dtype)


class PadEnd(Transform):
    """Pad or cut each axis to its length in `pad_shape`, where None leaves it as it is."""

    def __init__(self, pad_shape: Sequence[int | None], pad_value: Any = None) -> None:
        self.pad_shape = [n if n is None else checks.count("pad_shape", n) for n in pad_shape]
        self.pad_value = pad_value

    def __call__(self, value: Any) -> Any:
        array = np.asarray(value)
        if array.ndim != len(self.pad_shape):
            raise ValueError(f"cannot pad the shape {array.shape} to {self.pad_shape}")
        kept = array[tuple(map(slice, self.pad_shape))]
        shape = [wanted or own for wanted, own in zip(self.pad_shape, kept.shape, strict=True)]
        fill = np.array(array.dtype.type() if self.pad_value is None else self.pad_value)
        dtype = np.result_type(array, fill) if array.dtype.kind in "SU" else array.dtype
        padded = np.full(shape, fill, dtype)
        padded[tuple(map(slice, kept.shape))] = kept
        return padded
