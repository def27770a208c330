"""The user's code beside its forward and adjoint, as HTML that needs no script and no network."""

from __future__ import annotations

import functools
import hashlib
import html
import linecache
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ad_compiler.ir.origin import Origin

Place = tuple[str, int]  # a file and a line


class Note(NamedTuple):
    """Figures for one of the user's lines, and how strongly to mark them, from 0 to 1."""

    texts: Sequence[str]
    heat: float


_STYLE = """
& { display: flex; flex-wrap: wrap; gap: 12px; font: 13px/1.5 ui-monospace, monospace; }
& section { flex: 1 1 340px; min-width: 0; border: 1px solid #d0d7de; border-radius: 6px;
  background: #fff; color: #1f2328; overflow-x: auto; }
& header { padding: 6px 10px; background: #f6f8fa; font: 600 13px system-ui, sans-serif; }
& section div { padding: 0 10px; white-space: pre; min-height: 1.5em; min-width: max-content; }
& a { color: inherit; text-decoration: underline dotted; }
& a:target { background: #ddf4ff; }
& .number { color: #8c959f; user-select: none; }
"""
_CALLED = re.compile(r"\w+(?=(</span><span[^>]*>)?\()")  # in a line that may be coloured


def _highlighted(text: str) -> tuple[list[str], str]:
    """Escaped lines, and the rules that colour them if Pygments is there."""
    try:
        from pygments import highlight
        from pygments.formatters import HtmlFormatter
        from pygments.lexers import PythonLexer
    except ImportError:
        return html.escape(text).split("\n"), ""
    formatter = HtmlFormatter(nowrap=True, classprefix="ad-")
    lines = highlight(text, PythonLexer(stripnl=False), formatter).split("\n")
    return lines, "\n".join(formatter.get_token_style_defs("&"))


def _excerpts(origins: list[Origin]) -> Iterator[tuple[Place | None, str]]:
    """Each function that has a part in the code, from its `def` to its last line that does."""
    spans: dict[tuple[str, str], list[Origin]] = {}
    for origin in origins:
        spans.setdefault((origin.file, origin.function), []).append(origin)
    shown: dict[str, dict[int, str]] = {}
    for (file, function), members in spans.items():
        lines, numbers = linecache.getlines(file), [origin.line for origin in members]
        header = re.compile(rf"\s*def {re.escape(function)}\b")
        above = range(min(*numbers, len(lines)), 0, -1)
        first = next((k for k in above if header.match(lines[k - 1])), min(numbers))
        texts = shown.setdefault(file, {})
        texts |= {origin.line: origin.text for origin in members}
        texts |= dict(enumerate(map(str.rstrip, lines[first - 1 : max(numbers)]), first))
    for file, texts in shown.items():
        for number, text in sorted(texts.items()):
            if number - 1 not in texts:
                yield None, f"# {Origin(file, number, '', '').label()}"
            yield (file, number), text


def _places(code: str, captions: Mapping[str, Origin]) -> Iterator[list[Place]]:
    """For each generated line, the user's line that it comes from and the calls that led there."""
    current: list[Place] = []
    for line in code.split("\n"):
        if origin := captions.get(line.strip()):
            current = [(each.file, each.line) for each in origin.visible()]
        elif not line.startswith(" "):
            current = []
        yield current


def _linked(code: str, lines: list[str], functions: set[str], prefix: str) -> Iterator[str]:
    """A call links to its function, and each function of a pair to the other."""

    def link(text: str, found: re.Match[str]) -> str:
        if (name := found[0]) not in functions or text.lstrip().startswith("#"):
            return name
        if not text.startswith(f"def {name}("):
            return f'<a href="#{prefix}-{name}">{name}</a>'
        stem, _, kind = name.rpartition("_")
        other = f"{stem}_{'forward' if kind == 'adjoint' else 'adjoint'}"
        target = other if other in functions else name
        return f'<a id="{prefix}-{name}" href="#{prefix}-{target}">{name}</a>'

    for text, line in zip(code.split("\n"), lines, strict=False):
        yield _CALLED.sub(functools.partial(link, text), line)


def fragment(
    forward: str,
    adjoint: str,
    captions: Mapping[str, Origin],
    columns: Sequence[str],
    notes: Mapping[Place, Note],
) -> str:
    """Pointing at a line marks the lines that were made from it, or from the same line."""
    # A notebook may show several, each with its own numbering.
    own = f"ad-{hashlib.sha256(f'{forward}{adjoint}{[*captions]}'.encode()).hexdigest()[:10]}"
    functions = set(re.findall(r"^def (\w+)", f"{forward}\n{adjoint}", re.MULTILINE))
    excerpts = list(_excerpts([each for x in captions.values() for each in x.visible()]))
    numbers = {place: k for k, (place, _) in enumerate(excerpts) if place}

    def row(places: list[Place], content: str) -> str:
        classes = [f"from{numbers[place]}" for place in places]
        classes += [f"is{numbers[place]}" for place in places[:1]]
        return f'<div class="{" ".join(classes)}">{content}</div>'

    def margin(note: Note | None) -> str:
        texts, heat = note or Note([""] * len(columns), 0)
        style = f' style="background: rgb(255 120 60 / {heat / 2:.2f})"' * bool(heat)
        return f"<span{style}>{''.join(f'{text:>11}' for text in texts)} </span>" * bool(columns)

    lines, colours = _highlighted("\n".join(text for _, text in excerpts))
    panes = {
        "Source": [row([], margin(Note(columns, 0)))] * bool(columns)
        + [
            row(
                [place],
                f'{margin(notes.get(place))}<span class="number">{place[1]:3} </span>{line}',
            )
            if place
            else row([], line)
            for (place, _), line in zip(excerpts, lines, strict=False)
        ]
    }
    for title, code in (("Forward", forward.rstrip()), ("Adjoint", adjoint.rstrip())):
        linked = _linked(code, _highlighted(code)[0], functions, own)
        panes[title] = list(map(row, _places(code, captions), linked))
    marks = [f"&:has(.is{k}:hover) .from{k} {{ background: #fff3bf; }}" for k in numbers.values()]
    body = "".join(
        f"<section><header>{title}</header>{''.join(rows)}</section>"
        for title, rows in panes.items()
    )
    style = "\n".join([_STYLE, colours, *marks]).replace("&", f".{own}")
    return f'<style>{style}</style>\n<div class="{own}">{body}</div>\n'


def document(title: str, content: str) -> str:
    head = f'<meta charset="utf-8">\n<title>{html.escape(title)}</title>'
    return f'<!doctype html>\n<html lang="en">\n{head}\n{content}</html>\n'
