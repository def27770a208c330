"""Breaks lines that are too long, inside brackets and at the loosest operator first."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Iterator

WIDTH = 100
MOST_COMMENT_LINES = 4
INDENT = "    "
_BETWEEN_FACTORS = re.compile(r"(\s+)|(?<![*/])(?=[*/][^*/])")

_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# Where a line may break, from the loosest to the tightest. A comma stays on its line.
_BREAKS = (
    r", ",
    r" (?=else )",
    r" (?=if )",
    r" (?=or |and )",
    r" (?=[<>]=? |[=!]= )",
    r" (?=[|&^] )",
    r" (?=[-+] )",
    r" (?=[*/@%] |// )",
)
_HEAD = re.compile(r"(return |(?:el)?if |while |[^=]*? [-+]?= )(.*?)(:?)")


def _masked(text: str) -> str:
    """With the inside of strings and brackets blanked out."""
    text, depth, kept = re.sub(_STRING, lambda found: "_" * len(found[0]), text), 0, []
    for character in text:
        depth -= character in ")]"
        kept.append("_" if depth else character)
        depth += character in "(["
    return "".join(kept)


def _pieces(text: str) -> list[str]:
    masked = _masked(text)
    for pattern in _BREAKS:
        if cuts := [found.end() for found in re.finditer(pattern, masked)]:
            return [text[a:b].rstrip() for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    return [text]


def _cut(content: str, room: int) -> list[str]:
    """Literals in a row are one string."""
    return textwrap.wrap(
        content, room, drop_whitespace=False, replace_whitespace=False, expand_tabs=False
    )


def _opened(text: str, margin: str) -> Iterator[str]:
    """With its longest bracket's content on lines of its own."""
    spans = [found.span(1) for found in re.finditer(r"[(\[](_+)[)\]]", _masked(text))]
    found, room = re.match(_STRING, text), max(WIDTH - len(margin) - 16, 20)
    if found and len(parts := _cut(ast.literal_eval(found[0]), room)) > 1:
        yield from (margin + repr(part) for part in parts[:-1])
        yield from _filled(repr(parts[-1]) + text[found.end() :], margin)
    elif spans:
        start, stop = max(spans, key=lambda span: span[1] - span[0])
        yield from _head_or_tail(text[:start], margin)
        yield from _filled(text[start:stop], margin + INDENT)
        yield from _head_or_tail(text[stop:], margin)
    else:
        yield margin + text


def _head_or_tail(text: str, margin: str) -> Iterator[str]:
    """Text that ends with an opening bracket, or begins with a closing one."""
    if len(margin + text) <= WIDTH:
        yield margin + text
    elif text[0] in ")]":
        first, *others = _opened(f" {text[1:]}", margin)
        yield from (margin + text[0] + first[len(margin) + 1 :], *others)
    else:
        *others, last = _opened(text[:-1], margin)
        yield from (*others, last + text[-1])


def _filled(text: str, margin: str) -> Iterator[str]:
    """For text that stands inside a bracket."""
    if len(margin + text) <= WIDTH:
        yield margin + text
        return
    pieces, line = _pieces(text), ""
    if len(pieces) == 1 or (len(pieces) == 2 and not pieces[1]):
        yield from _opened(text, margin)
        return
    for piece in pieces:
        if line and len(f"{margin}{line} {piece}") > WIDTH:
            yield from _filled(line, margin)
            line = ""
        line = f"{line} {piece}".lstrip()
    yield from _filled(line, margin)


def wrapped(line: str) -> list[str]:
    """One statement, or the header of one."""
    if len(line) <= WIDTH:
        return [line]
    text = line.lstrip()
    margin = line[: len(line) - len(text)]
    if text.startswith("#"):
        wrapper = textwrap.TextWrapper(
            max(WIDTH, len(margin) + 20),
            initial_indent=margin,
            subsequent_indent=f"{margin}#     ",
            max_lines=MOST_COMMENT_LINES,
            placeholder=" ...",
            break_on_hyphens=False,
        )
        if max(map(len, text.split())) > WIDTH // 2:  # a formula without spaces
            wrapper.wordsep_simple_re = _BETWEEN_FACTORS
        return wrapper.wrap(text)
    if (found := _HEAD.fullmatch(_masked(text))) is None or text.startswith(("def ", "for ")):
        return list(_opened(text, margin))
    head, value, colon = (text[slice(*found.span(k))] for k in (1, 2, 3))
    is_one_bracket = len(_pieces(value)) == 1 and value[-1] in ")]"
    first = _masked(value).find("(") + 1
    opening = len(margin + head) + (first if is_one_bracket and first else len(value.split()[0]))
    lines: list[str] = []
    if opening > WIDTH and head.endswith(" = ") and len(_pieces(head[:-3])) > 1:
        lines, head = [f"{margin}(", *_filled(head[:-3], margin + INDENT)], ") = "
    if len(margin + head + value + colon) <= WIDTH:
        return [*lines, margin + head + value + colon]
    if is_one_bracket and (lines or opening <= WIDTH):
        start, *others = _opened(value + colon, margin)
        if len(margin + head + start.lstrip()) <= WIDTH:
            return [*lines, margin + head + start.lstrip(), *others]
    return [
        *lines,
        *_head_or_tail(f"{head}(", margin),
        *_filled(value, margin + INDENT),
        f"{margin}){colon}",
    ]
