"""A kernel's text to PTX, through numba.cuda and the disk cache. No GPU is needed for this."""

from __future__ import annotations

import concurrent.futures
import contextlib
import functools
import importlib.metadata
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from ad_compiler.codegen.cuda.library import is_product
from ad_compiler.runtime.native import cache

Capability = tuple[int, int]
# A process takes as long to start as a few kernels take to compile.
KERNELS_PER_PROCESS, MOST_PROCESSES = 6, 16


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


def _in_a_process(texts: Sequence[str], capability: Capability) -> list[str]:
    """One that fails leaves its kernels to this process, which then has the error to show."""
    command = [sys.executable, "-m", __name__]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    request = json.dumps([texts, capability])
    with contextlib.suppress(OSError, ValueError):
        done = subprocess.run(
            command, input=request, env=environment, capture_output=True, text=True
        )
        return json.loads(done.stdout)
    return []


def _side_by_side(texts: Sequence[str], capability: Capability) -> dict[str, str]:
    """numba compiles one function at a time, so other processes take a share each."""
    count = max(min(os.cpu_count() or 1, len(texts) // KERNELS_PER_PROCESS, MOST_PROCESSES), 1)
    own, *shares = (sorted(texts, key=len)[k::count] for k in range(count))
    with concurrent.futures.ThreadPoolExecutor(count) as pool:
        others = [pool.submit(_in_a_process, share, capability) for share in shares]
        found = {text: compiled(text, capability) for text in own}
        for share, other in zip(shares, others, strict=True):
            found.update(zip(share, other.result(), strict=False))
    return {text: found.get(text) or compiled(text, capability) for text in texts}


def cached(texts: Sequence[str], capability: Capability, driver: int) -> tuple[list[bytes], int]:
    """The PTX of each, and how many were not on disk. `driver` is a version."""
    keys = {text: cache.key_of(repr((_toolchain(), capability, driver, text))) for text in texts}
    images = {text: entry.images[0] for text, key in keys.items() if (entry := cache.read(key))}
    made = _side_by_side([text for text in keys if text not in images], capability)
    for text, code in made.items():
        images[text] = code.encode()
        cache.write(keys[text], cache.ObjectCode((images[text],), (), ()))
    return [images[text] for text in texts], len(made)


@functools.cache
def _toolchain() -> tuple[Any, ...]:
    from cuda.bindings import nvrtc

    own = (Path(__file__).with_name(name) for name in ("intrinsics.py", "ptx.py"))
    versions = importlib.metadata.version("numba-cuda"), nvrtc.nvrtcVersion()[1:]
    return *versions, *(path.read_text("utf-8") for path in own)


if __name__ == "__main__":
    wanted, (major, minor) = json.load(sys.stdin)
    json.dump([compiled(text, (major, minor)) for text in wanted], sys.stdout)
