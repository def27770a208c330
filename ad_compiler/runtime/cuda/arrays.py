"""The storage of a Tensor that has been on the device."""

from __future__ import annotations

import math
import sys
import types
import weakref
from typing import Any

import numpy as np

from ad_compiler.frontend.state.protocols import Epoch
from ad_compiler.ir.types import DType, bits_dtype
from ad_compiler.runtime.cuda import dlpack
from ad_compiler.runtime.cuda.device import Array, Device, Era
from ad_compiler.runtime.cuda.memory import Address, Borrowed


class DeviceArray:
    """Stands in for an ndarray. The values are in `block`, or in `mirror` once the host has asked.

    The host may write to what it is given, so from then on each call copies the values in again.
    Only a Parameter's storage, which `returns`, goes back to living on the device.

    Once another library has the block's address, it stays the home of the values. Each use then
    merges the two sides: the host has written wherever `mirror` differs from `merged`.
    """

    base = None
    # With no flag in `num`, machine code is given a copy.
    flags = types.SimpleNamespace(num=0, writeable=True, c_contiguous=True)

    def __init__(self, device: Device, block: Address, shape: tuple[int, ...], dtype: DType):
        self.device, self.block, self.shape, self.dtype = device, block, shape, dtype
        self.era = device.era
        self.mirror: Array | None = None
        self.is_away, self.returns = True, False
        self.is_lent = False  # another library has the block's address
        self.exporters: dict[int, weakref.finalize[Any, Any]] = {}
        self.merged: Array | None = None

    @classmethod
    def adopting(cls, device: Device, array: Array) -> DeviceArray:
        """Storage for a Parameter, with `array` as its mirror."""
        own = cls(device, device.pool.empty(array.nbytes), array.shape, array.dtype)
        own.era, own.mirror, own.is_away, own.returns = Era(), array, False, True
        return own

    @classmethod
    def borrowing(cls, device: Device, array: Any) -> DeviceArray:
        """Storage that is the memory of another library's array."""
        described = array.__cuda_array_interface__
        shape, dtype = tuple(described["shape"]), np.dtype(described["typestr"])
        (address, is_read_only), strides = described["data"], described.get("strides")
        dense = [dtype.itemsize * math.prod(shape[k + 1 :]) for k in range(len(shape))]
        pairs = zip(shape, strides or dense, dense, strict=True)
        if is_read_only or described.get("mask") or any(n > 1 and a != b for n, a, b in pairs):
            raise ValueError("a Tensor shares only a GPU array that is writable and C-contiguous")
        own = cls(device, Borrowed.of(address, math.prod(shape) * dtype.itemsize), shape, dtype)
        with device.active():
            device.admit(address, described.get("stream"))
        own.block.owner, own.is_lent = array, True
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

    def is_viewed(self) -> bool:
        """Whether an ndarray or another Tensor has the mirror, which must then keep up."""
        return self.mirror is not None and sys.getrefcount(self.mirror) > 2  # this, and the call's

    def on_host(self) -> Array:
        with self.device.lock:
            if self.mirror is None:
                self.mirror = np.empty(self.shape, self.dtype)
            if self.merged is not None:
                self._merge(self.mirror, self.merged)
            elif self.is_away:
                self._download(self.mirror)
                self.merged = self.mirror.copy() if self.is_lent else None
                self._moved(self.is_lent)
            return self.mirror

    def _download(self, target: Array) -> None:
        with self.device.active():
            self.device.download(target, self.block)
            self.device.settle()
        self.require_valid()

    def _merge(self, mirror: Array, merged: Array) -> None:
        bits = bits_dtype(self.dtype)
        written = mirror.view(bits) != merged.view(bits)
        self._download(merged)
        if written.any():
            np.copyto(merged, mirror, where=written)
            with self.device.active():
                self.device.upload(self.block, merged)
        mirror[...] = merged
        self._moved(True)

    def on_device(self) -> Address:
        """The caller has made the device active."""
        if not self.is_away:
            # Nothing but a view may keep a reference to the mirror.
            self.device.upload(self.block, self.on_host().copy())
            self._moved(True)
        elif self.merged is not None:
            self.on_host()
        self.require_valid()
        return self.block

    def require_valid(self) -> None:
        if self.era.error:
            raise self.era.error

    def exported_by(self, tensor: Any) -> dict[str, Any]:
        """Its `__cuda_array_interface__`. A consumer can keep only the Tensor alive."""
        with self.device.active():
            self.device.synchronize()
            self.device.settle()
            address = int(self.on_device()) if self.size else 0
            if not getattr(self.exporters.get(id(tensor)), "alive", False):
                self.exporters[id(tensor)] = weakref.finalize(tensor, id, self.block)
            self.is_lent = True
            if self.is_viewed():
                self.on_host()
        # All work is on the legacy default stream, which the protocol calls 1.
        described = {"shape": self.shape, "typestr": self.dtype.str, "data": (address, False)}
        return described | {"version": 3, "strides": None, "stream": 1}

    @property
    def dlpack_device(self) -> tuple[int, int] | None:
        """None if the values are on the host, or in the simulator."""
        ordinal = self.device.ordinal
        return (dlpack.CUDA, ordinal) if self.is_away and ordinal is not None else None

    def capsule(self, tensor: Any, copies: bool, version: Any) -> Any:
        """All work on it has finished, so the consumer may use any stream."""
        self.exported_by(tensor)
        block = self.block
        if copies:
            with self.device.active():
                self.device.copy(
                    block := self.device.pool.empty(self.nbytes), self.block, self.nbytes
                )
                self.device.synchronize()
        assert self.device.ordinal is not None
        return dlpack.capsule(block, self.shape, self.dtype, self.device.ordinal, version)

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
