"""Calls that stay calls mean what inlined ones do, and are differentiated and compiled once."""

import math

import numpy as np
import pytest
from codegen.networks import ResNet18, Transformer, batch, training_step

import ad_compiler as ad
from ad_compiler.ir.nodes import CALL
from ad_compiler.transforms.calls import policy
from ad_compiler.transforms.pipeline import Calls


def callees(compiled, args, calls):
    """The functions that a differentiated program reaches, by their names."""
    found, pending = {}, [compiled.job(args, {})[1].differentiated(calls).body]
    for body in pending:
        for function in (node.attrs["function"] for node in body.walk() if node.op is CALL):
            if function not in found.setdefault(function.name, set()):
                found[function.name].add(function)
                pending.append(function.body)
    return found


@pytest.fixture
def every_repeat_is_kept(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_VERIFY", "1")  # which also bypasses the cache of lowerings
    for name in ("SMALLEST_PROGRAM", "LEAST_SAVING", "LEAST_SAVING_BY_LOOPS", "SMALLEST_IN_A_LOOP"):
        monkeypatch.setattr(policy, name, 1)


@pytest.mark.parametrize("calls", [Calls.ALL, Calls.REPEATED])
def test_two_models_share_the_pairs_of_their_blocks(calls):
    one, other = (callees(training_step(Transformer(8, n)), batch(2, 5, 8), calls) for n in (6, 9))
    assert len(one["block_adjoint"]) <= 3  # for the first block, the last, and those between
    assert one["block_adjoint"] == other["block_adjoint"]


def test_more_blocks_need_hardly_more_kernels():
    few, many = (
        ad.source(training_step(Transformer(8, n)), *batch(2, 5, 8)).lowered for n in (4, 12)
    )
    assert many.count("def ") < 1.15 * few.count("def ")


def test_one_convolution_serves_all_sizes():
    found = callees(training_step(ResNet18(4)), batch(2, 3, 64, 64), Calls.ALL)
    assert len(found["convolution_adjoint"]) <= 6  # twenty layers, with four kinds of window


@pytest.mark.parametrize(
    ("make", "shape"), [(lambda: Transformer(64, 4), (3, 64)), (lambda: ResNet18(2), (3, 64, 64))]
)
def test_native_training_with_a_short_last_batch_follows_the_readable_source(make, shape):
    def losses(backend):
        ad.set_seed(0)
        step = training_step(make(), ad.nn.SGD, backend=backend)
        found = [step(*batch(size, *shape)).item() for size in (6, 6, 5, 1)]
        assert ad.cache_info(step).signatures == 1
        return found

    np.testing.assert_allclose(losses("numba"), losses("python"), rtol=2e-3)


def relax(u, rate, log):
    log[0] += np.sum(u * u) * rate
    u[1:-1] += rate * np.tanh(u[2:] - 2 * u[1:-1] + u[:-2])
    return np.sin(u[0] * rate) * np.cos(log[0])


def relaxed(u, rate):
    u, log = u.copy(), np.zeros(1)
    return relax(u, rate, log) * relax(u, 2 * rate, log) + relax(u, rate, log) + u @ u + log[0]


def root(x, shift):
    return np.sqrt(np.exp(x) * x + shift * np.sin(x) * x) * np.cos(x + shift)


def discards_one_call(x, shift):
    """The first call's NaN is discarded in the caller, which the callee's adjoint must know."""
    return np.sum(np.where(x > 0, root(x, shift), 0) + root(x * x, shift) + root(x**4, shift))


@pytest.mark.parametrize("backend", ["python", "numba"])
@pytest.mark.parametrize("function", [relaxed, discards_one_call])
def test_gradients_across_calls(function, backend, every_repeat_is_kept):
    x = np.linspace(-0.9, 1.3, 20)
    gradient = ad.grad(ad.compile(function, backend=backend), (0, 1))
    assert {"relax_adjoint", "root_adjoint"} & callees(gradient, (x, 0.1), Calls.REPEATED).keys()
    d_x, d_second = gradient(x, 0.1)
    direction, step = np.cos(np.arange(20.0)), 1e-6
    with np.errstate(invalid="ignore"):
        above, below = (function(x + h * direction, 0.1 + h) for h in (step, -step))
    assert d_x @ direction + d_second == pytest.approx((above - below) / (2 * step), rel=1e-6)


def entropy(p):
    return -p * math.log(p) - (1 - p) * math.log(1 - p) + math.sin(p) * math.cos(p) * p


def three_entropies(a, b, c):
    first = entropy(a)
    second = entropy(b)
    return first + second + entropy(c)


@pytest.mark.parametrize("backend", ["python", "numba"])
def test_an_error_names_the_call_that_failed(backend, every_repeat_is_kept):
    gradient = ad.grad(ad.compile(three_entropies, backend=backend), (0, 1, 2))
    assert "entropy_forward" in callees(gradient, (0.1, 0.2, 0.3), Calls.REPEATED)
    with pytest.raises(ValueError, match=r"in entropy\n.*\n.*second = entropy\(b\)"):
        gradient(0.1, 2.0, 0.3)


class Damped(ad.nn.Cell):
    def __init__(self, rate):
        super().__init__()
        self.rate, self.dense = rate, ad.nn.Dense(10, 10)

    def construct(self, x):
        return x + ad.ops.tanh(self.dense(x)) / (1 - self.rate) - self.rate


@pytest.mark.parametrize("backend", ["python", "numba"])
def test_blocks_that_differ_in_a_number_share_a_pair(backend, every_repeat_is_kept):
    ad.set_seed(0)
    net, x = ad.nn.SequentialCell([Damped(k / 20) for k in range(12)]), batch(3, 10)[0]
    gradient = ad.value_and_grad(ad.compile(lambda x: net(x).sum(), backend=backend))
    assert len(callees(gradient, (x,), Calls.ALL)["damped_adjoint"]) <= 4
    np.testing.assert_allclose(gradient(x)[0].item(), net(x).sum().item(), rtol=1e-4)
    ad.check_grad(net, x)


def flux(cell):
    speed = cell[1] / cell[0]
    pressure = 0.4 * (cell[2] - 0.5 * cell[0] * speed**2)
    return np.array([cell[1], cell[1] * speed + pressure, speed * (cell[2] + pressure)])


def advanced(cells):
    cells = cells.copy()
    for i in range(len(cells) - 1):
        cells[i] -= 0.1 * (flux(cells[i + 1]) - flux(cells[i]))
    return np.sum(cells**2)


def test_a_helper_is_given_the_row_that_its_caller_wrote():
    cells = 1 + np.random.default_rng(0).random((6, 3))
    forward = ad.source(advanced, cells).forward
    assert forward.count("def flux") == 1 and "def flux_forward(cell):" in forward
    ad.check_grad(ad.compile(advanced, backend="python"), cells)


def test_threads_are_given_the_constant_arrays_of_a_call(every_repeat_is_kept):
    def projected(row):
        for _ in range(3):
            row = np.sin(np.eye(40) @ row + np.tri(40) @ row / 40)
        return np.sum(row * np.cos(row) + np.exp(row) * np.tanh(row) / (2 + row))

    def total(rows):
        result = projected(rows[0])
        for row in rows:
            result += projected(row)
        return result

    rows = np.random.default_rng(0).normal(size=(3000, 40))
    np.testing.assert_allclose(ad.compile(total, backend="numba")(rows), total(rows))
