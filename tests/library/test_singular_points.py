"""Derivatives where differences cannot tell, or where the textbook formula divides by zero."""

import numpy as np
import pytest
from scipy import special

import ad_compiler as ad

GRADIENTS = {
    "norm of zero": (lambda x: np.linalg.norm(x) + np.linalg.norm(x, 3), [0, 0], [0, 0]),
    "std of a constant": (lambda x: x.std(), [2, 2, 2], [0, 0, 0]),
    "tie in a running maximum": (lambda x: np.maximum.accumulate(x)[-1], [1, 3, 3], [0, 0.5, 0.5]),
    "tie in clip": (lambda x: np.clip(x, 0, 1).sum(), [0, 0.5, 2], [0.5, 1, 0]),
    "logaddexp of nothing": (lambda x: np.logaddexp(x, -np.inf).sum(), [1], [1]),
    "logsumexp with -inf": (lambda x: special.logsumexp(x), [0, -np.inf, 0], [0.5, 0, 0.5]),
    "masked division": (
        lambda x: np.divide(1, x, out=np.zeros(2), where=x != 0).sum(),
        [0, 2],
        [0, -0.25],
    ),
    "entropy of zero weight": (lambda x: special.xlogy([0, 2], x).sum(), [0, 4], [0, 0.5]),
    "singular determinant": (lambda x: np.linalg.det(x), [[1, 2], [2, 4]], [[4, -2], [-2, 1]]),
    "equal eigenvalues": (lambda x: (np.linalg.eigvalsh(x) ** 2).sum(), np.eye(3), 2 * np.eye(3)),
    "equal singular values": (lambda x: np.linalg.norm(x, "nuc"), np.eye(3, 2), np.eye(3, 2)),
    "interp at a knot": (lambda x: np.interp(x, [0, 1, 2], [0, 2, 4]).sum(), [1, 5], [2, 0]),
}

HESSIANS = {
    "softplus at zero": (lambda x: np.logaddexp(0, x).sum(), [0], [[0.25]]),
    "sinc at zero": (lambda x: np.sinc(x).sum(), [0], [[-(np.pi**2) / 3]]),
    "cumprod of zeros": (lambda x: np.cumprod(x)[-1], [0, 0, 5], [[0, 5, 0], [5, 0, 0], [0, 0, 0]]),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradient(name):
    function, point, expected = GRADIENTS[name]
    np.testing.assert_allclose(ad.grad(function)(np.array(point, float)), expected, atol=1e-14)


@pytest.mark.parametrize("name", HESSIANS)
def test_hessian(name):
    function, point, expected = HESSIANS[name]
    np.testing.assert_allclose(ad.hessian(function)(np.array(point, float)), expected, atol=1e-14)


def test_third_derivatives_of_routines():
    def chain(t):
        matrix = np.array([[t, 0.0], [1.0, t]])
        scanned = np.cumprod(np.full(4, t))[-1]
        return np.linalg.inv(matrix)[0, 0] + scanned + special.gammaln(t)

    expected = -6 / 2.0**4 + 24 * 2.0 + special.polygamma(2, 2.0)
    assert ad.grad(ad.grad(ad.grad(chain)))(2.0) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("backend", ["python", "numba"])
@pytest.mark.parametrize("mode", [ad.grad, ad.jacfwd])
@pytest.mark.parametrize(
    "function, slope",
    [
        (lambda z: -np.sum(np.log(1 - special.expit(z) + 1e-12)), 1),
        (lambda z: -np.sum(np.log(1 - np.tanh(z / 2) ** 2 + 1e-12)), 1),
    ],
)
def test_the_log_of_a_complement_that_rounding_has_spoilt(function, slope, mode, backend):
    found = mode(ad.compile(function, backend=backend))(np.array([12, 15, 20, 25], np.float32))
    np.testing.assert_allclose(found, [slope, slope, 0, 0], rtol=1e-4)
