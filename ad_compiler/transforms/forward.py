"""Forward mode: each active value gets a tangent, and each active reference a tangent reference."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Sequence

from ad_compiler.ir.builder import Rewriter, twins
from ad_compiler.ir.flow import Aliases
from ad_compiler.ir.nodes import CUSTOM, PULLBACK, VJP, Block, Node, Operand, Var, type_of
from ad_compiler.ir.types import PULLBACK as PULLBACK_TYPE
from ad_compiler.ir.types import Type
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory
from ad_compiler.primitives.core import Primitive, Term, zeros
from ad_compiler.transforms.activity import Activity, differentiable_positions
from ad_compiler.transforms.closing import Closed, refuse_shared_memory
from ad_compiler.transforms.pairing import Pairing


class _Tangents(Pairing):
    prefix = "t"

    def is_paired(self, operand: Operand) -> bool:
        return operand in self.activity

    def stored_partner(self, node: Node, position: int) -> Operand:
        return self.partner(node.operands[position + 1])

    def stored_type(self, value: Type) -> Type:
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
            shares = [op.partials[k](t, result, *terms) for k, t in tangents.items()]  # type: ignore[misc]
            total = functools.reduce(operator.add, shares) if shares else None
        else:
            assert op.jvp is not None, f"{op} has no forward rule"
            ordered = list(map(tangents.get, range(len(terms))))
            total = op.jvp(ordered, result, *terms, **copy.attrs) if tangents else None
        return (total or result.constant(0)).broadcast_to(result.shape).operand

    def _through_rule(self, node: Node, copy: Node) -> None:
        """A custom rule is linear in the cotangents, so its transpose is the forward derivative."""
        outputs = [copy.results[k] for k in node.attrs["outputs"]]
        with self.builder.inside(Block([Var(each.type) for each in outputs])) as region:
            arguments = [*copy.operands, *copy.results, *region.params]
            region.results = Rewriter(self.builder).splice(copy.regions[1], arguments)
        results = [*(Var(type_of(x)) for x in region.results), Var(PULLBACK_TYPE)]
        attrs = {"outputs": tuple(range(len(region.results))), "name": "rule"}
        self.builder.add(
            VJP, [zeros(self.builder, x.type) for x in outputs], attrs, results, [region]
        )
        tangents = [Var(each.type) for each in outputs]
        self.builder.add(PULLBACK, [results[-1], *map(self.partner, node.operands)], {}, tangents)
        for position, tangent in zip(node.attrs["outputs"], tangents, strict=True):
            self.pair(node.results[position], tangent)


def forward_mode(closed: Closed, outputs: Sequence[int]) -> Block:
    """(*parameters, *tangents of the inputs) -> (*results, *tangents of `outputs`)."""
    body, inputs = closed.body, closed.inputs
    outside: Callable[[Var], Hashable] = closed.outside
    activity = Activity(body, Aliases(body, outside), inputs, [body.results[k] for k in outputs])
    refuse_shared_memory(closed, activity)
    rewriter = _Tangents(activity)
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
