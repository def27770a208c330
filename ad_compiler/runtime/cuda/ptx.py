"""A kernel's text to PTX, through numba.cuda and the disk cache. No GPU is needed for this."""

from __future__ import annotations

import functools
import importlib.metadata
from pathlib import Path
from unittest import mock

import numpy as np

from ad_compiler.codegen.cuda.library import is_product
from ad_compiler.runtime.native import cache

Capability = tuple[int, int]


def compiled(text: str, capability: Capability) -> str:
    from numba import cuda
    from numba.cuda.cudadrv import nvvm

    from ad_compiler.runtime.cuda.intrinsics import WORDS, types

    exec(compile(f"def kernel{text}", "<ad_compiler kernel>", "exec"), names := dict(WORDS))
    kernel = names["kernel"]
    signature = (types.int64,) * kernel.__code__.co_argcount
    # A fused multiply and add makes `a * a - a * a` a rounding error of either sign, not zero.
    # numba-cuda has no option for that. Matrix products may fuse, as they do in any BLAS.
    as_written = functools.partial(nvvm.compile_ir, fma=is_product(text))
    with (
        mock.patch.object(nvvm, "compile_ir", as_written),
        # numba-cuda 0.30 registers a function that NumPy 2.5 has removed.
        mock.patch.object(np, "row_stack", getattr(np, "row_stack", np.vstack), create=True),
    ):
        return cuda.compile_ptx(kernel, signature, cc=capability)[0]


def cached(text: str, capability: Capability, driver_version: int) -> tuple[bytes, bool]:
    """The PTX, and whether it was on disk."""
    key = cache.key_of(repr((_toolchain(), capability, driver_version, text)))
    if entry := cache.read(key):
        return entry.images[0], True
    image = compiled(text, capability).encode()
    cache.write(key, cache.ObjectCode((image,), (), ()))
    return image, False


@functools.cache
def _toolchain() -> tuple[str, ...]:
    own = (Path(__file__).with_name(name) for name in ("intrinsics.py", "ptx.py"))
    return importlib.metadata.version("numba-cuda"), *(path.read_text("utf-8") for path in own)
