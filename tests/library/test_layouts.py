"""Arrays as users hold them."""

import numpy as np
import pytest
from library.checks import assert_same

import ad_compiler as ad


def matrix(rows=3, columns=4):
    return np.random.default_rng(0).normal(size=(rows, columns))


def read_only():
    x = matrix()
    x.flags.writeable = False
    return x


def unaligned():
    x = np.zeros(12 * 8 + 1, np.uint8)[1:].view(np.float64).reshape(3, 4)
    x[...] = matrix()
    return x


WRITABLE = {
    "strided": lambda: matrix(6, 12)[::2, 1::3],
    "reversed": lambda: matrix()[::-1, ::-1],
    "transposed": lambda: matrix(4, 3).T,
    "Fortran": lambda: np.asfortranarray(matrix()),
    "other byte order": lambda: matrix().astype(np.dtype(float).newbyteorder()),
    "unaligned": unaligned,
    "0-d": lambda: np.array(0.7),
    "empty": lambda: matrix(0, 4),
}
READABLE = WRITABLE | {
    "read-only": read_only,
    "broadcast": lambda: np.broadcast_to(matrix(1, 4), (3, 4)),
    "float64 scalar": lambda: np.float64(0.7),
    "float32 scalar": lambda: np.float32(0.7),
}


@pytest.fixture(params=["python", "numba"])
def backend(request, monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", request.param)


def weighted(x):
    return np.sum(np.sin(x).cumsum())


def doubled(x):
    x *= 2


@pytest.mark.parametrize("layout", READABLE)
def test_value_and_gradient(layout, backend):
    x = READABLE[layout]()
    value, gradient = ad.value_and_grad(weighted)(x)
    assert_same(value, weighted(x))
    weights = np.arange(x.size, 0, -1).reshape(x.shape)
    np.testing.assert_allclose(gradient, np.cos(x) * weights, rtol=1e-6)
    assert gradient.shape == x.shape


@pytest.mark.parametrize("layout", WRITABLE)
def test_a_write_reaches_the_callers_array(layout, backend):
    x = WRITABLE[layout]()
    ad.compile(doubled)(x)
    np.testing.assert_array_equal(x, 2 * WRITABLE[layout]())


def test_a_read_only_array_is_not_written(backend):
    x = read_only()
    with pytest.raises(ValueError, match="read-only"):
        ad.compile(doubled)(x)
    np.testing.assert_array_equal(x, matrix())


def test_numpy_sees_the_data_of_a_tensor():
    def halved(x):
        return np.mean(np.concatenate([x, x]), axis=0) / 2

    x = ad.Tensor(np.arange(6).reshape(2, 3))
    assert_same(ad.compile(halved)(x), halved(x))


def test_a_vectorized_function_sees_a_changed_variable():
    scale = 2.0
    scaled = np.vectorize(lambda x: scale * x)
    compiled = ad.compile(lambda x: scaled(x))
    for scale in (2.0, 3.0):
        assert_same(compiled(matrix()), scale * matrix())
