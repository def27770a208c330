"""Source positions, and the errors that carry them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from ad_compiler.ir import sizes

_ADJOINT = "<adjoint>"


class Activation:
    """One call of a Cell, of a user's function or of NumPy, which may become a function of the IR.

    All are equal, so that a line is the same origin in each call. Only `is` tells them apart.
    """

    def __init__(self, name: str, is_layer: bool, is_internal: bool) -> None:
        self.name, self.is_layer, self.is_internal = name, is_layer, is_internal
        self.cell = ""  # the class whose `construct` it is
        self.start = sizes.now()  # older variables are the caller's
        # For a call of NumPy: its text, with a field for each variable, and its result's ancestor.
        self.spelling = ""
        self.result: int | None = None
        self.names: dict[int, str] = {}  # what the call has called variables, by their `ancestor`

    def __eq__(self, other: object) -> bool:
        return other is None or isinstance(other, Activation)

    def __hash__(self) -> int:
        return hash(None)


class Origin(NamedTuple):
    """A source line, and the line that called its function."""

    file: str
    line: int
    text: str
    function: str
    internal: bool = False  # inside this package
    caller: Origin | None = None
    activation: Activation | None = None

    @property
    def frame(self) -> Origin:
        """The line alone."""
        return Origin(*self[:5])

    @classmethod
    def in_adjoint(cls, origin: Origin | None) -> Origin:
        """The same line, as a profile tells its adjoint from it."""
        return cls("", 0, "", _ADJOINT, True, origin)

    @property
    def is_adjoint(self) -> bool:
        return self.function == _ADJOINT

    def called_from(self, site: Origin | None) -> Origin:
        """With `site` as the caller of its outermost line."""
        return Origin(*self[:5], self.caller.called_from(site) if self.caller else site)

    def chain(self) -> Iterator[Origin]:
        """This line and its callers, innermost first."""
        origin: Origin | None = self
        while origin is not None:
            yield origin
            origin = origin.caller

    def visible(self) -> list[Origin]:
        """The part of the chain that the user wrote, or all of it if there is none."""
        return [origin for origin in self.chain() if not origin.internal] or list(self.chain())

    def label(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"

    def explain(self, cause: str) -> str:
        """`cause`, followed by the user's line and the calls that led to it."""
        here, *callers = self.visible()
        lines = [cause, f'  File "{here.file}", line {here.line}, in {here.function}']
        lines.append(f"    {here.text}")
        lines += [f"  called from {caller.label()}: {caller.text}" for caller in callers[:8]]
        return "\n".join(lines)


class CompileError(Exception):
    """The program cannot be compiled faithfully. Says where, why, and what to write instead."""

    def __init__(self, cause: str, remedy: str = "", origin: Origin | None = None) -> None:
        super().__init__(cause, remedy, origin)
        self.cause = cause
        self.remedy = remedy
        self.origin = origin

    def __str__(self) -> str:
        text = self.origin.explain(self.cause) if self.origin else self.cause
        return f"{text}\n{self.remedy}" if self.remedy else text


def explained(error: type[BaseException], cause: str, origin: Origin | None) -> BaseException:
    """An exception of the class that Python or NumPy would raise, which names the user's line."""
    if issubclass(error, CompileError):
        return error(cause, "", origin)
    if error.__module__.startswith("numpy._"):  # its text is made from fields that are gone
        return explained(error.__mro__[1], cause, origin)
    message, base = Located(cause), builtin_base(error)
    message.origin = origin
    if error.__module__ == "numpy.exceptions":
        return error(str(message))
    # The program's own `__init__` has run already, and may want other arguments.
    made = base.__new__(error, message)
    with contextlib.suppress(TypeError):
        base.__init__(made, message)
    return made


def builtin_base(error: type[BaseException]) -> type[BaseException]:
    return next(cls for cls in error.__mro__ if cls.__module__ == "builtins")


class Located(str):
    """Equal to the message that plain Python gives, but shown with the user's line."""

    origin: Origin | None = None

    def __str__(self) -> str:
        cause = super().__str__()
        return self.origin.explain(cause) if self.origin else cause

    __repr__ = __str__  # which KeyError shows
