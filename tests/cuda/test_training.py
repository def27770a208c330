"""Small models against the CPU, and what crosses between host and device while they train."""

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler import Tensor, nn, ops
from ad_compiler.runtime.cuda import planning

CLASSES = 3


class Recurrent(nn.Cell):
    def __init__(self):
        super().__init__()
        self.gates, self.head = nn.Dense(3 + 4, 4 * 4), nn.Dense(4, CLASSES)

    def construct(self, x):
        h = c = ops.zeros((x.shape[0], 4), x.dtype)
        for t in range(x.shape[1]):
            i, f, g, o = ops.split(self.gates(ops.cat((x[:, t], h), axis=1)), 4, axis=1)
            c = ops.sigmoid(f) * c + ops.sigmoid(i) * ops.tanh(g)
            h = ops.sigmoid(o) * ops.tanh(c)
        return self.head(h)


class Encoder(nn.Cell):
    def __init__(self):
        super().__init__()
        self.tokens, self.norm = nn.Embedding(7, 6), nn.LayerNorm((6,))
        self.qkv, self.gelu, self.head = (
            nn.Dense(6, 18, has_bias=False),
            nn.GELU(),
            nn.Dense(6, CLASSES),
        )

    def construct(self, ids):
        x = self.tokens(ids)
        qkv = self.qkv(self.norm(x)).reshape(*ids.shape, 3, 2, 3).transpose(2, 0, 3, 1, 4)
        mixed = ops.softmax(qkv[0] @ qkv[1].swapaxes(-1, -2), axis=-1) @ qkv[2]
        return self.head(self.gelu(x + mixed.transpose(0, 2, 1, 3).reshape(x.shape)).mean(axis=1))


def perceptron(*hidden):
    widths = (9, *hidden)
    layers = [
        part for pair in zip(widths, hidden, strict=False) for part in (nn.Dense(*pair), nn.ReLU())
    ]
    return nn.SequentialCell(*layers, nn.Dense(widths[-1], CLASSES))


def convolutional():
    first, second = (nn.Conv2d(n, 2, 2, pad_mode="valid", has_bias=True) for n in (1, 2))
    pool = nn.MaxPool2d(2, 2)
    return nn.SequentialCell(first, nn.ReLU(), pool, second, nn.Flatten(), nn.Dense(8, CLASSES))


def adam(parameters):
    return nn.Adam(parameters, 0.01)


MODELS = {
    "tiny_mlp": (lambda: perceptron(8), (6, 9), lambda parameters: nn.SGD(parameters, 0.1)),
    "mlp": (lambda: perceptron(8, 6), (6, 9), adam),
    "lenet": (convolutional, (2, 1, 7, 7), lambda parameters: nn.Momentum(parameters, 0.1, 0.9)),
    "lstm": (Recurrent, (5, 3, 3), adam),
    "transformer": (Encoder, (2, 5), adam),
}


def training(name, has_one_size=False, **options):
    ad.set_seed(3)
    (make, shape, optimize), generator = MODELS[name], np.random.default_rng(2)
    net, loss = make(), nn.CrossEntropyLoss()
    optimizer = optimize(net.trainable_params())
    gradient = ad.value_and_grad(lambda x, y: loss(net(x), y), None, optimizer.parameters)

    def step(x, labels):
        x = x.reshape(shape) if has_one_size else x
        value, gradients = gradient(x, labels)
        optimizer(gradients)
        return value

    x = generator.standard_normal(shape, np.float32)
    x = generator.integers(7, size=shape) if make is Encoder else x
    labels = generator.integers(CLASSES, size=shape[0], dtype=np.int32)
    return ad.compile(step, **options), (Tensor(x), Tensor(labels)), net


@pytest.mark.parametrize("name", MODELS)
def test_three_steps_agree_with_the_cpu(name):
    (step, batch, net), (reference, _, twin) = training(name), training(name, backend="python")
    losses = [step(*batch) for _ in range(3)]
    expected = [reference(*batch).item() for _ in range(3)]
    assert [loss.item() for loss in losses] == pytest.approx(expected, rel=1e-5)
    for got, wanted in zip(net.get_parameters(), twin.get_parameters(), strict=True):
        np.testing.assert_allclose(got.asnumpy(), wanted.asnumpy(), 1e-4, 1e-5)
    assert ad.cache_info(step).signatures == 1


@pytest.mark.parametrize("name", ["lenet", "transformer"])
def test_temporaries_that_share_an_arena_wait_for_one_another(name, monkeypatch):
    monkeypatch.setattr(planning, "SMALLEST_ARENA", 0)
    monkeypatch.setattr(planning, "SMALLEST_PLANNED", 1)
    placed, place = [], planning.place
    monkeypatch.setattr(planning, "place", lambda lives: placed.extend(lives) or place(lives))
    test_three_steps_agree_with_the_cpu(name)
    assert max(x.offset + x.size for x in placed) < 0.6 * sum(x.size for x in placed)


@pytest.mark.parametrize(("has_one_size", "launches"), [(True, 25), (False, 35)])
def test_a_step_copies_in_its_batch_replays_one_graph_and_never_waits(
    traffic, has_one_size, launches
):
    """Only nests of a constant, small size share a kernel."""
    step, batch, _ = training("tiny_mlp", has_one_size)
    for _ in range(3):
        step(*batch)
    ((commands,),) = traffic["graph"]
    assert len(commands) <= launches
    traffic.clear()
    loss = step(*batch)
    assert sorted(source.nbytes for _, source in traffic["upload"]) == [6 * 4, 6 * 9 * 4]
    counts = {
        name: len(traffic[name])
        for name in ("replay", "copy", "allocate", "download", "synchronize")
    }
    assert counts == {"replay": 1, "copy": 1, "allocate": 0, "download": 0, "synchronize": 0}
    loss.item()
    assert [target.nbytes for target, _ in traffic["download"]] == [4]


def test_dropout_draws_the_same_numbers_as_on_the_cpu():
    layer, x = nn.Dropout(p=0.5).set_train(), Tensor(np.ones((5, 7), np.float32))
    compiled, draws = ad.compile(lambda x: layer(x)), []
    for function in (compiled, layer):
        ad.set_seed(5)
        draws.append([function(x).tolist() for _ in range(3)])
    assert draws[0] == draws[1]
    assert draws[0][1] != draws[0][2]
