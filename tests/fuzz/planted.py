"""Faults planted in the passes, to show that the random programs would find their like.

From `tests/`: `python -m fuzz.planted` prints the first seed that finds each.
"""

from __future__ import annotations

import dataclasses
import itertools
from typing import Any, NamedTuple
from unittest import mock

from fuzz import checks
from fuzz.families import case_of
from fuzz.verdicts import Run


class Bug(NamedTuple):
    target: str
    replacement: Any
    run: Run
    first_seed: int


FLATTENED = Run("reverse", "flattened", has_low_thresholds=True)
THREADED = Run("reverse", "numba", checks_memory=False, has_low_thresholds=True)
BUGS = {
    "a stored value is forwarded past a loop or a branch that overwrites it": Bug(
        "transforms.cleanup.simplify._Simplifier._forget",
        lambda *_: None,
        Run("program", "flattened"),
        5,
    ),
    "an array that is written later enters a region as a copy": Bug(
        "transforms.memory.references._Writes.after", lambda *_: False, Run("program"), 0
    ),
    "the adjoint of a write leaves the overwritten cotangent": Bug(
        "transforms.autodiff.sweep.Sweep.clear", lambda *_: None, Run("reverse"), 0
    ),
    "every writer of a repeated index gets a gradient": Bug(
        "transforms.autodiff.sweep.Sweep._last_writers", lambda *_: True, Run("reverse"), 16
    ),
    "a NaN on the unselected side of `where` reaches the gradient": Bug(
        "transforms.analysis.discards.Discards.needs_mask", lambda *_: False, Run("reverse"), 7
    ),
    "a write fuses with a read that it overlaps": Bug(
        "codegen.kernels.emitter.Emitter.overlaps", lambda *_: False, Run("program", "numba"), 14
    ),
    "loops fuse although their iterations depend on one another": Bug(
        "codegen.kernels.fusion._same_iteration", lambda *_: True, Run("program", "numba"), 10
    ),
    "an adjoint loop is merged although the order of its iterations matters": Bug(
        "transforms.optimise.loop_fusion._is_order_free",
        lambda loop, *_: not loop.operands,
        FLATTENED,
        5,
    ),
    "reads share a snapshot although a write comes between them": Bug(
        "transforms.autodiff.snapshots._MAY_WRITE", (), Run("reverse"), 61
    ),
    "a loop is cut into stages although they share memory that it changes": Bug(
        "transforms.optimise.stages.Iteration._observed", lambda _: set(), FLATTENED, 176
    ),
    "a read is taken from a copy although a store comes between them": Bug(
        "transforms.autodiff.stable_reads.may_follow", lambda *_: False, Run("reverse"), 4
    ),
    "iterations run in lanes although they depend on one another": Bug(
        "transforms.optimise.vectorise._Vectoriser._is_map", lambda *_: True, FLATTENED, 91
    ),
    "only the first thread's share of a sum is kept": Bug(
        "codegen.cpu.totals.combined", lambda op, total, *_: total, THREADED, 0
    ),
}


def finds(bug: Bug, seed: int) -> bool:
    """Whether this program gives a wrong result with the bug, and the right one without."""
    case = dataclasses.replace(case_of(seed), runs=(bug.run,))
    with mock.patch(f"ad_compiler.{bug.target}", bug.replacement):
        verdict = checks.judge(case)
    is_wrong = verdict.cause in ("value", "derivative", "written argument")
    return is_wrong and checks.judge(case).outcome == "clean"


if __name__ == "__main__":
    for name, bug in BUGS.items():
        print(next(seed for seed in itertools.count() if finds(bug, seed)), name, flush=True)
