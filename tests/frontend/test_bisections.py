"""A bisection's derivative is that of its root, or it is refused."""

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler import ops


def root(a):
    low, high = 0.0, a
    while high - low > 1e-13:
        middle = (low + high) / 2
        if middle * middle > a:
            high = middle
        else:
            low = middle
    return low


def side_by_side(a):
    targets = a * np.array([1.0, 2.0])
    low, high = np.zeros(2), np.full(2, 4.0)
    for _ in range(50):
        middle = low + 0.5 * (high - low)
        is_above = middle**2 > targets
        high[is_above] = middle[is_above]
        low = np.where(is_above, low, middle)
    return a * np.sum(low)


def polished(a):
    x = root(a)
    return x - (x * x - a) / (2 * x)


def only_if_large(a):
    return root(a) if a > 100 else np.sqrt(a)


def held(a):
    return a / ops.stop_gradient(root(a)) / 2


def heron(a):
    x = a
    for _ in range(30):
        x = (x + a / x) / 2
    return x


def smoothed(a):
    previous, latest = 0.0, a
    for _ in range(80):
        previous, latest = latest, (previous + latest) / 2
    return np.sqrt(1.5 * latest)


implicit = ad.implicit(lambda x, a: x * x - a)(root)


@pytest.mark.parametrize("derivative", [ad.grad, ad.jacfwd])
@pytest.mark.parametrize("function", [root, side_by_side])
def test_one_that_would_follow_the_brackets_is_refused(function, derivative):
    assert ad.compile(function)(2.0) == function(2.0)
    with pytest.raises(ad.CompileError, match=r"(?s)brackets.*middle = "):
        derivative(function)(2.0)


@pytest.mark.parametrize("function", [polished, only_if_large, held, heron, smoothed, implicit])
def test_others_are_right(function):
    assert ad.grad(function)(2.0) == pytest.approx(0.5 / np.sqrt(2))
