"""Checking a compiled function against the same function in plain Python."""

import copy

import numpy as np

import ad_compiler as ad


def assert_same(actual, expected, where="result"):
    """Equal in structure, in type and, to rounding, in value. An int may have become a float."""
    if isinstance(expected, np.ndarray):
        assert type(actual) is np.ndarray, where
        np.testing.assert_allclose(actual, expected, 1e-10, 1e-12, err_msg=where, strict=True)
    elif isinstance(expected, int | float | np.number | np.bool_):
        assert isinstance(actual, int | float | np.number | np.bool_), where
        np.testing.assert_allclose(actual, expected, 1e-10, 1e-12, err_msg=where)
    elif isinstance(expected, list | tuple | dict):
        assert type(actual) is type(expected) and len(actual) == len(expected), where
        keys = list(expected) if isinstance(expected, dict) else range(len(expected))
        assert not isinstance(expected, dict) or list(actual) == keys, where
        for key in keys:
            assert_same(actual[key], expected[key], f"{where}[{key!r}]")
    elif hasattr(expected, "__dict__") and not callable(expected):
        assert type(actual) is type(expected), where
        assert_same(dict(sorted(vars(actual).items())), dict(sorted(vars(expected).items())), where)
    else:
        assert actual == expected, where


def check_call(compiled, function, *args):
    """The result is the same, and the arguments are left the same."""
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    expected = function(*theirs)
    assert_same(compiled(*ours), expected)
    assert_same(ours, theirs, "arguments")
    return expected


def finite_differences(function, x, step=1e-6):
    shifts = step * np.eye(len(x))
    return np.array([(function(x + h) - function(x - h)) / (2 * step) for h in shifts])


def check_program(function, points, backend="python"):
    """Values at each point, and gradients if the result is a float."""
    compiled = ad.compile(function, backend=backend)
    for x in points:
        if isinstance(check_call(compiled, function, x), float):
            gradient = ad.grad(compiled)(x.copy())
            np.testing.assert_allclose(gradient, finite_differences(function, x), 1e-5, 1e-6)
