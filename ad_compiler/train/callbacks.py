"""Code that a Model runs before and after its steps and epochs."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Any, Self

from ad_compiler.nn import checks
from ad_compiler.nn.optim import Optimizer
from ad_compiler.runtime.objects.cell import Cell
from ad_compiler.train import progress


@dataclass
class RunState:
    """Where a loop stands. Epochs and steps count from 1, and `cur_step_num` across epochs."""

    network: Cell
    train_network: Cell | None
    optimizer: Optimizer | None
    epoch_num: int
    batch_num: int | None  # steps in an epoch, if the dataset has a length
    cur_epoch_num: int = 0
    cur_step_num: int = 0
    cur_step_in_epoch: int = 0
    net_outputs: Any = None
    mode: str = "train"
    loss_fn: Any = None
    eval_network: Cell | None = None
    train_dataset: Any = None
    valid_dataset: Any = None
    train_dataset_element: Any = None
    eval_dataset_element: Any = None
    dataset_sink_mode: bool = False
    # Those of the evaluation that has just ended. The second also has "eval_loss".
    metrics: dict[str, Any] = field(default_factory=dict)
    eval_results: dict[str, Any] = field(default_factory=dict)

    @property
    def loss(self) -> float:
        """The mean loss of the latest step."""
        outputs = self.net_outputs
        return float((outputs[0] if isinstance(outputs, tuple | list) else outputs).mean())

    # MindSpore's callbacks also use it as a dict.
    def get(self, name: str, default: Any = None) -> Any:
        return vars(self).get(name, default)

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self, name, value)

    def __contains__(self, name: str) -> bool:
        value = self.get(name)
        return bool(value) if isinstance(value, dict) else value is not None


class RunContext:
    def __init__(self, state: RunState) -> None:
        self._state, self._stop_requested = state, False

    def original_args(self) -> RunState:
        return self._state

    def request_stop(self) -> None:
        """End the loop after the current step."""
        self._stop_requested = True

    def get_stop_requested(self) -> bool:
        return self._stop_requested


def _moment(loop: str, short_name: str) -> Any:
    def pass_on(self: Callback, run_context: RunContext) -> None:
        # The evaluation within `fit` must not look like more steps of training.
        if run_context.original_args().mode == loop and callable(getattr(self, short_name)):
            getattr(self, short_name)(run_context)

    return pass_on


def _nothing(self: Callback, run_context: RunContext) -> None:
    pass


class Callback:
    """A subclass overrides the moments that it cares about. The loop runs inside `with callback`.

    Older programs leave out `on_train_` and `on_eval_`, so each moment passes on to that name.
    """

    begin = epoch_begin = step_begin = step_end = epoch_end = end = _nothing

    on_train_begin = _moment("train", "begin")
    on_train_epoch_begin = _moment("train", "epoch_begin")
    on_train_step_begin = _moment("train", "step_begin")
    on_train_step_end = _moment("train", "step_end")
    on_train_epoch_end = _moment("train", "epoch_end")
    on_train_end = _moment("train", "end")

    on_eval_begin = _moment("eval", "begin")
    on_eval_epoch_begin = _moment("eval", "epoch_begin")
    on_eval_step_begin = _moment("eval", "step_begin")
    on_eval_step_end = _moment("eval", "step_end")
    on_eval_epoch_end = _moment("eval", "epoch_end")
    on_eval_end = _moment("eval", "end")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        pass


class LossMonitor(Callback):
    """Prints the loss every `per_print_times` steps, and the metrics that `fit` finds."""

    def __init__(self, per_print_times: int = 1) -> None:
        self.per_print_times = checks.count("per_print_times", per_print_times, least=0)

    def step_end(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        if self.per_print_times and state.cur_step_num % self.per_print_times == 0:
            step = state.cur_step_in_epoch
            progress.write(f"epoch: {state.cur_epoch_num} step: {step}, loss is {state.loss:.6g}")

    def on_train_epoch_end(self, run_context: RunContext) -> None:
        super().on_train_epoch_end(run_context)
        if (state := run_context.original_args()).metrics:
            progress.write(f"Eval result: epoch {state.cur_epoch_num}, metrics: {state.metrics}")


class TimeMonitor(Callback):
    """Prints how long the steps of each epoch took, and with `data_time` the wait for batches.

    It counts the steps, so `data_size` is not needed.
    """

    def __init__(self, data_size: int | None = None, data_time: bool = False) -> None:
        self.data_size, self.data_time = data_size, checks.flag("data_time", data_time)
        self._began = self._step_ended = self._waited = 0.0

    def epoch_begin(self, run_context: RunContext) -> None:
        self._began = self._step_ended = time.perf_counter()
        self._waited = 0.0

    def step_begin(self, run_context: RunContext) -> None:
        self._waited += time.perf_counter() - self._step_ended

    def step_end(self, run_context: RunContext) -> None:
        self._step_ended = time.perf_counter()

    def epoch_end(self, run_context: RunContext) -> None:
        state, total = run_context.original_args(), 1000 * (self._step_ended - self._began)
        steps = state.cur_step_in_epoch
        line = f"epoch time: {total:.3f} ms, per step time: {total / steps:.3f} ms"
        waits = f" (data time: {1000 * self._waited / steps:.3f} ms)" * self.data_time
        progress.write(f"{state.mode.title()} {line}{waits}")
