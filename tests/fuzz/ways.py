"""The ways in which a random program is compiled."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator
from unittest import mock

from codegen.flattening import optimised_program
from fuzz.verdicts import Run, switches

from ad_compiler.runtime import native
from ad_compiler.transforms import tuning

# With these, a program that plain Python runs in a moment takes the paths of a large one.
LOW_THRESHOLDS = {
    "codegen.cpu.outlining.LEAST_SHARED_WORK": 8,
    "codegen.cpu.shared_loops.LEAST_SHARED_WORK": 8,
    "codegen.cpu.shared_loops.FEWEST_BATCHES_PER_THREAD": 1,
    "codegen.cpu.shared_loops.FEWEST_PER_THREAD": 1,
    "codegen.cpu.shared_loops.STRIP": 2,
    "codegen.kernels.emitter.FEWEST_EXPANDED": 2,
    "codegen.kernels.scalars.FEWEST_VECTOR_POWERS": 2,
    "codegen.kernels.operations.LARGEST_LOOPED_PRODUCT": 16,
    "codegen.cpu.drivers.FEWEST_LAUNCHES": 3,
    "codegen.cpu.drivers.MOST_INLINE_NESTS": 12,
    "codegen.cpu.wavefronts.BAND": 2,
    "transforms.optimise.early_updates.SMALLEST_EARLY_UPDATES": 1,
    "transforms.tuning.SHORTEST_CHAIN": 1,
    "transforms.tuning.SHORTEST_WAVE_ROW": 1,
    "transforms.optimise.merge_products.FEWEST_TRIPS": 2,
    "transforms.pipeline.CPU": tuning.CPU._replace(most_rows=2),
    "transforms.pipeline.GPU": tuning.GPU._replace(most_rows=3),
    "runtime.cuda.run.GUESSED_ROOM": 8,
    "runtime.cuda.planning.SMALLEST_ARENA": 0,
    "runtime.cuda.planning.SMALLEST_PLANNED": 1,
    "codegen.cuda.updates.FEWEST_UPDATES": 1,
    "transforms.gpu.recomputation.SMALLEST_REMADE": 2,
    "transforms.optimise.merge_products.SHORTEST_SIDE": 1,
    "transforms.optimise.merge_products.SMALLEST_MATRIX": 2,
    "transforms.optimise.rematerialise.SMALLEST_REMADE": 2,
    "transforms.optimise.vectorise.FEWEST_LANES": 2,
    "transforms.optimise.vectorise.LANES": 3,
    "transforms.optimise.vectorise.SCALAR_LANES": 4,
    "transforms.optimise.batching.MOST_UNROLLED_TERMS": 3,
    "transforms.optimise.batching.SMALLEST_BATCHED_PRODUCT": 10,
}
# Apart from the others, since a call that stays hides its loops from the passes around it.
CALL_THRESHOLDS = {
    "transforms.calls.outline.SMALLEST_HELPER": 1,
    "transforms.calls.policy.LEAST_SAVING": 0,
    "transforms.calls.policy.LEAST_SAVING_BY_LOOPS": 0,
    "transforms.calls.policy.SMALLEST_IN_A_LOOP": 0,
    "transforms.calls.policy.SMALLEST_PROGRAM": 0,
}
# On any machine. Three divide few lengths, and need two spare copies of a sum.
THREADS = 3


@contextlib.contextmanager
def compiling_as(run: Run) -> Iterator[mock.Mock]:
    """Gives a mock that is called whenever machine code is loaded."""
    loads = mock.Mock(wraps=native.load)
    changes = {
        "runtime.native.load": loads,
        "transforms.calls.outline._functions": collections.OrderedDict(),  # no planted bug stays
        "runtime.native.context._per_thread.context": native.Context(THREADS),
        **(LOW_THRESHOLDS if run.has_low_thresholds else {}),
        **(CALL_THRESHOLDS if run.keeps_calls else {}),
    }
    if run.backend == "flattened":
        changes["runtime.jit.compiled.PythonProgram"] = optimised_program
    if run.backend == "simulated":
        import numba.cuda  # noqa: F401  # before the switch, or its other users get the simulator
    with contextlib.ExitStack() as stack:
        stack.enter_context(switches(run))
        for target, value in changes.items():
            stack.enter_context(mock.patch(f"ad_compiler.{target}", value))
        yield loads
