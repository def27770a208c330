"""Tells a derivative that is absent from one that was computed to be zero.

At a singular point only the first may win: the slope of `sqrt(x) ** 2` at zero is not zero. Usage
is traced from the singular operation through the values of its block, and where the trace ends, a
derivative that is not zero stands for it.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ad_compiler.ir.builder import Builder
from ad_compiler.ir.nodes import (
    CALL,
    OPTIONAL,
    Block,
    Const,
    Node,
    Operand,
    Var,
    label,
    mentioned,
    type_of,
    uses,
)
from ad_compiler.ir.sizes import Shape
from ad_compiler.ir.types import BOOL, INT64, Type, is_floating
from ad_compiler.primitives import complexes, memory, reductions, views
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives.core import MaskedTerm, Role, Term, is_view, role_of, zeros
from ad_compiler.primitives.masking import is_present
from ad_compiler.transforms.analysis.activity import differentiable_positions
from ad_compiler.transforms.analysis.discards import Discards, has_pole, is_mean, is_steep, mask_of

LONGEST_TRACE = 24
_LEAVES = -1  # as the position of a use: the value is a result of its block

# Where each operand of these is the one that is chosen.
_CHOICES: dict[Any, Callable[..., Term]] = {
    ew.where: lambda k, flag, *_: flag if k == 1 else ew.logical_not(flag),
    ew.relu: lambda k, a: a > 0,
    ew.maximum: lambda k, *x: ew.logical_not(x[1 - k] > x[k]),
    ew.minimum: lambda k, *x: ew.logical_not(x[1 - k] < x[k]),
}
_CHOICES |= {ew.larger: _CHOICES[ew.maximum], ew.smaller: _CHOICES[ew.minimum]}
_SUMS = (ew.alias, ew.add, ew.subtract, ew.negative, ew.cast, reductions.sum, views.broadcast)
_MOVES = (views.index, views.transpose, views.reshape, memory.gather)


class Usage(NamedTuple):
    flags: Term | None  # None where every element is used
    is_exact: bool = True  # no flag comes from the value of a derivative
    is_scaled: bool = False  # a factor on the way may have made the derivative zero


# What the caller of a function does with each result that is active. Most lists are empty.
Usages = dict[Operand, list[Any]]


def share_where_used(partial: Callable[[Term], Term], d: Term, usage: Usage | None) -> Term:
    masked = MaskedTerm(d.builder, d.operand)
    if usage is None or not usage.is_scaled:
        return partial(masked)
    if usage.flags is None:
        return partial(d)
    return ew.where(usage.flags, partial(d), 0 if usage.is_exact else partial(masked))


def is_length(node: Node) -> bool:
    """Whether it is the root of a sum of squares, which has no slope where that is zero."""

    def is_squares(x: Any, depth: int) -> bool:
        if not isinstance(x, Var) or x.node is None or depth > LONGEST_TRACE:
            return False
        op, operands = x.node.op, x.node.operands
        if op in (ew.multiply, reductions.matmul):
            return operands[0] is operands[1] and (op is ew.multiply or not x.type.shape)
        is_sum = op in (ew.add, ew.cast, reductions.sum)
        return op in (ew.square, complexes.squared_modulus) or (
            is_sum and all(is_squares(y, depth + 1) for y in operands)
        )

    return (
        node.op is ew.sqrt and not node.result.type.is_complex and is_squares(node.operands[0], 0)
    )


def _is_positive(x: Any, is_strict: bool, depth: int = 0) -> bool:
    """Whether it is above zero, or unless `is_strict` not below, wherever it is not NaN."""
    if type_of(x).is_complex:
        return False
    if isinstance(x, Const):
        return x.value > 0 or (x.value == 0 and not is_strict)
    if not isinstance(x, Var) or x.node is None or depth > LONGEST_TRACE // 3:
        return False
    op, operands = x.node.op, x.node.operands

    def holds(k: int, is_strict: bool) -> bool:
        return _is_positive(operands[k], is_strict, depth + 1)

    if op is ew.add and is_floating(x.type.dtype):
        return any(holds(k, is_strict) and holds(1 - k, False) for k in (0, 1))
    if op in (views.broadcast, ew.sqrt, *_MOVES):
        return holds(0, is_strict)
    if is_strict or not is_floating(x.type.dtype):
        return False
    if op in (ew.square, ew.absolute, ew.exp) or (op is ew.multiply and operands[0] is operands[1]):
        return True
    if op is ew.divide:
        return holds(0, False) and (holds(1, False) or is_mean(x.node))
    return op is reductions.sum and holds(0, False)


def needs_trace(node: Node, discards: Discards, is_nested: bool) -> bool:
    """For a node whose result may be discarded: whether a computed zero may meet a slope of inf."""
    if not is_steep(node):
        is_off_pole = node.op in (ew.divide, ew.log) and _is_positive(node.operands[-1], True)
        return has_pole(node) and node.result in discards.saturated and not is_off_pole
    if node.op in (ew.sqrt, ew.power) and _is_positive(node.operands[0], is_strict=True):
        return False
    return is_nested or not (is_length(node) or node.result in discards.lengths)


def traced_values(discards: Discards) -> set[Var]:
    """The values whose usage reverse mode may ask for, in a block without calls."""
    found: set[Var] = set()
    for block in discards.activity.body.blocks():
        elementwise = (node for node in block.nodes if isinstance(node.op, ew.Elementwise))
        masked = filter(discards.needs_mask, elementwise)
        front = {node.result for node in masked if needs_trace(node, discards, False)}
        uses = Uses(block, Builder(), discards, None)
        for _ in range(2 * LONGEST_TRACE):
            found |= front
            front = {later for var in front for later in uses.followed(var)} - found
    return found


def _is_traceable(node: Node | None) -> bool:
    return node is not None and (isinstance(node.op, ew.Elementwise) or node.op in _SUMS + _MOVES)


def _takes_all(index: Node) -> bool:
    """Whether it only adds or drops axes of one element."""
    extents = ([n for n in type_of(x).shape if n != 1] for x in (index.operands[0], index.result))
    spans = (item for item in index.attrs["items"] if isinstance(item, views.Span))
    return operator.eq(*extents) and all(span.step == 1 for span in spans)


def _is_by_constant(node: Node) -> bool:
    factors = {ew.multiply: node.operands, ew.divide: node.operands[1:]}.get(node.op, ())
    return any(isinstance(factor, Const) for factor in factors)


def _any(flags: Term, shape: Shape) -> Term:
    """Undo the broadcasting of an operand of `shape`."""
    if flags.shape and not shape:
        return reductions.any(flags, axes=tuple(range(flags.rank)), keepdims=False)
    extra = flags.rank - len(shape)
    axes = (*range(extra), *(k for k, n in enumerate(shape, extra) if n == 1 != flags.shape[k]))
    flags = reductions.any(flags, axes=axes, keepdims=True) if axes else flags
    flags = flags.reshape(flags.shape[extra:])
    return flags if flags.shape == shape else flags.astype(INT64).sum_to(shape) > 0


class _Tracer:
    def __init__(self, builder: Builder, discards: Discards) -> None:
        self.builder, self.discards, self.activity = builder, discards, discards.activity

    def term(self, operand: Operand) -> Term:
        return Term(self.builder, operand)

    def _through_elementwise(self, node: Node, position: int, usage: Usage) -> Usage:
        """The same in either direction."""
        is_masked = node.op in (ew.times, ew.over) and position == 1
        mask = node.operands[0] if is_masked else mask_of(node, position, self.activity)
        chosen = None
        if node.op in _CHOICES:
            chosen = _CHOICES[node.op](position, *map(self.term, node.operands))
        elif mask is not None:  # an outer derivative may be by it
            chosen = is_present(self.term(mask))
            usage = usage._replace(is_exact=False, is_scaled=usage.is_scaled or is_masked)
        elif node.op not in _SUMS and not _is_by_constant(node):
            return usage._replace(is_scaled=True)
        if chosen is None:
            return usage
        flags = chosen if usage.flags is None else usage.flags & chosen
        return usage._replace(flags=flags.broadcast_to(self._shape(node.result)))

    def _shape(self, var: Var) -> Shape:
        return var.type.shape

    @staticmethod
    def _joined(parts: Sequence[Usage]) -> Usage:
        flags: Any = {part.flags and part.flags.operand: part.flags for part in parts}
        return Usage(
            None if None in flags else functools.reduce(ew.bitwise_or, flags.values()),
            all(part.is_exact for part in parts),
            any(part.is_scaled for part in parts),
        )


class Uses(_Tracer):
    """For reverse mode: which elements of each value of `block` reach the result."""

    def __init__(
        self,
        block: Block,
        builder: Builder,
        discards: Discards,
        given: Usages | None,
        is_for_reader: bool = False,
    ) -> None:
        super().__init__(builder, discards)
        self.block, self.given, self.is_for_reader = block, given, is_for_reader
        self.in_calls: dict[tuple[Node, int], Usage] = {}  # of operands, as their adjoints tell
        self.cotangents: dict[Var, Term] = {}  # those that are finished
        self._known: dict[Var, Usage | None] = {}
        # Now, since the sweep takes the contexts from the calls as it passes them.
        self._inputs = {
            x: x.attrs["context"].inputs
            for x in block.nodes
            if x.op is CALL and x.attrs.get("context")
        }

    @functools.cached_property
    def _users(self) -> dict[Any, list[tuple[Any, int]]]:
        users: dict[Any, list[tuple[Any, int]]] = defaultdict(list)
        for var in mentioned(self.block.results):
            if self.given is None or var in self.given:
                users[var].append((None, _LEAVES))
        for node in self.block.nodes:
            if node.op is CALL:
                for position in self._inputs.get(node, ()):
                    users[node.operands[position]].append((node, position))
            elif role_of(node.op) not in (Role.PURE, Role.VIEW):
                for var in () if role_of(node.op) is Role.EFFECT else uses(node, extents=False):
                    users[var].append((None, 0))
            elif node.result in self.activity:
                for position in differentiable_positions(node):
                    users[node.operands[position]].append((node, position))
        return users

    def followed(self, var: Var) -> list[Var]:
        """The values whose usage that of `var` is found from."""
        users = [node for node, _ in self._users[var]]
        if var not in self.discards.levels:
            is_sum = len(users) == 1 and users[0] is not None and users[0].op in _SUMS
            return [users[0].result] if is_sum else []
        return [node.result for node in users] if all(map(_is_traceable, users)) else []

    def _beyond(self, var: Var, user: Node | None, position: int) -> Usage | None:
        """What becomes of a value in a function that is given it, or in the caller."""
        if user is not None:
            return self.in_calls.get((user, position))
        usages = self.given[var] if self.given and position == _LEAVES else None
        return self._joined(usages) if usages else None

    def _is_only_summed(self, var: Var) -> bool:
        for _ in range(LONGEST_TRACE):
            (user, position), *others = self._users[var] or [(None, 0)]
            if not others and (usage := self._beyond(var, user, position)):
                return not usage.is_scaled
            if others or user is None or user.op not in _SUMS:
                return not others and self.given is None and var in self.activity.outputs
            var = user.result
        return False

    def of(self, var: Var, depth: int = 0) -> Usage | None:
        if var not in self.discards.levels:
            return Usage(None, is_scaled=not self._is_only_summed(var))
        if var not in self._known:
            beyond = {user: self._beyond(var, *user) for user in self._users[var]}
            users = [user for user in self._users[var] if not beyond[user]]
            is_traced = depth < LONGEST_TRACE and all(_is_traceable(node) for node, _ in users)
            later: Any = [self.of(node.result, depth + 1) for node, _ in users if is_traced]
            if beyond and is_traced and None not in later:
                parts = self._shares(var, list(zip(users, later, strict=True)))
                found = self._joined([*parts, *filter(None, beyond.values())])
            elif var in self.cotangents and not is_view(var):  # a view's may be incomplete
                found = Usage(is_present(self.cotangents[var]), is_exact=False)
            else:
                found = None
            if found and found.flags:
                found.flags.named(f"{OPTIONAL}{label(var).lstrip(OPTIONAL)}_is_used")
            self._known[var] = found
        return self._known[var]

    def _shares(self, var: Var, users: Sequence[tuple[tuple[Node, int], Usage]]) -> list[Usage]:
        """What each user makes of a value. Those that pick from it mark their places together."""
        parts, picks = [], defaultdict(list)
        for (node, position), usage in users:
            if node.op is views.index and not _takes_all(node):
                picks[var.type.rank].append((node, usage))
            elif node.op is memory.gather:
                picks[var.type.rank if usage.flags else len(node.operands) - 1].append(
                    (node, usage)
                )
            else:
                parts.append(self._through(node, position, usage))
        return [*parts, *(self._marked(var, rank, own) for rank, own in picks.items())]

    def _marked(self, var: Var, rank: int, picks: Sequence[tuple[Node, Usage]]) -> Usage:
        """Beyond the first `rank` axes, whole rows are used."""
        shape, dtype = var.type.shape, BOOL if self.is_for_reader else INT64
        kind = Type(dtype, shape[:rank] + (1,) * (len(shape) - rank))
        marks = memory.new.emit(self.builder, zeros(self.builder, kind))
        marks.name = f"{OPTIONAL}{label(var).lstrip(OPTIONAL)}_is_used"
        for node, usage in picks:
            is_slice = node.op is views.index
            place = node.op.emit(self.builder, marks, **node.attrs) if is_slice else marks
            mark = usage.flags.astype(dtype).operand if usage.flags else Const(1, dtype)
            memory.accumulate.emit(self.builder, place, mark, *node.operands[1:])
        flags = self.term(memory.read.emit(self.builder, marks)).astype(BOOL).broadcast_to(shape)
        return self._joined([usage._replace(flags=flags) for _, usage in picks])

    def _through(self, node: Node, position: int, usage: Usage) -> Usage:
        source = node.operands[position]
        shape, op = type_of(source).shape, node.op
        if isinstance(op, ew.Elementwise):
            usage = self._through_elementwise(node, position, usage)
            return usage._replace(flags=usage.flags and _any(usage.flags, shape))
        if op is views.index:
            return usage._replace(flags=usage.flags and usage.flags.reshape(shape))
        if usage.flags is None or op is ew.cast:
            return usage
        if op is views.broadcast:
            return usage._replace(flags=_any(usage.flags, shape))
        terms = map(self.term, (node.result, source))
        return usage._replace(flags=op.vjp(0, usage.flags, *terms, **node.attrs))


class Motion(_Tracer):
    """For forward mode: which elements of each value the tangents of the inputs reach."""

    def __init__(self, rewriter: Any, discards: Discards) -> None:
        super().__init__(rewriter.builder, discards)
        self.rewriter, self.tangents = rewriter, rewriter.partners
        self._known: dict[Var, Usage] = {}

    def term(self, operand: Operand) -> Term:
        return super().term(self.rewriter.operand(operand))

    def _shape(self, var: Var) -> Shape:
        return self.term(var).shape

    def of(self, var: Any, depth: int = 0) -> Usage:
        if var not in self._known:
            node = var.node
            is_dot = node is not None and node.op is reductions.matmul and not var.type.shape
            is_traced = depth < LONGEST_TRACE and (is_dot or _is_traceable(node))
            positions = differentiable_positions(node) if is_traced else ()
            parts = [
                self._through(node, k, self.of(node.operands[k], depth + 1))
                for k in positions
                if node.operands[k] in self.tangents
            ]
            own = is_present(Term(self.builder, self.tangents[var])) if not parts else None
            self._known[var] = self._joined(parts) if parts else Usage(own, is_exact=False)
        return self._known[var]

    def _through(self, node: Node, position: int, usage: Usage) -> Usage:
        flags: Any = usage.flags
        op, attrs = node.op, self.rewriter.attrs(node)
        if isinstance(op, ew.Elementwise):
            usage = usage._replace(flags=flags.broadcast_to(self._shape(node.result)))
            return self._through_elementwise(node, position, usage)
        if op is reductions.matmul:
            return Usage(_any(flags, ()), usage.is_exact, is_scaled=True)
        if op is reductions.sum:
            return usage._replace(flags=op(flags.astype(INT64), **attrs) > 0)
        if op is ew.cast:
            return usage
        indices = self.rewriter.operands(node.operands[1:])
        moved = op.emit(self.builder, flags.operand, *indices, **attrs)
        return usage._replace(flags=Term(self.builder, moved))
