"""Gives a function the arguments that its caller wrote, for readable source.

A view of an array that is written is made anew at each use, also inside a call. So `f(u[i])` would
become a function of `u` and `i`, and `f(u[i + 1])` another. Here such views go back to the caller.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from ad_compiler.ir.nodes import Block, Node, Var, mentioned
from ad_compiler.ir.origin import Origin
from ad_compiler.primitives import memory, views
from ad_compiler.primitives.core import Role, role_of


class _Hoister:
    def __init__(self, body: Block, start: int, is_constant: Callable[[Var], bool]) -> None:
        self.start, self.is_constant = start, is_constant
        self.own = {var for node in body.walk() for var in node.results}
        self.own.update(var for block in body.blocks() for var in block.params)
        self.users: dict[Any, list[Node | None]] = defaultdict(list)  # None: it leaves a region
        for block in body.blocks():
            for var in mentioned(block.results):
                self.users[var].append(None)
            for node in block.nodes:
                for operand in node.operands:
                    self.users[operand].append(node)

    def _is_only_read(self, var: Var) -> bool:
        return all(
            user is not None
            and (user.op is memory.read or (_is_view(user) and self._is_only_read(user.result)))
            for user in self.users[var]
        )

    def is_callers(self, node: Node) -> bool:
        """Whether it is a view from before the call, or the content of a whole array."""
        source: Any = node.operands[0] if len(node.operands) == 1 else None
        if not isinstance(source, Var) or not self.own.isdisjoint(
            mentioned([*node.attrs.values()])
        ):
            return False
        is_outer = source not in self.own
        if node.op is memory.read:
            return is_outer and self.is_constant(source)
        if not (_is_view(node) and node.result.ancestor < self.start):
            return False
        if not (is_outer or (source.node and self.is_callers(source.node))):
            return False
        return source.type.is_value or (
            self.is_constant(source) and self._is_only_read(node.result)
        )

    def replace(self, old: Var, value: Var, moved: set[Node]) -> None:
        """What read a reference then takes a value."""
        for user in (user for user in self.users[old] if user and user not in moved):
            user.operands = [value if x is old else x for x in user.operands]
            if old.type.is_value and old is not value:
                continue
            if user.op is memory.read and len(user.operands) > 1:
                user.op = memory.gather
            elif user.op is memory.read:
                user.op, user.attrs = views.reshape, {"shape": value.type.shape}
            else:
                user.result.type = user.result.type.as_value()
                self.replace(user.result, user.result, moved)

    def share_content(self, read: Node, moved: set[Node]) -> None:
        """An array that is passed whole is not passed again, for the views that the call takes."""
        source: Any = read.operands[0]
        if source not in self.own and self._is_only_read(source):
            self.replace(source, read.result, moved | {read})


def _is_view(node: Node) -> bool:
    return role_of(node.op) is Role.VIEW


def hoist_arguments(
    body: Block, start: int, site: Origin | None, is_constant: Callable[[Var], bool]
) -> list[Node]:
    """Takes them out of the `body` of a call that began at `start`, to run before it.

    `is_constant` says whether the call leaves the memory of a reference as it is.
    """
    hoister = _Hoister(body, start, is_constant)
    before = list(filter(hoister.is_callers, body.walk()))
    moved, values = set(before), dict[int, Var]()
    for block in body.blocks():
        block.nodes = [node for node in block.nodes if node not in moved]
    for node in list(before):
        var, node.origin = node.result, site
        if set(hoister.users[var]) <= moved:
            continue
        if var.ancestor not in values:
            values[var.ancestor] = var if var.type.is_value else var.twin(var.type.as_value())
            if var.type.is_reference:
                before.append(Node(memory.read, [var], {}, [values[var.ancestor]], [], site))
        if values[var.ancestor] is not var and None not in hoister.users[var]:
            hoister.replace(var, values[var.ancestor], moved)
    for read in [node for node in before if node.op is memory.read]:
        hoister.share_content(read, moved)
    return before
