"""Sparse matrices: what crosses the border of a call, what fails, and what is refused."""

import types

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spla
from frontend.sparse.differences import POINT, check_gradient
from frontend.sparse.objectives import CSC, CSR, DENSE, LOAD, OBJECTIVES, SECOND, N, stiffness

import ad_compiler as ad

SAMPLE = "constant_products finite_elements lil_elements factorised fixed_pattern zeros_that_move"


@pytest.fixture(autouse=True)
def python_backend(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")


@pytest.mark.parametrize("name", SAMPLE.split())
def test_gradient(name):
    check_gradient(OBJECTIVES[name])


def test_a_matrix_is_never_stale_and_new_values_cost_no_compile():
    owner = types.SimpleNamespace(matrix=CSR.copy())
    product = ad.compile(lambda x: owner.matrix @ x)

    def assert_current(compiles):
        np.testing.assert_allclose(product(LOAD), owner.matrix @ LOAD)
        assert ad.cache_info(product).signatures == compiles

    assert_current(1)
    owner.matrix.data *= 2
    assert_current(1)
    owner.matrix = owner.matrix[::-1]
    assert_current(1)
    owner.matrix.indices[:] = N - 1 - owner.matrix.indices
    product(LOAD)
    compiles = ad.cache_info(product).signatures  # its rows are no longer sorted
    for count in (2, 3, 4):
        owner.matrix = sp.triu(DENSE, count - 4, "csr")
        assert_current(compiles + 1)
    owner.matrix = sp.lil_array(DENSE)
    assert_current(compiles + 2)
    owner.matrix[0, 0] = 7
    assert_current(compiles + 2)


def test_indices_out_of_bounds_never_reach_compiled_code():
    product, matrix = ad.compile(lambda a, x: a @ x), CSR.copy()
    product(matrix, LOAD)
    matrix.indices[0] = 10**6
    with pytest.raises(ValueError, match="do not fit its shape"):
        product(matrix, LOAD)
    made = ad.compile(lambda i, p: sp.csr_array((LOAD[:2], i, p), shape=(2, N)) @ LOAD)
    for indices, pointers in [([0, N], [0, 1, 2]), ([-1, 0], [0, 1, 2]), ([0, 1], [0, 3, 2])]:
        with pytest.raises(ValueError, match="index"):
            made(np.array(indices), np.array(pointers))
    with pytest.raises(IndexError):
        ad.compile(lambda i: CSR[i].sum())(np.array([N]))
    with pytest.raises(ValueError, match="dimension mismatch"):
        product(CSR, LOAD[1:])


def test_results_are_scipys_own():
    def matrices(k):
        summed = stiffness(k).tocsr() + CSC
        return stiffness(k), summed, summed[[2, 0], 1:].T, sp.diags(k), summed.sum(0), CSC

    found, expected = ad.compile(matrices)(POINT), matrices(POINT)
    assert list(map(type, found)) == list(map(type, expected)) and found[-1] is CSC
    for ours, theirs in zip(found, expected, strict=True):
        for name in ("data", "indices", "indptr", "row", "col") if sp.issparse(theirs) else ("A",):
            np.testing.assert_allclose(getattr(ours, name, 0), getattr(theirs, name, 0))


def test_the_gradient_by_a_matrix_has_its_entries():
    gradient = ad.grad(lambda a: spla.spsolve(a, LOAD).sum())(CSC)
    dense = ad.grad(lambda a: np.linalg.solve(a, LOAD).sum())(DENSE)
    assert type(gradient) is sp.csc_array and np.array_equal(gradient.indices, CSC.indices)
    np.testing.assert_allclose(gradient.toarray(), np.where(DENSE, dense, 0))


def test_the_callers_values_change_as_in_plain_python():
    def scale(a, x):
        a *= 2
        a.data = a.data + x

    matrix = CSR.copy()
    ad.compile(scale)(matrix, 1.0)
    np.testing.assert_allclose(matrix.data, 2 * CSR.data + 1)


def test_one_factorisation_serves_a_loop_and_its_adjoint_natively(monkeypatch):
    def steps(k):
        factors, u = spla.splu((stiffness(k) + CSC).tocsc()), LOAD
        for _ in range(10):
            u = factors.solve(u)
        return u @ u

    monkeypatch.setenv("AD_COMPILER_BACKEND", "numba")
    check_gradient(steps)
    gradient, calls, gstrf = ad.value_and_grad(steps), [], spla._dsolve._superlu.gstrf
    monkeypatch.setattr(
        spla._dsolve._superlu, "gstrf", lambda *a, **k: calls.append(0) or gstrf(*a, **k)
    )
    gradient(POINT + 0.25)
    assert len(calls) == 1


def test_nothing_becomes_dense():
    n = 200_000
    second = sp.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(n, n), format="csr")

    def loss(k):
        return spla.spsolve((second @ sp.diags(k) + sp.eye(n))[1:, 1:], np.ones(n - 1)).sum()

    assert np.isfinite(ad.grad(loss)(np.ones(n))).all()


def test_a_dense_constant_loses_its_zeros():
    assert ad.grad(lambda x: x * sp.csr_array(DENSE).nnz)(1.0) == CSR.nnz


def test_a_singular_matrix_reports_as_scipy_does():
    def solved(k):
        return spla.spsolve(sp.diags(k, format="csc"), LOAD).sum()

    k = POINT * (np.arange(N) > 0)
    with pytest.warns(spla.MatrixRankWarning):
        value, gradient = ad.value_and_grad(solved)(k)
    assert np.isnan(value) and np.isnan(gradient).all()
    with pytest.warns(spla.MatrixRankWarning):
        discarded = ad.grad(lambda k: np.where(k[0] > 0, solved(k), k.sum()))(k)
    assert np.array_equal(discarded, np.ones(N))
    with pytest.raises(RuntimeError, match="exactly singular"):
        ad.grad(lambda k: spla.splu(sp.diags(k)).solve(LOAD).sum())(k)
    with pytest.raises(np.linalg.LinAlgError):
        ad.grad(lambda k: spla.spsolve_triangular(sp.diags(k), LOAD).sum())(k)


def test_an_iteration_that_stops_early_gives_no_gradient():
    def solved(k, scale, most):
        x, info = spla.cg(SECOND + sp.diags(k), LOAD, rtol=1e-12, maxiter=most)
        return scale * x.sum(), info

    derivative = ad.value_and_grad(solved, has_aux=True)
    (value, info), gradient = derivative(POINT, 1.0, 2)
    assert np.allclose((value, info), solved(POINT, 1.0, 2)) and np.isnan(gradient).all()
    large, small = (derivative(POINT, scale, 100)[1] for scale in (1.0, 1e-200))
    np.testing.assert_allclose(small, 1e-200 * large, rtol=1e-10, equal_nan=False)


def test_an_ill_conditioned_solve_is_as_accurate_as_scipys():
    k = np.logspace(-6, 6, N)
    gradient = ad.grad(lambda k: spla.spsolve(sp.diags(k) @ SECOND, LOAD).sum())(k)
    exact = -np.linalg.solve(SECOND.toarray(), np.ones(N)) * LOAD / k**2
    np.testing.assert_allclose(gradient, exact, rtol=0, atol=1e-12 * np.abs(exact).max())


def _changes_indices(x):
    matrix = CSR.copy()
    matrix.indices[0] = 1
    return matrix @ x


def _assigns_outside(x):
    CSR[0, 1] = x[0]


REFUSED = {
    "which entries SciPy stores": [
        lambda x: (CSR @ sp.diags(x)).data,
        lambda x: (CSR - x[0] / POINT[0] * CSR).nnz,
        lambda x: sp.diags(x).data,
    ],
    "chooses the format": [lambda x: sp.kron(CSR, x)],
    "chooses by the data": [lambda x: isinstance(sp.kron(CSR, x), sp.coo_matrix)],
    "index arrays": [_changes_indices],
    "from outside": [_assigns_outside],
    "`argmax` of this csr_matrix": [lambda x: CSR.argmax()],
    "`np.dot` cannot": [lambda x: np.dot(CSR, x)],
    "`cumsum` cannot be compiled for an `np.matrix`": [lambda x: np.cumsum(CSR.sum(0))],
    "not triangular": [lambda x: spla.spsolve_triangular(CSR, x)],
    "LinearOperator": [lambda x: spla.lsqr(spla.aslinearoperator(CSR), x)],
    "no derivative": [ad.grad(lambda x: spla.lsqr(CSR, x)[3])],
}


@pytest.mark.parametrize(
    ("cause", "function"), [(cause, each) for cause, row in REFUSED.items() for each in row]
)
def test_refusals(cause, function):
    with pytest.raises(ad.CompileError, match=cause):
        ad.compile(function)(POINT)
