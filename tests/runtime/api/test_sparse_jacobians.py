"""`sparse=True` against the dense Jacobian, and its pattern against what can be nonzero."""

import numpy as np
import pytest
import scipy.optimize
from runtime.api.patterns import FUNCTIONS, LEFT, RIGHT, N, X, assert_exact, scalar_loop, scatter

import ad_compiler as ad
from ad_compiler.runtime.api import colouring


@pytest.fixture(autouse=True)
def python_backend(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")


@pytest.mark.parametrize("name", ["stencil", "scatter"])
def test_a_hessian(name):
    def energy(x):
        return np.sum(np.sin(FUNCTIONS[name](x)))

    assert_exact(ad.hessian(energy, sparse=True)(X), ad.hessian(energy)(X))


def test_a_derivative_that_is_zero_at_one_point_stays_in_the_pattern():
    def function(x):
        return x[1:] * x[:-1] + np.where(x[1:] > 0, np.maximum(x[0], 0), x[-1])

    sparse = ad.jacfwd(function, sparse=True)
    at_zero = sparse(np.zeros(N))
    for x in (X, -X):
        assert np.array_equal(sparse(x).indices, at_zero.indices)
        np.testing.assert_allclose(sparse(x).toarray(), ad.jacfwd(function)(x))


def test_the_pattern_follows_branches_indices_sizes_and_globals(monkeypatch):
    sparse = ad.jacfwd(scalar_loop, sparse=True)
    for x in (X, X[::-1].copy(), 2 - X):
        assert_exact(sparse(x), ad.jacfwd(scalar_loop)(x))
    state = {"shift": 1, "picks": LEFT.copy()}

    def function(x, scale, also):
        return scale * np.roll(x, state["shift"])[state["picks"]] * x[also]

    sparse, dense = ad.jacrev(function, sparse=True), ad.jacrev(function)
    for x, shift, pick, also in [
        (X, 1, 0, RIGHT),
        (X, 1, 5, RIGHT),
        (X, 2, 5, LEFT),
        (X[:10], 3, 5, LEFT),
    ]:
        state["shift"], state["picks"][0] = shift, pick
        assert_exact(sparse(x, 2.0, also=also), dense(x, 2.0, also=also), len(x))


def test_new_values_find_no_new_pattern(monkeypatch):
    sparse = ad.jacfwd(lambda x, k: k * scatter(x), sparse=True)
    first = sparse(X, 1.0)
    expected = 3 * first.toarray()
    first.indices[:] = 0  # a result belongs to the caller
    monkeypatch.setattr(colouring, "pattern_of", None)
    np.testing.assert_allclose(sparse(X, 3.0).toarray(), expected)
    assert sparse(2 * X, 3.0).nnz == first.nnz


@pytest.mark.parametrize("transform", [ad.jacfwd, ad.jacrev])
def test_a_full_row_and_a_full_column_take_few_sweeps(transform, monkeypatch):
    def arrow(x):
        return np.append(x[1:] * x[:-1] * x[0], x @ x), x[0]

    plans, plan, x = [], colouring.plan, np.linspace(1, 2, 100)
    monkeypatch.setattr(colouring, "plan", lambda *args: plans.append(plan(*args)) or plans[0])
    found, aux = transform(arrow, has_aux=True, sparse=True)(x)
    assert_exact(found, ad.jacrev(arrow, has_aux=True)(x)[0], 100)
    assert aux == 1 and sum(sweeps.length for sweeps in plans[0]) <= 5


def test_the_function_has_its_effects_once(capsys):
    calls = np.zeros(1)

    def function(x):
        calls[0] += 1
        print("called")
        return np.diff(x) * calls[0]

    for count, transform in enumerate((ad.jacfwd, ad.jacrev), 1):
        assert transform(function, sparse=True)(X).max() == calls[0] == count
        assert capsys.readouterr().out == "called\n"


def test_native_code_in_float32_serves_scipys_least_squares(monkeypatch):
    monkeypatch.delenv("AD_COMPILER_BACKEND")

    def residual(x):
        return np.concatenate([10 * (x[1:] - x[:-1] ** 2), 1 - x[:-1]])

    jacobian = ad.jacfwd(residual, sparse=True)
    assert jacobian(np.ones(50, np.float32)).dtype == np.float32
    fit = scipy.optimize.least_squares(residual, np.full(50, 1.2), jacobian, gtol=1e-12)
    np.testing.assert_allclose(fit.x, 1, rtol=1e-6)


def test_what_has_no_sparse_jacobian():
    with pytest.raises(TypeError, match="one array of real floats as its output"):
        ad.jacfwd(lambda x: (x, x), sparse=True)(X)
    with pytest.raises(ValueError, match="one argument"):
        ad.jacfwd(np.add, (0, 1), sparse=True)
    with pytest.raises(IndexError):
        ad.jacfwd(lambda x, i: x[i], sparse=True)(X, np.array([N]))
    outside = ad.jacfwd(np.sin, sparse=True)
    for function in (lambda x: outside(x) @ x, lambda x: ad.jacrev(np.sin, sparse=True)(x) @ x):
        with pytest.raises(ad.CompileError, match="inside compiled code"):
            ad.compile(function)(X)


def test_hessian_vector_products():
    def energy(x, power=3):
        return np.sum(np.diff(x) ** power)

    v = X[::-1]
    np.testing.assert_allclose(ad.hvp(energy)(X, v, 4), ad.hessian(energy)(X, 4) @ v)
    inside = ad.compile(lambda x: ad.hvp(lambda p: energy(p["x"]))({"x": x}, {"x": v})["x"])
    np.testing.assert_allclose(inside(X), ad.hessian(energy)(X) @ v)
