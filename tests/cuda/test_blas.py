"""What cuBLAS is asked to do, with NumPy reading the arguments as its documentation does."""

import ctypes
import itertools
import types

import numpy as np
import nvidia_stand_ins as stand_ins
import pytest

from ad_compiler.runtime.cuda.memory import Pool


@pytest.fixture
def blas(monkeypatch):
    host = types.SimpleNamespace(
        pool=Pool(int),
        stream=0,
        _bytes=lambda at, count: np.ctypeslib.as_array((ctypes.c_uint8 * count).from_address(at)),
    )
    return stand_ins.module(monkeypatch, "blas", stand_ins.Libraries(host)).Blas(host)


def planned(blas, *stacks):
    steps = [[stride // 8 for stride in stack.strides] for stack in stacks]
    batch, extents = [2, *(each[0] for each in steps)], (*stacks[2].shape[1:], stacks[0].shape[2])
    return blas.planned(
        ("float64", "float64"), batch, extents, [(None, *each[1:]) for each in steps]
    )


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
        planned(blas, a, b, c)(a.ctypes.data, b.ctypes.data, c.ctypes.data, accumulate, 256)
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
