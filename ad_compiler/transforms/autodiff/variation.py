"""Answers each `is_varied`, before any derivative is taken. In doubt the answer is yes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ad_compiler.ir.builder import Rewriter
from ad_compiler.ir.flow import Aliases
from ad_compiler.ir.nodes import CALL, CUSTOM, JVP, PULLBACK, VJP, Block, Const, Node
from ad_compiler.ir.types import BOOL
from ad_compiler.primitives.sparse import is_varied
from ad_compiler.transforms.analysis.activity import Activity


class _ThroughCalls(Activity):
    def _edges(self, node: Node) -> Iterable[tuple[Any, Any]]:
        if node.op is CALL:
            return [(self.key(x), self.key(y)) for x in node.operands for y in node.results]
        return super()._edges(node)


class _Answerer(Rewriter):
    def __init__(self, body: Block) -> None:
        super().__init__()
        seeds = []
        for node in body.walk():
            if node.op in (VJP, JVP, PULLBACK, CUSTOM):
                seeds += [param for region in node.regions for param in region.params]
                seeds += node.results
        self.activity = _ThroughCalls(body, Aliases(body), [], [])
        self.varied = self.activity.influenced(seeds)

    def visit(self, node: Node) -> None:
        if node.op is is_varied:
            answer = self.activity.key(node.operands[0]) in self.varied
            self.mapping[node.result] = Const(answer, BOOL)
        else:
            self.copy(node)


def answer_variation(body: Block) -> Block:
    is_asked = any(node.op is is_varied for node in body.walk())
    return _Answerer(body).region(body) if is_asked else body
