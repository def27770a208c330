"""The first call of a large model's training step: `python first_calls.py [NAME ...]`."""

import argparse
import itertools
import json
import statistics
import tempfile
import time
from functools import partial

import numpy as np

import ad_compiler as ad
import harness
from ad_compiler import Tensor, nn, ops


def conv_norm(n_in: int, n_out: int, size: int, stride: int = 1) -> list[nn.Cell]:
    convolution = nn.Conv2d(n_in, n_out, size, stride, pad_mode="pad", padding=size // 2)
    return [convolution, nn.BatchNorm2d(n_out)]


class Residual(nn.Cell):
    def __init__(self, n_in: int, n_out: int, stride: int, is_bottleneck: bool) -> None:
        super().__init__()
        width = n_out // 4
        shapes = [(n_in, n_out, 3, stride), (n_out, n_out, 3)]
        if is_bottleneck:
            shapes = [(n_in, width, 1), (width, width, 3, stride), (width, n_out, 1)]
        layers = [cell for shape in shapes for cell in (*conv_norm(*shape), nn.ReLU())]
        self.path = nn.SequentialCell(layers[:-1])
        is_same = n_in == n_out
        self.skip = (
            nn.Identity() if is_same else nn.SequentialCell(conv_norm(n_in, n_out, 1, stride))
        )

    def construct(self, x: Tensor) -> Tensor:
        return ops.relu(self.path(x) + self.skip(x))


class ResNet(nn.Cell):
    def __init__(self, depths: tuple[int, ...], is_bottleneck: bool) -> None:
        super().__init__()
        pool = nn.MaxPool2d(3, 2, pad_mode="pad", padding=1)
        layers, channels = [*conv_norm(3, 64, 7, 2), nn.ReLU(), pool], 64
        for stage, depth in enumerate(depths):
            for position in range(depth):
                n_out, stride = 64 << (stage + 2 * is_bottleneck), 1 + (stage > 0 and position == 0)
                layers.append(Residual(channels, n_out, stride, is_bottleneck))
                channels = n_out
        self.features, self.head = nn.SequentialCell(layers), nn.Dense(channels, 1000)

    def construct(self, x: Tensor) -> Tensor:
        return self.head(self.features(x).mean(axis=(2, 3)))


class Block(nn.Cell):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm((width,)), nn.LayerNorm((width,))
        self.qkv, self.out = nn.Dense(width, 3 * width), nn.Dense(width, width)
        self.up, self.down = nn.Dense(width, 4 * width), nn.Dense(4 * width, width)

    def construct(self, x: Tensor, future: Tensor) -> Tensor:
        heads = self.qkv(self.norm1(x)).reshape(*x.shape[:2], 3, -1, 64)
        q, k, v = heads.transpose(2, 0, 3, 1, 4)
        weights = ops.softmax((q @ k.swapaxes(-1, -2) / 8).masked_fill(future, -1e4))
        x = x + self.out((weights @ v).transpose(0, 2, 1, 3).reshape(x.shape))
        return x + self.down(ops.gelu(self.up(self.norm2(x)), approximate="tanh"))


class GPT(nn.Cell):
    def __init__(self, depth: int, width: int, vocabulary: int, length: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
        self.future = Tensor(np.triu(np.ones((length, length), bool), 1))
        self.blocks = nn.CellList([Block(width) for _ in range(depth)])
        self.norm = nn.LayerNorm((width,))

    def construct(self, ids: Tensor) -> Tensor:
        x = self.tokens(ids) + self.positions.embedding_table
        for block in self.blocks:
            x = block(x, self.future)
        return self.norm(x).reshape(-1, x.shape[-1]) @ self.tokens.embedding_table.T


IMAGES = 8, 3, 112, 112
# The network, and the shape of its batch.
MODELS = {
    "resnet18": (partial(ResNet, (2, 2, 2, 2), False), IMAGES),
    "resnet50": (partial(ResNet, (3, 4, 6, 3), True), IMAGES),
    "gpt2": (partial(GPT, 12, 768, 50257, 128), (1, 128)),
    "blocks3": (partial(GPT, 3, 128, 1000, 32), (8, 32)),
    "blocks24": (partial(GPT, 24, 128, 1000, 32), (8, 32)),
}


def measure(name: str) -> harness.Row:
    """The seconds of a first call, and the median of the next three."""
    make, shape = MODELS[name]
    net, loss_of, random = make().set_train(), nn.CrossEntropyLoss(), np.random.default_rng(0)
    if shape == IMAGES:
        x, count = random.standard_normal(shape, np.float32), shape[0]
        optimizer = nn.Momentum(net.trainable_params(), 1e-3, 0.9)
    else:
        x, count = random.integers(1000, size=shape, dtype=np.int32), np.prod(shape)
        optimizer = nn.Adam(net.trainable_params(), 1e-4)
    batch = Tensor(x), Tensor(random.integers(1000, size=count, dtype=np.int32))
    gradient = ad.value_and_grad(lambda x, y: loss_of(net(x), y), None, optimizer.parameters)

    @ad.compile
    def step(x: Tensor, labels: Tensor) -> Tensor:
        loss, gradients = gradient(x, labels)
        optimizer(gradients)
        return loss

    marks = [time.perf_counter()]
    for _ in range(4):
        step(*batch).item()
        marks.append(time.perf_counter())
    first, *later = (end - start for start, end in itertools.pairwise(marks))
    return {"first": first, "step": statistics.median(later)}


def main() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--here", action="store_true", help="measure once, in this process")
    options = parser.parse_args()
    if options.here:
        return print(json.dumps(measure(*options.names)))
    samples: dict[str, list[tuple[float, ...]]] = {name: [] for name in options.names}
    for _, name in itertools.product(range(options.runs), options.names):
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = (harness.run_fresh(__file__, name, "--here", cache=cache) for _ in "12")
        samples[name].append((cold["first"], warm["first"], warm["step"]))
    rows = (
        [name, *map(statistics.median, zip(*runs, strict=True))] for name, runs in samples.items()
    )
    harness.print_table(["model", "empty cache", "disk cache", "later calls"], rows)


if __name__ == "__main__":
    main()
