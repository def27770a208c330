"""What recorded answers cannot show: randomness, loops, initial values and refusals."""

import numpy as np
import pytest
from nn.recorded import Bench

import ad_compiler as ad
from ad_compiler import Tensor, nn


def test_dropout_scales_what_it_keeps_and_its_gradient_uses_the_same_mask():
    ad.set_seed(0)
    dropout, x = nn.Dropout(p=0.25).set_train(), Tensor(np.ones(4000, np.float32))
    run = ad.compile(ad.value_and_grad(dropout), backend="python")
    (first, gradient), (second, _) = run(x), run(x)
    np.testing.assert_allclose(np.unique(first), [0, 4 / 3])
    assert float((first == 0).sum()) == pytest.approx(1000, rel=0.1)
    np.testing.assert_array_equal(gradient, first)
    assert (first != second).any()
    np.testing.assert_array_equal(ad.compile(dropout.set_train(False), backend="python")(x), x)


def test_the_first_argument_of_dropout_is_the_share_kept():
    assert nn.Dropout(0.75).p == 0.25


def test_channel_dropout_drops_whole_channels():
    ad.set_seed(0)
    y = nn.Dropout2d().set_train()(Tensor(np.ones((4, 8, 3, 3), np.float32)))
    assert set(y.sum(axis=(2, 3)).asnumpy().ravel()) == {0, 18}


def test_recurrent_dropout_acts_only_between_layers_and_while_training():
    x = Tensor(np.ones((3, 2, 4), np.float32))
    for layers, training, varies in [(2, True, True), (2, False, False), (1, True, False)]:
        gru = nn.GRU(4, 16, layers, dropout=0.5).set_train(training)
        assert bool((gru(x)[0] != gru(x)[0]).any()) == varies


def test_a_recurrent_layer_loops_at_run_time():
    lstm = ad.compile(nn.LSTM(3, 4), backend="python")
    inputs = [Tensor(np.ones((steps, 2, 3), np.float32)) for steps in (2, 5, 40, 300)]
    assert [lstm(x)[0].shape[0] for x in inputs] == [2, 5, 40, 300]
    assert ad.cache_info(lstm).compiles <= 2
    short, long = (ad.source(nn.LSTM(3, 4), x).forward for x in (inputs[1], inputs[3]))
    assert len(short.splitlines()) == len(long.splitlines())


def test_weights_start_within_the_bound_of_their_fan_in():
    for layer, fan in [(nn.Dense(25, 400), 25), (nn.Conv2d(8, 400, 2, group=2), 16)]:
        assert np.abs(layer.weight).max() == pytest.approx(fan**-0.5, rel=0.01)


def test_a_given_weight_is_copied():
    table = Tensor(np.ones((3, 2), np.float32))
    embedding = nn.Embedding(3, 2, embedding_table=table, padding_idx=1)
    assert embedding(Tensor([1, 2])).tolist() == [[0, 0], [1, 1]]
    assert table.asnumpy().all()


def test_an_encoder_makes_new_layers_of_the_given_class():
    class Custom(nn.TransformerEncoderLayer):
        pass

    first, second = nn.TransformerEncoder(Custom(4, 2, 3, activation=nn.PReLU()), 2).layers
    assert type(first) is Custom
    assert first.activation is not second.activation
    assert (first.dense1.weight != second.dense1.weight).all()


def test_selu_and_its_slope():
    x, scale, alpha = np.array([-2, -0.5, 1]), 1.0507009874, 1.6732632424
    y, slope = ad.compile(ad.value_and_grad(nn.SeLU()), backend="python")(Tensor(x))
    np.testing.assert_allclose(y, scale * np.where(x > 0, x, alpha * np.expm1(x)))
    np.testing.assert_allclose(slope, scale * np.where(x > 0, 1, alpha * np.exp(x)))


def test_a_loss_of_ones_own():
    class Cubic(nn.LossBase):
        def construct(self, logits, labels):
            return self.get_loss((logits - labels) ** 3, weights=2.0)

    assert Cubic("sum")(Tensor([1.0, 3.0]), Tensor([0.0, 1.0])).item() == 18


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        ("Dense(0, 1)", "`in_channels`"),
        ("Dense(2, 3, weight_init=real(2, 3))", r"`weight`.*\(2, 3\).*\(3, 2\)"),
        ("Dense(2, 3, activation='rleu')", "`activation`"),
        ("Dense(2, 3, activation=ReLU)", "`activation`"),
        ("Dense(2, 3)(real(1, 4))", "not aligned"),
        ("Conv2d(1, 1, 3, padding=1)", "`padding` needs pad_mode='pad'"),
        ("Conv2d(1, 1, 3, data_format='NHWC')", "`data_format`"),
        ("Conv2d(3, 4, 3, group=2)", "`group`"),
        ("MaxPool2d(2, return_indices=True)", "`return_indices`"),
        ("MaxPool2d(2, ceil_mode=True)", "`ceil_mode`"),
        ("AvgPool1d(2)(real(4))", "2 or 3 axes"),
        ("BatchNorm2d(3)(real(2, 3))", "4 axes"),
        ("GroupNorm(2, 3)", "`num_groups`"),
        ("Dropout(0.5, 0.5)", "not both"),
        ("Dropout(p=1.0)", "`p`"),
        ("Embedding(3, 2, padding_idx=3)", "`padding_idx`"),
        ("LSTM(3, 4)(real(5, 2, 4))", "3 features"),
        ("LSTM(3, 4)(real(5, 2, 3), real(1, 2, 4))", r"a pair \(h, c\)"),
        ("GRU(3, 4)(real(5, 2, 3), real(1, 1, 4))", "`hx` has shape"),
        ("GRU(3, 4)(real(5, 2, 3), None, ints(1))", "`seq_length` has shape"),
        ("MultiheadAttention(5, 2)", "`num_heads`"),
        ("TransformerEncoderLayer(4, 2, 3)(real(3, 1, 4), mask(3, 1))", "`attn_mask` has shape"),
        ("MSELoss('average')", "`reduction`"),
        ("SoftmaxCrossEntropyWithLogits()(real(3, 3), labels(3, 3))", "sparse=True"),
        ("CrossEntropyLoss()(real(1, 3), ints(3))", "out of range"),
    ],
)
def test_refusals_name_their_cause(attempt, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Bench(ad).evaluate(attempt)


@pytest.mark.parametrize("compiled", [False, True])
def test_layers_take_ndarrays(compiled):
    x, state = np.ones((3, 2, 4), np.float32), np.ones((1, 2, 4), np.float32)
    gru, attention, norm = nn.GRU(4, 4), nn.MultiheadAttention(4, 2), nn.Norm()
    loss = nn.SoftmaxCrossEntropyWithLogits(sparse=True)

    def run(x, state, lengths, mask):
        return (
            gru(x, state, lengths)[0],
            attention(x, x, x, attn_mask=mask)[0],
            norm(x),
            loss(x[0], lengths),
        )

    arrays = x, state, np.array([1, 3]), ~np.tri(3, dtype=bool)
    results = (ad.compile(run, backend="python") if compiled else run)(*arrays)
    for got, want in zip(results, run(*map(Tensor, arrays)), strict=True):
        assert type(got) is Tensor
        np.testing.assert_allclose(got, want, 1e-5)
