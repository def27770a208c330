"""`parallel(ctx, kernel, count, pieces, *args)`: hand a kernel and its arguments to the pool."""

from typing import Any

from llvmlite import ir

from ..compiler.builder import Builder
from ..compiler.functions import Function, builtin, inline
from ..compiler.types import I64, Overload, Ptr, Static, Type, Value, i64, int64, void
from ..layout import THREAD_COUNT
from ..prelude.atomics import TASK
from ..prelude.scalars import maximum, minimum
from . import pool


@inline
def threads(ctx: Ptr[i64]) -> i64:
    return ctx[THREAD_COUNT]


@inline
def pieces_for(ctx: Ptr[i64], most: i64) -> i64:
    return maximum(minimum(threads(ctx), most), 1)


@builtin
def parallel(ctx: Type, kernel: Type, count: Type, pieces: Type, *args: Type) -> Overload | None:
    if not (isinstance(kernel, Static) and isinstance(kernel.value, Function)):
        return None
    call = kernel.value.resolve(int64, int64, int64, *args)
    if not (call and call.result is void and (ctx, count, pieces) == (Ptr[i64], int64, int64)):
        return None

    def emit(
        builder: Builder, ctx: Value, _: Function, count: Value, pieces: Value, *args: Value
    ) -> None:
        with builder.if_else(builder.icmp_signed("<=", pieces, I64(1))) as (alone, together):
            with alone:
                direct = call.emit(builder, I64(0), I64(0), count, *args)
            with together:
                packed = builder.slot(I64, max(len(args), 1))
                for index, value in enumerate(args):
                    builder.store(value, builder.offset(packed, index))
                task = _task(builder.unit, direct.callee)
                pool.run.emitter()(builder, ctx, task, packed, count, pieces)

    return Overload(void, emit)


def _task(unit: Any, kernel: Any) -> Any:
    """A function that calls `kernel` with arguments unpacked from 8-byte words."""
    symbol = f"{kernel.name}.task"
    if symbol not in unit.module.globals:
        task = ir.Function(unit.module, TASK, symbol)
        task.linkage = "internal"
        builder = Builder(unit, task)
        *bounds, packed = task.args
        arguments = [
            builder.load(builder.offset(packed, index), typ=parameter.type)
            for index, parameter in enumerate(kernel.args[len(bounds) :])
        ]
        builder.call(kernel, [*bounds, *arguments])
        builder.ret_void()
    return unit.module.globals[symbol]
