"""Tells a program that needs a name from one that asks whether it is there."""

from __future__ import annotations

import ast
import dis
import functools
import linecache
from types import FrameType

_SPELLED = {"IMPORT_FROM", "LOAD_ATTR", "LOAD_METHOD"}
_CATCHING = {"ImportError", "Exception", "BaseException"}


def is_spelled(frame: FrameType) -> bool:
    """Whether the frame is at `a.name` or `from a import name`, not in `hasattr` or `getattr`."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] in _SPELLED


def _recovers(handler: ast.ExceptHandler) -> bool:
    """One that raises in its turn only rewords the error."""
    caught = {getattr(node, "id", "") for node in ast.walk(handler.type or ast.Name("Exception"))}
    return bool(caught & _CATCHING) and not isinstance(handler.body[-1], ast.Raise)


@functools.lru_cache(maxsize=8)
def _lines_of_optional_imports(source: str) -> frozenset[int]:
    try:
        attempts = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Try)]
    except SyntaxError:
        return frozenset()
    return frozenset(
        line
        for attempt in attempts
        if any(map(_recovers, attempt.handlers))
        for statement in attempt.body
        if isinstance(statement, ast.Import | ast.ImportFrom)
        for line in range(statement.lineno, (statement.end_lineno or 0) + 1)
    )


def is_optional_import(frame: FrameType) -> bool:
    """Whether the frame is at an import whose failure the program is prepared for."""
    if not frame.f_code.co_exceptiontable:
        return False
    source = "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))
    return frame.f_lineno in _lines_of_optional_imports(source)


def is_listing(frame: FrameType) -> bool:
    """Whether `from a import name` is making sure here that the name is there."""
    return frame.f_code.co_name == "_handle_fromlist"


def import_frames(frame: FrameType) -> list[FrameType]:
    """Those of the machinery of `import`, if any, and last the program's."""
    is_inside = frame.f_code.co_filename.startswith("<frozen importlib")
    return [frame, *(import_frames(frame.f_back) if is_inside and frame.f_back else ())]
