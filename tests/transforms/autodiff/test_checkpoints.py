"""A checkpointed loop saves memory, whatever it does to arrays and lists."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ad_compiler as ad
from ad_compiler.runtime.native import thread_context


def swapping(start, n, steps):
    u, new = start.copy(), np.empty_like(start)
    for _ in steps(range(n)):
        new[:] = u + 0.001 * np.sin(u)
        u, new = new, u
    return np.sum(u * u)


def rotating(start, n, steps):
    old, u, new = start.copy(), start * 1.0, np.zeros_like(start)
    for _ in steps(range(n)):
        new[1:-1] = 1.5 * u[1:-1] - 0.5 * old[1:-1] + 0.1 * np.sin(u[2:] - 2 * u[1:-1] + u[:-2])
        old, u, new = u, new, old
    return np.sum(u * old)


def renewing(start, n, steps):
    u, previous = start.copy(), start.copy()
    for _ in steps(range(n)):
        previous[0] = np.sin(u[1])
        previous, u = u, u + 0.001 * np.cos(previous)
        u[-1] = previous[0]
    return np.sum(u * previous)


def recording(start, n, steps):
    u, trace = start, [0.0]
    for i in steps(range(n)):
        u = u + 0.001 * np.sin(u + trace[-1])
        if i % 3:
            trace.append(u[0] * u[1])
    return np.sum(u * u) + sum(trace)


def recording_rows(start, n, steps):
    u, new, rows = start.copy(), np.empty_like(start), [start[:2] * 1]
    for _ in steps(range(n)):
        new[:] = u + 0.001 * np.sin(u)
        u, new = new, u
        rows.append(u[:2] ** 2)
    return np.sum(np.array(rows))


def sometimes_the_same(start, n, steps):
    u, other = start.copy(), start * 2
    for i in steps(range(n)):
        u[:] = np.sin(u) + 0.1 * other
        if i == 4:
            other = u
    return np.sum(u * other)


SAVING = [swapping, rotating, renewing, recording, recording_rows]


@pytest.mark.parametrize("function", [*SAVING, sometimes_the_same])
def test_no_derivative_changes(function, monkeypatch):
    monkeypatch.setenv("AD_COMPILER_VERIFY", "1")
    compiled, x = ad.compile(function, backend="python"), np.linspace(0.1, 1, 5)
    for n in (0, 1, 11, 16):
        expected = ad.grad(compiled)(x, n, iter)
        assert_allclose(ad.grad(compiled)(x, n, ad.checkpointed), expected, rtol=1e-12)
    expected = ad.hessian(compiled)(x, 7, iter)
    assert_allclose(ad.hessian(compiled)(x, 7, ad.checkpointed), expected, atol=1e-12)


@pytest.mark.parametrize("function", SAVING)
def test_it_needs_a_fraction_of_the_memory(function):
    x, n = np.linspace(0.1, 1, 200), 4000
    thread_context().trim()
    gradient = ad.grad(ad.compile(function, backend="numba"))(x, n, ad.checkpointed)
    assert thread_context().peak_bytes < x.nbytes * n / 8
    change = 1e-6 * np.cos(np.arange(200))
    expected = (function(x + change, n, iter) - function(x - change, n, iter)) / 2
    assert_allclose(gradient @ change, expected, rtol=1e-4)
