"""Data-parallel training: each rank has the same weights, and its own part of a batch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ad_compiler import communication, ops
from ad_compiler.library.neural.precision import widen
from ad_compiler.nn import checks
from ad_compiler.runtime.objects.cell import Cell
from ad_compiler.runtime.objects.tensor import Parameter, Tensor

__all__ = ["DistributedGradReducer"]


class DistributedGradReducer(Cell):
    """Sums gradients over the ranks, and with `mean` divides by `degree` or else their number.

    Making one gives `parameters` the values that they have on rank 0.
    """

    def __init__(
        self, parameters: Iterable[Parameter], mean: bool = True, degree: int | None = None
    ) -> None:
        super().__init__(auto_prefix=False)
        self.mean = checks.flag("mean", mean)
        ranks = communication.get_group_size()
        self.degree = checks.count("degree", ranks if degree is None else degree)
        parameters = list(parameters)
        for parameter, value in zip(parameters, ops.Broadcast(0)(parameters), strict=True):
            ops.assign(parameter, value)

    def construct(self, grads: Sequence[Tensor]) -> tuple[Any, ...]:
        packed = ops.AllReduce()(ops.concat([widen(gradient).reshape(-1) for gradient in grads]))
        if self.mean:
            packed = packed / self.degree
        reduced, start = [], 0
        for gradient in grads:
            part = packed[start : start + gradient.size]
            reduced.append(ops.cast(part.reshape(gradient.shape), gradient.dtype))
            start += gradient.size
        return tuple(reduced)
