"""Strings with run-time parts, for `print` and for the messages of exceptions."""

from __future__ import annotations

import dataclasses
import math
import operator
import re
import string
import types
from collections.abc import Iterable, MappingView
from typing import Any, NoReturn

from ad_compiler.frontend.control.machine import Machine, escaped
from ad_compiler.frontend.datamodel import iteration, lists, unboxing
from ad_compiler.frontend.datamodel.attributes import get_attribute, special_method
from ad_compiler.frontend.datamodel.members import is_generated
from ad_compiler.frontend.state import boxes, variants
from ad_compiler.frontend.state.abstract_values import Leaf, Listing, opened
from ad_compiler.frontend.state.heap import EXTERNAL
from ad_compiler.frontend.state.values import (
    Choice,
    Deque,
    LongTuple,
    Range,
    StagedParameter,
    Text,
    UnknownText,
    grown,
    is_stand_in,
    python_type,
    type_name,
)
from ad_compiler.frontend.state.variants import Variant
from ad_compiler.ir.origin import CompileError
from ad_compiler.library.conversion import copy
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import NeedsConstant, Staged, current

_MOST_TEXTS = 16  # that one expression may give, by the types of its parts
_PERCENT = re.compile(r"%(?:\((\w+)\))?([-+ #0]*)(\d*(?:\.\d+)?)([adeEfFgGiorsuxX%])")


def as_text(value: str | Text) -> Text:
    return value if isinstance(value, Text) else Text(escaped(value), ())


def joined(parts: Iterable[Any], separator: str = "") -> str | Text:
    parts = list(parts)
    if counts := [len(part.options) for part in parts if isinstance(part, Choice)]:
        if math.prod(counts) > _MOST_TEXTS:
            raise NeedsConstant("this text has too many variants", "Show its parts one by one.")
        stage: Any = current()
        return stage.dispatch(lambda *known: joined(known, separator), *parts)
    if not any(isinstance(part, Text) for part in parts):
        return separator.join(parts)
    texts = list(map(as_text, parts))
    template = escaped(separator).join(each.template for each in texts)
    return Text(template, tuple(value for each in texts for value in each.values))


def formatted(machine: Machine, value: Any, spec: str = "", conversion: str | None = None) -> Any:
    """What `{value!conversion:spec}` gives in an f-string."""
    if isinstance(value, Variant) and not conversion and spec.endswith(tuple("eEfFgG%")):
        value = variants.widest(value)
    if isinstance(value, Choice | Variant):
        return machine.dispatch(lambda each: formatted(machine, each, spec, conversion), value)
    if isinstance(value, Staged) and value.kind <= Kind.SCALAR:
        if conversion in ("r", "a") and value.kind is Kind.SCALAR:
            name = "np.{}_" if value.dtype.kind == "b" else f"np.{value.dtype}({{!s}})"
            return _padded(Text(name, (value,)), spec)
        return Text(f"{{{'!s' if conversion else ''}:{spec}}}" if spec else "{}", (value,))
    if isinstance(value, Staged):
        return _of_array(machine, value, spec, conversion)
    if isinstance(value, Text):
        is_plain = conversion in (None, "s") and not spec
        return value if is_plain else formatted(machine, constant(value), spec, conversion)
    if not conversion and (method := special_method(machine, value, "__format__")):
        return machine.call(method, (spec,))
    if (shown := _of_parts(machine, value, conversion in ("r", "a"))) is None:
        return format(string.Formatter().convert_field(value, conversion), spec)
    if spec and not conversion:
        raise TypeError(f"unsupported format string passed to {type_name(value)}.__format__")
    if conversion == "a" and isinstance(shown, str):
        shown = shown.encode("ascii", "backslashreplace").decode()
    return machine.dispatch(lambda each: _padded(each, spec), shown)


def _padded(shown: str | Text, spec: str) -> str | Text:
    return format(constant(shown), spec) if spec else shown


def _of_array(machine: Machine, value: Staged, spec: str, conversion: str | None) -> str | Text:
    if isinstance(value, StagedParameter) and (conversion or not spec):
        if value.original is None:
            _refuse(machine, value)
        name, flag = (get_attribute(machine, value, n) for n in ("name", "requires_grad"))
        fields = f"name={name}, shape={value.shape}, dtype={value.dtype}, requires_grad={flag}"
        return _padded(f"Parameter ({fields})", spec)
    held = (copy(value),)  # the array may change before the text is shown
    if spec and not conversion:
        if value.kind is Kind.TENSOR:
            return Text(f"{{:{spec}}}", (machine.call(get_attribute(machine, value, "item")),))
        if value.ndim:
            raise TypeError("unsupported format string passed to numpy.ndarray.__format__")
        return Text(f"{{:{spec}}}", held)
    if conversion not in ("r", "a"):
        return Text(f"{{!s:{spec}}}" if spec else "{}", held)
    if value.kind is Kind.NDARRAY:
        return _padded(Text("{!r}" if value.ndim else "{!0}", held), spec)
    opening = ["Tensor(shape=", formatted(machine, list(value.shape)), f", dtype={value.dtype}, "]
    gap = "\n" if value.ndim > 1 else " "
    return _padded(joined([*opening, f"value={gap}", Text("{}", held), ")"]), spec)


def _refuse(machine: Machine, value: Any) -> NoReturn:
    machine.refuse_if_reached(
        f"compiled code cannot make the text of this {type_name(value)}",
        "Show its parts one by one.",
    )


def _of_parts(machine: Machine, value: Any, is_repr: bool) -> Any:
    """The `str` or `repr` of a container or an object, or None if Python's own is right."""

    def listing(opening: str, items: Any, closing: str) -> str | Text:
        parts = (formatted(machine, item, "", "r") for item in items)
        return joined([opening, joined(parts, ", "), closing])

    is_object = isinstance(value, boxes.Box) or not is_stand_in(value)
    if is_object and (shown := _of_object(machine, value, is_repr)) is not None:
        return shown
    if isinstance(value, Deque):
        bound = "" if value.maxlen is None else f", maxlen={value.maxlen}"
        return joined(["deque(", formatted(machine, list(value)), f"{bound})"])
    if grown(value):
        return _of_long_list(machine, value)
    if isinstance(value, list | tuple) and type(value).__repr__ in (list.__repr__, tuple.__repr__):
        if python_type(value) is not tuple and isinstance(value, list):
            return listing("[", value, "]")
        return listing("(", value, ",)" if len(value) == 1 else ")")
    if isinstance(value, dict) and type(value).__repr__ is dict.__repr__:
        entries = (joined([listing("", [k], ": "), listing("", [x], "")]) for k, x in value.items())
        return joined(["{", joined(entries, ", "), "}"])
    if isinstance(value, MappingView):
        return listing(f"{type(value).__name__}([", value, "])")
    if isinstance(value, slice):
        return listing("slice(", (value.start, value.stop, value.step), ")")
    if isinstance(value, Range) and isinstance(value.step, int):
        return listing(
            "range(", (value.start, value.stop, value.step)[: 3 - (value.step == 1)], ")"
        )
    if isinstance(value, BaseException) and _has_stand_ins(machine, value.args):
        if is_repr:
            return listing(f"{type(value).__name__}(", value.args, ")")
        shown = value.args[0] if len(value.args) == 1 else value.args
        return formatted(machine, shown, "", "r" if isinstance(value, KeyError) else "s")
    if _has_stand_ins(machine, value):
        _refuse(machine, value)
    if machine.heap.birth(value) == EXTERNAL and not isinstance(value, list | dict | set):
        show = repr if is_repr else str  # no guard covers what it shows, so one is added
        source = machine.inputs.sources[id(value)]
        machine.inputs.require(f"{show.__name__}({source.text}) == {show(value)!r}")
    return None


def _has_stand_ins(machine: Machine, value: Any) -> bool:
    """Whether Python's own `repr` might meet a stand-in, or miss an attribute that was set."""
    if type(value).__repr__ is object.__repr__ and not is_stand_in(value):
        return False
    held = machine.heap.reachable([value]).values()
    return any(is_stand_in(x) or machine.heap.fields.get(id(x)) for x in held)


def _of_long_list(machine: Machine, items: Any) -> Text:
    """A list of numbers or arrays, or of lists of Python's numbers, goes by way of an array."""
    element = inner = items[0].element
    while isinstance(inner, Listing) and inner.type is list:
        inner = inner.element
    inner = opened(inner)
    if not isinstance(inner, Leaf) or inner.kind is Kind.TENSOR or lists.is_ragged(items):
        _refuse(machine, items)
    if isinstance(element, Listing) and inner.kind is not Kind.PYTHON:
        _refuse(machine, items)
    if inner.cases:
        _refuse(machine, items)
    letter = "t" if isinstance(items, LongTuple) else "l"
    letter = letter if inner.kind is Kind.PYTHON else letter.upper()
    return Text(f"{{!{letter}}}", (copy(iteration.for_library(machine, items)),))


def _of_object(machine: Machine, value: Any, is_repr: bool) -> Any:
    if not is_repr and (method := special_method(machine, value, "__str__")):
        return machine.call(method)
    title = type(value).__qualname__
    is_standard = getattr(type(value).__repr__, "__module__", "") == "collections"
    if is_standard and hasattr(value, "_fields"):
        title, names = type(value).__name__, value._fields
    elif type(value) is types.SimpleNamespace:
        title, names = "namespace", get_attribute(machine, value, "__dict__")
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
    return joined([f"{title}(", joined(parts, ", "), ")"])


def format_method(machine: Machine, template: str, /, *args: Any, **kwargs: Any) -> str | Text:
    formatter, positions = string.Formatter(), iter(range(len(args) + 1))
    parts: list[str | Text] = []
    for literal, field, spec, conversion in formatter.parse(template):
        parts.append(literal)
        if field is not None:
            if "." in field or "{" in (spec or ""):
                raise CompileError("this format string cannot be compiled", "Use an f-string.")
            name, *keys = field.replace("]", "").split("[")
            name = name or str(next(positions))
            value = args[int(name)] if name.isdigit() else kwargs[name]
            for key in keys:
                value = machine.call(operator.getitem, (value, int(key) if key.isdigit() else key))
            parts.append(formatted(machine, value, spec or "", conversion))
    return machine.dispatch(lambda *known: joined(known), *parts)


def percent(machine: Machine, template: Any, values: Any) -> str | Text:
    remaining = list(values) if isinstance(values, tuple) else [values]
    held = machine.heap.reachable(remaining).values()
    if not any(is_stand_in(x) or id(x) in machine.heap.fields or boxes.overrides(x) for x in held):
        return constant(template) % values
    parts: list[str | Text] = []
    pieces = _PERCENT.split(constant(template))
    if any("%" in literal for literal in pieces[::5]):
        machine.refuse_if_reached("this format string cannot be compiled", "Use an f-string.")
    for literal, key, flags, width, kind in zip(*(pieces[k::5] for k in range(5)), strict=False):
        if kind == "%":
            parts += [literal, "%"]
            continue
        if key is None and not remaining:
            raise TypeError("not enough arguments for format string")
        value = remaining.pop(0) if key is None else machine.call(operator.getitem, (values, key))
        parts += [literal, _converted(machine, value, flags, width, kind)]
    if remaining and not isinstance(values, dict):
        raise TypeError("not all arguments converted during string formatting")
    return machine.dispatch(lambda *known: joined(known), *parts, pieces[-1])


def _converted(machine: Machine, value: Any, flags: str, width: str, kind: str) -> Any:
    """One field of a `%` format."""
    if kind in "sra":
        side = "<" if "-" in flags else ">"
        return formatted(machine, value, side + width if width else "", kind)
    if isinstance(value, str | Text):
        raise TypeError(f"%{kind} format: a real number is required, not str")
    unboxing.refuse_own_operators(value)
    number = machine.call(int if kind in "diuxXo" else float, (value,))
    if not isinstance(number, Staged | Choice):
        return f"%{flags}{width}{kind}" % number
    options = "".join(
        flag for flag in ("-", "+" if "+" in flags else " ", "#", "0") if flag in flags
    )
    options = options.replace("0", "").replace("-", "<") if "-" in flags else options
    return formatted(machine, number, options + width + ("d" if kind in "iu" else kind))


def constant(text: str | Text) -> str:
    """The string itself, which makes each of its run-time integers a constant."""
    if isinstance(text, str):
        return text
    if not isinstance(text, Text) or any(x.ndim or x.dtype.kind not in "iu" for x in text.values):
        raise UnknownText(
            "this string is needed at compile time, but depends on the data",
            "Keep the values in a list or an array, and index that.",
        )
    return text.template.format(*map(operator.index, text.values))
