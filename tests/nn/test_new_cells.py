"""Layers with weights that compiled code makes."""

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler import Tensor, nn, ops

X = Tensor(np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3))
OUTSIDE = nn.Dense(3, 3)


@pytest.fixture(autouse=True)
def python_backend(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")


class Network(nn.Cell):
    def __init__(self):
        super().__init__()
        self.body = nn.SequentialCell(nn.Dense(3, 5), nn.ReLU(), nn.BatchNorm1d(5))
        self.heads = nn.CellList([nn.Dense(5, 2) for _ in range(2)])

    def construct(self, x):
        return sum(head(self.body(x)) for head in self.heads)


def whole_network(x):
    return Network()(x)


def between_other_draws(x):
    return nn.Dense(3, 3)(x + ops.rand(4, 3)) + ops.rand(4, 3)


def kept_from_the_last_round(x):
    last = nn.Dense(3, 3)
    for _ in range(int(x.max()) + 2):
        new = nn.Dense(3, 3)
        x, last = new(x) - last(x), new
    return x


def nested_layers(x):
    return nn.TransformerEncoderLayer(3, 1, 4)(x[None])


@pytest.mark.parametrize(
    "function", [whole_network, between_other_draws, kept_from_the_last_round, nested_layers]
)
def test_each_call_draws_the_weights_that_python_draws(function):
    def twice(run):
        ad.set_seed(0)
        return [run(X).asnumpy() for _ in range(2)]

    expected = twice(function)
    assert not np.allclose(*expected)
    np.testing.assert_allclose(twice(ad.compile(function)), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (ad.grad(whole_network), "made under a derivative"),
        (lambda x: Network(), "cannot leave it"),
        (lambda x: [nn.SequentialCell(nn.Dense(3, 3))], "cannot leave it"),
        (lambda x: ad.external(id)(nn.Dense(3, 3)), "cannot leave it"),
        (lambda x: nn.SequentialCell(OUTSIDE)(x), "cannot give these weights"),
        (lambda x: nn.Dense(3, 3).trainable_params(), "cannot be asked"),
        (lambda x: nn.TransformerEncoder(nn.TransformerEncoderLayer(3, 1), 2), "these weights"),
    ],
)
def test_what_is_refused(function, message):
    with pytest.raises(ad.CompileError, match=message):
        ad.compile(function)(X)
