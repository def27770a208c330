"""`_Function`: a forward and a backward function, as PyTorch's `autograd.Function` has them."""

from __future__ import annotations

from typing import Any

from ad_compiler import ops
from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.regions import derivatives, rules
from ad_compiler.frontend.state.protocols import form, parsed
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import is_inexact
from ad_compiler.library import reductions
from ad_compiler.primitives.core import root_of
from ad_compiler.primitives.memory import write
from ad_compiler.runtime.objects.tensor import Tensor
from ad_compiler.tracer.staging import Staged

__all__ = ["_Function"]


class _Function:
    """Subclasses define `forward(ctx, *inputs)` and `backward(ctx, *gradients)`."""

    saved_tensors: tuple[Any, ...] = ()
    needs_input_grad: tuple[bool, ...] = ()
    non_differentiable: tuple[Any, ...] = ()
    # If it is defined, `forward` takes no `ctx`, and `setup_context(ctx, inputs, output)` fills it.
    setup_context: Any = None

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a subclass of _Function defines `forward`")

    @staticmethod
    def backward(*args: Any) -> Any:
        raise NotImplementedError("a subclass of _Function defines `backward`")

    @classmethod
    @parsed
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        if kwargs:
            raise TypeError("pass the arguments of `apply` by position")
        return _applied(cls, args)

    @parsed
    def save_for_backward(self, *tensors: Any) -> None:
        self.saved_tensors = tensors

    @parsed
    def mark_non_differentiable(self, *outputs: Any) -> None:
        self.non_differentiable = outputs

    def set_materialize_grads(self, value: bool) -> None:
        """An output that is not used always has a gradient of zeros."""

    def mark_dirty(self, *inputs: Any) -> None:
        raise NotImplementedError("`mark_dirty` is not offered; return a new Tensor")


def _is_float(value: Any) -> bool:
    return ops.is_tensor(value) and is_inexact(value.dtype)


@parsed
def _forward(cls: Any, args: tuple[Any, ...]) -> tuple[Any, Any]:
    ctx = cls()
    ctx.needs_input_grad = tuple([isinstance(x, Tensor) and _is_float(x) for x in args])
    if cls.setup_context is None:
        return cls.forward(ctx, *args), ctx
    output = cls.forward(*args)
    cls.setup_context(ctx, args, output)
    return output, ctx


def _summed_to(gradient: Any, x: Any) -> Any:
    """`backward` may give the gradient of an input as it was broadcast."""
    if not (ops.is_tensor(gradient) and ops.is_tensor(x)) or gradient.ndim < x.ndim:
        return gradient
    if gradient.ndim > x.ndim:
        gradient = reductions.sum(gradient, tuple(range(gradient.ndim - x.ndim)))
    axes = tuple(k for k, n in enumerate(x.extents) if n == 1 and gradient.extents[k] != 1)
    return reductions.sum(gradient, axes, keepdims=True) if axes else gradient


@parsed
def _backward(cls: Any, ctx: Any, args: tuple[Any, ...], cotangent: Any) -> tuple[Any, ...]:
    given = cls.backward(ctx, *(cotangent if isinstance(cotangent, tuple) else (cotangent,)))
    gradients = given if isinstance(given, (tuple, list)) else (given,)
    if len(gradients) < len(args) or any(x is not None for x in gradients[len(args) :]):
        raise TypeError(f"`backward` must give a gradient or None for each of {len(args)} inputs")
    return tuple(
        [_summed_to(gradients[k], x) if isinstance(x, Tensor) else None for k, x in enumerate(args)]
    )


def _applied(cls: Any, args: tuple[Any, ...]) -> Any:
    """Eager code has no adjoint."""
    return _forward(cls, args)[0]


def _arrays(machine: Machine, value: Any) -> derivatives.Leaves:
    return derivatives.Leaves(machine, value, lambda x: isinstance(x, Staged))


@form(_applied)
def _with_rule(machine: Machine, cls: Any, args: tuple[Any, ...]) -> Any:
    if not derivatives.order.get():
        return machine.call(_forward, (cls, args))[0]
    stopped: list[bool] = []

    def forward(inputs: tuple[Any, ...]) -> tuple[Any, Any]:
        output, ctx = machine.call(_forward, (cls, inputs))
        # The inputs are copies, so the caller would not see a write.
        copies = {x.operand for x in _arrays(machine, inputs).items if type(x) is Staged}
        writes = (node for node in machine.builder.block.walk() if node.op is write)
        if any(root_of(node.operands[0]) in copies for node in writes):
            raise CompileError("`forward` cannot write to its inputs", "Return a new Tensor.")
        marked = {x.operand for x in machine.call(getattr, (ctx, "non_differentiable"))}
        stopped.extend(x.operand in marked for x in _arrays(machine, output).items)
        return output, lambda cotangent: machine.call(_backward, (cls, ctx, inputs, cotangent))

    outputs = _arrays(machine, rules.with_forward_rule(machine, forward, args))
    if not any(stopped):
        return outputs.value
    pairs = zip(outputs.items, stopped, strict=True)
    return outputs.replaced([ops.stop_gradient(x) if stop else x for x, stop in pairs])
