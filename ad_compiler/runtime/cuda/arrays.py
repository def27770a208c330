"""The storage of a Tensor that has been on the device."""

from __future__ import annotations

import math
import types
from typing import Any

import numpy as np

from ad_compiler.frontend.protocols import Epoch
from ad_compiler.ir.types import DType
from ad_compiler.runtime.cuda.device import Array, Device, Era
from ad_compiler.runtime.cuda.memory import Address


class DeviceArray:
    """Stands in for an ndarray. The values are in `block`, or in `mirror` once the host has asked.

    The host may write to what it is given, so from then on each call copies the values in again.
    Only a Parameter's storage, which `returns`, goes back to living on the device.
    """

    __slots__ = ("block", "device", "dtype", "era", "is_away", "mirror", "returns", "shape")

    base = None
    # With no flag in `num`, machine code is given a copy.
    flags = types.SimpleNamespace(num=0, writeable=True, c_contiguous=True)

    def __init__(self, device: Device, block: Address, shape: tuple[int, ...], dtype: DType):
        self.device, self.block, self.shape, self.dtype = device, block, shape, dtype
        self.era = device.era
        self.mirror: Array | None = None
        self.is_away, self.returns = True, False

    @classmethod
    def adopting(cls, device: Device, array: Array) -> DeviceArray:
        """Storage for a Parameter, with `array` as its mirror."""
        own = cls(device, device.pool.empty(array.nbytes), array.shape, array.dtype)
        own.era, own.mirror, own.is_away, own.returns = Era(), array, False, True
        return own

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def _moved(self, is_away: bool) -> None:
        self.is_away = is_away
        if self.returns:  # compiled functions look at Parameters only when the epoch changes
            Epoch.advance()

    def on_host(self) -> Array:
        with self.device.lock:
            if self.mirror is None:
                self.mirror = np.empty(self.shape, self.dtype)
            if self.is_away:
                self.device.activate()
                self.device.download(self.mirror, self.block)
                self.device.settle()
                self.require_valid()
                self._moved(False)
            return self.mirror

    def on_device(self) -> Address:
        """The caller holds the device's lock."""
        if not self.is_away:
            self.device.upload(self.block, self.on_host())
            self._moved(True)
        self.require_valid()
        return self.block

    def require_valid(self) -> None:
        if self.era.error:
            raise self.era.error

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        with self.device.lock:
            self.device.activate()
            self.device.synchronize()
            self.device.settle()
            address = int(self.on_device()) if self.size else 0
        # All work is on the legacy default stream, which the protocol calls 1.
        described = {"shape": self.shape, "typestr": self.dtype.str, "data": (address, False)}
        return described | {"version": 3, "strides": None, "stream": 1}

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.on_host(), dtype, copy=copy)

    def __reduce__(self) -> Any:
        return np.array, (self.on_host(),)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.on_host()[key] = value

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        return bool(self.on_host())

    def __str__(self) -> str:
        return str(self.on_host())

    def view(self) -> Array:
        return self.on_host().view()

    def item(self) -> Any:
        return self.on_host().item()

    def tolist(self) -> Any:
        return self.on_host().tolist()
