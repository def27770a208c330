"""A printer and a checker for the kernel IR, for tests and for debugging the lowering."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from ad_compiler.codegen.kernels.nests import (
    COUNTERS,
    Address,
    Buffer,
    Compute,
    Element,
    Inside,
    Item,
    Nest,
    Step,
    Store,
    parts,
    steps,
)
from ad_compiler.codegen.kernels.steps import (
    Assign,
    Call,
    Check,
    If,
    Kernels,
    Loop,
    Message,
    Product,
    Recursion,
)
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import Const, Op, Var, type_of
from ad_compiler.ir.types import BOOL, DType, accumulator_dtype
from ad_compiler.ir.verify import InvalidIR


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Var | Buffer, str] = {counter: counter.name for counter in COUNTERS}

    def name(self, part: Var | Buffer) -> str:
        number = len(self.names) - len(COUNTERS)
        return self.names.setdefault(part, f"{'v' if isinstance(part, Var) else 'p'}{number}")

    def text(self, thing: Any) -> str:
        match thing:
            case Var() | Buffer():
                return self.name(thing)
            case sizes.Size():
                return sizes.spell(thing, self.name)
            case Const():
                return repr(thing.value)
            case Address(buffer, offset):
                return self.name(buffer) + f" + {self.text(offset)}" * (offset != 0)
            case Element(buffer, offset, picks, margins):
                index = " + ".join(map(self.text, (offset, *picks)))
                return f"{self.name(buffer)}[{index}]" + f" if {self.text(margins)}" * bool(margins)
            case Compute(op, _, _, operands):
                return f"{op}{self.text(operands)}"
            case Message():
                return repr(thing.template)
            case Kernels() | Op():
                return thing.name
            case tuple() | list():
                return f"({', '.join(map(self.text, thing))})"
            case dict():
                return repr(thing)
        return str(thing) if isinstance(thing, int | None) else type(thing).__name__

    def lines(self, items: Sequence[Item]) -> Iterator[str]:
        for item in items:
            if isinstance(item, Store):
                operator = f"{item.combine or ''}="
                yield f"{self.text(item.target)} {operator} {self.text(item.value)}"
            elif isinstance(item, Nest):
                yield f"for i{item.depth} < {self.text(item.extent)}:"
                yield from (f"  {line}" for line in self.lines(item.body))
            else:
                yield from self.step(item)

    def step(self, step: Step) -> Iterator[str]:
        hidden = {"origin", "changes", "types", *step.result_fields, *step.block_fields}
        names = [field.name for field in dataclasses.fields(step) if field.name not in hidden]
        results = ", ".join(map(self.text, step.results))
        fields = ", ".join(f"{name}={self.text(getattr(step, name))}" for name in names)
        yield f"{results}{' = ' * bool(results)}{type(step).__name__}({fields})"
        for name in step.block_fields:
            yield f"  {name}:"
            yield from (f"    {line}" for line in self.lines(getattr(step, name)))


def show(kernels: Kernels) -> str:
    printer = _Printer()
    inputs, outputs = printer.text([*kernels.inputs.values()]), printer.text([*kernels.outputs])
    body = (f"  {line}" for line in printer.lines(kernels.items))
    return "\n".join([f"{kernels.name}{inputs} -> {outputs}:", *body])


def _dtype(scalar: Any) -> DType:
    if isinstance(scalar, Element):
        return scalar.buffer.dtype
    if isinstance(scalar, Compute):
        return scalar.dtype
    return BOOL if isinstance(scalar, Inside) else type_of(scalar).dtype


def _require(condition: Any, fault: str, item: Item) -> None:
    if not condition:
        raise InvalidIR(f"{fault} in {next(_Printer().lines([item]))}")


def _check_defined(thing: Any, scope: set[Any], item: Item) -> None:
    """A temporary needs no definition, but its extents do."""
    for part in parts(thing):
        if isinstance(part, Buffer) and part.is_temporary:
            _check_defined(part.shape, scope, item)
        elif isinstance(part, Var | Buffer):
            _require(part in scope, "an operand is not defined", item)


def _check_types(step: Step) -> None:
    if isinstance(step, Assign):
        _require(step.target.type.dtype == _dtype(step.value), "dtypes differ", step)
    elif isinstance(step, If | Check):
        _require(_dtype(step.flag) == BOOL, "the condition is not a flag", step)
    elif isinstance(step, Product):
        a, b, c = (matrix.first.buffer.dtype for matrix in step.matrices)
        _require(a == b and c in (a, accumulator_dtype(a)), "the matrices do not match", step)
    elif isinstance(step, Call):
        function = step.function
        given = [isinstance(operand, Address) for operand in step.operands]
        wanted = [isinstance(part, Buffer) for part in function.inputs.values()]
        fits = given == wanted and len(step.outputs) == len(function.outputs)
        _require(fits, "the operands do not match the function", step)


def _check_block(items: Sequence[Item], scope: set[Any], depth: int = 0) -> None:
    """Extends `scope`, since what a region assigns to its carriers is defined after it."""
    for item in items:
        if isinstance(item, Store):
            _check_defined(item, scope, item)
            _require(_dtype(item.target) == _dtype(item.value), "dtypes differ", item)
        elif isinstance(item, Nest):
            _require(item.depth >= depth, "a counter is used twice", item)
            _check_defined(item.extent, scope, item)
            scope.add(COUNTERS[item.depth])
            _check_block(item.body, scope, item.depth + 1)
            scope.remove(COUNTERS[item.depth])
        else:
            _require(not depth, "a step is inside a nest", item)
            scope.update(item.function.literals if isinstance(item, Call) else ())
            _check_defined(item.arguments, scope, item)
            _check_types(item)
            scope.update(parts(item.results) if isinstance(item, Loop | Recursion) else ())
            for inner in item.blocks:
                _check_block(inner, scope)
            scope.update(parts(item.results))


def verify(kernels: Kernels) -> None:
    """Check that each variable and pointer is defined before its uses, and that types agree."""
    try:
        _check_block(
            kernels.items,
            {*kernels.inputs.values(), *kernels.outputs, *parts([*kernels.strides.values()])},
        )
    except InvalidIR as error:
        raise InvalidIR(f"{error}\n{show(kernels)}") from None
    for function in {step.function for step in steps(kernels.items) if isinstance(step, Call)}:
        verify(function)
