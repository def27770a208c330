"""What the frontend knows of the runtime's classes, which it must not import."""

from __future__ import annotations

from typing import Any, TypeVar

from ad_compiler.library.array import parsed

__all__ = ["STRUCTURAL", "Epoch", "Stageable", "Versioned", "parsed", "structural"]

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


class Stageable:
    """A callable that says for itself what a call to it means inside compiled code."""

    __slots__ = ()

    def _stage_call(self, interpreter: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


# By identity: a function's own attributes would be copied by `functools.wraps`.
STRUCTURAL: set[Any] = set()


def structural(function: F) -> F:
    """Call a method of a `Versioned` class at compile time, and guard on what it returns."""
    STRUCTURAL.add(function)
    return function
