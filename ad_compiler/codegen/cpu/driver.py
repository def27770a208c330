"""A whole program as a module of the pointer language: its kernels, and `entry`."""

from __future__ import annotations

import ast
from collections.abc import Sequence

import astunparse

from ad_compiler.codegen.cpu import control, outlining, steps, wavefronts
from ad_compiler.codegen.cpu.writer import Lowered, Module, Writer
from ad_compiler.codegen.kernels import nests
from ad_compiler.codegen.kernels.nests import Buffer, parts
from ad_compiler.codegen.kernels.scalars import CHECKED, type_name
from ad_compiler.codegen.kernels.steps import Call, Kernels
from ad_compiler.ir.nodes import Var
from ad_compiler.ir.types import is_floating

# Importing the modules enters their rules in the writer's table.
__all__ = ["Lowered", "control", "formatted", "native_source", "outlining", "steps", "wavefronts"]


def native_source(kernels: Kernels, order: Sequence[Var]) -> Lowered:
    """`order` is that of the inputs in the table. Those that the program ignores are left out."""
    lowered = Lowered(parameters=list(kernels.inputs), outputs=[*kernels.outputs.values()])
    has_calls = any(isinstance(step, Call) for step in nests.steps(kernels.items))
    writer = Writer(kernels, module := Module(lowered, has_calls))
    lines = writer.lines
    used = set(parts(kernels.items))
    used.update(parts([part.shape for part in used if isinstance(part, Buffer)]))
    lowered.inputs = [var for var in order if kernels.inputs[var] in used]
    lowered.constants = [literal.array for literal in writer.literals.values()]
    table = [*(kernels.inputs[var] for var in lowered.inputs), *writer.literals, *kernels.outputs]
    for slot, part in enumerate(table):
        if isinstance(part, Buffer):
            text = f"array_data(table, {slot}, {type_name(part.dtype)})"
        else:
            words = "cast(table, f64)" if is_floating(part.type.dtype) else "table"
            text = f"{type_name(part.type.dtype)}({words}[{slot}])"
        lines.add(f"{lines.name(part)} = {text}")
    lowered.strided = [var for var in lowered.inputs if var in kernels.strides]
    for var in lowered.strided:
        for axis, stride in enumerate(kernels.strides[var]):
            nbytes = f"array_stride(table, {lowered.inputs.index(var)}, {axis})"
            lines.add(f"{lines.name(stride)} = floordiv({nbytes}, {var.type.dtype.itemsize})")
    lines.add("note_call(ctx)")
    with writer.checking_memory():
        writer.block(kernels.items)
    lines.add("return 0")
    module.functions[lines.function(["ctx: Ptr[i64]", "table: Ptr[i64]"], "i64")] = "entry"
    module.drivers |= {"entry"} if writer.layout.is_driver else set()
    functions = [
        "@driver\n" * (name in module.drivers) + f"def {name}{text}"
        for text, name in module.functions.items()
    ]
    lowered.source = "\n".join([CHECKED] * lines.checks_memory + functions) + "\n"
    return lowered


def formatted(source: str) -> str:
    """For a reader. Its full parentheses show the order of rounding."""
    return astunparse.unparse(ast.parse(source)).strip() + "\n"
