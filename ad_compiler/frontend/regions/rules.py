"""Custom rules whose forward part runs once, in place of the function."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import iteration
from ad_compiler.frontend.regions import derivatives
from ad_compiler.frontend.regions.derivatives import Leaves, is_array, is_differentiable
from ad_compiler.ir import types
from ad_compiler.ir.nodes import Block, Const, free_variables
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import is_inexact
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives.core import zeros
from ad_compiler.primitives.markers import tripwire
from ad_compiler.tracer.staging import Staged, Unreachable, apply

_HIDDEN = (
    "a function with a custom gradient uses a differentiated value that is not among its "
    "arguments\nPass the value as an argument, or apply `stop_gradient` to it."
)

# From the arguments to the output, and to a function from its cotangent to their gradients.
Forward = Callable[[tuple[Any, ...]], tuple[Any, Callable[[Any], Any]]]


def takes_results(machine: Machine, action: Callable[[], Any]) -> bool:
    """Whether `action` takes a result from plain Python."""
    state = machine.builder.origin, list(machine.scopes)
    try:
        with (
            derivatives.at_order(0),
            machine.heap.episode(),
            machine.builder.inside(block := Block()),
            contextlib.suppress(Exception, Unreachable),  # the real evaluation meets it again
        ):
            action()
    finally:
        machine.builder.origin, machine.scopes[:] = state
    return derivatives.receives(block)


def with_forward_rule(machine: Machine, forward: Forward, args: tuple[Any, ...]) -> Any:
    """`forward` is ordinary code, so higher derivatives see how the residuals depend on `args`."""
    builder, inputs = machine.builder, Leaves(machine, args, lambda x: isinstance(x, Staged))
    copies = [derivatives.writable(x) for x in inputs.items]
    start = len(builder.block.nodes)
    with derivatives.at_order(derivatives.order.get() - 1):
        output, backward = forward(inputs.replaced(copies))
    used = free_variables(Block(nodes=builder.block.nodes[start:]), extents=False)
    hidden = [x for x in used if all(x is not own.operand for own in copies)]
    if not all(x.type.is_value for x in hidden):
        raise CompileError(_HIDDEN)
    outputs = Leaves(machine, output, is_array)
    values = [Staged(apply(ew.stop_gradient, x).operand, x.kind) for x in outputs.items]
    result = derivatives.with_custom_rule(
        machine,
        derivatives.returning(outputs.replaced(values)),
        lambda _, __, cotangent: backward(cotangent),
        args,
        closed=True,
    )

    def guarded(leaf: Any) -> Any:
        operand = leaf.operand
        for var in (x for x in hidden if types.is_differentiable(x.type.dtype)):
            operands = operand, Const(False, types.BOOL), var
            operand = tripwire.emit(builder, *operands, failure=(CompileError, _HIDDEN))
        return Staged(operand, leaf.kind)

    results = Leaves(machine, result, lambda x: isinstance(x, Staged) and is_inexact(x.dtype))
    return results.replaced(list(map(guarded, results.items)))


def transposed(machine: Machine, rule: Any, name: str) -> Forward:
    """For `rule(primals, tangents)`, which gives the output and its tangent."""

    def forward(args: tuple[Any, ...]) -> tuple[Any, Callable[[Any], Any]]:
        inputs = Leaves(machine, args, is_differentiable)
        blanks = [
            Staged(zeros(machine.builder, types.Type(x.dtype, x.extents)), x.kind)
            for x in inputs.items
        ]

        def linear(tangents: list[Staged]) -> tuple[Any, Any]:
            given = args, inputs.replaced(tangents, keep_others=False)
            with derivatives.at_order(derivatives.order.get() - 1):
                output, tangent = iteration.unpacked(machine, machine.call(rule, given), 2)
            outputs = Leaves(machine, output, is_differentiable)
            pairs = zip(outputs.matching(tangent, "a tangent"), outputs.items, strict=True)
            return tuple(
                derivatives.conformed(machine, *pair, "a tangent") for pair in pairs
            ), output

        _, output, pullback = derivatives.vjp(machine, linear, blanks, (), f"{name}_tangent")

        def backward(cotangent: Any) -> Any:
            seeds = Leaves(machine, output, is_differentiable).matching(cotangent, "a cotangent")
            return inputs.replaced(pullback.gradients(seeds), keep_others=False)

        return output, backward

    return forward
