"""The training loop, its callbacks and metrics, and checkpoints."""

from ad_compiler.nn.metrics import MAE, MSE, Accuracy, Loss, Metric, TopKCategoricalAccuracy
from ad_compiler.train.callbacks import Callback, LossMonitor, RunContext, TimeMonitor
from ad_compiler.train.early_stopping import EarlyStopping
from ad_compiler.train.model import Model
from ad_compiler.train.model_checkpoint import CheckpointConfig, ModelCheckpoint
from ad_compiler.train.serialization import load_checkpoint, load_param_into_net, save_checkpoint

__all__ = [
    "MAE",
    "MSE",
    "Accuracy",
    "Callback",
    "CheckpointConfig",
    "EarlyStopping",
    "Loss",
    "LossMonitor",
    "Metric",
    "Model",
    "ModelCheckpoint",
    "RunContext",
    "TimeMonitor",
    "TopKCategoricalAccuracy",
    "load_checkpoint",
    "load_param_into_net",
    "save_checkpoint",
]
