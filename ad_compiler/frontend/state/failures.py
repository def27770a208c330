"""Telling the errors of the program from those of the compiler, which no handler may see."""

from __future__ import annotations

import dis
from collections.abc import Iterable
from typing import Any

from ad_compiler.frontend.source.sources import is_internal
from ad_compiler.frontend.state.values import is_stand_in
from ad_compiler.ir.origin import CompileError

# What Python raises when an operation meets an object of a class that it does not expect.
_ABOUT_CLASSES = (TypeError, AttributeError)
_RAISE = dis.opmap["RAISE_VARARGS"]
READ_ONLY = "assignment destination is read-only"


def may_be_accident(error: BaseException) -> bool:
    """Whether `error` may be due to a stand-in, rather than to the value that it stands for.

    A `raise` statement of this package says what plain Python would. Any other error came from
    Python itself, and is the program's if the frame that met it held real values only.
    """
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    own = [each for each in entries if is_internal(each.tb_frame.f_code.co_filename)]
    if not own:
        return False
    frame = own[-1].tb_frame
    if own[-1] is entries[-1] and frame.f_code.co_code[own[-1].tb_lasti] == _RAISE:
        return False
    return _has_stand_in(frame.f_locals.values())


def _has_stand_in(values: Iterable[Any]) -> bool:
    return any(is_stand_in(x) or (type(x) is tuple and _has_stand_in(x)) for x in values)


def screened(error: Exception) -> Exception:
    """`error`, or a refusal if it only shows that a stand-in lacks what the real value has."""
    if not isinstance(error, _ABOUT_CLASSES) or not may_be_accident(error):
        return error
    return CompileError(
        f"this operation cannot be compiled for values that are known only at run time ({error})",
        "Write it with what docs/supported.md lists, or do it outside.",
    )


def vouched(error: Exception) -> Exception:
    """`error`, which plain Python is known to raise too. Raise what this returns."""
    return error.with_traceback(None)
