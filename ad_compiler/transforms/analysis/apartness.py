"""Proves that two references of one alias class are never the same memory."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any

from ad_compiler.ir.flow import Aliases, transfers
from ad_compiler.ir.nodes import RECUR, RECURSIVE, Block, Node, Operand, Var
from ad_compiler.primitives.core import Role, role_of, root_of


class Apartness:
    """For one block. Its parameters may alias if they have equal `classes`."""

    def __init__(self, body: Block, aliases: Aliases, classes: Mapping[Var, Hashable]) -> None:
        self.body, self.aliases, self.classes = body, aliases, classes

    @functools.cached_property
    def _sources(self) -> dict[Var, tuple[Node, list[Operand]]]:
        sources: dict[Var, list[Operand]] = defaultdict(list)
        found = {}
        for source, target, node, _ in transfers(self.body):
            sources[target].append(source)
            found[target] = node, sources[target]
        return found

    def holds(self, a: Var, b: Var) -> bool:
        return self._holds(a, b, set())

    def _holds(self, a: Any, b: Any, assumed: set[Any]) -> bool:
        """By induction, two arrays that a loop only swaps stay apart."""
        a, b = sorted((root_of(a), root_of(b)), key=lambda var: var.serial)
        if a is b or self.aliases.find(a) != self.aliases.find(b) or (a, b) in assumed:
            return a is not b
        assumed.add((a, b))
        if b not in self._sources:
            is_new = b.node is not None and role_of(b.node.op) is Role.ALLOCATE
            return is_new or self.classes.get(a, 0) != self.classes.get(b, 0)
        node, sources = self._sources[b]
        own, others = self._sources.get(a, (None, []))
        is_joint = own is node and a.node is b.node
        pairs = zip(others if is_joint else itertools.repeat(a), sources, strict=False)
        return node.op not in (RECURSIVE, RECUR) and all(
            self._holds(x, y, assumed) for x, y in pairs
        )
