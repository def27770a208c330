"""The function that `vjp` returns to Python: an adjoint, and the residuals of one forward call."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.ir.nodes import Function
from ad_compiler.ir.types import category
from ad_compiler.runtime.backends.protocol import Executable
from ad_compiler.tracer.array import Concrete, Kind


class Slot:
    """The place of one array in a `Layout`."""

    def __init__(self, position: int, kind: Kind) -> None:
        self.position, self.kind = position, kind

    def filled(self, arrays: Sequence[Any]) -> Any:
        if self.kind is Kind.TENSOR:
            return Concrete.wrap(arrays[self.position])
        array = np.asarray(arrays[self.position])
        if self.kind is Kind.NDARRAY:
            return array
        return array.item() if self.kind is Kind.PYTHON else array[()]

    def picked(self, value: Any) -> Iterator[Any]:
        yield value


class Layout(NamedTuple):
    """A tuple, list, dict or plain object, with slots for its arrays and None for all else."""

    cls: type
    parts: dict[Any, Layout | Slot | None]

    def filled(self, arrays: Sequence[Any]) -> Any:
        parts = {key: part and part.filled(arrays) for key, part in self.parts.items()}
        if issubclass(self.cls, tuple):
            return tuple.__new__(self.cls, parts.values())
        cls: Any = self.cls
        if issubclass(cls, list):
            instance: Any = list.__new__(cls)
            list.extend(instance, parts.values())
            return instance
        is_dict = issubclass(cls, dict)
        instance = cls.__new__(cls) if is_dict else object.__new__(cls)
        store: Any = cls.__setitem__ if is_dict else object.__setattr__
        for key, part in parts.items():
            store(instance, key, part)
        return instance

    def picked(self, value: Any) -> Iterator[Any]:
        """What `value` has at each slot. None stands for None everywhere below."""
        given: dict[Any, Any] = dict.fromkeys(self.parts)
        if isinstance(value, tuple | list | dict):
            given = value if isinstance(value, dict) else dict(enumerate(value))
        elif value is not None:
            given = {k: getattr(value, k) for k in self.parts if hasattr(value, str(k))}
        if given.keys() != self.parts.keys():
            raise TypeError("a cotangent must have the same structure as the value it belongs to")
        for key, part in self.parts.items():
            yield from part.picked(given[key]) if part else ()


def layout_of(machine: Machine, value: Any) -> Any:
    if value is None or isinstance(value, Slot):
        return value
    parts = machine.merger().parts(value) or {}
    return Layout(type(value), {key: layout_of(machine, part) for key, part in parts.items()})


def as_one(cotangents: tuple[Any, ...], is_tuple: bool) -> Any:
    """The cotangents of several outputs may be given spread out, or as one tuple."""
    if not cotangents:
        raise TypeError("a pullback takes a cotangent for each output")
    is_spread = len(cotangents) > 1 or (is_tuple and not isinstance(cotangents[0], tuple | list))
    return cotangents if is_spread else cotangents[0]


@dataclass(eq=False)
class Backward:
    """Where the cotangents and the gradients of one program are, in what its caller sees."""

    outputs: Layout | Slot
    gradients: Layout


class _Residuals:
    """What one forward call saved. The adjoint works in some of it, and tidies up as it ends."""

    def __init__(self, saved: Any, owner: Executable, adjoint: Function) -> None:
        self.saved, self.owner, self.adjoint = saved, owner, adjoint
        self.lock, self.is_tidy = threading.Lock(), True

    def pull(self, cotangents: Sequence[Any]) -> list[Any]:
        with self.lock:
            if not self.is_tidy:
                raise RuntimeError("an earlier call of this pullback did not end; call `vjp` again")
            self.is_tidy = False
            gradients = self.owner.pull(self.adjoint, self.saved, cotangents)
            self.is_tidy = True
        return gradients


class Pullback:
    """From a cotangent for each output of a call to the gradient of each input."""

    def __init__(self, backward: Backward, residuals: tuple[Any, Any, Function], output: Any):
        self._backward, self._residuals = backward, _Residuals(*residuals)
        self._is_tuple = isinstance(output, tuple)
        self._shapes = [getattr(leaf, "shape", ()) for leaf in backward.outputs.picked(output)]

    def __call__(self, *cotangents: Any) -> Any:
        backward, adjoint = self._backward, self._residuals.adjoint
        given = backward.outputs.picked(as_one(cotangents, self._is_tuple))
        dtypes = (param.type.dtype for param in adjoint.body.params[adjoint.saved :])
        arrays = list(map(self._taken, given, self._shapes, dtypes))
        return backward.gradients.filled(self._residuals.pull(arrays))

    def _taken(self, cotangent: Any, shape: tuple[int, ...], dtype: Any) -> Any:
        """A Tensor stays on the GPU, if the adjoint runs there and can take it as it is."""
        data: Any = cotangent._data if isinstance(cotangent, Concrete) else None
        device = getattr(self._residuals.owner, "device", None)
        is_there = device is not None and getattr(data, "device", None) is device
        fits = is_there and (data.shape, data.dtype) == (shape, dtype)
        return data if fits else _conformed(cotangent, shape, dtype)


def _conformed(cotangent: Any, shape: tuple[int, ...], dtype: Any) -> np.ndarray[Any, Any]:
    if cotangent is None:
        return np.zeros(shape, dtype)
    array = np.asarray(cotangent)
    if category(array.dtype) not in "biuf" + dtype.kind:
        kind = "complex" if dtype.kind == "c" else "real"
        raise TypeError(f"a cotangent of {dtype} holds {kind} numbers, not {array.dtype}")
    array = array.astype(dtype, order="C")
    if array.shape != shape and (shape or array.size != 1):
        raise ValueError(
            f"a cotangent has shape {array.shape}, but the value it belongs to has shape {shape}"
        )
    return array.reshape(shape)
