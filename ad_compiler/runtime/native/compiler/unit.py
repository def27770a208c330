"""Gather functions, and all that they call, into one LLVM module."""

import contextlib
import gc
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from llvmlite import ir

from ..cache import ObjectCode
from . import backend
from .functions import Function, Linkage, Prototype
from .inference import infer
from .lowering import Lowering
from .types import Element, llvm_type

Specialisation = tuple[Function, Element | None]

# Unrolling a loop of unknown length doubles its compile time and gains nothing on modern cores.
_LOOP_HINTS = ("llvm.loop.unroll.runtime.disable",)
_INLINABLE_INSTRUCTIONS = 100


class Unit:
    def __init__(self, exported: Sequence[Specialisation]) -> None:
        self.module = ir.Module()
        self.late_definitions: dict[str, str] = {}  # see `backend.emit_object`
        self._exported = exported
        self._pending: list[tuple[Function, Element | None, Any]] = []
        self._hints = [self.module.add_metadata([hint]) for hint in _LOOP_HINTS]

    def declare(self, symbol: str, prototype: Prototype, attributes: Iterable[str] = ()) -> Any:
        if symbol not in self.module.globals:
            signature = ir.FunctionType(
                llvm_type(prototype.result), map(llvm_type, prototype.parameters)
            )
            function = ir.Function(self.module, signature, symbol)
            add_attributes(function, ["nounwind", *attributes])
            for index in prototype.noalias:
                function.args[index].add_attribute("noalias")
        return self.module.globals[symbol]

    def require(self, source: Function, real: Element | None) -> Any:
        """Declare a function, and queue its body unless it lives in another object file."""
        symbol = source.symbol(real)
        if symbol not in self.module.globals:
            function = self.declare(symbol, source.prototype(real), source.attributes)
            if source.allocates:
                function.return_value.add_attribute("noalias")
                function.return_value.attributes.align = 64
            if source.linkage is not Linkage.SHARED or (source, real) in self._exported:
                self._pending.append((source, real, function))
        return self.module.globals[symbol]

    def loop_hints(self) -> Any:
        """Fresh `llvm.loop` metadata, which has to begin with a reference to itself."""
        node = ir.MDValue(self.module, self._hints, name=str(len(self.module.metadata)))
        node.operands = (node, *self._hints)
        return node

    def lower(self) -> None:
        for source, real in self._exported:
            self.require(source, real)
        while self._pending:
            self._define(*self._pending.pop())

    def _define(self, source: Function, real: Element | None, function: Any) -> None:
        if real not in source.typed:
            source.typed[real] = infer(source, real)
        lowering = Lowering(self, source, source.typed[real], function)
        lowering.lower()
        if (source, real) not in self._exported:
            function.linkage = "internal"
        size = sum(len(block.instructions) for block in function.blocks)
        if source.linkage is Linkage.INLINE:
            function.attributes.add("alwaysinline")
        elif lowering.has_loop or size > _INLINABLE_INSTRUCTIONS:
            # LLVM would inline whatever is called once, and its passes are not linear in size.
            function.attributes.add("noinline")


def add_attributes(function: Any, attributes: Iterable[str]) -> None:
    function.attributes.update(attributes)  # unlike `add`, not limited to those llvmlite lists


def compile_functions(exported: Sequence[Specialisation], vectorise: bool = True) -> ObjectCode:
    """One object file that defines `exported`."""
    with _collector_paused():
        unit = Unit(exported)
        unit.lower()
        image = backend.emit_object(str(unit.module), unit.late_definitions, vectorise)
    imports = [f.name for f in unit.module.functions if f.is_declaration and ":" in f.name]
    return ObjectCode(image, tuple(f.symbol(real) for f, real in exported), tuple(imports))


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """The IRs are many small objects that all stay alive, so collecting among them is wasted."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
