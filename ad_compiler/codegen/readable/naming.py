"""Gives each variable of a function its Python name.

Variables that are never alive together may share a name, so `x = f(x)` stays just that, and the
copies that carry values round a loop disappear.
"""

from __future__ import annotations

import itertools
import keyword
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import gast

from ad_compiler.codegen.readable.syntax import Tree, assign, is_comment, one_or_tuple
from ad_compiler.ir.flow import Partition
from ad_compiler.ir.nodes import COUNTER, OPTIONAL, Var, label
from ad_compiler.ir.types import INDEX
from ad_compiler.primitives import memory
from ad_compiler.primitives.elementwise import add, subtract

_NUMBERED = re.compile(
    rf"(?P<start>\{OPTIONAL}(d_)?)(?P<stem>[^{COUNTER}]+?)({COUNTER}(?P<number>\d+))?"
    r"(?P<end>(_is_used|_share|_negated_share|_scaled|_unmasked|_terms)*)"
)


def variables(tree: Any) -> Iterator[Var]:
    for root in tree if isinstance(tree, list) else [tree]:
        for node in gast.walk(root) if root is not None else ():
            if isinstance(node, gast.Name) and isinstance(node.id, Var):
                yield node.id


def _parts(tree: Tree) -> list[Tree]:
    return tree.elts if isinstance(tree, gast.Tuple) else [tree]


def _pairs(node: Tree) -> list[tuple[Tree, Tree]]:
    """The targets and values of an assignment, if they correspond one to one."""
    targets, values = _parts(node.targets[0]), _parts(node.value)
    unpacks = isinstance(node.targets[0], gast.Tuple) != isinstance(node.value, gast.Tuple)
    return [] if unpacks else list(zip(targets, values, strict=True))


class _Liveness:
    def __init__(self) -> None:
        self.conflicts: dict[Var, set[Var]] = defaultdict(set)
        self.copies: list[tuple[Var, Var]] = []
        self.exclusive: set[Var] = set()
        self.needed: set[int] = set()  # the ids of assignments whose value is used

    def define(self, targets: Collection[Var], live: set[Var], copied: Any = None) -> None:
        for target in targets:
            for other in live.union(targets) - {target, (copied or {}).get(target)}:
                self.conflicts[target].add(other)
                self.conflicts[other].add(target)

    def before(self, block: list[Tree], live: set[Var], after_loop: set[Var]) -> set[Var]:
        for node in reversed(block):
            live = self._before(node, live, after_loop)
        return live

    def _before(self, node: Tree, live: set[Var], after_loop: set[Var]) -> set[Var]:
        if isinstance(node, gast.Assign) and not isinstance(node.targets[0], gast.Subscript):
            targets = set(variables(node.targets))
            is_call = getattr(node.value, "has_effects", False)
            if not (targets & live or is_call):
                return live
            self.needed.add(id(node))
            copied = {t.id: v.id for t, v in _pairs(node) if isinstance(v, gast.Name)}
            self.copies += [
                pair for pair in copied.items() if all(isinstance(x, Var) for x in pair)
            ]
            self.define(targets, live, copied if len(targets) == 1 else None)
            return (live - targets).union(variables(node.value))
        if isinstance(node, gast.If):
            arms = (self.before(arm, live, after_loop) for arm in (node.body, node.orelse))
            return set(variables(node.test)).union(*arms)
        if isinstance(node, gast.For | gast.While):
            index = set(variables(getattr(node, "target", None)))
            head = live.union(variables(getattr(node, "test", None)))
            while not (entry := self.before(node.body, head, live)) - index <= head:
                head = head | (entry - index)
            self.define(index, head.union(variables(node.body)))
            return head.union(variables(getattr(node, "iter", None)))
        if isinstance(node, gast.FunctionDef):
            own = set(variables(node.args))
            self.define(own, entry := self.before(node.body, set(), set()))
            free = entry - own
            self.exclusive |= set(variables(node)) - free
            return live | free
        if isinstance(node, gast.AugAssign) and isinstance(node.target, gast.Name):
            self.define([node.target.id], live)
        return after_loop if isinstance(node, gast.Break) else live.union(variables(node))


def prune(body: list[Tree]) -> set[Var]:
    """Drop the assignments that nothing reads, and return the variables that `body` takes."""
    liveness = _Liveness()
    taken = liveness.before(body, set(), set())

    def is_kept(node: Tree) -> bool:
        is_plain = isinstance(node, gast.Assign) and not isinstance(node.targets[0], gast.Subscript)
        return not is_plain or id(node) in liveness.needed

    edit_blocks(body, lambda block: list(filter(is_kept, block)))
    return taken


def edit_blocks(block: list[Tree], edit: Any) -> None:
    for node in block:
        for inner in (getattr(node, "body", None), getattr(node, "orelse", None)):
            if isinstance(inner, list):
                edit_blocks(inner, edit)
    block[:] = edit(block)


def identifier(text: str) -> str:
    text = unicodedata.normalize("NFKC", text.lstrip(OPTIONAL))
    text = "".join(c if f"_{c}".isidentifier() else "_" for c in text)
    return text if text.isidentifier() else f"_{text}"


def unused_name(wanted: str, taken: Collection[str]) -> str:
    stem = identifier(wanted)
    candidates = itertools.chain([stem], (f"{stem}_{k}" for k in itertools.count(2)))
    return next(c for c in candidates if c not in taken and not keyword.iskeyword(c))


def _preference(var: Var) -> tuple[int, str]:
    """Names that were given come first, then those that describe an operation."""
    if text := label(var):
        return (text[0] == OPTIONAL) + (not var.name or text == f"{OPTIONAL}saved"), text
    scalar = {"i": "n", "b": "flag"}.get(var.type.dtype.kind, "value")
    return 3, "x" if var.type.shape else scalar


def _turn(var: Var) -> tuple[bool, bool]:
    """A running total keeps the name of its gradient, if a share of it wants the same."""
    is_sum = var.node is not None and var.node.op in (add, subtract)
    return _preference(var)[0] > 0, not (is_sum and var.name.startswith(f"{OPTIONAL}d_"))


def _precedence(var: Var) -> tuple[int, int, str]:
    """The gradient by a sum is that by each term, and is known by the name of the whole."""
    rank, text = _preference(var)
    return rank, var.serial * text.startswith(f"{OPTIONAL}d_"), text


def take_names(adjoint: Tree, forward: dict[Var, str]) -> None:
    """Where a forward function has told two values of a variable apart, so does its adjoint.

    It also keeps the names that the forward function has found for extents.
    """
    told_apart = {
        (var.ancestor, var.name): own
        for var, own in forward.items()
        if own in (f"old_{var.name}", f"{var.name}_new", f"{var.name}_running")
    }
    told_apart |= {(var.ancestor, ""): own for var, own in forward.items() if var.type == INDEX}
    for var in variables(adjoint):
        var.name = told_apart.get((var.ancestor, var.name), var.name)


def close_gaps(everyone: Iterable[Var], printed: Iterable[Var]) -> None:
    """Renumbers invented names, so that those which are printed come first."""
    parts = {var: found for var in everyone if (found := _NUMBERED.fullmatch(var.name))}
    shown = {parts[var].group("stem", "number") for var in printed if var in parts}
    numbers = defaultdict(set)
    for found in parts.values():
        numbers[found["stem"]].add(found["number"])
    for var, found in parts.items():
        stem = found["stem"]
        order = sorted(numbers[stem], key=lambda k: ((stem, k) not in shown, int(k or 1)))
        place = order.index(found["number"])
        var.name = found["start"] + stem + f"{COUNTER}{place + 1}" * (place > 0) + found["end"]


def give_names(function: Tree, reserved: Collection[str]) -> dict[Var, str]:
    liveness, groups = _Liveness(), Partition()
    parameters = list(variables(function.args))
    liveness.define(parameters, liveness.before(function.body, set(), set()))
    members: dict[Var, set[Var]] = {var: {var} for var in variables(function)}
    conflicts, everyone = liveness.conflicts, list(members)
    named_copies = {(a.name, b.name) for a, b in liveness.copies}
    # In the order of the text, so that a passing value takes the name of its source.
    for pair in reversed(liveness.copies):
        a, b = map(groups.find, pair)
        names = {v.name for v in members[a] | members[b] if v.name[:1] not in OPTIONAL}
        if named_copies.issuperset(itertools.permutations(names)) and len(names) == 2:
            names = {re.sub(r"_v?\d+$", "", name) for name in names}  # it is copied there and back
        is_apart = (a in liveness.exclusive) != (b in liveness.exclusive)
        if a is not b and not conflicts[a] & members[b] and len(names) < 2 and not is_apart:
            groups.union(a, b)
            members[a] |= members.pop(b)
            conflicts[a] |= conflicts[b]
    names_of: dict[Var, str] = {}
    spelt = (node.id for node in gast.walk(function) if isinstance(node, gast.Name))
    fixed = {*reserved, *(text for text in spelt if isinstance(text, str))}  # with its builtins
    in_order = sorted(_in_text_order(function), key=_turn)
    given = (identifier(var.name) for var in members if var.name[:1] not in OPTIONAL)
    meanings = {text: text for text in given}
    # A loop goes on from a copy of these, since the first value is still needed.
    restarted = {groups.find(a) for a, b in liveness.copies if groups.find(a) is not groups.find(b)}
    for group in dict.fromkeys(map(groups.find, [*parameters, *in_order])):
        is_exclusive = bool(members[group] & liveness.exclusive)
        rivals = (
            names_of
            if is_exclusive
            else set(map(groups.find, conflicts[group] | liveness.exclusive))
        )
        taken = fixed.union(names_of[rival] for rival in rivals if rival in names_of)
        rank, wanted = _preference(min(members[group], key=_precedence))
        stem = identifier(wanted)
        is_given = rank == 0 or (
            rank == 1 and stem.startswith("d_") and not stem.endswith("_scaled")
        )
        # A name stands for one thing: only what was given the same name may share one.
        taken.update(text for text, meaning in meanings.items() if meaning != stem or not is_given)
        # A number would make it a version of the user's variable, or the gradient by one.
        if is_given and stem in taken and stem not in fixed:
            is_copy = all(x.node is not None and x.node.op is memory.read for x in members[group])
            later = f"{stem}_running" if group in restarted else f"{stem}_new"
            other = f"old_{stem.removeprefix('old_')}" if is_copy else later
            part = "total" if rank == 0 else "share"
            is_apart = members[group] <= set(parameters)  # two parameters are two things
            stem = stem if is_apart else f"{stem}_{part}" if stem[:2] == "d_" else other
        names_of[group] = unused_name(stem, taken)
        stem = identifier(wanted)
        meanings[names_of[group]] = stem
    for node in gast.walk(function):
        if isinstance(node, gast.Name) and isinstance(node.id, Var):
            node.id = names_of[groups.find(node.id)]
    edit_blocks(function.body, _tidied)
    return {var: names_of[groups.find(var)] for var in everyone}


def _in_text_order(node: Any) -> Iterator[Var]:
    if isinstance(node, gast.Name) and isinstance(node.id, Var):
        yield node.id
    for child in gast.iter_child_nodes(node):
        yield from _in_text_order(child)


def _tidied(block: list[Tree]) -> list[Tree]:
    """Without copies of a name to itself, empty arms, and comments on nothing."""
    kept: list[Tree] = []
    for node in block:
        if isinstance(node, gast.Assign) and (pairs := _pairs(node)):
            is_gradient = getattr(pairs[0][0], "id", "").startswith("d_")
            pairs = [(t, v) for t, v in pairs if getattr(t, "id", 0) != getattr(v, "id", 1)]
            if not pairs:
                if is_gradient and kept and is_comment(kept[-1]):
                    kept[-1].is_cited = True
                continue
            node = assign(*(one_or_tuple(side) for side in zip(*pairs, strict=True)))
        if isinstance(node, gast.If) and not node.body:
            node.test, node.body, node.orelse = gast.UnaryOp(gast.Not(), node.test), node.orelse, []
        if isinstance(node, gast.If) and _is_plain_elif(node.orelse):
            del node.orelse[0]
        if getattr(node, "body", True):
            kept.append(node)
    tidied, caption = [], None
    for node, after in itertools.zip_longest(kept, kept[1:]):
        if not is_comment(node):
            caption = None if hasattr(node, "body") else caption
        elif after is None or not _needs_caption(node, after) or node.value.id == caption:
            continue
        else:
            caption = node.value.id
        tidied.append(node)
    return tidied


def _is_plain_elif(arm: list[Tree]) -> bool:
    """Whether it is a branch under a caption, whose test cannot fail and so needs none."""
    if len(arm) != 2 or not is_comment(arm[0]) or not isinstance(arm[1], gast.If):
        return False
    is_check = isinstance(arm[1].body[0], gast.Raise) or not is_comment(arm[1].body[0])
    parts = gast.walk(arm[1].test)
    return not (is_check or any(isinstance(x, gast.Call | gast.Subscript) for x in parts))


def _needs_caption(caption: Tree, node: Tree) -> bool:
    if is_comment(node):
        return getattr(caption, "is_cited", False)
    is_plain = all(
        isinstance(x, gast.Name | gast.Tuple | gast.Load | gast.Return) for x in gast.walk(node)
    )
    return not is_plain
