"""A context's pool of reference-counted blocks.

Capacities come in four size classes for each doubling, so under a fifth of a large block is waste.
A released block goes on the front of its class's free list, where the next request finds it warm.
"""

from typing import Any

from ..compiler.functions import allocator, builtin, inline, local, shared
from ..compiler.types import Overload, Ptr, Type, Value, boolean, i64, u8, void
from ..layout import (
    ALL_BLOCKS,
    CONTEXT_WORDS,
    FREE_LISTS,
    LIVE_BYTES,
    MALLOC_CALLS,
    PEAK_BYTES,
    POISONS,
    QUIET_CALLS,
    RECENT_PEAK,
    RESERVED_BYTES,
    SIZE_CLASSES,
    THREAD_COUNT,
)
from ..prelude.pointers import address, cast, is_null, load_pointer, null, store_pointer
from ..prelude.scalars import leading_zeros, maximum, minimum, select
from .pages import discard_pages, prefer_huge_pages
from .system import free, malloc

# The words before a block.
COUNT = -1
SIZE_CLASS = -2
CAPACITY = -3
NEXT_FREE = -4
NEXT_BLOCK = -5
ALLOCATION = -6  # what malloc returned
OWNED = -7  # the block pointers that die with this block: so many words...
OWNED_STRIDE = -8  # ...at the start of each record of so many bytes...
OWNED_END = -9  # ...up to this byte
CONTEXT = -10  # only this one counts references to the block
HEADER_BYTES = 80

LINE = 64
PAGE = 4096
LARGEST_REQUEST = 1 << 46
# Blocks of this size start at varied offsets within a page. Otherwise a loop over several would
# use the same cache sets for all, and its loads would wait on unrelated stores (4K aliasing).
STAGGERED = 4 * PAGE
STAGGER = 9 * LINE
# A request of this size may take a block of one of the next few classes.
SMALLEST_LENT, LARGER_CLASSES = 1 << 16, 6
# Idle blocks are dropped when the pool would outgrow this many times its peak use, plus the slack.
GROWTH_LIMIT = 3
GROWTH_SLACK = 32 << 20
# They are dropped too after so many calls in a row that the same limit would have been enough for.
MOST_QUIET_CALLS = 256
# Fewer blocks than this stay in the cache in any order.
FEWEST_REORDERED = 4096


@inline
def words(block: Ptr[u8]) -> Ptr[i64]:
    return cast(block, i64)


@allocator
def alloc(ctx: Ptr[i64], nbytes: i64) -> Ptr[u8]:
    if (nbytes < 0) | (nbytes > LARGEST_REQUEST):
        return null()
    last_line = maximum(nbytes - 1, 0) >> 6
    shift = 61 - leading_zeros(last_line | 4)  # keeps the three leading bits
    size_class = 4 * shift + (last_line >> shift)
    capacity = LINE * ((last_line >> shift) + 1) << shift
    block = load_pointer(ctx, FREE_LISTS + size_class)
    if is_null(block):
        block = _other_block(ctx, size_class, capacity)
        if is_null(block):
            return block
        capacity = words(block)[CAPACITY]
    else:
        store_pointer(ctx, FREE_LISTS + size_class, load_pointer(block, NEXT_FREE))
    words(block)[COUNT] = 1
    words(block)[OWNED] = 0
    ctx[LIVE_BYTES] += capacity
    ctx[RECENT_PEAK] = maximum(ctx[RECENT_PEAK], ctx[LIVE_BYTES])
    return block


@inline
def _is_counted_by(ctx: Ptr[i64], block: Ptr[u8]) -> boolean:
    return not is_null(block) and words(block)[CONTEXT] == address(ctx)


@shared
def retain(ctx: Ptr[i64], block: Ptr[u8]) -> None:
    if _is_counted_by(ctx, block):
        words(block)[COUNT] += 1


@shared
def release(ctx: Ptr[i64], block: Ptr[u8]) -> None:
    if _is_counted_by(ctx, block):
        words(block)[COUNT] -= 1
        if words(block)[COUNT] == 0:
            if words(block)[OWNED] == 0:
                _retire(ctx, block)
            else:
                _recycle_owner(ctx, block)


@builtin
def release_all(ctx: Type, *blocks: Type) -> Overload | None:
    def emit(builder: Any, ctx: Value, *blocks: Value) -> None:
        for block in blocks:
            release.emitter()(builder, ctx, block)

    return Overload(void, emit) if all(release.resolve(ctx, block) for block in blocks) else None


@shared
def reclaim(ctx: Ptr[i64]) -> None:
    """Put every live block on its free list."""
    block = load_pointer(ctx, ALL_BLOCKS)
    while not is_null(block):
        if words(block)[COUNT] != 0:
            words(block)[COUNT] = 0
            _recycle(ctx, block)
        block = load_pointer(block, NEXT_BLOCK)


@shared
def trim(ctx: Ptr[i64]) -> None:
    """Free every idle block."""
    link = cast(ctx + ALL_BLOCKS, u8)
    block = load_pointer(link, 0)
    while not is_null(block):
        if words(block)[COUNT] == 0:
            store_pointer(link, 0, load_pointer(block, NEXT_BLOCK))
            ctx[RESERVED_BYTES] -= words(block)[CAPACITY]
            discard_pages(block, words(block)[CAPACITY])
            free(load_pointer(block, ALLOCATION))
        else:
            link = block + 8 * NEXT_BLOCK
        block = load_pointer(link, 0)
    for size_class in range(SIZE_CLASSES):
        ctx[FREE_LISTS + size_class] = 0


@shared
def note_call(ctx: Ptr[i64]) -> None:
    """As a call begins: give back what this context and its crew have long not needed."""
    for row in range(1 + ctx[THREAD_COUNT]):
        own = ctx + row * CONTEXT_WORDS
        if own[RESERVED_BYTES] > GROWTH_SLACK:
            is_quiet = own[RESERVED_BYTES] > GROWTH_LIMIT * own[RECENT_PEAK] + GROWTH_SLACK
            own[QUIET_CALLS] = select(is_quiet, own[QUIET_CALLS] + 1, 0)
            own[PEAK_BYTES] = maximum(own[PEAK_BYTES], own[RECENT_PEAK])
            own[RECENT_PEAK] = own[LIVE_BYTES]
            if own[QUIET_CALLS] > MOST_QUIET_CALLS:
                trim(own)
                own[QUIET_CALLS], own[PEAK_BYTES] = 0, own[LIVE_BYTES]


@inline
def poison_released(ctx: Ptr[i64], is_on: boolean) -> None:
    """While it is on, a use after release reads NaN."""
    ctx[POISONS] = i64(is_on)


@inline
def _retire(ctx: Ptr[i64], block: Ptr[u8]) -> None:
    for word in range((words(block)[CAPACITY] >> 3) * ctx[POISONS]):
        words(block)[word] = -1
    _recycle(ctx, block)


@inline
def _list_as_idle(ctx: Ptr[i64], block: Ptr[u8]) -> None:
    free_list = FREE_LISTS + words(block)[SIZE_CLASS]
    store_pointer(block, NEXT_FREE, load_pointer(ctx, free_list))
    store_pointer(ctx, free_list, block)


@inline
def _recycle(ctx: Ptr[i64], block: Ptr[u8]) -> None:
    _list_as_idle(ctx, block)
    ctx[LIVE_BYTES] -= words(block)[CAPACITY]


@local
def _recycle_owner(ctx: Ptr[i64], dead: Ptr[u8]) -> None:
    """Recycle a block and release all it owns. A work list, as chains can outgrow the stack."""
    store_pointer(dead, NEXT_FREE, null())
    count = 0
    while not is_null(dead):
        owner, count = dead, count + 1
        dead = load_pointer(owner, NEXT_FREE)
        record = 0
        while words(owner)[OWNED] != 0 and record < words(owner)[OWNED_END]:
            for slot in range(words(owner)[OWNED]):
                child = load_pointer(owner + record, slot)
                if _is_counted_by(ctx, child):
                    words(child)[COUNT] -= 1
                    if words(child)[COUNT] == 0:
                        store_pointer(child, NEXT_FREE, dead)
                        dead = child
            record += words(owner)[OWNED_STRIDE]
        _retire(ctx, owner)
    if count >= FEWEST_REORDERED and 4 * count >= ctx[MALLOC_CALLS]:
        _reorder(ctx)


@local
def _reorder(ctx: Ptr[i64]) -> None:
    """List the idle blocks by age, which is nearly by address.

    A long tape would otherwise shuffle them with each call, until every block is a cache miss.
    """
    for size_class in range(SIZE_CLASSES):
        ctx[FREE_LISTS + size_class] = 0
    block = load_pointer(ctx, ALL_BLOCKS)
    while not is_null(block):
        if words(block)[COUNT] == 0:
            _list_as_idle(ctx, block)
        block = load_pointer(block, NEXT_BLOCK)


@local
def _other_block(ctx: Ptr[i64], size_class: i64, capacity: i64) -> Ptr[u8]:
    """An idle one that is somewhat larger, as for a shorter batch, or else a new one."""
    reach = select(capacity >= SMALLEST_LENT, LARGER_CLASSES, 0)
    for larger in range(size_class + 1, minimum(size_class + 1 + reach, SIZE_CLASSES)):
        block = load_pointer(ctx, FREE_LISTS + larger)
        if not is_null(block):
            store_pointer(ctx, FREE_LISTS + larger, load_pointer(block, NEXT_FREE))
            return block
    return _new_block(ctx, size_class, capacity)


@local
def _new_block(ctx: Ptr[i64], size_class: i64, capacity: i64) -> Ptr[u8]:
    peak = maximum(maximum(ctx[PEAK_BYTES], ctx[RECENT_PEAK]), ctx[LIVE_BYTES] + capacity)
    if ctx[RESERVED_BYTES] + capacity > GROWTH_LIMIT * peak + GROWTH_SLACK:
        trim(ctx)
    period = select(capacity >= STAGGERED, PAGE, LINE)
    allocation = malloc(HEADER_BYTES + period + capacity)
    if is_null(allocation):
        trim(ctx)
        allocation = malloc(HEADER_BYTES + period + capacity)
        if is_null(allocation):
            return allocation
    earliest = allocation + HEADER_BYTES
    block = earliest + ((STAGGER * ctx[MALLOC_CALLS] - address(earliest)) & (period - 1))
    prefer_huge_pages(block, capacity)
    words(block)[CONTEXT] = address(ctx)
    words(block)[SIZE_CLASS] = size_class
    words(block)[CAPACITY] = capacity
    store_pointer(block, ALLOCATION, allocation)
    store_pointer(block, NEXT_BLOCK, load_pointer(ctx, ALL_BLOCKS))
    store_pointer(ctx, ALL_BLOCKS, block)
    ctx[RESERVED_BYTES] += capacity
    ctx[MALLOC_CALLS] += 1
    return block
