"""Integrals and initial value problems, against SciPy's values and closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import odeint, quad, solve_ivp

import ad_compiler as ad

TIMES = np.linspace(0, 6, 7)


def van_der_pol(t, y, mu):
    return [y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]]


@pytest.mark.parametrize("method", ["RK23", "RK45", "DOP853", "Radau", "LSODA"])
def test_at_the_default_tolerances_the_steps_are_scipys(method):
    def path(mu):
        found = solve_ivp(van_der_pol, (0, 6), [2, 0.1], method, args=(mu,), dense_output=True)
        return found.t, found.y, found.sol(TIMES), found.status

    for got, expected in zip(ad.compile(path)(3.0), path(3.0), strict=True):
        assert_allclose(got, expected, 1e-6, 1e-6, strict=True)


def test_a_system_at_rest_has_derivatives_that_its_own_steps_would_miss():
    def swing(push):
        def forced(t, y):
            return [y[1], -25 * y[0] + push[int(t > 2)]]

        return solve_ivp(forced, (0, 5), [0, 0], rtol=1e-7, atol=1e-12).y[0, -1]

    expected = np.array([np.cos(15) - np.cos(25), 1 - np.cos(15)]) / 25
    assert_allclose(ad.grad(swing)(np.zeros(2)), expected, 1e-4)


def test_a_solution_that_blows_up_reports_it_and_has_no_gradient():
    def early(a):
        found = solve_ivp(lambda t, y: a * y**2, (0, 2), [1.0], t_eval=[0.5, 1.5])
        return found.y.sum(), (found.success, found.y.shape)

    (value, report), gradient = ad.value_and_grad(early, has_aux=True)(1.0)
    assert (value, report) == (pytest.approx(early(1.0)[0]), (False, (1, 1)))
    assert np.isnan(gradient)


def test_bad_times_and_unknown_fields():
    def decay(end):
        return solve_ivp(lambda t, y: -y, (0, end), [1.0], t_eval=TIMES)

    with pytest.raises(ValueError, match="not within `t_span`"):
        ad.compile(lambda end: decay(end).y)(5.0)
    with pytest.raises(ad.CompileError, match="`nfev` of `solve_ivp`'s result"):
        ad.compile(lambda end: decay(end).nfev)(6.0)


def test_a_jump_may_move_only_with_a_breakpoint():
    def area(edge, has_points):
        return quad(lambda x: (x > edge) * x, 0, 1, points=[edge] if has_points else None)[0]

    assert ad.grad(area)(0.5, True) == pytest.approx(-0.5)
    with pytest.raises(ad.CompileError, match="moves a jump"):
        ad.grad(area)(0.5, False)


def test_odeint_tells_of_success_by_its_message():
    def decayed(rate):
        y, report = odeint(lambda y, t: -rate * y, [1.0], [0.0, 1.0], full_output=True)
        if report["message"] != "Integration successful.":
            raise RuntimeError
        return y[-1, 0]

    assert ad.grad(decayed)(1.0) == pytest.approx(-np.exp(-1), rel=1e-5)
