"""SciPy's classes of sparse matrices, and which of them an operation gives."""

from __future__ import annotations

import functools
import warnings
from typing import Any, ClassVar, NamedTuple

import numpy as np
import scipy

from ad_compiler.frontend.control import rehearsal
from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import iteration
from ad_compiler.frontend.datamodel.attributes import get_attribute
from ad_compiler.frontend.state import failures
from ad_compiler.frontend.state.protocols import form
from ad_compiler.frontend.state.values import Model
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import HALVES
from ad_compiler.library.sparse.entries import Entries
from ad_compiler.tracer.staging import Staged, staging

FORMATS = ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
# A program may look at the arrays of these, and other matrices may share their values.
OPEN_FORMATS = ("coo", "csc", "csr")
# The class that has the methods of each format. `matrix.py` fills it.
BASES: dict[str | None, type] = {}


class Kind(NamedTuple):
    """A class of SciPy's. The format is None where SciPy chooses it by the data."""

    format: str | None
    is_array: bool


class Stored(Model):
    """The fields of a sparse matrix. Their names are private, since a program sees the others."""

    manual = "docs/sparse.md"
    _kind: ClassVar[Kind]
    _rows: Any
    _columns: Any
    _values: Any
    _height: Any
    _width: Any
    # For a DIA matrix that shares `_values` with its caller: each entry's flat position there.
    _picks: Any
    # Whether the entries are known to be distinct and in the order of the format.
    _is_sorted: Any
    # Whether SciPy stores just these entries, in this order. It drops the zeros of a sum, which a
    # derivative needs. For a format that is not open: whether it stores all that are not zero.
    _is_faithful: Any
    _is_wide: Any  # whether SciPy's indices have 64 bits
    _table: Any  # which holds the entries in place of the fields above: see assembly.py

    @classmethod
    def has(cls, name: str) -> bool:
        return any(hasattr(_example(each, np.float64, (2, 2)), name) for each in cls.classes)

    @classmethod
    def real_name(cls, field: str) -> str:
        is_data = field == "_values" and cls._kind.format in OPEN_FORMATS
        return "data" if is_data else super().real_name(field)


def real_class(format: str, is_array: bool) -> type:
    return getattr(scipy.sparse, f"{format}_{'array' if is_array else 'matrix'}")


def kind_of(matrix: Any) -> Kind:
    return Kind(matrix.format, isinstance(matrix, scipy.sparse.sparray))


@functools.cache
def model_class(kind: Kind) -> type[Stored]:
    if kind.format not in (None, *FORMATS):
        raise ValueError(f"Format {kind.format} is unknown.")
    formats = (kind.format,) if kind.format else ("coo", "bsr", "csr", "csc")
    classes = tuple(real_class(each, kind.is_array) for each in formats)
    members = {"_kind": kind, "classes": classes, "stands_for": classes[0], "__module__": __name__}
    return type(classes[0].__name__, (BASES.get(kind.format, BASES[None]),), members)


def fields_of(entries: Entries, is_sorted: Any, is_faithful: Any, is_wide: Any) -> dict[str, Any]:
    fields = {f"_{name}": value for name, value in entries._asdict().items()}
    flags = {"_is_sorted": is_sorted, "_is_faithful": is_faithful, "_is_wide": is_wide}
    return fields | flags | {"_picks": None, "_table": None}


@form()
def made(
    machine: Any,
    kind: Any,
    entries: Any = None,
    is_sorted: Any = False,
    is_faithful: Any = False,
    is_wide: Any = False,
) -> Any:
    """For parsed code, as are the forms below: a new matrix."""
    if entries.values.dtype in HALVES:
        raise CompileError(f"scipy.sparse does not support {entries.values.dtype}", "Use float32.")
    fields = fields_of(entries, is_sorted, is_faithful, is_wide)
    return machine.merger().new_object(model_class(kind), fields)


@form()
def new(machine: Any, cls: Any = None, /, **fields: Any) -> Any:
    return machine.merger().new_object(cls, fields)


@form()
def each(machine: Any, function: Any, items: Any = None) -> Any:
    """`tuple(map(function, items))`, unrolled."""
    return tuple(machine.call(function, (item,)) for item in iteration.unpacked(machine, items))


@form()
def is_sparse(machine: Any, value: Any = None) -> Any:
    return machine.dispatch(lambda option: isinstance(option, Stored), value)


@form()
def is_model(machine: Any, value: Any, cls: Any = None) -> Any:
    """`isinstance` would answer for the class that a model stands for."""
    return machine.dispatch(lambda option: isinstance(option, cls), value)


@form()
def detached(machine: Any, array: Any = None) -> Any:
    """An array that is a part of the matrix to SciPy, but only a copy here."""
    machine.detached[array.operand] = "the index arrays of a sparse matrix"
    return array


@functools.cache
def _example(cls: type, dtype: Any, shape: tuple[int, ...]) -> Any:
    return cls(np.ones(shape, dtype))


def shares_with_coo(kind: Kind, by_constructor: bool) -> bool:
    """Whether a conversion to COO that asks for no copy makes none. That varies by release too."""
    if kind.format not in OPEN_FORMATS:
        return False
    source = _example(real_class(kind.format, kind.is_array), np.float64, (2, 2))
    converted = scipy.sparse.coo_array(source) if by_constructor else source.tocoo()
    return np.shares_memory(source.data, converted.data)


def _examples(machine: Machine, value: Any, keeps_ones: bool) -> Any:
    def small(shape: Any) -> tuple[int, ...]:
        return tuple(1 if keeps_ones and isinstance(n, int) and n == 1 else 2 for n in shape)

    if isinstance(value, Stored):
        fields = machine.heap.fields[id(value)]
        shape = small((fields["_height"], fields["_width"]))
        return _example(value.stands_for, get_attribute(machine, value, "dtype"), shape).copy()
    if isinstance(value, tuple | list):
        return [_examples(machine, item, keeps_ones) for item in value]
    if isinstance(value, Staged) and value.ndim:
        return np.ones(small(value.extents), value.dtype)
    return rehearsal.example(machine, value, 1)


@form()
def result_of(machine: Any, name: Any, /, *operands: Any) -> Any:
    """The `Kind` and the dtype that a method or a function gives, which vary with SciPy's release.

    So SciPy is asked, with tiny examples.
    """

    def ask(*known: Any) -> tuple[Kind, Any]:
        try:
            with staging(None), warnings.catch_warnings(action="ignore"):
                first, *others = _examples(machine, known, name == "multiply")
                function = vars(scipy.sparse).get(name) or getattr(type(first), name)
                result = function(first, *others)
        except rehearsal.NoExample:
            result = NotImplemented
        except Exception as error:
            raise failures.vouched(error) from None
        if not scipy.sparse.issparse(result):
            raise CompileError(
                f"`{name}` of a sparse matrix cannot be compiled for these operands",
                "docs/sparse.md lists what can be.",
            )
        held = machine.heap.reachable(known).values()
        is_open = any(isinstance(x, Stored) and x._kind.format is None for x in held)
        return Kind(None if is_open else result.format, kind_of(result).is_array), result.dtype

    return iteration.with_known_types(machine, ask, *operands)
