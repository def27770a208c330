"""Replaces nodes by the code that they run."""

from __future__ import annotations

from collections.abc import Callable

from ad_compiler.ir.builder import Builder, Rewriter
from ad_compiler.ir.nodes import CALL, Block, Node, Op
from ad_compiler.ir.origin import Origin


class Inliner(Rewriter):
    """Copies a block, or the body of a function as it runs when `site` calls it."""

    def __init__(
        self,
        is_chosen: Callable[[Node], bool],
        builder: Builder | None = None,
        site: Origin | None = None,
    ) -> None:
        super().__init__(builder)
        self.is_chosen, self.site = is_chosen, site
        self._origins: dict[int, Origin] = {}

    def origin_of(self, node: Node) -> Origin | None:
        if self.site is None or node.origin is None:
            return node.origin or self.site
        if id(node.origin) not in self._origins:
            self._origins[id(node.origin)] = node.origin.called_from(self.site)
        return self._origins[id(node.origin)]

    def entered(self, call: Node, site: Origin | None) -> Inliner:
        return Inliner(self.is_chosen, self.builder, site)

    def visit(self, node: Node) -> None:
        if not self.is_chosen(node):
            self.copy(node)
            return
        inner, body = self, node.regions[0] if node.regions else node.attrs["function"].body
        if node.op is CALL:
            inner = self.entered(node, self.site if is_whole_call(node) else self.builder.origin)
        values = inner.splice(body, self.operands(node.operands))
        for result, value in zip(node.results, values, strict=True):
            if result.name and hasattr(value, "name") and not value.name:
                value.name = result.name
        self.bind(node.results, values)


def is_whole_call(node: Node) -> bool:
    """Whether it calls the forward function or the adjoint of a derivative's whole region."""
    return node.op is CALL and node.attrs["function"].is_whole


def inline(block: Block, *ops: Op) -> Block:
    """Inline every node of these kinds: calls, and regions that run exactly once."""
    return Inliner(lambda node: node.op in ops).region(block)
