"""The comment on a function whose name was taken by another version of it."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ad_compiler.codegen.readable import syntax
from ad_compiler.ir.origin import Origin

_GUARDS = re.compile(r"\b(times|over|masked_matmul)\(")
_EXACT_SLOPE = ") ** (-2)"  # of a cosh
_MOST_LISTED = 2


def _code(text: str) -> str:
    return re.sub(r"\s*#.*", "", text).strip()


def _gradients(text: str) -> set[str]:
    return set(re.findall(r"\bd_\w+", _code(text).rpartition("\n")[2]))


def _lines(text: str) -> set[str]:
    return {f"line {number}" for number in re.findall(r"# \S+:(\d+)  ", text)}


def _difference(text: str, earlier: Mapping[str, str]) -> str:
    """What a few words can say of an adjoint, beside the `earlier` ones."""
    for name, other in earlier.items():
        if re.sub(r"[\d._]", "", _code(text)) == re.sub(r"[\d._]", "", _code(other)):
            return f" It is {name} but for its numbers."
    first = next(iter(earlier.values()))
    if bool(is_guarded := _GUARDS.search(text)) != bool(_GUARDS.search(first)):
        return f" It needs {'no ' * (not is_guarded)}guards for discarded values."
    for found, verb in ((_gradients, "also gives"), (_lines, "also has")):
        more, fewer = found(text) - found(first), found(first) - found(text)
        if bool(more) != bool(fewer) and len(more | fewer) <= _MOST_LISTED:
            return f" It {verb if more else 'leaves out'} {' and '.join(sorted(more | fewer))}."
    if (_EXACT_SLOPE in _code(text)) != (_EXACT_SLOPE in _code(first)):
        side = "argument, which is exact in the tails" if _EXACT_SLOPE in text else "result"
        return f" It takes the slope of tanh or sigmoid from the {side}."
    return ""


def note(stem: str, site: Origin | None, adjoint: str, earlier: Mapping[str, str]) -> str:
    here = site and site.visible()[0]
    place = f", first used at {here.label()}" if here and not here.internal else ""
    return f"Another version of {stem}{place}.{_difference(adjoint, earlier)}"


def with_note(text: str, note: str) -> str:
    header, _, body = text.strip().partition("\n")
    return f"{header}\n    {syntax.comment(note).value.id}\n{body}"
