"""Removes what no result and no effect depends on, also from what loops and branches carry."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from ad_compiler.ir.builder import flagged
from ad_compiler.ir.flow import Aliases, effects_of, is_memory, open_recursions, summary, transfers
from ad_compiler.ir.nodes import (
    CALL,
    CHECKPOINT,
    IF,
    LOOP,
    RECUR,
    RECURSIVE,
    Block,
    Node,
    Var,
    direct_uses,
    mentioned,
)
from ad_compiler.primitives.core import Role, role_of

# These carry only what is needed. Other regions are kept whole.
_TRANSPARENT = (IF, LOOP, RECURSIVE, RECUR, CHECKPOINT)


class _Marker:
    def __init__(self, block: Block) -> None:
        self.aliases = Aliases(block)
        self.live: set[Any] = set()
        self.parent: dict[Any, Node] = {}
        self.follows: dict[Any, list[Any]] = defaultdict(list)
        for source, target, *_ in transfers(block):
            self.follows[target] += mentioned(source)
        roots: list[Any] = [*mentioned(block.results), *map(self._memory, self.aliases.outer)]
        roots += map(self._memory, filter(is_memory, block.results))
        for node in open_recursions(block):
            roots += [node, *node.results, *mentioned(node.operands)]
            roots += map(self._memory, filter(is_memory, node.operands))
        for node in block.walk():
            for region in node.regions:
                self.parent.update(dict.fromkeys((*region.params, *region.nodes), node))
            role = role_of(node.op)
            if role is Role.STORE and is_memory(node.operands[0]):
                self.follows[self._memory(node.operands[0])].append(node)
            elif role is Role.STORE or _has_effects(node):
                roots.append(node)
        self._mark(roots)

    def _memory(self, var: Any) -> tuple[Any]:
        """Live if what a class of memory holds may be observed."""
        return (self.aliases.find(var),)

    def _mark(self, pending: list[Any]) -> None:
        while pending:
            if (item := pending.pop()) not in self.live:
                self.live.add(item)
                pending += self.follows.get(item, ())
                pending += self._needs(item)

    def _needs(self, item: Any) -> Iterable[Any]:
        if isinstance(item, tuple):  # whatever a sequence holds can be reached through it
            return map(self._memory, self.aliases.slots(item[0]).values())
        owner = [self.parent[item]] if item in self.parent else []
        if isinstance(item, Var):
            maker = [item.node] if item.node else owner
            return [*mentioned(item.type.shape), *maker] if item.type.shape else maker
        if role_of(item.op) is Role.PURE:
            return [*owner, *direct_uses(item)]
        if item.op not in _TRANSPARENT:
            reads = role_of(item.op) in (Role.LOAD, None)
            memory = [self._memory(x) for x in item.operands if reads and is_memory(x)]
            borders = [mentioned((region.params, region.results)) for region in item.regions]
            return [*owner, *direct_uses(item), *memory, *(v for each in borders for v in each)]
        needs = [*owner, *mentioned(list(item.attrs.values()))]
        if item.op is IF:
            needs += mentioned(item.operands)
        elif item.op is LOOP and item.attrs["guarded"]:
            needs.append(item.regions[0].params[1])
        elif item.op is RECURSIVE:
            needs += (node for node in item.regions[0].walk() if node.op is RECUR)
        return needs


def _has_effects(node: Node) -> bool:
    changes = node.op is CALL and summary(node.attrs["function"]).changes
    return bool(changes or effects_of(node))


def remove_dead_code(block: Block) -> Block:
    """In place. Memory from outside the block counts as observed."""
    _sweep(block, _Marker(block).live, {})
    return block


def _sweep(block: Block, live: set[Any], recursive_params: dict[Any, list[bool]]) -> None:
    block.nodes = [node for node in block.nodes if node in live]
    for node in block.nodes:
        if node.op in _TRANSPARENT:
            _trim(node, live, recursive_params)
        for region in node.regions:
            _sweep(region, live, recursive_params)


def _trim(node: Node, live: set[Any], recursive_params: dict[Any, list[bool]]) -> None:
    results = [result in live for result in node.results]
    if node.op is LOOP:
        index, *carried = node.regions[0].params
        results = [param in live for param in carried]
        node.operands = flagged(node.operands, results)
        node.regions[0].params = [index, *flagged(carried, results)]
    elif node.op is RECURSIVE:
        params = recursive_params[node.attrs["label"]] = [p in live for p in node.regions[0].params]
        node.regions[0].params = flagged(node.regions[0].params, params)
    if node.op in (RECURSIVE, RECUR) and node.attrs["label"] in recursive_params:
        node.operands = flagged(node.operands, recursive_params[node.attrs["label"]])
    node.results = flagged(node.results, results)
    for region in node.regions:
        region.results = flagged(region.results, results)
