"""The thread pool: one a process, shared by kernels and matrix products.

Each worker watches its own seat. The caller offers every seat a share of the pieces, runs share 0,
and then takes back each offer that is still open. So a worker that is asleep, descheduled or was
never started delays nothing, and while all are awake a piece stays on the core that has its data.
Seat 0 stands for the caller, and its state is the lock on the pool.

On a busy machine a worker can lose its processor in mid-piece, and the caller then waits for
milliseconds. When such stalls cost more than the workers have lately saved, the pool rests.
"""

from ..compiler.functions import inline, local, shared
from ..compiler.types import Ptr, bits32, boolean, i64, u8
from ..layout import CREW_SIZE, SEAT_WORDS, THREAD_COUNT, THREAD_POOL
from ..prelude.atomics import (
    atomic_load,
    atomic_swap,
    call_task,
    compare_and_swap,
    function_address,
    peek,
    relax,
)
from ..prelude.pointers import cast, is_null, load_pointer, stack, store_pointer
from ..prelude.scalars import maximum, minimum, quotient, remainder
from .interpreter import watch_over_crew
from .scheduling import avoid_processor, current_processor, nanoseconds, yield_processor
from .system import acquire_lock, allocate_lock, release_lock, start_thread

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
CALLER = 9  # the processor that the last offer came from
SAVED = 10  # in seat 0, as is the next: nanoseconds
RESTS_UNTIL = 11

IDLE, OFFERED, TAKEN = 0, 1, 2

POLLS_A_ROUND = 128
MICROSECOND, MILLISECOND = 10**3, 10**6
AWAKE = MILLISECOND  # longer than the Python between two steps of a training loop
# A caller that gives up its processor may not get it back for milliseconds.
PATIENCE = 200 * MICROSECOND
UNEVENNESS = 4  # a wait within this many times the caller's own share is no stall
MOST_SAVED = 10 * MILLISECOND
REST_A_STALL = 20
LONGEST_REST = 200 * MILLISECOND


@shared
def run(ctx: Ptr[i64], task: Ptr[u8], arguments: Ptr[u8], count: i64, pieces: i64) -> None:
    seats = cast(load_pointer(ctx, THREAD_POOL), i64)
    shares, start = minimum(pieces, ctx[THREAD_COUNT]), nanoseconds()
    rests = start < atomic_load(seats + RESTS_UNTIL)
    if shares <= 1 or rests or not compare_and_swap(seats + STATE, IDLE, TAKEN):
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
    helpers = shares - 1
    for share in range(1, shares):
        seat = seats + share * SEAT_WORDS
        if atomic_load(seat + STATE) == OFFERED and compare_and_swap(seat + STATE, OFFERED, IDLE):
            _run_share(seat)
            helpers -= 1
    done = now = nanoseconds()
    for share in range(1, shares):
        while not _poll(seats + share * SEAT_WORDS, IDLE):
            if now - done > PATIENCE:
                if ctx[CREW_SIZE] != 0:
                    watch_over_crew(ctx)
                yield_processor()
            now = nanoseconds()
    _keep_account(seats, quotient(done - start, shares - helpers), helpers, now - done, now)
    atomic_swap(seats + STATE, IDLE)


@inline
def _keep_account(seats: Ptr[i64], share: i64, helpers: i64, waited: i64, now: i64) -> None:
    saved = minimum(seats[SAVED] + helpers * share, MOST_SAVED)
    if waited > UNEVENNESS * share + PATIENCE:
        saved -= waited
    if saved < 0:
        atomic_swap(seats + RESTS_UNTIL, now + minimum(REST_A_STALL * -saved, LONGEST_REST))
    seats[SAVED] = maximum(saved, 0)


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
    if seat[CALLER] != current_processor():
        atomic_swap(seat + CALLER, current_processor())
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
            return False
        relax()
    return True


@local
def _work(seat: Ptr[i64]) -> None:
    idle_since = 0
    while True:
        avoid_processor(peek(seat + CALLER))
        if _poll(seat, OFFERED):
            idle_since = 0
            if compare_and_swap(seat + STATE, OFFERED, TAKEN):
                _run_share(seat)
                atomic_swap(seat + STATE, IDLE)
        elif idle_since == 0:
            idle_since = nanoseconds()
        elif nanoseconds() - idle_since < AWAKE:
            yield_processor()
        else:
            idle_since = 0
            atomic_swap(seat + ASLEEP, 1)
            # Whoever clears ASLEEP decides: if a caller did, it releases the alarm exactly once.
            if atomic_load(seat + STATE) != OFFERED or atomic_swap(seat + ASLEEP, 0) == 0:
                acquire_lock(load_pointer(seat, ALARM), bits32(1))
