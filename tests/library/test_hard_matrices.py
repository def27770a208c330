"""Linear algebra is as stable as NumPy's and SciPy's, in value and in gradient."""

import numpy as np
import pytest
import scipy.linalg
from library.checks import quietly
from library.differences import slopes
from library.records.hard_matrices import CALLS, matrices
from numpy import linalg
from numpy.testing import assert_allclose

import ad_compiler as ad

EPS = np.finfo(float).eps


@pytest.fixture
def native(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "numba")


def outcome(function, a):
    try:
        return quietly(function, a)
    except ValueError as error:
        return type(error)


@pytest.mark.parametrize(
    ("name", "n"), [("det", 2), ("det", 3), ("solve", 3), *((k, 8) for k in CALLS)]
)
def test_values_are_off_by_no_more_than_rounding_the_matrix_does(name, n, native):
    call, random = CALLS[name], np.random.default_rng(0)
    compiled = ad.compile(call)
    for kind, a in matrices(n).items():
        want, got = outcome(call, a), outcome(compiled, a)
        if isinstance(want, type) or isinstance(got, type):
            assert got is want, kind
            continue
        nearby = [outcome(call, a * (1 + EPS * random.integers(-2, 3, a.shape))) for _ in range(8)]
        for k, (ours, theirs) in enumerate(zip(got, want, strict=True)):
            assert type(ours) is type(theirs)
            if not np.isfinite(theirs).all():
                assert_allclose(ours, theirs, err_msg=kind)
                continue
            doubt = max(
                [np.max(abs(x[k] - theirs)) for x in nearby if x is not linalg.LinAlgError],
                default=0,
            )
            assert np.max(abs(ours - theirs)) <= 16 * doubt + 1e-12 * np.max(abs(theirs)), kind


def test_small_determinants_of_whole_numbers_are_exact(native):
    stack = np.random.default_rng(0).integers(-99, 99, (50, 3, 3))
    stack[::2, 2] = stack[::2, 0] - 3 * stack[::2, 1]
    exact = np.sum(stack[:, 0] * np.cross(stack[:, 1], stack[:, 2]), -1)
    found = ad.compile(lambda s: (linalg.det(s), np.array([linalg.det(a) for a in s])))(1.0 * stack)
    assert found[0].tolist() == found[1].tolist() == exact.tolist()


def test_cofactors_of_large_graded_and_underflowing_determinants(native):
    random = np.random.default_rng(0)
    gradient = ad.grad(lambda a: linalg.det(a))
    for n in (9, 30):
        a, grades = random.normal(size=(n, n)), np.logspace(-30, 30, n)[:, None]
        cofactors = linalg.det(a) * linalg.inv(a).T
        assert_allclose(gradient(grades * a), cofactors / grades, rtol=1e-9)
        tiny = np.r_[1e-200, 1e-200, np.ones(n - 2)][:, None]
        assert_allclose(gradient(tiny * a)[:2], 1e-200 * cofactors[:2], rtol=1e-9)
        a[3] = 0  # the cofactors of that row do not depend on it
        assert_allclose(
            gradient(a), cofactors * (np.arange(n) == 3)[:, None], atol=1e-12 * abs(cofactors).max()
        )


def test_float32_least_squares_is_solved_in_float64():
    years = np.arange(1990, 2021, dtype="f4")
    design = np.stack([years, np.ones_like(years)], 1)
    line = ad.compile(lambda a, b: linalg.lstsq(a, b)[0])(design, 2 * years - 3975)
    assert_allclose(line, np.float32([2, -3975]), rtol=1e-6, strict=True)


def test_derivatives_of_a_fit_far_from_the_origin():
    """Shifting the abscissae changes no prediction."""
    y = np.random.default_rng(0).normal(size=8)

    def prediction(x, at):
        return np.polyval(np.polyfit(x, y, 3), at)

    expected = slopes(lambda x: prediction(x, 3.5), np.arange(8.0))
    for mode in (ad.grad, ad.jacfwd):
        assert_allclose(mode(prediction)(300 + np.arange(8.0), 303.5), expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(5, 3), (3, 5)])
def test_derivatives_where_the_cutoff_drops_a_value_at_any_scale(shape):
    random = np.random.default_rng(0)
    u, _, vt = linalg.svd(random.normal(size=shape), full_matrices=False)
    a, b = (u * [1, 0.7, 0.2]) @ vt, random.normal(size=shape[0])

    def fit(a, scale):
        x = linalg.lstsq(a, scale * b, 0.4)[0]
        return np.sum(np.sin(x) + np.cos(linalg.pinv(a, 0.4) @ (scale * b)))

    expected = slopes(lambda a: fit(a, 1.0), a)
    # Beyond 1e154 the tangent of the inverse is itself out of range.
    for mode, extreme in ((ad.grad(fit), 1e200), (ad.jacfwd(fit), 1e150)):
        for scale in (1.0, extreme, 1 / extreme):
            assert_allclose(scale * mode(scale * a, scale), expected, atol=1e-8)
    with pytest.raises(linalg.LinAlgError, match="cutoff"):
        ad.hessian(fit)(a, 1.0)


def test_the_exponential_of_stiff_rates_and_its_derivative():
    def chain(k):
        rates = np.array([[-k[0], 0, 0], [k[0], -k[1], 0], [0, k[1], 0]])
        return scipy.linalg.expm(np.stack([rates, 1e3 * rates]))[:, 0, 0]

    k = np.array([0.49, 1e15])
    assert_allclose(ad.compile(chain)(k), np.exp([-0.49, -490]), rtol=1e-12)
    assert_allclose(ad.jacrev(chain)(k)[:, 0], [-np.exp(-0.49), -1e3 * np.exp(-490)], rtol=1e-11)
    blocked = np.diag([-np.inf, 1, 800])
    assert_allclose(
        quietly(ad.compile(lambda a: scipy.linalg.expm(a)), blocked), np.diag([0, np.e, np.inf])
    )


def test_scipys_norm_has_a_gradient_at_every_scale():
    gradient = ad.grad(lambda x: scipy.linalg.norm(x))
    for x in (np.array([3e200, 4e200]), np.array([3e-200, 4e-200]), np.float32([3e20, 4e20])):
        assert_allclose(gradient(x), [0.6, 0.8], rtol=1e-6)


@pytest.mark.parametrize("n", [3, 9])
def test_singular_matrices_raise_just_where_lapack_does(n, native):
    """Whether a pivot is exactly zero depends on rounding, and so on the build of LAPACK."""
    lapack, random = scipy.linalg.lapack, np.random.default_rng(0)
    for call, factorised in (
        (lambda a: linalg.solve(a.T, a[0]), lambda a: lapack.dgetrf(a.T)),
        (lambda a: linalg.cholesky(a @ a.T), lambda a: lapack.dpotrf(a @ a.T, lower=True)),
    ):
        compiled = ad.compile(call)
        for _ in range(40):
            a = 1.0 * random.integers(-5, 6, (n, n - 1)) @ random.integers(-5, 6, (n - 1, n))
            assert (outcome(compiled, a) is linalg.LinAlgError) == (factorised(a)[-1] > 0)


def test_qr_of_dependent_columns_has_a_derivative_only_before_them():
    a = np.random.default_rng(0).normal(size=(5, 3))
    a[:, 1] = a[:, 0] / 3

    def first(a):
        return linalg.qr(a).Q[0, 0]

    assert_allclose(ad.grad(first)(a), slopes(first, a), atol=1e-9)
    with pytest.raises(linalg.LinAlgError, match=r"depends on the earlier|Singular"):
        ad.grad(lambda a: np.sum(linalg.qr(a).R ** 2))(a)
