"""`as_torch`: a forward and adjoint pair as a function that PyTorch can differentiate."""

from __future__ import annotations

import functools
import importlib
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ad_compiler.interop import torch_memory
from ad_compiler.ir.types import is_differentiable, is_floating
from ad_compiler.library import conversion
from ad_compiler.runtime.api.jvp_vjp import jvp, vjp
from ad_compiler.runtime.jit.compiled import Compiled
from ad_compiler.runtime.objects.cell import Cell
from ad_compiler.runtime.objects.tensor import Tensor
from ad_compiler.tracer.array import Kind, parsed

_ARRAYS = (np.ndarray, np.generic, Tensor, int, float)
_NOT_AN_ARRAY = "a function given to as_torch returns an array or a tuple of arrays, not "


def as_torch(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f` on torch tensors, with gradients of any order for its positional tensor arguments.

    `f` is given ndarrays, or Tensors if it is a Cell, and its writes to them are not seen. It
    returns an array or a tuple.
    """
    if not callable(f):
        raise TypeError(f"as_torch takes a function or a Cell, not {type(f).__name__}")
    bridge, compiled = _bridge(), Compiled(f)
    kind = Kind.TENSOR if isinstance(compiled._target, Cell) else Kind.NDARRAY
    requested = compiled._options.get("device")

    @functools.cache
    def on_tensors(*kinds: Kind | None) -> Any:
        return Compiled(compiled, ((_on_tensors, kinds),))

    def call(*args: Any, **kwargs: Any) -> Any:
        if any(map(_holds_tensor, (*(x for x in args if not _is_tensor(x)), kwargs))):
            raise TypeError("pass each torch tensor as a positional argument of its own")
        function: Any = compiled
        tensors = [x for x in args if _is_tensor(x)]
        wrap: Any = _copied_tensor if kind is Kind.TENSOR else _copied
        if tensors and torch_memory.is_shared(_torch(), tensors[0], requested):
            function, wrap = on_tensors(*(kind if _is_tensor(x) else None for x in args)), _shared
        function = functools.partial(function, **kwargs) if kwargs else function
        has_gradient = any(x.requires_grad for x in tensors)
        if (
            (has_gradient and _torch().is_grad_enabled())
            or _has_tangent(args)
            or _torch().jit.is_tracing()
        ):
            return bridge.apply(function, wrap, *args)
        return _outputs(function(*_arrays(args, wrap)), args, wrap)

    return functools.update_wrapper(call, compiled, updated=())


@functools.cache
def _torch() -> Any:
    try:
        return importlib.import_module("torch")
    except ImportError as error:
        raise ImportError("as_torch needs PyTorch: pip install torch") from error


def _is_tensor(value: Any) -> bool:
    return isinstance(value, _torch().Tensor)


def _holds_tensor(value: Any) -> bool:
    parts = value.values() if isinstance(value, dict) else value
    is_container = isinstance(value, tuple | list | dict)
    return any(map(_holds_tensor, parts)) if is_container else _is_tensor(value)


def _has_tangent(values: Sequence[Any]) -> bool:
    unpack = _torch().autograd.forward_ad.unpack_dual
    return any(unpack(x).tangent is not None for x in values if _is_tensor(x))


def _array(tensor: Any) -> Any:
    """NumPy has no bfloat16, which autocast gives."""
    return (tensor.float() if tensor.dtype == _torch().bfloat16 else tensor).numpy(force=True)


def _copied(tensor: Any) -> Any:
    """Because autograd would not notice a write."""
    return _array(tensor).copy()


def _copied_tensor(tensor: Any) -> Tensor:
    return Tensor.from_numpy(_copied(tensor))


def _shared(tensor: Any) -> Tensor:
    if torch_memory.is_shared(_torch(), tensor, "cuda"):
        return torch_memory.borrowed(_torch(), tensor)
    return _copied_tensor(tensor)


@parsed
def _as_kind(x: Any, kind: Kind) -> Any:
    """A copy, which compiled code makes only if it is written to."""
    if not isinstance(x, _ARRAYS):
        raise TypeError(_NOT_AN_ARRAY + type(x).__name__)
    return conversion.copy(conversion.retag(conversion.asarray(x), kind))


@parsed
def _on_tensors(f: Any, kinds: tuple[Kind | None, ...], *values: Any, **options: Any) -> Any:
    """Only a Tensor can stay on the GPU, so `f` gets its ndarrays inside compiled code."""
    pairs = zip(values, kinds, strict=True)
    output = f(*[x if kind is None else _as_kind(x, kind) for x, kind in pairs], **options)
    if isinstance(output, tuple):
        return tuple([_as_kind(part, Kind.TENSOR) for part in output])
    return _as_kind(output, Kind.TENSOR)


def _arrays(values: Sequence[Any], wrap: Callable[[Any], Any]) -> list[Any]:
    return [wrap(x) if _is_tensor(x) else x for x in values]


def _tensor(value: Any, like: Sequence[Any], wrap: Any) -> Any:
    if not isinstance(value, _ARRAYS):
        raise TypeError(_NOT_AN_ARRAY + type(value).__name__)
    first = next(filter(_is_tensor, like), None)
    device = "cpu" if first is None else first.device
    is_near = wrap is _shared and torch_memory.is_shared(_torch(), first, "cuda")
    if is_near and hasattr(value, "__cuda_array_interface__"):
        return torch_memory.lent(_torch(), value, device)
    return _torch().from_numpy(np.array(value)).to(device)


def _outputs(output: Any, args: Sequence[Any], wrap: Any) -> Any:
    if isinstance(output, tuple):
        return tuple(_tensor(part, args, wrap) for part in output)
    return _tensor(output, args, wrap)


@parsed
def _pulled_back(f: Any, count: int, wanted: tuple[bool, ...], *values: Any) -> tuple[Any, ...]:
    """Gradients as a function of the arguments and the cotangents, for the next order."""
    gradients = vjp(f, *values[:count])[1](*values[count:])
    return tuple([gradient for gradient, keep in zip(gradients, wanted, strict=True) if keep])


@parsed
def _pushed(f: Any, count: int, moving: tuple[int, ...], *values: Any) -> Any:
    """Tangents of the outputs as a function of the arguments and the tangents of some."""

    def of_moving(*given: Any) -> Any:
        return f(*[given[moving.index(k)] if k in moving else values[k] for k in range(count)])

    return jvp(of_moving, tuple([values[k] for k in moving]), values[count:])[1]


class _Keeper(np.ndarray[Any, Any]):
    """The memory of a saved tensor, so that what it holds is freed when PyTorch frees that."""

    pullback: Any


def _require_same(first: Any, again: Any) -> None:
    """Forward mode and the next order run the function again, so it has to be the same function."""
    pairs = zip(first, again, strict=True) if isinstance(first, tuple) else [(first, again)]
    for a, b in (map(np.asarray, pair) for pair in pairs):
        # Atomic sums on a GPU round differently from run to run.
        scale = np.max(np.abs(a), where=np.isfinite(a), initial=0) * 1e-4 * (is_floating(a.dtype))
        if a.shape != b.shape or not np.allclose(a, b, 0, scale, equal_nan=True):
            raise RuntimeError(
                "this derivative needs a function that gives the same result again, but this "
                "one is random or its weights have changed since the forward pass"
            )


def _arguments(ctx: Any) -> list[Any]:
    pairs = zip(ctx.saved_tensors, ctx.others, strict=False)
    return [other if tensor is None else tensor for tensor, other in pairs]


def _run_again(ctx: Any, args: Sequence[Any]) -> Any:
    output, pullback = vjp(ctx.f, *_arrays(args, ctx.wrap))
    _require_same(ctx.output, output)
    return pullback


@functools.cache
def _bridge() -> Any:
    torch = _torch()

    class Bridge(torch.autograd.Function):  # type: ignore[name-defined]
        @staticmethod
        def forward(ctx: Any, f: Any, wrap: Any, *args: Any) -> Any:
            ctx.output, ctx.pullback = vjp(f, *_arrays(args, wrap))
            ctx.f, ctx.wrap, ctx.others = f, wrap, [None if _is_tensor(x) else x for x in args]
            tensors = [x if _is_tensor(x) else None for x in args]
            keeper = np.zeros(1).view(_Keeper)
            keeper.pullback, ctx.kept = ctx.pullback, weakref.ref(ctx.pullback)
            ctx.save_for_backward(*tensors, torch.from_numpy(keeper))
            ctx.save_for_forward(*tensors)
            outputs = _outputs(ctx.output, args, wrap)
            if wrap is not _shared:
                return outputs
            # The caller may change them in place, and `ctx.output` must stay as it is.
            return tuple(x.clone() for x in outputs) if type(outputs) is tuple else outputs.clone()

        @staticmethod
        def backward(ctx: Any, *cotangents: Any) -> Any:
            args, wanted = _arguments(ctx), ctx.needs_input_grad[2:]
            pullback, ctx.pullback = ctx.kept(), None
            if torch.is_grad_enabled() or _has_tangent([*args, *cotangents]):
                _run_again(ctx, args)  # the gradients need derivatives of their own
                pulled = functools.partial(_pulled_back, ctx.f, len(args), wanted)
                found = iter(Bridge.apply(pulled, ctx.wrap, *args, *cotangents))
            else:
                # A hook that moves saved tensors has let it go, if this is a second pass.
                seeds = map(_shared if ctx.wrap is _shared else _array, cotangents)
                gradients = (pullback or _run_again(ctx, args))(*seeds)
                triples = zip(gradients, args, wanted, strict=True)
                found = (_tensor(gradient, [x], ctx.wrap) for gradient, x, keep in triples if keep)
            return None, None, *(next(found) if keep else None for keep in wanted)

        @staticmethod
        def jvp(ctx: Any, _f: None, _wrap: None, *tangents: Any) -> Any:
            _run_again(ctx, args := _arguments(ctx))
            moving = tuple(k for k, x in enumerate(args) if _is_tensor(x) and x.is_floating_point())
            pushed = functools.partial(_pushed, ctx.f, len(args), moving)
            found = Bridge.apply(pushed, ctx.wrap, *args, *(tangents[k] for k in moving))
            if not isinstance(found, tuple):
                return found
            pairs = zip(found, ctx.output, strict=True)
            return tuple(d if is_differentiable(np.asarray(y).dtype) else None for d, y in pairs)

    return Bridge
