"""Functions that run around a Cell's `construct`, and around its adjoint."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.regions.derivatives import Leaves, is_differentiable, with_custom_rule
from ad_compiler.frontend.state.protocols import form, parsed
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import Block
from ad_compiler.ir.origin import CompileError
from ad_compiler.library.barriers import differentiating
from ad_compiler.library.conversion import copy, full
from ad_compiler.tracer.staging import Staged


class Hook(NamedTuple):
    moment: str  # "forward_pre", "forward", "backward_pre" or "backward"
    function: Callable[..., Any]
    with_kwargs: bool = False


class HookHandle:
    def __init__(self, cell: Any, hook: Hook) -> None:
        self._cell, self._hook = cell, hook

    def remove(self) -> None:
        self._cell._hooks = tuple(each for each in self._cell._hooks if each is not self._hook)


@parsed
def run_hooked(cell: Any, run: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A hook that returns something replaces what it was shown."""
    for moment, hook, with_kwargs in cell._hooks:
        if moment == "forward_pre":
            given = hook(cell, args, kwargs) if with_kwargs else hook(cell, args)
            if given is not None and with_kwargs:
                args, kwargs = given
            elif given is not None:
                args = given if isinstance(given, tuple) else (given,)

    def forward(*inputs: Any) -> Any:
        output = run(*inputs, **kwargs)
        for moment, hook, with_kwargs in cell._hooks:
            if moment == "forward":
                shown = (inputs, kwargs, output) if with_kwargs else (inputs, output)
                given = hook(cell, *shown)
                output = output if given is None else given
        return output

    before = tuple([hook for moment, hook, _ in cell._hooks if moment == "backward_pre"])
    after = tuple([hook for moment, hook, _ in cell._hooks if moment == "backward"])
    return _watched(cell, forward, args, before, after) if before or after else forward(*args)


def _watched(cell: Any, forward: Any, args: Any, before: Any, after: Any) -> Any:
    """Eager code has no adjoint."""
    return forward(*args)


def _floats(machine: Machine, value: Any) -> Leaves:
    return Leaves(machine, value, lambda x: isinstance(x, Staged) and is_differentiable(x))


@parsed
def _copies(*values: Any) -> tuple[Any, ...]:
    return tuple([copy(value) for value in values])


def _through(machine: Machine, hooks: Any, cell: Any, gradients: Any, *others: Any) -> Any:
    for hook in hooks:
        with machine.heap.episode() as episode:
            given = machine.call(hook, (cell, gradients, *others))
        if episode.after:
            raise CompileError(
                "a backward hook cannot change a list, an attribute or a variable outside itself",
                "Print the gradient, or return it from the derivative.",
            )
        if given is not None:
            gradients = given if isinstance(given, tuple) else (given,)
    return gradients


def _carriers(machine: Machine, forward: Any, args: Any) -> tuple[Any, ...]:
    """Zeros like the outputs, whose cotangents carry those of the outputs past the adjoint."""
    with machine.heap.episode(), machine.builder.inside(Block()) as trial:
        outputs = _floats(machine, machine.call(forward, args)).items
    inner = {result for node in trial.walk() for result in node.results}
    if any(inner & set(sizes.symbols(extent)) for x in outputs for extent in x.extents):
        raise CompileError("a backward hook needs outputs whose shapes follow from the inputs'")
    return tuple(full(x.shape, 0, x.dtype, x.kind) for x in outputs)


@form(_watched)
def _watch(machine: Machine, cell: Any, forward: Any, args: Any, before: Any, after: Any) -> Any:
    if not differentiating.get():
        return machine.call(forward, args)
    inputs, carriers = _floats(machine, args), ()
    if after and (count := len(inputs.items)):

        def at_inputs(_: Any, __: Any, shares: Any) -> Any:
            changed = _through(machine, after, cell, shares[:count], shares[count:])
            return (*changed, *shares[count:])

        entering = (*inputs.items, *_carriers(machine, forward, args))
        entered = with_custom_rule(machine, _copies, at_inputs, entering, closed=True)
        args, carriers = inputs.replaced(list(entered[:count])), entered[count:]
    outputs = _floats(machine, machine.call(forward, args))
    width = len(outputs.items)

    def at_outputs(_: Any, __: Any, shares: Any) -> Any:
        changed = _through(machine, before, cell, shares[:width])
        return (*changed, *changed[: len(carriers)])

    left = with_custom_rule(machine, _copies, at_outputs, (*outputs.items, *carriers), closed=True)
    return outputs.replaced(list(left[:width]))


def with_gradient_hook(x: Any, hook: Callable[[Any], Any]) -> Any:
    """A copy of `x`, whose gradient passes through `hook`. Eager code has no adjoint."""
    return copy(x)


@form(with_gradient_hook)
def _hook_gradient(machine: Machine, x: Any, hook: Any) -> Any:
    if not differentiating.get():
        return machine.call(copy, (x,))

    def rule(_: Any, __: Any, shares: Any) -> Any:
        return _through(machine, (_of_gradient,), hook, shares)

    return with_custom_rule(machine, _copies, rule, (x,), closed=True)[0]


@parsed
def _of_gradient(hook: Any, gradients: tuple[Any]) -> Any:
    return hook(gradients[0])
