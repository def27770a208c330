"""Replaces nodes by the code that they run."""

from __future__ import annotations

from collections.abc import Collection

from ad_compiler.ir.builder import Rewriter
from ad_compiler.ir.nodes import CALL, Block, Node, Op


class _Inliner(Rewriter):
    def __init__(self, ops: Collection[Op]) -> None:
        super().__init__()
        self.ops = ops

    def visit(self, node: Node) -> None:
        if node.op not in self.ops:
            self.copy(node)
            return
        body = node.attrs["function"].body if node.op is CALL else node.regions[0]
        self.bind(node.results, self.splice(body, self.operands(node.operands)))


def inline(block: Block, *ops: Op) -> Block:
    """Inline every node of these kinds: calls, and regions that run exactly once."""
    return _Inliner(ops).region(block)
