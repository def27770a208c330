"""Writing to Parameters, and operators that steer differentiation or only pass a value on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ad_compiler.frontend.state.protocols import Versioned, form
from ad_compiler.library import conversion
from ad_compiler.library.barriers import marked
from ad_compiler.library.conversion import cast, with_extents
from ad_compiler.library.promotion import dtype_of, result_dtype
from ad_compiler.library.shapes import reshape
from ad_compiler.ops.lists import SEQUENCES, pass_run_time_lists
from ad_compiler.ops.table import Variable, export, operand, operation, rebuilt
from ad_compiler.runtime.objects.tensor import Tensor
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import kind_of


def store(variable: Variable, value: Any) -> Tensor:
    """Write in place, converting to the variable's dtype, and return the variable."""
    variable[...] = value
    return variable


def _fitted(variable: Variable, value: Any) -> Any:
    """`value`, checked to lose neither precision nor shape in `variable`."""
    value = operand(value)
    if getattr(variable, "original", None) is None:  # every write to a Parameter is a barrier
        value = marked(value, "this assignment")
    if result_dtype([variable, value]) != variable.dtype:
        raise TypeError(f"cannot assign {dtype_of(value)} to {variable.dtype}; cast it first")
    if kind_of(value) is Kind.TENSOR:
        if value.ndim != variable.ndim and value.size == 1 and variable.size == 1:
            return reshape(value, variable.shape)
        return with_extents(value, variable.extents, "cannot assign shape {} to shape {}")
    return value


@operation("assign Assign")
def assign(variable: Variable, value: Any) -> Tensor:
    return store(variable, _fitted(variable, value))


@operation("assign_add AssignAdd")
def assign_add(variable: Variable, value: Any) -> Tensor:
    return store(variable, variable + _fitted(variable, value))


@operation("assign_sub AssignSub")
def assign_sub(variable: Variable, value: Any) -> Tensor:
    return store(variable, variable - _fitted(variable, value))


@operation("depend Depend")
def depend(value: Any, expr: Any) -> Any:
    """`value`. Effects already happen in the order in which they are written."""
    return value


form(depend)(lambda machine, value, expr: value)  # a run-time list stays a list


@pass_run_time_lists
@operation("stop_gradient StopGradient")
def stop_gradient(value: Any) -> Any:
    """The same values, of an array or a nest of them, with a gradient of zero."""
    if isinstance(value, dict):
        return {key: stop_gradient(item) for key, item in value.items()}
    if isinstance(value, SEQUENCES):
        return rebuilt(value, [stop_gradient(item) for item in value])
    if value is None or type(value) in (bool, int, float, str):
        return value
    return conversion.stop_gradient(operand(value))


@export
class Print(Versioned):
    """Print each argument on a line of its own. Compiled code does so each time it runs."""

    def __call__(self, *values: Any) -> None:
        for value in values:
            print(value)


export(Print(), "print_")


@operation("GpuConvertToDynamicShape")
def to_dynamic_shape(input: Tensor) -> Tensor:
    """A copy. Sizes need no hiding from this compiler, which takes them at run time."""
    if not input.ndim:
        raise ValueError("GpuConvertToDynamicShape takes a Tensor of at least 1 axis")
    return conversion.copy(input)


@operation("ScaleGrad")
def scale_grad(gradients: Sequence[Tensor], scale: Tensor) -> tuple[Tensor, ...]:
    """Each gradient times `scale`, which is first rounded to that gradient's dtype."""
    return tuple(gradient * cast(reshape(scale, ()), gradient.dtype) for gradient in gradients)
