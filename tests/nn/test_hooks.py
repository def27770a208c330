"""Hooks, buffers, `load_state_dict`, `no_grad`, and errors that name a layer."""

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler import Parameter, Tensor, nn, ops
from ad_compiler.runtime.objects.no_grad import no_grad

MODES = pytest.mark.parametrize("mode", [lambda f: f, ad.compile], ids=["eager", "compiled"])


@pytest.fixture(autouse=True)
def python_backend(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")
    ad.set_seed(0)


class Product(nn.Cell):
    def __init__(self):
        super().__init__()
        self.w = Parameter([2.0])

    def construct(self, a, b):
        return a * b * self.w


A, B = Tensor([3.0]), Tensor([5.0])


@MODES
def test_forward_hooks_see_and_replace_until_they_are_removed(mode):
    cell, seen = Product(), []
    run = mode(lambda a, b: cell(a, b))
    assert run(A, B).item() == 30
    first = cell.register_forward_pre_hook(lambda cell, inputs: (inputs[0] + 1, inputs[1]))
    cell.register_forward_hook(lambda cell, inputs, output: seen.append(output))
    cell.register_forward_hook(lambda cell, inputs, output: output + inputs[0], prepend=True)
    assert run(A, B).item() == 44
    first.remove()
    assert run(A, B).item() == 33
    assert [output.item() for output in seen] == [44, 33]


@MODES
def test_a_hook_with_keywords(mode):
    cell = Product()
    cell.register_forward_pre_hook(lambda cell, a, named: (a, {"b": -named["b"]}), with_kwargs=True)
    assert mode(cell)(A, b=B).item() == -30


def test_backward_hooks_change_gradients_as_in_mindspore(capsys):
    def scale_inputs(cell, grad_input, grad_output):
        print(grad_input[0], grad_input[1], grad_output[0])
        return tuple(10 * gradient for gradient in grad_input)

    cell = Product()
    cell.register_backward_hook(scale_inputs)
    cell.register_backward_pre_hook(lambda cell, grad_output: (3 * grad_output[0],))
    (by_a, by_b), (by_w,) = ad.grad(cell, (0, 1), [cell.w])(A, B)
    assert (by_a.item(), by_b.item(), by_w.item()) == (300, 180, 45)
    assert capsys.readouterr().out == "[30.] [18.] [3.]\n"
    assert cell(A, B).item() == 30


def test_a_backward_hook_runs_its_cell_once():
    norm, x = nn.BatchNorm1d(1, momentum=0.5).set_train(), Tensor([[1.0], [3.0]])
    norm.register_backward_hook(lambda cell, grad_input, grad_output: grad_output)
    assert ad.grad(norm)(x).tolist() == [[1], [1]]
    assert norm.moving_mean.item() == 1


def test_a_backward_hook_that_would_lose_its_effect_is_refused():
    cell, seen = Product(), []
    cell.register_backward_hook(lambda cell, grad_input, grad_output: seen.append(grad_input))
    with pytest.raises(ad.CompileError, match="backward hook cannot change"):
        ad.grad(cell)(A, B)


class Counter(nn.Cell):
    def __init__(self):
        super().__init__()
        self.dense = nn.Dense(1, 1, 2, 0)
        self.tied = self.dense
        self.register_buffer("total", Tensor([0.0]))
        self.register_buffer("scratch", Tensor([1.0]), persistent=False)

    def construct(self, x):
        self.total = self.total + self.dense(x) * self.scratch
        return self.total


@MODES
def test_buffers_are_state_but_no_parameters(mode):
    net, twin = mode(Counter()), mode(Counter())
    net(A), net(B), twin(A)
    assert [name for name, _ in net.named_buffers()] == ["total", "scratch"]
    assert " ".join(net.state_dict()) == "total dense.weight dense.bias tied.weight tied.bias"
    assert len(net.get_parameters()) == 2
    assert twin.load_state_dict(net.state_dict()) == ([], [])
    assert twin(A).item() == 22
    with pytest.raises(KeyError, match="unused name"):
        net.register_buffer("dense", A)


def test_a_load_that_fails_changes_nothing():
    net = Counter()
    with pytest.raises(RuntimeError, match=r"missing_keys \['dense.weight'.*unexpected_keys \['x"):
        net.load_state_dict({"total": A, "x": A})
    with pytest.raises(RuntimeError, match=r"dense.weight has shape \(1, 1\), not \(1,\)"):
        net.load_state_dict({"total": A, "dense.weight": A}, strict=False)
    assert net.total.item() == 0
    assert net.load_state_dict({"total": A, "x": A}, strict=False).unexpected_keys == ["x"]
    assert net.total.item() == 3


@pytest.mark.parametrize(
    "contain",
    [lambda d: [d], lambda d: (1, d), lambda d: {"first": [d]}, lambda d: [ad.Parameter(d.bias)]],
)
def test_weights_in_a_plain_container_cannot_be_left_untrained(contain):
    net = nn.Cell()
    net.head = nn.Dense(1, 1)
    net.head.blocks = contain(nn.Dense(1, 1))
    with pytest.raises(RuntimeError, match=r"in head\.blocks are neither trained .* nn\.CellList"):
        net.trainable_params()
    with pytest.warns(UserWarning, match=r"in head\.blocks are neither trained nor saved"):
        assert len(net.get_parameters()) == 2


@pytest.mark.filterwarnings("error")
def test_plain_containers_that_leave_nothing_untrained():
    net, teacher = nn.Cell(), nn.Dense(1, 1, has_bias=False)
    teacher.weight.requires_grad = False
    net.head, net.stages = nn.Dense(1, 1), [nn.Dense(1, 1), nn.ReLU()]
    net.body = nn.SequentialCell(net.stages)
    net.hidden, net.head.parent = [teacher], [net]
    assert len(net.trainable_params()) == 4 and len(net.head.trainable_params()) == 2


def test_a_list_of_another_cells_layers_only_warns():
    net = nn.Cell()
    net.encoder, net.decoder = nn.Dense(1, 1), nn.Dense(1, 1)
    net.decoder.shared = [net.encoder]
    with pytest.warns(UserWarning, match=r"in Dense\.shared are neither"):
        assert len(net.decoder.trainable_params()) == 2


def test_a_shape_error_names_the_layer():
    net = nn.SequentialCell({"body": nn.SequentialCell(nn.Dense(2, 3), nn.Dense(4, 1))})
    with pytest.raises(ValueError, match=r"in the layer body\.1 \(Dense\)"):
        net(ops.ones((1, 2)))


def test_flags_become_attributes_and_may_choose_a_precision():
    net = nn.SequentialCell(nn.Dense(1, 1)).add_flags_recursive(fp16=True, is_first=True)
    assert net(A).dtype == ad.float16
    assert net[0].is_first and net.get_flags() == {"fp16": True, "is_first": True}


def test_what_is_computed_without_gradient_is_a_constant():
    average = Parameter(0.0, requires_grad=False)

    @no_grad()
    def cube(x):
        return x**3

    def f(x, count):
        with no_grad():
            square, same, kept = x * x, x, []
            for _ in range(count.item()):
                square = square + x
            kept.append(ops.gelu(x))
            average[...] = x
        return x * square + same + cube(x) + kept[0] + average

    x, count = Tensor(2.0), Tensor(3)
    value, slope = ad.value_and_grad(f)(x, count)
    assert slope.item() == 11
    assert average.item() == 2
    np.testing.assert_allclose(value.item(), f(x, count).item(), rtol=1e-6)


def test_a_view_without_gradient_is_refused_only_if_a_gradient_reaches_it():
    def f(x, is_scaled):
        with no_grad():
            part = x[:1] * 1 if is_scaled else x[:1]
        return (part * x).sum()

    assert ad.grad(f)(Tensor([2.0, 3.0]), True).tolist() == [2, 2]
    with pytest.raises(ad.CompileError, match="_no_grad"):
        ad.grad(f)(Tensor([2.0, 3.0]), False)


def test_a_gradient_through_what_is_overwritten_without_gradient_is_refused():
    def f(x):
        y = x * 1
        with no_grad():
            y.clamp_(0, 1)
        return y.sum()

    with pytest.raises(ad.CompileError, match="overwritten under `_no_grad`"):
        ad.grad(f)(A)


def test_a_checkpoint_of_the_state_holds_buffers_and_shared_weights(tmp_path):
    net, twin = Counter(), Counter()
    net(A)
    net.dense.weight.fill_(7)
    ad.save_checkpoint(net.state_dict(), tmp_path / "state.ckpt")
    twin.load_state_dict(ad.load_checkpoint(tmp_path / "state.ckpt"))
    assert twin(A).item() == 27
