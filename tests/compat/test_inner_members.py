"""The members of MindSpore's layers and the inner helpers that libraries build on."""

import functools
import importlib.metadata
import logging

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler import Tensor, initializer, mint, nn, ops
from ad_compiler.compat import inner_attention, inner_initializers, inner_layers, scipy_linalg
from ad_compiler.compat import inner_ops as inner

X = Tensor(np.sin(np.arange(24.0)).reshape(2, 3, 2, 2), ad.float32)
CONV, NORM, UP = nn.Conv1d(3, 1, 2), nn.BatchNorm2d(3), mint.nn.ConvTranspose2d(3, 1, 2, 2)
WEIGHTS = NORM.gamma, NORM.beta, NORM.moving_mean, NORM.moving_variance
PACKED = X.reshape(12, 2)[:6]
HEADS = nn.MultiheadAttention(2, 2, add_bias_kv=True, add_zero_attn=True)
SOFTMAX, KEEP = nn.Softmax(1), nn.Dropout(p=0.0)
HIDDEN = Tensor(np.eye(3, dtype=bool))


def attend(x):
    inside = HEADS.in_proj_weight, HEADS.in_proj_bias, HEADS.bias_k, HEADS.bias_v, True, 0.0
    out = HEADS.out_proj.weight, HEADS.out_proj.bias
    forward = inner_attention.multi_head_attention_forward
    return forward(x, 2 * x, x, 2, 2, *inside, *out, attn_mask=HIDDEN)


EQUALS = [
    lambda x: (x * (importlib.metadata.version("numpy") == np.__version__), x),
    lambda x: (SOFTMAX.softmax(KEEP.dropout(x)[0]), ops.softmax(x, 1)),
    lambda x: (attend(x[0])[0], HEADS(x[0], 2 * x[0], x[0], attn_mask=HIDDEN)[0]),
    lambda x: (attend(x[0])[1], HEADS(x[0], 2 * x[0], x[0], attn_mask=HIDDEN)[1]),
    lambda x: (inner_layers.ResizeBilinear()(x, None, 2), ops.ResizeBilinearV2()(x, (4, 4))),
    lambda x: (x.split(axis=1, output_num=3)[1], CONV.cast(x[:, 1:2], x.dtype)),
    lambda x: (CONV.conv2d(x[:, :, :1], CONV.weight)[:, :, 0], CONV(x[:, :, 0])),
    lambda x: (NORM.bn_infer(x, *WEIGHTS)[0], NORM(x)),
    lambda x: (UP(x, (5, 5))[..., :4, :4], UP(x)),
    lambda x: (inner.AddExt()(x, x, 2) + inner.SubExt()(x, x, 3), x),
    lambda x: (inner.SliceExt()(x, -3, 1, 3, 1), x[:, 1:]),
    lambda x: (inner.StackExt(1)([x, x]), ops.stack([x, x], 1)),
    lambda x: (inner.SumExt()(x, 1, True) / 3, inner.MeanExt()(x, 1, True)),
    lambda x: (inner.TopkExt()(x, 1, 1, False)[0], inner.SortExt()(x, 1)[0][:, :1]),
    lambda x: (inner.SplitWithSize()(x, (1, 2), 1)[0], inner.Chunk()(x, 3, 1)[0]),
    lambda x: (
        inner_attention._in_projection_packed(x, x, x, PACKED, None, True, True)[2],
        x @ PACKED[4:].T,
    ),
    lambda x: (
        Tensor(inner._interpolate_ext_scale_factor_convert_size(x, (1.5, 2))),
        Tensor([3, 4]),
    ),
    lambda x: (scipy_linalg.inv(x[0, 0]), ops.inverse(x[0, 0])),
    lambda x: (scipy_linalg.solve_triangular(x[0, 1], x[1, 1]), x[0, 1].triu().inverse() @ x[1, 1]),
    lambda x: (x * (x[0] is x[:1].reshape(3, 4)), 0 * x),
]


@pytest.mark.parametrize("mode", [lambda f: f, ad.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("pair", EQUALS)
def test_equal_to_the_public_spelling(mode, pair):
    np.testing.assert_allclose(*mode(pair)(X), rtol=1e-4, atol=1e-6)


def test_a_library_warns_once_from_compiled_code(caplog):
    @functools.cache
    def warn_once(logger, message):
        logger.warning(message)

    logger = logging.getLogger("library")

    @ad.compile
    def double(x):
        warn_once(logger, "no loss type")
        return 2 * x

    assert [double(1.0), double(2.0), caplog.messages] == [2, 4, ["no loss type"]]


def test_the_phase_and_the_hints_of_a_cell():
    net = nn.SequentialCell(nn.Dense(1, 1))
    net.shard(((1, 1),))
    for operator in (
        net[0].matmul,
        nn.Dropout().dropout,
        nn.LayerNorm([1]).layer_norm,
        nn.Tanh().tanh,
    ):
        operator.shard(((1, 1),))
    net.update_cell_prefix()
    assert (net.phase, net.set_train(False).phase, net[0].param_prefix) == ("train", "predict", "0")


def test_dirac_passes_channels_on():
    kernel = initializer.initializer(initializer.Dirac(3), (3, 1, 3, 3))
    assert (ops.conv2d(X, kernel, pad_mode="same", groups=3) == X).all()


@pytest.mark.parametrize(
    ("name", "expected"),
    # From MindSpore 2.10.
    [("AdaMax", [0.70235997, -1.8341539]), ("Adadelta", [0.99902934, -1.9998673])],
)
def test_three_steps_of_an_optimizer(name, expected):
    weight = ad.Parameter(Tensor([1.0, -2.0]), "w")
    optimizer = getattr(nn, name)([weight], 0.1, weight_decay=0.1)
    for step in range(3):
        optimizer((Tensor([0.5, step - 1.0]),))
    assert weight.tolist() == pytest.approx(expected, rel=1e-6)


def test_gradient_cells_agree_with_grad():
    net, x = nn.Dense(2, 1), X[0, 0]
    wanted = ad.grad(net, None, net.trainable_params())(x)[0]
    result, found = nn.ForwardValueAndGrad(net, net.trainable_params(), get_by_list=True)(x)
    assert (found[0] == wanted).all() and (result == net(x)).all()
    assert (nn.WithGradCell(net)(x)[0] == wanted).all()


def test_scores_by_class():
    scores, labels = np.eye(3)[[0, 0, 1, 1]], np.array([0, 1, 1, 1])
    expected = {nn.Precision: [0.5, 1, 0], nn.Recall: [1, 2 / 3, 0], nn.F1: [2 / 3, 0.8, 0]}
    for kind, values in expected.items():
        metric = kind()
        metric.update(scores[:1], labels[:1])
        metric.update(scores[1:], labels[1:])
        assert metric.eval() == pytest.approx(values)
    metric = nn.CosineSimilarity(reduction="sum")
    metric.update(2 * scores[1:])
    assert metric.eval().tolist() == [0, 1, 1]


def test_a_parameter_may_be_assigned_to_its_own_place():
    class Counter(nn.Cell):
        def __init__(self):
            super().__init__()
            self.count = ad.Parameter(Tensor(0.0), requires_grad=False)

        def construct(self):
            self.count = ops.assign_add(self.count, 1)
            return self.count + 0

    step = ad.compile(Counter())
    assert [step().item(), step().item()] == [1, 2]


def test_a_child_is_the_attribute_of_its_key():
    listed, named = nn.CellList([nn.ReLU(), nn.ReLU()]), nn.SequentialCell({"act": nn.Tanh()})
    run = ad.compile(lambda x: named.act(listed[0](x)))
    assert run(Tensor(-1.0)) == 0
    setattr(listed, "0", nn.Identity())
    assert run(Tensor(-20.0)) == -1 and getattr(listed, "0") is listed[0]
    del listed[0]
    assert list(listed.name_cells()) == ["0"] and not hasattr(listed, "1")


def test_helpers_of_initialisers_and_assigning_data():
    weight = ad.Parameter(Tensor(shape=(2,), dtype=ad.float32))
    assert weight.tolist() == [0, 0]
    weight.data = inner_initializers._assignment(
        np.zeros(2), inner_initializers._calculate_gain("tanh")
    )
    assert weight.tolist() == pytest.approx([5 / 3] * 2)
    assert inner_initializers._calculate_gain("leaky_relu", 0.1) == pytest.approx(1.40719509)
    assert inner_initializers._init_random_uniform(2, 2, (1,)).tolist() == [2]


def test_a_sequence_runs_an_assigned_child_once_its_cell_list_is_renewed():
    net, x = nn.SequentialCell(nn.ReLU()), Tensor(-1.0)
    setattr(net, "0", nn.Identity())
    run = ad.compile(net)
    assert (net[0](x), net(x), run(x)) == (-1, 0, 0)
    net.cell_list = list(net)
    assert (net(x), run(x)) == (-1, -1)
