"""Lowering whole blocks: control flow, sequences, and how values cross their borders.

A scalar crosses in a variable and a tiny array on the stack. Any other array is a dense block of
the pool, of which the receiver gets a counted reference, so crossing copies nothing.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ad_compiler.codegen.kernels.arrays import Strided, dense_strides
from ad_compiler.codegen.kernels.emitter import Emitter
from ad_compiler.codegen.kernels.independence import summed_arrays
from ad_compiler.codegen.kernels.nests import Buffer, Item, parts
from ad_compiler.codegen.kernels.operations import lower_primitive
from ad_compiler.codegen.kernels.records import Record
from ad_compiler.codegen.kernels.reuse import reuse_buffers
from ad_compiler.ir import sizes, switches
from ad_compiler.ir.flow import Aliases, is_memory
from ad_compiler.ir.nodes import Block, Const, Node, Operand, Var, as_operand, mentioned, type_of
from ad_compiler.ir.origin import Origin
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


class Message(NamedTuple):
    """`template.format(*values)`, for values of `types` that the context's words describe."""

    error: type[BaseException] | None
    template: str
    types: Sequence[Type]
    origin: Origin | None


@dataclass
class Output:
    """Unless the shape `is_known` on entry, the program gives an address and the extents."""

    type: Type
    is_known: bool


class Lowerer(Emitter):
    outer: Any

    def __init__(self, block: Block, aliases: Aliases, outer: Lowerer | None) -> None:
        super().__init__(block, aliases, outer)
        self.strided: set[Any] = outer.strided if outer else _strided_classes(aliases)
        self.recursions: dict[Any, Node] = outer.recursions if outer else {}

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
            self.step("declare", results=[carrier.buffer])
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
        sources = {}
        for operand, (holder, _, _) in pairs:  # all are read before any carrier is written
            if isinstance(holder, Strided):
                source = self.stretched(self.array(operand), holder.shape)
                others = (each for each in stacked if each is not holder)
                clashes = any(each.buffer in source.reads for each in others) or self.overlaps(
                    holder, source
                )
                sources[holder] = self.copied(source) if clashes else source
            elif isinstance(holder, Buffer):
                sources[holder] = self._block_of(operand)  # type: ignore[index, assignment]
        for operand, (holder, data, strides) in pairs:
            if isinstance(holder, Var):
                self.step("assign", operand, results=[holder])
            elif isinstance(holder, Strided):
                if sources[holder] != holder:
                    self.fill(holder, sources[holder])
            else:
                self.step("share", sources[holder], results=[holder])
            if data is not None:
                view = self.lookup(operand)
                self.step("point", view.address, results=[data])
                for var, stride in zip(strides, view.strides, strict=True):
                    self.step("assign", as_operand(stride), results=[var])

    def _reference(self, var: Var, data: Buffer, strides: Sequence[Var]) -> Strided:
        is_dense = self.aliases.find(var) not in self.strided
        steps = dense_strides(var.type.shape) if is_dense else tuple(map(sizes.of, strides))
        return Strided(data, var.type.shape, steps)

    def _receive(self, var: Var, carrier: _Carrier) -> None:
        holder, (dtype, shape, storage) = carrier.holder, var.type
        if isinstance(holder, Var):
            self.step("assign", holder, results=[var])
        elif isinstance(holder, Strided):
            self.values[var] = holder
        elif storage is Storage.VALUE:
            self.step("take", holder, results=[block := _pointer(dtype, shape, counted=True)])
            self.values[var] = Strided.of(block)
        else:
            group = self.aliases.find(var)
            self.step("take", holder, results=[block := _pointer(counted=True, memory=group)])
            self.values[var] = block
            if carrier.data is not None:
                self.step(
                    "take",
                    carrier.data,
                    results=[data := _pointer(dtype, shape, owner=block, memory=group)],
                )
                strides = [Var(INDEX) for _ in shape]
                for own, carried in zip(strides, carrier.strides, strict=True):
                    self.step("assign", carried, results=[own])
                self.values[var] = self._reference(var, data, strides)

    def _finish(
        self, node: Node, kind: str, carriers: Sequence[_Carrier], *arguments: Any, **fields: Any
    ) -> None:
        self.step(kind, *arguments, barrier=True, **fields)
        for result, carrier in zip(node.results, carriers, strict=True):
            self._receive(result, carrier)

    def _if(self, node: Node) -> None:
        self.before_changing(self.aliases.stores(node), own_use=True)
        carriers = [self._carrier(result.type) for result in node.results]
        blocks = [self._region(region, (), carriers) for region in node.regions]
        self._finish(node, "if", carriers, *node.operands, blocks=blocks)

    def _loop(self, node: Node) -> None:
        (body,), attrs = node.regions, node.attrs | {"carries": bool(node.operands)}
        self.before_changing(self.aliases.stores(node), own_use=True)
        carriers = [self._carrier(param.type) for param in body.params[1:]]
        self._send(node.operands, carriers)
        if switches.optimizes() and (summed := summed_arrays(node, self.aliases)) is not None:
            attrs = attrs | {"summed": [self.lookup(root).buffer for root in summed]}
        flag = carriers[0].holder if attrs["guarded"] else None
        bounds = (attrs["start"], attrs["stop"], flag)
        blocks = [self._region(body, carriers, carriers)]
        self._finish(
            node, "loop", carriers, *bounds, results=[body.params[0]], attrs=attrs, blocks=blocks
        )

    def _new_sequence(self, expected: Operand, group: Any = None) -> Buffer:
        self.step("sequence", expected, results=[sequence := _pointer(counted=True, memory=group)])
        return sequence

    def _sequence(self, node: Node) -> None:
        self.values[node.result] = self._new_sequence(
            node.operands[0], self.aliases.find(node.result)
        )

    def _length(self, node: Node) -> None:
        self.step("length", self.lookup(node.operands[0]), results=[node.result])

    def _append(self, node: Node) -> None:
        sequence, *fields = node.operands
        self.before_changing(self.aliases.stores(node), own_use=True)  # the records may move
        self._pack(self.lookup(sequence), fields, node.attrs["layout"])

    def _pack(self, sequence: Buffer, fields: Sequence[Any], layout: Sequence[Type]) -> None:
        record, places = _pointer(owner=sequence), Record.of(layout)
        blocks = {k: self._block_of(x) for k, x in enumerate(fields) if not layout[k].is_tiny}
        changes = frozenset([sequence.memory])
        self.step("append", sequence, results=[record], attrs={"record": places}, changes=changes)
        for position, (operand, field) in enumerate(zip(fields, layout, strict=True)):
            start = places.contents[position]
            if field.is_tiny:
                self.fill(self._field(record, start, field, sequence.memory), self.array(operand))
                continue
            self.step(
                "keep",
                record,
                blocks[position],
                attrs={"at": places.blocks[position]},
                changes=changes,
            )
            if field.is_reference:
                view = self.lookup(operand)
                self.step(
                    "note",
                    record,
                    view.address,
                    *view.strides,
                    attrs={"at": start},
                    changes=changes,
                )

    def _field(self, record: Buffer, start: int, field: Type, group: Any) -> Strided:
        buffer = _pointer(field.dtype, field.shape, owner=record.owner, is_field=True, memory=group)
        self.step("field", record, results=[buffer], attrs={"at": start})
        return Strided.of(buffer)

    def _get(self, node: Node) -> None:
        sequence, position = self.lookup(node.operands[0]), node.operands[1]
        self._unpack(sequence, position, node.attrs["layout"], {node.attrs["field"]: node.result})

    def _unpack(
        self, sequence: Buffer, index: Operand, layout: Sequence[Type], wanted: dict[int, Var]
    ) -> None:
        record, places = _pointer(owner=sequence), Record.of(layout)
        self.step("record", sequence, index, results=[record], attrs={"record": places})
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
            self.step("fetch", record, results=[block], attrs={"at": places.blocks[position]})
            self.values[var] = Strided.of(block) if group is None else block
            if storage is Storage.REFERENCE:
                data, strides = (
                    _pointer(dtype, shape, owner=block, memory=group),
                    [Var(INDEX) for _ in shape],
                )
                self.step(
                    "recall",
                    record,
                    results=[data, *strides],
                    attrs={"at": places.contents[position]},
                )
                self.values[var] = self._reference(var, data, strides)

    def _packed(self, operands: Sequence[Operand], like: Sequence[Var]) -> Buffer:
        """Arguments and results of a recursive function travel as a sequence of one record."""
        self._pack(sequence := self._new_sequence(Const(1, INT64)), operands, _layout(like))
        return sequence

    def _bundle(self, node: Node) -> None:
        adjoint = node.attrs["adjoint"]
        self.values[node.result] = self._packed(node.operands, adjoint.body.params[: adjoint.saved])

    def _recursive(self, node: Node) -> None:
        (body,), label = node.regions, node.attrs["label"]
        self.before_changing(self.aliases.stores(node), own_use=True)
        self.recursions[label] = node
        inner, arguments = Lowerer(body, self.aliases, self), _pointer()
        inner._unpack(
            arguments, Const(0, INT64), _layout(body.params), dict(enumerate(body.params))
        )
        inner.run()
        inner.step("return", inner._packed(body.results, node.results), barrier=True)
        self.step(
            "function",
            results=[arguments],
            attrs={"label": label},
            blocks=[inner.schedule.items],
            barrier=True,
        )
        self._recur(node)

    def _recur(self, node: Node) -> None:
        target, results = self.recursions[node.attrs["label"]], _pointer(counted=True)
        self.before_changing(self.aliases.stores(node))
        arguments = self._packed(node.operands, target.regions[0].params)
        self.step("recur", arguments, results=[results], attrs=node.attrs, barrier=True)
        self._unpack(
            results, Const(0, INT64), _layout(target.results), dict(enumerate(node.results))
        )

    def _shown(self, operands: Sequence[Operand]) -> list[Any]:
        """Scalars, and for each array its address and its shape."""
        dense = (x if type_of(x).is_scalar else self.dense(self.array(x)) for x in operands)
        return [(x.address, x.shape) if isinstance(x, Strided) else x for x in dense]

    def _check(self, node: Node) -> None:
        flag, *details = node.operands
        attrs = node.attrs | {"types": list(map(type_of, details))}
        shown = self._shown(details)
        for buffer in (part for part in parts(shown) if isinstance(part, Buffer)):
            buffer.is_shared = True  # not on the stack: the message is made after the return
        self.step("check", flag, *shown, attrs=attrs, barrier=True)

    def _display(self, node: Node) -> None:
        attrs = node.attrs | {"types": list(map(type_of, node.operands))}
        self.step("display", *self._shown(node.operands), attrs=attrs, barrier=True)


def _layout(variables: Sequence[Var]) -> tuple[Type, ...]:
    return memory.layout_of([var.type for var in variables])


def _strided_classes(aliases: Aliases) -> set[Any]:
    """The alias classes in which a view with gaps crosses a border."""

    def is_dense(var: Any) -> bool:
        return not is_view(var) or (
            views.keeps_density(var.node) and is_dense(var.node.operands[0])
        )

    return aliases.borrowed | {aliases.find(var) for var in aliases.crossing if not is_dense(var)}


@dataclass
class Kernels:
    """A program as items. It is given `inputs`, then an array for each output to fill."""

    items: list[Item]
    inputs: dict[Var, Var | Buffer]
    outputs: dict[Buffer, Output]


def lower(body: Block, arrays: Collection[Var] = ()) -> Kernels:
    """The parameters among `arrays` arrive as arrays even if they are scalars."""
    lowerer = Lowerer(body, Aliases(body), None)
    inputs: dict[Var, Var | Buffer] = {}
    for param in body.params:
        inputs[param] = param
        if param.type.storage is Storage.SEQUENCE:
            inputs[param] = Var(INDEX)
            lowerer.values[param] = sequence = _pointer(memory=lowerer.aliases.find(param))
            lowerer.step("borrow", inputs[param], results=[sequence])
        elif not param.type.is_scalar or param in arrays:
            group = lowerer.aliases.find(param) if param.type.is_reference else None
            inputs[param] = buffer = _pointer(*param.type[:2], memory=group)
            lowerer.values[param] = Strided.of(buffer)
            if param.type.is_scalar and param in lowerer.last_use:
                lowerer.define(param, Strided.of(buffer))
    lowerer.run()
    outputs: dict[Buffer, Output] = {}
    for result in body.results:
        array: Any = lowerer.array(result)
        shape = type_of(result).shape
        if is_memory(result) or not set(mentioned(shape)) <= inputs.keys():
            report = _pointer(INT64, (1 + len(shape),))
            lowerer.step("report", report, lowerer._block_of(result), *shape, barrier=True)
            outputs[report] = Output(type_of(result), False)
            continue
        is_whole = isinstance(array, Strided) and array.is_whole and not array.buffer.is_shared
        if not (is_whole and array.buffer in lowerer.buffers - outputs.keys()):
            array = lowerer.copied(array)
        outputs[array.buffer] = Output(type_of(result), True)
    if switches.optimizes():
        reuse_buffers(lowerer.schedule.items, outputs)
    return Kernels(lowerer.schedule.items, inputs, outputs)
