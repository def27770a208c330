"""Merges an adjoint loop into its primal loop, where it need not wait for that to finish.

A loop that only sums has an adjoint whose iterations may run in any order. Each can then follow
its primal iteration at once, so nothing is taped and nothing is computed twice.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ad_compiler.ir import sizes
from ad_compiler.ir.builder import Rewriter
from ad_compiler.ir.effects import Effect
from ad_compiler.ir.flow import Aliases, effects_of, is_memory
from ad_compiler.ir.nodes import (
    RECUR,
    RECURSIVE,
    Block,
    Node,
    Var,
    as_extent,
    is_counted,
    uses,
)
from ad_compiler.primitives import memory
from ad_compiler.primitives.core import Role, role_of

_RECURSION = (RECURSIVE, RECUR)


class _Footprint(NamedTuple):
    """What a node does outside itself. Memory counts by alias class."""

    variables: set[Var]
    touched: set[Any]
    changed: set[Any]
    has_effects: bool


def _footprint(node: Node, aliases: Aliases, shared: set[Any] | None = None) -> _Footprint:
    """Only the `shared` memory counts: by default, all that the node can reach from outside."""
    variables, inner = set(uses(node)), list(node.walk())
    shared = aliases.reachable(variables) if shared is None else shared
    touched = shared & {aliases.find(x) for each in inner for x in each.operands if is_memory(x)}
    has_effects = any(effects_of(each) or each.op in _RECURSION for each in inner)
    return _Footprint(variables, touched, touched & aliases.stores(node), has_effects)


def _conflict(a: _Footprint, b: _Footprint) -> bool:
    return bool(a.changed & b.touched or a.touched & b.changed)


def _is_order_free(loop: Node, footprint: _Footprint, aliases: Aliases) -> bool:
    for node in loop.regions[0].walk():
        if node.op in _RECURSION or Effect.ORDERED in effects_of(node):
            return False
        is_access = role_of(node.op) in (Role.LOAD, Role.STORE) and node.op is not memory.accumulate
        if is_access and aliases.find(node.operands[0]) in footprint.changed:
            return False
    return True


def _tapes(first: Node, second: Node, block: Block) -> dict[Any, Node] | None:
    """The `append` of each sequence that only hands an iteration's values to the same iteration."""
    (writer,), (reader,), attrs = first.regions, second.regions, first.attrs
    appends = [node for node in writer.nodes if node.op is memory.append]
    read = uses(second)
    tapes = {node.operands[0]: node for node in appends if node.operands[0] in read}
    done = sizes.floor_divide(sizes.of(reader.params[0]) - attrs["start"], attrs["step"])
    for tape, append in tapes.items():
        users = [node for node in block.walk() if tape in node.operands and node is not append]
        is_local = any(tape in node.results and node.op is memory.sequence for node in block.nodes)
        reads = (
            n.op is memory.get and n in reader.nodes and as_extent(n.operands[1]) == done
            for n in users
        )
        escapes = any(tape in each.results for each in block.blocks())
        if not (is_local and all(reads)) or escapes:
            return None
    return tapes


def _merge(first: Node, second: Node, tapes: dict[Any, Node]) -> None:
    (body,), (other,) = first.regions, second.regions
    rewriter = Rewriter()
    rewriter.mapping[other.params[0]] = body.params[0]
    body.nodes = [node for node in body.nodes if node not in tapes.values()]
    for node in other.nodes:
        rewriter.builder.origin = node.origin
        if node.op is memory.get and node.operands[0] in tapes:
            append = tapes[node.operands[0]]
            rewriter.mapping[node.result] = append.operands[1 + node.attrs["field"]]
        else:
            rewriter.copy(node)
    body.nodes += rewriter.builder.block.nodes


def _fuse_pair(block: Block, start: int, end: int, aliases: Aliases) -> bool:
    first, *between, second = block.nodes[start : end + 1]
    if second.operands or (tapes := _tapes(first, second, block)) is None:
        return False
    # What only the tapes lead to, such as the tape of an inner loop, belongs to one iteration.
    shared = aliases.reachable((uses(first) | uses(second)).keys() - tapes.keys())
    early, late = _footprint(first, aliases, shared), _footprint(second, aliases, shared)
    recurs = any(node.op is RECUR for node in Block(nodes=[first, *between]).walk())
    if recurs or _conflict(early, late) or not _is_order_free(second, late, aliases):
        return False
    visible = set(map(aliases.find, aliases.outer))
    waiting, footprints, results = [], [early], set(first.results)
    for node in between:  # what depends on the first loop moves after both
        own = _footprint(node, aliases)
        is_ordered = own.has_effects or own.changed & visible
        if is_ordered or own.variables & results or any(_conflict(own, f) for f in footprints):
            waiting.append(node)
            footprints.append(own)
            results.update(node.results)
    is_held = any(_conflict(late, each) or each.has_effects for each in footprints[1:])
    if is_held or late.variables & results or (early.has_effects and late.changed & visible):
        return False
    _merge(first, second, tapes)
    block.nodes[start : end + 1] = [*(n for n in between if n not in waiting), first, *waiting]
    return True


def _space(node: Node) -> Any:
    return is_counted(node) and tuple(node.attrs[key] for key in ("start", "stop", "step"))


def _fuse_once(block: Block, aliases: Aliases) -> bool:
    loops = [(position, node) for position, node in enumerate(block.nodes) if _space(node)]
    for end, second in loops:
        for start, first in loops[::-1] if second.attrs["reverse"] else ():
            is_match = start < end and _space(first) == _space(second)
            if is_match and not first.attrs["reverse"] and _fuse_pair(block, start, end, aliases):
                return True
    return False


def fuse_loops(body: Block) -> bool:
    """In place, in every block as it now stands. Says whether anything was merged."""
    aliases = Aliases(body)
    return any(_fuse_once(block, aliases) for block in body.blocks())
