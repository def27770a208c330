"""What a variable can hold during partial evaluation, beside Python's own values and `Staged`."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ad_compiler.frontend.sources import Definition
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import Operand
from ad_compiler.ir.sizes import Extent
from ad_compiler.library.array import Kind
from ad_compiler.library.staging import Staged, current, extent_of, facts, integer

NUMBERS = (bool, int, float, np.bool_, np.integer, np.floating)


class Absent(enum.Enum):
    UNBOUND = "unbound"  # reading it is an error
    UNUSED = "unused"  # never read, so anything may stand in for it


UNBOUND, UNUSED = Absent.UNBOUND, Absent.UNUSED


class Variables(dict[str, Any]):
    """The variables of a call, or the attributes of an object."""


class StagedParameter(Staged):
    """A Parameter, which `+=` changes in place. `original` is None if a branch chose it."""

    __slots__ = ("original",)
    is_parameter = True

    def __init__(self, operand: Operand, original: Any = None) -> None:
        super().__init__(operand, Kind.TENSOR)
        self.original = original


@dataclass(eq=False)
class Choice:
    """`options[tag]`, where no two options have a type in common."""

    tag: Staged
    options: tuple[Any, ...]


class Grown(NamedTuple):
    """The only item of a list that grows at run time. `element` is a merge template."""

    sequence: Staged
    length: Any
    element: Any


def grown(value: Any) -> Grown | None:
    return value[0] if type(value) is list and value and type(value[0]) is Grown else None


@dataclass(eq=False)
class Scope:
    """Where a function finds its names. The outermost scope belongs to a real function object."""

    variables: Variables
    local_names: frozenset[str]
    parent: Scope | None
    function: Any


@dataclass(eq=False)
class Closure:
    """A function that compiled code defined."""

    definition: Definition
    scope: Scope
    defaults: tuple[Any, ...] = ()
    keyword_defaults: dict[str, Any] = field(default_factory=dict)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return current().call(self, args, kwargs)  # type: ignore[attr-defined]


@dataclass(eq=False)
class Counted:
    """Items that a run-time loop visits: `item(index)` for each index of a range."""

    start: Extent
    stop: Extent
    step: int
    item: Callable[[Any], Any]

    @property
    def length(self) -> Extent:
        return facts().maximum(sizes.trip_count(self.start, self.stop, self.step), 0)

    def at(self, position: Any) -> Any:
        return self.item(integer(self.start + extent_of(position) * self.step))


@dataclass(eq=False)
class Range:
    """A `range` with a bound that is known only at run time."""

    start: Any
    stop: Any
    step: Any


# visit(body, stopped) calls `body` with each item until `stopped()` holds.
Visit = Callable[[Callable[[Any], None], Callable[[], Any]], None]


@dataclass(eq=False)
class OneShot:
    """An iterator. It hands over all its `items` at once, and `state` says whether it has."""

    items: list[Any] | Counted | Visit
    state: dict[str, Any]


@dataclass(eq=False)
class Text:
    """A string with run-time parts: `template.format(*values)`."""

    template: str
    values: tuple[Staged, ...]


def identical(a: Any, b: Any) -> bool:
    """Whether two values are certain to be interchangeable."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, Staged):
        return a.operand == b.operand and a.kind is b.kind
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(identical, a, b))
    if isinstance(a, NUMBERS):
        return repr(a) == repr(b)
    return isinstance(a, str | bytes | range | np.dtype) and a == b


def rebuild_tuple(like: Any, items: Any) -> Any:
    """A tuple, named or not, of the type of `like`."""
    return tuple.__new__(like if isinstance(like, type) else type(like), items)
