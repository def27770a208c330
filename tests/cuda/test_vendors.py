"""Tensor cores, convolution and fused attention, with stand-ins for cuBLAS and cuDNN."""

import numpy as np
import nvidia_stand_ins as stand_ins
import pytest

import ad_compiler as ad
from ad_compiler import Tensor, nn, ops
from ad_compiler.ir.types import BFLOAT16
from ad_compiler.runtime.cuda import routines
from ad_compiler.transforms.gpu import selection

pytestmark = pytest.mark.filterwarnings("error:a fast path")
TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 1e-2, "bfloat16": 6e-2}


def arrays(dtype, *shapes):
    generator = np.random.default_rng(0)
    return [generator.normal(size=shape).astype(dtype) for shape in shapes]


@pytest.fixture
def agrees(monkeypatch):
    """Compares a value and its gradients with the readable source's. A second call is a graph."""

    def check(function, given, *others, calls=1):
        def results(compiled):
            value, gradients = compiled(*map(Tensor, given), *map(Tensor, others))
            return [x.asnumpy().astype(float) for x in (value, *gradients)]

        positions = tuple(range(len(given)))
        with monkeypatch.context() as patch, np.errstate(all="ignore"):
            patch.setenv("AD_COMPILER_DEVICE", "cpu")
            patch.setenv("AD_COMPILER_BACKEND", "python")
            expected = results(ad.value_and_grad(function, positions))
        on_gpu, tolerance = ad.value_and_grad(function, positions), TOLERANCES[given[0].dtype.name]
        for _ in range(calls):
            for found, right in zip(results(on_gpu), expected, strict=True):
                scale = np.max(np.abs(right), where=np.isfinite(right), initial=1)
                np.testing.assert_allclose(found, right, 0, tolerance * scale)
        return expected

    return check


def total(y):
    return ops.sin(y.astype("float32") if y.itemsize == 2 else y).sum()


def dense(x, w):
    return total(ops.dense(x, w))


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
def test_products_in_16_bits_go_to_tensor_cores(dtype, libraries, agrees):
    agrees(dense, arrays(dtype, (2, 5, 9), (8, 9)), calls=2)
    assert libraries.calls == {"gemm_ex": 2 + 2 * 3}  # the first two are the proof


def test_float32_is_not_narrowed(libraries, agrees):
    def mixed(x, w):
        return dense(x.astype("float16").astype("float32"), w)

    x, w = arrays(np.float32, (10, 9), (8, 9))
    agrees(lambda w, x: mixed(x, w), [w], x)
    assert libraries.calls == {"sgemm": 2}


@pytest.mark.parametrize("fault", ["gave other results", "raised"])
def test_a_product_that_fails_its_proof_stays_off(fault, libraries, agrees):
    def broken(*arguments):
        libraries.calls["broken"] += 1
        if fault == "raised":
            raise libraries.cublas.cuBLASError

    libraries.cublas.gemm_strided_batched_ex = broken
    with pytest.warns(RuntimeWarning, match=fault):
        agrees(dense, arrays(np.float16, (10, 9), (8, 9)))
    assert libraries.calls == {"broken": 1}


def strided(x, w):
    return total(ops.conv2d(x, w, stride=(2, 1), pad_mode="pad", padding=(1, 0), groups=2))


def transposed(x, w):
    return total(ops.conv_transpose2d(x, w, stride=2, padding=1, output_padding=1))


CONVOLUTIONS = {
    "strided": (strided, (2, 4, 5, 3), (2, 2, 3, 2)),
    "dilated": (lambda x, w: total(ops.conv1d(x, w, dilation=2)), (2, 2, 6), (3, 2, 2)),
    "volume": (lambda x, w: total(ops.conv3d(x, w)), (1, 2, 3, 2, 3), (2, 2, 2, 1, 2)),
    "transposed": (transposed, (2, 2, 2, 3), (2, 1, 3, 3)),
}


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("strided", "float32"),
        ("dilated", "float16"),
        ("volume", "float64"),
        ("transposed", "float32"),
    ],
)
def test_a_convolution_and_its_adjoints_go_to_cudnn(name, dtype, libraries, agrees):
    function, *shapes = CONVOLUTIONS[name]
    agrees(function, arrays(dtype, *shapes), calls=2)
    for routine in ("conv_fprop", "conv_dgrad", "conv_wgrad"):
        assert libraries.calls[routine] == 2 + 2  # the first two are the proof


@pytest.mark.parametrize("name", ["strided", "transposed"])
def test_a_discarded_nan_leaves_no_trace_in_a_convolution(name, libraries, agrees):
    def function(x, w):
        y = ops.conv2d(x, w, stride=2) if name == "strided" else ops.conv_transpose2d(x, w)
        return ops.where(ops.isnan(y), 0, y).square().sum()

    x, w = arrays(np.float32, (2, 2, 5, 2), (2, 2, 2, 2))
    x[0, 1, 1, 1] = w[1, 1, 1, 0] = np.nan
    expected = agrees(function, [x, w])
    assert all(np.isfinite(x).all() and x.any() for x in expected)
    assert libraries.calls["conv_wgrad"] == libraries.calls["conv_dgrad"] == 2 + 1


@pytest.mark.parametrize("absence", ["library", "engine"])
def test_without_cudnn_the_formula_runs(absence, libraries, device, agrees, monkeypatch):
    if absence == "library":
        monkeypatch.setattr(device, "dnn", None)
    libraries.cudnn.unsupported |= {"conv_fprop", "conv_dgrad", "conv_wgrad"}
    function, *shapes = CONVOLUTIONS["strided"]
    agrees(function, arrays("float32", *shapes), calls=2)
    assert set(libraries.calls) <= {"sgemm"} and len(device.formulas) == 3


@pytest.mark.parametrize("fault", ["gave other results", "raised"])
def test_a_convolution_that_fails_its_proof_stays_off(fault, libraries, agrees, monkeypatch):
    def broken(role, given, shape, **geometry):
        return [np.zeros(shape if fault != "raised" else None)]

    monkeypatch.setattr(stand_ins, "_convolution", broken)
    x, w = arrays("float32", *CONVOLUTIONS["dilated"][1:])
    with pytest.warns(RuntimeWarning, match=fault):
        agrees(CONVOLUTIONS["dilated"][0], [x, 0 * w])  # on these, zeros would be right
    assert libraries.calls["conv_fprop"] == 1


def test_only_the_batch_may_vary_and_one_proof_serves_all(libraries, device):
    convolved = ad.compile(lambda x, w: ops.conv1d(x, w, pad_mode="valid"))

    def calls(batch, length):
        libraries.calls.clear()
        result = convolved(ops.ones((batch, 2, length)), ops.ones((3, 2, 2)))
        assert (result.asnumpy() == 4).all()
        return libraries.calls["conv_fprop"]

    assert [calls(2, 5), calls(3, 5)] == [2 + 1, 1] and len(device.formulas) == 1
    assert [calls(2, length) for length in range(6, 12)][-1] == 0


def test_higher_orders_keep_the_decomposition(libraries, agrees):
    inner = ad.grad(CONVOLUTIONS["dilated"][0])
    agrees(lambda x, w: total(inner(x, w)), arrays("float64", *CONVOLUTIONS["dilated"][1:]))
    assert not libraries.calls["conv_fprop"]


def masked(q, k, v, hidden):
    scores = (q @ k.swapaxes(-1, -2) / 4).masked_fill(hidden, -1e4)
    return total(ops.softmax(scores, -1) @ v)


def biased(q, k, v, bias):
    return total(ops.softmax(0.25 * (q @ k.swapaxes(-1, -2)) + bias, -1) @ v)


HEADS = (2, 2, 3, 8), (2, 2, 4, 8), (2, 2, 4, 8)
FUTURE = np.triu(np.ones((3, 4), bool), 1)


def test_attention_and_its_adjoint_are_one_call_each(libraries, agrees):
    agrees(masked, arrays(BFLOAT16, *HEADS), FUTURE, calls=2)
    assert libraries.calls["sdpa"] == libraries.calls["sdpa_backward"] == 2 + 2


@pytest.mark.parametrize("oddity", ["hidden row", "hidden nan", "low scores", "discarded nan"])
def test_attention_means_what_the_program_says(oddity, libraries, device, agrees, monkeypatch):
    def first_rows(q, k, v, hidden):
        scores = (q @ k.swapaxes(-1, -2) / 4).masked_fill(hidden, -1e4)
        return total((ops.softmax(scores, -1) @ v)[:, :2])

    monkeypatch.setattr(device, "needs_proofs", False)
    (q, k, v), hidden = arrays(np.float16, *(shape[1:] for shape in HEADS)), FUTURE.copy()
    if oddity == "hidden row":
        hidden[1] = True
    elif oddity == "hidden nan":
        k[0, 3, 2] = np.nan
    elif oddity == "low scores":
        q[0, 0], k[0, 0] = 80, -80
    else:
        q[1, 2, 0] = np.inf
        hidden[2] = True
    expected = agrees(first_rows, [q, k, v], hidden)
    assert all(np.isfinite(x).all() for x in expected) and libraries.calls["sdpa_backward"] == 1


def test_a_bias_of_attention_has_a_gradient(libraries, device, agrees, monkeypatch):
    monkeypatch.setattr(device, "needs_proofs", False)
    agrees(biased, arrays(np.float16, *HEADS, (2, 1, 4)))
    assert libraries.calls["sdpa"] == 1


def test_the_layer_and_the_operator_are_fused(libraries, device, agrees, monkeypatch):
    monkeypatch.setattr(device, "needs_proofs", False)
    layer = nn.MultiheadAttention(8, 1, batch_first=True).to_float(ad.float16)

    def function(x, hidden, padding):
        y = layer(x, x, x, key_padding_mask=padding, attn_mask=hidden)[0]
        return total(ops.flash_attention_score(y, x, x, 1, attn_mask=hidden, scalar_value=0.5))

    agrees(function, arrays(np.float16, (2, 3, 8)), FUTURE[:, :3], FUTURE[1:, :3])
    assert libraries.calls["sdpa"] == libraries.calls["sdpa_backward"] == 2


def test_weights_that_the_program_uses_or_keeps_wide_are_not_fused(libraries, agrees):
    def function(q, k, v):
        shown = ops.softmax(q @ k.swapaxes(-1, -2), -1)
        wide = ops.softmax((k @ v.swapaxes(-1, -2)).astype("float32"), -1)
        return total(shown @ v) + total(shown) + total((wide @ v.astype("float32")).astype(q.dtype))

    agrees(function, arrays(np.float16, *(shape[1:] for shape in HEADS)))
    assert not libraries.calls["sdpa"]


@pytest.mark.parametrize("scores", [12, 24])
def test_long_attention_in_float32_goes_a_few_heads_at_a_time(
    scores, libraries, device, agrees, monkeypatch
):
    monkeypatch.setattr(selection, "FEWEST_REMADE_SCORES", 1)
    monkeypatch.setattr(routines, "MOST_SCORES", scores)
    monkeypatch.setenv("AD_COMPILER_VERIFY", "1")  # so that no lowering comes from the disk
    hidden = np.stack([FUTURE, ~FUTURE])[:, None]
    agrees(masked, arrays(np.float32, *HEADS), hidden, calls=2)
    assert set(libraries.calls) <= {"sgemm"}
    assert len(device.formulas) == 2
