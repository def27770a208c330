"""The tag that a loop leaves a `Variant` with, found without carrying it.

In `total = 0.0; for ...: if ...: total += x[i]` a total that is NumPy's stays so. Counting the
iterations that make it so is a sum, which leaves them independent.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ad_compiler.frontend.state.variants import Variant, chosen
from ad_compiler.ir.nodes import IF, Block, Const, Node, Operand, Var
from ad_compiler.ir.types import FLOAT64, INT64, Type
from ad_compiler.primitives import elementwise as ew
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import Staged, current

# Only sums of floats become accumulators.
NONE, _ONE = Const(0, FLOAT64), Const(1, FLOAT64)


def _options(node: Node, tag: Any) -> list[Operand]:
    """What a branch or a `where` picks `tag` from."""
    position = node.results.index(tag)
    return [arm.results[position] for arm in node.regions] or node.operands[1:]


class Promotion:
    """How the tag of a variant with two cases moves to the stronger one in a loop's `body`."""

    def __init__(self, start: Variant, body: Block) -> None:
        self.param, self.body = start.tag.operand, body
        self.weak, self.strong = (Const(case.code, INT64) for case in start.cases)
        self.position = body.params.index(self.param) - 1  # type: ignore[arg-type]
        self.result = body.results[self.position]
        self._stays: Callable[[Operand], bool] = functools.cache(self._stays_strong)
        self._made: Callable[[Operand, Block], Operand] = functools.cache(self._made_strong)

    def is_for_good(self) -> bool:
        return self._stays(self.result)

    def _maker(self, tag: Operand) -> Node | None:
        is_inner = isinstance(tag, Var) and tag.serial > self.body.params[0].serial
        node = tag.node if isinstance(tag, Var) and is_inner else None
        return node if node is not None and node.op in (IF, ew.where) else None

    def _arms(self, node: Node) -> tuple[Operand, Operand, Operand] | None:
        """For a selection by a tag that stays strong: that tag, and the arm if it is and if not."""
        flag, then, otherwise = node.operands
        test = flag.node if isinstance(flag, Var) else None
        if test is None or test.op is not ew.equal or not self._stays(test.operands[0]):
            return None
        tag, code = test.operands
        if not (self._has_two_cases(tag) and code in (self.weak, self.strong)):
            return None
        return (tag, then, otherwise) if code == self.strong else (tag, otherwise, then)

    def _stays_strong(self, tag: Operand) -> bool:
        """Whether `tag` is strong in an iteration that starts so."""
        if (node := self._maker(tag)) is None:
            return tag in (self.param, self.strong)
        arms = node.op is ew.where and self._arms(node)
        return all(map(self._stays, arms[1:2] if arms else _options(node, tag)))

    def _has_two_cases(self, tag: Operand) -> bool:
        seen, pending = set(), [tag]
        while pending:
            if (each := pending.pop()) not in seen and (node := self._maker(each)):
                pending += _options(node, each)
            seen.add(each)
        return all(self._maker(x) or x in (self.param, self.weak, self.strong) for x in seen)

    def _made_strong(self, tag: Operand, block: Block) -> Operand:
        """One if `tag` is strong in an iteration that does not start so, and otherwise zero."""
        node = self._maker(tag)
        if tag is self.param:
            return NONE
        if node is not None and node.op is IF:
            made = Var(Type(FLOAT64), "promoted")
            for arm, option in zip(node.regions, _options(node, tag), strict=True):
                arm.results.append(self._made(option, arm))
            node.results.append(made)
            made.node = node
            return made
        with current().builder.inside(block):
            if node is None:
                return chosen(Staged(tag, Kind.SCALAR) == self.strong.value, _ONE, NONE)
            flag, *options = (arms := self._arms(node)) or node.operands
            test = Staged(self._made(flag, block), Kind.SCALAR) > 0 if arms else flag
            test = test if isinstance(test, Staged) else Staged(test, Kind.SCALAR)
            return chosen(test, *(self._made(option, block) for option in options))

    def count(self) -> Var:
        """Make the body carry the count too, and give a variable for its final value."""
        step = self._made(self.result, self.body)
        self.body.params.append(count := Var(Type(FLOAT64), "promotions"))
        with current().builder.inside(self.body):
            self.body.results.append(ew.add.emit(current().builder, count, step))
        return Var(count.type, count.name)

    def final(self, count: Operand, initial: Operand) -> Operand:
        return chosen(Staged(count, Kind.SCALAR) > 0, self.strong, initial)
