"""Making a failing program small, by editing its syntax tree for as long as it still fails."""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from fuzz.verdicts import Case, Verdict

_SIMPLEST = [ast.parse(text, mode="eval").body for text in ("x", "s", "0", "k", "a", "a[0]")]
_KEPT = ("inputs", "loss")  # with other arguments, a failure would turn into another


def _places(node: ast.AST, kind: type) -> Iterator[tuple[Any, Any]]:
    """(container, key) of each node of a kind, outermost first."""
    for name, value in ast.iter_fields(node):
        is_list = isinstance(value, list)
        for key, child in reversed(list(enumerate(value))) if is_list else [(name, value)]:
            if isinstance(child, kind) and name != "func":
                yield (value if is_list else vars(node)), key
            if isinstance(child, ast.AST) and getattr(child, "name", None) not in _KEPT:
                yield from _places(child, kind)


def _parts(node: ast.AST) -> Iterator[ast.expr]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.expr) and child is not getattr(node, "func", None):
            yield child
        if isinstance(child, ast.Attribute | ast.List):
            yield from _parts(child)


def _edits(tree: ast.Module, kind: type, position: int) -> Iterator[str]:
    container, key = list(_places(tree, kind))[position]
    node = container[key]
    if kind is ast.stmt:
        whole = list(container)
        suites = [node.body, node.orelse] if hasattr(node, "orelse") else []
        for replacement in ([], *filter(None, suites)):
            container[key : key + 1] = replacement
            yield ast.unparse(tree)
            container[:] = whole
    elif not isinstance(node, ast.Constant | ast.Name):
        for container[key] in [*_parts(node), *_SIMPLEST]:
            if len(ast.unparse(container[key])) < len(ast.unparse(node)):
                yield ast.unparse(tree)


def shrunk(case: Case, verdict: Verdict, judge: Callable[[Case], Verdict]) -> Case:
    def still_fails(**changes: Any) -> bool:
        nonlocal case
        candidate = dataclasses.replace(case, **changes)
        if fails := candidate != case and judge(candidate)[:2] == verdict[:2]:
            case = candidate
        return fails

    if verdict.run and not still_fails(runs=(verdict.run,)):
        still_fails(runs=(*case.runs[1:2], verdict.run))
    any(still_fails(sizes=(size,)) for size in case.sizes)
    still_fails(
        sizes=tuple((*size[:3], "dense", *size[4:]) if size[3:] else size for size in case.sizes)
    )
    any(still_fails(sizes=((n, 2, *size[2:]),)) for n in (3, 20) for size in case.sizes)
    for kind in (ast.stmt, ast.expr, ast.stmt, ast.expr, ast.stmt):
        position = 0
        while position < len(list(_places(tree := ast.parse(case.source), kind))):
            edits = _edits(tree, kind, position)
            position += not any(still_fails(source=text + "\n") for text in edits)
    return case
