"""Where MindSpore lets no gradient through, and what freezing a weight does."""

import copy
import math

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler import Parameter, Tensor, nn, ops

pytestmark = pytest.mark.usefixtures("python_backend")


def by_list(x):
    values = []
    for k in range(int(x[0])):
        values.append((k * x[0], x[0].item()))
    return values[-1][1]


def by_buffer(x):
    buffer = np.zeros(1, "f4")
    buffer[:] = x
    return Tensor(buffer)


def by_adding(x):
    total = np.zeros(1, "f4")
    total += x
    return Tensor(total)


def by_view_written_later(x):
    buffer = ops.zeros(1)
    view = buffer.asnumpy()
    buffer[0] = x[0]
    return Tensor(view)


def by_assignment(x):
    ops.assign(buffer := ops.zeros(1), x)
    return buffer


CONSTANTS = {
    "item": lambda x: x.item(),
    "float": lambda x: float(x),
    "tolist": lambda x: x.tolist()[0],
    "asnumpy": lambda x: Tensor(x.asnumpy()),
    "numpy": lambda x: Tensor.from_numpy(x.numpy()),
    "data": lambda x: x.data,
    "asarray": lambda x: Tensor(np.asarray(x)),
    "math": lambda x: math.fabs(x[0]),
    "tensor of a list": lambda x: Tensor([x[0]]),
    "map": lambda x: sum(map(float, x)),
    "branch": lambda x: x.item() if x[0] > 0 else 0.0,
    "list": by_list,
    "buffer": by_buffer,
    "adding": by_adding,
    "view": by_view_written_later,
    "assign": by_assignment,
}


@pytest.mark.parametrize("constant", CONSTANTS.values(), ids=CONSTANTS)
def test_taking_the_data_of_a_tensor_needs_a_stop_gradient(constant):
    x = Tensor([3.0])
    with pytest.raises(ad.CompileError, match=r"(?s)MindSpore.*test_barriers.*stop_gradient"):
        ad.grad(lambda x: x * constant(x))(x)
    assert ad.grad(lambda x: x * constant(ops.stop_gradient(x)))(x).tolist() == [3]


def balanced(x):
    return x.sum() / x.sum().item()


@pytest.mark.parametrize(
    "derivative",
    [
        ad.jacfwd(balanced),
        ad.jacrev(balanced),
        ad.hessian(balanced),
        ad.vmap(ad.grad(balanced)),
        lambda x: ad.jvp(balanced, x, x),
        lambda x: ad.vjp(balanced, x),
        ad.grad(lambda x: ad.grad(lambda y: y * y * x.sum().item())(Tensor(1.0))),
    ],
)
def test_every_transform_refuses(derivative):
    with pytest.raises(ad.CompileError, match=r"`\.item\(\)`"):
        derivative(Tensor([1.0, 2.0]))


def test_data_that_no_gradient_needs_is_free():
    def loss(x):
        total, log = (x * x).sum(), []
        for k in range(int(x[1])):
            log.append((x[0] * k, total.item()))
        scale = 2 if total.item() > 1 else 3
        return total * scale + log[-1][0], total.item(), x.asnumpy()

    gradient, (total, data) = ad.grad(loss, has_aux=True)(Tensor([1.0, 2.0]))
    assert (gradient.tolist(), total, data.tolist()) == ([5, 8], 5, [1, 2])


def test_the_source_of_such_a_function_has_no_adjoint():
    assert not ad.source(balanced, Tensor([1.0, 2.0])).adjoint


def test_a_gradient_by_an_ndarray_passes_through_tensors():
    assert ad.grad(lambda x: float(ops.square(Tensor(x)).asnumpy().sum()))(np.ones(1)) == [2]


def test_the_packages_own_use_of_numpy_passes_gradients():
    def nested(x):
        return ad.vmap(ops.square)(x) + ad.jacrev(ops.square)(x).sum() + ad.jacfwd(ops.exp)(x)[0, 1]

    assert ad.grad(nested)(Tensor([1.0, 2.0])).tolist() == [6, 8]


def test_numpy_leaves_transposing_to_the_tensor():
    assert ad.grad(lambda x: np.transpose(x) * x)(Tensor([3.0])).item() == 6


def test_a_custom_rule_may_use_numpy():
    class Double(nn.Cell):
        def construct(self, x):
            return Tensor(x.asnumpy() * 2)

        def bprop(self, x, out, dout):
            return (Tensor(dout.asnumpy() * 5),)

    assert ad.grad(Double())(Tensor([1.0])).tolist() == [5]


class Stateful(nn.Cell):
    def __init__(self, step):
        super().__init__()
        self.w, self.state = Parameter([2.0]), Parameter([1.0], requires_grad=False)
        self.step = step

    def construct(self, x):
        return self.step(self, x)


def assigned(net, x):
    net.state = net.w * x
    return net.state * net.w


def added(net, x):
    net.state += net.w * x
    return net.state * net.w


def through_a_view(net, x):
    net.state.reshape(1, 1)[0] = net.w
    return net.state * x


def in_the_next_iteration(net, x):
    total = x * 0
    for _ in range(int(x[0])):
        total = total + net.state
        ops.assign(net.state, net.w * x)
    return total


def replaced(net, x):
    ops.assign(net.w, x)
    return net.w * x


def of_data(net, x):
    return net.w * net.w.data * x


@pytest.mark.parametrize(
    "step", [assigned, added, through_a_view, in_the_next_iteration, replaced, of_data]
)
def test_a_gradient_does_not_pass_through_a_parameter(step):
    net = Stateful(step)
    with pytest.raises(ad.CompileError, match="MindSpore"):
        ad.grad(net, None, net.w)(Tensor([3.0]))
    assert (net.w.item(), net.state.item()) == (2, 1)


def averaged_afterwards(net, x):
    y = net.state * net.w * x
    net.state *= 0.5
    net.state += 0.5 * y
    return y


def stopped(net, x):
    net.state = ops.stop_gradient(net.w * x)
    return net.state * net.w


def shifted(net, x):
    net.w += 1
    return net.w * net.w


def written_through_data(net, x):
    net.state.data[0] = 4
    net.state.asnumpy()[0] += 1
    return net.state * net.w


@pytest.mark.parametrize(
    ("step", "gradient", "state"),
    [(averaged_afterwards, 3, 3.5), (stopped, 6, 6), (shifted, 6, 1), (written_through_data, 5, 5)],
)
def test_state_that_no_gradient_passes_through(step, gradient, state):
    net = Stateful(step)
    assert ad.grad(net, None, net.w)(Tensor([3.0])).item() == gradient
    assert net.state.item() == state


@pytest.mark.parametrize(
    "loss",
    [nn.KLDivLoss(), nn.SoftmaxCrossEntropyWithLogits(), ops.SigmoidCrossEntropyWithLogits()],
)
def test_a_teacher_is_not_trained_through_labels_that_mindspore_holds_constant(loss):
    teacher, x = Parameter([[0.25, 0.75]]), Tensor([[-1.0, -2.0]])
    with pytest.raises(ad.CompileError, match=r"(?s)the labels of.*stop_gradient.*formula"):
        ad.grad(lambda x: loss(x, teacher * 1), None, teacher)(x)
    by_labels = ad.grad(lambda x, labels: loss(x, labels), 1)(x, Tensor(teacher))
    assert by_labels.asnumpy().all()


def test_a_copy_of_a_trainer_differentiates_its_own_weights_or_is_refused():
    class Trainer(nn.Cell):
        def __init__(self):
            super().__init__()
            self.net = nn.Dense(1, 1, "ones", has_bias=False)
            self.by_closure = ad.grad(lambda x: self.net(x), None, self.net.weight)
            self.by_method = ad.grad(self.construct, None, self.net.weight)

        def construct(self, x):
            return self.net(x)

    twin = copy.deepcopy(Trainer())
    assert twin.by_method(Tensor([[3.0]])).item() == 3
    with pytest.raises(ad.CompileError, match="none of `weights`"):
        twin.by_closure(Tensor([[3.0]]))


def test_a_frozen_weight_has_no_gradient_outside_graph_mode():
    net, x = nn.Dense(1, 1, "ones", "zeros"), Tensor([[2.0]])
    by_weight, by_position = ad.grad(net, None, net.weight), ad.grad(lambda w: w * x)
    for trains, mode, expected in [(True, 1, 2), (False, 1, 0), (False, 0, 2), (True, 1, 2)]:
        net.weight.requires_grad = trains
        ad.set_context(mode=mode)
        assert by_weight(x).item() == by_position(net.weight).item() == expected


@pytest.mark.parametrize("optimizer", [nn.SGD, nn.Adam, nn.AdamWeightDecay, nn.RMSProp])
def test_a_weight_stays_put_while_it_is_frozen(optimizer):
    net = nn.Dense(1, 1, "ones", "zeros")
    updates = optimizer(net.trainable_params(), learning_rate=0.01, weight_decay=0.1)
    step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), updates)
    for trains in (True, False, True):
        net.weight.requires_grad = trains
        weight, bias = net.weight.item(), net.bias.item()
        step(Tensor([[1.0]]), Tensor([[0.0]]))
        assert (net.weight.item() != weight, net.bias.item() != bias) == (trains, True)


def test_the_weight_of_a_focal_loss_is_refused():
    labels = Tensor([1.0, 0.0])

    def focal(z, hold):
        weight = (labels - ops.sigmoid(z)) ** 2
        weight = ops.stop_gradient(weight) if hold else weight
        return ops.binary_cross_entropy_with_logits(z, labels, weight)

    with pytest.raises(ad.CompileError, match="weights of `binary_cross_entropy_with_logits`"):
        ad.grad(focal)(ops.zeros(2), False)
    assert ad.grad(focal)(ops.zeros(2), True).tolist() == [-0.0625, 0.0625]
