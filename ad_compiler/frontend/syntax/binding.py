"""Giving each parameter of a function its argument or its default."""

from __future__ import annotations

import inspect
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import attributes
from ad_compiler.frontend.guards.inputs import is_package_object
from ad_compiler.frontend.source import scoping
from ad_compiler.frontend.source.sources import Definition
from ad_compiler.frontend.state.values import Closure


def bind(
    machine: Machine, function: Any, definition: Definition, args: Any, kwargs: Any
) -> tuple[Any, ...]:
    """A value for each of `scoping.parameters`."""
    spec, parameter = definition.node.args, inspect.Parameter
    positional = [*spec.posonlyargs, *spec.args]
    is_plain = not (kwargs or spec.kwonlyargs or spec.vararg or spec.kwarg)
    if is_plain and len(args) == len(positional):
        return tuple(args)
    is_closure = isinstance(function, Closure)
    defaults = function.defaults if is_closure else function.__defaults__ or ()
    by_name = function.keyword_defaults if is_closure else function.__kwdefaults__ or {}
    places = {
        p.id: k for k, p in zip(range(-1, -len(defaults) - 1, -1), positional[::-1], strict=False)
    }
    kinds = [
        *((p, parameter.POSITIONAL_ONLY) for p in spec.posonlyargs),
        *((p, parameter.POSITIONAL_OR_KEYWORD) for p in spec.args),
        (spec.vararg, parameter.VAR_POSITIONAL),
        *((p, parameter.KEYWORD_ONLY) for p in spec.kwonlyargs),
        (spec.kwarg, parameter.VAR_KEYWORD),
    ]
    signature = inspect.Signature(
        [
            parameter(p.id, kind, default=None if p.id in places | by_name else parameter.empty)
            for p, kind in kinds
            if p is not None
        ]
    )
    try:
        given = signature.bind(*args, **kwargs).arguments
    except TypeError as error:
        raise TypeError(f"{definition.name}(): {error}") from None

    def value_of(name: Any) -> Any:
        if name is spec.kwarg:
            return machine.heap.fresh(given.get(name.id, {}))
        if name is spec.vararg or name.id in given:
            return given.get(name.id, ())
        key = places.get(name.id, name.id)
        default = by_name[key] if isinstance(key, str) else defaults[key]
        if is_closure or is_package_object(function):
            return attributes.adopt(machine, default)
        table = "__kwdefaults__" if isinstance(key, str) else "__defaults__"
        source = machine.inputs.sources.get(id(function)) or machine.inputs.root(function)
        place = source.then(f".{table}[{key!r}]", name.id)._replace(is_argument=False)
        return machine.inputs.take(default, place)

    return tuple(map(value_of, scoping.parameters(definition.node)))
