"""Writes solutions, inverses and determinants in terms of one LU factorisation.

Simplification then shares it among all uses of a matrix and of its transpose, such as a solve and
its adjoint, and moves it out of a loop that keeps solving with the same matrix.
"""

from __future__ import annotations

from ad_compiler.ir.builder import Rewriter
from ad_compiler.ir.nodes import Block, Node
from ad_compiler.primitives import determinants, matrices, views
from ad_compiler.primitives.core import Term
from ad_compiler.transforms.algebra import made_by

_DETERMINANTS = (determinants.det, matrices.detsign, matrices.logabsdet)


class _Factoriser(Rewriter):
    def visit(self, node: Node) -> None:
        if node.op not in (matrices.solve, matrices.inv, *_DETERMINANTS):
            self.copy(node)
            return
        matrix, *others = (Term(self.builder, x) for x in self.operands(node.operands))
        if node.op is determinants.det and determinants.is_unrolled(matrix):
            self.mapping[node.result] = determinants.unrolled_determinant(matrix).operand
            return
        last_two = (*range(matrix.rank - 2), matrix.rank - 1, matrix.rank - 2)
        flip = made_by(matrix.operand, views.transpose)
        is_flipped = bool(flip) and flip.attrs["axes"] == last_two
        factors = matrices.lu_factor(Term(self.builder, flip.operands[0]) if is_flipped else matrix)
        if node.op in _DETERMINANTS:
            result = matrices.lu_determinant(factors, wanted=_DETERMINANTS.index(node.op))
        else:
            right = others[0] if others else matrices.identity_like(matrix)
            result = matrices.lu_solve(factors, right, transposed=is_flipped)
        self.mapping[node.result] = result.operand


def factorise(body: Block) -> Block:
    return _Factoriser().region(body)
