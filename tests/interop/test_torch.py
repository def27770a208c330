"""`as_torch` and DLPack, against PyTorch's own autograd."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import ad_compiler as ad

pytestmark = pytest.mark.interop


def pendulum(angle, damping, steps, dt=0.05):
    velocity = np.zeros_like(angle)
    for _ in range(steps):
        velocity -= dt * (np.sin(angle) + damping * velocity)
        angle += dt * velocity
    return angle, np.sum(velocity**2)


def in_torch(angle, damping, steps, dt=0.05):
    velocity = torch.zeros_like(angle)
    for _ in range(steps):
        velocity = velocity - dt * (torch.sin(angle) + damping * velocity)
        angle = angle + dt * velocity
    return angle, torch.sum(velocity**2)


def test_a_simulation_is_a_layer_of_a_model():
    def trained(simulate):
        torch.manual_seed(0)
        layer, damping = torch.nn.Linear(3, 4), torch.tensor(0.3, requires_grad=True)
        optimizer = torch.optim.SGD([*layer.parameters(), damping], 0.05)
        for _ in range(5):
            optimizer.zero_grad()
            angle, energy = simulate(layer(torch.randn(20, 3)), damping, 30, dt=0.02)
            (angle.square().mean() + 0.01 * energy).backward()
            optimizer.step()
        return layer.weight, damping

    assert_close(trained(ad.as_torch(pendulum)), trained(in_torch))


def test_torchs_own_checks_to_second_order():
    simulate = ad.as_torch(ad.compile(pendulum, backend="python"))
    angle = torch.linspace(0, 1, 3, dtype=torch.float64, requires_grad=True)
    damping = torch.tensor(0.3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(simulate, (angle, damping, 4))
    assert torch.autograd.gradgradcheck(simulate, (angle, damping, 4))
    assert torch.autograd.gradgradcheck(lambda x: simulate(x, 0.3, 4)[0], (angle,))


def test_no_graph_is_made_where_none_is_wanted():
    angle = torch.ones(3, requires_grad=True)
    with torch.no_grad():
        found = ad.as_torch(pendulum)(angle, 0.3, 5)
    assert_close(found, in_torch(angle.detach(), 0.3, 5))
    assert not found[0].requires_grad and angle.tolist() == [1, 1, 1]


def test_integer_tensors_and_cells():
    x, positions = torch.arange(4.0, requires_grad=True), torch.tensor([3, 3, 0])
    values, best = ad.as_torch(lambda x, i: (x[i] ** 2, np.argmax(x)))(x, positions)
    values.sum().backward()
    assert best == 3 and x.grad.tolist() == [0, 0, 0, 12]
    net = ad.nn.Dense(4, 1)
    (gradient,) = torch.autograd.grad(ad.as_torch(net)(x[None]).sum(), x)
    assert gradient.tolist() == net.weight[0].tolist()


def test_bad_input():
    with pytest.raises(TypeError, match="positional argument of its own"):
        ad.as_torch(lambda pair: pair[0])((torch.ones(2), 1.0))
    with pytest.raises(TypeError, match="not dict"):
        ad.as_torch(lambda x: {"x": x})(torch.ones(2))


def test_dlpack_shares_memory_both_ways():
    ours, theirs = ad.Tensor([1.0, 2.0]), torch.zeros(2)
    torch.from_dlpack(ours)[0] = 5
    ad.Tensor.from_numpy(np.from_dlpack(theirs))[1] = 7
    assert ours.tolist() == [5, 2] and theirs.tolist() == [0, 7]


def test_second_order_refuses_a_function_that_cannot_be_run_again():
    x = torch.ones(64, requires_grad=True)
    y = ad.as_torch(ad.nn.Dropout(p=0.5).set_train())(x)
    assert_close(torch.autograd.grad(y.sum(), x, retain_graph=True)[0], y)
    with pytest.raises(RuntimeError, match="is random"):
        torch.autograd.grad(y.sum(), x, create_graph=True)


def test_forward_mode_alone_and_over_reverse():
    simulate = ad.as_torch(ad.compile(pendulum, backend="python"))
    angle = torch.linspace(0, 1, 3, dtype=torch.float64, requires_grad=True)
    damping = torch.tensor(0.3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(simulate, (angle, damping, 4), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(simulate, (angle, damping, 4), check_fwd_over_rev=True)


def test_a_tangent_passes_integers_and_can_be_differentiated():
    dual, x = torch.autograd.forward_ad, torch.arange(1.0, 4.0, requires_grad=True)
    f = ad.as_torch(ad.compile(lambda x, i: (x[i] ** 3, np.argmax(x)), backend="python"))
    with dual.dual_level():
        y, best = f(dual.make_dual(x, torch.ones(3)), torch.tensor([2, 0]))
        tangent = dual.unpack_dual(y).tangent
    assert best == 2 and tangent.tolist() == [27, 3]
    assert torch.autograd.grad(tangent.sum(), x)[0].tolist() == [6, 0, 18]


def test_bfloat16_is_computed_in_float32():
    x = torch.tensor([0.5, 2.0], dtype=torch.bfloat16, requires_grad=True)
    (y := ad.as_torch(lambda x: x * x)(x)).sum().backward()
    assert (y.dtype, y.tolist(), x.grad.tolist()) == (torch.float32, [0.25, 4], [1, 4])


@pytest.mark.filterwarnings("ignore")
def test_a_trace_does_not_freeze_the_result():
    square = ad.as_torch(lambda x: x * x)
    traced = torch.jit.trace(lambda x: square(x) + x, torch.ones(2))
    assert traced(torch.tensor([2.0, 3.0])).tolist() == [6, 12]


def test_residuals_live_as_long_as_what_torch_saved():
    x, cube = torch.ones(2, requires_grad=True), ad.as_torch(lambda x: np.sum(x**3))
    (y := cube(x)).backward(retain_graph=True)
    assert y.grad_fn.kept() is not None
    y.backward()
    assert y.grad_fn.kept() is None
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
        y = cube(x)
    for _ in range(2):
        y.backward(retain_graph=True)
    assert x.grad.tolist() == [12, 12]
