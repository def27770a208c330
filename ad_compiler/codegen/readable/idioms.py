"""Writes what derivative rules leave in an adjoint as a person would."""

from __future__ import annotations

import math
from typing import Any

from ad_compiler.ir.builder import Rewriter
from ad_compiler.ir.nodes import OPTIONAL, Block, Const, Node, Operand, Var, type_of
from ad_compiler.ir.types import FLOAT32, FLOAT64
from ad_compiler.primitives import elementwise as ew

# The attribute of a node that is spelt by this template, over its operands a, b and c.
IDIOM = "idiom"
_EXTREMA = {ew.greater: "maximum_adjoint", ew.less: "minimum_adjoint"}
HELPERS = tuple(_EXTREMA.values())  # each gives two gradients


def _operands(value: Any, *ops: Any) -> Any:
    node = getattr(value, "node", None)
    return node.operands if node is not None and node.op in ops else ()


def _factor(value: Any) -> tuple[Any, Any]:
    """The constant that a product has, and its other operand."""
    pair = _operands(value, ew.multiply)
    found = ((a.value, b) for a, b in (pair, pair[::-1]) if isinstance(a, Const)) if pair else ()
    return next(iter(found), (None, value))


def _unsigned(value: Any) -> Any:
    return (_operands(value, ew.negative) or [value])[0]


def _is_half(half: Any, whole: Any) -> bool:
    is_same_sign = (_unsigned(half) is half) == (_unsigned(whole) is whole)
    return is_same_sign and _factor(_unsigned(half)) == (0.5, _unsigned(whole))


def _extremum(node: Node) -> tuple[str, list[Operand]] | None:
    """`where(a == b, d * 0.5, where(b > a, 0, d))`, and its three mirror images."""
    tie, half, rest = node.operands
    if not (inner := _operands(rest, ew.where)) or not _operands(inner[0], *_EXTREMA):
        return None
    wins, *shares = inner
    zero = Const(0, node.result.type.dtype)
    if zero not in shares or _operands(tie, ew.equal) != wins.node.operands[::-1]:
        return None
    d = shares[shares[0] == zero]
    if not _is_half(half, d) or type_of(wins.node.operands[0]).dtype not in (FLOAT32, FLOAT64):
        return None
    template = f"{_EXTREMA[wins.node.op]}(a, b, c)[{int(shares[0] != zero)}]"
    return template, [d, *wins.node.operands[::-1]]


def _angle_slope(node: Node) -> tuple[str, list[Operand]] | None:
    """What the rule of `arctan2` makes of `a / (a * a + b * b)`."""
    ratio, scale = _operands(node.operands[2], ew.divide) or (None, None)
    p, radius = _operands(ratio, ew.divide) or (None, None)
    sides = [_operands(x, ew.square) for x in _operands(radius, ew.add)]
    if [*_operands(node.operands[0], ew.isinf)] != [scale] or not sides or sides[0] != [p]:
        return None
    pairs = [_operands(side[0], ew.divide) for side in sides if side]
    if [pair[1:] for pair in pairs] != [[scale]] * 2 or not _operands(scale, ew.stop_gradient):
        return None
    return "over_squared_radius(a, b)", [pairs[0][0], pairs[1][0], pairs[1][0]]


def gives_two(node: Node) -> bool:
    return node.attrs.get(IDIOM, "").startswith(HELPERS)


class _Idioms(Rewriter):
    def __init__(self, body: Block) -> None:
        super().__init__()
        self.uses = body.use_counts()

    def _is_passing(self, value: Any) -> bool:
        """Whether it is only a part of a longer expression."""
        return isinstance(value, Var) and value.name[:1] in OPTIONAL and self.uses[value] == 1

    def _doubled(self, value: Any) -> Operand | None:
        """Twice a value, if the two cancels or joins a constant in it. That rounds alike."""
        if not self._is_passing(value) or (node := value.node) is None or node.regions:
            return None
        operands: list[Any] = self.operands(node.operands)
        number, other = _factor(value)
        factor = Const(2 * (number or 0), value.type.dtype)
        if number is not None and math.isfinite(factor.value):
            other = self.operand(other)
            if abs(factor.value) == 1:
                return other if number > 0 else ew.negative.emit(self.builder, other)
            return ew.multiply.emit(self.builder, factor, other)
        if node.op in (ew.divide, ew.over) and _factor(node.operands[1])[0] == 2:
            operands[1] = self.operand(_factor(node.operands[1])[1])
        elif node.op is ew.where and node.operands[1] == Const(0, value.type.dtype):
            operands[2] = self._doubled(node.operands[2])
        elif node.op in (ew.alias, ew.negative):
            operands[0] = self._doubled(node.operands[0])
        else:
            return None
        if None in operands:
            return None
        twice = Var(type_of(self.operand(value)), f"{value.name.removesuffix('_scaled')}_scaled")
        return self.builder.add(node.op, operands, {}, [twice]).result

    def visit(self, node: Node) -> None:
        is_gradient = len(node.results) == 1 and node.result.type.dtype in (FLOAT32, FLOAT64)
        number, other = _factor(node.result) if is_gradient else (None, None)
        if number == 2 and _is_cotangent(other) and (doubled := self._doubled(other)) is not None:
            self.mapping[node.result] = ew.alias.emit(self.builder, doubled).standing_for(
                node.result
            )
        elif (
            is_gradient and node.op is ew.where and (found := _extremum(node) or _angle_slope(node))
        ):
            copy = self.copy(node)
            copy.attrs[IDIOM], copy.operands = found[0], self.operands(found[1])
        else:
            self.copy(node)


def _is_cotangent(value: Any) -> bool:
    return isinstance(value, Var) and value.name.startswith(f"{OPTIONAL}d_")


def with_idioms(adjoint: Block) -> Block:
    return _Idioms(adjoint).region(adjoint)
