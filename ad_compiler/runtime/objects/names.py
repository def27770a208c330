"""A Parameter's name, together with those that other writers of checkpoints would give it."""

from __future__ import annotations

from typing import NamedTuple


class Names(NamedTuple):
    """Whole names, or the first parts of some. They differ only below a container."""

    own: str = ""
    # Release 0.1.0, where a slice of a CellList kept the numbers that its Cells had before.
    released: str = ""
    # MindSpore, where a container that is filled after it was assigned forgets its own name.
    mindspore: str = ""
    # MindSpore again, where merely taking a slice renames the Cells in it.
    sliced: str = ""

    @classmethod
    def alike(cls, name: str) -> Names:
        return cls(name, name, name, name)

    def then(self, part: str, released: str | None = None) -> Names:
        names = Names(*(name + part for name in self))
        return names if released is None else names._replace(released=self.released + released)

    def within(self, name: str) -> Names:
        """The counterparts of `name`, which may be `own` under a prefix such as `moment1.`."""
        if not f".{name}".endswith(f".{self.own}"):
            return Names.alike(name)
        prefix = name.removesuffix(self.own)
        return Names(*(prefix + each for each in self))
