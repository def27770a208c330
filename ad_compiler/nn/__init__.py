"""Cells: layers, losses, optimizers and training steps. docs/training.md lists them."""

from ad_compiler.nn import (
    distributed,
    dynamic_lr,
    layer,
    learning_rate_schedule,
    loss,
    metrics,
    optim,
    wrap,
)
from ad_compiler.nn.distributed import *  # noqa: F403
from ad_compiler.nn.dynamic_lr import *  # noqa: F403
from ad_compiler.nn.layer import *  # noqa: F403
from ad_compiler.nn.learning_rate_schedule import *  # noqa: F403
from ad_compiler.nn.loss import *  # noqa: F403
from ad_compiler.nn.metrics import *  # noqa: F403
from ad_compiler.nn.optim import *  # noqa: F403
from ad_compiler.nn.wrap import *  # noqa: F403
from ad_compiler.runtime.objects.cell import Cell

__all__ = ["Cell"]
__all__ += distributed.__all__
__all__ += dynamic_lr.__all__
__all__ += layer.__all__
__all__ += learning_rate_schedule.__all__
__all__ += loss.__all__
__all__ += metrics.__all__
__all__ += optim.__all__
__all__ += wrap.__all__
