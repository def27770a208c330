"""Bad input to generated code is an ordinary exception that names the user's line."""

import inspect
import traceback

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler.codegen.kernels import arrays
from ad_compiler.runtime import native

HUGE, LOWEST = 2**62, -(2**63)
ORDER = np.array([0, 3, -2])


def read(x, k):
    return x[k]


def write(x, k):
    x[k] = 1.0
    return x.sum()


def read_in_loop(x, k):
    total = 0.0
    for i in range(k):
        total += x[2 * i]
    return total


def unused_read(x, k):
    x[k]
    return x[0]


def gather(x, k):
    return x[ORDER * k].sum()


def scatter(x, k):
    np.add.at(x, ORDER + k, x[0])
    return x.sum()


def list_item(x, k):
    items = [x[i] for i in range(len(x))]
    return items[k]


def size(x, k):
    return np.cumsum(np.full(k, x[0]))[-1]


def area(x, k):
    grid = np.zeros((k, k))
    grid[k // 2, k // 2] = x[0]
    return grid.sum()


def slice_step(x, k):
    return x[::k].sum()


def range_step(x, k):
    return sum([x[i] for i in range(0, 3, k)])


def broadcast(x, k):
    return (x[1:] * x[k:]).sum()


def assign(x, k):
    x[1:] = np.cos(x[k:])
    return x.sum()


def product(x, k):
    return (np.outer(x, x[1:]) @ np.outer(x[k:], x)).sum()


def reshape(x, k):
    return x.reshape(k, 20)[0, 0]


def mask(x, k):
    return x[1:][x[k:] > 0.3].sum()


def largest(x, k):
    return x[:k].max()


def divide(x, k):
    return x[0] * (7 // k)


def recursion(x, k):
    return x[0] if k == 0 else np.sin(recursion(x, k - 1))


# With k == 1 each is harmless.
AS_PLAIN_PYTHON = {
    read: [20, -21, HUGE, LOWEST],
    write: [20, -21],
    read_in_loop: [11, HUGE],
    unused_read: [20],
    gather: [7, -7, 2**60],
    scatter: [17, -19],
    list_item: [20, -21],
    size: [-1, 2**45, LOWEST],
    area: [-1, 2**23],
    slice_step: [0],
    range_step: [0],
    broadcast: [0, 20],
    assign: [0, 2],
    product: [0, 19],
    reshape: [0, 2, HUGE + 1],
    mask: [0, 2],
    largest: [0],
    divide: [0],
    recursion: [-1],
}


def holding_memory(function):
    def call(x, k):
        held = np.sin(x)
        return function(held, k) + held @ x

    return call


def assert_fails(compiled, plain, k, error, line):
    x = np.linspace(0.1, 1, 20)
    for _ in range(2):  # whether it is found by the call that compiles, or by a later one
        with pytest.raises(error) as caught:
            compiled(x, k)
        assert f'{__file__}", line {line},' in str(caught.value)
        assert native.thread_context().live_bytes == 0
        assert compiled(x, 1) == pytest.approx(plain(x, 1), rel=1e-12)
        assert native.thread_context().live_bytes == 0


@pytest.mark.parametrize("function", AS_PLAIN_PYTHON)
def test_an_error_is_that_of_plain_python(function, backend):
    plain = holding_memory(function)
    compiled = ad.compile(plain)
    for k in AS_PLAIN_PYTHON[function]:
        with pytest.raises(Exception) as expected:
            plain(np.ones(20), k)
        frames = traceback.extract_tb(expected.tb)
        line = [frame.lineno for frame in frames if frame.filename == __file__][-1]
        error = MemoryError if issubclass(expected.type, MemoryError) else expected.type
        assert_fails(compiled, plain, k, error, line)


def first_line(function):
    return inspect.getsourcelines(function)[1] + 1


@pytest.mark.parametrize(
    ("function", "k", "error"), [(gather, 7, IndexError), (recursion, -1, RecursionError)]
)
def test_an_error_under_a_gradient_frees_the_tape(function, k, error, backend):
    plain = holding_memory(function)
    both = ad.value_and_grad(plain)
    assert_fails(lambda x, k: both(x, k)[0], plain, k, error, first_line(function))


def wrapping_area(x, k):
    grid = np.zeros((k, k, 4))
    grid[k // 2, k // 2, 0] = x[0]
    return grid.sum()


def test_a_size_that_wraps_round_to_zero_is_not_allocated(backend):
    compiled = ad.compile(wrapping_area)
    for k in (2**31, 2**32, HUGE):
        errors = ValueError, MemoryError, OverflowError
        assert_fails(compiled, wrapping_area, k, errors, first_line(wrapping_area))


OVERFLOWS = [
    (lambda x, k: x[0] * (k + k), HUGE),
    (lambda x, k: x[0] * (-2 - k - k), HUGE),
    (lambda x, k: x[0] * (k * k % 7), 2**32),
    (lambda x, k: x[0] * (3**k % 7), 40),
    (lambda x, k: x[0] * (1 << k), 64),
    (lambda x, k: x[0] * -(k * int(-2 * x[-1])), HUGE),
    (lambda x, k: x[0] * abs(k * int(-2 * x[-1])), HUGE),
    (lambda x, k: x[0] * (k * int(-2 * x[-1]) // -1), HUGE),
    (lambda x, k: x[0] * int(x[0] * 10.0**k), 30),
]


@pytest.mark.parametrize(("function", "k"), OVERFLOWS)
def test_an_int_that_outgrows_64_bits_is_an_overflow(function, k, backend):
    line = function.__code__.co_firstlineno
    assert_fails(ad.compile(function), function, k, OverflowError, line)


def test_an_argument_beyond_64_bits_is_not_truncated(backend):
    compiled = ad.compile(lambda x, k: x[0] * k)
    assert [compiled(np.ones(1), k) for k in (3, 2**64 + 1, 4)] == [3, 2.0**64, 4]


def test_a_read_only_array_is_not_written(backend):
    compiled, frozen = ad.compile(write), np.zeros(20)
    frozen.flags.writeable = False
    for array in (frozen, np.broadcast_to(0.0, 20)):
        with pytest.raises(ValueError, match="read-only") as caught:
            compiled(array, 1)
        assert __file__ in str(caught.value)
        assert not array.any()
        assert compiled(np.zeros(20), 1) == 1


def test_the_checking_mode_reports_an_access_outside_a_buffer(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_CHECK_MEMORY", "1")
    x = np.arange(20.0)
    assert ad.compile(read, backend="numba")(x, 19) == 19
    monkeypatch.setenv("AD_COMPILER_VERIFY", "1")  # which lowers afresh, and keeps nothing
    monkeypatch.setattr(arrays, "dense_strides", lambda shape: (2,) * len(shape))  # a planted bug
    with pytest.raises(SystemError):
        ad.compile(read, backend="numba")(x, 19)


def writes_around_an_error(x, index):
    x += 1
    x[index] = 7
    x += 1


def test_writes_before_an_error_are_kept_and_later_ones_are_not_made(backend):
    x = np.zeros(5)
    with pytest.raises(IndexError):
        ad.compile(writes_around_an_error)(x, np.array([0, 5]))
    assert x.tolist() == [1] * 5


def test_an_index_is_checked_against_the_view_that_it_was_written_for(backend):
    def picked(x, index):
        return x[:3][index[0]] + np.ones(2)[index[1]] * x[0]

    x, compiled = np.arange(1.0, 7.0), ad.compile(picked)
    assert compiled(x, np.array([-1, -1])) == 4
    for index in ([4, 0], [-4, 0], [0, 2]):
        with pytest.raises(IndexError, match="out of bounds"):
            compiled(x, np.array(index))


def test_a_recursion_that_never_returns_raises_what_its_base_case_does(backend):
    def descend(x, depth, seen):
        seen["calls"] += 1
        x[0] += 1
        if depth == 0:
            raise KeyError(f"after {seen['calls']} calls")
        return descend(x, depth - 1, seen) * x

    def total(x, depth):
        return descend(x, depth[0], {"calls": 0}).sum()

    for compiled in (ad.compile(total), ad.grad(total)):
        with pytest.raises(KeyError, match="after 4 calls"):
            compiled(x := np.zeros(2), np.array([3]))
        assert x[0] == 4
        with pytest.raises(RecursionError):
            compiled(x, np.array([-1]))


def test_a_bad_index_raises_although_only_another_check_needs_its_element():
    @ad.compile(backend="python")
    def looked_up(x, table, k):
        position = table[k[0]]
        _ = x[position]
        return x[0]

    def descend(table, depth):
        if depth <= 0:
            return 1
        return table[depth] if descend(table, 0) else 0

    @ad.compile(backend="python")
    def recursing(table, depth):
        descend(table, depth[0])
        return table[0]

    table = np.arange(3)
    assert (looked_up(table, table, np.array([2])), recursing(table, np.array([2]))) == (0, 0)
    for call in (lambda k: looked_up(table, table, k), lambda k: recursing(table, k)):
        with pytest.raises(IndexError, match="5"):
            call(np.array([5]))
