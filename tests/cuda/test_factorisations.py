"""Cholesky and LU factorisations on the device, with stand-ins for cuSOLVER and cuBLAS."""

import numpy as np
import pytest
import scipy.linalg

import ad_compiler as ad
from ad_compiler.runtime.cuda import run

pytestmark = pytest.mark.filterwarnings("error:a fast path")
ORDER = 9


@pytest.fixture
def solver(libraries, monkeypatch):
    monkeypatch.setattr(run, "SMALLEST_FACTORISED", ORDER)
    return libraries


def covariance(theta, x):
    squares = (x[:, None] - x) ** 2
    return theta[0] * np.exp(-squares / theta[1]) + theta[2] * np.eye(len(x))


def by_cholesky(theta, x, y):
    """A Gaussian process's negative log likelihood."""
    factor = np.linalg.cholesky(covariance(theta, x))
    white = scipy.linalg.solve_triangular(factor, y, lower=True)
    return 0.5 * white @ white + np.sum(np.log(np.diag(factor)))


def by_lu(theta, x, y):
    matrix = covariance(theta, x)
    return 0.5 * y @ np.linalg.solve(matrix, y) + 0.5 * np.linalg.slogdet(matrix)[1]


def assert_agrees(function, *arguments):
    expected = ad.value_and_grad(ad.compile(function, backend="python"))(*arguments)
    for found, right in zip(ad.value_and_grad(function)(*arguments), expected, strict=True):
        np.testing.assert_allclose(found, right, 1e-9, 1e-12)


def observations(count=ORDER):
    return np.array([1.5, 0.7, 0.1]), *np.random.default_rng(0).normal(size=(2, count))


@pytest.mark.parametrize("likelihood", [by_cholesky, by_lu])
def test_a_gaussian_process_runs_without_the_library(likelihood):
    assert_agrees(likelihood, *observations())


@pytest.mark.parametrize(("likelihood", "routine"), [(by_cholesky, "potrf"), (by_lu, "getrf")])
def test_no_matrix_of_a_gaussian_process_reaches_the_host(likelihood, routine, solver, traffic):
    assert_agrees(likelihood, *observations())
    traffic.clear(), solver.calls.clear()
    assert_agrees(likelihood, *observations())
    assert solver.calls[routine] == 1
    assert max(target.size for target, _ in traffic["download"]) <= ORDER


def test_a_small_matrix_stays_on_the_host(solver):
    assert_agrees(by_lu, *observations(ORDER - 1))
    assert not solver.calls["getrf"]


def test_stacks_of_unsymmetric_matrices(solver):
    def function(a, b):
        return np.sum(np.sin(np.linalg.solve(a, b))) + np.sum(np.linalg.slogdet(a)[0] * a[:, 0, 0])

    generator = np.random.default_rng(1)
    assert_agrees(function, *(generator.normal(size=(3, ORDER, n)) for n in (ORDER, 2)))
    assert solver.calls["getrs"] == 4 + 2 * 3  # the first four are the proof


@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.linalg.cholesky(a),
        lambda a: np.linalg.solve(a, a[0]),
        lambda a: scipy.linalg.solve_triangular(a, a[0]),
    ],
)
def test_a_singular_matrix_raises(function, solver):
    singular = np.diag(np.arange(ORDER * 1.0)[::-1])
    with pytest.raises(np.linalg.LinAlgError):
        ad.compile(function)(singular)
    assert ad.compile(lambda a: np.linalg.det(a))(singular) == 0


def test_a_solver_that_fails_its_proof_stays_off(solver):
    original = solver.cusolverDn.dgetrs
    solver.cusolverDn.dgetrs = lambda handle, flip, *rest: original(handle, 0, *rest)
    with pytest.warns(RuntimeWarning, match="gave other results"):
        assert_agrees(by_lu, *observations())
    assert solver.calls["getrf"] == 2  # those of the proof
