"""Smooth functions that are written with a kink, a quotient or a logarithm of zero."""

import math

import numpy as np
import pytest
from numpy.linalg import norm
from scipy import special, stats
from scipy.spatial.distance import cdist

import ad_compiler as ad

V = np.array([0.6, -0.8])  # of length one
ROWS = np.array([[1.0, 2.0], [0.5, -1.0], [-1.0, 3.0]])


def softplus(x):
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def logistic(x):
    decay = np.exp(-np.abs(x))
    return np.where(x >= 0, 1 / (1 + decay), decay / (1 + decay))


def in_a_branch(t):
    length = norm(t * V)
    return np.cos(length) if length < 1 else length


def in_a_loop(t):
    total = 0.0
    for row in ROWS:
        total += math.hypot(t * row[0], t * row[1], t) ** 2
    return total


def lengths(t):
    return norm(t * ROWS, axis=1)


def matern(t):
    distances = cdist(t * ROWS[:1], 2 * t * ROWS[:1]) / 5**0.5
    return np.sum((1 + distances) * np.exp(-distances))


# The first derivatives at zero, from the first order on.
SERIES = {
    "squared norm": (lambda t: norm(t * V) ** 2, [0, 2, 0]),
    "fourth power of a norm": (lambda t: norm(t * V) ** 4, [0, 0, 0, 24]),
    "norm times itself": (lambda t: norm(t * V) * norm(t * V) * np.exp(t), [0, 2, 6]),
    "cosine of a norm": (lambda t: np.cos(norm(t * V)), [0, -1, 0, 1]),
    "sinc of a norm": (lambda t: np.sinc(norm(t * V) / np.pi), [0, -1 / 3]),
    "norm of absolute values": (lambda t: norm(abs(t * V)) ** 2, [0, 2]),
    "product of norms": (lambda t: (norm(V + t) * norm(t * V)) ** 2, [0, 2]),
    "picked norms": (lambda t: lengths(t)[0] ** 2 + np.sum(lengths(t)[[1, 1]] ** 2), [0, 15]),
    "dot of norms": (lambda t: lengths(t) @ lengths(t), [0, 32.5]),
    "in a branch": (in_a_branch, [0, -1]),
    "in a loop": (in_a_loop, [0, 38.5]),
    "Matern kernel": (matern, [0, -1]),
    "squared deviation": (lambda t: np.std(3 + t * np.array([1, -1])) ** 2, [0, 2]),
    "squared absolute value": (lambda t: abs(t) ** 2, [0, 2, 0]),
    "cubed absolute value": (lambda t: abs(t) ** 3, [0, 0]),
    "absolute value": (lambda t: abs(t) * np.exp(t), [0, 0]),
    "Huber loss": (lambda t: np.where(abs(t) < 1, t * t / 2, abs(t) - 0.5), [0, 1]),
    "softplus": (softplus, [0.5, 0.25, 0, -0.125]),
    "exponential of softplus": (lambda t: np.exp(softplus(t)), [1, 1, 1]),
    "log cosh": (lambda t: abs(t) + np.log1p(np.exp(-2 * abs(t))), [0, 1, 0, -2]),
    "logistic function": (logistic, [0.25, 0, -0.125]),
    "odd extension": (lambda t: np.sign(t) * np.tanh(abs(t)), [1, 0, -2]),
    "copied sign": (lambda t: np.copysign(np.tanh(abs(t)), t), [1, 0, -2]),
    "soft threshold": (lambda t: np.sign(t) * np.maximum(abs(t) - 1, 0), [0, 0]),
    "listed norms": (lambda t: np.sum(np.array([norm(t * V), abs(t), t]) ** 2), [0, 6]),
    "maximum times minimum": (lambda t: max(t, 2 * t) * min(t, 2 * t), [0, 4]),
    "squared range": (lambda t: np.ptp(1 + t * np.array([1, -1])) ** 2, [0, 8]),
    "largest of two rows": (lambda t: np.sum(np.stack([t * V, -t * V]).max(0) ** 2), [0, 2]),
    "largest times smallest": (lambda t: (u := t * np.array([1, 2])).max() * u.min(), [0, 4]),
    "norm of one element": (lambda t: norm(t * np.ones(1), 1) ** 2, [0, 2]),
    "distance": (lambda t: np.cos(math.dist([t, t, 2 * t, t, 3 * t], [0] * 5)), [0, -16]),
    "product": (lambda t: np.prod(t - np.array([[0, 0], [0, 2]])), [0, 0, -12, 24]),
    "product beside a root": (lambda t: np.prod(t + np.array([1e-17, 1, 2])), [2, 6, 6]),
    "running product": (lambda t: np.cumprod(t + np.array([0, 0, 1])).sum(), [1, 4, 6]),
    "sinc": (lambda t: np.sinc(t / np.pi), [0, -1 / 3, 0, 1 / 5]),
    "powers": (lambda t: np.sum(t ** np.arange(4.0)), [1, 2, 6, 0]),
    "xlogy": (lambda t: special.xlogy(0, t) + special.xlog1py(0, t - 1), [0, 0, 0]),
    "Poisson": (lambda t: stats.poisson.pmf([0, 1, 2, 300], t) @ np.arange(4), [1, 0, -3]),
    "Poisson beside zero": (lambda t: stats.poisson.pmf(1, t + 1e-20), [1, -2, 3]),
    "binomial at zero": (lambda t: stats.binom.pmf(1, 3, t), [3, -12, 18]),
    "binomial at one": (lambda t: stats.binom.pmf(2, 3, 1 - t), [3, -12, 18]),
    "Bernoulli": (lambda t: stats.bernoulli.pmf([0, 1], t) @ V, [-1.4, 0]),
    "gamma density": (lambda t: stats.gamma.pdf(t, 2), [1, -2, 3]),
    "beta density": (lambda t: stats.beta.pdf(t, 2, 2), [6, -12, 0]),
    "Cauchy density": (lambda t: np.pi * stats.cauchy.pdf(t), [0, -2]),
}


def forward(function):
    return lambda t: ad.jvp(function, (t,), (1.0,))[1]


@pytest.mark.parametrize("name", SERIES)
def test_derivatives_at_zero(name):
    function, expected = SERIES[name]
    for order, value in enumerate(expected):
        function = (forward if order % 3 == 1 else ad.grad)(function)
        assert ad.compile(function)(0.0) == pytest.approx(value, abs=1e-12), f"order {order + 1}"


@pytest.mark.parametrize("inner", [ad.jacfwd, ad.jacrev])
@pytest.mark.parametrize("outer", [ad.jacfwd, ad.jacrev])
def test_logistic_regression_from_zero_weights(outer, inner):
    hessian = outer(inner(lambda w: np.sum(softplus(ROWS @ w))))(np.zeros(2))
    np.testing.assert_allclose(hessian, ROWS.T @ ROWS / 4)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_native_hessian_of_a_squared_norm(dtype, monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "numba")
    hessian = ad.hessian(lambda x: norm(x) ** 2 + np.hypot(x[0], x[1]) ** 2)(np.zeros(2, dtype))
    np.testing.assert_array_equal(hessian, 4 * np.eye(2, dtype=dtype), strict=True)
