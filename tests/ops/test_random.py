"""Random numbers: their distributions, their seeds, and their life in compiled code."""

import numpy as np
import pytest
from scipy import stats

import ad_compiler as ad
from ad_compiler import Tensor, ops

COUNT = 20_000


@pytest.fixture(autouse=True)
def seeded():
    ad.set_seed(11)


@pytest.mark.parametrize(
    ("draw", "distribution"),
    [
        (lambda: ops.rand(COUNT), stats.uniform()),
        (lambda: ops.rand_like(ops.zeros(COUNT, ad.float64)), stats.uniform()),
        (lambda: ops.UniformReal()((COUNT,)), stats.uniform()),
        (lambda: ops.uniform((COUNT,), Tensor(-1.0), Tensor(3.0)), stats.uniform(-1, 4)),
        (lambda: ops.randn(COUNT, dtype=ad.float16), stats.norm()),
        (lambda: ops.randn_like(ops.zeros(COUNT)), stats.norm()),
        (lambda: ops.standard_normal((COUNT,)), stats.norm()),
        (lambda: ops.StandardNormal(seed=3)((COUNT,)), stats.norm()),
        (lambda: ops.normal((COUNT,), 2.0, 3.0), stats.norm(2, 3)),
    ],
)
def test_continuous_distributions(draw, distribution):
    sample = draw().asnumpy().astype(np.float64)
    assert sample.shape == (COUNT,)
    assert stats.kstest(sample, distribution.cdf).pvalue > 1e-3
    assert abs(np.corrcoef(sample[1:], sample[:-1])[0, 1]) < 0.03


@pytest.mark.parametrize(
    ("draw", "shares"),
    [
        (lambda: ops.randint(1, 4, (COUNT,)), [0, 1 / 3, 1 / 3, 1 / 3]),
        (lambda: ops.uniform((COUNT,), 0, 2, dtype=ad.int32), [0.5, 0.5]),
        (lambda: ops.bernoulli(ops.zeros(COUNT, ad.int32), 0.2), [0.8, 0.2]),
        (lambda: ops.multinomial(Tensor([2.0, 0, 6]), COUNT), [0.25, 0, 0.75]),
        (lambda: ops.multinomial(Tensor([[1.0, 3]] * COUNT), 2, False)[:, 1], [0.75, 0.25]),
    ],
)
def test_discrete_distributions(draw, shares):
    found = np.bincount(draw().asnumpy()) / COUNT
    np.testing.assert_allclose(found, shares, rtol=0.05)


def test_shuffle_permutes_rows():
    rows = ops.shuffle(ops.arange(100).reshape(50, 2)).tolist()
    assert rows != sorted(rows) == np.arange(100).reshape(50, 2).tolist()


def test_float16_never_rounds_up_to_one():
    assert ops.rand(10 * COUNT, dtype=ad.float16).max() < 1


def test_a_seed_repeats_a_sequence_and_keeps_it_apart():
    def draws():
        return [ops.rand(3).tolist(), ops.rand(3, seed=5).tolist(), ops.rand(3, seed=5).tolist()]

    first = draws()
    assert first[0] != first[1] != first[2]
    ad.set_seed(11)
    assert (draws(), ad.get_seed()) == (first, 11)
    ad.set_seed(12)
    other = draws()
    assert other[0] != first[0]
    assert other[1:] == first[1:]


@pytest.mark.parametrize("backend", ["python", "numba"])
def test_compiled_draws_are_fresh_and_equal_to_eager_ones(backend):
    def noisy(x):
        for _ in range(x.shape[0]):
            x = x + ops.rand_like(x)
        return ops.dropout(x, 0.25) + ops.randn(x.shape) + ops.randint(0, 9, x.shape)

    x, compiled = ops.zeros(20), ad.compile(noisy, backend=backend)
    eager = [noisy(x).asnumpy() for _ in range(2)]
    ad.set_seed(11)
    np.testing.assert_allclose([compiled(x).asnumpy() for _ in range(2)], eager, atol=1e-5)
    assert not np.allclose(*eager)
    assert ad.cache_info(compiled).compiles <= 1


def test_dropout_keeps_the_mean():
    kept = ops.dropout(ops.ones(COUNT), 0.2).asnumpy()
    assert set(kept) == {0, 1.25}
    assert kept.mean() == pytest.approx(1, abs=0.02)
    output, mask = ops.Dropout(keep_prob=0.25)(ops.ones(COUNT))
    np.testing.assert_array_equal(output.asnumpy(), 4 * mask.asnumpy())
    assert mask.asnumpy().mean() == pytest.approx(0.25, abs=0.02)


def test_dropout_at_its_limits(mode):
    @mode
    def limits(x):
        return ops.dropout(x, 0.0), ops.dropout(x, 1.0), ops.dropout(x, 0.5, training=False)

    assert [y.tolist() for y in limits(Tensor([1.0, 2.0]))] == [[1, 2], [0, 0], [1, 2]]


def test_channel_dropout_drops_whole_channels():
    for dropped in (ops.dropout1d(ops.ones((8, 8, 6))), ops.dropout2d(ops.ones((8, 8, 2, 3)))):
        assert set(dropped.reshape(64, 6).sum(1).tolist()) == {0, 12}


def test_the_adjoint_sees_the_mask_of_its_forward_pass():
    def twice_dropped(x):
        for _ in range(2):
            x = ops.dropout(x, 0.5)
        return x

    differentiate = ad.value_and_grad(twice_dropped)
    (first, d_first), (second, d_second) = (differentiate(ops.ones(200)) for _ in range(2))
    assert d_first.tolist() == first.tolist() != second.tolist() == d_second.tolist()


def test_a_dropout_rate_of_zero_draws_nothing_but_moves_the_stream():
    def step(x, rate):
        return ops.dropout(x, rate), ops.rand(3)

    x = ops.ones(5)
    none, some = (ad.source(lambda x, p=p: ops.dropout(x, p), x).forward for p in (0.0, 0.5))
    assert "random_bits" in some and "random_bits" not in none
    eager = step(x, 0.0)
    ad.set_seed(11)
    assert [part.tolist() for part in ad.compile(step)(x, 0.0)] == [part.tolist() for part in eager]
