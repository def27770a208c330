"""Recognises the arrays that a branch or a loop hands on unchanged.

Their cotangents stay in one accumulator on the way, so that such a path costs the adjoint nothing.
"""

from __future__ import annotations

from typing import Any

from ad_compiler.ir.nodes import IF, Block, Var, defined, mentioned
from ad_compiler.ir.types import FLOAT32, FLOAT64
from ad_compiler.primitives import memory, views


def _is_large(var: Any) -> bool:
    is_array = isinstance(var, Var) and var.type.is_value and not var.type.is_tiny
    return is_array and var.type.dtype in (FLOAT32, FLOAT64)


def passed_through(result: Any) -> list[Var]:
    """The arrays from before a branch that its result may be. Those of `else` come first."""
    if not (_is_large(result) and result.node and result.node.op is IF):
        return []
    position, arms = result.node.results.index(result), result.node.regions[::-1]
    given: Any = [(arm.results[position], arm) for arm in arms]
    return [x for x, arm in given if _is_large(x) and x not in set(defined(arm))]


def passed_in_loop(body: Block, position: int) -> bool:
    """Whether a carried array may survive an iteration that uses no more than parts of it."""
    param, result = body.params[1 + position], body.results[position]
    if not _is_large(param) or not set(body.params).isdisjoint(mentioned(param.type.shape)):
        return False
    while sources := passed_through(result):
        result = sources[0]
    users = (node for node in body.nodes if param in node.operands)
    return result in body.params and all(node.op in (views.index, memory.gather) for node in users)
