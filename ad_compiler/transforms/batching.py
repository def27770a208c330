"""Merges the thin matrix products that a loop adds to one matrix into one product after it.

This is the weight gradient of a recurrent layer. One thick product runs several times faster, and
its operands take no more memory than the tape that the loop reads.
"""

from __future__ import annotations

from ad_compiler.ir import sizes
from ad_compiler.ir.builder import Builder
from ad_compiler.ir.flow import Aliases, is_memory
from ad_compiler.ir.nodes import LOOP, Block, Node, Var, defined, mentioned
from ad_compiler.ir.types import Type
from ad_compiler.primitives import memory, reductions, views
from ad_compiler.primitives.core import Role, Term, role_of, root_of
from ad_compiler.primitives.views import At, whole
from ad_compiler.transforms.algebra import made_by

# Products below this many result elements gain nothing.
SMALLEST_RESULT = 1024


def _candidates(loop: Node, aliases: Aliases) -> list[tuple[Node, Node]]:
    """Each accumulation in the loop's own block that qualifies, with its product."""
    (body,), found = loop.regions, []
    local = set(defined(body))
    if loop.attrs["guarded"] or not any(node.op is memory.get for node in body.nodes):
        return []
    uses = body.use_counts()
    observed = {
        aliases.find(x)
        for node in body.walk()
        if node.op is not memory.accumulate and role_of(node.op) is not Role.VIEW
        for x in node.operands
        if is_memory(x)
    }
    for node in body.nodes:
        product = node.op is memory.accumulate and made_by(node.operands[1], reductions.matmul)
        if not product or len(node.operands) > 2 or product not in body.nodes:
            continue
        target, shape = node.operands[0], product.result.type.shape
        is_large = len(shape) == 2 and (sizes.static_size(shape) or 0) >= SMALLEST_RESULT
        is_invariant = target not in local and local.isdisjoint(
            mentioned(product.operands[0].type.shape)
        )
        # An operand that is the same in every iteration would be stored once for each.
        varies = local.issuperset(map(root_of, product.operands))
        is_plain = varies and uses[product.result] == 1 and aliases.find(target) not in observed
        if is_large and is_invariant and is_plain and target.type.shape == shape:  # type: ignore[union-attr]
            found.append((node, product))
    return found


def _defer(loop: Node, store: Node, product: Node, before: Builder, after: Builder) -> None:
    (body,) = loop.regions
    start, stop, step = (loop.attrs[key] for key in ("start", "stop", "step"))
    trips = sizes.maximum(sizes.trip_count(start, stop, step), 0)
    done = sizes.floor_divide(sizes.of(body.params[0]) - start, step)
    inside = Builder()
    inside.origin = before.origin = after.origin = product.origin
    left, right = (Term(inside, x) for x in product.operands)
    stacks = []
    for factor in (reductions.swap_last(left), right):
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
            for store, product in _candidates(loop, aliases):
                _defer(loop, store, product, before, after)
            block.replace(loop, [*before.block.nodes, loop, *after.block.nodes])
    return body
