"""Composites keep sizes symbolic, and routines work under `vmap` and in float32."""

import tracemalloc

import numpy as np
import pytest

import ad_compiler as ad


def composites(x):
    n, column = len(x), x[:, 0]
    gram = x @ x.T + np.eye(n)
    return [
        np.linspace(0, 1, n) * np.roll(column, 1) + np.gradient(column),
        np.pad(x, 1, "reflect"),
        np.tile(x, (2, 1)) + np.repeat(x, 2, axis=0),
        np.convolve(column, column, "same") + np.cumsum(np.sort(column)),
        np.einsum("ij,kj->ik", x, x) + np.triu(gram) + np.diag(np.diag(gram)),
        np.linalg.solve(gram, x) + np.median(x, axis=0) + x.std(axis=0),
        np.zeros(np.prod(x.shape)).reshape(x.shape) + np.interp(x, np.arange(n), column),
    ]


def test_new_sizes_need_no_new_compile():
    compiled, counts = ad.compile(composites), []
    for n in (20, 21, 37, 64):
        x = np.random.default_rng(n).normal(size=(n, 3))
        for got, want in zip(compiled(x), composites(x), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-12)
        counts.append(ad.cache_info(compiled).compiles)
    assert counts[1] == counts[-1]


def routines(a):
    gram = a @ a.T + np.eye(len(a), dtype=a.dtype)
    return np.linalg.slogdet(gram)[1] + np.linalg.eigvalsh(gram)[0] + np.sort(a[0]).cumprod()[1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gradients_of_routines_under_vmap(dtype):
    batch = np.random.default_rng(0).normal(size=(4, 3, 3)).astype(dtype)
    gradients = ad.vmap(ad.grad(routines))(batch)
    assert gradients.dtype == dtype
    expected = [ad.grad(routines)(a.astype(np.float64)) for a in batch]
    np.testing.assert_allclose(gradients, expected, atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    "chain", [np.linalg.multi_dot, lambda factors: np.einsum("ij,jk,kl", *factors)]
)
def test_a_chain_of_products_is_taken_in_the_cheap_order(chain):
    tall = np.ones((2000, 2))
    compiled = ad.compile(lambda a, b: chain([a, b, a]), backend="python")
    assert (compiled(tall, tall.T.copy()) == 4000).all()
    tracemalloc.start()
    compiled(tall, tall.T.copy())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * tall.nbytes  # the product of the first two is 1000 times as large
