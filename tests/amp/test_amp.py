import subprocess
import sys

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler import Tensor, amp, nn

MODES = pytest.mark.parametrize(
    "prepare",
    [lambda f: f, lambda f: ad.compile(f, backend="python")],
    ids=["eager", "compiled"],
)
# Float16 rounds this to 1.
FINE = 1 + 2**-12


class Spy(nn.Cell):
    """Tells its input's size in bytes."""

    def construct(self, x):
        return x * 0 + x.dtype.itemsize


@MODES
def test_to_float_computes_in_float16_over_float32_weights(prepare):
    dense = nn.Dense(1, 1, FINE, 0).to_float(ad.float16)
    y = prepare(dense)(Tensor([[1000.0]]))
    assert (y.item(), y.dtype, dense.weight.dtype) == (1000, ad.float16, ad.float32)


def test_the_gradient_of_a_float32_weight_overflows_in_float16():
    dense = nn.Dense(1, 1, 1, 0).to_float(ad.float16)
    gradients = ad.grad(lambda x: dense(x) * 100, None, dense.trainable_params())
    d_weight, d_bias = ad.compile(gradients, backend="python")(Tensor([[1000.0]]))
    assert (d_weight.item(), d_bias.item(), d_weight.dtype) == (np.inf, 100, ad.float32)
    assert amp.all_finite((d_bias,))
    assert not amp.all_finite((d_bias, d_weight))


@MODES
@pytest.mark.parametrize(
    ("level", "dense", "other"), [("O0", FINE, 4), ("O1", 1, 4), ("O2", 1, 2), ("O3", 1, 2)]
)
def test_levels(level, dense, other, prepare):
    x = Tensor([[1.0]])
    for cell, expected in [(nn.Dense(1, 1, FINE, 0), dense), (Spy(), other)]:
        y = prepare(amp.auto_mixed_precision(nn.SequentialCell(cell), level))(x)
        assert (y.item(), y.dtype) == (expected, ad.float32)


@pytest.mark.parametrize("backend", ["python", "numba"])
def test_bfloat16_rounds_sooner_than_float16_and_overflows_later(backend):
    dense = nn.Dense(1, 1, 1 + 2**-9, 0)
    net = amp.auto_mixed_precision(nn.SequentialCell(dense), "O2", ad.bfloat16)
    both = ad.value_and_grad(lambda x: net(x) * 128, None, net.trainable_params())
    y, (d_weight, _) = ad.compile(both, backend=backend)(Tensor([[1024.0]]))
    assert (y.item(), d_weight.item()) == (2**17, 2**17)
    assert y.dtype == d_weight.dtype == ad.float32


def test_bfloat16_weights_train():
    dense = nn.Dense(1, 1, 0, 0, dtype=ad.bfloat16)
    step = nn.TrainOneStepCell(
        nn.WithLossCell(dense, nn.MSELoss()), nn.Momentum(dense.trainable_params(), 0.125, 0.0)
    )
    x, y = Tensor([[1.0]], ad.bfloat16), Tensor([[4.0]], ad.bfloat16)
    assert [step(x, y).item() for _ in range(3)] == [16, 4, 1]
    assert (dense.weight.item(), dense.weight.dtype) == (1.75, ad.bfloat16)


def test_an_ndarray_of_bfloat16_must_be_converted():
    x = np.ones(2, ad.bfloat16)
    with pytest.raises(ad.CompileError, match="only a Tensor computes in bfloat16"):
        ad.compile(lambda x: x @ x, backend="python")(x)
    assert ad.compile(lambda x: x.astype(float).sum(), backend="python")(x) == 2


def test_without_ml_dtypes_bfloat16_is_a_name_that_tells_of_the_extra():
    program = (
        "import sys; sys.modules['ml_dtypes'] = None; import ad_compiler as ad\n"
        "assert ad.Tensor(1.0).dtype != ad.bfloat16; ad.Tensor(1.0, ad.bfloat16)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "Install the extra `bfloat16`" in done.stderr


def test_the_black_list_stays_in_float32():
    net = amp.custom_mixed_precision(nn.SequentialCell(nn.ReLU(), Spy()), black_list=[Spy])
    assert net(Tensor([1.0])).item() == 4
    assert net[1](Tensor([1.0])).dtype == ad.float16


@MODES
def test_scaling_keeps_structure_and_dtypes(prepare):
    scaler = amp.StaticLossScaler(4)

    def both(nest):
        return scaler.scale(nest), scaler.unscale(nest[0])

    (half, single), unscaled = prepare(both)((Tensor([2], ad.float16), Tensor(3.0)))
    assert (half.item(), half.dtype, single.item(), unscaled.item()) == (8, ad.float16, 12, 0.5)


OVERFLOWS = [0, 0, 0, 1, 0, 1, 1, 1, 1, 0, 0]
SCALES = [8, 16, 16, 8, 8, 4, 2, 1, 1, 1, 2]


@MODES
def test_a_dynamic_scale_falls_to_one_and_grows_after_a_window(prepare):
    scaler = amp.DynamicLossScaler(8, 2, 2)

    def adjust(is_finite):
        scaler.adjust(is_finite)
        return scaler.scale_value.copy()

    step = prepare(adjust)
    assert [step(Tensor(not overflow)).item() for overflow in OVERFLOWS] == SCALES


def test_the_manager_and_its_cell_follow_the_same_rule():
    manager = amp.DynamicLossScaleManager(8, 2, 2)
    cell, scale = manager.get_update_cell(), ad.Parameter(8.0)
    for overflow, expected in zip(OVERFLOWS, SCALES, strict=True):
        manager.update_loss_scale(bool(overflow))
        cell(scale, Tensor(bool(overflow)))
        assert manager.get_loss_scale() == scale.item() == expected


def test_a_scale_never_grows_to_infinity():
    scaler = amp.DynamicLossScaler(2.0**127, 2, 1)
    scaler.adjust(Tensor(True))
    assert scaler.scale_value.item() == 2.0**127


def test_level_o2_recovers_from_its_first_overflows(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")
    net = nn.Dense(1, 1, 1, has_bias=False)
    step = amp.build_train_network(net, nn.SGD(net.trainable_params(), 0.25), nn.MSELoss(), "O2")
    overflows = [step(Tensor([[1.0]]), Tensor([[0.0]]))[1].item() for _ in range(12)]
    # The scaled gradient, 2 * scale, first fits float16 at a scale of 2**14.
    assert overflows == [True] * 10 + [False] * 2
    assert net.weight.item() == 0.25


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: amp.auto_mixed_precision(Spy(), "O4"), "`amp_level`"),
        (lambda: amp.auto_mixed_precision(Spy(), "O2", ad.float64), "`dtype`"),
        (lambda: amp.custom_mixed_precision(Spy()), "either"),
        (lambda: amp.custom_mixed_precision(Spy(), white_list=[ad.ops.MatMul]), "`white_list`"),
        (lambda: amp.StaticLossScaler(0.5), "`scale_value`"),
        (lambda: Spy().to_float(ad.int32), "bfloat16 or float32"),
    ],
)
def test_refusals_name_their_cause(attempt, message):
    with pytest.raises((ValueError, TypeError), match=message):
        attempt()
