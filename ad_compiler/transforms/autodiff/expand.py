"""Replaces each derivative node, innermost first, by calls of the functions that compute it."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from ad_compiler.ir.builder import Rewriter, substitute
from ad_compiler.ir.flow import Aliases, is_memory
from ad_compiler.ir.nodes import CALL, JVP, PULLBACK, VJP, Block, Function, Node, Operand, Var
from ad_compiler.ir.origin import CompileError
from ad_compiler.primitives import memory
from ad_compiler.primitives.core import Term
from ad_compiler.transforms.autodiff.closure_conversion import Closed, close
from ad_compiler.transforms.autodiff.forward import forward_mode
from ad_compiler.transforms.autodiff.reverse import Options, reverse_mode
from ad_compiler.transforms.autodiff.saturation import is_open
from ad_compiler.transforms.autodiff.spectra import complete_spectra
from ad_compiler.transforms.cleanup.inline import inline
from ad_compiler.transforms.cleanup.simplify import simplify


class _Expander(Rewriter):
    def __init__(self, body: Block, is_program: bool, depth: int, is_for_reader: bool) -> None:
        super().__init__()
        self.options = Options(False, is_open(body), is_for_reader)
        self.depth = depth  # how many derivatives are taken of the code at the cursor
        self.aliases = Aliases(body, None if is_program else lambda _: None)
        self.distinct = body.params if is_program else []
        self.pullbacks: dict[Operand, tuple[Any, list[Operand]]] = {}

    def _closed(self, node: Node) -> Closed:
        self.depth += 1
        region = self.region(node.regions[0])
        self.depth -= 1
        classes: dict[Operand, Hashable] = {
            new: self.aliases.find(old) for old, new in self.mapping.items() if is_memory(old)
        }
        inputs = self.operands(node.operands[: len(region.params)])
        distinct, is_for_reader = self.operands(self.distinct), self.options.is_for_reader
        closed = close(region, inputs, classes.get, distinct, node.origin, is_for_reader)
        return complete_spectra(closed)

    def _bind_typed(self, variables: list[Var], values: list[Operand]) -> None:
        """A call knows the extents of its results by other names than the node did."""
        self.bind(variables, values)
        for var, value in zip(variables, values, strict=True):
            if isinstance(value, Var):
                value.name = var.name or value.name
            shape = substitute(var.type.shape, self.mapping)
            self.mapping[var] = Term(self.builder, value).broadcast_to(shape).operand

    def visit(self, node: Node) -> None:
        if node.op is VJP:
            closed = self._closed(node)
            forward = reverse_mode(
                closed, node.attrs, self.options._replace(is_nested=self.depth > 0)
            )
            results, count = self.builder.call(forward, closed.arguments), len(node.results) - 1
            self._bind_typed(node.results[:-1], results[:count])
            self.pullbacks[node.results[-1]] = forward.adjoint, results[count:]
        elif node.op is PULLBACK:
            adjoint, saved = self.pullbacks[node.operands[0]]
            arguments = [*saved, *self.operands(node.operands[1:])]
            self._bind_typed(node.results, self.builder.call(adjoint, arguments))
        elif node.op is memory.bundle:
            adjoint, saved = self.pullbacks[node.operands[0]]
            self.mapping[node.result] = memory.bundle.emit(self.builder, *saved, adjoint=adjoint)
        elif node.op is JVP:
            closed = self._closed(node)
            undone = _written_arrays(closed) if node.attrs.get("repeated") else []
            before = [memory.read.emit(self.builder, array) for array in undone]
            body = forward_mode(closed, node.attrs["outputs"], self.depth > 0)
            function = Function(
                f"{node.attrs['name']}_jvp",
                simplify(inline(expand(body, False, self.depth), CALL), lambda _: None),
                is_whole=True,
            )
            tangents = self.operands(node.operands[len(closed.inputs) :])
            self._bind_typed(
                node.results, self.builder.call(function, [*closed.arguments, *tangents])
            )
            for array, value in zip(undone, before, strict=True):
                memory.write.emit(self.builder, array, value)
        else:
            self.copy(node)


def _written_arrays(closed: Closed) -> list[Operand]:
    """The outside memory that a region writes to."""
    aliases = Aliases(closed.body, None)
    changed = aliases.stores(Node(JVP, [], regions=[closed.body]))
    pairs = zip(closed.body.params, closed.arguments, strict=True)
    written = {p: x for p, x in pairs if p in closed.classes and aliases.find(p) in changed}
    if not all(param.type.is_reference for param in written):
        raise CompileError(
            "`jacfwd` runs its function once for each input element, and this one changes "
            "a list outside itself",
            "Use `jacrev`, which runs it once.",
            closed.origin,
        )
    return list(written.values())


def expand(
    body: Block, is_program: bool = True, depth: int = 0, is_for_reader: bool = False
) -> Block:
    return _Expander(body, is_program, depth, is_for_reader).region(body)
