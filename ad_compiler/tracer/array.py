"""The array that library functions take: concrete when run eagerly, staged when compiled."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, TypeVar

import numpy as np

from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.sizes import Shape
from ad_compiler.ir.types import DType

F = TypeVar("F", bound=Callable[..., Any])


class Kind(enum.IntEnum):
    """The Python type that a value would have had. The largest kind among operands wins."""

    PYTHON = 0  # int, float, complex or bool
    SCALAR = 1  # a NumPy scalar
    NDARRAY = 2
    TENSOR = 3


# Filled by the decorators below, so that one definition serves every spelling of an operation.
OPERATORS: dict[str, Callable[..., Any]] = {}
FUNCTIONS: dict[Any, Callable[..., Any]] = {}  # keyed by the NumPy, SciPy or math original
MEMBERS: dict[tuple[bool, str], Callable[..., Any] | property] = {}  # (of a Tensor?, name)
PARSED: set[Any] = set()


def parsed(function: F) -> F:
    """Compile a function of this package from its source, as if a user had written it.

    Methods of `Versioned` classes always are. The package's other functions are simply called,
    with staged arrays. That is quicker, but only parsed code can branch on data, loop a run-time
    number of times, call a user's function or have its reads of attributes guarded.
    """
    PARSED.add(function)
    return function


def implements(*originals: Any) -> Callable[[F], F]:
    """Register what compiled code runs in place of these functions."""

    def register(function: F) -> F:
        FUNCTIONS.update(dict.fromkeys(originals, function))
        return function

    return register


def member(
    *names: str, tensor: bool = False, ndarray: bool = False, attribute: bool = False
) -> Callable[[F], F]:
    """Register a method, or with `attribute` a property, of Tensors or of ndarrays."""

    def register(function: F) -> F:
        for name in names:
            for of_tensor in [True] * tensor + [False] * ndarray:
                MEMBERS[of_tensor, name] = property(function) if attribute else function
        return function

    return register


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Array, *others: Any) -> Any:
        if not all(isinstance(other, _OPERAND_TYPES) for other in others):
            return NotImplemented
        return OPERATORS[name](*others, self) if reflected else OPERATORS[name](self, *others)

    return method


def _both(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _operator(name), _operator(name, reflected=True)


class Array:
    """Operators and members, shared by Tensors and by values under compilation."""

    __slots__ = ()
    __array_ufunc__ = None  # makes `ndarray + Array` use the reflected operator

    kind: Kind

    @property
    def dtype(self) -> DType:
        raise NotImplementedError

    @property
    def extents(self) -> Shape:
        """The shape in the IR's terms. `shape` gives it as integers to compute with."""
        raise NotImplementedError

    @property
    def shape(self) -> tuple[Any, ...]:
        raise NotImplementedError

    @property
    def ndim(self) -> int:
        return len(self.extents)

    @property
    def size(self) -> Any:
        return functools.reduce(lambda a, b: a * b, self.shape, 1)

    __add__, __radd__ = _both("add")
    __sub__, __rsub__ = _both("sub")
    __mul__, __rmul__ = _both("mul")
    __truediv__, __rtruediv__ = _both("truediv")
    __floordiv__, __rfloordiv__ = _both("floordiv")
    __mod__, __rmod__ = _both("mod")
    __pow__, __rpow__ = _both("pow")
    __matmul__, __rmatmul__ = _both("matmul")
    __and__, __rand__ = _both("and_")
    __or__, __ror__ = _both("or_")
    __xor__, __rxor__ = _both("xor")
    __lshift__, __rlshift__ = _both("lshift")
    __rshift__, __rrshift__ = _both("rshift")
    __lt__, __le__ = _operator("lt"), _operator("le")
    __gt__, __ge__ = _operator("gt"), _operator("ge")
    __eq__, __ne__ = _operator("eq"), _operator("ne")
    __neg__, __pos__ = _operator("neg"), _operator("pos")
    __abs__, __invert__ = _operator("abs"), _operator("invert")
    __hash__ = object.__hash__

    def __getitem__(self, key: Any) -> Any:
        return OPERATORS["getitem"](self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        OPERATORS["setitem"](self, key, value)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return self.shape[0].__index__()

    def __iter__(self) -> Iterator[Any]:
        if not self.ndim:
            raise TypeError("iteration over a 0-d array")
        return (self[position] for position in range(len(self)))

    def __getattr__(self, name: str) -> Any:
        is_tensor = self.kind is Kind.TENSOR if name != "kind" else False
        found = MEMBERS.get((is_tensor, name))
        if found is None:
            raise self._no_member(name)
        return found.__get__(self)

    def _no_member(self, name: str) -> AttributeError | CompileError:
        return AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")


_OPERAND_TYPES = (Array, np.ndarray, np.generic, int, float, complex, list, tuple)


class Concrete(Array):
    """An array with its data: the base of Tensor."""

    __slots__ = ("_data",)
    kind = Kind.TENSOR

    # Wraps an ndarray without copying it. The runtime sets this to make Tensors.
    wrap: ClassVar[Callable[[Any], Concrete]]
    is_parameter: ClassVar[bool] = False

    _data: np.ndarray[Any, Any]

    @property
    def dtype(self) -> DType:
        return self._data.dtype

    @property
    def extents(self) -> Shape:
        return self._data.shape

    @property
    def shape(self) -> tuple[Any, ...]:
        return self._data.shape
