"""Gives some variables a partner that follows them through branches, loops and sequences.

Forward mode pairs each active variable with its tangent. Reverse mode pairs memory with a shadow.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ad_compiler.ir.builder import Rewriter, twins
from ad_compiler.ir.nodes import (
    CHECKPOINT,
    IF,
    LOOP,
    OPTIONAL,
    RECUR,
    RECURSIVE,
    Block,
    Node,
    Operand,
    Var,
    type_of,
)
from ad_compiler.ir.types import Type
from ad_compiler.primitives import memory
from ad_compiler.primitives.core import Role, role_of, zeros
from ad_compiler.transforms.analysis.activity import Activity


def derived_name(var: Any, prefix: str) -> str:
    name = getattr(var, "name", "")
    return "" if name[:1] in OPTIONAL else f"{prefix}_{name}"


class Pairing(Rewriter):
    prefix: str

    def __init__(self, activity: Activity) -> None:
        super().__init__()
        self.activity = activity
        self.partners: dict[Any, Operand] = {}  # by the variable before rewriting
        self._recursions: dict[Any, Node] = {}

    def is_paired(self, operand: Operand) -> bool:
        raise NotImplementedError

    def primitive(self, node: Node, copy: Node) -> None:
        """Emit what goes with a node that is not about memory or control."""

    def stored_partner(self, node: Node, position: int) -> Operand:
        """What an `append` keeps beside an active value."""
        raise NotImplementedError

    def stored_type(self, sequence: Any, value: Type) -> Type:
        raise NotImplementedError

    def partner_type(self, value: Type) -> Type:
        return value

    def pair(self, var: Var, partner: Operand) -> None:
        if isinstance(partner, Var) and not partner.name:
            partner.name = derived_name(var, self.prefix)
        self.partners[var] = partner

    def partner(self, operand: Operand) -> Operand:
        if operand in self.partners:
            return self.partners[operand]
        return zeros(self.builder, self.partner_type(type_of(self.operand(operand))))

    def _declare(self, variables: Sequence[Var], flags: Sequence[bool]) -> list[Var]:
        fresh = twins(variables, self.mapping)
        for var, twin, flag in zip(variables, list(fresh), flags, strict=True):
            if flag:
                self.pair(var, Var(self.partner_type(twin.type)))
                fresh.append(self.partners[var])  # type: ignore[arg-type]
        return fresh

    def _with_partners(self, operands: Sequence[Operand], flags: Sequence[bool]) -> list[Operand]:
        partners = [self.partner(x) for x, flag in zip(operands, flags, strict=False) if flag]
        return [*self.operands(operands), *partners]

    def visit(self, node: Node) -> None:
        if node.op in (IF, LOOP, RECURSIVE, RECUR, CHECKPOINT):
            return self._structured(node)
        copy, op = self.copy(node), node.op
        if op is memory.sequence and self.is_paired(node.result):
            self.pair(node.result, op.emit(self.builder, *copy.operands))
        elif op in (memory.append, memory.get):
            self._record(node, copy)
        elif role_of(op) is Role.VIEW and self.is_paired(node.result):
            self.pair(
                node.result, op.emit(self.builder, self.partner(node.operands[0]), **copy.attrs)
            )
        else:
            self.primitive(node, copy)

    def _structured(self, node: Node) -> None:
        if node.op is RECURSIVE:
            self._recursions[node.attrs["label"]] = node
        target = self._recursions[node.attrs["label"]] if node.op is RECUR else node
        params = list(map(self.is_paired, target.regions[0].params))
        results = params[1:] if node.op is LOOP else list(map(self.is_paired, target.results))
        operands = self._with_partners(node.operands, results if node.op is LOOP else params)
        attrs, regions = self.attrs(node), []
        for region in node.regions:
            with self.builder.inside(Block(self._declare(region.params, params))) as block:
                self.splice(region)
                block.results = self._with_partners(region.results, results)
            regions.append(block)
        self.builder.add(node.op, operands, attrs, self._declare(node.results, results), regions)

    def _record(self, node: Node, copy: Node) -> None:
        fields = self.activity.active_fields(node.operands[0])
        if not fields or not self.is_paired(node.operands[0]):
            return

        def stored(field: Type) -> Type:
            return self.stored_type(node.operands[0], field) if field.is_value else field

        sequence = self.partners[node.operands[0]]
        layout = memory.layout_of([stored(node.attrs["layout"][k]) for k in fields])
        if node.op is memory.append:
            partners = [
                self.stored_partner(node, k)
                if type_of(node.operands[k + 1]).is_value
                else self.partner(node.operands[k + 1])
                for k in fields
            ]
            memory.append.emit(self.builder, sequence, *partners, layout=layout)
        elif node.attrs["field"] in fields:
            attrs = {"field": fields.index(node.attrs["field"]), "type": stored(copy.result.type)}
            self.pair(
                node.result,
                memory.get.emit(self.builder, sequence, copy.operands[1], layout=layout, **attrs),
            )
