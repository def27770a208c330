"""The one primitive that involves other processes. It takes float32, float64 or int64."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad_compiler.ir import sizes
from ad_compiler.ir.effects import Effect
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import FLOAT32, FLOAT64, INT64
from ad_compiler.primitives import helpers
from ad_compiler.primitives.core import Role, Routine, Term

# Native code names an operation and a dtype by their positions here.
OPERATIONS = ("sum", "prod", "max", "min")
DTYPES = (FLOAT32, FLOAT64, INT64)


def _evaluate(x: Any, operation: str) -> Any:
    helpers.all_reduce(total := np.array(x, order="C"), operation)
    return total


def _derivative(change: Term, operation: str) -> Term:
    """The sum over ranks is linear, and its own transpose."""
    if operation != "sum":
        raise CompileError(
            f"an AllReduce by {operation} has no derivative",
            "Apply ops.stop_gradient to its input.",
            change.builder.origin,
        )
    return all_reduce(change, operation=operation)


# An effect: every rank must make the call, whether or not it uses the result.
all_reduce = Routine(
    "all_reduce",
    role=Role.EFFECT,
    effects=Effect.ORDERED,
    infer=lambda x, operation: x.as_value(),
    evaluate=_evaluate,
    vjp=lambda position, d, result, x, operation: _derivative(d, operation),
    jvp=lambda tangents, result, x, operation: _derivative(tangents[0], operation),
    python="all_reduce(a, operation)",
    native="all_reduce",
    extents=lambda x, operation: (
        sizes.product(x.shape),
        DTYPES.index(x.dtype),
        OPERATIONS.index(operation),
    ),
    cost=100,
    noun="total",
)
