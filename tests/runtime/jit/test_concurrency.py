"""Compiled functions among threads, processes and signals."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ad_compiler as ad


def orbit(x, steps):
    for _ in range(steps):
        x = np.sin(x)
    return x.sum()


def orbit_gradient(x, steps):
    gradient = np.ones_like(x)
    for _ in range(steps):
        x, gradient = np.sin(x), gradient * np.cos(x)
    return gradient


def test_threads_call_and_compile_at_once(backend):
    shared, barrier = ad.compile(ad.grad(orbit)), threading.Barrier(6)
    _, pullback = ad.vjp(orbit, np.ones(50), 7)

    def work(number):
        barrier.wait()
        for repeat in range(40):
            x = np.full(50 + number, 0.1 * repeat)
            assert_allclose(shared(x, repeat + 2), orbit_gradient(x, repeat + 2))
            assert_allclose(pullback(1.0 * number)[0], number * orbit_gradient(np.ones(50), 7))
        assert ad.compile(lambda: number, backend="python")() == number
        assert ad.ops.add(ad.Tensor(number), 1) == number + 1  # eager, while others compile

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    info = ad.cache_info(shared)
    assert info.compiles + info.disk_hits == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform has no fork")
def test_a_fork_while_another_thread_compiles(native_backend):
    gradient, x, done = ad.grad(orbit), np.ones(50), threading.Event()
    gradient(x, 3)

    def keep_compiling():
        while not done.is_set():
            ad.compile(orbit, backend="python")(x, 3)
            done.wait(0.001)

    def child():
        assert_allclose(gradient(x, 4), orbit_gradient(x, 4))
        assert_allclose(ad.compile(orbit)(x, 4), orbit(x, 4))

    with ThreadPoolExecutor(1) as pool:
        compiling = pool.submit(keep_compiling)
        process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        process.start()
        done.set()
        compiling.result()
    process.join(100)
    assert process.exitcode == 0


SPAWNED = """
import multiprocessing, sys
import numpy as np
import ad_compiler as ad

def wave(x):
    return np.sum(np.sin({} * x))

def report(gradient):
    return gradient(np.zeros(2)).tolist(), ad.cache_info(gradient)[:3], "numba" in sys.modules

if __name__ == "__main__":
    print(report(ad.grad(wave)))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(report, (ad.grad(wave),)))
"""


def test_a_spawned_process_loads_from_disk_without_numba(native_backend, tmp_path):
    factor = float(int.from_bytes(os.urandom(6)))  # code that no cache has seen
    (tmp_path / "main.py").write_text(SPAWNED.format(factor))
    printed = subprocess.check_output([sys.executable, "main.py"], cwd=tmp_path, timeout=200)
    assert printed.decode().splitlines() == [
        str(([factor] * 2, (1, 0, 0), True)),
        str(([factor] * 2, (0, 0, 1), False)),
    ]


def test_ctrl_c_stops_an_endless_gradient_and_the_next_call_works(backend):
    def halve(x, factor):
        while x > 1:
            x = x * factor
        return x

    gradient = ad.grad(halve)
    assert gradient(8.0, 0.5) == 1 / 8
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
            gradient(8.0, 1.0)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert gradient(4.0, 0.5) == 1 / 4
