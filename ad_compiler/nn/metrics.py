"""Scores that are gathered over batches, outside compiled code."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ad_compiler.nn import checks

__all__ = [
    "MAE",
    "MSE",
    "Accuracy",
    "Loss",
    "Metric",
    "Top1CategoricalAccuracy",
    "Top5CategoricalAccuracy",
    "TopKCategoricalAccuracy",
]


class Metric:
    """`Model.eval` calls `clear`, `update(predictions, labels)` for each batch, then `eval`."""

    def clear(self) -> None:
        raise NotImplementedError

    def update(self, *inputs: Any) -> None:
        raise NotImplementedError

    def eval(self) -> Any:
        raise NotImplementedError


class _Average(Metric):
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._total, self._count = 0.0, 0

    def _scores(self, *inputs: Any) -> NDArray[Any]:
        raise NotImplementedError

    def update(self, *inputs: Any) -> None:
        scores = self._scores(*map(np.asarray, inputs))
        self._total += float(scores.sum(dtype=np.float64))
        self._count += scores.size

    def eval(self) -> float:
        if not self._count:
            raise RuntimeError(f"{type(self).__name__} has seen no samples; call `update` first")
        return self._total / self._count


class Loss(_Average):
    """The mean of the batches' losses. Its `update` takes the loss alone."""

    def _scores(self, *inputs: Any) -> NDArray[Any]:
        (loss,) = inputs
        return loss.mean(dtype=np.float64)


def _errors(predictions: NDArray[Any], labels: NDArray[Any]) -> NDArray[Any]:
    """One row for each sample."""
    errors = predictions.astype(np.float64) - labels.reshape(predictions.shape)
    return errors.reshape(len(errors), -1)


class MAE(_Average):
    """Absolute errors, summed within a sample and averaged over samples."""

    def _scores(self, *inputs: Any) -> NDArray[Any]:
        return np.abs(_errors(*inputs)).sum(axis=1)


class MSE(_Average):
    """Squared errors, summed within a sample and averaged over samples."""

    def _scores(self, *inputs: Any) -> NDArray[Any]:
        return np.square(_errors(*inputs)).sum(axis=1)


class TopKCategoricalAccuracy(_Average):
    """How often the label, a class or a one-hot row, is among the `k` best scores along axis 1."""

    def __init__(self, k: int) -> None:
        super().__init__()
        self.k = checks.count("k", k)

    def _scores(self, *inputs: Any) -> NDArray[Any]:
        scores, labels = inputs
        if scores.ndim > 1 and labels.shape == scores.shape:
            labels = labels.argmax(axis=1)
        if scores.ndim < 2 or labels.shape != (len(scores), *scores.shape[2:]):
            raise ValueError(f"scores of shape {scores.shape} do not fit labels of {labels.shape}")
        if scores.shape[1] < 2:
            raise ValueError("accuracy needs a score for each of at least 2 classes, along axis 1")
        best = np.argsort(-scores, axis=1, kind="stable")[:, : self.k]
        return (best == labels[:, None]).any(axis=1)


class Top1CategoricalAccuracy(TopKCategoricalAccuracy):
    def __init__(self) -> None:
        super().__init__(1)


class Top5CategoricalAccuracy(TopKCategoricalAccuracy):
    def __init__(self) -> None:
        super().__init__(5)


class Accuracy(TopKCategoricalAccuracy):
    def __init__(self, eval_type: str = "classification") -> None:
        checks.one_of("eval_type", eval_type, "classification")
        super().__init__(1)


_BY_NAME: dict[str, type[_Average]] = {
    "accuracy": Accuracy,
    "acc": Accuracy,
    "loss": Loss,
    "mae": MAE,
    "mse": MSE,
}


def get_metrics(metrics: Any) -> dict[str, Metric]:
    """Metrics by name, from a dict of them or from a collection of their usual names."""
    if isinstance(metrics, Mapping):
        return {key: checks.instance(f"metrics[{key!r}]", m, Metric) for key, m in metrics.items()}
    names = [metrics] if isinstance(metrics, str) else metrics or ()
    return {name: _BY_NAME[checks.one_of("metrics", name, *_BY_NAME)]() for name in names}
