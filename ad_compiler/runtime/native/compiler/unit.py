"""Gather functions, and all that they call, into LLVM modules that can be compiled side by side."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from llvmlite import ir

from .functions import Function, Linkage, Prototype
from .inference import infer
from .lowering import Lowering
from .types import Element, llvm_type

Specialisation = tuple[Function, Element | None]

_INLINABLE_INSTRUCTIONS = 100
# About 0.15 s of LLVM's time. Each unit has its own copy of the functions that are inlined.
_INSTRUCTIONS_A_UNIT = 1000


class _Agenda:
    """The functions that are defined once, in whichever unit has room."""

    def __init__(self, exported: Sequence[Specialisation]) -> None:
        self.waiting: deque[Specialisation] = deque()
        self.drivers: deque[Specialisation] = deque()
        self.known: set[Specialisation] = set()
        for specialisation in exported:
            self.add(specialisation)

    def add(self, specialisation: Specialisation) -> None:
        if specialisation not in self.known:
            self.known.add(specialisation)
            (self.drivers if specialisation[0].is_driver else self.waiting).append(specialisation)


class Unit:
    def __init__(self, agenda: _Agenda, is_optimised: bool) -> None:
        self.module, self.is_optimised = ir.Module(), is_optimised
        self.late_definitions: dict[str, str] = {}  # see `backend.Backend`
        self.instructions = 0
        self._agenda = agenda
        self._copies: list[Specialisation] = []  # still to be defined, for this unit alone

    def declare(self, symbol: str, prototype: Prototype, attributes: Iterable[str] = ()) -> Any:
        if symbol not in self.module.globals:
            signature = ir.FunctionType(
                llvm_type(prototype.result), map(llvm_type, prototype.parameters)
            )
            function = ir.Function(self.module, signature, symbol)
            # Unlike `add`, `update` is not limited to the attributes that llvmlite lists.
            function.attributes.update(["nounwind", *attributes])
            for index in prototype.noalias:
                function.args[index].add_attribute("noalias")
        return self.module.globals[symbol]

    def require(self, source: Function, real: Element | None) -> Any:
        """Declare a function, and queue its body unless it lives in another library."""
        symbol = source.symbol(real)
        if symbol not in self.module.globals:
            function = self.declare(symbol, source.prototype(real), source.attributes)
            if source.allocates:
                function.return_value.add_attribute("noalias")
                function.return_value.attributes.align = 64
            if source.linkage is Linkage.LOCAL and self._is_defined_once(source, real):
                self._agenda.add((source, real))
            elif source.linkage in (Linkage.LOCAL, Linkage.INLINE, Linkage.ELEMENTARY):
                self._copies.append((source, real))
        return self.module.globals[symbol]

    def out_of_line(self, inlined: Any) -> Any:
        """A function that only calls `inlined`, and is not inlined itself."""
        if (symbol := f"{inlined.name}.call") not in self.module.globals:
            function = ir.Function(self.module, inlined.ftype, symbol)
            function.linkage = "internal"
            function.attributes.update(["noinline", "nounwind"])
            builder = ir.IRBuilder(function.append_basic_block())
            builder.ret(builder.call(inlined, function.args))
        return self.module.globals[symbol]

    def _is_defined_once(self, source: Function, real: Element | None) -> bool:
        """A short function is otherwise copied into each unit, where it may be inlined."""
        is_apart = source.has_loop or source.is_driver or not self.is_optimised
        return is_apart or (source, real) in self._agenda.known

    def define(self, source: Function, real: Element | None) -> None:
        self._lower(source, real)
        while self._copies:
            self._lower(*self._copies.pop()).linkage = "internal"

    def _lower(self, source: Function, real: Element | None) -> Any:
        if real not in source.typed:
            source.typed[real] = infer(source, real)
        function = self.require(source, real)
        Lowering(self, source, source.typed[real], function).lower()
        size = sum(len(block.instructions) for block in function.blocks)
        self.instructions += size
        if source.linkage in (Linkage.INLINE, Linkage.ELEMENTARY):
            function.attributes.add("alwaysinline")
        elif source.has_loop or size > _INLINABLE_INSTRUCTIONS:
            # LLVM would inline whatever is called once, and its passes are not linear in size.
            function.attributes.add("noinline")
        return function


def lower_units(
    exported: Sequence[Specialisation], kernels: Sequence[Specialisation] = ()
) -> Iterator[Unit]:
    """Modules that together define `exported`, each yielded as soon as it is complete.

    LLVM can begin on the `kernels` that those will call, while drivers are still to be lowered.
    """
    agenda, is_first = _Agenda([*exported, *kernels]), True
    while queue := agenda.waiting or agenda.drivers:
        unit = Unit(agenda, is_optimised=queue is agenda.waiting)
        while queue and unit.instructions < _INSTRUCTIONS_A_UNIT:
            unit.define(*queue.popleft())
        if is_first and not (agenda.waiting or agenda.drivers):  # LLVM sees every caller
            for source, real in agenda.known.difference(exported):
                unit.require(source, real).linkage = "internal"
        is_first = False
        yield unit
