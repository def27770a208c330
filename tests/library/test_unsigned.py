"""Totals of unsigned integers are uint64, whose upper half is right or refused."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ad_compiler as ad

PIXELS = np.array([[200, 100, 3], [7, 250, 9]], np.uint8)
HUGE = np.array([2**63 + 5, 3, 2**64 - 1], np.uint64)


def totals(x):
    return x.sum(), x.sum() - 600, x.cumsum(), x.prod(0), x.sum(0) / 2, x.sum() + np.int64(1)


def bits(x):
    return x + 1, x * x, x ^ np.uint64(2**63 + 9), x.sum(), x[0], x << 3, ~x, x == x[2]


def ordered(x):
    return np.sort(x), x.max(), x // 2, x >> 1, x.astype(float), np.arange(9)[x], x > np.int64(-1)


@pytest.mark.parametrize("backend", ["python", "numba"])
@pytest.mark.parametrize("function, x", [(totals, PIXELS), (bits, HUGE), (ordered, HUGE % 8)])
def test_results_are_numpys(function, x, backend):
    with np.errstate(over="ignore"):
        expected = function(x)
    for ours, theirs in zip(ad.compile(function, backend=backend)(x), expected, strict=True):
        assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize(
    "function, x",
    [
        (lambda x: (x.sum() - 600) / 2, PIXELS),
        (lambda x: x > 4, HUGE),
        (lambda x: x.max(), HUGE),
        (lambda x: x.astype(np.uint64), np.array([1e19])),
    ],
)
def test_the_upper_half_is_refused_where_a_sign_would_show(function, x):
    with pytest.raises(ad.CompileError, match=r"uint64 of 2\*\*63 or more"):
        ad.compile(function)(x)


def test_a_huge_value_prints(capsys):
    ad.compile(lambda x: print(x[0], x[1:]))(HUGE)
    assert capsys.readouterr().out == f"{HUGE[0]} {HUGE[1:]}\n"
