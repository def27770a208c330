"""The programs whose readable adjoints stand in golden/. Moving a line changes those files."""

import numpy as np

from ad_compiler import Parameter, Tensor, nn, ops


def dense_layer(x, w, b):
    h = np.tanh(x @ w + b)
    return np.sum(h * h)


def rosenbrock(x):
    valley = x[1:] - x[:-1] ** 2
    return np.sum(100 * valley**2 + (1 - x[:-1]) ** 2)


def cross_entropy(logits, labels):
    shifted = logits - np.log(np.sum(np.exp(logits), axis=1, keepdims=True))
    return -np.mean(shifted[np.arange(len(labels)), labels])


def huber(residual, delta):
    if abs(residual) <= delta:
        return 0.5 * residual**2
    return delta * (abs(residual) - 0.5 * delta)


def horner(coefficients, x):
    value = 0.0
    for c in coefficients:
        value = value * x + c
    return value


def newton_root(a):
    x = a
    while abs(x * x - a) > 1e-12:
        x = 0.5 * (x + a / x)
    return x


def diffusion(u0, rate, steps):
    u = u0.copy()
    for _ in range(steps):
        u[1:-1] += rate * (u[2:] - 2 * u[1:-1] + u[:-2])
    return np.sum(u**2)


def running_product(x):
    y = x.copy()
    for i in range(1, len(y)):
        y[i] = np.sin(y[i - 1]) * y[i]
    return y[-1]


def pair_energy(positions):
    energy = 0.0
    for i in range(len(positions)):
        for j in range(i):
            gap = positions[i] - positions[j]
            energy += 1 / (gap @ gap)
    return energy


def safe_root(x):
    return np.sum(np.where(x > 0, np.sqrt(x), 0.0))


def power(x, n):
    return 1.0 if n == 0 else x * power(x, n - 1)


def recurrent(inputs, w):
    h = np.zeros(len(w))
    for x in inputs:
        h = np.tanh(w @ h + x)
    return h @ h


class Perceptron(nn.Cell):
    def __init__(self):
        super().__init__()
        self.hidden = nn.Dense(20, 30)
        self.gain = Parameter(Tensor(np.float32(2)))

    def construct(self, x):
        features = ops.relu(self.hidden(x))
        return self.gain * features


def _normal(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape)


SAMPLES = {
    "dense_layer": (dense_layer, _normal(40, 30), _normal(30, 20), _normal(20)),
    "rosenbrock": (rosenbrock, _normal(50)),
    "cross_entropy": (cross_entropy, _normal(40, 10), np.arange(40) % 10),
    "huber": (huber, 0.3, 1.0),
    "horner": (horner, _normal(20), 0.7),
    "newton_root": (newton_root, 2.0),
    "diffusion": (diffusion, _normal(50), 0.1, 10),
    "running_product": (running_product, _normal(20)),
    "pair_energy": (pair_energy, _normal(20, 3)),
    "safe_root": (safe_root, _normal(20)),
    "power": (power, 1.1, 5),
    "recurrent": (recurrent, _normal(25, 8), _normal(8, 8)),
    "perceptron": (Perceptron(), Tensor(_normal(40, 20).astype(np.float32))),
}
