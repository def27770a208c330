"""Decides which values of a block its adjoint keeps, and which it computes again.

This is a minimum cut: keeping a value costs memory traffic, and computing it again costs
arithmetic and needs its operands in turn.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict, deque
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from ad_compiler.ir.effects import Effect
from ad_compiler.ir.flow import effects_of, is_memory
from ad_compiler.ir.nodes import (
    CALL,
    CHECKPOINT,
    CUSTOM,
    IF,
    LOOP,
    RECUR,
    Block,
    Const,
    Node,
    Var,
    defined,
    mentioned,
    type_of,
    uses,
)
from ad_compiler.primitives import elementwise, memory, reductions
from ad_compiler.primitives.core import Primitive, Role
from ad_compiler.transforms.tuning import (
    KEEP_BLOCK,
    KEEP_TINY,
    TAPE_FREE_FACTOR,
    TYPICAL_EXTENT,
    typical_size,
)

SOURCE, SINK = "source", "sink"


class Plan(NamedTuple):
    kept: list[Var]
    steps: list[Var | Node]  # in the block's order: a value to fetch, or a node to repeat


def _cost_to_keep(var: Var, each: float) -> float:
    if is_memory(var):
        return KEEP_BLOCK
    elements = typical_size(var.type.shape)
    return KEEP_TINY * elements if var.type.is_tiny else KEEP_BLOCK + each * elements


def _work(node: Node) -> float:
    if node.regions:
        arms = [sum(map(_work, region.nodes)) for region in node.regions]
        return 2 + sum(arms) / len(arms) * (TYPICAL_EXTENT if node.op is LOOP else 1)
    if node.op is CALL:
        return sum(map(_work, node.attrs["function"].body.nodes))
    if node.op is reductions.matmul:
        inner = type_of(node.operands[0]).shape[-1:]
        return typical_size(node.result.type.shape + inner) / (1 if node.result.type.is_tiny else 2)
    exponent = node.operands[1] if node.op is elementwise.power else None
    if isinstance(exponent, Const) and exponent.value.real % 1 == 0:
        return 3 * typical_size(node.result.type.shape)  # a few products
    largest = max(
        (typical_size(type_of(x).shape) for x in (*node.operands, *node.results)), default=1
    )
    reads_all = node.op not in (memory.gather, memory.get, memory.read)
    return getattr(node.op, "cost", 1) * (
        largest if reads_all else typical_size(node.result.type.shape)
    )


def _is_repeatable(node: Node) -> bool:
    if isinstance(node.op, Primitive):
        return node.op.role in (Role.PURE, Role.VIEW) or node.op is memory.get
    if node.op not in (IF, LOOP, CUSTOM, CHECKPOINT):
        return False
    touches_memory = any(map(is_memory, (*uses(node), *node.results)))
    return not touches_memory and not any(
        each.op is RECUR or Effect.ORDERED in effects_of(each) for each in node.walk()
    )


def plan(
    block: Block,
    needed: Iterable[Var],
    given: Collection[Var],
    keep_large: float,
    pinned: Collection[Var] = (),
) -> Plan:
    """A loop's index is `given` without being kept. What is `pinned` is never made again.

    `keep_large` is the cost of keeping an array, by element. At zero, only views are made again.
    """
    frugal = keep_large > 0
    own = set(defined(block)).difference(given)
    graph: dict[Any, dict[Any, float]] = defaultdict(dict)
    pending = [var for var in needed if var in own]
    for var in pending:
        graph[var][SINK] = math.inf
    seen: set[Any] = set()
    repeat_all = 0.0
    work, is_repeatable = functools.cache(_work), functools.cache(_is_repeatable)
    while pending:
        if (var := pending.pop()) in seen:
            continue
        seen.add(var)
        inputs = [(extent, var) for extent in mentioned(var.type.shape)]
        node = var.node
        is_view = node is not None and node.op is not CALL and var.type.shape and work(node) == 0
        if node is None or var in pinned or not (frugal or is_view) or not is_repeatable(node):
            graph[SOURCE][var], repeat_all = _cost_to_keep(var, keep_large), math.inf
        else:
            graph[node][var] = _cost_to_keep(var, keep_large)
            if node not in graph[SOURCE]:
                graph[SOURCE][node] = work(node)
                repeat_all += graph[SOURCE][node]
                inputs += [(operand, node) for operand in uses(node)]  # type: ignore[misc]
        for operand, user in inputs:
            if operand in own:
                graph[operand][user] = math.inf
                pending.append(operand)
    if frugal:
        cut, adjoint_side = minimum_cut(graph)
    is_scalar_loop = bool(given) and all(
        var.type.is_tiny for var in seen if var.type.is_value and var.node and work(var.node)
    )
    if not frugal or repeat_all <= (TAPE_FREE_FACTOR if is_scalar_loop else 1) * (cut + KEEP_TINY):
        adjoint_side = set(graph)
    return _ordered(block, needed, own, adjoint_side)


def _ordered(block: Block, needed: Iterable[Var], own: set[Var], repeated: set[Any]) -> Plan:
    wanted: set[Any] = set()
    pending = list(needed)
    while pending:
        if (var := pending.pop()) in own and var not in wanted:
            wanted.add(var)
            pending += mentioned(var.type.shape)
            if var.node in repeated and var.node not in wanted:
                wanted.add(var.node)
                pending += uses(var.node)  # type: ignore[arg-type]
    steps: list[Any] = [param for param in block.params if param in wanted]
    for node in block.nodes:
        steps += [node] if node in wanted else [var for var in node.results if var in wanted]
    return Plan([step for step in steps if isinstance(step, Var)], steps)


def minimum_cut(capacities: dict[Any, dict[Any, float]]) -> tuple[float, set[Any]]:
    """The value of a minimum cut and its sink's side, by Edmonds and Karp's method."""
    spare = defaultdict(dict, {vertex: dict(edges) for vertex, edges in capacities.items()})
    total = 0.0
    while True:
        previous, queue = {SOURCE: None}, deque([SOURCE])
        while queue and SINK not in previous:
            vertex = queue.popleft()
            for other, capacity in spare[vertex].items():
                if capacity > 0 and other not in previous:
                    previous[other] = vertex  # type: ignore[assignment]
                    queue.append(other)
        if SINK not in previous:
            return total, set(capacities) - set(previous)
        path: list[tuple[Any, Any]] = []
        vertex = SINK
        while (before := previous[vertex]) is not None:
            path.append((before, vertex))
            vertex = before
        flow = min(spare[a][b] for a, b in path)
        total += flow
        for a, b in path:
            spare[a][b] -= flow
            spare[b][a] = spare[b].get(a, 0) + flow
