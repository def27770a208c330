"""Returning a status from the middle of a statement. numba is slow to compile many `if`s."""

from ..compiler.builder import Builder
from ..compiler.functions import builtin
from ..compiler.types import I64, Overload, Pointer, Type, Value, bool1, int64, void
from .pointers import NULL


def _return_if(builder: Builder, condition: Value, status: Value) -> None:
    leaving, going = builder.append_basic_block("exit"), builder.append_basic_block("rest")
    builder.cbranch(condition, leaving, going)
    builder.position_at_end(leaving)
    builder.ret(status)
    builder.position_at_end(going)


@builtin
def return_if(condition: Type, status: Type) -> Overload | None:
    return Overload(void, _return_if) if (condition, status) == (bool1, int64) else None


@builtin
def or_return(pointer: Type, status: Type) -> Overload | None:
    """The pointer, unless it is null."""

    def emit(builder: Builder, pointer: Value, status: Value) -> Value:
        _return_if(builder, builder.icmp_unsigned("==", pointer, NULL), status)
        return pointer

    return Overload(pointer, emit) if isinstance(pointer, Pointer) and status is int64 else None


@builtin
def pass_on(status: Type, offset: Type) -> Overload | None:
    """Returns a status that is not zero, after adding `offset` to a positive one."""

    def emit(builder: Builder, status: Value, offset: Value) -> None:
        is_positive = builder.icmp_signed(">", status, I64(0))
        shifted = builder.select(is_positive, builder.add(status, offset), status)
        _return_if(builder, builder.icmp_signed("!=", status, I64(0)), shifted)

    return Overload(void, emit) if (status, offset) == (int64, int64) else None
