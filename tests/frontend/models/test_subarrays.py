"""Subclasses of ndarray do what they do in NumPy, or are refused."""

import copy

import numpy as np
import pytest

import ad_compiler as ad
from tests.frontend.agreement import check_program

X = np.random.default_rng(0).uniform(0.5, 2, 4)


class Traced(np.ndarray):
    """Tells from what it was derived, and in how many steps."""

    def __array_finalize__(self, obj):
        self.steps = getattr(obj, "steps", 0) + 1
        self.source = type(obj).__name__


class Rotation(np.ndarray):
    scale = 2.0

    def __new__(cls, values):
        values = np.array(values, dtype=float)
        made = super().__new__(cls, values.shape, float, values)
        made.values = values
        return made

    def __init__(self, values):
        self.count = len(values)

    @property
    def head(self):
        return self.values[0] * self.scale

    @head.setter
    def head(self, value):
        self[0] = value

    def __mul__(self, other):
        return super().__mul__(other) + 1

    def __rmul__(self, other):
        return "reflected"

    def __getitem__(self, key):
        return 3 * np.ndarray.__getitem__(self, key)


class Logged(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        inputs = [x.view(np.ndarray) if isinstance(x, Logged) else x for x in inputs]
        if "out" in options:
            options["out"] = tuple(np.asarray(x) for x in options["out"])
        result = super().__array_ufunc__(ufunc, method, *inputs, **options)
        result = np.asarray(result).view(Logged)
        result.by = ufunc.__name__, method
        return result

    def __array_function__(self, function, types, args, options):
        return function.__name__, super().__array_function__(function, types, args, options)


class Marked(Logged):
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return ufunc.__name__, [type(x).__name__ for x in inputs]


OUTSIDE = X.copy().view(Traced)


class Wrapping(np.ndarray):
    def __array_wrap__(self, array, context=None, return_scalar=False):
        return 0.0


def updated(a, b):
    before = a
    a += b
    return a, a is before


def written(x):
    r = Rotation(x)
    r.head = x[1] ** 2
    return r.head, r.count, r


def in_a_loop(x):
    t = x.copy().view(Traced)
    while t[0] < 20:
        t = t * x + 1 if t[1] > 3 else t + 2
    return float(np.linalg.norm(t) * t.steps + Rotation(x).head + t.sum())


def assert_alike(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, tuple | list):
        for pair in zip(actual, expected, strict=True):
            assert_alike(*pair)
    elif isinstance(expected, np.ndarray | np.number | float):
        np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), 1e-12, strict=True)
        own = [sorted(getattr(x, "__dict__", {}).items()) for x in (actual, expected)]
        assert_alike(*own)
    else:
        assert actual == expected


AGREEING = {
    "operators": lambda x, t: (t + 1, 2 * t, x - t, t / t[1:2], -t, abs(t), t**2, t @ x, x < t),
    "ufuncs": lambda x, t: (np.sin(t), np.add(x, t), np.add.reduce(t), np.exp(x, out=t)),
    "reductions": lambda x, t: (t.sum(), np.max(t), t.mean(), t.reshape(2, 2).prod(axis=0)),
    "items": lambda x, t: (t[0], t[1:], t[[0, 2]], t[x > 1], t[..., 0], *t.reshape(2, 2)),
    "views": lambda x, t: (t.T, t.copy(), t.ravel(), t.flatten(), t.astype(int), t.view()),
    "plain": lambda x, t: (np.asarray(t), np.array([t, t]), np.linalg.norm(t), np.dot(t, t)),
    "more plain": lambda x, t: (np.where(t > 1, t, 0), np.outer(t, x), np.cross(t[1:], t[:3])),
    "questions": lambda x, t: (
        *(isinstance(t, np.ndarray), type(t) is Traced, len(t), t.shape),
        *(hasattr(t, "steps"), hasattr(t, "other"), callable(t), np.asanyarray(t) is t),
    ),
    "updates": lambda x, t: (
        updated(t, x),
        updated(x.copy(), t),
        updated(x[0], t),
        updated([1, 2, 3, 4], t),
    ),
    "own operators": lambda x, t: (Rotation(x) * 2, 2 * Rotation(x), x * Rotation(x)),
    "a scalar goes first": lambda x, t: np.asarray(x[0] * Rotation(x)),
    "its dict": lambda x, t: (t.__dict__.update(mark=x[0]), "mark" in t.__dict__, [*vars(t)], t),
    "past a property": lambda x, t: (vars(r := Rotation(x)).update(head=0.0), r.head, r),
    "own members": lambda x, t: (written(x), Rotation(x)[1]),
    "ufunc hook": lambda x, t: [f(x.view(Logged)) for f in (np.sin, lambda y: x + y**2)],
    "hook in place": lambda x, t: (updated(x.copy().view(Logged), 1), x.view(Logged) ** 2),
    "copies": lambda x, t: (
        *(copy.copy(t), np.array(t, subok=True), np.asanyarray(t, np.float32)),
        np.array(t, subok=True, copy=None) is t,
    ),
    "reductions by the hook": lambda x, t: (x.view(Logged).sum(), x.view(Logged).max(axis=0)),
    "two hooks": lambda x, t: (
        *(x.view(Logged) + x.view(Marked), np.multiply(x.view(Logged), x.view(Marked))),
        *(x.view(Marked) - x.view(Logged), x.view(Logged) < x.view(Marked)),
    ),
    "from outside": lambda x, t: (OUTSIDE * x, OUTSIDE.steps, OUTSIDE),
    "function hook": lambda x, t: np.linalg.norm(x.view(Logged)),
}
REFUSED = {
    "wrap": lambda x, t: x.view(Wrapping) + 1,
    "two classes": lambda x, t: t + Rotation(x),
    "a function": lambda x, t: np.sort(t),
    "a function in Python": lambda x, t: np.ones(4, like=t),
    "more dimensions": lambda x, t: np.array(t, subok=True, ndmin=2),
    "assignment by own items": lambda x, t: Rotation(x).__setitem__(slice(2), 1.0),
    "an attribute on one path": lambda x, t: (x[0] > 5 and setattr(t, "mark", 1), t),
    "a method": lambda x, t: t.cumsum(),
    "iteration by own items": lambda x, t: list(Rotation(x)),
    "NumPy's class": lambda x, t: x.view(np.ma.MaskedArray),
    "part of a buffer": lambda x, t: np.ndarray.__new__(Traced, 2, float, x),
    "text": lambda x, t: f"{t}",
    "deep copy": lambda x, t: copy.deepcopy(t),
}


def run(case, x):
    return case(x, x.copy().view(Traced))


@pytest.mark.parametrize("name", AGREEING)
def test_it_agrees_with_numpy(name):
    assert_alike(ad.compile(run, backend="python")(AGREEING[name], X), run(AGREEING[name], X))


@pytest.mark.parametrize("name", REFUSED)
def test_the_rest_is_refused(name):
    with pytest.raises(ad.CompileError):
        ad.compile(run, backend="python")(REFUSED[name], X)


def test_one_from_outside_is_read_afresh_and_can_be_changed():
    outside = X.copy().view(Traced)

    def step(x):
        outside[0] += x[0]
        outside.steps += 1
        return np.asarray(outside).sum() * getattr(outside, "scale", 1.0)

    compiled, steps = ad.compile(step, backend="python"), outside.steps
    assert compiled(X) == pytest.approx(X.sum() + X[0])
    outside.scale = 2.0
    assert compiled(X) == pytest.approx(2 * (X.sum() + 2 * X[0]))
    assert (outside[0], outside.steps) == (pytest.approx(3 * X[0]), steps + 2)


def test_gradients_pass_through_branches_and_loops():
    check_program(in_a_loop, [X, X + 1])
