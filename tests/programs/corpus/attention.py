"""Machine learning: next-token loss of a small transformer with nested parameters."""

import numpy as np

POSITIONS = (0,)


def softmax(x):
    e = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def layer_norm(x, gain, eps=1e-5):
    return gain * (x - x.mean(-1, keepdims=True)) / np.sqrt(np.var(x, -1, keepdims=True) + eps)


def gelu(x):
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * np.power(x, 3))))


def block(x, gain, qkv, up, down, heads):
    n = len(x)
    q, k, v = (
        part.reshape(n, heads, -1).transpose(1, 0, 2)
        for part in np.split(layer_norm(x, gain) @ qkv, 3, axis=-1)
    )
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    scores[:, ~np.tri(n, dtype=bool)] = -1e9
    x = x + np.concatenate(softmax(scores) @ v, axis=-1)
    return x + gelu(x @ up) @ down


def objective(params, tokens):
    x = params["embedding"][tokens[:-1]]
    for layer in params["layers"]:
        x = block(x, **layer, heads=2)
    probabilities = softmax(x @ params["embedding"].T)
    return -np.mean(np.log(np.take_along_axis(probabilities, tokens[1:, None], axis=1)))


def inputs():
    rng = np.random.default_rng(18)
    shapes = {"gain": (4,), "qkv": (4, 12), "up": (4, 8), "down": (8, 4)}
    layers = [{name: rng.normal(0, 0.5, shape) for name, shape in shapes.items()} for _ in range(2)]
    return {"embedding": rng.normal(0, 0.5, (7, 4)), "layers": layers}, rng.integers(0, 7, 9)
