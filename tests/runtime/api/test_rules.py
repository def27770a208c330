"""Custom gradients, and recomputation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ad_compiler as ad
from ad_compiler import Parameter, Tensor, nn, ops
from ad_compiler.runtime.native import thread_context

pytestmark = pytest.mark.usefixtures("python_backend")


class Doctored(nn.Cell):
    """Its rule is deliberately not the derivative, so that a test can tell which was used."""

    def __init__(self):
        super().__init__()
        self.w = Parameter(np.float32(1))

    def construct(self, x, y):
        return self.w * x * y, x + y

    def bprop(self, x, y, out, dout):
        return dout[0] * x**2 + dout[1], dout[0] * out[1]


def test_bprop_replaces_the_derivative(backend):
    net, x, y = Doctored(), Tensor(2.0), Tensor(3.0)

    @ad.compile
    def every_way(x, y):
        inputs, weight = ad.grad(net, (0, 1), net.w)(x, y)
        second = ad.grad(ad.grad(net))(x, y)
        return ops.stack([*inputs, weight, second, *ad.jvp(net, (x, y), (x, y))[1]])

    assert every_way(x, y).tolist() == [5, 5, 0, 4, 23, 2]


def test_bprop_is_checked():
    class Short(Doctored):
        def bprop(self, x, y, out, dout):
            return (x,)

    class Misshapen(Doctored):
        def bprop(self, x, y, out, dout):
            return ops.ones(3), y

    with pytest.raises(TypeError, match="each of 2 inputs"):
        ad.grad(Short())(Tensor(2.0), Tensor(3.0))
    with pytest.raises(ValueError, match=r"shape \(3,\)"):
        ad.grad(Misshapen())(Tensor(2.0), Tensor(3.0))


@ad.custom_vjp
def root(a, iterations):
    x = a * 1.0
    for _ in range(iterations):
        x = 0.5 * (x + a / x)
    return x


def root_forward(a, iterations):
    x = root(a, iterations)
    return x, x


root.defvjp(root_forward, lambda x, cotangent: (cotangent / (2 * x), None))


def test_custom_vjp_is_used_in_every_mode():
    a = np.array([4.0, 9.0])
    once = 0.5 * (a + 1)
    assert_allclose(root(a, 1), once)
    assert_allclose(ad.grad(root)(a, 1), 0.5 / once)
    assert_allclose(ad.jacfwd(root)(a, 1), np.diag(0.5 / once))
    assert_allclose(ad.vmap(ad.grad(root), (0, None))(a, 1), 0.5 / once)
    assert_allclose(ad.grad(ad.grad(root))(a, 20), -0.25 * a**-1.5)
    assert_allclose(ad.hessian(root)(4.0, 20), -1 / 32)


def test_a_rule_that_calls_its_own_function_serves_four_orders():
    fourth = ad.grad(ad.grad(ad.grad(ad.grad(root))))
    assert_allclose(fourth(4.0, 20), -15 / 16 * 4**-3.5)
    with pytest.raises(NotImplementedError, match="order 4"):
        ad.grad(fourth)(4.0, 20)


def test_a_rule_that_raises_does_so_only_when_it_is_used():
    def refuse(residuals, cotangent):
        raise ArithmeticError("not differentiable")

    doubled = ad.custom_vjp(lambda x: 2 * x)
    doubled.defvjp(lambda x: (2 * x, None), refuse)
    assert ad.compile(doubled)(1.0) == 2
    with pytest.raises(ArithmeticError, match="not differentiable"):
        ad.grad(doubled)(1.0)


def test_custom_vjp_in_a_loop_with_writes(backend):
    def repeated(a):
        b = a.copy()
        for i in range(1, len(b)):
            b[i] = root(b[i - 1] * b[i], 20)
        return b[-1]

    a = np.array([2.0, 3.0, 5.0])
    assert_allclose(ad.grad(repeated)(a), repeated(a) * np.array([0.25, 0.25, 0.5]) / a)


def test_a_new_rule_is_seen():
    identity = ad.custom_vjp(lambda x: x)
    gradient = ad.grad(identity)
    with pytest.raises(ad.CompileError, match="defvjp"):
        gradient(1.0)
    identity.defvjp(lambda x: (x, None), lambda _, g: (2 * g,))
    assert gradient(1.0) == 2
    identity.defvjp(lambda x: (x, None), lambda _, g: (np.clip(g, -0.5, 0.5),))
    assert gradient(1.0) == 0.5


def test_custom_vjp_refuses_to_lose_the_gradient_of_a_capture():
    def outer(k):
        scaled = ad.custom_vjp(lambda x: k * x)
        scaled.defvjp(lambda x: (k * x, None), lambda _, g: (g,))
        return scaled(k)

    with pytest.raises(ad.CompileError, match="not among its arguments"):
        ad.grad(outer)(2.0)


def test_custom_vjp_made_in_compiled_code():
    def clipped(x, limit):
        identity = ad.custom_vjp(lambda y: y)
        identity.defvjp(lambda y: (y, None), lambda _, g: (np.minimum(g, limit),))
        return 10 * identity(x)

    assert ad.grad(clipped)(1.0, 3.0) == 3


def test_a_rule_gets_keywords_and_defaults_by_position():
    scaled = ad.custom_vjp(lambda x, k=2.0: k * x)
    scaled.defvjp(lambda x, k: (k * x, k), lambda k, g: (10 * k * g, None))
    assert (ad.grad(scaled)(1.0), ad.grad(scaled)(1.0, k=3.0), scaled(1.0, k=3.0)) == (20, 30, 3)


def test_a_recomputed_cell_has_the_same_gradient_and_updates_once(backend):
    def run(recomputed):
        ad.set_seed(1)
        block = nn.SequentialCell(nn.Dense(4, 4), nn.BatchNorm1d(4), nn.Dropout(p=0.5), nn.Tanh())
        net = nn.SequentialCell(block.recompute() if recomputed else block, nn.Dense(4, 1))
        x = Tensor(np.sin(np.arange(24, dtype=np.float32) ** 2).reshape(6, 4))
        inputs, weights = ad.grad(net.set_train(), 0, net.trainable_params())(x)
        return [inputs, *weights, block[1].moving_mean]

    for found, expected in zip(run(True), run(False), strict=True):
        assert_allclose(found, expected, atol=1e-5)


def diffuse(u, rate, steps):
    u = u.copy()
    for step in steps:
        u[1:-1] += rate * np.sin(u[2:] - 2 * u[1:-1] + u[:-2] + 0.01 * step)
        if u[1] > 5:
            break
    return np.sum(u * u)


@pytest.mark.parametrize(
    "steps",
    [
        lambda n: range(n),
        lambda n: range(n, 2, -3),
        lambda n: np.arange(n) * 2.0,
        lambda n: range(11),
    ],
)
def test_checkpointed_changes_no_derivative(steps):
    def kept(u, rate, n):
        return diffuse(u, rate, steps(n))

    def recomputed(u, rate, n):
        return diffuse(u, rate, ad.checkpointed(steps(n)))

    for n, scale in [(0, 1), (1, 1), (16, 1), (23, 1), (23, 20)]:
        u = scale * np.linspace(0, 1, 5) ** 0.5
        value, (d_u, d_rate) = ad.value_and_grad(recomputed, (0, 1))(u, 0.2, n)
        assert_allclose(value, kept(u, 0.2, n))
        assert_allclose([*d_u, d_rate], np.hstack(ad.grad(kept, (0, 1))(u, 0.2, n)))


def test_a_recomputed_call_that_always_raises_fails_only_on_its_branch():
    def refuse(x):
        raise ValueError("negative")

    @ad.compile
    def checked(x):
        if x < 0:
            ad.recompute(refuse, x)
        return 2 * x

    assert checked(np.float64(3)) == 6
    with pytest.raises(ValueError, match="negative"):
        checked(np.float64(-3))


def test_checkpointed_has_second_derivatives():
    u = np.linspace(0, 1, 4) ** 2
    found = ad.hessian(lambda u, n: diffuse(u, 0.2, ad.checkpointed(range(n))))(u, 7)
    assert_allclose(found, ad.hessian(lambda u, n: diffuse(u, 0.2, range(n)))(u, 7))


def test_checkpointed_needs_a_fraction_of_the_memory(native_backend):
    def peak(function):
        thread_context().trim()
        gradient = ad.grad(function)(np.linspace(0, 1, 200), 4000)
        return gradient, thread_context().peak_bytes

    expected, plain = peak(lambda u, n: diffuse(u, 1e-3, range(n)))
    found, small = peak(lambda u, n: diffuse(u, 1e-3, ad.checkpointed(range(n))))
    assert_allclose(found, expected)
    assert small < plain / 10
