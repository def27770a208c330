"""Pooling over the last one or two axes. The batch axis may be left out."""

from __future__ import annotations

from typing import Any

from ad_compiler import ops
from ad_compiler.nn import checks
from ad_compiler.runtime.objects.cell import Cell
from ad_compiler.runtime.objects.tensor import Tensor


def _as_images(x: Tensor, rank: int) -> Tensor:
    """`x` with four axes, so that one implementation serves every layout."""
    if x.ndim not in (rank + 1, rank + 2):
        raise ValueError(f"the input needs {rank + 1} or {rank + 2} axes, not {x.ndim}")
    batch = x if x.ndim == rank + 2 else x[None]
    return batch if rank == 2 else batch[:, :, None]


def _laid_out_like(images: Tensor, x: Tensor, rank: int) -> Tensor:
    batch = images if rank == 2 else images[:, :, 0]
    return batch if x.ndim == rank + 2 else batch[0]


def _pair(values: tuple[int, ...], filler: int = 1) -> tuple[int, ...]:
    return (filler, *values)[-2:]


def _unpadded(operator: Any, images: Tensor, size: Any, stride: Any, pad_mode: str) -> Tensor:
    return operator(_pair(size), _pair(stride), pad_mode)(images)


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
        self.kernel_size = checks.counts("kernel_size", kernel_size, self._rank)
        self.stride = checks.counts("stride", kernel_size if stride is None else stride, self._rank)
        self.pad_mode = checks.pad_mode(pad_mode, padding)
        self.padding = checks.counts("padding", padding, self._rank, least=0)
        self.ceil_mode = checks.flag("ceil_mode", ceil_mode)
        self._needs_pad_mode("ceil_mode", ceil_mode)

    def _needs_pad_mode(self, name: str, is_used: bool) -> None:
        if is_used and self.pad_mode != "pad":
            raise ValueError(f"`{name}` needs pad_mode='pad', not {self.pad_mode!r}")

    def _window(self) -> tuple[Any, ...]:
        return _pair(self.kernel_size), _pair(self.stride), _pair(self.padding, 0)

    def _pool(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def construct(self, x: Tensor) -> Tensor:
        return _laid_out_like(self._pool(_as_images(x, self._rank)), x, self._rank)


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
        checks.one_of("return_indices", return_indices, False)
        self.dilation = checks.counts("dilation", dilation, self._rank)
        self._needs_pad_mode("dilation", max(self.dilation) > 1)

    def _pool(self, images: Tensor) -> Tensor:
        if self.pad_mode != "pad":
            return _unpadded(ops.MaxPool, images, self.kernel_size, self.stride, self.pad_mode)
        return ops.max_pool2d(images, *self._window(), _pair(self.dilation), False, self.ceil_mode)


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

    def _pool(self, images: Tensor) -> Tensor:
        if self.pad_mode != "pad":
            return _unpadded(ops.AvgPool, images, self.kernel_size, self.stride, self.pad_mode)
        return ops.avg_pool2d(
            images, *self._window(), self.ceil_mode, self.count_include_pad, self.divisor_override
        )


class MaxPool1d(_MaxPool):
    _rank = 1


class MaxPool2d(_MaxPool):
    _rank = 2


class AvgPool1d(_AvgPool):
    _rank = 1


class AvgPool2d(_AvgPool):
    _rank = 2


class _AdaptivePool(Cell):
    def __init__(self, output_size: Any) -> None:
        super().__init__()
        self.output_size = output_size


class AdaptiveAvgPool1d(_AdaptivePool):
    def construct(self, x: Tensor) -> Tensor:
        return ops.adaptive_avg_pool1d(x, self.output_size)


class AdaptiveAvgPool2d(_AdaptivePool):
    def construct(self, x: Tensor) -> Tensor:
        return ops.adaptive_avg_pool2d(x, self.output_size)


class AdaptiveMaxPool1d(_AdaptivePool):
    def construct(self, x: Tensor) -> Tensor:
        return ops.adaptive_max_pool1d(x, self.output_size)


class AdaptiveMaxPool2d(_AdaptivePool):
    def construct(self, x: Tensor) -> Tensor:
        return ops.adaptive_max_pool2d(x, self.output_size)
