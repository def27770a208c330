"""Removes the markers, which have no use once every derivative has been taken."""

from __future__ import annotations

from dataclasses import replace

from ad_compiler.ir.builder import Rewriter
from ad_compiler.ir.flow import summary
from ad_compiler.ir.nodes import CALL, Block, Function
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives.markers import Marker
from ad_compiler.transforms.cleanup.dead_code import remove_dead_code


def remove_markers(body: Block) -> Block:
    """In place. A function that has markers may be differentiated again, so it is copied."""
    for node in body.walk():
        if isinstance(node.op, Marker):
            node.op, node.operands, node.attrs = ew.stop_gradient, node.operands[:1], {}
        elif node.op is CALL:
            node.attrs = {"function": _unmarked(node.attrs["function"])}
    return body


def _unmarked(function: Function) -> Function:
    if function.is_whole:
        if function.adjoint:  # which the program may hand over and never call
            _unmarked(function.adjoint)
        remove_markers(function.body)
        function.derived.clear()
        return function
    if "unmarked" not in function.derived:
        adjoint = function.adjoint and _unmarked(function.adjoint)
        has_markers = any(isinstance(op, Marker) for op in summary(function).ops)
        function.derived["unmarked"] = function
        if has_markers or adjoint is not function.adjoint:
            body = remove_dead_code(remove_markers(Rewriter().region(function.body)))
            function.derived["unmarked"] = replace(function, body=body, adjoint=adjoint, derived={})
    return function.derived["unmarked"]
