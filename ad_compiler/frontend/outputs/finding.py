"""What a launcher calls to find an object by its stamp. See provenance.py.

`known` has the caller's objects by their stamps, and gains each result as that is built.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ad_compiler.tracer.array import Concrete


def find_object(known: dict[int, Any], copy: Any, stamp: int) -> Any:
    return known.setdefault(stamp, copy) if stamp else copy


def find_array(
    known: dict[int, Any], copy: Any, stamp: int, view: int = 0, offset: int = 0, *strides: int
) -> Any:
    """The array or the Tensor that has the values of `copy`, and the fields of this address."""
    whole = known.get(stamp) if view else known.setdefault(stamp, copy) if stamp else copy
    if whole is copy and not view:
        return copy
    is_tensor = isinstance(copy, Concrete)
    if not view and isinstance(whole, Concrete) == is_tensor:
        return whole
    data = whole._data if isinstance(whole, Concrete) else whole
    if not isinstance(data, np.ndarray) or not copy.size:  # memory on a GPU has no views
        return copy
    part = _part(data, copy.shape, offset, strides) if view else data.view()
    part = copy if part is None else Concrete.wrap(part) if is_tensor else part
    return find_object(known, part, max(view, 0))


def _part(whole: Any, shape: Sequence[int], offset: int, strides: Sequence[int]) -> Any:
    """None for a reshape that NumPy would have had to copy."""
    steps = [stride * (extent > 1) for extent, stride in zip(shape, strides, strict=True)]
    if whole.flags.c_contiguous:
        start, in_bytes = whole.reshape(-1)[offset:], [step * whole.itemsize for step in steps]
    else:
        first = np.array(np.unravel_index(offset, whole.shape))
        moves = [np.unravel_index(offset + step, whole.shape) - first for step in steps]
        spans = [move * (extent - 1) for move, extent in zip(moves, shape, strict=True)]
        lowest = first + sum(np.minimum(span, 0) for span in spans)
        highest = first + sum(np.maximum(span, 0) for span in spans)
        if (lowest < 0).any() or (highest >= whole.shape).any():
            return None
        start = whole[tuple(slice(position, None) for position in first)]
        in_bytes = [int(move @ whole.strides) for move in moves]
    return np.lib.stride_tricks.as_strided(start, shape, in_bytes)
