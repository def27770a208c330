"""A program that was lowered before skips the passes, and is never taken for another."""

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler.runtime.backends import native_backend


@pytest.fixture
def passes(monkeypatch, tmp_path):
    """Each block that the passes for native code have been given."""
    monkeypatch.setenv("AD_COMPILER_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("AD_COMPILER_BACKEND", "numba")
    monkeypatch.delenv("AD_COMPILER_VERIFY", raising=False)
    seen, optimised = [], native_backend.optimised
    monkeypatch.setattr(native_backend, "optimised", lambda x: seen.append(x) or optimised(x))
    return seen


def test_a_twin_is_not_lowered_again_and_raises_its_own_errors(passes):
    First, Second = (type("Refusal", (Exception,), {}) for _ in range(2))

    def first(x):
        if x[0] < 0:
            raise First(f"got {x}")
        return x[1:] * np.array([2.0, 3.0])[x.argmin() % 2], x[x > 2]

    def second(y):
        if y[0] < 0:
            raise Second(f"got {y}")
        return y[1:] * np.array([2.0, 3.0])[y.argmin() % 2], y[y > 2]

    for function, error, x in [(first, First, np.arange(40.0)), (second, Second, np.ones(50))]:
        compiled = ad.compile(function)
        for ours, theirs in zip(compiled(x), function(x), strict=True):
            np.testing.assert_array_equal(ours, theirs)
        with pytest.raises(error, match=rf"got \[-1[\s\S]*in {function.__name__}"):
            compiled(x - x[0] - 1)
    assert len(passes) == 1


def test_any_difference_that_matters_is_another_program(passes):
    x = np.random.default_rng(0).normal(size=(40, 30))
    functions = [
        lambda x: x[1:] + 0.0,
        lambda x: x[2:] + 0.0,
        lambda x: x[2:] * 0.0,
        lambda x: x[2:] * -0.0,
        lambda x: x[2:] * np.repeat(np.array([1.0, 2.0]), 15),
        lambda x: x[2:] * np.repeat(np.array([1.0, 3.0]), 15),
        lambda x: x[1:] - x[:-1],
        lambda x: x[:-1] - x[1:],
        lambda x: (x[:-1] - x[1:]).astype(np.float32),
    ]
    texts = [ad.source(function, x).lowered for function in functions]
    assert len(passes) == len(functions)
    assert [ad.source(function, x).lowered for function in functions] == texts
    assert len(passes) == len(functions)
