"""A loop that checks floats has no early exit, and still raises the error that comes first."""

import math

import numpy as np
import pytest

import ad_compiler as ad


def logs_and_exponentials(x, divisor):
    total = 0.0
    for value in x:
        total += math.log(value) + math.exp(value)
        if value > 5:
            total += 1.0 / divisor
    return total


@pytest.mark.parametrize("length", [50, 50_000])
def test_the_earliest_error_is_raised(length):
    compiled = ad.compile(logs_and_exponentials, backend="numba")
    faults = {ValueError: -1.0, OverflowError: 1e4, ZeroDivisionError: 6.0}
    assert compiled(np.ones(length), 0.0) == pytest.approx(length * math.e)
    for error, value in faults.items():
        for later in faults.values():
            x = np.ones(length)
            x[length // 3], x[length // 3 + 1], x[-1] = value, later, later
            with pytest.raises(error):
                logs_and_exponentials(x, 0.0)
            with pytest.raises(error):
                compiled(x, 0.0)


def test_the_checks_wait_for_the_end_of_the_loop():
    assert "earliest" in ad.source(ad.compile(logs_and_exponentials), np.ones(50), 1.0).lowered


def test_a_loop_that_fills_an_argument_stops_at_once():
    def fill(out, x):
        for i in range(len(x)):
            out[i] = math.sqrt(x[i])

    out = np.zeros(4)
    with pytest.raises(ValueError, match="domain"):
        ad.compile(fill, backend="numba")(out, np.array([4.0, -1, 9, 16]))
    assert out.tolist() == [2, 0, 0, 0]
