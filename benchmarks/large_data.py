"""Sizes, initial weights and batches of the two real-size networks, shared by every tool."""

import itertools

import numpy as np

BLOCKS, HEADS, WIDTH, VOCAB = 12, 12, 768, 50_257
STAGES = (64, 128, 256, 512)
CLASSES = 1000
RATES = {"gpt2": 1e-4, "resnet18": 1e-3}  # Adam, and SGD with a momentum of 0.9

# (name, device) -> (batch, tokens or pixels a side)
BATCHES = {
    ("gpt2", "cuda"): (8, 512),
    ("gpt2", "cpu"): (1, 128),
    ("resnet18", "cuda"): (64, 224),
    ("resnet18", "cpu"): (8, 112),
}


def residual_blocks() -> list[tuple[str, int, int, int]]:
    """Name, input channels, output channels and stride of ResNet-18's eight blocks."""
    widths = [STAGES[0], *(width for width in STAGES for _ in range(2))]
    pairs = enumerate(itertools.pairwise(widths))
    return [(f"block{i}", a, b, 1 if a == b else 2) for i, (a, b) in pairs]


def weights(name: str) -> dict[str, np.ndarray]:
    """Matrices are (out, in) and filters (out, in, height, width). Biases start at zero."""
    if name == "gpt2":
        shapes = {"tokens": (VOCAB, WIDTH), "positions": (1024, WIDTH)}
        for i in range(BLOCKS):
            shapes[f"qkv{i}"], shapes[f"proj{i}"] = (3 * WIDTH, WIDTH), (WIDTH, WIDTH)
            shapes[f"up{i}"], shapes[f"down{i}"] = (4 * WIDTH, WIDTH), (WIDTH, 4 * WIDTH)
    else:
        shapes = {"stem": (STAGES[0], 3, 7, 7), "head": (CLASSES, STAGES[-1])}
        for block, a, b, _ in residual_blocks():
            shapes[f"{block}.1"], shapes[f"{block}.2"] = (b, a, 3, 3), (b, b, 3, 3)
            if a != b:
                shapes[f"{block}.skip"] = (b, a, 1, 1)
    rng = np.random.default_rng(0)
    return {key: 0.02 * rng.standard_normal(shape, np.float32) for key, shape in shapes.items()}


def batch(name: str, device: str) -> tuple[np.ndarray, np.ndarray]:
    """Inputs and flat labels."""
    rng = np.random.default_rng(1)
    size, extent = BATCHES[name, device]
    if name == "gpt2":
        text = rng.integers(VOCAB, size=(size, extent + 1), dtype=np.int32)
        return text[:, :-1].copy(), text[:, 1:].ravel()
    images = rng.standard_normal((size, 3, extent, extent), np.float32)
    return images, rng.integers(CLASSES, size=size, dtype=np.int32)
