"""Subclasses of the built-in containers, and the slots that programs call by name."""

import collections
import copy
import typing

import numpy as np
import pytest
from frontend.agreement import check_call, check_program
from scipy import stats

import ad_compiler as ad

POINTS = [np.array([0.5, 1.5, 2.5]), np.array([-2.0, -0.7, 0.3])]
Mode = typing.Literal["inner", "outer"]
Regression = type(stats.linregress([0, 1, 2], [0, 1, 3]))


class Powers(dict):
    def __missing__(self, key):
        return 0

    @classmethod
    def ones(cls, keys):
        return super().fromkeys(keys, 1)


class Lengths(collections.defaultdict):
    def __missing__(self, key):
        self[key] = len(key)
        return self[key]


class Doubling(dict):
    def __setitem__(self, key, value):
        super().__setitem__(key, 2 * value)


class Fit(collections.namedtuple("Fit", "slope offset")):
    def __init__(self, slope, offset):
        self.error = slope * offset
        self.__dict__["spread"] = slope - offset

    @property
    def spread(self):
        return self.__dict__["spread"]


class Tagged(tuple):
    def __new__(cls, items, tag):
        self = super().__new__(cls, items)
        self.tag = tag
        return self


class Filter:
    kind = "low_pass"

    def __init__(self, gain):
        self.gain = gain

    def __getattr__(self, name):
        return 100.0

    @property
    def twice(self):
        return 2 * self.gain


POWERS, OUTSIDE = Powers(m=2), Fit(2.0, 3.0)


def missing_keys(x):
    own, lengths = Powers(s=x[0]), Lengths()
    own["m"] += x[1]
    text = "{m}{kg:>4}".format_map(POWERS)
    found = own["s"] * own["m"] + own["kg"] + POWERS["s"] + own.get("kg", 5) + lengths["abc"]
    return found * len(own) * len(lengths) * len(text)


def from_keys(x):
    ordered = collections.OrderedDict.fromkeys("bab", x[0])
    others = Doubling.fromkeys(["a"], x[1]), Powers.ones("ab")
    return ordered, *others, collections.defaultdict.fromkeys("c")


def tuple_attributes(x):
    fit = Fit(x[0], x[1]) if x[0] > 0 else Fit(x[2], x[0])
    tagged = Tagged((x[0], 1.0), x[2])
    return fit.error * fit.spread + fit[1] + tagged.tag * tagged[0] + OUTSIDE.spread


def tuple_attributes_in_loops(x):
    fit, fits = Fit(x[0], x[1]), []
    for each in x:
        fit = Fit(fit.error, each)
        fits.append(fit)
    return fit.spread + fits[1].error


def extra_fields(x):
    result = Regression(x[0], x[1], 0.0, 0.0, stderr=x[2], intercept_stderr=x[0] * x[2])
    return result.intercept_stderr * result.slope + len(result)


def explicit_slots(x):
    f = Filter(x[0])
    try:
        absent = object.__getattribute__(f, "absent")
    except AttributeError:
        absent = 1.0
    return f.__getattribute__("gain") * f.__getattribute__("twice") + absent + f.absent


def same_literal(x):
    literal = "low_pass"
    return x[0] if Filter.kind is literal else x[1]


def by_hints(x):
    return x[0] * len(typing.get_args(Mode)) + (typing.get_origin(Mode) is typing.Literal)


@pytest.mark.parametrize(
    "function",
    [
        *(missing_keys, from_keys, tuple_attributes, tuple_attributes_in_loops, extra_fields),
        *(explicit_slots, same_literal, by_hints),
    ],
)
def test_agrees_with_python(function):
    check_program(function, POINTS)


def test_another_hint_is_seen(monkeypatch):
    compiled = ad.compile(by_hints, backend="python")
    check_call(compiled, by_hints, POINTS[0])
    monkeypatch.setitem(globals(), "Mode", typing.Literal["left"])
    check_call(compiled, by_hints, POINTS[0])


def test_a_change_to_the_attributes_of_a_tuple_is_seen(monkeypatch):
    compiled = ad.compile(tuple_attributes, backend="python")
    check_call(compiled, tuple_attributes, POINTS[0])
    monkeypatch.setitem(vars(OUTSIDE), "spread", 7.0)
    check_call(compiled, tuple_attributes, POINTS[0])


def returned(x):
    return Fit(x[0], x[1])


def returned_in_a_list(x):
    return [Fit(each, each) for each in x[x > 1]]


def copied(x):
    return copy.copy(Fit(x[0], x[1])).error


def changed_after_a_merge(x):
    first = Fit(x[0], x[1])
    chosen = first if x[0] > 0 else Fit(x[1], x[2])
    first.error = 0.0
    return chosen.error


def changed_outside(x):
    OUTSIDE.__dict__["spread"] = x[0]


def with_a_factory(x):
    return Lengths(list)["a"]


def equal_strings(x):
    return x[0] if Filter.kind is "_".join(["low", "pass"]) else x[1]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (returned, "would be lost"),
        (returned_in_a_list, "can be returned only"),
        (copied, "would be lost"),
        (changed_after_a_merge, "cannot be set"),
        (changed_outside, "cannot be set"),
        (with_a_factory, "default factory"),
        (equal_strings, "`is` cannot compare"),
    ],
)
def test_refused(function, cause):
    with pytest.raises(ad.CompileError, match=cause):
        ad.compile(function, backend="python")(POINTS[0])
