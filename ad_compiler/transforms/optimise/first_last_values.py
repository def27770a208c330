"""Frees a loop of carried values that matter only to its first or its last iteration.

A variable that is used after the loop that assigns it is such a value, and so is its cotangent.
Without them the iterations are independent.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from ad_compiler.ir import sizes
from ad_compiler.ir.builder import Rewriter
from ad_compiler.ir.effects import Effect
from ad_compiler.ir.flow import Aliases, effects_of
from ad_compiler.ir.nodes import (
    LOOP,
    RECUR,
    RECURSIVE,
    Block,
    Node,
    Operand,
    Var,
    as_operand,
    defined,
    free_variables,
    is_counted,
    mentioned,
    uses,
)
from ad_compiler.ir.sizes import Extent
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives.core import Role, role_of


def _ends(loop: Node) -> tuple[Extent, Extent]:
    """The index of the first iteration to run, and of the last."""
    start, stop, step = (loop.attrs[key] for key in ("start", "stop", "step"))
    end = start + (sizes.trip_count(start, stop, step) - 1) * step
    return (end, start) if loop.attrs["reverse"] else (start, end)


def _can_repeat(body: Block, changed: Collection[Any], aliases: Aliases) -> bool:
    """Whether an iteration gives the same after the loop, and only its stores would be seen."""
    return not any(
        node.op in (RECURSIVE, RECUR)
        or Effect.ORDERED in effects_of(node)
        or (role_of(node.op) is Role.LOAD and aliases.find(node.operands[0]) in changed)
        for node in body.walk()
    )


class _Ends(Rewriter):
    def __init__(self, body: Block) -> None:
        super().__init__()
        self.aliases = Aliases(body)
        self.ignored: set[Any] = set()  # memory that a repeated iteration must not change again

    def visit(self, node: Node) -> None:
        if role_of(node.op) is Role.STORE and self.aliases.find(node.operands[0]) in self.ignored:
            return
        if not (is_counted(node) and node.attrs["nonempty"] and node.operands and self._free(node)):
            self.copy(node)

    def _free(self, loop: Node) -> bool:
        (body,) = loop.regions
        index, *carried = body.params
        own, used = set(defined(body)), free_variables(Block([], body.nodes, body.results))
        is_fixed = [own.isdisjoint(mentioned(result)) for result in body.results]
        changed = self.aliases.stores(loop) & self.aliases.reachable(uses(loop))
        for param, fixed in zip(carried, is_fixed, strict=True):
            is_plain = param.type.is_value and own.isdisjoint(mentioned(param.type.shape))
            if not is_plain or (param in used and not (fixed and param.type.is_tiny)):
                return False
        if not (all(is_fixed) or _can_repeat(body, changed, self.aliases)):
            return False
        first, last = (self.operand(as_operand(end)) for end in _ends(loop))
        attrs = self.attrs(loop)
        with self.builder.inside(Block([twin := Var(index.type, index.name)])) as block:
            self._iteration(loop, twin, first, is_fixed)
        self.builder.add(LOOP, [], attrs, [], [block])
        if all(is_fixed):
            self.bind(loop.results, self.operands(body.results))
            return True
        outer, self.ignored = self.ignored, self.ignored | changed
        self.bind(loop.results, self._iteration(loop, last, first, is_fixed))
        self.ignored = outer
        return True

    def _iteration(
        self, loop: Node, index: Operand, first: Operand, is_fixed: Sequence[bool]
    ) -> list[Operand]:
        (body,), arguments = loop.regions, [index]
        is_first = ew.equal.emit(self.builder, index, first)
        for initial, later, fixed in zip(loop.operands, body.results, is_fixed, strict=True):
            choices = self.operands([initial, later if fixed else initial])
            arguments.append(ew.where.emit(self.builder, is_first, *choices))
        return self.splice(body, arguments)


def free_ends(body: Block) -> Block:
    return _Ends(body).region(body)
