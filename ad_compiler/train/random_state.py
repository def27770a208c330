"""The state of the random numbers, which a resumed run needs to draw the same dropout masks."""

from __future__ import annotations

from ad_compiler.runtime.objects.dtypes import int64
from ad_compiler.runtime.objects.random import stream
from ad_compiler.runtime.objects.tensor import Tensor


def get_rng_state() -> Tensor:
    """Where the default stream stands. Those of explicit `seed` arguments are not included."""
    return stream().counter.copy()


def set_rng_state(state: Tensor) -> None:
    if not isinstance(state, Tensor) or (state.shape, state.dtype) != ((), int64):
        raise ValueError("`state` must be a Tensor that get_rng_state gave")
    stream().counter[...] = state
