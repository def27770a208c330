"""What no other framework has recorded: writing in place, drawing, and older spellings."""

import pickle

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler import Parameter, Tensor, mint, nn, ops
from ad_compiler.compat import tensor_numpy as mnp

SQUARE = np.float32([[0.25, 0.5], [0.75, 0.125]])
INDEX = Tensor([[1, 0], [0, 1]])

OF_ONE_ARRAY = """
    amin around atleast_1d atleast_2d atleast_3d average column_stack cumprod deg2rad diagonal
    dstack fliplr flipud hstack max min rad2deg ravel rot90 round trace triu vstack
"""

# Each of these methods, with the arguments that follow.
IN_PLACE = {
    """.abs_ .ceil_ .cos_ .erfinv_ .exp_ .floor_ .log_ .neg_ .reciprocal_ .round_ .rsqrt_ .sigmoid_
    .sign_ .sin_ .sqrt_ .tanh_ .tril_ .triu_""": (),
    ".add_ .clamp_ .clip_ .div_ .floor_divide_ .mul_ .pow_ .remainder_ .sub_": (0.3,),
    ".addcdiv_ .addcmul_ .addmm_": (Tensor(SQUARE.T), Tensor(SQUARE)),
    ".lerp_": (Tensor(SQUARE.T), 0.3),
    ".index_fill_": (1, INDEX[0, :1], 3.0),
    ".bernoulli_": (1.0,),
}


@pytest.mark.parametrize(("names", "args"), IN_PLACE.items(), ids=lambda x: str(x)[:8])
def test_a_method_with_an_underscore_stores_the_result_of_the_one_without(names, args):
    for name in names.split():
        x, expected = Tensor(SQUARE), getattr(Tensor(SQUARE), name[1:-1])(*args)
        assert getattr(x, name[1:])(*args) is x
        assert x.tolist() == expected.tolist(), name


def test_writes_reach_parameters_and_the_bases_of_views(mode):
    weight = Parameter(SQUARE)

    @mode
    def change(x):
        weight.data.mul_(4)
        x[0].zero_()

    x = Tensor(SQUARE)
    change(x)
    assert (weight.tolist(), x.tolist()) == ([[1, 2], [3, 0.5]], [[0, 0], [0.75, 0.125]])


def test_draws_have_their_distributions(mode):
    dropout = mint.nn.Dropout(0.5).set_train()

    @mode
    def draw(x):
        logits = ops.log(Tensor([0.2, 0.8])) * x.new_ones((2000, 1))
        return (
            x.copy().normal_(2, 3),
            x.copy().uniform_(1, 5),
            ops.UniformInt()((2000,), Tensor(1, ad.int32), Tensor(4, ad.int32)),
            mint.randint(3, (2000,)),
            mint.randn(2000, generator=None),
            ops.gumbel_softmax(logits, hard=True)[:, 1],
            ops.dropout3d(ops.ones((2000, 1, 1, 2)), 0.5),
            dropout(x + 1),
            ops.randperm(50),
        )

    ad.set_seed(0)
    *samples, order = (each.asnumpy() for each in draw(ops.zeros(2000)))
    np.testing.assert_allclose([x.mean() for x in samples], [2, 3, 2, 1, 0, 0.8, 1, 1], atol=0.15)
    deviations = [3, 4 / 12**0.5, (2 / 3) ** 0.5, (2 / 3) ** 0.5, 1, 0.4, 1, 1]
    np.testing.assert_allclose([x.std() for x in samples], deviations, rtol=0.06)
    assert sorted(order) == list(range(50)) != list(order)


def test_spellings_of_older_releases(mode):
    @mode
    def run(x):
        resized = ops.ResizeBilinear((1, 3), True)(x[None, None])
        return x.repeat(2, axis=1), ops.Roll(1, 0)(x), resized

    repeated, rolled, resized = run(Tensor(SQUARE))
    assert repeated.tolist() == SQUARE.repeat(2, 1).tolist()
    assert rolled.tolist() == SQUARE[::-1].tolist()
    assert resized.tolist() == [[[[0.25, 0.375, 0.5]]]]


def test_questions_about_a_tensor(mode):
    ask = mode(lambda x: (x.type(), x.device, ops.is_tensor(x), ops.is_tensor(x.asnumpy())))
    assert ask(Tensor(1, ad.uint8)) == ("UInt8", "CPU", True, False)


def test_an_alignment_that_cannot_be_has_an_infinite_loss_or_none():
    def loss(scores, zero_infinity):
        return ops.ctc_loss(scores, Tensor([[1, 1]]), [2], [2], 0, "sum", zero_infinity)[0]

    scores = ops.log_softmax(Tensor(SQUARE))[:, None]
    assert loss(scores, False).item() == np.inf
    value, gradient = ad.value_and_grad(loss)(scores, True)
    assert value.item() == 0 and not gradient.any()


def test_unfold_lists_rows_then_columns_then_channels():
    x = ops.arange(8.0).reshape(1, 2, 2, 2)
    patch = nn.Unfold((1, 2, 2, 1), (1, 1, 1, 1), (1, 1, 1, 1))(x)
    assert patch.shape == (1, 8, 1, 1) and patch.ravel().tolist() == [0, 4, 1, 5, 2, 6, 3, 7]


def test_instance_norm_standardises_each_channel_of_each_sample():
    x = np.random.default_rng(0).normal(size=(2, 3, 4, 5)).astype(np.float32)
    expected = (x - x.mean((2, 3), keepdims=True)) / np.sqrt(x.var((2, 3), keepdims=True) + 1e-5)
    found = nn.InstanceNorm2d(3, gamma_init=2)(Tensor(x))
    np.testing.assert_allclose(found, 2 * expected, atol=1e-5)


def test_layers_made_from_functions_keep_their_settings():
    layer = pickle.loads(pickle.dumps(mint.nn.Softmax(dim=0)))
    assert repr(layer) == "Softmax(dim=0)"
    layer.dim = 1
    assert layer(Tensor(SQUARE)).tolist() == ops.softmax(SQUARE, 1).tolist()
    functions = [mint.nn.functional.silu, mint.randn, mint.max, mnp.ones]
    assert pickle.loads(pickle.dumps(functions)) == functions
    with pytest.raises(TypeError, match=r"Softmax\(dim=None"):
        mint.nn.Softmax(axis=0)


def test_functions_of_one_array_are_numpys():
    names = OF_ONE_ARRAY.split()
    functions = [getattr(mnp, name) for name in names]

    def run(x):
        return [function(x) for function in functions]

    for results in (run(Tensor(SQUARE)), ad.compile(run)(Tensor(SQUARE))):
        for name, result in zip(names, results, strict=True):
            expected = np.asarray(getattr(np, name)(SQUARE))
            np.testing.assert_allclose(result.asnumpy(), expected, 1e-6, strict=True)


def test_spellings_that_no_cpu_kernel_answers_for(mode):
    @mode
    def results(x):
        return [
            ops.swiglu(x) - ops.silu(x[:, :1]) * x[:, 1:],
            ops.RmsNorm(0.1)(x, x[0])[0] - ops.rms_norm(x, x[0], 0.1)[0],
            ops.view_as_real(ops.complex(x, 2 * x)) - ops.stack([x, 2 * x], -1),
            (x @ x.T).cholesky() @ (x @ x.T).cholesky(True) - x @ x.T,
            x.scatter(1, INDEX, x, reduce="add") - x.scatter_add(1, INDEX, x),
            nn.TripletMarginLoss(1, True)(x, x.T, -x)
            - ops.triplet_margin_loss(x, x.T, -x, p=1, swap=True),
            x.new_empty((2,)) * x.is_contiguous(),
        ]

    for difference in results(Tensor(SQUARE)):
        np.testing.assert_allclose(difference.asnumpy(), 0, atol=1e-6)


def test_singular_vectors_come_after_the_values():
    x = Tensor(SQUARE[:, [0, 1, 1]])
    s, u, v = x.svd()
    np.testing.assert_allclose((u * s @ v.T).asnumpy(), x.asnumpy(), atol=1e-6)


def test_a_source_must_fill_its_mask(mode):
    with pytest.raises(ValueError, match="selects 4 elements, but the source has 2"):
        mode(lambda x: x.masked_scatter(x > 0, x[0]))(Tensor(SQUARE))


def test_draws_in_the_shape_of_a_tensor():
    ad.set_seed(0)
    x = ops.zeros(4000)
    assert set(mint.randint_like(x, 3).tolist()) == {0, 1, 2}
    assert set(ops.randint_like(x, 1, 3).tolist()) == {1, 2}
    assert x.exponential_(4).mean().item() == pytest.approx(0.25, rel=0.05)
    assert Tensor([0.0, 1.0]).multinomial(3).tolist() == [1, 1, 1]


def test_a_tensor_contains_its_elements():
    assert 0.75 in Tensor(SQUARE) and 0.7 not in Tensor(SQUARE)
