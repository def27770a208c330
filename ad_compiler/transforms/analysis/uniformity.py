"""Which variables differ among the iterations of a loop, and which are the same in all."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from ad_compiler.ir.flow import Aliases, is_memory, transfers
from ad_compiler.ir.nodes import IF, Block, Node, Var, defined, direct_uses, mentioned
from ad_compiler.primitives import memory
from ad_compiler.primitives.core import Role, is_view, role_of, root_of
from ad_compiler.transforms.analysis.activity import reachable


class Uniformity:
    """For loops over one range. An iteration's own memory varies by alias class.

    An array from outside is uniform, though a view of it may vary. Every field of the `tapes`,
    which have a record for each iteration, varies only if what is stored there does.
    """

    def __init__(self, loops: Sequence[Node], aliases: Aliases, tapes: Sequence[Var] = ()) -> None:
        self.aliases, self.tapes = aliases, tapes
        bodies = [loop.regions[0] for loop in loops]
        self.own = {var for body in bodies for block in body.blocks() for var in defined(block)}
        graph: dict[Any, list[Any]] = defaultdict(list)
        for body in bodies:
            for source, target, *_ in transfers(body):
                for var in mentioned(source):
                    graph[self._key(var)].append(self._key(target))
            for source, target in self._edges(body, ()):
                graph[self._key(source) if isinstance(source, Var) else source].append(target)
        self.varying = reachable(graph, [body.params[0] for body in bodies])

    def is_private(self, var: Any) -> bool:
        return root_of(var) in self.own

    def _key(self, var: Var) -> Any:
        is_class = is_memory(var) and not is_view(var) and var in self.own
        return (self.aliases.find(var),) if is_class else var

    def field_key(self, sequence: Any, field: int) -> Any:
        return (self.aliases.slot(sequence, field),)

    def __contains__(self, operand: Any) -> bool:
        return any(self._key(var) in self.varying for var in mentioned(operand))

    def _edges(self, block: Block, flags: tuple[Any, ...]) -> Iterator[tuple[Any, Any]]:
        """`flags` are those of the branches around the block."""
        for node in block.nodes:
            op, operands = node.op, node.operands
            if op is memory.append:
                for field, value in enumerate(operands[1:]):
                    yield from ((x, self.field_key(operands[0], field)) for x in mentioned(value))
            elif op is memory.get:
                yield self.field_key(operands[0], node.attrs["field"]), self._key(node.result)
            elif role_of(op) is Role.STORE and self.is_private(operands[0]):
                target = self._key(root_of(operands[0]))
                yield from ((x, target) for x in mentioned([operands, flags]))
            elif op is IF or not node.regions:
                sources = list(direct_uses(node, extents=False))
                yield from ((x, self._key(result)) for x in sources for result in node.results)
            for region in node.regions:
                yield from self._edges(region, (*flags, *operands) if op is IF else flags)
