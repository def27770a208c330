"""Tiles, rolls, padding, diagonals and triangles: NumPy's, with MindSpore's arguments."""

from __future__ import annotations

from typing import Any

from ad_compiler.library import shapes
from ad_compiler.library.barriers import marked_operand
from ad_compiler.library.conversion import as_integers, copy
from ad_compiler.library.numpy import creation, diagonals, joining, reshaping, sorting
from ad_compiler.library.numpy.basics import more
from ad_compiler.ops.indexing import narrow
from ad_compiler.ops.shapes import spread
from ad_compiler.ops.table import Scalar, check_choice, define, operation, tensor
from ad_compiler.runtime.objects.tensor import Tensor


@operation("tile Tile")
def tile(input: Tensor, dims: Any) -> Tensor:
    return tensor(reshaping.tile(input, dims))


@operation(".tile")
def tile_method(input: Tensor, *counts: Any, dims: Any = None, reps: Any = None) -> Tensor:
    return tile(input, spread(counts) if counts else reps if dims is None else dims)


@operation(".repeat")
def repeat(input: Tensor, *counts: Any, repeats: Any = None, axis: Any = ...) -> Tensor:
    """Tiles. With the keyword `axis` it repeats elements, as it did before MindSpore 2.5."""
    counts = counts if repeats is None else (*counts, repeats)
    if axis is not ...:
        (count,) = counts
        return repeat_interleave(input, count, axis)
    if len(spread(counts)) < input.ndim:
        raise ValueError(
            f"repeat needs a count for each of {input.ndim} axes; for elements, give `axis=`"
        )
    return tile(input, spread(counts))


@operation("[.]repeat_interleave")
def repeat_interleave(
    input: Tensor, repeats: Any, axis: Any = None, *, output_size: Any = None
) -> Tensor:
    """`output_size` only tells MindSpore what is computed here."""
    return tensor(sorting.repeat(input, repeats, axis))


define("repeat_elements", lambda x, rep, axis=0: repeat_interleave(x, rep, axis))


@operation("[.]roll")
def roll(input: Tensor, shifts: Any, dims: Any = None) -> Tensor:
    return tensor(reshaping.roll(input, shifts, dims))


define("Roll", lambda input, *, shift, axis: roll(input, shift, axis))

_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@operation("pad")
def pad(input_x: Tensor, padding: Any, mode: str = "constant", value: Any = None) -> Tensor:
    """`padding` is (before, after) for the last axis, then the one before. A negative one crops."""
    check_choice("mode", mode, _MODES)
    widths = as_integers(padding)
    if len(widths) % 2 or len(widths) > 2 * input_x.ndim:
        raise ValueError(f"padding holds two widths for each of at most {input_x.ndim} axes")
    if value is not None and mode != "constant":
        raise ValueError(f"a `value` needs the mode 'constant', not {mode!r}")
    value = marked_operand(value, "value", "pad")
    widths += (0,) * (2 * input_x.ndim - len(widths))
    margins = list(zip(widths[::2], widths[1::2], strict=True))[::-1]

    def cropped(x: Tensor) -> Tensor:
        for axis, (before, after) in enumerate(margins):
            start, trimmed = more(-before, 0), more(-after, 0)
            x = narrow(x, axis, start, x.shape[axis] - start - trimmed)
        return x

    def padded(x: Tensor) -> Tensor:
        added = [[more(width, 0) for width in pair] for pair in margins]
        return tensor(joining.pad(x, added, _MODES[mode], constant_values=value))

    # As in MindSpore, only a circular margin is taken from what the cropping leaves.
    return padded(cropped(input_x)) if mode == "circular" else cropped(padded(input_x))


@operation("Pad")
def pad_operator(input_x: Tensor, *, paddings: Any) -> Tensor:
    """`paddings` holds a (before, after) of zeros for each axis."""
    if len(paddings) != input_x.ndim:
        raise ValueError(f"paddings needs a pair for each of {input_x.ndim} axes")
    return tensor(joining.pad(input_x, paddings))


@operation("PadV3")
def pad_from_the_last(
    x: Tensor,
    paddings: Any,
    constant_value: Scalar = None,
    *,
    mode: str = "constant",
    paddings_contiguous: bool = True,
) -> Tensor:
    check_choice("paddings_contiguous", paddings_contiguous, (True,))
    return pad(x, paddings, "replicate" if mode == "edge" else mode, constant_value)


@operation("MirrorPad")
def mirror_pad(input_x: Tensor, paddings: Any, *, mode: str = "REFLECT") -> Tensor:
    """As `Pad`, with the mirror image. "SYMMETRIC" repeats the edge."""
    check_choice("mode", mode, ("REFLECT", "SYMMETRIC"))
    if len(paddings) != input_x.ndim:
        raise ValueError(f"paddings needs a pair for each of {input_x.ndim} axes")
    return tensor(joining.pad(input_x, [list(pair) for pair in paddings], mode.lower()))


@operation("meshgrid")
def meshgrid(*inputs: Any, indexing: str = "xy") -> tuple[Tensor, ...]:
    return tuple(map(tensor, creation.meshgrid(*map(tensor, inputs), indexing=indexing)))


@operation("cartesian_prod")
def cartesian_prod(*inputs: Any) -> Tensor:
    columns = [shapes.ravel(grid) for grid in meshgrid(*inputs, indexing="ij")]
    return shapes.stack(columns, 1) if len(columns) > 1 else columns[0]


@operation("[.]diag")
def diag(input: Tensor) -> Tensor:
    """Twice the axes of `input`, with its elements where both halves of an index agree."""
    return shapes.reshape(tensor(diagonals.diagflat(input)), input.shape * 2)


@operation("[.]diagonal")
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    return copy(tensor(diagonals.diagonal(input, offset, dim1, dim2)))


@operation(".trace")
def trace(
    input: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None
) -> Tensor:
    return tensor(diagonals.trace(input, offset, axis1, axis2, dtype))


@operation("trace")
def matrix_trace(input: Tensor) -> Tensor:
    return trace(input, dtype=input.dtype)


@operation("[.]tril")
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    return diagonals.tril(input, diagonal)


@operation("[.]triu")
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    return diagonals.triu(input, diagonal)


define("Tril", lambda input, *, diagonal=0: tril(input, diagonal))
define("Triu", lambda input, *, diagonal=0: triu(input, diagonal))
