"""Chains of views, and taking them again of an array that the caller holds."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ad_compiler.ir.builder import substitute
from ad_compiler.ir.nodes import Const, Node, Operand, Var, mentioned
from ad_compiler.ir.types import INT64
from ad_compiler.primitives.core import is_view


def view_chain(operand: Any) -> tuple[Operand, list[Node]]:
    """The array whose memory `operand` has, and the views that lead from it to `operand`."""
    chain: list[Node] = []
    while is_view(operand):
        chain.insert(0, node := operand.node)
        operand = node.operands[0]
    return operand, chain


def replay(chain: list[Node]) -> tuple[Callable[..., Any], list[Var]]:
    """A function that takes the same views of an ndarray, and the integers that it needs."""
    integers = list(dict.fromkeys(mentioned([list(node.attrs.values()) for node in chain])))
    steps = [(node.op.evaluate, node.attrs) for node in chain]
    return functools.partial(_take_views, steps, integers), integers


def _take_views(steps: Any, integers: list[Var], array: Any, *values: int) -> Any:
    known = {var: Const(value, INT64) for var, value in zip(integers, values, strict=True)}
    for evaluate, attrs in steps:
        array = evaluate(array, **{name: substitute(item, known) for name, item in attrs.items()})
    return array
