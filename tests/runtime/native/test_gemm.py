"""Matrix products in every layout."""

import ctypes
import itertools
import mmap
import os

import numpy as np
import pytest

from ad_compiler.runtime.native import Context

SOURCE = """
def entry(ctx: Ptr[i64], t: Ptr[i64]) -> i64:
    a = array_data(t, 0, {real})
    b = array_data(t, 1, {real})
    c = array_data(t, 2, {real})
    add = t[16] != 0
    if t[3] == 1:
        return gemm(ctx, t[4], t[5], t[6], a, t[8], t[9], b, t[11], t[12], c, t[14], t[15], add)
    return gemm_batched(
        ctx, t[3], t[7], t[10], t[13], t[4], t[5], t[6],
        a, t[8], t[9], b, t[11], t[12], c, t[14], t[15], add,
    )
"""
random = np.random.default_rng(0)


def by_rows(x):
    return x.copy()


def by_columns(x):
    return x.mT.copy().mT


def scattered(x):
    """Reversed along one axis, with gaps along both."""
    count, rows, columns = x.shape
    view = np.full((count, 2 * rows, 3 * columns), np.nan, x.dtype)[:, ::-2, ::3]
    view[...] = x
    return view


def padded(x):
    count, rows, columns = x.shape
    view = np.full((count, rows + 1, columns + 3), np.nan, x.dtype)[:, :rows, :columns]
    view[...] = x
    return view


LAYOUTS = [by_rows, by_columns, scattered, padded]


class Multiplier:
    def __init__(self, compiled, dtype):
        self.compiled, self.dtype = compiled, dtype

    def __call__(self, a, b, c, accumulate=False, threads=1):
        (count, m, n), k, context = c.shape, a.shape[2], Context(threads)
        strides = [stride // c.itemsize for each in (a, b, c) for stride in each.strides]
        assert self.compiled(a, b, c, count, m, n, k, *strides, accumulate, context=context) == 0
        assert context.live_bytes == 0
        return c

    def integers(self, *shape):
        """Small enough that every order of summation is exact."""
        return random.integers(-4, 5, shape).astype(self.dtype)

    def check(self, count, m, k, n, layouts, accumulate, threads=1):
        a, b, c = self.integers(count, m, k), self.integers(count, k, n), self.integers(count, m, n)
        expected = a @ b + c * accumulate
        operands = (a, b, c if accumulate else np.full_like(c, np.nan))
        a, b, c = (layout(x) for layout, x in zip(layouts, operands, strict=True))
        self(a, b, c, accumulate, threads)
        assert np.array_equal(c, expected), (count, m, k, n, layouts, accumulate)
        if layouts[2] in (scattered, padded):
            assert np.isnan(c.base).sum() == c.base.size - c.size


@pytest.fixture(
    scope="module", params=[("f32", np.float32), ("f64", np.float64)], ids=lambda p: p[0]
)
def multiply(program, request):
    real, dtype = request.param
    return Multiplier(program(SOURCE.format(real=real)), dtype)


def test_every_layout(multiply):
    shapes = [(5, 7, 3), (1, 40, 70), (70, 40, 1), (1, 100, 1), (33, 1, 17), (29, 35, 83)]
    shapes += [(0, 3, 4), (3, 0, 4), (3, 4, 0), (3, 300, 5)]
    for shape, layouts in itertools.product(shapes, itertools.product(LAYOUTS, repeat=3)):
        for accumulate in (False, True):
            multiply.check(1, *shape, layouts, accumulate)


def test_every_edge_of_a_tile(multiply):
    for m, n in itertools.product(range(1, 27), [*range(1, 20), 31, 32, 33, 47, 48, 49, 65, 130]):
        multiply.check(1, m, 19, n, [padded, LAYOUTS[m % 2], padded], accumulate=n % 2)


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_products_large_enough_to_block_and_share(multiply, threads):
    shapes = [(1, 130, 1100, 150), (1, 6, 25, 9000), (1, 6, 30000, 25), (1, 2000, 16, 16)]
    shapes += [(1, 1, 700, 900), (1, 900, 700, 1), (1, 1, 300_000, 1), (1, 1100, 40, 1100)]
    shapes += [(7, 64, 32, 64), (2, 100, 200, 100), (0, 4, 4, 4), (500, 2, 3, 2)]
    layouts = [(by_rows, by_rows, by_rows), (by_rows, by_columns, padded)]
    layouts += [(by_columns, by_rows, by_rows), (scattered, by_columns, scattered)]
    for number, (shape, layout) in enumerate(itertools.product(shapes, layouts)):
        multiply.check(*shape, layout, accumulate=number % 3 == 0, threads=threads)


@pytest.mark.parametrize("threads", [1, 3])
def test_zero_strides(multiply, threads):
    a = np.broadcast_to(multiply.integers(9, 1, 50), (9, 60, 50))
    b = np.broadcast_to(multiply.integers(1, 50, 1), (9, 50, 70))
    c = np.empty((9, 60, 70), multiply.dtype)
    np.testing.assert_array_equal(multiply(a, b, c, threads=threads), a @ b)
    # Products that accumulate into the same elements are summed.
    a, b = multiply.integers(9, 60, 50), multiply.integers(9, 50, 70)
    for axis in range(3):
        total = np.zeros_like(c.sum(axis, keepdims=True))
        strides = [stride * (i != axis) for i, stride in enumerate(total.strides)]
        multiply(a, b, np.lib.stride_tricks.as_strided(total, c.shape, strides), True, threads)
        np.testing.assert_array_equal(total, (a @ b).sum(axis, keepdims=True))


def test_inf_and_nan_reach_exactly_their_rows_and_columns(multiply):
    for (m, k, n), layout in itertools.product([(9, 21, 19), (2, 99, 3)], LAYOUTS):
        a, b = multiply.integers(1, m, k), multiply.integers(1, k, n)
        a[0, 1, -1], b[0, -1, 0], b[0, 3, -1] = np.inf, 0, np.nan
        with np.errstate(invalid="ignore"):
            expected = (a[..., None] * b[:, None]).sum(axis=2)
        np.testing.assert_array_equal(multiply(a, layout(b), np.empty_like(expected)), expected)


def test_rounding_is_small_and_the_same_on_every_run(multiply):
    for m, k, n in [(128, 784, 200), (6, 25088, 25)]:
        a, b = (random.normal(size=(1, *s)).astype(multiply.dtype) for s in [(m, k), (k, n)])
        c = np.empty((1, m, n), multiply.dtype)
        assert len({multiply(a, b, c, threads=3).tobytes() for _ in range(10)}) == 1
        exact = a.astype(np.float64) @ b.astype(np.float64)
        assert np.all(abs(c - exact) <= 4 * np.finfo(c.dtype).eps * (abs(a) @ abs(b)))


@pytest.mark.skipif(os.name != "posix", reason="needs mprotect")
def test_nothing_beyond_an_operand_is_touched(multiply):
    def fenced(x, at_end):
        """A copy that borders on a page which may not be read."""
        pages = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
        for fence in (pages[:page], pages[-page:]):
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), page, 0) == 0
        start = page + (size - x.nbytes) * at_end
        copy = pages[start : start + x.nbytes].view(x.dtype).reshape(x.shape)
        copy[...] = x
        return copy

    page, size = mmap.PAGESIZE, 1 << 20
    shapes = [(1, 1, 1), (7, 5, 3), (13, 9, 19), (3, 37, 2), (51, 301, 131), (2, 1, 70)]
    for (m, k, n), *flags in itertools.product(shapes, *[(False, True)] * 4):
        at_end, *transposed = flags
        a, b, c = (
            fenced(multiply.integers(1, *shape[:: 1 - 2 * flip]), at_end).swapaxes(1, 1 + flip)
            for shape, flip in zip([(m, k), (k, n), (m, n)], transposed, strict=True)
        )
        np.testing.assert_array_equal(multiply(a, b, c), a @ b)


def test_a_batch_that_is_one_product_or_one_sum(multiply):
    for threads in (1, 2, 4, 6):
        a, b = multiply.integers(20, 30, 100), multiply.integers(1, 100, 40)
        c = np.empty((20, 30, 40), multiply.dtype)
        multiply(a, np.broadcast_to(b, (20, 100, 40)), c, threads=threads)
        np.testing.assert_array_equal(c, a @ b)
        for layout in (by_rows, by_columns):
            a, b, total = layout(a), multiply.integers(20, 100, 40), multiply.integers(30, 40)
            expected = total + (a @ b).sum(0)
            c = np.lib.stride_tricks.as_strided(total, c.shape, (0, *total.strides))
            multiply(a, b, c, True, threads)
            np.testing.assert_array_equal(total, expected)


def test_overlapping_rows_of_the_result_are_summed(multiply):
    a, b = multiply.integers(1, 300, 50), multiply.integers(1, 50, 200)
    total, expected = np.zeros((2, 499), multiply.dtype)
    for i, row in enumerate((a @ b)[0]):
        expected[i : i + 200] += row
    windows = np.lib.stride_tricks.sliding_window_view(total, 200, writeable=True)
    multiply(a, b, windows[None], True, threads=2)
    np.testing.assert_array_equal(total, expected)


# LLVM splits vectors that are wider than the processor's, so any machine can run AVX-512's tiles.
@pytest.mark.parametrize(("vector_bytes", "registers", "real"), [(64, 32, "f32"), (16, 16, "f64")])
@pytest.mark.thorough
def test_the_tiles_of_other_processors(python, tmp_path, vector_bytes, registers, real):
    script = f"""
        import sys, pytest
        from ad_compiler.runtime.native.host import Processor
        Processor.vector_bytes, Processor.vector_registers = {vector_bytes}, {registers}
        chosen = "{real} and not other_processors and not {real}-1 and not {real}-2"
        options = ["-q", "-pno:cacheprovider", "--basetemp", {str(tmp_path / "run")!r}]
        sys.exit(pytest.main([{__file__!r}, "-k", chosen, *options]))
    """
    generic = {"NUMBA_CPU_NAME": "generic"} if vector_bytes == 16 else {}
    assert " passed" in python(script, **generic)
