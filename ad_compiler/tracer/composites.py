"""Composites: functions of the library that are one call in the IR, until a back end inlines it.

A composite is traced once for all sizes. Each extent becomes a symbol, and what the function asks
about those is answered from the example and checked at each later call, as an entry's guards are.
"""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from ad_compiler.ir import sizes
from ad_compiler.ir.builder import substitute
from ad_compiler.ir.facts import Condition, Facts, Respecialize
from ad_compiler.ir.nodes import Block, Const, Function, Operand, Var, as_operand, mentioned
from ad_compiler.ir.sizes import Extent
from ad_compiler.ir.types import INDEX, Type, is_inexact
from ad_compiler.primitives.core import Role, role_of, root_of
from ad_compiler.tracer.array import Array, Concrete, Kind
from ad_compiler.tracer.staging import Stage, Staged, Unreachable, operand_of, staging

MOST_VERSIONS = 8  # for arguments that differ only in their extents
# The names of the axes of an input, and of a weight, by rank.
_AXES = {1: "length", 2: "rows columns", 3: "batch rows columns", 4: "batch channels height width"}
_WEIGHT_AXES = {
    2: "outputs inputs",
    3: "filters depth kernel_width",
    4: "filters depth kernel_height kernel_width",
}

Place = tuple[int, int]  # an array among the arguments, and its axis


class _Slot(NamedTuple):
    """What a trace depends on of an array argument. Extents of 1 broadcast, so they count."""

    dtype: Any
    kind: Kind
    ones: tuple[bool, ...]


class _Version(NamedTuple):
    """It serves arrays whose shapes are `shapes` for symbols that meet `conditions`."""

    function: Function | None  # None if the trace could not be a function
    places: dict[Var, Place]  # where each symbol is read from
    shapes: list[sizes.Shape]
    conditions: list[Condition]
    kinds: Kind | tuple[Kind, ...]

    def symbols_for(self, shapes: Sequence[sizes.Shape], facts: Facts) -> list[Operand] | None:
        values = {var: as_operand(shapes[k][axis]) for var, (k, axis) in self.places.items()}
        fits = substitute(tuple(self.shapes), values) == tuple(shapes) and all(
            _holds(substitute(size, values), relation, facts) for size, relation in self.conditions
        )
        return list(values.values()) if fits else None


def _holds(size: Extent, relation: str, facts: Facts) -> bool:
    if relation == ">=":
        return facts.nonnegative(size)
    return facts.compare("==", size) is (relation == "==")


class _ExtentFacts(Facts):
    def magnitude(self, extent: Extent | None) -> float:
        """No product of the extents of arrays that exist can overflow."""
        return super().magnitude(extent and sizes.substitute(extent, lambda _: 1))


class _Unsuitable(Exception):
    """The call is evaluated in place instead."""


def _key(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return type(value), *map(_key, value)
    if isinstance(value, Array):
        raise _Unsuitable
    return type(value), repr(complex(value)) if isinstance(value, float | complex) else value


def _is_array(value: Any) -> bool:
    """A run-time integer does not count, since it may be wanted as an extent."""
    is_plain = isinstance(value, Concrete) or hasattr(value, "original") or type(value) is Staged
    if not is_plain or not isinstance(getattr(value, "operand", None), Var | None):
        return False
    return bool(value.ndim) or is_inexact(value.dtype)


def _axis_names(argument: str, rank: int, is_later: int) -> list[str]:
    if argument == "weight" and rank in _WEIGHT_AXES:
        return _WEIGHT_AXES[rank].split()
    names = _AXES.get(rank, "extent " * rank).split()
    return [f"{argument}_{name}" for name in names] if is_later else names


class Composite:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.function, self.name = function, name
        self.names = list(inspect.signature(function).parameters)
        self.versions: dict[Hashable, list[_Version]] = defaultdict(list)

    def staged(self, stage: Stage, args: Sequence[Any]) -> Any:
        """The result of a call node, or None if this call cannot be one."""
        arrays = {k: x for k, x in enumerate(args) if _is_array(x)}
        slots = {
            k: _Slot(x.dtype, x.kind, tuple(n == 1 for n in x.extents)) for k, x in arrays.items()
        }
        try:
            key = tuple([slots.get(k) or _key(x) for k, x in enumerate(args)])
            versions = self.versions[key]
        except (_Unsuitable, TypeError):  # the second is for what has no hash
            return None
        shapes = [x.extents for x in arrays.values()]
        fitting = ((each, each.symbols_for(shapes, stage.facts)) for each in versions)
        version, extents = next((pair for pair in fitting if pair[1] is not None), (None, None))
        if version is None and len(versions) < MOST_VERSIONS:
            examples = [[stage.facts.example(n) for n in shape] for shape in shapes]
            if version := self._traced(args, slots, examples):
                versions.append(version)
                extents = version.symbols_for(shapes, stage.facts)
        if version is None or version.function is None or extents is None:
            return None
        operands = stage.builder.call(
            version.function, [*extents, *map(operand_of, arrays.values())]
        )
        kinds = version.kinds if isinstance(version.kinds, tuple) else (version.kinds,)
        results = tuple(map(Staged, operands, kinds))
        for result in results:
            result.operand.name = ""  # type: ignore[union-attr]
            stage.numbers.update([result.operand] * (result.kind <= Kind.SCALAR))
        return results if isinstance(version.kinds, tuple) else results[0]

    def _traced(
        self, args: Sequence[Any], slots: dict[int, _Slot], examples: Any
    ) -> _Version | None:
        if any(None in shape for shape in examples):
            return None
        places, facts = dict[Var, Place](), _ExtentFacts()
        shapes: list[sizes.Shape] = []
        for k, (position, example) in enumerate(zip(slots, examples, strict=True)):
            symbols = [Var(INDEX, x) for x in _axis_names(self.names[position], len(example), k)]
            shapes.append(
                tuple(
                    1 if one else sizes.of(x)
                    for x, one in zip(symbols, slots[position].ones, strict=True)
                )
            )
            for axis in (axis for axis, one in enumerate(slots[position].ones) if not one):
                places[symbols[axis]], facts.examples[symbols[axis]] = (k, axis), example[axis]
        while True:
            facts.bounds, facts.conditions = dict.fromkeys(places, (0, None)), {}
            try:
                function, kinds = self._function(args, slots, list(places), shapes, facts)
            except Respecialize as finding:
                del places[finding.symbol]  # type: ignore[arg-type]
                found = {finding.symbol: as_operand(finding.value)}
                shapes = list(substitute(tuple(shapes), found))  # type: ignore[arg-type]
            except (Exception, Unreachable):  # evaluated in place, it fails as it should
                return None
            else:
                return _Version(function, places, shapes, list(facts.conditions), kinds)

    def _function(
        self, args: Any, slots: dict[int, _Slot], symbols: list[Var], shapes: Any, facts: Facts
    ) -> tuple[Function | None, Any]:
        stage, values = Stage(facts), list(args)
        body = stage.builder.block
        body.params = list(symbols)
        for (k, slot), shape in zip(slots.items(), shapes, strict=True):
            body.params.append(Var(Type(slot.dtype, shape), self.names[k]))
            values[k] = Staged(body.params[-1], slot.kind)
        with staging(stage):
            result = self.function(*values)
        results = result if isinstance(result, tuple) else (result,)
        body.results = [x.operand for x in results]
        kinds = tuple(x.kind for x in results) if isinstance(result, tuple) else result.kind
        options = [x for k, x in enumerate(args) if k not in slots]
        function = Function(self.name, body, is_composite=True, options=options, is_layer=True)
        return function if _is_pure(body) else None, kinds


def _is_pure(body: Block) -> bool:
    """Whether it cannot fail, and gives new arrays of sizes that its caller knows."""
    roots = [root_of(result) for result in body.results]
    written = {root_of(node.operands[0]) for node in body.nodes if role_of(node.op) is Role.STORE}
    return (
        not any(node.op.effects for node in body.nodes)
        and not any(isinstance(root, Const | sizes.Size) for root in roots)
        and len(set(roots)) == len(roots)
        and written.union(roots).isdisjoint(body.params)
        and set(mentioned([x.type.shape for x in body.results])) <= set(body.params)  # type: ignore[union-attr]
    )
