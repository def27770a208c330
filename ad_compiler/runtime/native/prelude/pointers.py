"""Making, reinterpreting and storing pointers."""

from llvmlite import ir

from ..compiler.builder import Builder, literal
from ..compiler.functions import builtin
from ..compiler.types import (
    I64,
    POINTER,
    Element,
    Overload,
    Pointer,
    Static,
    Type,
    Value,
    bool1,
    int64,
    u8,
    void,
)
from ..layout import ARRAY_DATA, ARRAY_STRIDES

NULL = ir.Constant(POINTER, None)


def _pointer_to(element: Type) -> Pointer | None:
    """The type `Ptr[t]`, given the type of the argument `t`."""
    named = isinstance(element, Static) and isinstance(element.value, Element)
    return element.value.pointer if named else None


def _load_pointer(builder: Builder, pointer: Value, slot: Value | int) -> Value:
    return builder.load(builder.offset(pointer, slot), typ=POINTER)


@builtin
def cast(pointer: Type, element: Type) -> Overload | None:
    result = _pointer_to(element)
    return Overload(result, lambda b, p, t: p) if result and isinstance(pointer, Pointer) else None


@builtin
def null() -> Overload:
    return Overload(u8.pointer, lambda b: NULL)


@builtin
def is_null(pointer: Type) -> Overload | None:
    if not isinstance(pointer, Pointer):
        return None
    return Overload(bool1, lambda b, p: b.icmp_unsigned("==", p, NULL))


@builtin
def address(pointer: Type) -> Overload | None:
    return (
        Overload(int64, lambda b, p: b.ptrtoint(p, I64)) if isinstance(pointer, Pointer) else None
    )


@builtin
def load_pointer(pointer: Type, slot: Type) -> Overload | None:
    if not (isinstance(pointer, Pointer) and slot is int64):
        return None
    return Overload(u8.pointer, _load_pointer)


@builtin
def store_pointer(pointer: Type, slot: Type, value: Type) -> Overload | None:
    if not (isinstance(pointer, Pointer) and slot is int64 and isinstance(value, Pointer)):
        return None
    return Overload(void, lambda b, p, i, q: b.store(q, b.offset(p, i)))


@builtin
def array_data(table: Type, slot: Type, element: Type) -> Overload | None:
    result = _pointer_to(element)
    if not (result and isinstance(table, Pointer) and slot is int64):
        return None
    return Overload(result, lambda b, p, i, t: _load_pointer(b, _load_pointer(b, p, i), ARRAY_DATA))


@builtin
def array_stride(table: Type, slot: Type, axis: Type) -> Overload | None:
    """In bytes."""

    def emit(builder: Builder, words: Value, position: Value, number: Value) -> Value:
        strides = _load_pointer(builder, _load_pointer(builder, words, position), ARRAY_STRIDES)
        return builder.load(builder.offset(strides, number), typ=I64)

    return Overload(int64, emit) if isinstance(table, Pointer) and slot is axis is int64 else None


@builtin
def c_string(text: Type) -> Overload | None:
    def emit(builder: Builder, value: str) -> Value:
        data = bytearray(value.encode() + b"\0")
        characters = ir.ArrayType(u8.storage, len(data))(data)
        constant = ir.GlobalVariable(
            builder.module, characters.type, builder.module.get_unique_name("text")
        )
        constant.linkage, constant.global_constant, constant.initializer = (
            "private",
            True,
            characters,
        )
        constant.type = POINTER
        return constant

    is_text = isinstance(text, Static) and isinstance(text.value, str)
    return Overload(u8.pointer, emit) if is_text else None


@builtin
def stack(count: Type, element: Type) -> Overload | None:
    def emit(builder: Builder, length: Value, of: Element) -> Value:
        slot = builder.slot(of.storage, max(literal(length), 1))
        slot.align = 16  # enough for any cast, and free: the stack is aligned so already
        return slot

    result = _pointer_to(element)
    return Overload(result, emit) if result and count is int64 else None
