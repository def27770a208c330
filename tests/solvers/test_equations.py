"""Roots and minima: SciPy's values and failures, and derivatives that are known in closed form."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import interpolate, linalg, optimize

import ad_compiler as ad

DESIGN = np.random.default_rng(0).standard_normal((6, 2))
DATA = np.random.default_rng(1).standard_normal(6)


@pytest.mark.parametrize("name", ["brentq", "brenth", "bisect", "ridder"])
def test_a_bracketed_search_takes_scipys_steps_to_one_of_many_roots(name):
    search = getattr(optimize, name)

    def found(rate, xtol):
        x, report = search(lambda x: math.sin(rate * x) + x / 9, -4, 13, (), xtol, full_output=True)
        return x, report.iterations, report.function_calls, report.flag

    compiled = ad.compile(found)
    for rate in np.linspace(1, 20, 60):
        if math.sin(-4 * rate) < 4 / 9:
            for xtol in (1e-2, 1e-10):
                (x, *counts), (expected, *theirs) = compiled(rate, xtol), found(rate, xtol)
                assert (x, counts) == (pytest.approx(expected, abs=1e-13), theirs)


def cube_root(a):
    return optimize.brentq(lambda x: x**3 - a, 0, 5)


def test_three_orders_in_both_modes():
    assert ad.jacfwd(cube_root)(8.0) == pytest.approx(1 / 12)
    assert ad.grad(ad.jacfwd(ad.grad(cube_root)))(8.0) == pytest.approx(10 / 27 * 8 ** (-8 / 3))


def test_the_adjoint_has_no_iteration():
    adjoint = ad.source(ad.grad(cube_root), 8.0).adjoint
    assert "for " not in adjoint
    assert "while " not in adjoint


def test_a_bad_bracket_raises_and_can_be_caught():
    def guarded(a):
        try:
            return cube_root(a)
        except ValueError:
            return a

    with pytest.raises(ValueError, match="different signs"):
        ad.grad(cube_root)(-1.0)
    assert ad.grad(guarded)(-1.0) == 1


def test_a_search_that_does_not_end_raises():
    with pytest.raises(RuntimeError, match="Failed to converge after 3 iterations"):
        ad.grad(lambda a: optimize.bisect(lambda x: x - a, 0, 1, maxiter=3))(0.3)
    with pytest.raises(RuntimeError, match="Failed to converge"):
        ad.grad(lambda a: optimize.newton(lambda x: x * x + a, 0.7, lambda x: 2 * x))(0.3)


NO_SOLUTION = {
    "cut short": lambda a: optimize.bisect(lambda x: x**3 - a, 0, 1, maxiter=3, disp=False),
    "jump": lambda a: optimize.brentq(lambda x: x + (1 if x > a else -1), -2, 2),
    "no root": lambda a: optimize.root(lambda x: x * x + a, [1.0]).x[0],
    "singular": lambda a: optimize.root(lambda x: [x.sum() - a] * 2, [1.0, 0.0], method="lm").x[0],
    "kink": lambda a: optimize.minimize_scalar(lambda x: abs(x - a) + x * x / 9).x,
}


@pytest.mark.parametrize("name", NO_SOLUTION)
def test_what_solves_no_regular_equation_has_scipys_value_and_no_gradient(name):
    value, gradient = ad.value_and_grad(NO_SOLUTION[name])(0.3)
    assert value == pytest.approx(NO_SOLUTION[name](0.3))
    assert np.isnan(gradient)


def test_a_failure_that_the_program_discards_spoils_nothing():
    def loss(a):
        found = optimize.root(lambda x: x * x + a, [1.0])
        return found.x[0] if found.success else 3 * a

    assert ad.grad(loss)(0.3) == 3
    assert ad.grad(loss)(-4.0) == pytest.approx(-0.25)


def test_the_root_of_a_spline_that_is_built_from_differentiated_data():
    def crossing(heights):
        spline = interpolate.CubicSpline([0, 1, 2], heights)
        return optimize.brentq(lambda x: spline(x) - spline(0.0) - 0.5, 0, 2)

    assert_allclose(ad.grad(crossing)(np.arange(3.0)), [0.625, -0.75, 0.125])


def test_scipys_warning_comes_through():
    with pytest.warns(RuntimeWarning, match="not making good progress"):
        ad.compile(lambda a: optimize.fsolve(lambda x: x * x + a, 1.0))(0.3)


def test_native_code_calls_scipy_in_a_loop_with_sizes_that_change(native):
    def settled(x):
        for _ in range(3):
            x = optimize.fsolve(lambda z, old=x: z**3 - old, np.ones(len(x)), xtol=1e-12)
        return x.sum()

    gradient = ad.grad(settled)
    for x in (np.linspace(1, 2, 20), np.linspace(1, 3, 23)):
        assert_allclose(gradient(x), x ** (1 / 27 - 1) / 27)


def test_differences_get_plain_pythons_last_bit(native):
    def lowest(a):
        return optimize.minimize(lambda x: np.sum(np.exp(a * x) + (x - 1) ** 2), [0, 0]).x

    a = np.array([1.1, 0.6])
    assert np.array_equal(ad.compile(lowest)(a), lowest(a))


class Target:
    centre = 0.0


def test_a_callback_sees_what_compiled_code_has_changed():
    holder = [Target()]

    def cost(x):
        return (x[0] - holder[0].centre) ** 2

    def lowest(a):
        holder[0].centre = 2 * a
        return optimize.minimize(cost, [0.0]).x[0]

    assert ad.value_and_grad(lowest)(1.5) == pytest.approx((3, 2))


@pytest.mark.parametrize("method", ["L-BFGS-B", "SLSQP", "trust-constr"])
def test_a_bound_holds_only_where_it_pushes(method):
    def nearest(a, low):
        bounds = [(low, None), (low, 9)]
        return optimize.minimize(
            lambda x: np.sum((x - a) ** 2), [2, 2], method=method, bounds=bounds
        ).x

    by_target, by_bound = ad.jacrev(nearest, (0, 1))(np.array([0.0, 3.0]), 1.0)
    assert_allclose(by_target, [[0, 0], [0, 1]], atol=1e-9)
    assert_allclose(by_bound, [1, 0], atol=1e-9)


def test_searches_that_only_compare_values():
    def lowest(a):
        def cost(x):
            return np.sum(np.cosh(x - a**2))

        return optimize.golden(cost) + optimize.fmin(cost, [0], disp=False)[0]

    assert ad.grad(lowest)(1.5) == pytest.approx(6)


def test_the_projection_onto_a_ball():
    def projected(a):
        ball = {"type": "ineq", "fun": lambda x: 1 - x @ x}
        return optimize.minimize(
            lambda x: np.sum((x - a) ** 2), [0, 0], constraints=ball, tol=1e-12
        ).x

    jacobian, outside = ad.jacrev(projected), np.array([3.0, 4.0])
    assert_allclose(jacobian(outside), (np.eye(2) - np.outer(outside, outside) / 25) / 5, 1e-5)
    assert_allclose(jacobian(outside / 9), np.eye(2), atol=1e-9)


def test_a_fit_with_a_residual_and_its_covariance():
    def fitted(design, data):
        x, cov = optimize.curve_fit(lambda t, a, b: t @ np.array([a, b]), design, data)
        return x[0] + cov[0, 1]

    def exact(design, data):
        inverse = np.linalg.inv(design.T @ design)
        x = inverse @ design.T @ data
        return x[0] + inverse[0, 1] * np.sum((design @ x - data) ** 2) / 4

    gradients = (ad.grad(f, (0, 1))(DESIGN, DATA) for f in (fitted, exact))
    for got, expected in zip(*gradients, strict=True):
        assert_allclose(got, expected, atol=1e-7)


def test_a_field_is_faithful_or_refused():
    def found(a):
        return optimize.minimize(lambda x: np.cosh(x[0] - a), [0.0])

    assert ad.compile(lambda a: found(a).nfev)(1.0) == found(1.0).nfev
    returned = ad.compile(found)(1.0)
    assert (returned.nit, returned["x"]) == (found(1.0).nit, found(1.0).x)
    assert "success=True" in repr(returned)
    with pytest.raises(ad.CompileError, match="as a whole"):
        ad.compile(lambda a: print(found(a)))(1.0)
    with pytest.raises(ad.CompileError, match="`message` of `minimize`'s result"):
        ad.compile(lambda a: len(found(a).message))(1.0)
    with pytest.raises(ad.CompileError, match="a gradient reaches a solver's `hess_inv`"):
        ad.grad(lambda a: found(a).hess_inv.sum())(1.0)


def test_what_a_callback_leaves_behind_is_refused():
    def last_tried(a):
        tried = np.zeros(1)

        def residual(x):
            tried[0] = x
            return x - a

        optimize.bisect(residual, 0, 1)
        return tried[0]

    assert ad.compile(last_tried)(0.3) == last_tried(0.3)
    with pytest.raises(ad.CompileError, match="changes something outside itself"):
        ad.grad(last_tried)(0.3)


def test_a_callback_prints_as_often_as_in_plain_python(capsys):
    def noisy(a):
        return optimize.brentq(lambda x: print("tried") or x**3 - a, 0, 5)

    noisy(2.0)
    expected = capsys.readouterr().out
    ad.grad(noisy)(2.0)
    assert capsys.readouterr().out == expected


@ad.implicit(lambda y, a, rounds: (y["root"] ** 2 - a, y["total"] - y["root"].sum()))
def halving(a, rounds):
    low, high = np.zeros_like(a), a + 1
    for _ in range(rounds):
        middle = (low + high) / 2
        low, high = np.where(middle**2 < a, middle, low), np.where(middle**2 < a, high, middle)
    return {"root": low, "total": low.sum()}


def test_a_solver_of_ones_own():
    a = np.array([2.0, 9.0])
    assert_allclose(
        ad.hessian(lambda a: halving(a, rounds=60)["total"])(a), np.diag(-(a**-1.5) / 4)
    )
    assert np.isnan(ad.grad(lambda a: halving(a, 2)["total"])(a)).all()


def test_an_external_solver():
    solve = ad.implicit(lambda y, a: y * y - a)(ad.external(math.sqrt, like=lambda a: 0.0))
    assert ad.grad(lambda a: solve(a))(4.0) == pytest.approx(0.25)


def test_a_singular_band_raises_and_an_ill_conditioned_one_is_accurate(native):
    def solved(ab, b):
        return linalg.solve_banded((1, 1), ab, b).sum()

    n, gradient = 2000, ad.grad(solved, 1)
    position = np.arange(1, n + 1)
    second_difference = np.repeat([[-1.0], [2.0], [-1.0]], n, 1)
    assert_allclose(gradient(second_difference, np.ones(n)), position * position[::-1] / 2, 1e-9)
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        gradient(0 * second_difference, np.ones(n))


def test_a_square_root_at_repeated_and_at_negative_eigenvalues():
    gradient = ad.grad(lambda a: linalg.sqrtm(a).sum())
    assert_allclose(gradient(4 * np.eye(3)), np.full((3, 3), 0.25))
    with pytest.raises(ad.CompileError, match="complex"):
        gradient(-np.eye(3))


def _clamping(z, a):
    a[a == 1.0] = 0.5
    return z**3 + z - a


@pytest.mark.parametrize("solve", [optimize.fsolve, lambda *given: optimize.root(*given).x])
def test_a_callback_may_clamp_an_array_that_it_is_given(solve):
    def f(x):
        a = x.copy()
        return np.sum(solve(_clamping, np.ones(2), (a,))) + a @ a

    x = np.array([2.0, 1.0])
    value, gradient = ad.value_and_grad(ad.compile(f, backend="python"))(x)
    assert value == pytest.approx(f(x))
    np.testing.assert_allclose(gradient, [1 / 4 + 4, 0.0], atol=1e-8)  # the first root is 1


def test_a_callback_whose_write_never_settles_is_refused():
    def toggling(z, a):
        a[:] = np.where(a == 1.0, 2.0, 1.0)
        return z - a

    def keeping(z, a):
        a[:] = z
        return z - 1

    for callback in toggling, keeping:
        with pytest.raises(ad.CompileError, match="a solver's callback changes"):
            ad.compile(optimize.fsolve, backend="python")(callback, np.ones(2), (np.ones(2),))
