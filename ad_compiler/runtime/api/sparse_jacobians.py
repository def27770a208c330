"""Jacobians as SciPy's sparse arrays.

One compiled program records which outputs depend on which inputs, and another takes the coloured
derivatives. The first also gives all that its record depends on. While that stays the same it
records nothing, and the last pattern serves.
"""

from __future__ import annotations

import functools
import hashlib
from typing import Any, NamedTuple, NoReturn

import numpy as np
import scipy

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.regions import derivatives
from ad_compiler.frontend.regions.derivatives import Leaves
from ad_compiler.frontend.state.protocols import form
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import is_floating
from ad_compiler.library import shapes
from ad_compiler.library.conversion import cast
from ad_compiler.primitives import patterns
from ad_compiler.runtime.api import colouring
from ad_compiler.runtime.api.gradients import Linearisation, split_aux, staged_form, with_aux
from ad_compiler.runtime.api.rows import stacked_rows
from ad_compiler.runtime.jit.compiled import name_of, transformed
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import Staged, active, apply


def _one_array(leaves: Leaves, what: str) -> Staged:
    if len(leaves.items) != 1 or not is_floating(leaves.items[0].dtype):
        raise TypeError(f"a sparse Jacobian needs one array of real floats as its {what}")
    return leaves.items[0]


def _along(
    machine: Machine, fn: Any, positions: Any, has_aux: bool, args: Any, kwargs: Any, seed: Any
) -> Staged:
    """The derivative along `seed(x)`, by a call that leaves no trace."""
    inputs = derivatives.differentiable_arguments(machine, args, positions)

    def function(given: list[Any]) -> tuple[Any, Any]:
        values = inputs.replaced(given)
        return split_aux(
            derivatives.call_with(machine, fn, args, kwargs, positions, values), has_aux
        )

    tangents = [seed(_one_array(inputs, "input"))]
    outputs, _, moved = derivatives.jvp(
        machine, function, inputs.items, tangents, name_of(fn), repeated=True
    )
    _one_array(outputs, "output")
    return moved[0]


@staged_form
def _dependences(
    machine: Machine,
    fn: Any,
    positions: Any,
    has_aux: bool,
    room: Any,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    inputs = derivatives.differentiable_arguments(machine, args, positions)
    seed = apply(patterns.seed, _one_array(inputs, "input"))
    moved = _along(machine, fn, positions, has_aux, args, kwargs, lambda _: seed)
    graph = apply(patterns.graph, seed, moved, derivatives.as_staged(room), kind=Kind.NDARRAY)
    return graph, apply(patterns.graph_key, graph)


def _of_colour(colours: Any, colour: Any, like: Staged) -> Any:
    return shapes.reshape(cast(colours == colour, like.dtype), like.shape)


@staged_form
def _sweeps(
    machine: Machine,
    fn: Any,
    positions: Any,
    flags: tuple[bool, ...],
    plan: tuple[Any, ...],
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """The values of the entries, and the function's other results."""
    (has_aux, is_forward), (count, colours, places, is_alone) = flags, plan
    if is_forward:

        def sweep(colour: Any) -> list[Staged]:
            seed = functools.partial(_of_colour, colours, colour)
            return [_along(machine, fn, positions, has_aux, args, kwargs, seed)]

        (results,) = stacked_rows(machine, count, sweep)
        aux = split_aux(machine.call(fn, args, kwargs), has_aux)[1] if is_alone else None
    else:
        call = Linearisation(machine, fn, args, kwargs, positions, None, has_aux)
        call.pullback.link.node.attrs["selective"] = True  # type: ignore[union-attr]

        def sweep(colour: Any) -> list[Staged]:
            return call.pullback.gradients([_of_colour(colours, colour, *call.outputs.items)])

        (results,), aux = stacked_rows(machine, count, sweep), call.aux
    return shapes.ravel(results)[places], aux


class _Known(NamedTuple):
    key: Any
    edges: int
    digest: bytes  # of the edges
    pattern: Any
    sweeps: list[colouring.Sweeps]


def _are_alike(a: Any, b: Any) -> bool:
    is_same = a.shape == b.shape and np.array_equal(a.indptr, b.indptr)
    return is_same and np.array_equal(a.indices, b.indices)


class SparseJacobian:
    """What `jacfwd`, `jacrev` and `hessian` give with `sparse=True`."""

    def __init__(
        self, fn: Any, positions: tuple[int, ...], has_aux: bool, is_forward: bool
    ) -> None:
        if active() is not None:
            _refuse()
        if len(positions) != 1:
            raise ValueError(
                "a sparse Jacobian is by one argument, so grad_position must be an int"
            )
        self._dependences = transformed(fn, _dependences, positions, has_aux)
        self._sweeps = {
            mode: transformed(fn, _sweeps, positions, (has_aux, mode)) for mode in (True, False)
        }
        self._is_forward = is_forward

    def _current(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Known:
        # With the compiled function, so that another Jacobian of the same function finds it.
        table = vars(self._dependences).setdefault("_patterns", {})
        known, (_, key) = table.get(self._is_forward), self._dependences(0, *args, **kwargs)
        if known and np.array_equal(key.view(np.int64), known.key.view(np.int64)):
            return known
        count, room = known.edges if known else 1, -1
        while count > room:
            graph, _ = self._dependences(room := max(count, 1), *args, **kwargs)
            count = int(graph[0, 0])
        graph = np.ascontiguousarray(graph[:, : count + 1])
        digest = hashlib.sha256(graph.data).digest()
        is_old = known and known.digest == digest
        pattern = known.pattern if is_old else colouring.pattern_of(graph)
        is_old = is_old or (known and _are_alike(pattern, known.pattern))
        sweeps = known.sweeps if is_old else colouring.plan(pattern, self._is_forward)
        table[self._is_forward] = known = _Known(key, count, digest, pattern, sweeps)
        return known

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        known = self._current(args, kwargs)
        # Only reverse sweeps have the function's effects, so those come after any forward ones.
        parts, is_alone = {}, len(known.sweeps) == 1
        for each in sorted(known.sweeps, key=lambda sweeps: not sweeps.is_forward):
            plan = each.length, each.colours, each.places, is_alone
            parts[each.is_forward], aux = self._sweeps[each.is_forward](plan, *args, **kwargs)
        pattern, values = known.pattern, np.asarray(parts[self._is_forward])
        if not is_alone:
            values = np.empty(pattern.nnz, values.dtype)
            for each in known.sweeps:
                values[each.entries] = np.asarray(parts[each.is_forward])
        arrays = values, pattern.indices.copy(), pattern.indptr.copy()
        jacobian = scipy.sparse.csr_array(arrays, shape=pattern.shape)
        return jacobian if aux is None else with_aux((jacobian,), aux)


@form(SparseJacobian.__call__)
def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise CompileError(
        "a sparse Jacobian cannot be taken inside compiled code",
        "Call it from plain Python, and pass the matrix in.",
    )
