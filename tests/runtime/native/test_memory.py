"""Blocks and sequences."""

import re
import threading
from pathlib import Path

import numpy as np
import pytest

from ad_compiler.runtime.native import Context, thread_context

ALLOCATE, RETAIN, RELEASE, TAPE, OWNERS, CHAIN, HUGE_RECORD = range(7)


@pytest.fixture(scope="module")
def run(program):
    return program(f"""
        def tape(ctx: Ptr[i64], n: i64, hint: i64) -> i64:
            sequence = seq_new(ctx, hint)
            for i in range(0, n):
                record = cast(seq_append(ctx, sequence, 24, 0), i64)
                record[0] = i
                record[2] = i * i
            total = 0
            for i in range(seq_length(sequence) - 1, -1, -1):
                record = cast(seq_record(sequence, i, 24), i64)
                total += record[2] - record[0]
            release(ctx, sequence)
            return total

        def owners(ctx: Ptr[i64], n: i64, common: Ptr[u8]) -> i64:
            sequence = seq_new(ctx, 0)
            for i in range(0, n):
                record = seq_append(ctx, sequence, 32, 3)
                retain(ctx, common)
                store_pointer(record, 0, alloc(ctx, 100))
                store_pointer(record, 1, null())
                store_pointer(record, 2, common)
                cast(record, i64)[3] = 12345
            return address(sequence)

        def chain(ctx: Ptr[i64], n: i64) -> i64:
            head = null()
            for i in range(0, n):
                link = seq_new(ctx, 1)
                store_pointer(seq_append(ctx, link, 8, 1), 0, head)
                head = link
            return address(head)

        def entry(ctx: Ptr[i64], table: Ptr[i64]) -> i64:
            if table[0] == {ALLOCATE}:
                return address(alloc(ctx, table[1]))
            if table[0] == {RETAIN}:
                retain(ctx, load_pointer(table, 1))
            if table[0] == {RELEASE}:
                release(ctx, load_pointer(table, 1))
            if table[0] == {TAPE}:
                return tape(ctx, table[1], table[2])
            if table[0] == {OWNERS}:
                return owners(ctx, table[1], load_pointer(table, 2))
            if table[0] == {CHAIN}:
                return chain(ctx, table[1])
            if table[0] == {HUGE_RECORD}:
                sequence = seq_new(ctx, 0)
                return i64(is_null(seq_append(ctx, sequence, {2**50}, 0))) - seq_length(sequence)
            return 0
    """)


@pytest.fixture
def context():
    return Context()


@pytest.fixture
def call(run, context):
    return lambda *arguments: run(*arguments, context=context)


def test_blocks_are_aligned_disjoint_and_not_much_larger_than_asked(call, context):
    spans = []
    for size in [0, 1, 63, 64, 65, 511, 512, 513, 4096, 5000, 2**20, 2**20 + 1]:
        before = context.live_bytes
        spans.append((call(ALLOCATE, size), size))
        assert size <= context.live_bytes - before <= 1.25 * size + 64
    starts, sizes = np.array(sorted(spans)).T
    assert (starts % 64 == 0).all()
    assert (starts[:-1] + sizes[:-1] < starts[1:]).all()


@pytest.mark.parametrize("size", [-1, -(2**63), 2**47, 2**63 - 1])
def test_impossible_sizes_give_null(call, context, size):
    assert call(ALLOCATE, size) == 0
    assert context.live_bytes == context.reserved_bytes == 0


def test_a_block_is_reused_after_its_last_release(call, context):
    first, second = call(ALLOCATE, 1000), call(ALLOCATE, 1000)
    for operation, block in [(RETAIN, first), (RELEASE, first), (RETAIN, 0), (RELEASE, 0)]:
        call(operation, block)
    assert context.live_bytes == 2048
    call(RELEASE, first)
    call(RELEASE, second)
    assert (context.live_bytes, context.peak_bytes) == (0, 2048)
    assert [call(ALLOCATE, 990), call(ALLOCATE, 1024)] == [second, first]
    assert context.malloc_calls == 2


def test_large_blocks_start_at_different_page_offsets(call):
    assert len({call(ALLOCATE, 2**18) % 4096 for _ in range(16)}) == 16


def prefers_huge_pages(address):
    maps = Path("/proc/self/smaps")
    text = maps.read_text() if maps.exists() else ""
    regions = re.findall(r"^(\w+)-(\w+) .*?^VmFlags:(.*?)$", text, re.MULTILINE | re.DOTALL)
    return any(int(a, 16) <= address < int(b, 16) and "hg" in flags for a, b, flags in regions)


def test_a_large_block_asks_for_huge_pages_where_numpy_does(call):
    size = 2**26
    array = np.empty(size, np.uint8)
    if not prefers_huge_pages(array.ctypes.data + size // 2):
        pytest.skip("this system has no transparent huge pages")
    assert prefers_huge_pages(call(ALLOCATE, size) + size // 2)


def test_what_is_kept_stays_bounded(call, context):
    for size in np.geomspace(2**16, 2**28, 200):
        call(RELEASE, call(ALLOCATE, int(size)))
        assert context.reserved_bytes <= 3 * context.peak_bytes + 2**25


def test_reset_reclaims_and_trim_frees(call, context):
    call(OWNERS, 50, call(ALLOCATE, 8))
    reserved, calls = context.reserved_bytes, context.malloc_calls
    context.reset()
    assert (context.live_bytes, context.reserved_bytes) == (0, reserved)
    common = call(ALLOCATE, 8)
    call(RELEASE, call(OWNERS, 50, common))
    assert context.malloc_calls == calls
    context.trim()
    assert context.live_bytes == context.reserved_bytes == context.peak_bytes == 64


@pytest.mark.parametrize("hint", [0, -5, 3, 1000, 2**62])
def test_a_tape_keeps_its_records_whatever_the_hint(call, context, hint):
    assert call(TAPE, 0, hint) == 0
    assert call(TAPE, 1000, hint) == sum(i * i - i for i in range(1000))
    calls = context.malloc_calls
    call(TAPE, 1000, hint)
    assert (context.live_bytes, context.malloc_calls) == (0, calls)


def test_a_sequence_releases_what_it_owns(call, context):
    common = call(ALLOCATE, 8)
    sequence = call(OWNERS, 100, common)
    live = context.live_bytes
    call(RETAIN, sequence)
    call(RELEASE, sequence)
    assert context.live_bytes == live
    call(RELEASE, sequence)
    assert context.live_bytes == 64
    call(RELEASE, common)
    assert context.live_bytes == 0


def test_a_long_chain_of_sequences_dies_without_recursion(call, context):
    call(RELEASE, call(CHAIN, 300_000))
    assert context.live_bytes == 0


def test_append_gives_null_when_out_of_memory(call):
    assert call(HUGE_RECORD) == 1


def test_each_thread_has_its_own_context():
    others = []
    thread = threading.Thread(target=lambda: others.append(thread_context()))
    thread.start()
    thread.join()
    assert thread_context() is thread_context() is not others[0]
    assert thread_context().words.shape == (64,)
