"""The training loop, its callbacks and metrics, and checkpoints."""

from ad_compiler.nn.metrics import MAE, MSE, Accuracy, Loss, Metric, TopKCategoricalAccuracy
from ad_compiler.train.callbacks import Callback, LossMonitor, RunContext
from ad_compiler.train.model import Model
from ad_compiler.train.serialization import load_checkpoint, load_param_into_net, save_checkpoint

__all__ = [
    "MAE",
    "MSE",
    "Accuracy",
    "Callback",
    "Loss",
    "LossMonitor",
    "Metric",
    "Model",
    "RunContext",
    "TopKCategoricalAccuracy",
    "load_checkpoint",
    "load_param_into_net",
    "save_checkpoint",
]
