"""Append-only sequences of fixed-size records: tapes and lists.

A sequence is a small block that owns a block of records, which is replaced when it fills up.
"""

from ..compiler.functions import allocator, inline, shared
from ..compiler.types import Ptr, i64, u8
from ..prelude.pointers import cast, is_null, load_pointer, null, store_pointer
from ..prelude.scalars import assume, likely, maximum, minimum, quotient, select
from .memory import CAPACITY, LARGEST_REQUEST, OWNED, OWNED_END, OWNED_STRIDE, alloc, release, words
from .system import memcpy

# The words of a sequence.
RECORDS = 0
LENGTH = 1
ROOM = 2  # how many records fit
EXPECTED = 3
SEQUENCE_BYTES = 32

FEWEST_RECORDS = 8
QUADRUPLED_BYTES = 4 << 20  # a longer sequence only doubles
# A hint may be the bound of a loop that soon breaks, so it reserves no more than this.
LARGEST_HINT_BYTES = 256 << 20


@allocator
def seq_new(ctx: Ptr[i64], expected_records: i64) -> Ptr[u8]:
    sequence = alloc(ctx, SEQUENCE_BYTES)
    if not is_null(sequence):
        store_pointer(sequence, RECORDS, null())
        words(sequence)[LENGTH] = 0
        words(sequence)[ROOM] = 0
        words(sequence)[EXPECTED] = expected_records
        _own(sequence, 1, SEQUENCE_BYTES, SEQUENCE_BYTES)
    return sequence


@inline
def seq_frame(memory: Ptr[i64]) -> Ptr[u8]:
    """A sequence outside the pool, with room after itself for one record that owns nothing."""
    sequence = cast(memory, u8)
    store_pointer(sequence, RECORDS, sequence + SEQUENCE_BYTES)
    memory[LENGTH], memory[ROOM] = 0, 1
    return sequence


@inline
def seq_length(sequence: Ptr[u8]) -> i64:
    return words(sequence)[LENGTH]


@inline
def seq_record(sequence: Ptr[u8], index: i64, record_bytes: i64) -> Ptr[u8]:
    return load_pointer(sequence, RECORDS) + index * record_bytes


@inline
def seq_append(ctx: Ptr[i64], sequence: Ptr[u8], record_bytes: i64, owned: i64) -> Ptr[u8]:
    length = seq_length(sequence)
    if (
        not likely(length < words(sequence)[ROOM])
        and grow(ctx, sequence, record_bytes, owned, 1) < 0
    ):
        return null()
    words(sequence)[LENGTH] = length + 1
    records = load_pointer(sequence, RECORDS)
    assume(not is_null(records))  # folds the caller's test for null into the one above
    if owned != 0:
        words(records)[OWNED_END] = (length + 1) * record_bytes
    return records + length * record_bytes


@shared
def seq_extend(ctx: Ptr[i64], sequence: Ptr[u8], record_bytes: i64, count: i64) -> Ptr[u8]:
    """The first of `count` new records that own nothing, or null."""
    length, count = seq_length(sequence), maximum(count, 0)
    if count > quotient(LARGEST_REQUEST, record_bytes):
        return null()
    is_full = length + maximum(count, 1) > words(sequence)[ROOM]
    if is_full and grow(ctx, sequence, record_bytes, 0, maximum(count, 1)) < 0:
        return null()
    words(sequence)[LENGTH] = length + count
    return seq_record(sequence, length, record_bytes)


@shared
def grow(ctx: Ptr[i64], sequence: Ptr[u8], record_bytes: i64, owned: i64, more: i64) -> i64:
    """Move the records to a block with room for `more`. Returns -1 if there is no memory."""
    length, stride = seq_length(sequence), maximum(record_bytes, 1)
    needed = maximum(select(length * stride < QUADRUPLED_BYTES, 4, 2) * length, length + more)
    hinted = minimum(words(sequence)[EXPECTED], quotient(LARGEST_HINT_BYTES, stride))
    wanted = maximum(needed, hinted) if hinted > length else maximum(needed, FEWEST_RECORDS)
    records = alloc(ctx, wanted * stride)
    if is_null(records):
        records = alloc(ctx, needed * stride)
        if is_null(records):
            return -1
    previous = load_pointer(sequence, RECORDS)
    if not is_null(previous):
        memcpy(records, previous, length * record_bytes)
        words(previous)[OWNED] = 0
        release(ctx, previous)
    _own(records, owned, stride, length * record_bytes)
    store_pointer(sequence, RECORDS, records)
    words(sequence)[ROOM] = quotient(words(records)[CAPACITY], stride)
    return 0


@inline
def _own(block: Ptr[u8], owned: i64, stride: i64, end: i64) -> None:
    words(block)[OWNED] = owned
    words(block)[OWNED_STRIDE] = stride
    words(block)[OWNED_END] = end
