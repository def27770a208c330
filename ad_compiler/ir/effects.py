"""What an operation does besides giving its results. Passes ask this, never which one it is."""

from __future__ import annotations

import enum


class Effect(enum.Flag):
    NONE = 0
    # It may raise. It is never removed, nor moved past what the caller would see after a failure.
    # It may be run again, since the same operands fail in the same way.
    MAY_FAIL = enum.auto()
    # It is seen from outside. It keeps its order, on the calling thread, and is never run again
    # for its result.
    ORDERED = enum.auto()
