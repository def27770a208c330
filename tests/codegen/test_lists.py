"""Lists and tapes whose length is known become arrays."""

import numpy as np
import pytest
from codegen.flattening import assert_right, loops_in, run_flattened

import ad_compiler as ad
from ad_compiler.codegen.kernels.independence import summed_arrays
from ad_compiler.ir.flow import Aliases
from ad_compiler.ir.nodes import type_of
from ad_compiler.primitives import memory

RANDOM = np.random.default_rng(0)
P, X = RANDOM.normal(size=3), RANDOM.normal(size=(50, 3))


@pytest.fixture(autouse=True)
def _verified(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_VERIFY", "1")


def comprehension(p, x):
    return np.sum(np.array([np.exp(np.sin(p @ row)) for row in x]) ** 2)


def mapped(p, x):
    first, second = ad.vmap(lambda row: (np.exp(p * row), np.sin(p @ row)))(x)
    return np.sum(np.sin(first * second[:, None]))


def preallocated(p, x):
    out = np.empty(len(x))
    for i in range(len(x)):
        out[i] = np.exp(np.sin(p @ x[i]))
    return np.sum(out**2)


def trajectory(p, x):
    states = [p]
    for row in x:
        states.append(np.sin(states[-1] + row) / len(states))
    states.append(p * 2)
    return np.sum(np.stack(states)[1:-1] * x) + states[-1] @ states[2]


def grid(p, x):
    cells = []
    for i in range(len(x) - 1, 0, -2):
        cells.append(p[0] * i)
        for j in range(x.shape[1]):
            cells.append(np.sin(p[j] * x[i, j]))
    return np.sin(np.arange(len(cells))) @ np.array(cells)


def filtered(p, x):
    return np.sum(np.array([p @ row for row in x if row[0] > 0]) ** 2)


def triangle(p, x):
    cells = [np.sin(p @ (x[i] - x[j])) for i in range(len(x)) for j in range(i)]
    return np.sin(np.arange(len(cells))) @ np.array(cells)


def ragged(p, x):
    return np.sum(np.concatenate([np.sin(x[:i] @ p) for i in range(len(x))]) ** 2)


def stopped(p, x):
    states = []
    for row in x:
        states.append(np.sin(p * row))
        if row[0] > 1.5:
            break
    return np.sum(np.stack(states) ** 2)


def written_later(p, x):
    states = [np.sin(p * row) for row in x]
    states[3][0] *= p[1]
    return np.sum(np.stack(states) ** 2)


def kernel_matrix(p, x):
    return np.sum(np.array([[np.exp(-((p @ (a - b)) ** 2)) for a in x] for b in x]) @ x)


def table(p, x):
    cost = [[0.0] * 4 for _ in range(len(x) + 1)]
    for i in range(len(x)):
        for j in range(3):
            cost[i + 1][j + 1] = np.sin(p[j] * x[i, j]) + max(cost[i][j + 1], cost[i + 1][j] / 2)
    return cost[-1][-1]


def written_under_its_old_name(p, x):
    rows = []
    for row in x:
        rows.append(own := np.sin(p * row))
        own[0] *= rows[0][1]
    return np.sum(np.stack(rows) ** 2)


def one_row_many_times(p, x):
    shared, rows = p.copy(), []
    for _ in x:
        rows.append(shared)
    rows[3][0] *= p[1]
    return np.sum(np.stack(rows) * x)


def inner_list_changes_later(p, x):
    rows = []
    for row in x:
        rows.append(own := [np.sin(value) for value in x[:, 0] * (p @ row)])
        own[0] = own[1] * p[2]
    return np.sum(np.array(rows) ** 2)


@pytest.mark.parametrize("function", [comprehension, mapped, preallocated])
def test_rows_that_are_computed_apart_need_no_list_and_no_tape(function):
    body = assert_right(function, P, X)
    assert not any(node.op is memory.sequence for node in body.walk())
    assert len(loops_in(body)) == 2
    assert all(summed_arrays(loop, Aliases(body)) is not None for loop in loops_in(body))


@pytest.mark.parametrize("function", [trajectory, grid, written_later, kernel_matrix, table])
def test_other_lists_of_known_length(function):
    _, body = run_flattened(function, P, X)
    assert not any(node.op is memory.sequence for node in body.walk())
    assert_right(function, P, X)


@pytest.mark.parametrize("function", [filtered, triangle, stopped])
def test_a_list_of_unknown_length_has_one_array_as_its_gradient(function):
    body = assert_right(function, P, X)
    appended = (x for node in body.walk() if node.op is memory.append for x in node.operands[1:])
    assert not any(type_of(x).is_reference for x in appended)


@pytest.mark.parametrize(
    "function", [ragged, written_under_its_old_name, one_row_many_times, inner_list_changes_later]
)
def test_lists_that_cannot_be_arrays(function):
    assert_right(function, P, X)


@pytest.mark.parametrize("outer", [ad.jacfwd, ad.jacrev])
@pytest.mark.parametrize(
    ("function", "plain"),
    [
        (comprehension, lambda p, x: np.sum(np.exp(np.sin(x @ p)) ** 2)),
        (filtered, lambda p, x: np.sum((x @ p * (x[:, 0] > 0)) ** 2)),
    ],
)
def test_second_derivatives(outer, function, plain):
    found, _ = run_flattened(outer(ad.grad(function)), P, X)
    np.testing.assert_allclose(found, ad.hessian(ad.compile(plain, backend="python"))(P, X))


@pytest.mark.parametrize("backend", ["python", "numba"])
def test_a_loop_that_does_not_run_or_refuses_its_size(backend):
    @ad.compile(backend=backend)
    def blocks(count, size):
        items = []
        for i in range(count):
            items.append(np.full(size, 1.0 * i))
        return sum(np.sum(item) for item in items) + 0.5

    assert [blocks(3, 2), blocks(4, 3), blocks(-2, 3), blocks(0, -1)] == [6.5, 18.5, 0.5, 0.5]
    with pytest.raises(ValueError, match="negative"):
        blocks(2, -1)
