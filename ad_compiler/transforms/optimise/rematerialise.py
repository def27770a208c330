"""Computes a large, cheap value again for its last uses, where its operands are alive anyway.

Such are a normalised activation, gathered rows and a patch matrix. Once the adjoint is inlined,
simplification shares them with it, and they would be stored until it runs.
"""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from typing import Any

from ad_compiler.ir.builder import Rewriter
from ad_compiler.ir.nodes import CALL, LOOP, Block, Node, Var, uses
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory, reductions, views
from ad_compiler.primitives.core import is_view, root_of
from ad_compiler.transforms.tuning import LARGEST_KEPT_PATCHES, SMALLEST_REMADE, typical_size

# No nest fuses across these.
_BARRIERS = (CALL, LOOP, reductions.matmul, reductions.sum)


def _size(var: Any) -> int:
    return typical_size(var.type.shape)


def _is_cheap(node: Node) -> bool:
    """And large. The rows that are gathered are often far more than their table has."""
    if node.op is memory.gather:
        return _size(node.result) > _size(node.operands[1]) and not node.result.type.is_tiny
    is_light = isinstance(node.op, ew.Elementwise) and node.op.cost <= 1
    return is_light and _size(node.result) >= SMALLEST_REMADE


class _Planner:
    def __init__(self, block: Block) -> None:
        self.nodes = block.nodes
        self.barriers = [k for k, node in enumerate(block.nodes) if node.op in _BARRIERS]
        self.uses: dict[Var, list[int]] = defaultdict(list)  # directly, or through views
        for position, node in enumerate(block.nodes):
            if not any(map(is_view, node.results)):
                for var in uses(node, extents=False):
                    self.uses[root_of(var)].append(position)
        self.given = {*block.params}
        self.results = set(map(root_of, block.results))
        self.remade: dict[Var, int] = {}  # and from which position on the new one is used

    def _last_run(self, var: Var) -> int | None:
        """Where the uses begin that no barrier parts, if earlier ones are so parted from them."""
        for early, late in reversed(list(itertools.pairwise(self.uses[var]))):
            if bisect.bisect_left(self.barriers, early) < bisect.bisect_left(self.barriers, late):
                return late
        return None

    def _is_at_hand(self, var: Var, like: Var, position: int) -> bool:
        root = root_of(var)
        if root in self.given or 2 * _size(root) <= _size(like):
            return root not in self.remade
        return root not in self.remade and max(self.uses[root], default=0) >= position

    def plan(self) -> dict[Var, int]:
        for node in (x for x in self.nodes if len(x.results) == 1 and not x.regions):
            var = node.result
            is_patches = node.op is views.unfold and _size(var) > LARGEST_KEPT_PATCHES
            if not (is_patches or _is_cheap(node)):
                continue
            position = None if var in self.results else self._last_run(var)
            operands = uses(node, extents=False)
            if position and (
                is_patches or all(self._is_at_hand(x, var, position) for x in operands)
            ):
                self.remade[var] = position
        return self.remade


class _Remaker(Rewriter):
    def __init__(self, remade: dict[Var, int]) -> None:
        super().__init__()
        self.remade, self.done, self.position = remade, set[Var](), -1

    def _renew(self, var: Any) -> None:
        if (
            var not in self.done
            and self.remade.get(root_of(var), self.position + 1) <= self.position
        ):
            self.done.add(var)
            if is_view(var):
                self._renew(var.node.operands[0])
            self.builder.origin = var.node.origin
            self.copy(var.node)

    def run(self, body: Block) -> Block:
        self.builder.block.params = body.params
        for self.position, node in enumerate(body.nodes):
            for var in uses(node, extents=False):
                self._renew(var)
            self.builder.origin = node.origin
            self.copy(node)
        self.builder.block.results = self.operands(body.results)
        return self.builder.block


def rematerialise(body: Block) -> Block:
    """After the last simplification, which would undo it."""
    remade = _Planner(body).plan()
    return _Remaker(remade).run(body) if remade else body
