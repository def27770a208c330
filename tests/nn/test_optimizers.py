"""Optimizers, beyond what MindSpore can run on a CPU."""

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler import Parameter, Tensor, nn, ops

MODES = pytest.mark.parametrize(
    "prepare",
    [lambda cell: cell, lambda cell: ad.compile(cell, backend="python")],
    ids=["eager", "compiled"],
)


def weight(*values, name="w", dtype=np.float32):
    return Parameter(np.array(values, dtype), name)


@MODES
def test_plain_descent_spares_scales_and_shifts_from_decay(prepare):
    w, gamma = weight(2), weight(2, name="norm.gamma")
    prepare(nn.SGD([w, gamma], 0.5, weight_decay=0.25))((Tensor([1.0]), Tensor([1.0])))
    assert (w.item(), gamma.item()) == (1.25, 1.5)


@MODES
def test_nesterov_momentum(prepare):
    w = weight(0)
    step = prepare(nn.Momentum([w], 1.0, 0.5, use_nesterov=True))
    step((Tensor([1.0]),))
    step((Tensor([1.0]),))
    assert w.item() == -(1.5 + 1.75)


@MODES
def test_lamb(prepare):
    w = weight(3, -4, 1)
    step = prepare(nn.Lamb([w], 0.1, 0.5, 0.75, weight_decay=0.2))
    expected, m, v = np.array([3.0, -4, 1]), 0, 0
    for t, gradient in enumerate(np.float32([[1, 2, -3], [0.5, -1, 2]]), 1):
        step((Tensor(gradient),))
        m, v = 0.5 * m + 0.5 * gradient, 0.75 * v + 0.25 * gradient**2
        direction = m / (1 - 0.5**t) / (np.sqrt(v / (1 - 0.75**t)) + 1e-6) + 0.2 * expected
        expected -= 0.1 * np.linalg.norm(expected) / np.linalg.norm(direction) * direction
    np.testing.assert_allclose(w, expected, rtol=1e-5)


def test_adagrad_can_keep_its_sums():
    w = weight(0)
    optimizer = nn.Adagrad([w], accum=4.0, learning_rate=1.0, update_slots=False)
    optimizer((Tensor([3.0]),))
    assert (w.item(), optimizer.accum[0].item()) == (-1.5, 4)


def test_gradient_centralization():
    w = weight([0, 0], [0, 0])
    nn.SGD([{"params": [w], "grad_centralization": True}], 1.0)((Tensor([[1.0, 3], [5, 5]]),))
    assert w.tolist() == [[1, -1], [0, 0]]


def test_groups_can_keep_the_order_of_the_network():
    a, b = weight(0, name="a"), weight(0, name="b")
    groups = [{"params": [b], "lr": 2.0}, {"params": [a]}, {"order_params": [a, b]}]
    nn.SGD(groups, 1.0)((Tensor([1.0]), Tensor([10.0])))
    assert (a.item(), b.item()) == (-1, -20)


def test_the_state_of_a_float16_weight_does_not_underflow():
    w = weight(1, 1, dtype=np.float16)
    nn.Adam([w], 0.125)((Tensor([1e-4, 0], ad.float16),))
    assert w.dtype == ad.float16
    np.testing.assert_allclose(w, [0.875, 1], atol=1e-3)


def test_a_new_learning_rate_does_not_recompile():
    w = weight(0)
    optimizer = ad.compile(nn.SGD([w], 1.0), backend="python")
    changes = [
        lambda: None,
        lambda: setattr(optimizer, "learning_rate", 2.0),
        lambda: ops.assign(optimizer.learning_rate, 4.0),
        lambda: optimizer.learning_rate.set_data(8.0),
    ]
    for change in changes:
        change()
        optimizer((Tensor([1.0]),))
    assert w.item() == -15
    assert ad.cache_info(optimizer).compiles == 1


@MODES
def test_a_list_of_rates_that_runs_out_changes_nothing(prepare):
    w = weight(0)
    optimizer = prepare(nn.SGD([w], [1.0]))
    optimizer((Tensor([1.0]),))
    with pytest.raises(IndexError, match="none for step 1"):
        optimizer((Tensor([1.0]),))
    assert (w.item(), optimizer.global_step.item()) == (-1, 1)


def test_a_wrong_gradient_changes_nothing():
    a, b = weight(0, name="a"), weight(0, name="b")
    optimizer = nn.Adam([a, b])
    with pytest.raises(ValueError, match=r"b has shape \(1,\), but its gradient has shape \(2,\)"):
        optimizer((Tensor([1.0]), Tensor([1.0, 1.0])))
    with pytest.raises(ValueError, match="2 Parameters, not 1"):
        optimizer((Tensor([1.0]),))
    assert (a.item(), optimizer.global_step.item()) == (0, 0)


@MODES
def test_an_optimizer_of_ones_own(prepare):
    class SignDescent(nn.Optimizer):
        def construct(self, gradients):
            rate = self.get_lr()
            gradients = self.scale_grad(self.decay_weight(gradients))
            for k, parameter in enumerate(self.parameters):
                ops.assign_sub(parameter, rate * ops.sign(gradients[k]))

    w = weight(4, 1)
    prepare(SignDescent(0.5, [w], weight_decay=0.5))((Tensor([-1.0, -1.0]),))
    assert w.tolist() == [3.5, 1.5]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda w: nn.SGD([]), "no Parameters"),
        (lambda w: nn.SGD([w, w]), "w twice"),
        (lambda w: nn.SGD([Tensor(1.0)]), "must be a Parameter"),
        (lambda w: nn.SGD([w], -1.0), "not negative"),
        (lambda w: nn.SGD([w], nesterov=True), "`nesterov`"),
        (lambda w: nn.SGD([{"params": [w], "momentum": 0.9}]), "momentum"),
        (lambda w: nn.Adam([w], beta1=1.0), "`beta1`"),
        (lambda w: nn.Adam([w], use_locking=True), "`use_locking`"),
        (lambda w: nn.piecewise_constant_lr([2, 2], [0.1, 0.2]), "milestone"),
    ],
)
def test_refusals_name_their_cause(attempt, message):
    with pytest.raises((ValueError, TypeError, KeyError), match=message):
        attempt(weight(0))


@MODES
def test_one_setting_can_replace_those_of_groups(prepare):
    w, v = weight(2), weight(2, name="v")
    optimizer = nn.SGD([{"params": [w], "lr": 9.0, "weight_decay": 9.0}, {"params": [v]}])
    optimizer.learning_rate, optimizer.weight_decay = 0.5, 0.25
    prepare(optimizer)((Tensor([1.0]), Tensor([1.0])))
    assert (w.item(), v.item()) == (1.25, 1.25)


def test_a_cell_is_not_a_list_of_parameters():
    with pytest.raises(TypeError, match="trainable_params"):
        nn.Adam(nn.Dense(1, 1))
