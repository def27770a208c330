"""What the frontend knows of the runtime's classes, which it must not import."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from ad_compiler.tracer.array import parsed

__all__ = [
    "FORMS",
    "MODELS",
    "SHOWN_AS",
    "STRUCTURAL",
    "Epoch",
    "Versioned",
    "form",
    "parsed",
    "shown_as",
    "structural",
]

F = TypeVar("F")


class Epoch:
    """Changes whenever a `Versioned` object does."""

    token = object()

    @classmethod
    def advance(cls) -> None:
        cls.token = object()


class Versioned:
    """An object that reports changes, so that guards on its attributes are seldom rechecked."""

    __slots__ = ()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        Epoch.advance()

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        Epoch.advance()


# By identity: a function's own attributes would be copied by `functools.wraps`.
STRUCTURAL: set[Any] = set()
FORMS: dict[Any, Callable[..., Any]] = {}
SHOWN_AS: dict[Any, str] = {}
# Each gives for an object of SciPy's None, or its `Model` and a function from it to the fields.
MODELS: list[Callable[[Any], Any]] = []


def structural(function: F) -> F:
    """Call a method of a `Versioned` class at compile time, and guard on what it returns."""
    STRUCTURAL.add(function)
    return function


def shown_as(name: str) -> Callable[[F], F]:
    """Name the generated function of a parsed one. `{}` is the class, and "" asks for none."""

    def register(method: F) -> F:
        SHOWN_AS[method] = name
        return method

    return register


def form(*callees: Any) -> Callable[[F], F]:
    """Register what a call to one of `callees` means: `handler(machine, *args, **kwargs)`.

    Without `callees`, parsed code calls the handler itself, and is given the machine.
    """

    def register(handler: Any) -> Any:
        FORMS.update(dict.fromkeys(callees or [handler], handler))
        return handler

    return register
