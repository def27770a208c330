"""Initial weights, batches and hyperparameters shared by every version of the models.

Dense weights are (out, in) and convolution weights (out, in, height, width). Every
model is a ten-way classifier trained on mean cross-entropy.
"""

import numpy as np
from numpy.typing import NDArray

Weights = dict[str, NDArray[np.float32]]

BLOCKS, HEADS, WIDTH, VOCAB, SEQUENCE = 2, 4, 128, 256, 64
MOMENTUM = 0.9
NORM_EPS = 1e-5

# name -> (optimizer, learning rate)
OPTIMIZERS = {
    "tiny_mlp": ("sgd", 0.1),
    "mlp": ("adam", 1e-3),
    "lenet": ("momentum", 0.02),
    "lstm": ("adam", 3e-3),
    "transformer": ("adam", 2e-4),
}

_BATCHES = {
    "tiny_mlp": (32, 64),
    "mlp": (128, 784),
    "lenet": (32, 1, 32, 32),
    "lstm": (16, SEQUENCE, 32),
    "transformer": (8, SEQUENCE),
}

_BLOCK = {
    "norm1": (WIDTH,),
    "qkv": (3 * WIDTH, WIDTH),
    "proj": (WIDTH, WIDTH),
    "norm2": (WIDTH,),
    "up": (4 * WIDTH, WIDTH),
    "down": (WIDTH, 4 * WIDTH),
}

_LAYERS: dict[str, dict[str, tuple[int, ...]]] = {
    "tiny_mlp": {"fc1": (32, 64), "head": (10, 32)},
    "mlp": {"fc1": (512, 784), "fc2": (256, 512), "head": (10, 256)},
    "lenet": {
        "conv1": (6, 1, 5, 5),
        "conv2": (16, 6, 5, 5),
        "fc1": (120, 400),
        "fc2": (84, 120),
        "head": (10, 84),
    },
    "lstm": {"gates": (4 * 64, 32 + 64), "head": (10, 64)},
    "transformer": {
        **{f"{k}_{i}": shape for i in range(BLOCKS) for k, shape in _BLOCK.items()},
        "norm": (WIDTH,),
        "head": (10, WIDTH),
    },
}


def weights(name: str) -> Weights:
    """Fresh initial weights: `<layer>.w` and `<layer>.b`, plus any embeddings."""
    rng = np.random.default_rng(0)
    out = {}
    for layer, shape in _LAYERS[name].items():
        noise = rng.normal(size=shape)
        is_norm = len(shape) == 1
        out[f"{layer}.w"] = 1 + 0.02 * noise if is_norm else noise / noise[0].size ** 0.5
        out[f"{layer}.b"] = 0.02 * rng.normal(size=shape[0])
    if name == "transformer":
        out["tokens"] = 0.5 * rng.normal(size=(VOCAB, WIDTH))
        out["positions"] = 0.1 * rng.normal(size=(SEQUENCE, WIDTH))
    return {key: value.astype(np.float32) for key, value in out.items()}


def batch(name: str, scale: int = 1) -> tuple[np.ndarray, NDArray[np.int32]]:
    """Inputs and labels; `scale` multiplies the batch size."""
    rng = np.random.default_rng(1)
    size, *rest = _BATCHES[name]
    shape = (size * scale, *rest)
    labels = rng.integers(10, size=shape[0], dtype=np.int32)
    if name == "transformer":
        return rng.integers(VOCAB, size=shape, dtype=np.int32), labels
    return rng.standard_normal(shape, dtype=np.float32), labels
