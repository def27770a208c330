"""Code that `Model.train` runs before and after its steps and epochs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ad_compiler.nn import checks
from ad_compiler.nn.optim import Optimizer
from ad_compiler.runtime.objects.cell import Cell
from ad_compiler.train import progress


@dataclass
class RunState:
    """Where training stands. Epochs and steps count from 1, and steps across epochs."""

    network: Cell
    train_network: Cell
    optimizer: Optimizer | None
    epoch_num: int
    batch_num: int | None  # steps in an epoch, if the dataset has a length
    cur_epoch_num: int = 0
    cur_step_num: int = 0
    net_outputs: Any = None

    @property
    def loss(self) -> float:
        """The mean loss of the latest step."""
        outputs = self.net_outputs
        return float((outputs[0] if isinstance(outputs, tuple | list) else outputs).mean())


class RunContext:
    def __init__(self, state: RunState) -> None:
        self._state, self._stop_requested = state, False

    def original_args(self) -> RunState:
        return self._state

    def request_stop(self) -> None:
        """End training after the current step."""
        self._stop_requested = True

    def get_stop_requested(self) -> bool:
        return self._stop_requested


class Callback:
    """A subclass overrides the moments that it cares about.

    Older programs leave out `on_train_`, so each moment passes on to a method of that shorter name.
    """

    def _pass_on(self, moment: str, run_context: RunContext) -> None:
        if callable(method := getattr(self, moment, None)):
            method(run_context)

    def on_train_begin(self, run_context: RunContext) -> None:
        self._pass_on("begin", run_context)

    def on_train_epoch_begin(self, run_context: RunContext) -> None:
        self._pass_on("epoch_begin", run_context)

    def on_train_step_begin(self, run_context: RunContext) -> None:
        self._pass_on("step_begin", run_context)

    def on_train_step_end(self, run_context: RunContext) -> None:
        self._pass_on("step_end", run_context)

    def on_train_epoch_end(self, run_context: RunContext) -> None:
        self._pass_on("epoch_end", run_context)

    def on_train_end(self, run_context: RunContext) -> None:
        self._pass_on("end", run_context)


class LossMonitor(Callback):
    """Prints the loss every `per_print_times` steps."""

    def __init__(self, per_print_times: int = 1) -> None:
        self.per_print_times = checks.count("per_print_times", per_print_times, least=0)

    def on_train_step_end(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        if self.per_print_times and state.cur_step_num % self.per_print_times == 0:
            step = state.cur_step_num
            step = (step - 1) % state.batch_num + 1 if state.batch_num else step
            progress.write(f"epoch: {state.cur_epoch_num} step: {step}, loss is {state.loss:.6g}")
