"""Stable sorting and binary search, in NumPy's order: NaN comes last."""

from ..compiler.types import Ptr, Real, boolean, i64
from ..prelude.pointers import cast, is_null
from ..prelude.scalars import minimum, select
from .memory import alloc, release
from .overloads import numeric

# Runs of this length are sorted by insertion before they are merged.
RUN = 8


@numeric
def _precedes(a: Real, b: Real) -> boolean:
    return (a < b) | ((b != b) & (a == a))


@numeric
def _insertion_sort(keys: Ptr[Real], order: Ptr[i64], begin: i64, end: i64) -> None:
    for i in range(begin, end):
        place = i
        while place > begin and _precedes(keys[i], keys[order[place - 1]]):
            order[place] = order[place - 1]
            place -= 1
        order[place] = i


@numeric
def _merge(
    keys: Ptr[Real], source: Ptr[i64], target: Ptr[i64], begin: i64, middle: i64, end: i64
) -> None:
    left, right, place = begin, middle, begin
    while left < middle and right < end:
        a, b = source[left], source[right]
        overtakes = _precedes(keys[b], keys[a])  # a branch on this could not be predicted
        target[place] = select(overtakes, b, a)
        left += 1 - i64(overtakes)
        right += i64(overtakes)
        place += 1
    rest = select(left < middle, left, right)
    for i in range(end - place):
        target[place + i] = source[rest + i]


@numeric
def argsort(ctx: Ptr[i64], x: Ptr[Real], result: Ptr[i64], rows: i64, n: i64) -> i64:
    block = alloc(ctx, 8 * n)
    if is_null(block):
        return -1
    passes = 0
    while RUN << passes < n:
        passes += 1
    for row in range(rows):
        keys, source, target = x + row * n, result + row * n, cast(block, i64)
        if (passes & 1) == 1:  # so that the last pass lands in the result
            source, target = target, source
        for begin in range(0, n, RUN):
            _insertion_sort(keys, source, begin, minimum(begin + RUN, n))
        for level in range(passes):
            width, begin = RUN << level, 0
            while begin < n:
                end = minimum(begin + 2 * width, n)
                _merge(keys, source, target, begin, minimum(begin + width, n), end)
                begin = end
            source, target = target, source
    release(ctx, block)
    return 0


@numeric
def searchsorted(
    ctx: Ptr[i64], table: Ptr[Real], x: Ptr[Real], result: Ptr[i64], n: i64, count: i64, right: i64
) -> i64:
    for i in range(count):
        low, remaining = 0, n
        while remaining > 0:
            half = remaining >> 1
            probe = table[low + half]
            beyond = select(right != 0, not _precedes(x[i], probe), _precedes(probe, x[i]))
            low = select(beyond, low + remaining - half, low)
            remaining = half
        result[i] = low
    return 0
