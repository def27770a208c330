"""Operators that pass a value on, and change or show its gradient."""

from __future__ import annotations

from typing import Any

from ad_compiler.frontend.state.protocols import Versioned, parsed
from ad_compiler.ops.table import Function, export
from ad_compiler.runtime.objects.hooks import with_gradient_hook


@export
class InsertGradientOf(Versioned):
    """The gradient of its input is `f(gradient)`."""

    def __init__(self, f: Function) -> None:
        self.f = f

    @parsed
    def __call__(self, input_x: Any) -> Any:
        return with_gradient_hook(input_x, self.f)


@export
class Morph(Versioned):
    """Calls `fn`. MindSpore uses it to keep a function whole while it shards a graph."""

    def __init__(self, fn: Function, infer_shape: Any, infer_dtype: Any, bprop_fn: Any = None):
        self.fn, self.bprop_fn = fn, bprop_fn

    @parsed
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.bprop_fn is not None:
            raise NotImplementedError("`bprop_fn` of Morph is not offered; use ad.custom_vjp")
        return self.fn(*args, **kwargs)

    def shard(self, *hints: Any, **named: Any) -> Morph:
        return self

    add_prim_attr = recompute = shard
