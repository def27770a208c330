"""Branches, loops, tapes, recursion and errors."""

import inspect
import sys

import numpy as np
import pytest
from scipy import linalg, special

import ad_compiler as ad
from ad_compiler import Parameter, Tensor

generator = np.random.default_rng(1)


def assert_same_gradient(function, *arguments, positions=(0,), calls=1):
    value, gradients = ad.value_and_grad(ad.compile(function, backend="python"), positions)(
        *arguments
    )
    for _ in range(calls):
        got_value, got = ad.value_and_grad(function, positions)(*arguments)
        assert got_value == pytest.approx(value, rel=1e-12)
        for a, b in zip(
            *((x if len(positions) > 1 else [x]) for x in (got, gradients)), strict=True
        ):
            np.testing.assert_allclose(a, b, 1e-11, 1e-13)


def heat(u0, kappa, beta, target, steps):
    u = u0.copy()
    for _ in range(steps):
        mid = u[1:-1, 1:-1]
        lap = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * mid
        u[1:-1, 1:-1] += kappa * (1 + beta * mid**2) * lap
    return np.mean((u - target) ** 2)


def test_gradient_of_heat():
    u0, target = generator.uniform(size=(2, 7, 6))
    kappa = generator.uniform(0.05, 0.15, (5, 4))
    assert_same_gradient(heat, u0, kappa, 0.5, target, 3, positions=(0, 1, 2), calls=3)


def smoothed(x):
    y = x.copy()
    for i in range(1, len(y)):
        y[i] = np.tanh(y[i - 1] * y[i]) if y[i] > 0 else y[i] - y[i - 1]
    return np.sum(y * y)


def test_a_sequential_loop_and_its_adjoint_are_not_a_launch_for_each_element(traffic):
    assert_same_gradient(smoothed, generator.normal(size=300))
    assert len(traffic["launch"]) < 12


def test_a_loop_that_data_ends_copies_back_only_its_condition(traffic):
    def halved(x):
        while np.sum(x * x) > 1:
            x = np.sin(x) * 0.5 if x[0] > 0 else x * -0.7
        return np.sum(x)

    assert_same_gradient(halved, generator.normal(size=80))
    assert [target.size for target, _ in traffic["download"] if target.size > 1] == [80]


def test_a_scalar_while_loop_is_one_kernel(traffic):
    @ad.compile
    def collatz(n):
        steps = 0
        while n != 1:
            n, steps = (3 * n + 1 if n % 2 else n // 2), steps + 1
        return steps

    assert collatz(27) == 111
    assert len(traffic["launch"]) == 1


def test_nested_tapes_and_second_derivatives():
    def sweeps(u):
        u = u.copy()
        for i in range(1, u.shape[0]):
            for j in range(1, u.shape[1]):
                u[i, j] = np.sin(u[i - 1, j] * u[i, j - 1])
        return np.sum(u)

    assert_same_gradient(lambda u: np.sum(ad.grad(sweeps)(u) ** 2), generator.normal(size=(3, 4)))


def test_lists_of_known_and_of_unknown_length():
    def collected(x):
        positive = [np.sin(value) for value in x if value > 0]
        return np.sum(np.array(positive) ** 2) * np.sum(np.array([np.cos(v) for v in x]) * x)

    assert_same_gradient(collected, generator.normal(size=12), calls=2)


def test_a_loop_whose_products_are_merged():
    def recurrence(w, x):
        h = np.zeros(8)
        for row in x:
            h = np.tanh(h + row @ w)
        return np.sum(h * h)

    assert_same_gradient(recurrence, generator.normal(size=(128, 8)) / 9, np.eye(5, 128), calls=2)


def power(x, n):
    return x if n == 1 else np.sin(x) * power(x, n - 1)


def test_recursion():
    assert_same_gradient(lambda x, n: np.sum(power(x, n)), generator.normal(size=70), 3)


def test_endless_recursion_stops_at_pythons_limit():
    compiled, limit = ad.compile(power), sys.getrecursionlimit()
    assert compiled(1.5, 1) == 1.5
    sys.setrecursionlimit(len(inspect.stack(0)) + 60)
    try:
        with pytest.raises(RecursionError):
            compiled(1.5, -1)
    finally:
        sys.setrecursionlimit(limit)


def test_a_size_that_data_decides():
    assert_same_gradient(lambda x: np.sum(np.cumsum(x[x > 0]) ** 2), generator.normal(size=20))


def test_a_pullback_keeps_its_own_residuals():
    def function(x):
        return np.tanh(x) * x.sum()

    x, cotangent = generator.normal(size=(2, 70))
    _, pullback = ad.vjp(function, x)
    ad.vjp(function, 2 * x)
    (expected,) = ad.vjp(ad.compile(function, backend="python"), x)[1](cotangent)
    for _ in range(2):
        np.testing.assert_allclose(pullback(cotangent)[0], expected, 1e-11)


def test_printing(capsys):
    @ad.compile
    def report(x, n):
        print("total", x.sum(), n, x * 2)

    for _ in range(3):
        report(np.arange(3.0), 4)
    assert capsys.readouterr().out == "total 3.0 4 [0. 2. 4.]\n" * 3


def test_a_bad_index_raises_and_leaves_the_device_usable():
    pick = ad.compile(lambda x, places: x[places])
    x = np.arange(5.0)
    for _ in range(3):
        with pytest.raises(IndexError, match=r"index 7 is out of bounds[\s\S]*x\[places\]"):
            pick(x, np.array([1, 7]))
        assert pick(x, np.array([1, -1])).tolist() == [1, 4]


def test_a_call_that_has_only_ever_failed_raises_at_once():
    @ad.compile
    def clear(x, places):
        x[places] = 0

    x = ad.compile(lambda x: x + 1)(Tensor(np.ones(3)))
    for _ in range(3):
        with pytest.raises(IndexError, match="index 7"):
            clear(x, Tensor([1, 7]))


def test_nothing_is_written_after_a_failure_that_the_host_has_yet_to_see():
    total, table = Parameter(np.zeros(2)), Parameter(np.arange(5.0))

    @ad.compile
    def add(places):
        total[:] += table[places]
        return total.sum()

    good, bad = Tensor([1, 2]), Tensor([1, 9])
    assert [add(good).item() for _ in range(3)] == [3, 6, 9]
    result = add(bad)
    for _ in range(2):
        with pytest.raises(IndexError, match="index 9"):
            result.asnumpy()
    assert total.tolist() == [3, 6]
    with pytest.raises(IndexError, match="index 9"):
        add(bad), add(good), add(good).item()
    assert total.tolist() == [3, 6]


def test_running_out_of_memory_is_an_exception():
    @ad.compile
    def ramp(n):
        return np.cumsum(np.ones((n, n)), 0)[-1, -1]

    with pytest.raises(MemoryError, match="GPU"):
        ramp(10**6)
    assert ramp(3) == 3


def test_what_has_no_kernel_is_refused():
    with pytest.raises(ad.CompileError, match=r"`ndtri` has no CUDA kernel[\s\S]*special.ndtri"):
        ad.compile(lambda p: special.ndtri(p))(np.full(20, 0.3))
    with pytest.raises(ad.CompileError, match=r"`scipy.special.j0` has no CUDA kernel"):
        ad.compile(lambda x: special.j0(x))(np.full(20, 0.3))


def test_a_gaussian_process_likelihood():
    def likelihood(scales, x, y):
        kernel = scales[0] * np.exp(-((x[:, None] - x) ** 2) / scales[1]) + 0.1 * np.eye(len(x))
        factor = np.linalg.cholesky(kernel)
        whitened = linalg.solve_triangular(factor, y, lower=True)
        return whitened @ whitened / 2 + np.sum(np.log(np.diag(factor)))

    x, y = generator.normal(size=(2, 9))
    assert_same_gradient(likelihood, np.array([1.5, 0.7]), x, y, calls=3)
    with pytest.raises(np.linalg.LinAlgError, match=r"positive definite[\s\S]*cholesky\(kernel"):
        ad.compile(likelihood)(np.array([-1.5, 0.7]), x, y)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.sum(np.linalg.solve(a, a[0] ** 2)) + np.linalg.slogdet(a)[1],
        lambda a: np.sum(np.linalg.eigh(a + a.T)[1][0] ** 2 * np.arange(9)),
        lambda a: np.linalg.svd(a, compute_uv=False)[0] + np.sum(np.linalg.qr(a)[1] ** 3),
    ],
)
def test_factorisations(function):
    assert_same_gradient(function, np.random.default_rng(2).normal(size=(9, 9)))
