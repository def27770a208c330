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


@pytest.mark.parametrize(
    "program",
    [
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
