"""Five float32 training steps written against the public MindSpore API.

`MODELS[name](scale)` returns `(step, batch)`. Each `step(*batch)` updates the weights
and returns the loss from before the update.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from mindspore import Parameter, Tensor, jit, nn, ops, value_and_grad

import data

Training = tuple[Callable[[Tensor, Tensor], Tensor], tuple[Tensor, Tensor]]


def dense(w: data.Weights, name: str) -> nn.Dense:
    """A dense layer that starts from the shared weights."""
    weight, bias = w[f"{name}.w"], w[f"{name}.b"]
    n_out, n_in = weight.shape
    return nn.Dense(n_in, n_out, weight_init=Tensor(weight), bias_init=Tensor(bias))


def conv(w: data.Weights, name: str) -> nn.Conv2d:
    """An unpadded convolution that starts from the shared weights."""
    weight, bias = w[f"{name}.w"], w[f"{name}.b"]
    n_out, n_in, size, _ = weight.shape
    return nn.Conv2d(
        n_in,
        n_out,
        size,
        pad_mode="valid",
        has_bias=True,
        weight_init=Tensor(weight),
        bias_init=Tensor(bias),
    )


def norm(w: data.Weights, name: str) -> nn.LayerNorm:
    """A layer normalisation that starts from the shared weights."""
    gamma, beta = Tensor(w[f"{name}.w"]), Tensor(w[f"{name}.b"])
    return nn.LayerNorm(gamma.shape, gamma_init=gamma, beta_init=beta, epsilon=data.NORM_EPS)


class LeNet(nn.Cell):
    """LeNet-5 with ReLU and max pooling."""

    def __init__(self, w: data.Weights) -> None:
        super().__init__()
        self.conv1 = conv(w, "conv1")
        self.conv2 = conv(w, "conv2")
        self.fc1 = dense(w, "fc1")
        self.fc2 = dense(w, "fc2")
        self.head = dense(w, "head")
        self.relu = nn.ReLU()
        self.pool = nn.MaxPool2d(kernel_size=2, stride=2)
        self.flatten = nn.Flatten()

    def construct(self, x: Tensor) -> Tensor:
        x = self.pool(self.relu(self.conv1(x)))
        x = self.pool(self.relu(self.conv2(x)))
        x = self.relu(self.fc1(self.flatten(x)))
        return self.head(self.relu(self.fc2(x)))


class LSTM(nn.Cell):
    """A hand-written LSTM that classifies its last hidden state."""

    def __init__(self, w: data.Weights) -> None:
        super().__init__()
        self.gates = dense(w, "gates")
        self.head = dense(w, "head")
        self.hidden = self.head.in_channels

    def construct(self, x: Tensor) -> Tensor:
        batch, steps, _ = x.shape
        h = ops.zeros((batch, self.hidden), x.dtype)
        c = ops.zeros((batch, self.hidden), x.dtype)
        for t in range(steps):
            z = self.gates(ops.cat((x[:, t], h), axis=1))
            i, f, g, o = ops.split(z, self.hidden, axis=1)
            c = ops.sigmoid(f) * c + ops.sigmoid(i) * ops.tanh(g)
            h = ops.sigmoid(o) * ops.tanh(c)
        return self.head(h)


class Block(nn.Cell):
    """A pre-norm encoder block."""

    def __init__(self, w: data.Weights, index: int) -> None:
        super().__init__()
        self.norm1 = norm(w, f"norm1_{index}")
        self.qkv = dense(w, f"qkv_{index}")
        self.proj = dense(w, f"proj_{index}")
        self.norm2 = norm(w, f"norm2_{index}")
        self.up = dense(w, f"up_{index}")
        self.down = dense(w, f"down_{index}")
        self.gelu = nn.GELU(approximate=True)
        self.heads = data.HEADS
        self.scale = 1 / math.sqrt(data.WIDTH // data.HEADS)

    def construct(self, x: Tensor) -> Tensor:
        batch, length, width = x.shape
        qkv = self.qkv(self.norm1(x)).reshape(batch, length, 3, self.heads, -1)
        qkv = qkv.transpose(2, 0, 3, 1, 4)
        q, k, v = qkv[0], qkv[1], qkv[2]
        scores = ops.matmul(q, k.swapaxes(-1, -2)) * self.scale
        mixed = ops.matmul(ops.softmax(scores, axis=-1), v)
        x = x + self.proj(mixed.transpose(0, 2, 1, 3).reshape(batch, length, width))
        return x + self.down(self.gelu(self.up(self.norm2(x))))


class Transformer(nn.Cell):
    """An encoder that classifies the mean of its token states."""

    def __init__(self, w: data.Weights) -> None:
        super().__init__()
        table = Tensor(w["tokens"])
        self.tokens = nn.Embedding(data.VOCAB, data.WIDTH, embedding_table=table)
        self.positions = Parameter(Tensor(w["positions"]), name="positions")
        self.blocks = nn.CellList([Block(w, i) for i in range(data.BLOCKS)])
        self.norm = norm(w, "norm")
        self.head = dense(w, "head")

    def construct(self, ids: Tensor) -> Tensor:
        x = self.tokens(ids) + self.positions
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x).mean(axis=1))


def training(name: str, net: nn.Cell, scale: int) -> Training:
    """The compiled training step of `net`, and its batch."""
    kind, rate = data.OPTIMIZERS[name]
    params = net.trainable_params()
    if kind == "sgd":
        optimizer = nn.SGD(params, learning_rate=rate)
    elif kind == "momentum":
        optimizer = nn.Momentum(params, learning_rate=rate, momentum=data.MOMENTUM)
    else:
        optimizer = nn.Adam(params, learning_rate=rate)
    loss_fn = nn.CrossEntropyLoss()

    def forward(x: Tensor, labels: Tensor) -> Tensor:
        return loss_fn(net(x), labels)

    grad_fn = value_and_grad(forward, None, optimizer.parameters)

    @jit
    def step(x: Tensor, labels: Tensor) -> Tensor:
        loss, grads = grad_fn(x, labels)
        optimizer(grads)
        return loss

    net.set_train()
    x, labels = data.batch(name, scale)
    return step, (Tensor(x), Tensor(labels))


def tiny_mlp(scale: int = 1) -> Training:
    """64-32-10, batch 32, SGD: bound by call overhead."""
    w = data.weights("tiny_mlp")
    net = nn.SequentialCell(dense(w, "fc1"), nn.ReLU(), dense(w, "head"))
    return training("tiny_mlp", net, scale)


def mlp(scale: int = 1) -> Training:
    """784-512-256-10, batch 128, Adam."""
    w = data.weights("mlp")
    layers = [dense(w, "fc1"), nn.ReLU(), dense(w, "fc2"), nn.ReLU(), dense(w, "head")]
    return training("mlp", nn.SequentialCell(layers), scale)


def lenet(scale: int = 1) -> Training:
    """32 x 32 images, batch 32, Momentum."""
    return training("lenet", LeNet(data.weights("lenet")), scale)


def lstm(scale: int = 1) -> Training:
    """64 steps, input 32, hidden 64, batch 16, Adam."""
    return training("lstm", LSTM(data.weights("lstm")), scale)


def transformer(scale: int = 1) -> Training:
    """2 blocks, width 128, 4 heads, 64 tokens, batch 8, Adam."""
    return training("transformer", Transformer(data.weights("transformer")), scale)


MODELS: dict[str, Callable[..., Training]] = {
    "tiny_mlp": tiny_mlp,
    "mlp": mlp,
    "lenet": lenet,
    "lstm": lstm,
    "transformer": transformer,
}
