"""Subclasses of `_Function`."""

import pytest

import ad_compiler as ad
from ad_compiler import Parameter, Tensor, ops
from ad_compiler.compat.grad_function import _Function

X = Tensor([1.0, 2.0])


@pytest.fixture(autouse=True)
def python_backend(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")


class Product(_Function):
    @staticmethod
    def forward(ctx, a, b, factor):
        ctx.save_for_backward(a)
        ctx.factor = factor
        return a * b * factor, a + 1

    @staticmethod
    def backward(ctx, first, second):
        (a,) = ctx.saved_tensors
        assert ctx.needs_input_grad == (True, True, False)
        return first * a * ctx.factor + second, first * 5, None


def test_backward_gives_the_gradient(mindspore):
    from mindspore.common._grad_function import _Function as imported

    def total(a, b):
        return Product.apply(a, b, 3)[0].sum()

    assert imported is _Function
    assert total(X, X) == ad.compile(total)(X, X) == 15
    assert [each.tolist() for each in ad.grad(total, (0, 1))(X, Tensor([2.0]))] == [[3, 6], [10]]
    weight = Parameter(X)
    assert ad.grad(lambda: total(weight, X), None, [weight])()[0].tolist() == [3, 6]


class Masked(_Function):
    @staticmethod
    def forward(x):
        mask = ops.rand_like(x)
        return x * mask, mask

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(output[1])
        ctx.mark_non_differentiable(output[1])

    @staticmethod
    def backward(ctx, gradient, unused):
        return gradient * ctx.saved_tensors[0] + unused


def test_forward_runs_once():
    (value, mask), gradient = ad.value_and_grad(lambda x: Masked.apply(x))(X)
    assert gradient.tolist() == mask.tolist() == (value / X).tolist()


def test_a_write_to_an_input_is_refused():
    class Doubling(Product):
        @staticmethod
        def forward(ctx, x):
            return x.mul_(2)

    with pytest.raises(ad.CompileError, match="cannot write to its inputs"):
        ad.grad(lambda x: Doubling.apply(x + 1))(X)
