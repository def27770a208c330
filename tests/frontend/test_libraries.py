"""What libraries wrap their mathematics in, and how they are refused."""

import collections
import collections.abc
import functools
import importlib
import inspect
import math
import pathlib
import re
import textwrap
import warnings

import numba
import numpy as np
import pytest
from frontend.agreement import check_program
from scipy import integrate, optimize

import ad_compiler as ad

POINTS = [np.array([0.5, 1.5, 2.5]), np.array([2.0, -0.7, 0.3])]
NAMES = np.array(["a", "bb", "ccc"])


def model(x, scale=2.0, *, shift=1.0):
    return x * scale + shift


def by_signature(x):
    bound = inspect.signature(model).bind(x[0], shift=x[1])
    bound.apply_defaults()
    names = list(inspect.signature(model).parameters)
    return model(*bound.args, **bound.kwargs) * len(names)


def by_text(x):
    count = int(re.fullmatch(r"([A-Z][a-z]?)(\d+)", "Ar4").group(2))
    path = pathlib.Path("data") / "run.txt"
    library = importlib.import_module("numpy")
    labels = np.array([[None] * 2]).T
    size = len(path.suffix) + len(str(path)) + len(NAMES[2]) + labels.shape[0]
    return library.sum(x**count) * size * (hash((1, "a")) == hash((1, "a")))


@functools.singledispatch
def magnitude(value):
    return np.sum(value**2)


@magnitude.register
def _(value: float):
    return value**3


def by_dispatch(x):
    return magnitude(x) + magnitude(x[0])


class Options(collections.abc.Mapping):
    def __init__(self, **given):
        self.given = given

    def __getitem__(self, key):
        return self.given[key.lower()]

    def __iter__(self):
        return iter(self.given)

    def __len__(self):
        return len(self.given)


class Result(dict):
    def __init__(self, unit, **fields):
        super().__init__(**fields)
        self.unit = unit

    def __getattr__(self, name):
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class Cached:
    def __new__(cls, value):
        made = super().__new__(cls)
        made.value = value * 2
        return made


def by_containers(x):
    options = Options(a=x[0], b=x[1])
    result = Result(x[2], y=x[0]) if x[1] > 0 else Result(x[1], y=x[2])
    pairs = dict(zip((k.upper() for k in options), (v for v in options.values()), strict=True))
    extra = collections.UserDict(c=options.get("A", 0.0) + options.get("z", 3.0))
    return result.y * result.unit + pairs["B"] * extra["c"] + Cached(x[0]).value


class Metres:
    def __init__(self, value):
        self.value = value

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return Metres(2 * getattr(ufunc, method)(*(getattr(x, "value", x) for x in inputs)))

    def __array_function__(self, function, types, args, kwargs):
        return 3 * function(args[0].value, **kwargs)


def by_overrides(x):
    return np.mean(np.multiply(x, np.sin(Metres(x))))


def by_layout(x):
    xp, y = x.__array_namespace__(), np.require(x, float, ["C", "W"])
    grid = np.outer(y, y)
    flags = grid.flags.c_contiguous, grid.T.flags["C"], grid[:, 0].flags.contiguous
    shared = np.may_share_memory(x, y), np.may_share_memory(grid, x), np.iscomplex(x).any()
    return xp.sum(grid.view()) * sum(2**k * flag for k, flag in enumerate((*flags, *shared)))


def by_flags(x):
    y = np.asarray(x[1] * 2)
    y[y < 0] = 0.25
    y[y > 1] = np.sqrt(y[y > 1])
    return float(y) + x[x[1] > 0].sum() + x[True, 1:].shape[1]


@numba.vectorize
def clipped(a, b):
    return a * b if a > 0 else math.sin(7 * a) + b


def by_numba(x):
    def helper():
        helper.calls += 1

    helper.calls = 0
    helper()
    return np.sum(clipped(x, x[0])) * clipped(x[2], 2.0) * helper.calls


def by_source(x):
    padded = np.pad(x, 1, "linear_ramp", end_values=2.0)
    return optimize.rosen(x) + integrate.simpson(padded**2, dx=0.5)


def rare_branch(x):
    return np.sum(x**2) if x[0] < 100 else np.packbits(x > 0)[0] * x[0]


PROGRAMS = [by_signature, by_text, by_dispatch, by_containers, by_overrides, by_layout, by_flags]


@pytest.mark.parametrize("function", [*PROGRAMS, by_numba, by_source, rare_branch])
def test_program(function):
    check_program(function, POINTS)


def test_a_refusal_in_a_branch_waits_until_that_is_taken():
    with pytest.raises(ad.CompileError, match="packbits"):
        ad.compile(rare_branch, backend="python")(POINTS[0] + 100)


def test_what_was_asked_is_guarded(monkeypatch):
    compiled, x = ad.compile(by_signature, backend="python"), POINTS[0]
    compiled(x)
    monkeypatch.setattr(model, "__defaults__", (5.0,))
    assert compiled(x) == by_signature(x)
    is_dense = ad.compile(lambda x: x.flags.c_contiguous, backend="python")
    assert [is_dense(x), is_dense(x[::-1])] == [True, False]


def test_remainder_is_exact():
    remainder = ad.compile(math.remainder, backend="python")
    for x in (2.5, 3.5, -3.5, 0.5, 1e17, 0.1, -0.0, 7.0):
        for y in (1.0, -0.3, 7.0, math.inf):
            assert remainder(x, y) == math.remainder(x, y)


def test_print_options_change_no_constant():
    almost = np.float64(1 - 1e-15)
    with np.printoptions(legacy="1.13"):
        gap = ad.compile(lambda x: x - x * (almost if x > 0 else np.float64(1)), backend="python")
        assert gap(1.0) == 1 - almost


def test_a_refusal_in_a_library_begins_with_the_users_line():
    def f(x):
        return textwrap.fill(f"{x}")

    with pytest.raises(ad.CompileError) as raised:
        ad.compile(f)(1.5)
    first, place, line, *rest = str(raised.value).splitlines()
    assert first == "`textwrap.fill` cannot be compiled" and __file__ in place
    assert "textwrap.fill(f" in line and "ad.external" in rest[-1]


def bisected(a):
    low, high = 0.0, 4.0
    for _ in range(50):
        middle = (low + high) / 2
        if middle * middle > a:
            high = middle
        else:
            low = middle
    return low


def test_a_gradient_through_comparisons_alone_is_announced_once():
    gradient = ad.grad(ad.compile(bisected, backend="python"))
    with pytest.warns(UserWarning, match="gradient by `a` is exactly zero.*Newton") as caught:
        assert [gradient(2.0), gradient(np.float32(2))] == [0, 0]
    assert [each.lineno for each in caught] == [bisected.__code__.co_firstlineno + 4]


def checked_only(a, b):
    if a < 0:
        raise ValueError
    return b * b


@pytest.mark.parametrize("function", [checked_only, lambda a, b: a * b if a > b else b])
def test_other_comparisons_are_not(function):
    with warnings.catch_warnings(action="error"):
        ad.grad(ad.compile(function, backend="python"), (0, 1))(2.0, 3.0)
