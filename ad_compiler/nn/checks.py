"""Checks of constructors' arguments. Each returns the value that it was given."""

from __future__ import annotations

import math
import numbers
from typing import Any


def _check(name: str, value: Any, kind: type, holds: Any, wanted: str) -> None:
    if isinstance(value, bool) or not isinstance(value, kind):
        raise TypeError(f"`{name}` must be {wanted}, not {type(value).__name__}")
    if not holds(value):
        raise ValueError(f"`{name}` must be {wanted}, not {value!r}")


def count(name: str, value: Any, least: int = 1) -> int:
    _check(name, value, numbers.Integral, lambda n: n >= least, f"an integer of at least {least}")
    return int(value)


def counts(name: str, value: Any, length: int, least: int = 1) -> tuple[int, ...]:
    """One integer for all of `length` places, or one for each."""
    values = value if isinstance(value, tuple | list) else (value,) * length
    if len(values) != length:
        raise ValueError(f"`{name}` must be one integer or {length} of them, not {value!r}")
    return tuple(count(name, item, least) for item in values)


def number(name: str, value: Any) -> float:
    _check(name, value, numbers.Real, math.isfinite, "a finite number")
    return float(value)


def positive(name: str, value: Any) -> float:
    _check(name, value, numbers.Real, lambda x: x > 0, "a positive number")
    return float(value)


def nonnegative(name: str, value: Any) -> float:
    _check(name, value, numbers.Real, lambda x: x >= 0, "a number that is not negative")
    return float(value)


def fraction(name: str, value: Any) -> float:
    _check(name, value, numbers.Real, lambda x: 0 <= x <= 1, "a number from 0 to 1")
    return float(value)


def proper_fraction(name: str, value: Any) -> float:
    _check(name, value, numbers.Real, lambda x: 0 <= x < 1, "a number from 0 to below 1")
    return float(value)


def loss_scale(name: str, value: Any) -> float:
    _check(name, value, numbers.Real, lambda x: 1 <= x < math.inf, "a number of at least 1")
    return float(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"`{name}` must be True or False, not {value!r}")
    return value


def one_of(name: str, value: Any, *choices: Any) -> Any:
    if value not in choices:
        raise ValueError(f"`{name}` must be {' or '.join(map(repr, choices))}, not {value!r}")
    return value


def instance(name: str, value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"`{name}` must be a {kind.__name__}, not {type(value).__name__}")
    return value


def pad_mode(mode: Any, padding: Any) -> str:
    mode = one_of("pad_mode", instance("pad_mode", mode, str).lower(), "same", "valid", "pad")
    if mode != "pad" and any(padding if isinstance(padding, tuple | list) else [padding]):
        raise ValueError(f"`padding` needs pad_mode='pad', not {mode!r}")
    return mode
