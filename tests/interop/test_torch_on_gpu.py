"""`as_torch` on the simulator, with host tensors that stand in for PyTorch's on a GPU."""

import types
import warnings

import numpy as np
import pytest
import torch

import ad_compiler as ad
from ad_compiler.interop import torch_memory
from ad_compiler.runtime.cuda import current_device

pytestmark = pytest.mark.interop


@pytest.fixture
def transfers(monkeypatch):
    """The sizes of what ad_compiler copies between the host and the device."""
    import numba.cuda  # noqa: F401  # it must have read its settings already

    monkeypatch.setenv("NUMBA_ENABLE_CUDASIM", "1")
    monkeypatch.setenv("AD_COMPILER_DEVICE", "cuda")
    monkeypatch.delenv("AD_COMPILER_BACKEND", raising=False)
    device, sizes, blocks = current_device(), [], []
    upload, download = device.upload, device.download

    def interface(tensor):
        assert not tensor.requires_grad and tensor.is_contiguous()
        blocks.append(device.pool.empty(tensor.nbytes))
        upload(blocks[-1], array := tensor.numpy())
        return {"shape": array.shape, "typestr": array.dtype.str, "data": (int(blocks[-1]), False)}

    def as_tensor(ours, device):
        described = ours.__cuda_array_interface__
        download(array := np.empty(described["shape"], described["typestr"]), described["data"][0])
        return torch.from_numpy(array)

    monkeypatch.setattr(torch.Tensor, "__cuda_array_interface__", property(interface))
    monkeypatch.setattr(torch, "as_tensor", as_tensor)
    for name in ("current_stream", "default_stream"):
        monkeypatch.setattr(torch.cuda, name, lambda device: 0)
    monkeypatch.setattr(torch_memory, "_ordinal", lambda tensor: 0)
    monkeypatch.setattr(device, "upload", lambda at, x: sizes.append(x.size) or upload(at, x))
    monkeypatch.setattr(device, "download", lambda x, at: sizes.append(x.size) or download(x, at))
    torch_memory._proves_itself.cache_clear()
    yield sizes
    torch_memory._proves_itself.cache_clear()


def wave(x, w, power=1):
    assert isinstance(x, np.ndarray)
    x *= 2
    return np.sin(x @ w) ** power, float(np.sum(x * x))


def torch_wave(x, w, power):
    return torch.sin(2 * x @ w) ** power, 4 * (x * x).sum()


def derivatives(function, order):
    generator = torch.Generator().manual_seed(0)
    x, w = (torch.randn(4, 4, generator=generator).double().requires_grad_() for _ in range(2))
    y, z = function(x.T, w, power=2)
    found = torch.autograd.grad(y.sum() + z, (x, w), create_graph=order > 1)
    return [x, y, z, *found, *(torch.autograd.grad(found[1].sum(), x) if order > 1 else ())]


def test_no_array_crosses_to_the_host(transfers):
    derivatives(function := ad.as_torch(wave), 1)  # compiling reads its examples
    transfers.clear()
    found = derivatives(function, 1)
    assert max(transfers, default=0) < 16
    torch.testing.assert_close(found, derivatives(torch_wave, 1))


def test_a_second_derivative(transfers):
    torch.testing.assert_close(derivatives(ad.as_torch(wave), 2), derivatives(torch_wave, 2))


def test_a_cell_without_a_gradient(transfers):
    layer, x = ad.as_torch(ad.nn.ReLU()), torch.arange(-8.0, 8.0)
    layer(x), transfers.clear()
    assert layer(x).tolist() == x.relu().tolist() and not transfers


def test_another_stream_is_waited_for(transfers, monkeypatch):
    waits = []
    stream = types.SimpleNamespace(synchronize=lambda: waits.append(1))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: stream)
    torch_memory.borrowed(torch, torch.ones(2))
    assert waits == [1]


def test_if_sharing_fails_its_proof_tensors_go_through_the_host(transfers, monkeypatch):
    monkeypatch.setattr(torch, "as_tensor", lambda ours, device: torch.zeros(2, 3))
    with pytest.warns(RuntimeWarning, match="through the host"):
        found = derivatives(ad.as_torch(wave), 1)
    transfers.clear()
    with warnings.catch_warnings(action="error"):
        derivatives(ad.as_torch(wave), 1)
    torch.testing.assert_close(found, derivatives(torch_wave, 1))
    assert max(transfers) == 16
