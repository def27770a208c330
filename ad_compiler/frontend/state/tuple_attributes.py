"""The attributes of tuples that compiled code makes, where their class has a `__dict__`.

A tuple is copied wherever paths meet, and the copies do not know of each other. So it can be given
attributes only while it is new.
"""

from __future__ import annotations

from typing import Any

from ad_compiler.frontend.state.values import Variables, takes_attributes
from ad_compiler.ir.origin import CompileError


class TupleAttributes:
    def __init__(self) -> None:
        self._held: dict[int, tuple[Any, Variables]] = {}  # holds each tuple, so ids stay unique
        self._new: dict[int, int] = {}  # how many branches and loops each was made in

    def add(self, made: Any, fields: Variables, depth: int | None = None) -> None:
        """Without a depth, the attributes are final."""
        self._held[id(made)] = made, fields
        if depth is not None:
            self._new[id(made)] = depth

    def of(self, value: Any) -> dict[str, Any]:
        return self._held[id(value)][1] if id(value) in self._held else {}

    def copied(self, value: Any) -> dict[str, Any]:
        self._new.pop(id(value), None)
        return self.of(value)

    def to_change(self, owner: Any, name: str, depth: int) -> dict[str, Any]:
        if self._new.get(id(owner)) != depth:
            raise CompileError(
                f"the attribute `{name}` of this {type(owner).__name__} cannot be set here",
                "Set it where the tuple is made, outside branches and loops.",
            )
        return self.of(owner)

    def require_none(self, value: Any) -> None:
        """For a use that keeps only the items."""
        if self.copied(value) or (takes_attributes(value) and vars(value)):
            raise CompileError(
                f"this {type(value).__name__} has attributes beside its items, which would be lost",
                "Take out the items and the attributes that are needed.",
            )
