"""Lets calls that differ only in some numbers share one function, which takes those as arguments.

Such are the blocks of a network that each have their own rate of dropout.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from ad_compiler.ir.fingerprint import Describer
from ad_compiler.ir.nodes import CALL, Const, Node
from ad_compiler.ir.types import is_differentiable
from ad_compiler.primitives import elementwise as ew

Slot = tuple[Node, int]  # the position of an operand

# No rule of these needs to know the value of an operand, as that of a power does.
_TAKE_ANY_NUMBER = {CALL, ew.add, ew.subtract, ew.multiply, ew.divide, ew.maximum, ew.minimum}
_TAKE_ANY_NUMBER |= {ew.less, ew.less_equal, ew.greater, ew.greater_equal}


class Skeleton(Describer):
    """Describes a block without the numbers that could be arguments, and notes those."""

    def __init__(self, other: Callable[[Any], Hashable]) -> None:
        super().__init__(other)
        self.constants: dict[Slot, Const] = {}

    def operands(self, node: Node) -> Hashable:
        shown: list[Any] = list(node.operands)
        for k, x in enumerate(shown) if node.op in _TAKE_ANY_NUMBER else ():
            if type(x) is Const and is_differentiable(x.type.dtype):
                self.constants[node, k], shown[k] = x, x.type.dtype
        return self(shown)


@dataclass
class Variants:
    """The numbers that the calls of one skeleton have had so far."""

    most_literal: int  # so many variants keep all their numbers
    literal: list[list[Const]] = field(default_factory=list)
    varying: set[int] = field(default_factory=set)

    def arguments(self, found: dict[Slot, Const]) -> list[int]:
        """The positions of those that this call passes, which include all that it passes on."""
        constants = list(found.values())
        self.varying.update(k for k, (node, _) in enumerate(found) if _is_passed_on(node))
        if constants not in self.literal and len(self.literal) < self.most_literal:
            self.literal.append(constants)
        if constants not in self.literal:
            self.varying.update(k for k, x in enumerate(constants) if x != self.literal[0][k])
        return sorted(self.varying)


def _is_passed_on(node: Node) -> bool:
    return node.op is CALL and not node.attrs["function"].is_composite
