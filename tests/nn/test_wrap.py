"""Training steps, on a model whose loss is (w * x - y) ** 2."""

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler import Tensor, nn, ops

X, Y = Tensor([[2.0]]), Tensor([[0.0]])


@pytest.fixture(autouse=True)
def python_backend(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")


def parts(**options):
    net = nn.Dense(1, 1, weight_init=1, has_bias=False)
    optimizer = nn.SGD(net.trainable_params(), 1 / 16, **options)
    return net.weight, nn.WithLossCell(net, nn.MSELoss()), optimizer


def test_a_step_is_compiled_once_and_returns_the_loss_before_the_update():
    w, network, optimizer = parts()
    step = nn.TrainOneStepCell(network, optimizer)
    assert [step(X, Y).item() for _ in range(3)] == [4, 1, 0.25]
    assert w.item() == 0.125
    assert ad.cache_info(step).compiles == 1


def test_sens_scales_the_gradients_and_the_optimizer_undoes_it():
    w, network, optimizer = parts(loss_scale=4.0)
    loss, gradients = nn.TrainOneStepCell(network, optimizer, 4.0, return_grad=True)(X, Y)
    assert (loss.item(), gradients["weight"].item(), w.item()) == (4, 32, 0.5)


def test_a_step_runs_the_network_once():
    norm = nn.BatchNorm1d(1, momentum=0.5)
    optimizer = nn.SGD(norm.trainable_params())
    step = nn.TrainOneStepCell(nn.WithLossCell(norm, nn.MSELoss()), optimizer).set_train()
    step(Tensor([[1.0], [3.0]]), Y)
    assert norm.moving_mean.item() == 1


@pytest.mark.parametrize("prepare", [lambda cell: cell, lambda cell: ad.compile(cell)])
def test_a_subclass_that_clips_its_gradients(prepare):
    class Clipping(nn.TrainOneStepCell):
        def construct(self, *inputs):
            loss = self.network(*inputs)
            sens = ops.fill(loss.dtype, loss.shape, self.sens)
            gradients = self.grad_reducer(self.grad(self.network, self.weights)(*inputs, sens))
            return ops.depend(loss, self.optimizer(ops.clip_by_value(gradients, -4.0, 4.0)))

    w, network, optimizer = parts()
    assert prepare(Clipping(network, optimizer))(X, Y).item() == 4
    assert w.item() == 0.75


def test_an_overflow_skips_the_update_and_lowers_the_scale():
    w, network, optimizer = parts()
    step = nn.TrainOneStepWithLossScaleCell(
        network, optimizer, nn.DynamicLossScaleUpdateCell(8.0, 2, 2)
    )
    results = [step(x, Y) for x in (X, Tensor([[np.inf]]), X, X, X)]
    assert [overflow.item() for _, overflow, _ in results] == [False, True, False, False, False]
    assert [scale.item() for _, _, scale in results] == [8, 8, 4, 4, 8]
    assert (w.item(), optimizer.global_step.item()) == (1 / 16, 4)
    assert ad.cache_info(step).compiles == 1


def test_a_fixed_scale_can_be_set_without_recompiling():
    w, network, optimizer = parts()
    step = nn.TrainOneStepWithLossScaleCell(network, optimizer, Tensor([1e38]))
    assert step(X, Y)[1].item()
    step.set_sense_scale(Tensor(2.0))
    assert not step(X, Y)[1].item()
    assert (w.item(), ad.cache_info(step).compiles) == (0.5, 1)


def test_the_parts_of_a_scaled_step_serve_a_subclass():
    _, network, optimizer = parts()
    scaling = nn.DynamicLossScaleUpdateCell(8.0, 2, 2)
    step = nn.TrainOneStepWithLossScaleCell(network, optimizer, scaling)
    status, scale = step.start_overflow_check(network(X, Y), step.scale_sense)
    assert step.process_loss_scale(step.get_overflow_status(status, (scale * np.inf,)))
    assert step.scale_sense.item() == 4


def test_sens_scales_every_output():
    w, network, optimizer = parts()

    class Twice(nn.Cell):
        def construct(self, x, y):
            return network(x, y), network(x, y)

    losses = nn.TrainOneStepCell(Twice(), optimizer, sens=0.5)(X, Y)
    assert ([loss.item() for loss in losses], w.item()) == ([4, 4], 0.5)
