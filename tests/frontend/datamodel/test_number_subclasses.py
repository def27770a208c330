"""Subclasses of `float` and `int`, as constants and made in compiled code."""

import copy
import math
import operator

import numpy as np
import pytest

import ad_compiler as ad


class Named:
    name = "none"

    def __matmul__(self, other):
        return self.name

    @property
    def label(self):
        return self.name.upper()


class Length(float, Named):
    def __new__(cls, value, name="length"):
        self = float.__new__(cls, value)
        if self < 0:
            raise ValueError("negative")
        self.name = name
        return self

    def feet(self):
        return self / 0.3048


class Angle(float):
    __slots__ = ()

    def __add__(self, other):
        return Angle(super().__add__(other) % 360)

    def __radd__(self, other):
        return Angle(float.__radd__(self, other) % 180)

    def __neg__(self):
        return Angle(360 - self)

    def __lt__(self, other):
        return True if other > 100 else NotImplemented

    def __repr__(self):
        return f"<{float.__repr__(self)}>"


class Bearing(Angle):
    def __radd__(self, other):
        return -1.0


class Count(int):
    def __init__(self, value):
        self.twice = 2 * value

    def __rmul__(self, other):
        return 7


class Rank(float):
    def __lt__(self, other):
        return float(self) > float(other)


class Floored(float):
    def __floor__(self):
        return 0


RADIUS, TURN, MISSING = Length(6.5, "radius"), Angle(350), Length(math.nan, "missing")


FIRST, LAST = Rank(3), Rank(1)


def compiled(function):
    return ad.compile(function, backend="python")


def described(value):
    if isinstance(value, tuple | list):
        return list(map(described, value))
    return type(value), repr(value), getattr(value, "__dict__", None)


def summed(x):
    total = Angle(0)
    for _ in range(int(x)):
        total += 100 * x
    return total


def listed(x):
    return np.sum([Length(x * k) for k in range(int(x))])


ACCEPTED = [
    lambda x: (RADIUS * x, RADIUS.label, RADIUS @ x, RADIUS.feet(), x is MISSING, MISSING.name),
    lambda x: (TURN + 20, TURN + x, x + TURN, -TURN, TURN * x, np.float64(x) + TURN, TURN),
    lambda x: (Length(x, "a"), Length(x).feet(), Length(x).label, vars(Length(x)), Length("2")),
    lambda x: (Angle(x) + 359, 179 + Angle(x), -Angle(x), Angle(x) + Bearing(x), abs(Angle(x))),
    lambda x: (Angle(5) < x, Angle(500) < 50 * x, Angle(x) == x, Angle(x) != "a", bool(Angle(x))),
    lambda x: (math.sin(Angle(x)), np.sin(Angle(x)), np.array([Angle(x), TURN]), math.floor(TURN)),
    lambda x: (np.ones(2, "f4") + Angle(x), Angle(x) * np.ones(2, "f4"), Angle(x) * np.float64(2)),
    lambda x: (
        float(Angle(x)),
        int(Angle(x)),
        round(Angle(x), 1),
        Angle(x).real,
        Length(x).is_integer(),
    ),
    lambda x: (f"{Angle(x)} {Angle(x):.1f} {Length(x)!r}", "%s %.2f" % (Angle(x), Length(x))),  # noqa: UP031
    lambda x: (
        type(Angle(x)),
        isinstance(Angle(x), float),
        hasattr(Angle(x), "name"),
        Angle(x).__class__,
    ),
    lambda x: (
        Count(int(x)),
        2 * Count(3),
        x * Count(3),
        [5, 6, 7, 8][Count(int(x))],
        Count(6) & 3,
    ),
    lambda x: (
        list(range(Count(int(x)))),
        Count(2) * [x],
        np.zeros(Count(2)),
        np.arange(5)[Count(int(x))],
    ),
    lambda x: (
        max(Length(x), RADIUS),
        min(Length(x), 2.0),
        sum([Angle(x), TURN]),
        divmod(Length(x), 2),
    ),
    lambda x: (Length(x, "a") if x > 2 else Length(1, "b")).label,
    lambda x: (MISSING if x > 2 else Length(x)) is MISSING,
    lambda x: (Angle(x) if x > 2 else x) + 359,
    lambda x: (math.prod([2, Count(3)]), sorted([Length(x), Length(2)]), x in [Length(x)]),
    lambda x: (max(x, RADIUS), min(FIRST, LAST), max(Rank(x), FIRST), min([Rank(x), Rank(2)])),
    lambda x: (RADIUS * np.ones(2, "f4"), np.multiply(np.ones(2, "f4"), RADIUS), x**RADIUS),
    lambda x: [Angle(x), 1.0].index(x) + [Length(k * x) for k in range(int(x))][-1].feet(),
    summed,
    listed,
]


@pytest.mark.parametrize("function", ACCEPTED)
def test_it_does_what_python_does(function):
    twin = compiled(function)
    for x in (1.25, 3.5):
        assert described(twin(x)) == described(function(x))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: math.floor(Floored(x)),
        lambda x: divmod(Angle(x), 2),
        lambda x: {Length(x): 1},
        lambda x: ad.vmap(lambda y: Length(y))(np.ones(2)),
        lambda x: ad.grad(lambda y: y * y)(Length(x)),
        lambda x: sorted([LAST, FIRST]),
        lambda x: sorted([Rank(x), Rank(2)]),
        lambda x: hash(Length(x)),
        lambda x: copy.copy(Length(x)),
        lambda x: setattr(Angle(x), "name", 1),
        lambda x: setattr(RADIUS, "name", 1),
    ],
)
def test_the_rest_is_refused(function):
    with pytest.raises(ad.CompileError):
        compiled(function)(1.5)


def test_errors_are_those_of_python():
    with pytest.raises(ValueError, match="negative"):
        compiled(lambda x: Length(x))(-1.0)
    with pytest.raises(TypeError):
        compiled(lambda x: Length(x) + None)(1.0)


def test_gradients_pass_through():
    def function(x):
        return math.sin(Angle(x) + 359) * Length(x).feet()

    slope = (function(2 + 1e-6) - function(2 - 1e-6)) / 2e-6
    assert compiled(ad.grad(function))(2.0) == pytest.approx(slope)
    assert compiled(ad.grad(lambda x: Length(x * x)))(3.0) == 6


def test_tensors_keep_their_dtype():
    x = ad.Tensor(np.ones(2, np.float32))
    for result in compiled(lambda x: (x * Length(2), RADIUS * x, ad.ops.mul(x, Length(2))))(x):
        assert result.dtype == x.dtype


def test_each_argument_is_told_from_an_equal_one():
    function = compiled(lambda a: (a is TURN, a is MISSING, operator.add(a, 20)))
    assert function(TURN) == (True, False, 10)
    assert function(Angle(350)) == (False, False, 10)
    assert function(MISSING)[1] and not function(Length(math.nan))[1]
