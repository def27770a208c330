"""A loop's products of a matrix and a vector become products of matrices, where that is safe."""

import numpy as np
import pytest
from codegen.flattening import assert_right, loops_in, run_flattened

import ad_compiler as ad
from ad_compiler.primitives.elementwise import multiply, times
from ad_compiler.primitives.reductions import matmul
from ad_compiler.runtime import native
from ad_compiler.runtime.native import context as contexts

RANDOM = np.random.default_rng(0)
W = RANDOM.normal(size=(40, 40)) / 6
X = RANDOM.normal(size=(150, 40))  # three batches


@pytest.fixture(autouse=True)
def _verified(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_VERIFY", "1")


def thin_products(body):
    """Those that are still done for one iteration at a time."""
    stages = (loop for loop in loops_in(body) if "batches" not in loop.attrs)
    return sum(
        (node.op is matmul and any(x.type.rank == 2 for x in node.operands))
        or (node.op in (multiply, times) and any(x.type.shape[1:] == (1,) for x in node.operands))
        for loop in stages
        for node in loop.regions[0].nodes
    )


def classifier(w, x, labels):
    loss = 0.0
    for row, label in zip(x, labels, strict=True):
        scores = np.maximum(w @ row, 0) @ w
        loss += np.log(np.sum(np.exp(scores))) - scores[label]
    return loss


def mapped(w, x):
    return np.sum(ad.vmap(lambda row: np.tanh(w @ (w @ row)))(x) ** 2)


def backwards_in_steps(w, x):
    out = np.zeros(x.shape)
    for i in range(len(x) - 1, 2, -2):
        out[i] = np.sin(w @ x[len(x) - i]) * i
    return np.sum(np.cos(out / 50))


def a_few_rows_at_a_time(w, x):
    return sum(np.sum(np.sin(np.stack([row, row**2]) @ w)) for row in x)


def delayed_input(w, x):
    previous, total = x[0], 0.0
    for row in x:
        total += np.sum(np.sin(w @ (row - previous)))
        previous = row
    return total


def recurrence(w, x):
    h, loss = np.zeros(40), 0.0
    for row in x:
        h = np.tanh(w @ row + h @ w / 2)
        loss += np.sum((w @ h - row) ** 2)
    return loss


def recurrence_in_place(w, x):
    h = np.zeros(40)
    for row in x:
        h[:] = np.tanh(w @ h / 2 + row @ w)
    return np.sum(h)


def changing_matrix(w, x):
    w, total = w.copy(), 0.0
    for row in x:
        total += np.sum(np.sin(w @ row))
        w[0] *= 0.99
    return total


def growing_slice(w, x):
    total = 0.0
    for i, row in enumerate(x):
        head = np.sin(row[: i % 40] * w[0, 0])
        total += np.sum(head * np.tanh(w @ row)[: i % 40])
    return total


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (mapped, 0),
        (backwards_in_steps, 0),
        (a_few_rows_at_a_time, 0),
        (delayed_input, 0),
        (growing_slice, 0),
        (recurrence, 2),  # the product with the state, and its adjoint
        (recurrence_in_place, 2),
        (changing_matrix, 2),
    ],
)
def test_only_products_that_wait_for_the_last_iteration_stay(function, left):
    assert thin_products(assert_right(function, W, X)) == left


@pytest.mark.parametrize("rows", [0, 1, 5, 64, 65, 129])
def test_any_number_of_iterations(rows):
    body = assert_right(classifier, W, X[:rows], np.arange(rows) % 40)
    assert rows < 4 or thin_products(body) == 0


def test_the_earliest_failure_is_raised_and_the_caller_sees_only_earlier_writes():
    def fill(out, w, x, labels):
        for i in range(len(x)):
            out[i] = np.tanh(w @ x[i])[labels[i]]
            assert np.sum(w @ np.sin(x[i])) < 1e6, "too large"

    x, labels, out = X.copy(), np.zeros(150, int), np.zeros(150)
    x[70], labels[80] = np.nan, 99
    with pytest.raises(AssertionError, match="too large"):
        run_flattened(fill, out, W, x, labels)
    np.testing.assert_allclose(out[:70], np.tanh(X[:70] @ W[0]))
    assert np.isnan(out[70])
    assert not out[71:].any()


def test_a_size_that_the_loop_refuses_is_not_allocated_first():
    def padded(w, x, size):
        total = 0.0
        for row in x:
            filler = np.sin(np.full(size, row[0]) * np.arange(size))
            total += np.sum(filler * np.sum(np.tanh(w @ row)))
        return total

    compiled = ad.compile(padded, backend="numba")
    for size in (3, 4):
        assert compiled(W, X, size) == pytest.approx(padded(W, X, size))
    with pytest.raises(ValueError, match="negative"):
        compiled(W, X, -5)


def test_a_deselected_sample_that_is_not_finite_stays_out_of_the_gradient():
    def masked(w, x, is_used):
        out = np.zeros(x.shape)
        for i in range(len(x)):
            out[i] = np.sin(x[i] @ w)
        return np.sum(np.where(is_used[:, None], out, 0))

    x, is_used = X.copy(), np.arange(150) != 70
    x[70] = np.inf
    with np.errstate(invalid="ignore"):
        gradient, _ = run_flattened(ad.grad(masked), W, x, is_used)
        expected = ad.grad(ad.compile(masked, backend="python"))(W, x, is_used)
    np.testing.assert_allclose(gradient, expected, rtol=1e-9, atol=1e-12)


def test_the_stacks_of_a_batch_take_no_more_memory_than_its_matrix(monkeypatch):
    monkeypatch.setattr(contexts._per_thread, "context", context := native.Context(threads=1))

    def tall(w, x):
        return sum(np.sum(np.tanh(w @ row)) for row in x)

    w, x = RANDOM.normal(size=(100_000, 8)), RANDOM.normal(size=(200, 8))
    assert ad.compile(tall, backend="numba")(w, x) == pytest.approx(np.tanh(x @ w.T).sum())
    assert w.nbytes / 2 < context.peak_bytes < 2 * w.nbytes


def test_threads_share_the_batches(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_CHECK_MEMORY", "1")
    monkeypatch.setattr(contexts._per_thread, "context", context := native.Context(threads=3))
    x = RANDOM.normal(size=(1000, 40))
    found = ad.grad(ad.compile(mapped, backend="numba"))(W, x)
    expected = ad.grad(ad.compile(mapped, backend="python"))(W, x)
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)
    assert context._rows[1:, contexts.layout.MALLOC_CALLS].all()
