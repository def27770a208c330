"""The reverse sweep: the adjoint of each node of a block, from the last to the first.

The adjoint of each block is first written as if the primal's variables were in scope. Closing it
then fetches or recomputes the ones that it uses, and makes the primal keep what must be fetched.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ad_compiler.ir import sizes, switches
from ad_compiler.ir.builder import Builder, Rewriter, twins, with_extents
from ad_compiler.ir.flow import is_memory
from ad_compiler.ir.nodes import (
    CALL,
    CHECKPOINT,
    CUSTOM,
    IF,
    LOOP,
    OPTIONAL,
    RECUR,
    RECURSIVE,
    Block,
    Const,
    Node,
    Operand,
    Var,
    as_operand,
    label,
    progress,
    type_of,
)
from ad_compiler.ir.types import INDEX, INT64, Type, is_differentiable
from ad_compiler.primitives import complexes, memory, reductions, views
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives.core import MaskedTerm, Primitive, Routine, Term, is_view, root_of
from ad_compiler.primitives.masking import InnerSaturatedCotangent, SaturatedCotangent, is_present
from ad_compiler.transforms.analysis.activity import differentiable_positions
from ad_compiler.transforms.analysis.discards import Discards, is_bounded, is_steep
from ad_compiler.transforms.autodiff.checkpoints import Checkpoints
from ad_compiler.transforms.autodiff.cotangents import Cotangents, cotangent_name
from ad_compiler.transforms.autodiff.custom_rules import Rule
from ad_compiler.transforms.autodiff.first_writes import first_writes
from ad_compiler.transforms.autodiff.pairing import derived_name
from ad_compiler.transforms.autodiff.passing import passed_in_loop, passed_through
from ad_compiler.transforms.autodiff.stable_reads import stable_reads
from ad_compiler.transforms.autodiff.tapes import (
    Fetch,
    Stacks,
    Tape,
    close_adjoint,
    needs_of_region,
    return_kept,
)
from ad_compiler.transforms.autodiff.usage import Usages, Uses, needs_trace, share_where_used
from ad_compiler.transforms.cleanup.algebra import made_by

_FIRST, _ONCE = Const(0, INT64), Const(1, INT64)
# With more residuals, an arm of readable source has a tape, so that the other need not make zeros.
MOST_PASSED = 2


class Sweep:
    def __init__(
        self, discards: Discards, checkpoints: Checkpoints, is_nested: bool, is_for_reader: bool
    ) -> None:
        self.is_for_reader = is_for_reader
        self.activity, self.discards = discards.activity, discards
        self.checkpoints, self.shadows, self.is_nested = checkpoints, checkpoints.shadows, is_nested
        self.has_tapes = sum(bool(node.regions) for node in self.activity.body.walk()) > 1
        self.uses: Any = None
        self.builder = Builder()
        self.cotangents: Any = None
        self.before: list[Node] = []  # what the primal must run just before the current node
        self.recursions: dict[Any, Node] = {}
        self.stacks: Stacks | None = None  # inside a recursion
        self.nest_stacks: Stacks | None = None  # inside a loop, for the recursions in its nest
        self.stable_reads = stable_reads(checkpoints.apartness) if switches.optimizes() else {}
        self.first_writes = first_writes(self.activity) if switches.optimizes() else set()

    def term(self, operand: Operand) -> Term:
        return Term(self.builder, operand)

    def sweep(
        self,
        primal: Block,
        adjoint: Block,
        seeds: Sequence[tuple[Operand, Operand]],
        ending: Callable[[], Any] = list,
        usages: Usages | None = None,
    ) -> None:
        """Write `adjoint`, given cotangents of results. `ending` gives its own results.

        For the body of a call, `usages` say what the caller does with the results.
        """
        outer, waiting, outer_uses = self.cotangents, self.before, self.uses
        self.uses = Uses(primal, self.builder, self.discards, usages, self.is_for_reader)
        self.cotangents = Cotangents(
            primal, adjoint, self.builder, outer, self.shadows, self.is_for_reader
        )
        with self.builder.inside(adjoint):
            for result, seed in seeds:
                if not is_memory(seed):
                    self.give(result, self.term(seed))
                elif not self.cotangents.adopt(result, seed):
                    self.give(result, self.content(seed))
            nodes = []
            for node in reversed(primal.nodes):
                self.builder.origin, self.before = node.origin, []
                if self._is_involved(node):
                    _RULES.get(node.op, Sweep.primitive)(self, node)
                nodes += [node, *reversed(self.before)]
            primal.nodes = nodes[::-1]
            adjoint.results = ending()
        self.cotangents, self.before, self.uses = outer, waiting, outer_uses

    def _is_involved(self, node: Node) -> bool:
        if node.op is RECUR:
            return True
        if node.op is CALL:
            return node.attrs["context"] is not None
        stores = node.op in (memory.write, memory.accumulate, memory.append)
        if any(x in self.activity for x in (node.operands[:1] if stores else node.results)):
            return True
        return any(self._is_involved(inner) for region in node.regions for inner in region.nodes)

    def give(self, operand: Any, share: Term | None) -> None:
        if share is not None and operand in self.activity:
            # Across a border the same extent has two names.
            self.cotangents.add(operand, share.broadcast_to(operand.type.shape))

    def give_summed(self, operand: Any, share: Term) -> None:
        if operand in self.activity:
            self.cotangents.add(operand, share)

    def under_own_name(self, d: Term, var: Var) -> Term:
        """Simplification would otherwise leave it the name of another cotangent, or none."""
        if self.is_nested or not self.is_for_reader or is_view(var):
            return d
        name = derived_name(var, "d") or OPTIONAL + cotangent_name(var)
        if isinstance(d.operand, Var) and d.operand.name == name:
            d.operand.name = OPTIONAL + name.lstrip(OPTIONAL)
        return ew.alias(d).named(name)

    def primitive(self, node: Node) -> None:
        op, result = node.op, node.result
        assert isinstance(op, Primitive)
        if is_memory(result) or (d := self.cotangents.total(result)) is None:
            return
        d = self.uses.cotangents[result] = self.under_own_name(d, result)
        is_part = op is views.index and sizes.product(result.type.shape) != sizes.product(
            type_of(node.operands[0]).shape
        )
        if op is memory.get or is_part or (op is views.index and not _only_reshapes(node)):
            self.cotangents.accumulate(result, d)
        elif op in (memory.gather, memory.read):
            source, *indices = node.operands
            self.cotangents.accumulate(source, d, *indices)
        elif op is views.index:
            self.give(node.operands[0], d.reshape(type_of(node.operands[0]).shape))
        else:
            for k in differentiable_positions(node):
                if node.operands[k] not in self.activity:
                    continue
                if isinstance(op, ew.Elementwise):
                    self.give_summed(node.operands[k], self._elementwise_share(node, k, d))
                else:
                    self.give(node.operands[k], self._share(node, k, d))

    def _primals(self, node: Node) -> list[Term]:
        """What a rule is given. Their conjugates make it that of a holomorphic function."""
        terms = list(map(self.term, (node.result, *node.operands)))
        if not complexes.CONJUGATES.get(node.op):
            return terms
        is_rational = node.op in (ew.multiply, ew.divide, ew.times, reductions.matmul)
        is_rational |= node.op is ew.power and not complexes.has_cut(node)
        return [x if is_rational and _is_real(x.operand) else complexes.conjugate(x) for x in terms]

    def _elementwise_share(self, node: Node, position: int, d: Term) -> Term:
        def partial(d: Term) -> Term:
            return node.op.partials[position](d, *self._primals(node))

        discards, result = self.discards, node.result
        if discards.needs_mask(node):
            is_traced = needs_trace(node, discards, self.is_nested)
            return share_where_used(partial, d, self.uses.of(result) if is_traced else None)
        is_saturated = result in discards.absorbed and not (is_steep(node) or is_bounded(node))
        saturated = InnerSaturatedCotangent if self.is_nested else SaturatedCotangent
        return partial(saturated(self.builder, d.operand) if is_saturated else d)

    def _share(self, node: Node, position: int, d: Term) -> Term | None:
        y, first, *others = self._primals(node)
        is_masked = self.discards.needs_mask(node)
        d = MaskedTerm(self.builder, d.operand) if is_masked else d
        share = node.op.vjp(position, d, y, first, *others, **node.attrs)
        batch = first.shape[:-2]
        is_stack = type(node.op) is Routine and batch and "axis" not in node.attrs
        if not (is_masked and is_stack and share and d.shape[: len(batch)] == batch):
            return share
        # Each matrix of a stack is a problem of its own, which may be discarded whole.
        used = is_present(d).astype(INT64).sum(range(len(batch), d.rank)) > 0
        used = used.reshape(batch + (1,) * (share.rank - len(batch)))
        return ew.where(ew.bitwise_or(used, ew.isfinite(share)), share, 0)

    def content(self, shadow: Operand, *indices: Operand) -> Term:
        return self.term(memory.read.emit(self.builder, shadow, *indices))

    def clear(self, shadow: Operand, *indices: Operand) -> None:
        memory.write.emit(self.builder, shadow, Const(0, type_of(shadow).dtype), *indices)

    def allocation(self, node: Node) -> None:
        shadow = self.cotangents.place(node.result)
        for initial in node.operands:
            self.give(initial, self.content(shadow))
        if node.result in self.shadows:
            self.clear(shadow)

    def store(self, node: Node) -> None:
        target, value, *indices = node.operands
        shadow = self.cotangents.place(target)
        share = self.content(shadow, *indices)
        if node.op is memory.write:
            if node not in self.first_writes or root_of(target) in self.shadows:
                self.clear(shadow, *indices)
            is_distinct = node.attrs.get("distinct") or any(
                made_by(x, memory.arange) for x in indices
            )
            if indices and not is_distinct:
                share = ew.where(self._last_writers(type_of(target), indices, share.rank), share, 0)
        self.give_summed(value, share)

    def _last_writers(self, target: Type, indices: Sequence[Operand], rank: int) -> Term:
        """Which elements of an indexed write are not overwritten by a later repeat."""
        shape = type_of(indices[0]).shape
        order = self.term(memory.arange.emit(self.builder, length=sizes.product(shape)))
        order = order.reshape(shape)
        latest = memory.empty.emit(self.builder, type=Type(INT64, target.shape[: len(indices)]))
        latest.name, order.operand.name = "last_write_at", "order_of_writes"  # type: ignore[union-attr]
        memory.write.emit(self.builder, latest, order.operand, *indices)
        is_last = self.content(latest, *indices).equals(order)
        return is_last.reshape(shape + (1,) * (rank - len(shape)))

    def append(self, node: Node) -> None:
        (sequence, *fields), length = node.operands, None
        for position, field in enumerate(fields):
            if (node, position) in self.shadows:
                shadow = self.cotangents.shadow((node, position), type_of(field).shape)
                self.give(field, self.content(shadow))
                self.clear(shadow)
            elif (key := (sequence, position)) in self.shadows and field in self.activity:
                length = length or self._emit_before(memory.length, sequence)
                length.name = f"{OPTIONAL}place_in_{label(sequence)}"  # type: ignore[arg-type]
                row = self.cotangents.place_of_field(key, length, type_of(field).shape)
                self.give(field, self.content(row))

    def _seeds(self, node: Node) -> list[tuple[int, Operand]]:
        totals = [self.cotangents.total(r) if r.type.is_value else None for r in node.results]
        return [(k, total.operand) for k, total in enumerate(totals) if total is not None]

    def _emit_before(self, op: Primitive, *operands: Operand) -> Var:
        builder = Builder(Block(nodes=self.before))
        builder.origin = self.builder.origin
        return op.emit(builder, *operands)

    def _tape_name(self, node: Node) -> str:
        """After the user's line, if the function may have several."""
        here = node.origin and node.origin.visible()[0]
        return f"tape_{here.line}" if here and self.has_tapes and not here.internal else "tape"

    def _taped(
        self,
        node: Node,
        block: Block,
        kept: Sequence[Var],
        expected: Operand = _ONCE,
        position: Callable[[Rewriter], Operand] = lambda _: _FIRST,
    ) -> Fetch | None:
        """Have a region of `node` record `kept`. Its adjoint finds the record at `position`."""
        if not kept:
            return None
        name = "else_" * (block is not node.regions[0]) + self._tape_name(node)
        if self.stacks:
            return self.stacks.tape(kept, block, name)
        sequence = self._emit_before(memory.sequence, expected)
        sequence.name = name
        return Tape(sequence, kept, block).reader(position)

    def branch(self, node: Node) -> None:
        places = self._shared_places(node)
        seeds, adjoints = self._seeds(node), []
        for region in node.regions:
            own = [(region.results[k], d) for k, d in seeds]
            with self.builder.inside(adjoint := Block()):
                for k, (source, place) in places.items():
                    if region.results[k] is not source:
                        own.append((region.results[k], self.content(place).operand))
                        self.clear(place)
            self.sweep(region, adjoint, own)
            plan = needs_of_region(region, adjoint, self.stable_reads)
            is_long = self.is_for_reader and len(set(plan.kept) - set(region.results)) > MOST_PASSED
            is_passed = all(var.type.is_tiny for var in plan.kept) and not (is_long or self.stacks)
            keep = return_kept if is_passed else self._taped
            adjoints.append(close_adjoint(adjoint, plan, keep(node, region, plan.kept)))
        self.builder.add(IF, node.operands, {}, [], adjoints)

    def _shared_places(self, branch: Node) -> dict[int, tuple[Var, Var]]:
        """An array that an arm passes through takes over the accumulator of the result."""
        places = {}
        for k, result in enumerate(branch.results):
            for source in filter(self.activity.__contains__, passed_through(result)[:1]):
                if place := self.cotangents.hand_over(result, source):
                    places[k] = source, place
        return places

    def _carried(self, variables: Sequence[Var]) -> list[int]:
        """The positions of the active values, and of the extents that their types mention."""
        active = [var for var in variables if var.type.is_value and var in self.activity]
        return [variables.index(var) for var in with_extents(active, set(variables))]

    def _totals(self, variables: Sequence[Var], positions: Sequence[int]) -> list[Operand]:
        chosen = (variables[k] for k in positions)
        return [
            self.cotangents.total_or_zeros(v) if self._is_share(v, variables) else v for v in chosen
        ]

    @staticmethod
    def _is_share(var: Var, among: Sequence[Var]) -> bool:
        return not any(var in sizes.symbols(n) for other in among for n in other.type.shape)

    def _cotangent_variables(self, variables: Sequence[Var], positions: Sequence[int]) -> list[Var]:
        fresh = twins([variables[k] for k in positions], {})
        for var in fresh:
            var.name = (
                cotangent_name(var) if is_differentiable(var.type.dtype) else derived_name(var, "d")
            )
        return fresh

    def loop(self, node: Node) -> None:
        (body,), attrs = node.regions, dict(node.attrs)
        index, *params = body.params
        carried = self._carried(params)
        initial = self._totals(node.results, carried)
        adjoint = Block([Var(INDEX, index.name), *self._cotangent_variables(params, carried)])
        # These travel as accumulators, so that an iteration pays only for the part that it uses.
        in_place = [n for n, k in enumerate(carried) if passed_in_loop(body, k)]
        for n in in_place:
            initial[n] = memory.new.emit(self.builder, initial[n])
            adjoint.params[1 + n].type = type_of(initial[n])
        seeds = [(body.results[k], d) for k, d in zip(carried, adjoint.params[1:], strict=True)]

        def ending() -> list[Operand]:
            places = {n: self.cotangents.collected(params[carried[n]]) for n in in_place}
            return [places.get(n) or self._totals(params, [k])[0] for n, k in enumerate(carried)]

        outer, self.nest_stacks = self.nest_stacks, self.nest_stacks or self._new_stacks()
        self.sweep(body, adjoint, seeds, ending)
        self.nest_stacks = outer
        plan = needs_of_region(body, adjoint, self.stable_reads, [index])
        start, step = attrs["start"], attrs["step"]
        if attrs["guarded"]:
            attrs |= {"guarded": False, "stop": start + step * sizes.of(_count_iterations(node))}
        trips, _ = progress(attrs, index)
        expected = _FIRST if node.attrs["guarded"] else as_operand(trips)
        fetch = self._taped(
            node,
            body,
            plan.kept,
            expected,
            lambda new: as_operand(progress(attrs, new.operand(index))[1]),
        )
        closed = close_adjoint(adjoint, plan, fetch, same={index: adjoint.params[0]})
        results = self.builder.loop(
            closed, initial, **attrs | {"reverse": not attrs["reverse"]}
        ).results
        for position_in_loop, result in zip(carried, results, strict=True):
            share = self.content(result) if is_memory(result) else self.term(result)
            self.give(node.operands[position_in_loop], share)

    def _new_stacks(self) -> Stacks:
        return Stacks(Builder(Block(nodes=self.before)), Builder(self.builder.block))

    def recursive(self, node: Node) -> None:
        (body,), outer = node.regions, self.stacks
        self.recursions[node.attrs["label"]] = node
        self.stacks = outer or self.nest_stacks or self._new_stacks()
        inputs, outputs = self._carried(body.params), self._carried(node.results)
        adjoint = Block(self._cotangent_variables(node.results, outputs))
        seeds = [(body.results[k], d) for k, d in zip(outputs, adjoint.params, strict=True)]
        self.sweep(body, adjoint, seeds, lambda: self._totals(body.params, inputs))
        plan = needs_of_region(body, adjoint, self.stable_reads)
        closed = close_adjoint(adjoint, plan, self._taped(node, body, plan.kept))
        self.stacks = outer
        self.recur(node, [closed])

    def recur(self, node: Node, regions: Sequence[Block] = ()) -> None:
        target = self.recursions[node.attrs["label"]]
        params = target.regions[0].params
        inputs, outputs = self._carried(params), self._carried(target.results)
        seeds = self._totals(node.results, outputs)
        results = self._cotangent_variables(params, inputs)
        attrs = {"label": ("adjoint", node.attrs["label"])}
        self.builder.add(node.op, seeds, attrs, results, regions)
        for position, result in zip(inputs, results, strict=True):
            self.give(node.operands[position], self.term(result))

    def call(self, node: Node) -> None:
        raise NotImplementedError  # reverse.py has it, since it starts another sweep

    def custom(self, node: Node) -> None:
        seeds = [self.cotangents.total_or_zeros(node.results[k]) for k in node.attrs["outputs"]]
        is_masked = any(result in self.discards.levels for result in node.results)
        shares = Rule(self.builder, node).gradients(seeds, is_masked, self.is_nested)
        for operand, share in zip(node.operands, shares, strict=True):
            self.give(operand, share)

    def checkpoint(self, node: Node) -> None:
        (region,) = node.regions
        untouched = Rewriter().region(region) if self.checkpoints.can_repeat(node) else None
        seeds = [(region.results[k], d) for k, d in self._seeds(node)]
        outer = self.stacks, self.nest_stacks
        self.stacks, self.nest_stacks = (None, None) if untouched else outer
        self.sweep(region, adjoint := Block(), seeds)
        self.stacks, self.nest_stacks = outer
        if untouched is None:
            plan = needs_of_region(region, adjoint, self.stable_reads)
            closed = close_adjoint(adjoint, plan, self._taped(node, region, plan.kept))
            self.builder.block.nodes += closed.nodes
        else:
            node.regions = [untouched]
            self.checkpoints.repeat(self.builder, node, region, adjoint, self._emit_before)


def _is_real(x: Any) -> bool:
    """Whether it is known to be its own conjugate, but for the sign of a zero."""
    if isinstance(x, Const):
        return not x.value.imag
    widened = made_by(x, ew.cast)
    return not type_of(widened.operands[0] if widened else x).is_complex


def _only_reshapes(node: Node) -> bool:
    return all(not isinstance(item, views.Span) or item.step == 1 for item in node.attrs["items"])


def _count_iterations(node: Node) -> Var:
    """Make a loop give the number of iterations that it ran."""
    (body,) = node.regions
    done, count = Var(INDEX, "steps"), Var(INDEX, "steps")
    node.operands.append(_FIRST)
    body.params.append(done)
    body.results.append(as_operand(sizes.of(done) + 1))
    node.results.append(count)
    count.node = node
    return count


_RULES: dict[Any, Callable[[Sweep, Node], None]] = {
    memory.new: Sweep.allocation,
    memory.empty: Sweep.allocation,
    memory.write: Sweep.store,
    memory.accumulate: Sweep.store,
    memory.append: Sweep.append,
    IF: Sweep.branch,
    LOOP: Sweep.loop,
    RECURSIVE: Sweep.recursive,
    RECUR: Sweep.recur,
    CALL: lambda sweep, node: sweep.call(node),
    CUSTOM: Sweep.custom,
    CHECKPOINT: Sweep.checkpoint,
}
