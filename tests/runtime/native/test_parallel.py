"""`parallel` and the thread pool."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ad_compiler.runtime.native import Context
from ad_compiler.runtime.native.host import default_thread_count

MARK = """
def mark(piece: i64, begin: i64, end: i64, out: Unique[f64], scale: f32, add: boolean) -> None:
    for i in range(begin, end):
        out[i] = select(add, out[i], 0.0) + f64(scale) * f64(piece + 1)

def entry(ctx: Ptr[i64], table: Ptr[i64]) -> i64:
    for repeat in range(0, table[3]):
        parallel(ctx, mark, table[1], table[2], array_data(table, 0, f64), f32(0.5), True)
    return threads(ctx)
"""
# Returns whether the two pieces ran on different stacks.
MEET = """
def meet(piece: i64, begin: i64, end: i64, out: Ptr[i64]) -> None:
    out[piece] = address(stack(1, i64))
    for i in range(1, 2000):
        out[2 + piece] += i64(lgamma(f64(i)))

def entry(ctx: Ptr[i64], table: Ptr[i64]) -> i64:
    parallel(ctx, meet, 2, 2, ctx)
    return i64(absolute(ctx[0] - ctx[1]) > 4096)
"""


@pytest.fixture(scope="module")
def mark(program):
    def run(count, pieces, context, repeats=1):
        out = np.zeros(count)
        compiled(out, count, pieces, repeats, context=context)
        parts = np.array_split(np.arange(count), pieces)
        expected = np.concatenate([np.full(len(part), i + 1) for i, part in enumerate(parts)])
        np.testing.assert_array_equal(out, 0.5 * repeats * expected)

    compiled = program(MARK)
    return run


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_every_piece_runs_once_on_its_range(mark, threads):
    for count in (0, 1, 3, 100, 1001):
        for pieces in (1, 2, 3, 7, 200):
            mark(count, pieces, Context(threads))


def test_callers_on_several_threads_share_the_pool(mark):
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda pieces: mark(999, pieces, Context(3), 3000), [2, 3, 4, 5]))


def test_workers_take_part_after_sleeping_and_after_fork(python):
    script = f"""
        import os, time
        from ad_compiler.runtime.native import Context, load
        entry, context = load({MEET!r}).entry, Context(threads=2)

        def worker_took_part():
            return any(entry(context.address, b"") for _ in range(100_000))

        assert worker_took_part()
        time.sleep(0.05)
        assert worker_took_part()
        if os.fork() == 0:
            load({MARK!r})
            os._exit(0 if worker_took_part() else 1)
        print(os.wait()[1], worker_took_part())
    """
    assert python(script) == "0 True"


def test_work_offered_while_workers_fall_asleep_is_not_lost(mark):
    context = Context(3)
    for pause in np.geomspace(1e-5, 3e-3, 200):
        mark(64, 3, context)
        time.sleep(pause)


def test_thread_settings(program, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(100)), raising=False)
    settings = ["OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "AD_COMPILER_NUM_THREADS"]
    for name in settings:
        monkeypatch.setenv(name, "many")
    assert default_thread_count() == 100
    assert program(MARK)(np.zeros(1), 0, 1, 0, context=Context()) == 64
    for name, setting, expected in zip(settings, ["3,2", "5", "500"], [3, 5, 100], strict=True):
        monkeypatch.setenv(name, setting)
        assert default_thread_count() == expected
