"""Copying the operands of a matrix product into panels, and partial tiles into the result.

A panel is a few neighbouring columns, stored row after row and padded to whole vectors.
"""

from typing import Any

from ..compiler.functions import inline, local
from ..compiler.types import PerReal, Ptr, Real, Unique, boolean, i64
from ..prelude.scalars import minimum
from ..prelude.tiles import LANES, PANEL_VECTORS, TILE_ROWS
from ..prelude.vectors import copy, copy_first, prefetch, transpose

PANEL: Any = PerReal(*(PANEL_VECTORS * lanes for lanes in LANES))
PANEL_SHIFT: Any = PerReal(*(panel.bit_length() - 1 for panel in PANEL))
PACKED_ROWS: Any = PerReal(*(max(8, lanes) for lanes in LANES))  # TILE_ROWS in whole vectors
SEGMENT: Any = PerReal(4, 2)  # the rows that one `transpose` writes
ROWS_AHEAD = 6


# fmt: off
@local
def pack_panels(
    target: Ptr[Real], step: i64, source: Ptr[Real], row: i64, col: i64, depth: i64, columns: i64
) -> None:
    """Panels `step` apart, whatever the strides of the source."""
    done = 0
    if col == 1:
        done = columns & -PANEL
        if done != 0:
            for p in range(depth):  # in the order of memory
                panel, j = target + p * PANEL, 0
                while j < done:
                    prefetch(source + ((p + ROWS_AHEAD) * row + j))
                    copy(panel, source + (p * row + j), PANEL)
                    panel += step
                    j += PANEL
    while done < columns:
        lanes = target + (done >> PANEL_SHIFT) * step + (done & (PANEL - 1))
        _pack_vector(lanes, source + done * col, row, col, depth, columns - done)
        done += LANES


@local
def pack_tiles(
    target: Unique[Real], step: i64, source: Ptr[Real], col: i64, depth: i64, rows: i64
) -> None:
    """The rows of each tile, `step` apart, from a source whose columns are contiguous."""
    for p in range(depth):
        tile, i = target + p * PACKED_ROWS, 0
        while i < rows:
            prefetch(source + ((p + ROWS_AHEAD) * col + i))
            lane = 0
            while lane < PACKED_ROWS:
                copy_first(tile + lane, source + (p * col + i + lane), rows - i - lane)
                lane += LANES
            tile += step
            i += TILE_ROWS


@inline
def _pack_vector(
    target: Ptr[Real], source: Ptr[Real], row: i64, col: i64, depth: i64, count: i64
) -> None:
    """The first `count` columns, or as many as one vector holds."""
    if col == 1:
        for p in range(depth):
            copy_first(target + p * PANEL, source + p * row, count)
        return
    done = depth & -SEGMENT if row == 1 else 0
    p = 0
    while p < done:
        transpose(target + p * PANEL, source + p, PANEL, col, count - 1)
        p += SEGMENT
    for lane in range(LANES if done < depth else 0):
        first = source + (done * row + minimum(lane, count - 1) * col)
        move(target + (done * PANEL + lane), PANEL, first, row, depth - done, False)


@local
def move(
    target: Ptr[Real], target_step: i64, source: Ptr[Real], source_step: i64,
    count: i64, add: boolean,
) -> None:
    """Copy or add a strided line of elements."""
    if add:
        for i in range(count):
            target[i * target_step] += source[i * source_step]
    else:
        for i in range(count):
            target[i * target_step] = source[i * source_step]


@local
def unpack(
    c: Ptr[Real], c_row: i64, c_col: i64, panel: Ptr[Real], rows: i64, columns: i64, add: boolean
) -> None:
    """Copy or add the columns of a panel to the result."""
    if (c_col == 1) & (columns >= 4) & (not add):
        j = 0
        while j < columns:
            j = minimum(j, columns - 4)  # the last four may overlap those before
            for i in range(rows):
                copy(c + (i * c_row + j), panel + (i * PANEL + j), 4)
            j += 4
    else:
        lines, length, c_line, c_step, line, step = columns, rows, c_col, c_row, 1, PANEL
        if rows < columns:
            lines, length, c_line, c_step, line, step = rows, columns, c_row, c_col, PANEL, 1
        for i in range(lines):
            move(c + i * c_line, c_step, panel + i * line, step, length, add)
# fmt: on
