"""An exception reaches the caller with all that the program put in it."""

import dataclasses
import pickle

import numpy as np
import pytest
from frontend.twins import WAYS, picture

import ad_compiler as ad

X = np.array([0.3, -0.7, 1.1])


class Diverged(RuntimeError):
    def __init__(self, step, state):
        super().__init__(f"at step {step}")
        self.step, self.state = step, state


class _NoConvergence(Exception):
    pass


@dataclasses.dataclass
class Rejected(Exception):
    error: float

    def __str__(self):
        return f"off by {self.error:.2f}"


SHARED = ValueError("made once")


def doubling(x):
    for step in range(9):
        x *= 2
        if x[0] > 5:
            raise Diverged(step, x)
    return x.sum()


def with_an_array(x):
    if x[0] > 0:
        raise _NoConvergence(x * 2, {"last": [x[1], 3]})
    return x.sum()


def as_a_dataclass(x):
    if x[0] > 0:
        raise Rejected(x[2])
    return x.sum()


def with_slots(x):
    raise OSError(2, "missing", "data.npy")


def with_a_key(x):
    if x[0] > 0:
        raise KeyError("k")
    return x.sum()


def with_a_number(x):
    if x[0] > 0:
        raise ValueError(x[0])
    return x.sum()


def chained(x):
    try:
        x[0] = 2.0
        if x[1] < 0:
            raise Diverged(3, x[1])
    except Diverged as error:
        raise ValueError(f"gave up after {error.step}") from error
    return x.sum()


def contents(error):
    if error is None:
        return None
    fields = {name: value for name, value in vars(error).items() if name != "__notes__"}
    slots = getattr(error, "errno", None), getattr(error, "filename", None)
    args = ["".join(x) if isinstance(x, str) else x for x in error.args]
    return type(error).__name__, args, fields, slots, contents(error.__cause__)


def left_by(function):
    with pytest.raises(Exception) as caught:
        function(x := X.copy())
    return caught.value, picture((x, contents(caught.value)))


@pytest.mark.parametrize("way", ["python", "native"])
@pytest.mark.parametrize(
    "function",
    [
        *(doubling, with_an_array, as_a_dataclass, with_slots, with_a_key, with_a_number),
        chained,
    ],
)
def test_an_exception_keeps_its_contents(function, way):
    compiled = ad.compile(function, **WAYS[way])
    for _ in range(2):
        error, left = left_by(compiled)
        assert left == left_by(function)[1]
        assert "test_payloads.py" in "".join([str(error), *getattr(error, "__notes__", ())])


def test_under_a_derivative():
    with pytest.raises(Rejected, match=r"off by 1\.10"):
        ad.grad(as_a_dataclass)(X)
    np.testing.assert_array_equal(ad.grad(as_a_dataclass)(-X), np.ones(3))


def test_an_exception_from_outside_stays_itself():
    def fail(x):
        if x > 0:
            raise SHARED

    with pytest.raises(ValueError, match="made once") as caught:
        ad.compile(fail)(1.0)
    assert caught.value is SHARED


def test_an_exit_code_is_refused():
    def leave(x):
        if x > 0:
            raise SystemExit(0)
        return x

    assert ad.compile(leave)(-1.0) == -1.0
    with pytest.raises(ad.CompileError, match="only with a message"):
        ad.compile(leave)(1.0)


def test_an_exception_with_a_payload_does_not_escape_its_handler():
    def caught(x):
        try:
            if x > 0:
                raise KeyError(1)
        except KeyError:
            x = -x
        return x

    assert [ad.compile(caught)(x) for x in (-1.0, 2.0)] == [-1.0, -2.0]


def test_a_message_crosses_to_another_process():
    error = pickle.loads(pickle.dumps(left_by(ad.compile(with_a_key))[0]))
    assert error.args == ("k",)
    assert "test_payloads.py" in str(error)
