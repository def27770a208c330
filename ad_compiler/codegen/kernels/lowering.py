"""Lowering whole blocks: control flow, sequences, and how values cross their borders.

A scalar crosses in a variable and a tiny array on the stack. Any other array is a dense block of
the pool, of which the receiver gets a counted reference, so crossing copies nothing.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from ad_compiler.codegen.kernels import steps
from ad_compiler.codegen.kernels.arrays import Strided, dense_strides
from ad_compiler.codegen.kernels.emitter import Emitter
from ad_compiler.codegen.kernels.nests import Address, Buffer, Item, Step, parts
from ad_compiler.codegen.kernels.operations import lower_primitive
from ad_compiler.codegen.kernels.records import Record
from ad_compiler.codegen.kernels.reuse import reuse_buffers
from ad_compiler.codegen.kernels.steps import Kernels, Message, Output
from ad_compiler.codegen.kernels.tuning import LARGEST_FRAME
from ad_compiler.codegen.kernels.verify import verify
from ad_compiler.ir import sizes, switches
from ad_compiler.ir.flow import Aliases, is_memory
from ad_compiler.ir.nodes import (
    Block,
    Const,
    Function,
    Node,
    Operand,
    Var,
    as_operand,
    mentioned,
    type_of,
)
from ad_compiler.ir.types import INDEX, INT64, DType, Storage, Type
from ad_compiler.primitives import memory, views
from ad_compiler.primitives.core import is_view

BYTE: DType = np.dtype(np.uint8)


def _pointer(dtype: DType = BYTE, shape: Any = (), **fields: Any) -> Buffer:
    return Buffer(dtype, shape, is_temporary=False, **fields)


class _Carrier(NamedTuple):
    """The variables through which one value crosses a border."""

    holder: Any
    data: Buffer | None = None
    strides: Sequence[Var] = ()


class Lowerer(Emitter):
    outer: Any

    def __init__(self, block: Block, aliases: Aliases, outer: Lowerer | None) -> None:
        super().__init__(block, aliases, outer)
        self.strided: set[Any] = outer.strided if outer else _strided_classes(aliases)
        self.recursions: dict[Any, Node] = outer.recursions if outer else {}
        self.functions: dict[Function, Kernels] = outer.functions if outer else {}
        self.records: dict[tuple[Buffer, Operand], Buffer] = {}  # that this block has looked up
        self.given_bundles: dict[Any, Buffer] = {}  # the sequences that the caller has made

    def run(self) -> None:
        for self.position, node in enumerate(self.block.nodes):  # noqa: B020
            self.origin = node.origin
            getattr(Lowerer, f"_{node.op.name}", lower_primitive)(self, node)
        self.position = len(self.block.nodes)

    def _region(
        self, block: Block, inward: Sequence[_Carrier], outward: Sequence[_Carrier]
    ) -> list[Item]:
        inner = Lowerer(block, self.aliases, self)
        inner.origin = self.origin
        for param, carrier in zip(
            block.params[len(block.params) - len(inward) :], inward, strict=True
        ):
            inner._receive(param, carrier)
        inner.run()
        inner._send(block.results, outward)
        return inner.schedule.items

    def _carrier(self, like: Type) -> _Carrier:
        if like.is_scalar:
            return _Carrier(Var(like))
        if like.is_tiny:
            carrier = self.temporary(like.dtype, like.shape)
            self.add(steps.Declare(carrier.buffer))
            return _Carrier(carrier)
        if not like.is_reference:
            return _Carrier(_pointer())
        return _Carrier(_pointer(), _pointer(like.dtype), [Var(INDEX) for _ in like.shape])

    def _block_of(self, operand: Any) -> Buffer:
        """A block that holds a value for good, or the one that a reference or sequence is in."""
        held = self.lookup(operand)
        if isinstance(held, Buffer):
            return held
        if operand.type.is_reference:
            (held.buffer.owner or held.buffer).is_shared = True
            return held.buffer.owner or held.buffer
        buffer = held.buffer if isinstance(held, Strided) and held.is_whole else None
        is_fixed = buffer and (
            buffer.memory is buffer or (buffer in self.buffers and self._is_final(buffer))
        )
        if not (buffer and is_fixed and (buffer.is_temporary or buffer.counted)):
            is_uniform, held = not (held.cost or held.reads), self.copied(held)
            if not is_uniform:  # later uses read the copy, but zeros are quicker to make again
                self.values[operand] = held
        held.buffer.is_shared = True
        return held.buffer

    def _is_final(self, buffer: Buffer) -> bool:
        travels = buffer.memory in self.aliases.travelling
        return not travels and self.last_store.get(buffer.memory, -1) < self.position

    def _send(self, operands: Sequence[Operand], carriers: Sequence[_Carrier]) -> None:
        pairs = list(zip(operands, carriers, strict=True))
        stacked = [carrier.holder for carrier in carriers if isinstance(carrier.holder, Strided)]
        sources: dict[Any, Any] = {}
        for operand, (holder, _, _) in pairs:  # all are read before any carrier is written
            if isinstance(holder, Strided):
                source = self.stretched(self.array(operand), holder.shape)
                others = (each for each in stacked if each is not holder)
                clashes = any(each.buffer in source.reads for each in others) or self.overlaps(
                    holder, source
                )
                sources[holder] = self.copied(source) if clashes else source
            elif isinstance(holder, Buffer):
                sources[holder] = self._block_of(operand)
        for operand, (holder, data, strides) in pairs:
            if isinstance(holder, Var):
                self.add(steps.Assign(holder, operand))
            elif isinstance(holder, Strided):
                if sources[holder] != holder:
                    self.fill(holder, sources[holder])
            else:
                self.add(steps.Share(holder, sources[holder]))
            if data is not None:
                view = self.lookup(operand)
                self.add(steps.Point(data, view.address))
                for var, stride in zip(strides, view.strides, strict=True):
                    self.add(steps.Assign(var, as_operand(stride)))

    def _reference(self, var: Var, data: Buffer, strides: Sequence[Var]) -> Strided:
        is_dense = self.aliases.find(var) not in self.strided
        steps = dense_strides(var.type.shape) if is_dense else tuple(map(sizes.of, strides))
        return Strided(data, var.type.shape, steps)

    def _receive(self, var: Var, carrier: _Carrier) -> None:
        holder, (dtype, shape, storage) = carrier.holder, var.type
        if isinstance(holder, Var):
            if holder is not var:
                self.add(steps.Assign(var, holder))
        elif isinstance(holder, Strided):
            self.values[var] = holder
        elif storage is Storage.VALUE:
            self.add(steps.Take(block := _pointer(dtype, shape, counted=True), holder))
            self.values[var] = Strided.of(block)
        else:
            group = self.aliases.find(var)
            self.add(steps.Take(block := _pointer(counted=True, memory=group), holder))
            self.values[var] = block
            if carrier.data is not None:
                data = _pointer(dtype, shape, owner=block, memory=group)
                self.add(steps.Take(data, carrier.data))
                strides = [Var(INDEX) for _ in shape]
                for own, carried in zip(strides, carrier.strides, strict=True):
                    self.add(steps.Assign(own, carried))
                self.values[var] = self._reference(var, data, strides)

    def _finish(self, node: Node, step: Step, carriers: Sequence[_Carrier]) -> None:
        self.add(step)
        for result, carrier in zip(node.results, carriers, strict=True):
            self._receive(result, carrier)

    def _if(self, node: Node) -> None:
        self.before_changing(self.aliases.stores(node), own_use=True)
        carriers = [
            _Carrier(x) if x.type.is_scalar else self._carrier(x.type) for x in node.results
        ]
        then, otherwise = (self._region(region, (), carriers) for region in node.regions)
        self._finish(node, steps.If(node.operands[0], then, otherwise), carriers)

    def _loop(self, node: Node) -> None:
        (body,), attrs = node.regions, node.attrs
        self.before_changing(self.aliases.stores(node), own_use=True)
        carriers = [self._carrier(param.type) for param in body.params[1:]]
        self._send(node.operands, carriers)
        buffers = [self.lookup(root).buffer for root in attrs.get("summed", ())]
        fields: Any = (
            *(body.params[0], attrs["start"], attrs["stop"], attrs["step"]),
            carriers[0].holder if attrs["guarded"] else None,
            *(attrs["reverse"], bool(carriers), self._region(body, carriers, carriers)),
        )
        if "lag" in attrs:
            return self._finish(node, steps.Wavefront(*fields, lag=attrs["lag"]), carriers)  # type: ignore[misc]
        if "summed" not in attrs:
            return self._finish(node, steps.Loop(*fields), carriers)
        loop = steps.ParallelLoop(
            *fields, summed=buffers, is_batched="batches" in attrs or "lanes" in attrs
        )  # type: ignore[misc]
        self._finish(node, loop, carriers)

    def _new_sequence(self, expected: Operand, group: Any = None) -> Buffer:
        self.add(steps.NewSequence(sequence := _pointer(counted=True, memory=group), expected))
        return sequence

    def _sequence(self, node: Node) -> None:
        self.values[node.result] = self._new_sequence(
            node.operands[0], self.aliases.find(node.result)
        )

    def _length(self, node: Node) -> None:
        self.add(steps.Length(node.result, self.lookup(node.operands[0])))

    def _append(self, node: Node) -> None:
        sequence, *fields = node.operands
        self.before_changing(self.aliases.stores(node), own_use=True)  # the records may move
        self._pack(self.lookup(sequence), fields, node.attrs["layout"])

    def _pack(self, sequence: Buffer, fields: Sequence[Any], layout: Sequence[Type]) -> None:
        record, places = _pointer(owner=sequence), Record.of(layout)
        blocks = {k: self._block_of(x) for k, x in enumerate(fields) if not layout[k].is_tiny}
        changes = frozenset([sequence.memory])
        self.add(steps.Append(record, sequence, places, changes=changes))
        for position, (operand, field) in enumerate(zip(fields, layout, strict=True)):
            start = places.contents[position]
            if field.is_tiny:
                self.fill(self._field(record, start, field, sequence.memory), self.array(operand))
                continue
            at = places.blocks[position]
            self.add(steps.StoreBlock(record, blocks[position], at, changes=changes))
            if field.is_reference:
                view = self.lookup(operand)
                self.add(
                    steps.StoreView(record, view.address, view.strides, start, changes=changes)
                )

    def _field(self, record: Buffer, start: int, field: Type, group: Any) -> Strided:
        buffer = _pointer(field.dtype, field.shape, owner=record.owner, is_field=True, memory=group)
        self.add(steps.Field(buffer, record, start))
        return Strided.of(buffer)

    def _get(self, node: Node) -> None:
        sequence, position = self.lookup(node.operands[0]), node.operands[1]
        self._unpack(sequence, position, node.attrs["layout"], {node.attrs["field"]: node.result})

    def _unpack(
        self, sequence: Buffer, index: Operand, layout: Sequence[Type], wanted: dict[int, Var]
    ) -> None:
        places, may_move = Record.of(layout), self.last_store.get(sequence.memory, -1) >= 0
        if may_move or (sequence, index) not in self.records:
            self.records[sequence, index] = _pointer(owner=sequence)
            self.add(steps.Lookup(self.records[sequence, index], sequence, index, places))
        record = self.records[sequence, index]
        for position, var in wanted.items():
            dtype, shape, storage = var.type
            if layout[position].is_tiny:
                self.define(
                    var, self._field(record, places.contents[position], var.type, sequence.memory)
                )
                continue
            group = None if storage is Storage.VALUE else self.aliases.find(var)
            block = (
                _pointer(dtype, shape, counted=True)
                if group is None
                else _pointer(counted=True, memory=group)
            )
            self.add(steps.LoadBlock(block, record, places.blocks[position]))
            self.values[var] = Strided.of(block) if group is None else block
            if storage is Storage.REFERENCE:
                data, strides = (
                    _pointer(dtype, shape, owner=block, memory=group),
                    [Var(INDEX) for _ in shape],
                )
                self.add(steps.LoadView(data, strides, record, places.contents[position]))
                self.values[var] = self._reference(var, data, strides)

    def _frame(self, like: Sequence[Operand]) -> Buffer:
        layout = Record.of(_layout(like))
        if layout.owned or layout.size > LARGEST_FRAME:
            return self._new_sequence(Const(1, INT64))
        self.add(steps.NewFrame(frame := _pointer(), Const(1, INT64), layout))
        return frame

    def _bundle(self, node: Node) -> None:
        adjoint = node.attrs["adjoint"]
        like = adjoint.body.params[: adjoint.saved] if adjoint else node.operands
        sequence = self.given_bundles.get(node.result) or self._new_sequence(Const(1, INT64))
        self._pack(sequence, node.operands, _layout(like))
        self.values[node.result] = sequence

    def _unbundle(self, node: Node) -> None:
        bundle, fields = self.lookup(node.operands[0]), dict(enumerate(node.results))
        self._unpack(bundle, Const(0, INT64), _layout(node.results), fields)

    def _call(self, node: Node) -> None:
        function, changed = node.attrs["function"], self.aliases.stores(node)
        if function not in self.functions:
            self.functions[function] = _lower_function(function, self.functions)
        kernels = self.functions[function]
        self.before_changing(changed, own_use=True)
        operands, outputs = list(map(self._argument, node.operands)), []
        for result in node.results:
            if is_memory(result):
                outputs.append(self._new_sequence(Const(1, INT64), self.aliases.find(result)))
            else:
                outputs.append(self.temporary(*result.type[:2]).buffer)
        changes = changed.union(output.memory for output in outputs)
        self.add(steps.Call(kernels, operands, outputs, list(kernels.literals), changes=changes))
        for result, output in zip(node.results, outputs, strict=True):
            if is_memory(result):
                self.values[result] = output
            else:
                self.define(result, Strided.of(output))

    def _argument(self, operand: Any) -> Operand | Address:
        if type_of(operand).is_scalar:
            return operand
        if isinstance(held := self.lookup(operand), Buffer):
            return Address(held)
        if not (isinstance(held, Strided) and held.is_dense):
            assert operand.type.is_value, "a reference with gaps is passed to a function"
            held = self.copied(held)
            self.values.update({operand: held} if operand in self.values else {})
        return held.address

    def _recursive(self, node: Node) -> None:
        (body,), label = node.regions, node.attrs["label"]
        self.before_changing(self.aliases.stores(node), own_use=True)
        self.recursions[label] = node
        inner, arguments, results = Lowerer(body, self.aliases, self), _pointer(), _pointer()
        inner._unpack(
            arguments, Const(0, INT64), _layout(body.params), dict(enumerate(body.params))
        )
        inner.run()
        inner._pack(results, body.results, _layout(node.results))
        self.add(steps.Recursion((arguments, results), label, inner.schedule.items))
        self._recur(node)

    def _recur(self, node: Node) -> None:
        target = self.recursions[node.attrs["label"]]
        self.before_changing(self.aliases.stores(node))
        arguments, results = self._frame(target.regions[0].params), self._frame(target.results)
        self._pack(arguments, node.operands, _layout(target.regions[0].params))
        self.add(steps.Recur(node.attrs["label"], (arguments, results)))
        self._unpack(
            results, Const(0, INT64), _layout(target.results), dict(enumerate(node.results))
        )

    def _shown(self, operands: Sequence[Operand]) -> list[Any]:
        """Scalars, and for each array its address and its shape."""
        dense = (x if type_of(x).is_scalar else self.dense(self.array(x)) for x in operands)
        return [(x.address, x.shape) if isinstance(x, Strided) else x for x in dense]

    def _check(self, node: Node) -> None:
        flag, *details = node.operands
        error, template = node.attrs["error"], node.attrs["message"]
        message = Message(error, template, tuple(map(type_of, details)), node.origin)
        shown = self._shown(details)
        for buffer in (part for part in parts(shown) if isinstance(part, Buffer)):
            buffer.is_shared = True  # not on the stack: the message is made after the return
        self.add(steps.Check(flag, shown, message))

    def _display(self, node: Node) -> None:
        types = tuple(map(type_of, node.operands))
        message = Message(None, node.attrs["template"], types, node.origin)
        message = message._replace(pairs=node.attrs.get("pairs", ()))
        self.add(steps.Display(self._shown(node.operands), message))


def _layout(variables: Sequence[Operand]) -> tuple[Type, ...]:
    return memory.layout_of(list(map(type_of, variables)))


def _strided_classes(aliases: Aliases) -> set[Any]:
    """The alias classes in which a view with gaps crosses a border."""

    def is_dense(var: Any) -> bool:
        return not is_view(var) or (
            views.keeps_density(var.node) and is_dense(var.node.operands[0])
        )

    return aliases.borrowed | {aliases.find(var) for var in aliases.crossing if not is_dense(var)}


def _lowered(name: str, lowerer: Lowerer, inputs: dict[Var, Var | Buffer]) -> Kernels:
    lowerer.run()
    outputs: dict[Buffer, Output] = {}
    for result in lowerer.block.results:
        array: Any = lowerer.array(result)
        shape = type_of(result).shape
        if result in lowerer.given_bundles:
            outputs[array] = Output(type_of(result), True)
        elif is_memory(result) or not set(mentioned(shape)) <= inputs.keys():
            report = _pointer(INT64, (1 + len(shape),))
            lowerer.add(steps.Report(report, lowerer._block_of(result), shape))
            outputs[report] = Output(type_of(result), False)
        else:
            is_whole = isinstance(array, Strided) and array.is_whole and not array.buffer.is_shared
            if not (is_whole and array.buffer in lowerer.buffers and array.buffer not in outputs):
                array = lowerer.copied(array)
            outputs[array.buffer] = Output(type_of(result), True)
    if switches.optimizes():
        reuse_buffers(lowerer.schedule.items, outputs)
    return Kernels(name, lowerer.schedule.items, inputs, outputs)


def _given_array(lowerer: Lowerer, param: Var) -> Buffer:
    group = lowerer.aliases.find(param) if is_memory(param) else None
    buffer = _pointer(*param.type[:2], memory=group)
    lowerer.values[param] = Strided.of(buffer)
    return buffer


def _lower_function(function: Function, known: dict[Function, Kernels]) -> Kernels:
    body = function.body
    lowerer = Lowerer(body, Aliases(body), None)
    lowerer.functions = known
    inputs: dict[Var, Var | Buffer] = {}
    for param in body.params:
        if param.type.storage is Storage.SEQUENCE:
            inputs[param] = lowerer.values[param] = _pointer(memory=lowerer.aliases.find(param))
        else:
            inputs[param] = param if param.type.is_scalar else _given_array(lowerer, param)
    for bundle in filter(is_memory, body.results):
        lowerer.given_bundles[bundle] = _pointer(memory=lowerer.aliases.find(bundle))
    return _lowered(function.name, lowerer, inputs)


def lower(body: Block, arrays: Collection[Var] = (), strided: Collection[Var] = ()) -> Kernels:
    """The parameters among `arrays` arrive as arrays even if they are scalars.

    The `strided` ones, which are values, are read where they lie.
    """
    strides: dict[Var, Sequence[Var]] = {x: [Var(INDEX) for _ in x.type.shape] for x in strided}
    lowerer, arrays = Lowerer(body, Aliases(body), None), set(arrays)
    inputs: dict[Var, Var | Buffer] = {}
    for param in body.params:
        inputs[param] = param
        if param.type.storage is Storage.SEQUENCE:
            inputs[param] = address = Var(INDEX)
            lowerer.values[param] = sequence = _pointer(memory=lowerer.aliases.find(param))
            lowerer.add(steps.Borrow(sequence, address))
        elif not param.type.is_scalar or param in arrays:
            inputs[param] = buffer = _given_array(lowerer, param)
            if param.type.is_scalar and param in lowerer.last_use:
                lowerer.define(param, Strided.of(buffer))
            elif param in strides:
                buffer.has_gaps = True
                pairs = zip(strides[param], buffer.shape, strict=True)
                steps_along = tuple(0 if n == 1 else sizes.of(stride) for stride, n in pairs)
                lowerer.values[param] = Strided(buffer, buffer.shape, steps_along)
    kernels = _lowered("entry", lowerer, inputs)
    kernels.strides = strides
    if switches.verifies():
        verify(kernels)
    return kernels
