"""A recurrence over a grid runs as a wavefront, with the bits and the errors of plain Python."""

import math
import runpy

import numpy as np
import pytest
from codegen.flattening import loops_in, run_flattened

import ad_compiler as ad

GRID = np.random.default_rng(0).uniform(0.1, 1, size=(37, 41))


@pytest.fixture(autouse=True)
def _verified(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_VERIFY", "1")


def lags(function, *args):
    return [x.attrs["lag"] for x in loops_in(run_flattened(function, *args)[1]) if "lag" in x.attrs]


def relaxation(a):
    u = a.copy()
    for i in range(1, len(u) - 1):
        for j in range(1, u.shape[1] - 1):
            around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
            u[i, j] = around / (4 + u[i, j] * u[i, j])
    return u


def nine_points_backwards(a):
    u = a.copy()
    for i in range(len(u) - 2, 0, -1):
        for j in range(u.shape[1] - 2, 0, -1):
            u[i, j] = (u[i + 1, j - 1] + u[i, j + 1] + u[i - 1, j + 1]) / (3 + u[i, j])
    return u


def sweeps_of_a_line(a):
    u = a[0].copy()
    for weight in a[:, 0]:
        for j in range(1, len(u) - 1):
            u[j] = (u[j - 1] + weight * u[j + 1]) / (1 + u[j])
    return u


def with_a_first_column(a):
    table = np.ones(a.shape)
    for i in range(1, len(a)):
        table[i, 0] = table[i - 1, 0] * a[i, 0]
        for j in range(1, a.shape[1]):
            table[i, j] = (table[i - 1, j] + table[i, j - 1]) / (2 + a[i, j])
    return table


def from_the_end_of_the_last_row(a):
    table = np.ones(a.shape)
    for i in range(1, len(a)):
        table[i, 0] = table[i - 1, -1]
        for j in range(1, a.shape[1]):
            table[i, j] = (table[i - 1, j] + table[i, j - 1]) / (2 + a[i, j])
    return table


def mirrored(a):
    u, last = a.copy(), a.shape[1] - 1
    for i in range(1, len(u)):
        for j in range(1, last):
            u[i, j] = (u[i - 1, last - j] + u[i, j - 1]) / (2 + a[i, j])
    return u


SKEWED = [
    (relaxation, [1]),
    (nine_points_backwards, [2]),
    (sweeps_of_a_line, [2]),
    (with_a_first_column, [1]),
    (from_the_end_of_the_last_row, []),
    (mirrored, []),
]


@pytest.mark.parametrize(("function", "expected"), SKEWED)
def test_the_lag_keeps_every_dependence(function, expected):
    assert lags(function, GRID) == expected
    np.testing.assert_array_equal(ad.compile(function)(GRID), function(GRID))


def test_any_size():
    compiled = ad.compile(relaxation)
    for shape in (40, 40), (35, 300), (19, 3), (20, 2), (2, 50), (18, 17):
        a = np.random.default_rng(1).uniform(size=shape)
        np.testing.assert_array_equal(compiled(a), relaxation(a))


def test_the_adjoint_is_skewed_too():
    def loss(a):
        return np.sum(relaxation(a) ** 2)

    assert len(lags(ad.grad(loss), GRID)) == 2
    readable = ad.compile(ad.grad(loss), backend="python")(GRID)
    np.testing.assert_allclose(ad.grad(loss)(GRID), readable, rtol=1e-12)
    assert "around" in str(ad.profile(ad.grad(loss), GRID))


def looked_up(a, scores, codes):
    table = np.ones(a.shape)
    for i in range(1, len(a)):
        for j in range(1, a.shape[1]):
            mean = (table[i - 1, j] + table[i, j - 1]) / 2
            table[i, j] = scores[codes[i, j]] + mean * math.sqrt(a[i, j])
    return table


def test_the_first_failure_is_pythons():
    a, scores, codes = GRID.copy(), np.ones(3), np.zeros(GRID.shape, int)
    compiled = ad.compile(looked_up)
    assert lags(looked_up, a, scores, codes) == [1]
    codes[5, 2] = 7
    with pytest.raises(IndexError, match="7"):
        compiled(a, scores, codes)
    codes[4, 30] = 9  # the wave reaches these later, and Python sooner
    with pytest.raises(IndexError, match="9"):
        compiled(a, scores, codes)
    a[3, 40] = -1
    with pytest.raises(ValueError, match=r"math domain error|nonnegative"):
        compiled(a, scores, codes)


def test_an_argument_is_left_as_python_leaves_it():
    def in_place(u):
        for i in range(1, len(u)):
            for j in range(1, u.shape[1]):
                u[i, j] = math.sqrt(u[i, j]) + (u[i - 1, j] + u[i, j - 1]) / 3

    given = [GRID.copy(), GRID.copy()]
    for function, u in zip((in_place, ad.compile(in_place)), given, strict=True):
        u[3, 30] = -1
        with pytest.raises(ValueError, match=r"math domain error|nonnegative"):
            function(u)
    np.testing.assert_array_equal(*given)


def random_recurrence(random):
    def cell():
        return "u[i + {}, j + {}]".format(*random.integers(-2, 3, 2))

    def indices(extent):
        step = random.choice([1, 1, 2])
        return random.choice(
            [f"range(2, {extent} - 2, {step})", f"range({extent} - 3, 1, -{step})"]
        )

    return f"""
def recurrence(a):
    u = a.copy()
    for i in {indices("len(u)")}:
        for j in {indices("u.shape[1]")}:
            u[i, j] = (u[i, j - 2] + u[i, j + 2] + {cell()}) / (3 + {cell()})
            {cell()} += 0.1 * u[i, j]
    return u
"""


def test_random_recurrences(tmp_path):
    random, skewed = np.random.default_rng(2), 0
    for number in range(12):
        (path := tmp_path / f"recurrence{number}.py").write_text(random_recurrence(random))
        function = runpy.run_path(str(path))["recurrence"]
        skewed += bool(lags(function, GRID))
        np.testing.assert_array_equal(ad.compile(function)(GRID), function(GRID))
    assert skewed >= 4
