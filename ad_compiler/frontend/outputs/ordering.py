"""The order in memory that NumPy would give the axes of a result.

Compiled code works in C order. NumPy lays out an element-wise result or a copy as its operands are,
which decides what the caller's `reshape` shares. So those steps are repeated, by NumPy, on models:
arrays with at most two elements along each axis.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ad_compiler.frontend.outputs.sharing import Sharing
from ad_compiler.ir.nodes import LOOP, Node, Var, type_of
from ad_compiler.primitives import elementwise, memory, views
from ad_compiler.primitives.core import Primitive

Order = tuple[int, ...]  # the axes, outermost first


def order_of(array: Any) -> Order:
    if array.flags.c_contiguous:
        return tuple(range(array.ndim))
    return tuple(sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis])))


def _in_order(array: Any, order: Order) -> Any:
    return np.ascontiguousarray(array.transpose(order)).transpose(np.argsort(order))


def _model(operand: Any) -> Any:
    return np.zeros([1 if extent == 1 else 2 for extent in type_of(operand).shape], bool)


def _followed(node: Node) -> Sequence[Any] | None:
    """The operands that decide the layout of a node's result, or None if that is not known."""
    if node.op is memory.copy:
        return node.operands[1:]
    follows = (elementwise.cast, views.transpose, views.index, views.broadcast)
    is_known = node.op in follows or isinstance(node.op, elementwise.Elementwise)
    return node.operands if is_known else None


def _step(node: Node, models: Sequence[Any]) -> Any:
    shape = _model(node.result).shape
    if node.op is views.transpose:
        return models[0].transpose(node.attrs["axes"])
    if node.op is views.index:
        parts = (slice(None) if isinstance(x, views.Span) else x and 0 for x in node.attrs["items"])
        models = [models[0][tuple(parts)]]
    fitted = [
        np.broadcast_to(x[(..., *map(slice, shape[len(shape) - x.ndim :]))], shape) for x in models
    ]
    if node.op in (views.index, views.broadcast):
        return fitted[0]
    return functools.reduce(operator.or_, fitted, False) if fitted else _model(node.result)


class Layout:
    """How one result is laid out, given the layouts of `parameters`."""

    def __init__(self, result: Var, sharing: Sharing, is_given: Callable[[Var], bool]) -> None:
        self.parameters: list[Var] = []
        self._result, self._inputs = result, dict[Var, Sequence[Any] | None]()
        pending = [result]
        while pending:
            if (var := pending.pop()) in self._inputs or type_of(var).rank < 2:
                continue
            inputs = sharing.sources(var) or (_followed(var.node) if var.node else None)
            if var.node and var.node.op is LOOP:  # as after one iteration
                inputs = [var.node.regions[0].results[var.node.results.index(var)]]
            self._inputs[var] = inputs
            self.parameters += [var] * is_given(var)
            pending += inputs or ()
        self._order = functools.cache(self._find_order)

    def is_usually_c(self) -> bool:
        """Whether the result is in C order if the parameters are."""
        usual = (tuple(range(var.type.rank)) for var in self.parameters)
        return self._order(*usual) == tuple(range(self._result.type.rank))

    def __call__(self, result: Any, *given: Any) -> Any:
        return _in_order(result, self._order(*map(order_of, given)))

    def _find_order(self, *orders: Order) -> Order:
        pairs = zip(self.parameters, orders, strict=True)
        models = {var: _in_order(_model(var), order) for var, order in pairs}

        def model(operand: Any) -> Any:
            return _model(operand) if type_of(operand).rank < 2 else models.get(operand)

        # A variable is younger than what it is computed from. A loop's takes after its first value.
        for var in sorted(self._inputs.keys() - models.keys(), key=lambda var: var.serial):
            if (inputs := self._inputs[var]) is None:
                continue
            known = [x for x in map(model, inputs) if x is not None]
            if var.node is None or not isinstance(var.node.op, Primitive):
                is_settled = len(known) == len(inputs) or var.node is None
                if is_settled and len(set(map(order_of, known))) == 1:
                    models[var] = _in_order(_model(var), order_of(known[0]))
            elif len(known) == len(inputs) and var.node.op is not memory.get:
                models[var] = _step(var.node, known)
        return order_of(models.get(self._result, _model(self._result)))
