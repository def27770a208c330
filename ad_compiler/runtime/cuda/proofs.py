"""A path that has never run on hardware must first give the answer of one that has.

If it differs, or fails, it stays off for the process, and a warning says so.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from ad_compiler.ir.types import is_floating
from ad_compiler.runtime.cuda.device import Array, Device
from ad_compiler.runtime.cuda.memory import Address


def holds(device: Device, path: Hashable, proof: Callable[[], bool]) -> bool:
    if device.needs_proofs and path not in device.verdicts:
        device.verdicts[path] = proof()
    return device.verdicts.get(path, True)


def _contents(device: Device, arrays: Sequence[tuple[Address, str]]) -> list[Array]:
    """Of the whole block that each array is in."""
    found = [np.empty(x.block.nbytes // np.dtype(dtype).itemsize, dtype) for x, dtype in arrays]
    for array, (address, _) in zip(found, arrays, strict=True):
        device.download(array, address.block)
    device.settle()
    return found


def _is_close(a: Array, b: Array, before: Array) -> bool:
    if not is_floating(a.dtype):
        return np.array_equal(a, b)
    tolerance = np.sqrt(np.finfo(a.dtype).eps)
    with np.errstate(all="ignore"):
        scale = np.max(np.abs(b), where=np.isfinite(b) & (b != before), initial=0)
        return np.allclose(a, b, tolerance, tolerance * scale, equal_nan=True)


def agree(
    device: Device,
    trusted: Callable[[], None],
    untried: Callable[[], None],
    arrays: Sequence[tuple[Address, str]],
) -> bool:
    """Whether two ways leave the same in `arrays`, which get back what they held.

    If the `trusted` one raises, that is the program's own error, and its writes stand.
    """

    def restore() -> None:
        for array, (address, _) in zip(before, arrays, strict=True):
            device.upload(address.block, array)

    before = _contents(device, arrays)
    trusted()
    expected = _contents(device, arrays)
    restore()
    try:
        untried()
        same = all(map(_is_close, _contents(device, arrays), expected, before))
        fault = None if same else "gave other results"
    except Exception as error:
        fault = f"raised {error!r}"
    restore()
    if fault:
        message = f"a fast path {fault} on this GPU, so generic kernels run in its place"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return fault is None
