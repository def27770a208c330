"""Native solves, inverses, determinants and Cholesky factors, at sizes around their blocks."""

import re

import numpy as np
import pytest

import ad_compiler as ad

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _native(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "numba")


def everything(a, b):
    lower = np.linalg.cholesky(a @ a.T + np.eye(len(a)))
    solutions = [np.linalg.solve(m, x) for m in (a, a.T, lower, lower.T) for x in (b, b[:, 0])]
    return *solutions, lower, np.linalg.inv(a), np.linalg.inv(a.T), *np.linalg.slogdet(a)


def likelihood(a, w):
    return np.sum(np.sin(np.linalg.cholesky(a)) * w)


def definite(*shape):
    root = RANDOM.normal(size=shape)
    return root @ root.mT / shape[-1] + np.eye(shape[-1])


def test_the_adjoint_of_a_cholesky_factor_agrees_with_its_tangent():
    def both(a, w, tangent):
        return ad.grad(likelihood)(a, w), ad.jvp(lambda a: likelihood(a, w), (a,), (tangent,))[1]

    compiled = ad.compile(both)
    for count, n in [(2, 9), (3, 47), (2, 48), (1, 49), (2, 131), (1, 410)]:
        w, tangent = RANDOM.normal(size=(2, count, n, n))
        gradient, slope = compiled(definite(count, n, n), w, tangent)
        assert not np.triu(gradient, 1).any()
        assert np.sum(gradient * tangent) == pytest.approx(slope, rel=1e-10)


def test_second_derivatives_through_a_cholesky_factor(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")
    a, (w, v) = definite(2, 9, 9), RANDOM.normal(size=(2, 2, 9, 9))
    gradient = ad.grad(lambda a: likelihood(a, w))
    expected = (gradient(a + 1e-6 * v) - gradient(a - 1e-6 * v)) / 2e-6
    np.testing.assert_allclose(ad.jvp(gradient, (a,), (v,))[1], expected, atol=1e-7)
    np.testing.assert_allclose(ad.grad(lambda a: np.sum(gradient(a) * v))(a), expected, atol=1e-7)


def test_a_band_of_any_width_agrees_with_numpy():
    compiled, b = ad.compile(everything), RANDOM.normal(size=(130, 18))
    for below, above in [(1, 1), (0, 30), (2, 23), (24, 25), (47, 1), (128, 3), (60, 100)]:
        a = np.triu(np.tril(RANDOM.normal(size=(130, 130)), above), -below) / 4
        a += np.eye(130, k=-below) + np.eye(130, k=above) * (below > 0)  # rows are exchanged
        a += np.eye(130) * (below != above) * 2
        for ours, theirs in zip(compiled(a, b), everything(a, b), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-9 * np.max(np.abs(theirs)))


def test_a_nan_is_not_kept_within_the_band():
    a = 4 * np.eye(60) + np.eye(60, k=1) + np.eye(60, k=-1)
    a[3, 3] = np.nan
    ours = ad.compile(lambda a: np.linalg.inv(a))(a)
    assert np.isnan(ours).all()


def test_every_size_agrees_with_numpy():
    compiled = ad.compile(everything)
    for n, k in [(25, 17), (24, 18), (23, 2), (49, 19), (130, 101), (401, 3)]:
        a, b = RANDOM.normal(size=(n, n)), RANDOM.normal(size=(n, k))
        for ours, theirs in zip(compiled(a, b), everything(a, b), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-9 * np.max(np.abs(theirs)))


def test_a_zero_pivot_in_a_later_block_and_nan_in_a_triangle():
    a = RANDOM.normal(size=(60, 60))
    a[:, 40] = 0
    assert tuple((slogdet := ad.compile(lambda a: np.linalg.slogdet(a)))(a)) == (0, -np.inf)
    assert np.isnan(slogdet(np.eye(60) + np.diag([np.nan], 59))[1])
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        ad.compile(everything)(a, a[:, :20])


def test_one_factorisation_serves_a_time_loop_and_its_adjoint():
    def implicit(a, u, steps):
        for _ in range(steps):
            u = np.linalg.solve(a, np.sin(u))
        return np.sum(u) + np.linalg.slogdet(a)[1]

    args = RANDOM.normal(size=(30, 30)) + 9 * np.eye(30), RANDOM.normal(size=30), 4
    gradient = ad.grad(implicit, (0, 1))
    (call,) = (line for line in ad.source(gradient, *args).lowered.split("\n") if "lu_fac" in line)
    assert not call.startswith(" " * 8)
    expected = ad.grad(ad.compile(implicit, backend="python"), (0, 1))(*args)
    for ours, theirs in zip(gradient(*args), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-14)


def test_tiny_matrices_are_solved_in_line():
    def several(*pairs):
        lower = [np.linalg.cholesky(a @ a.mT + np.eye(a.shape[-1])) for a, _ in pairs]
        solutions = [np.linalg.solve(m, b) for a, b in pairs for m in (a, a.mT)]
        return [*lower, *solutions, *(np.linalg.slogdet(a)[0] for a, _ in pairs)]

    shapes = [((1, 1), (1,)), ((2, 2), (2, 3)), ((40, 3, 3), (40, 3, 1)), ((5, 5), (5, 2))]
    compiled = ad.compile(several)
    for _ in range(10):
        pairs = [tuple(RANDOM.normal(size=shape) for shape in pair) for pair in shapes]
        for ours, theirs in zip(compiled(*pairs), several(*pairs), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-9 * np.max(np.abs(theirs)))
    assert not re.search(r"= (lu_solve|lu_factor|cholesky)", ad.source(several, *pairs).lowered)
    pairs[3][0][:, 2] = 0
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        compiled(*pairs)
