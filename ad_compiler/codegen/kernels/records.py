"""How one record of a sequence is laid out in memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ad_compiler.ir import sizes
from ad_compiler.ir.types import Type

WORD = 8


class Record(NamedTuple):
    """Where each field lies in a record, in bytes. The `owned` block pointers come first."""

    blocks: list[int | None]
    contents: list[int]
    owned: int
    size: int

    @classmethod
    def of(cls, layout: Sequence[Type]) -> Record:
        holders = [k for k, field in enumerate(layout) if not field.is_tiny]
        contents, end = [], WORD * len(holders)
        for field in layout:
            contents.append(end)
            if field.is_tiny:
                nbytes = (sizes.static_size(field.shape) or 0) * field.dtype.itemsize
                end += nbytes + -nbytes % WORD
            elif field.is_reference:
                end += WORD * (1 + field.rank)  # its first element, and its strides
        blocks = [WORD * holders.index(k) if k in holders else None for k in range(len(layout))]
        return cls(blocks, contents, len(holders), max(end, WORD))
