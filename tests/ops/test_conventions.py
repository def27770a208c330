"""Gradients at kinks and at extremes, and rounding in float16."""

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler import Tensor, ops

LABELS = Tensor([1, -100])

SLOPES = {
    "relu": (ops.relu, [-1, 0, 1], [0, 0, 1]),
    "relu6": (ops.relu6, [0, 6, 7], [0, 1, 0]),
    "hardtanh": (ops.hardtanh, [-2, -1, 0, 1], [0, 0.5, 1, 0.5]),
    "hardsigmoid": (ops.HSigmoid(), [-3, 0, 3], [0, 1 / 6, 0]),
    "clip_by_value": (lambda x: ops.clip_by_value(x, 0, 2), [-1, 0, 1, 2], [0, 0.5, 1, 0.5]),
    "clamp": (lambda x: ops.clamp(x, 0, 2), [-1, 0, 1, 2], [0, 1, 1, 1]),
    "amax": (ops.amax, [1, 4, 4], [0, 0.5, 0.5]),
    "max_pool": (lambda x: ops.max_pool1d(x, 2), [[[4, 4, 1, 2]]], [[[0.5, 0.5, 0, 1]]]),
    "max with positions": (lambda x: ops.max(x, 0)[0], [1, 4, 4], [0, 1, 0]),
    "xlogy by x": (lambda x: ops.xlogy(x, np.e), [0, 2], [1, 1]),
    "norm": (ops.norm, [0, 0], [0, 0]),
    "std": (ops.std, [2, 2], [0, 0]),
    "softplus": (ops.Softplus(), [-900, 0, 900], [0, 0.5, 1]),
    "elu": (ops.elu, [-900, 900], [0, 1]),
    "gelu": (ops.GeLU(), [-900, 0, 900], [0, 0.5, 1]),
    "logsumexp": (ops.logsumexp, [-np.inf, 900, 900], [0, 0.5, 0.5]),
    "DivNoNan": (lambda x: ops.DivNoNan()(1.0, x), [0, 2], [0, -0.25]),
    "xlogy": (lambda x: ops.xlogy(0.0, x), [0, 2], [0, 0]),
    "cumprod": (lambda x: ops.cumprod(x, 0), [2, 0, 3], [1, 8, 0]),
    "stop_gradient": (lambda x: x * ops.stop_gradient((x, x))[1], [2, 3], [2, 3]),
    "padding_idx": (lambda x: ops.embedding(Tensor([0, 1, 0]), x, -1), [[5], [6]], [[2], [0]]),
    "masked class": (
        lambda x: ops.cross_entropy(x, LABELS),
        [[0, 0, -np.inf], [1, 2, 3]],
        [[0.5, -0.5, 0], [0, 0, 0]],
    ),
}


@pytest.mark.parametrize(("function", "points", "slopes"), SLOPES.values(), ids=SLOPES)
def test_slope(function, points, slopes):
    gradient = ad.grad(function)(Tensor(points, ad.float32))
    np.testing.assert_allclose(gradient.asnumpy(), slopes, rtol=1e-6)


@pytest.mark.parametrize("backend", ["python", "numba"])
def test_integer_quotients_are_differentiated_in_integers(backend):
    def quotients(a, b):
        return 6 * ops.RealDiv()(a, b), 8 * ops.mean(a)

    a, b = Tensor([7, -7, 7, -6], ad.int32), Tensor([2, 2, -4, 3], ad.int32)
    differentiate = ad.compile(ad.value_and_grad(quotients, (0, 1)), backend=backend)
    (scaled, mean), (d_a, d_b) = differentiate(a, b)
    assert (scaled.tolist(), mean.item()) == ([18, -18, -6, -12], 0)
    assert (d_a.tolist(), d_b.tolist()) == ([5, 5, 1, 4], [-9, 9, -1, 4])
    assert scaled.dtype == mean.dtype == d_a.dtype == ad.int32


@pytest.mark.parametrize("backend", ["python", "numba"])
def test_a_gradient_by_integers_is_whole_or_an_error(backend):
    gradient = ad.compile(ad.grad(lambda x, scale: x * scale), backend=backend)
    assert gradient(Tensor([1, 2]), Tensor([2.0, -3.0])).tolist() == [2, -3]
    for scale in (0.5, np.nan, 1e30):
        with pytest.raises(TypeError, match="not a whole number"):
            gradient(Tensor([1, 2]), Tensor([2.0, scale]))


@pytest.mark.parametrize(
    "derivative",
    [
        ad.grad(ops.sin),
        ad.grad(ops.mean),
        ad.grad(lambda x: (x * Tensor([2, 1, 0])).max()),
        ad.grad(lambda x: ops.maximum(x, 2)),
        ad.jacrev(lambda x: x / 2),
        lambda x: ad.jvp(ops.sin, x, Tensor([0.5, 1, 1])),
        lambda x: ad.grad(ops.square, sens_param=True)(x, Tensor([0.5, 1, 1])),
    ],
)
def test_no_derivative_by_integers_is_truncated(derivative):
    with pytest.raises(TypeError, match="not a whole number"):
        derivative(Tensor([1, 2, 3]))


def test_softmax_has_second_derivatives_despite_its_constant_shift():
    x = np.array([0.3, -1.2, 2.0])
    shares = np.exp(x) / np.exp(x).sum()
    curvature = ad.hessian(lambda z: ops.cross_entropy(z, Tensor(1)))(Tensor(x))
    np.testing.assert_allclose(curvature.asnumpy(), np.diag(shares) - np.outer(shares, shares))


def test_float16_composites_round_once(mode):
    @mode
    def composites(x):
        return ops.hardsigmoid(x / 100), ops.softmax(x / 100), ops.layer_norm(x, (4,)), ops.norm(x)

    # The squares of these overflow float16.
    x = np.float16([-100, -200, 300, 500])
    expected = composites(Tensor(x, ad.float32))
    for narrow, wide in zip(composites(Tensor(x)), expected, strict=True):
        np.testing.assert_array_equal(narrow.asnumpy(), wide.half().asnumpy(), strict=True)


@pytest.mark.parametrize("narrow", ["logits", "weight"])
def test_nll_loss_gives_each_result_the_dtype_of_its_source(mode, narrow):
    dtypes = (ad.float16, ad.float32) if narrow == "logits" else (ad.float32, ad.float16)
    logits = Tensor([[-1, -2], [-3, -5], [-7, -9]], dtypes[0])
    run = mode(lambda *inputs: ops.NLLLoss("none", ignore_index=7)(*inputs))
    loss, total = run(logits, Tensor([1, 7, 0], ad.int32), Tensor([0.25, 0.5], dtypes[1]))
    assert (loss.tolist(), total.item()) == ([1, 0, 1.75], 0.75)
    assert (loss.dtype, total.dtype) == dtypes


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_nll_loss_grad_is_the_gradient_of_nll_loss(reduction):
    logits, labels, weight = ops.ones((3, 2)), Tensor([1, -100, 0]), Tensor([0.25, 0.5])
    loss = ops.NLLLoss(reduction)
    value, total = loss(logits, labels, weight)
    spelled = ops.NLLLossGrad(reduction)(logits, ops.ones_like(value), labels, weight, total)
    d_logits, d_weight = ad.grad(lambda x, w: loss(x, labels, w)[0], (0, 1))(logits, weight)
    expected = np.array([[0, -0.5], [0, 0], [-0.25, 0]]) / (0.75 if reduction == "mean" else 1)
    np.testing.assert_allclose([spelled.asnumpy(), d_logits.asnumpy()], [expected] * 2, rtol=1e-6)
    assert d_weight.tolist() == [0, 0]


def test_scale_grad_rounds_the_scale_to_each_dtype(mode):
    run = mode(lambda gradients, scale: ops.ScaleGrad()(gradients, scale))
    wide, narrow = run((Tensor([0.5]), Tensor([0.5], ad.float16)), Tensor(65536.0))
    assert (wide.dtype, wide.item(), narrow.dtype, narrow.item()) == (
        ad.float32,
        32768,
        ad.float16,
        np.inf,
    )


def test_the_adjoint_of_softmax_does_not_mention_its_maximum():
    adjoint = ad.source(ad.grad(lambda x: ops.softmax(x)[0]), ops.ones(50)).adjoint
    assert "exps" in adjoint or "np.exp" in adjoint
    assert "d_peak" not in adjoint and "==" not in adjoint
