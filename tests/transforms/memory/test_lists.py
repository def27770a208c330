"""Lists and tapes whose length is known become arrays."""

import numpy as np
import pytest
from codegen.flattening import assert_right, loops_in, run_flattened

import ad_compiler as ad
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


def cube(p, x):
    cells = [[[np.sin(p @ (a * b + c)) for c in x[:9]] for b in x[:8]] for a in x]
    return np.sum(np.array(cells) ** 2)


def rebuilt(p, x):
    cells = [p @ row for row in x]
    for _ in range(len(x) // 10):
        cells = [np.sin(cells[i] - p[0] * cells[i - 1]) for i in range(len(cells))]
    return np.array(cells) @ x[:, 0]


def filled_on_either_branch(p, x):
    cells = [np.sin(p * row) for row in x] if p[0] > x[0, 0] else [p * row for row in x]
    return np.sum(np.array(cells) ** 2)


def rows_of_growing_length(p, x):
    rows, total = [], 0.0
    for i in range(len(x)):
        rows.append([np.sin(p @ x[j]) for j in range(i + 1)])
        total += sum(rows[i // 2]) * rows[i // 2][-1]
    return total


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
    assert all("summed" in loop.attrs for loop in loops_in(body))


@pytest.mark.parametrize(
    "function",
    [trajectory, grid, written_later, kernel_matrix, table, cube, rebuilt, filled_on_either_branch],
)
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
    "function",
    [
        ragged,
        rows_of_growing_length,
        written_under_its_old_name,
        one_row_many_times,
        inner_list_changes_later,
    ],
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


def test_one_element_of_an_earlier_item_costs_no_pass_over_that_item():
    def sweeps(p, x):
        rows = [np.sin(np.arange(100) * p[0])]
        for _ in x:
            row = np.zeros(100)
            for j in range(1, 100):
                row[j] = np.sin(rows[-1][j] + rows[-1][j - 1]) / 2
            rows.append(row)
        return np.sum(rows[-1] + rows[1])

    body = assert_right(sweeps, P, X[:5])
    innermost = [loop for loop in loops_in(body) if not loops_in(loop.regions[0])]
    nodes = [x for loop in innermost for x in loop.walk()]
    made = [x.result for x in nodes if x.op in (memory.new, memory.read)]
    stored = [x.operands[0] for x in nodes if x.op in (memory.write, memory.accumulate)]
    assert stored
    assert all(var.type.rank == 0 for var in made + stored)


def test_an_item_that_is_listed_many_times_is_not_copied():
    def repeated(x, n):
        return np.sum([np.sin(x) for _ in range(n)][n // 2])

    value, body = run_flattened(repeated, X, 1000)
    assert value == pytest.approx(np.sin(X).sum())
    assert not any(node.op is memory.empty for node in body.walk())


def test_a_size_is_not_computed_before_the_check_of_its_divisor():
    @ad.compile(backend="python")
    def shares(p, n, m):
        numbers, arrays = [], []
        for i in range(n):
            assert m > 0, "no shares"
            arrays.append(np.full(12 // m, p[0]) * i)
            for j in range(10 // m):
                numbers.append(p[0] * j)
        return sum(numbers) + sum(np.sum(each) for each in arrays) + p[1]

    gradient, ones = ad.grad(shares), np.ones(2)
    assert [gradient(ones, *sizes).tolist() for sizes in [(2, 4), (3, 5), (0, 0)]] == [
        [5, 1],
        [9, 1],
        [0, 1],
    ]
    with pytest.raises(AssertionError, match="no shares"):
        gradient(ones, 20, 0)


def test_a_length_beyond_64_bits_does_not_wrap_round():
    @ad.compile(backend="numba")
    def square(x, start, stop):
        items = []
        for _ in range(start, stop):
            for j in range(start, stop):
                items.append(x[j - start])
        return items[-1]

    x = np.arange(1e6)
    assert [square(x, 1, 3), square(x, 2, 5)] == [1, 2]
    with pytest.raises(MemoryError, match="too long"):
        square(x, 0, 2**32)
    with pytest.raises(OverflowError):
        square(x, -(2**62) - 5, 2**62 + 5)


def test_an_empty_list_cannot_be_stacked():
    @ad.compile(backend="python")
    def selected(x, least):
        return np.sum(np.stack([row for row in x if row[0] > least]))

    assert selected(X, np.float64(-99)) == pytest.approx(X.sum())
    with pytest.raises(ValueError, match="at least one array"):
        selected(X, np.float64(99))
