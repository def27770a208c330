"""A variable that is assigned and also changed in place crosses borders by value, if it may."""

import numpy as np
import pytest
from codegen.flattening import assert_right

from ad_compiler.ir.nodes import IF, LOOP

RANDOM = np.random.default_rng(0)
P, X = RANDOM.uniform(1, 2, 70), RANDOM.uniform(1, 2, (20, 70))


@pytest.fixture(autouse=True)
def _verified(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_VERIFY", "1")


def filtered(p, x):
    state, total = p.copy(), 0.0
    for k in range(len(x)):
        if k > 0:
            state = 0.9 * state + np.sin(p)
        if x[k, 0] > 1.3:
            state *= x[k]
        total += np.log(state.sum()) + state[k] * state[::-1][[0, k]].sum()
        state /= state.sum()
    return total


def nested(p, x):
    state = p * 2
    for row in x:
        for k in range(len(x)):
            state += np.sin(state * row[k]) / 200
            if row[k] > 1.9:
                break
        state = state * 0.9
    return np.sum(state**2)


def with_a_boundary(p, x):
    u = p.copy()
    for row in x:
        u[0] = row[0] * u[1]
        u = np.sin(u + np.roll(u, 1))
    return np.sum(u**2)


def with_another_name(p, x):
    state = first = p.copy()
    for row in x:
        state *= row / 1.5
        if row[0] > 1.8:
            state = np.sin(state)
    return first @ np.sin(state)


def with_a_view(p, x):
    state, total = p.copy(), 0.0
    for row in x:
        head = state[:3]
        if row[0] > 1.5:
            state = np.sin(state)
        state *= row
        total += head.sum()
    return total


def remembering(p, x):
    state = before = p.copy()
    for row in x:
        state *= row
        before, state = state, (state if row[0] > 1.5 else np.sin(before))
    return before @ state


def rarely_replaced(p, x):
    u = p.copy()
    for k in range(len(x)):
        if x[k, 0] > 1.9:
            u = np.sin(u)
        u[k] *= u[k + 1]
    return np.sum(u**2)


def carries_memory(function):
    body = assert_right(function, P, X)
    results = [x for node in body.walk() if node.op in (IF, LOOP) for x in node.results]
    return any(x.type.is_reference for x in results)


@pytest.mark.parametrize("function", [filtered, nested, with_a_boundary])
def test_an_array_with_one_owner_is_moved(function):
    assert not carries_memory(function)


@pytest.mark.parametrize("function", [with_another_name, with_a_view, remembering])
def test_a_write_still_shows_under_every_name(function):
    assert carries_memory(function)


def test_an_iteration_that_touches_one_element_copies_nothing():
    assert carries_memory(rarely_replaced)
