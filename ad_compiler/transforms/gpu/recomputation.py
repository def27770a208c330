"""Chooses what is in memory where a program needs the most: between a function and its adjoint.

On a GPU, element-wise arithmetic inside a kernel costs far less than the memory for its result.
So this is a minimum cut in bytes, and what lies beyond it is computed again when it is needed.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ad_compiler.ir.builder import Rewriter
from ad_compiler.ir.nodes import Block, Node, Var, uses
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory, views
from ad_compiler.primitives.reductions import Reduction
from ad_compiler.transforms.autodiff.residuals import SINK, SOURCE, minimum_cut
from ad_compiler.transforms.cleanup.algebra import made_by
from ad_compiler.transforms.cleanup.dead_code import remove_dead_code
from ad_compiler.transforms.tuning import BYTES_PER_ADDITION, SMALLEST_REMADE, typical_size

_FREE = (views.index, views.transpose, views.reshape, views.broadcast, views.unfold)


def _is_large(var: Any) -> bool:
    is_array = isinstance(var, Var) and var.type.is_value
    return is_array and typical_size(var.type.shape) >= SMALLEST_REMADE


def _bytes(var: Var) -> int:
    """What keeping it costs. The caller's arrays are there in any case."""
    is_given = var.node is None or (var.node.op is memory.read and len(var.node.operands) == 1)
    return 0 if is_given else typical_size(var.type.shape) * var.type.dtype.itemsize


def _is_fusible(node: Node) -> bool:
    return isinstance(node.op, ew.Elementwise) or node.op is ew.cast or node.op in _FREE


def _stored(var: Var) -> Var:
    is_view = var.node is not None and var.node.op in _FREE and _is_large(var.node.operands[0])
    return _stored(var.node.operands[0]) if is_view else var  # type: ignore[union-attr, arg-type]


def _fullest(body: Block) -> int:
    """The position of the node before which the most bytes wait."""
    last = {_stored(x): k for k, node in enumerate(body.nodes) for x in uses(node, extents=False)}
    changes = [0] * (len(body.nodes) + 1)
    for position, node in enumerate(body.nodes):
        # What the next few nodes use up is only passing through a kernel.
        for var in (x for x in node.results if _is_large(x) and last.get(x, 0) > position + 8):
            changes[position + 1] += _bytes(var)
            changes[last[var] + 1] -= _bytes(var)
    totals = list(itertools.accumulate(changes))
    return totals.index(max(totals))


def _components(edges: dict[Any, dict[Any, float]]) -> Iterator[dict[Any, dict[Any, float]]]:
    """A cut takes time in proportion to the square of its graph, and layers share few values."""
    neighbours = defaultdict(list)
    inner = [(a, b) for a in edges if a is not SOURCE for b in edges[a] if b is not SINK]
    for a, b in inner:
        neighbours[a].append(b)
        neighbours[b].append(a)
    seen: set[Any] = set()
    for start in (x for x in neighbours if x not in seen):
        members = [start]
        seen.add(start)
        for vertex in members:
            members += (new := [x for x in dict.fromkeys(neighbours[vertex]) if x not in seen])
            seen.update(new)
        fed = {x: edges[SOURCE][x] for x in members if x in edges[SOURCE]}
        yield {SOURCE: fed} | {x: edges[x] for x in members}


def _repeated(body: Block, border: int) -> set[Node]:
    early = {var for node in body.nodes[:border] for var in node.results if _is_large(var)}
    edges: dict[Any, dict[Any, float]] = defaultdict(dict)
    kept = {_stored(x) for x in body.results if isinstance(x, Var)}
    for node in body.nodes[border:]:
        for var in uses(node, extents=False):
            if var in early:
                edges[var][SINK] = math.inf
            # A library or a region reads it from memory, so making it again would take a kernel.
            if not (_is_fusible(node) or isinstance(node.op, Reduction)):
                kept.add(_stored(var))
    for node in reversed(body.nodes[:border]):
        for var in (x for x in node.results if x in edges):
            if var in kept or not _is_fusible(node) or node.op.effects:
                edges[SOURCE][var] = 0 if var in kept else _bytes(var)
                continue
            is_free = node.op in _FREE
            work = 0 if is_free else node.op.cost * typical_size(var.type.shape)
            edges[SOURCE][node] = work * BYTES_PER_ADDITION
            edges[node][var] = math.inf if is_free else _bytes(var)
            for operand in filter(early.__contains__, node.operands):
                edges[operand][node] = math.inf
    beyond = (x for graph in _components(edges) for x in minimum_cut(graph)[1])
    return {x for x in beyond if isinstance(x, Node)}


class _Recomputer(Rewriter):
    def run(self, body: Block, border: int, repeated: set[Node]) -> Block:
        def renew(user: Node) -> None:
            for var in uses(user, extents=False):
                if var.node in repeated:
                    repeated.remove(var.node)
                    renew(var.node)
            self.builder.origin = user.origin
            self.copy(user)

        self.builder.block.params = body.params
        self.splice(Block(nodes=body.nodes[:border]))
        for node in body.nodes[border:]:
            renew(node)
        self.builder.block.results = self.operands(body.results)
        return self.builder.block


def _is_on_windows(var: Any, depth: int = 3) -> bool:
    """Whether it is a cheap function of sliding windows, as the winners of a pooling are."""
    node = var.node if depth and _is_large(var) else None
    if node is None or node.op in _FREE or not _is_fusible(node) or node.op.cost > 1:
        return False
    return any(made_by(x, views.unfold) or _is_on_windows(x, depth - 1) for x in node.operands)


class _Unsharer(Rewriter):
    """Each use computes such a value anew, since it is several times as large as the image."""

    def visit(self, node: Node) -> None:
        shared: Any = {x: self.operand(x) for x in node.operands if _is_on_windows(x)}
        for operand in shared:
            self.visit(operand.node)
        self.copy(node)
        self.mapping.update(shared)


def recompute(body: Block) -> Block:
    """After the last simplification, which would undo it."""
    if any(node.op is views.unfold for node in body.nodes):
        body = remove_dead_code(_Unsharer().region(body))
    repeated = _repeated(body, border := _fullest(body))
    return _Recomputer().run(body, border, repeated) if repeated else body
