"""Exceptions that carry more than a message.

A check raises only a class and a text. The rest travels in the report before it: see unwinding.py.
"""

from __future__ import annotations

import contextlib
import types
from typing import Any

from ad_compiler.frontend.state.heap import EXTERNAL, Heap
from ad_compiler.frontend.state.values import Text
from ad_compiler.ir.origin import CompileError, Located, builtin_base


def fields_of(error: BaseException) -> dict[str, Any]:
    """Its attributes, with those that Python keeps in slots, such as `errno`."""
    members = (item for cls in type(error).__mro__ for item in vars(cls).items())
    slots = (name for name, member in members if isinstance(member, types.MemberDescriptorType))
    found = {name: getattr(error, name, None) for name in slots if name[:2] != "__"}
    return {name: value for name, value in found.items() if value is not None} | vars(error)


def has_payload(heap: Heap, error: BaseException) -> bool:
    first, *others = error.args or ("",)
    if heap.birth(error) == EXTERNAL or others or not isinstance(first, str | Text):
        return True
    is_shown_as_usual = not isinstance(type(error).__str__, types.FunctionType)
    # A slot such as `code` may only repeat the message.
    return not is_shown_as_usual or any(x is not first for x in fields_of(error).values())


def rebuilt(cls: type[BaseException], args: Any, fields: dict[str, Any]) -> BaseException:
    error = builtin_base(cls).__new__(cls, *args)
    error.args = args
    for name, value in fields.items():
        with contextlib.suppress(AttributeError):  # `__new__` has set those that are read-only
            object.__setattr__(error, name, value)
    return error


def completed(raised: BaseException, own: BaseException | None, *cause: Any) -> BaseException:
    """What the program raised, given what its check did. `cause` is what follows `from`."""
    if isinstance(raised, CompileError):  # the check became a refusal, as under a handler
        return raised
    error, (message, *_) = raised if own is None else own, raised.args
    if own is not None and isinstance(message, Located) and message.origin:
        note = message.origin.explain("Raised in compiled code:")
        if note not in getattr(own, "__notes__", ()):
            own.add_note(note)
    error.__cause__ = cause[0] if cause else error.__cause__  # which also hides `raised`
    return error
