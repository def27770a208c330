"""Memory shared with PyTorch and CuPy. It needs a real GPU."""

import numpy as np
import pytest

import ad_compiler as ad

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_the_other_library_sees_and_changes_the_same_memory(library):
    other, double = pytest.importorskip(library), ad.compile(lambda x: x * 2, device="cuda")
    ours = double(ad.Tensor(np.arange(6, dtype=np.float32).reshape(2, 3)))
    theirs = other.asarray(ours) if library == "cupy" else other.as_tensor(ours, device="cuda")
    assert theirs.tolist() == [[0, 2, 4], [6, 8, 10]]
    theirs += 1
    assert double(ours).tolist() == [[2, 6, 10], [14, 18, 22]]


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_dlpack_shares_the_memory(library):
    other, double = pytest.importorskip(library), ad.compile(lambda x: x * 2, device="cuda")
    theirs = other.from_dlpack(ours := double(ad.Tensor(np.arange(3, dtype=np.float32))))
    theirs += 1
    assert double(ours).tolist() == [2, 6, 10]


@pytest.mark.filterwarnings("error:sharing GPU memory")
def test_as_torch_takes_and_gives_tensors_on_the_gpu():
    torch = pytest.importorskip("torch")
    x = torch.arange(3.0, device="cuda", requires_grad=True)
    ad.as_torch(ad.compile(lambda x: np.sum(x * x), device="cuda"))(x).backward()
    assert x.grad.is_cuda and x.grad.tolist() == [0, 2, 4]
