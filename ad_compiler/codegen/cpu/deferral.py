"""Lets a loop vectorise although it checks floats, as `math.sqrt` and Python's `/` do.

Such a check guards no memory, so the loop may run on with inf or NaN. It notes the earliest
failure, and reports that at its end.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ad_compiler.codegen.kernels.nests import Compute, Step, parts, steps
from ad_compiler.codegen.kernels.scalars import Lines
from ad_compiler.codegen.kernels.steps import Check, Display, Let, Loop
from ad_compiler.ir.nodes import Var
from ad_compiler.ir.types import BOOL, is_floating

# A failure is noted as its status plus this times the number of its iteration.
_STATUSES = 1 << 20
_NONE = 1 << 62


class Deferral(NamedTuple):
    """The `checks` that wait, and the variables that hold what they have found."""

    checks: frozenset[Step]
    earliest: str
    status: str  # in this iteration
    tick: str

    @classmethod
    def begun(cls, lines: Lines, checks: frozenset[Step]) -> Deferral:
        own = cls(checks, *map(lines.fresh, ("earliest", "failure", "tick")))
        lines.add(f"{own.earliest} = {_NONE}")
        lines.add(f"{own.tick} = 0")
        return own

    def note(self, lines: Lines, holds: str, status: int) -> None:
        own = self.status
        lines.add(f"{own} = select(({own} != 0) | {holds}, {own}, {status})")

    def report(self, lines: Lines) -> None:
        """Return from the function if a check has failed."""
        with lines.under(f"if {self.earliest} != {_NONE}:"):
            lines.add(f"return {self.earliest} & {_STATUSES - 1}")

    def end_iteration(self, lines: Lines) -> None:
        found = f"select({self.status} == 0, {_NONE}, {self.tick} + {self.status})"
        lines.add(f"{self.earliest} = minimum({self.earliest}, {found})")
        lines.add(f"{self.tick} = {self.tick} + {_STATUSES}")


def deferrable_checks(loop: Loop) -> frozenset[Step]:
    """None of them, if the loop might be left early all the same."""
    inner = list(steps(loop.body))
    values = {step.target: step.value for step in inner if isinstance(step, Let)}
    own = {result for step in (loop, *inner) for result in step.results}

    def is_about_floats(flag: Any) -> bool:
        flag = values.get(flag, flag) if isinstance(flag, Var) else flag
        if not isinstance(flag, Compute) or flag.source != BOOL:
            return isinstance(flag, Compute) and is_floating(flag.source)
        return all(is_about_floats(x) for x in flag.operands if x in own or type(x) is Compute)

    checks = [step for step in inner if isinstance(step, Check) and step.flag in own]
    computed = (part for part in parts(loop.blocks) if isinstance(part, Compute))
    is_safe = (
        not any(is_floating(part.source) and part.dtype.kind in "iu" for part in computed)
        and not any(isinstance(step, Display) for step in inner)
        and all(is_about_floats(check.flag) and not check.shown for check in checks)
    )
    return frozenset(checks if is_safe else ())
