"""Makes a program stop at the first operation that gives NaN, or inf from finite numbers."""

from __future__ import annotations

from typing import Any

from ad_compiler.ir.builder import Rewriter
from ad_compiler.ir.nodes import OPTIONAL, Block, Function, Node, Var, type_of
from ad_compiler.ir.types import INT64, is_inexact
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory, views
from ad_compiler.primitives.core import Role, Term, role_of

_FAMILIAR = {"times": "multiply", "over": "divide"}


def _none(flags: Term) -> Term:
    return flags.astype(INT64).sum(range(flags.rank)).equals(0)


def _line(node: Node) -> Any:
    return node.origin and node.origin.visible()[0]


def _name_of(value: Any) -> str:
    """The user's name for a value, or for the array that it is a view of."""
    if not isinstance(value, Var):
        return ""
    if value.name and not value.name.startswith(OPTIONAL):
        return value.name
    is_view = value.node is not None and value.type.is_reference and value.node.op is views.index
    return _name_of(value.node.operands[0]) if value.node and is_view else ""


class _Checker(Rewriter):
    def __init__(self, body: Block, is_backward: bool) -> None:
        super().__init__()
        self.phase = "backward" if is_backward else "forward"
        self.first_user = {x: node for node in reversed(list(body.walk())) for x in node.operands}

    def visit(self, node: Node) -> None:
        copy = self.copy(node)
        computes = role_of(node.op) is Role.PURE and any(isinstance(x, Var) for x in node.operands)
        if not computes or not is_inexact(node.result.type.dtype):
            return
        result = Term(self.builder, copy.result)
        self._forbid(ew.isnan(result), node, "NaN")
        is_new = ew.isinf(result)
        # An inf that the user supplied, as in a mask, is not a fault.
        for operand in copy.operands:
            if is_inexact(type_of(operand).dtype):
                is_inf = ew.isinf(Term(self.builder, operand))
                is_aligned = isinstance(node.op, ew.Elementwise)
                is_new &= ew.logical_not(is_inf) if is_aligned else _none(is_inf)
        self._forbid(is_new, node, "inf")

    def _forbid(self, faults: Term, node: Node, fault: str) -> None:
        name = self._variable(node)
        message = (
            f"`{_FAMILIAR.get(node.op.name, node.op.name)}` gave {fault} in the {self.phase} pass"
        )
        message += f", while computing `{name}`".replace("{", "{{").replace("}", "}}") * bool(name)
        memory.check.emit(
            self.builder,
            _none(faults).operand,
            error=FloatingPointError,
            message=message,
            implicit=False,
        )

    def _variable(self, node: Node) -> str:
        """The first named variable that the result goes into, on the same line."""
        current: Node | None = node
        while current is not None and _line(current) == _line(node):
            # A store has no result, and changes its first operand.
            if name := _name_of(next(iter(current.results or current.operands), None)):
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
                    function.body = checked(function.body, is_backward or function.is_adjoint)
        return _Checker(block, is_backward).region(block)

    return checked(body, False)
