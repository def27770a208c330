"""Divides a loop's body into stages, each of which may run for many iterations before the next.

A stage ends where a node must wait for a *barrier*: one that is to be done for all those
iterations at once. What must keep its order from one iteration to the next stays in one stage.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ad_compiler.ir.flow import Aliases, effects_of, is_memory
from ad_compiler.ir.nodes import LOOP, Node, Operand, Var, defined, mentioned, type_of, uses
from ad_compiler.primitives import memory, views
from ad_compiler.primitives.core import Role, role_of, root_of
from ad_compiler.primitives.elementwise import Elementwise, cast

# A vertex is a node, a carried parameter, or the hub of a group that must share a stage.
Graph = dict[Any, list[Any]]
_EFFECTS = "effects"


class Iteration:
    """What the nodes of a loop's own block have to do with other iterations."""

    def __init__(self, loop: Node, aliases: Aliases) -> None:
        (self.body,), self.aliases = loop.regions, aliases
        self.local, self.outer = set(defined(self.body)), uses(loop)
        self.has_effects = any(effects_of(node) for node in self.body.walk())
        self.changed = aliases.stores(loop)
        self.repeatable: set[Node] = set()
        for node in filter(self._is_repeatable, self.body.nodes):
            self.repeatable.add(node)
        self.varying = {var for var in self.local if var.node not in self.repeatable}
        for node in self.body.nodes:
            if not self.varying.isdisjoint(uses(node)):
                self.varying.update(node.results)
        # The caller sees its arrays after a failure.
        self.visible = aliases.reachable(aliases.outer if self.has_effects else ()) & self.changed
        own = (var for var in self.local if is_memory(var) and var.node not in self.repeatable)
        # The memory whose accesses must keep their order.
        self.ordered = (self._observed() & self.changed) | self.visible | {*map(aliases.find, own)}

    def is_fixed(self, *operands: Operand) -> bool:
        """Whether these have the same shapes in every iteration."""
        return self.local.isdisjoint(mentioned([type_of(x).shape for x in operands]))

    def _is_repeatable(self, node: Node) -> bool:
        """Whether it costs nothing, and gives the same in any stage."""
        is_load = node.op is memory.get or (node.op is memory.read and not node.operands[1:])
        is_free = role_of(node.op) is Role.VIEW or node.op is views.broadcast
        is_free = is_free or (is_load and self._is_steady(root_of(node.operands[0])))
        return is_free and self.is_fixed(*node.operands, *node.results)

    def _is_steady(self, root: Var) -> bool:
        is_outside = root not in self.local or root.node in self.repeatable
        return is_outside and self.aliases.find(root) not in self.changed

    def _observed(self) -> set[Any]:
        return {
            self.aliases.find(x)
            for node in self.body.walk()
            if node.op is not memory.accumulate and role_of(node.op) is not Role.VIEW
            for x in node.operands
            if is_memory(x)
        }


def maker(var: Var) -> Any:
    """The vertex that defines a variable."""
    return var.node or var


def _may_not_return(node: Node) -> bool:
    return any(effects_of(x) or (x.op is LOOP and x.attrs["stop"] is None) for x in node.walk())


def _dependences(loop: Iteration, inputs: Mapping[Any, Sequence[Var]]) -> Graph:
    """For each vertex, those that may not be in a later stage."""
    graph: Graph = {vertex: [] for vertex in (loop.body.params[0], *inputs)}

    def tie(a: Any, b: Any) -> None:
        graph.setdefault(a, []).append(b)
        graph.setdefault(b, []).append(a)

    is_guarded = False  # by a check, without which it may not be safe to run
    for vertex, variables in inputs.items():
        is_node = isinstance(vertex, Node)
        for var in filter(loop.local.__contains__, variables):
            graph[vertex].append(maker(var))
            if not loop.is_fixed(var):  # so it cannot be kept in a row of an array
                tie(vertex, maker(var))
        if vertex not in loop.repeatable:
            touched = loop.aliases.reachable(
                [*variables, *(vertex.results if is_node else [vertex])]
            )
            for group in touched & loop.ordered:
                tie(vertex, _EFFECTS if group in loop.visible else (group,))
        if is_node and loop.has_effects and _may_not_return(vertex):
            tie(vertex, _EFFECTS)
            is_guarded = True
        elif is_guarded:
            graph[vertex].append(_EFFECTS)
    for param in loop.body.params[1:]:  # an array is carried together with its extents
        for extent in filter(loop.local.__contains__, mentioned(param.type.shape)):
            tie(param, maker(extent))
    return graph


def _settled(
    graph: Graph, offer: Callable[[Any, int], int], join: Callable[[int, int], int]
) -> dict[Any, int]:
    """The least numbers for which each vertex has the `join` of what it is offered."""
    values, before = dict.fromkeys(graph, 0), None
    while values != before:
        before = dict(values)
        for vertex, sources in graph.items():
            offers = (offer(source, values[source]) for source in sources)
            values[vertex] = functools.reduce(join, offers, 0)
    return values


def _outside_cycles(graph: Graph, nodes: Iterable[Node]) -> list[Node]:
    bits = {node: 1 << position for position, node in enumerate(nodes)}
    reached = _settled(graph, lambda source, value: value | bits.get(source, 0), operator.or_)
    return [node for node, bit in bits.items() if not reached[node] & bit]


def _is_better_late(loop: Iteration, node: Node, inputs: Sequence[Var]) -> bool:
    """Whether no more has to be kept if the node waits until its result is wanted."""
    is_pointwise = isinstance(node.op, Elementwise) or node.op is cast
    return node in loop.repeatable or (is_pointwise and len(loop.varying.intersection(inputs)) < 2)


def assign_stages(
    loop: Iteration, inputs: Mapping[Any, Sequence[Var]], barriers: Iterable[Node]
) -> tuple[dict[Any, int], list[Node]]:
    """The stage of each vertex, and those barriers that do not wait for an earlier iteration.

    `inputs` are what each node reads, in program order, and then each carried parameter. A barrier
    runs after its own stage.
    """
    graph = _dependences(loop, inputs)
    possible = _outside_cycles(graph, barriers)
    waits = set(possible)
    stages = _settled(graph, lambda source, stage: stage + (source in waits), max)
    users = defaultdict(list)
    for vertex, sources in graph.items():
        for source in sources:
            users[source].append(vertex)
    for node in reversed(loop.body.nodes):
        if users[node] and _is_better_late(loop, node, inputs[node]):
            stages[node] = min(stages[user] for user in users[node])
    return stages, possible
