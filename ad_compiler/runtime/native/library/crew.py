"""A crew: the threads that share the iterations of one loop, each with a context of its own.

The members' contexts follow their leader's in memory. A member allocates from its own pool, and
does not count references to the leader's blocks, which outlive the loop.

The loop fails as it would alone, with the error of its earliest iteration: a member that fails
stops only those who are further on.
"""

from ..compiler.functions import inline, shared
from ..compiler.types import Ptr, boolean, i64
from ..layout import (
    ATTENTION,
    CONTEXT_WORDS,
    CREW_SIZE,
    FAILED_AT,
    ITERATION,
    LEADER,
    LEADING_THREAD,
    PUBLIC_WORDS,
    STATUS,
)
from ..prelude.atomics import atomic_load, atomic_swap, compare_and_swap, peek
from ..prelude.pointers import cast, load_pointer
from .memory import reclaim
from .system import current_thread

NEVER = 2**63 - 1
BY_SIGNAL = -1  # earlier than every iteration


@inline
def crew_member(ctx: Ptr[i64], piece: i64) -> Ptr[i64]:
    return ctx + (piece + 1) * CONTEXT_WORDS


@inline
def leader_of(member: Ptr[i64]) -> Ptr[i64]:
    return cast(load_pointer(member, LEADER), i64)


@shared
def crew_open(ctx: Ptr[i64], size: i64) -> None:
    ctx[CREW_SIZE], ctx[FAILED_AT], ctx[LEADING_THREAD] = size, NEVER, current_thread()
    if peek(ctx + ATTENTION) != 0:
        _alert(ctx)


@inline
def crew_may_begin(member: Ptr[i64], iteration: i64) -> boolean:
    """Before each run of consecutive iterations."""
    member[ITERATION] = iteration
    return not is_overtaken(member)


@inline
def is_overtaken(member: Ptr[i64]) -> boolean:
    return atomic_load(leader_of(member) + FAILED_AT) < member[ITERATION]


@shared
def crew_fail(member: Ptr[i64], status: i64) -> None:
    member[STATUS] = status
    stop_after(leader_of(member), member[ITERATION])


@shared
def stop_after(ctx: Ptr[i64], iteration: i64) -> None:
    earliest = atomic_load(ctx + FAILED_AT)
    while iteration < earliest and not compare_and_swap(ctx + FAILED_AT, earliest, iteration):
        earliest = atomic_load(ctx + FAILED_AT)
    _alert(ctx)


@inline
def _alert(ctx: Ptr[i64]) -> None:
    for piece in range(ctx[CREW_SIZE]):
        atomic_swap(crew_member(ctx, piece) + ATTENTION, 1)


@shared
def crew_close(ctx: Ptr[i64]) -> i64:
    """The status of the loop. The details of a failure move to the leader's words."""
    size, status = ctx[CREW_SIZE], -1
    ctx[CREW_SIZE] = 0
    if ctx[FAILED_AT] == NEVER:
        return 0
    for piece in range(size):
        member = crew_member(ctx, piece)
        if member[STATUS] != 0 and member[ITERATION] == ctx[FAILED_AT]:
            status = member[STATUS]
            for word in range(PUBLIC_WORDS):
                ctx[word] = member[word]
        member[STATUS] = 0
        reclaim(member)
    return status
