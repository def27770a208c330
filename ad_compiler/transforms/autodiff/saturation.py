"""Chooses how `tanh` and `sigmoid` are differentiated where they round to one.

The slope from the operand is accurate in the tails. But in `log(1 - y + 1e-12)` it would be divided
by what rounding has left of `1 - y`, and only the slope from `y` cancels that. The second is also
cheaper, and loses nothing once a matrix product has mixed the tail with other values.
"""

from __future__ import annotations

from collections import defaultdict

from ad_compiler.ir.flow import Aliases
from ad_compiler.ir.nodes import Block
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory, reductions
from ad_compiler.transforms.analysis.activity import Activity, Graph, reachable
from ad_compiler.transforms.analysis.discards import has_pole, is_steep

_ROUNDED = {ew.tanh: ew.rounded_tanh, ew.sigmoid: ew.rounded_sigmoid}
_CANCELLING = (ew.add, ew.subtract, ew.log1p, ew.arctanh, ew.arcsin, ew.arccos, reductions.sum)


def choose_slopes(body: Block) -> Block:
    """In place."""
    nodes = list(body.walk())
    if not (saturating := [node for node in nodes if node.op in _ROUNDED]):
        return body
    edges = Activity(body, Aliases(body), (), ()).dependences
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
    # The caller of a pullback may have done anything with the results.
    is_open = any(node.op is memory.bundle for node in nodes)
    for node in saturating:
        if is_open or node.result in chosen:
            node.op = _ROUNDED[node.op]
    return body
