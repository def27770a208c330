"""Makes a program stop at the first operation that gives NaN, or inf from finite numbers."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from ad_compiler.ir.builder import Rewriter
from ad_compiler.ir.nodes import OPTIONAL, Block, Function, Node, Operand, Var, type_of
from ad_compiler.ir.types import INT64
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory
from ad_compiler.primitives.core import Role, Term, role_of


class _Checker(Rewriter):
    def __init__(self, body: Block, is_backward: bool) -> None:
        super().__init__()
        self.phase = "backward" if is_backward else "forward"
        self.first_user = {x: node for node in reversed(list(body.walk())) for x in node.operands}

    def visit(self, node: Node) -> None:
        copy = self.copy(node)
        computes = role_of(node.op) is Role.PURE and any(isinstance(x, Var) for x in node.operands)
        if not computes or node.result.type.dtype.kind != "f":
            return
        floats = [x for x in copy.operands if type_of(x).dtype.kind == "f"]
        self._require(self._count(ew.isnan, [copy.result]).equals(0), node, "NaN")
        is_finite = self._count(ew.isinf, [copy.result]).equals(0)
        if floats:  # an inf that the user supplied, as in a mask, is not a fault
            is_finite = ew.bitwise_or(is_finite, self._count(ew.isinf, floats) > 0)
        self._require(is_finite, node, "inf")

    def _count(self, test: ew.Elementwise, values: Sequence[Operand]) -> Term:
        flags = [test(Term(self.builder, value)).astype(INT64) for value in values]
        return functools.reduce(operator.add, (x.sum(range(x.rank)) for x in flags))

    def _require(self, condition: Term, node: Node, fault: str) -> None:
        name = self._variable(node)
        message = f"`{node.op.name}` gave {fault} in the {self.phase} pass"
        message += f", while computing `{name}`".replace("{", "{{").replace("}", "}}") * bool(name)
        memory.check.emit(
            self.builder,
            condition.operand,
            error=FloatingPointError,
            message=message,
            implicit=False,
        )

    def _variable(self, node: Node) -> str:
        """The first named variable that the result goes into, on the same line."""
        current: Node | None = node
        while current is not None and current.origin == node.origin:
            targets = current.results or current.operands[:1]  # a store has no result
            name = getattr(targets[0], "name", "") if targets else ""
            if name and not name.startswith(OPTIONAL):
                return name
            current = self.first_user.get(current.results[0]) if current.results else None
        return ""


def with_nan_checks(body: Block) -> Block:
    """For a differentiated program. The functions that it calls are changed in place."""
    done: set[Function] = set()

    def checked(block: Block, is_backward: bool) -> Block:
        for node in block.walk():
            for function in node.attrs.values():
                if isinstance(function, Function) and function not in done:
                    done.add(function)
                    is_adjoint = function.name.endswith("_adjoint")
                    function.body = checked(function.body, is_backward or is_adjoint)
        return _Checker(block, is_backward).region(block)

    return checked(body, False)
