"""What makes native code fast, asserted without a clock: kernels, tapes and allocations."""

import re

import numpy as np
import pytest
from codegen import samples

import ad_compiler as ad
from ad_compiler import Tensor, nn
from ad_compiler.runtime import native

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _native(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "numba")


def lowered(function, *args):
    return ad.source(function, *args).lowered


def kernels(text):
    return len(re.findall(r"^def kernel", text, re.MULTILINE))


def peak_bytes(function, *args):
    context = native.thread_context()
    function(*args)
    context.trim()
    function(*args)
    assert context.live_bytes == 0
    return context.peak_bytes


def test_a_chain_of_element_wise_work_and_a_sum_is_one_pass_with_no_temporary():
    def chain(x, y):
        z = np.exp(x) * y
        return np.sum(np.tanh(z) + z * z)

    x = RANDOM.normal(size=5000)
    assert kernels(lowered(chain, x, x.copy())) == 1
    assert peak_bytes(ad.compile(chain), x, x.copy()) < x.nbytes / 10


def test_a_softmax_by_rows_is_one_kernel():
    def softmax(x):
        e = np.exp(x - x.max(axis=1, keepdims=True))
        return e / e.sum(axis=1, keepdims=True)

    assert kernels(lowered(softmax, RANDOM.normal(size=(100, 50)))) == 1


def test_code_does_not_grow_with_the_trip_count():
    u = RANDOM.normal(size=50)
    few, many = (lowered(ad.grad(samples.diffusion), u, 0.1, steps) for steps in (3, 3000))
    assert few == many


def test_a_loop_that_only_sums_is_merged_with_its_adjoint_and_shared_among_threads():
    gradient = ad.value_and_grad(samples.pair_energy)
    positions = RANDOM.normal(size=(300, 3))
    text = lowered(gradient, positions)
    assert "seq_new" not in text
    assert len(re.findall(r"^def iterations", text, re.MULTILINE)) == 1
    gaps = positions[:, None] - positions
    squares = np.sum(gaps**2, axis=-1) + np.diag(np.full(300, np.inf))
    energy, forces = gradient(positions)
    assert energy == pytest.approx(np.sum(1 / squares) / 2)
    np.testing.assert_allclose(forces, np.sum(-2 * gaps / squares[..., None] ** 2, axis=1))


def test_a_shared_loop_reports_the_first_iteration_that_fails():
    def total(x, picks):
        s = 0.0
        for k in picks:
            s += np.exp(x[k])
        return s

    x, picks = RANDOM.normal(size=20), np.arange(100_000) % 20
    assert "def iterations" in lowered(total, x, picks)
    assert ad.compile(total)(x, picks) == pytest.approx(total(x, picks))
    picks[[60_000, 99_000]] = 77, 88
    with pytest.raises(IndexError, match="index 77 is out"):
        ad.compile(total)(x, picks)


def test_an_element_write_tapes_a_few_numbers_and_not_the_array():
    x = RANDOM.normal(size=20_000)
    assert peak_bytes(ad.grad(samples.running_product), x) < 8 * x.nbytes


def test_a_stencil_tapes_one_array_a_step():
    u, steps = RANDOM.normal(size=1000), 200
    assert peak_bytes(ad.grad(samples.diffusion, 1), u, 0.1, steps) < 1.2 * steps * u.nbytes


def test_a_nonlinear_stencil_tapes_its_state_and_not_each_factor():
    def burgers(u0):
        u = u0.copy()
        for _ in range(200):
            u[1:-1] += 0.1 * (u[2:] + u[:-2]) * (u[2:] - u[:-2]) * u[1:-1]
        return np.sum(u**2)

    u = RANDOM.uniform(0, 0.1, size=1000)
    assert peak_bytes(ad.grad(burgers), u) < 1.2 * 200 * u.nbytes


def test_a_training_step_takes_nothing_from_the_system_and_updates_in_one_pass():
    net = nn.SequentialCell(nn.Dense(30, 40), nn.ReLU(), nn.Dense(40, 10))
    optimizer, loss = nn.Adam(net.trainable_params()), nn.CrossEntropyLoss()
    gradient = ad.value_and_grad(lambda x, y: loss(net(x), y), None, optimizer.parameters)

    @ad.compile
    def step(x, y):
        value, gradients = gradient(x, y)
        optimizer(gradients)
        return value

    x, y = Tensor(RANDOM.normal(size=(32, 30)).astype(np.float32)), Tensor(np.arange(32) % 10)
    context, first = native.thread_context(), step(x, y)
    before = context.malloc_calls
    assert [step(x, y) for _ in range(20)][-1] < first
    assert (context.malloc_calls, context.live_bytes) == (before, 0)
    functions = lowered(step, x, y).split("\ndef ")
    assert sum("sqrt" in text and "range(1200)" in text for text in functions) == 1


def relaxed_in_stages(x, counts):
    """A long program, with loops that carry numbers and arrays between its stages."""
    total, other = 0.0, x * 2
    for stage in (0.5, 0.25, 0.125):
        x = np.tanh(x * stage) + np.cumsum(x) / np.sum(x**2)
        k = 0
        while k < counts[0] and total < 1e6:
            total = 0.5 * total + x[k % len(x)] * stage - other[counts[1]] / (1 + k) + 1
            x, other, k = other, x, k + 1
    return total + np.sum(x * other)


def test_a_long_function_sets_its_scalar_loops_apart(monkeypatch):
    monkeypatch.setattr("ad_compiler.codegen.cpu.drivers.MOST_INLINE_NESTS", 2)
    monkeypatch.setattr("ad_compiler.codegen.cpu.drivers.MOST_SCALARS_A_LAUNCH", 2)
    monkeypatch.setenv("AD_COMPILER_VERIFY", "1")
    x, counts = np.linspace(0.1, 1, 300), np.array([7, 2])
    compiled = ad.compile(relaxed_in_stages)
    assert "def loop" in ad.source(compiled, x, counts).lowered
    np.testing.assert_allclose(compiled(x, counts), relaxed_in_stages(x, counts), rtol=1e-12)
    with pytest.raises(IndexError, match="400"):
        compiled(x, np.array([7, 400]))
    gradient = ad.grad(relaxed_in_stages)
    readable = ad.compile(gradient, backend="python")
    np.testing.assert_allclose(gradient(x, counts), readable(x, counts), rtol=1e-10)
