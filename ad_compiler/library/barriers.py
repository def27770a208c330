"""Marks the places where MindSpore lets no gradient through. `frontend.barriers` checks them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ad_compiler.ir.nodes import Var
from ad_compiler.ir.types import is_differentiable
from ad_compiler.primitives.core import Primitive, Role
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import Staged, active, apply

# Whether the function being staged is one that is differentiated.
differentiating = ContextVar("differentiating", default=False)

# A view of all of its operand. The frontend removes it once the outermost derivative is staged.
barrier = Primitive(
    "barrier", infer=lambda x, what, is_operand=False: x, role=Role.VIEW, linear=True
)

# NumPy hands these over to the Tensor's own methods, so MindSpore does differentiate them.
_OPEN = {f"`numpy.{name}`" for name in ("moveaxis", "rollaxis", "squeeze", "swapaxes", "transpose")}


@contextmanager
def marking(is_wanted: bool) -> Iterator[None]:
    token = differentiating.set(is_wanted)
    try:
        yield
    finally:
        differentiating.reset(token)


def _may_carry_gradient(x: Any) -> bool:
    is_tensor = isinstance(x, Staged) and x.kind is Kind.TENSOR and isinstance(x.operand, Var)
    return (
        is_tensor and is_differentiable(x.dtype) and differentiating.get() and active() is not None
    )


def marked_operand(x: Any, role: str, operator: str) -> Any:
    """As `marked`, unless the derivative is by `x` itself: then it was asked for."""
    what = f"the {role} of `{operator}`"
    return apply(barrier, x, what=what, is_operand=True) if _may_carry_gradient(x) else x


def marked(x: Any, what: str) -> Any:
    """`x`, with the same memory. A derivative by a Tensor that passes through it is refused."""
    if isinstance(x, list | tuple):
        return (list if isinstance(x, list) else tuple)(marked(item, what) for item in x)
    return apply(barrier, x, what=what) if _may_carry_gradient(x) and what not in _OPEN else x
