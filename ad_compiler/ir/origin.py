"""Source positions, and the errors that carry them."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from typing import Any, NamedTuple

from ad_compiler.ir import sizes

_ADJOINT = "<adjoint>"


class Activation:
    """One call of a Cell, of a user's function or of NumPy, which may become a function of the IR.

    All are equal, so that a line is the same origin in each call. Only `is` tells them apart.
    """

    def __init__(self, name: str, is_layer: bool, is_internal: bool) -> None:
        self.name, self.is_layer, self.is_internal = name, is_layer, is_internal
        self.is_for_reader = False  # and of no use to native code
        self.cell = ""  # the class whose `construct` it is
        self.start = sizes.now()  # older variables are the caller's
        # For a call of NumPy: its text, with a field for each variable, and its result's ancestor.
        self.spelling = ""
        self.inner_names: dict[int, str] = {}  # what the library calls the values in between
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


def line_of(origin: Origin | None) -> Any:
    """The file and the number of the user's line."""
    return origin and origin.visible()[0][:2]


class CompileError(Exception):
    """The program cannot be compiled faithfully. Says where, why, and what to write instead."""

    is_conditional = False  # it was met in a branch that the data may never take

    def __init__(self, cause: str, remedy: str = "", origin: Origin | None = None) -> None:
        super().__init__(cause, remedy, origin)
        self.cause = cause
        self.remedy = remedy
        self.origin = origin

    def __str__(self) -> str:
        if self.origin and (text := _in_library(self.origin, self.cause)):
            return text
        text = self.origin.explain(self.cause) if self.origin else self.cause
        return f"{text}\n{self.remedy}" if self.remedy else text


@functools.cache
def _library_folders() -> tuple[str, ...]:
    """The longest first, since packages may lie inside the standard library's folder."""
    folders = {sysconfig.get_path(name) for name in ("purelib", "platlib", "stdlib")}
    folders.update(site.getsitepackages(), [site.getusersitepackages()])
    return tuple(sorted((folder + os.sep for folder in folders), key=len, reverse=True))


def library_module(file: str) -> str | None:
    """The module of a file that is installed, and not part of the user's program."""
    if file.startswith("<frozen "):
        return file.removeprefix("<frozen ").removesuffix(">")
    folder = next((each for each in _library_folders() if file.startswith(each)), None)
    path = folder and file.removeprefix(folder).removesuffix(".py")
    return path and path.replace(os.sep, ".").removesuffix(".__init__")


def _offers(module: str, name: str) -> bool:
    return name in getattr(sys.modules.get(module), "__dict__", ())


def _in_library(origin: Origin, cause: str) -> str | None:
    """The refusal of a line that the user cannot change, from the last line that they can."""
    chain = origin.visible()
    own = next((k for k, each in enumerate(chain) if not library_module(each.file)), 0)
    if not own:
        return None
    # A decorator's wrapper may stand between the user's line and the function that it names.
    named = (each for each in chain[own - 1 :: -1] if f"{each.function}(" in chain[own].text)
    here, called = chain[0], next(named, chain[own - 1])
    parts = str(library_module(called.file)).split(".")
    public = parts[:1] + list(itertools.takewhile(lambda x: x[0] != "_", parts[1:]))
    homes = (public[: k + 1] for k in range(len(public)))
    public = next((x for x in homes if _offers(".".join(x), called.function)), public)
    is_constructor = called.function in ("__init__", "__new__")
    name = ".".join(public if is_constructor else [*public, called.function])
    subject = f"making this object of `{name}`" if is_constructor else f"`{name}`"
    lines = [
        chain[own].explain(f"{subject} cannot be compiled"),
        f"The cause is in {library_module(here.file)}, line {here.line}: {here.text}",
        f"  {cause.partition(chr(10))[0]}",
        "If no gradient has to pass through this call, make it outside and pass in its result, or "
        "wrap it in `ad.external`. Otherwise give that wrapper a gradient with `ad.custom_vjp`.",
    ]
    return "\n".join(lines)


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
