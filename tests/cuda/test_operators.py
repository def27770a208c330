"""Every record of the operator table on the CUDA device."""

import numpy as np
import pytest
from ops.records import RECORDS
from ops.test_records import assert_holds, each, float_positions, is_smooth, leaves, objective

import ad_compiler as ad

pytestmark = pytest.mark.cuda_toolkit


@each(RECORDS)
def test_value(record):
    inputs = record.tensors()
    assert_holds(record, ad.compile(record.function())(*inputs), inputs)


@each(list(filter(is_smooth, RECORDS)))
def test_gradient(record):
    function, inputs = objective(record), record.tensors()
    gradient = ad.grad(function, float_positions(inputs))
    got, expected = (
        leaves(ad.compile(lambda *xs: gradient(*xs), backend=backend)(*inputs))
        for backend in ("numba", "python")
    )
    for a, b in zip(got, expected, strict=True):
        np.testing.assert_allclose(a.asnumpy(), b.asnumpy(), 1e-9, 1e-11)
