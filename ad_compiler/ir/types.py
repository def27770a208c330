"""The types of IR variables."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ad_compiler.ir.sizes import Shape, static_size

DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
INT64: DType = np.dtype(np.int64)
UINT64: DType = np.dtype(np.uint64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
COMPLEX64: DType = np.dtype(np.complex64)
COMPLEX128: DType = np.dtype(np.complex128)

try:
    from ml_dtypes import bfloat16

    BFLOAT16: DType = np.dtype(bfloat16)
    HAS_BFLOAT16 = True
except ImportError:  # programs can still name it, and are told of the extra when they use it
    BFLOAT16, HAS_BFLOAT16 = np.dtype([("bfloat16", "V2")]), False


class Format(NamedTuple):
    """All that the compiler knows of a dtype."""

    storage: DType  # of the elements of an array
    register: DType  # what one operation computes in, before its result is rounded or wrapped
    accumulator: DType  # what a sum or a matrix product is carried out in
    tangent: DType | None  # of its derivatives, if it has any

    @property
    def is_narrow_float(self) -> bool:
        """Whether a long sum in it would stop growing."""
        return self.accumulator != self.storage


_INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
FORMATS = {
    each.storage: each
    for each in (
        Format(BOOL, BOOL, BOOL, None),
        *(Format(dtype, INT64, dtype, None) for dtype in _INTEGERS),
        Format(FLOAT16, FLOAT32, FLOAT32, FLOAT16),
        *[Format(BFLOAT16, FLOAT32, FLOAT32, BFLOAT16)] * HAS_BFLOAT16,
        Format(FLOAT32, FLOAT32, FLOAT32, FLOAT32),
        Format(FLOAT64, FLOAT64, FLOAT64, FLOAT64),
        Format(COMPLEX64, FLOAT32, COMPLEX64, COMPLEX64),
        Format(COMPLEX128, FLOAT64, COMPLEX128, COMPLEX128),
    )
}
DTYPES = frozenset(FORMATS)
REAL_DTYPES = frozenset(x for x in DTYPES if x.kind != "c")  # all that a back end sees
HALVES = frozenset([FLOAT16, BFLOAT16])


def category(dtype: DType) -> str:
    """`dtype.kind`, but "f" for bfloat16, which NumPy does not take for a float."""
    return "f" if dtype.type is BFLOAT16.type and HAS_BFLOAT16 else dtype.kind


def is_floating(dtype: DType) -> bool:
    return category(dtype) == "f"


def is_inexact(dtype: DType) -> bool:
    return category(dtype) in "fc"


def is_differentiable(dtype: DType) -> bool:
    known = FORMATS.get(dtype if dtype.isnative else dtype.newbyteorder("="))
    return known is not None and known.tangent is not None


def accumulator_dtype(dtype: DType) -> DType:
    return FORMATS[dtype].accumulator


def real_dtype(dtype: DType) -> DType:
    """That of the real part."""
    return FORMATS[dtype].register if dtype.kind == "c" else dtype


def complex_dtype(dtype: DType) -> DType:
    """The narrowest that holds a float."""
    return np.promote_types(dtype, COMPLEX64)


def bits_dtype(dtype: DType) -> DType:
    """A view in it compares elements bit for bit."""
    return np.dtype(f"{'u' if dtype.itemsize <= 8 else 'V'}{dtype.itemsize}")


def converted(x: Any, dtype: DType) -> Any:
    """As an ndarray of `dtype`. A number that is not complex takes the real part, unwarned."""
    x = np.asarray(x)
    return (x if dtype.kind in "bc" else x.real).astype(dtype)


# Arrays up to this many elements live on the stack, where LLVM can turn them into registers.
TINY = 64


class Storage(enum.Enum):
    VALUE = "value"  # immutable; a scalar is a value of rank 0
    REFERENCE = "reference"  # mutable memory, seen only through read, write and accumulate
    SEQUENCE = "sequence"  # an append-only list of records
    PULLBACK = "pullback"  # links a `vjp` node to its `pullback` nodes until both are expanded


class Type(NamedTuple):
    """A dtype and a shape whose extents may mention integer variables that are in scope."""

    dtype: DType
    shape: Shape = ()
    storage: Storage = Storage.VALUE

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_value(self) -> bool:
        return self.storage is Storage.VALUE

    @property
    def is_reference(self) -> bool:
        return self.storage is Storage.REFERENCE

    @property
    def is_scalar(self) -> bool:
        return self.storage is Storage.VALUE and not self.shape

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    @property
    def is_tiny(self) -> bool:
        size = static_size(self.shape)
        return self.is_value and size is not None and size <= TINY

    def with_shape(self, shape: Shape) -> Type:
        return Type(self.dtype, tuple(shape), self.storage)

    def as_value(self) -> Type:
        return Type(self.dtype, self.shape)

    def as_reference(self) -> Type:
        return Type(self.dtype, self.shape, Storage.REFERENCE)

    def __repr__(self) -> str:
        array = f"{self.dtype}{list(self.shape) if self.shape else ''}"
        if self.is_value:
            return array
        return f"&{array}" if self.is_reference else self.storage.value


INDEX = Type(INT64)
FLAG = Type(BOOL)
SEQUENCE = Type(INT64, (), Storage.SEQUENCE)
PULLBACK = Type(BOOL, (), Storage.PULLBACK)
