"""Chains of views, and taking them again of an array that the caller holds."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ad_compiler.ir import sizes
from ad_compiler.ir.builder import substitute
from ad_compiler.ir.nodes import Const, Node, Operand, Var, mentioned, type_of
from ad_compiler.ir.sizes import Extent, Shape
from ad_compiler.ir.types import INT64
from ad_compiler.primitives import views
from ad_compiler.primitives.core import is_view


def view_chain(operand: Any) -> tuple[Operand, list[Node]]:
    """The array whose memory `operand` has, and the views that lead from it to `operand`."""
    chain: list[Node] = []
    while is_view(operand):
        chain.insert(0, node := operand.node)
        operand = node.operands[0]
    return operand, chain


def dense_strides(shape: Shape) -> list[Extent]:
    return [sizes.product(shape[axis + 1 :]) for axis in range(len(shape))]


def view_strides(view: Node, strides: Sequence[Extent]) -> tuple[Extent, list[Extent]]:
    """The offset and the strides of a transpose or an index of an array with these strides."""
    if view.op is views.transpose:
        return 0, [strides[axis] for axis in view.attrs["axes"]]
    offset: Extent = 0
    remaining, kept = iter(strides), list[Extent]()
    for item in view.attrs["items"]:
        if item is None:
            kept.append(0)
        elif isinstance(item, views.At):
            offset += item.position * next(remaining)
        else:
            offset += item.start * (stride := next(remaining))
            kept.append(stride * item.step)
    return offset, kept


def replay(chain: list[Node]) -> tuple[Callable[..., Any], list[Var]]:
    """A function that takes the same views of an ndarray, and the integers that it needs."""
    integers = list(dict.fromkeys(mentioned([list(node.attrs.values()) for node in chain])))
    steps = [(_meaning(node), node.attrs) for node in chain]
    return functools.partial(_take_views, steps, integers), integers


def _meaning(view: Node) -> Callable[..., Any]:
    """A reshape that keeps the shape stands for the copy that NumPy makes of an array with gaps."""
    if view.op is views.reshape and view.attrs["shape"] == type_of(view.operands[0]).shape:
        return lambda array, shape: np.asarray(array, order="C")
    return view.op.evaluate


def _take_views(steps: Any, integers: list[Var], array: Any, *values: int) -> Any:
    known = {var: Const(value, INT64) for var, value in zip(integers, values, strict=True)}
    for evaluate, attrs in steps:
        array = evaluate(array, **{name: substitute(item, known) for name, item in attrs.items()})
    return array
