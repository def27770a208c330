"""Handlers of errors that depend on data, and context managers."""

import contextlib
import math
import threading
import warnings

import numpy as np
import pytest
from frontend.agreement import check_program

import ad_compiler as ad

POINTS = [np.array(x) for x in ([2.0, 0.7, 3.0], [-2.0, 0.7, 3.0], [2.0, -0.7, 900.0])]
LOCK = threading.Lock()


def positive(value):
    if value <= 0:
        raise ValueError(f"{value} is not positive")
    return value


def fallback(x):
    try:
        return math.log(x[0]) + math.exp(x[2])
    except ValueError:
        return x[0] ** 2
    except OverflowError:
        return x[1] * 5


def partly_assigned(x):
    a, items = x[2], []
    try:
        a = math.sqrt(x[0])
        items.append(a)
        a = a * positive(x[1])
    except ValueError:
        a = a + 1
    else:
        a = a * 2
    finally:
        a = a + x[1]
    return a + sum(items)


def in_a_loop(x):
    out = np.zeros(3)
    for i, value in enumerate(x):
        try:
            out[i] = math.log(value)
        except ValueError:
            out[i] = value**3
            continue
        out[i] *= 2
    return np.sum(out)


def jittered(x):
    matrix = np.diag(x[:2]) + 0.1
    try:
        factor = np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        factor = np.linalg.cholesky(matrix + 5 * np.eye(2))
    return np.sum(factor**3)


def singular(x):
    try:
        return np.sum(np.linalg.solve(np.diag(np.maximum(x, 0)), x**2))
    except np.linalg.LinAlgError:
        return np.sum(x**2)


def suppressed(x):
    y = x[1]
    with contextlib.suppress(ValueError):
        y = y * math.sqrt(x[0])
    return y


@contextlib.contextmanager
def scaled(state, factor):
    before, state["scale"] = state["scale"], factor
    try:
        yield factor + 1
    finally:
        state["scale"] = before * 2


@np.errstate(divide="ignore")
def quietly(x):
    return np.sin(x)


def managed(x):
    state, modes = {"scale": 1.0}, {"all": "ignore"}
    manager = np.errstate(**modes)
    with scaled(state, x[0]) as more, manager, warnings.catch_warnings(), LOCK:
        if x[1] < 0:
            return more * state["scale"]
        y = quietly(x[2]) * state["scale"]
    return y * state["scale"]


@pytest.mark.parametrize(
    "function", [fallback, partly_assigned, in_a_loop, jittered, singular, suppressed, managed]
)
def test_program(function):
    check_program(function, POINTS)
    assert not LOCK.locked()


def test_natively():
    check_program(jittered, POINTS[:2], backend="numba")


def test_a_handler_sees_the_message_and_runs_once(capsys):
    def f(x):
        print("before")
        try:
            return positive(x)
        except ValueError as error:
            print(error)
            return -x

    assert ad.grad(ad.compile(f, backend="python"))(-2.0) == -1
    assert capsys.readouterr().out == "before\n-2.0 is not positive\n"


def test_a_failure_in_a_loop_inside_the_try_is_refused_when_it_comes():
    def f(x):
        try:
            while x > -1:
                x = math.log(x)
        except ValueError:
            return 0.0
        return x

    compiled = ad.compile(f, backend="python")
    assert compiled(0.1) == math.log(0.1)
    with pytest.raises(ad.CompileError, match="cannot catch the ValueError"):
        compiled(0.9)
