"""Maps whose iterations are chains of small steps run in lanes, and mean what they did."""

import math

import numpy as np
import pytest
from codegen.flattening import assert_right, loops_in, run_flattened

import ad_compiler as ad

RANDOM = np.random.default_rng(0)
MIXING = RANDOM.normal(size=(3, 3)) / 2


def simulate(state, rate):
    for _ in range(20):
        state = np.tanh(MIXING @ state) + 0.1 * rate * state
    return state


def ensemble(starts):
    total = 0.0
    for start in starts:
        total += np.sum(simulate(start, start[0]) ** 2)
    return total


def thresholds(starts):
    spills = np.zeros(len(starts))
    for i in range(len(starts)):
        level = starts[i, 0]
        for t in range(30):
            level += 0.3 * np.sin(starts[i, t % 3])
            if level > 0.7:
                spills[i] += np.sqrt(level - 0.7)  # not a number in the lanes that skip it
                level *= 0.5
    return np.sum(spills**2)


def shared_weights(starts):
    weights, total = np.sin(starts[:3]), 0.0
    for state in starts:
        for _ in range(5):
            state = np.tanh(weights @ state)
        total += state[0]
    return total


def each_from_the_last(starts):
    ends = np.zeros_like(starts)
    for i in range(1, len(starts)):
        ends[i] = simulate(starts[i] + ends[i - 1], 0.5)
    return np.sum(ends**2)


def ragged(starts):
    total = 0.0
    for i in range(len(starts)):
        level = starts[i, 0]
        for _ in range(i % 5):
            level = np.sin(level + starts[i, 1])
        total += level
    return total


def has_lanes(body):
    return any("lanes" in loop.attrs for loop in loops_in(body))


@pytest.mark.parametrize("count", [37, 64])
@pytest.mark.parametrize("function", [ensemble, thresholds, shared_weights])
def test_independent_chains_run_in_lanes(function, count):
    assert has_lanes(assert_right(function, RANDOM.normal(size=(count, 3))))


@pytest.mark.parametrize("function", [each_from_the_last, ragged])
def test_chains_that_depend_or_differ_in_length_do_not(function):
    assert not has_lanes(assert_right(function, RANDOM.normal(size=(37, 3))))


@pytest.mark.parametrize("function", [ensemble, thresholds])
def test_native_lanes_agree_with_the_readable_source(function, monkeypatch):
    monkeypatch.setenv("AD_COMPILER_CHECK_MEMORY", "1")
    gradients = [ad.grad(ad.compile(function, backend=name)) for name in ("numba", "python")]
    for count in (70, 33, 1):
        starts = RANDOM.normal(size=(count, 3))
        np.testing.assert_allclose(*(gradient(starts) for gradient in gradients), 1e-9, 1e-12)


def test_jacfwd_runs_the_function_once_for_a_batch_of_columns():
    def ending(rates):
        state = np.ones(2)
        for t in range(12):
            state = np.sin(state[::-1] * rates[t])
        return state

    rates = RANDOM.normal(size=12)
    jacobian, body = run_flattened(ad.jacfwd(ending), rates)
    differences = [(ending(rates + h) - ending(rates - h)) / 2e-6 for h in 1e-6 * np.eye(12)]
    np.testing.assert_allclose(jacobian, np.transpose(differences), atol=1e-8)
    sines = [node for node in body.walk() if node.op.name == "sin"]
    assert has_lanes(body) and all(node.result.type.shape == (2,) for node in sines)


def likelihood(levels, groups, doses):
    total = 0.0
    for i in range(len(doses)):
        total += math.log(doses[i]) * math.exp(levels[groups[i]])
        total += math.sqrt(levels[groups[i] - 1] + doses[i])
    return total


def test_a_sum_over_observations_looks_its_parameters_up_in_lanes():
    arguments = RANDOM.random(7), RANDOM.integers(-6, 7, 300), RANDOM.random(300)
    assert has_lanes(assert_right(likelihood, *arguments))


@pytest.mark.parametrize(
    ("bad_group", "bad_dose", "error", "text"),
    [
        (150, 151, IndexError, "index 99 "),
        (151, 150, ValueError, "domain"),
        (9, 9, ValueError, "domain"),
    ],
)
def test_the_earliest_iteration_that_fails_gives_the_error(
    bad_group, bad_dose, error, text, monkeypatch
):
    monkeypatch.setenv("AD_COMPILER_CHECK_MEMORY", "1")
    levels, groups, doses = np.ones(7), np.zeros(300, int), np.ones(300)
    groups[[bad_group, 160]], doses[bad_dose] = (99, 10**9), -1
    for function in (likelihood, ad.grad(ad.compile(likelihood, backend="numba"))):
        with pytest.raises(error, match=text):
            function(levels, groups, doses)


def test_lanes_read_nothing_from_an_empty_table(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_CHECK_MEMORY", "1")
    gradient = ad.grad(ad.compile(likelihood, backend="numba"))
    gradient(np.ones(70), np.zeros(300, int), np.ones(300))
    with pytest.raises(IndexError, match="size 0"):
        gradient(np.ones(0), np.zeros(300, int), np.ones(300))


def smoothed_rows(u, source, order):
    u = u.copy()
    for i in range(len(u) - 1, 0, -1) if order < 0 else range(len(u)):
        for j in range(1, u.shape[1]):
            u[i, j] = 0.3 * u[i, j - 1] + math.log(source[i, j])
    return u


@pytest.mark.parametrize(("order", "rows"), [(1, 37), (-1, 33)])
def test_a_check_that_all_lanes_fail_yields_to_the_first_lanes_earlier_error(order, rows):
    u, source = np.ones((37, 53)), np.ones((rows, 33))
    source[0, 5] = -1
    with pytest.raises((ValueError, IndexError)) as plain:
        smoothed_rows(u, source, order)
    with pytest.raises(plain.type, match=str(plain.value)):
        ad.compile(lambda u, source: smoothed_rows(u, source, order))(u, source)
