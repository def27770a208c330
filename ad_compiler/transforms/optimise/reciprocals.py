"""In the loops of an adjoint, multiplies by a reciprocal instead of dividing by a scalar.

Divisors are primal values, known long before the cotangent. So the slow division leaves the chain
that links one iteration to the next, and cotangents with one divisor share it.
"""

from __future__ import annotations

import numpy as np

from ad_compiler.ir.builder import Rewriter
from ad_compiler.ir.flow import Aliases
from ad_compiler.ir.nodes import LOOP, Block, Function, Node, type_of
from ad_compiler.ir.types import FLOAT32, FLOAT64, Type
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives.core import Term
from ad_compiler.transforms.analysis.activity import Activity
from ad_compiler.transforms.cleanup.inline import is_whole_call

_PRODUCTS = {ew.divide: ew.multiply, ew.over: ew.times}
_WIDE_SCALARS = (Type(FLOAT32), Type(FLOAT64))


class _Reciprocals(Rewriter):
    """Only cotangents change: a primal value that is computed again must keep its bits."""

    def __init__(self, adjoint: Function) -> None:
        super().__init__()
        body, self.loops = adjoint.body, 0
        aliases = Aliases(body)
        self.cotangents = Activity(body, aliases, body.params[adjoint.saved :], body.results)

    def visit(self, node: Node) -> None:
        is_cotangent = node.op in _PRODUCTS and node.operands[0] in self.cotangents
        if is_cotangent and self.loops and type_of(node.operands[1]) in _WIDE_SCALARS:
            a, b = self.operands(node.operands)
            divisor = Term(self.builder, b)
            # The reciprocal of a subnormal number would overflow, so both operands are scaled up.
            limits = np.finfo(divisor.dtype)
            is_tiny = ew.absolute(divisor) < limits.tiny
            scale = ew.where(is_tiny, divisor.constant(1 / limits.eps), divisor.constant(1))
            share = _PRODUCTS[node.op](Term(self.builder, a) * scale, 1 / (divisor * scale))
            self.mapping[node.result] = share.operand
            return
        self.loops += node.op is LOOP
        self.copy(node)
        self.loops -= node.op is LOOP


def use_reciprocals(body: Block) -> Block:
    copy = Rewriter().region(body)
    for node in copy.walk():
        if is_whole_call(node) and (function := node.attrs["function"]).is_adjoint:
            rewritten = _Reciprocals(function).region(function.body)
            node.attrs["function"] = Function(function.name, rewritten, is_whole=True)
    return copy
