"""Every record's value, eagerly and compiled, and its gradient against finite differences."""

import numpy as np
import pytest
from ops.records import RECORDS

import ad_compiler as ad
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
    for dtype in (ad.float16, ad.bfloat16):
        halves = leaves(record.function()(*record.tensors(dtype))[0])
        for result, expected in zip(halves, leaves(record.expected), strict=True):
            assert not is_double(expected) or result.dtype == dtype


@each(RECORDS)
def test_compiled_value(record):
    inputs = record.tensors()
    assert_holds(record, ad.compile(record.function())(*inputs), inputs)


def is_smooth(record):
    arrays = [x for x in record.inputs if is_double(x)]
    varies = any(map(is_double, leaves(record.expected)))
    return record.smooth and varies and bool(arrays) and all(np.isfinite(x).all() for x in arrays)


def objective(record):
    """A number that depends on every float result of the record's first spelling."""
    function, generator = record.function(spellings=1), np.random.default_rng(1)
    weights = [
        Tensor(generator.normal(size=x.shape)) if is_double(x) else None
        for x in leaves(record.expected)
    ]

    def weighted_sum(*inputs):
        pairs = zip(leaves(function(*inputs)), weights, strict=True)
        return sum([(result * weight).sum() for result, weight in pairs if weight is not None])

    return weighted_sum


def float_positions(inputs):
    return tuple(position for position, x in enumerate(inputs) if is_double(x))


def assert_slopes(function, inputs, gradients, step=1e-6):
    """Each gradient predicts a central difference in a random direction."""
    generator = np.random.default_rng(2)
    for position, gradient in zip(float_positions(inputs), leaves(gradients), strict=True):
        x, direction = inputs[position], generator.normal(size=inputs[position].shape)
        assert (gradient.shape, gradient.dtype) == (x.shape, x.dtype)
        above, below = (
            function(*inputs[:position], x + Tensor(shift * direction), *inputs[position + 1 :])
            for shift in (step, -step)
        )
        slope = (above - below).item() / (2 * step)
        assert np.sum(gradient.asnumpy() * direction) == pytest.approx(slope, rel=1e-6, abs=1e-7)


@each(list(filter(is_smooth, RECORDS)))
def test_gradient(record):
    function, inputs = objective(record), record.tensors()
    # Without `compile`, these closures would share which of their numbers have been seen to vary.
    gradient = ad.compile(ad.grad(function, float_positions(inputs)))
    assert_slopes(function, inputs, gradient(*inputs))


# Those with more to lower than one element-wise primitive. Each string is one native compile.
NATIVE = [
    "softmax gelu softplus mish cross_entropy nll_loss layer_norm group_norm batch_norm",
    "conv2d Conv2D MaxPool AvgPool max_pool2d adaptive_avg_pool1d dense",
    "gather gather_d embedding scatter tensor_scatter_add unsorted_segment_sum masked_select pad",
    "LSTM cumsum cumprod topk sort norm prod einsum tile roll split clip_by_global_norm",
]


def first_records(names):
    return [next(r for r in RECORDS if r.names[0] == name and is_smooth(r)) for name in names]


def batched(functions, counts):
    """One function of all the inputs of these functions, which returns a list of their results."""
    stops = np.cumsum(counts).tolist()
    parts = list(zip(functions, [0, *stops], stops, strict=False))
    return lambda *inputs: [function(*inputs[start:stop]) for function, start, stop in parts]


@pytest.mark.parametrize("names", NATIVE, ids=lambda names: names.split()[0])
def test_native_value_and_gradient(names, monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "numba")
    records = first_records(names.split())
    inputs = [x for record in records for x in record.tensors()]
    each_sum = batched(map(objective, records), [len(record.inputs) for record in records])

    def total(*inputs):
        return sum(each_sum(*inputs))

    value, gradients = ad.value_and_grad(total, float_positions(inputs))(*inputs)
    assert value.item() == pytest.approx(total(*inputs).item(), rel=1e-12)
    assert_slopes(total, inputs, gradients)


@each(first_records(" ".join(NATIVE).split()))
def test_second_derivative(record):
    inputs = record.tensors()
    gradient = ad.grad(objective(record), float_positions(inputs))

    def steepness(*inputs):
        return sum([(part * part).sum() for part in leaves(gradient(*inputs))])

    curvature = ad.compile(ad.grad(steepness, float_positions(inputs)))
    assert_slopes(ad.compile(steepness), inputs, curvature(*inputs), step=1e-5)


def test_native_updates_in_place():
    records = [record for record in RECORDS if record.changes]
    inputs = [record.tensors(np.float32) for record in records]
    run = batched([record.function() for record in records], list(map(len, inputs)))
    results = ad.compile(run, backend="numba")(*leaves(inputs))
    for record, result, own in zip(records, results, inputs, strict=True):
        assert_holds(record, result, own, np.float32)
