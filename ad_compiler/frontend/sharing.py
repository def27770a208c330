"""Which arrays of the frontend's IR may have the memory of which others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from ad_compiler.ir.flow import Aliases, transfers
from ad_compiler.ir.nodes import Block, Var
from ad_compiler.primitives import memory
from ad_compiler.primitives.core import Role, is_view, role_of


class Sharing:
    def __init__(self, body: Block) -> None:
        self.body = body
        self._sources: dict[Any, list[Any]] = defaultdict(list)
        for source, target, *_ in transfers(body):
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
                pending += var.node.operands[:1] if is_view(var) else self._sources.get(var, ())  # type: ignore[union-attr]
        return found

    def is_seen_outside(self) -> bool:
        """Whether the program prints, communicates, or may write to an array of the caller's."""
        nodes = list(self.body.walk())
        if any(role_of(node.op) is Role.EFFECT and node.op is not memory.check for node in nodes):
            return True
        targets = (x.operands[0] for x in nodes if x.op in (memory.write, memory.accumulate))
        return not self.ancestors(targets).isdisjoint(self.body.params)
