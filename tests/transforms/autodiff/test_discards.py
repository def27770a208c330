"""What a program discards contributes exactly zero, and no other singularity is hidden."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose
from scipy import special

import ad_compiler as ad
from ad_compiler import Tensor, nn, ops

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def with_gaps(array, *places):
    for place in places:
        array[place] = nan
    return array


TABLE = with_gaps(noise(40, 36), (1, 0), (7, 3))
COMPLETE = ~np.isnan(TABLE).any(axis=1)
OBSERVED = np.array([1.0, nan, 3.0])
CUTS = np.array([-inf, -0.5, 1.0, inf])
STACK = with_gaps(noise(3, 4, 4) + 3 * np.eye(4), (1, 2, 2))
MOVES = np.array([[-0.3, -1.2, -inf], [-inf, -0.5, -0.9], [-inf, -inf, 0.0]])


def distances(r):
    return np.sqrt(np.sum((r[:, None] - r[None]) ** 2, axis=-1))


def row_by_row(w):
    total = 0.0
    for i in range(len(TABLE)):
        total += np.sum(np.where(COMPLETE[i], np.tanh(TABLE[i] @ w), 0.0))
    return total


def last_of_a_list(x):
    roots = []
    for value in x:
        roots.append(np.sqrt(value))
    return roots[-1]


def hidden_markov(emissions):
    forward = MOVES[0] + np.array([0, -inf, 0]) + emissions[0]
    for t in range(1, len(emissions)):
        forward = special.logsumexp(forward[:, None] + MOVES, axis=0) + emissions[t]
    return special.logsumexp(forward)


@ad.custom_vjp
def root(x):
    return np.sqrt(x)


root.defvjp(lambda x: (np.sqrt(x), np.sqrt(x)), lambda y, d: (d / (2 * y),))

CASES = {
    "where after a vector product": (lambda w: np.where(COMPLETE, TABLE @ w, 0).sum(), noise(36)),
    "mask after two layers": (
        lambda w: np.sum(np.tanh(np.tanh(TABLE @ w) @ w.T)[COMPLETE]),
        noise(36, 9) / 6,
    ),
    "columns of a product": (lambda w: np.sum((w @ TABLE.T)[:, COMPLETE] ** 2), noise(5, 36)),
    "stacked products": (lambda w: np.sum((STACK @ w)[::2] ** 2), noise(3, 4, 20)),
    "products in a loop": (row_by_row, noise(36, 32) / 6),
    "mask after the loss": (lambda m: np.sum(((OBSERVED - m) ** 2)[[0, 2]]), np.array(1.5)),
    "nansum": (lambda m: np.nansum((OBSERVED - m) ** 2), np.array(1.5)),
    "slice": (lambda x: np.sum(np.log(x)[1:]), np.array([-1.0, 2, 3])),
    "item of a list": (last_of_a_list, np.array([-1.0, 2, 3])),
    "largest of each row": (lambda w: np.max(TABLE * w, axis=1)[COMPLETE].sum(), noise(36)),
    "start of a running product": (lambda x: np.cumprod(x * OBSERVED[[0, 2, 1]])[1], noise(3)),
    "stack of solves": (lambda b: np.linalg.solve(STACK, b)[::2].sum(), noise(3, 4, 2)),
    "upper triangle": (lambda r: np.sum(1 / distances(r)[np.triu_indices(3, 1)]), noise(3, 2)),
    "factor of zero": (lambda r: np.sum((1 - np.eye(3)) * distances(r)), noise(3, 2)),
    "hinge": (lambda r: np.sum(np.maximum(distances(r) - 0.1, 0) ** 2), noise(3, 2)),
    "clamped logarithm": (lambda s: np.maximum(np.log(s * np.arange(3)), -9).sum(), np.array(2.0)),
    "clipped argument": (lambda x: np.sum(np.arccos(np.clip(x, -1, 1))), np.array([1.5, 0.6])),
    "infinite cuts": (lambda s: np.log(np.diff(special.expit(s * CUTS))).sum(), np.array(1.3)),
    "temperature": (lambda t: np.sum(np.exp(CUTS[:3] / t)), np.array(0.7)),
    "overflowing sigmoid": (lambda x: np.sum(1 / (1 + np.exp(-x))), np.array([-800.0, 0])),
    "unreachable states": (hidden_markov, noise(4, 3)),
    "scaled rows": (lambda a: ((CUTS[:3, None] * a) @ a[1])[1:].sum(), noise(3, 2)),
    "two divisions": (lambda y: np.sum((y / (y * y / np.arange(3)))[1:]), noise(3)),
    "two divisions by a mask": (lambda y: np.sum((y / (y / (y > 0)))[y > 0] * y[0]), noise(3)),
    "custom rule": (lambda x: np.where(x > 0, root(x), 0).sum(), np.array([-1.0, 4])),
}


def derivative_along(function, x, direction, step=1e-6):
    return (function(x + step * direction) - function(x - step * direction)) / (2 * step)


@pytest.mark.parametrize("backend", ["python", "numba"])
@pytest.mark.parametrize("name", CASES)
def test_in_reverse_mode(name, backend, monkeypatch):
    monkeypatch.setenv("AD_COMPILER_VERIFY", "1")
    function, x = CASES[name]
    direction = noise(*x.shape, seed=1)
    gradient = ad.grad(ad.compile(function, backend=backend))(x)
    expected = derivative_along(function, x, direction)
    assert np.isfinite(expected)
    assert_allclose(np.sum(gradient * direction), expected, rtol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_in_forward_mode_and_at_second_order(name, monkeypatch):
    monkeypatch.setenv("AD_COMPILER_VERIFY", "1")
    function, x = CASES[name]
    function, direction = ad.compile(function, backend="python"), noise(*x.shape, seed=1)
    gradient = ad.grad(function)
    assert_allclose(ad.jvp(function, x, direction)[1], np.sum(gradient(x) * direction), 1e-9)
    expected = derivative_along(gradient, x, direction)
    assert np.isfinite(expected).all()
    assert_allclose(ad.jvp(gradient, x, direction)[1], expected, rtol=1e-4, atol=1e-6)
    assert_allclose(ad.vjp(gradient, x)[1](direction)[0], expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("jacobian", [ad.jacrev, ad.jacfwd])
def test_the_entries_of_a_jacobian_beside_a_singular_one(jacobian):
    found = jacobian(lambda x: np.sqrt(x))(np.array([0.0, 4.0]))
    assert found.tolist() == [[inf, 0], [0, 0.25]]


CANCELLING = {
    "root of a cube": lambda x: np.cbrt(x**3),
    "cube of a root": lambda x: np.cbrt(x) ** 3,
    "square of a root": lambda x: np.sqrt(x) ** 2,
    "exponential of a logarithm": lambda x: np.exp(np.log(x)),
    "two reciprocals": lambda x: 1 / (1 / x),
}
SELECTIONS = {
    "all": lambda y: y.sum(),
    "where": lambda y: np.where(np.array([True, False]), y, 0).sum(),
    "index": lambda y: y[0],
    "weights": lambda y: np.sum(np.array([1.0, 0.0]) * y),
}


@pytest.mark.parametrize("transform", [ad.grad, ad.jacfwd])
@pytest.mark.parametrize("selection", SELECTIONS)
@pytest.mark.parametrize("name", CANCELLING)
def test_a_zero_that_cancels_an_infinity_gives_no_wrong_number(name, selection, transform):
    """Each of these is the identity."""
    inner, select = CANCELLING[name], SELECTIONS[selection]
    function = ad.compile(lambda x: select(inner(x)), backend="python")
    slope = transform(function)(np.array([0.0, 2.0]))[0]
    assert slope == 1 or not np.isfinite(slope)


@pytest.mark.parametrize("outer", [ad.jacfwd, ad.jacrev])
@pytest.mark.parametrize("inner", [ad.jacfwd, ad.jacrev])
def test_nor_does_it_in_the_curvature_of_a_squared_length(outer, inner):
    def squared(r):
        return np.sqrt(np.sum(r * r, axis=1))[0] ** 2

    found = outer(inner(ad.compile(squared, backend="python")))(np.zeros((2, 1)))[0, 0, 0, 0]
    assert found == 2 or not np.isfinite(found)


def test_what_is_kept_still_spreads_its_nan():
    def total(w):
        return np.sum((TABLE @ w)[:5])

    spoilt = np.isnan(ad.grad(ad.compile(total, backend="numba"))(noise(36, 9)))
    assert spoilt[0].all() and not spoilt[1:].any()


def test_causal_attention_with_left_padding():
    ad.set_seed(0)
    attention = nn.MultiheadAttention(4, 2, batch_first=True)
    x = noise(1, 3, 4).astype(np.float32)

    def loss(x, padding, future):
        output = attention(x, x, x, padding, False, future)[0]
        return ops.where(padding[:, :, None], 0.0, output).sum()

    def run(x, padding):
        future = np.triu(np.ones((len(padding), len(padding)), bool), 1)
        function = ad.compile(loss, backend="python")
        derivative = ad.value_and_grad(function, None, attention.trainable_params())
        value, gradients = derivative(Tensor(x), Tensor(np.array([padding])), Tensor(future))
        return np.concatenate([each.asnumpy().ravel() for each in (value, *gradients)])

    expected = run(x[:, 1:], [False, False])
    assert np.isfinite(expected).all()
    assert_allclose(run(x, [True, False, False]), expected, atol=1e-5)


@pytest.mark.parametrize("inner", [ad.grad, ad.jacfwd])
@pytest.mark.parametrize("outer", [ad.jacrev, ad.jacfwd])
def test_a_discarded_divisor_at_second_order(outer, inner):
    signs = np.array([1.0, -1.0])
    hessian = outer(inner(lambda y: np.sum((y / np.log(y * signs))[signs > 0])))(np.full(2, np.e))
    np.testing.assert_allclose(hessian, [[1 / np.e, 0], [0, 0]])
