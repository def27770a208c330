"""The types of the pointer language, and the compile-time values that name them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import types

Type = Any  # a numba type
Value = Any  # an LLVM value, or the Python object itself if its type is Static

float32, float64 = types.float32, types.float64
int32, int64 = types.int32, types.int64  # int32 holds the bits of a float32, in the library only
bool1, void = types.boolean, types.none

FLOATS = (float32, float64)
INTEGERS = (int32, int64)
REGISTERS = (*FLOATS, *INTEGERS, bool1)

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
POINTER = ir.PointerType()
_LLVM_TYPES = {
    float32: ir.FloatType(),
    float64: ir.DoubleType(),
    int32: I32,
    int64: I64,
    bool1: I1,
    void: ir.VoidType(),
}


def llvm_type(type_: Type) -> Any:
    return POINTER if isinstance(type_, Pointer) else _LLVM_TYPES[type_]


class Static(types.Dummy):
    """The type of one object known at compile time: a function, a type, a table of constants."""

    def __init__(self, value: Any) -> None:
        self.value = value
        super().__init__(getattr(value, "name", "constant"))

    @property
    def key(self) -> int:
        return id(self.value)


class Pointer(types.Type):
    def __init__(self, element: "Element") -> None:
        self.element = element
        super().__init__(f"Ptr[{element.name}]")


class Overload(NamedTuple):
    """How to call something on given argument types: `emit(builder, *values)` gives a `result`."""

    result: Type
    emit: Callable[..., Value]


class Callee:
    """Anything that the pointer language can call."""

    name: str

    def resolve(self, *arguments: Type) -> Overload | None:
        raise NotImplementedError

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError(f"{self.name} can only be called from native code")


class Element(Callee):
    """What a pointer can point to. Calling it rounds or wraps a number to that type."""

    def __init__(self, name: str, register: Type, storage: Any, signed: bool = True) -> None:
        self.name = name
        self.register = register
        self.storage = storage
        self.signed = signed
        self.pointer = Pointer(self)

    def pack(self, builder: Any, value: Value, source: Type) -> Value:
        """Convert a register of any type to the form in which this element is stored."""
        value = convert(builder, value, source, self.register)
        if value.type == self.storage:
            return value
        return (builder.zext if self.register is bool1 else builder.trunc)(value, self.storage)

    def unpack(self, builder: Any, stored: Value) -> Value:
        """Convert the stored form to this element's register type."""
        register = llvm_type(self.register)
        if stored.type == register:
            return stored
        if self.register is bool1:
            return builder.icmp_unsigned("!=", stored, I8(0))
        return (builder.sext if self.signed else builder.zext)(stored, register)

    def resolve(self, *arguments: Type) -> Overload | None:
        if len(arguments) != 1 or arguments[0] not in REGISTERS:
            return None
        return Overload(self.register, lambda b, x: self.unpack(b, self.pack(b, x, arguments[0])))


def convert(builder: Any, value: Value, source: Type, target: Type) -> Value:
    """Convert between register types. No input gives poison."""
    if source is target:
        return value
    result = llvm_type(target)
    known = value.constant if isinstance(value, ir.Constant) else None
    if target is float32 and known is not None and abs(known) < 2**53:  # so exact as a double
        return result(float(known))
    if target is bool1:
        compare = builder.fcmp_unordered if source in FLOATS else builder.icmp_signed
        return compare("!=", value, value.type(0))
    if source is bool1:
        return (builder.uitofp if target in FLOATS else builder.zext)(value, result)
    widens = target.bitwidth > source.bitwidth
    if source in INTEGERS:
        if target in FLOATS:
            return builder.sitofp(value, result)
        return (builder.sext if widens else builder.trunc)(value, result)
    if target in FLOATS:
        return (builder.fpext if widens else builder.fptrunc)(value, result)
    limit = math.ldexp(1, target.bitwidth - 1)
    fits = builder.fcmp_ordered("<", builder.intrinsic("fabs", value), value.type(limit))
    return builder.select(fits, builder.fptosi(value, result), result(-int(limit)))


class PerReal(NamedTuple):
    """A global of the library that differs between a generic function's two specialisations."""

    f32: Any
    f64: Any


def specialise(value: Any, real: Element | None) -> Any:
    return getattr(value, real.name) if real and isinstance(value, PerReal) else value


class NoAlias(NamedTuple):
    """The annotation `Unique[t]`."""

    pointer: Pointer


class _Subscript:
    def __init__(self, make: Callable[[Element], Any]) -> None:
        self._make = make

    def __getitem__(self, element: Element | PerReal) -> Any:
        if isinstance(element, PerReal):
            return PerReal(*map(self._make, element))
        if not isinstance(element, Element):
            raise TypeError(f"{element!r} is not an element type")
        return self._make(element)


# These are `Any` so that a type checker accepts the library's annotations.
Ptr: Any = _Subscript(lambda element: element.pointer)
Unique: Any = _Subscript(lambda element: NoAlias(element.pointer))
f32: Any = Element("f32", float32, ir.FloatType())
f64: Any = Element("f64", float64, ir.DoubleType())
boolean: Any = Element("boolean", bool1, I8)
i8: Any = Element("i8", int64, I8)
i16: Any = Element("i16", int64, I16)
i32: Any = Element("i32", int64, I32)
i64: Any = Element("i64", int64, I64)
u8: Any = Element("u8", int64, I8, signed=False)
u16: Any = Element("u16", int64, I16, signed=False)
u32: Any = Element("u32", int64, I32, signed=False)
u64: Any = Element("u64", int64, I64)
bits32: Any = Element("bits32", int32, I32)
Real: Any = PerReal(f32, f64)
Bits: Any = PerReal(bits32, i64)
