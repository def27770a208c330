"""A branching recursion on small steps caches its results, and no other does."""

import numpy as np
import pytest
from codegen.flattening import assert_right, run_flattened

import ad_compiler as ad
from ad_compiler.ir.nodes import LOOP
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory

P = np.array([1.0, 1.05, 0.4])
SQUARE = np.cos(np.arange(25.0) ** 2).reshape(5, 5)


@pytest.fixture(autouse=True)
def _verified(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_VERIFY", "1")


def is_cached(body):
    return any(node.op is ew.right_shift for node in body.walk())


def american_put(p, steps):
    def value(i, j):
        gain = 1.1 - p[0] * p[1] ** (2 * j - i)
        if i == steps:
            return max(gain, 0.0)
        return max(gain, 0.99 * (p[2] * value(i + 1, j + 1) + (1 - p[2]) * value(i + 1, j)))

    return value(0, 0)


def basis(knots, i, degree, x):
    if degree == 0:
        return 1.0 if knots[i] <= x < knots[i + 1] else 0.0
    rising = (x - knots[i]) / (knots[i + degree] - knots[i])
    falling = (knots[i + degree + 1] - x) / (knots[i + degree + 1] - knots[i + 1])
    return rising * basis(knots, i, degree - 1, x) + falling * basis(knots, i + 1, degree - 1, x)


def spline(knots, points, degree):
    return sum(i * basis(knots, i, degree, x) for x in points for i in range(len(knots) - 5))


def shortest_tour(distances, restores=True):
    visited = np.zeros(len(distances), bool)

    def onward(city, count):
        best = 9.0 * (count < len(distances))
        for other in range(len(distances)):
            if not visited[other]:
                visited[other] = True
                best = min(best, distances[city, other] + onward(other, count + 1))
                visited[other] = not restores and other == count
        return best

    return onward(0, 0)


def halves(x):
    def total(low, high):
        if high - low == 1:
            return x[low]
        return np.sin(total(low, (low + high) // 2)) + total((low + high) // 2, high)

    return total(0, len(x))


def counted(p, steps):
    calls = np.zeros(1)

    def walk(n):
        calls[0] += 1
        return p[0] * calls[0] if n < 2 else np.sin(walk(n - 1)) + walk(n - 2)

    return walk(steps)


@pytest.mark.parametrize(
    ("function", "args", "is_expected"),
    [
        (american_put, (P, 7), True),
        (spline, (np.linspace(0, 1, 20) ** 2, np.linspace(0.11, 0.53, 18), 4), True),
        (shortest_tour, (SQUARE,), True),
        (shortest_tour, (SQUARE, False), True),
        (halves, (np.linspace(0, 1, 20),), False),
        (counted, (P, 7), False),
    ],
)
def test_values_and_gradients_stay(function, args, is_expected):
    assert is_cached(assert_right(function, *args)) is is_expected


def test_a_tree_of_a_trillion_calls_ends():
    p, steps = P, 40
    values = np.zeros(steps + 2)
    for i in reversed(range(steps + 1)):
        gains = 1.1 - p[0] * p[1] ** (2 * np.arange(i + 1) - i)
        values = np.maximum(gains, 0.99 * (p[2] * values[1:] + (1 - p[2]) * values[:-1]))
    assert ad.value_and_grad(american_put)(p, steps)[0] == pytest.approx(values[0], rel=1e-12)


def test_a_recursion_in_a_loop_makes_no_tape_in_an_iteration():
    _, body = run_flattened(ad.grad(spline), np.linspace(0, 1, 20), np.linspace(0.1, 0.5, 18), 4)
    loops = [node for node in body.walk() if node.op is LOOP]
    assert any(node.op is memory.append for loop in loops for node in loop.walk())
    assert not any(node.op is memory.sequence for loop in loops for node in loop.walk())
