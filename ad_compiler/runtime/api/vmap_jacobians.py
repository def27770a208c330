"""Transforms that run a function once for each row: `vmap`, the Jacobians and the Hessian.

Each is a loop in the IR, so it nests with everything that a loop does.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import iteration
from ad_compiler.frontend.regions import derivatives
from ad_compiler.frontend.regions.derivatives import Leaves
from ad_compiler.ir import sizes
from ad_compiler.ir.origin import CompileError
from ad_compiler.library import arithmetic, shapes
from ad_compiler.library.conversion import arange, asarray, cast, copy
from ad_compiler.primitives.masking import is_chosen
from ad_compiler.runtime.api.gradients import (
    Linearisation,
    checked_positions,
    split_aux,
    staged_form,
    with_aux,
)
from ad_compiler.runtime.api.rows import stacked_rows
from ad_compiler.runtime.api.sparse_jacobians import SparseJacobian
from ad_compiler.runtime.jit.compiled import name_of, transformed
from ad_compiler.tracer.staging import Staged, apply, extent_of, facts, integer, require


def _axes_of_leaves(machine: Machine, value: Any, axes: Any) -> list[Any]:
    """`axes` is one axis for all of `value`, or has the structure of its outer layers."""
    if axes is None or isinstance(axes, int):
        return [axes] * len(Leaves(machine, value, derivatives.is_array).items)
    parts, by_part = machine.merger().parts(value), machine.merger().parts(axes)
    if parts is None and by_part is not None and len(by_part) == 1:
        return _axes_of_leaves(machine, value, *by_part.values())
    if parts is None or by_part is None or parts.keys() != by_part.keys():
        raise ValueError(f"the axes {axes!r} do not match the structure of the values")
    return [
        axis for key, part in parts.items() for axis in _axes_of_leaves(machine, part, by_part[key])
    ]


def _axis_first(x: Staged, axis: int) -> Any:
    if not -x.ndim <= axis < x.ndim:
        raise ValueError(
            f"vmap cannot map over axis {axis} of a value with {x.ndim} axes; "
            "give an argument that is the same for every row None in `in_axes`"
        )
    return shapes.moveaxis(x, axis, 0)


def _common_row(rows: Any) -> Any:
    first = rows[0]
    are_equal = (rows == first) | ((rows != rows) & (first != first))
    message = "an output has None in `out_axes`, but it is not the same for every row"
    require(are_equal.all(), ValueError, message, implicit=False)
    return first


@staged_form
def _vmap(
    machine: Machine, fn: Any, in_axes: Any, out_axes: Any, /, *args: Any, **kwargs: Any
) -> Any:
    remaining = iter(_axes_of_leaves(machine, args, in_axes))
    by_argument = [
        [next(remaining) for _ in Leaves(machine, x, derivatives.is_array).items] for x in args
    ]
    # The other arguments are passed as they are, so that the function can change them.
    positions = [k for k, axes in enumerate(by_argument) if set(axes) - {None}]
    inputs = Leaves(machine, tuple(args[k] for k in positions), derivatives.is_array)
    axes = (axis for k in positions for axis in by_argument[k])
    pairs = enumerate(zip(inputs.items, axes, strict=True))
    mapped = {k: _axis_first(x, axis) for k, (x, axis) in pairs if axis is not None}
    if not mapped:
        raise ValueError("vmap needs at least one argument whose axis is not None")
    count = next(iter(mapped.values())).shape[0]
    for x in mapped.values():
        require(
            x.shape[0] == count,
            ValueError,
            "vmap was given axes of sizes {} and {}",
            count,
            x.shape[0],
            implicit=False,
        )
    outputs: list[Leaves] = []

    def row(index: Any) -> list[Staged]:
        given = [mapped[k][index] if k in mapped else x for k, x in enumerate(inputs.originals)]
        output = derivatives.call_with(machine, fn, args, kwargs, positions, inputs.replaced(given))
        outputs.append(Leaves(machine, output, derivatives.is_array))
        return outputs[-1].items

    stacked = stacked_rows(machine, count, row)
    placed = zip(stacked, _axes_of_leaves(machine, outputs[-1].value, out_axes), strict=True)
    return outputs[-1].replaced(
        [_common_row(x) if axis is None else shapes.moveaxis(x, 0, axis) for x, axis in placed]
    )


def _frozen(axes: Any) -> Any:
    """A checked copy, which no later change to a list can reach."""
    if isinstance(axes, dict):
        return {key: _frozen(part) for key, part in axes.items()}
    if isinstance(axes, list | tuple):
        return tuple(map(_frozen, axes))
    return None if axes is None else operator.index(axes)


def vmap(fn: Any, in_axes: Any = 0, out_axes: Any = 0) -> Any:
    """`fn` applied to each slice of its arguments along `in_axes`, stacked along `out_axes`."""
    return transformed(fn, _vmap, _frozen(in_axes), _frozen(out_axes))


def _for_each_element(machine: Machine, x: Staged, row: Callable[[Any], Any]) -> list[Staged]:
    """Unlike a slice, a basis vector exists even if `x` is empty: so one row can give the types."""
    is_filled = x.size > 0
    if machine.decide(is_filled.operand) if isinstance(is_filled, Staged) else is_filled:
        return stacked_rows(machine, x.size, row)
    at_least_one = integer(sizes.maximum(extent_of(x.size), 1))
    return [block[: x.size] for block in stacked_rows(machine, at_least_one, row)]


def _basis(arrays: Sequence[Staged], chosen: int, index: Any, unit: complex) -> list[Any]:
    """Zeros, but for `unit` at a flat position of one of the arrays."""
    like = arrays[chosen]
    positions = arange(like.size)
    if facts().nonnegative(extent_of(like.size) - 1):
        flags = apply(is_chosen, positions, asarray(index))
    else:
        flags = positions == index
    vector = shapes.reshape(cast(flags, like.dtype), like.shape)
    vector = vector if unit == 1 else vector * unit
    return [vector if position == chosen else None for position in range(len(arrays))]


def _along_both_axes(like: Staged, derivatives: Callable[[complex], Any]) -> Any:
    """From the derivatives along the real and the imaginary unit, if `like` has both."""
    along_real = derivatives(1)
    if like.dtype.kind != "c":
        return along_real
    if any(x.dtype.kind == "c" for x in along_real):
        raise CompileError(
            "a complex result has no single Jacobian by a complex input",
            "Take or give the real and the imaginary part, or use `jvp` or `vjp`.",
        )
    return list(map(arithmetic.from_parts, along_real, derivatives(1j)))


def _jacobian(outputs: Leaves, inputs: Leaves, blocks: Sequence[Sequence[Staged]], aux: Any) -> Any:
    """The structure of the output, and in each of its leaves the structure of the inputs."""
    rows = []
    for output, row in zip(outputs.items, blocks, strict=True):
        pairs = zip(inputs.items, row, strict=True)
        shaped = [shapes.reshape(block, (*output.shape, *x.shape)) for x, block in pairs]
        by_position = inputs.replaced([x if x.ndim else x[()] for x in shaped], keep_others=False)
        rows.append(by_position[0] if len(by_position) == 1 else by_position)
    jacobian = outputs.replaced(rows, keep_others=False)
    return jacobian if aux is None else with_aux((jacobian,), aux)


@staged_form
def _jacrev(
    machine: Machine, fn: Any, positions: Any, has_aux: bool, /, *args: Any, **kwargs: Any
) -> Any:
    call = Linearisation(machine, fn, args, kwargs, positions, None, has_aux)
    outputs = call.outputs.items
    if len(outputs) > 1 or outputs[0].ndim:  # each row discards all elements but one
        call.pullback.link.node.attrs["selective"] = True  # type: ignore[union-attr]

    def row(chosen: int, index: Any) -> list[Staged]:
        return _along_both_axes(
            outputs[chosen],
            lambda unit: call.pullback.gradients(_basis(outputs, chosen, index, unit)),
        )

    blocks = [_for_each_element(machine, x, partial(row, k)) for k, x in enumerate(outputs)]
    return _jacobian(call.outputs, call.inputs, blocks, call.aux)


@staged_form
def _jacfwd(
    machine: Machine, fn: Any, positions: Any, has_aux: bool, /, *args: Any, **kwargs: Any
) -> Any:
    inputs = derivatives.differentiable_arguments(machine, args, positions)

    def column(chosen: int, index: Any) -> list[Staged]:
        def function(given: list[Any]) -> tuple[Any, Any]:
            values = inputs.replaced(given)
            output = derivatives.call_with(machine, fn, args, kwargs, positions, values)
            return split_aux(output, has_aux)

        # A `repeated` call's writes are undone, so that only the plain call below has effects.
        def along(unit: complex) -> list[Staged]:
            tangents = _basis(inputs.items, chosen, index, unit)
            return derivatives.jvp(
                machine, function, inputs.items, tangents, name_of(fn), repeated=True
            )[2]

        return _along_both_axes(inputs.items[chosen], along)

    origin, scopes = machine.builder.origin, len(machine.scopes)
    try:
        with machine.transaction():
            each = enumerate(inputs.items)
            columns = [_for_each_element(machine, x, partial(column, k)) for k, x in each]
    except derivatives.RunsOnce:
        machine.builder.origin, machine.scopes[scopes:] = origin, []
        return machine.call(_jacrev, (fn, positions, has_aux, *args), kwargs)
    output, aux = split_aux(machine.call(fn, args, kwargs), has_aux)
    output = derivatives.map_leaves(
        machine, lambda leaf: iteration.for_library(machine, leaf), output
    )
    blocks = [
        [copy(shapes.moveaxis(block, 0, -1)) for block in row] for row in zip(*columns, strict=True)
    ]
    return _jacobian(Leaves(machine, output, derivatives.is_array), inputs, blocks, aux)


def jacrev(fn: Any, grad_position: Any = 0, has_aux: bool = False, *, sparse: bool = False) -> Any:
    """The Jacobian, of shape `output.shape + input.shape`, by one adjoint per output element.

    With `sparse` it is a SciPy array of shape `(output.size, input.size)`, by one for each colour.
    """
    if sparse:
        return SparseJacobian(fn, checked_positions(grad_position), has_aux, is_forward=False)
    return transformed(fn, _jacrev, checked_positions(grad_position), has_aux)


def jacfwd(fn: Any, grad_position: Any = 0, has_aux: bool = False, *, sparse: bool = False) -> Any:
    """The same Jacobian as `jacrev`, by one forward derivative for each input element or colour."""
    if sparse:
        return SparseJacobian(fn, checked_positions(grad_position), has_aux, is_forward=True)
    return transformed(fn, _jacfwd, checked_positions(grad_position), has_aux)


def hessian(fn: Any, grad_position: Any = 0, has_aux: bool = False, *, sparse: bool = False) -> Any:
    """All second derivatives, by forward mode over reverse mode."""
    return jacfwd(jacrev(fn, grad_position, has_aux), grad_position, has_aux, sparse=sparse)
