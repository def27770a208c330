"""Replace a fast result by libm's for rare arguments, without stopping vectorisation.

A branch in a loop body would keep the loop scalar. So the optimiser sees only a pure function with
a variant for each vector width, and the backend inlines their bodies afterwards: one predictable
branch on whether any lane is rare.
"""

from llvmlite import ir

from ..compiler.builder import Builder, mangle
from ..compiler.functions import Builtin, uniform
from ..compiler.types import FLOATS, POINTER, Value
from .scalars import PURE

_LANES = (2, 4, 8, 16, 32, 64)
_DEFINITION = """
define available_externally {real} @{symbol}({real} %x, {real} %fast) alwaysinline {{
start:
  %size = call {real} @llvm.fabs.{suffix}({real} %x)
  %rare = fcmp ogt {real} %size, {limit}
  %lanes = bitcast {mask} %rare to i{lanes}
  %any = icmp ne i{lanes} %lanes, 0
  br i1 %any, label %slow, label %done, !prof !{{!"branch_weights", i32 1, i32 100000}}
slow:
  %exact = call {real} @{symbol}.libm({real} %x)
  %mixed = select {mask} %rare, {real} %exact, {real} %fast
  br label %done
done:
  %result = phi {real} [%fast, %start], [%mixed, %slow]
  ret {real} %result
}}
define internal {real} @{symbol}.libm({real} %x) noinline cold nounwind {{
  %y = call {real} @llvm.{function}.{suffix}({real} %x)
  ret {real} %y
}}
"""


def libm_beyond(function: str, limit: float) -> Builtin:
    """A builtin `(x, fast)` that gives `function(x)` where `|x| > limit`, and otherwise `fast`."""

    def declare(builder: Builder, real: ir.Type, lanes: int) -> ir.Function:
        type_ = real if lanes == 1 else ir.VectorType(real, lanes)
        symbol = f"large.{function}.{mangle(type_)}"
        builder.unit.late_definitions[symbol] = _DEFINITION.format(
            symbol=symbol,
            function=function,
            real=type_,
            suffix=mangle(type_),
            lanes=lanes,
            mask="i1" if lanes == 1 else f"<{lanes} x i1>",
            limit=real(limit).get_reference() if lanes == 1 else f"splat ({real(limit)})",
        )
        declared = ir.Function(builder.module, ir.FunctionType(type_, [type_, type_]), symbol)
        declared.attributes.update([*PURE, "nounwind", "speculatable"])
        return declared

    def emit(builder: Builder, x: Value, fast: Value) -> Value:
        scalar = builder.module.globals.get(f"large.{function}.{mangle(x.type)}")
        if scalar is None:
            scalar = declare(builder, x.type, 1)
            variants = {lanes: declare(builder, x.type, lanes) for lanes in _LANES}
            names = [f"_ZGV_LLVM_N{n}vv_{scalar.name}({v.name})" for n, v in variants.items()]
            scalar.attributes.update([f'"vector-function-abi-variant"="{",".join(names)}"'])
            _keep(builder.module, list(variants.values()))
        return builder.call(scalar, [x, fast])

    return Builtin(function, uniform(FLOATS, 2, emit))


def _keep(module: ir.Module, functions: list[ir.Function]) -> None:
    """Stop the optimiser from deleting declarations before the vectoriser has used them."""
    used = module.globals.get("llvm.compiler.used")
    if used is None:
        used = ir.GlobalVariable(module, POINTER, "llvm.compiler.used")
        used.linkage, used.section = "appending", "llvm.metadata"
    else:
        functions = used.initializer.constant + functions
    used.value_type = ir.ArrayType(POINTER, len(functions))
    used.initializer = ir.Constant(used.value_type, functions)
