"""Optimizers, with MindSpore's formulas and names for their state."""

from ad_compiler.nn.optim.adaptive import (
    Adadelta,
    Adagrad,
    Adam,
    AdaMax,
    AdamWeightDecay,
    Lamb,
    RMSProp,
)
from ad_compiler.nn.optim.momentum import SGD, Momentum
from ad_compiler.nn.optim.optimizer import Optimizer

__all__ = [
    "SGD",
    "AdaMax",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamWeightDecay",
    "Lamb",
    "Momentum",
    "Optimizer",
    "RMSProp",
]
