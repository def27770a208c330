"""Rarer operators that MindSpore cannot run on a CPU, or that draw, or that steer a gradient."""

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler import Parameter, Tensor, nn, ops
from ad_compiler.nn import probability

X = Tensor(np.sin(np.arange(96.0)).reshape(4, 2, 2, 6), ad.float32)
MARGINS = [[0, 0], [1, 1]]

# Each beside the same thing, said with operators that have recorded answers.
EQUALS = [
    lambda x: (ops.accumulate_n([x, x]) + ops.AccumulateNV2()([x]), 3 * x),
    lambda x: (ops.GatherV2()(x, 1, 0) + ops.SparseGatherV2()(x, 2, 0), x[1] + x[2]),
    lambda x: (ops.Fmin()(x, -x), -abs(x)),
    lambda x: (ops.SoftMarginLoss("sum")(x, x.sign()), ops.softplus(-abs(x)).sum()),
    lambda x: (ops.DynamicShape()(x), Tensor([4, 2, 2, 6])),
    lambda x: (ops.fills(x, 2) * ops.move_to(x, "CPU"), 2 * x),
    lambda x: (ops.take(x, Tensor([7])), x[0, 0, 1, 1:2]),
    lambda x: (ops.SplitV([1, -1], 3, 2)(x)[1], x[..., 1:]),
    lambda x: (nn.Roll(1, 0)(x), x[[3, 0, 1, 2]]),
    lambda x: (ops.SpaceToBatch(2, MARGINS)(x), ops.space_to_batch_nd(x, [2, 2], MARGINS)),
    lambda x: (ops.BatchToSpace(2, MARGINS)(x), ops.batch_to_space_nd(x, [2, 2], MARGINS)),
    lambda x: (ops.IndexAdd(0)(x + 0, Tensor([1]), x[:1])[1], x[0] + x[1]),
    lambda x: (ops.ScatterMax()(x + 0, Tensor([1, 1]), x[2:])[1], x[1:].amax(0)),
    lambda x: (ops.ScatterMin()(x + 0, Tensor([1, 1]), x[2:])[1], x[1:].amin(0)),
    lambda x: (ops.SiLU()(x), x * x.sigmoid()),
    lambda x: (ops.cat([ops.FloatStatus()(x), ops.FloatStatus()(x / 0)]), Tensor([0.0, 1.0])),
    lambda x: (ops.add_rms_norm(x, x, x[0, 0, 0])[0], ops.rms_norm(2 * x, x[0, 0, 0])[0]),
    lambda x: (ops.Morph(ops.add, None, None)(x, x), 2 * x),
    lambda x: (
        ops.RotaryPositionEmbedding()(x, 2, 3),
        2 * x + 3 * ops.cat([-x[..., 3:], x[..., :3]], -1),
    ),
    lambda x: (ops.rotary_position_embedding(x, 0, 1, 1)[..., ::2], -x[..., 1::2]),
    lambda x: (ops.Randperm(6)(Tensor([4])).sort()[0], Tensor([-1, -1, 0, 1, 2, 3])),
    lambda x: (ops.Randperm(6, 9)(Tensor([4]))[4:], Tensor([9, 9])),
    lambda x: (
        ops.RandpermV2()(5).sort()[0] + ops.RandomShuffle()(ops.arange(5)).sum(),
        ops.arange(10, 15),
    ),
    lambda x: (ops.Dropout2D(1.0)(x)[0] + ops.Dropout3D(1.0)(x[None])[0][0], 2 * x),
]


@pytest.mark.parametrize("pair", EQUALS)
def test_equal_to_a_recorded_operator(mode, pair):
    np.testing.assert_allclose(*mode(pair)(X), rtol=1e-5, atol=1e-6)


def test_gathering_over_one_process():
    ad.communication.init()
    assert (ops.AllGather()(X) + ops.ReduceScatter()(X) == 2 * X).all()


COUNT = 4000
ODDS = Tensor([[0.1, 0.2, 0.7]])
# (draw, mean, standard deviation)
DRAWS = [
    (lambda: ops.zeros(COUNT).uniform(1.0, 3.0), 2, 0.577),
    (lambda: ops.zeros(COUNT).random_(1, 3), 1.5, 0.5),
    (lambda: ops.rrelu(-ops.ones(COUNT), 0.0, 1.0), -0.5, 0.289),
    (lambda: ops.laplace((COUNT,), 1.0, 2.0), 1, 2.83),
    (lambda: ops.standard_laplace((COUNT,)), 0, 1.414),
    (lambda: ops.TruncatedNormal()((COUNT,)), 0, 0.88),
    (lambda: ops.Multinomial()(ODDS, COUNT), 1.6, 0.663),
    (lambda: ops.random_categorical(ODDS.log(), COUNT), 1.6, 0.663),
    (lambda: ops.RandomCategorical()(ODDS.log(), COUNT), 1.6, 0.663),
    (lambda: probability.Categorical(ODDS).sample((COUNT,)), 1.6, 0.663),
]


@pytest.mark.parametrize(("draw", "mean", "deviation"), DRAWS)
def test_draws_have_their_moments(draw, mean, deviation):
    ad.set_seed(0)
    values = draw().asnumpy()
    assert (values.mean(), values.std()) == pytest.approx((mean, deviation), abs=0.08 * deviation)


@pytest.mark.parametrize(
    "name",
    ["Normal", "LogNormal", "Laplace", "Logistic", "Gumbel", "Uniform", "Exponential", "Bernoulli"],
)
def test_a_distribution_agrees_with_its_own_samples(mode, name):
    ad.set_seed(0)
    given = getattr(probability, name)(*(0.2, 0.4)[: 1 if name[0] in "EB" else 2])

    def moments():
        x = given.sample((COUNT,)).float()
        found = x.mean(), x.std(), -given.log_prob(x).mean()
        return ops.stack(found), ops.stack([given.mean(), given.sd(), given.entropy()])

    np.testing.assert_allclose(*mode(moments)(), rtol=0.05, atol=0.03)


def test_a_gradient_passes_through_a_sample_and_parameters_are_checked():
    normal = probability.Normal()
    assert ad.grad(lambda mean: normal.sample((3,), mean, 1.0).sum())(Tensor([1.0])).tolist() == [3]
    with pytest.raises(ValueError, match="was not given its `sd`"):
        normal.mean(0.0)
    with pytest.raises(ValueError, match="sd must be positive"):
        probability.Normal(0.0, -1.0)


def test_a_distribution_is_made_under_a_derivative():
    def loss(mean, probs):
        choice = probability.Categorical(probs).log_prob(Tensor(1))
        return probability.Normal(mean, 2.0).log_prob(Tensor(1.0)) + choice

    by_mean, by_probs = ad.grad(loss, (0, 1))(Tensor(0.0), Tensor([0.5, 0.5]))
    assert (by_mean.item(), by_probs.tolist()) == (0.25, [0, 2])
    with pytest.raises(ValueError, match="between 0 and 1"):
        ad.compile(loss)(Tensor(0.0), Tensor([2.0, 0.5]))


def test_a_window_far_larger_than_its_input_costs_nothing():
    pooled = ops.avg_pool2d(X, 10**6, 10**6, ceil_mode=True)
    np.testing.assert_allclose(pooled, X.mean((2, 3), True), atol=1e-6)


def test_a_gradient_is_changed_where_the_operator_stands():
    clip = ops.InsertGradientOf(lambda gradient: gradient.clamp(max=4))
    value, slopes = ad.value_and_grad(lambda x: (clip(x) ** 2 + x).sum())(Tensor([1.0, 3.0]))
    assert (value, slopes.tolist(), clip(X).shape) == (14, [3, 5], X.shape)


def test_bprop_gives_the_gradients_of_internal_params():
    class Scale(nn.Cell):
        def __init__(self):
            super().__init__()
            self.w = Parameter(Tensor([2.0]))
            self.internal_params = (self.w,)

        def construct(self, x):
            return x * self.w

        def bprop(self, x, out, dout):
            return (5 * dout,), {self.w: 7 * dout}

    net = Scale()
    by_input, (by_weight,) = ad.grad(net, 0, [net.w])(Tensor([1.0]))
    assert (by_input.item(), by_weight.item()) == (5, 7)
