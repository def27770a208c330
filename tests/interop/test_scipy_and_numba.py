"""SciPy's optimisers, NumPy's protocols and numba, each against the real library."""

import inspect
import typing

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize

import ad_compiler as ad


@pytest.fixture
def python_backend(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")


def rosenbrock(x: np.ndarray, steepness: float = 100.0) -> float:
    """A narrow curved valley."""
    total = 0.0
    for i in range(len(x) - 1):
        total += steepness * (x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2
    return total


START = np.array([1.3, 0.7, 0.8, 1.9, 1.2])


def test_minimize():
    objective, hessian = ad.value_and_grad(rosenbrock), ad.hessian(rosenbrock)
    assert_allclose(hessian(START), optimize.rosen_hess(START))
    found = optimize.minimize(objective, START, jac=True, hess=hessian, method="trust-exact")
    assert_allclose(found.x, 1, atol=1e-5)
    assert_allclose(optimize.minimize(objective, START, (5.0,), "L-BFGS-B", True).x, 1, atol=1e-4)


def test_least_squares_and_a_stiff_solver(python_backend):
    def residuals(p, t, y):
        return p[0] * np.exp(-p[1] * t) - y

    t = np.linspace(0, 2, 30)
    fit = optimize.least_squares(
        residuals, [1, 1], ad.jacfwd(residuals), args=(t, 3 * np.exp(-t / 2))
    )
    assert_allclose(fit.x, [3, 0.5])

    def decay(t, y):
        return -1000 * (y - np.cos(t))

    solved = integrate.solve_ivp(ad.compile(decay), (0, 1), [0.0], "Radau", jac=ad.jacrev(decay, 1))
    assert solved.njev and abs(solved.y[0, -1] - np.cos(1)) < 2e-3


@pytest.mark.parametrize("transform", [ad.compile, ad.grad, ad.hessian, ad.vmap])
def test_compiled_functions_keep_their_description(transform):
    compiled = transform(rosenbrock)
    assert (compiled.__name__, compiled.__doc__) == ("rosenbrock", rosenbrock.__doc__)
    assert inspect.signature(compiled) == inspect.signature(rosenbrock)
    assert typing.get_type_hints(compiled) == typing.get_type_hints(rosenbrock)


@pytest.mark.parametrize("convert", [np.asarray, np.from_dlpack])
def test_numpy_sees_a_tensor_without_a_copy(convert):
    tensor = ad.Tensor(np.zeros((2, 3), np.float32))[:, ::2]
    array = convert(tensor)
    tensor[1, 1] = 7
    assert array.dtype == np.float32 and array.tolist() == [[0, 0], [0, 7]]


@numba.njit
def spring(a, b):
    return (a - b) ** 2


@numba.njit(parallel=True)
def chain(x, stiffness=2.0):
    total = 0.0
    for i in numba.prange(1, len(x)):
        total += stiffness * spring(x[i], x[i - 1])
    return total


def test_a_jitted_function_is_differentiated(python_backend):
    x = np.array([0.0, 1.0, 3.0])
    value, gradient = ad.value_and_grad(chain)(x)
    assert value == 10 and gradient.tolist() == [-4, -4, 8]
    assert ad.grad(lambda x: chain(x, stiffness=x[1]))(x).tolist() == [-2, 3, 4]


def test_jitted_code_calls_a_gradient():
    objective = ad.as_numba(ad.value_and_grad(rosenbrock), START)

    @numba.njit
    def descend(x):
        for _ in range(50):
            value, gradient = objective(x[::-1])
            x = x - 1e-4 * gradient[::-1]
        return value, x

    x = START
    for _ in range(50):
        value, x = optimize.rosen(x[::-1]), x - 1e-4 * optimize.rosen_der(x[::-1])[::-1]
    assert_allclose(np.hstack(descend(START)), [value, *x])
    with pytest.raises(numba.TypingError, match=r"but is called with \(float32\[:\]\)"):
        objective(START.astype(np.float32))


def test_as_numba_passes_on_writes_and_errors(python_backend):
    def bump(x, i):
        x[i] += 1
        return x

    x = np.zeros(4)
    jitted = ad.as_numba(bump, x, 0)
    assert jitted(x[::2], 1).tolist() == [0, 1] and x.tolist() == [0, 0, 1, 0]
    with pytest.raises(IndexError, match=r"x\[i\] \+= 1"):
        jitted(x[::2], 9)
    with pytest.raises(TypeError, match="the result holds a dict"):
        ad.as_numba(lambda x: {"x": x}, x)


@pytest.mark.parametrize(
    "changed",
    [(np.ones(2), 1), (np.ones((2, 2), int), 1), (np.ones(2, int), 1.5), (np.ones(2, int),)],
)
def test_as_numba_notices_a_result_of_another_type(python_backend, changed):
    factors = np.ones(2, int), 1
    jitted = ad.as_numba(lambda n: tuple([n * factor for factor in factors]), 1)
    array, number = jitted(3)
    assert (array.tolist(), number) == ([3, 3], 3)
    factors = changed
    with pytest.raises(TypeError, match="call as_numba again"):
        jitted(3)


GAIN = 2.0


def test_what_numba_has_frozen_or_narrows_is_refused(monkeypatch):
    scaled = numba.njit(lambda x: x * GAIN)
    slope = ad.grad(ad.compile(lambda x: scaled(x), backend="python"))
    assert slope(1.0) == scaled(1.0) == slope(1.0) == 2
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    with pytest.raises(ad.CompileError, match="`GAIN` has changed since numba compiled"):
        slope(1.0)
    scaled.recompile()
    assert slope(1.0) == scaled(1.0) == 3
    whole, same = (numba.njit(f"{result}(f8)")(lambda x: x * 1.5) for result in ("i8", "f8"))
    assert ad.compile(lambda x: same(x), backend="python")(1.0) == 1.5
    with pytest.raises(ad.CompileError, match="narrower type"):
        ad.compile(lambda x: whole(x), backend="python")(1.0)
