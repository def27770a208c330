"""How a Cell prints."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from typing import Any

from ad_compiler.frontend.source.sources import signature_of


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return len(value) <= 8 and all(map(_is_plain, value))
    return isinstance(value, int | float | str)


def arguments_kept(cell: Any) -> str:
    """The constructor's arguments that `cell` keeps as plain attributes of the same name."""
    held = vars(cell) | {name: vars(cell).get(own) for name, own in cell._stored_as.items()}
    names = signature_of(type(cell).__init__).parameters
    return ", ".join(f"{name}={held[name]!r}" for name in names if _is_plain(held.get(name)))


def tree(name: str, settings: str, children: Mapping[str, Any]) -> str:
    if not children:
        return f"{name}({settings})"
    lines = [settings] * bool(settings) + [f"({key}): {child!r}" for key, child in children.items()]
    return f"{name}(\n" + textwrap.indent("\n".join(lines), "  ") + "\n)"
