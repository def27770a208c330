"""Evaluating an operation for each case of a `Variant`, without a branch where that is possible.

Each case is evaluated in a block of its own, and value numbering then makes one block of them all.
Where they differ only in scalars, all of those are computed and the tag selects among them.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from ad_compiler.frontend.state import variants
from ad_compiler.frontend.state.values import Range, Text, identical, is_scalar
from ad_compiler.frontend.state.variants import Case, Variant
from ad_compiler.ir import sizes
from ad_compiler.ir.builder import Rewriter
from ad_compiler.ir.nodes import Block, Const, Node, Operand, Var, mentioned, type_of
from ad_compiler.ir.types import BOOL, INT64
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory, views
from ad_compiler.tracer.staging import Staged, apply, current

# These only read the values of their scalar operands, so a selected one can stand in.
_TAKE_VALUES = (views.broadcast, views.stack, memory.write, memory.accumulate)
_DEEPEST_FOLD = 6


class _Diverges(BaseException):
    """The cases need a branch."""


def dispatch(machine: Any, variant: Variant, action: Callable[[Any], Any]) -> Any:
    """`action(number)`, where `number` has one type."""
    tag, known = variant.tag.operand, machine.narrowing.known
    cases = [case for case in variant.cases if (tag, case.code, True) in known]
    cases = cases or [case for case in variant.cases if (tag, case.code, False) not in known]

    def on(case: Case) -> Any:
        outer, machine.constants = machine.constants, machine.constants | _constants(variant, case)
        try:
            return action(variant.option(case))
        finally:
            machine.constants = outer

    def one_of(case: Case, *others: Case) -> Any:
        if not others:
            return on(case)
        return machine.branch(variant.is_one_of([case]), lambda: on(case), lambda: one_of(*others))

    if len(cases) < 2:
        return on((cases or variant.cases)[0])
    try:
        with machine.transaction():
            together = _Lockstep(variant)
            return together.merged({c: machine.explore(functools.partial(on, c)) for c in cases})
    except _Diverges:
        machine.split_tags.add(tag)
    return one_of(*cases)


def _constants(variant: Variant, case: Case) -> dict[Operand, Const]:
    """What is known about the fields of a variant in one of its cases."""
    known = {variant.tag.operand: Const(case.code, INT64)}
    if case.constant is not None:
        known[variant.operand] = Const(case.constant.value, variant.dtype)
    return known


def _is_light(node: Node) -> bool:
    """Whether a case that does not need this node may run it all the same."""
    is_pure = isinstance(node.op, ew.Elementwise) or node.op in (ew.cast, memory.copy)
    if node.op in (ew.floor_divide, ew.remainder) and node.result.type.dtype == INT64:
        return isinstance(node.operands[1], Const)  # in readable source, a zero would raise
    return node.op is memory.check or (is_pure and not node.result.type.shape)


def _is_number(value: Any) -> bool:
    if type(value) is int:
        return -(2**63) <= value < 2**63
    if isinstance(value, Staged):
        return not value.ndim and not getattr(type(value), "is_parameter", False)
    return is_scalar(value) and type(value).__module__ in ("builtins", "numpy")


class _Lockstep:
    def __init__(self, variant: Variant) -> None:
        self.variant, self.horizon = variant, sizes.now()
        self.stage: Any = current()
        self.nodes: list[Node] = []
        self.cases: dict[Node, list[Case]] = defaultdict(list)  # those that need each node
        self.renaming: dict[Case, Rewriter] = {}

    def merged(self, paths: dict[Case, Any]) -> Any:
        going = [case for case, path in paths.items() if path.changes is not None]
        if not going or any(paths[case].changes for case in going):
            raise _Diverges
        for case in (*going, *(case for case in paths if case not in going)):
            self._add(case, paths[case].block.nodes)
        for node in self.nodes:
            if not (_is_light(node) or set(going) <= set(self.cases[node])):
                raise _Diverges
            if node.op is not memory.check or self._restrict(node, len(paths)):
                self.stage.builder.block.nodes.append(node)
        return self._value({case: paths[case].value for case in going})

    def _add(self, case: Case, nodes: Sequence[Node]) -> None:
        """Share what earlier cases compute too, and put the other nodes in their turn."""
        is_first = not self.renaming
        rewriter = self.renaming[case] = Rewriter()
        heavy, turn = (node for node in list(self.nodes) if not _is_light(node)), 0
        if any(node.regions for node in nodes):
            raise _Diverges
        if is_first:
            self.nodes = list(nodes)
            self.cases.update({node: [case] for node in nodes})
            return
        for node in nodes:
            rewriter.builder.origin = node.origin
            wanted = node.op, rewriter.operands(node.operands), rewriter.attrs(node)
            before: list[Node] = []
            if _is_light(node):
                free = (each for each in self.nodes if case not in self.cases[each])
                twin = next((n for n in free if (n.op, n.operands, n.attrs) == wanted), None)
            else:
                twin = next(heavy, None)
                before = self._selections(case, twin, *wanted)
            if twin is None:
                self.nodes.insert(turn, twin := rewriter.copy(node))
            position = self.nodes.index(twin)
            if before and position < turn:
                raise _Diverges
            self.nodes[position:position] = before
            turn = max(turn, position + len(before) + 1)
            rewriter.bind(node.results, twin.results)
            self.cases[twin].append(case)

    def _selections(
        self, case: Case, twin: Node | None, op: Any, operands: list[Operand], attrs: Any
    ) -> list[Node]:
        """The nodes that let an operation on arrays serve this case too."""
        if twin is None or (twin.op, twin.attrs, len(twin.operands)) != (op, attrs, len(operands)):
            raise _Diverges
        takes_values = isinstance(op, ew.Elementwise) or op in (ew.cast, *_TAKE_VALUES)
        with self.stage.builder.inside(Block()) as block:
            for k, (old, new) in enumerate(zip(list(twin.operands), operands, strict=True)):
                is_scalar_value = type_of(old) == type_of(new) and type_of(new).is_scalar
                if old != new and not (takes_values and is_scalar_value and (k or twin.results)):
                    raise _Diverges
                twin.operands[k] = self._chosen(case, new, old)
        self.stage.arrays.forget_since(self.horizon)
        return block.nodes

    def _chosen(self, case: Case, own: Operand, other: Operand) -> Operand:
        known = self._folded(own, case)
        if own == other or (known is not None and known == self._folded(other, case)):
            return other
        self.stage.split_tags.add(self.variant.tag.operand)
        return variants.chosen(self.variant.is_one_of([case]), own, other)

    def _folded(self, operand: Operand, case: Case) -> Const | None:
        """The value of `operand` in this case, if it follows from the constants of the cases."""
        known = self.stage.constants | _constants(self.variant, case)

        def fold(operand: Operand, depth: int) -> Const | None:
            if isinstance(operand, Const) or operand in known:
                return known.get(operand, operand)
            node = operand.node if isinstance(operand, Var) else None
            # An array without axes that was there before may have been written to.
            is_fixed = self._is_new(operand) or operand in self.stage.numbers
            if not (depth and node and is_fixed and _is_light(node)):
                return None
            operands: Any = [fold(x, depth - 1) for x in node.operands]
            return None if None in operands else ew.fold_constants(node.op, operands, node.attrs)

        return fold(operand, _DEEPEST_FOLD)

    def _restrict(self, check: Node, count: int) -> bool:
        """Make a check apply to its own cases alone, and say whether any of them can fail it."""
        flag, passed = check.operands[0], Const(True, BOOL)
        cases = [case for case in self.cases[check] if self._folded(flag, case) != passed]
        if cases and len(self.cases[check]) < count:
            is_other = apply(ew.logical_not, self.variant.is_one_of(cases))
            check.operands[0] = apply(ew.bitwise_or, is_other, Staged(flag, is_other.kind)).operand
            check.attrs = check.attrs | {"implicit": False, "of": None}
        return bool(cases)

    def _value(self, values: dict[Case, Any]) -> Any:
        first = next(iter(values.values()))
        if all(self._is_same(first, value, case) for case, value in values.items()):
            return first
        if all(type(value) is tuple and len(value) == len(first) for value in values.values()):
            parts = zip(*values.values(), strict=True)
            return tuple(self._value(dict(zip(values, each, strict=True))) for each in parts)
        if not all(map(_is_number, values.values())):
            raise _Diverges
        return self._number({case: self._renamed(value, case) for case, value in values.items()})

    def _is_same(self, first: Any, value: Any, case: Case) -> bool:
        if type(first) is not type(value):
            return False
        if isinstance(value, Staged):
            return value is first or identical(first, self._renamed(value, case))
        if isinstance(value, Range | slice):
            bounds = ((x.start, x.stop, x.step) for x in (first, value))
            return self._is_same(next(bounds), next(bounds), case)
        if isinstance(value, Text):
            return first.template == value.template and self._is_same(
                first.values, value.values, case
            )
        if isinstance(value, tuple) and len(value) == len(first):
            return all(self._is_same(a, b, case) for a, b in zip(first, value, strict=True))
        return identical(first, value)

    def _renamed(self, value: Any, case: Case) -> Any:
        rewriter = self.renaming[case]
        if isinstance(value, Variant):
            return Variant(value.cases, rewriter.operands(value.fields))
        is_new = isinstance(value, Staged) and any(map(self._is_new, mentioned(value.operand)))
        return Staged(rewriter.operand(value.operand), value.kind) if is_new else value

    def _is_new(self, operand: Operand) -> bool:
        return isinstance(operand, Var) and operand.serial >= self.horizon

    def _number(self, values: dict[Case, Any]) -> Any:
        """One number from what each case gives."""
        for case, value in values.items():
            if type(value) is Staged and is_scalar(value):
                if (known := self._folded(value.operand, case)) is not None:
                    values[case] = variants.constant_of(Case(value.dtype, value.kind, known))
            elif isinstance(value, Staged) and not is_scalar(value):
                maker = getattr(value.operand, "node", None)
                if not (self._is_new(value.operand) and maker and _is_light(maker)):
                    raise _Diverges  # selecting would copy an array that has another name
        cases = variants.joined(c for value in values.values() for c in variants.cases_of(value))
        if not variants.can_join(cases):
            raise _Diverges
        # Constants go last, as what the other cases compute often gives them too.
        order = sorted(values, key=lambda case: not isinstance(values[case], Staged))
        rows = {case: variants.fields_of(values[case], cases) for case in order}
        value, tag, *apart = rows[order[0]]
        keeps_tag = all(getattr(row[1], "value", None) == case.code for case, row in rows.items())
        for case in order[1:]:
            value = self._chosen(case, rows[case][0], value)
            flag, (own_tag, *own) = self.variant.is_one_of([case]), rows[case][1:]
            tag = self.variant.tag.operand if keeps_tag else variants.chosen(flag, own_tag, tag)
            apart = [variants.chosen(flag, *pair) for pair in zip(own, apart, strict=True)]
        return variants.rebuilt(cases, [value, tag, *apart])
