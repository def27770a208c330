"""`implicit`: the derivative of a solver of one's own, from its equation."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel.assignments import store_attribute
from ad_compiler.frontend.datamodel.attributes import get_attribute
from ad_compiler.frontend.regions import derivatives
from ad_compiler.frontend.state.protocols import form, parsed
from ad_compiler.ir.origin import CompileError
from ad_compiler.runtime.objects.pickling import Wrapper
from ad_compiler.solvers.callbacks import Callback, require_pure
from ad_compiler.solvers.equations import joined, root_of, split
from ad_compiler.solvers.steering import held, intrinsic, linked


class _Implicit(Wrapper):
    def __init__(self, residual: Callable[..., Any], solve: Callable[..., Any]) -> None:
        self._describe_as(solve)
        vars(self).update(_residual=residual, _function=solve)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)  # type: ignore[attr-defined]

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else functools.partial(self, instance)


def implicit(residual: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorates `solve(*args)`, whose result `y` satisfies `residual(y, *args) == 0`.

    Its derivatives then come from that equation, and not from the code of `solve`.
    """
    if not callable(residual):
        raise TypeError(f"implicit takes the residual, a function, not {type(residual).__name__}")
    return functools.partial(_Implicit, residual)


@form(implicit)
def _decorator(machine: Machine, residual: Any) -> Any:
    return functools.partial(_Implicit, residual)


@form(_Implicit)
def _make(machine: Machine, residual: Any, solve: Any) -> Any:
    made = machine.heap.fresh_object(object.__new__(_Implicit))
    store_attribute(machine, made, "_residual", residual)
    store_attribute(machine, made, "_function", solve)
    return made


@form(_Implicit.__call__)
def _call(machine: Machine, wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
    solve, residual = (get_attribute(machine, wrapper, name) for name in ("_function", "_residual"))
    if not derivatives.order.get():
        return machine.call(solve, args, kwargs)
    search = functools.partial(solve, *args, **kwargs)
    if Callback(machine, functools.partial(_for_effects, search), (), 0).changes:
        raise CompileError(
            "a function under `implicit` changes something outside itself, which would get no "
            "derivative",
            "Let it change copies, and return only the solution.",
        )
    return machine.call(_solution, (held(machine, search), residual, args, kwargs))


@parsed
def _for_effects(search: Any) -> None:
    search()


@intrinsic
def _floats(machine: Machine, value: Any) -> tuple[Any, ...]:
    return tuple(derivatives.Leaves(machine, value, derivatives.is_differentiable).items)


@intrinsic
def _replaced(machine: Machine, value: Any, items: Any) -> Any:
    return derivatives.Leaves(machine, value, derivatives.is_differentiable).replaced(items)


@parsed
def _flattened(value: Any) -> Any:
    return np.concatenate([split(np.ravel(x)) for x in _floats(value)]).astype(np.float64)


@parsed
def _shaped_like(found: Any, flat: Any) -> Any:
    items, start = [], 0
    for x in _floats(found):
        stop = start + split(np.ravel(x)).size
        items.append(linked(x, joined(flat[start:stop], np.ravel(x)).reshape(np.shape(x))))
        start = stop
    return _replaced(found, items)


@parsed
def _solution(found: Any, residual: Any, args: Any, kwargs: Any) -> Any:
    if not _floats(found):
        raise TypeError("a function under `implicit` must return floats")

    def flat_residual(flat: Any) -> Any:
        values = _flattened(residual(_shaped_like(found, flat), *args, **kwargs))
        if values.size != flat.size:
            raise ValueError("the residual must have as many elements as the solution")
        return values.reshape(flat.shape)

    start = _flattened(found)
    require_pure(flat_residual, start)
    longest = 1e-3 * np.max(np.abs(start), initial=0.0) + 1e-6
    return _shaped_like(found, root_of(flat_residual, start, longest))
