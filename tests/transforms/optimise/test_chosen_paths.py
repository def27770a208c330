"""The adjoint of a table of minima skips the cells whose cotangent is zero."""

import numpy as np
import pytest
from codegen.flattening import assert_right, loops_in

from ad_compiler.ir.nodes import IF
from ad_compiler.primitives import elementwise as ew

X = np.random.default_rng(0).uniform(1, 2, (20, 70))


@pytest.fixture(autouse=True)
def _verified(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_VERIFY", "1")


def warping(x):
    cost = x**2
    for i in range(1, len(x)):
        for j in range(1, x.shape[1]):
            cost[i, j] += min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
    return cost[-1, -1]


def overwriting(x):
    best = x[0].copy()
    for row in x:
        for j in range(len(best) - 1, 2, -1):
            best[j] = max(best[j], best[j - 3] * 0.5 + row[j])
    return best[-1] * best[40]


def with_a_running_total(x):
    cost, total = x.copy(), 0.0
    for i in range(1, len(x)):
        for j in range(1, x.shape[1]):
            cost[i, j] += min(cost[i - 1, j], cost[i, j - 1])
            total += x[i, j] * cost[i - 1, j - 1]
    return total + cost[-1, -1]


def smoothing(x):
    u = x.copy()
    for i in range(1, len(x)):
        for j in range(1, x.shape[1]):
            u[i, j] += 0.3 * u[i - 1, j] + 0.4 * u[i, j - 1]
    return u[-1, -1]


def skips(function):
    ends = [loop.regions[0].nodes[-1] for loop in loops_in(assert_right(function, X))]
    tests = [end.operands[0].node for end in ends if end.op is IF and end.regions[0].nodes[3:]]
    return any(test.op is ew.not_equal for test in tests)


@pytest.mark.parametrize("function", [warping, overwriting])
def test_cells_off_the_path_are_skipped(function):
    assert skips(function)


@pytest.mark.parametrize("function", [with_a_running_total, smoothing])
def test_a_loop_whose_every_cell_counts_has_no_test(function):
    assert not skips(function)
