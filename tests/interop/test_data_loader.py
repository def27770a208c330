"""PyTorch's datasets and loaders as the data of a Model."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import ad_compiler as ad
from ad_compiler import nn
from ad_compiler.dataset import GeneratorDataset

pytestmark = pytest.mark.interop

X = np.random.default_rng(0).standard_normal((8, 2)).astype(np.float32)
Y = X.argmax(1)
ROWS = TensorDataset(torch.from_numpy(X), torch.from_numpy(Y))


class Stream(IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)


def trained(batches):
    ad.set_seed(0)
    net = nn.Dense(2, 2)
    model = ad.Model(net, nn.CrossEntropyLoss(), nn.SGD(net.trainable_params()), {"loss"})
    model.train(2, batches, progress=False)
    return net.weight.tolist(), model.eval(batches)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "batches",
    [
        DataLoader(ROWS, 4),
        DataLoader(Stream(), 4),
        GeneratorDataset(ROWS, ["x", "y"], shuffle=False).batch(4),
    ],
)
def test_it_trains_as_arrays_do(batches, monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")
    assert trained(batches) == trained([(X[:4], Y[:4]), (X[4:], Y[4:])])
