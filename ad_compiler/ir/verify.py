"""A checker for the IR, for tests and for debugging passes."""

from __future__ import annotations

from collections.abc import Sequence

from ad_compiler.ir.builder import substitute
from ad_compiler.ir.nodes import (
    CALL,
    IF,
    LOOP,
    Block,
    Node,
    Operand,
    Var,
    direct_uses,
    mentioned,
    type_of,
)
from ad_compiler.ir.printer import header, show
from ad_compiler.ir.types import FLAG


class InvalidIR(AssertionError):
    """A pass broke an invariant: always a fault of the compiler."""


def verify(block: Block) -> None:
    """Check that a closed block defines each variable once, before its uses, and is well typed."""
    try:
        _check_block(block, set(), set())
    except InvalidIR as error:
        raise InvalidIR(f"{error}\n{show(block)}") from None


def _check_block(block: Block, outer: set[Var], seen: set[Var]) -> None:
    scope = set(outer)

    def define(variables: Sequence[Var]) -> None:
        if not seen.isdisjoint(variables):
            raise InvalidIR(f"one of {variables} is defined twice")
        seen.update(variables)
        scope.update(variables)

    def require(variables: Sequence[Var], where: Node | str) -> None:
        if missing := [var for var in variables if var not in scope]:
            place = header(where) if isinstance(where, Node) else where
            raise InvalidIR(f"{missing} out of scope in {place}")

    define(block.params)
    require(list(mentioned([param.type for param in block.params])), "parameters")
    for node in block.nodes:
        require(list(direct_uses(node)), node)
        for region in node.regions:
            _check_block(region, scope, seen)
        _check_types(node)
        define(node.results)
    require(list(mentioned(block.results)), "yield")


def _check_flow(node: Node, sources: Sequence[Operand], targets: Sequence[Var]) -> None:
    if len(sources) != len(targets):
        raise InvalidIR(f"{len(sources)} values for {len(targets)} in {header(node)}")
    mapping = dict(zip(targets, sources, strict=True))
    for source, target in zip(sources, targets, strict=True):
        if type_of(source) not in (target.type, substitute(target.type, mapping)):
            raise InvalidIR(f"{source}: {type_of(source)} flows to {target} in {header(node)}")


def _check_types(node: Node) -> None:
    if node.op is IF:
        if type_of(node.operands[0]) != FLAG:
            raise InvalidIR(f"the condition is not a flag in {header(node)}")
        for region in node.regions:
            _check_flow(node, region.results, node.results)
    elif node.op is LOOP:
        (body,) = node.regions
        _check_flow(node, node.operands, body.params[1:])
        _check_flow(node, body.results, body.params[1:])
        _check_flow(node, body.params[1:], node.results)
        if "summed" in node.attrs and (node.operands or node.attrs["stop"] is None):
            raise InvalidIR("a parallel map carries a value, or has no count")
    elif node.op is CALL:
        _check_flow(node, node.operands, node.attrs["function"].body.params)
    elif (infer := getattr(node.op, "infer", None)) is not None:
        try:
            inferred = infer(*map(type_of, node.operands), **node.attrs)
        except AssertionError as error:
            raise InvalidIR(f"{error} in {header(node)}") from error
        if [result.type for result in node.results] != ([] if inferred is None else [inferred]):
            raise InvalidIR(f"the type should be {inferred} in {header(node)}")
