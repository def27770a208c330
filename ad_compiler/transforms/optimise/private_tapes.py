"""Lets each iteration of a map's adjoint run its own forward pass again, in place of a nested tape.

A tape of tapes would tie the iterations to one memory pool. Without it both loops are maps whose
tapes never leave a thread, which is what a GPU needs.
"""

from __future__ import annotations

from ad_compiler.ir.builder import Rewriter
from ad_compiler.ir.effects import Effect
from ad_compiler.ir.flow import Aliases, effects_of, is_memory
from ad_compiler.ir.nodes import LOOP, RECUR, Block, Node, Var, is_counted, uses
from ad_compiler.primitives import memory
from ad_compiler.primitives.core import Role, role_of
from ad_compiler.transforms.analysis.independence import summed_arrays
from ad_compiler.transforms.analysis.sequences import Sequences


class _Replay(Rewriter):
    """Copies a forward body without what it does to the world, and then an adjoint's body."""

    def __init__(self, aliases: Aliases, outer: set[object], append: Node) -> None:
        super().__init__()
        self.aliases, self.outer, self.append = aliases, outer, append

    def visit(self, node: Node) -> None:
        if node.op is memory.get and node.operands[0] is self.append.operands[0]:
            self.mapping[node.result] = self.operand(self.append.operands[1 + node.attrs["field"]])
            return
        is_store = role_of(node.op) is Role.STORE
        is_outer = is_store and self.aliases.find(node.operands[0]) in self.outer
        if not (self.outer and (is_outer or node.op is memory.check)):
            self.copy(node)


def _privatise(loop: Node, body: Block) -> bool:
    (forward,), outer = loop.regions, set(uses(loop))
    appends = [x for x in forward.nodes if x.op is memory.append and x.operands[0] in outer]
    if len(appends) != 1:
        return False
    (append,), sequences, aliases = appends, Sequences(body), Aliases(body)
    tape: Var = append.operands[0]  # type: ignore[assignment]
    fields = enumerate(append.operands[1:])
    reader = sequences.reader(loop, tape)
    if not reader or all(not is_memory(x) and sequences.field_type(tape, k) for k, x in fields):
        return False
    held = aliases.reachable([tape])
    shared = {aliases.find(x) for x in outer if is_memory(x)}
    loaded = {aliases.find(x.operands[0]) for x in forward.walk() if role_of(x.op) is Role.LOAD}
    is_pure = not any(x.op is RECUR or Effect.ORDERED in effects_of(x) for x in forward.walk())
    is_apart = held.isdisjoint(shared - {aliases.find(tape)}) and loaded.isdisjoint(shared)
    if not (is_pure and is_apart) or summed_arrays(loop, aliases, held) is None:
        return False
    (backward,), replay = reader.regions, _Replay(aliases, shared, append)
    replay.splice(forward, backward.params[:1])
    replay.outer = set()
    backward.results = replay.splice(backward)
    backward.nodes = replay.builder.block.nodes
    forward.nodes.remove(append)
    return True


def privatise_tapes(body: Block) -> bool:
    """In place. Says whether it changed anything."""
    tried: set[Node] = set()
    changed = False
    while loop := next((x for x in body.walk() if x.op is LOOP and x not in tried), None):
        tried.add(loop)
        changed |= is_counted(loop) and not loop.operands and _privatise(loop, body)
    return changed
