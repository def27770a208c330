"""Runs the iterations of a map side by side, if each is a long chain of small steps.

Such are `vmap` or `jacfwd` of a time loop, and a user's loop over independent simulations. A chain
leaves the processor waiting, and multiplies its matrices by one vector at a time. So the map is cut
into batches, and each node is done for a whole batch by its rule in `batching.py`. What does not
depend on the iteration, like the function itself under `jacfwd`, is done once for the batch.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ad_compiler.ir import sizes
from ad_compiler.ir.builder import Builder, Rewriter, twins
from ad_compiler.ir.effects import Effect
from ad_compiler.ir.facts import Facts
from ad_compiler.ir.flow import Aliases, effects_of, is_memory
from ad_compiler.ir.nodes import (
    IF,
    LOOP,
    Block,
    Node,
    Operand,
    Var,
    as_extent,
    as_operand,
    is_counted,
    progress,
    type_of,
    uses,
)
from ad_compiler.ir.sizes import Extent, Size
from ad_compiler.ir.types import FLOAT16, INDEX, Type
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory, reductions, views
from ad_compiler.primitives.core import Role, Term, role_of, zeros
from ad_compiler.primitives.views import At, Span
from ad_compiler.transforms.analysis.dependences import index_range
from ad_compiler.transforms.analysis.independence import summed_arrays
from ad_compiler.transforms.analysis.sequences import Sequences
from ad_compiler.transforms.analysis.uniformity import Uniformity
from ad_compiler.transforms.cleanup.algebra import made_by
from ad_compiler.transforms.optimise import batching
from ad_compiler.transforms.optimise.batching import Unbatchable, Value, require
from ad_compiler.transforms.tuning import (
    FEWEST_LANES,
    LANES,
    LARGEST_LANE,
    MOST_BATCHED_NODES,
)

_DIVISIONS = (ew.floor_divide, ew.remainder, ew.power, ew.integer_quotient, ew.integer_mean)


class _Lanes(Rewriter):
    """Writes one batch of a loop: `count` iterations, of which the first has the index `first`."""

    def __init__(
        self,
        loop: Node,
        varying: Uniformity,
        sequences: Sequences,
        batch: Var,
        first: Extent,
        count: Extent,
    ) -> None:
        super().__init__()
        self.loop, self.varying, self.sequences = loop, varying, sequences
        self.index, self.batch, self.count = loop.regions[0].params[0], batch, count
        self.mapping[self.index] = as_operand(first)
        self.mask: Term | None = None  # the lanes that take the branches around the cursor
        self.branch: Node | None = None  # the innermost of those that lanes take differently

    def _slope(self, extent: Any) -> int:
        """How far an extent moves from one lane to the next."""
        slope = sizes.coefficient(extent, self.index)
        require(
            isinstance(slope, int) and extent - slope * sizes.of(self.index) not in self.varying
        )
        return slope * self.loop.attrs["step"]

    def value(self, operand: Operand) -> Value:
        term, is_batched = Term(self.builder, self.operand_of(operand)), operand in self.varying
        if is_batched and (isinstance(operand, Size) or operand is self.index):
            lanes = Term(self.builder, memory.arange.emit(self.builder, length=self.count))
            term = term + lanes * self._slope(as_extent(operand))
        return Value(term, is_batched)

    def operand_of(self, operand: Operand) -> Operand:
        if isinstance(operand, Size) and operand in self.varying:
            self._slope(operand)
        return self.operand(operand)

    def _passed(self, operands: Sequence[Operand], flags: Sequence[bool]) -> list[Operand]:
        require(
            all(
                flag == (x in self.varying)
                for x, flag in zip(operands, flags, strict=True)
                if is_memory(x)
            )
        )
        pairs = zip(map(self.value, operands), flags, strict=True)
        return [(x.batched(self.count) if flag else x.term).operand for x, flag in pairs]

    def _widened(self, like: Type) -> Type:
        return like.with_shape((*like.shape, self.count))

    def _declared(self, variables: Sequence[Var]) -> list[Var]:
        fresh = twins(variables, self.mapping)
        for var, twin in zip(variables, fresh, strict=True):
            require(var.type.shape not in self.varying)
            twin.type = self._widened(twin.type) if var in self.varying else twin.type
        return fresh

    def visit(self, node: Node) -> None:
        op, role = node.op, role_of(node.op)
        require([result.type.shape for result in node.results] not in self.varying)
        if op in (IF, LOOP, memory.append, memory.get):
            return getattr(self, f"_{op.name}")(node)
        require(role is not None)
        if role is Role.STORE:
            return self._store(node)
        if not (node.results in self.varying or node.operands in self.varying):
            self.copy(node)
            return None
        require(node.results and not op.effects)
        self.mapping[node.result] = self._computed(node).operand
        return None

    def _computed(self, node: Node) -> Term:
        op = node.op
        if op is views.index and node.attrs["items"] in self.varying:
            return self._across(node)
        require(list(node.attrs.values()) not in self.varying)
        operands, attrs = list(map(self.value, node.operands)), self.attrs(node)
        if op is memory.new:
            return op(operands[0].batched(self.count))
        if op is memory.empty:
            return Term(self.builder, op.emit(self.builder, type=self._widened(attrs["type"])))
        if op is views.reshape and is_memory(node.operands[0]):  # it must still be contiguous
            require(any(made_by(node.operands[0], x) for x in (memory.new, memory.empty)))
        # A lane that is left out may hold any number.
        require(not (self.mask and op in _DIVISIONS and node.result.type.dtype.kind != "f"))
        return batching.apply(op, self.count, attrs, operands)

    def _across(self, node: Node) -> Term:
        """A view like `x[i]`, whose lanes lie along an axis of `x`."""
        (source,), items = node.operands, list(self.attrs(node)["items"])
        axis, *others = (k for k, item in enumerate(node.attrs["items"]) if item in self.varying)
        require(not others and isinstance(items[axis], At) and source not in self.varying)
        position = node.attrs["items"][axis].position
        if self.mask:  # a check in the branch may have been all that kept it in bounds
            (facts := Facts()).bounds[self.index] = index_range(self.loop)
            extent = type_of(source).shape[axis - items[:axis].count(None)]
            require(facts.nonnegative(position) and facts.nonnegative(extent - 1 - position))
        items[axis] = Span(items[axis].position, self.count, self._slope(position))
        view = views.index(self.value(source).term, items=tuple(items))
        lanes = sum(not isinstance(item, At) for item in items[:axis])
        return views.transpose(view, axes=(*(k for k in range(view.rank) if k != lanes), lanes))

    def _store(self, node: Node) -> None:
        target, source, *indices = node.operands
        require(indices not in self.varying)
        if target not in self.varying and self.varying.is_private(target):
            self.copy(node)
            return
        place, value = self.value(target).term, self.value(source).aligned()
        picks = [self.value(index).term for index in indices]
        if self.mask:
            kept = memory.read(place, *picks) if node.op is memory.write else value.constant(0)
            value = ew.where(self.mask, value, kept)
        if target not in self.varying:  # all iterations add to it
            require(node.op is memory.accumulate)
            value = self._summed(source, value.broadcast_to((*type_of(source).shape, self.count)))
        node.op(place, value, *picks, **node.attrs)

    def _summed(self, source: Any, value: Term) -> Term:
        """Over the lanes. For an outer product, that is a product of matrices."""
        product = getattr(source, "node", None)
        if not self.mask and product and product.op in (ew.multiply, ew.times) and value.rank == 3:
            (a, b), (rows, columns) = product.operands, source.type.shape
            for side, (column, row) in enumerate([(a, b), (b, a)]):
                if (type_of(column).shape, type_of(row).shape[-1:]) == ((rows, 1), (columns,)):
                    if sizes.product(type_of(row).shape) != columns:
                        continue
                    left, right = (self.value(x).batched(self.count) for x in (column, row))
                    right = reductions.swap_last(right.reshape((right.shape[-2], self.count)))
                    masked = side if product.op is ew.times else None
                    return reductions.masked_product(
                        left.reshape((left.shape[0], self.count)), right, masked
                    )
        return value.sum([value.rank - 1])

    def _fields(self, node: Node) -> list[bool]:
        keys = (
            self.varying.field_key(node.operands[0], k) for k in range(len(node.attrs["layout"]))
        )
        return [key in self.varying.varying for key in keys]

    def _layout(self, node: Node) -> tuple[Type, ...]:
        pairs = zip(node.attrs["layout"], self._fields(node), strict=True)
        return memory.layout_of([self._widened(field) if flag else field for field, flag in pairs])

    def _is_tape_of(self, branch: Node, sequence: Var) -> bool:
        """Whether only the lanes that take an arm will look for its one record."""
        sequences = self.sequences
        is_beside = (
            sequence in sequences.homes and sequences.around[sequence] == sequences.around[branch]
        )
        uses_of = [node.op for node in sequences.accesses[sequence]]
        return is_beside and uses_of.count(memory.append) == 1 and memory.length not in uses_of

    def _append(self, node: Node) -> None:
        sequence: Any = node.operands[0]
        if self.branch and self.branch not in self.sequences.around.get(sequence, ()):
            require(self._is_tape_of(self.branch, sequence))
        fields = self._passed(node.operands[1:], self._fields(node))
        memory.append.emit(self.builder, self.operand(sequence), *fields, layout=self._layout(node))

    def _get(self, node: Node) -> None:
        sequence, position = node.operands
        is_tape = sequence in self.varying.tapes
        require(is_tape or position not in self.varying)
        (result,) = self._declared(node.results)
        attrs = node.attrs | {"layout": self._layout(node), "type": result.type}
        operands = self.operand(sequence), self.batch if is_tape else self.operand(position)
        self.builder.add(memory.get, operands, attrs, [result])

    def _region(self, region: Block, targets: Sequence[Var]) -> Block:
        with self.builder.inside(Block(self._declared(region.params))) as block:
            for inner in region.nodes:
                self.builder.origin = inner.origin
                self.visit(inner)
            block.results = self._passed(region.results, [x in self.varying for x in targets])
        return block

    def _loop(self, node: Node) -> None:
        (body,) = node.regions
        carried = body.params[1:]
        require([*node.attrs.values(), carried[: node.attrs["guarded"]]] not in self.varying)
        initial = self._passed(node.operands, [x in self.varying for x in carried])
        attrs, block = self.attrs(node), self._region(body, carried)
        self.builder.add(LOOP, initial, attrs, self._declared(node.results), [block])

    def _if(self, node: Node) -> None:
        flag = self.value(node.operands[0])
        if not flag.is_batched:
            arms = [self._region(region, node.results) for region in node.regions]
            self.builder.add(IF, [flag.term.operand], {}, self._declared(node.results), arms)
            return
        require(not any(map(is_memory, node.results)))
        flags = flag.term, ew.logical_not(flag.term)
        outcomes = [self._masked(node, *arm) for arm in zip(node.regions, flags, strict=True)]
        for result, a, b in zip(node.results, *outcomes, strict=True):
            self.mapping[result] = ew.where.emit(self.builder, flag.term.operand, a, b)

    def _masked(self, node: Node, region: Block, flag: Term) -> Sequence[Operand]:
        """An arm runs for all lanes if any takes it, and changes memory only for those."""
        if not region.nodes:
            return self._passed(region.results, [True] * len(region.results))
        outer = self.mask, self.branch
        self.mask, self.branch = self.mask & flag if self.mask else flag, node
        is_taken = reductions.any(self.mask, axes=(0,), keepdims=False)
        taken, skipped = self._region(region, node.results), Block()
        self.mask, self.branch = outer
        results = [Var(type_of(x)) for x in taken.results]
        skipped.results = [zeros(Builder(skipped), x.type) for x in results]
        return self.builder.add(IF, [is_taken.operand], {}, results, [taken, skipped]).results


class _Vectoriser:
    def __init__(self, body: Block) -> None:
        self.aliases, self.sequences = Aliases(body), Sequences(body)
        self.visible = self.aliases.reachable(self.aliases.outer)
        self.blocks = {node: block for block in body.blocks() for node in block.nodes}

    def _has_chain(self, loop: Node) -> bool:
        inner = (node for node in loop.regions[0].walk() if node.op is LOOP)
        return any(summed_arrays(node, self.aliases) is None for node in inner)

    def _tapes(self, loop: Node) -> list[Var]:
        (body,), outer = loop.regions, uses(loop)
        appended = (node.operands[0] for node in body.nodes if node.op is memory.append)
        return [x for x in appended if x in outer]  # type: ignore[misc]

    def _reader(self, loop: Node, tape: Var) -> Node:
        """The loop whose iterations take the same records as those of `loop` gave."""
        sequences = self.sequences
        gets = sequences.of_kind(memory.get, tape)
        require(gets and tape in sequences.homes and not sequences.handovers(tape))
        require(
            len(sequences.accesses[tape]) == len(gets) + 1
            and sequences.homes[tape] is self.blocks[loop]
        )
        reader = sequences.path(tape, gets[0])[0]
        require(is_counted(reader) and not loop.attrs["reverse"] and reader is not loop)
        require(all(reader.attrs[key] == loop.attrs[key] for key in ("start", "stop", "step")))
        number = progress(loop.attrs, reader.regions[0].params[0])[1]
        require(
            all(reader in sequences.around[x] and as_extent(x.operands[1]) == number for x in gets)
        )
        return reader

    def _is_map(self, loop: Node, tapes: Sequence[Var]) -> bool:
        effects = {effects_of(node) for node in loop.walk()} - {Effect.NONE}
        is_seen = effects and self.aliases.stores(loop) & self.visible
        if is_seen or effects - {Effect.MAY_FAIL}:
            return False
        return summed_arrays(loop, self.aliases, self.aliases.reachable(tapes)) is not None

    def _lanes(self, loops: Sequence[Node], varying: Uniformity, trips: Extent) -> int:
        nodes = [
            (node, node not in loop.regions[0].nodes)
            for loop in loops
            for node in loop.regions[0].walk()
        ]
        require(len(nodes) <= MOST_BATCHED_NODES)
        for node, is_inner in nodes:
            for result in (x for x in node.results if x in varying and x.type.is_value):
                size = sizes.static_size(result.type.shape)
                is_small = size is not None and size <= LARGEST_LANE
                require(
                    result.type.dtype != FLOAT16
                    and (
                        is_small
                        or not is_inner
                        or _is_summed(result, node, self.blocks[node], varying)
                    )
                )
        if not isinstance(trips, int):
            return LANES
        require(trips >= FEWEST_LANES)
        batches = max(-(-trips // LANES), 1 + (trips >= 2 * FEWEST_LANES))
        return -(-trips // batches)

    def _batched(self, loop: Node, varying: Uniformity, trips: Extent, lanes: int) -> Node:
        batch = Var(INDEX)
        done = sizes.of(batch) * lanes
        is_even = isinstance(trips, int) and trips % lanes == 0
        count = lanes if is_even else sizes.minimum(lanes, trips - done)
        first = loop.attrs["start"] + done * loop.attrs["step"]
        writer = _Lanes(loop, varying, self.sequences, batch, first, count)
        writer.splice(loop.regions[0])
        attrs = {"start": 0, "stop": sizes.floor_divide(trips + lanes - 1, lanes), "step": 1}
        body = Block([batch], writer.builder.block.nodes)
        return Node(LOOP, [], loop.attrs | attrs | {"lanes": lanes}, [], [body], loop.origin)

    def attempt(self, loop: Node) -> bool:
        if (
            not is_counted(loop)
            or loop.operands
            or "lanes" in loop.attrs
            or not self._has_chain(loop)
        ):
            return False
        trips = sizes.trip_count(*(loop.attrs[key] for key in ("start", "stop", "step")))
        try:
            tapes = self._tapes(loop)
            loops = [loop, *{self._reader(loop, tape): None for tape in tapes}]
            require(all(self._is_map(each, tapes) for each in loops))
            varying = Uniformity(loops, self.aliases, tapes)
            lanes = self._lanes(loops, varying, trips)
            batched = [self._batched(each, varying, trips, lanes) for each in loops]
        except Unbatchable:
            return False
        for old, new in zip(loops, batched, strict=True):
            self.blocks[old].replace(old, [new])
        return True


def _is_summed(result: Var, node: Node, block: Block, varying: Uniformity) -> bool:
    """Whether it is an outer product that only goes into a sum over all iterations."""
    users = [each for each in block.nodes if result in uses(each)]
    return node.op in (ew.multiply, ew.times) and all(
        each.op is memory.accumulate and each.operands[0] not in varying for each in users
    )


def vectorise_maps(body: Block) -> bool:
    """In place. Of nested maps, the outermost that can be is chosen. Says whether any was."""

    def candidates(block: Block) -> Any:
        for node in (x for x in block.nodes if "lanes" not in x.attrs):
            yield from [node] * (node.op is LOOP)
            for region in node.regions:
                yield from candidates(region)

    tried: set[Node] = set()
    while any(inner.op is LOOP for x in candidates(body) for inner in x.regions[0].walk()):
        vectoriser = _Vectoriser(body)
        untried = (x for x in candidates(body) if x not in tried and not tried.add(x))  # type: ignore[func-returns-value]
        if not any(map(vectoriser.attempt, untried)):
            break
    return any("lanes" in node.attrs for node in body.walk())
