"""`as_torch`: a forward and adjoint pair as a function that PyTorch can differentiate."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ad_compiler.library.array import parsed
from ad_compiler.runtime.cell import Cell
from ad_compiler.runtime.compiled import Compiled
from ad_compiler.runtime.products import vjp
from ad_compiler.runtime.tensor import Tensor


def as_torch(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f` on torch tensors, with gradients of any order for its positional tensor arguments.

    `f` is given copies: ndarrays, or Tensors if it is a Cell. It returns an array or a tuple.
    """
    if not callable(f):
        raise TypeError(f"as_torch takes a function or a Cell, not {type(f).__name__}")
    bridge, compiled = _bridge(), Compiled(f)
    wrap = Tensor.from_numpy if isinstance(compiled._target, Cell) else np.asarray

    def call(*args: Any, **kwargs: Any) -> Any:
        if any(map(_holds_tensor, (*(x for x in args if not _is_tensor(x)), kwargs))):
            raise TypeError("pass each torch tensor as a positional argument of its own")
        function = functools.partial(compiled, **kwargs) if kwargs else compiled
        if _torch().is_grad_enabled() and any(_is_tensor(x) and x.requires_grad for x in args):
            return bridge.apply(function, wrap, *args)
        return _outputs(compiled(*_arrays(args, wrap), **kwargs), args)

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


def _arrays(values: Sequence[Any], wrap: Callable[[Any], Any]) -> list[Any]:
    """Copies, because autograd would not notice a write."""
    return [wrap(x.numpy(force=True).copy()) if _is_tensor(x) else x for x in values]


def _tensor(value: Any, like: Sequence[Any]) -> Any:
    if not isinstance(value, np.ndarray | np.generic | Tensor | int | float):
        raise TypeError(
            "a function given to as_torch returns an array or a tuple of arrays, "
            f"not {type(value).__name__}"
        )
    device = next((x.device for x in like if _is_tensor(x)), "cpu")
    return _torch().from_numpy(np.array(value)).to(device)


def _outputs(output: Any, args: Sequence[Any]) -> Any:
    if isinstance(output, tuple):
        return tuple(_tensor(part, args) for part in output)
    return _tensor(output, args)


@parsed
def _pulled_back(f: Any, count: int, wanted: tuple[bool, ...], *values: Any) -> tuple[Any, ...]:
    """Gradients as a function of the arguments and the cotangents, for the next order."""
    gradients = vjp(f, *values[:count])[1](*values[count:])
    return tuple([gradient for gradient, keep in zip(gradients, wanted, strict=True) if keep])


def _require_same(first: Any, again: Any) -> None:
    """The next order runs the function again, so it has to be the same function."""
    pairs = zip(first, again, strict=True) if isinstance(first, tuple) else [(first, again)]
    for a, b in (map(np.asarray, pair) for pair in pairs):
        # Atomic sums on a GPU round differently from run to run.
        scale = np.max(np.abs(a), where=np.isfinite(a), initial=0) * 1e-4 * (a.dtype.kind == "f")
        if a.shape != b.shape or not np.allclose(a, b, 0, scale, equal_nan=True):
            raise RuntimeError(
                "create_graph=True needs a function that gives the same result again, but this "
                "one is random or its weights have changed since the forward pass"
            )


@functools.cache
def _bridge() -> Any:
    torch = _torch()

    class Bridge(torch.autograd.Function):  # type: ignore[name-defined]
        @staticmethod
        def forward(ctx: Any, f: Any, wrap: Any, *args: Any) -> Any:
            ctx.output, ctx.pullback = vjp(f, *_arrays(args, wrap))
            ctx.f, ctx.wrap, ctx.others = f, wrap, [None if _is_tensor(x) else x for x in args]
            ctx.save_for_backward(*(x if _is_tensor(x) else None for x in args))
            return _outputs(ctx.output, args)

        @staticmethod
        def backward(ctx: Any, *cotangents: Any) -> Any:
            pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
            args = [other if tensor is None else tensor for tensor, other in pairs]
            wanted = ctx.needs_input_grad[2:]
            if torch.is_grad_enabled():  # `create_graph`: the gradients need a graph of their own
                _require_same(ctx.output, vjp(ctx.f, *_arrays(args, ctx.wrap))[0])
                pulled = functools.partial(_pulled_back, ctx.f, len(args), wanted)
                found = iter(Bridge.apply(pulled, ctx.wrap, *args, *cotangents))
            else:
                gradients = ctx.pullback(*(x.numpy(force=True) for x in cotangents))
                triples = zip(gradients, args, wanted, strict=True)
                found = (_tensor(gradient, [x]) for gradient, x, keep in triples if keep)
            return None, None, *(next(found) if keep else None for keep in wanted)

    return Bridge
