"""Refuses a derivative that would follow the brackets of a bisection, and not its root.

A bisection is a loop in which the midpoint of two values may become either of them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from ad_compiler.frontend.regions.flatness import Graph, dependences, reached
from ad_compiler.ir.flow import transfers
from ad_compiler.ir.nodes import CUSTOM, LOOP, Block, Const, Node, Var, captured, mentioned
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import BOOL, is_differentiable
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory, views
from ad_compiler.primitives.core import Role, role_of, root_of
from ad_compiler.tracer.staging import COMPARISONS

_REFUSAL = (
    "the derivative of this bisection would be that of its brackets, and not that of its root\n"
    "End it with a Newton step, decorate it with `ad.implicit`, or hold its result with "
    "`ops.stop_gradient`."
)
_SUMS = ew.add, ew.subtract
_COPIES = ew.where, ew.cast, views.broadcast, memory.new, memory.copy, memory.read, memory.gather


def _carries_slope(var: Any) -> bool:
    if not isinstance(var, Var):
        return False
    is_held = var.node is not None and var.node.op is ew.stop_gradient
    return is_differentiable(var.type.dtype) and not is_held


def _moves(body: Block) -> Graph:
    """From each variable to those that may get its value unchanged."""
    graph: Graph = defaultdict(list)
    for source, target, *_ in transfers(body):
        graph[source].append(target)
    for node in body.walk():
        if node.op is memory.write:
            graph[node.operands[1]].append(root_of(node.operands[0]))
        elif node.op in _COPIES or role_of(node.op) is Role.VIEW:
            for source in mentioned(node.operands):
                graph[source].append(node.result)
    return graph


def _halved_sum(node: Node) -> Node | None:
    half = {ew.divide: 2, ew.multiply: 0.5}.get(node.op)
    for whole, number in (node.operands, node.operands[::-1]) if half else ():
        maker = getattr(whole, "node", None)
        if isinstance(number, Const) and number.value == half and maker and maker.op in _SUMS:
            return maker
    return None


def _halvings(block: Block, around: Any = None) -> Iterator[tuple[Block, Node, Node]]:
    """Each that the user's code makes in a loop, after the innermost loop and its block."""
    for node in block.nodes:
        if around and _halved_sum(node) and node.origin and not node.origin.internal:
            yield around[0], around[1], node
        for region in node.regions if node.op is not CUSTOM else ():
            yield from _halvings(region, (block, node) if node.op is LOOP else around)


def _midpoint(loop: Node, half: Node) -> Var | None:
    """`(a + b) / 2` or `a + (b - a) / 2`, if it may become both `a` and `b`."""
    moves, ends = _moves(Block(nodes=[loop])), set(_halved_sum(half).operands)  # type: ignore[union-attr]
    sums = (x.result for x in loop.walk() if x.op in _SUMS and half.result in x.operands)
    found = (x for x in (half.result, *sums) if ends <= reached(moves, [x]))
    # An end that is replaced in every iteration belongs to an average, and not to a search.
    written = {root_of(x.operands[0]) for x in loop.walk() if x.op is memory.write}
    kept = reached(moves, written).union(x for x in ends if x in reached(moves, moves[x]))
    return next(found, None) if len(ends) == 2 and ends <= kept else None


def _is_corrected(region: Block, graph: Graph, loop: Node, middle: Var) -> bool:
    """Whether a quotient that depends on the root is then added to it, as in a Newton step."""
    roots, varied = reached(_moves(region), [middle]), reached(graph, [middle], _carries_slope)
    nodes = list(region.walk())
    later = nodes[nodes.index(loop) + len(list(loop.walk())) :]
    quotients = (x.result for x in later if x.op is ew.divide and x.operands[0] in varied)
    steps = reached(graph, quotients, _carries_slope) - roots
    pairs = (x.operands for x in later if x.op in _SUMS)
    return any(a in roots and b in steps for pair in pairs for a, b in (pair, pair[::-1]))


def _misleads(region: Block, loop: Node, middle: Var, inputs: Any, results: set[Any]) -> bool:
    unstarted = Node(LOOP, [], loop.attrs, [], loop.regions)  # without its initial values
    graph, inner = dependences(region), dependences(Block(nodes=[unstarted]))
    if results.isdisjoint(reached(graph, [middle], _carries_slope)):
        return False
    # An input that the result depends on in no other way has a gradient of zero, and a warning.
    cones = (reached(graph, [x], _carries_slope) for x in inputs)
    active = set().union(*(cone for cone in cones if not results.isdisjoint(cone)))
    brackets = reached(_moves(Block(nodes=[loop])), [middle])
    varied = reached(inner, active.intersection(captured(loop.regions)) - brackets, _carries_slope)
    tested = {x for node in loop.walk() if node.op in COMPARISONS for x in node.operands}
    is_search = not tested.isdisjoint(reached(inner, [middle], _carries_slope))
    # If the inputs reach the brackets within the loop, it takes other steps too.
    is_plain = is_search and middle not in varied and bool(tested & varied or middle in active)
    return is_plain and not _is_corrected(region, graph, loop, middle)


def refuse_bisections(region: Block, outputs: Sequence[int]) -> None:
    """In place, in a derivative's region. Only a call that reaches one is refused."""
    inputs, results = list(filter(_carries_slope, region.params)), set[Any]()
    results.update(region.results[k] for k in outputs)
    for block, loop, half in list(_halvings(region)):
        if (middle := _midpoint(loop, half)) and _misleads(region, loop, middle, inputs, results):
            attrs = {"error": CompileError, "message": _REFUSAL, "implicit": False}
            check = Node(memory.check, [Const(False, BOOL)], attrs, origin=half.origin)
            block.nodes.insert(block.nodes.index(loop), check)
