"""Operators of object detection. A box is (left, top, right, bottom), unless it says otherwise."""

from __future__ import annotations

from typing import Any

from ad_compiler.library import arithmetic, shapes
from ad_compiler.library.arithmetic import where
from ad_compiler.library.barriers import marked
from ad_compiler.library.conversion import arange, cast
from ad_compiler.ops.table import check_choice, define, operation, require_positive
from ad_compiler.runtime.objects.dtypes import float32, int64
from ad_compiler.runtime.objects.tensor import Tensor
from ad_compiler.tracer.array import Kind


@operation("iou")
def iou(anchor_boxes: Tensor, gt_boxes: Tensor, mode: str = "iou") -> Tensor:
    """A row for each of `gt_boxes`. The pixels on both edges count."""
    check_choice("mode", mode, ("iou", "iof"))
    anchors, truths = anchor_boxes[None], gt_boxes[:, None]

    def area(starts: Tensor, ends: Tensor) -> Tensor:
        return (ends - starts + 1).prod(-1)

    starts = arithmetic.maximum(anchors[..., :2], truths[..., :2])
    ends = arithmetic.minimum(anchors[..., 2:], truths[..., 2:])
    shared = area(starts, arithmetic.maximum(ends, starts - 1))
    whole = area(truths[..., :2], truths[..., 2:])
    if mode == "iou":
        whole = whole + area(anchors[..., :2], anchors[..., 2:]) - shared
    return marked(shared / (whole + 1e-10), "`iou`")


define("IOU", lambda anchor_boxes, gt_boxes, *, mode="iou": iou(anchor_boxes, gt_boxes, mode))


def _sampled(images: Tensor, which: Tensor, rows: Tensor, columns: Tensor) -> Any:
    """(boxes, rows, columns, channels), bilinearly, from images with their channels last."""

    def taps(places: Tensor, extent: Any) -> list[tuple[Tensor, Tensor]]:
        places = places.clamp(0, extent - 1)
        below = places.floor()
        above = arithmetic.minimum(below + 1, extent - 1)
        return [(cast(below, int64), 1 - (places - below)), (cast(above, int64), places - below)]

    return sum(
        images[cast(which, int64)[:, None, None], row[:, :, None], column[:, None]]
        * cast(down[:, :, None] * across[:, None], images.dtype)[..., None]
        for row, down in taps(rows, images.shape[1])
        for column, across in taps(columns, images.shape[2])
    )


@operation("ROIAlign")
def roi_align(
    features: Tensor,
    rois: Tensor,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sample_num: int = 2,
    roi_end_mode: int = 1,
) -> Tensor:
    """Each of `rois` is the number of an image, and then a box."""
    require_positive("sample_num", sample_num)
    check_choice("roi_end_mode", roi_end_mode, (0, 1))
    rois = marked(rois, "the boxes of `ROIAlign`")

    def places(axis: int, bins: int) -> tuple[Tensor, Tensor]:
        start = rois[:, 1 + axis, None] * spatial_scale
        length = (rois[:, 3 + axis, None] + roi_end_mode) * spatial_scale - start
        length = length if roi_end_mode else length.clamp(1)
        count = bins * sample_num
        found = start + length * ((cast(arange(count, Kind.TENSOR), rois.dtype) + 0.5) / count)
        return found, (found >= -1) & (found <= features.shape[3 - axis])

    (columns, in_width), (rows, in_height) = places(0, pooled_width), places(1, pooled_height)
    samples = _sampled(shapes.moveaxis(features, 1, -1), rois[:, 0], rows, columns)
    samples = where((in_height[:, :, None] & in_width[:, None])[..., None], samples, 0)
    bins = (rois.shape[0], pooled_height, sample_num, pooled_width, sample_num, features.shape[1])
    return shapes.moveaxis(shapes.reshape(samples, bins).mean((2, 4)), -1, 1)


@operation("crop_and_resize")
def crop_and_resize(
    image: Tensor,
    boxes: Tensor,
    box_indices: Tensor,
    crop_size: Any,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Tensor:
    """Images have their channels last. A box is (top, left, bottom, right), from 0 to 1."""
    check_choice("method", method, ("bilinear",))

    def places(axis: int) -> tuple[Tensor, Tensor]:
        count, last = int(crop_size[axis]), image.shape[1 + axis] - 1
        steps = cast(arange(count, Kind.TENSOR), float32) / (count - 1) if count > 1 else 0.5
        start, end = boxes[:, axis, None], boxes[:, 2 + axis, None]
        found = (start + (end - start) * steps) * last
        return found, (found >= 0) & (found <= last)

    (rows, in_height), (columns, in_width) = places(0), places(1)
    samples = _sampled(cast(image, float32), box_indices, rows, columns)
    inside = (in_height[:, :, None] & in_width[:, None])[..., None]
    return where(inside, samples, extrapolation_value)


define(
    "CropAndResize",
    lambda x, boxes, box_index, crop_size, *, method="bilinear", extrapolation_value=0.0: (
        crop_and_resize(x, boxes, box_index, crop_size, method, extrapolation_value)
    ),
)
