"""Steering the differentiator: custom gradients, and recomputing instead of saving."""

from __future__ import annotations

import functools
import math
import types
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from ad_compiler.frontend.control.loops import visit_items
from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import iteration
from ad_compiler.frontend.datamodel.assignments import store_attribute
from ad_compiler.frontend.datamodel.attributes import get_attribute
from ad_compiler.frontend.regions import derivatives, rules
from ad_compiler.frontend.source.sources import signature_of
from ad_compiler.frontend.state.protocols import form
from ad_compiler.frontend.state.values import Counted
from ad_compiler.ir import sizes
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import FLOAT64, INT64
from ad_compiler.library import arithmetic
from ad_compiler.library.conversion import cast
from ad_compiler.runtime.jit.compiled import name_of
from ad_compiler.runtime.objects.pickling import Wrapper
from ad_compiler.tracer.staging import Staged, extent_of, integer, new_extent

T = TypeVar("T")


class custom_vjp(Wrapper):
    """A function whose gradient is given by `defvjp` instead of being derived from its source."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._describe_as(fn)
        self._function = fn
        self._rule: tuple[Any, Any] | None = None

    def defvjp(self, forward: Callable[..., Any], backward: Callable[..., Any]) -> None:
        """`forward(*args)` gives `(output, residuals)`, and `backward(residuals, cotangent)` gives
        a tuple with a gradient, or None, for each argument."""
        self._rule = forward, backward

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)


class custom_jvp(Wrapper):
    """A function whose derivative, in either mode, is given by `defjvp`."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._describe_as(fn)
        self._function = fn
        self._rule: Any = None

    def defjvp(self, rule: T) -> T:
        """`rule(primals, tangents)` gives the output and its tangent, which is linear in those."""
        self._rule = rule
        return rule

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)


def _make_custom(cls: type, machine: Machine, fn: Any) -> Any:
    custom: Any = machine.heap.fresh_object(object.__new__(cls))
    store_attribute(machine, custom, "_function", fn)
    store_attribute(machine, custom, "_rule", None)
    return custom


for _cls in (custom_vjp, custom_jvp):
    form(_cls)(functools.partial(_make_custom, _cls))


def _by_position(machine: Machine, function: Any, args: Any, kwargs: Any) -> tuple[Any, ...]:
    """The arguments as a rule takes them: a value for each parameter, defaults included."""
    if isinstance(function, types.FunctionType):
        signature = signature_of(function, follow_wrapped=False)
        bound = signature.bind(*args, **kwargs)
        source = machine.inputs.sources.get(id(function)) or machine.inputs.root(function)
        for k, (name, parameter) in enumerate(signature.parameters.items()):
            is_positional = parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
            if is_positional and name not in bound.arguments:
                from_end = k - function.__code__.co_argcount
                place = source.then(f".__defaults__[{from_end}]", name)._replace(is_argument=False)
                bound.arguments[name] = machine.inputs.take(parameter.default, place)
        args, kwargs = bound.args, bound.kwargs
    if kwargs:
        raise TypeError(f"a custom gradient needs `{next(iter(kwargs))}` to be passed by position")
    return args


@form(custom_vjp.__call__)
def _call_custom(machine: Machine, custom: custom_vjp, /, *args: Any, **kwargs: Any) -> Any:
    function = get_attribute(machine, custom, "_function")
    if (rule := get_attribute(machine, custom, "_rule")) is None:
        raise CompileError(f"`{name_of(function)}` has no gradient yet", "Call its `defvjp` first.")

    def gradients(inputs: tuple[Any, ...], output: Any, cotangent: Any) -> Any:
        # From the inputs, so that higher derivatives see how the residuals depend on them.
        _, residuals = iteration.unpacked(machine, machine.call(rule[0], inputs), 2)
        return machine.call(rule[1], (residuals, cotangent))

    def forward(inputs: tuple[Any, ...]) -> tuple[Any, Callable[[Any], Any]]:
        output, residuals = iteration.unpacked(machine, machine.call(rule[0], inputs), 2)
        return output, lambda cotangent: machine.call(rule[1], (residuals, cotangent))

    args = _by_position(machine, function, args, kwargs)
    is_derived = derivatives.order.get() and not machine.is_in_rule
    if is_derived and rules.takes_results(machine, lambda: forward(args)):
        return rules.with_forward_rule(machine, forward, args)  # or it would run again
    if not (derivatives.order.get() or machine.is_in_rule):
        return machine.call(function, args)
    return derivatives.with_custom_rule(machine, function, gradients, args, closed=True)


@form(custom_jvp.__call__)
def _call_with_tangent(machine: Machine, custom: custom_jvp, /, *args: Any, **kwargs: Any) -> Any:
    function = get_attribute(machine, custom, "_function")
    if (rule := get_attribute(machine, custom, "_rule")) is None:
        raise CompileError(f"`{name_of(function)}` has no tangent yet", "Call its `defjvp` first.")
    args = _by_position(machine, function, args, kwargs)
    if not (derivatives.order.get() and derivatives.Leaves(machine, args, _varies).items):
        return machine.call(function, args)
    return rules.with_forward_rule(
        machine, rules.transposed(machine, rule, name_of(function)), args
    )


def _varies(leaf: Any) -> bool:
    return isinstance(leaf, Staged) and derivatives.is_differentiable(leaf)


def recompute(block: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """`block(*args, **kwargs)`, which the adjoint runs again instead of keeping its values."""
    return block(*args, **_without_tuning(kwargs))


def _without_tuning(kwargs: dict[str, Any]) -> dict[str, Any]:
    """MindSpore's `recompute` keeps these keywords for itself, and they change no result."""
    tuning = ("early_stop", "output_recompute", "use_reentrant")
    return {name: value for name, value in kwargs.items() if name not in tuning}


@form(recompute)
def _recompute(machine: Machine, block: Any, *args: Any, **kwargs: Any) -> Any:
    kwargs = _without_tuning(kwargs)
    return derivatives.checkpoint(machine, lambda: machine.call(block, args, kwargs))


def checkpointed(steps: Iterable[T]) -> Iterable[T]:
    """The items of a range or an array, for a loop whose gradient needs O(sqrt(n)) memory.

    The loop runs in about sqrt(n) segments. The adjoint keeps the state at the start of each, and
    runs one segment at a time again.
    """
    return steps


@form(checkpointed)
def _checkpointed(machine: Machine, steps: Any) -> Any:
    items = iteration.indexable(machine, steps)
    if not isinstance(items, Counted):
        raise CompileError(
            "`checkpointed` takes a range or an array", "For layers, use `recompute`."
        )
    count = items.length
    if isinstance(count, int):
        length: sizes.Extent = math.isqrt(count) + 1
    else:
        length = new_extent(cast(arithmetic.sqrt(cast(integer(count), FLOAT64)), INT64), count) + 1

    def visit(body: Callable[[Any], None], stopped: Callable[[], Any]) -> None:
        def segment(number: Any) -> None:
            first = extent_of(number) * length
            part = Counted(first, sizes.minimum(first + length, count), 1, items.at)
            derivatives.checkpoint(machine, lambda: visit_items(machine, part, body, stopped))

        segments = Counted(
            0, sizes.floor_divide(count + length - 1, length), 1, lambda number: number
        )
        visit_items(machine, segments, segment, stopped)

    return iteration.one_shot(machine, visit)
