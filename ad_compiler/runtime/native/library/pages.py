"""Asks for huge pages under large blocks, so that a sweep misses the TLB and faults less often."""

import sys

from ..compiler.functions import External, inline
from ..compiler.types import Ptr, bits32, i64, u8
from ..prelude.pointers import address

if sys.platform == "linux":
    HUGE_PAGE = 2 << 20
    MADV_HUGEPAGE = 14
    _advise = External("madvise", bits32, Ptr[u8], i64, bits32)

    @inline
    def prefer_huge_pages(block: Ptr[u8], nbytes: i64) -> None:
        """Only advice: where the system declines it, the block keeps its small pages."""
        skipped = -address(block) & (HUGE_PAGE - 1)
        covered = (nbytes - skipped) & -HUGE_PAGE
        if covered > 0:
            _advise(block + skipped, covered, bits32(MADV_HUGEPAGE))

else:

    @inline
    def prefer_huge_pages(block: Ptr[u8], nbytes: i64) -> None:
        pass
