"""Proves that the iterations of a loop are independent.

A user's loop, `vmap` and a Jacobian are all proved so in one way, since any of them may write.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from ad_compiler.ir import sizes
from ad_compiler.ir.flow import Aliases
from ad_compiler.ir.nodes import IF, LOOP, Block, Node, Var, uses
from ad_compiler.ir.types import FORMATS
from ad_compiler.primitives import memory, views
from ad_compiler.primitives.core import Role, is_view, role_of, root_of
from ad_compiler.primitives.views import At
from ad_compiler.transforms.analysis.dependences import accesses_in, may_meet_later
from ad_compiler.transforms.tuning import MOST_COMPARED_ACCESSES


def _own_parts(access: Node, indices: Sequence[Var], outer: set[Var]) -> set[Any]:
    """Each (array, axis, position) that confines an access, and differs in every iteration."""
    var: Any = access.operands[0]
    while var not in outer and is_view(var) and var.node.operands[0] not in outer:
        var = var.node.operands[0]
    if var in outer or var.node is None or var.node.op is not views.index:
        return set()
    items = [item for item in var.node.attrs["items"] if item is not None]
    return {
        (var.node.operands[0], axis, item.position)
        for axis, item in enumerate(items)
        for index in indices
        if isinstance(item, At) and isinstance(step := sizes.coefficient(item.position, index), int)
        if step and set(sizes.symbols(item.position)) <= outer | {index}
    }


def _are_divided(loop: Node, nodes: Sequence[Node]) -> bool:
    """Whether no two iterations meet at an element that one of them changes."""
    if len(nodes) > MOST_COMPARED_ACCESSES:
        return False
    accesses = [x for x in accesses_in(Block(nodes=[loop])) if x.node in nodes]
    return all(node.op in (IF, LOOP) for x in accesses for node in x.around) and not any(
        may_meet_later(a, b)
        for a in accesses
        for b in accesses
        if Role.STORE in (a.node.op.role, b.node.op.role)
    )


def summed_arrays(loop: Node, aliases: Aliases, ignored: Collection[Any] = ()) -> list[Var] | None:
    """The references that all iterations add to, or None if iterations depend on one another.

    Any other memory that the loop changes is divided among the iterations, or is of the
    `ignored` alias classes.
    """
    (body,), outer = loop.regions, set(uses(loop))
    if loop.operands or loop.attrs["stop"] is None:
        return None
    changed = aliases.stores(loop) & aliases.reachable(outer)  # the rest is one iteration's own
    changed = changed.difference(ignored)
    if not changed.isdisjoint(aliases.travelling):
        return None
    accesses = defaultdict(list)
    for node in body.walk():
        if role_of(node.op) in (Role.LOAD, Role.STORE):
            accesses[aliases.find(node.operands[0])].append(node)
    inner = [node.regions[0] for node in body.nodes if node.op is LOOP]
    indices = [block.params[0] for block in (inner if "batches" in loop.attrs else [body])]
    summed = []
    for group, nodes in accesses.items():
        if group not in changed or set.intersection(
            *(_own_parts(n, indices, outer) for n in nodes)
        ):
            continue
        root, *others = {root_of(node.operands[0]) for node in nodes}
        if not others and root.type.is_reference and _are_divided(loop, nodes):
            continue
        if (
            others
            or FORMATS[root.type.dtype].is_narrow_float
            or any(x.op is not memory.accumulate for x in nodes)
        ):
            return None
        summed.append(root)
    return summed
