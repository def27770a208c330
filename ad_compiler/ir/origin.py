"""Source positions, and the errors that carry them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import NamedTuple


class Origin(NamedTuple):
    """A source line, and the line that called its function."""

    file: str
    line: int
    text: str
    function: str
    internal: bool = False  # inside this package
    caller: Origin | None = None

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
    message = _Verbatim(origin.explain(cause) if origin else cause)
    if error.__module__.startswith("numpy._"):  # its text is made from fields that are gone
        return explained(error.__mro__[1], cause, origin)
    try:
        return error(message)
    except Exception:  # the class wants other arguments
        return error.__new__(error, message)


class _Verbatim(str):
    """KeyError shows the `repr` of its message."""

    def __repr__(self) -> str:
        return str(self)
