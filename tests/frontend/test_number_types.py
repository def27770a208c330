"""A number has the type and the value that plain Python gives it on the path that is taken."""

import inspect

import numpy as np
import pytest
from frontend.agreement import finite_differences
from frontend.programs import number_types

import ad_compiler as ad

PROGRAMS = dict(inspect.getmembers(number_types, inspect.isfunction))
POINTS = [[5, 1, 3, 2, 7], [1, 2, 0, 1, 2], [3, 4, 1, 0, 6]]


def assert_identical(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_identical(*pair)
    elif np.asarray(expected).dtype.kind == "f":
        rtol = 4 * np.finfo(np.asarray(expected).dtype).eps
        np.testing.assert_allclose(actual, expected, rtol, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def check(function, dtype, backend):
    compiled = ad.compile(function, backend=backend)
    for x in np.array(POINTS, dtype):
        try:
            with np.errstate(all="ignore"):
                expected = function(x.copy())
        except ArithmeticError as error:
            with pytest.raises(type(error)):
                compiled(x)
        else:
            assert_identical(compiled(x), expected)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8", "u1"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name, dtype):
    check(PROGRAMS[name], dtype, "python")


@pytest.mark.parametrize("name", ["clock", "conditional_total", "large_int_or_float", "table"])
def test_native_code(name):
    check(PROGRAMS[name], "f4", "numba")


@pytest.mark.parametrize("name", ["conditional_total", "least", "moving_average", "early_exit"])
def test_gradients(name):
    x, function = np.array([2.5, 1.1, 3.3, 2.2, 7.7]), PROGRAMS[name]
    gradient = ad.grad(ad.compile(function, backend="python"))
    np.testing.assert_allclose(gradient(x), finite_differences(function, x), 1e-6, 1e-8)
