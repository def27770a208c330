"""What a variable can hold during partial evaluation, beside Python's own values and `Staged`."""

from __future__ import annotations

import collections
import datetime
import enum
import functools
import inspect
import pathlib
import re
import types
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ad_compiler.frontend.source.sources import Definition
from ad_compiler.frontend.state import variants
from ad_compiler.frontend.state.variants import Variant
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import Const, Operand
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.sizes import Extent
from ad_compiler.ir.types import INT64
from ad_compiler.tracer.array import Kind, parsed
from ad_compiler.tracer.staging import NeedsConstant, Staged, current, extent_of, facts, integer

NUMBERS = (bool, int, float, complex, np.bool_, np.integer, np.inexact)
# Beside numbers, the values that hold nothing and never change.
IMMUTABLE: tuple[type, ...] = (
    str,
    bytes,
    range,
    np.dtype,
    datetime.date,
    datetime.timedelta,
)
IMMUTABLE += (re.Pattern, re.Match, pathlib.PurePath, inspect.Signature, inspect.Parameter)


LABEL_KINDS = "MOSTUm"


class Absent(enum.Enum):
    UNBOUND = "unbound"  # reading it is an error
    UNUSED = "unused"  # never read, so anything may stand in for it


UNBOUND, UNUSED = Absent.UNBOUND, Absent.UNUSED


class Variables(dict[str, Any]):
    """The variables of a call, or the attributes of an object."""


class AttributeView(dict[str, Any]):
    """The `__dict__` of `owner` at one moment. Changes to it go to `owner`."""

    owner: Any


@dataclass(eq=False)
class KeptAttributes:
    """What a variable holds in place of a `__dict__`, which is looked at anew on each use."""

    owner: Any


def hides_entry(cls: type, name: str) -> bool:
    """Whether a property or its like stands before the entry of this name in a `__dict__`."""
    member = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)
    is_native = isinstance(member, types.MemberDescriptorType | types.GetSetDescriptorType)
    return inspect.isdatadescriptor(member) and not is_native and bool(cls.__dictoffset__)


def base_of_dict(entries: Any) -> Any:
    """The class whose methods reach the entries. The program's own may have other ideas."""
    return collections.OrderedDict if isinstance(entries, collections.OrderedDict) else dict


def entries_of(entries: Any) -> dict[Any, Any]:
    """A plain dict with what a dict of any class holds, for which no code of that class runs."""
    if type(entries) is dict:
        return dict(entries)
    return {key: dict.__getitem__(entries, key) for key in base_of_dict(entries).__iter__(entries)}


def store_in_dict(owner: Any, name: str, value: Any) -> None:
    """Store one of an object's own attributes, without the setter of a property of that name."""
    if hides_entry(type(owner), name):
        vars(owner)[name] = value
    else:
        object.__setattr__(owner, name, value)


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


def as_choice(variant: Variant) -> Choice:
    position: Operand = Const(0, INT64)
    for k, case in enumerate(variant.cases[1:], 1):
        position = variants.chosen(variant.is_one_of([case]), Const(k, INT64), position)
    options = (variants.narrowed(variant, (case,)) for case in variant.cases)
    return Choice(Staged(position, Kind.PYTHON), tuple(options))


class Grown(NamedTuple):
    """The only item of a list whose real items exist at run time. See records.py."""

    element: Any  # a template that covers each item
    is_indexed: bool  # whether items can be replaced and removed
    length: Any
    storage: tuple[Staged, ...]


def grown(value: Any) -> Grown | None:
    is_list = isinstance(value, list | Contents)
    return value[0] if is_list and value and type(value[0]) is Grown else None


class Contents(tuple[Any, ...]):
    """The items of the list `owner` at one moment."""

    owner: list[Any]

    @classmethod
    def of(cls, owner: list[Any]) -> Contents:
        contents = cls(owner)
        contents.owner = owner
        return contents


class Deque(list[Any]):
    """Stands in for a `collections.deque`. Each `maxlen` has a subclass."""

    stands_for = collections.deque
    maxlen: int | None

    @staticmethod
    @functools.cache
    def limited_to(maxlen: int | None) -> type[Deque]:
        return type("deque", (Deque,), {"maxlen": maxlen, "__module__": __name__})


class LongTuple(list[Any]):
    """Stands in for a tuple whose items exist at run time."""

    stands_for = tuple


class Lookup:
    """Stands in for a set or a dict whose keys depend on the data. See lookups.py."""

    stands_for: ClassVar[type]

    def refusal(self, use: str) -> NeedsConstant:
        return NeedsConstant(
            f"the keys of this {self.stands_for.__name__} depend on the data, so {use} cannot be "
            "compiled",
            "Use a loop, or keep lists or arrays instead.",
        )


class Model:
    """Stands in for an object of a library's class, with fields and methods of its own.

    The methods are compiled from their source. What the real object has besides is refused.
    """

    stands_for: ClassVar[type]
    manual: ClassVar[str] = "docs/language.md"
    classes: ClassVar[tuple[type, ...]] = ()  # if only the data tells which of them it is

    def __init_subclass__(cls) -> None:
        for member in vars(cls).values():
            is_property = isinstance(member, property)
            for function in (member.fget, member.fset) if is_property else (member,):
                if isinstance(function, types.FunctionType):
                    parsed(function)

    @classmethod
    def has(cls, name: str) -> bool:
        """Whether the real object has this attribute."""
        return hasattr(cls.stands_for, name)

    @classmethod
    def refusal(cls, use: str) -> CompileError:
        return CompileError(
            f"{use} this {cls.stands_for.__name__} cannot be compiled",
            f"{cls.manual} lists what can be.",
        )

    @classmethod
    def real_name(cls, field: str) -> str:
        """The attribute of the caller's object that takes a new value of this field."""
        raise CompileError(
            f"compiled code cannot make this change to a {cls.stands_for.__name__} from outside",
            "Change a copy of it.",
        )


class Labelled(Model):
    """Stands in for an array with labels, or a table of such. See models/labelled.py."""

    _attribute: ClassVar[Any]
    _place: Any  # where the guards have the object whose labels it has
    _values: Any  # None if it is that very object. A table has a dict of its computed columns.

    @staticmethod
    def suits(real: type) -> bool:
        return all(hasattr(real, name) for name in ("__array__", "keys", "to_numpy"))

    @staticmethod
    @functools.cache
    def standing_for(real: type) -> type[Labelled]:
        return type(real.__name__, (Labelled,), {"stands_for": real, "__module__": __name__})


class Subarray(Model):
    """Stands in for an array of a user's subclass of ndarray. See frontend/subarrays."""

    optional: ClassVar[dict[str, Any]] = {}  # special methods that only some classes have
    _attribute: ClassVar[Any]
    _binary: ClassVar[Any]
    _function: ClassVar[Any]
    _in_place: ClassVar[Any]
    _inherited: ClassVar[Any]
    _store: ClassVar[Any]
    _view: ClassVar[Any]

    @classmethod
    def has(cls, name: str) -> bool:
        return name in vars(np.ndarray)  # for any other, the object is asked

    @classmethod
    def real_name(cls, field: str) -> str:
        return field if field.isidentifier() else super().real_name(field)

    @staticmethod
    @functools.cache
    def standing_for(real: type) -> type[Subarray]:
        own = {name: method for name, method in Subarray.optional.items() if name in dir(real)}
        return type(real.__name__, (Subarray,), {"stands_for": real, "__module__": __name__, **own})


class Inherited(Model):
    """Stands in for `super(after, owner)`, where the owner is a `Subarray`."""

    stands_for = super
    _attribute: ClassVar[Any]


@dataclass(eq=False)
class Remote:
    """Stands in for an object that plain Python makes at run time, and keeps in `slot`."""

    stands_for: type
    slot: Any
    held: Any = None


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
    wrapped: Any = None  # whose name it has, by `functools.wraps`

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return current().call(self, args, kwargs)  # type: ignore[attr-defined]


@dataclass(eq=False)
class Counted:
    """`item(index)` for each index of a range. With `unrolled` the index must be a constant."""

    start: Extent
    stop: Extent
    step: int
    item: Callable[[Any], Any]
    unrolled: bool = False
    runs_code: bool = False  # whether `item` may have effects
    # What asking for a position past the end does, as a `zip` then still steps its first sources.
    overrun: Callable[[Any], None] | None = None

    @property
    def length(self) -> Extent:
        return facts().maximum(sizes.trip_count(self.start, self.stop, self.step), 0)

    def at(self, position: Any) -> Any:
        return self.item(integer(self.start + extent_of(position) * self.step))

    def renumbered(self, **changes: Any) -> Counted:
        """The same items but for `changes`, indexed by their positions."""
        return replace(self, start=0, stop=self.length, step=1, **{"item": self.at, **changes})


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
    """An iterator over `items`, which come from `sources`. `state` says how far it has got."""

    items: Counted | Visit
    state: Variables
    sources: tuple[Any, ...]
    stands_for: type = types.GeneratorType


@dataclass(eq=False)
class Text:
    """A string with run-time parts: `template.format(*values)`."""

    template: str
    values: tuple[Staged, ...]


class UnknownText(NeedsConstant):
    """The characters of a `Text` are needed at compile time."""


def as_labels(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """An array of strings, dates or None stays a real one: a constant that nothing may change."""
    items = array.flat if array.dtype.kind == "O" else ()
    if not all(x is None or isinstance(x, (*NUMBERS, *IMMUTABLE)) for x in items):
        raise CompileError(
            "the dtype object is not supported", "Use a list, or an array of numbers."
        )
    (own := array.copy()).flags.writeable = False
    return own


def is_scalar(value: Any) -> bool:
    """Whether `value` is a number of Python's or of NumPy's, constant or not."""
    return isinstance(value, NUMBERS) or (isinstance(value, Staged) and value.kind <= Kind.SCALAR)


def is_numpys(value: Any) -> bool:
    """Whether `value` is an ndarray or a NumPy scalar."""
    is_staged = isinstance(value, Staged) and value.kind in (Kind.SCALAR, Kind.NDARRAY)
    return is_staged or isinstance(value, np.generic)


def identical(a: Any, b: Any) -> bool:
    """Whether two values are certain to be interchangeable."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, Variant):
        return (a.cases, a.fields) == (b.cases, b.fields)
    if isinstance(a, Staged):
        return a.operand == b.operand and a.kind is b.kind
    if isinstance(a, tuple):
        return len(a) == len(b) and not takes_attributes(a) and all(map(identical, a, b))
    if isinstance(a, NUMBERS) and not is_special_number(a):
        return a.tobytes() == b.tobytes() if isinstance(a, np.generic) else repr(a) == repr(b)
    return isinstance(a, (*IMMUTABLE, frozenset)) and a == b


def takes_attributes(value: Any) -> bool:
    """Whether it is a tuple of the program's that may hold more than its items."""
    return isinstance(value, tuple) and type(value) is not Contents and hasattr(value, "__dict__")


def equality_class(value: Any) -> Any:
    """What `value` shares with the other objects that may be put in its place, or None."""
    if isinstance(value, tuple | slice):
        return type(value)
    return (type(value), value) if isinstance(value, (*IMMUTABLE, frozenset)) else None


def is_special_number(value: Any) -> bool:
    """Whether it is of a subclass, which a run-time number could not stand for."""
    return isinstance(value, NUMBERS) and type(value).__module__ not in ("builtins", "numpy")


def is_tuple(value: Any) -> bool:
    """Whether `value` can be rebuilt from its items, as `sys.float_info` and its like cannot."""
    return isinstance(value, tuple) and not hasattr(type(value), "n_sequence_fields")


def rebuild_tuple(like: Any, items: Any) -> Any:
    """A tuple, named or not, of the type of `like`."""
    return tuple.__new__(like if isinstance(like, type) else type(like), items)


_MODELS = (Deque, LongTuple, Lookup, Model, OneShot, Remote)


def python_type(value: Any) -> type:
    """The class that `value` has in plain Python."""
    if isinstance(value, _MODELS):
        return value.stands_for
    if not isinstance(value, Staged):
        return _STANDS_FOR.get(type(value), type(value))
    if value.kind is Kind.TENSOR:
        return TENSOR_CLASSES[isinstance(value, StagedParameter)]
    number = value.dtype.type(0)
    return (type(number.item()), type(number), np.ndarray)[value.kind]


def is_stand_in(value: Any) -> bool:
    """Whether plain Python would have an object of another class in place of `value`."""
    return isinstance(value, (Choice, Staged)) or python_type(value) is not type(value)


def type_name(value: Any) -> str:
    return python_type(value).__name__


# The Python classes of Tensors and of Parameters, by `is_parameter`. The runtime fills this.
TENSOR_CLASSES: dict[bool, type] = {}
_STANDS_FOR = {
    AttributeView: dict,
    Closure: types.FunctionType,
    Range: range,
    Text: str,
}
