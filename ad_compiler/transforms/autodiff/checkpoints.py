"""Running a checkpoint's region again in the adjoint, without changing what the first run left.

The repeat writes to copies of the arrays from outside, and only counts what it would append to a
list. It shares their shadows with the first run.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from ad_compiler.ir.builder import Builder, Rewriter
from ad_compiler.ir.effects import Effect
from ad_compiler.ir.flow import effects_of, is_memory, open_recursions
from ad_compiler.ir.nodes import Block, Const, Node, Operand, Var, uses
from ad_compiler.ir.types import INT64
from ad_compiler.primitives import callouts, memory
from ad_compiler.primitives.core import Primitive, is_view, root_of
from ad_compiler.transforms.analysis.activity import Activity
from ad_compiler.transforms.analysis.apartness import Apartness

# Emits a primitive just before the checkpoint, in the first run.
Before = Callable[[Primitive, Operand], Var]


class Checkpoints:
    """For one differentiated block."""

    def __init__(
        self, activity: Activity, shadows: dict[Any, Operand], apartness: Apartness
    ) -> None:
        self.activity, self.shadows, self.apartness = activity, shadows, apartness
        self.shadow_keys = set(map(activity.key, shadows.values()))

    def _outside(self, node: Node) -> list[Var]:
        used = filter(is_memory, uses(node))
        return [var for var in used if self.activity.key(var) not in self.shadow_keys]

    def _is_plain_list(self, sequence: Var, node: Node) -> bool:
        """Whether it holds only values, keeps its name, and needs no shadow for a new record."""
        key, accesses = self.activity.key, (memory.append, memory.get, memory.length)
        for inner in node.walk():
            passed = [*inner.operands, *(x for region in inner.regions for x in region.results)]
            for var in (x for x in passed if is_memory(x) and key(x) == key(sequence)):
                if var is not sequence or inner.op not in accesses:
                    return False
                if not all(field.is_value for field in inner.attrs.get("layout", ())):
                    return False
                if inner.op is memory.append and sequence in self.shadows:
                    return False
        return True

    def can_repeat(self, node: Node) -> bool:
        roots = dict.fromkeys(map(root_of, self._outside(node)))
        arrays = [var for var in roots if var.type.is_reference]
        return (
            all(x.type.is_value or x.type.is_reference for x in node.results)
            and all(self._is_plain_list(var, node) for var in roots if not var.type.is_reference)
            and all(self.apartness.holds(a, b) for a, b in itertools.combinations(arrays, 2))
            and not open_recursions(node.regions[0])
            and not any(inner.op is callouts.fetch for inner in node.walk())
        )

    def repeat(
        self, builder: Builder, node: Node, primal: Block, adjoint: Block, before: Before
    ) -> None:
        """Emit `primal`, which stands for the region of `node`, and then its adjoint."""
        rewriter = _Repeat(builder, before)
        for var in self._outside(node):
            rewriter.isolate(var)
        results = dict(zip(node.results, rewriter.splice(primal), strict=True))
        # An array that the region made has a new shadow, which takes over from the first one.
        for shadow in (self.shadows[var] for var in node.results if var in self.shadows):
            content = memory.read.emit(builder, shadow)
            memory.write.emit(builder, shadow, Const(0, content.type.dtype))
            memory.accumulate.emit(builder, results[shadow], content)  # type: ignore[index]
        rewriter.splice(adjoint)


class _Repeat(Rewriter):
    def __init__(self, builder: Builder, before: Before) -> None:
        super().__init__(builder)
        self.before = before
        self.lengths: dict[Any, Var] = {}

    def isolate(self, var: Any) -> Operand:
        builder = self.builder
        if not var.type.is_reference:
            self.lengths[var] = memory.new.emit(builder, self.before(memory.length, var))
        elif var not in self.mapping:
            if is_view(var):
                twin = var.node.op.emit(
                    builder, self.isolate(var.node.operands[0]), **var.node.attrs
                )
            else:
                twin = memory.new.emit(builder, self.before(memory.read, var))
            self.mapping[var], twin.name = twin, var.name
        return self.operand(var)

    def visit(self, node: Node) -> None:
        length = self.lengths.get(node.operands[0]) if node.operands else None
        if length and node.op is memory.append:
            memory.accumulate.emit(self.builder, length, Const(1, INT64))
        elif length and node.op is memory.length:
            self.mapping[node.result] = memory.read.emit(self.builder, length)
        elif node.results or Effect.ORDERED not in effects_of(node):  # it prints only once
            self.copy(node)
