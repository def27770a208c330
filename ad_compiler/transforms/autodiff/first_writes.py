"""Finds the writes that are the first to their elements, in an array that began without a gradient.

The adjoint of a write clears the shadow for the content that was overwritten. Here nothing would
read that, so the shadow can stay as it is.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from ad_compiler.ir.nodes import IF, LOOP, Node
from ad_compiler.primitives import memory
from ad_compiler.primitives.core import root_of
from ad_compiler.transforms.analysis.activity import Activity
from ad_compiler.transforms.analysis.dependences import Access, accesses_in, may_follow
from ad_compiler.transforms.tuning import MOST_COMPARED_ACCESSES


def _is_plain(store: Access, root: Any, depth: int) -> bool:
    node = store.node
    is_direct = node.op in (memory.write, memory.accumulate) and root_of(node.operands[0]) is root
    return is_direct and all(each.op in (LOOP, IF) for each in store.around[depth:])


def first_writes(activity: Activity) -> set[Node]:
    aliases, depths = activity.aliases, dict[Any, int]()
    stores: dict[Any, list[Access]] = defaultdict(list)
    for access in accesses_in(activity.body):
        node = access.node
        if node.op is memory.empty or (node.op is memory.new and node.operands[0] not in activity):
            depths[node.result] = len(access.around)
        elif not node.regions:
            for group in aliases.stores(node):
                stores[group].append(access)
    found: set[Node] = set()
    for root, depth in depths.items():
        own = stores[group := aliases.find(root)]
        if root not in activity or group in aliases.travelling or len(own) > MOST_COMPARED_ACCESSES:
            continue
        if all(_is_plain(store, root, depth) for store in own):
            writes = (store for store in own if store.node.op is memory.write)
            found.update(x.node for x in writes if not any(may_follow(y, x, depth) for y in own))
    return found
