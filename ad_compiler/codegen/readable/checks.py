"""Leaves out of readable source the checks that NumPy or Python makes by itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from ad_compiler.ir import sizes
from ad_compiler.ir.builder import Rewriter
from ad_compiler.ir.nodes import (
    CALL,
    CHECKPOINT,
    CUSTOM,
    Block,
    Const,
    Node,
    Var,
    direct_uses,
    mentioned,
    type_of,
)
from ad_compiler.ir.origin import line_of
from ad_compiler.ir.types import BOOL, FLOAT64, INT64, Type
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory, reductions, views

Prune = Callable[[Block], Block]  # removes dead code

# The attribute of an operation that is spelt so that it raises as Python's numbers do.
STRICT = "strict"
_MEASURES = ew.absolute, ew.floor  # what the checks of a domain apply to a number


def _is_implicit(node: Node) -> bool:
    is_check = node.op is memory.check
    return is_check and node.attrs["implicit"] and not isinstance(node.operands[0], Const)


def _subjects(check: Node) -> set[Var]:
    """The arrays and sizes that a check is about."""
    found, pending = set(), list(mentioned(check.operands[:1]))
    while pending:
        if (var := pending.pop()) not in found:
            found.add(var)
            if (node := var.node) is None:
                continue
            # A count stands for itself: an operation on what was counted does not check it.
            is_derived = isinstance(node.op, ew.Elementwise) or node.op is reductions.max
            if is_derived or var.type != Type(INT64, ()):
                pending += mentioned(node.operands)
    return found


def _given(nodes: Iterable[Node]) -> set[tuple[Any, Var]]:
    """The arrays and sizes that NumPy sees, each with its line."""
    return {(line_of(node.origin), var) for node in nodes for var in direct_uses(node)}


def _tested(flag: Any) -> set[Var]:
    """The numbers that a flag is about."""
    if not isinstance(flag, Var):
        return set()
    node, is_flag = flag.node, flag.type.dtype == BOOL
    if node and isinstance(node.op, ew.Elementwise) and (is_flag or node.op in _MEASURES):
        return {flag}.difference([flag] * is_flag).union(*map(_tested, node.operands))
    return set() if is_flag else {flag}


def _guards(check: Node, node: Node) -> bool:
    constants = check.attrs["of"].constants
    operands = node.operands[-len(constants) :]
    variables, tested = set(mentioned(operands)), _tested(check.operands[0])
    return (
        node.result.type in (Type(FLOAT64), Type(INT64))
        and constants == tuple(x.value if isinstance(x, Const) else None for x in operands)
        and (variables <= tested or node.result in tested)
    )


def _checked_operations(block: Block, needed: set[Node]) -> dict[Node, Node]:
    """For each check of arithmetic on Python's numbers, the operation that can make it instead."""
    found: dict[Node, Node] = {}
    for inner in block.blocks():
        lines: dict[Any, list[Node]] = {}
        for node in inner.nodes:
            lines.setdefault((node.origin, node.op.name), []).append(node)
        for check in inner.nodes:
            if of := check.attrs.get("of"):
                nodes = [
                    x for x in lines.get((check.origin, of.primitive), ()) if _guards(check, x)
                ]
                is_clear = len({tuple(x.operands[-len(of.constants) :]) for x in nodes}) == 1
                if is_clear and nodes[0] in needed:
                    found[check] = nodes[0]
    return found


class _Unchecked(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.originals: dict[Node, Node] = {}

    def visit(self, node: Node) -> None:
        if not (_is_implicit(node) or node.attrs.get("of")):
            self.originals[self.copy(node)] = node


def _needed_anyway(body: Block, prune: Prune) -> list[Node]:
    """What is still computed with no such check to need it. Only that can stand in for one."""
    if not any(_is_implicit(node) or node.attrs.get("of") for node in body.walk()):
        return []
    unchecked = _Unchecked()
    return [unchecked.originals[node] for node in prune(unchecked.region(body)).walk()]


class _Plain(Rewriter):
    def __init__(self, body: Block, needed: list[Node], risky: set[Any]) -> None:
        super().__init__()
        self.risky = risky
        self.made_by = _checked_operations(body, set(needed))
        self.strict = {node: check.attrs["of"].spelling for check, node in self.made_by.items()}
        others = (node for node in needed if not isinstance(node.op, ew.Elementwise))
        self.checking = _given(node for node in others if node.op not in (memory.check, CALL))
        stores = (memory.write, memory.accumulate)
        picking = (memory.gather, memory.read, *stores)
        self.picking = _given(
            node
            for node in needed
            if node.op in picking and len(node.operands) > 1 + (node.op in stores)
        )
        self.indexed = {
            (line_of(node.origin), item.position, extent)
            for node in needed
            if node.op is views.index
            for item, extent in zip(
                filter(None, node.attrs["items"]), type_of(node.operands[0]).shape, strict=True
            )
            if isinstance(item, views.At)
        }

    def _is_made_anyway(self, check: Node) -> bool:
        if "index" not in check.attrs:
            given = self.picking if check.attrs["error"] is IndexError else self.checking
            return any((line_of(check.origin), var) in given for var in _subjects(check))
        # Simplification may have dropped the indexing, or moved it to a longer axis.
        position, extent = check.attrs["index"]
        spellings = position, sizes.wrap(position, extent)
        return any((line_of(check.origin), each, extent) in self.indexed for each in spellings)

    def visit(self, node: Node) -> None:
        if node.op in (CUSTOM, CHECKPOINT):
            self.bind(node.results, self.splice(node.regions[0], self.operands(node.operands)))
        elif node in self.made_by or (_is_implicit(node) and self._is_made_anyway(node)):
            self.risky.add(line_of(node.origin))
        elif node in self.strict:
            self.copy(node).attrs[STRICT] = self.strict[node]
        else:
            self.copy(node)


def without_implicit_checks(body: Block, prune: Prune, risky: set[Any]) -> Block:
    """Also without the regions that only rules care about. Adds their lines to `risky`."""
    return prune(_Plain(body, _needed_anyway(body, prune), risky).region(body))
