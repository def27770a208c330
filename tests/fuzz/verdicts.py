"""A case, and what can become of it."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import traceback
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import ad_compiler as ad


class Run(NamedTuple):
    """One compilation of a program's `function`.

    The back end `flattened` prints the IR that native code is made from as NumPy source, which
    tests the passes before it without waiting for LLVM. `simulated` is the GPU target.
    """

    function: str
    backend: str = "python"
    is_optimised: bool = True
    checks_memory: bool = True  # which keeps loops from being vectorised
    has_low_thresholds: bool = False
    keeps_calls: bool = False

    @property
    def is_native(self) -> bool:
        return self.backend in ("numba", "simulated")


@dataclasses.dataclass(frozen=True)
class Case:
    """`sizes` holds n, m and the seed of the data for each call of one compiled function."""

    source: str
    sizes: tuple[tuple[Any, ...], ...]
    runs: tuple[Run, ...]
    family: str = "arrays"


@dataclasses.dataclass
class Calls:
    """How many of a case's calls were compared with the oracle. Others were refused or left out."""

    planned: int = 0
    compared: int = 0
    refused: int = 0


class Verdict(NamedTuple):
    """`outcome` is clean, unusable (nothing could be judged), refused or failed."""

    outcome: str
    cause: str = ""  # the same for failures that probably share a fault
    run: Run | None = None
    detail: str = ""
    ran_natively: bool = False  # results of machine code were compared
    calls: Calls | None = None
    seconds: float = 0  # of processor time, if a child process judged


class Mismatch(Exception):
    """The arguments are what differs, and how."""


class Refusal(Exception):
    """An error that the promise allows in place of a result, as it allows a `CompileError`."""


def switches(run: Run) -> contextlib.AbstractContextManager[Any]:
    values = {"BACKEND": "numba" if run.is_native else "python", "VERIFY": 1}
    values |= {"OPTIMIZE": int(run.is_optimised), "CHECK_MEMORY": int(run.checks_memory)}
    variables = {f"AD_COMPILER_{k}": str(v) for k, v in values.items()}
    if run.backend == "simulated":
        variables |= {"AD_COMPILER_DEVICE": "cuda", "NUMBA_ENABLE_CUDASIM": "1"}
    return mock.patch.dict(os.environ, variables)


def _failure(error: Exception) -> tuple[str, str]:
    if isinstance(error, Mismatch):
        return error.args
    place = traceback.extract_tb(error.__traceback__)[-1]
    where = place.name if "ad_compiler" + os.sep in place.filename else "generated code"
    return f"{type(error).__name__} in {where}", "".join(
        traceback.format_exception(error, limit=-4)
    )


def judged(case: Case, judge_run: Callable[[Run, Calls], None] | None) -> Verdict:
    """`judge_run` makes and counts the calls of one run, and raises at the first wrong one."""
    calls = Calls(planned=len(case.runs) * len(case.sizes))
    refusal, ran_natively = None, False
    for run in case.runs if judge_run else ():
        before = dataclasses.replace(calls)
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                judge_run(run, calls)
        except (ad.CompileError, Refusal) as error:
            calls.refused = before.refused + len(case.sizes) - (calls.compared - before.compared)
            summary = re.sub(r"\d+", "0", str(error).partition("\n")[0])[:70]
            refusal = refusal or Verdict("refused", summary, run, str(error), calls=calls)
        except Exception as error:
            cause, detail = _failure(error)
            return Verdict("failed", cause, run, detail, calls=calls)
        ran_natively |= run.is_native and calls.compared > before.compared
    if calls.compared and not refusal:
        return Verdict("clean", ran_natively=ran_natively, calls=calls)
    if calls.refused:
        return refusal or Verdict("refused", "the layout of its arguments", calls=calls)
    return Verdict("unusable", calls=calls)
