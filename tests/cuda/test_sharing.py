"""Memory shared with PyTorch and CuPy. It needs a real GPU, so only `benchmarks/gpu.py` runs it."""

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
