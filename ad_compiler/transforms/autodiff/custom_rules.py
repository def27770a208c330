"""Using a custom rule, which was written for one cotangent in reverse mode, in any other way.

A rule stands for a linear map, but its code need not be linear: an iterative solver does nothing
for a cotangent of zero. Such code is not differentiated by its cotangent. It is applied to each
unit vector instead.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ad_compiler.ir import sizes
from ad_compiler.ir.builder import Builder, Rewriter
from ad_compiler.ir.flow import Aliases
from ad_compiler.ir.nodes import (
    LOOP,
    PULLBACK,
    RECURSIVE,
    VJP,
    Block,
    Const,
    Node,
    Operand,
    Var,
    type_of,
    uses,
)
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.sizes import Extent
from ad_compiler.ir.types import BOOL, INDEX, is_differentiable
from ad_compiler.ir.types import PULLBACK as PULLBACK_TYPE
from ad_compiler.primitives import complexes, matrices, memory, reductions, routines, views
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives.core import Role, Term, role_of, zeros
from ad_compiler.primitives.masking import is_present, scaled
from ad_compiler.transforms.analysis.activity import Activity

_SUMS = (ew.add, ew.subtract, ew.negative, ew.where, views.concatenate, views.stack)
_SUMS += (complexes.conj, complexes.complex_of)  # type: ignore[assignment]
# By primitive: the operands that it is linear in, one at a time.
_LINEAR_IN: dict[Any, tuple[int, ...]] = {
    **dict.fromkeys((ew.multiply, ew.times, scaled, reductions.matmul), (0, 1)),
    **dict.fromkeys((ew.divide, ew.over, reductions.sum, is_present), (0,)),
    **dict.fromkeys((matrices.solve, matrices.solve_triangular, routines.recurrence), (1,)),
}
_MASKED = {ew.multiply: ew.times, ew.divide: ew.over}
_COMPARISONS = (ew.equal, ew.not_equal, ew.less, ew.less_equal, ew.greater, ew.greater_equal)
_TOLERANCE = 1e-6  # a comparison with so small a number asks whether there is a cotangent


def _tests_for_zero(node: Node) -> bool:
    if node.op in _COMPARISONS:
        return any(isinstance(x, Const) and abs(x.value) <= _TOLERANCE for x in node.operands)
    return node.op is ew.cast and node.result.type.dtype == BOOL


class Rule:
    """The rule of a `custom` node, where `builder` can see that node's operands and results."""

    def __init__(self, builder: Builder, node: Node) -> None:
        self.builder, self.block = builder, node.regions[1]
        self.arguments = [*node.operands, *node.results]
        self.outputs = [node.results[k] for k in node.attrs["outputs"]]
        seeds = self.block.params[len(self.arguments) :]
        self.activity = Activity(self.block, Aliases(self.block, lambda _: None), seeds, ())

    def varied(self, node: Node) -> list[int]:
        """The operands that depend on the cotangents."""
        keys = map(self.activity.key, node.operands)
        return [k for k, key in enumerate(keys) if key in self.activity.varied]

    def _is_linear(self, node: Node) -> bool:
        if not (varied := self.varied(node)) or role_of(node.op) is not Role.PURE:
            return True
        if node.op is ew.cast:
            return is_differentiable(node.result.type.dtype) or not is_differentiable(
                type_of(node.operands[0]).dtype
            )
        positions = (0,) if node.op.linear else _LINEAR_IN.get(node.op, ())
        return node.op in _SUMS or (len(varied) == 1 and varied[0] in positions)

    @functools.cached_property
    def is_linear(self) -> bool:
        return all(map(self._is_linear, self.block.walk()))

    def _iterates(self) -> bool:
        """Whether it repeats something for as long as the cotangents need."""
        return not self.is_linear and any(
            self.activity.key(var) in self.activity.varied
            for node in self.block.walk()
            if node.op is RECURSIVE or (node.op is LOOP and node.attrs["guarded"])
            for var in uses(node)
        )

    def _skips_zeros(self) -> bool:
        """Whether it takes a shortcut for a cotangent of zero, which has a derivative even so."""
        return any(self.varied(node) and _tests_for_zero(node) for node in self.block.walk())

    def _applied(self, seeds: Sequence[Operand], masked: bool = False) -> list[Term]:
        rewriter = _Masking(self) if masked else Rewriter(self.builder)
        shares = rewriter.splice(self.block, [*self.arguments, *seeds])
        return [Term(self.builder, share) for share in shares]

    @contextmanager
    def _each_unit(self, output: Var) -> Iterator[tuple[Any, list[Term]]]:
        """In a loop over the elements of an output: its item, and the rule at its unit vector."""
        if output.type.is_complex:
            raise CompileError(
                "a custom gradient of a complex result is not linear in its cotangent, so it "
                "serves only for a first derivative in reverse mode",
                "Return the real and the imaginary part.",
                self.builder.origin,
            )
        builder, size, index = self.builder, sizes.product(output.type.shape), Var(INDEX)
        with builder.inside(Block([index])) as body:
            positions = Term(builder, memory.arange.emit(builder, length=size))
            unit = positions.equals(Term(builder, index)).astype(output.type.dtype)
            seeds = [
                unit.reshape(x.type.shape).operand if x is output else zeros(builder, x.type)
                for x in self.outputs
            ]
            position: Extent = sizes.of(index)
            yield (views.At(position),), self._applied(seeds, masked=True)
        builder.loop(body, [], stop=size)

    def gradients(self, seeds: Sequence[Operand], masked: bool, is_nested: bool) -> list[Term]:
        if not (is_nested and (self._iterates() or self._skips_zeros())):
            return self._applied(seeds, masked)
        given = [Term(self.builder, seed) for seed in seeds]
        totals = list(map(memory.new, self._applied([ew.stop_gradient(d).operand for d in given])))
        for output, d in zip(self.outputs, given, strict=True):
            # Zero, but with the derivatives of the cotangent.
            changes = (d - ew.stop_gradient(d)).reshape((sizes.product(d.shape),))
            with self._each_unit(output) as (items, shares):
                change = views.index(changes, items=items)
                for total, share in zip(totals, shares, strict=True):
                    memory.accumulate(total, ew.times(change.astype(share.dtype), share))
        return list(map(memory.read, totals))

    def tangents(self, given: Sequence[Operand]) -> Sequence[Operand]:
        """Of the outputs, from those of the operands."""
        if self.is_linear:
            return self._transposed(given)
        found = []
        for output in self.outputs:
            dtype, shape, _ = output.type
            flat = zeros(self.builder, output.type.with_shape((sizes.product(shape),)))
            tangent = memory.new(Term(self.builder, flat))
            with self._each_unit(output) as (items, shares):
                pairs = zip(given, shares, strict=True)
                terms = (ew.times(complexes.conjugate(Term(self.builder, t)), x) for t, x in pairs)
                total = functools.reduce(
                    operator.add, (x.sum(range(x.rank)).astype(dtype) for x in terms)
                )
                memory.write(views.index(tangent, items=items), total)
            found.append(memory.read(tangent).reshape(shape).operand)
        return found

    def _transposed(self, given: Sequence[Operand]) -> list[Var]:
        builder = self.builder
        with builder.inside(Block([Var(each.type) for each in self.outputs])) as region:
            region.results = [share.operand for share in self._applied(region.params)]
        results = [*(Var(type_of(x)) for x in region.results), Var(PULLBACK_TYPE)]
        attrs = {"outputs": tuple(range(len(given))), "name": "rule", "selective": True}
        builder.add(VJP, [zeros(builder, x.type) for x in self.outputs], attrs, results, [region])
        tangents = [Var(each.type) for each in self.outputs]
        builder.add(PULLBACK, [results[-1], *given], {}, tangents)
        return tangents


class _Masking(Rewriter):
    """Makes the zeros of a rule's cotangents win over inf and NaN."""

    def __init__(self, rule: Rule) -> None:
        super().__init__(rule.builder)
        self.rule = rule

    def visit(self, node: Node) -> None:
        copy, varied = self.copy(node), self.rule.varied(node)
        if len(varied) != 1 or varied[0] not in _LINEAR_IN.get(node.op, ()):
            return
        if node.op in _MASKED:
            copy.op, copy.operands = _MASKED[node.op], copy.operands[:: 1 - 2 * varied[0]]
        elif node.op is reductions.matmul:
            copy.attrs["masked"] = varied[0]
