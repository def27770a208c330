"""One thread's matrix product, cut into blocks that stay in its caches.

`a` is read where it lies, six rows at a time, against a block of `b` that fits the second cache.
"""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from ..compiler.functions import inline, local
from ..compiler.types import PerReal, Ptr, Real, boolean, i64
from ..prelude.scalars import absolute, maximum, minimum, quotient, select
from ..prelude.tiles import (
    DOT_COLUMNS,
    DOT_ROWS,
    LANES,
    MOST_ROWS_OF_TWO_PANELS,
    PANEL_VECTORS,
    PANELS_OF_ONE_ROW,
    TILE_ROWS,
    dot_tiles,
    outer_tiles,
)
from .gemm_packing import PACKED_ROWS, PANEL, PANEL_SHIFT, move, pack_panels, pack_tiles, unpack


def _elements(nbytes: int) -> Any:
    return PerReal(nbytes // 4, nbytes // 8)


DEPTH, SHALLOWEST = 256, 48
BLOCK = _elements(256 << 10)
FIRST_CACHE = _elements(24 << 10)
LINE = _elements(64)
STRIP = 8 * TILE_ROWS  # the rows that are packed, or buffered, together
STREAMS = 16  # rows of an unpacked `b` that are read side by side
WIDEST_DOTS = 16
DOT_DEPTH: Any = PerReal(*(block // WIDEST_DOTS for block in BLOCK))
WIDEST_BLOCK = 1024


def _scratch_ends(block: int, line: int, panel: int, packed_rows: int) -> Iterator[int]:
    """A block of `b`, a strip of `a` and a strip of `c`. A spare line follows a panel or tile."""
    b = block + WIDEST_BLOCK // panel * line
    a = STRIP // TILE_ROWS * (packed_rows * DEPTH + line)
    return accumulate([b, a, STRIP * panel])


_ENDS: Any = map(PerReal, *map(_scratch_ends, BLOCK, LINE, PANEL, PACKED_ROWS))
PACKED_A, BUFFERED_C, SCRATCH = _ENDS


@inline
def _even_parts(total: i64, most: i64) -> i64:
    """The size of the fewest, nearly equal parts of at most `most`."""
    return total if total <= most else quotient(total - 1, quotient(total - 1, most) + 1) + 1


# fmt: off
@local
def by_outer_products(
    scratch: Ptr[Real], m: i64, n: i64, k: i64,
    a: Ptr[Real], a_row: i64, a_col: i64,
    b: Ptr[Real], b_row: i64, b_col: i64,
    c: Ptr[Real], c_row: i64, c_col: i64, add: boolean,
) -> None:
    # Short rows need no packing if few enough of them are taken together.
    span = absolute(b_row) + select(a_row == 1, absolute(a_col), 0)
    fits = span * SHALLOWEST <= FIRST_CACHE and span * k > FIRST_CACHE
    depth, width = _even_parts(k, minimum(quotient(FIRST_CACHE, span), DEPTH) if fits else DEPTH), n
    spread = depth * absolute(b_row) > FIRST_CACHE
    packs = (b_col != 1) | spread & (m > 2 * TILE_ROWS)
    if packs:
        most = minimum(quotient(BLOCK, depth), WIDEST_BLOCK) & -PANEL
        width = (_even_parts(n, most) + PANEL - 1) & -PANEL
    elif k * n > BLOCK and n > 4 * PANEL:
        depth = _even_parts(k, STREAMS)
    j = 0
    while j < n:
        columns, p = minimum(width, n - j), 0
        while p < k:
            steps = minimum(depth, k - p)
            source = b + (p * b_row + j * b_col)
            whole, spare, skew = columns & -PANEL, -columns & (LANES - 1), 0
            block, row, step, last, last_row = source, b_row, PANEL, source + whole, b_row
            if packs:
                block, row, step, last_row = scratch, PANEL, steps * PANEL + LINE, PANEL
                last = scratch + (whole >> PANEL_SHIFT) * step
                pack_panels(scratch, step, source, b_row, b_col, steps, columns)
            elif whole != 0:  # the last panel starts early, so as to end with a whole vector
                last, skew = last - spare, spare
            elif spare != 0:
                pack_panels(scratch, 0, last, b_row, 1, steps, columns)
                last, last_row = scratch, PANEL
            _multiply_block(
                scratch, m, columns, steps, a + p * a_col, a_row, a_col,
                block, row, step, last, last_row, skew,
                c + j * c_col, c_row, c_col, add | (p != 0),
            )
            p += depth
        j += width


@inline
def _multiply_block(
    scratch: Ptr[Real], m: i64, n: i64, k: i64,
    a: Ptr[Real], a_row: i64, a_col: i64,
    b: Ptr[Real], b_row: i64, b_step: i64, last: Ptr[Real], last_row: i64, skew: i64,
    c: Ptr[Real], c_row: i64, c_col: i64, add: boolean,
) -> None:
    packs = (a_row == 1) & (k * absolute(a_col) > FIRST_CACHE) & (n > 2 * PANEL) & (m > 1)
    across = select((c_col == 1) & (n >= 2 * PANEL), n >> PANEL_SHIFT, 0)
    i = 0
    while i < m:
        rows = minimum(STRIP, m - i)
        strip, row, col, step = a + i * a_row, a_row, a_col, TILE_ROWS * a_row
        if packs:
            strip, row, col, step = scratch + PACKED_A, 1, PACKED_ROWS, PACKED_ROWS * k + LINE
            pack_tiles(strip, step, a + i, a_col, k, rows)
        result, tile, done = c + i * c_row, strip, 0
        while done < rows and across != 0:
            height = minimum(TILE_ROWS, rows - done)
            _walk_across(
                height, across, k, tile, row, col, b, b_row, b_step,
                result + done * c_row, c_row, add,
            )
            tile += step
            done += TILE_ROWS
        j = across * PANEL
        while j < n:
            columns = minimum(PANEL, n - j)
            panel = select(columns == PANEL, b + (j >> PANEL_SHIFT) * b_step, last)
            direct = (c_col == 1) & ((columns & (LANES - 1)) == 0)
            _walk_down(
                rows, quotient(columns + LANES - 1, LANES), k, strip, row, col, step,
                panel, select(columns == PANEL, b_row, last_row),
                select(direct, result + j, scratch + BUFFERED_C), select(direct, c_row, PANEL),
                add & direct,
            )
            if not direct:
                buffered = scratch + (BUFFERED_C + select(columns == PANEL, 0, skew))
                unpack(result + j * c_col, c_row, c_col, buffered, rows, columns, add)
            j += PANEL
        i += STRIP


@inline
def _walk_across(
    rows: i64, panels: i64, k: i64, a: Ptr[Real], a_row: i64, a_col: i64,
    b: Ptr[Real], b_row: i64, b_step: i64, c: Ptr[Real], c_row: i64, add: boolean,
) -> None:
    """The rows of one tile times many panels."""
    together = select(rows == 1, PANELS_OF_ONE_ROW, select(rows <= MOST_ROWS_OF_TWO_PANELS, 2, 1))
    while panels != 0:
        together = select(panels < together, 1, together)
        repeats = panels >> select(together == 4, 2, together - 1)
        outer_tiles(
            rows, together * PANEL_VECTORS, k, a, a_row, a_col, b, b_row, b_step, c, c_row, add,
            repeats, 0, together * b_step, together * PANEL,
        )
        panels -= repeats * together
        b += repeats * together * b_step
        c += repeats * together * PANEL


@inline
def _walk_down(
    rows: i64, vectors: i64, k: i64, a: Ptr[Real], a_row: i64, a_col: i64, a_step: i64,
    b: Ptr[Real], b_row: i64, c: Ptr[Real], c_row: i64, add: boolean,
) -> None:
    """Many rows times one panel."""
    while rows != 0:
        tall = i64((vectors == 1) & (rows >= 2 * TILE_ROWS))
        height = minimum(rows, TILE_ROWS << tall)
        repeats = maximum(quotient(rows, TILE_ROWS) >> tall, 1)
        outer_tiles(
            height, vectors, k, a, a_row, a_col, b, b_row, a_step, c, c_row, add,
            repeats, a_step << tall, 0, height * c_row,
        )
        rows -= repeats * height
        a += repeats * a_step << tall
        c += repeats * height * c_row


@local
def by_dot_products(
    scratch: Ptr[Real], m: i64, n: i64, k: i64, a: Ptr[Real], a_row: i64,
    b: Ptr[Real], b_row: i64, b_col: i64,
    c: Ptr[Real], c_row: i64, c_col: i64, add: boolean,
) -> None:
    """For contiguous rows of `a`, and at most WIDEST_DOTS columns."""
    p = 0
    while p < k:
        steps, block, col = minimum(DOT_DEPTH, k - p), b + p * b_row, b_col
        if b_row != 1:
            for j in range(n):
                move(scratch + j * steps, 1, block + j * b_col, b_row, steps, False)
            block, col = scratch, steps
        i = 0
        while i < m:
            height = select(m - i < DOT_ROWS, 1, DOT_ROWS)
            rows = minimum(m - i, STRIP) & -height
            j = 0
            while j < n:
                dot_tiles(
                    height, minimum(DOT_COLUMNS, n - j), steps, a + (i * a_row + p), a_row,
                    block + j * col, col, c + (i * c_row + j * c_col), c_row, c_col, add | (p != 0),
                    select(height == 1, rows, quotient(rows, DOT_ROWS)),
                    height * a_row, 0, height * c_row,
                )
                j += DOT_COLUMNS
            i += rows
        p += DOT_DEPTH
# fmt: on
