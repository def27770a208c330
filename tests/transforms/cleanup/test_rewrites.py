"""No rewrite costs range, accuracy or an error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ad_compiler as ad

f32 = np.float32

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

IN_RANGE = {
    "factor of an empty sum": (lambda c, rate: np.sum(c[c > 0] * np.log(rate)), np.zeros(3), 0.0),
    "small factor": (lambda e, w: np.sum(np.exp(e) * w), np.full(100, 85, f32), 1e-30),
    "sum of a product": (
        lambda a, b: (a @ b).sum(axis=0),
        np.full((100, 8), 1e37, f32),
        np.full((8, 2), 1e-10, f32),
    ),
    "alternating product": (lambda x: np.prod(x), np.tile([1e200, 1e-200], 50_001)),
    "adding zero": (lambda y: np.arctan2(y + 0.0, -1.0), np.array([-0.0])),
    "long polynomial": (lambda p, x: np.polyval(p, x), np.linspace(0, 1, 100), np.ones(500) / 2),
}


@pytest.mark.parametrize("name", IN_RANGE)
def test_the_value_is_numpys(name):
    function, *args = IN_RANGE[name]
    assert_allclose(ad.compile(function, backend="numba")(*args), function(*args), rtol=1e-5)


def test_the_gradient_of_logs_of_tiny_numbers():
    def score(p, w):
        total = 0.0
        for i in range(len(p)):
            total += w[i] * np.log(p[i])
        return total

    tiny = np.full(20, 1e-310)
    assert_allclose(ad.grad(ad.compile(score, backend="numba"))(tiny, tiny.copy()), 1, rtol=1e-6)


def test_a_value_with_hundreds_of_uses():
    def loss(w, rows):
        total = 0.0
        for row in rows:
            total += np.sum(row * w)
        return total

    rows = tuple(np.full(100, float(k)) for k in range(210))
    assert ad.source(ad.grad(loss), np.zeros(100), rows).lowered


LONG_SUMS = {
    "whole": (lambda x: x.sum(), (3_000_000,)),
    "cropped": (lambda x: x[:, 1:-1, 1:-1].sum(), (100_000, 6, 6)),
    "rows": (lambda x: x.sum(axis=1), (2, 1_500_000)),
    "columns": (lambda x: x.sum(axis=0), (300_000, 12)),
    "squares": (lambda x: np.sum((x - 1) ** 2), (3_000_000,)),
}


@pytest.mark.parametrize("dtype", [f32, np.float64])
@pytest.mark.parametrize("name", LONG_SUMS)
def test_the_error_of_a_sum_does_not_grow_with_its_length(name, dtype):
    function, shape = LONG_SUMS[name]
    x = np.full(shape, 0.1, dtype)
    exact = function(np.asfortranarray(x, np.longdouble))
    found = ad.compile(function, backend="numba")(x)
    assert found.dtype == dtype
    assert_allclose(found, exact.astype(float), rtol=128 * np.finfo(dtype).eps)


def test_a_long_sum_keeps_its_infinities():
    x = np.ones(5000)
    x[17] = np.inf
    assert ad.compile(lambda a: a.sum(), backend="numba")(x) == np.inf


@pytest.mark.parametrize("backend", ["python", "numba"])
@pytest.mark.parametrize("transform", [lambda f: f, ad.grad, ad.jacfwd])
def test_a_factorisation_whose_result_is_ignored_still_fails(backend, transform):
    def total_variance(covariance):
        np.linalg.cholesky(covariance)
        return np.trace(covariance)

    with pytest.raises(np.linalg.LinAlgError):
        transform(ad.compile(total_variance, backend=backend))(-np.eye(4))


def test_an_ignored_gather_still_fails_in_readable_source():
    def ignoring(x, i):
        return np.ones(x[i].shape).sum() + x.sum()

    with pytest.raises(IndexError):
        ad.compile(ignoring, backend="python")(np.zeros(3), np.array([7, 1]))


def marks_progress(state, a):
    state[:] = 1.0
    factor = np.linalg.cholesky(a)
    state[:] = 2.0
    return factor


def counts_tries(state, a):
    total = 0.0
    for _ in range(3):
        state += 1.0
        total += np.linalg.cholesky(a)[0, 0]
    return total


@pytest.mark.parametrize("backend", ["python", "numba"])
@pytest.mark.parametrize("function", [marks_progress, counts_tries])
def test_no_store_to_an_argument_passes_a_factorisation_that_fails(function, backend):
    state = np.zeros(200)
    with pytest.raises(np.linalg.LinAlgError):
        ad.compile(function, backend=backend)(state, -np.eye(8))
    assert (state == 1).all()
