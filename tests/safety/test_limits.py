"""What needs a process of its own: a cap on memory, a small stack, a signal, another processor."""

import sys

import pytest

pytestmark = pytest.mark.thorough

TAPE = """
import resource
import numpy as np
import ad_compiler as ad
from ad_compiler.runtime import native

def relax(x, steps):
    for _ in range(steps):
        x = np.sin(x)
    return x.sum()

gradient, x = ad.grad(relax), np.ones(200_000)
expected = gradient(x, 3)
with open("/proc/self/statm") as sizes:
    cap = int(sizes.read().split()[0]) * resource.getpagesize() + (100 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for steps in (10**5, 10**15):
    try:
        gradient(x, steps)
    except MemoryError as error:
        print(__file__ in str(error), native.thread_context().reserved_bytes)
    print(np.array_equal(gradient(x, 3), expected))
"""

# LLVM cannot hoist what the inner loop repeats, and must not be left to interleave it.
REPEATED = """
import resource
import numpy as np
import ad_compiler as ad

def swapped(y, steps):
    total, a, b = 0.0, y.copy(), y * 2
    for _ in range(steps):
        for i in range(len(y)):
            a[i] = np.log(1 + np.exp(np.tanh(np.tanh(b[0])))) * b[i]
            total += a[i]
        a, b = b, a
    return total

resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
y = np.linspace(1, 2, 50)
print(np.isclose(ad.compile(swapped, backend="numba")(y, 3), swapped(y, 3), 1e-12))
"""

DEEP = """
import numpy as np
import ad_compiler as ad

def descend(w, k):
    if k == 0:
        return w
    for _ in range(2):
        u = np.tanh(w @ w.T) @ np.sin(w @ w)
        w = np.tanh(u @ u.T) @ np.cos(u @ w) / 8
    return np.sin(descend(w, k - 1)) @ w

gradient, w = ad.grad(lambda w, k: descend(w, k).sum()), np.eye(8)

def run():
    try:
        gradient(w, -1)
    except RecursionError as error:
        print(__file__ in str(error))
    print(np.isfinite(gradient(w, 5)).all())

run()
import threading
threading.stack_size(512 << 10)  # as threads have on macOS
thread = threading.Thread(target=run)
thread.start()
thread.join()
"""

ENDLESS = """
import signal
import numpy as np
import ad_compiler as ad

@ad.compile
def spin(x, k, is_counted):
    if is_counted > 0:
        for _ in range(k):
            x = np.cos(x)
    else:
        while k > 1:
            x = np.cos(x)
    return x

def stop(*_):
    raise KeyboardInterrupt

for is_counted in (0, 1):
    spin(0.5, 1, is_counted)
    signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05, 0)
    signal.setitimer(signal.ITIMER_PROF, 5)  # this one ends the process
    try:
        spin(0.5, 10**18, is_counted)
    except KeyboardInterrupt:
        print(spin(0.0, 1, 1))
    signal.setitimer(signal.ITIMER_PROF, 0)
"""

SHARED_AND_ENDLESS = """
import signal
import numpy as np
import ad_compiler as ad

@ad.compile
def spin(limits):
    total = 0.0
    for limit in limits:
        x = 1.0
        while x > limit:
            x = np.cos(x)
        total += x
    return total

def stop(*_):
    raise KeyboardInterrupt

signal.signal(signal.SIGVTALRM, stop)
spin(np.ones(1600))
for endless in (0, 150, slice(None)):  # in the caller's share, in a worker's, and in both
    limits = np.ones(1600)
    limits[endless] = 0
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05, 0)
    signal.setitimer(signal.ITIMER_PROF, 5)
    try:
        spin(limits)
    except KeyboardInterrupt:
        print(spin(np.ones(1600)))
    signal.setitimer(signal.ITIMER_PROF, 0)
"""

GENERIC = """
import numpy as np
import ad_compiler as ad
from fuzz import checks, families, verdicts

def layer(x, w):
    hidden = np.tanh(x @ w).astype(np.float16)
    return np.exp(hidden * hidden).astype(np.float32).sum()

x, w = np.random.default_rng(0).normal(size=(2, 40, 40)).astype(np.float32) / 4
native, python = (ad.grad(ad.compile(layer, backend=b))(x, w) for b in ("numba", "python"))
print(np.allclose(native, python, atol=1e-2))
for seed in (0, 14):
    case = families.case_of(seed)
    runs = (verdicts.Run("reverse", "numba"),)
    print(checks.judge(verdicts.Case(case.source, case.sizes[:2], runs)).outcome)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on address space")
def test_a_tape_that_outgrows_memory_is_a_memory_error(child, backend):
    assert child(TAPE) == ["True 0", "True"] * 2


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on processor time")
def test_nested_functions_that_a_loop_repeats_are_compiled(child):
    assert child(REPEATED) == ["True"]


def test_endless_recursion_with_large_frames_does_not_overflow_the_stack(child):
    assert child(DEEP, AD_COMPILER_BACKEND="numba") == ["True"] * 4


@pytest.mark.skipif(sys.platform == "win32", reason="it has no interval timers")
def test_a_signal_stops_an_endless_loop(child):
    assert child(ENDLESS, AD_COMPILER_BACKEND="numba") == ["1.0"] * 2


@pytest.mark.skipif(sys.platform == "win32", reason="it has no interval timers")
def test_a_signal_stops_a_loop_that_threads_share(child):
    assert child(SHARED_AND_ENDLESS, AD_COMPILER_BACKEND="numba") == ["1600.0"] * 3


def test_whole_programs_run_on_a_processor_without_extensions(child):
    assert child(GENERIC, NUMBA_CPU_NAME="generic") == ["True", "clean", "clean"]
