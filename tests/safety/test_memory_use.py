"""A native gradient keeps only what its adjoint needs."""

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler.runtime import native


def peak_bytes(gradient, *arguments):
    context = native.thread_context()
    context.trim()
    gradient(*arguments)
    return context.peak_bytes


def rewrites_elements(x, steps):
    for i in range(steps):
        x[i + 1] = np.sin(x[i] * x[i + 1])
    return x.sum()


def only_adds(x, steps):
    total = 0.0
    for i in range(steps):
        total += np.sin(x[i] * x[i + 1])
    return total


@pytest.mark.parametrize(("function", "bytes_per_step"), [(rewrites_elements, 64), (only_adds, 0)])
def test_a_step_costs_a_few_words_however_long_the_array(function, bytes_per_step):
    gradient, x = ad.grad(ad.compile(function, backend="numba")), np.ones(100_000)
    few, many = (peak_bytes(gradient, x, steps) for steps in (10, 1010))
    assert many - few <= 1000 * bytes_per_step
