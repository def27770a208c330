"""Kernels that take their large sizes as arguments, so that a model's layers can share them.

Only an innermost loop gains from a constant count, and only from a short or an odd one.
"""

from __future__ import annotations

from collections.abc import Iterator

from ad_compiler.codegen.cpu.tuning import SMALLEST_ARGUMENT, VECTOR_STEP
from ad_compiler.codegen.kernels.nests import Nest
from ad_compiler.codegen.kernels.scalars import Lines
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import Var
from ad_compiler.ir.sizes import Extent, Size
from ad_compiler.ir.types import INDEX


def _innermost(nest: Nest) -> Iterator[Nest]:
    inner = [item for item in nest.body if isinstance(item, Nest)]
    yield from (loop for item in inner for loop in _innermost(item)) if inner else [nest]


def _needs_constant(count: Extent) -> bool:
    if not isinstance(count, int) or count >= 16 * VECTOR_STEP:
        return False
    return count <= VECTOR_STEP or count % VECTOR_STEP != 0


class KernelLines(Lines):
    """If it `lifts`, it spells each large coefficient of an extent as a parameter of its own."""

    def __init__(self, nest: Nest, lifts: bool) -> None:
        super().__init__()
        self.lifts = lifts
        self.kept = {loop.extent for loop in _innermost(nest) if _needs_constant(loop.extent)}
        self.lifted: dict[tuple[sizes.Monomial, int], Var] = {}

    def extent(self, extent: Extent) -> str:
        for atoms, coefficient in sizes.terms_of(extent) if self.lifts else ():
            if abs(coefficient) >= SMALLEST_ARGUMENT and coefficient not in self.kept:
                unit: Extent = Size(((atoms, 1),)) if atoms else 1
                parameter = self.lifted.setdefault((atoms, coefficient), Var(INDEX))
                extent += (sizes.of(parameter) - coefficient) * unit
        return super().extent(extent)

    def size_parameters(self) -> list[str]:
        return list(map(self.declaration, self.lifted.values()))

    def size_arguments(self) -> list[int]:
        return [coefficient for _, coefficient in self.lifted]
