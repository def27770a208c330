"""`mindspore.numpy`: the library's NumPy functions, on Tensors and with 32 bits by default."""

from __future__ import annotations

import inspect
import math
import operator
from typing import Any

import numpy as np

from ad_compiler import ops
from ad_compiler.library import conversion
from ad_compiler.library.numpy import lookup
from ad_compiler.mint.table import Namespace
from ad_compiler.ops.table import Function, operand, tensor
from ad_compiler.runtime.objects import dtypes
from ad_compiler.runtime.objects.dtypes import float32, float64, int32, int64
from ad_compiler.tracer.array import Array, Kind

entry = Namespace(globals())
_UNARY = """
    abs absolute arccos arccosh arcsin arcsinh arctan arctanh ceil cos cosh exp exp2 expm1 fabs=abs
    fix=trunc floor isfinite isinf isnan isneginf isposinf log log10 log1p log2 logical_not negative
    positive radians=deg2rad reciprocal rint=round sign signbit sin sinh sqrt square tan tanh trunc
"""

# These are NumPy's own, but for the width of their results.
_FROM_NUMPY = """
    amax amin append arange around array_split atleast_1d atleast_2d atleast_3d average broadcast_to
    clip column_stack concatenate cross cumprod cumsum deg2rad diag diagonal diff dot dstack
    expand_dims eye flip fliplr flipud full full_like hamming hanning hstack identity inner isclose
    kron linalg.multi_dot linspace logspace max meshgrid min moveaxis ones ones_like outer pad
    rad2deg ravel repeat reshape roll rot90 round searchsorted split squeeze stack std swapaxes
    take_along_axis tensordot tile trace transpose tri tril tril_indices triu triu_indices var
    vstack where zeros zeros_like isin
    argwhere array_equal bartlett blackman broadcast_arrays cbrt choose corrcoef cov
    diag_indices diagflat digitize dsplit ediff1d geomspace gradient hsplit interp invert ix_
    nancumsum nanmax nanmean nanmin nanstd nansum nanvar polyval ptp rollaxis unravel_index
    unwrap vander vsplit
"""
_BINARY = """
    add divide=true_divide equal floor_divide fmod greater greater_equal hypot less less_equal
    logaddexp logical_and logical_or logical_xor maximum minimum mod=remainder multiply not_equal
    power=pow remainder subtract true_divide arctan2 bitwise_and bitwise_or bitwise_xor copysign
    heaviside logaddexp2 matmul
"""
# A result of these may share memory with an argument, as in `ops`.
_VIEWS = {"expand_dims", "moveaxis", "ravel", "reshape", "squeeze", "swapaxes", "transpose"}
# MindSpore's names for a first argument, where NumPy has another.
_FIRST = {"a", "arr", "arrays", "m", "x"}
_KEYWORDS = {"new_shape": "shape", "xmin": "a_min", "xmax": "a_max"}
_NARROWER = {float64: float32, int64: int32}


def _dtypes_in(value: Any) -> set[Any]:
    """Those that the caller has chosen, as a dtype or by a Tensor. `int` and `float` are none."""
    if isinstance(value, list | tuple):
        return set().union(*map(_dtypes_in, value))
    if isinstance(value, Array):
        return {value.dtype} if value.kind is Kind.TENSOR else set()
    is_type = isinstance(value, type) and issubclass(value, np.generic)
    is_name = isinstance(value, str) and value in ("float64", "int64")
    return {np.dtype(value)} if is_type or is_name or isinstance(value, np.dtype) else set()


def _narrowed(result: Any, chosen: set[Any], is_view: bool = False) -> Any:
    if isinstance(result, list | tuple):
        return tuple(_narrowed(part, chosen, is_view) for part in result)
    x = tensor(result)
    x = x if x.dtype in chosen else conversion.cast(x, _NARROWER.get(x.dtype, x.dtype))
    return x if is_view else conversion.copy(x)


def _on_tensors(name: str) -> Function:
    function: Any = lookup(operator.attrgetter(name)(np))
    function = inspect.unwrap(function)

    parameters = inspect.signature(function).parameters

    def call(*args: Any, **kwargs: Any) -> Any:
        if not args and (first := kwargs.keys() & _FIRST - parameters.keys()):
            args = (kwargs.pop(first.pop()),)
        kwargs = {_KEYWORDS.get(key, key): value for key, value in kwargs.items()}
        chosen = _dtypes_in([args, list(kwargs.values())])
        return _narrowed(function(*args, **kwargs), chosen, name in _VIEWS)

    return call


def _binary(function: Function) -> Function:
    def binary(x1: Any, x2: Any, dtype: Any = None) -> Any:
        result = _narrowed(function(operand(x1), operand(x2)), _dtypes_in([x1, x2]), True)
        return result if dtype is None else ops.cast(result, dtype)

    return binary


def _unary(function: Function) -> Function:
    def unary(x: Any = None, dtype: Any = None, *, a: Any = None) -> Any:
        result = function(a if x is None else x)
        return result if dtype is None else ops.cast(result, dtype)

    return unary


for _row in _UNARY.split():
    entry.define(_row.partition("=")[0], _unary(getattr(ops, _row.rpartition("=")[2])))
for _name in _FROM_NUMPY.split():
    entry.define(_name.rpartition(".")[2], _on_tensors(_name))
for _row in _BINARY.split():
    entry.define(_row.partition("=")[0], _binary(getattr(ops, _row.rpartition("=")[2])))


@entry("array")
def _array(obj: Any, dtype: Any = None, copy: bool = True, ndmin: int = 0) -> Any:
    values = tensor(obj) if dtype is None else ops.cast(obj, dtype)
    values = values[(None,) * (ndmin - values.ndim)] if ndmin > values.ndim else values
    return _narrowed(values, _dtypes_in(obj if dtype is None else dtype))


_ROWS: dict[str, Function] = {
    "argmax": lambda a, axis=None: ops.argmax(a, axis),
    "argmin": lambda a, axis=None: ops.argmin(a, axis),
    "asarray": lambda a, dtype=None: _array(a, dtype),
    "isscalar": lambda element: isinstance(element, int | float | str),
    "copy": lambda a: ops.deepcopy(a),
    "count_nonzero": lambda x, axis=None, keepdims=False: ops.count_nonzero(x, axis, keepdims),
    "empty": lambda shape, dtype=float32: ops.zeros(shape, dtype),
    "empty_like": lambda prototype, dtype=None: ops.zeros_like(prototype, dtype=dtype),
    "mean": lambda a, axis=None, keepdims=False, dtype=None: ops.mean(
        a, axis, keepdims, dtype=dtype
    ),
    "norm": lambda x, ord=None, axis=None, keepdims=False: ops.norm(x, ord, axis, keepdims),
    "rand": lambda *shape, dtype=float32: ops.rand(*shape, dtype=dtype),
    "randint": lambda minval, maxval=None, shape=(1,), dtype=int32: ops.randint(
        *((0, minval) if maxval is None else (minval, maxval)), shape, dtype=dtype
    ),
    "size": lambda a, axis=None: tensor(a).size if axis is None else tensor(a).shape[axis],
    "trapz": lambda y, x=None, dx=1.0, axis=-1: ops.trapz(y, x, dx=dx, dim=axis),
    "randn": lambda *shape, dtype=float32: ops.randn(*shape, dtype=dtype),
    "sum": lambda a, axis=None, dtype=None, keepdims=False: ops.sum(a, axis, keepdims, dtype=dtype),
    "take": lambda a, indices, axis=None, mode="clip": tensor(a).take(indices, axis, mode),
    # As in MindSpore, in the order of first appearance.
    "unique": lambda x, return_inverse=False: ops.unique(ops.ravel(x))[
        slice(None) if return_inverse else 0
    ],
}
for _name, _definition in _ROWS.items():
    entry.define(_name, _definition)

_CONSTANTS: dict[str, Any] = {"e": math.e, "inf": math.inf, "nan": math.nan, "pi": math.pi}
_CONSTANTS |= {dtype.name: dtype for dtype in dtypes.number_type}
_CONSTANTS |= {"newaxis": None, "bool_": dtypes.bool_, "float_": float32, "int_": int32}
for _name, _value in _CONSTANTS.items():
    entry.add(_name, _value)
