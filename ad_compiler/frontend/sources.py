"""Finding the syntax tree of a function object."""

from __future__ import annotations

import ast
import dis
import functools
import inspect
import linecache
import os
import warnings
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import gast

from ad_compiler.ir.origin import CompileError, Origin

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep


def is_internal(file: str) -> bool:
    return file.startswith(_PACKAGE)


class Definition(NamedTuple):
    """A `def` or `lambda`, and the file that it stands in."""

    node: Any
    file: str
    lines: tuple[str, ...]

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "<lambda>")

    def origin(self, line: int, caller: Origin | None) -> Origin:
        text = self.lines[line - 1].strip() if line <= len(self.lines) else ""
        return Origin(self.file, line, text, self.name, is_internal(self.file), caller)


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


def definition_of(function: FunctionType) -> Definition:
    """Parse the whole file and match the code object, so decorators and layout cannot mislead."""
    code = function.__code__
    key = (code.co_filename, code)
    if key not in _definitions:
        _definitions[key] = _find(code, function.__globals__)
    return _definitions[key]


_definitions: dict[tuple[str, CodeType], Definition] = {}


def _find(code: CodeType, module_globals: dict[str, Any]) -> Definition:
    file = code.co_filename
    for _ in range(2):  # the line cache may be older than the function
        lines = tuple(linecache.getlines(file, module_globals))
        if lines and (node := _match(code, lines)) is not None:
            return Definition(gast.ast_to_gast(node), file, lines)
        linecache.checkcache(file)
    # From Python 3.13 on, the text of `python -c` is known by the name that `exec` uses too.
    if not lines or file == "<string>":
        raise CompileError(
            f"the source of `{code.co_qualname}` cannot be found (it comes from {file})",
            "Define it in a file or a notebook cell, not with `exec` or at a bare prompt.",
        )
    raise CompileError(
        f"{file} has changed since `{code.co_qualname}` was defined",
        "Reload the module or restart Python, so that the source is the code that runs.",
    )


@functools.lru_cache(maxsize=64)
def _parse(lines: tuple[str, ...]) -> tuple[ast.AST | None, list[CodeType]]:
    """The syntax tree of a file, and the code objects that it compiles to."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text := "".join(lines).lstrip("\ufeff"))
            flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            module = compile(text, "<source>", "exec", flags, dont_inherit=True)
    except SyntaxError:
        return None, []
    return tree, list(_nested(module))


def _starting_on(line: int, parent: ast.AST) -> Iterator[Any]:
    """The definitions whose first line, or first decorator, is on `line`."""
    for node in ast.iter_child_nodes(parent):
        parts = (node, *getattr(node, "decorator_list", ()))
        first = min(getattr(part, "lineno", line) for part in parts)
        if first == line and isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            yield node
        if first <= line <= getattr(node, "end_lineno", line):
            yield from _starting_on(line, node)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _match(code: CodeType, lines: tuple[str, ...]) -> Any:
    tree, codes = _parse(lines)
    nodes = _starting_on(code.co_firstlineno, tree) if tree else ()
    candidates = [node for node in nodes if getattr(node, "name", "<lambda>") == code.co_name]
    if len(candidates) > 1:
        candidates = _innermost_enclosing(code, candidates)
    # pytest rewrites `assert`, so there the bytecode differs although the source is right.
    rewritten = any(name.startswith("@py") for c in _nested(code) for name in c.co_names)
    twins = (
        c for c in codes if (c.co_name, c.co_firstlineno) == (code.co_name, code.co_firstlineno)
    )
    unchanged = rewritten or any(twin == code or _meaning(twin) == _meaning(code) for twin in twins)
    return candidates[0] if candidates and unchanged else None


def _innermost_enclosing(code: CodeType, lambdas: list[Any]) -> list[Any]:
    """Of the lambdas that start on one line, the one whose body holds the code's instructions."""
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line is not None and column is not None and (column or end_column)
    ]
    if not spans:  # Python 3.12 gives a constant body no position, but equal ones are as good
        twins = (_nested(compile(ast.Expression(node), "<source>", "eval")) for node in lambdas)
        pairs = zip(lambdas, twins, strict=True)
        if equal := [node for node, (_, own, *_) in pairs if _meaning(own) == _meaning(code)]:
            return equal
        raise CompileError(
            f"several lambdas start on line {code.co_firstlineno} of {code.co_filename}",
            "Give each a line of its own, or use `def`.",
        )
    enclosing = [
        node
        for node in lambdas
        if all(
            (node.body.lineno, node.body.col_offset) <= start
            and end <= (node.body.end_lineno, node.body.end_col_offset)
            for start, end in spans
        )
    ]
    return sorted(enclosing, key=lambda node: -node.col_offset)


def _meaning(code: CodeType) -> tuple[Any, ...]:
    """What a function computes, without the choices that depend on the code around it."""
    operations = []
    for instruction in dis.get_instructions(code):
        name, argument = instruction.opname, instruction.argval
        if name in ("PUSH_NULL", "EXTENDED_ARG", "NOP"):
            continue
        if isinstance(argument, CodeType):
            argument = _meaning(argument)
        elif isinstance(argument, frozenset):
            argument = sorted(map(repr, argument))
        jumps = instruction.opcode in dis.hasjrel
        operations.append((name.replace("LOAD_METHOD", "LOAD_ATTR"), jumps or repr(argument)))
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount], tuple(operations)
