"""Marks the places where MindSpore lets no gradient through. `frontend.barriers` checks them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ad_compiler.ir.nodes import Var
from ad_compiler.library.array import Kind
from ad_compiler.library.staging import Staged, active, apply
from ad_compiler.primitives.core import Primitive, Role

# Whether the function being staged is one that is differentiated.
differentiating = ContextVar("differentiating", default=False)

# A view of all of its operand. The frontend removes it once the outermost derivative is staged.
barrier = Primitive("barrier", infer=lambda x, what: x, role=Role.VIEW, linear=True)


@contextmanager
def marking(is_wanted: bool) -> Iterator[None]:
    token = differentiating.set(is_wanted)
    try:
        yield
    finally:
        differentiating.reset(token)


def marked(x: Any, what: str) -> Any:
    """`x`, with the same memory. A derivative by a Tensor that passes through it is refused."""
    if isinstance(x, list | tuple):
        return (list if isinstance(x, list) else tuple)(marked(item, what) for item in x)
    is_tensor = isinstance(x, Staged) and x.kind is Kind.TENSOR and isinstance(x.operand, Var)
    if not (is_tensor and x.dtype.kind == "f" and differentiating.get() and (stage := active())):
        return x
    origin = stage.builder.origin  # this package's own code may use NumPy on Tensors
    return x if origin and origin.internal else apply(barrier, x, what=what)
