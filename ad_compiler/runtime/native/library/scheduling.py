"""What the thread pool asks of the operating system, in a form for each one."""

import sys

from ..compiler.functions import External, inline
from ..compiler.types import Ptr, bits32, i64, u8
from ..prelude.pointers import stack

yield_processor = External("SwitchToThread" if sys.platform == "win32" else "sched_yield", bits32)

if sys.version_info >= (3, 13):
    _read_clock = External("PyTime_PerfCounterRaw", bits32, Ptr[u8])

    @inline
    def nanoseconds() -> i64:
        time = stack(1, i64)
        _read_clock(time)
        return time[0]

else:
    nanoseconds = External("_PyTime_GetPerfCounter", i64)

if sys.platform == "linux":
    MASK_WORDS = 16
    _get_processor = External("sched_getcpu", bits32)
    _get_affinity = External("sched_getaffinity", bits32, bits32, i64, Ptr[u8])
    _set_affinity = External("sched_setaffinity", bits32, bits32, i64, Ptr[u8])

    @inline
    def current_processor() -> i64:
        return i64(_get_processor())

    @inline
    def avoid_processor(taken: i64) -> None:
        """Move this thread if it is there. In a virtual machine, Linux can take seconds to."""
        mask, this, size = stack(MASK_WORDS, i64), bits32(0), 8 * MASK_WORDS
        here = current_processor() == taken and 0 <= taken < 64 * MASK_WORDS
        if here and _get_affinity(this, size, mask) == bits32(0):
            allowed = mask[taken >> 6]
            mask[taken >> 6] = allowed & ~(1 << (taken & 63))
            if _set_affinity(this, size, mask) == bits32(0):
                mask[taken >> 6] = allowed
                _set_affinity(this, size, mask)

else:

    @inline
    def current_processor() -> i64:
        return -1

    @inline
    def avoid_processor(taken: i64) -> None:
        pass
