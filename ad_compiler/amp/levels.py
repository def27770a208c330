"""Choosing which Cells of a network compute in 16 bits. Parameters keep their dtype."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ad_compiler import nn
from ad_compiler.amp.scalers import DynamicLossScaleManager, LossScaleManager
from ad_compiler.mint.nn import weighted as mint
from ad_compiler.nn import checks
from ad_compiler.runtime.objects.cell import Cell
from ad_compiler.runtime.objects.dtypes import bfloat16, float16, float32

_LEVELS = ("O0", "O1", "O2", "O3", "auto")


def get_white_list() -> list[type[Cell]]:
    """The Cells that compute in 16 bits at level O1."""
    return [
        *(nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.Dense, nn.MatMul),
        *(nn.Conv1dTranspose, nn.Conv2dTranspose, nn.Conv3dTranspose),
        *(nn.RNNCell, nn.GRUCell, nn.LSTMCell),
        *(mint.Conv1d, mint.Conv2d, mint.Conv3d, mint.ConvTranspose2d, mint.Linear),
    ]


def get_black_list() -> list[type[Cell]]:
    """The Cells that stay in float32 at level O2."""
    return [
        *(nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.LayerNorm),
        *(mint.BatchNorm1d, mint.BatchNorm2d, mint.BatchNorm3d, mint.LayerNorm),
    ]


def _cells_of(network: Cell, name: str, kinds: Iterable[type[Cell]]) -> list[Cell]:
    kinds = tuple(kinds)
    if bad := [kind for kind in kinds if not (isinstance(kind, type) and issubclass(kind, Cell))]:
        raise TypeError(f"`{name}` holds subclasses of Cell, not {bad[0]!r}")
    return [cell for _, cell in network.cells_and_names() if isinstance(cell, kinds)]


def custom_mixed_precision(
    network: Cell,
    *,
    white_list: Iterable[type[Cell]] | None = None,
    black_list: Iterable[type[Cell]] | None = None,
    dtype: Any = float16,
) -> Cell:
    """Use `dtype` only in the Cells of `white_list`, or else in all but those of `black_list`.

    Changes `network` and returns it. Its results stay float32.
    """
    checks.instance("network", network, Cell)
    checks.one_of("dtype", dtype, float16, bfloat16)
    if white_list is not None and black_list is None:
        for cell in _cells_of(network, "white_list", white_list):
            cell.to_float(dtype)._result_dtype = float32
    elif black_list is not None and white_list is None:
        kept = _cells_of(network, "black_list", black_list)
        network.to_float(dtype)
        for cell in kept:
            cell.to_float(float32)._result_dtype = dtype
        network._result_dtype = float32
    else:
        raise ValueError("give either `white_list` or `black_list`")
    return network


def auto_mixed_precision(network: Cell, amp_level: str = "O0", dtype: Any = float16) -> Cell:
    """Change `network` and return it.

    O0 changes nothing. O1 and "auto" use `dtype` for the white list, O2 for all but the black
    list, and O3 for everything.
    """
    if checks.one_of("amp_level", amp_level, *_LEVELS) == "O0":
        return network
    if amp_level in ("O1", "auto"):
        return custom_mixed_precision(network, white_list=get_white_list(), dtype=dtype)
    kept = get_black_list() if amp_level == "O2" else []
    return custom_mixed_precision(network, black_list=kept, dtype=dtype)


def build_train_network(
    network: Cell,
    optimizer: nn.Optimizer,
    loss_fn: Any = None,
    level: str = "O0",
    *,
    loss_scale_manager: Any = ...,
) -> Cell:
    """A training step. Unless `loss_scale_manager` is given, only O2 scales the loss."""
    manager = loss_scale_manager
    if manager is ...:
        manager = DynamicLossScaleManager() if level == "O2" else None
    scale, updater = None, None
    if manager is not None:
        checks.instance("loss_scale_manager", manager, LossScaleManager)
        scale, updater = manager.get_loss_scale(), manager.get_update_cell()
    network = auto_mixed_precision(network, level)
    if loss_fn is not None:
        network = nn.WithLossCell(network, loss_fn)
    if updater is None:
        return nn.TrainOneStepCell(network, optimizer, scale).set_train()
    return nn.TrainOneStepWithLossScaleCell(network, optimizer, updater).set_train()
