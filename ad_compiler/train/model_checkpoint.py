"""Saving checkpoints while a Model trains."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ad_compiler.nn import checks
from ad_compiler.runtime.objects.cell import Cell
from ad_compiler.train.callbacks import Callback, RunContext, RunState
from ad_compiler.train.serialization import save_checkpoint

_COUNTERS = {"epoch_num": "cur_epoch_num", "step_num": "cur_step_num"}


def _amount(name: str, value: int | None) -> int:
    return checks.count(name, value or 0, least=0)


class CheckpointConfig:
    """When to save and what to keep. In each pair, the second counts only if the first is 0.

    `append_info` lists "epoch_num", "step_num" and dicts of further values to save.
    """

    def __init__(
        self,
        save_checkpoint_steps: int | None = 1,
        save_checkpoint_seconds: int | None = 0,
        keep_checkpoint_max: int | None = 5,
        keep_checkpoint_per_n_minutes: int | None = 0,
        integrated_save: bool = True,
        async_save: bool = False,
        saved_network: Cell | None = None,
        append_info: Sequence[Any] | None = None,
        *,
        exception_save: bool = False,
        crc_check: bool = False,
        format: str = "ckpt",
    ) -> None:
        self.save_checkpoint_steps = _amount("save_checkpoint_steps", save_checkpoint_steps)
        self.save_checkpoint_seconds = _amount("save_checkpoint_seconds", save_checkpoint_seconds)
        self.keep_checkpoint_max = _amount("keep_checkpoint_max", keep_checkpoint_max)
        self.keep_checkpoint_per_n_minutes = _amount(
            "keep_checkpoint_per_n_minutes", keep_checkpoint_per_n_minutes
        )
        if not (self.save_checkpoint_steps or self.save_checkpoint_seconds):
            raise ValueError("give `save_checkpoint_steps` or `save_checkpoint_seconds`")
        self.saved_network = saved_network
        if saved_network is not None:
            checks.instance("saved_network", saved_network, Cell)
        self.append_dict: dict[str, Any] = {}
        for item in append_info or ():
            is_dict = isinstance(item, Mapping)
            self.append_dict |= (
                item if is_dict else {checks.one_of("append_info", item, *_COUNTERS): 0}
            )
        self.exception_save = checks.flag("exception_save", exception_save)
        self.crc_check = checks.flag("crc_check", crc_check)
        self.format = checks.one_of("format", format, "ckpt", "safetensors")


def _unused(prefix: str, folder: Path) -> str:
    """`prefix`, or with a number after it if the folder has files of an earlier run."""
    pattern = re.compile(rf"{re.escape(prefix)}(?:_(\d+))?-.*\.(ckpt|safetensors)")
    found = [pattern.fullmatch(path.name) for path in folder.glob("*")]
    runs = [int(match[1] or 0) for match in found if match]
    return f"{prefix}_{max(runs) + 1}" if runs else prefix


class ModelCheckpoint(Callback):
    """Saves the training step as `{prefix}-{epoch}_{step}.ckpt`, and once more at the end.

    It deletes only files that it wrote, and only once a newer one is whole. `prefix` and
    `directory` may be functions of the run's state; such a prefix is the file's whole name.
    """

    def __init__(
        self,
        prefix: str | Callable[[RunState], str] = "CKP",
        directory: str | os.PathLike[str] | Callable[[RunState], str] | None = None,
        config: CheckpointConfig | None = None,
    ) -> None:
        if not callable(prefix) and "/" in checks.instance("prefix", prefix, str):
            raise ValueError(f"`prefix` must be a name without '/', not {prefix!r}")
        self._prefix = prefix
        self._directory = directory if callable(directory) else Path(directory or "").absolute()
        self._config = checks.instance("config", config or CheckpointConfig(), CheckpointConfig)
        self._run_name = ""
        self._written: dict[Path, float] = {}
        self._state: RunState | None = None
        self._saved_step, self._saved_time = 0, 0.0
        self.latest_ckpt_file_name = ""

    def on_train_begin(self, run_context: RunContext) -> None:
        self._state = state = run_context.original_args()
        self._saved_step, self._saved_time = state.cur_step_num, time.monotonic()
        if not callable(self._directory):  # better to fail now than after an epoch
            self._directory.mkdir(parents=True, exist_ok=True)
        super().on_train_begin(run_context)

    def step_end(self, run_context: RunContext) -> None:
        state, config = run_context.original_args(), self._config
        if config.save_checkpoint_steps:
            is_due = state.cur_step_num - self._saved_step >= config.save_checkpoint_steps
        else:
            is_due = time.monotonic() - self._saved_time >= config.save_checkpoint_seconds
        if is_due and state.mode == "train":
            self._save(state)

    def end(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        if state.mode == "train" and state.cur_step_num > self._saved_step:
            self._save(state)

    def __exit__(self, *error: Any) -> None:
        state, self._state = self._state, None
        if error[0] and self._config.exception_save and state is not None:
            self._write(state, self._path(state, "_breakpoint"))

    def _path(self, state: RunState, mark: str = "") -> Path:
        folder = Path(self._directory(state)) if callable(self._directory) else self._directory
        ending = f"{mark}.{self._config.format}"
        if callable(self._prefix):
            return folder / f"{self._prefix(state)}{ending}"
        ending = f"-{state.cur_epoch_num}_{state.cur_step_in_epoch}{ending}"
        if not self._run_name or (folder / f"{self._run_name}{ending}").exists():
            self._run_name = _unused(self._prefix, folder)
        return folder / f"{self._run_name}{ending}"

    def _write(self, state: RunState, path: Path) -> None:
        config = self._config
        extras = {
            name: value + state[_COUNTERS[name]] if name in _COUNTERS else value
            for name, value in config.append_dict.items()
        }
        network = state.train_network if config.saved_network is None else config.saved_network
        save_checkpoint(network, path, append_dict=extras, crc_check=config.crc_check)
        self.latest_ckpt_file_name = str(path)

    def _save(self, state: RunState) -> None:
        self._write(state, path := self._path(state))
        self._saved_step, self._saved_time = state.cur_step_num, time.monotonic()
        self._written.pop(path, None)
        self._written[path] = self._saved_time
        for stale in self._surplus():
            stale.unlink(missing_ok=True)
            del self._written[stale]

    def _surplus(self) -> list[Path]:
        paths, times, config = list(self._written), list(self._written.values()), self._config
        if config.keep_checkpoint_max:
            return paths[: -config.keep_checkpoint_max]
        gap = 60 * config.keep_checkpoint_per_n_minutes
        return paths[-2:-1] if len(paths) > 2 and times[-2] - times[-3] < gap else []
