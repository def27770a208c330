"""Updates each weight as soon as its gradient is whole, and the adjoint has no more use for it.

An optimizer runs after the adjoint, so every gradient would wait in memory until then. Updates
move past nothing that may fail or be interrupted, so the caller sees all of them or none.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from ad_compiler.ir.flow import Aliases, Partition, effects_of, is_memory, summary
from ad_compiler.ir.nodes import CALL, LOOP, RECURSIVE, Block, Node, Var, uses
from ad_compiler.primitives import memory, reductions
from ad_compiler.primitives.core import root_of
from ad_compiler.transforms.cleanup.algebra import made_by
from ad_compiler.transforms.tuning import SMALLEST_EARLY_UPDATES, typical_size


def _may_stop(node: Node) -> bool:
    ops = {x.op for x in node.walk()}
    ops.update(*(summary(x.attrs["function"]).ops for x in node.walk() if x.op is CALL))
    return any(map(effects_of, node.walk())) or not ops.isdisjoint((LOOP, RECURSIVE))


def _is_heavy(node: Node) -> bool:
    return node.op is reductions.matmul or (node.op is CALL and bool(node.results))


def _dependences(nodes: Sequence[Node], aliases: Aliases) -> Iterator[set[int]]:
    """For each node, the positions of those that it must follow.

    A store also waits for the users of what was read there, which would otherwise need a copy.
    """
    makers: dict[Var, int] = {}
    stored: dict[Any, int] = {}
    readers: dict[Any, set[int]] = defaultdict(set)
    for position, node in enumerate(nodes):
        used, changed = uses(node), aliases.stores(node)
        reached = aliases.reachable(used)
        reads = filter(None, (made_by(root_of(var), memory.read) for var in used))
        yield {
            *(makers[var] for var in used if var in makers),
            *(stored[group] for group in reached if group in stored),
            *(reader for group in changed for reader in readers.pop(group, ())),
        }
        for group in reached | aliases.reachable(read.operands[0] for read in reads):
            readers[group].add(position)
        makers |= dict.fromkeys(node.results, position)
        stored |= dict.fromkeys(changed, position)


def _groups(nodes: Sequence[Node], first: int, aliases: Aliases) -> list[list[int]]:
    """The nodes from `first` on that share an array stay together, since their loops fuse."""
    together, members = Partition(), defaultdict(list)
    for position, node in enumerate(nodes[first:], first):
        for array in (x for x in (*uses(node), *node.results) if x.type.shape):
            together.union(position, aliases.find(array) if is_memory(array) else array)
    for position in range(first, len(nodes)):
        members[together.find(position)].append(position)
    return list(members.values())


def update_early(body: Block) -> Block:
    """In place."""
    nodes, written = body.nodes, (x for x in body.params if x.type.is_reference)
    if sum(typical_size(x.type.shape) for x in written) < SMALLEST_EARLY_UPDATES:
        return body
    fence = max((k for k, node in enumerate(nodes) if _may_stop(node)), default=-1)
    heavy = [k for k, node in enumerate(nodes) if k > fence and _is_heavy(node)]
    if not heavy:
        return body
    aliases, first = Aliases(body), heavy[-1] + 1
    needs, groups = list(_dependences(nodes, aliases)), _groups(nodes, first, aliases)
    # The position of the heavy node before which each runs. None is fused across those anyway.
    slots, places = [*heavy, len(nodes)], dict.fromkeys(range(first, len(nodes)), heavy[0])
    is_settled = False
    while not is_settled:
        before = dict(places)
        for group in groups:
            needed = set(group).union(*(needs[k] for k in group))
            latest = max(places.get(k, slots[bisect.bisect_right(heavy, k)]) for k in needed)
            places |= dict.fromkeys(group, latest)
        is_settled = places == before
    order = sorted(range(len(nodes)), key=lambda k: (places.get(k, k), k not in places, k))
    body.nodes = [nodes[k] for k in order]
    return body
