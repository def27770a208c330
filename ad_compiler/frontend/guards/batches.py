"""Which arguments look like batches. Their first extent is a run-time size from the start."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ad_compiler.ir.types import FLOAT64, TINY
from ad_compiler.tracer.array import Concrete

MOST_COORDINATES = 4


def batch_sizes(args: Sequence[Any]) -> set[int]:
    return {x.shape[0] for x in _leaves(tuple(args)) if _is_batch(x)}


def token_counts(args: Sequence[Any]) -> dict[int, int]:
    """The batch size, by the number of positions that a batch of sequences has."""
    batches = (x for x in _leaves(tuple(args)) if _is_batch(x) and isinstance(x, Concrete))
    return {x.shape[0] * x.shape[1]: x.shape[0] for x in batches if x.size}


def _leaves(value: Any, depth: int = 2) -> Iterable[Any]:
    """The arguments, and the items of those that are plain containers."""
    if depth == 0 or type(value) not in (tuple, list, dict):
        return [value]
    items = value.values() if isinstance(value, dict) else value
    return (leaf for item in items for leaf in _leaves(item, depth - 1))


def _is_batch(value: Any) -> bool:
    """A matrix of float64 is taken for one only if it is neither square nor tiny."""
    if isinstance(value, Concrete):
        return value.ndim > 1 and not value.is_parameter
    if type(value) is not np.ndarray or value.ndim < 2 or len(value) <= MOST_COORDINATES:
        return False
    return value.dtype != FLOAT64 or (value.size > TINY and len(value) not in value.shape[1:])
