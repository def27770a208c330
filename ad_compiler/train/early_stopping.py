"""Ending a run that no longer improves."""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np

from ad_compiler.nn import checks
from ad_compiler.runtime.objects.tensor import Parameter
from ad_compiler.train import progress
from ad_compiler.train.callbacks import Callback, RunContext, RunState

_SMALLER_IS_BETTER = ("loss", "mae", "mse", "perplexity", "distance")


class EarlyStopping(Callback):
    """Stops after `patience` evaluations in a row that did not beat the best by `min_delta`.

    `monitor` is a metric's name, "eval_loss", or "loss" for that of an epoch's last step.
    """

    def __init__(
        self,
        monitor: str = "eval_loss",
        min_delta: float = 0,
        patience: int = 0,
        verbose: bool = False,
        mode: str = "auto",
        baseline: float | None = None,
        restore_best_weights: bool = False,
    ) -> None:
        self.monitor = checks.instance("monitor", monitor, str)
        self.min_delta = abs(checks.number("min_delta", min_delta))
        self.patience = checks.count("patience", patience, least=0)
        self.verbose = checks.flag("verbose", verbose)
        self.baseline = baseline if baseline is None else checks.number("baseline", baseline)
        self.restore_best_weights = checks.flag("restore_best_weights", restore_best_weights)
        if checks.one_of("mode", mode, "auto", "min", "max") == "auto":
            mode = "min" if any(word in monitor.lower() for word in _SMALLER_IS_BETTER) else "max"
        self._sign = -1 if mode == "min" else 1
        self._forget()

    def _forget(self) -> None:
        self.best, self.wait, self.stopped_epoch = -self._sign * math.inf, 0, 0
        self._best_weights: dict[Parameter, Any] = {}

    def on_train_begin(self, run_context: RunContext) -> None:
        self._forget()

    def _beats(self, value: float, rival: float) -> bool:
        return self._sign * (value - rival) > self.min_delta

    def _watched(self, state: RunState) -> float | None:
        if self.monitor == "loss":
            return state.loss
        if self.monitor in state.eval_results:
            return float(state.eval_results[self.monitor])
        if state.eval_results:
            known = list(dict.fromkeys(["loss", *state.eval_results]))
            raise ValueError(f"`monitor` must be one of {known}, not {self.monitor!r}")
        if state.valid_dataset is None:
            message = f"EarlyStopping needs Model.fit and a `valid_dataset` for {self.monitor!r}"
            warnings.warn(message, stacklevel=2)
        return None

    def on_train_epoch_end(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        if (value := self._watched(state)) is None:
            return
        self.wait += 1
        if self._beats(value, self.best):
            self.best = value
            if self.restore_best_weights:
                weights = (state.train_network or state.network).get_parameters()
                self._best_weights = {each: np.array(each) for each in weights}
            if self.baseline is None or self._beats(value, self.baseline):
                self.wait = 0
        if self.wait >= max(self.patience, 1):
            self.stopped_epoch = state.cur_epoch_num
            run_context.request_stop()
            for parameter, values in self._best_weights.items():
                parameter[...] = values
            if self.verbose:
                best = f"the best {self.monitor} was {self.best:.6g}"
                progress.write(f"stopping early after epoch {self.stopped_epoch}: {best}")
