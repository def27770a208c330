"""Largest and smallest elements, and where they stand."""

from __future__ import annotations

from typing import Any

from ad_compiler.library import arithmetic, reductions, shapes
from ad_compiler.library.broadcasting import broadcast_to
from ad_compiler.library.conversion import cast
from ad_compiler.ops.indexing import gather_elements
from ad_compiler.ops.reductions import reduced_axes
from ad_compiler.ops.table import Function, Scalar, check_choice, define, operation, tensor
from ad_compiler.runtime.objects.dtypes import int32, int64
from ad_compiler.runtime.objects.tensor import Tensor


def _candidates(x: Tensor, better: Function, initial: Any, where: Any) -> Tensor:
    """`x`, with `initial` in place of the elements that are worse or do not take part."""
    if initial is None:
        if where is not None and where is not True:
            raise ValueError("`where` needs an `initial` value")
        return x
    initial = cast(initial, x.dtype)
    taking_part = True if where is None else broadcast_to(tensor(where), x.shape)
    return arithmetic.where(taking_part, better(x, initial), initial)


def _define(name: str, reduce: Function, locate: Function, better: Function, dtype: Any) -> None:
    @operation(f"[.]a{name}")
    def values(
        input: Tensor,
        axis: Any = None,
        keepdims: bool = False,
        *,
        initial: Scalar = None,
        where: Any = None,
    ) -> Tensor:
        x = _candidates(input, better, initial, where)
        return reduce(x, reduced_axes(axis, x), keepdims)

    @operation(f"Reduce{name.title()}")
    def values_operator(x: Tensor, axis: Any = (), *, keep_dims: bool = False) -> Tensor:
        return values(x, axis, keep_dims)

    define(f"reduce_{name}", lambda x, axis=(): values(x, axis))

    @operation(f"[.]arg{name}")
    def positions(input: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
        return cast(locate(input, reduced_axes(axis, input), keepdims), dtype)

    @operation(f"Arg{name}")
    def positions_operator(x: Tensor, *, axis: int = -1, output_type: Any = int32) -> Tensor:
        check_choice("output_type", output_type, (int32, int64))
        return cast(positions(x, axis), output_type)

    @operation(name)
    def both(
        input: Tensor,
        axis: Any = None,
        keepdims: bool = False,
        *,
        initial: Scalar = None,
        where: Any = None,
    ) -> tuple[Tensor, Tensor]:
        """(values, positions). Only that position gets a gradient. Without an axis, it is 0."""
        if axis is None or not input.ndim:
            return values(input, axis, keepdims, initial=initial, where=where), tensor(0)
        x = _candidates(input, better, initial, where)
        places = locate(x, axis, True)
        found, dropped = gather_elements(x, axis, places), () if keepdims else axis
        return shapes.squeeze(found, dropped), shapes.squeeze(places, dropped)

    @operation(f"Arg{name.title()}WithValue")
    def both_operator(x: Tensor, *, axis: int = 0, keep_dims: bool = False) -> Any:
        return both(x, axis, keep_dims)[::-1]

    define(f".arg{name}_with_value", lambda x, axis=0, keep_dims=False: both(x, axis, keep_dims))

    @operation(f".{name}")
    def method(
        input: Tensor,
        dim: Any = None,
        keepdim: bool = False,
        *,
        axis: Any = None,
        keepdims: bool | None = None,
        return_indices: bool = False,
        **limits: Any,
    ) -> Any:
        """(values, positions) for an integer `dim` or with `return_indices`, else the values.

        Any keyword of NumPy's, such as `keepdims`, also asks for the values alone.
        """
        is_pair = return_indices or (isinstance(dim, int) and keepdims is None and not limits)
        axis, keeps = axis if dim is None else dim, keepdim or bool(keepdims)
        return (both if is_pair else values)(input, axis, keeps, **limits)


# In MindSpore too, argmax gives int64 and argmin int32.
_define("max", reductions.max, reductions.argmax, arithmetic.maximum, int64)
_define("min", reductions.min, reductions.argmin, arithmetic.minimum, int32)


@operation("[.]aminmax")
def aminmax(input: Tensor, *, axis: Any = 0, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    return input.amin(axis, keepdims), input.amax(axis, keepdims)
