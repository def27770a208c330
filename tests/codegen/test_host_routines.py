"""A routine that Python evaluates for native code."""

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler.primitives.routines import helper, host_routine, like_last
from ad_compiler.tracer.array import FUNCTIONS
from ad_compiler.tracer.staging import apply


@helper
def mirrored_row(x, scale):
    if x.sum() > 1e6:
        raise ValueError
    return x[::-1] * scale


mirror = host_routine(
    "mirror",
    "mirrored_row(a, scale)",
    infer=like_last,
    vjp=lambda _, d, y, x, scale: mirror(d, scale=scale),
    linear=True,
    failure=(ValueError, "too large to mirror"),
)


def loss(rows):
    total = 0.0
    for row in rows:
        total += np.sum(np.unwrap(row) * np.arange(len(row)))
    return total


@pytest.mark.parametrize("backend", ["numba", "python"])
def test_it_gets_run_time_sizes_and_fails_at_the_users_line(backend, monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", backend)
    ad.compile(np.sin)(1.0)  # binds NumPy's functions to their rules
    monkeypatch.setitem(FUNCTIONS, np.unwrap, lambda x: apply(mirror, x, scale=x.extents[0]))
    gradient = ad.grad(loss)
    for length in (70, 80, 90):
        rows = np.ones((3000, length))
        assert np.array_equal(gradient(rows), rows * length * np.arange(length)[::-1])
    rows[2000] = 1e6
    with pytest.raises(ValueError, match="in loss"):
        gradient(rows)
