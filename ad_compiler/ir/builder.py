"""Appending nodes to blocks, and copying blocks with substitution."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import (
    CALL,
    LOOP,
    Block,
    Function,
    Node,
    Op,
    Operand,
    Var,
    as_extent,
    as_operand,
    mentioned,
    type_of,
)
from ad_compiler.ir.origin import Origin
from ad_compiler.ir.sizes import Size
from ad_compiler.ir.types import INDEX


@functools.lru_cache(maxsize=256)
def _renamed(size: Size, operands: tuple[Operand | None, ...]) -> sizes.Extent:
    """Neighbouring nodes have the same few extents, and a long one is slow to rebuild."""
    pairs = zip(size.symbols, operands, strict=True)
    return sizes.substitute(size, {var: as_extent(x) for var, x in pairs if x is not None}.get)


def substitute(item: Any, mapping: Mapping[Var, Operand]) -> Any:
    """Rewrite the extents in a type, a shape or an attribute."""
    if isinstance(item, Size):
        if mapping.keys().isdisjoint(item.symbols):
            return item
        if type(atom := item.atom) is Var:
            return as_extent(mapping[atom])
        return _renamed(item, tuple(map(mapping.get, item.symbols)))
    if isinstance(item, tuple) and item and not mapping.keys().isdisjoint(mentioned(item)):
        parts: Any = [part if type(part) is int else substitute(part, mapping) for part in item]
        return type(item)(*parts) if hasattr(item, "_fields") else tuple(parts)
    return item


def twins(variables: Sequence[Var], mapping: dict[Var, Operand]) -> list[Var]:
    """Fresh copies of variables whose types may mention one another. Extends `mapping`."""
    fresh = [var.twin() for var in variables]
    mapping.update(zip(variables, fresh, strict=True))
    for var in fresh:
        if Size in map(type, var.type.shape):
            var.type = substitute(var.type, mapping)
    return fresh


class Builder:
    """A cursor at the end of a block. New nodes take its `origin`."""

    def __init__(self, block: Block | None = None) -> None:
        self.block = Block() if block is None else block
        self.origin: Origin | None = None

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        outer, origin = self.block, self.origin
        self.block = block
        try:
            yield block
        finally:
            self.block = outer
        self.origin = origin  # not after an error, which is reported at the line that raised it

    def add(
        self,
        op: Op,
        operands: Sequence[Operand] = (),
        attrs: dict[str, Any] | None = None,
        results: Sequence[Var] = (),
        regions: Sequence[Block] = (),
    ) -> Node:
        node = Node(op, list(operands), attrs or {}, list(results), list(regions), self.origin)
        self.block.nodes.append(node)
        return node

    def loop(self, body: Block, initial: Sequence[Operand], **attrs: Any) -> Node:
        flags = dict.fromkeys(("reverse", "guarded", "nonempty"), False)
        attrs = {"start": 0, "stop": None, "step": 1} | flags | attrs
        return self.add(LOOP, initial, attrs, twins(body.params[1:], {}), [body])

    def call(self, function: Function, arguments: Sequence[Operand]) -> list[Operand]:
        body = function.body
        results = [Var(type_of(r), r.name if isinstance(r, Var) else "") for r in body.results]
        # An extent that the callee computes is known to the caller as one of the results.
        mapping: dict[Var, Operand] = {
            inner: outer
            for inner, outer in zip(body.results[::-1], results[::-1], strict=True)
            if isinstance(inner, Var)
        }
        mapping.update(zip(body.params, arguments, strict=True))
        for result in results:
            result.type = substitute(result.type, mapping)
        self.add(CALL, arguments, {"function": function}, results)
        given: dict[Any, Operand] = {
            p: x for p, x in zip(body.params, arguments, strict=True) if p.type == INDEX
        }
        pairs = zip(body.results, results, strict=True)
        return [given.setdefault(*pair) if type_of(pair[0]) == INDEX else pair[1] for pair in pairs]


class Rewriter:
    """Copies nodes into a builder. A pass overrides `visit` for the nodes that it changes."""

    def __init__(self, builder: Builder | None = None) -> None:
        self.builder = builder or Builder()
        self.mapping: dict[Var, Operand] = {}

    def operand(self, operand: Operand) -> Operand:
        if isinstance(operand, Var):
            return self.mapping.get(operand, operand)
        if isinstance(operand, Size):
            return as_operand(substitute(operand, self.mapping))
        return operand

    def operands(self, operands: Sequence[Operand]) -> list[Operand]:
        return list(map(self.operand, operands))

    def attrs(self, node: Node) -> dict[str, Any]:
        if not node.attrs:
            return {}
        return {key: substitute(value, self.mapping) for key, value in node.attrs.items()}

    def bind(self, variables: Sequence[Var], operands: Sequence[Operand]) -> None:
        self.mapping.update(zip(variables, operands, strict=True))

    def origin_of(self, node: Node) -> Origin | None:
        return node.origin

    def visit(self, node: Node) -> None:
        self.copy(node)

    def copy(self, node: Node) -> Node:
        operands, attrs = self.operands(node.operands), self.attrs(node)
        regions = [self.region(region) for region in node.regions]
        return self.builder.add(
            node.op, operands, attrs, twins(node.results, self.mapping), regions
        )

    def splice(self, block: Block, arguments: Sequence[Operand] | None = None) -> list[Operand]:
        """Rewrite the nodes of `block` at the cursor, and return its results."""
        if arguments is not None:
            self.bind(block.params, arguments)
        for node in block.nodes:
            self.builder.origin = self.origin_of(node)
            self.visit(node)
        return self.operands(block.results)

    def region(self, block: Block) -> Block:
        with self.builder.inside(Block(twins(block.params, self.mapping))) as copy:
            copy.results = self.splice(block)
        return copy


def flagged(items: Sequence[Any], flags: Sequence[bool]) -> list[Any]:
    """The operands, parameters or results of a node that stay."""
    return [item for item, flag in zip(items, flags, strict=True) if flag]


def with_extents(variables: Sequence[Var], among: Mapping[Var, Any] | set[Var]) -> list[Var]:
    """`variables`, each preceded by those of `among` that its type mentions."""
    ordered: dict[Var, None] = {}
    for var in variables:
        ordered.update(dict.fromkeys(v for v in mentioned(var.type.shape) if v in among))
        ordered[var] = None
    return list(ordered)
