"""Turns a program that asks for a `graph` into one that records it, and does nothing else."""

from __future__ import annotations

from ad_compiler.ir import sizes
from ad_compiler.ir.builder import Builder, Rewriter, twins
from ad_compiler.ir.fingerprint import fingerprint
from ad_compiler.ir.nodes import (
    CALL,
    CHECKPOINT,
    CUSTOM,
    IF,
    Block,
    Const,
    Node,
    Operand,
    Var,
    as_extent,
    free_variables,
)
from ad_compiler.ir.types import FLOAT64, INT64, Type
from ad_compiler.primitives import complexes, memory, patterns, views
from ad_compiler.primitives.core import Term, zeros
from ad_compiler.transforms.cleanup.dead_code import remove_dead_code
from ad_compiler.transforms.cleanup.inline import inline
from ad_compiler.transforms.cleanup.simplify import simplify
from ad_compiler.transforms.sparsity.vertices import Vertices


class _Harmless(Rewriter):
    """Writes to copies of the caller's arrays, and prints nothing."""

    def program(self, body: Block) -> Block:
        block = self.builder.block
        block.params = twins(body.params, self.mapping)
        for param, own in zip(body.params, block.params, strict=True):
            if param.type.is_reference:
                own.type = own.type.as_value()
                self.mapping[param] = memory.new.emit(self.builder, own)
        block.results = self.splice(body)
        return block

    def visit(self, node: Node) -> None:
        if node.op is not memory.display:
            self.copy(node)


class _Unchecked(Rewriter):
    def visit(self, node: Node) -> None:
        if node.op is not memory.check:
            self.copy(node)


def _deciding(recording: Block) -> set[Var]:
    """The inputs that the graph depends on. What is only checked cannot change it."""
    return set(free_variables(remove_dead_code(_Unchecked().region(recording))))


def _key(builder: Builder, body: Block, inputs: list[Var]) -> Operand:
    """A number for the program, and then those of the inputs."""
    digest = Term(builder, Const(int(fingerprint(body).digest[:13], 16), FLOAT64))
    parts = [digest]
    for value in (Term(builder, var) for var in inputs):
        if value.dtype == INT64:  # in two halves, since a float has too few digits
            parts += [value.astype(FLOAT64), value & (2**32 - 1)]
        else:
            parts += [complexes.real(value), complexes.imag(value)] if value.is_complex else [value]
    flat = (x.astype(FLOAT64).reshape((sizes.product(x.shape),)) for x in parts)
    return views.concatenate(*flat, axis=0).operand


def record_graph(body: Block) -> Block:
    if not any(node.op is patterns.graph for node in body.nodes):
        return body
    body = _Harmless().program(inline(body, CALL, CUSTOM, CHECKPOINT))
    request = next(node for node in body.nodes if node.op is patterns.graph)
    asked = [result.node.op for result in body.results]  # type: ignore[union-attr]
    body.results = list(request.operands)
    body = simplify(remove_dead_code(body))
    (_, output, capacity), params = body.results, body.params
    program = Builder(Block(params))
    count = memory.new.emit(program, Const(0, INT64))
    edges = memory.new.emit(program, zeros(program, Type(INT64, (2, as_extent(capacity) + 2))))
    with program.inside(recording := Block()):
        tracer = Vertices(program, body, edges, count)
        tracer.splice(body)
        found = tracer.term(tracer.partner(output))
        tracer.link(-1 - tracer.numbered(found.shape), found)
        for row, number in enumerate((memory.read.emit(program, count), tracer.inputs)):
            place = views.index.emit(program, edges, items=(views.At(row), views.At(0)))
            memory.write.emit(program, place, number)
    is_wanted = Term(program, capacity) > 0
    program.add(IF, [is_wanted.operand], {}, [], [recording, Block()])
    deciding = _deciding(recording) - {capacity}
    answers = {
        patterns.graph: memory.read.emit(program, edges),
        patterns.graph_key: _key(program, body, [var for var in params if var in deciding]),
    }
    program.block.results = [answers[op] for op in asked]
    return remove_dead_code(program.block)
