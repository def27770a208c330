"""A path that has never run on hardware must first give the answer of one that has.

If it differs, or fails, it stays off for the process, and a warning says so.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from ad_compiler.ir.types import DType, accumulator_dtype, is_floating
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
    tolerance = float(np.finfo(a.dtype).eps) ** 0.5
    with np.errstate(all="ignore"):
        a, b, before = (x.astype(accumulator_dtype(x.dtype), copy=False) for x in (a, b, before))
        scale = np.max(np.abs(b), where=np.isfinite(b) & (b != before), initial=0)
        return np.allclose(a, b, tolerance, tolerance * scale, equal_nan=True)


def agree(
    device: Device,
    trusted: Callable[[], None],
    untried: Sequence[Callable[[], None]],
    arrays: Sequence[tuple[Address, str]],
) -> bool:
    """Whether all ways leave the same in `arrays`, which get back what they held.

    If the `trusted` one raises, that is the program's own error, and its writes stand.
    """

    def restore() -> None:
        for array, (address, _) in zip(before, arrays, strict=True):
            device.upload(address.block, array)

    before = _contents(device, arrays)
    trusted()
    expected = _contents(device, arrays)
    restore()
    for way in untried:
        try:
            way()
            if not all(map(_is_close, _contents(device, arrays), expected, before)):
                return warn("gave other results")
        except Exception as error:
            return warn(f"raised {error!r}")
        finally:
            restore()
    return True


def warn(fault: str) -> bool:
    """Gives the verdict."""
    message = f"a fast path {fault} on this GPU, so generic kernels run in its place"
    warnings.warn(message, RuntimeWarning, stacklevel=1)
    return False


def noise(shape: tuple[int, ...], dtype: DType, seed: int) -> Array:
    """Its period is a prime, so that no two rows are alike."""
    return np.resize(np.random.default_rng(seed).uniform(-1, 1, 65537).astype(dtype), shape)
