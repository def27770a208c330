"""A training and evaluation loop over any iterable of batches."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sized
from typing import Any

import numpy as np

from ad_compiler import amp, nn
from ad_compiler.nn import checks
from ad_compiler.nn.metrics import get_metrics
from ad_compiler.runtime.objects.cell import Cell
from ad_compiler.runtime.objects.tensor import Tensor
from ad_compiler.train.callbacks import Callback, RunContext, RunState
from ad_compiler.train.progress import Progress


def _inputs(batch: Any) -> list[Any]:
    if isinstance(batch, dict):
        raise TypeError("a batch is a tuple of arrays, such as (data, label), not a dict")
    parts = batch if isinstance(batch, tuple | list) else [batch]
    return [Tensor(part) if isinstance(part, np.ndarray) else part for part in parts]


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

    def train(
        self,
        epoch: int,
        train_dataset: Iterable[Any],
        callbacks: Callback | Iterable[Callback] | None = None,
        dataset_sink_mode: bool = False,
        *,
        initial_epoch: int = 0,
        progress: bool = True,
    ) -> None:
        """Pass over the batches once for each epoch from `initial_epoch` up to `epoch`."""
        if self.train_network is None:
            raise ValueError("training with a `loss_fn` needs an `optimizer`")
        epochs = range(
            checks.count("initial_epoch", initial_epoch, 0), checks.count("epoch", epoch)
        )
        if len(epochs) > 1 and isinstance(train_dataset, Iterator):
            raise TypeError("an iterator lasts one epoch; pass a list, or an object with __iter__")
        given = [callbacks] if isinstance(callbacks, Callback) else callbacks or []
        listeners = [checks.instance("each callback", each, Callback) for each in given]
        length = len(train_dataset) if isinstance(train_dataset, Sized) else None
        state = RunState(self.predict_network, self.train_network, self._optimizer, epoch, length)
        state.cur_step_num = initial_epoch * (length or 0)
        context = RunContext(state)

        def announce(moment: str) -> None:
            for listener in listeners:
                getattr(listener, f"on_train_{moment}")(context)

        announce("begin")
        for number in epochs:
            if context.get_stop_requested():
                break
            state.cur_epoch_num = number + 1
            self.train_network.set_train()
            announce("epoch_begin")
            with Progress(f"epoch {number + 1}/{epoch}", length, progress) as bar:
                for batch in train_dataset:
                    state.cur_step_num += 1
                    announce("step_begin")
                    state.net_outputs = self.train_network(*_inputs(batch))
                    bar.step(state.loss)
                    announce("step_end")
                    if context.get_stop_requested():
                        break
            if not bar.steps:
                raise ValueError(f"the dataset gave no batches in epoch {number + 1}")
            announce("epoch_end")
        announce("end")

    def eval(
        self, valid_dataset: Iterable[Any], *, dataset_sink_mode: bool = False
    ) -> dict[str, Any]:
        """The value of each metric over the batches."""
        if self.eval_network is None or not self._metrics:
            raise ValueError("to evaluate a Model, give it `metrics`")
        for metric in self._metrics.values():
            metric.clear()
        with _inference(self.eval_network):
            for batch in valid_dataset:
                outputs = self.eval_network(*_inputs(batch))
                loss, *compared = (outputs[index] for index in self._eval_indexes)
                for metric in self._metrics.values():
                    metric.update(*([loss] if isinstance(metric, nn.Loss) else compared))
        return {name: metric.eval() for name, metric in self._metrics.items()}

    def predict(self, *predict_data: Any) -> Any:
        with _inference(self.predict_network):
            return self.predict_network(*_inputs(predict_data))
