"""Primitives that only a GPU's programs have, because a vendor's library has kernels for them.

`transforms/gpu` selects them, and only where no more than one reverse derivative is taken.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from ad_compiler.ir.nodes import Node
from ad_compiler.ir.types import DType, Type, accumulator_dtype
from ad_compiler.primitives.core import Primitive, Routine, Term
from ad_compiler.primitives.reductions import masked_product, matmul


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class VendorRoutine(Routine):
    """One call gives arrays of all the types in `results(*types, **attrs)`.

    A node has the one at its `part`, and nodes that differ only in that share the call.
    `formula(shape, *operands, **attrs)` gives them from other primitives, where `shape` is that of
    the first. It is what the library must agree with, and what runs if the library cannot.
    """

    results: Callable[..., Sequence[Type]]
    formula: Callable[..., Sequence[Term]]

    def call_of(self, node: Node) -> Hashable:
        """It is equal for the nodes that share one."""
        return self, *node.operands, *(pair for pair in node.attrs.items() if pair[0] != "part")


def vendor_routine(name: str, results: Callable[..., Sequence[Type]], **fields: Any) -> Any:
    return VendorRoutine(
        name,
        infer=lambda *types, part=0, **attrs: results(*types, **attrs)[part],
        results=results,
        python="",
        native="",
        extents=lambda *_, **__: (),
        cost=1000,
        **fields,
    )


def wide_product(a: Term, b: Term, masked: int | None = None) -> Term:
    """In at least float32."""
    wide = accumulator_dtype(a.dtype)
    return masked_product(a.astype(wide), b.astype(wide), masked)


def _infer_half(a: Type, b: Type, *, dtype: DType, masked: int | None = None) -> Type:
    return Type(dtype, matmul.infer(a, b).shape)  # type: ignore[union-attr]


# `matmul` of 16-bit matrices, summed in float32 and then rounded to `dtype`. It has no derivative.
half_matmul = Primitive("half_matmul", infer=_infer_half, cost=2)
