"""Strings with run-time parts, for `print` and for the messages of exceptions."""

from __future__ import annotations

import dataclasses
import operator
import re
import string
from collections.abc import Iterable
from typing import Any

from ad_compiler.frontend import iteration
from ad_compiler.frontend.heap import EXTERNAL
from ad_compiler.frontend.machine import Machine, escaped
from ad_compiler.frontend.objects import get_attribute, is_generated, special_method
from ad_compiler.frontend.values import Choice, Lookup, Text, grown
from ad_compiler.ir.origin import CompileError
from ad_compiler.library.array import Kind
from ad_compiler.library.staging import NeedsConstant, Staged

_PERCENT = re.compile(r"%([-+ #0]*)(\d*(?:\.\d+)?)([a-zA-Z%])")


def as_text(value: str | Text) -> Text:
    return value if isinstance(value, Text) else Text(escaped(value), ())


def joined(parts: Iterable[Any], separator: str = "") -> str | Text:
    parts = list(parts)
    if any(isinstance(part, Choice) for part in parts):
        raise NeedsConstant("this text has too many variants", "Show its parts one by one.")
    if not any(isinstance(part, Text) for part in parts):
        return separator.join(parts)
    texts = list(map(as_text, parts))
    template = escaped(separator).join(each.template for each in texts)
    return Text(template, tuple(value for each in texts for value in each.values))


def formatted(machine: Machine, value: Any, spec: str = "", conversion: str | None = None) -> Any:
    if isinstance(value, Choice):
        return machine.dispatch(lambda each: formatted(machine, each, spec, conversion), value)
    if grown(value) or isinstance(value, Lookup):
        value = iteration.for_library(machine, value)
    if isinstance(value, Staged) and conversion == "r" and value.kind is Kind.SCALAR:
        return Text("np.{}_" if value.dtype.kind == "b" else f"np.{value.dtype}({{}})", (value,))
    if isinstance(value, Staged):
        return Text(f"{{:{spec}}}" if spec else "{}", (value,))
    if isinstance(value, Text):
        return (
            value
            if not (spec or conversion == "r")
            else formatted(machine, constant(value), spec, conversion)
        )
    is_object = id(value) in machine.heap.fields or hasattr(type(value), "_fields")
    if is_object and (shown := _of_object(machine, value, spec, conversion)) is not None:
        return shown

    def inner(item: Any) -> Any:
        return formatted(machine, item, "", "r")

    if type(value) in (list, tuple):
        opening, closing = "[]" if type(value) is list else ("(", ",)" if len(value) == 1 else ")")
        return joined([opening, joined(map(inner, value), ", "), closing])
    if isinstance(value, dict):
        entries = (joined([f"{key!r}: ", inner(item)]) for key, item in value.items())
        return joined(["{", joined(entries, ", "), "}"])
    return format(string.Formatter().convert_field(value, conversion), spec)


def _of_object(machine: Machine, value: Any, spec: str, conversion: str | None) -> Any:
    if not conversion and (method := special_method(machine, value, "__format__")):
        return machine.call(method, (spec,))
    if conversion != "r" and (method := special_method(machine, value, "__str__")):
        return machine.call(method)
    if hasattr(type(value), "_fields"):
        names = value._fields
    elif is_generated(type(value), "__repr__"):
        names = [field.name for field in dataclasses.fields(value) if field.repr]
    else:
        is_users = machine.heap.birth(value) != EXTERNAL or machine.attributes(value) is not None
        method = special_method(machine, value, "__repr__") if is_users else None
        return method and machine.call(method)
    parts = (
        joined([f"{n}=", formatted(machine, get_attribute(machine, value, n), "", "r")])
        for n in names
    )
    return joined([f"{type(value).__qualname__}(", joined(parts, ", "), ")"])


def format_method(machine: Machine, template: str, /, *args: Any, **kwargs: Any) -> str | Text:
    formatter, positions = string.Formatter(), iter(range(len(args) + 1))
    parts: list[str | Text] = []
    for literal, field, spec, conversion in formatter.parse(template):
        parts.append(literal)
        if field is not None:
            if "." in field or "{" in (spec or ""):
                raise CompileError("this format string cannot be compiled", "Use an f-string.")
            value = formatter.get_field(field or str(next(positions)), args, kwargs)[0]
            parts.append(formatted(machine, value, spec or "", conversion))
    return joined(parts)


def percent(machine: Machine, template: Any, values: Any) -> str | Text:
    remaining = list(values) if isinstance(values, tuple) else [values]
    is_plain = not any(id(value) in machine.heap.fields for value in remaining)
    if is_plain and all(isinstance(formatted(machine, value), str) for value in remaining):
        return constant(template) % values
    parts: list[str | Text] = []
    pieces = _PERCENT.split(constant(template))
    for literal, flags, width, kind in zip(*(pieces[k::4] for k in range(4)), strict=False):
        value = "%" if kind == "%" else remaining.pop(0)
        if isinstance(value, Staged) and kind in "di" and value.dtype.kind == "f":
            value = machine.call(int, (value,))
        spec = flags.replace("-", "<") + width + kind.replace("i", "d").strip("sr%")
        parts += [literal, formatted(machine, value, spec)]
    return joined([*parts, pieces[-1]])


def constant(text: str | Text) -> str:
    """The string itself, which makes each of its run-time integers a constant."""
    if isinstance(text, str):
        return text
    if not isinstance(text, Text) or any(x.ndim or x.dtype.kind not in "iu" for x in text.values):
        raise NeedsConstant(
            "this string is needed at compile time, but depends on the data",
            "Keep the values in a list or an array, and index that.",
        )
    return text.template.format(*map(operator.index, text.values))
