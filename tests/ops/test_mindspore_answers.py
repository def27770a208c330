"""Corners where MindSpore 2.10 on a CPU answers otherwise than NumPy would suggest."""

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler import Tensor, nn, ops

ROW = np.float32([[[0, 1, 2, 3]]])
BYTES = np.uint8([200, 0, 100])
TINY = np.float32([[1e-5, 0]])

ANSWERS = [
    (lambda x: ~x, BYTES, np.array([False, True, False])),
    (lambda x: x.cumsum(0), BYTES, np.int32([200, 200, 300])),
    (lambda x: ops.cumsum(x, 0), BYTES, np.uint8([200, 200, 44])),
    (lambda x: x.cumsum(0, ad.int32), np.float32([1.5, 1.5]), np.int32([1, 3])),
    (lambda x: ops.arange(1, x, 0.1), np.float32(1.3), np.float32([1, 1.1, 1.2])),
    (lambda x: ops.arange(0.0, 2.1, 0.3) * x, np.float32(0), np.zeros(7, "f4")),
    (lambda x: ops.pad(x, (2, -3), "reflect"), ROW, np.float32([[[2, 1, 0]]])),
    (lambda x: ops.pad(x, (-1, 3), "reflect"), ROW, np.float32([[[1, 2, 3, 2, 1, 0]]])),
    (lambda x: ops.pad(x, (2, -1), "circular"), ROW, np.float32([[[1, 2, 0, 1, 2]]])),
    (lambda x: x.max(2, keepdims=True), ROW, np.float32([[[3]]])),
    (lambda x: x.min(2, keepdim=True)[1], ROW, np.int64([[[0]]])),
    (lambda x: x.astype(float), TINY, TINY.astype("f8")),
    (lambda x: ops.cosine_similarity(x, x), TINY, np.float32([0.01])),
]


@pytest.mark.parametrize(("function", "given", "answer"), ANSWERS)
def test_answers(mode, function, given, answer):
    found = mode(function)(Tensor(given)).asnumpy()
    assert (found.dtype, found.shape) == (answer.dtype, answer.shape)
    np.testing.assert_allclose(found.astype("f8"), answer.astype("f8"), rtol=1e-6)


def test_arange_counts_in_float64_where_float32_cannot():
    assert ops.arange(1.7e9, 1.7e9 + 1, 1.0, dtype=ad.float64).tolist() == [1.7e9]


def test_set_data_does_not_truncate():
    count = ad.Parameter([1, 2])
    assert count.set_data(Tensor([3.0, 4.0])).tolist() == [3, 4]
    with pytest.raises(TypeError, match="cannot hold"):
        count.set_data(Tensor([1.5, 2.0]))


def test_conv1d_has_no_data_format_before_its_dtype():
    layer = nn.Conv1d(2, 4, 3, 1, "same", 0, 1, 1, False, "ones", "zeros", ad.float16)
    assert layer.weight.dtype == ad.float16
