"""The ways in which a random program is compiled."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

from ad_compiler.runtime import native
from ad_compiler.runtime.python_backend import PythonProgram
from ad_compiler.transforms.pipeline import flattened

# With these, a program that plain Python runs in a moment takes the paths of a large one.
LOW_THRESHOLDS = {
    "codegen.cpu.outlining.LEAST_SHARED_WORK": 8,
    "codegen.cpu.shared_loops.LEAST_SHARED_WORK": 8,
    "codegen.cpu.shared_loops.FEWEST_BATCHES_PER_THREAD": 1,
    "codegen.cpu.shared_loops.FEWEST_PER_THREAD": 1,
    "codegen.cpu.shared_loops.STRIP": 2,
    "codegen.kernels.operations.LARGEST_LOOPED_PRODUCT": 16,
    "transforms.batching.FEWEST_TRIPS": 2,
    "transforms.batching.MOST_ROWS": 2,
    "transforms.batching.SHORTEST_SIDE": 1,
    "transforms.batching.SMALLEST_MATRIX": 2,
}
# On any machine. Three divide few lengths, and need two spare copies of a sum.
THREADS = 3


class Run(NamedTuple):
    """One compilation of a program's `function`, which `checks.py` defines.

    The back end `flattened` prints the IR that native code is made from as NumPy source, which
    tests the passes before it without waiting for LLVM.
    """

    function: str
    backend: str = "python"
    is_optimised: bool = True
    checks_memory: bool = True  # which keeps loops from being vectorised
    has_low_thresholds: bool = False


def _flattened_program(body: Any, name: str) -> PythonProgram:
    return PythonProgram(flattened(body), name)


@contextlib.contextmanager
def compiling_as(run: Run) -> Iterator[mock.Mock]:
    """Gives a mock that is called whenever machine code is loaded."""
    switches = {"BACKEND": "numba" if run.backend == "numba" else "python", "VERIFY": 1}
    switches |= {"OPTIMIZE": int(run.is_optimised), "CHECK_MEMORY": int(run.checks_memory)}
    loads = mock.Mock(wraps=native.load)
    changes = {
        "runtime.native.load": loads,
        "runtime.native.context._per_thread.context": native.Context(THREADS),
        **(LOW_THRESHOLDS if run.has_low_thresholds else {}),
    }
    if run.backend == "flattened":
        changes["runtime.compiled.PythonProgram"] = _flattened_program
    with contextlib.ExitStack() as stack:
        environment = {f"AD_COMPILER_{name}": str(value) for name, value in switches.items()}
        stack.enter_context(mock.patch.dict(os.environ, environment))
        for target, value in changes.items():
            stack.enter_context(mock.patch(f"ad_compiler.{target}", value))
        yield loads
