"""Strings with run-time parts, for `print` and for the messages of exceptions."""

from __future__ import annotations

import operator
import re
import string
from collections.abc import Iterable
from typing import Any

from ad_compiler.frontend.machine import escaped
from ad_compiler.frontend.values import Choice, Text, grown
from ad_compiler.ir.origin import CompileError
from ad_compiler.library.staging import NeedsConstant, Staged

_PERCENT = re.compile(r"%([-+ #0]*)(\d*(?:\.\d+)?)([a-zA-Z%])")


def joined(parts: Iterable[str | Text], separator: str = "") -> str | Text:
    parts = list(parts)
    if all(isinstance(part, str) for part in parts):
        return separator.join(parts)  # type: ignore[arg-type]
    texts = [part if isinstance(part, Text) else Text(escaped(part), ()) for part in parts]
    template = escaped(separator).join(each.template for each in texts)
    return Text(template, tuple(value for each in texts for value in each.values))


def formatted(value: Any, spec: str = "", conversion: str | None = None) -> str | Text:
    if isinstance(value, Staged):
        return Text(f"{{:{spec}}}" if spec else "{}", (value,))
    if isinstance(value, Text) and not spec:
        return value
    if isinstance(value, Choice | Text) or grown(value):
        raise NeedsConstant("this value cannot be turned into text", "Show its parts instead.")
    if type(value) in (list, tuple):
        opening, closing = "[]" if type(value) is list else ("(", ",)" if len(value) == 1 else ")")
        return joined([opening, joined((formatted(v, "", "r") for v in value), ", "), closing])
    if type(value) is dict:
        entries = (joined([f"{key!r}: ", formatted(v, "", "r")]) for key, v in value.items())
        return joined(["{", joined(entries, ", "), "}"])
    return format(string.Formatter().convert_field(value, conversion), spec)


def format_method(template: str, *args: Any, **kwargs: Any) -> str | Text:
    formatter, positions = string.Formatter(), iter(range(len(args) + 1))
    parts: list[str | Text] = []
    for literal, field, spec, conversion in formatter.parse(template):
        parts.append(literal)
        if field is not None:
            value = formatter.get_field(field or str(next(positions)), args, kwargs)[0]
            parts.append(formatted(value, spec or "", conversion))
    return joined(parts)


def _percent(template: Any, values: Any) -> str | Text:
    remaining = list(values) if isinstance(values, tuple) else [values]
    if not any(isinstance(formatted(value), Text) for value in remaining):
        return template % values
    if not isinstance(template, str):
        raise CompileError("a format string must be a constant")
    parts: list[str | Text] = []
    pieces = _PERCENT.split(template)
    for literal, flags, width, kind in zip(*(pieces[k::4] for k in range(4)), strict=False):
        value = "%" if kind == "%" else remaining.pop(0)
        if isinstance(value, Staged) and kind in "di" and value.dtype.kind == "f":
            width, kind = f"{width}.0", "f"
        spec = flags.replace("-", "<") + width + kind.replace("i", "d").strip("sr%")
        parts += [literal, formatted(value, spec)]
    return joined([*parts, pieces[-1]])


def constant(text: str | Text) -> str:
    """The string itself, which makes each of its run-time integers a constant."""
    if isinstance(text, str):
        return text
    if any(value.ndim or value.dtype.kind not in "iu" for value in text.values):
        raise NeedsConstant("this string is needed at compile time, but depends on the data")
    return text.template.format(*map(operator.index, text.values))


OPERATORS = {
    "mod": _percent,
    "add": lambda a, b: joined([a, b]),
    "eq": lambda a, b: constant(a) == constant(b),
    "ne": lambda a, b: constant(a) != constant(b),
}
