"""The ways in which a random program is compiled."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

from fuzz.verdicts import Run, switches

from ad_compiler.runtime import native
from ad_compiler.runtime.backends.python_backend import PythonProgram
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


def _flattened_program(body: Any, name: str) -> PythonProgram:
    return PythonProgram(flattened(body), name)


@contextlib.contextmanager
def compiling_as(run: Run) -> Iterator[mock.Mock]:
    """Gives a mock that is called whenever machine code is loaded."""
    loads = mock.Mock(wraps=native.load)
    changes = {
        "runtime.native.load": loads,
        "runtime.native.context._per_thread.context": native.Context(THREADS),
        **(LOW_THRESHOLDS if run.has_low_thresholds else {}),
    }
    if run.backend == "flattened":
        changes["runtime.compiled.PythonProgram"] = _flattened_program
    with contextlib.ExitStack() as stack:
        stack.enter_context(switches(run))
        for target, value in changes.items():
            stack.enter_context(mock.patch(f"ad_compiler.{target}", value))
        yield loads
