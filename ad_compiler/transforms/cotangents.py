"""Where the cotangents of one block's variables collect while its adjoint is being written.

Shares that arrive in the same block are simply added. Those that arrive from an inner region, or
for only a part of an array, go to an accumulator, which costs no more than the share is large.
"""

from __future__ import annotations

from typing import Any

from ad_compiler.ir.builder import Builder
from ad_compiler.ir.nodes import OPTIONAL, Block, Operand, Var, as_extent, defined, label
from ad_compiler.ir.sizes import Shape
from ad_compiler.primitives import memory, views
from ad_compiler.primitives.core import Role, Term, role_of, zeros
from ad_compiler.transforms.pairing import derived_name
from ad_compiler.transforms.stacks import row_of


def _name_for(var: Var) -> str:
    return f"d_{label(var).lstrip(OPTIONAL)}".rstrip("_")


class Cotangents:
    def __init__(
        self,
        primal: Block,
        adjoint: Block,
        builder: Builder,
        outer: Cotangents | None,
        shadows: dict[Any, Operand],
    ) -> None:
        self.adjoint, self.builder, self.outer, self.shadows = adjoint, builder, outer, shadows
        self.variables = set(defined(primal))
        self.sums: dict[Var, Term] = {}
        self.accumulators: dict[Var, Var] = {}

    def _home(self, var: Var) -> Cotangents:
        return self if var in self.variables or self.outer is None else self.outer._home(var)

    def add(self, var: Var, share: Term) -> None:
        share = Term(self.builder, share.operand).sum_to(var.type.shape)
        if var not in self.variables:
            memory.accumulate.emit(self.builder, self.place(var), share.operand)
        else:
            self.sums[var] = self.sums[var] + share if var in self.sums else share

    def shares_place(self, var: Var) -> bool:
        """Whether the accumulator of `var` belongs to another variable."""
        node = var.node
        if var in self.shadows or node is None or role_of(node.op) is not Role.VIEW:
            return var in self.shadows
        return node.op is not views.reshape or self._is_dense(node.operands[0])

    def _is_dense(self, var: Any) -> bool:
        if var in self.shadows or not self.shares_place(var):
            return True
        return views.keeps_density(var.node) and self._is_dense(var.node.operands[0])

    def place(self, var: Any) -> Var:
        """Where the cotangent of a value, or of a reference's content, collects."""
        node = var.node
        if (
            node is not None
            and role_of(node.op) is Role.VIEW
            and (var.type.is_reference or self.shares_place(var))
        ):
            view = node.op.emit(self.builder, self.place(node.operands[0]), **node.attrs)
            view.name = derived_name(var, "d")
            return view
        if var in self.shadows:
            return self.shadows[var]  # type: ignore[return-value]
        if node is not None and node.op is memory.get:
            key = node.operands[0], node.attrs["field"]
            if key in self.shadows:
                return self.place_of_field(key, node.operands[1], var.type.shape)
        home = self._home(var)
        if var not in home.accumulators:
            with self.builder.inside(home.adjoint):
                self.builder.origin = None
                home.accumulators[var] = memory.new.emit(
                    self.builder, zeros(self.builder, var.type)
                )
            home.accumulators[var].name = _name_for(var)
        return home.accumulators[var]

    def place_of_field(self, key: tuple[Operand, int], position: Operand, shape: Shape) -> Var:
        """For one record of a sequence whose cotangents are the rows of an array."""
        return row_of(self.builder, self.place(self.shadows[key]), as_extent(position), shape)

    def total(self, var: Var) -> Term | None:
        """The finished cotangent, but for what has gone straight to another variable's place."""
        total = self.sums.pop(var, None)
        if var in self.accumulators:
            collected = Term(
                self.builder, memory.read.emit(self.builder, self.accumulators.pop(var))
            )
            total = collected if total is None else collected + total
        if (
            total is not None
            and isinstance(total.operand, Var)
            and total.operand.name[:1] in OPTIONAL
        ):
            total.operand.name = derived_name(var, "d") or OPTIONAL + _name_for(var)
        return total

    def total_or_zeros(self, var: Var) -> Operand:
        total = self.total(var)
        return zeros(self.builder, var.type) if total is None else total.operand
