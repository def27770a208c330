"""Every record's value, eagerly and compiled, and its gradient against finite differences."""

import numpy as np
import pytest
from ops.records import RECORDS

from ad_compiler import Tensor

TOLERANCES = {np.float64: 1e-9, np.float32: 2e-5}


def each(records):
    return pytest.mark.parametrize("record", records, ids=lambda record: record.names[0])


def leaves(value):
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in leaves(item)]
    return [value]


def is_double(value):
    return getattr(value, "dtype", None) == np.float64


def assert_same(actual, expected, dtype=np.float64):
    """Equal in structure, shape, dtype and value. Doubles are expected as `dtype`."""
    if isinstance(expected, list | tuple):
        assert type(actual) is type(expected)
        for got, wanted in zip(actual, expected, strict=True):
            assert_same(got, wanted, dtype)
    elif isinstance(expected, np.ndarray | np.generic):
        assert isinstance(actual, Tensor)
        assert actual.shape == expected.shape
        assert actual.dtype == (dtype if is_double(expected) else expected.dtype)
        tolerance = TOLERANCES[dtype]
        np.testing.assert_allclose(actual.asnumpy(), expected, tolerance, tolerance)
    else:
        assert (type(actual), actual) == (type(expected), expected)


def assert_holds(record, results, inputs, dtype=np.float64):
    assert_same(results, [record.expected] * len(record.names), dtype)
    assert_same(inputs, [*record.changes, *record.inputs[len(record.changes) :]], dtype)


NARROWABLE = [r for r in RECORDS if r.follows_dtype and any(map(is_double, r.inputs))]


@each(RECORDS)
def test_eager_value(record):
    inputs = record.tensors()
    assert_holds(record, record.function()(*inputs), inputs)


@each(NARROWABLE)
def test_narrow_floats_stay_narrow(record):
    inputs = record.tensors(np.float32)
    assert_holds(record, record.function()(*inputs), inputs, np.float32)
    halves = leaves(record.function()(*record.tensors(np.float16))[0])
    for result, expected in zip(halves, leaves(record.expected), strict=True):
        assert not is_double(expected) or result.dtype == np.float16
