import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler import initializer as init

SHAPE = (200, 100, 3)  # a fan in of 300, and a fan out of 600


def drawn(initializer, shape=SHAPE):
    ad.set_seed(1)
    return init.initializer(initializer, shape).asnumpy()


@pytest.mark.parametrize(
    ("initializer", "mean", "deviation", "reach"),
    [
        ("normal", 0, 0.01, None),
        ("uniform", 0, 0.07 / 3**0.5, 0.07),
        (init.Normal(2, 1), 1, 2, None),
        (init.TruncatedNormal(), 0, 0.01, None),
        (init.TruncatedNormal(2, 1, -1, 3), 1, 1.079, 2),
        ("he_uniform", 0, (2 / 300) ** 0.5, (6 / 300) ** 0.5),
        (init.HeNormal(0.5, "fan_out"), 0, (1.6 / 600) ** 0.5, None),
        (init.HeNormal(nonlinearity="tanh"), 0, 5 / 3 / 300**0.5, None),
        ("XavierUniform", 0, (2 / 900) ** 0.5, (6 / 900) ** 0.5),
        (init.XavierNormal(2), 0, 2 * (2 / 900) ** 0.5, None),
        (init.VarianceScaling(3), 0, 0.1, 0.2274),
    ],
)
def test_distributions(initializer, mean, deviation, reach):
    values = drawn(initializer)
    assert values.dtype == np.float32
    assert values.mean() == pytest.approx(mean, abs=0.02 * deviation)
    assert values.std() == pytest.approx(deviation, rel=0.02)
    if reach:
        assert np.abs(values - mean).max() == pytest.approx(reach, rel=2e-3)
    else:
        assert np.abs(values - mean).max() > 3.5 * deviation


def test_a_truncated_normal_reaches_far_into_a_tail():
    values = drawn(init.TruncatedNormal(1, 0, 10, 11))
    assert values.min() >= 10
    assert values.mean() == pytest.approx(10.098, abs=0.005)


@pytest.mark.parametrize("shape", [(3, 7), (7, 3), (2, 2, 2)])
def test_orthogonal(shape):
    matrix = drawn(init.Orthogonal(2), shape).reshape(shape[0], -1)
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2, rtol=1e-5)


def test_fixed_values():
    assert drawn("ones", 2).tolist() == [1, 1]
    assert drawn(2.5, (1,)).tolist() == [2.5]
    assert drawn(init.Constant([1, 2]), (2, 2)).tolist() == [[1, 2], [1, 2]]
    assert drawn("identity", (2, 3)).tolist() == [[1, 0, 0], [0, 1, 0]]


def test_a_seed_repeats_and_draws_differ():
    first, second = drawn("normal", 5), init.initializer("normal", 5).asnumpy()
    np.testing.assert_array_equal(drawn("normal", 5), first)
    assert (first != second).all()


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: init.initializer("nromal", 2), "not 'nromal'"),
        (lambda: init.initializer("ones"), "`shape`"),
        (lambda: init.initializer(ad.Tensor([1.0]), (2,)), "do not fit"),
        (lambda: init.initializer("he_normal", 4), "at least 2 axes"),
        (lambda: init.HeNormal(mode="fan"), "`mode`"),
        (lambda: init.TruncatedNormal(a=1, b=0), "`a` at most `b`"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()
