"""Cases that run alike on this package and on MindSpore, whose answers are in `recorded.json`.

To record them again, run this file in an environment that has MindSpore 2.10.
"""

import json
import math
from pathlib import Path

import numpy as np

RECORDS = Path(__file__).with_suffix(".json")


def _cases(inputs, constructors):
    return [(line.strip(), inputs) for line in constructors.replace(";", "\n").strip().splitlines()]


def _recurrent(kind):
    def state(*shape):
        return f"(real{shape}, real{shape})" if kind == "LSTM" else f"real{shape}"

    return [
        (f"{kind}Cell(3, 4)", f"real(2, 3), {state(2, 4)}"),
        (f"{kind}(3, 4)", "real(5, 2, 3)"),
        (f"{kind}(3, 4, 2, False, batch_first=True)", f"real(2, 5, 3), {state(2, 2, 4)}"),
        (f"{kind}(3, 4, 2, bidirectional=True)", f"real(5, 3, 3), {state(4, 3, 4)}, ints(5, 2, 1)"),
    ]


# (constructor, arguments of the call)
LAYERS = [
    *_cases(
        "4 * real(2, 3, 4)",
        """
        ReLU(); ReLU6(); Tanh(); Sigmoid(); LogSigmoid(); HSigmoid(); HSwish(); SiLU()
        Mish(); Softsign(); Softmax(0); LogSoftmax(); GLU(); ELU(); CELU(2.0); LeakyReLU()
        GELU(); GELU(False); Hardtanh(-0.5, 2.0); PReLU(); PReLU(3); Identity(); Flatten()
        Flatten(0, 1); Norm(); Norm(1, True); Dense(4, 5); LayerNorm((4,)); LayerNorm((3, 4), 1, 1)
        Dense(4, 5, has_bias=False, activation='gelu'); Dropout(p=0.3); AdaptiveAvgPool1d(2)
        AdaptiveMaxPool1d(2); BatchNorm1d(3); BatchNorm1d(3, momentum=0.5).set_train()
        """,
    ),
    *_cases(
        "real(2, 4, 7, 8)",
        """
        BatchNorm2d(4); BatchNorm2d(4, 1e-2, affine=False).set_train(); GroupNorm(2, 4)
        BatchNorm2d(4, use_batch_statistics=False).set_train()
        Conv2d(4, 6, 3); Conv2d(4, 6, (2, 3), 2); Conv2d(4, 6, 3, 2, 'valid', has_bias=True)
        Conv2d(4, 6, 3, 1, 'pad', (1, 0, 2, 1), 2); Conv2d(4, 6, 3, (1, 2), 'pad', 1, group=2)
        MaxPool2d(2, 2); MaxPool2d(3, 2, 'same'); MaxPool2d(3, 2, 'pad', 1, ceil_mode=True)
        MaxPool2d(2, 1, 'pad', 0, 2); AvgPool2d(3); AvgPool2d(3, 2, 'same')
        AvgPool2d(3, 2, 'pad', 1, True, False); AvgPool2d(2, 2, 'pad', 1, divisor_override=3)
        AdaptiveAvgPool2d((3, None)); AdaptiveMaxPool2d(3)
        """,
    ),
    *_cases(
        "real(2, 4, 9)",
        """
        Conv1d(4, 6, 4, 2); Conv1d(4, 6, 3, 1, 'pad', 2, 2, group=2, has_bias=True)
        MaxPool1d(3, 2, 'same'); MaxPool1d(3, 2, 'pad', 1); AvgPool1d(2, 2); MaxPool2d(2, 2)
        """,
    ),
    *_cases(
        "real(2, 4, 3, 4)",
        """
        Conv2dTranspose(4, 2, 3, 2); Conv2dTranspose(4, 2, (4, 1), 2, has_bias=True)
        Conv2dTranspose(4, 2, (3, 1), 2, 'valid'); Conv2dTranspose(4, 6, 3, 1, dilation=2, group=2)
        Conv2dTranspose(4, 2, 3, 2, 'pad', (1, 0, 2, 1), 1, has_bias=True); FastGelu()
        MaxPool2d(2, 1, 'pad', 1, return_indices=True); AdaptiveMaxPool2d(2, True); Softmax2d()
        Pad(((0, 0), (1, 0), (0, 2), (1, 1))); Pad(((0, 0), (0, 0), (0, 2), (1, 1)), 'REFLECT')
        ConstantPad2d((1, 0, 3, 2), 0.5); ZeroPad2d(1); ReflectionPad2d((1, 2, 0, 1)); Softmin()
        ReplicationPad2d(2); Upsample((6, 5), mode='bilinear'); PixelShuffle(2); ChannelShuffle(2)
        Unflatten(1, (2, 2)); HShrink(); SoftShrink(0.2); Tanhshrink(); Threshold(0.1, 2.0)
        """,
    ),
    *_cases(
        "real(2, 2, 3, 4, 5)",
        """
        Conv3d(2, 3, (2, 3, 2), 2); Conv3d(2, 3, 2, 1, 'pad', (1, 0, 0, 1, 1, 1), has_bias=True)
        Conv3dTranspose(2, 3, 3, 2); Conv3dTranspose(2, 1, (3, 1, 2), 2, 'valid')
        Conv3dTranspose(2, 1, 3, 2, 'pad', 1, output_padding=1, has_bias=True)
        MaxPool3d(2, 2); MaxPool3d(3, 2, 'same'); AvgPool3d(2, 2, 'pad', 1); AvgPool3d(3, 2, 'same')
        AvgPool3d(3, 2, 'same', count_include_pad=False)
        BatchNorm3d(2).set_train(); AdaptiveAvgPool3d(2); ConstantPad3d(1, 2.0)
        """,
    ),
    *_cases("real(2, 4, 5)", "Conv1dTranspose(4, 2, 4, 2); Conv1dTranspose(4, 2, 3, 2, 'pad', 1)"),
    (
        "TransformerDecoderLayer(4, 2, 5, batch_first=True, norm_first=True)",
        "real(2, 3, 4), real(2, 5, 4), mask(3, 3), mask(3, 5), mask(2, 3), mask(2, 5)",
    ),
    ("Transformer(4, 2, 1, 1, 5)", "real(3, 2, 4), real(2, 2, 4)"),
    *_cases("labels(7, 2, 4)", "Embedding(7, 3); Embedding(7, 3, True); OneHot(0, 7, 2.0, -1.0)"),
    ("MatMul(True, True)", "real(2, 3, 4), real(5, 3)"),
    *_recurrent("RNN"),
    *_recurrent("GRU"),
    *_recurrent("LSTM"),
    ("RNN(3, 4, nonlinearity='relu')", "real(5, 2, 3)"),
    ("MultiheadAttention(8, 2)", "real(3, 2, 8), real(4, 2, 8), real(4, 2, 8)"),
    ("MultiheadAttention(8, 2)", "real(3, 8), real(4, 8), real(4, 8), mask(4), False"),
    (
        "MultiheadAttention(8, 2, batch_first=True)",
        "real(2, 3, 8), real(2, 4, 8), real(2, 4, 8), mask(2, 4), True, mask(3, 4), False",
    ),
    (
        "MultiheadAttention(8, 2, 0.0, False, True, True, kdim=3, vdim=5)",
        "real(3, 2, 8), real(4, 2, 3), real(4, 2, 5), real(2, 4), True, real(4, 3, 4)",
    ),
    (
        "TransformerEncoderLayer(8, 2, 5, activation='gelu', batch_first=True, norm_first=True)",
        "real(2, 3, 8), mask(3, 3), mask(2, 3)",
    ),
    ("TransformerEncoder(TransformerEncoderLayer(8, 2, 5), 2, LayerNorm((8,)))", "real(3, 2, 8)"),
    *_cases(
        "2 * real(3, 4), share(3, 4)",
        """
        MSELoss(); RMSELoss(); L1Loss('sum'); MAELoss('none'); SmoothL1Loss(0.5)
        HuberLoss(delta=0.5); KLDivLoss('batchmean'); BCEWithLogitsLoss()
        BCEWithLogitsLoss('sum', share(4), share(4))
        CrossEntropyLoss(share(4), label_smoothing=0.1)
        """,
    ),
    ("SoftmaxCrossEntropyWithLogits()", "real(3, 4), Softmax()(real(3, 4))"),
    ("BCELoss(share(3, 4))", "share(3, 4), share(3, 4)"),
    *_cases(
        "real(6, 4), labels(4, 6)",
        """
        NLLLoss(share(4), 1); CrossEntropyLoss(); CrossEntropyLoss(share(4), 1, 'sum', 0.2)
        SoftmaxCrossEntropyWithLogits(True, 'mean')
        """,
    ),
    ("CrossEntropyLoss(reduction='none')", "real(2, 4, 3), labels(4, 2, 3)"),
]

OPTIMIZERS = [
    "SGD(params, 0.1, 0.9, dampening=0.2, weight_decay=0.1)",
    "SGD(params, [0.1, 0.2, 0.3, 0.4], 0.9, nesterov=True)",
    "SGD(groups, 0.1, 0.5, weight_decay=0.1, loss_scale=4.0)",
    "Momentum(params, 0.1, 0.9, weight_decay=0.1)",
    "Adam(params)",
    "Adam(params, CosineDecayLR(0.01, 0.1, 3), 0.8, 0.9, 1e-2, weight_decay=0.1, loss_scale=2.0)",
    "Adam(groups, 0.1, use_nesterov=True)",
    "Adam(params, 0.1, 0.5, 0.5, use_amsgrad=True)",
    "AdamWeightDecay(params, 0.1, weight_decay=0.1)",
    "AdamWeightDecay(groups, 0.1, weight_decay=0.1)",
    "RMSProp(params)",
    "RMSProp(params, 0.1, 0.8, 0.5, 1e-3, centered=True, weight_decay=0.1)",
    "Adagrad(params, 0.2, 0.1, weight_decay=0.1)",
]

SCHEDULES = [
    "ExponentialDecayLR(0.1, 0.5, 3)",
    "NaturalExpDecayLR(0.1, 0.5, 3, is_stair=True)",
    "InverseDecayLR(0.1, 0.5, 3)",
    "CosineDecayLR(0.01, 0.1, 5)",
    "PolynomialDecayLR(0.1, 0.01, 3, 0.5)",
    "PolynomialDecayLR(0.1, 0.01, 3, 2.0, update_decay_steps=True)",
    "WarmUpLR(0.1, 3)",
    "piecewise_constant_lr([2, 5], [0.1, 0.2])",
    "exponential_decay_lr(0.1, 0.5, 12, 2, 2, is_stair=True)",
    "natural_exp_decay_lr(0.1, 0.5, 12, 2, 2)",
    "inverse_decay_lr(0.1, 0.5, 12, 2, 2, is_stair=True)",
    "cosine_decay_lr(0.01, 0.1, 12, 2, 3)",
    "polynomial_decay_lr(0.1, 0.01, 12, 2, 3, 0.5, update_decay_epoch=True)",
    "warmup_lr(0.1, 12, 2, 3)",
]


def _leaves(nest):
    if isinstance(nest, tuple | list):
        return [leaf for item in nest for leaf in _leaves(item)]
    return [np.array(nest.asnumpy())]


def digest(nest):
    """Shapes, dtypes, and for each array a sum that depends on every element and its place."""
    arrays = _leaves(nest)
    return {
        "types": " ".join(f"{a.dtype}{list(a.shape)}".replace(" ", "") for a in arrays),
        "sums": [float(f"{a.ravel() @ np.cos(np.arange(a.size)):.7g}") for a in arrays],
    }


class Bench:
    """Builds cases with one framework, from numbers that need no random generator."""

    def __init__(self, framework):
        self.framework, self.drawn = framework, 0

    def _draw(self, shape):
        counters = self.drawn + np.arange(math.prod(shape)).reshape(shape)
        self.drawn += counters.size
        return np.asarray(np.sin(0.7 * counters**2 + 1), np.float32)

    def evaluate(self, text, **names):
        tensor, draw = self.framework.Tensor, self._draw
        makers = {
            "real": lambda *shape: tensor(draw(shape)),
            "share": lambda *shape: tensor(0.5 + 0.45 * draw(shape)),
            "labels": lambda n, *shape: tensor((1000 * abs(draw(shape))).astype(np.int32) % n),
            "mask": lambda *shape: tensor((draw(shape) > 0) & (np.arange(shape[-1]) > 0)),
            "ints": lambda *values: tensor(np.array(values, np.int32)),
        }
        return eval(text, {**vars(self.framework.nn), **makers, **names})

    def cell(self, constructor):
        cell = self.evaluate(constructor)
        for parameter in cell.get_parameters():
            values = 0.6 * self._draw(parameter.shape) + ("variance" in parameter.name)
            parameter.set_data(self.framework.Tensor(values))
        return cell

    def forward(self, constructor, arguments, prepare=lambda cell: cell):
        """The outputs, and the moving statistics afterwards."""
        cell = self.cell(constructor)
        outputs = prepare(cell)(*self.evaluate(f"({arguments},)"))
        names = " ".join(parameter.name for parameter in cell.get_parameters())
        return {"names": names, **digest([outputs, cell.untrainable_params()])}

    def gradients(self, constructor, arguments):
        """By the first input, if it is a float, and by the weights."""
        cell, inputs = self.cell(constructor), self.evaluate(f"({arguments},)")
        position = 0 if inputs[0].dtype == self.framework.float32 else None
        weights, sin = cell.trainable_params() or None, self.framework.ops.sin
        if position is None and weights is None:
            return digest([])

        def loss(*inputs):
            outputs = cell(*inputs)
            return sin(outputs[0] if isinstance(outputs, tuple) else outputs).sum()

        return digest(self.framework.grad(loss, position, weights)(*inputs))

    def optimize(self, constructor, prepare=lambda cell: cell):
        """The weights and the state after four steps."""
        params = self.cell("SequentialCell(Dense(3, 2), LayerNorm((2,)))").trainable_params()
        groups = [
            {"params": params[:1], "lr": 0.3},
            {"params": params[1:3], "weight_decay": 0.2},
            {"params": params[3:], "lr": self.evaluate("WarmUpLR(0.1, 2)")},
        ]
        optimizer = self.evaluate(constructor, params=params, groups=groups)
        step = prepare(optimizer)
        for _ in range(4):
            step(tuple(self.evaluate(f"real{weight.shape}") for weight in optimizer.parameters))
        state = sorted(optimizer.get_parameters(), key=lambda parameter: parameter.name)
        return {"names": " ".join(parameter.name for parameter in state), **digest(state)}

    def rates(self, constructor):
        schedule = self.evaluate(constructor)
        if not isinstance(schedule, list):
            steps = (self.framework.Tensor(step, self.framework.int32) for step in range(8))
            schedule = [schedule(step).asnumpy().item() for step in steps]
        return [float(f"{rate:.7g}") for rate in schedule]


def key(task, *case):
    return f"{task}: {' on '.join(case)}"


if __name__ == "__main__":
    import mindspore

    tasks = [(task, *case) for case in LAYERS for task in ("forward", "gradients")]
    tasks += [("optimize", case) for case in OPTIMIZERS] + [("rates", case) for case in SCHEDULES]
    answers = {key(task, *case): getattr(Bench(mindspore), task)(*case) for task, *case in tasks}
    lines = [f"{json.dumps(name)}: {json.dumps(answer)}" for name, answer in answers.items()]
    RECORDS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
