"""Finding the syntax tree of a function object."""

from __future__ import annotations

import ast
import collections
import functools
import inspect
import linecache
import os
import sys
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import gast

from ad_compiler.frontend.source.bytecode import compiles_to
from ad_compiler.frontend.source.elif_chains import in_runs
from ad_compiler.frontend.source.recovery import recovered
from ad_compiler.ir.origin import Activation, CompileError, Origin

_PACKAGE = str(Path(os.path.abspath(__file__)).parents[2]) + os.sep
_LONGEST_EXCERPT, _MOST_EXCERPT_LINES = 240, 6
_MOST_BAD_LINES = 20

Lines = tuple[str, ...]


def is_internal(file: str) -> bool:
    return file.startswith(_PACKAGE)


class Definition(NamedTuple):
    """A `def` or `lambda`, and the file that it stands in."""

    node: Any
    file: str
    lines: Lines

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "<lambda>")

    def excerpt(self, node: Any) -> str:
        """The text of an expression on one line, if that is short enough for a comment."""
        is_written = getattr(node, "end_lineno", None)  # the evaluator makes some nodes itself
        rows = self.lines[node.lineno - 1 : node.end_lineno] if is_written else []
        if not 0 < len(rows) <= _MOST_EXCERPT_LINES:
            return ""
        parts = [row.lstrip("\ufeff").encode(errors="replace") for row in rows]
        parts[-1] = parts[-1][: node.end_col_offset]  # offsets are in bytes
        parts[0] = parts[0][node.col_offset :]
        text = " ".join(part.decode(errors="replace").strip().rstrip("\\") for part in parts)
        return text if len(text) <= _LONGEST_EXCERPT and "#" not in text else ""

    def origin(self, line: int, caller: Origin | None, call: Activation | None) -> Origin:
        text = self.lines[line - 1].strip() if line <= len(self.lines) else ""
        return Origin(self.file, line, text, self.name, is_internal(self.file), caller, call)


def caller_origin() -> Origin | None:
    """The innermost running line outside this package."""
    frame = inspect.currentframe()
    while frame is not None:
        code = frame.f_code
        if not is_internal(code.co_filename) and not code.co_filename.startswith("<ad_compiler"):
            text = linecache.getline(code.co_filename, frame.f_lineno).strip()
            return Origin(code.co_filename, frame.f_lineno, text, code.co_name)
        frame = frame.f_back
    return None


def signature_of(function: Any, **options: Any) -> inspect.Signature:
    """From Python 3.14 on, a user's annotations may name what exists only for a type checker."""
    if sys.version_info >= (3, 14):
        import annotationlib

        options["annotation_format"] = annotationlib.Format.FORWARDREF
    return inspect.signature(function, **options)


def definition_of(function: FunctionType) -> Definition:
    """Text counts only if it compiles to the function's code, so an edit cannot mislead."""
    code = function.__code__
    key = (code.co_filename, code)
    if key not in _definitions:
        _definitions[key] = _find(code, function.__globals__)
    return _definitions[key]


_definitions: dict[tuple[str, CodeType], Definition] = {}
# Every text that a file is known to have had, in this process or in one that sent a function.
_versions: dict[str, dict[Lines, None]] = collections.defaultdict(dict)


def remember(file: str, lines: Lines) -> None:
    _versions[file][lines] = None


def remember_file_of(function: Any) -> None:
    """Read the file now, in case it is edited before the function is first called."""
    code = getattr(function, "__code__", None)
    if code and hasattr(function, "__globals__") and (file := code.co_filename) not in _versions:
        remember(file, tuple(linecache.getlines(file, function.__globals__)))


def _find(code: CodeType, module_globals: dict[str, Any]) -> Definition:
    for file, lines in _texts(code, module_globals):
        nodes = _functions(lines, code.co_name == "<lambda>").get(code.co_name, ())
        for node in sorted(nodes, key=lambda node: _distance(node, code)):
            if compiles_to(node, code, module_globals):
                remember(file, lines)
                return Definition(gast.ast_to_gast(in_runs(node)), file, lines)
    file = code.co_filename
    was_imported = os.path.isfile(file) and module_globals.get("__file__") == file
    if not was_imported and (text := recovered(code)):
        (statement,) = _parse(lines := tuple(text.splitlines(keepends=True))).body  # type: ignore[attr-defined]
        node = statement.value if code.co_name == "<lambda>" else statement
        if compiles_to(node, code, module_globals):
            return Definition(gast.ast_to_gast(in_runs(node)), f"<code of {code.co_name}>", lines)
    if not os.path.isfile(file):
        raise CompileError(
            f"the source of `{code.co_qualname}` cannot be found (it comes from {file}), and "
            "its code is too intricate to be read without it",
            "Define it in a file or a notebook cell, not with `exec` or at a bare prompt. To use "
            "a notebook's function in another process, send it there compiled or transformed.",
        )
    raise CompileError(
        f"{file} has changed since `{code.co_qualname}` was defined, or that was made by `exec`",
        "Reload the module or restart Python, so that the source is the code that runs. A function "
        "that has no source must be called outside, or through `ad.external`.",
    )


def _texts(code: CodeType, module_globals: dict[str, Any]) -> Iterator[tuple[str, Lines]]:
    """Where the function may have been written, the likeliest first."""
    yield from _of_file(file := code.co_filename, module_globals)
    if os.path.isfile(file):
        return
    # Python's own prompt keeps its input by code object, from 3.13 on.
    yield file, tuple(getattr(linecache, "_getlines_from_code", lambda _: ())(code))
    # A function that came from another process by value may have lost the name of its file.
    if isinstance(home := module_globals.get("__file__"), str):
        yield from _of_file(home, module_globals)
    for cell in [name for name in list(_versions)[::-1] if not os.path.isfile(name)]:
        yield from ((cell, lines) for lines in list(_versions[cell]))
    for text in _typed_in("lambda" if code.co_name == "<lambda>" else code.co_name):
        yield file, tuple(textwrap.dedent(text).splitlines(keepends=True))


def _of_file(file: str, module_globals: dict[str, Any]) -> Iterator[tuple[str, Lines]]:
    for _ in range(2):  # the line cache may be older than the function
        yield file, tuple(linecache.getlines(file, module_globals))
        linecache.checkcache(file)
    yield from ((file, lines) for lines in reversed(list(_versions.get(file, ()))))


def _typed_in(word: str) -> Iterator[str]:
    """Code that was handed over as a string, as by `python -c` or a cell that starts with %%."""
    yield from (argument for argument in sys.orig_argv if word in argument)
    for entry in reversed(list(linecache.cache.values())):
        is_cell = len(entry) == 4 and entry[1] is None
        if is_cell and any(word in line for line in entry[2]):  # type: ignore[misc]
            for node in ast.walk(_parse(entry[2])):  # type: ignore[misc]
                if isinstance(text := getattr(node, "value", None), str) and word in text:
                    yield text
                    if "\n" not in text:  # options may come before a line of code
                        yield from (text[k:] for k, letter in enumerate(text) if letter == " ")


def _distance(node: Any, code: CodeType) -> tuple[int, int]:
    """Of equal functions, the one in the right place gives the right line for messages."""
    first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    return abs(first - code.co_firstlineno), node.col_offset


def _parse(lines: Iterable[str]) -> ast.AST:
    """Lines that are not Python, such as a shell's commands, do not hide the others."""
    kept = list(lines)
    for _ in range(_MOST_BAD_LINES):
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse("".join(kept).lstrip("\ufeff"))
        except SyntaxError as error:
            if not 0 < (number := error.lineno or 0) <= len(kept):
                break
            line = kept[number - 1]
            kept[number - 1] = line.removesuffix(line.lstrip()).rstrip("\n") + "pass\n"
        except ValueError:  # a null character
            break
    return ast.Module([], [])


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """At any depth. Passing over expressions makes it several times as fast as `ast.walk`."""
    for field in ("body", "orelse", "finalbody", "handlers", "cases"):
        for inner in getattr(node, field, ()):
            yield inner
            yield from _statements(inner)


@functools.lru_cache(maxsize=64)
def _functions(lines: Lines, with_lambdas: bool) -> dict[str, list[Any]]:
    """Each `def` and `lambda` of a text, by its name."""
    found = collections.defaultdict(list)
    for node in (ast.walk if with_lambdas else _statements)(_parse(lines)):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            found[getattr(node, "name", "<lambda>")].append(node)
    return found
