"""The expressions by which a launcher reaches what exists outside the call."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ad_compiler.tracer.array import Concrete

LARGEST_COPIED_BYTES = 1 << 16


class Source(NamedTuple):
    """`key` names the same place in every specialisation; `name` is what the user calls it."""

    text: str
    key: tuple[Any, ...]
    name: str = ""
    stable: bool = False  # changes only together with the epoch
    is_argument: bool = False

    def then(self, suffix: str, name: str = "") -> Source:
        text, key = self.text + suffix, (*self.key, suffix)
        return Source(text, key, name or self.name, self.stable, self.is_argument)


class Input(NamedTuple):
    """How a call gets one parameter: `text` is an ndarray or a number, `holder` its owner."""

    text: str
    holder: str
    stable: bool
    example: Any

    @property
    def is_array(self) -> bool:
        return isinstance(self.example, Concrete | np.ndarray)

    @property
    def has_gaps(self) -> bool:
        """Whether the example is a large array that is not contiguous."""
        data = getattr(self.example, "_data", self.example)
        is_large = isinstance(data, np.ndarray) and data.nbytes > LARGEST_COPIED_BYTES
        return is_large and not self.stable and not data.flags.c_contiguous

    @property
    def is_read_only(self) -> bool:
        data = getattr(self.example, "_data", self.example)
        return self.is_array and not self.stable and not data.flags.writeable
