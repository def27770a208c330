"""Names that MindSpore programs import and this package has no other use for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ad_compiler.runtime.objects import dtypes
from ad_compiler.runtime.objects.context import set_context
from ad_compiler.runtime.objects.tensor import Tensor

__all__ = [
    "CHECK_BPROP",
    "JitConfig",
    "_pynative_executor",
    "bool",
    "cell_attr_register",
    "jit_class",
    "lazy_inline",
    "set_device",
    "tensor",
]

bool = dtypes.bool_
tensor = Tensor

# A switch of MindSpore's compiler, which programs read and set.
CHECK_BPROP = ""
# Options for that compiler, which `jit` and `set_context` ignore.
JitConfig = dict


class _Executor:
    def sync(self) -> None:
        """Wait for queued work. There is never any: a call returns when it is done."""


_pynative_executor = _Executor()


def cell_attr_register(fn: Callable[..., Any] | None = None, attrs: Any = None) -> Any:
    """A hint that lets MindSpore share one graph among equal Cells. It changes no result."""
    return cell_attr_register if fn is None else fn


lazy_inline = cell_attr_register


def jit_class(cls: type) -> type:
    """Compiled code can use an instance of any class, marked or not."""
    return cls


def set_device(device_target: str) -> None:
    set_context(device_target=device_target)
