"""Making the Parameters of a Cell."""

from __future__ import annotations

import math
from typing import Any

from ad_compiler.initializer import Initializer, Uniform, initializer
from ad_compiler.runtime.objects.tensor import Parameter


def fan_uniform(fan: int) -> Initializer:
    """What a weight or bias starts as, unless the user says otherwise."""
    return Uniform(1 / math.sqrt(fan))


def weight(
    name: str, shape: tuple[int, ...], dtype: Any, init: Any, default: Any = None
) -> Parameter:
    """A Parameter filled by `init`, or by `default` if that is None."""
    try:
        return Parameter(initializer(default if init is None else init, shape, dtype), name)
    except (TypeError, ValueError) as error:
        raise type(error)(f"cannot initialise `{name}`: {error}") from None


def frozen(name: str, value: Any) -> Parameter:
    """State that is saved with a model, but not trained."""
    return Parameter(value, name, requires_grad=False)
