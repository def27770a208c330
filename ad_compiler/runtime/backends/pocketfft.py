"""Calls SciPy's Fourier kernels without their Python wrappers.

Those cost twice as much as a transform of 1,024 points, and cannot write to a given array.
"""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

from ad_compiler.primitives.complexes import as_complex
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
FEWEST_SHARED_POINTS = 1 << 16


@functools.cache
def _module() -> Any:
    for home in _HOMES:
        if importlib.util.find_spec(home.rpartition(".")[0]) and importlib.util.find_spec(home):
            return importlib.import_module(home)
    return None


def direct_call(name: str, arrays: Sequence[Any], attrs: Any) -> Callable[[], Any] | None:
    """For a host routine's operand and result, if it is one of these."""
    name = name.removesuffix("_on_pairs")
    if name not in _KERNELS or not arrays[0].size or _module() is None:
        return None
    x, out = as_complex(arrays, attrs["pairs"])
    is_forward, norm = name[0] != "i", _NORMS.index(attrs["norm"])
    return functools.partial(
        getattr(_module(), _KERNELS[name]),
        x,
        attrs.get("axes") or (attrs["axis"],),
        *[attrs.get("n")] * (name == "irfft"),
        is_forward,
        norm if is_forward else 2 - norm,
        out,
        default_thread_count() if x.size >= FEWEST_SHARED_POINTS else 1,
    )
