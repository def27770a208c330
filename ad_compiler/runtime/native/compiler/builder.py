"""llvmlite's IR builder, with the shorthands that the prelude's emitters share."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from .types import I64, Value


class Builder(ir.IRBuilder):
    def __init__(self, unit: Any, function: Any) -> None:
        # The first block holds only allocas, which LLVM can then promote to registers.
        self.frame = ir.IRBuilder(function.append_basic_block("frame"))
        super().__init__(self.frame.block)
        self.unit = unit
        self.is_crowded = False  # whether the present block calls what others inline
        self.trips: dict[Any, int] = {}  # of loops over a constant range, by their first block

    def slot(self, type_: Any, count: int = 1) -> Value:
        """Stack memory that lives as long as the call."""
        slot = self.frame.alloca(type_ if count == 1 else ir.ArrayType(type_, count))
        slot.type = ir.PointerType()
        return slot

    def offset(self, pointer: Value, index: Value | int, element: Any = I64) -> Value:
        index = I64(index) if isinstance(index, int) else index
        return self.gep(pointer, [index], inbounds=True, source_etype=element)

    def intrinsic(
        self, name: str, *values: Value, result: Any = None, overloads: Sequence[Any] | None = None
    ) -> Value:
        """Call `llvm.<name>`. By default it is overloaded on, and returns, its operand's type."""
        overloads = [values[0].type] if overloads is None else overloads
        symbol = ".".join(["llvm", name, *map(mangle, overloads)])
        signature = ir.FunctionType(result or values[0].type, [value.type for value in values])
        callee = self.module.globals.get(symbol) or ir.Function(self.module, signature, symbol)
        return self.call(callee, values)


def mangle(type_: Any) -> str:
    if isinstance(type_, ir.VectorType):
        return f"v{type_.count}{type_.element.intrinsic_name}"
    return type_.intrinsic_name


def literal(value: Value) -> int:
    """The Python int behind an argument that has to be a literal."""
    if not isinstance(value, ir.Constant):
        raise TypeError("expected an integer literal")
    return value.constant
