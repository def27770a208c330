"""Which arrays of the frontend's IR may have the memory of which others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from ad_compiler.ir.effects import Effect
from ad_compiler.ir.flow import Aliases, transfers
from ad_compiler.ir.nodes import LOOP, Block, Var
from ad_compiler.primitives import memory
from ad_compiler.primitives.core import is_view


class Sharing:
    def __init__(self, body: Block) -> None:
        self.body = body
        self._sources: dict[Any, list[Any]] = defaultdict(list)
        for source, target, node, _ in transfers(body):
            if node.op is LOOP and node.attrs["nonempty"] and target in node.results:
                source = node.regions[0].results[node.results.index(target)]
            self._sources[target].append(source)
        lists = Aliases(body)
        for node in body.walk():
            if node.op is memory.get:
                self._sources[node.result].append(lists.slot(node.operands[0], node.attrs["field"]))
            for position, field in enumerate(node.operands[1:] if node.op is memory.append else ()):
                self._sources[lists.slot(node.operands[0], position)].append(field)

    def ancestors(self, operands: Iterable[Any]) -> set[Var]:
        """These arrays, and all that they may be or be views of."""
        found: set[Var] = set()
        pending = list(operands)
        while pending:
            if isinstance(var := pending.pop(), Var) and var not in found:
                found.add(var)
                pending += var.node.operands[:1] if is_view(var) else self.sources(var)  # type: ignore[union-attr]
        return found

    def sources(self, var: Any) -> list[Any]:
        """What a variable stands for that a region or a list gives."""
        return self._sources.get(var, [])

    def written(self) -> set[Var]:
        """The arrays that the program may write to."""
        stores = (x for x in self.body.walk() if x.op in (memory.write, memory.accumulate))
        return self.ancestors(node.operands[0] for node in stores)

    def is_seen_outside(self) -> bool:
        """Whether the program prints, communicates, or may write to an array of the caller's."""
        is_ordered = any(Effect.ORDERED in node.op.effects for node in self.body.walk())
        return is_ordered or not self.written().isdisjoint(self.body.params)
