"""Telling the user which value keeps making a function compile again."""

from __future__ import annotations

import re
from typing import Any

from ad_compiler.frontend.guards.inputs import Inputs
from ad_compiler.frontend.source.sources import signature_of

_VARIABLE = re.compile(r"(?<![\w.'])(?:[asv]\d+(?:_\d+)?|kwargs|target)\b")
_PART = re.compile(r"\.__closure__\[(\d+)\]|\.([^\W\d]\w*)|\['(\w+)'\]")
_PLUMBING = re.compile(r"__\w+__|_data|cell_contents|shape|dtype|get")


class Guards:
    """The conditions of one signature, kept to find out which of them a later call breaks."""

    def __init__(self, inputs: Inputs) -> None:
        self.lines = [*inputs.guards[True], *inputs.guards[False]]
        self.constants = inputs.constants

    def culprit(self, args: tuple[Any, ...], kwargs: dict[str, Any], target: Any) -> str | None:
        """What the first broken guard is about, in the user's words."""
        values = {f"a{position}": value for position, value in enumerate(args)}
        namespace = {**self.constants, **values, "kwargs": kwargs, "target": target}
        paths: dict[str, str] = {}
        for line in self.lines:
            variables, _, source = ("", "", line[1:]) if line[0] == "?" else line.partition(" = ")
            path = _expanded(source, paths)
            if not _passes(line, namespace):
                return _described(path, namespace)
            paths |= dict.fromkeys(_VARIABLE.findall(variables), path)
        return None


def _expanded(text: str, paths: dict[str, str]) -> str:
    return _VARIABLE.sub(lambda found: paths.get(found[0], found[0]), text)


def _passes(line: str, namespace: dict[str, Any]) -> bool:
    try:
        exec(f"if not ({line[1:]}): raise ValueError" if line[0] == "?" else line, namespace)
    except Exception:
        return False
    return True


def _described(condition: str, namespace: dict[str, Any]) -> str | None:
    subject = re.search(r"\b(?:[ac]\d+|kwargs|target)\b(?:\.\w+|\[[^]]*\])*", condition)
    if subject is None:
        return None
    path, names = subject[0], []
    if position := re.match(r"a(\d+)", path):
        names.append(argument_name(namespace["target"], int(position[1])))
    for part in _PART.finditer(path):
        if part[1]:
            names = [eval(path[: part.start()], namespace).__code__.co_freevars[int(part[1])]]
        elif not _PLUMBING.fullmatch(name := part[2] or part[3]):
            names.append(name)
    aspects = {".shape": "shape", ".dtype": "dtype", "type(": "type", "len(": "length"}
    aspect = next((f"the {word} of " for sign, word in aspects.items() if sign in condition), "")
    return f"{aspect}`{'.'.join(names)}`" if names else None


def argument_name(target: Any, position: int) -> str:
    try:
        parameters = signature_of(getattr(target, "construct", target)).parameters.values()
        return [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD][position]
    except (IndexError, TypeError, ValueError):
        return f"argument {position}"
