"""Computes at compile time the small arrays that depend on no input, such as index tables."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad_compiler.ir import sizes
from ad_compiler.ir.builder import Rewriter
from ad_compiler.ir.nodes import Block, Const, Node, Operand, mentioned, type_of
from ad_compiler.primitives import memory
from ad_compiler.primitives.core import Role, Routine, role_of
from ad_compiler.transforms.tuning import LARGEST_TABLE


class _Folder(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.known: dict[Operand, Any] = {}

    def _value(self, operand: Operand) -> Any:
        if isinstance(operand, Const):
            return operand.type.dtype.type(operand.value)
        return self.known.get(operand)

    def visit(self, node: Node) -> None:
        op, copy = node.op, self.copy(node)
        values = list(map(self._value, copy.operands))
        if role_of(op) not in (Role.PURE, Role.VIEW) or isinstance(op, Routine):
            return
        result = type_of(copy.result)
        is_small = (size := sizes.static_size(result.shape)) is not None and size <= LARGEST_TABLE
        if not is_small or any(x is None for x in values) or any(mentioned([*copy.attrs.values()])):
            return
        try:
            with np.errstate(all="ignore"):
                array = np.asarray(op.evaluate(*values, **copy.attrs)).astype(result.dtype)
        except (IndexError, ValueError):  # code that a check keeps from running
            return
        if array.shape != result.shape:
            return
        if not result.shape:
            self.mapping[node.result] = Const(array, result.dtype)
        elif op.cost and any(np.ndim(value) for value in values):
            literal = memory.Literal(array)
            self.mapping[node.result] = memory.constant.emit(self.builder, literal=literal)
        self.known[self.mapping[node.result]] = array


def fold_tables(body: Block) -> Block:
    return _Folder().region(body)
