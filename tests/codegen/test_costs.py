"""A gradient costs what its function does, asserted without a clock: blocks, bytes and passes."""

import collections
import math
import tracemalloc

import numpy as np
import pytest
from codegen.flattening import assert_right, loops_in

import ad_compiler as ad
from ad_compiler.ir.flow import is_memory
from ad_compiler.primitives import memory
from ad_compiler.primitives.core import Role, role_of
from ad_compiler.runtime import native
from ad_compiler.runtime.native.library.memory import MOST_QUIET_CALLS

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def context(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "numba")
    monkeypatch.setattr(native.context._per_thread, "context", native.Context(1), raising=False)
    return native.thread_context()


def assert_slope(function, gradient, x, *others):
    direction, step = np.cos(np.arange(x.size)).reshape(x.shape), 1e-6
    above, below = (function(x + sign * step * direction, *others) for sign in (1, -1))
    np.testing.assert_allclose(np.sum(gradient * direction), (above - below) / (2 * step), 1e-5)


def blocks_taken(context, function, x, *others):
    """From the system, by a gradient with nothing in its pool."""
    gradient = ad.grad(function)
    assert_slope(function, gradient(x, *others), x, *others)
    context.trim()
    before = context.malloc_calls
    gradient(x, *others)
    return context.malloc_calls - before


def ragged_nest(x):
    level = 0.0
    for i in range(len(x)):
        for j in range(i):
            k = 0
            while k < j % 3:
                level = np.sin(level + x[i] * x[j])
                k += 1
    return level


def minors(a):
    if len(a) == 1:
        return a[0, 0]
    total = 0.0
    for j in range(len(a)):
        rest = np.concatenate([a[1:, :j], a[1:, j + 1 :]], axis=1)
        total += (-1) ** j * a[0, j] * minors(rest)
    return total


def halves(x, low, high):
    if high - low == 1:
        return x[low]
    middle = (low + high) // 2
    return np.sin(halves(x, low, middle) * 2 + halves(x, middle, high))


def test_a_nest_keeps_flat_tapes(context):
    assert blocks_taken(context, ragged_nest, RANDOM.normal(size=100) / 10) < 60


def test_a_recursion_takes_no_block_for_each_call(context):
    assert blocks_taken(context, lambda x: halves(x, 0, len(x)), RANDOM.normal(size=3000)) < 60


def test_a_recursion_on_arrays_is_right():
    a = RANDOM.normal(size=(6, 6))
    np.testing.assert_allclose(ad.grad(minors)(a), np.linalg.det(a) * np.linalg.inv(a).T, 1e-9)


@ad.custom_vjp
def doubled_slope(x):
    return halves(x, 0, len(x))


doubled_slope.defvjp(
    lambda x: (halves(x, 0, len(x)), x),
    lambda x, cotangent: (2 * cotangent * ad.grad(halves)(x, 0, len(x)),),
)


def test_recursions_in_rules_checkpoints_and_loops_keep_their_own_stacks():
    def whole(x):
        return halves(x, 0, len(x))

    def mixed(x):
        total = doubled_slope(x) + ad.recompute(whole, x)
        for _ in range(2):
            total += whole(x)
        return total

    x = RANDOM.normal(size=11)
    assert_slope(whole, ad.grad(mixed)(x) / 5, x)


def cholesky(a):
    factor = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(i):
            factor[i, j] = (a[i, j] - factor[i, :j] @ factor[j, :j]) / factor[j, j]
        factor[i, i] = np.sqrt(a[i, i] - factor[i, :i] @ factor[i, :i])
    return np.sum(np.sin(factor))


def test_slices_that_are_never_overwritten_are_not_copied(context):
    a = RANDOM.normal(size=(120, 120))
    a = a @ a.T / 120 + np.eye(120)
    assert_slope(cholesky, ad.grad(cholesky)(a), a)
    assert context.peak_bytes < 12 * a.nbytes  # copies would take 40 times its size


def seldom_rebound(x):
    w, total = x.copy(), 0.0
    for i in range(len(x)):
        total += w[i] ** 2
        if total > 1e9:
            w = w * 0.5
    return total


def swapped(x):
    a, b, total = x.copy(), x * 2, 0.0
    for i in range(len(x)):
        total += a[i] * np.sin(b[i])
        a, b = b, a
    return total


@pytest.mark.parametrize("function", [seldom_rebound, swapped])
def test_an_iteration_that_touches_one_element_does_no_work_on_a_whole_array(function):
    body = assert_right(function, RANDOM.normal(size=500))
    for node in (node for loop in loops_in(body) for node in loop.regions[0].nodes):
        if role_of(node.op) in (Role.PURE, Role.STORE):
            values = [x for x in (*node.results, *node.operands[1:]) if not is_memory(x)]
            assert all(getattr(x, "type", None) is None or not x.type.shape for x in values), node
        assert node.op is not memory.new


def queue(x):
    waiting, total = collections.deque(), 0.0
    for value in x:
        waiting.append(value)
        if value > 0.5:
            waiting.append(np.sin(waiting.popleft()))
    while waiting:
        total = 0.9 * total + waiting.popleft() ** 2
    return total


def grouped(x):
    totals, seen = {}, set()
    for i in range(len(x)):
        key = i * 7919 % (len(x) // 3) - 5
        totals[key] = totals.get(key, 0.0) + x[i] * (2 if key in seen else 1)
        seen.add(key)
    return sum(np.sin(total) * k for k, total in enumerate(totals.values()))


def trimmed(x):
    kept = [x[0]]
    for value in x:
        kept.append(value * np.cos(kept[-1]))
        if len(kept) > 6:
            del kept[-4:-2]
    return sum(kept)


@pytest.mark.parametrize("function", [queue, grouped, trimmed])
def test_containers_keep_no_copies_of_themselves(context, function):
    x = RANDOM.normal(size=6000)
    assert_slope(function, ad.grad(function)(x), x)
    assert context.peak_bytes < 100 * x.nbytes  # a copy in each step would take 3000 times


@pytest.mark.parametrize("layout", [lambda x: x[:, :-1], np.asfortranarray, lambda x: x[::-2]])
def test_a_minibatch_does_not_copy_a_strided_table(layout):
    def loss(w, table, rows):
        return np.sum((table[rows] @ w) ** 2)

    table, rows = layout(RANDOM.normal(size=(40_000, 21))), RANDOM.integers(0, 20_000, 32)
    w, gradient = RANDOM.normal(size=table.shape[1]), ad.grad(loss)
    np.testing.assert_allclose(gradient(w, table, rows), 2 * table[rows].T @ (table[rows] @ w))
    tracemalloc.start()
    gradient(w, table, rows)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < table.nbytes / 100


def test_code_does_not_grow_with_a_list_of_floats():
    def loss(w, data):
        return np.sum((w * np.array(data) - 1) ** 2)

    short, long = (RANDOM.random(count).tolist() for count in (100, 1000))
    lengths = [len(ad.source(ad.grad(loss), 1.0, data).lowered) for data in (short, long)]
    assert lengths[1] < 1.1 * lengths[0]
    assert math.isclose(ad.grad(loss)(1.5, long), sum(2 * x * (1.5 * x - 1) for x in long))


def test_a_broadcast_that_is_reduced_at_once_is_not_stored(context):
    def chamfer(a, b):
        return np.sum(np.exp(-np.sum((a[:, None] - b[None]) ** 2, axis=-1)))

    a, b = RANDOM.normal(size=(2, 400, 8))
    assert_slope(chamfer, ad.grad(chamfer)(a, b), a, b)
    assert context.peak_bytes < 400 * 400 * 8 * a.itemsize / 2


def stepped(u, steps):
    for _ in range(steps):
        u = u + 0.01 * np.sin(u)
    return np.sum(u)


def test_the_memory_of_one_large_call_goes_back_after_many_small_ones(context):
    gradient, u = ad.grad(stepped), np.ones(10_000)
    gradient(u, 1000)
    large = context.reserved_bytes
    for _ in range(MOST_QUIET_CALLS // 2):
        gradient(u, 3)
    assert context.reserved_bytes >= large > 1000 * u.nbytes
    for _ in range(MOST_QUIET_CALLS):
        gradient(u, 3)
    assert context.reserved_bytes < large / 20


def test_shorter_batches_borrow_the_blocks_of_longer_ones(context):
    gradient = ad.grad(stepped)
    gradient(np.ones(100_000), 10)
    reserved = context.reserved_bytes
    for length in (80_000, 65_000, 50_000):
        gradient(np.ones(length), 10)
    assert context.reserved_bytes < 1.1 * reserved


def test_a_loop_that_defines_a_function_stays_a_loop():
    def total(centres):
        result = 0.0
        for centre in centres:

            def bump(x, centre=centre):
                return np.exp(-((x - centre) ** 2))

            result += bump(0.0) + bump(1.0)
        return result

    body = assert_right(total, RANDOM.normal(size=50))
    assert sum(node.op.name == "exp" for node in body.walk()) <= 4


def test_adding_to_a_masked_part_does_not_copy_it():
    def total(rows):
        sums = np.zeros_like(rows)
        for row in rows[:3]:
            sums[rows[:, 0] > row[0]] += np.sin(row)
        return np.sum(sums**2)

    body = assert_right(total, RANDOM.normal(size=(80, 70)))
    assert not any(node.op is memory.write and node.operands[2:] for node in body.walk())
