"""Moving blocks of pixels between the spatial axes and the batch or the channels."""

from __future__ import annotations

import math
from typing import Any

from ad_compiler.library import shapes
from ad_compiler.library.conversion import as_integers, copy
from ad_compiler.library.neural import windows
from ad_compiler.ops.table import define, operation, require_positive
from ad_compiler.runtime.objects.tensor import Tensor


def _rearranged(x: Tensor, split: Any, order: Any, joined: Any) -> Tensor:
    return shapes.reshape(copy(shapes.transpose(shapes.reshape(x, split), order)), joined)


@operation("DepthToSpace")
def depth_to_space(x: Tensor, *, block_size: int) -> Tensor:
    """Unlike in `pixel_shuffle`, the place in a block is the slower part of a channel's number."""
    (n, c, h, w), k = x.shape, block_size
    require_positive("block_size", k)
    c //= k * k
    return _rearranged(x, (n, k, k, c, h, w), (0, 3, 4, 1, 5, 2), (n, c, h * k, w * k))


@operation("SpaceToDepth")
def space_to_depth(x: Tensor, *, block_size: int) -> Tensor:
    (n, c, h, w), k = x.shape, block_size
    require_positive("block_size", k)
    h, w = h // k, w // k
    return _rearranged(x, (n, c, h, k, w, k), (0, 3, 5, 1, 2, 4), (n, c * k * k, h, w))


@operation("channel_shuffle")
def channel_shuffle(x: Tensor, groups: int) -> Tensor:
    require_positive("groups", groups)
    split = (x.shape[0], groups, x.shape[1] // groups, math.prod(x.shape[2:]))
    return _rearranged(x, split, (0, 2, 1, 3), x.shape)


def _blocks(x: Tensor, sizes: Any, margins: Any) -> tuple[tuple[int, ...], int, list[int]]:
    """The size of a block, the axes before its own, and the order that puts it first."""
    block = as_integers(sizes) * (len(margins) // len(as_integers(sizes)))
    lead = x.ndim - len(block)
    inner = [lead + 2 * k for k in range(len(block))]
    return block, lead, [*(k + 1 for k in inner), *range(lead), *inner]


@operation("space_to_batch_nd")
def space_to_batch(input_x: Tensor, block_size: Any, paddings: Any) -> Tensor:
    block, lead, order = _blocks(input_x, block_size, paddings)
    x = windows.pad(input_x, [tuple(pair) for pair in paddings])
    counts = [n // k for n, k in zip(x.shape[lead:], block, strict=True)]
    split = (*x.shape[:lead], *(n for pair in zip(counts, block, strict=True) for n in pair))
    return _rearranged(x, split, order, (x.shape[0] * math.prod(block), *x.shape[1:lead], *counts))


@operation("batch_to_space_nd")
def batch_to_space(input_x: Tensor, block_shape: Any, crops: Any) -> Tensor:
    block, lead, order = _blocks(input_x, block_shape, crops)
    outer = (input_x.shape[0] // math.prod(block), *input_x.shape[1:lead])
    sizes = [n * k for n, k in zip(input_x.shape[lead:], block, strict=True)]
    back = sorted(range(len(order)), key=order.__getitem__)
    x = _rearranged(input_x, (*block, *outer, *input_x.shape[lead:]), back, (*outer, *sizes))
    return x[(..., *(slice(a, n - b) for n, (a, b) in zip(sizes, crops, strict=True)))]


define("SpaceToBatch", lambda x, *, block_size, paddings: space_to_batch(x, block_size, paddings))
define("BatchToSpace", lambda x, *, block_size, crops: batch_to_space(x, block_size, crops))
define(
    "SpaceToBatchND", lambda x, *, block_shape, paddings: space_to_batch(x, block_shape, paddings)
)
define("BatchToSpaceND", lambda x, *, block_shape, crops: batch_to_space(x, block_shape, crops))
