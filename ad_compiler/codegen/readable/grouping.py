"""Shortens a function that only passes a model's Parameters along, or updates each in turn.

Its calls and its signature take the same arguments in the same order as before.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gast

from ad_compiler.codegen.readable.idioms import HELPERS
from ad_compiler.codegen.readable.naming import edit_blocks, unused_name
from ad_compiler.codegen.readable.syntax import (
    Tree,
    assign,
    expression,
    is_call_of,
    name,
    one_or_tuple,
    tree_of,
)

FEWEST_CALLS = 4  # that become a loop
FEWEST_RELATED = 4  # names that start alike, and become one
FEWEST_UNRELATED = 12


def _names(function: Tree) -> list[str]:
    return [node.id for node in gast.walk(function) if isinstance(node, gast.Name)]


def _callee(statement: Tree) -> str | None:
    """Of a statement that only calls a function on names."""
    call = statement.value if isinstance(statement, gast.Expr) else None
    if isinstance(call, gast.Call) and all(
        isinstance(x, gast.Name) for x in (call.func, *call.args)
    ):
        return call.func.id
    return None


def roll_calls(function: Tree, parameters_of: Callable[[str], Sequence[str]]) -> None:
    """Calls of one function in a row become a loop over their arguments."""
    taken = set(_names(function))

    def rolled(block: list[Tree]) -> Iterator[Tree]:
        for callee, group in itertools.groupby(block, _callee):
            statements = list(group)
            if not (callee and len(statements) >= FEWEST_CALLS and parameters_of(callee)):
                yield from statements
                continue
            columns = zip(*(statement.value.args for statement in statements), strict=True)
            arguments: list[Tree] = []
            varying: dict[str, Tree] = {}
            for wanted, column in zip(parameters_of(callee), columns, strict=True):
                if len({x.id for x in column}) > 1:
                    varying[wanted := unused_name(wanted, taken.union(varying))] = tree_of(column)
                arguments.append(name(wanted if wanted in varying else column[0].id))
            if not varying:
                yield from statements
                continue
            rows = gast.Call(name("zip"), list(varying.values()), [])
            body = [gast.Expr(gast.Call(name(callee), arguments, []))]
            yield gast.For(tree_of(tuple(map(name, varying))), rows, body, [], None)

    edit_blocks(function.body, lambda block: list(rolled(block)))


def _item_of_call(statement: Tree, position: int) -> str | None:
    """The call, if the statement is `name = helper(...)[position]`."""
    if not (isinstance(statement, gast.Assign) and isinstance(statement.targets[0], gast.Name)):
        return None
    item = statement.value
    is_item = isinstance(item, gast.Subscript) and getattr(item.slice, "value", None) == position
    is_of_helper = is_item and any(is_call_of(item.value, helper) for helper in HELPERS)
    return gast.dump(item.value) if is_of_helper else None


def unpack_pairs(function: Tree) -> None:
    """`a = f(x)[0]` and `b = f(x)[1]` become `a, b = f(x)`."""

    def unpacked(block: list[Tree]) -> list[Tree]:
        kept: list[Tree] = []
        for statement in block:
            call = _item_of_call(statement, 1)
            is_pair = call and kept and call == _item_of_call(kept[-1], 0)
            if is_pair and kept[-1].targets[0].id not in _names(statement):
                targets = kept.pop().targets[0], statement.targets[0]
                statement = assign(tree_of(targets), statement.value.value)
            kept.append(statement)
        return kept

    edit_blocks(function.body, unpacked)


def _lists(function: Tree) -> Iterator[list[Tree]]:
    """The places where a starred name may stand for several."""
    subscripts = {id(x.slice) for x in gast.walk(function) if isinstance(x, gast.Subscript)}
    yield function.args.args
    for node in gast.walk(function):
        if isinstance(node, gast.Call):
            yield node.args
        elif isinstance(node, gast.Tuple) and id(node) not in subscripts:
            yield node.elts


def _shared_words(names: Sequence[str]) -> list[str]:
    levels = zip(*(each.split("_")[:-1] for each in names), strict=False)
    return [words[0] for words in itertools.takewhile(lambda words: len(set(words)) == 1, levels)]


def _runs(function: Tree) -> Iterator[list[str]]:
    """Names that are always together, in one order."""
    before, after = defaultdict(set), defaultdict(set)
    listed: Counter[str] = Counter()
    for items in _lists(function):
        texts: list[Any] = [None, *(getattr(item, "id", None) for item in items), None]
        listed.update(texts)
        for a, b in itertools.pairwise(texts):
            after[a].add(b)
            before[b].add(a)
    free = {text for text, count in Counter(_names(function)).items() if listed[text] == count}
    following = {
        a: b
        for a in listed
        for b in after[a]
        if {a, b} <= free and len(after[a]) == len(before[b]) == 1 and a != b
    }
    for first in [text for text in following if text not in following.values()]:
        run = [first]
        while run[-1] in following:
            run.append(following[run[-1]])
        # Arguments of the user's own keep their names, beside a long run of Parameters too.
        while run and "_" not in run[0].removeprefix("d_"):
            del run[0]
        is_related = bool(set(_shared_words(run)) - {"d"}) if run else False
        if len(run) >= (FEWEST_RELATED if is_related else FEWEST_UNRELATED):
            yield run


def _group_name(run: Sequence[str]) -> str:
    start, words = _shared_words(run), [each.split("_") for each in run]
    everywhere = [x for x in words[0][len(start) :] if all(x in each for each in words)]
    if everywhere == ["saved"]:
        return "_".join([*start, "saved"])
    return "_".join([*start, *(x for x in everywhere if not x.isdigit()), "parameters"])


def _sliced(function: Tree, groups: dict[str, tuple[str, int]], taken: set[str]) -> None:
    """The signature takes all from its first run on as one, which the body then divides."""
    parameters = function.args.args
    first = next((k for k, x in enumerate(parameters) if isinstance(x, gast.Starred)), None)
    if first is None:
        return
    function.args.args, rest = parameters[:first], parameters[first:]
    if len(rest) == 1:
        function.args.vararg = rest[0].value
        return
    function.args.vararg = name(whole := unused_name("arguments", taken))
    lengths, lines, start = dict(groups.values()), [], 0
    for is_run, items in itertools.groupby(rest, lambda x: isinstance(x, gast.Starred)):
        for part in ([x.value] for x in items) if is_run else [list(items)]:
            stop = start + (lengths[part[0].id] if is_run else len(part))
            key = "x[start]" if stop == start + 1 else "x[start:stop]"
            lines.append(
                assign(one_or_tuple(part), expression(key, x=name(whole), start=start, stop=stop))
            )
            start = stop
    function.body[:0] = lines


def star_runs(function: Tree) -> None:
    """Each run of names becomes one name with a star."""
    if any(isinstance(x, gast.FunctionDef) for x in gast.walk(function) if x is not function):
        return
    runs, taken = {run[0]: run for run in _runs(function)}, set(_names(function))
    targets = [x.targets[0] for x in gast.walk(function) if isinstance(x, gast.Assign)]
    for target in (x for x in targets if isinstance(x, gast.Tuple)):  # which takes only one star
        inside = sorted(
            (x.id for x in target.elts if getattr(x, "id", None) in runs),
            key=lambda x: len(runs[x]),
        )
        for first in inside[:-1]:
            del runs[first]
    groups: dict[str, tuple[str, int]] = {}
    for first, run in runs.items():
        groups[first] = unused_name(_group_name(run), taken), len(run)
        taken.add(groups[first][0])
    others = {text for run in runs.values() for text in run[1:]}
    for items in list(_lists(function)):
        kept = (item for item in items if getattr(item, "id", None) not in others)
        items[:] = [
            gast.Starred(name(groups[x.id][0]), gast.Load())
            if getattr(x, "id", None) in groups
            else x
            for x in kept
        ]
    _sliced(function, groups, taken)
    _Unstarring().visit(function)


class _Unstarring(gast.NodeTransformer):
    """`(*x,)` is `x`."""

    def visit_Tuple(self, node: Tree) -> Tree:
        self.generic_visit(node)
        is_one_run = len(node.elts) == 1 and isinstance(node.elts[0], gast.Starred)
        return node.elts[0].value if is_one_run else node
