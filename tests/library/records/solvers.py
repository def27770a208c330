"""Root finders, minimisers, integrators and matrix equations.

Each is asked for all its digits, so that differences of its results mean something.
"""

import math

import numpy as np
import scipy

TIGHT = {"rtol": 1e-10, "atol": 1e-12}
EXACT = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}


def _kepler(x, e, mean=1.1):
    return x - e * math.sin(x) - mean


def _coupled(x, triple):
    return x**3 + 2 * x + x[::-1] / 2 - triple


def _coupled_slopes(x, triple):
    return np.diag(3 * x**2 + 2) + np.eye(3)[::-1] / 2


def _bowl(x, triple):
    return np.sum(x**4 / 4 + x**2 + x * x[::-1] / 4 - triple * x)


def _valley(x, s):
    return np.exp(s * x) + x**2


def _pendulum(t, y, s):
    return [y[1], -s * np.sin(y[0]) - t * y[1]]


def _definite(square):
    return square @ square.T / 4 + np.eye(4)


def _unsigned(found):
    """For some of LAPACK's drivers, rounding decides the signs of eigenvectors."""
    return (found[0], found[1] ** 2) if isinstance(found, tuple) else found


def _in_a_plane(f, triple, s):
    plane = f([1.0, s, 2.0], 1, 1)
    return scipy.optimize.minimize(
        lambda x: np.sum((x - triple) ** 2) / 2,
        np.zeros(3),
        jac=lambda x: x - triple,
        constraints=plane,
        tol=1e-15,
    ).x


def _falling(f, s, scalar):
    def landing(t, y):
        return y[0]

    landing.terminal = True
    path = f(lambda t, y: [y[1], scalar - s * y[1]], (0, 9), [s, 1], events=landing, **TIGHT)
    return path.t_events[0], path.y[:, -1], path.status


_ROOTS = {
    "nnls": lambda f, tall, row: (f(tall, row), f(tall, -row), f(tall * [1, -1], row)),
    "brentq brenth bisect ridder toms748": lambda f, s: (
        f(_kepler, 0, 3, (s,), xtol=1e-15),
        f(lambda x: np.tanh(1e3 * (x - s)), -1, 2, xtol=1e-15),
        f(lambda x: 1e-30 * (x**3 - s), 0, 1, xtol=1e-15),
    ),
    "newton": [
        lambda f, s: f(_kepler, 1, args=(s,), tol=1e-14),
        lambda f, positive: f(lambda x: x**3 - positive, np.ones(5), lambda x: 3 * x**2),
    ],
    "root_scalar": lambda f, s: (
        f(_kepler, s, bracket=(0, 3), xtol=1e-15).root,
        f(lambda x: (x**3 - s, 3 * x**2), x0=1.0, fprime=True).root,
    ),
    "fixed_point": lambda f, triple: f(
        lambda x: np.cos(x[::-1] + triple) / 2, np.zeros(3), xtol=1e-15, method="iteration"
    ),
    "fsolve": lambda f, triple: f(_coupled, [0, 0, 0], triple, _coupled_slopes, xtol=1e-13),
    "root": lambda f, triple: (
        f(_coupled, np.zeros(3), triple, tol=1e-13).x,
        f(_coupled, np.zeros(3), triple, "lm", _coupled_slopes, 1e-14).x,
    ),
    "minimize": lambda f, triple: (
        f(_bowl, np.zeros(3), triple, "trust-exact", _coupled, _coupled_slopes, tol=1e-13).fun
    ),
    "LinearConstraint": _in_a_plane,
    "minimize_scalar": lambda f, s: f(_valley, args=s).fun,
    "fminbound": lambda f, s: f(_valley, -1, 1, (s,), full_output=True)[1:],
    # These give only where the minimum is, to half the digits. Its height has them all.
    "brent golden": lambda f, s: _valley(f(_valley, (s,)), s),
    "fmin fmin_powell": lambda f, triple: _bowl(
        f(_bowl, np.zeros(3), args=(triple,), xtol=1e-9, ftol=1e-15, disp=False), triple
    ),
    "fmin_bfgs fmin_cg": lambda f, triple: _bowl(
        f(_bowl, np.zeros(3), fprime=_coupled, args=(triple,), gtol=1e-8, disp=False), triple
    ),
    "least_squares": lambda f, triple: f(_coupled, np.zeros(3), args=(triple,), **EXACT).x,
    "leastsq": lambda f, triple: f(_coupled, np.zeros(3), triple, xtol=1e-14)[0],
    "curve_fit": lambda f, rising, s, scalar: f(
        lambda t, a, b: a * np.exp(b * t), rising, scalar * np.exp(s * rising), (-1, 0), **EXACT
    )[0],
}
_INTEGRALS = {
    "quad": [
        lambda f, s, scalar: f(lambda x: np.cos(s * x**2), s, scalar)[0],
        lambda f, s: (
            f(lambda x: x**3 / np.expm1(s * x), 0, np.inf, epsabs=0, epsrel=1e-13)[0] / 999
        ),
    ],
    "dblquad": lambda f, s: f(lambda y, x: np.exp(s * x * y), 0, s, 0, np.cos)[0],
    "solve_ivp": [
        lambda f, s, row: f(_pendulum, (0, 3 * s), row[:2], "DOP853", args=(s,), **TIGHT).y[:, -1],
        lambda f, s: f(lambda t, y: -1e4 * s * (y - t**2), (0, 1), [s], "Radau", [0.5], **TIGHT).y,
        _falling,
    ],
    "odeint": lambda f, s, row: f(_pendulum, row[:2], [0, s, 1], (s,), tfirst=True, **TIGHT),
}
_MATRICES = {
    "solve_banded": [
        lambda f, m, row, square, tall: (f((1, 1), m, row), f((2, 1), square, tall)),
        lambda f, m, n, row: f((0, 2), m + 1j * n, row).imag,
    ],
    "solveh_banded": lambda f, m, row, tall: (
        f(m + np.array([[0], [0], [9]]), row),
        f(m[:2] + np.array([[9], [0]]), tall, lower=True),
    ),
    "solve_toeplitz": lambda f, v, w, positive: (f((v + 3, w), positive), f(v, w)),
    "solve_sylvester": [
        lambda f, square, definite, tall: f(square, definite[:2, :2], tall),
        lambda f, square, definite: f(square * 1j, definite, square + 1j).imag,
    ],
    "solve_continuous_lyapunov solve_discrete_lyapunov": [
        lambda f, definite, square: f(-definite / 5, square),
        lambda f, definite, square: f((0.1j * square - definite) / 5, square + 1j).imag,
    ],
    "solve_continuous_are solve_discrete_are": lambda f, square, tall, s: f(
        square / 4, tall, _definite(square), np.diag([s, 1]), s=tall / 9
    ),
    "sqrtm": [lambda f, definite: f(definite), lambda f, square: f(square * (1 + 2j)).imag],
    "lu": lambda f, square: (f(square), f(square, True), f(square, p_indices=True)),
    "lu_factor": lambda f, square: f(square),
    "lu_solve": lambda f, square, definite, row, tall: (
        f(scipy.linalg.lu_factor(square), row),
        f((definite, np.array([2, 1, 3, 3])), tall, 1),
    ),
    "eigh eigvalsh": lambda f, square, definite: (
        f(square, definite),
        _unsigned(f(square, lower=False, subset_by_index=(1, 2))),
    ),
    "eigh_tridiagonal eigvalsh_tridiagonal": lambda f, v, row: (
        _unsigned(f(v, row)),
        f(v, row, select="i", select_range=(0, 1)),
    ),
}
TABLE = {
    " ".join(f"scipy.{module}.{name}" for name in names.split()): calls
    for module, table in (("optimize", _ROOTS), ("integrate", _INTEGRALS), ("linalg", _MATRICES))
    for names, calls in table.items()
}
