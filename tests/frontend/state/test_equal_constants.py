"""Constants that are equal need not be one object, nor have the same attributes."""

import collections
import datetime

import numpy as np
import pytest

import ad_compiler as ad

X = np.array([1.0, 2.0])
MAKERS = {
    "str": lambda: "".join(["de", "fault"]),
    "range": lambda: range(3),
    "date": lambda: datetime.date(2020, 1, 2),
    "frozenset": lambda: frozenset([1, 2]),
    "tuple": lambda: tuple(["a", 1]),  # noqa: C409
}


def check_or_refused(compiled, function, *args):
    try:
        result = compiled(*args)
    except ad.CompileError:
        return False
    np.testing.assert_array_equal(result, function(*args))
    return True


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
@pytest.mark.parametrize("same_first", [True, False])
def test_is_tells_an_equal_argument_from_the_one_it_was_compiled_for(make, same_first):
    marker = make()

    def scaled(x, mode):
        return x * (2.0 if mode is marker else 3.0)

    compiled = ad.compile(scaled, backend="python")
    for mode in (marker, make()) if same_first else (make(), marker):
        is_answered = check_or_refused(compiled, scaled, X, mode)
        assert is_answered or mode is not marker or type(marker) is tuple


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_is_after_a_choice_between_equal_constants(make):
    first, second = make(), make()

    def branching(x):
        chosen = first if x[0] > 0 else second
        return x * (2.0 if chosen is first else 3.0)

    def looping(x):
        chosen, total = first, 0.0
        for value in x:
            total += value * (2.0 if chosen is first else 3.0)
            chosen = second
        return total

    for function in (branching, looping):
        compiled = ad.compile(function, backend="python")
        for x in (X, -X):
            check_or_refused(compiled, function, x)


class Weighted(collections.namedtuple("Pair", "low high")):
    weight = 1.0


def weighted(weight, *items):
    made = Weighted(*items)
    made.weight = weight
    return made


@pytest.mark.parametrize("items", [(1.0, 2.0), (3.0, 4.0)])
@pytest.mark.parametrize("is_outside", [True, False])
def test_a_choice_between_tuples_keeps_their_attributes(items, is_outside):
    outside = weighted(5.0, 1.0, 2.0), weighted(7.0, *items)

    def function(x):
        a, b = outside if is_outside else (weighted(5.0, 1.0, 2.0), weighted(7.0, *items))
        chosen = a if x[0] > 0 else b
        (inner,) = (a,) if x[0] > 0 else (b,)
        last = a
        for value in x:
            if value < 0:
                last = b
        return x * chosen.weight + chosen.low + 10 * inner.weight + 100 * last.weight

    compiled = ad.compile(function, backend="python")
    for x in (X, -X):
        np.testing.assert_array_equal(compiled(x), function(x))
