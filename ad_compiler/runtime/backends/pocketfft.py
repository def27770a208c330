"""Calls SciPy's Fourier kernels without their Python wrappers.

Those cost twice as much as a transform of 1,024 points, and cannot write to a given array.
"""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

from ad_compiler.runtime.native.host import default_thread_count

# Where releases keep them, with the same signatures. Any other goes through the wrappers.
_HOMES = ("scipy.fft._pocketfft.pypocketfft", "scipy.fft._duccfft.pyduccfft")
_KERNELS = {
    "fft": "c2c",
    "fftn": "c2c",
    "rfft": "r2c",
    "irfft": "c2r",
    "ifft": "c2c",
    "ifftn": "c2c",
}
_NORMS = ("backward", "ortho", "forward")  # by the power of the root of n that divides a transform
FEWEST_SHARED_FLOATS = 1 << 15


@functools.cache
def _module() -> Any:
    for home in _HOMES:
        if importlib.util.find_spec(home.rpartition(".")[0]) and importlib.util.find_spec(home):
            return importlib.import_module(home)
    return None


def direct_call(name: str, floats: int, attrs: Any) -> Callable[[Any, Any], Any] | None:
    """A function of a host routine's operand and result, if it is one of these."""
    name = name.removesuffix("_on_pairs")
    if name not in _KERNELS or not floats or _module() is None:
        return None
    kernel, axes = getattr(_module(), _KERNELS[name]), attrs.get("axes") or (attrs["axis"],)
    is_forward, norm = name[0] != "i", _NORMS.index(attrs["norm"])
    # The contiguous axis is quickest to read from the operand.
    axes, scaling = sorted(axes, reverse=True), norm if is_forward else 2 - norm
    threads = default_thread_count() if floats >= FEWEST_SHARED_FLOATS else 1
    if name == "irfft":
        return lambda x, out: kernel(x, axes, attrs["n"], is_forward, scaling, out, threads)
    return lambda x, out: kernel(x, axes, is_forward, scaling, out, threads)
