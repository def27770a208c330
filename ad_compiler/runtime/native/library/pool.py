"""The thread pool: one a process, shared by kernels and matrix products.

Each worker watches its own seat. The caller offers every seat a share of the pieces, runs share 0,
and then takes back each offer that is still open. So a worker that is asleep, descheduled or was
never started delays nothing, and while all are awake a piece stays on the core that has its data.
Seat 0 stands for the caller, and its state is the lock on the pool.
"""

from ..compiler.functions import inline, local, shared
from ..compiler.types import Ptr, bits32, boolean, i64, u8
from ..layout import SEAT_WORDS, THREAD_COUNT, THREAD_POOL
from ..prelude.atomics import (
    atomic_load,
    atomic_swap,
    call_task,
    compare_and_swap,
    function_address,
    relax,
)
from ..prelude.pointers import cast, is_null, load_pointer, stack, store_pointer
from ..prelude.scalars import minimum, quotient, remainder
from .system import acquire_lock, allocate_lock, release_lock, sched_yield, start_thread

# The words of a seat. The job shares a cache line with the state that announces it.
STATE = 0
TASK = 1
ARGUMENTS = 2
COUNT = 3
PIECES = 4
SHARE = 5
SHARES = 6
ASLEEP = 7
ALARM = 8  # a lock that the sleeping worker waits to acquire; null until the worker is started

IDLE, OFFERED, TAKEN = 0, 1, 2

# A waiting thread offers its processor to others after each round of polls. A worker goes to sleep
# after a few hundred microseconds: longer than the Python between two steps of a training loop.
POLLS_A_ROUND = 128
ROUNDS_AWAKE = 100


@shared
def run(ctx: Ptr[i64], task: Ptr[u8], arguments: Ptr[u8], count: i64, pieces: i64) -> None:
    seats = cast(load_pointer(ctx, THREAD_POOL), i64)
    shares = minimum(pieces, ctx[THREAD_COUNT])
    if shares <= 1 or not compare_and_swap(seats + STATE, IDLE, TAKEN):
        job = stack(SEAT_WORDS, i64)
        _describe(job, task, arguments, count, pieces, 0, 1)
        _run_share(job)
        return
    for share in range(shares):
        seat = seats + share * SEAT_WORDS
        _describe(seat, task, arguments, count, pieces, share, shares)
        if share != 0:
            _offer(seat)
    _run_share(seats)
    for share in range(1, shares):
        seat = seats + share * SEAT_WORDS
        if atomic_load(seat + STATE) == OFFERED and compare_and_swap(seat + STATE, OFFERED, IDLE):
            _run_share(seat)
    for share in range(1, shares):
        while not _poll(seats + share * SEAT_WORDS, IDLE):
            pass
    atomic_swap(seats + STATE, IDLE)


@inline
def _describe(
    job: Ptr[i64],
    task: Ptr[u8],
    arguments: Ptr[u8],
    count: i64,
    pieces: i64,
    share: i64,
    shares: i64,
) -> None:
    store_pointer(job, TASK, task)
    store_pointer(job, ARGUMENTS, arguments)
    job[COUNT] = count
    job[PIECES] = pieces
    job[SHARE] = share
    job[SHARES] = shares


@local
def _run_share(job: Ptr[i64]) -> None:
    piece = job[SHARE]
    while piece < job[PIECES]:
        size, longer = quotient(job[COUNT], job[PIECES]), remainder(job[COUNT], job[PIECES])
        begin = piece * size + minimum(piece, longer)
        end = begin + size + i64(piece < longer)
        call_task(load_pointer(job, TASK), piece, begin, end, load_pointer(job, ARGUMENTS))
        piece += job[SHARES]


@inline
def _offer(seat: Ptr[i64]) -> None:
    atomic_swap(seat + STATE, OFFERED)
    if is_null(load_pointer(seat, ALARM)):
        alarm = allocate_lock()
        if not is_null(alarm):
            acquire_lock(alarm, bits32(1))
            store_pointer(seat, ALARM, alarm)
            start_thread(function_address(_work), seat)
    elif atomic_load(seat + ASLEEP) != 0 and atomic_swap(seat + ASLEEP, 0) != 0:
        release_lock(load_pointer(seat, ALARM))


@local
def _poll(seat: Ptr[i64], state: i64) -> boolean:
    """Wait one round for a seat to be in `state`."""
    polls = 0
    while atomic_load(seat + STATE) != state:
        polls += 1
        if polls == POLLS_A_ROUND:
            sched_yield()
            return False
        relax()
    return True


@local
def _work(seat: Ptr[i64]) -> None:
    rounds = 0
    while True:
        rounds += 1
        if _poll(seat, OFFERED):
            rounds = 0
            if compare_and_swap(seat + STATE, OFFERED, TAKEN):
                _run_share(seat)
                atomic_swap(seat + STATE, IDLE)
        elif rounds == ROUNDS_AWAKE:
            rounds = 0
            atomic_swap(seat + ASLEEP, 1)
            # Whoever clears ASLEEP decides: if a caller did, it releases the alarm exactly once.
            if atomic_load(seat + STATE) != OFFERED or atomic_swap(seat + ASLEEP, 0) == 0:
                acquire_lock(load_pointer(seat, ALARM), bits32(1))
