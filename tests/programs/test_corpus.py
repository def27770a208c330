"""Each program gives plain Python's value and writes, and the gradient that differences give."""

import copy
import dataclasses
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import ad_compiler as ad

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"
PATHS = {p.stem: p for p in [*HERE.glob("corpus/[a-z]*.py"), *EXAMPLES.glob("fit_*.py")]}
del PATHS["fit_kinetics"]  # in tests/solvers: differences would see its solver change its steps
NATIVE = ["fit_kalman_filter", "phylogeny"]
STEP = 1e-6


def mapped(function, first, *others):
    """Apply `function` to corresponding numbers and arrays of nested containers."""
    assert all(type(other) is type(first) for other in others if not np.isscalar(first))
    if dataclasses.is_dataclass(first):
        return type(first)(**mapped(function, vars(first), *map(vars, others)))
    if isinstance(first, dict):
        return {key: mapped(function, first[key], *(o[key] for o in others)) for key in first}
    if isinstance(first, list | tuple):
        parts = [mapped(function, *row) for row in zip(first, *others, strict=True)]
        return getattr(first, "_make", type(first))(parts)
    return function(first, *others)


def check_slope(program, position, gradient):
    random, terms = np.random.default_rng(position), []
    point = program.inputs()[position]
    direction = mapped(lambda x: random.standard_normal(np.shape(x) or None), point)

    def add_terms(x, g, v):
        assert np.shape(g) == np.shape(x)
        terms.extend(np.ravel(g * v))

    def value_at(by):
        arguments = list(program.inputs())
        arguments[position] = mapped(lambda x, v: x + by * v, point, direction)
        return program.objective(*arguments)

    mapped(add_terms, point, gradient, direction)
    expected = (value_at(STEP) - value_at(-STEP)) / (2 * STEP)
    assert abs(sum(terms) - expected) < 1e-5 * np.linalg.norm(terms)


@pytest.mark.parametrize(
    ("name", "backend"), [(n, "python") for n in sorted(PATHS)] + [(n, "numba") for n in NATIVE]
)
def test_program(name, backend, monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", backend)
    program = SimpleNamespace(**runpy.run_path(PATHS[name]))
    arguments = program.inputs()
    plain_arguments = copy.deepcopy(arguments)
    value, gradients = ad.value_and_grad(program.objective, program.POSITIONS)(*arguments)
    assert value == pytest.approx(program.objective(*plain_arguments), rel=1e-10)
    mapped(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-10), arguments, plain_arguments)
    gradients = (gradients,) if len(program.POSITIONS) == 1 else gradients
    for position, gradient in zip(program.POSITIONS, gradients, strict=True):
        check_slope(program, position, gradient)


def numbers_printed_by(name, capsys):
    runpy.run_path(PATHS[name], run_name="__main__")
    return [float(number) for number in re.findall(r"-?\d+\.\d+", capsys.readouterr().out)]


def test_the_filter_example_recovers_the_noise(capsys):
    numbers = numbers_printed_by("fit_kalman_filter", capsys)
    assert numbers[2:] == pytest.approx(numbers[:2], rel=0.15)


@pytest.mark.parametrize("name", ["fit_lens", "fit_shock_tube"])
def test_the_example_halves_its_objective(name, capsys, monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")
    before, after, *_ = numbers_printed_by(name, capsys)
    assert after < before / 2
