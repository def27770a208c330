"""Forward mode: each active value gets a tangent, and each active reference a tangent reference."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence

from ad_compiler.ir.builder import twins
from ad_compiler.ir.flow import Aliases
from ad_compiler.ir.nodes import CUSTOM, Block, Node, Operand, Var, type_of
from ad_compiler.ir.types import Type
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory
from ad_compiler.primitives.core import MaskedTerm, Primitive, Term, zeros
from ad_compiler.primitives.masking import SaturatedTangent, is_present
from ad_compiler.transforms.analysis.activity import Activity, differentiable_positions
from ad_compiler.transforms.analysis.discards import (
    find_discards,
    has_pole,
    is_bounded,
    is_steep,
    mask_of,
)
from ad_compiler.transforms.autodiff.closure_conversion import Closed, refuse_shared_memory
from ad_compiler.transforms.autodiff.custom_rules import Rule
from ad_compiler.transforms.autodiff.pairing import Pairing
from ad_compiler.transforms.autodiff.usage import Motion, is_length, share_where_used


class _Tangents(Pairing):
    prefix = "t"

    def __init__(self, activity: Activity, is_nested: bool) -> None:
        super().__init__(activity)
        self.discards, self.is_nested = find_discards(activity), is_nested
        steep = (node.result for node in activity.body.walk() if is_steep(node))
        self.after_steep = activity.influenced(steep)  # their tangents may be infinite

    def is_paired(self, operand: Operand) -> bool:
        return operand in self.activity

    def stored_partner(self, node: Node, position: int) -> Operand:
        return self.partner(node.operands[position + 1])

    def stored_type(self, sequence: Operand, value: Type) -> Type:
        return value

    def primitive(self, node: Node, copy: Node) -> None:
        op, operands = node.op, node.operands
        if op in (memory.write, memory.accumulate):
            if operands[0] in self.activity and (
                op is memory.write or operands[1] in self.partners
            ):
                partners = [*map(self.partner, operands[:2]), *copy.operands[2:]]
                self.builder.add(op, partners, copy.attrs)
        elif not any(result in self.activity for result in node.results):
            return
        elif op is CUSTOM:
            self._through_rule(node, copy)
        elif op is memory.empty:
            self.pair(node.result, op.emit(self.builder, **copy.attrs))
        else:
            self.pair(node.result, self._tangent(node, copy))

    def _tangent(self, node: Node, copy: Node) -> Operand:
        op, builder = node.op, self.builder
        assert isinstance(op, Primitive)
        if op.linear or op in (memory.new, memory.read):
            return op.emit(
                builder, self.partner(node.operands[0]), *copy.operands[1:], **copy.attrs
            )
        result, *terms = (Term(builder, x) for x in (copy.result, *copy.operands))
        moving = [k for k in differentiable_positions(node) if node.operands[k] in self.partners]
        tangents = {k: Term(builder, self.partners[node.operands[k]]) for k in moving}
        total: Term | None
        if isinstance(op, ew.Elementwise):
            shares = [self._share(node, k, [result, *terms]) for k in moving]
            total = functools.reduce(ew.add, shares) if shares else None
        else:
            assert op.jvp is not None, f"{op} has no forward rule"
            ordered = list(map(tangents.get, range(len(terms))))
            total = op.jvp(ordered, result, *terms, **copy.attrs) if tangents else None
        return (total or result.constant(0)).broadcast_to(result.shape).operand

    def _share(self, node: Node, position: int, terms: Sequence[Term]) -> Term:
        def partial(t: Term) -> Term:
            return node.op.partials[position](t, *terms)

        operand, discards = node.operands[position], self.discards
        t = Term(self.builder, self.partners[operand])
        if is_steep(node):
            is_traced = self.is_nested or not is_length(node)
            return share_where_used(
                partial, t, Motion(self, discards).of(operand) if is_traced else None
            )
        if mask_of(node, position, self.activity) and operand in self.after_steep:
            t = ew.where(ew.bitwise_or(is_present(terms[2 - position]), ew.isfinite(t)), t, 0)
        is_saturated = node.result in discards.saturated and node.result in discards.absorbed
        if is_saturated and not is_bounded(node):
            return partial(SaturatedTangent(self.builder, t.operand))
        return partial(MaskedTerm(self.builder, t.operand) if has_pole(node) else t)

    def _through_rule(self, node: Node, copy: Node) -> None:
        tangents = Rule(self.builder, copy).tangents(list(map(self.partner, node.operands)))
        for position, tangent in zip(node.attrs["outputs"], tangents, strict=True):
            self.pair(node.results[position], tangent)


def forward_mode(closed: Closed, outputs: Sequence[int], is_nested: bool) -> Block:
    """(*parameters, *tangents of the inputs) -> (*results, *tangents of `outputs`)."""
    body, inputs = closed.body, closed.inputs
    outside: Callable[[Var], Hashable] = closed.outside
    activity = Activity(body, Aliases(body, outside), inputs, [body.results[k] for k in outputs])
    refuse_shared_memory(activity, list(map(closed.classes.get, body.params)), closed.origin)
    rewriter = _Tangents(activity, is_nested)
    builder, block = rewriter.builder, rewriter.builder.block
    block.params = twins(body.params, rewriter.mapping)
    for param in body.params:
        if param.type.is_reference and param in activity:
            blank = zeros(builder, type_of(rewriter.operand(param)))
            rewriter.pair(param, memory.new.emit(builder, blank))
    for var in inputs:
        tangent = Var(
            type_of(closed.mirrored(var, rewriter.operand, builder, rewriter.mapping)).as_value()
        )
        block.params.append(tangent)
        if var.type.is_value:
            rewriter.pair(var, tangent)
        elif var in activity:
            place = closed.mirrored(var, rewriter.partner, builder, rewriter.mapping)
            memory.accumulate.emit(builder, place, tangent)
    block.results = rewriter.splice(body)
    block.results += [rewriter.partner(body.results[k]) for k in outputs]
    return block
