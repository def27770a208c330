"""NumPy's masked arrays, as far as they serve to leave elements out of a result."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ad_compiler.frontend.state.forms import refuse, written_in_python
from ad_compiler.frontend.state.protocols import form, parsed
from ad_compiler.frontend.state.values import Model

_REMEDY = "Take a plain array first, with `filled` or `compressed`."
_FILL = np.ma.default_fill_value(0.0)
_REFUSED = """abs array array_ufunc bool contains copy deepcopy float format getitem iadd imul int
    invert isub iter neg pos repr setitem str"""
_REDUCING = (np.max, np.mean, np.min, np.sum)


class Masked(Model):
    stands_for = np.ma.MaskedArray
    _array: Any
    _flags: Any  # of the array's shape
    _has_mask: Any  # or `nomask`, which NumPy may put in place of flags that are all false

    @property
    def data(self) -> Any:
        return self._array[...]

    @property
    def mask(self) -> Any:
        return self._flags if self._has_mask else np.ma.nomask

    @property
    def shape(self) -> Any:
        return self._array.shape

    @property
    def ndim(self) -> Any:
        return self._array.ndim

    @property
    def size(self) -> Any:
        return self._array.size

    @property
    def dtype(self) -> Any:
        return self._array.dtype

    def __len__(self) -> int:
        return len(self._array)

    def filled(self, fill_value: Any = None) -> Any:
        if not self._flags.any():
            return self._array
        return _with_gaps(self, _FILL if fill_value is None else fill_value)

    def compressed(self) -> Any:
        if not self._has_mask:
            return self._array.ravel()
        return self._array[~self._flags]

    def count(self) -> Any:
        return np.sum(~self._flags)

    def sum(self) -> Any:
        return _with_gaps(_nonempty(self), 0).sum()

    def mean(self) -> Any:
        if self._array.dtype != np.float64:
            refuse("the mean of a masked array compiles only for float64", _REMEDY)
        return self.sum() / self.count()

    def max(self) -> Any:
        return _with_gaps(_nonempty(self), -np.inf).max()

    def min(self) -> Any:
        return _with_gaps(_nonempty(self), np.inf).min()

    def __array_function__(self, function: Any, _: Any, args: Any, options: Any) -> Any:
        if function not in _REDUCING or len(args) > 1 or options:
            refuse("this function of a masked array cannot be compiled", _REMEDY)
        return getattr(self, function.__name__)()


@parsed
def _otherwise(self: Any, *_: Any, **__: Any) -> Any:
    refuse("this use of a masked array cannot be compiled", _REMEDY)


@form()
def _new(machine: Any = None, /, **fields: Any) -> Any:
    return machine.merger().new_object(Masked, fields)


@parsed
def _is_model(value: Any) -> bool:
    return isinstance(value, np.ma.MaskedArray)


@parsed
def _with_gaps(masked: Any, value: Any) -> Any:
    return np.where(masked._flags, np.asarray(value, masked._array.dtype), masked._array)


@parsed
def _nonempty(masked: Any) -> Any:
    if masked._flags.all():
        refuse("all the elements of this array are masked, so the result is no number", _REMEDY)
    return masked


@parsed
def _floats(a: Any, copy: Any) -> Any:
    if _is_model(a):
        refuse("masking a masked array again cannot be compiled", "Join the masks with `|`.")
    array = np.array(a) if copy else np.asanyarray(a)
    if type(array) is not np.ndarray or array.dtype.kind != "f" or not array.ndim:
        refuse("compiled code can mask only a plain array of floats", "Use `np.where`.")
    return array


@parsed
def _flags_for(array: Any, mask: Any) -> Any:
    flags = np.array(mask, bool)
    if flags.ndim and flags.shape != array.shape:
        refuse("a mask must have the shape of its array", "Broadcast it.")
    return flags if flags.ndim else np.full(array.shape, flags)


@written_in_python(np.ma.masked_where)
def _masked_where(condition: Any, a: Any, copy: Any = True) -> Any:
    flags = _flags_for(array := _floats(a, copy), condition)
    return _new(_array=array, _flags=flags, _has_mask=bool(flags.any()))


@written_in_python(np.ma.masked_invalid)
def _masked_invalid(a: Any, copy: Any = True) -> Any:
    array = _floats(a, copy)
    return _new(_array=array, _flags=~np.isfinite(array), _has_mask=True)


@written_in_python(np.ma.MaskedArray, np.ma.array)
def _masked_array(data: Any, *, mask: Any = np.ma.nomask, copy: Any = False) -> Any:
    array = _floats(data, copy)
    is_shared = not copy and type(mask) is np.ndarray and mask.dtype == bool
    flags = mask if is_shared and mask.shape == array.shape else _flags_for(array, mask)
    return _new(_array=array, _flags=flags, _has_mask=_is_given(mask))


@parsed
def _is_given(mask: Any) -> Any:
    return not isinstance(mask, np.bool_) or bool(mask)


@written_in_python(np.ma.getmask)
def _getmask(a: Any) -> Any:
    return a.mask if _is_model(a) else getattr(a, "_mask", np.ma.nomask)


@written_in_python(np.ma.getdata)
def _getdata(a: Any) -> Any:
    return a.data if _is_model(a) else np.asanyarray(a)


@written_in_python(np.ma.getmaskarray)
def _getmaskarray(arr: Any) -> Any:
    is_masked = _is_model(arr) and arr._has_mask
    return arr._flags if is_masked else np.zeros(np.ma.getdata(arr).shape, bool)


@written_in_python(np.ma.is_masked)
def _is_masked(x: Any) -> bool:
    return _is_model(x) and bool(x._flags.any())


def _arithmetic(function: Any, is_reflected: bool) -> Any:
    @parsed
    def method(self: Any, other: Any) -> Any:
        a, b = (other, self) if is_reflected else (self, other)
        first, second = np.ma.getdata(a), np.ma.getdata(b)
        result = function(first, second)
        flags = np.ma.getmaskarray(a) | np.ma.getmaskarray(b)
        has_mask = self._has_mask or (_is_model(other) and other._has_mask)
        if result.dtype.kind != "f":
            refuse("compiled code can mask only a plain array of floats", "Use `np.where`.")
        # Under the mask, NumPy keeps the first operand.
        return _new(_array=np.where(flags, first, result), _flags=flags, _has_mask=has_mask)

    return method


for _name in _REFUSED.split():
    setattr(Masked, f"__{_name}__", _otherwise)
for _name in ("add", "mul", "sub"):
    setattr(Masked, f"__{_name}__", _arithmetic(getattr(operator, _name), is_reflected=False))
    setattr(Masked, f"__r{_name}__", _arithmetic(getattr(operator, _name), is_reflected=True))
