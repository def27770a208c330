"""Constant propagation for small arrays, while they are being staged.

An array that no input reaches is still staged, since the program may write data into it later.
Beside that its elements are tracked here, so that they can be keys, sizes and conditions.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ad_compiler.frontend.state.limits import LARGEST_KNOWN
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import Block, Const, Node, Operand, Var, mentioned
from ad_compiler.ir.origin import CompileError
from ad_compiler.primitives import memory, views
from ad_compiler.primitives.core import Role, is_view, role_of, root_of

_STORES = (memory.write, memory.accumulate)


class NeedsKnownArray(CompileError):
    """A refusal that taking captured arrays as constants may cure."""


class KnownArrays:
    def __init__(self) -> None:
        # For each array that owns its memory: its elements now, and the block that made it.
        self._arrays: dict[Var, tuple[Any, Block | None]] = {}
        self._stored: dict[Var, int] = {}  # when each was last written
        # When the innermost open loop or function began. Its body may yet write to older arrays.
        self._horizon: int | None = None
        self._arm: Block | None = None
        # For each open attempt: the arrays that it has changed or lost, as they were before.
        self._before: list[dict[Var, tuple[Any, int]]] = []

    def of(self, operand: Operand) -> Any:
        """The value that `operand` has at the cursor, or None."""
        if isinstance(operand, Const):
            return np.asarray(operand.value, operand.type.dtype)
        root = root_of(operand)
        if root not in self._arrays:
            return None
        is_older = self._horizon is not None and root.serial < self._horizon
        if is_older and not root.is_input:
            return None
        return self._viewed(operand, root, self._arrays[root][0])

    def _viewed(self, operand: Any, root: Var, data: Any) -> Any:
        if operand is root:
            return data
        view = operand.node
        may_be_copy = view.op is views.reshape and self._stored.get(root, -1) > operand.serial
        base = None if may_be_copy else self._viewed(view.operands[0], root, data)
        return None if base is None else _evaluated(view, [base])

    def enter(self, parameter: Var, data: Any) -> None:
        """An input whose elements are guarded, and which the program is taken not to write to."""
        self._arrays[parameter] = np.array(data), None

    def note(self, node: Node, block: Block) -> None:
        """Follow a node that has just been appended to `block`."""
        role = role_of(node.op)
        if role is Role.PURE:
            values = self._all(node.operands)
            if values is not None and (data := _evaluated(node, values)) is not None:
                self._arrays[node.result] = data, block
        elif node.op in _STORES:
            self._store(node, block)
        elif role is not Role.VIEW and node.op not in (memory.check, memory.display):
            # These may get other names, through which a write would go unseen.
            for each in (*node.operands, *(x for region in node.regions for x in region.results)):
                self._take_out(root_of(each))

    def _all(self, operands: Sequence[Operand]) -> list[Any] | None:
        if not all(isinstance(x, Const) or root_of(x) in self._arrays for x in operands):
            return None
        values = list(map(self.of, operands))
        return None if any(x is None for x in values) else values

    def _store(self, node: Node, block: Block) -> None:
        values, root = self._all(node.operands), root_of(target := node.operands[0])
        data, home = self._take_out(root)
        if values is None or home is not block or not _is_surely_shared(target):
            return
        data = data.copy()
        with contextlib.suppress(IndexError, ValueError):  # a check keeps it from running
            node.op.evaluate(place := self._viewed(target, root, data), *values[1:])
            if np.may_share_memory(place, data):
                self._arrays[root], self._stored[root] = (data, home), sizes.now()

    def _take_out(self, root: Any) -> tuple[Any, Block | None]:
        if root in self._arrays:
            for before in self._before:
                before.setdefault(root, (self._arrays[root], self._stored.get(root, -1)))
        return self._arrays.pop(root, (None, None))

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """For nodes that are taken back if an exception is raised."""
        start = sizes.now()
        self._before.append({})
        try:
            yield
        except BaseException:
            for root, old in self._before[-1].items():
                self._arrays[root], self._stored[root] = old
            self.forget_since(start)
            raise
        finally:
            self._before.pop()

    def forget_since(self, time: int) -> None:
        """The nodes from then on have been changed or taken back."""
        for root in [x for x in self._arrays if max(x.serial, self._stored.get(x, -1)) >= time]:
            del self._arrays[root]

    def arm(self) -> Block:
        """A block for a branch to enter next. It runs at most once, and in its turn."""
        self._arm = Block()
        return self._arm

    @contextlib.contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer = self._horizon
        if block is not self._arm:
            self._horizon = sizes.now()
        try:
            yield
        finally:
            self._horizon = outer


def _is_surely_shared(view: Any) -> bool:
    if not is_view(view):
        return True
    return view.node.op in (views.index, views.transpose) and _is_surely_shared(
        view.node.operands[0]
    )


def _evaluated(node: Node, values: Sequence[Any]) -> Any:
    if len(node.results) != 1 or node.op.evaluate is None:
        return None
    type = node.result.type
    size = sizes.static_size(type.shape)
    if size is None or size > LARGEST_KNOWN or any(mentioned([*node.attrs.values()])):
        return None
    try:
        data = np.asarray(node.op.evaluate(*values, **node.attrs), type.dtype)
    except (IndexError, ValueError, ArithmeticError):  # the program fails here, or earlier
        return None
    return data if data.shape == type.shape else None
