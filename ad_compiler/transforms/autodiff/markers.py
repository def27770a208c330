"""Removes the markers, which have no use once every derivative has been taken."""

from __future__ import annotations

from ad_compiler.ir.nodes import CALL, Block, Function
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives.markers import Marker


def remove_markers(body: Block) -> Block:
    """In place, and also in the functions that the block calls."""
    seen: set[Function] = set()
    pending = [body]
    while pending:
        for node in pending.pop().walk():
            if isinstance(node.op, Marker):
                node.op, node.operands, node.attrs = ew.stop_gradient, node.operands[:1], {}
            function = node.attrs["function"] if node.op is CALL else None
            while function is not None and function not in seen:
                seen.add(function)
                pending.append(function.body)
                function = function.adjoint
    return body
