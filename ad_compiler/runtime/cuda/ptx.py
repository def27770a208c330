"""A kernel's text to PTX, through numba.cuda and the disk cache. No GPU is needed for this."""

from __future__ import annotations

import functools
import importlib.metadata
from pathlib import Path
from unittest import mock

import numpy as np

from ad_compiler.runtime.native import cache

Capability = tuple[int, int]


def compiled(text: str, capability: Capability) -> str:
    from numba import cuda

    from ad_compiler.runtime.cuda.intrinsics import WORDS, types

    exec(compile(f"def kernel{text}", "<ad_compiler kernel>", "exec"), names := dict(WORDS))
    kernel = names["kernel"]
    signature = (types.int64,) * kernel.__code__.co_argcount
    # numba-cuda 0.30 registers a function that NumPy 2.5 has removed.
    with mock.patch.object(np, "row_stack", getattr(np, "row_stack", np.vstack), create=True):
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
def _toolchain() -> tuple[str, str]:
    words = Path(__file__).with_name("intrinsics.py").read_text(encoding="utf-8")
    return importlib.metadata.version("numba-cuda"), words
