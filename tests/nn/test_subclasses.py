"""The members that subclasses of layers and of Optimizer use, and the optimizers of `mint`."""

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler import Parameter, Tensor, initializer, mint, nn, ops


@pytest.fixture(autouse=True)
def python_backend(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")
    ad.set_seed(0)


class Convolution(nn.Conv2d):
    def construct(self, x):
        return self.bias_add(self.conv2d(x, self.weight), self.bias)


class Dense(nn.Dense):
    def construct(self, x):
        y = self.bias_add(
            self.matmul(self.reshape(x, (-1, self.shape_op(x)[-1])), self.weight), self.bias
        )
        return (self.activation(y) if self.activation_flag else y).reshape(*x.shape[:-1], -1)


class LayerNorm(nn.LayerNorm):
    def construct(self, x):
        return self.layer_norm(x, self.gamma, self.beta)[0]


@pytest.mark.parametrize(
    "make",
    [
        lambda: Convolution(2, 3, 2, has_bias=True),
        lambda: Dense(4, 2, activation="tanh"),
        lambda: LayerNorm((4,)),
    ],
)
def test_a_subclass_can_rebuild_its_layer_from_the_members(make):
    layer, x = make(), ops.randn(1, 2, 3, 4)
    expected = type(layer).__base__.construct(layer, x)
    np.testing.assert_allclose(ad.compile(layer)(x), expected, atol=1e-6)


class Descent(nn.Optimizer):
    """Reads the settings itself, and counts its own steps."""

    @ad.jit
    def construct(self, gradients):
        rates = [rate(self.global_step) for rate in self.learning_rate]
        if self._is_dynamic_lr_or_weight_decay():
            self.assignadd(self.global_step, self.global_step_increase_tensor)
        gradients = self.scale_grad(self.decay_weight(self.flatten_gradients(gradients)))
        return self.hyper_map(
            lambda w, g, rate: ops.assign_sub(w, rate * g),
            self._parameters,
            gradients,
            tuple(rates),
        )


def test_an_optimizer_of_ones_own_finds_its_settings_in_mindspores_forms():
    a, b = Parameter([1.0], "a"), Parameter([1.0], "b")
    groups = [{"params": [a], "lr": 0.5, "weight_decay": 0.5}, {"params": [b]}]
    optimizer = Descent([0.25, 0.125], groups, loss_scale=4.0)
    assert optimizer.dynamic_lr and optimizer.decay_flags == (True, False)
    assert [decay.item() for decay in optimizer.weight_decay] == [2, 0]
    assert optimizer.get_lr_parameter(a).item() == 0.5
    for _ in range(2):
        optimizer((Tensor([4.0]), Tensor([4.0])))
    assert (a.item(), b.item()) == (-0.3125, 0.625)


# What PyTorch 2.13 makes of the weights [1, -2] in three steps.
STEPS = [
    ("AdamW", {"eps": 0.1, "weight_decay": 0.2}, [0.779476, -1.983797]),
    ("Adam", {"betas": (0.5, 0.5), "weight_decay": 0.2, "amsgrad": True}, [0.864365, -1.719664]),
    ("SGD", {"momentum": 0.9, "weight_decay": 0.2}, [0.277392, -1.813368]),
]


@pytest.mark.parametrize(("name", "options", "expected"), STEPS)
def test_the_optimizers_of_mint_step_as_pytorchs(name, options, expected):
    weight = Parameter([1.0, -2.0], "gamma")
    optimizer = getattr(mint.optim, name)([weight], lr=0.5, **options)
    ops.assign(optimizer.param_groups[0]["lr"], 0.1)
    step = ad.compile(optimizer)
    for gradient in ([3.0, 0.1], [-1.0, 0.2], [0.1, -0.3]):
        step((Tensor(gradient),))
    assert weight.tolist() == pytest.approx(expected, rel=1e-5)


def test_an_initialiser_of_ones_own_can_ask_for_the_fans():
    assert initializer._calculate_fan_in_and_fan_out((2, 3, 5)) == (15, 10)
    assert initializer._calculate_correct_fan((2, 3, 5), "fan_out") == 10
