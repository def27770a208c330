"""Innermost loops on scalars: nothing in them stops vectorising, and they mean what they did."""

import re

import numpy as np
import pytest

import ad_compiler as ad

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _native(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "numba")


def valley(x):
    total = 0.0
    for i in range(len(x) - 1):
        total += 100 * (x[i + 1] - x[i] ** 2) ** 2
    return total


def test_shares_for_neighbours_are_collected_and_the_sum_may_be_split(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_CHECK_MEMORY", "1")
    gradient = ad.grad(valley)
    for size in (3000, 41, 2, 1):
        x = RANDOM.normal(size=size)
        gaps = 200 * (x[1:] - x[:-1] ** 2)
        np.testing.assert_allclose(gradient(x), np.r_[0, gaps] - np.r_[2 * gaps * x[:-1], 0])
    text = ad.source(ad.value_and_grad(valley), RANDOM.normal(size=3000)).lowered
    (loop,) = re.findall(r"for number in[\s\S]*?\n    \w", text)
    assert loop.count("radd") == 1 and not re.search(r"(p\d+\[.*\]) = \(\1 \+", loop)


def test_a_total_goes_nowhere_if_no_iteration_adds_to_it(monkeypatch):
    def gather(out, x, row, threshold):
        for i in range(len(x)):
            if x[i] > threshold:
                out[row, 1] += x[i]

    monkeypatch.setenv("AD_COMPILER_CHECK_MEMORY", "1")
    out, x = np.zeros((50, 4)), np.arange(100.0)
    compiled = ad.compile(lambda row, threshold: gather(y := out * 1, x, row, threshold) or y)
    assert not compiled(np.array(10**9), np.array(1e3)).any()
    assert compiled(np.array(7), np.array(96.0))[7].tolist() == [0, 97 + 98 + 99, 0, 0]


def test_a_counted_loop_grows_its_tape_or_list_once():
    def smoothed(x):
        levels = [x[0]]
        for _ in range(2):
            if x[0] < 100:  # else the list would become an array
                for i in range(len(x) - 35):
                    levels.append(np.sin(x[i] * x[i + 1]))
        return np.sum(np.array(levels) ** 2)

    gradient, readable = ad.grad(smoothed), ad.grad(ad.compile(smoothed, backend="python"))
    for size in (90, 36, 34):
        x = RANDOM.normal(size=size)
        np.testing.assert_allclose(gradient(x), readable(x), rtol=1e-10)
    assert "seq_extend" in ad.source(gradient, x).lowered
