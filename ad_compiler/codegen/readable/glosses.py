"""Comments that say, in the user's own words, what each invented name stands for."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping

import gast

from ad_compiler.codegen.readable.naming import identifier
from ad_compiler.codegen.readable.syntax import Tree, comment
from ad_compiler.ir.nodes import ALSO, OPTIONAL, Block, Var, defined, negated


def meanings(bodies: Iterable[Block]) -> dict[str, str]:
    """By name. One that stands for several things has none."""
    found: dict[str, set[str]] = {}
    doubles: dict[str, set[str]] = {}
    for var in (x for body in bodies for block in body.blocks() for x in defined(block)):
        if var.name and (var.meaning.lstrip(OPTIONAL) or var.name[0] != OPTIONAL):
            text = var.meaning if var.name[0] == OPTIONAL else ""
            found.setdefault(identifier(var.name), set()).add(text)
        if var.name[:1] not in OPTIONAL and not var.name.startswith("d_"):
            text = var.meaning if var.meaning.startswith(ALSO) else ""
            doubles.setdefault(identifier(var.name), set()).add(text)
    both = (*found.items(), *doubles.items())
    return {name: texts.pop() for name, texts in both if len(texts) == 1 and all(texts)}


def telling(constant_names: Mapping[float, str]) -> dict[str, str]:
    """By the digits of each number. A short one might come from a rule by chance."""
    return {
        repr(abs(value)): text if value > 0 else negated(text)
        for value, text in constant_names.items()
        if text and math.isfinite(value) and float(f"{value:.2g}") != value
    }


def _mentions(statement: Tree) -> Iterator[str]:
    """In its first line, unless that only unpacks what was saved."""
    is_unpacking = isinstance(statement, gast.Assign) and not isinstance(statement.value, gast.Call)
    if is_unpacking and isinstance(statement.targets[0], gast.Tuple):
        return
    for field, child in gast.iter_fields(statement):
        for part in child if isinstance(child, list) else [child]:
            if field not in ("body", "orelse") and isinstance(part, gast.AST):
                leaves = (x for x in gast.walk(part) if isinstance(x, gast.Name | gast.Constant))
                yield from (x.id if isinstance(x, gast.Name) else repr(x.value) for x in leaves)


def explain(function: Tree, names: dict[Var, str], meanings: dict[str, str]) -> None:
    """In place, above the first statement that has each name or its gradient."""
    pending = dict(meanings)
    by_chance = {x for var, x in names.items() if var.meaning == OPTIONAL}
    known = {x for var, x in names.items() if var.name and identifier(var.name) == x} - by_chance

    def explained(block: list[Tree]) -> Iterator[Tree]:
        for statement in block:
            for name in _mentions(statement):
                stem = name if name in pending else name.removeprefix("d_")
                if stem in pending and (name in known or name[0].isdigit()):
                    yield comment(f"  {stem} is {pending.pop(stem)}")
            if places := getattr(getattr(statement, "value", None), "adds_to", ()):
                yield comment(f"  this adds to {', '.join(place.id for place in places)}")
            for field in ("body", "orelse"):
                if isinstance(inner := getattr(statement, field, None), list):
                    inner[:] = explained(inner)
            yield statement

    function.body[:] = explained(function.body)
