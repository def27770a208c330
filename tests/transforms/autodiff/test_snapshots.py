"""An adjoint keeps one copy of a stencil's array, but only where that is right and is smaller."""

import re

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler.runtime.backends.python_backend import PythonProgram
from ad_compiler.transforms.pipeline import Calls


def conduction(u, t):
    mid = u[1:-1, 1:-1]
    lap = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * mid
    u[1:-1, 1:-1] += 0.1 * (1 + mid**2) * lap


def one_column(u, t):
    u[1:, t + 1] = u[1:, t] * u[:-1, t]


def in_a_branch(u, t):
    if u[t, t] > 0:
        u[1:] = u[1:] * u[:-1]


def written_between(u, t):
    first = u[1:] * u[:-1]
    u[t] += 1.0
    u[1:] = 0.1 * (first + u[1:] * u[:-1])


def written_between_under_another_name(u, t):
    first = u[1:] * u[:-1]
    for row in u[:2]:
        row += 1.0
    u[1:] = 0.1 * (first + u[1:] * u[:-1])


def needs_one_value(u, t):
    u[1:] = 0.25 * (u[1:] - u[:-1]) ** 2


def needs_nothing(u, t):
    u[1:] = u[1:] - 0.5 * u[:-1]


def narrow_views(u, t):
    u[:3] = u[:3] * u[1:4]


SNAPSHOTS = {
    conduction: 1,
    one_column: 0,  # what it reads is never overwritten, so one final copy serves
    in_a_branch: 1,
    written_between: 2,
    written_between_under_another_name: 2,
    needs_one_value: 0,
    needs_nothing: 0,
    narrow_views: 0,
}
U, DIRECTION = np.random.default_rng(0).uniform(-1, 1, (2, 30, 40))


def simulation(step):
    def misfit(u0):
        u = u0.copy()
        for t in range(len(u) // 6):
            step(u, t)
        return np.sum(np.sin(u))

    return misfit


def slope(function, h=1e-6):
    return (function(U + h * DIRECTION) - function(U - h * DIRECTION)) / (2 * h)


@pytest.mark.parametrize("step", SNAPSHOTS)
def test_snapshots_are_taken_only_where_they_save_memory(step):
    _, job = ad.grad(simulation(step)).job((U,), {})
    lines = PythonProgram(job.differentiated(Calls.REPEATED)).source.forward.splitlines()
    assert sum(bool(re.match(r" *old_u\w* = ", line)) for line in lines) == SNAPSHOTS[step]


@pytest.mark.parametrize("step", SNAPSHOTS)
def test_first_and_second_derivatives_match_differences(step, monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")
    misfit = simulation(step)
    gradient = ad.grad(misfit)
    curvature = ad.grad(lambda u: np.sum(gradient(u) * DIRECTION))
    assert np.vdot(gradient(U), DIRECTION) == pytest.approx(slope(misfit), rel=1e-6)
    np.testing.assert_allclose(curvature(U), slope(gradient), rtol=1e-5, atol=1e-6)


def test_native_code_agrees(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "numba")
    misfits = list(map(simulation, SNAPSHOTS))

    def total(u):
        return sum(misfit(u) for misfit in misfits)

    assert np.vdot(ad.grad(total)(U), DIRECTION) == pytest.approx(slope(total), rel=1e-6)
