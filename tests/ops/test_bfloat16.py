"""Every operator in bfloat16, against itself in float32."""

import numpy as np
import pytest
from ops.test_records import (
    NARROWABLE,
    NATIVE,
    batched,
    each,
    first_records,
    float_positions,
    is_smooth,
    leaves,
)

import ad_compiler as ad
from ad_compiler import Tensor

pytestmark = pytest.mark.thorough


def assert_bfloat16_follows_float32(records, backend):
    """On the same inputs, values and gradients differ by a few roundings of the largest."""
    halves = [x for record in records for x in record.tensors(ad.bfloat16)]
    singles = [x.float() if getattr(x, "dtype", None) == ad.bfloat16 else x for x in halves]
    positions = float_positions([x for record in records for x in record.inputs])
    run = batched([r.function(spellings=1) for r in records], [len(r.inputs) for r in records])

    def total(*inputs):
        results = [x for x in leaves(run(*inputs)) if isinstance(x, Tensor)]
        results = [x.reshape(-1) for x in results if x.is_floating_point()]
        return sum([(x.float() * ad.ops.arange(1, x.size + 1)).sum() for x in results]), *results

    gradient = ad.compile(ad.grad(total, positions, has_aux=True), backend=backend)
    for half, single in zip(leaves(gradient(*halves)), leaves(gradient(*singles)), strict=True):
        assert half.dtype == ad.bfloat16
        size = max(1, np.abs(single.asnumpy()).max(initial=0))
        np.testing.assert_allclose(half.float().asnumpy(), single.asnumpy(), 0, size / 16)


@pytest.mark.filterwarnings("ignore:the gradient by an input is exactly zero")
@each(list(filter(is_smooth, NARROWABLE)))
def test_value_and_gradient(record):
    assert_bfloat16_follows_float32([record], "python")


@pytest.mark.parametrize("names", NATIVE, ids=lambda names: names.split()[0])
def test_native_value_and_gradient(names):
    records = [r for r in first_records(names.split()) if r.follows_dtype]
    assert_bfloat16_follows_float32(records, "numba")
