"""Ways of giving a function of the standard library a meaning in compiled code."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from ad_compiler.frontend.state.protocols import form, parsed

# The default of a parameter for which None is a value like any other.
ABSENT: Any = object()

# The function behind each form that is written in Python.
_SOURCES: dict[Any, Any] = {}


@form()
def present(machine: Any, value: Any, absent: Any, error: Any = None, message: Any = "") -> Any:
    """For parsed code: `value`, which must not be `absent`."""
    return machine.without(value, absent, error, message)


@form()
def refuse(machine: Any, cause: str, remedy: str = "") -> None:
    """For parsed code: a refusal of the calls that get here."""
    machine.refuse_if_reached(cause, remedy)


def dispatched(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function(machine, *values)`, where no positional value is ever a `Choice`."""

    @functools.wraps(function)
    def run(machine: Any, /, *values: Any, **options: Any) -> Any:
        return machine.dispatch(functools.partial(function, machine, **options), *values)

    return run


def typed_form(*callees: Any) -> Callable[[Any], Any]:
    """A form whose positional arguments are never a `Choice`."""

    def register(handler: Any) -> Any:
        form(*callees)(dispatched(handler))
        return handler

    return register


def written_in_python(*callees: Any) -> Callable[[Any], Any]:
    """Compile the decorated function in place of `callees`."""

    def register(function: Any) -> Any:
        def handler(machine: Any, /, *args: Any, **kwargs: Any) -> Any:
            return machine.invoke(function, args, kwargs)

        _SOURCES[form(*callees)(handler)] = function
        return parsed(function)

    return register


def binds(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def accepts(handler: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether a form has a parameter for each argument of a call, and an argument for each."""
    if handler in _SOURCES:
        return binds(_SOURCES[handler], args, kwargs)
    return binds(handler, (None, *args), kwargs)
