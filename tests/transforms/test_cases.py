"""The pitfalls that other tools have fallen into, and the benchmark's eight objectives."""

import copy
import runpy
from pathlib import Path

import numpy as np
import pytest
from transforms.pitfalls import CASES

import ad_compiler as ad

PROGRAMS = runpy.run_path(Path(__file__).parents[2] / "benchmarks/programs.py")["PROGRAMS"]
STEP = 1e-6

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def check(case, backend):
    ours, theirs = copy.deepcopy(case.args), copy.deepcopy(case.args)
    derivative = ad.value_and_grad(ad.compile(case.function, backend=backend), case.positions)
    value, gradients = derivative(*ours)
    assert value == pytest.approx(case.function(*theirs), rel=1e-10)
    for left, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(left, expected, rtol=1e-10)
    gradients = gradients if len(case.positions) > 1 else (gradients,)
    for slot, (position, gradient) in enumerate(zip(case.positions, gradients, strict=True)):
        if case.expected:
            np.testing.assert_allclose(gradient, case.expected[slot])
            continue
        direction = np.random.default_rng(slot).normal(size=np.shape(case.args[position]))
        values = []
        for by in (STEP, -STEP):
            args = list(copy.deepcopy(case.args))
            args[position] = args[position] + by * direction
            values.append(case.function(*args))
        terms = gradient * direction
        slope = (values[0] - values[1]) / (2 * STEP)
        assert abs(np.sum(terms) - slope) <= 1e-5 * np.linalg.norm(terms)


@pytest.mark.parametrize("backend", ["python", "numba"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_pitfall(case, backend, monkeypatch):
    monkeypatch.setenv("AD_COMPILER_VERIFY", "1")
    check(case, backend)


@pytest.mark.parametrize("name", PROGRAMS)
def test_native_code_agrees_with_the_readable_source_on_a_workload(name):
    function, inputs, positions = PROGRAMS[name]
    args = inputs()
    if name in ("bundle", "lennard_jones", "pendulum"):  # fewer iterations, for the interpreter
        rows = {"bundle": (2, 3, 4), "lennard_jones": (0,), "pendulum": (2,)}[name]
        args = tuple(x[:100] if k in rows else x for k, x in enumerate(args))
    value, gradients = ad.value_and_grad(ad.compile(function, backend="numba"), positions)(*args)
    expected = ad.grad(ad.compile(function, backend="python"), positions)(*args)
    assert value == pytest.approx(function(*args), rel=1e-10)
    pairs = zip(gradients, expected, strict=True) if len(positions) > 1 else [(gradients, expected)]
    for ours, theirs in pairs:
        np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-9 * np.max(np.abs(theirs)))


def test_a_write_through_another_name_for_a_differentiated_array_is_differentiated():
    def tripled(x, same):
        same[0] = same[0] * 3
        return np.sum(x * x)

    def inside(a):
        a = a * 1
        return ad.grad(tripled)(a, a)

    assert ad.compile(inside, backend="python")(np.array([2.0, 3.0, 5.0])).tolist() == [36, 6, 10]
