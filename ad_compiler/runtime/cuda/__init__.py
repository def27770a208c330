"""Running programs on an NVIDIA GPU, or on numba's simulator of one. See `docs/cuda.md`.

Nothing imports this package until a program asks for the GPU.
"""

from __future__ import annotations

import functools
import importlib.util
import os

from ad_compiler.runtime.cuda.device import Device, unavailable


def current_device(index: int = 0) -> Device:
    """The simulator if numba's own switch asks for it, and otherwise the GPU of that number."""
    return _opened(os.environ.get("NUMBA_ENABLE_CUDASIM", "0") not in ("", "0"), index)


@functools.cache
def _opened(is_simulated: bool, index: int) -> Device:
    if is_simulated:
        from ad_compiler.runtime.cuda.simulator import Simulator

        return Simulator()
    if importlib.util.find_spec("numba_cuda") is None:
        remedy = 'Run `pip install ".[cuda]"` in your clone of ad_compiler'
        raise unavailable("numba-cuda is not installed", remedy)
    from ad_compiler.runtime.cuda.hardware import Hardware

    return Hardware(index)
