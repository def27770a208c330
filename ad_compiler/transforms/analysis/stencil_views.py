"""Recognises the views of a stencil: those that leave out only a narrow margin of an array."""

from __future__ import annotations

from typing import Any, NamedTuple

from ad_compiler.ir.nodes import Var
from ad_compiler.ir.sizes import Extent, Shape
from ad_compiler.ir.types import FLOAT32, FLOAT64
from ad_compiler.primitives import views
from ad_compiler.primitives.views import At, Items, Span
from ad_compiler.transforms.cleanup.algebra import made_by
from ad_compiler.transforms.tuning import WIDEST_MARGIN


class Place(NamedTuple):
    """An array, or one of its rows or planes."""

    array: Var
    items: Items


def _is_most(length: Extent, extent: Extent) -> bool:
    margin = extent - length
    is_short = isinstance(extent, int) and isinstance(margin, int) and 2 * margin > extent
    return isinstance(margin, int) and margin <= WIDEST_MARGIN and not is_short


def place_of(reference: Any) -> tuple[Place, Shape] | None:
    """What a reference covers most of, and where in that it starts."""
    if reference.type.dtype not in (FLOAT32, FLOAT64):
        return None
    view = made_by(reference, views.index)
    array = view.operands[0] if view else reference
    items = view.attrs["items"] if view else tuple(views.whole(reference.type.shape))
    if None in items or reference.type.as_value().is_tiny:
        return None
    pairs = list(zip(items, array.type.shape, strict=True))
    spans = [(item, extent) for item, extent in pairs if isinstance(item, Span)]
    if not all(item.step == 1 and _is_most(item.length, extent) for item, extent in spans):
        return None
    covered = tuple(item if isinstance(item, At) else Span(0, extent) for item, extent in pairs)
    return Place(array, covered), tuple(item.start for item, _ in spans)
