"""Finds the inputs that a result depends on only through comparisons, as a bisection's does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.ir.flow import transfers
from ad_compiler.ir.nodes import IF, LOOP, Block, Node, Var, mentioned
from ad_compiler.ir.types import is_differentiable
from ad_compiler.primitives.core import Role, is_view, role_of
from ad_compiler.tracer.staging import COMPARISONS

_NOTICE = (
    "the gradient by {} is exactly zero, because the result depends on it only through "
    "comparisons such as this one. If the code searches for a root, end it with a Newton step, or "
    "give it a gradient with `ad.custom_vjp`."
)

Graph = dict[Any, list[Any]]


def reached(graph: Graph, starts: Iterable[Any], passes: Any = lambda _: True) -> set[Any]:
    seen, pending = set(), list(starts)
    while pending:
        if (var := pending.pop()) not in seen:
            seen.add(var)
            pending += filter(passes, graph.get(var, ()))
    return seen


def _changed(node: Node) -> list[Any]:
    return node.operands[:1] if role_of(node.op) is Role.STORE else []


def dependences(body: Block) -> Graph:
    """From each variable to those that it may influence. It errs towards more."""
    graph: Graph = defaultdict(list)
    for source, target, *_ in transfers(body):
        graph[source].append(target)
        graph[target] += [source] * bool(target.type.shape or not target.type.is_value)
    for node in body.walk():
        targets, sources = [*node.results, *_changed(node)], list[Any](node.operands)
        if node.op in (IF, LOOP):
            targets += (x for inner in node.walk() for x in _changed(inner))
            sources = sources if node.op is IF else [*node.regions[0].params[1:2]]
            sources = [x for x in sources if isinstance(x, Var) and x.type.dtype.kind == "b"]
        elif node.regions:
            targets += (param for region in node.regions for param in region.params)
        for source in mentioned(sources):
            graph[source] += targets
        if node.results and is_view(node.results[0]):  # a write to it reaches what it views
            graph[node.results[0]] += node.operands[:1]
    return graph


def has_slope(var: Any) -> bool:
    return not isinstance(var, Var) or not var.type.is_value or is_differentiable(var.type.dtype)


def note_flat_inputs(machine: Machine, region: Block, count: int, outputs: Sequence[int]) -> None:
    """For the first `count` parameters of a derivative's region."""
    inputs = [x for x in region.params[:count] if has_slope(x)]
    tests = [node for node in region.walk() if node.op in COMPARISONS] if inputs else []
    tests = [x for x in tests if x.origin and not x.origin.visible()[0].internal]
    if not tests:
        return
    graph, results = dependences(region), {region.results[k] for k in outputs}
    for param in inputs:
        if results.isdisjoint(varied := reached(graph, [param], has_slope)):
            own = (node for node in tests if not varied.isdisjoint(node.operands))
            if test := next((x for x in own if results & reached(graph, x.results)), None):
                name = f"`{param.name}`" if param.name else "an input"
                machine.notices[_NOTICE.format(name), test.origin] = None
