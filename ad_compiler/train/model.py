"""A training and evaluation loop over any iterable of batches."""

from __future__ import annotations

import contextlib
import copy
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ad_compiler import amp, nn
from ad_compiler.nn import checks
from ad_compiler.nn.metrics import get_metrics
from ad_compiler.runtime.objects.cell import Cell
from ad_compiler.runtime.objects.tensor import Tensor
from ad_compiler.train.callbacks import Callback, RunContext, RunState
from ad_compiler.train.progress import Progress

Callbacks = Callback | Iterable[Callback] | None


def _from_torch(value: Any) -> Any:
    """PyTorch's tensors as Tensors, also inside the containers that a DataLoader makes."""
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return Tensor(value.numpy(force=True))
    if type(value) in (tuple, list):
        return type(value)(map(_from_torch, value))
    return {k: _from_torch(v) for k, v in value.items()} if type(value) is dict else value


def _inputs(batch: Any) -> list[Any]:
    if isinstance(batch, dict):
        raise TypeError("a batch is a tuple of arrays, such as (data, label), not a dict")
    parts = batch if isinstance(batch, tuple | list) else [batch]
    return [Tensor(part) if isinstance(part, np.ndarray) else _from_torch(part) for part in parts]


def _length(batches: Any) -> int | None:
    try:
        return len(batches)
    except TypeError:  # a DataLoader has `__len__` even when it has no length
        return None


@contextlib.contextmanager
def _entered(callbacks: Callbacks) -> Iterator[list[Callback]]:
    given = [callbacks] if isinstance(callbacks, Callback) else callbacks or []
    listeners = [checks.instance("each callback", each, Callback) for each in given]
    with contextlib.ExitStack() as stack:
        for listener in listeners:
            stack.enter_context(listener)
        yield listeners


def _announce(listeners: list[Callback], moment: str, context: RunContext) -> None:
    for listener in listeners:
        getattr(listener, moment)(context)


@contextlib.contextmanager
def _inference(network: Cell) -> Iterator[None]:
    """Leave training mode for a while, so that a callback may evaluate between steps."""
    modes = [(cell, cell.training) for _, cell in network.cells_and_names()]
    network.set_train(False)
    try:
        yield
    finally:
        for cell, mode in modes:
            cell.training = mode


class Model:
    """A network with its loss, optimizer and metrics.

    Without `loss_fn`, the network gives the loss. Without `optimizer` too, it is the whole step.
    `eval_network` gives `(loss, predictions, labels)`, or has them at `eval_indexes`.
    """

    def __init__(
        self,
        network: Cell,
        loss_fn: Any = None,
        optimizer: nn.Optimizer | None = None,
        metrics: Any = None,
        eval_network: Cell | None = None,
        eval_indexes: Any = None,
        amp_level: str = "O0",
        *,
        loss_scale_manager: Any = ...,
    ) -> None:
        self.predict_network = checks.instance("network", network, Cell)
        self._optimizer, self._metrics = optimizer, get_metrics(metrics)
        self._loss_fn = loss_fn
        self._eval_indexes = checks.counts("eval_indexes", eval_indexes or (0, 1, 2), 3, least=0)
        if eval_network is None and loss_fn is not None:
            eval_network = nn.WithEvalCell(network, loss_fn)
        if self._metrics and eval_network is None:
            raise ValueError("`metrics` needs a `loss_fn` or an `eval_network`")
        self.eval_network = eval_network
        self.train_network: Cell | None
        if optimizer is not None:
            self.train_network = amp.build_train_network(
                network, optimizer, loss_fn, amp_level, loss_scale_manager=loss_scale_manager
            )
        elif loss_scale_manager not in (..., None):
            raise ValueError("`loss_scale_manager` needs an `optimizer`")
        else:
            amp.auto_mixed_precision(network, amp_level)
            self.train_network = network if loss_fn is None else None

    def _state(self, epochs: int, batches: Iterable[Any], **more: Any) -> RunState:
        networks = self.predict_network, self.train_network
        more |= {"loss_fn": self._loss_fn, "eval_network": self.eval_network}
        return RunState(*networks, self._optimizer, epochs, _length(batches), **more)

    def train(
        self,
        epoch: int,
        train_dataset: Iterable[Any],
        callbacks: Callbacks = None,
        dataset_sink_mode: bool = False,
        sink_size: int = -1,
        initial_epoch: int = 0,
        *,
        progress: bool = True,
    ) -> None:
        """Pass over the batches once for each epoch from `initial_epoch` up to `epoch`."""
        Model.fit(  # a subclass may have a `fit` of its own that calls this
            self,
            epoch,
            train_dataset,
            callbacks=callbacks,
            sink_size=sink_size,
            initial_epoch=initial_epoch,
            progress=progress,
        )

    def fit(
        self,
        epoch: int,
        train_dataset: Iterable[Any],
        valid_dataset: Iterable[Any] | None = None,
        valid_frequency: int | list[int] = 1,
        callbacks: Callbacks = None,
        dataset_sink_mode: bool = False,
        valid_dataset_sink_mode: bool = False,
        sink_size: int = -1,
        initial_epoch: int = 0,
        *,
        progress: bool = True,
    ) -> None:
        """Train, and evaluate after every `valid_frequency` epochs or after those that it lists."""
        if self.train_network is None:
            raise ValueError("training with a `loss_fn` needs an `optimizer`")
        checks.one_of("sink_size", sink_size, -1)
        first, last = (
            checks.count("initial_epoch", initial_epoch, 0) + 1,
            checks.count("epoch", epoch),
        )
        if last > first and any(isinstance(x, Iterator) for x in (train_dataset, valid_dataset)):
            raise TypeError("an iterator lasts one epoch; pass a list, or an object with __iter__")
        if valid_dataset is not None:
            self._evaluator()
        if not isinstance(valid_frequency, list):
            valid_frequency = [
                *range(0, last + 1, checks.count("valid_frequency", valid_frequency))
            ]
        datasets = {"train_dataset": train_dataset, "valid_dataset": valid_dataset}
        state = self._state(epoch, train_dataset, **datasets)
        state.cur_step_num = initial_epoch * (state.batch_num or 0)
        context = RunContext(state)
        with _entered(callbacks) as listeners:
            _announce(listeners, "on_train_begin", context)
            for number in range(first, last + 1):
                if context.get_stop_requested():
                    break
                state.cur_epoch_num, state.cur_step_in_epoch = number, 0
                state.metrics, state.eval_results = {}, {}
                self._train_epoch(self.train_network, listeners, context, progress)
                if valid_dataset is not None and number in valid_frequency:
                    self._validate(listeners, context)
                _announce(listeners, "on_train_epoch_end", context)
            _announce(listeners, "on_train_end", context)

    def _train_epoch(
        self, step: Cell, listeners: list[Callback], context: RunContext, progress: bool
    ) -> None:
        state = context.original_args()
        step.set_train()
        _announce(listeners, "on_train_epoch_begin", context)
        title = f"epoch {state.cur_epoch_num}/{state.epoch_num}"
        with Progress(title, state.batch_num, progress) as bar:
            for batch in state.train_dataset:
                state.cur_step_num += 1
                state.cur_step_in_epoch += 1
                state.train_dataset_element = inputs = _inputs(batch)
                _announce(listeners, "on_train_step_begin", context)
                state.net_outputs = step(*inputs)
                bar.step(state.loss)
                _announce(listeners, "on_train_step_end", context)
                if context.get_stop_requested():
                    break
        if not bar.steps:
            raise ValueError(f"the dataset gave no batches in epoch {state.cur_epoch_num}")

    def _validate(self, listeners: list[Callback], context: RunContext) -> None:
        """It has a state of its own, so that training's step and loss stay as they are."""
        state = context.original_args()
        inner = copy.copy(state)
        inner.batch_num, inner.cur_step_num = _length(state.valid_dataset), 0
        self._evaluate(listeners, inner_context := RunContext(inner), nn.Loss())
        state.metrics, state.eval_results = inner.metrics, inner.eval_results
        if inner_context.get_stop_requested():
            context.request_stop()

    def _evaluator(self) -> Cell:
        if self.eval_network is None or not self._metrics:
            raise ValueError("to evaluate a Model, give it `metrics`")
        return self.eval_network

    def _evaluate(
        self, listeners: list[Callback], context: RunContext, mean_loss: nn.Loss | None = None
    ) -> None:
        network, state = self._evaluator(), context.original_args()
        metrics = [*self._metrics.values(), *([mean_loss] if mean_loss else [])]
        for metric in metrics:
            metric.clear()
        _announce(listeners, "on_eval_begin", context)
        _announce(listeners, "on_eval_epoch_begin", context)
        with _inference(network):
            for batch in state.valid_dataset:
                state.cur_step_in_epoch = state.cur_step_num = state.cur_step_num + 1
                state.eval_dataset_element = inputs = _inputs(batch)
                _announce(listeners, "on_eval_step_begin", context)
                state.net_outputs = outputs = network(*inputs)
                loss, *compared = (outputs[index] for index in self._eval_indexes)
                for metric in metrics:
                    metric.update(*([loss] if isinstance(metric, nn.Loss) else compared))
                _announce(listeners, "on_eval_step_end", context)
                if context.get_stop_requested():
                    break
        state.metrics = {name: metric.eval() for name, metric in self._metrics.items()}
        state.eval_results = state.metrics | ({"eval_loss": mean_loss.eval()} if mean_loss else {})
        _announce(listeners, "on_eval_epoch_end", context)
        _announce(listeners, "on_eval_end", context)

    def eval(
        self,
        valid_dataset: Iterable[Any],
        callbacks: Callbacks = None,
        dataset_sink_mode: bool = False,
    ) -> dict[str, Any]:
        """The value of each metric over the batches."""
        state = self._state(1, valid_dataset, mode="eval", valid_dataset=valid_dataset)
        state.cur_epoch_num = 1
        with _entered(callbacks) as listeners:
            self._evaluate(listeners, RunContext(state))
        return state.metrics

    def predict(self, *predict_data: Any) -> Any:
        with _inference(self.predict_network):
            return self.predict_network(*_inputs(predict_data))
