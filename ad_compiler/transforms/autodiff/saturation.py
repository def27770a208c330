"""Chooses how `tanh` and `sigmoid` are differentiated where they round to one.

The slope from the operand is accurate in the tails. But in `log(1 - y + 1e-12)` it would be divided
by what rounding has left of `1 - y`, and only the slope from `y` cancels that. The second is also
cheaper, and loses nothing once a matrix product has mixed the tail with other values.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from ad_compiler.ir.flow import Aliases
from ad_compiler.ir.nodes import Block, Node
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory, reductions
from ad_compiler.transforms.analysis.activity import Activity, Graph, reachable
from ad_compiler.transforms.analysis.discards import has_pole, is_steep

_ROUNDED = {ew.tanh: ew.rounded_tanh, ew.sigmoid: ew.rounded_sigmoid}
_CANCELLING = (ew.add, ew.subtract, ew.log1p, ew.arctanh, ew.arcsin, ew.arccos, reductions.sum)


def is_open(body: Block) -> bool:
    """Whether a program hands a pullback to its caller, who may do anything with the results."""
    return any(node.op is memory.bundle for node in body.walk())


def rounding_nodes(activity: Activity, is_open: bool) -> list[Node]:
    """Those that take their slope from their result."""
    nodes, edges = list(activity.body.walk()), activity.dependences
    if is_open or not any(node.op in _ROUNDED for node in nodes):
        return [node for node in nodes if node.op in _ROUNDED]
    backward: Graph = defaultdict(list)
    for source, target, _ in edges:
        backward[target].append(source)
    singular = {node for node in nodes if has_pole(node) or is_steep(node)}
    divisors = reachable(backward, (source for source, _, node in edges if node in singular))
    mixed = (
        source
        for source, target, node in edges
        if node.op is reductions.matmul
        or (node.op in _CANCELLING and (target in divisors or node in singular))
    )
    chosen = reachable(backward, mixed)
    return [node for node in nodes if node.op in _ROUNDED and node.result in chosen]


def use_rounded(nodes: Iterable[Node]) -> None:
    for node in nodes:
        node.op = _ROUNDED.get(node.op, node.op)


def choose_slopes(body: Block) -> Block:
    """In place. What passes through a call is chosen with that call's context."""
    if any(node.op in _ROUNDED for node in body.walk()):
        use_rounded(rounding_nodes(Activity(body, Aliases(body), (), ()), is_open(body)))
    return body
