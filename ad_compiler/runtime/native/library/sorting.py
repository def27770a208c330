"""Stable sorting and binary search, in NumPy's order: NaN comes last."""

from ..compiler.functions import Builtin, inline, local, shared
from ..compiler.types import Ptr, Real, boolean, f64, i64
from ..prelude.pointers import cast, is_null
from ..prelude.scalars import leading_zeros, maximum, minimum, select, to_bits
from .memory import alloc, release
from .overloads import numeric

LARGEST = 2**63 - 1
# Parts up to this length are sorted by insertion.
SHORT = 24
MOST_DIGIT_BITS = 11
# Each level of the recursion takes at least 5 bits, and counts at most 2 ** 11 digits.
COUNTERS = 13 * ((1 << MOST_DIGIT_BITS) + 1)


@inline
def _float_key(x: Real) -> i64:
    """An integer that is ordered as `x` is. Adding zero makes the two zeros equal."""
    bits = to_bits(f64(x) + 0.0)
    return select(x != x, LARGEST, select(bits < 0, bits ^ LARGEST, bits))


@inline
def _integer_key(x: i64) -> i64:
    return x


_key = Builtin("key", _float_key.resolve, _integer_key.resolve)


@local
def _insertion_sort(pairs: Ptr[i64], n: i64) -> None:
    for i in range(1, n):
        key, position, place = pairs[2 * i], pairs[2 * i + 1], 2 * i
        while place > 0 and key < pairs[place - 2]:
            pairs[place], pairs[place + 1] = pairs[place - 2], pairs[place - 1]
            place -= 2
        pairs[place], pairs[place + 1] = key, position


@shared
def sort_pairs(pairs: Ptr[i64], spare: Ptr[i64], starts: Ptr[i64], n: i64) -> None:
    """Sort (key, position) pairs by the leading digit in which the keys differ, and so on."""
    if n <= SHORT:
        _insertion_sort(pairs, n)
        return
    low, high = pairs[0], pairs[0]
    for i in range(n):
        low, high = minimum(low, pairs[2 * i]), maximum(high, pairs[2 * i])
    if low == high:
        return
    # A difference may wrap to a negative number, so digits are cut out with a mask.
    width = minimum(64 - leading_zeros(n), MOST_DIGIT_BITS)
    shift, digits = maximum(64 - leading_zeros(high - low) - width, 0), 1 << width
    for digit in range(digits + 1):
        starts[digit] = 0
    for i in range(n):
        starts[(((pairs[2 * i] - low) >> shift) & (digits - 1)) + 1] += 1
        spare[2 * i], spare[2 * i + 1] = pairs[2 * i], pairs[2 * i + 1]
    for digit in range(digits):
        starts[digit + 1] += starts[digit]
    for i in range(n):
        digit = ((spare[2 * i] - low) >> shift) & (digits - 1)
        place = 2 * starts[digit]
        pairs[place], pairs[place + 1] = spare[2 * i], spare[2 * i + 1]
        starts[digit] += 1
    begin = 0
    for digit in range(digits):
        end = starts[digit]
        if end - begin > 1:
            sort_pairs(pairs + 2 * begin, spare, starts + digits + 1, end - begin)
        begin = end


@numeric
def argsort(ctx: Ptr[i64], x: Ptr[Real], result: Ptr[i64], rows: i64, n: i64) -> i64:
    block = alloc(ctx, 8 * (4 * n + COUNTERS))
    if is_null(block):
        return -1
    pairs = cast(block, i64)
    for row in range(rows):
        for i in range(n):
            pairs[2 * i], pairs[2 * i + 1] = _key(x[row * n + i]), i
        sort_pairs(pairs, pairs + 2 * n, pairs + 4 * n, n)
        for i in range(n):
            result[row * n + i] = pairs[2 * i + 1]
    release(ctx, block)
    return 0


@numeric
def _precedes(a: Real, b: Real) -> boolean:
    return (a < b) | ((b != b) & (a == a))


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
