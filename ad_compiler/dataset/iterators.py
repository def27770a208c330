"""What `create_tuple_iterator` and `create_dict_iterator` give."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from ad_compiler.nn import checks
from ad_compiler.runtime.objects.tensor import Tensor


def delivered(value: Any, output_numpy: bool) -> Any:
    """A Tensor holds only numbers, so strings stay in an ndarray."""
    if isinstance(value, dict):
        return {key: delivered(part, output_numpy) for key, part in value.items()}
    array = np.asarray(value)
    return array if output_numpy or array.dtype.kind in "SU" else Tensor.from_numpy(array)


class EpochIterator:
    """It stops at the end of each epoch, and can then be used for the next."""

    def __init__(self, begin: Callable[[], Iterator[Any]], num_epochs: int) -> None:
        self._begin, self._begun = begin, 0
        self._limit = None if num_epochs == -1 else checks.count("num_epochs", num_epochs)
        self._items: Iterator[Any] | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._items is None:
            if self._begun == self._limit:
                raise RuntimeError(f"this iterator has given all its num_epochs={self._limit}")
            self._items, self._begun = self._begin(), self._begun + 1
        try:
            return next(self._items)
        except BaseException:
            self._items = None
            raise
