"""The layer through which SciPy's own Python serves several array libraries."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad_compiler.library.numpy.registry import provides, take_complex
from ad_compiler.tracer.array import parsed


@provides("scipy._lib._array_api.array_namespace")
@parsed
def array_namespace(*arrays: Any) -> Any:
    return np


@provides("scipy._lib.array_api_extra.apply_where")
@parsed
def apply_where(
    cond: Any, args: Any, f1: Any, f2: Any = None, /, *, fill_value: Any = None, xp: Any = None
) -> Any:
    """Both sides are computed everywhere, which fuses, and keeps sizes independent of the data."""
    cond, *arrays = np.broadcast_arrays(cond, *(args if isinstance(args, tuple) else (args,)))
    shape, flat = cond.shape, [array.ravel() for array in arrays]
    if f2 is not None:
        return np.where(cond.ravel(), f1(*flat), f2(*flat)).reshape(shape)
    return np.where(cond, np.broadcast_to(f1(*flat), cond.size).reshape(shape), fill_value)


@provides("scipy._lib._util._lazywhere")
@parsed
def _lazywhere(cond: Any, arrays: Any, f: Any, fillvalue: Any = None, f2: Any = None) -> Any:
    """What `apply_where` was called before SciPy 1.16."""
    return apply_where(cond, tuple(arrays), f, f2, fill_value=fillvalue)


take_complex("scipy._lib._array_api.array_namespace scipy._lib.array_api_extra.apply_where")
