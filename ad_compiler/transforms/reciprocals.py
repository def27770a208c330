"""In the loops of an adjoint, multiplies by a reciprocal instead of dividing by a scalar.

Divisors are primal values, known long before the cotangent. So the slow division leaves the chain
that links one iteration to the next, and cotangents with one divisor share it.
"""

from __future__ import annotations

from ad_compiler.ir.builder import Rewriter
from ad_compiler.ir.nodes import CALL, LOOP, Block, Const, Function, Node, type_of
from ad_compiler.ir.types import FLOAT32, FLOAT64
from ad_compiler.primitives import elementwise as ew

_PRODUCTS = {ew.divide: ew.multiply, ew.over: ew.times}


class _Reciprocals(Rewriter):
    def __init__(self, is_adjoint: bool) -> None:
        super().__init__()
        self.is_adjoint, self.loops = is_adjoint, 0

    def visit(self, node: Node) -> None:
        if node.op is CALL and (function := node.attrs["function"]).is_adjoint:
            body = _Reciprocals(True).region(function.body)
            self.copy(node).attrs["function"] = Function(function.name, body)
            return
        divisor = type_of(node.operands[1]) if node.op in _PRODUCTS else None
        is_wide = divisor is not None and divisor.is_scalar and divisor.dtype in (FLOAT32, FLOAT64)
        if self.is_adjoint and self.loops and is_wide:
            a, b = self.operands(node.operands)
            reciprocal = ew.divide.emit(self.builder, Const(1, type_of(b).dtype), b)
            self.mapping[node.result] = _PRODUCTS[node.op].emit(self.builder, a, reciprocal)
            return
        self.loops += node.op is LOOP
        self.copy(node)
        self.loops -= node.op is LOOP


def use_reciprocals(body: Block) -> Block:
    return _Reciprocals(False).region(body)
