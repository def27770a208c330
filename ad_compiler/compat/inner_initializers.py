"""The helpers with which libraries write initialisers of their own."""

from __future__ import annotations

import math
from typing import Any

from ad_compiler.initializer import _SQUARED_GAINS, _calculate_fan_in_and_fan_out
from ad_compiler.nn import checks
from ad_compiler.runtime.objects.random import stream
from ad_compiler.runtime.objects.tensor import INITIALIZERS as _INITIALIZER_ALIAS

__all__ = [
    "_INITIALIZER_ALIAS",
    "_assignment",
    "_calculate_gain",
    "_calculate_in_and_out",
    "_init_random_normal",
    "_init_random_uniform",
]


def _assignment(arr: Any, num: Any) -> Any:
    arr[...] = num
    return arr


def _calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    checks.one_of("nonlinearity", nonlinearity, *_SQUARED_GAINS)
    slope = 0 if nonlinearity != "leaky_relu" else 0.01 if param is None else param
    return math.sqrt(_SQUARED_GAINS[nonlinearity] / (1 + slope**2))


def _calculate_in_and_out(arr: Any) -> tuple[int, int]:
    return _calculate_fan_in_and_fan_out(arr.shape)


def _init_random_normal(mean: float, sigma: float, shape: Any) -> Any:
    return stream().generator().normal(mean, sigma, shape).astype("float32")


def _init_random_uniform(a: float, b: float, shape: Any) -> Any:
    return stream().generator().uniform(a, b, shape).astype("float32")
