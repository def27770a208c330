"""Writes solutions, inverses and determinants in terms of one LU factorisation.

Simplification then shares it among all uses of a matrix, such as a solve and its adjoint, and
moves it out of a loop that keeps solving with the same matrix.
"""

from __future__ import annotations

from ad_compiler.ir.builder import Rewriter
from ad_compiler.ir.nodes import Block, Node
from ad_compiler.primitives import determinants, matrices
from ad_compiler.primitives.core import Term

_DETERMINANTS = (determinants.det, matrices.detsign, matrices.logabsdet)


class _Factoriser(Rewriter):
    def visit(self, node: Node) -> None:
        if node.op not in (matrices.solve, matrices.solve_transposed, matrices.inv, *_DETERMINANTS):
            self.copy(node)
            return
        matrix, *others = (Term(self.builder, x) for x in self.operands(node.operands))
        if node.op is determinants.det and determinants.is_unrolled(matrix):
            self.mapping[node.result] = determinants.unrolled_determinant(matrix).operand
            return
        factors = matrices.lu_factor(matrix)
        if node.op in _DETERMINANTS:
            result = matrices.lu_determinant(factors, wanted=_DETERMINANTS.index(node.op))
        else:
            right = others[0] if others else matrices.identity_like(matrix)
            result = matrices.lu_solve(
                factors, right, transposed=node.op is matrices.solve_transposed
            )
        self.mapping[node.result] = result.operand


def factorise(body: Block) -> Block:
    return _Factoriser().region(body)
