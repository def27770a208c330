"""Real architectures, at any width and depth. Moving a line changes the files in golden/."""

import itertools

import numpy as np

import ad_compiler as ad
from ad_compiler import Tensor, nn, ops


def conv_norm(n_in, n_out, size, stride=1):
    convolution = nn.Conv2d(n_in, n_out, size, stride, pad_mode="pad", padding=size // 2)
    return nn.SequentialCell(convolution, nn.BatchNorm2d(n_out))


class Residual(nn.Cell):
    def __init__(self, n_in, n_out, stride):
        super().__init__()
        self.first, self.second = conv_norm(n_in, n_out, 3, stride), conv_norm(n_out, n_out, 3)
        self.skip = conv_norm(n_in, n_out, 1, stride) if stride > 1 else nn.Identity()

    def construct(self, x):
        hidden = ops.relu(self.first(x))
        return ops.relu(self.second(hidden) + self.skip(x))


class ResNet18(nn.Cell):
    def __init__(self, width):
        super().__init__()
        self.stem = conv_norm(3, width, 7, 2)
        self.pool = nn.MaxPool2d(3, 2, pad_mode="pad", padding=1)
        widths = [width * k for k in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
        pairs = itertools.pairwise(widths)
        self.blocks = nn.SequentialCell([Residual(a, b, b // a) for a, b in pairs])
        self.head = nn.Dense(widths[-1], 10)

    def construct(self, x):
        features = self.blocks(self.pool(ops.relu(self.stem(x))))
        return self.head(features.mean(axis=(2, 3)))


class Attention(nn.Cell):
    def __init__(self, width, heads=2):
        super().__init__()
        self.heads, self.qkv, self.out = heads, nn.Dense(width, 3 * width), nn.Dense(width, width)

    def construct(self, x):
        batch, length, width = x.shape
        q, k, v = self.qkv(x).reshape(batch, length, 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
        weights = ops.softmax(q @ k.swapaxes(-1, -2) / (width // self.heads) ** 0.5)
        return self.out((weights @ v).transpose(0, 2, 1, 3).reshape(x.shape))


class Block(nn.Cell):
    def __init__(self, width):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm((width,)), nn.LayerNorm((width,))
        self.attention, self.gelu = Attention(width), nn.GELU()
        self.up, self.down = nn.Dense(width, 4 * width), nn.Dense(4 * width, width)

    def construct(self, x):
        mixed = x + self.attention(self.norm1(x))
        return mixed + self.down(self.gelu(self.up(self.norm2(mixed))))


class Transformer(nn.Cell):
    def __init__(self, width, depth):
        super().__init__()
        self.blocks = nn.CellList([Block(width) for _ in range(depth)])
        self.head = nn.Dense(width, 10)

    def construct(self, x):
        for block in self.blocks:
            x = block(x)
        return self.head(x.mean(axis=1))


def training_step(net, optimizer=nn.Adam, **options):
    loss_of, update = nn.CrossEntropyLoss(), optimizer(net.set_train().trainable_params())

    def loss(x, labels):
        return loss_of(net(x), labels)

    gradient = ad.value_and_grad(loss, None, update.parameters)

    def step(x, labels):
        value, gradients = gradient(x, labels)
        update(gradients)
        return value

    return ad.compile(step, **options)


def batch(size, *shape):
    random = np.random.default_rng(size)
    inputs = random.standard_normal((size, *shape), np.float32)
    return Tensor(inputs), Tensor(random.integers(10, size=size, dtype=np.int32))
