"""What Python does on behalf of native code: communication, results, and host routines."""

from ..compiler.functions import shared
from ..compiler.types import Ptr, Real, i64
from ..layout import ALL_REDUCE, FETCH, HOST_TABLES
from ..prelude.pointers import address
from .interpreter import call_python
from .overloads import numeric


@numeric
def all_reduce(
    ctx: Ptr[i64], x: Ptr[Real], total: Ptr[Real], count: i64, dtype: i64, operation: i64
) -> i64:
    for i in range(count):
        total[i] = x[i]
    ctx[0] = address(total)
    ctx[1] = count
    ctx[2] = dtype
    ctx[3] = operation
    return call_python(ctx, ALL_REDUCE)


@numeric
def fetch(ctx: Ptr[i64], like: Ptr[Real], result: Ptr[Real], position: i64) -> i64:
    ctx[0] = address(result)
    ctx[1] = position
    return call_python(ctx, FETCH)


@shared
def on_host(ctx: Ptr[i64], table: Ptr[i64]) -> i64:
    if call_python(ctx, address(table) + HOST_TABLES) != 0:
        return -1
    return table[0]
