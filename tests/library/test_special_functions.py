"""What differences cannot show of special functions: limits, far tails and refusals."""

import math

import numpy as np
import pytest
from library import checks
from library.records import THOROUGH
from scipy import integrate, special, stats

import ad_compiler as ad

# A function, a point, and its first two Taylor coefficients there beyond the value.
SERIES = {
    "j1": (lambda x: special.j1(x) + special.j0(x), 0.0, 1 / 2, -1 / 4),
    "i1e": (lambda x: (special.i1e(x) + special.i0e(x)) * np.exp(abs(x)), 0.0, 1 / 2, 1 / 4),
    "spherical_jn": (lambda x: np.sum(special.spherical_jn([0, 1, 2], x)), 0.0, 1 / 3, -1 / 10),
    "struve": (lambda x: np.sum(special.struve([0, 1], x)), 0.0, 2 / np.pi, 2 / (3 * np.pi)),
    "wofz": (lambda x: special.wofz(x + 0j).real, 0.0, 0, -1),
    "lambertw": (lambda x: special.lambertw(x).real, 0.0, 1, -1),
    "sici": (lambda x: special.sici(x)[0], 0.0, 1, 0),
    "ellipk": (special.ellipk, 0.0, np.pi / 8, 9 * np.pi / 128),
    "ellipeinc": (lambda m: special.ellipeinc(np.pi / 2, m), 0.0, -np.pi / 8, -3 * np.pi / 128),
    "gammainc": (lambda x: special.gammainc(1, x) + special.gammainc(2, x), 0.0, 1, 0),
    "betainc": (lambda x: special.betainc(3, 1, x), 1.0, 3, 3),
    "poisson": (lambda mean: stats.poisson.cdf(0, mean), 0.0, -1, 1 / 2),
    "rgamma": (special.rgamma, 0.0, 1, np.euler_gamma),
    "boxcox": (lambda power: special.boxcox(np.e, power), 0.0, 1 / 2, 1 / 6),
    "legendre": (lambda x: special.eval_legendre(3, x) + special.lpmv(2, 2, x), 1.0, 0, 4.5),
    "erfcx": (lambda x: special.erfcx(1e8 * x) * 1e8 * math.sqrt(math.pi), 1.0, -1, 1),
}


@pytest.mark.parametrize("name", SERIES)
def test_derivatives_where_the_usual_formulas_fail(name):
    function, point, slope, half_curvature = SERIES[name]

    def forward(x):
        return ad.jvp(function, (x,), (1.0,))[1]

    def derivatives(x):
        return *ad.jvp(ad.grad(function), (x,), (1.0,)), *ad.value_and_grad(forward)(x)

    got = ad.compile(derivatives)(np.float64(point))
    np.testing.assert_allclose(got, [slope, 2 * half_curvature] * 2, 1e-12, 1e-13)


def test_the_shape_of_gamma_in_both_tails():
    a, x = np.array([1e-6, 0.3, 4, 300, 300]), np.array([2, 200, 1e-20, 150, 310])

    def by_quadrature(a, x):
        def integrand(t):
            return (np.log(t) - special.digamma(a)) * stats.gamma.pdf(t, a)

        ends = (x, 0) if x < a else (x, x + 200)
        return integrate.quad(integrand, *ends, epsabs=0, epsrel=1e-12)[0]

    got = ad.grad(lambda a: np.sum(special.gammaincc(a, x)))(a)
    np.testing.assert_allclose(got, list(map(by_quadrature, a, x)), 1e-10)


def test_shapes_and_orders_that_have_closed_forms():
    x = np.array([1e-9, 0.3, 0.999])

    def slope(function, at):
        return ad.compile(lambda p: ad.jvp(function, (p,), (1.0,))[1])(at)

    got = slope(lambda a: special.betainc(a, 1, x), 2.5)
    np.testing.assert_allclose(got, x**2.5 * np.log(x), 1e-12)
    got = slope(lambda b: special.betaincc(1, b, x), 40.0)
    np.testing.assert_allclose(got, (1 - x) ** 40 * np.log1p(-x), 1e-12)
    got = slope(lambda v: special.kv(v, 300 * x), 1.0)
    np.testing.assert_allclose(got, special.k0(300 * x) / (300 * x), 1e-12)
    got = slope(lambda v: special.iv(v, x), 0.0)
    np.testing.assert_allclose(got, -special.k0(x), 1e-12)


def test_an_order_is_refused_only_if_a_gradient_reaches_it():
    def bessel(v, x):
        return special.jv(abs(v), x)

    assert ad.hessian(lambda x: bessel(np.float64(-1.5) * len(x), x[0]))(np.ones(1)).item() == (
        pytest.approx(special.jvp(1.5, 1.0, 2))
    )
    assert ad.grad(bessel, 1)(-1.5, 2.0) == pytest.approx(special.jvp(1.5, 2.0))
    with pytest.raises(ad.CompileError, match=r"jv` cannot be .* by its order[\s\S]*in bessel"):
        ad.grad(bessel)(1.5, 2.0)


def test_each_way_of_calling_a_kernel_from_native_code(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "numba")
    names = ("j1", "airy", "hyp2f1", "eval_jacobi", "spherical_jn", "zeta")
    checks.check_values([THOROUGH[f"scipy.special.{name}"] for name in names])
    x = np.linspace(-9, 9, 100_000)  # on several threads
    got = ad.grad(lambda x: np.sum(special.sici(x)[0] + special.spherical_jn(0, x)))(x)
    want = np.sin(x) / x - np.sign(x) * special.spherical_jn(1, abs(x))
    np.testing.assert_allclose(got, want, 1e-12, 1e-15)
