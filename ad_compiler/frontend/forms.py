"""Ways of giving a function of the standard library a meaning in compiled code."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ad_compiler.frontend.protocols import form, parsed

# The default of a parameter for which None is a value like any other.
ABSENT: Any = object()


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
        form(*callees)(lambda machine, /, *args, **kwargs: machine.invoke(function, args, kwargs))
        return parsed(function)

    return register
