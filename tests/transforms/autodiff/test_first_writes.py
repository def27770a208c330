"""The adjoint of a write clears its shadow only if earlier content could get a gradient."""

import numpy as np
import pytest

import ad_compiler as ad


def filled(x):
    y = np.zeros(len(x))
    y[0] = x[0]
    for i in range(1, len(x)):
        y[i] = np.sin(y[i - 1]) * x[i] + y[i]
    return np.sum(y**2)


def filled_twice(x):
    y = np.zeros(len(x))
    for _ in range(len(x)):
        for i in range(len(x)):
            y[i] = np.sin(y[i] + x[i])
    return np.sum(y**2)


def overlapping(x):
    y = np.zeros(len(x) + 1)
    for i in range(len(x)):
        y[i : i + 2] = np.sin(x[i] + y[i])
    return np.sum(y**2)


def added_to_first(x):
    y = np.zeros(len(x) + 1)
    for i in range(len(x)):
        y[i + 1] += x[i] ** 2
        y[i] = np.sin(x[i] * y[i])
    return np.sum(y**2)


def over_a_copy(x):
    y = x.copy()
    for i in range(1, len(x)):
        y[i] = np.sin(y[i - 1]) * x[i]
    return np.sum(y**2)


@pytest.mark.parametrize("f", [filled, filled_twice, overlapping, added_to_first, over_a_copy])
def test_the_gradient_is_right(f):
    x = np.linspace(0.3, 1.2, 20)
    differences = [(f(x + step) - f(x - step)) / 2e-6 for step in 1e-6 * np.eye(len(x))]
    assert ad.grad(ad.compile(f, backend="python"))(x) == pytest.approx(differences, abs=1e-6)


def test_an_array_that_is_filled_once_is_never_cleared():
    assert "] = 0" not in ad.source(filled, np.ones(20)).adjoint
    assert "] = 0" in ad.source(overlapping, np.ones(20)).adjoint
