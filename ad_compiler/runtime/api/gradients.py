"""Reverse-mode gradients, with MindSpore's arguments and return shapes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel.attributes import get_attribute
from ad_compiler.frontend.regions import derivatives
from ad_compiler.frontend.regions.derivatives import Leaves, Pullback
from ad_compiler.frontend.source.sources import caller_origin
from ad_compiler.frontend.state.protocols import form, parsed
from ad_compiler.frontend.state.values import StagedParameter
from ad_compiler.frontend.state.variants import Variant, cases_of
from ad_compiler.ir.origin import CompileError
from ad_compiler.library.conversion import asarray, full, stop_gradient
from ad_compiler.runtime.jit.compiled import name_of, transformed
from ad_compiler.runtime.objects import context
from ad_compiler.runtime.objects.tensor import Parameter
from ad_compiler.tracer.array import Array, Kind
from ad_compiler.tracer.staging import kind_of, require


def staged_form(handler: Callable[..., Any]) -> Callable[..., Any]:
    """A function that exists only inside compiled code, where it is given the machine."""

    @functools.wraps(handler)
    def outside(*_: Any, **__: Any) -> NoReturn:
        raise CompileError(
            "a function that compiled code made is called outside it",
            "Call it inside, or call `vjp` from Python.",
            caller_origin(),
        )

    form(outside)(handler)
    return outside


def checked_positions(grad_position: Any) -> tuple[int, ...]:
    positions = grad_position if isinstance(grad_position, tuple) else (grad_position,)
    if not all(type(position) is int for position in positions):
        raise TypeError(f"grad_position is an int or a tuple of ints, not {grad_position!r}")
    if not positions or min(positions) < 0 or len(set(positions)) < len(positions):
        raise ValueError(f"grad_position must be distinct positions from 0 up, not {grad_position}")
    return positions


def checked_weights(weights: Any) -> Any:
    """None, one Parameter or a tuple of them."""
    weights = tuple(weights) if isinstance(weights, list | tuple) else weights
    items = weights if isinstance(weights, tuple) else () if weights is None else (weights,)
    if not all(isinstance(item, Parameter | StagedParameter) for item in items):
        raise TypeError("`weights` is a Parameter, or a list or tuple of Parameters")
    return weights


def split_aux(output: Any, has_aux: bool) -> tuple[Any, Any]:
    if not has_aux:
        return output, None
    if not isinstance(output, tuple | list) or len(output) < 2:
        raise ValueError("with has_aux=True the function must return at least two values")
    return output[0], tuple(output[1:])


def with_aux(results: tuple[Any, ...], aux: tuple[Any, ...] | None) -> tuple[Any, ...]:
    """As all of MindSpore's transforms but `grad` give it: a lone value is not in a tuple."""
    return results if aux is None else (*results, aux[0] if len(aux) == 1 else aux)


def _is_frozen(machine: Machine, value: Any) -> bool:
    """MindSpore heeds `requires_grad` in gradients, except in its graph mode."""
    is_known = isinstance(value, StagedParameter) and value.original is not None
    if not is_known or get_attribute(machine, value, "requires_grad"):
        return False
    mode, settings = context.settings["mode"], machine.inputs.constant(context.settings)
    machine.inputs.require(f"{settings}['mode'] == {mode}", stable=True)
    return mode != context.GRAPH_MODE


def _refuse_lookalikes(machine: Machine, node: Any, weights: Sequence[Any]) -> None:
    """A closure outlives the copying or rebuilding of a model, and goes on using the old one."""
    (region,) = node.regions
    used = {x for inner in region.walk() for x in inner.operands}.union(region.results)
    originals = [w.original for w in weights if w.original is not None]
    given = {*region.params[len(region.params) - len({w.operand for w in weights}) :]}
    if not originals or used & (given | {w.operand for w in weights}):
        return
    others = {
        (entry.example.name, entry.example.shape)
        for var, entry in machine.inputs.parameters.items()
        if var in used and isinstance(entry.example, Parameter)
    }
    if all((w.name, w.shape) in others for w in originals):
        raise CompileError(
            "the function uses none of `weights`, but other Parameters of the same names, so the "
            "gradients would be zero; it may belong to the model that these were copied from",
            "Make the gradient function anew, or make it from a method, which follows a copy.",
        )


def _require_real(output: Any) -> None:
    cases = [case for case in cases_of(output) if case.dtype.kind == "c"]
    if cases:
        is_real = isinstance(output, Variant) and ~asarray(output.is_one_of(cases))
        message = "a complex result has no gradient; return its real part or its absolute value"
        require(is_real, TypeError, message, implicit=False)


class Linearisation:
    """A call that has been staged for reverse mode."""

    def __init__(
        self,
        machine: Machine,
        fn: Any,
        args: Any,
        kwargs: Any,
        positions: Sequence[int],
        weights: Any,
        has_aux: bool,
    ) -> None:
        self.inputs = inputs = derivatives.differentiable_arguments(machine, args, positions)
        self.weights = weights
        listed = weights if isinstance(weights, tuple) else () if weights is None else (weights,)
        self.distinct = {weight.operand: weight for weight in listed}

        # The function never sees what stands in for a frozen Parameter, so its gradient is zero.
        varied = [stop_gradient(w) if _is_frozen(machine, w) else w for w in self.distinct.values()]

        def function(given: list[Any]) -> tuple[Any, Any]:
            pairs = zip(inputs.items, given, strict=True)
            values = inputs.replaced([x if _is_frozen(machine, x) else new for x, new in pairs])
            return split_aux(
                derivatives.call_with(machine, fn, args, kwargs, positions, values), has_aux
            )

        self.outputs: Leaves
        self.pullback: Pullback
        self.outputs, self.aux, self.pullback = derivatives.vjp(
            machine, function, inputs.items, varied, name_of(fn)
        )
        _refuse_lookalikes(machine, self.pullback.link.node, listed)

    def ones(self) -> list[Any]:
        for output in self.outputs.items:
            _require_real(output)
        return [full(x.shape, 1, x.dtype, max(x.kind, Kind.NDARRAY)) for x in self.outputs.items]

    def arranged(self, gradients: Sequence[Any]) -> tuple[tuple[Any, ...], Any]:
        """By position, and in the form in which the weights were given."""
        count, weights = len(self.inputs.items), self.weights
        by_weight = dict(zip(self.distinct, gradients[count:], strict=True))
        if isinstance(weights, tuple):
            weights = tuple(by_weight[weight.operand] for weight in weights)
        elif weights is not None:
            weights = by_weight[weights.operand]
        return self.inputs.replaced(gradients[:count], keep_others=False), weights

    def gradients(self, cotangents: Sequence[Any]) -> tuple[tuple[Any, ...], Any]:
        return self.arranged(self.pullback.gradients(cotangents))


def _without_sens(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], Any]:
    """The function's own arguments, and the cotangent, which is removed from `kwargs` if there."""
    if "sens" not in kwargs and not args:
        raise TypeError("with sens_param=True the last argument is the cotangent")
    return (args, kwargs.pop("sens")) if "sens" in kwargs else (args[:-1], args[-1])


@staged_form
def _gradient(
    machine: Machine,
    fn: Any,
    positions: Any,
    weights: Any,
    flags: tuple[bool, ...],
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    has_aux, return_ids, sens_param, with_value = flags
    args, sens = _without_sens(args, kwargs) if sens_param else (args, None)
    call = Linearisation(machine, fn, args, kwargs, positions or (), weights, has_aux)
    by_position, by_weight = call.gradients(
        call.outputs.matching(sens, "sens") if sens_param else call.ones()
    )
    if return_ids:
        by_position = tuple(zip(positions or (), by_position, strict=True))
        if isinstance(weights, tuple):
            by_weight = tuple(
                (get_attribute(machine, w, "name"), g)
                for w, g in zip(weights, by_weight, strict=True)
            )
        elif weights is not None:
            by_weight = get_attribute(machine, weights, "name"), by_weight
    inputs = by_position[0] if len(by_position) == 1 else by_position
    gradients = (
        inputs if weights is None else by_weight if positions is None else (inputs, by_weight)
    )
    if with_value:
        return (call.outputs.value, *call.aux) if has_aux else call.outputs.value, gradients
    return (gradients, call.aux) if has_aux else gradients


def _gradient_function(fn: Any, grad_position: Any, weights: Any, *flags: bool) -> Any:
    if grad_position is None and weights is None:
        raise ValueError("`grad_position` and `weights` cannot both be None")
    if not all(isinstance(flag, bool) for flag in flags):
        raise TypeError("`has_aux`, `return_ids` and `sens_param` are True or False")
    positions = None if grad_position is None else checked_positions(grad_position)
    return transformed(fn, _gradient, positions, checked_weights(weights), flags)


def grad(
    fn: Any,
    grad_position: Any = 0,
    weights: Any = None,
    has_aux: bool = False,
    return_ids: bool = False,
    sens_param: bool = False,
) -> Any:
    """The gradient of the sum of `fn`'s outputs, by `grad_position` and by `weights`.

    With `sens_param`, an extra last argument weights the outputs.
    """
    return _gradient_function(fn, grad_position, weights, has_aux, return_ids, sens_param, False)


def value_and_grad(
    fn: Any,
    grad_position: Any = 0,
    weights: Any = None,
    has_aux: bool = False,
    return_ids: bool = False,
    sens_param: bool = False,
) -> Any:
    """As `grad`, but the result is `(what fn returns, gradients)`."""
    return _gradient_function(fn, grad_position, weights, has_aux, return_ids, sens_param, True)


@parsed
def get_grad(gradients: Any, identifier: Any) -> Any:
    """From a result with `return_ids`, the gradient by a position or a Parameter."""
    if not isinstance(identifier, int | Parameter):
        raise TypeError("a gradient is identified by an int or a Parameter")
    found = _with_id(gradients, identifier if isinstance(identifier, int) else identifier.name)
    if not found:
        raise ValueError("there is no gradient with this identifier; was return_ids=True?")
    return found[0]


def _with_id(tree: Any, key: int | str) -> list[Any]:
    if not isinstance(tree, tuple | list):
        return []
    if len(tree) == 2 and isinstance(tree[0], int | str):
        return [tree[1]] if tree[0] == key else []
    return [gradient for part in tree for gradient in _with_id(part, key)]


@staged_form
def _operation(
    machine: Machine, fn: Any, weights: Any, flags: tuple[bool, ...], /, *args: Any, **kwargs: Any
) -> Any:
    get_all, get_by_list, sens_param = flags
    args, sens = _without_sens(args, kwargs) if sens_param else (args, None)
    # As in MindSpore, Python's numbers are skipped where there are Tensors.
    lowest = (
        Kind.TENSOR
        if any(isinstance(x, Array) and x.kind is Kind.TENSOR for x in args)
        else Kind.PYTHON
    )

    def counts(leaf: Any) -> bool:
        return derivatives.is_differentiable(leaf) and kind_of(leaf) >= lowest

    positions = [k for k, value in enumerate(args) if Leaves(machine, value, counts).items]
    positions = positions if get_all else [] if get_by_list else positions[:1]
    call = Linearisation(
        machine, fn, args, kwargs, positions, weights if get_by_list else None, False
    )
    inputs, by_weight = call.gradients(
        call.outputs.matching(sens, "sens") if sens_param else call.ones()
    )
    if get_by_list:
        return (inputs, by_weight) if get_all else by_weight
    return inputs if get_all or not inputs else inputs[0]


class GradOperation:
    """MindSpore's older spelling: `GradOperation(...)(fn, weights)` is a gradient function."""

    def __init__(
        self, get_all: bool = False, get_by_list: bool = False, sens_param: bool = False
    ) -> None:
        if not all(isinstance(flag, bool) for flag in (get_all, get_by_list, sens_param)):
            raise TypeError("`get_all`, `get_by_list` and `sens_param` are True or False")
        self._flags = get_all, get_by_list, sens_param

    def __call__(self, fn: Any, weights: Any = None) -> Any:
        return transformed(
            fn, _operation, checked_weights(() if weights is None else weights), self._flags
        )
