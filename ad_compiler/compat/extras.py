"""Names that MindSpore programs import and this package has no other use for."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from ad_compiler.compat.hints import cell_attr_register
from ad_compiler.ops.creation import is_tensor
from ad_compiler.runtime.jit.compiled import jit
from ad_compiler.runtime.objects import dtypes
from ad_compiler.runtime.objects.context import get_context, set_context
from ad_compiler.runtime.objects.no_grad import no_grad
from ad_compiler.runtime.objects.random import Generator, default_generator, get_seed, set_seed
from ad_compiler.runtime.objects.tensor import Tensor

__all__ = [
    "CHECK_BPROP",
    "COMPATIBLE",
    "LAX",
    "STRICT",
    "JitConfig",
    "Type",
    "__version__",
    "_get_graph_seed",
    "_get_mode",
    "_no_grad",
    "_pynative_executor",
    "bool",
    "byte",
    "cdouble",
    "cell_attr_register",
    "cfloat",
    "default_generator",
    "dtype_to_pytype",
    "float",
    "float_",
    "from_numpy",
    "get_jit_config",
    "initial_seed",
    "int",
    "int_",
    "intc",
    "intp",
    "is_tensor",
    "jit_class",
    "lazy_inline",
    "long",
    "manual_seed",
    "ms_class",
    "ms_function",
    "no_inline",
    "seed",
    "set_device",
    "set_recursion_limit",
    "short",
    "tensor",
    "type_size_in_bytes",
    "ubyte",
    "uintc",
    "uintp",
    "ushort",
]

# The release that is followed, by which programs choose among their ways.
__version__ = "2.10.0"

bool, byte, short = dtypes.bool_, dtypes.int8, dtypes.int16
int = int_ = long = dtypes.int64
float = float_ = dtypes.float64
intc, intp, cfloat, cdouble = dtypes.int32, dtypes.int64, *dtypes.complex_type
ubyte, ushort, uintc, uintp = dtypes.uint_type
Type = np.dtype
tensor = Tensor

# A switch of MindSpore's compiler, which programs read and set.
CHECK_BPROP = ""
# Options for that compiler, which `jit` and `set_context` ignore.
JitConfig = dict
STRICT, COMPATIBLE, LAX = range(3)


class _Executor:
    def sync(self) -> None:
        """Wait for queued work. There is never any: a call returns when it is done."""


_pynative_executor = _Executor()


lazy_inline = no_inline = cell_attr_register
ms_function = jit
_no_grad = no_grad
seed, initial_seed = default_generator.seed, default_generator.initial_seed
from_numpy = Tensor.from_numpy


_operators_seeded = itertools.count()


def _get_graph_seed(op_seed: Any, kernel_name: str) -> tuple[Any, Any]:
    """The two seeds of a random operator. Zeros mean the stream that `set_seed` starts."""
    return (get_seed() or 1, op_seed + next(_operators_seeded)) if op_seed else (0, 0)


def manual_seed(seed: Any) -> Generator:
    set_seed(seed)
    return default_generator


def jit_class(cls: type) -> type:
    """Compiled code can use an instance of any class, marked or not."""
    return cls


ms_class = jit_class


def set_device(device_target: str, device_id: Any = None) -> None:
    set_context(device_target=device_target, device_id=device_id)


def set_recursion_limit(recursion_limit: Any = 1000) -> None:
    """A limit of MindSpore's compiler, which unrolls recursions. This one does not."""


def dtype_to_pytype(type_: Any) -> type:
    return type(np.zeros((), type_).item())


def _get_mode() -> Any:
    return get_context("mode")


def get_jit_config() -> Any:
    return get_context("jit_config")


def type_size_in_bytes(dtype: Any) -> Any:
    return np.dtype(dtype).itemsize
