"""Many small shares of a cotangent add up in narrow dtypes too."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ad_compiler as ad


def average(table, ids):
    return np.mean(table[ids].astype(np.float32))


@pytest.mark.parametrize("backend", ["python", "numba"])
@pytest.mark.parametrize("dtype, count, rtol", [("f2", 8192, 1e-3), ("f4", 1_500_000, 1e-6)])
def test_a_gather_with_many_repeats(dtype, count, rtol, backend):
    gradient = ad.grad(ad.compile(average, backend=backend))
    for repeats in (count, 4, count // 2):  # the length becomes a run-time size
        found = gradient(np.ones(2, dtype), np.zeros(repeats, np.int64))
        assert found.dtype == dtype
        assert_allclose(found, [1, 0], rtol=rtol)


def test_a_float16_weight_that_a_long_loop_uses():
    def total(w, steps):
        result = np.float32(0)
        for _ in range(steps):
            result += np.sum(w * w)
        return result

    assert ad.grad(total)(np.full(2, 0.5, np.float16), 6000).tolist() == [6000, 6000]
