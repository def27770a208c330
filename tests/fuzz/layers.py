"""Random networks of `nn` layers in three precisions, judged by the eager network in float64."""

from __future__ import annotations

import contextlib
import itertools
import random
import warnings
from typing import Any

import numpy as np
from fuzz import rounding
from fuzz.checks import load
from fuzz.verdicts import Calls, Case, Mismatch, Run, Verdict, judged, switches

import ad_compiler as ad

WIDTH = 4
RATE = 0.5
# `h` always has the axes batch, time and WIDTH. A block is the layers that it needs, and a line
# that calls them as {0}. `padding` marks the first step of the first example. `held` is the
# identity, and tells the oracle that no gradient passes what it is given.
_ACTIVATIONS = """
ReLU ReLU6 LeakyReLU ELU CELU SeLU GELU SiLU Mish HSwish Tanh Softsign Sigmoid HSigmoid LogSigmoid
Softmax LogSoftmax
"""
_OVER_TIME = "h = {0}(h.swapaxes(1, 2)).swapaxes(1, 2)"
_AS_IMAGE = "h = {0}(h[:, None])[:, 0]"
_UNPADDED = "h = ops.where(padding[:, :, None], ops.zeros_like(h), %s)"
BLOCKS = [
    *[("nn.Dense(4, 4, dtype=KIND)", "h = {0}(h)"), ("nn.{activation}()", "h = {0}(h)")] * 3,
    ("nn.Dense(4, 8, dtype=KIND)", "h = nn.GLU()({0}(h))"),
    ("nn.Dense(4, 4, dtype=KIND)", "h = h + ops.tanh({0}(h))"),
    ("nn.Dense(4, 4, dtype=KIND)", "for _ in range(h.shape[1] % 3): h = ops.sin({0}(h))"),
    ("nn.Dense(4, 4, dtype=KIND)", "h = {0}(h) if h[0, -1, 0] > 0.137 else h * 0.5"),
    ("nn.Dense(4, 4, dtype=KIND)", "h = ad.recompute({0}, h)"),
    ("nn.Dense(4, 4, dtype=KIND)", _UNPADDED % "{0}(h.masked_fill(padding[:, :, None], np.nan))"),
    ("nn.LayerNorm((4,), dtype=KIND)", "h = {0}(h + {offset})"),
    ("nn.BatchNorm1d(4, dtype=KIND)", _OVER_TIME),
    ("nn.GroupNorm(2, 4, dtype=KIND)", _OVER_TIME),
    ("nn.Conv1d(4, 4, {kernel}, has_bias=True, dtype=KIND)", _OVER_TIME),
    ("nn.Conv2d(1, 1, {kernel}, dtype=KIND)", _AS_IMAGE),
    ("nn.{pool}Pool2d({kernel}, pad_mode='same')", _AS_IMAGE),
    ("nn.{recurrent}(4, 4, batch_first=True, dtype=KIND)", "h = {0}(h)[0]"),
    ("nn.Embedding(3, 4, dtype=KIND)", "h = h + {0}(ids)"),
    ("nn.MultiheadAttention(4, 2, batch_first=True, dtype=KIND)", "h = {0}(h, h, h, padding)[0]"),
    (
        "nn.MultiheadAttention(4, 2, batch_first=True, dtype=KIND)",
        _UNPADDED % "{0}(h, h, h, padding, False, future)[0]",
    ),
    ("nn.Tanh()", "h = h * held({detached})"),
]
CHOICES = {
    "activation": _ACTIVATIONS.split(),
    "kernel": [2, 3],
    "pool": ["Max", "Avg"],
    "recurrent": ["RNN", "GRU", "LSTM"],
    "offset": [0, 0, 30],
    "detached": ["ops.stop_gradient(h)", "ad.Tensor(h.asnumpy())", "h.mean().item()"],
}
LOSSES = [
    "nn.MSELoss()(h, ops.ones_like(h))",
    "nn.SmoothL1Loss(reduction='mean')(h, ops.ones_like(h))",
    "ops.cross_entropy({gain} * h.reshape(-1, 4), ids.reshape(-1))",
    "ops.binary_cross_entropy_with_logits({gain} * h, ops.ones_like(h) / 4)",
    "ops.logsumexp({gain} * h, -1).mean()",
]
MODULE = """\
import numpy as np
import ad_compiler as ad
from ad_compiler import nn, ops

def held(value):
    return value

class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        {layers}

    def construct(self, h, ids, padding, future):
        {lines}
        return {loss}

KIND, IS_TRAINING = np.{kind}, {is_training}
"""


def random_source(chance: random.Random) -> str:
    layers, lines = [], []
    for k, (layer, line) in enumerate([BLOCKS[0], *chance.choices(BLOCKS, k=chance.randint(1, 3))]):
        choices = {name: chance.choice(options) for name, options in CHOICES.items()}
        layers.append(f"self.layer{k} = {layer.format(**choices)}")
        if layer.startswith("nn.Dense(4, 8"):
            layers.append(f"self.gate{k} = nn.GLU()")
        lines.append(line.format(f"self.layer{k}", **choices).replace("nn.GLU()", f"self.gate{k}"))
    loss = chance.choice(LOSSES).format(gain=chance.choice([1, 1, 40]))
    if loss.startswith("nn."):
        layer, _, arguments = loss.partition(")(")
        layers.append(f"self.loss = {layer})")
        loss = f"self.loss({arguments}"
    return MODULE.format(
        layers="\n        ".join(layers),
        lines="\n        ".join(lines),
        loss=loss,
        kind=chance.choice(["float16", "float16", "float32", "float64"]),
        is_training=chance.random() < 0.7,
    )


class Reference:
    """Data, weights and a direction for one call, with the eager network in two precisions."""

    def __init__(self, source: str, batch: int, steps: int, seed: int, *_: Any) -> None:
        self.source, self.module, rng = source, load(source), np.random.default_rng(seed)
        self.kind, self.module["KIND"] = self.module["KIND"], np.float64
        self.net = self.module["Net"]().set_train(self.module["IS_TRAINING"])
        shapes = [(batch, steps, WIDTH), *(p.shape for p in self.net.trainable_params())]
        self.point = [rng.uniform(-1, 1, shape).astype(self.kind) for shape in shapes]
        self.direction = [rng.uniform(-1, 1, shape) for shape in shapes]
        padding = np.arange(batch * steps).reshape(batch, steps) == 0
        future = np.triu(np.ones((steps, steps), bool), 1)
        self.others = list(map(ad.Tensor, (rng.integers(0, 3, (batch, steps)), padding, future)))
        self.freezes = seed % 2 == 0  # the first weight, once the training step is built
        eager = self.fresh()
        self.value = eager(ad.Tensor(self.point[0]), *self.others).asnumpy()
        self.buffers = [p.asnumpy() for p in eager.untrainable_params()]

    def fresh(self) -> Any:
        module = load(self.source)
        net = module["Net"]().set_train(module["IS_TRAINING"])
        for weight, value in zip(net.trainable_params(), self.point[1:], strict=True):
            weight.set_data(ad.Tensor(value))
        return net

    def measured(self, direction: list[Any], trial: int) -> np.ndarray:
        """The value and the slope. After trial 0, at a point that is off by a rounding."""
        disturb = rounding.Disturbance(trial, 2 * float(np.finfo(self.kind).eps))
        point = [disturb(v.astype(float)) if trial else v.astype(float) for v in self.point]

        def at(step: float, held: Any) -> float:
            self.module["held"] = held
            x, *values = (ad.Tensor(v + step * d) for v, d in zip(point, direction, strict=True))
            for weight, value in zip(self.net.trainable_params(), values, strict=True):
                weight.set_data(value)
            return self.net(x, *self.others).item()

        kept: list[Any] = []
        centre, replay = at(0, lambda v: kept.append(v) or v), itertools.cycle(kept)
        up, down = (at(step, lambda _: next(replay)) for step in (1e-6, -1e-6))
        return np.array([centre, (up - down) / 2e-6])

    def compare(self, value: Any, gradients: list[Any], direction: list[Any], slack: float) -> bool:
        terms = [np.asarray(g, float) * d for g, d in zip(gradients, direction, strict=True)]
        got, expected = np.array([value, sum(map(np.sum, terms))]), self.measured(direction, 0)
        if not np.all(np.isfinite([self.value, *expected])):
            return False
        scale = (
            0.1 + np.abs(expected) + [0, np.nan_to_num(np.sqrt(sum((t * t).sum() for t in terms)))]
        )
        allowed = max(2 * rounding.tolerance(self.kind), 1e-7) * scale + [0, slack]
        allowed += rounding.MARGIN * abs(self.value - expected[0])
        trials = (self.measured(direction, trial) for trial in range(1, rounding.TRIALS))
        if (widened := rounding.allowance(got, expected, allowed, trials)) is None:
            cause = "value or derivative" if np.all(np.isfinite(got)) else "finite derivative lost"
            raise Mismatch(cause, f"got {got}\nexpected {expected}")
        return bool(np.all(widened < 0.3 * scale))

    def judge(self, function: str) -> bool:
        net, x, direction = self.fresh(), ad.Tensor(self.point[0]), list(self.direction)
        weights, buffers, slack = net.trainable_params(), net.untrainable_params(), 0.0
        if function == "gradient":
            value, (by_x, by_weights) = ad.value_and_grad(net, 0, weights)(x, *self.others)
            gradients = [g.asnumpy() for g in (by_x, *by_weights)]
        else:
            step = ad.nn.TrainOneStepCell(net, ad.nn.SGD(weights, RATE))
            weights[0].requires_grad = not self.freezes
            value, direction[0] = step(x, *self.others), 0
            direction[1] = direction[1] * (not self.freezes)
            moves = [
                old - w.asnumpy().astype(float)
                for old, w in zip(self.point[1:], weights, strict=True)
            ]
            if self.freezes and moves[0].any():
                raise Mismatch("a frozen weight moved", str(moves[0]))
            gradients = [0, *(move / RATE for move in moves)]
            slack = float(np.finfo(self.kind).eps) / RATE * 2 * np.sqrt(sum(m.size for m in moves))
        if value.dtype != self.value.dtype:
            raise Mismatch("dtype of a result", f"{value.dtype}, not {self.value.dtype}")
        if not self.compare(value.item(), gradients, direction, slack):
            return False
        limit = 1e4 * np.finfo(self.kind).eps if self.kind != np.float16 else 0.1
        for buffer, expected in zip(buffers, self.buffers, strict=True):
            if not np.allclose(buffer.asnumpy(), expected, limit, limit):
                raise Mismatch("value of the state", f"got {buffer}\nexpected {expected}")
        return True


def references(case: Case) -> list[Reference]:
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        return [Reference(case.source, *size) for size in case.sizes]
    return []


def judge(case: Case, samples: list[Reference]) -> Verdict:
    def judge_run(run: Run, calls: Calls) -> None:
        with switches(run):
            for sample in samples:
                calls.compared += sample.judge(run.function)

    return judged(case, judge_run)
