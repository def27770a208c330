"""`Tensor.view`, which takes a shape, or a dtype in which to read the same bytes."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad_compiler.frontend.effects.door import call_out
from ad_compiler.frontend.state.protocols import form
from ad_compiler.library.conversion import full
from ad_compiler.ops.shapes import reshape_method
from ad_compiler.ops.table import operation
from ad_compiler.runtime.objects.tensor import Tensor
from ad_compiler.tracer.staging import checked_dtype, require


def _dtype_among(extents: tuple[Any, ...], dtype: Any) -> Any:
    if len(extents) == 1 and isinstance(extents[0], np.dtype | type):
        return checked_dtype(extents[0])
    if dtype is not None and extents:
        raise TypeError("view takes a shape or a dtype, not both")
    return None if dtype is None else checked_dtype(dtype)


def _shape_in(x: Tensor, dtype: Any) -> tuple[Any, ...]:
    if dtype.itemsize == x.dtype.itemsize:
        return x.shape
    length = x.shape[-1] * x.dtype.itemsize if x.ndim else 0
    message = f"the last axis of this {x.dtype} Tensor does not hold a whole number of {dtype}"
    require(x.ndim > 0 and length % dtype.itemsize == 0, ValueError, message, implicit=False)
    return (*x.shape[:-1], length // dtype.itemsize)


def _reinterpreted(x: Tensor, dtype: Any) -> Tensor:
    shape = _shape_in(x, dtype)
    return Tensor(np.ravel(x.asnumpy()).view(dtype).reshape(shape))


@operation(".view")
def view(input: Tensor, *extents: Any, shape: Any = None, dtype: Any = None) -> Tensor:
    """With a dtype, the result is a copy."""
    if (dtype := _dtype_among(extents, dtype)) is None:
        return reshape_method(input, *extents, shape=shape)
    return _reinterpreted(input, dtype)


@form(view)
def _view(machine: Any, input: Any, *extents: Any, shape: Any = None, dtype: Any = None) -> Any:
    """No primitive reads bytes, so plain Python does."""
    if (dtype := _dtype_among(extents, dtype)) is None:
        return machine.call(reshape_method, (input, *extents), {"shape": shape})
    like = full(_shape_in(input, dtype), 0, dtype, input.kind)
    return call_out(machine, "view", _reinterpreted, (input, dtype), like=like)
