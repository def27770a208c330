"""Scores that are gathered over batches, outside compiled code."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ad_compiler.nn import checks

__all__ = [
    "F1",
    "MAE",
    "MSE",
    "Accuracy",
    "CosineSimilarity",
    "Fbeta",
    "Loss",
    "Metric",
    "Precision",
    "Recall",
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


class _ByClass(Metric):
    """From how often each class was predicted, was the label, and was both."""

    def __init__(self, eval_type: str = "classification") -> None:
        checks.one_of("eval_type", eval_type, "classification")
        self.clear()

    def clear(self) -> None:
        self._counts: Any = None

    def update(self, *inputs: Any) -> None:
        scores, labels = map(np.asarray, inputs)
        labels = labels.argmax(axis=1) if labels.shape == scores.shape else labels
        guesses, classes = scores.argmax(axis=1), scores.shape[1]
        if labels.shape != guesses.shape or not ((labels >= 0) & (labels < classes)).all():
            raise ValueError(f"the labels do not fit scores of shape {scores.shape}")
        parts = guesses, labels, guesses[guesses == labels]
        counts = np.array([np.bincount(x.astype(int).ravel(), minlength=classes) for x in parts])
        self._counts = counts if self._counts is None else self._counts + counts

    def _ratio(self, predicted: Any, labelled: Any, right: Any) -> tuple[Any, Any]:
        raise NotImplementedError

    def eval(self, average: bool = False) -> Any:
        if self._counts is None:
            raise RuntimeError(f"{type(self).__name__} has seen no samples; call `update` first")
        above, below = self._ratio(*self._counts)
        scores = above / np.where(below, below, 1)
        return scores.mean() if average else scores


class Precision(_ByClass):
    def _ratio(self, predicted: Any, labelled: Any, right: Any) -> tuple[Any, Any]:
        return right, predicted


class Recall(_ByClass):
    def _ratio(self, predicted: Any, labelled: Any, right: Any) -> tuple[Any, Any]:
        return right, labelled


class Fbeta(_ByClass):
    def __init__(self, beta: float) -> None:
        super().__init__()
        self.beta = checks.positive("beta", beta)

    def _ratio(self, predicted: Any, labelled: Any, right: Any) -> tuple[Any, Any]:
        return (1 + self.beta**2) * right, self.beta**2 * labelled + predicted


class F1(Fbeta):
    def __init__(self) -> None:
        super().__init__(1.0)


class CosineSimilarity(Metric):
    """Between each two rows of the last batch."""

    def __init__(
        self, similarity: str = "cosine", reduction: str = "none", zero_diagonal: bool = True
    ) -> None:
        self.similarity = checks.one_of("similarity", similarity, "cosine", "dot")
        self.reduction = checks.one_of("reduction", reduction, "none", "sum", "mean")
        self.zero_diagonal = checks.flag("zero_diagonal", zero_diagonal)
        self.clear()

    def clear(self) -> None:
        self._rows: Any = None

    def update(self, *inputs: Any) -> None:
        (self._rows,) = map(np.array, inputs)

    def eval(self) -> Any:
        if (rows := self._rows) is None:
            raise RuntimeError("CosineSimilarity has seen no samples; call `update` first")
        if self.similarity == "cosine":
            rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
        products = rows @ rows.T
        if self.zero_diagonal:
            np.fill_diagonal(products, 0)
        return products if self.reduction == "none" else getattr(products, self.reduction)(-1)


_BY_NAME: dict[str, Callable[[], Metric]] = {
    "precision": Precision,
    "recall": Recall,
    "F1": F1,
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
