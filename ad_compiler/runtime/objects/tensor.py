"""Tensor and Parameter: MindSpore's arrays, stored as ndarrays."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, Self

import numpy as np

from ad_compiler.frontend.state.protocols import Versioned
from ad_compiler.frontend.state.tensor_attributes import GIVEN_NAMES
from ad_compiler.ir.types import category, is_inexact
from ad_compiler.library import indexing
from ad_compiler.library.conversion import FOR_TENSORS
from ad_compiler.runtime.objects import context
from ad_compiler.runtime.objects.names import Names
from ad_compiler.tracer.array import MEMBERS, Concrete
from ad_compiler.tracer.staging import checked_dtype

# The name of a Parameter until a Cell gives it one.
UNNAMED = "Parameter"

# Makers of initialisers, by name. `ad_compiler.initializer` fills this.
INITIALIZERS: dict[str, Callable[[], Callable[[np.ndarray[Any, Any]], Any]]] = {}


def _stored(data: Any, dtype: Any) -> np.ndarray[Any, Any]:
    """A private copy of `data`, with MindSpore's default dtypes for Python values."""
    if isinstance(data, Concrete):
        data = data._data
    with np.errstate(over="ignore", invalid="ignore"):
        array = np.array(data, order="C")
        if category(array.dtype) not in "biufc":
            raise TypeError(f"a Tensor holds numbers, not {array.dtype} ({data!r:.60})")
        if dtype is None:
            is_python = not isinstance(data, np.ndarray | np.generic)
            dtype = FOR_TENSORS.get(array.dtype, array.dtype) if is_python else array.dtype
        return array.astype(checked_dtype(dtype), copy=False)


_HOST = (1, 0)  # as DLPack names it


def _borrowed(array: Any, dtype: Any) -> Any:
    """The memory of another library's GPU array, or a copy of it in another dtype."""
    from ad_compiler.runtime.cuda.arrays import DeviceArray

    data = DeviceArray.borrowing(context.gpu(), array)
    return data if checked_dtype(data.dtype) == dtype or dtype is None else _stored(data, dtype)


def _initialized(init: Any, shape: Any, dtype: Any) -> np.ndarray[Any, Any]:
    """A new array, filled by an Initializer, the name of one, or a number."""
    array = np.zeros(shape, dtype)
    if isinstance(init, str):
        if init.lower() not in INITIALIZERS:
            raise ValueError(f"the initialisers are {sorted(INITIALIZERS)}, not {init!r}")
        init = INITIALIZERS[init.lower()]()
    if callable(init):
        result = init(array)
        if result is not None and result is not array and not array.any():
            raise TypeError(
                f"`init` fills an array in place, as Normal() does, but {init!r} returned "
                f"a {type(result).__name__} instead"
            )
    elif isinstance(init, int | float | complex | np.number):
        array.fill(init)
    else:
        raise TypeError(f"`init` is an Initializer, a name or a number, not {type(init).__name__}")
    return array


class _NoData:
    """The storage of a Tensor that only describes an input, for `Cell.set_inputs`."""

    def __init__(self, shape: Any, dtype: Any) -> None:
        self.shape, self.dtype = tuple(shape), dtype

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError("this Tensor has only a shape and a dtype; give it `init` for values")

    view = item = tolist = __array__

    def __str__(self) -> str:
        return "<no data>"


class Tensor(Concrete):
    """An n-dimensional array. It copies an ndarray, and shares a Tensor or an array on the GPU."""

    __slots__ = ("__dict__", "__weakref__")

    # A Tensor is never lazy.
    has_init = False

    @property
    def _requires_grad(self) -> NoReturn:
        """Setting it would change a gradient in MindSpore, so it is no ordinary attribute."""
        raise AttributeError("`_requires_grad` is not offered; use ops.stop_gradient")

    def __init__(
        self,
        input_data: Any = None,
        dtype: Any = None,
        shape: Any = None,
        init: Any = None,
        const_arg: bool = False,
        device: str | None = None,
    ) -> None:
        """The last two advise MindSpore's compiler and runtime, and change no result."""
        if input_data is None and shape is not None:
            dtype = checked_dtype(np.float32 if dtype is None else dtype)
            data: Any = _NoData(shape, dtype) if init is None else _initialized(init, shape, dtype)
            self._data = data
        elif input_data is None or shape is not None or init is not None:
            raise ValueError("give a Tensor either `input_data`, or `shape` and `init`")
        elif isinstance(input_data, Concrete) and (dtype is None or dtype == input_data.dtype):
            self._data = input_data._data
        elif not isinstance(input_data, Concrete) and hasattr(
            input_data, "__cuda_array_interface__"
        ):
            self._data = _borrowed(input_data, dtype)
        else:
            self._data = _stored(input_data, dtype)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "_data" and not self.is_parameter:
            if (True, name) in MEMBERS or hasattr(Tensor, name):
                raise AttributeError(f"the attribute {name!r} of a Tensor cannot be set")
            GIVEN_NAMES.add(name)
        object.__setattr__(self, name, value)

    @staticmethod
    def from_numpy(array: np.ndarray[Any, Any]) -> Tensor:
        """A Tensor that shares the memory of `array`."""
        if not isinstance(array, np.ndarray):
            raise TypeError(f"from_numpy takes an ndarray, not {type(array).__name__}")
        return _wrap(np.asarray(array, checked_dtype(array.dtype)))

    def asnumpy(self) -> np.ndarray[Any, Any]:
        """A writable view of the data."""
        return self._data.view()

    numpy = asnumpy

    def init_data(self) -> Self:
        """A Tensor is never lazy, so there is nothing left to do."""
        return self

    def item(self) -> Any:
        return self._data.item()

    def tolist(self) -> Any:
        return self._data.tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(self._data.view(), dtype, copy=copy)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """Only a Tensor that has been on the GPU has this attribute."""
        return self._data.exported_by(self)  # type: ignore[attr-defined]

    def __dlpack__(self, **options: Any) -> Any:
        """A consumer that names neither a stream nor the GPU, as NumPy, gets host memory."""
        home, data = self.__dlpack_device__(), self._data
        wanted = options.get("dl_device") or (_HOST if options.get("stream") is None else home)
        if tuple(wanted) == home != _HOST:
            return data.capsule(self, options.get("copy"), options.get("max_version"))  # type: ignore[attr-defined]
        return np.asarray(data).__dlpack__(**options | ({} if home == _HOST else {"stream": None}))

    def __dlpack_device__(self) -> tuple[int, int]:
        return getattr(self._data, "dlpack_device", None) or _HOST

    def __array_ufunc__(  # type: ignore[override]
        self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any
    ) -> Any:
        """NumPy's functions see the data; NumPy's operators defer to the Tensor's."""
        if method == "__call__" and not options and ufunc in _REFLECTED and inputs[0] is not self:
            return getattr(self, _REFLECTED[ufunc])(inputs[0])
        if "out" in options:
            options["out"] = tuple(map(_unwrapped, options["out"]))
        return getattr(ufunc, method)(*map(_unwrapped, inputs), **options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return function(*_unwrapped(args), **{key: _unwrapped(v) for key, v in kwargs.items()})

    def __bool__(self) -> bool:
        return bool(self._data)

    def __contains__(self, element: Any) -> bool:
        return bool((self == element).any())

    def __int__(self) -> int:
        return int(self._data.item())

    def __complex__(self) -> complex:
        return complex(self._data.item())

    def __float__(self) -> float:
        return float(self._data.item())

    def __round__(self) -> Tensor:
        return self.round()

    def __index__(self) -> int:
        if self._data.dtype.kind not in "iub" or self._data.size != 1:
            raise TypeError("only an integer Tensor of one element can be an index")
        return int(self._data.item())

    def __format__(self, spec: str) -> str:
        return format(self._data.item(), spec) if spec else str(self)

    def __str__(self) -> str:
        return str(self._data)

    def __repr__(self) -> str:
        gap = "\n" if self.ndim > 1 else " "
        return f"Tensor(shape={list(self.shape)}, dtype={self.dtype}, value={gap}{self})"

    def __dir__(self) -> Iterable[str]:
        return [*super().__dir__(), *(name for of_tensor, name in MEMBERS if of_tensor)]


_REFLECTED = {
    np.add: "__radd__",
    np.subtract: "__rsub__",
    np.multiply: "__rmul__",
    np.true_divide: "__rtruediv__",
    np.floor_divide: "__rfloordiv__",
    np.remainder: "__rmod__",
    np.power: "__rpow__",
    np.matmul: "__rmatmul__",
}


def _unwrapped(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_unwrapped, value))
    return np.asarray(value._data) if isinstance(value, Concrete) else value


# Every result is wrapped, so that goes past `__setattr__`.
_set_data = vars(Concrete)["_data"].__set__


def _wrap(array: np.ndarray[Any, Any]) -> Tensor:
    tensor = Tensor.__new__(Tensor)
    _set_data(tensor, array)
    return tensor


Concrete.wrap = staticmethod(_wrap)


def _in_place(operate: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda self, other: indexing.update(operate, self, other)


class Parameter(Versioned, Tensor):
    """A Tensor that belongs to a model: it owns its memory, and `+=` changes it in place."""

    is_parameter = True
    # For checkpoints: what a Cell last named it, and the Parameter that it was named after.
    _names: Names | None = None
    _namesake: Parameter | None = None
    # How MindSpore would lay it out on several devices. Libraries read and set these.
    parallel_optimizer = requires_aggr = True
    cache_enable = is_in_parallel = layerwise_parallel = sliced = False
    parallel_optimizer_comm_recompute = False
    comm_fusion = 1
    init = init_mode = inited_param = None

    def __init__(
        self,
        default_input: Any,
        name: str | None = None,
        requires_grad: bool = True,
        layerwise_parallel: bool = False,
        parallel_optimizer: bool = True,
        storage_format: str = "",
        device: str | None = None,
    ):
        """The last four say how to lay a Parameter out on devices, and change no result."""
        if type(default_input) is int:
            default_input = np.int32(default_input)
        if isinstance(getattr(default_input, "_data", None), _NoData):
            default_input = np.zeros(default_input.shape, default_input.dtype)
        self._data = _stored(default_input, None)
        self.name = UNNAMED if name is None else name
        self.requires_grad = requires_grad

    @property
    def data(self) -> Parameter:
        return self

    @data.setter
    def data(self, value: Any) -> None:
        self.set_data(value)

    def clone(self, init: Any = "same") -> Parameter:
        """A Parameter like this one, with a copy of its values or else filled by `init`."""
        is_same = isinstance(init, str) and init == "same"
        values = self if is_same else _initialized(init, self.shape, self.dtype)
        return self._derived("", values, self.requires_grad)

    def _derived(self, prefix: str, values: Any, requires_grad: bool) -> Parameter:
        """A Parameter that is named after this one, in every writer's checkpoints."""
        derived = Parameter(values, prefix + self.name, requires_grad)
        derived._names, derived._namesake = self._names, self
        return derived

    def set_data(self, data: Any, slice_shape: bool = False) -> Parameter:
        """Replace the storage. Arrays that `asnumpy` gave earlier keep the old values."""
        array = _stored(data, self.dtype)
        if not is_inexact(self.dtype) and not np.array_equal(array, data):
            raise TypeError(f"{self.name} has dtype {self.dtype}, and cannot hold these values")
        if array.ndim and array.shape != self.shape:
            raise ValueError(f"{self.name} has shape {self.shape}, and cannot hold {array.shape}")
        self._data = np.array(np.broadcast_to(array, self.shape), order="C")
        return self

    assign_value = set_data

    def set_dtype(self, dtype: Any) -> Parameter:
        self._data = _stored(self, dtype)
        return self

    def requires_grad_(self, requires_grad: bool = True) -> Parameter:
        self.requires_grad = requires_grad
        return self

    __iadd__, __isub__ = _in_place(operator.add), _in_place(operator.sub)
    __imul__, __itruediv__ = _in_place(operator.mul), _in_place(operator.truediv)
    __ifloordiv__, __imod__ = _in_place(operator.floordiv), _in_place(operator.mod)
    __ipow__ = _in_place(operator.pow)

    def __repr__(self) -> str:
        return (
            f"Parameter (name={self.name}, shape={self.shape}, dtype={self.dtype}, "
            f"requires_grad={self.requires_grad})"
        )

    def __str__(self) -> str:
        return repr(self)
