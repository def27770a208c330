"""Interchanges two loops, so that the inner one walks along the rows of its arrays.

An outer loop whose iterations are independent may move inward: each of them keeps its own order.
"""

from __future__ import annotations

from typing import NamedTuple

from ad_compiler.ir import sizes
from ad_compiler.ir.builder import Rewriter
from ad_compiler.ir.flow import Aliases, effects_of
from ad_compiler.ir.nodes import (
    IF,
    LOOP,
    Block,
    Const,
    Node,
    Var,
    defined,
    is_counted,
    mentioned,
    type_of,
    uses,
)
from ad_compiler.primitives import memory, views
from ad_compiler.primitives.core import Role, is_view, role_of, root_of
from ad_compiler.primitives.views import At
from ad_compiler.transforms.analysis.dependences import items_of
from ad_compiler.transforms.analysis.independence import summed_arrays
from ad_compiler.transforms.cleanup.algebra import made_by
from ad_compiler.transforms.tuning import SHORTEST_INNER_LOOP


def _is_plain(node: Node) -> bool:
    return is_counted(node) and not node.operands


def can_repeat(node: Node, changed: frozenset[Var], aliases: Aliases) -> bool:
    """Whether a node of the outer loop costs next to nothing if it moves into the inner one."""
    if role_of(node.op) is Role.VIEW:
        return True
    is_steady = node.op is memory.read and aliases.find(node.operands[0]) not in changed
    is_cheap = role_of(node.op) is Role.PURE and node.op.cost <= 1
    return (is_steady or is_cheap) and node.result.type.is_scalar


def _is_scalar_code(node: Node) -> bool:
    is_access = role_of(node.op) in (Role.PURE, Role.LOAD, Role.STORE) or node.op is IF
    are_scalars = not any(x.type.shape for x in mentioned([node.operands, node.results]))
    return not effects_of(node) and (role_of(node.op) is Role.VIEW or (is_access and are_scalars))


def _jumps(body: Block, index: Var) -> int:
    """How many elements of arrays change their row as `index` moves."""
    count = 0
    for node in body.walk():
        if node.op is views.index and not node.result.type.shape and is_view(node.result):
            items = [item for item in items_of(node.result) or () if isinstance(item, At)]
            is_dense = len(items) == root_of(node.result).type.rank
            count += is_dense and index in mentioned(items[:-1])
    return count


class _Nest(NamedTuple):
    """A loop round one other. `total` is a sum of the inner loop, which the outer only stores."""

    outer: Node
    inner: Node
    others: list[Node]
    total: tuple[Node, Node, Node] | None  # its allocation, its last read, and the store


def _stored_total(body: Block, inner: Node, aliases: Aliases) -> tuple[Node, Node, Node] | None:
    store, counts = body.nodes[-1], body.use_counts()
    if store.op not in (memory.write, memory.accumulate) or len(store.operands) != 2:
        return None
    read = made_by(store.operands[1], memory.read)
    new = read and made_by(read.operands[0], memory.new)
    if new not in body.nodes or new.result.type.shape or type_of(store.operands[0]).shape:
        return None
    adding = [x for x in inner.walk() if x.op is memory.accumulate and x.operands[0] is new.result]
    is_apart = aliases.find(store.operands[0]) not in aliases.reachable(uses(inner))
    is_sum = counts[new.result] == len(adding) + 1 and counts[read.result] == 1
    is_late = read in body.nodes[body.nodes.index(inner) :]
    is_zero = new.operands[0] == Const(0, new.result.type.dtype)
    return (new, read, store) if is_apart and is_sum and is_late and is_zero else None


def inner_loop(outer: Node) -> Node | None:
    """The one loop in `outer`, if the two run over a rectangle and carry nothing."""
    (body,) = outer.regions
    loops = [node for node in body.nodes if node.op is LOOP]
    if len(loops) != 1 or not _is_plain(outer) or not _is_plain(inner := loops[0]):
        return None
    return inner if set(defined(body)).isdisjoint(mentioned([*inner.attrs.values()])) else None


def _nest(outer: Node, aliases: Aliases) -> _Nest | None:
    (body,) = outer.regions
    if (inner := inner_loop(outer)) is None:
        return None
    total = _stored_total(body, inner, aliases)
    return _Nest(outer, inner, [x for x in body.nodes if x not in (inner, *(total or ()))], total)


def _gains(nest: _Nest, aliases: Aliases) -> bool:
    (body,), (nested,), attrs = nest.outer.regions, nest.inner.regions, nest.outer.attrs
    trips = sizes.trip_count(attrs["start"], attrs["stop"], attrs["step"])
    changed = aliases.stores(nest.outer)
    return (
        (not isinstance(trips, int) or trips >= SHORTEST_INNER_LOOP)
        and _jumps(nested, nested.params[0]) > _jumps(body, body.params[0])
        and all(can_repeat(node, changed, aliases) for node in nest.others)
        and all(map(_is_scalar_code, (*nest.others, *nested.walk())))
        and summed_arrays(nest.outer, aliases) is not None
    )


def _summed_in_place(nest: _Nest, new: Node, store: Node) -> list[Node]:
    """The terms go straight to where their total went. Gives the loop that must clear it first."""
    for node in nest.inner.walk():
        node.operands = [store.operands[0] if x is new.result else x for x in node.operands]
    if store.op is memory.accumulate:
        return []
    clear = Node(memory.write, [store.operands[0], new.operands[0]], {}, [], [], store.origin)
    body = Rewriter().region(Block(nest.outer.regions[0].params, [*nest.others, clear]))
    return [Node(LOOP, [], dict(nest.outer.attrs), [], [body], nest.outer.origin)]


def _interchanged(nest: _Nest) -> list[Node]:
    outer, inner, others, total = nest
    before = _summed_in_place(nest, total[0], total[2]) if total else []
    (first,), (second,) = outer.regions, inner.regions
    first.nodes, second.nodes = [inner], [*others, *second.nodes]
    first.params, second.params = second.params, first.params
    # The inner loop may have been known to run only because the outer did.
    is_entered = outer.attrs["nonempty"] and inner.attrs["nonempty"]
    outer.attrs, inner.attrs = inner.attrs | {"nonempty": is_entered}, outer.attrs
    return [*before, outer]


def interchange_loops(body: Block) -> bool:
    """In place. Says whether any were."""
    aliases = Aliases(body)
    loops = ((x, block) for block in body.blocks() for x in block.nodes if x.op is LOOP)
    nests = ((_nest(outer, aliases), block) for outer, block in loops)
    found = [(nest, block) for nest, block in nests if nest and _gains(nest, aliases)]
    for nest, block in found:
        block.replace(nest.outer, _interchanged(nest))
    return bool(found)
