"""Folds constants, shares equal work, forwards stores to loads and hoists what a loop repeats."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ad_compiler.ir import sizes, switches
from ad_compiler.ir.builder import Rewriter, flagged, twins
from ad_compiler.ir.effects import Effect
from ad_compiler.ir.flow import Aliases, effects_of, is_memory
from ad_compiler.ir.nodes import (
    ALSO,
    CHECKPOINT,
    IF,
    LOOP,
    OPTIONAL,
    RECUR,
    RECURSIVE,
    Block,
    Const,
    Node,
    Op,
    Operand,
    Var,
    captured,
    defined,
    mentioned,
    type_of,
    uses,
)
from ad_compiler.ir.origin import line_of
from ad_compiler.ir.sizes import Size
from ad_compiler.ir.types import is_floating, is_inexact
from ad_compiler.primitives import complexes, matrices, memory, reductions, views
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives.core import (
    Primitive,
    Role,
    Routine,
    is_view,
    role_of,
    root_of,
)
from ad_compiler.transforms.cleanup.algebra import RULES, made_by, unstretched
from ad_compiler.transforms.cleanup.dead_code import remove_dead_code
from ad_compiler.transforms.tuning import LOOK_BACK, MOST_ROUNDS, SPECULATED_COST

# These are defined for every operand of the right type.
_TOTAL = (views.transpose, reductions.matmul, reductions.sum, matrices.lu_factor)
# These tell -0.0 from the 0.0 that adding zero makes of it.
_SIGN_READERS = (ew.arctan2, ew.copysign, ew.signbit)
# Their rules could flip the sign of a zero part, and so move a complex number across a branch cut.
_LOSING_SIGNS = (ew.add, ew.multiply, ew.divide)


def reads_signs(node: Node) -> bool:
    return node.op in _SIGN_READERS or complexes.has_cut(node)


def _is_pointwise(op: Op) -> bool:
    return isinstance(op, ew.Elementwise) or op is ew.cast


def _is_arithmetic(op: Any, operands: Sequence[Operand], attrs: dict[str, Any]) -> bool:
    return is_inexact(op.infer(*map(type_of, operands), **attrs).dtype)


def _is_inert(op: Op, *roles: Role) -> bool:
    return role_of(op) in roles and not op.effects


def _cannot_fail(op: Op, operands: Sequence[Operand], attrs: dict[str, Any]) -> bool:
    """Whether a node is safe even where the checks that precede it would have failed."""
    terms = (term for x in operands if isinstance(x, Size) for term in x.terms)
    if any(isinstance(atom, sizes.Apply) for atoms, _ in terms for atom in atoms):
        return False  # it may divide by zero
    if op in (ew.floor_divide, ew.remainder, ew.power):
        return is_inexact(type_of(operands[0]).dtype)
    shapes = [type_of(operand).shape for operand in operands]
    is_static = op is not memory.gather and not any(mentioned([*shapes, *attrs.values()]))
    return op in _TOTAL or _is_pointwise(op) or (is_static and not isinstance(op, Routine))


def _is_cheap_scalar(op: Any, operands: Sequence[Operand]) -> bool:
    is_scalar = all(type_of(operand).is_scalar for operand in operands)
    return (
        is_scalar
        and _is_pointwise(op)
        and _cannot_fail(op, operands, {})
        and op.cost <= SPECULATED_COST
    )


@dataclass
class _Scope:
    block: Block
    owner: Op | None
    is_entered: bool
    is_in_loop: bool
    flags: dict[Operand, bool]  # what its branch and its checks so far have shown
    computed: dict[Hashable, Var] = field(default_factory=dict)
    contents: dict[Any, dict[Any, Operand]] = field(default_factory=dict)  # at its end
    checked_at: int = 0  # when its last check was emitted
    has_acted: bool = False  # it has done something that the caller would see after a failure
    branches: dict[Operand, _Branch] = field(default_factory=dict)  # the last one on each flag


class _Branch(NamedTuple):
    node: Node
    arms: list[_Scope]
    begun: int


def _is_written_negation(x: Operand) -> bool:
    """A reader looks for a minus sign of their own where they put it."""
    if not (isinstance(x, Var) and made_by(x, ew.negative)):
        return False
    return x.meaning not in ("", OPTIONAL) or x.name.startswith(f"{OPTIONAL}minus_")


class _Simplifier(Rewriter):
    def __init__(
        self, block: Block, outside: Callable[[Var], Hashable] | None, is_for_reader: bool
    ) -> None:
        super().__init__()
        self.is_for_reader = is_for_reader
        self.line: Any = None
        self.aliases = Aliases(block, outside)
        self.uses = block.use_counts()
        self.reads_signs = any(map(reads_signs, block.walk()))
        self.visible = self.aliases.reachable(self.aliases.outer)
        self.has_more = False  # another round would find a loop that carries too much
        self.scopes: list[_Scope] = []
        self.levels: dict[Var, int] = {}
        # By alias class: what a reference, with its index arrays, is known to hold.
        self.contents: dict[Any, dict[tuple[Operand, ...], Operand]] = {}

    def scoped(
        self,
        source: Block,
        params: Sequence[Var],
        owner: Op | None,
        is_entered: bool = False,
        flags: dict[Operand, bool] | None = None,
    ) -> Block:
        is_in_loop = owner is LOOP or any(scope.is_in_loop for scope in self.scopes[-1:])
        known = self.contents
        self.contents = {key: dict(entries) for key, entries in known.items()}
        with self.builder.inside(Block(twins(params, self.mapping))) as block:
            self.levels.update(dict.fromkeys(block.params, len(self.scopes)))
            self.scopes.append(_Scope(block, owner, is_entered, is_in_loop, flags or {}))
            block.results = self.splice(source)
            inner = self.finished = self.scopes.pop()
        if self.scopes:
            self.scopes[-1].checked_at = max(self.scopes[-1].checked_at, inner.checked_at)
            self.scopes[-1].has_acted |= inner.has_acted
        inner.contents, self.contents = self.contents, known
        return block

    def _placed(self, node: Node) -> Node:
        self.levels.update(dict.fromkeys(node.results, len(self.scopes) - 1))
        return node

    def emit(self, op: Primitive, *operands: Operand, **attrs: Any) -> Operand:
        """A pure primitive, or something simpler that equals it."""
        result = op.infer(*map(type_of, operands), **attrs)
        assert result is not None
        if _is_pointwise(op):
            operands = tuple(map(unstretched, operands))
        found: Any = ew.fold_constants(op, operands, attrs) if _is_pointwise(op) else None
        is_kept = op is ew.add and self.reads_signs and is_floating(result.dtype)
        is_kept |= result.is_complex and op in _LOSING_SIGNS
        if self.is_for_reader and op in (ew.multiply, ew.divide):
            is_kept |= any(map(_is_written_negation, operands))
        for rule in () if is_kept else RULES.get(op, ()):
            found = found or rule(self.emit, result, *operands, **attrs)
        found = found or self._shared(op, operands, attrs)
        if type_of(found).shape != result.shape:
            found = self._shared(views.broadcast, (found,), {"shape": result.shape})
        return found

    def _shared(self, op: Primitive, operands: Sequence[Operand], attrs: dict[str, Any]) -> Operand:
        commutes = op in (ew.add, ew.multiply)
        key = (op, frozenset(operands) if commutes else tuple(operands), *attrs.items())
        # A reader finds the arithmetic of each line under that line, and so its adjoint too.
        is_lines = self.is_for_reader and _is_pointwise(op) and _is_arithmetic(op, operands, attrs)
        key = (*key, self.line) if is_lines else key
        for scope in reversed(self.scopes):
            if key in scope.computed:
                return scope.computed[key]
        level = len(self.scopes) - 1 if is_lines else self._outermost_level(op, operands, attrs)
        here, self.builder.block = self.builder.block, self.scopes[level].block
        result = op.emit(self.builder, *operands, **attrs)
        self.builder.block = here
        self.levels[result], self.scopes[level].computed[key] = level, result
        return result

    def _outermost_level(self, op: Primitive, operands: Sequence[Operand], attrs: Any) -> int:
        level = best = len(self.scopes) - 1
        if not self.scopes[-1].is_in_loop:
            return best
        inputs = mentioned([*operands, *attrs.values()])
        lowest = max((self.levels.get(var, 0) for var in inputs), default=0)
        while level > lowest:
            scope = self.scopes[level]
            # Unless the loop is sure to run, its checks may have been in another loop: its primal.
            is_reached = scope.is_entered and not scope.checked_at
            is_reached &= not (scope.has_acted and op.effects)
            if scope.owner is LOOP and (is_reached or _cannot_fail(op, operands, attrs)):
                best = level - 1
            elif scope.owner is not IF or not _is_cheap_scalar(op, operands):
                break
            level -= 1
        return best

    def _define(self, var: Var, value: Operand) -> None:
        if isinstance(value, Var) and value.name[:1] in OPTIONAL:
            value.name = value.name if value.name and var.name[:1] in OPTIONAL else var.name
            value.meaning = value.meaning or var.meaning
        elif isinstance(value, Var) and var.name[:1] not in OPTIONAL and var.name != value.name:
            is_work = var.node is not None and role_of(var.node.op) is Role.PURE
            is_work &= not isinstance(unstretched(value), Const)  # two fills only start alike
            if is_work and value not in self.operands(var.node.operands):  # type: ignore[union-attr]
                value.meaning = f"{ALSO}{var.name}"
        self.mapping[var] = value

    def visit(self, node: Node) -> None:
        op, role = node.op, role_of(node.op)
        if self.is_for_reader and node.origin and (line := line_of(node.origin)) != self.line:
            self.line = line
            self._forget_arrays()
        if role in (Role.PURE, Role.VIEW) or op is memory.get:
            self._define(node.result, self._pure(node))
        elif handler := _HANDLERS.get(op):
            handler(self, node)
        else:
            self._other(node)

    def _pure(self, node: Node) -> Operand:
        operands, attrs = self.operands(node.operands), self.attrs(node)
        is_kept = node.op is ew.alias and isinstance(first := operands[0], Var)
        # A `get` is never hoisted: its record may not have been appended yet.
        if node.op is memory.get or (is_kept and unstretched(first) is first):
            return self._placed(self.copy(node)).result
        if node.op is ew.alias:
            return operands[0]
        product: Any = made_by(operands[0], reductions.matmul) if operands else None
        is_flipped = node.op is views.transpose and attrs["axes"] == (1, 0)
        if is_flipped and product and self.uses[node.operands[0]] == 1:
            # Computed straight in the layout that is wanted.
            a, b = (self.emit(views.transpose, x, axes=(1, 0)) for x in product.operands)
            attrs = {key: 1 - side for key, side in product.attrs.items()}
            flipped, name = self.emit(reductions.matmul, b, a, **attrs), product.result.name
            if name and isinstance(flipped, Var) and not flipped.name:
                flipped.name = f"{OPTIONAL}{name.lstrip(OPTIONAL)}_transposed"
            return flipped
        return self.emit(node.op, *operands, **attrs)

    def _forget(self, node: Node) -> None:
        for key in self.aliases.stores(node):
            self.contents.pop(key, None)

    def _forget_arrays(self) -> None:
        """A line then loads the arrays that it names, and its adjoint adds to their gradients."""
        for known in self.contents.values():
            for place, value in list(known.items()):
                read = made_by(value, memory.read)
                if type_of(value).shape and not (read and tuple(read.operands) == place):
                    del known[place]

    def _truth(self, flag: Operand) -> bool | None:
        if isinstance(flag, Const):
            return bool(flag.value)
        negation = made_by(flag, ew.logical_not)
        if negation and (truth := self._truth(negation.operands[0])) is not None:
            return not truth
        for scope in reversed(self.scopes):
            if flag in scope.flags:
                return scope.flags[flag]
            if scope.owner not in (IF, LOOP):  # a rule's region runs at another time
                break
        return None

    def _other(self, node: Node) -> None:
        if node.op is memory.check:
            if self._truth(flag := self.operand(node.operands[0])):
                return
            # Readable source may leave an implicit check to NumPy, so only its like relies on it.
            fact: Any = (memory.check, flag) if node.attrs["implicit"] else flag
            if self._truth(fact):
                return
            self.scopes[-1].flags[fact] = True
        if node.op in (RECURSIVE, RECUR):
            self._forget(node)
        self.scopes[-1].has_acted |= bool(effects_of(node)) or self._is_visible(node)
        if node.op is RECUR or Effect.MAY_FAIL in effects_of(node):
            self.scopes[-1].checked_at = sizes.now()
        operands, attrs = self.operands(node.operands), self.attrs(node)
        # A derivative's region must not take values from before it for those of its inputs.
        for operand in filter(is_memory, node.operands) if node.regions else ():
            self.contents.pop(self.aliases.find(operand), None)
        regions = [self.scoped(region, region.params, node.op) for region in node.regions]
        kept = self._pass_through(node, *regions) if node.op is CHECKPOINT else node.results
        results = twins(kept, self.mapping)
        self._placed(self.builder.add(node.op, operands, attrs, results, regions))
        self._forget(node)

    def _pass_through(self, node: Node, region: Block) -> list[Var]:
        """Gives the results that a region makes itself. The others need not cross its border."""
        own = set(defined(region))
        kept = [not own.isdisjoint(mentioned(value)) for value in region.results]
        for result, value, is_kept in zip(node.results, region.results, kept, strict=True):
            if not is_kept:
                self._define(result, value)
        region.results = flagged(region.results, kept)
        return flagged(node.results, kept)

    def _is_visible(self, node: Node) -> bool:
        return not self.visible.isdisjoint(self.aliases.stores(node))

    def _known(self, node: Node) -> dict[tuple[Operand, ...], Operand]:
        memory_operand = node.results[0] if node.op is memory.new else node.operands[0]
        return self.contents.setdefault(self.aliases.find(memory_operand), {})

    def _content(self, known: dict[Any, Operand], reference: Any) -> Operand | None:
        if (reference,) in known:
            return known[reference,]
        node = reference.node
        if node is None or role_of(node.op) is not Role.VIEW:
            return None
        whole = self._content(known, node.operands[0])
        if self.is_for_reader and whole and made_by(whole, memory.read):
            return None
        return whole and self.emit(node.op, whole, **node.attrs)

    def _new(self, node: Node) -> None:
        made = self._placed(self.copy(node))
        self._known(node)[made.result,] = made.operands[0]

    def _read(self, node: Node) -> None:
        known, place = self._known(node), tuple(self.operands(node.operands))
        whole = self._content(known, place[0])
        if whole is not None:
            known[place] = self.emit(memory.gather, whole, *place[1:]) if place[1:] else whole
        elif place not in known:
            known[place] = self._placed(self.copy(node)).result
        self._define(node.result, known[place])

    def _store(self, node: Node) -> None:
        known, op = self._known(node), node.op
        target, value, *indices = self.operands(node.operands)
        is_distinct = not indices or node.attrs.get("distinct")
        before = known.get((target, *indices)) if is_distinct else None
        # Part of a large array is updated in place, even if its content came from a known value.
        is_part = is_view(target) and is_view(before) and not root_of(before).type.is_tiny
        read = before and made_by(before, memory.read)
        was_read = is_part or bool(read and (indices or len(read.operands) == 1))
        if op is memory.write and before == value:
            return
        if op is memory.accumulate and before is not None and not (was_read or indices):
            is_first = type_of(value).is_complex and unstretched(before) == Const(
                0, type_of(value).dtype
            )
            op, value = memory.write, value if is_first else self.emit(ew.add, before, value)
        elif op is memory.write and was_read and self.uses[node.operands[1]] == 1:
            op, value = self._as_update(before, value)
        known.clear()
        self.scopes[-1].has_acted |= self._is_visible(node)
        if op is memory.write and not indices:
            known[target,] = self.emit(views.broadcast, value, shape=type_of(target).shape)
            if self._replaces_earlier(target, known[target,]):
                return
        self.builder.add(op, [target, unstretched(value), *indices], dict(node.attrs))

    def _replaces_earlier(self, target: Any, content: Operand) -> bool:
        """Drop a write that nothing has seen. If it was the first, allocate only now instead."""
        nodes = self.builder.block.nodes
        recent = nodes[-LOOK_BACK:]
        is_new = target.node in recent and target.node.op is memory.new
        if is_new and not any(target in uses(each) for each in recent):
            nodes.remove(target.node)
            nodes.append(target.node)
            target.node.operands, target.node.origin = [content], self.builder.origin
            return True
        last = next((each for each in recent[::-1] if not _is_inert(each.op, Role.PURE)), None)
        if last is not None and last.op is memory.write and last.operands[::2] == [target]:
            nodes.remove(last)
        return False

    def _as_update(self, before: Any, value: Operand) -> tuple[Op, Operand]:
        """`r[...] = r + v` as an accumulation, whose adjoint does not touch the shadow of `r`."""
        total, difference = made_by(value, ew.add), made_by(value, ew.subtract)
        if total and before in total.operands:
            return memory.accumulate, total.operands[total.operands[0] == before]
        if difference and difference.operands[0] == before:
            return memory.accumulate, self.emit(ew.negative, difference.operands[1])
        return memory.write, value

    def _branch(self, node: Node) -> None:
        flag = self.operand(node.operands[0])
        if (truth := self._truth(flag)) is not None:
            return self.bind(node.results, self.splice(node.regions[not truth]))
        inner = [each for region in node.regions for each in region.nodes]
        results = [result.type for result in node.results]
        is_small = len(inner) <= 6 and all(not is_inexact(t.dtype) or not inner for t in results)
        if (
            is_small
            and all(t.is_scalar for t in results)
            and all(_is_cheap_scalar(each.op, each.operands) for each in inner)
            and not any(self._is_extent(result, node) for result in node.results)
        ):
            arms = [self.splice(region) for region in node.regions]
            self.builder.origin = node.origin
            for result, a, b in zip(node.results, *arms, strict=True):
                self._define(result, self.emit(ew.where, flag, a, b))
            return
        regions = node.regions
        if not self.is_for_reader and (negation := made_by(flag, ew.logical_not)):
            flag, regions = negation.operands[0], regions[::-1]
        if self._joins_earlier(node, regions, self.scopes[-1].branches.get(flag)):
            return
        begun, blocks, arms_seen = sizes.now(), [], []
        for region, truth in zip(regions, (True, False), strict=True):
            blocks.append(self.scoped(region, (), IF, flags={flag: truth}))
            arms_seen.append(self.finished)
        kept = []
        for result, a, b in zip(node.results, *(block.results for block in blocks), strict=True):
            if a == b:
                self._define(result, a)
            kept.append(a != b)
        for block in blocks:
            block.results = flagged(block.results, kept)
        fresh = twins(flagged(node.results, kept), self.mapping)
        made = self._placed(self.builder.add(IF, [flag], {}, fresh, blocks))
        self.scopes[-1].branches[flag] = _Branch(made, arms_seen, begun)
        for group in sorted(self.aliases.stores(node), key=lambda var: var.serial):
            self.contents[group] = self._merged(
                made, [arm.contents.get(group, {}) for arm in arms_seen]
            )

    def _merged(self, branch: Node, ends: Sequence[dict[Any, Operand]]) -> dict[Any, Operand]:
        """What memory holds after a branch. A scalar that differs becomes one more result."""
        merged = {}
        for place, value in ends[0].items():
            if place not in ends[1]:
                continue
            if value == ends[1][place]:
                merged[place] = value
            elif type_of(value).is_scalar and place[0].node and place[0].node.op is memory.new:
                branch.results.append(result := Var(type_of(value), place[0].name))
                result.node, merged[place] = branch, result
                for region, end in zip(branch.regions, ends, strict=True):
                    region.results.append(end[place])
        self._placed(branch)
        return merged

    def _joins_earlier(self, node: Node, regions: Sequence[Block], host: _Branch | None) -> bool:
        """Move a pure branch into an earlier one on the same flag, where it may share work."""
        inner = (each.op for region in regions for each in region.nodes)
        if host is None or not all(_is_inert(op, Role.PURE, Role.VIEW) for op in inner):
            return False
        level = len(self.scopes) - 1
        inputs = list(mentioned(self.operands(list(captured(node.regions)))))
        is_late = any(v.serial > host.begun and self.levels.get(v, 0) == level for v in inputs)
        if (
            is_late
            or self.scopes[-1].checked_at > host.begun
            or not all(r.type.is_tiny for r in node.results)
        ):
            return False
        values, scope, computed = [], self.scopes[-1], self.scopes[-1].computed
        scope.computed = {key: var for key, var in computed.items() if var.serial < host.begun}
        for region, arm in zip(regions, host.arms, strict=True):
            self.scopes.append(arm)
            with self.builder.inside(arm.block):
                values.append(self.splice(region))
            self.scopes.pop()
        scope.computed = computed
        for result, *pair in zip(node.results, *values, strict=True):
            known = list(zip(*(arm.block.results for arm in host.arms), strict=True))
            if tuple(pair) not in known:
                host.node.results += twins([result], self.mapping)
                host.node.results[-1].node = host.node
                for arm, value in zip(host.arms, pair, strict=True):
                    arm.block.results.append(value)
                known.append(tuple(pair))
            self.mapping[result] = host.node.results[known.index(tuple(pair))]
        self._placed(host.node)
        return True

    @staticmethod
    def _is_extent(result: Var, node: Node) -> bool:
        return any(result in mentioned(other.type.shape) for other in node.results)

    def _loop(self, node: Node) -> None:
        (body,), attrs = node.regions, self.attrs(node)
        initial, kept = self.operands(node.operands), []
        for position, (param, last) in enumerate(zip(body.params[1:], body.results, strict=True)):
            is_fixed = last == param or last == node.operands[position]
            if position == 0 and attrs["guarded"]:
                is_fixed &= initial[0] == Const(True, ew.BOOL) and attrs["stop"] is not None
                attrs["guarded"] = not is_fixed
            if is_fixed:
                self.mapping[param] = self.mapping[node.results[position]] = initial[position]
            kept.append(not is_fixed)
        self._forget(node)
        block = self.scoped(
            body, [body.params[0], *flagged(body.params[1:], kept)], LOOP, attrs["nonempty"]
        )
        block.results = flagged(block.results, kept)
        self.has_more |= any(a is b for a, b in zip(block.params[1:], block.results, strict=True))
        results = twins(flagged(node.results, kept), self.mapping)
        self._placed(self.builder.add(LOOP, flagged(initial, kept), attrs, results, [block]))


_HANDLERS: dict[Op, Callable[[_Simplifier, Node], None]] = {
    memory.new: _Simplifier._new,
    memory.read: _Simplifier._read,
    memory.write: _Simplifier._store,
    memory.accumulate: _Simplifier._store,
    IF: _Simplifier._branch,
    LOOP: _Simplifier._loop,
}


def simplify(
    block: Block, outside: Callable[[Var], Hashable] | None = None, is_for_reader: bool = False
) -> Block:
    """A new block with new parameters. `outside` is as for `Aliases`."""
    if not switches.optimizes():
        return remove_dead_code(Rewriter().region(block))
    classes = [outside and is_memory(param) and outside(param) for param in block.params]
    for _ in range(MOST_ROUNDS):
        class_of = dict(zip(block.params, classes, strict=True)).__getitem__
        simplifier = _Simplifier(block, outside and class_of, is_for_reader)
        block = remove_dead_code(simplifier.scoped(block, block.params, None))
        if not simplifier.has_more:
            break
    return block
