"""`grad`, `value_and_grad` and `GradOperation`: MindSpore's arguments and return shapes."""

import copy
import dataclasses
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ad_compiler as ad
from ad_compiler import Parameter, Tensor, nn, ops

pytestmark = pytest.mark.usefixtures("python_backend")


class Scaled(nn.Cell):
    def __init__(self):
        super().__init__()
        self.w = Parameter(np.float32(5), "w")
        self.unused = Parameter(np.float32(7), "unused")

    def construct(self, x, y):
        return self.w * x * x * y


class WithAux(Scaled):
    def construct(self, x, y):
        return self.w * x * x * y, x + y, y


def plain(tree):
    return tuple(map(plain, tree)) if isinstance(tree, tuple) else np.asarray(tree).tolist()


@pytest.fixture(params=["from Python", "in compiled code"])
def run(request):
    """Calls a function of a net and two Tensors, and gives its result as Python numbers."""

    def call(function, net):
        function = function if request.param == "from Python" else ad.compile(function)
        return plain(function(net, Tensor(2.0), Tensor(3.0)))

    return call


SHAPES = [
    (lambda n, x, y: ad.grad(n)(x, y), 60),
    (lambda n, x, y: ad.grad(n, (1,))(x, y), 20),
    (lambda n, x, y: ad.grad(n, (1, 0))(x, y), (20, 60)),
    (lambda n, x, y: ad.grad(n)(x, y=y), 60),
    (lambda n, x, y: ad.grad(n, (0, 1))(x, x), (40, 20)),
    (lambda n, x, y: ad.grad(n, None, n.w)(x, y), 12),
    (lambda n, x, y: ad.grad(n, None, [n.w])(x, y), (12,)),
    (lambda n, x, y: ad.grad(n, None, [n.w, n.w])(x, y), (12, 12)),
    (lambda n, x, y: ad.grad(n, 0, [])(x, y), (60, ())),
    (lambda n, x, y: ad.grad(n, weights=n.trainable_params())(x, y), (60, (12, 0))),
    (
        lambda n, x, y: ad.grad(n, (0, 1), n.w, return_ids=True)(x, y),
        (((0, 60), (1, 20)), ("w", 12)),
    ),
    (lambda n, x, y: ad.get_grad(ad.grad(n, (0, 1), [n.w], False, True)(x, y), 1), 20),
    (lambda n, x, y: ad.get_grad(ad.grad(n, (0, 1), [n.w], False, True)(x, y), n.w), 12),
    (lambda n, x, y: ad.value_and_grad(n, 1, n.w)(x, y), (60, (20, 12))),
    (lambda n, x, y: ad.value_and_grad(n, 1, sens_param=True)(x, y, x), (60, 40)),
    (lambda n, x, y: ad.grad(ad.grad(n), None, n.w)(x, y), 12),
    (lambda n, x, y: ad.grad(ad.grad(n, None, n.w), 0, n.w)(x, y), (12, 0)),
    (lambda n, x, y: ops.GradOperation()(n)(x, y), 60),
    (lambda n, x, y: ops.GradOperation(get_all=True)(n)(x, y), (60, 20)),
    (lambda n, x, y: ops.GradOperation(get_all=True)(n)(2.0, y), (20,)),
    (lambda n, x, y: ops.GradOperation(get_by_list=True)(n, [n.w])(x, y), (12,)),
    (lambda n, x, y: ops.GradOperation(True, True, True)(n, [n.w])(x, y, x), ((120, 40), (24,))),
    (lambda n, x, y: ops.GradOperation(sens_param=True)(n)(x, y, sens=y), 180),
    (lambda n, x, y: ad.vjp(n, x, y)[1](x), (120, 40)),
    (lambda n, x, y: ad.vjp(n, x, y, weights=[n.w])[1](x), ((120, 40), (24,))),
    (lambda n, x, y: ad.jvp(n, (x, y), (y, x)), (60, 220)),
]
WITH_AUX = [
    (lambda n, x, y: ad.grad(n, 1)(x, y), 22),
    (lambda n, x, y: ad.grad(n, has_aux=True)(x, y), (60, (5, 3))),
    (lambda n, x, y: ad.grad(lambda x: n(x, y)[:2], has_aux=True)(x), (60, (5,))),
    (lambda n, x, y: ad.value_and_grad(n, has_aux=True)(x, y), ((60, 5, 3), 60)),
    (lambda n, x, y: ad.vjp(n, x, y, has_aux=True)[::2], (60, (5, 3))),
    (lambda n, x, y: ad.vjp(lambda x: n(x, y)[:2], x, has_aux=True)[::2], (60, 5)),
    (lambda n, x, y: ad.vjp(n, x, y)[1](x, y, y), (123, 46)),
    (lambda n, x, y: ad.vjp(n, x, y)[1]((x, None, y)), (120, 43)),
    (lambda n, x, y: ad.jvp(n, (x, y), (y, x), has_aux=True), (60, 220, (5, 3))),
    (lambda n, x, y: ad.jacrev(n, (0, 1), has_aux=True)(x, y), ((60, 20), (5, 3))),
    (lambda n, x, y: ad.jacfwd(n, (0, 1))(x, y), ((60, 20), (1, 1), (0, 1))),
    (lambda n, x, y: ad.hessian(n, (0, 1), True)(x, y), (((30, 20), (20, 0)), (5, 3))),
    (lambda n, x, y: ops.GradOperation(sens_param=True)(n)(x, y, (x, y, y)), 123),
]


@pytest.mark.parametrize(("function", "expected"), SHAPES)
def test_return_shapes(run, function, expected):
    assert run(function, Scaled()) == expected


@pytest.mark.parametrize(("function", "expected"), WITH_AUX)
def test_several_outputs(run, function, expected):
    assert run(function, WithAux()) == expected


def square(x):
    return x * x


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: ad.grad(square, [0]), TypeError, "int or a tuple"),
        (lambda: ad.grad(square, -1), ValueError, "from 0 up"),
        (lambda: ad.grad(square, (0, 0)), ValueError, "distinct"),
        (lambda: ad.grad(square, None), ValueError, "both be None"),
        (lambda: ad.grad(square, weights=[np.ones(2)]), TypeError, "Parameter"),
        (lambda: ad.grad(square, has_aux=1), TypeError, "True or False"),
        (lambda: ad.grad(3.0), TypeError, "not float"),
        (lambda: ad.grad(square, 1)(2.0), IndexError, "out of range"),
        (lambda: ad.grad(square, has_aux=True)(2.0), ValueError, "at least two"),
        (lambda: ad.grad(square)(2), TypeError, "pass floats"),
        (lambda: ad.grad(square)(np.arange(3)), TypeError, "int64"),
        (lambda: ad.grad(lambda x: None)(2.0), TypeError, "returns no array"),
        (lambda: ad.get_grad(ad.grad(square)(Tensor(2.0)), 0), ValueError, "return_ids"),
        (lambda: ad.jvp(square, np.ones(2), np.ones(3)), ValueError, r"shape \(3,\)"),
        (lambda: ad.jvp(square, (1.0,), (1.0, 2.0)), TypeError, "same structure"),
        (lambda: ad.vjp(square, np.ones(2))[1](np.ones(3)), ValueError, r"shape \(3,\)"),
        (lambda: ad.vjp(square, 2.0)[1](), TypeError, "a cotangent for each output"),
        (lambda: ad.vjp(lambda x: (x, x), 2.0)[1](1.0), TypeError, "same structure"),
    ],
)
def test_bad_input(action, error, message):
    with pytest.raises(error, match=message):
        action()


@pytest.mark.parametrize(
    "x", [3.0, np.float32(3), np.array(3.0), np.full(2, 3, np.float16), Tensor([3.0]), Tensor(3)]
)
def test_a_gradient_has_the_type_of_its_argument(x):
    for gradient in (ad.grad(square)(x), ad.vjp(square, x)[1](np.ones(np.shape(x)))[0]):
        assert type(gradient) is type(x)
        assert_array_equal(np.asarray(gradient), np.asarray(x + x), strict=True)


class Pair(NamedTuple):
    scale: float
    shift: np.ndarray


@dataclasses.dataclass
class Model:
    layers: list
    options: dict


def structured(model, x):
    for layer in model.layers:
        x = layer.scale * x + layer.shift
    return np.sum(x) * model.options["gain"] * model.options["repeats"]


@pytest.mark.parametrize("way", ["grad", "vjp", "jacrev", "jacfwd"])
def test_a_gradient_has_the_structure_of_its_argument(way):
    layers = [Pair(2.0, np.zeros(2)), Pair(3.0, np.ones(2))]
    model, x = Model(layers, {"gain": 0.5, "repeats": 2, "name": "m"}), np.array([1.0, 4.0])
    if way == "vjp":
        gradient = ad.vjp(structured, model, x)[1](1.0)[0]
    else:
        gradient = getattr(ad, way)(structured)(model, x)
    assert type(gradient) is Model and type(gradient.layers[0]) is Pair
    assert [plain(layer) for layer in gradient.layers] == [(15, [3, 3]), (10, [1, 1])]
    assert gradient.options == {"gain": 64, "repeats": None, "name": None}


def test_jvp_takes_a_named_tuple_as_one_input():
    pair, moved = Pair(2.0, np.ones(2)), Pair(1.0, None)
    assert plain(ad.jvp(lambda p: p.scale * p.shift, pair, moved)) == ([2, 2], [1, 1])


def test_cotangents_are_matched_by_key():
    _, pullback = ad.vjp(lambda x: {"a": 2 * x, "b": 3 * x, "note": "text"}, 1.0)
    assert pullback({"note": None, "b": 10.0, "a": 1.0}) == (32.0,)


def decay(x, rates):
    state = x * x
    for rate in rates:
        state[1:] = np.sin(state[:-1]) * rate + x[1:]
    return state * x, np.sum(state[state > 0.2])


def test_a_pullback_outlives_later_calls_and_changes(backend):
    x, rates = np.linspace(0.1, 1, 40), np.linspace(1, 2, 30)
    seed = np.linspace(-1, 1, 40)

    def projected(x):
        state, total = decay(x, rates)
        return state @ seed + 2 * total

    step = 1e-6 * np.eye(40)
    expected = [(projected(x + h) - projected(x - h)) / 2e-6 for h in step]
    output, pullback = ad.vjp(decay, x, rates)
    assert_allclose(output[0], decay(x, rates)[0])
    first = pullback(seed, 2.0)
    for array in (x, rates, output[0]):
        array[:] = 9
    pullback = copy.copy(pullback)
    for _ in range(3):  # each takes over the memory of the one before
        ad.vjp(decay, x, rates)[1](seed, 1.0)
    second = pullback(seed, 2.0)
    assert_allclose(first[0], expected, atol=1e-7)
    assert plain(first) == plain(second) and not np.shares_memory(first[0], second[0])


def test_a_pullback_keeps_the_weights_of_its_call(backend):
    net, x = nn.Dense(20, 20), Tensor(np.ones((3, 20), np.float32))
    expected = np.tile(net.weight.asnumpy().sum(0), (3, 1))
    _, pullback = ad.vjp(net, x)
    ops.assign(net.weight, ops.zeros_like(net.weight))
    assert_allclose(pullback(x)[0], expected, atol=1e-6)


def test_writes_to_arguments_happen_once():
    def counted(x, calls):
        calls[0] += 1
        x *= x
        return x.sum()

    for transform in (ad.grad, ad.jacrev, ad.jacfwd):
        x, calls = np.array([2.0, 3.0]), np.zeros(1)
        assert plain((transform(counted)(x, calls), x, calls)) == ([4, 6], [4, 9], [1])


def test_a_pullback_that_has_raised_is_not_trusted_again():
    def checked(_, cotangent):
        assert cotangent > 0
        return (cotangent,)

    identity = ad.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x, None), checked)
    _, pullback = ad.vjp(identity, 1.0)
    with pytest.raises(ValueError, match="shape"):
        pullback(np.ones(2))
    assert pullback(2.0) == (2,)
    with pytest.raises(AssertionError):
        pullback(-1.0)
    with pytest.raises(RuntimeError, match="call `vjp` again"):
        pullback(2.0)


def test_the_residuals_of_a_pullback_may_share_memory(backend):
    def overwritten(x, y, keep):
        x[:] = x if keep else y[0]
        return np.sum(np.sin(x))

    x = np.arange(4.0)
    _, pullback = ad.vjp(overwritten, x, np.ones((2, 4)), True)
    assert_allclose([pullback(1.0)[0] for _ in range(2)], [np.cos(x)] * 2)


def test_the_residuals_of_a_pullback_may_be_views_with_gaps(backend):
    def through_view(x, flag):
        a = x * 1
        part = a[::2] if flag > 0 else a[:50]
        part[...] = part * part
        return np.sum(np.sin(part)) + np.sum(a[:7])

    x = np.linspace(0, 1, 100)
    expected = ad.grad(ad.compile(through_view, backend="python"))(x, 1.0)
    assert_allclose(ad.vjp(through_view, x, 1.0)[1](1.0)[0], expected)


def test_a_pullback_adds_to_two_arrays_that_may_have_been_swapped(native_backend):
    def picked(x, y, picks, flag):
        a, b = (y * 1, x * 1) if flag > 0 else (x * 1, y * 1)
        if flag > 1:
            a, b = b, a
        a[0] = total = 0.0
        for k in picks:
            total += 2 * a[k] + 3 * b[k]
        a[1] = b[1] = total
        return total + a[2] + b[2]

    _, pullback = ad.vjp(picked, np.ones(100), np.ones(100), np.arange(2_000_000) % 4, 2.0)
    d_x, d_y, *_ = pullback(1.0)
    assert d_x[:4].tolist() == [0, 1e6, 1e6 + 1, 1e6]
    assert d_y[:4].tolist() == [1.5e6, 1.5e6, 1.5e6 + 1, 1.5e6]
