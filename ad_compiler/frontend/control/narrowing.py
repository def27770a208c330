"""What a condition says about the tag of a `Choice`, so that `if x is not None` rules None out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ad_compiler.frontend.state.values import Choice
from ad_compiler.ir.nodes import Const
from ad_compiler.primitives import elementwise as ew
from ad_compiler.tracer.staging import Staged

# (tag, position, whether the tag is that position)
Findings = frozenset[tuple[Any, int, bool]]


class Narrowing:
    def __init__(self) -> None:
        self.known: Findings = frozenset()  # at the cursor
        self._merged: dict[tuple[Any, bool], Findings] = {}

    def implied(self, flag: Any, outcome: bool) -> Findings:
        operand = flag.operand if isinstance(flag, Staged) else flag
        node = getattr(operand, "node", None)
        if node is not None and node.op is ew.logical_not:
            return self.implied(node.operands[0], not outcome)
        if node is not None and node.op is ew.equal and isinstance(node.operands[1], Const):
            return frozenset([(node.operands[0], node.operands[1].value, outcome)])
        return self._merged.get((operand, outcome), frozenset()) if node else frozenset()

    def note_merge(self, merged: Any, flag: Staged, arms: Sequence[Any]) -> None:
        """`and` and `or`: if one arm gives a constant, the other outcome means the other arm."""
        for position, value in enumerate(arms):
            if isinstance(merged, Staged) and isinstance(value, bool):
                found = self.implied(flag, position == 1) | self.implied(
                    arms[1 - position], not value
                )
                self._merged[merged.operand, not value] = found

    def possible(self, choice: Choice) -> list[int]:
        tag, positions = choice.tag.operand, range(len(choice.options))
        certain = [k for k in positions if (tag, k, True) in self.known]
        return certain[:1] or [k for k in positions if (tag, k, False) not in self.known] or [0]
