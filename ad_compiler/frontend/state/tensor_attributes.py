"""Attributes that a program gives to Tensors, such as `y.requires_grad = True`.

A staged Tensor is made anew wherever paths meet, so two of them may be one object. An attribute
is therefore read only where that cannot matter, and refused elsewhere.
"""

from __future__ import annotations

from typing import Any

from ad_compiler.ir.origin import CompileError

# The names of the attributes that uncompiled code has given to any Tensor that is no Parameter.
GIVEN_NAMES: set[str] = set()


class TensorAttributes:
    def __init__(self) -> None:
        # By the id of a staged Tensor from outside: itself, the real one, and its source.
        self.outside: dict[int, tuple[Any, Any, Any]] = {}
        # By name: the Tensor that was last given it, the value, and the block that did so.
        self.latest: dict[str, tuple[Any, Any, Any]] = {}
        # Names that were read before any assignment, which a loop may bring round to the read.
        self.read_early: set[str] = set()


def refusal(name: str, action: str) -> CompileError:
    return CompileError(
        f"the attribute `{name}` of this Tensor cannot be {action} here",
        "Keep the value in a variable, or pass it beside the Tensor.",
    )
