"""Merges the thin or outer products that a loop adds to one matrix into one product after it.

This is the weight gradient of a recurrent layer. One thick product runs several times faster, and
its operands take about as much memory as the tape or the array that the loop reads.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ad_compiler.ir import sizes
from ad_compiler.ir.builder import Builder
from ad_compiler.ir.flow import Aliases, is_memory
from ad_compiler.ir.nodes import LOOP, Block, Node, Var, defined, mentioned, type_of
from ad_compiler.ir.types import FLOAT32, FLOAT64, Type
from ad_compiler.primitives import memory, reductions, views
from ad_compiler.primitives.core import Role, Term, has_effect, is_view, role_of, root_of
from ad_compiler.primitives.elementwise import multiply
from ad_compiler.primitives.views import At, whole

# Products below this many result elements gain nothing.
SMALLEST_RESULT = 1024
# With no tape, the factors may be this many times as large as the rows that the loop walks.
MOST_GROWTH = 4


def _factors(product: Node) -> tuple[Any, Any] | None:
    """The operands of a product of matrices, or the column and the row of an outer product."""
    if product.op not in (reductions.matmul, multiply) or product.result.type.rank != 2:
        return None
    if product.op is reductions.matmul:
        return product.operands[0], product.operands[1]
    rows, columns = product.result.type.shape
    for a, b in (product.operands, product.operands[::-1]):
        if type_of(a).shape == (rows, 1) and type_of(b).shape in ((columns,), (1, columns)):
            return a, b
    return None


def _is_affordable(body: Block, factors: Sequence[Var]) -> bool:
    """Whether keeping every iteration's factors takes memory like that of what the loop reads."""
    if any(node.op is memory.get for node in body.nodes):
        return True
    counts = [sizes.static_size(factor.type.shape) for factor in factors]
    return None not in counts and any(
        _walks(factor, body) and sum(counts) <= MOST_GROWTH * count  # type: ignore[arg-type, operator]
        for factor, count in zip(factors, counts, strict=True)
    )


def _walks(var: Any, body: Block) -> bool:
    """Whether this is each iteration's own part of an outer array."""
    if not is_view(var) or root_of(var) in set(defined(body)):
        return False
    return body.params[0] in mentioned([*var.node.attrs.values()]) or _walks(
        var.node.operands[0], body
    )


def _candidates(loop: Node, aliases: Aliases) -> list[tuple[Node, Any, Any]]:
    """Each accumulation in the loop's own block that qualifies, with its factors."""
    (body,), found = loop.regions, []
    local, uses = set(defined(body)), body.use_counts()
    observed = {
        aliases.find(x)
        for node in body.walk()
        if node.op is not memory.accumulate and role_of(node.op) is not Role.VIEW
        for x in node.operands
        if is_memory(x)
    }
    if any(has_effect(node.op) for node in body.walk()):
        observed |= aliases.reachable(aliases.outer)  # the caller sees its arrays after a failure
    for node in body.nodes if not loop.attrs["guarded"] else ():
        if node.op is not memory.accumulate or node.operands[2:]:
            continue
        target, share = node.operands
        if share not in local or not share.node or not (factors := _factors(share.node)):  # type: ignore[union-attr]
            continue
        shapes = [type_of(x).shape for x in (target, share, *factors)]
        size = sizes.static_size(shapes[0])
        is_outer = shapes[2][1] == 1
        is_large = shapes[0] == shapes[1] and (
            is_outer if size is None else size >= SMALLEST_RESULT
        )
        is_invariant = target not in local and local.isdisjoint(mentioned(shapes))
        # An operand that is the same in every iteration would be stored once for each.
        varies = all(root_of(x) in local or _walks(x, body) for x in factors)
        is_plain = varies and uses[share] == 1 and aliases.find(target) not in observed
        is_float = type_of(target).dtype in (FLOAT32, FLOAT64)
        if is_large and is_invariant and is_plain and is_float and _is_affordable(body, factors):
            found.append((node, *factors))
    return found


def _defer(loop: Node, store: Node, a: Var, b: Var, before: Builder, after: Builder) -> None:
    (body,) = loop.regions
    start, stop, step = (loop.attrs[key] for key in ("start", "stop", "step"))
    trips = sizes.maximum(sizes.trip_count(start, stop, step), 0)
    done = sizes.floor_divide(sizes.of(body.params[0]) - start, step)
    inside = Builder()
    inside.origin = before.origin = after.origin = store.origin
    left, right = Term(inside, a), Term(inside, b)
    stacks = []
    for factor in (reductions.swap_last(left), right.reshape((left.shape[1], right.shape[-1]))):
        rows: Var = memory.empty.emit(before, type=Type(factor.dtype, (trips, *factor.shape)))
        place = views.index.emit(inside, rows, items=(At(done), *whole(factor.shape)))
        memory.write.emit(inside, place, factor.operand)
        stacked = Term(after, memory.read.emit(after, rows))
        stacks.append(stacked.reshape((trips * factor.shape[0], factor.shape[1])))
    total = reductions.swap_last(stacks[0]) @ stacks[1]
    memory.accumulate.emit(after, store.operands[0], total.operand)
    body.replace(store, inside.block.nodes)


def batch_products(body: Block) -> Block:
    """In place."""
    aliases = Aliases(body)
    for block in body.blocks():
        for loop in [node for node in block.nodes if node.op is LOOP]:
            before, after = Builder(), Builder()
            for store, a, b in _candidates(loop, aliases):
                _defer(loop, store, a, b, before, after)
            block.replace(loop, [*before.block.nodes, loop, *after.block.nodes])
    return body
