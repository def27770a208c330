"""Advice to the system about the pages under large blocks."""

import sys
from mmap import PAGESIZE

from ..compiler.functions import External, inline
from ..compiler.types import Ptr, bits32, i64, u8
from ..prelude.pointers import address

if sys.platform == "linux":
    HUGE_PAGE = 2 << 20
    MADV_DONTNEED, MADV_HUGEPAGE = 4, 14
    _advise = External("madvise", bits32, Ptr[u8], i64, bits32)

    @inline
    def prefer_huge_pages(block: Ptr[u8], nbytes: i64) -> None:
        """With them, a sweep misses the TLB and faults less often."""
        skipped = -address(block) & (HUGE_PAGE - 1)
        covered = (nbytes - skipped) & -HUGE_PAGE
        if covered > 0:
            _advise(block + skipped, covered, bits32(MADV_HUGEPAGE))

    @inline
    def discard_pages(block: Ptr[u8], nbytes: i64) -> None:
        """Before `free`, which keeps the pages that lie in the middle of its heap."""
        skipped = -address(block) & (PAGESIZE - 1)
        covered = (nbytes - skipped) & -PAGESIZE
        if covered > 0:
            _advise(block + skipped, covered, bits32(MADV_DONTNEED))

else:

    @inline
    def prefer_huge_pages(block: Ptr[u8], nbytes: i64) -> None:
        pass

    discard_pages = prefer_huge_pages
