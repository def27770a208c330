"""What a profiled program records. Its table has the site that is running, when that began, and
then a row for each site."""

from ..compiler.functions import inline, shared
from ..compiler.types import Ptr, i64
from ..layout import CONTEXT_WORDS, LEADER, PROFILE, PROFILE_HEADER, PROFILE_ROW
from ..prelude.atomics import atomic_load, compare_and_swap
from ..prelude.pointers import address, cast, load_pointer
from .crew import leader_of
from .scheduling import nanoseconds

RUNNING, SINCE = range(PROFILE_HEADER)
NANOSECONDS, VISITS, BYTES = range(PROFILE_ROW)


@inline
def _table(ctx: Ptr[i64]) -> Ptr[i64]:
    if ctx[LEADER] != 0:
        ctx = leader_of(ctx)
    return cast(load_pointer(ctx, PROFILE), i64)


@shared
def enter_site(ctx: Ptr[i64], site: i64) -> None:
    """Of a crew, only the first member keeps time."""
    if ctx[LEADER] == 0 or address(ctx) == ctx[LEADER] + 8 * CONTEXT_WORDS:
        table, now = _table(ctx), nanoseconds()
        row = table + PROFILE_HEADER
        row[PROFILE_ROW * table[RUNNING] + NANOSECONDS] += now - table[SINCE]
        row[PROFILE_ROW * site + VISITS] += 1
        table[RUNNING], table[SINCE] = site, now


@shared
def count_bytes(ctx: Ptr[i64], site: i64, nbytes: i64) -> None:
    total = _table(ctx) + (PROFILE_HEADER + PROFILE_ROW * site + BYTES)
    seen = atomic_load(total)
    while nbytes > 0 and not compare_and_swap(total, seen, seen + nbytes):
        seen = atomic_load(total)
