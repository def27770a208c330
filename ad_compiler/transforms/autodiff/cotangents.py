"""Where the cotangents of one block's variables collect while its adjoint is being written.

Shares that arrive in the same block are simply added. Those that arrive from an inner region, or
for only a part of an array, go to an accumulator, which costs no more than the share is large.
"""

from __future__ import annotations

import functools
from typing import Any

from ad_compiler.ir import sizes
from ad_compiler.ir.builder import Builder
from ad_compiler.ir.nodes import (
    IF,
    OPTIONAL,
    Block,
    Const,
    Operand,
    Var,
    as_extent,
    as_operand,
    defined,
    label,
    type_of,
)
from ad_compiler.ir.sizes import Shape
from ad_compiler.ir.types import FLOAT32, FLOAT64, INT64, Type, accumulator_dtype
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory, reductions, views
from ad_compiler.primitives.core import Role, Term, is_view, role_of, zeros
from ad_compiler.transforms.analysis.stacks import Row, row_of
from ad_compiler.transforms.autodiff.pairing import derived_name
from ad_compiler.transforms.cleanup.algebra import unstretched
from ad_compiler.transforms.cleanup.names import snapshot_source

# A float32 scatter is summed in float64 if it has more terms than this, and several for each place.
MOST_NARROW_TERMS = 1 << 14
FEW_REPEATS = 4


def cotangent_name(var: Var) -> str:
    if source := snapshot_source(var):
        return f"d_{source.name}_share"
    return f"d_{label(var).lstrip(OPTIONAL)}".rstrip("_")


def accumulator_type(var: Var) -> Type:
    """A float16 total would stop growing after two thousand equal shares."""
    return Type(accumulator_dtype(var.type.dtype), var.type.shape).as_reference()


class Cotangents:
    def __init__(
        self,
        primal: Block,
        adjoint: Block,
        builder: Builder,
        outer: Cotangents | None,
        shadows: dict[Any, Operand],
        is_for_reader: bool,
    ) -> None:
        self.is_for_reader = is_for_reader
        self.adjoint, self.builder, self.outer, self.shadows = adjoint, builder, outer, shadows
        self.primal, self.variables = primal, set(defined(primal))
        self.sums: dict[Var, Term] = {}
        self.accumulators: dict[Var, Var] = {}

    def _home(self, var: Var) -> Cotangents:
        return self if var in self.variables or self.outer is None else self.outer._home(var)

    def _summed(self, share: Term, shape: Shape) -> Term:
        """Undo a broadcast. Where the share is a product, summing one factor is less work."""
        node: Any = getattr(share.operand, "node", None)
        if node is None or share.shape == shape:
            return share.sum_to(shape)
        factors = [Term(self.builder, unstretched(x)) for x in node.operands]
        if node.op is ew.negative and factors[0].shape == share.shape:
            return -self._summed(factors[0], shape)
        if node.op is reductions.matmul and share.shape[1:] == shape and share.rank == 2:
            a, b = (Term(self.builder, x) for x in node.operands)
            return reductions.matmul(a.sum([0]), b, **node.attrs)
        # The sum of a factor may overflow, so only one that the program relies on is used.
        for number, array in (factors, factors[::-1]) if node.op is ew.multiply else ():
            if not (shape or number.shape) and array.operand in self._totals:
                return number * Term(self.builder, self._totals[array.operand])
        return share.sum_to(shape)

    @functools.cached_property
    def _totals(self) -> dict[Operand, Var]:
        sums = (node for node in self.primal.nodes if node.op is reductions.sum)
        return {node.operands[0]: node.result for node in sums if not node.result.type.shape}

    def add(self, var: Var, share: Term) -> None:
        terms = Term(self.builder, share.operand)
        share = self._summed(terms, var.type.shape)
        for value, ending in ((share.operand, ""), (terms.operand, "_terms")):
            if isinstance(value, Var) and not value.name and value.node:
                value.name = OPTIONAL + cotangent_name(var) + ending
        is_collecting = self.is_for_reader and var in self.accumulators
        if is_collecting or (var not in self.variables and self._is_named_view(var)):
            place = self._own_place(var)
            memory.accumulate.emit(self.builder, place, share.astype(place.type.dtype).operand)
        elif var not in self.variables:
            self.accumulate(var, share)
        else:
            share = share.astype(var.type.dtype)
            total = self.sums[var] + share if var in self.sums else share
            self.sums[var] = total.named(OPTIONAL + cotangent_name(var))

    def _is_named_view(self, var: Var) -> bool:
        """A reader looks for `d_rate`, and not for `d_parameters[1]`."""
        is_named = is_view(var) and var.name[:1] not in OPTIONAL and var not in self.shadows
        return self.is_for_reader and is_named

    def accumulate(self, var: Any, share: Term, *indices: Operand) -> None:
        """Add to the place of `var`, or to those of its elements that `indices` pick."""
        builder, place = self.builder, self.place(var)

        def scatter(target: Var, **attrs: bool) -> None:
            terms = share.astype(target.type.dtype).operand
            memory.accumulate.emit(builder, target, terms, *indices, **attrs)

        def scatter_widely() -> None:
            total = memory.new.emit(builder, zeros(builder, Type(FLOAT64, place.type.shape)))
            scatter(total)
            rounded = memory.read(Term(builder, total)).astype(FLOAT32)
            memory.accumulate(Term(builder, place), rounded)

        if not indices or place.type.dtype != FLOAT32:
            return scatter(place)
        count = sizes.product(type_of(indices[0]).shape)
        places = sizes.product(place.type.shape[: len(indices)])
        excess = count - sizes.maximum(places * FEW_REPEATS, MOST_NARROW_TERMS)
        if any(isinstance(x, int) and x <= 0 for x in (count - MOST_NARROW_TERMS, excess)):
            return scatter(place)
        if self.is_for_reader:
            return scatter(place, wide=True)
        if isinstance(excess, int):
            return scatter_widely()
        is_long = ew.greater.emit(builder, as_operand(excess), Const(0, INT64))
        with builder.inside(Block()) as wide:
            scatter_widely()
        with builder.inside(Block()) as narrow:
            scatter(place)
        builder.add(IF, [is_long], {}, [], [wide, narrow])

    def shares_place(self, var: Var) -> bool:
        """Whether the accumulator of `var` belongs to another variable."""
        node = var.node
        if var in self.shadows or node is None or role_of(node.op) is not Role.VIEW:
            return var in self.shadows
        return node.op is not views.reshape or self.is_dense(node.operands[0])

    def is_dense(self, var: Any) -> bool:
        if var in self.shadows or not self.shares_place(var):
            return True
        return views.keeps_density(var.node) and self.is_dense(var.node.operands[0])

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
            return self.shadow(var, var.type.shape)
        if node is not None and node.op is memory.get:
            key = node.operands[0], node.attrs["field"]
            if key in self.shadows:
                return self.place_of_field(key, node.operands[1], var.type.shape)
        return self._own_place(var)

    def _own_place(self, var: Var) -> Var:
        home = self._home(var)
        if var not in home.accumulators:
            with self.builder.inside(home.adjoint):
                self.builder.origin = None
                kind = accumulator_type(var)
                # A reader expects it to go on from the shares so far. The passes prefer zeros.
                goes_on = self.is_for_reader and var in home.sums and kind.dtype == var.type.dtype
                start = home.sums.pop(var).operand if goes_on else zeros(self.builder, kind)
                home.accumulators[var] = memory.new.emit(self.builder, start)
            home.accumulators[var].name = cotangent_name(var)
        return home.accumulators[var]

    def shadow(self, key: Any, shape: Shape) -> Var:
        if isinstance(found := self.shadows[key], Row):
            return row_of(self.builder, self.place(found.array), as_extent(found.position), shape)
        return found  # type: ignore[return-value]

    def adopt(self, var: Any, place: Any) -> bool:
        """Make `place` the accumulator of a variable, if it can have one and has none."""
        is_free = var in self.variables and var not in self.accumulators
        if not is_free or self.shares_place(var) or accumulator_type(var) != place.type:
            return False
        self.accumulators[var] = place
        return True

    def collected(self, var: Var) -> Var:
        """The finished cotangent, in an accumulator that the variable gives up."""
        place = self.place(var)
        if var in self.sums:
            self.accumulate(var, self.sums.pop(var))
        del self.accumulators[var]
        return place

    def hand_over(self, var: Var, heir: Var) -> Var | None:
        """Move the finished accumulator of `var`, if it has one that `heir` can adopt."""
        is_moved = var in self.accumulators and self.adopt(heir, self.accumulators[var])
        return self.collected(var) if is_moved else None

    def place_of_field(self, key: tuple[Operand, int], position: Operand, shape: Shape) -> Var:
        """For one record of a sequence whose cotangents are the rows of an array."""
        return row_of(self.builder, self.place(self.shadows[key]), as_extent(position), shape)

    def total(self, var: Var) -> Term | None:
        """The finished cotangent, but for what has gone straight to another variable's place."""
        total = self.sums.pop(var, None)
        if var in self.accumulators:
            place = Term(self.builder, self.accumulators.pop(var))
            origin, share = self.builder.origin, total and getattr(total.operand, "node", None)
            self.builder.origin = (share and share.origin) or origin  # the line that adds to it
            collected = memory.read(place).astype(var.type.dtype)
            total, self.builder.origin = collected if total is None else collected + total, origin
        if (
            total is not None
            and isinstance(total.operand, Var)
            and total.operand.name[:1] in OPTIONAL
        ):
            optional = total.operand.name or OPTIONAL + cotangent_name(var)
            total.operand.name = derived_name(var, "d") or optional
        return total

    def total_or_zeros(self, var: Var) -> Operand:
        total = self.total(var)
        return zeros(self.builder, var.type) if total is None else total.operand
