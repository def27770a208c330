"""Atomics, and calls through function pointers: what the thread pool is made of."""

from llvmlite import ir

from ..compiler.builder import Builder
from ..compiler.functions import Builtin, Function, builtin
from ..compiler.types import (
    I32,
    I64,
    POINTER,
    Overload,
    Static,
    Type,
    Value,
    bool1,
    i64,
    int64,
    u8,
    void,
)
from ..host import processor

# task(piece, begin, end, arguments)
TASK = ir.FunctionType(ir.VoidType(), [I64, I64, I64, POINTER])
_ENTRY = ir.FunctionType(I64, [POINTER, POINTER])


def _fixed(name: str, result: Type, parameters: tuple[Type, ...], emit: Value) -> Builtin:
    return Builtin(name, lambda *given: Overload(result, emit) if given == parameters else None)


def _compare_and_swap(builder: Builder, word: Value, expected: Value, new: Value) -> Value:
    return builder.extract_value(builder.cmpxchg(word, expected, new, "seq_cst"), 1)


def _relax(builder: Builder) -> None:
    if processor().is_x86:
        builder.intrinsic("x86.sse2.pause", result=ir.VoidType(), overloads=[])
    elif processor().is_arm:  # `yield` takes no time on most cores, so polling rounds would too
        builder.intrinsic("aarch64.isb", I32(15), result=ir.VoidType(), overloads=[])


def _caller(signature: ir.FunctionType) -> Value:
    def emit(builder: Builder, function: Value, *arguments: Value) -> Value:
        # llvmlite reads a callee's signature from a typed pointer.
        typed = builder.inttoptr(builder.ptrtoint(function, I64), signature.as_pointer())
        return builder.call(typed, arguments)

    return emit


@builtin
def function_address(function: Type) -> Overload | None:
    if not (isinstance(function, Static) and isinstance(function.value, Function)):
        return None
    return Overload(u8.pointer, lambda b, source: b.unit.require(source, None))


_WORD, _BYTES = i64.pointer, u8.pointer
atomic_load = _fixed(
    "atomic_load", int64, (_WORD,), lambda b, p: b.load_atomic(p, "seq_cst", 8, typ=I64)
)
# Loads afresh each time, but orders nothing else.
peek = _fixed("peek", int64, (_WORD,), lambda b, p: b.load_atomic(p, "monotonic", 8, typ=I64))
atomic_swap = _fixed(
    "atomic_swap", int64, (_WORD, int64), lambda b, p, x: b.atomic_rmw("xchg", p, x, "seq_cst")
)
compare_and_swap = _fixed("compare_and_swap", bool1, (_WORD, int64, int64), _compare_and_swap)
relax = _fixed("relax", void, (), _relax)
call_task = _fixed("call_task", void, (_BYTES, int64, int64, int64, _BYTES), _caller(TASK))
call_entry = _fixed("call_entry", int64, (_BYTES,) * 3, _caller(_ENTRY))
