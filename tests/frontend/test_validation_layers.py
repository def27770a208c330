"""What libraries ask about their arguments before they compute."""

import functools
import inspect
import math
import warnings

import numba
import numpy as np
import pytest
from frontend.agreement import check_program

import ad_compiler as ad

POINTS = [np.array([0.5, 1.5, 2.5]), np.array([2.0, -0.7, 0.3])]
GRID = np.arange(4.0)
cached_signature = functools.lru_cache(inspect.signature)


class Kernel:
    order = 2

    def __init__(self, scale=1.0):
        self.scale = scale

    @property
    def broken(self):
        raise RuntimeError


class Plugins(list):
    def __getitem__(self, name):
        return next(each for each in self if each.__name__ == name)


class DataWarning(UserWarning):
    pass


PLUGINS = Plugins()


def by_static_attributes(x):
    kernel = Kernel(x[0])
    found = [inspect.getattr_static(each, "broken", None) is not None for each in (x, kernel)]
    order = inspect.getattr_static(kernel, "order")
    return inspect.getattr_static(kernel, "scale") ** order + found[0] * x[1] + found[1] * x[2]


def by_a_cached_signature(x):
    return x[0] * len(cached_signature(Kernel.__init__).parameters)


def by_the_bytes_of_a_grid(x):
    return x[0] * len(GRID.tobytes())


def with_strict_warnings(x):
    with warnings.catch_warnings():
        warnings.simplefilter("error", np.exceptions.ComplexWarning)
        warnings.simplefilter("error", DataWarning)
        if np.sum(np.abs(x)) > 100:
            warnings.warn("large", DataWarning, stacklevel=1)
        return np.sum(x.astype(float) ** 2)


def with_plugins(x):
    for plugin in PLUGINS:
        x = plugin(x)
    return np.sum(x)


@numba.vectorize
def cube(t):
    return t * t * t


def clamped_to_an_int(x):
    t = x[0]
    while t < 5:
        t = max(math.exp(cube(float(t)) / 100) + t, -100)
    return t


def by_broadcasting(x):
    both = np.broadcast(x[:, None], x[:2])
    return sum(a * b for a, b in both) * both.size + both.shape[1] * x[0] + ((2 * x).base is None)


def by_locals(x, scale=2.0):
    if x[1] > 0:
        scale = x[2]
    names = dict(locals())
    return names["scale"] * names["x"][0] * len(names)


def by_poly1d(x):
    p = np.poly1d(x)
    product = np.polymul(x, [0.0, 1.0, 3.0])
    return p(2.0) + p.deriv()(x[0]) + np.poly1d([0.0, 2.0, 1.0]).order + product @ product


@pytest.mark.parametrize(
    "program",
    [
        by_broadcasting,
        by_locals,
        by_poly1d,
        by_static_attributes,
        by_a_cached_signature,
        by_the_bytes_of_a_grid,
        with_strict_warnings,
        with_plugins,
        clamped_to_an_int,
    ],
)
def test_results_are_pythons(program):
    check_program(program, POINTS)


def test_a_warning_that_would_be_an_error_is_refused():
    compiled = ad.compile(with_strict_warnings, backend="python")
    for x in (POINTS[0] * 100, POINTS[0] + 1j):
        with pytest.raises(ad.CompileError, match="warning"):
            compiled(x)


def test_a_plugin_that_is_added_is_not_missed(monkeypatch):
    monkeypatch.setitem(globals(), "PLUGINS", Plugins())
    compiled = ad.compile(with_plugins, backend="python")
    compiled(POINTS[0])
    PLUGINS.append(np.sin)
    with pytest.raises(ad.CompileError, match="way of its own"):
        compiled(POINTS[0])


def test_a_result_of_two_ranks_is_refused_at_its_line():
    def either(x):
        result = x if x[0] > 0 else x[0]
        return result

    with pytest.raises(ad.CompileError, match="return result"):
        ad.grad(either)(POINTS[0])


def test_a_leading_zero_that_has_a_derivative_is_not_dropped():
    with pytest.raises(ad.CompileError, match="trimmed"):
        ad.grad(by_poly1d)(np.array([0.0, 1.0, 2.0]))


def test_a_class_counts_its_instances():
    class System:
        count = 0

        def __init__(self):
            System.count += 1

    class Linear(System):
        pass

    def build(n):
        for _ in range(n):
            System()
        return Linear().count

    compiled = ad.compile(build, backend="python")
    assert [compiled(n) for n in (2, 0, 3, 1)] == [3, 4, 8, 10]
    assert System.count == 10 and ad.cache_info(compiled).compiles == 2


def test_a_store_in_the_dict_goes_past_a_property():
    class Doubling:
        @property
        def size(self):
            return self.__dict__["size"]

        @size.setter
        def size(self, value):
            self.__dict__["size"] = 2 * value

    def made(value):
        (thing := Doubling()).size = value
        return thing, thing.size

    thing, size = ad.compile(made, backend="python")(1.5)
    assert (thing.size, size) == (3, 3)


def test_a_bound_of_a_slice_may_be_none_on_some_paths():
    def head(x):
        stop = None if x[0] > 0 else 2
        return np.sum(x[:stop] ** 2)

    gradient = ad.grad(head)
    np.testing.assert_array_equal(gradient(np.ones(3)), [2, 2, 2])
    np.testing.assert_array_equal(gradient(-np.ones(3)), [-2, -2, 0])
