"""After an error, the caller's state is what plain Python leaves."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
from frontend.twins import check_twins, outcome

import ad_compiler as ad

X = np.array([1.0, 2.0, 3.0])
steps_taken = 0


def clock(x, state):
    for _ in range(100):
        state.u *= 2
        state.t += 1.0
        state.log.append(state.u[0])
        if state.u[0] > 10 * x[0]:
            raise ValueError("diverged")
    return x.sum()


def rebinding(x, state):
    while state.t < 100:
        state.u = state.u + x
        state.t += 0.5
        state.seen["first"] = x[int(state.t)]
    return x.sum()


def restoring(x, state):
    state.u[0] += 100
    try:
        return x[int(state.u[0])]
    finally:
        state.u[0] -= 100
        state.log.append(-1.0)


def nested_cleanups(x, state):
    for i in range(3):
        try:
            scale = 2.0 if x[i] > 1 else 3.0
            try:
                state.t += 1
                assert x[i] < 2.5
            finally:
                state.u *= scale
        finally:
            state.u += i
    return x.sum()


class Frozen:
    def __init__(self, state):
        self.state = state

    def __enter__(self):
        self.state.t += 10

    def __exit__(self, kind, error, traceback):
        self.state.t -= 10
        self.state.seen["failed"] = kind is IndexError


def managed(x, state):
    with Frozen(state):
        state.u[1] = 7
        return x[int(x[2])]


def rolling_back(x, state):
    before = state.u.copy()
    try:
        state.u += x
        if state.u[2] > 2:
            raise ValueError(f"{state.u[2]} is too large")
    except ValueError:
        state.u[:] = before
        state.t = -1.0
        raise
    return x.sum()


def failing_cleanup(x, state):
    try:
        state.t = 1.0
        return x[int(x[2])]
    finally:
        state.t = 2.0
        if x[0] > 0:
            raise KeyError("again")
        state.t = 3.0


def certain(x, state):
    state.u += x
    state.log.append(x[0])
    try:
        return state.seen["missing"]
    finally:
        state.t = 5.0


def certain_and_caught(x, state):
    try:
        try:
            state.seen["missing"]
        finally:
            state.t += 1
    except KeyError:
        state.t *= 10
    return x + np.ones(5)


def certain_in_a_branch(x, state):
    state.t = 1.0
    if x[0] > 0:
        state.seen["here"] = x[1]
        state.missing()
    return x.sum()


def singular(x, state):
    for i in range(4):
        state.t += 1
        state.u += np.linalg.solve(np.diag(x - 5 + i), x)
    return x.sum()


def singular_with_cleanup(x, state):
    state.u += 1
    try:
        return np.linalg.inv(np.outer(x, x)).sum()
    finally:
        state.u -= 1


def indefinite(x, state):
    for i in range(4):
        state.t += 1
        state.log.append(np.linalg.cholesky(np.diag(x + 1 - i))[0, 0])
    return x.sum()


def descending(x, state, depth=0.0):
    state.t += 1
    if depth > x[2]:
        raise OverflowError("too deep")
    return descending(x, state, depth + x[0]) + 1


def storing(x, state):
    state.seen["arrays"] = [x * 2, state.u]
    state.child = SimpleNamespace(value=x[0])
    raise RuntimeError("always")


PROGRAMS = [
    *(clock, rebinding, restoring, nested_cleanups, managed, rolling_back, failing_cleanup),
    *(certain, certain_and_caught, certain_in_a_branch, singular, descending, storing),
    *(singular_with_cleanup, indefinite),
]


def new_state():
    return SimpleNamespace(u=np.ones(3), t=0.0, log=[0.5], seen={"first": 1.0})


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_state_is_that_of_plain_python(program):
    check_twins(program, X, new_state())


@pytest.mark.parametrize("way", ["native", "cuda"])
@pytest.mark.parametrize("program", [clock, rebinding, restoring])
def test_on_other_back_ends(program, way, simulator):
    check_twins(program, X, new_state(), way=way)


@pytest.mark.parametrize("program", PROGRAMS)
def test_under_a_gradient(program):
    check_twins(program, X, new_state(), transform=ad.grad)


def with_vjp(function):
    return lambda x, state: ad.vjp(function, x, state)


@pytest.mark.parametrize("transform", [ad.jacfwd, ad.jacrev, ad.hessian, with_vjp])
def test_writes_happen_once_under_other_transforms(transform):
    def twice(x, u):
        u[0] += 1
        u[1] += 100
        try:
            return x * u[int(x[2])]
        finally:
            u[1] -= 100

    check_twins(twice, X, np.zeros(3), transform=transform)


def test_a_global_and_a_parameter_stay_in_step():
    weight = ad.Parameter(np.float32([1]), "weight")

    @ad.compile(backend="python")
    def train(limit):
        global steps_taken
        while True:
            ad.ops.assign(weight, weight * 2)
            steps_taken += 1
            assert weight[0] < limit

    start = steps_taken
    with pytest.raises(AssertionError):
        train(20.0)
    assert (steps_taken - start, weight.item()) == (5, 32)


def test_a_call_that_succeeds_follows_one_that_failed():
    compiled, ours, theirs = ad.compile(clock, backend="python"), new_state(), new_state()
    for x in (X, X * 1e40, X):
        assert outcome(compiled, (x, ours)) == outcome(clock, (x, theirs))


def test_an_error_that_was_certain_is_not_remembered():
    compiled, state = ad.compile(certain, backend="python"), new_state()
    with pytest.raises(KeyError):
        compiled(X, state)
    state.seen["missing"] = 4
    assert outcome(compiled, (X, copy.deepcopy(state))) == outcome(certain, (X, state))


def test_code_that_only_changes_objects_pays_nothing_for_failures():
    assert "report_state" not in str(ad.source(ad.grad(rebinding), X, new_state()))
    assert "report_state" in str(ad.source(ad.grad(clock), X, new_state()))


def test_cleanups_of_waiting_recursive_calls_are_refused_on_failure():
    def visit(x, depth):
        x[0] += 1
        try:
            assert depth < 9
            return 0.0 if depth > x[1] else visit(x, depth + 1) + 1
        finally:
            x[0] -= 1

    check_twins(visit, np.array([0.0, 5.0]), 0.0)
    with pytest.raises(ad.CompileError, match="cannot leave the caller's objects"):
        ad.compile(visit, backend="python")(np.array([0.0, 50.0]), 0.0)
