"""Entries from coordinates, compressed rows, diagonals and blocks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ad_compiler.ir.types import INT64
from ad_compiler.library import arithmetic, indexing, reductions, shapes
from ad_compiler.library.conversion import arange, asarray, cast, copy, full
from ad_compiler.library.numpy.basics import broadcast_together, check, fewer, length, more, span
from ad_compiler.library.numpy.reductions import largest
from ad_compiler.library.sparse.entries import Entries, conformed, joined, scattered
from ad_compiler.primitives import routines
from ad_compiler.tracer.staging import apply


def dimensions(shape: Any) -> tuple[Any, Any]:
    height, width = (length(x, "'shape' elements cannot be negative") for x in shape)
    return height, width


def _vector(x: Any) -> Any:
    check((x := asarray(x)).ndim == 1, "the index and data arrays must be 1-D")
    return x


def _checked(indices: Any, extent: Any) -> tuple[Any, Any]:
    """A copy that no later write can put out of bounds, and the extent, which may be inferred."""
    indices = copy(cast(_vector(indices), INT64))
    check(reductions.all(indices >= 0), "a sparse matrix cannot have a negative index")
    if extent is None:
        check(indices.size > 0, "cannot infer dimensions from zero sized index arrays")
        return indices, more(arithmetic.as_python(largest(indices, initial=-1) + 1), 0)
    check(reductions.all(indices < extent), "an index exceeds the matrix dimension {}", extent)
    return indices, extent


def of_coordinates(values: Any, rows: Any, columns: Any, shape: Any) -> Entries:
    height, width = (None, None) if shape is None else dimensions(shape)
    (rows, height), (columns, width) = _checked(rows, height), _checked(columns, width)
    return conformed(rows, columns, _vector(values), height, width)


def of_compressed_rows(values: Any, indices: Any, starts: Any, shape: Any) -> Entries:
    values, indices, starts = _vector(values), _vector(indices), cast(_vector(starts), INT64)
    height, width = (more(starts.size - 1, 0), None) if shape is None else dimensions(shape)
    check(starts.size == height + 1, "index pointer size {} should be {}", starts.size, height + 1)
    check(indices.size == values.size, "indices and data should have the same size")
    ends = span(starts, 0, 1, height)
    is_sound = (starts[0] == 0) & reductions.all(span(starts, 0, 0, height) <= ends)
    check(is_sound, "index pointer should start with 0 and never decrease")
    check(starts[height] <= values.size, "the last index pointer exceeds the size of the data")
    # SciPy drops what lies beyond the last pointer.
    count = more(arithmetic.as_python(starts[height]), 0)
    rows = apply(routines.cumsum, scattered(count + 1, full(height, 1, INT64), ends), axis=0)
    columns, width = _checked(span(indices, 0, 0, count), width)
    return Entries(span(rows, 0, 0, count), columns, span(values, 0, 0, count), height, width)


def pointers(majors: Any, extent: Any) -> Any:
    """Where each row starts among entries that are sorted by row."""
    counts = scattered(extent + 1, full(majors.size, 1, INT64), majors + 1)
    return apply(routines.cumsum, counts, axis=0)


def diagonal_positions(offset: Any, height: Any, width: Any) -> tuple[Any, Any]:
    row, column = more(-offset, 0), more(offset, 0)
    steps = arange(more(fewer(height - row, width - column), 0))
    return steps + row, steps + column


def _require_distinct(offsets: Any) -> None:
    repeats = reductions.sum(offsets[:, None] == offsets) - offsets.size
    check(repeats == 0, "offset array contains duplicates")


def of_diagonals(diagonals: Sequence[Any], offsets: Sequence[Any], shape: Any) -> Entries:
    """Each diagonal has its own length or more, or one element for all."""
    check(len(diagonals) == len(offsets), "Different number of diagonals and offsets.")
    diagonals = [shapes.reshape(x, (1,)) if not asarray(x).ndim else _vector(x) for x in diagonals]
    size = diagonals[0].size + more(offsets[0], -offsets[0])
    height, width = (size, size) if shape is None else dimensions(shape)
    if any(not isinstance(k, int) for k in offsets) or len(set(offsets)) < len(offsets):
        _require_distinct(asarray(list(offsets)))
    parts = []
    for values, offset in zip(diagonals, offsets, strict=True):
        check((offset >= -height) & (offset <= width), "Offset {} out of bounds", offset)
        rows, columns = diagonal_positions(offset, height, width)
        message = "a diagonal of length {} at offset {} does not agree with the shape {}"
        fits = (values.size == 1) | (values.size >= rows.size)
        check(fits, message, values.size, offset, (height, width))
        is_single = values.extents == (1,)
        values = values if is_single else values[: rows.size]
        parts.append(broadcast_together(rows, columns, values))
    return joined(parts, height, width)


def of_bands(bands: Any, offsets: Any, shape: Any) -> Entries:
    """SciPy's DIA layout. In place of its value, each entry has its flat position in `bands`."""
    (height, width), offsets = dimensions(shape), cast(shapes.reshape(offsets, (-1,)), INT64)
    check(bands.shape[0] == offsets.size, "the numbers of diagonals and of offsets differ")
    _require_distinct(offsets)
    columns = arange(fewer(bands.shape[1], width))
    rows = columns - offsets[:, None]
    band, column = indexing.nonzero((rows >= 0) & (rows < height))
    return Entries(column - offsets[band], column, band * bands.shape[1] + column, height, width)


def _flat(rows: Any, columns: Any, values: Any, height: Any, width: Any) -> Entries:
    rows, columns, values = (copy(x).reshape(-1) for x in broadcast_together(rows, columns, values))
    return Entries(rows, columns, values, height, width)


def kron(a: Entries, b: Entries) -> Entries:
    rows = a.rows[:, None] * b.height + b.rows
    columns = a.columns[:, None] * b.width + b.columns
    return _flat(
        rows, columns, a.values[:, None] * b.values, a.height * b.height, a.width * b.width
    )


def _moved(a: Entries, down: Any, right: Any) -> Entries:
    return a._replace(rows=a.rows + down, columns=a.columns + right)


def _borders(lines: Sequence[Sequence[Entries | None]], extent: str) -> list[Any]:
    """Where each line of blocks begins, and where the last one ends."""
    borders = [0]
    for line in lines:
        first, *others = [getattr(block, extent) for block in line if block is not None] or [0]
        for other in others:
            check(
                other == first, f"blocks in one line have the {extent}s {{}} and {{}}", first, other
            )
        borders.append(borders[-1] + first)
    return borders


def of_blocks(grid: Sequence[Sequence[Entries | None]]) -> Entries:
    check(len({len(line) for line in grid}) == 1, "blocks must be 2-D")
    tops, lefts = _borders(grid, "height"), _borders(list(zip(*grid, strict=True)), "width")
    parts = [
        _moved(block, top, left)
        for line, top in zip(grid, tops, strict=False)
        for block, left in zip(line, lefts, strict=False)
        if block is not None
    ]
    return joined(parts, tops[-1], lefts[-1])


def along_diagonal(blocks: Sequence[Entries]) -> Entries:
    parts, top, left = [], 0, 0
    for block in blocks:
        parts.append(_moved(block, top, left))
        top, left = top + block.height, left + block.width
    return joined(parts, top, left)


def of_stack(stack: Any) -> Entries:
    """Dense blocks of one shape, along the diagonal."""
    count, height, width = stack.shape
    block = arange(count)[:, None, None]
    rows, columns = block * height + arange(height)[:, None], block * width + arange(width)
    return _flat(rows, columns, stack, count * height, count * width)
