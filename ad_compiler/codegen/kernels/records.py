"""How one record of a sequence is laid out in memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ad_compiler.ir import sizes
from ad_compiler.ir.types import Type

WORD = 8
SEQUENCE_WORDS = 4  # what a sequence itself takes, beside its records


class Record(NamedTuple):
    """Where each field lies in a record, in bytes. The `owned` block pointers come first."""

    blocks: dict[int, int]  # by the position of each field that is not tiny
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
        blocks = {position: WORD * k for k, position in enumerate(holders)}
        return cls(blocks, contents, len(holders), max(end, WORD))
