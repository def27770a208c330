"""Programs written as MindSpore's users write them, eagerly and natively compiled."""

import numpy as np
import pytest


@pytest.fixture(params=["GRAPH_MODE", "PYNATIVE_MODE"])
def ms(request, mindspore):
    mindspore.context.set_context(mode=getattr(mindspore, request.param), device_target="CPU")
    return mindspore


def test_float16_overflow_shows_in_the_gradient(ms):
    weight = ms.Parameter(np.full((2, 1), 3, np.float16))

    def loss(x):
        return ms.ops.ReduceSum()(ms.ops.Square()(ms.ops.MatMul()(x, weight)))

    @ms.jit
    def step(x):
        gradients = ms.grad(loss, None, (weight,))(x)
        return gradients[0], ms.amp.all_finite(gradients)

    # The gradient is 12 x^2, which float32 would hold for all of these.
    for x, expected in ((2, 48), (64, 49152), (128, np.inf)):
        gradient, is_finite = step(ms.Tensor([[x, x]], ms.float16))
        assert (gradient.tolist(), bool(is_finite)) == ([[expected]] * 2, expected < np.inf)


def test_inner_operators_in_one_cell(ms):
    from mindspore.ops import composite as C
    from mindspore.ops import operations as P
    from mindspore.ops.operations import _grad_ops, _inner_ops, inner_ops

    class Net(ms.nn.Cell):
        def __init__(self):
            super().__init__()
            self.gate, self.dynamic = P.HSigmoid(), _inner_ops.GpuConvertToDynamicShape()
            self.slope = C.GradOperation(get_all=True, sens_param=True)
            self.loss, self.loss_grad = P.NLLLoss(), _grad_ops.NLLLossGrad()
            self.scale, self.factor = inner_ops.ScaleGrad(), ms.Tensor(8, ms.float16)

        def construct(self, x, labels, weight):
            gated = self.gate(self.dynamic(x))
            loss, total = self.loss(gated, labels, weight)
            d_gated = self.loss_grad(gated, ms.ops.ones_like(loss), labels, weight, total)
            (d_x,) = self.slope(self.gate)(x, d_gated)
            return gated, loss, *self.scale((d_x, weight), self.factor)

    net, weight = Net(), ms.Tensor([3.0, 1.0])
    for repeats in (1, 2, 3):
        x = ms.Tensor([[-4, 1.5], [3, 0]] * repeats, ms.float16)
        gated, loss, d_x, scaled = net(x, ms.Tensor([1, 0] * repeats, ms.int32), weight)
        assert (gated.tolist(), loss.item()) == ([[0, 0.75], [1, 0.5]] * repeats, -0.9375)
        expected = np.float16([[0, -1 / 3 / repeats], [0, 0]] * repeats)
        np.testing.assert_allclose(d_x.asnumpy(), expected, rtol=1e-3, strict=True)
        assert (scaled.dtype, scaled.tolist()) == (ms.float32, [24, 8])


def test_fused_and_halved_lamb_follow_the_formula(ms):
    from mindspore.ops import functional as F
    from mindspore.ops import operations as P

    start, gradient = np.float32([3, -4]), np.float32([0.5, 2])

    class Both(ms.nn.Cell):
        def __init__(self):
            super().__init__()
            self.fused = ms.ParameterTuple(map(ms.Parameter, (start, 0 * start, 0 * start)))
            self.halved = self.fused.clone("halved")
            self.norm = ms.nn.layer.Norm()

        def construct(self, g, rate, step):
            P._inner_ops.Lamb()(*self.fused, rate, 0.9, 0.99, 1e-6, 0.1, step, g)
            w, m, v = self.halved
            moments = P.LambApplyOptimizerAssign()
            update, _, _ = moments(g, v, m, w, 0.9, 0.1, 0.99, 0.01, 1e-6, step, 1.0, 0.1)
            moved = P.LambApplyWeightAssign()(self.norm(w), self.norm(update), rate, update, w)
            return F.depend(self.fused[0], moved)

    net, expected = Both(), start
    for step in (1, 2, 3):
        net(ms.Tensor(gradient), ms.Tensor([0.1]), ms.Tensor([step], ms.int32))
        # With a constant gradient, the corrected moments are the gradient and its square.
        update = np.sign(gradient) + 0.1 * expected
        expected = expected - 0.1 * np.linalg.norm(expected) / np.linalg.norm(update) * update
        weights = [net.fused[0].asnumpy(), net.halved[0].asnumpy()]
        np.testing.assert_allclose(weights, [expected] * 2, rtol=1e-5)
