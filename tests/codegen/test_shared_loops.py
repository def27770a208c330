"""Users' loops on several threads: what is shared, and that nobody can tell but by the clock."""

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler.runtime import native
from ad_compiler.runtime.native import context as contexts

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def crew(monkeypatch):
    """Three members, however many processors there are."""
    monkeypatch.setenv("AD_COMPILER_BACKEND", "numba")
    monkeypatch.setattr(contexts._per_thread, "context", context := native.Context(threads=3))
    return context


def members_allocated(context):
    return (context._rows[1:, contexts.layout.MALLOC_CALLS] > 0).tolist()


def assert_agrees_with_readable_source(function, positions, *args):
    value, gradients = ad.value_and_grad(function, positions)(*args)
    assert value == pytest.approx(function(*args), rel=1e-12)
    expected = ad.grad(ad.compile(function, backend="python"), positions)(*args)
    for ours, theirs in zip(gradients, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)


def sequences(w, inputs, lengths):
    total = 0.0
    for k in range(len(lengths)):
        h = inputs[k]
        for _ in range(lengths[k]):
            h = np.tanh(w @ h) + inputs[k]
        total += np.sum(np.linalg.solve(w + 3 * np.eye(len(w)), h) ** 2)
    return total


@pytest.mark.parametrize("checks_memory", ["0", "1"])
def test_iterations_with_tapes_and_arrays_of_their_own(crew, checks_memory, monkeypatch):
    monkeypatch.setenv("AD_COMPILER_CHECK_MEMORY", checks_memory)
    w, inputs = RANDOM.normal(size=(20, 20)) / 8, RANDOM.normal(size=(100, 20))
    assert_agrees_with_readable_source(sequences, (0, 1), w, inputs, np.arange(100) % 5)
    assert members_allocated(crew) == [True] * 3
    assert crew.live_bytes == 0
    crew.trim()
    assert crew.reserved_bytes == 0


def newton(targets, scale):
    total = 0.0
    for target in targets:
        x = scale
        while abs(x * x - target) > 1e-9 * target:
            x = (x + target / x) / 2
        total += x
    return total


def test_iterations_that_loop_until_they_converge(crew):
    assert_agrees_with_readable_source(newton, (0, 1), RANDOM.uniform(1, 99, 500), 3.0)
    assert members_allocated(crew) == [True] * 3


def last_pose(angles, weights):
    cost = 0.0
    for row in angles:
        pose = np.sin(row) * weights
        cost += np.sum(pose**2)
    return cost + np.sum(np.exp(pose))


def test_a_variable_that_is_used_after_its_loop_does_not_tie_the_iterations():
    args = RANDOM.normal(size=(600, 3)), RANDOM.normal(size=3)
    assert ad.source(ad.grad(last_pose, (0, 1)), *args).lowered.count("def iterations") == 1
    assert_agrees_with_readable_source(last_pose, (0, 1), *args)


def test_the_first_iteration_gets_the_initial_value_and_the_last_one_is_kept():
    def ends(x, picks):
        before, total, seen = 5.0, 0.0, x[:2]
        for k in range(len(picks) - 1, 0, -2):
            total += before * x[picks[k]]
            before, seen = x[1], x[:2] * k
        return total, before, seen

    x, compiled = RANDOM.normal(size=5), ad.compile(ends)
    for count in (40, 41):
        picks = np.arange(count) % 5
        for ours, theirs in zip(compiled(x, picks), ends(x, picks), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-12)


def test_the_earliest_failure_is_reported_and_stops_the_endless_iterations_after_it(crew):
    def total(x, picks, bounds):
        s = 0.0
        for i in range(len(picks)):
            row = np.sin(x[picks[i]])
            if row[0] > 2 * bounds[i]:
                raise ValueError(f"too large: {np.ceil(row[:2])}")
            while np.sum(row) > bounds[i]:
                row = np.abs(row) * 0.5
            s += np.sum(row)
        return s

    x, picks, bounds = np.ones((20, 80)), np.arange(2400) % 20, np.ones(2400)
    compiled, endless = ad.compile(total), bounds.copy()
    x[:, 0], endless[1001:] = -1.5, -0.1
    wrong = picks.copy()
    wrong[[1000, 1300, 2399]] = 77, 88, 99
    with pytest.raises(IndexError, match="index 77 is out"):
        compiled(x, wrong, endless)
    assert members_allocated(crew)[0] and crew.live_bytes == 0
    endless[1000] = -5
    with pytest.raises(ValueError, match=r"too large: \[-0\.  1\.\]"):
        compiled(x, picks, endless)
    assert compiled(x, picks, bounds) == pytest.approx(total(x, picks, bounds))


def test_a_loop_that_may_fail_leaves_later_parts_of_an_argument_alone():
    def fill(out, x, picks):
        for i in range(len(picks)):
            out[i] = np.exp(x[picks[i]])

    out, picks = np.zeros(50_000), np.zeros(50_000, int)
    picks[100] = 7
    with pytest.raises(IndexError):
        ad.compile(fill)(out, np.zeros(3), picks)
    assert out.sum() == 100
