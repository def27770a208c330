"""Pooling over the last one, two or three axes. The batch axis may be left out."""

from __future__ import annotations

from functools import partial
from typing import Any

from ad_compiler import ops
from ad_compiler.library.conversion import as_integers
from ad_compiler.library.neural import windows
from ad_compiler.nn import checks
from ad_compiler.ops.table import tensor
from ad_compiler.ops.windows import unpadded_pool
from ad_compiler.runtime.objects.cell import Cell
from ad_compiler.runtime.objects.tensor import Tensor


def batched(pool: Any, x: Tensor, rank: int, *options: Any) -> Any:
    """`pool(x, *options)`, for an `x` that may lack the batch axis."""
    if x.ndim not in (rank + 1, rank + 2):
        raise ValueError(f"the input needs {rank + 1} or {rank + 2} axes, not {x.ndim}")
    if x.ndim == rank + 2:
        return pool(x, *options)
    result = pool(x[None], *options)
    return tuple(part[0] for part in result) if isinstance(result, tuple) else result[0]


def _per_axis(rank: int, *settings: Any) -> list[tuple[Any, ...]]:
    return [(as_integers(each) * rank)[-rank:] for each in settings]


def _max_pool(x: Tensor, rank: int, pad_mode: str, size: Any, stride: Any, *options: Any) -> Any:
    (size, stride), pad_mode = _per_axis(rank, size, stride), pad_mode.lower()
    if pad_mode != "pad":
        return batched(partial(unpadded_pool, windows.max_pool), x, rank, size, stride, pad_mode)
    return batched(getattr(ops, f"max_pool{rank}d"), x, rank, size, stride, *options)


def _with_margins(x: Tensor, slides: Any, margins: Any) -> Tensor:
    return windows.average_pool(windows.pad(x, margins), slides, [(0, 0)] * len(slides))


def _avg_pool(x: Tensor, rank: int, pad_mode: str, size: Any, stride: Any, *options: Any) -> Any:
    (size, stride), pad_mode = _per_axis(rank, size, stride), pad_mode.lower()
    if pad_mode != "pad":
        # In MindSpore the margins of "same" can count only with three axes.
        _, _, count_include_pad, _ = options
        mean = _with_margins if rank == 3 and count_include_pad else windows.average_pool
        pool = partial(unpadded_pool, mean)
        return batched(pool, x, rank, size, stride, pad_mode)
    return batched(getattr(ops, f"avg_pool{rank}d"), x, rank, size, stride, *options)


class _Pool(Cell):
    _rank: int

    def __init__(
        self,
        kernel_size: Any,
        stride: Any,
        pad_mode: str,
        padding: Any,
        ceil_mode: bool,
        data_format: str,
    ) -> None:
        super().__init__()
        checks.one_of("data_format", data_format, "NCHW")
        self.format = data_format
        self.pad_mode = checks.pad_mode(pad_mode, padding).upper()
        self.kernel_size = self._as_attribute("kernel_size", kernel_size)
        self.stride = self._as_attribute("stride", kernel_size if stride is None else stride)
        self.padding = checks.counts("padding", padding, self._rank, least=0)
        self.ceil_mode = checks.flag("ceil_mode", ceil_mode)
        self._needs_pad_mode("ceil_mode", ceil_mode)

    def _as_attribute(self, name: str, given: Any) -> Any:
        """As MindSpore keeps it: a pool over one axis may have the sizes of a flat image."""
        sizes = checks.counts(name, given, self._rank)
        if self._rank == 1 and self.pad_mode != "PAD":
            return (1, *sizes)
        return (1, 1, *sizes) if self._rank == 1 and isinstance(self, _MaxPool) else given

    def _needs_pad_mode(self, name: str, is_used: bool) -> None:
        if is_used and self.pad_mode != "PAD":
            raise ValueError(f"`{name}` needs pad_mode='pad', not {self.pad_mode.lower()!r}")


class _MaxPool(_Pool):
    def __init__(
        self,
        kernel_size: Any = 1,
        stride: Any = 1,
        pad_mode: str = "valid",
        padding: Any = 0,
        dilation: Any = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__(kernel_size, stride, pad_mode, padding, ceil_mode, data_format)
        self.return_indices = checks.flag("return_indices", return_indices)
        self._needs_pad_mode("return_indices", return_indices)
        self.dilation = checks.counts("dilation", dilation, self._rank)
        self._needs_pad_mode("dilation", max(self.dilation) > 1)

    def construct(self, x: Tensor) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        options = self.return_indices, self.ceil_mode
        return _max_pool(tensor(x), self._rank, self.pad_mode, *window, *options)


class _AvgPool(_Pool):
    def __init__(
        self,
        kernel_size: Any = 1,
        stride: Any = 1,
        pad_mode: str = "valid",
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__(kernel_size, stride, pad_mode, padding, ceil_mode, data_format)
        self.count_include_pad = checks.flag("count_include_pad", count_include_pad)
        self.divisor_override = divisor_override
        if divisor_override is not None:
            checks.count("divisor_override", divisor_override)
        self._needs_pad_mode("divisor_override", divisor_override is not None)

    def construct(self, x: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.padding
        options = self.ceil_mode, self.count_include_pad, self.divisor_override
        return _avg_pool(tensor(x), self._rank, self.pad_mode, *window, *options)


class MaxPool1d(_MaxPool):
    _rank = 1


class MaxPool2d(_MaxPool):
    _rank = 2


class MaxPool3d(_MaxPool):
    _rank = 3


class AvgPool1d(_AvgPool):
    _rank = 1


class AvgPool2d(_AvgPool):
    _rank = 2


class AvgPool3d(_AvgPool):
    _rank = 3
