"""The templates of `check` and `display`: `str.format`'s, with more conversions and a header."""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

# From an array or a number `x`, the value that the program had in its place.
CONVERSIONS = {
    "l": "x.tolist()",
    "t": "tuple(x.tolist())",
    "L": "list(x)",
    "T": "tuple(x)",
    "0": "np.array(x)",
}
_MARK = "\0warning "


class Notice(NamedTuple):
    """A call of `warnings.warn`. `levels` counts the frames from there to the one that it names."""

    category: type[Warning]
    file: str
    line: int
    levels: int
    is_caught: bool  # whether a handler waits for it, should a filter make it an error


_notices: list[Notice] = []


def as_warning(notice: Notice, template: str) -> str:
    """A template for `display` that warns instead of printing."""
    if notice not in _notices:
        _notices.append(notice)
    return f"{_MARK}{_notices.index(notice)} {template}"


def split_warning(template: str) -> tuple[Notice | None, str]:
    if not template.startswith(_MARK):
        return None, template
    number, _, rest = template.removeprefix(_MARK).partition(" ")
    return _notices[int(number)], rest


def standard(template: str) -> tuple[str, list[str]]:
    """A template that `str.format` takes, and an expression in `x` for each of its fields."""
    text, expressions = "", []
    for literal, field, spec, conversion in string.Formatter().parse(template):
        text += literal.replace("{", "{{").replace("}", "}}")
        if field is not None:
            expressions.append(CONVERSIONS.get(conversion or "", "x"))
            conversion = "r" if conversion in CONVERSIONS else conversion
            text += f"{{{f'!{conversion}' if conversion else ''}{f':{spec}' if spec else ''}}}"
    return text, expressions


def render(template: str, values: Sequence[Any]) -> str:
    text, expressions = standard(template)
    pairs = zip(expressions, values, strict=False)
    return text.format(*(x if how == "x" else eval(how, {"np": np, "x": x}) for how, x in pairs))
