"""The caller's arrays: whether they overlap, and writing to those that a call had to copy."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ad_compiler.frontend.source.sources import caller_origin
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import bits_dtype


def write_back(target: Any, before: np.ndarray[Any, Any], after: np.ndarray[Any, Any]) -> None:
    """Store only the elements that the call changed, since another thread may own the rest."""
    bits = bits_dtype(after.dtype)
    is_changed = before.view(bits) != after.view(bits)
    if not isinstance(target, np.ndarray):  # the storage of a Tensor that has been on a GPU
        target = np.asarray(target)
    if is_changed.any():
        np.copyto(target, after, where=is_changed)


def require_separate_elements(array: Any) -> None:
    """In a copy, a write to one element would not show in another that has the same memory."""
    if isinstance(array, np.ndarray) and not array.flags.forc:
        for axis in (axis for axis, extent in enumerate(array.shape) if extent > 1):
            moved = np.moveaxis(array, axis, 0)
            if np.shares_memory(moved[:1], moved[1:]):
                raise CompileError(
                    "the function writes to an array whose elements overlap in memory",
                    "Pass a copy of it.",
                    caller_origin(),
                )


def _owner(array: Any) -> int | None:
    if not isinstance(array, np.ndarray):
        return id(array)  # memory on a GPU has no views
    owner = array if array.base is None else array.base
    return id(owner) if isinstance(owner, np.ndarray) and owner.flags.owndata else None


def _overlap(a: Any, b: Any) -> bool:
    return a is b or (
        isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.shares_memory(a, b)
    )


def are_aliased(arrays: Sequence[Any], written: Sequence[bool], varying: int) -> bool:
    """Whether one of the first `varying` arrays is another, of which either is written."""
    arrays = [x if getattr(x, "mirror", None) is None else x.mirror for x in arrays]
    owners = list(map(_owner, arrays))
    if None not in owners and len(set(owners)) == len(owners):
        return False
    for k, j in itertools.product(range(varying), range(len(arrays))):
        if k < j and (written[k] or written[j]) and _overlap(arrays[k], arrays[j]):
            if arrays[k] is arrays[j]:
                return True
            raise CompileError(
                "two arrays of this call overlap, and the function writes to one of them",
                "Pass a copy of one, or pass the whole array and slice it inside.",
                caller_origin(),
            )
    return False
