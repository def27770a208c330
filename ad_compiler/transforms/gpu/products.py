"""Prepares matrix products for cuBLAS, and the nodes that share a call of a vendor's routine.

The library widens 16-bit matrices to multiply them. Tensor cores give the same sums of the same
products without the wide copies. Nothing is narrowed that the program had in float32.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from ad_compiler.ir.builder import Builder, Rewriter
from ad_compiler.ir.nodes import LOOP, RECURSIVE, Block, Node, Operand, Var, type_of
from ad_compiler.ir.types import FLOAT32, HALVES
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import views
from ad_compiler.primitives.core import Term
from ad_compiler.primitives.reductions import matmul
from ad_compiler.primitives.vendors import VendorRoutine, half_matmul
from ad_compiler.transforms.cleanup.algebra import made_by
from ad_compiler.transforms.cleanup.dead_code import remove_dead_code
from ad_compiler.transforms.cleanup.simplify import simplify

_VIEWS = (views.transpose, views.reshape, views.index, views.broadcast)


def widened_half(builder: Builder, x: Operand) -> Any:
    """The 16-bit term that a float32 value is a copy of, if there is one."""
    node = x.node if isinstance(x, Var) and x.type.is_value and x.type.dtype == FLOAT32 else None
    if node is not None and node.op in _VIEWS:
        source = widened_half(builder, node.operands[0])
        return source and node.op(source, **node.attrs)
    if node is not None and node.op is ew.cast and type_of(node.operands[0]).dtype in HALVES:
        return Term(builder, node.operands[0])
    return None


class _Products(Rewriter):
    def __init__(self, body: Block, offers: Collection[str]) -> None:
        super().__init__()
        self.offers, self.loops = offers, 0
        counts = body.use_counts()
        self.only_user = {x: node for node in body.walk() for x in node.operands if counts[x] == 1}

    def visit(self, node: Node) -> None:
        found = None
        if node.op is matmul and not self.loops:  # a loop may become one kernel, with no cuBLAS
            found = self._product(node)
        elif node.op is ew.cast and node.result.type.dtype in HALVES:
            found = widened_half(self.builder, self.operand(node.operands[0]))
        if found and found.dtype == node.result.type.dtype:
            self.mapping[node.result] = found.operand
            return
        self.loops += node.op in (LOOP, RECURSIVE)
        self.copy(node)
        self.loops -= node.op in (LOOP, RECURSIVE)

    def _product(self, node: Node) -> Term | None:
        a, b = (Term(self.builder, x) for x in self.operands(node.operands))
        if min(a.rank, b.rank) < 2 or node.result.type.is_tiny:
            return None
        left, right = (widened_half(self.builder, x.operand) for x in (a, b))
        if not (left and right and left.dtype == right.dtype and left.dtype.name in self.offers):
            return None
        user = self.only_user.get(node.result)
        while user and user.op in _VIEWS:
            user = self.only_user.get(user.result)
        is_rounded = user and user.op is ew.cast and user.result.type.dtype == left.dtype
        dtype = left.dtype if is_rounded else FLOAT32
        return half_matmul(left, right, dtype=dtype, **node.attrs).astype(FLOAT32)


class _Turner(Rewriter):
    """Transposes a product before it is rounded, so that simplification turns the product itself.

    A weight's gradient is then stored as the weight is, and its update reads along rows.
    """

    def visit(self, node: Node) -> None:
        cast = node.op is views.transpose and made_by(self.operand(node.operands[0]), ew.cast)
        if cast and made_by(cast.operands[0], matmul):
            turned = views.transpose(Term(self.builder, cast.operands[0]), **node.attrs)
            self.mapping[node.result] = turned.astype(node.result.type.dtype).operand
        else:
            self.copy(node)


def use_tensor_cores(body: Block, offers: Collection[str]) -> Block:
    """`offers` names the 16-bit dtypes that the device multiplies."""
    if not any(node.op is ew.cast and node.result.type.dtype in HALVES for node in body.walk()):
        return body
    body = simplify(remove_dead_code(_Turner().region(body)))
    return simplify(remove_dead_code(_Products(body, offers).region(body)))


def gather_parts(body: Block) -> Block:
    """In place. Nodes that share a call become neighbours, so that no later pass parts them."""
    for block in body.blocks():
        groups: dict[Any, list[Node]] = {}
        for node in block.nodes:
            is_shared = isinstance(node.op, VendorRoutine)
            groups.setdefault(node.op.call_of(node) if is_shared else node, []).append(node)
        block.nodes = [node for group in groups.values() for node in group]
    return body
