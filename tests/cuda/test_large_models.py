"""What the steps of GPT-2 small and ResNet-18 allocate and launch, with the vendor's libraries.

GPT-2 has two blocks and a small vocabulary here, to spare the host's memory.
"""

import importlib
import sys

import pytest
from counting_device import ROOT, counted

from ad_compiler import compat

pytestmark = pytest.mark.thorough
MIB = 1 << 20


@pytest.fixture(autouse=True)
def models(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    compat.install()
    data = importlib.import_module("large_data")
    monkeypatch.setattr(data, "BLOCKS", 2)
    monkeypatch.setattr(data, "VOCAB", 1001)
    yield
    for name in [x for x in sys.modules if x.partition(".")[0] == "mindspore"]:
        del sys.modules[name]


@pytest.mark.parametrize(("half", "most"), [(False, 800), (True, 450)])
def test_gpt2_has_no_score_matrix(half, most):
    device, itemsize = counted("gpt2", half), 2 if half else 4
    assert max(device.blocks) < itemsize * 8 * 12 * 512 * 512
    assert sum(device.sizes) < most * MIB and device.calls["updates"] <= 4
    assert device.calls["cuDNN attention"] == device.calls["cuDNN attention_adjoint"] == 2 * half
    if half:  # the program keeps the token table, and so the output layer, in float32
        assert (device.calls["cuBLAS bfloat16"], device.calls["cuBLAS float32"]) == (2 * 12, 3)
    else:
        assert not device.calls["cuBLAS bfloat16"]


@pytest.mark.parametrize(("half", "most"), [(False, 1400), (True, 800)])
def test_resnet18_has_no_patch_matrix(half, most):
    device = counted("resnet18", half)
    # The largest is the first layer's result with the pooling's margins. Its patches are larger,
    # as are those of the four layers after it, and no layer is left to a product.
    assert max(device.blocks) <= 4 * 64 * 64 * 114 * 114 < 2 * 64 * 64 * 9 * 56 * 56
    calls = [
        device.calls[f"cuDNN convolution{x}"] for x in ("", "_input_adjoint", "_weight_adjoint")
    ]
    assert (
        calls == [20, 19, 20]
        and device.calls["cuBLAS float32"] + device.calls["cuBLAS bfloat16"] == 3
    )
    assert sum(device.sizes) < most * MIB and device.calls["updates"] <= 2
