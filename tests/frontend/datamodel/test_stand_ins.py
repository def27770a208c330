"""Whatever stands for a value in compiled code answers as that value does."""

import collections
import dataclasses
import enum
import functools
import itertools
import numbers
import operator
import types
import typing
from collections import abc
from decimal import Decimal

import numpy as np
import pytest

import ad_compiler as ad

X = np.array([0.5, -1.5, 2.0])
WEIGHT = ad.Parameter(ad.Tensor([1.0, 2.0]), "weight")
WEIGHT.tag = "mine"


def compiled(function):
    return ad.compile(function, backend="python")


def positives(x):
    return [v.item() for v in x if v > 0]


def counts(x):
    seen = collections.defaultdict(int)
    for v in x:
        seen[int(v)] += 1
    return seen


# Each makes a value for which compiled code has a stand-in.
VALUES = {
    "float": lambda x: x[0].item(),
    "int": lambda x: int(x[2]),
    "bool": lambda x: bool(x[0] > 0),
    "float64": lambda x: x[0],
    "float32": lambda x: x.astype(np.float32)[0],
    "array": lambda x: x * 2,
    "0-d array": lambda x: np.asarray(x[0]),
    "Tensor": lambda x: ad.Tensor(x),
    "Parameter": lambda x: WEIGHT,
    "list": positives,
    "tuple": lambda x: tuple(v for v in x if v > 0),
    "deque": lambda x: collections.deque(x, 2),
    "defaultdict": counts,
    "set": lambda x: {int(v) for v in x},
    "range": lambda x: range(int(x[2])),
    "text": lambda x: f"{x[0]}",
    "function": lambda x: lambda: x,
    "generator": lambda x: (v for v in x),
    "zip": lambda x: zip(x, x, strict=True),
}
FIELDS = (
    *("operand", "original", "template", "state", "sources", "scope", "definition", "wrapped"),
    *("stands_for", "key_list", "owner", "tag", "mro", "__slots__", "_no_member"),
)
NAMES = (
    *("kind", "extents", "shape", "dtype", "sum", "real", "append", "sort", "items", "values"),
    *("start", "name", "asnumpy", "is_integer", "__len__", "__iter__", "__next__", "__array__"),
)


@typing.runtime_checkable
class Shaped(typing.Protocol):
    shape: tuple


CLASSES = (
    *(float, int, str, list, tuple, dict, np.ndarray, np.generic, np.floating, ad.Tensor),
    *(numbers.Number, numbers.Real, numbers.Integral, abc.Sized, abc.Iterable, abc.Iterator),
    *(abc.Generator, abc.Sequence, abc.MutableSequence, abc.Mapping, abc.Hashable, abc.Callable),
    *(Shaped, typing.SupportsFloat, int | None, (str, (range, set))),
)


@pytest.mark.parametrize("name", VALUES)
def test_what_a_value_is(name):
    def questions(x):
        value = VALUES[name](x)
        return (
            (type(value), value.__class__, callable(value), value is None),
            [hasattr(value, each) for each in (*FIELDS, *NAMES)],
            [getattr(value, each, "absent") for each in FIELDS[:-2]],
            [isinstance(value, each) for each in CLASSES],
        )

    assert compiled(questions)(X) == questions(X)


@pytest.mark.parametrize("name", [name for name in VALUES if name not in ("set", "defaultdict")])
def test_comparisons_with_other_types(name):
    def compare(x):
        value = VALUES[name](x)
        results = (value == None, value != None, operator.eq(None, value), value == len)  # noqa: E711
        return results if name == "text" else (*results, value == "auto", value != Shaped)

    assert repr(compiled(compare)(X)) == repr(compare(X))


SHOWN = [name for name in VALUES if name not in ("function", "generator", "zip")]


@pytest.mark.parametrize("name", [name for name in SHOWN if name not in ("set", "defaultdict")])
def test_the_text_of_a_value(name, capsys):
    def show(x):
        value = VALUES[name](x)
        print(value, [value] if name != "text" else "")
        return str(value), f"{value}", "%s|%%" % (value,), name == "text" or repr(value)  # noqa: UP031

    assert compiled(show)(X) == show(X)
    ours, theirs = np.split(np.array(capsys.readouterr().out.splitlines()), 2)
    assert list(ours) == list(theirs)


def test_native_code_prints_lists_as_lists(capsys):
    def show(x):
        print(positives(x), [v for v in x if v < 1], repr(x))

    ad.compile(show)(X)
    ours = capsys.readouterr().out
    show(X)
    assert ours == capsys.readouterr().out


class Table:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


class Position:
    def __init__(self, number):
        self.number = number

    def __index__(self):
        return self.number


class Settings:
    def __getattr__(self, name):
        if name != "rate":
            raise AttributeError(name)
        return 0.5


class Positive(type):
    def __instancecheck__(cls, value):
        return value > 0


class Gain(metaclass=Positive):
    pass


class Sign(enum.Enum):
    UP = 1

    def __str__(self):
        return "+"


class Doubled:
    def __set_name__(self, owner, name):
        self.name = f"_{name}"

    def __get__(self, instance, owner):
        return getattr(instance, self.name)

    def __set__(self, instance, value):
        setattr(instance, self.name, 2 * value)


class Box:
    size = Doubled()


@dataclasses.dataclass
class Point:
    x: float


def attempt(function, *args):
    try:
        return function(*args)
    except (TypeError, AttributeError, ValueError) as error:
        return type(error).__name__


def anything_caught(x):
    try:
        return x[0].item().shape
    except Exception as error:
        return str(error), hasattr(error, "is_awaited")


def through_a_descriptor(x):
    box = Box()
    box.size = x[0]
    return box.size


def matched(x):
    match range(int(x[2])):
        case [first, last]:
            return last - first
    return None


def decorated(x):
    @functools.wraps(positives)
    def wrapper():
        return x

    return wrapper.__name__, wrapper.__wrapped__ is positives


def text_made_before_a_write(x):
    shown, x[0] = f"{x}", 7.0
    return shown


class Span(collections.namedtuple("Span", "low high")):
    def __new__(cls, a, b):
        return super().__new__(cls, min(a, b), max(a, b))


ANSWERED = [
    lambda x: Span(x[0], x[1]),
    lambda x: attempt(lambda: len(v for v in x)),
    lambda x: dataclasses.is_dataclass(iter(x)),
    lambda x: [np.isscalar(each) for each in (f"{x[0]}", Position(1), x[0], x, None)],
    lambda x: [np.iterable(each) for each in (f"{x[0]}", Table(x), x[0], x, iter(x), len)],
    lambda x: np.array(x, copy=np._CopyMode.IF_NEEDED) is x,
    lambda x: ("{[1]}".format(positives(x)), "{a}".format_map({"a": x[0]}), f"{len(x)}"[0]),  # noqa: UP032
    anything_caught,
    through_a_descriptor,
    matched,
    decorated,
    text_made_before_a_write,
    lambda x: attempt(lambda: x[0].item().sum()),
    lambda x: attempt(lambda: x.operand),
    lambda x: attempt(lambda: x + None),
    lambda x: attempt(lambda: x[0].item() < "a"),
    lambda x: attempt(lambda: x[0].item() < 1j),
    lambda x: attempt(lambda: abs(1 + 1j * x[0].item())),
    lambda x: attempt(lambda: float(positives(x))),
    lambda x: attempt(lambda: np.sum(x, axis="a")),
    lambda x: attempt(lambda: x.reshape(2)),
    lambda x: attempt(lambda: len(x, x)),
    lambda x: attempt(lambda: f"{x:.2f}"),
    lambda x: attempt(lambda: tuple(v for v in x if v > 0).append),
    lambda x: attempt(setattr, x[0].item(), "name", 1),
    lambda x: (x[0].item() == 0.5 + 0j, x[0].item() == 0.5 + 1j, x != 2 + 0j, x == 1j),
    lambda x: (x[0].item().real, x[0].item().imag, x.real, x.imag, int(x[2]).denominator),
    lambda x: (x.__add__(1), x.__len__(), x[0].item().__abs__(), x.__rsub__(1)),
    lambda x: (x + range(3), None in x, x[0] in (None, "a", 0.5)),
    lambda x: (np.asarray(Table(x)), x * Table(x), np.sum(Table(x))),
    lambda x: (x[Position(1)], [1, 2][Position(1)], list(range(Position(2)))),
    lambda x: (np.asarray(None, float), str(b"a", "ascii"), int("11", base=2)),
    lambda x: (hasattr(Settings(), "size"), getattr(Settings(), "rate", 0)),
    lambda x: [isinstance(v, Gain) for v in x],
    lambda x: ("sum" in dir(x), "operand" in dir(x), "x" in dir(Point(x[0]))),
    lambda x: (isinstance(iter(x), types.GeneratorType), type(map(abs, x)), type(enumerate(x))),
    lambda x: isinstance(itertools.chain(x), itertools.chain),
    lambda x: (slice(x[0], None) == slice(0.5, None), operator.methodcaller("sum")(x)),
    lambda x: (f"{Sign.UP}", str(types.SimpleNamespace(a=x[0])), str({"a": x[0]}.values())),
    lambda x: (str(ValueError(x[0])), str(collections.OrderedDict(a=1)), f"{x[0].item()!r:>6}"),
    lambda x: "%5s|%-5s|%r|%05.1f|%+d" % ("a", x[0], x[0], x[1], x[2]),  # noqa: UP031
    lambda x: "%(a).2f" % {"a": x[0]},  # noqa: UP031
]


@pytest.mark.parametrize("function", ANSWERED)
def test_an_answer_is_plain_pythons(function):
    assert repr(compiled(function)(X.copy())) == repr(function(X.copy()))


ONE, OTHER_ONE = Decimal(1), Decimal("1.0")


class Angle(float):
    def __add__(self, other):
        return (float(self) + other) % 360


TURN = Angle(350)
REFUSED = [
    lambda x: divmod(TURN, 20),
    lambda x: attempt(lambda: list(f"{x[0]}")),
    lambda x: attempt(lambda: f"{x[0]}"[0]),
    lambda x: attempt(lambda: b"ab" * int(x[2])),
    lambda x: attempt(lambda: x.strides),
    lambda x: getattr(x[0].item(), "hex", None),
    lambda x: getattr(lambda: x, "__code__", None),
    lambda x: type(iter(x)),
    lambda x: ONE == OTHER_ONE,
    lambda x: str({int(v) for v in x}),
    lambda x: str([(v, 1) for v in x if v > 0]),
    lambda x: str(v for v in x),
]


@pytest.mark.parametrize("function", REFUSED)
def test_what_is_beyond_the_compiler_reaches_no_handler(function):
    assert not isinstance(result := function(X), str) or not result.endswith("Error")
    with pytest.raises(ad.CompileError, match="test_stand_ins"):
        compiled(function)(X)
