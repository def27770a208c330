"""What cuBLAS is asked to do, with NumPy reading the arguments as its documentation does."""

import ctypes
import importlib
import itertools
import sys
import types

import numpy as np
import pytest

from ad_compiler.runtime.cuda.memory import Pool


def matrix(address, rows, columns, leading, is_transposed):
    if is_transposed:
        return matrix(address, columns, rows, leading, False).T
    assert leading >= rows
    words = (ctypes.c_double * ((columns - 1) * leading + rows)).from_address(address)
    return np.ndarray((rows, columns), buffer=words, strides=(8, 8 * leading))


def dgemm_strided_batched(_, flip_a, flip_b, m, n, k, alpha, *rest):
    a, lda, step_a, b, ldb, step_b, beta, c, ldc, step_c, count = rest
    alpha, beta = (ctypes.c_double.from_address(x).value for x in (alpha, beta))
    for i in range(count):
        left = matrix(a + 8 * i * step_a, m, k, lda, flip_a)
        right = matrix(b + 8 * i * step_b, k, n, ldb, flip_b)
        result = matrix(c + 8 * i * step_c, m, n, ldc, False)
        result[...] = alpha * left @ right + beta * result


@pytest.fixture
def blas(monkeypatch):
    others = ("create", "set_stream", "set_workspace", "sgemm_strided_batched")
    cublas = types.SimpleNamespace(**dict.fromkeys(others, lambda *_: 0))
    cublas.dgemm_strided_batched = dgemm_strided_batched
    monkeypatch.setitem(sys.modules, "nvmath.bindings", types.SimpleNamespace(cublas=cublas))
    spec = importlib.util.find_spec("ad_compiler.runtime.cuda.blas")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.Blas(types.SimpleNamespace(pool=Pool(int), stream=0))


def planned(blas, *stacks):
    steps = [[stride // 8 for stride in stack.strides] for stack in stacks]
    batch, extents = [2, *(each[0] for each in steps)], (*stacks[2].shape[1:], stacks[0].shape[2])
    return blas.planned(8, batch, extents, [(None, *each[1:]) for each in steps])


@pytest.mark.parametrize("accumulate", [False, True])
def test_every_order_of_storage(blas, accumulate):
    generator = np.random.default_rng(0)

    def stack(rows, columns, by_rows):
        memory = generator.normal(size=(2, 6, 7))
        return (memory if by_rows else memory.swapaxes(1, 2))[:, :rows, :columns]

    for (m, n, k), orders in itertools.product(
        itertools.product((1, 3), (1, 4), (1, 5)), itertools.product((False, True), repeat=3)
    ):
        a, b, c = map(stack, (m, k, m), (k, n, n), orders)
        expected = a @ b + accumulate * c
        planned(blas, a, b, c)(a.ctypes.data, b.ctypes.data, c.ctypes.data, accumulate, 0)
        np.testing.assert_allclose(c, expected, atol=1e-14)


def test_other_strides_are_left_to_the_tiled_kernel(blas):
    x = np.zeros((2, 6, 6))
    for odd in (
        x[:, ::2, ::2],
        x[:, 2::-1, :3],
        x[::-1, :3, :3],
        np.broadcast_to(x[:, :1, :3], (2, 3, 3)),
    ):
        assert planned(blas, odd, x[:, :3, :3], x[:, 3:, 3:]) is None
