"""Stiff, singular and nested problems, mostly in native code."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize, special
from scipy.integrate import odeint, quad, solve_ivp

import ad_compiler as ad

pytestmark = pytest.mark.thorough

TIGHT = {"rtol": 1e-9, "atol": 1e-12}
TIMES = np.array([0.0, 1e-4, 0.3, 2.0])
STIFF = np.array([[-1e4, 2.0, 0.0], [1e4, -3.0, 1.0], [0.0, 1.0, -1.5]])
START = np.array([1.0, 0.0, 0.5])


def by_exponential(a, y0):
    return np.sum(np.stack([linalg.expm(a * t) @ y0 for t in TIMES]) ** 2)


@pytest.mark.parametrize("method", ["Radau", "BDF", "odeint"])
def test_a_stiff_linear_system(method, native):
    def loss(a, y0):
        if method == "odeint":
            return np.sum(odeint(lambda y, t: a @ y, y0, TIMES, **TIGHT) ** 2)
        return np.sum(solve_ivp(lambda t, y: a @ y, (0, 2), y0, method, TIMES, **TIGHT).y ** 2)

    gradients = (ad.grad(f, (0, 1))(STIFF, START) for f in (loss, by_exponential))
    for got, expected in zip(*gradients, strict=True):
        assert_allclose(got, expected, 1e-6)


def test_many_stiff_states(native):
    n = 24
    diffusion = (np.eye(n, k=1) + np.eye(n, k=-1) - 2 * np.eye(n)) * n**2

    def heat(y0):
        return solve_ivp(lambda t, y: diffusion @ y, (0, 0.1), y0, "Radau", **TIGHT).y[:, -1].sum()

    assert_allclose(ad.grad(heat)(np.zeros(n)), linalg.expm(diffusion / 10).sum(0), 1e-6)


def test_complex_states_backwards_from_a_differentiated_time(native):
    def phase(p):
        found = solve_ivp(lambda t, y: 1j * p[0] * y, (p[1], 0), [1 + 0j], **TIGHT)
        return found.y[0, -1].real

    p = np.array([2.0, 1.5])
    assert_allclose(ad.grad(phase)(p), -np.sin(3) * p[::-1], 1e-6)


def test_a_switch_may_not_move():
    def dosed(end):
        return solve_ivp(lambda t, y: (t < end) - y, (0, 2), [0.0]).y[0, -1]

    with pytest.raises(ad.CompileError, match="moves a jump"):
        ad.grad(dosed)(1.0)


@pytest.mark.parametrize("limits", [(0, 3), (5, -1), (1, np.inf), (-np.inf, np.inf)])
@pytest.mark.filterwarnings("ignore")
def test_the_integral_and_its_error_are_quadpacks(limits, native):
    def both(width, rate, a, b):
        return quad(lambda x: np.cos(rate * x) * np.exp(-x * x / 9) / (width + x * x), a, b)

    compiled, random = ad.compile(both), np.random.default_rng(0)
    for width, rate in zip(
        10 ** random.uniform(-4, 1, 300), random.exponential(4, 300), strict=True
    ):
        given = width, rate, *map(float, limits)
        (value, error), (expected, their_error) = compiled(*given), both(*given)
        assert value == pytest.approx(expected, rel=1e-12, abs=1e-13)
        assert error == pytest.approx(their_error, rel=1e-3, abs=1e-13)


def test_a_moving_kink_has_one_derivative_only():
    def payoff(strike):
        return quad(lambda x: np.maximum(x - strike, 0), 0, 1)[0]

    assert ad.grad(payoff)(0.3) == pytest.approx(-0.7)
    with pytest.raises(ad.CompileError, match="moves a jump"):
        ad.hessian(payoff)(0.3)


def test_a_pole_that_moves_with_its_limit(native):
    def arc(r):
        return quad(lambda x: np.cos(x) / np.sqrt(r * r - x * x), 0, r)[0]

    assert ad.grad(arc)(1.3) == pytest.approx(-np.pi / 2 * special.j1(1.3), 1e-7)


def test_an_integrand_that_is_zero_and_an_interval_that_is_empty():
    def area(height, end):
        return quad(lambda x: height * np.exp(-900 * x * x), 0, end)[0]

    gradient = ad.grad(area, (0, 1))
    assert gradient(0.0, 9.0) == pytest.approx((np.sqrt(np.pi) / 60, 0))
    assert gradient(2.0, 0.0) == (0, 2)


def test_a_divergent_integral_warns_and_has_no_gradient(native):
    with pytest.warns(UserWarning, match="subdivisions|divergent"):
        assert np.isnan(ad.grad(lambda a: quad(lambda x: a / x, 0, 1)[0])(1.0))


def test_shooting(native):
    def slope(w):
        def miss(v):
            swing = solve_ivp(lambda t, y: [y[1], -w * w * y[0]], (0, 1), [0, v[0]], **TIGHT)
            return swing.y[0, -1] - 1

        return optimize.fsolve(miss, 1.0)[0]

    assert ad.grad(slope)(1.0) == pytest.approx((np.sin(1) - np.cos(1)) / np.sin(1) ** 2, 1e-6)


def test_the_kinetics_example_recovers_its_rates(native):
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "fit_kinetics.py")
    assert_allclose(example["fit"](example["measurements"]()), example["RATES"], 0.1)
