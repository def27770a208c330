"""Independent iterations run in one launch, a thread each, with their tapes and errors."""

import ast
import runpy
from pathlib import Path

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler.runtime.cuda import emulation, run

WORKLOADS = runpy.run_path(Path(__file__).parents[2] / "benchmarks/programs.py")
bundle, lennard_jones = WORKLOADS["bundle"], WORKLOADS["lennard_jones"]


def softmax(row):
    shifted = np.exp(row - row.max())
    return shifted / shifted.sum()


def mapped(x, w):
    return np.sum(ad.vmap(softmax)(x * w) * x)


def branching(x, w):
    total = 0.0
    for row in x:
        total += np.sum(np.sin(row * w)) if row[0] > 0 else np.sum(row**2) * w[0]
    return total


def iterating(x, w):
    out = np.zeros(len(x))
    for i, row in enumerate(x):
        y = np.sum(row * row) + 1
        while y > 0.3:
            y = y * np.cos(w[0] * y) ** 2 / 2
        out[i] = y
    return np.sum(out**2)


def iterating_on_arrays(x, w):
    total = 0.0
    for row in x:
        v = np.outer(row, np.arange(14.0)).ravel()
        while np.sum(v * v) > 1:
            v = np.sin(v * w[1]) / 3
        total += np.sum(v)
    return total


def scanning(x, w):
    total = 0.0
    for row in x:
        knots = np.cumsum(np.exp(row))
        total += np.interp(1.5, knots, row * w) + np.sum(row[row > 0] ** 2)
    return total


def multiplying(x, w):
    matrix, total = np.outer(np.repeat(w, 8), np.repeat(w, 8)), 0.0
    for row in x:
        total += np.sum(np.tanh(matrix @ np.repeat(row, 8)))
    return total


def jacobian_norm(x, w):
    return np.sum(ad.jacfwd(lambda v: np.sin(v * v[0]) * w[0])(x[:, 0]) ** 2)


def rows(count):
    generator = np.random.default_rng(count)
    return generator.normal(size=(count, 5)), generator.normal(size=5)


def observations(count):
    generator = np.random.default_rng(count)
    cameras = 0.1 * generator.normal(size=(3, 11)) + 2 * np.eye(1, 11, 6)
    points = generator.normal(size=(6, 3)) + np.array([0, 0, 10])
    pairs = generator.integers((3, 6), size=(count, 2))
    return cameras, points, np.ones(count), pairs, generator.normal(size=(count, 2))


def atoms(count):
    sites = np.indices((4, 4, 4)).reshape(3, -1).T[:count] * 1.15
    return sites + np.random.default_rng(count).normal(0, 0.05, (count, 3)), 1.0, 1.0, 4.6, 2.0


def assert_agrees(function, arguments, calls=1):
    reference = ad.compile(function, backend="python")
    expected, slopes = ad.value_and_grad(reference, (0, 1))(*arguments)
    gradient = ad.value_and_grad(function, (0, 1))
    for _ in range(calls):
        value, got = gradient(*arguments)
        assert value == pytest.approx(expected, rel=1e-12)
        for a, b in zip(got, slopes, strict=True):
            np.testing.assert_allclose(a, b, 1e-10, 1e-12)


def rounding(x, w):
    total = 0.0
    for row in x:
        total += np.floor(3 * row[0]) * np.ceil(w[0] + 2) * np.sum(row * w)
    return total


ROW_LOOPS = (
    rounding,
    mapped,
    branching,
    iterating,
    iterating_on_arrays,
    scanning,
    multiplying,
    jacobian_norm,
)
PROGRAMS = dict.fromkeys(ROW_LOOPS, rows) | {bundle: observations, lennard_jones: atoms}


@pytest.mark.parametrize("function", PROGRAMS)
def test_launches_do_not_grow_with_the_rows(function, traffic):
    counts = []
    for count in (18, 18, 41):  # the first proves the maps, on hardware
        traffic["launch"].clear()
        assert_agrees(function, PROGRAMS[function](count))
        counts.append(len(traffic["launch"]))
    assert counts[2] == counts[1] < 36
    # Not because one thread runs the whole loop.
    gradient = ad.value_and_grad(function, (0, 1))
    assert "run.map(" in ad.source(gradient, *PROGRAMS[function](41)).lowered


@pytest.mark.parametrize("function", [mapped, branching, bundle])
def test_a_map_is_replayed_as_a_graph(function, traffic):
    assert_agrees(function, PROGRAMS[function](19), calls=3)
    assert len(traffic["replay"]) == 2


def test_a_tape_that_outgrows_its_room_gets_more(monkeypatch, traffic):
    counts = []
    for room in (1 << 20, 8):
        traffic["launch"].clear()
        monkeypatch.setattr(run, "GUESSED_ROOM", room)
        assert_agrees(iterating_on_arrays, rows(9))
        counts.append(len(traffic["launch"]))
    assert counts[1] > counts[0]


def test_the_error_is_that_of_the_first_iteration_to_fail():
    @ad.compile
    def total(x, places):
        result = 0.0
        for place in places:
            y = x[place]
            while y > 1:  # without end for the iteration after the failure
                y = y / 2
            result += y
        return result

    x, places = np.array([0.5, 3.0, np.inf]), np.zeros(40, int)
    assert total(x, places + 1) == 30
    places[[17, 18, 30]] = 7, 2, 9
    with pytest.raises(IndexError, match=r"index 7 is out[\s\S]*x\[place\]"):
        total(x, places)
    assert total(x, 0 * places) == 20


def test_an_argument_holds_only_what_was_written_before_a_failure():
    @ad.compile
    def fill(out, x, places):
        for i in range(len(out)):
            out[i] = x[places[i]]

    out, places = np.zeros(40), np.zeros(40, int)
    places[5] = 9
    with pytest.raises(IndexError):
        fill(out, np.ones(3), places)
    assert out.tolist() == [1] * 5 + [0] * 35


def test_a_few_long_rows_take_kernels_of_their_own(traffic):
    x = np.random.default_rng(0).normal(size=(2, 2100))
    source = ad.source(ad.compile(branching), x, x[0]).lowered
    assert ad.compile(branching)(x, x[0]) == pytest.approx(branching(x, x[0]), rel=1e-12)
    assert "2100) <= 1000 * (2)" in source


@pytest.fixture
def unproven(device, monkeypatch):
    monkeypatch.setattr(device, "needs_proofs", True)
    monkeypatch.setattr(device, "verdicts", {})
    return device


@pytest.mark.parametrize("function", [branching, iterating, bundle])
def test_a_map_proves_itself_and_leaves_no_trace(function, unproven):
    assert_agrees(function, PROGRAMS[function](20), calls=2)  # a size that has no graph yet
    assert unproven.verdicts and all(unproven.verdicts.values())


@pytest.mark.parametrize(("fault", "count"), [(lambda *_: None, 21), (lambda *_: 1 / 0, 22)])
def test_a_map_that_fails_its_proof_stays_off(fault, count, unproven, monkeypatch):
    monkeypatch.setattr(run.Run, "map", fault)
    with pytest.warns(RuntimeWarning, match="generic kernels run in its place"):
        assert_agrees(branching, rows(count), calls=2)
    assert unproven.verdicts and not any(unproven.verdicts.values())


def test_a_long_sum_uses_no_atomics():
    source = ad.source(ad.compile(lambda x: (x.sum(), x.max(0))), np.ones((100_000, 3))).lowered
    assert "atomic" not in source and "swap" not in source


@pytest.mark.parametrize("function", PROGRAMS)
def test_no_variable_of_a_kernel_hides_a_function(function):
    text = ad.source(ad.value_and_grad(function, (0, 1)), *PROGRAMS[function](41)).lowered
    kernels = [x for x in ast.parse(text).body if isinstance(x, ast.FunctionDef)]
    names = (x for kernel in kernels for x in ast.walk(kernel) if isinstance(x, ast.Name))
    assigned = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    assert assigned
    assert assigned.isdisjoint(emulation.WORDS)
