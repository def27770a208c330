"""Matrix products with arbitrary strides: choose a method, and share the work among threads.

The plan depends only on sizes, strides and the thread count, so every run gives the same bits.
"""

from math import inf
from typing import Any

from ..compiler.functions import inline, local, shared
from ..compiler.types import PerReal, Ptr, Real, boolean, f64, i64
from ..prelude.pointers import cast, is_null, stack
from ..prelude.scalars import absolute, maximum, minimum, quotient, remainder, select
from ..prelude.tiles import LANES, TILE_ROWS
from .gemm_blocks import LINE, SCRATCH, WIDEST_DOTS, by_dot_products, by_outer_products
from .gemm_packing import PANEL, move
from .memory import alloc, release
from .parallel import parallel, threads

# A job has a record for each of its four axes: its size, the three strides along it, the number
# of parts that it is cut into, and the size of a part.
SIZE, A, B, C, PARTS, PART = range(6)
AXIS_WORDS = 6
BATCH, ROWS, COLUMNS, DEPTH, JOB_WORDS = range(0, 5 * AXIS_WORDS, AXIS_WORDS)

ITEM_BYTES: Any = PerReal(4, 8)
CYCLES_A_PIECE = 8000.0  # less work than this does not repay its hand-off
CYCLES_A_PRODUCT = 150.0
SHORTEST_PARTIAL_SUM = 256


# fmt: off
@inline
def gemm(
    ctx: Ptr[i64], m: i64, n: i64, k: i64,
    a: Ptr[Real], a_row: i64, a_col: i64,
    b: Ptr[Real], b_row: i64, b_col: i64,
    c: Ptr[Real], c_row: i64, c_col: i64, accumulate: boolean,
) -> i64:
    return gemm_batched(
        ctx, 1, 0, 0, 0, m, n, k, a, a_row, a_col, b, b_row, b_col, c, c_row, c_col, accumulate
    )


@shared
def gemm_batched(
    ctx: Ptr[i64], count: i64, a_step: i64, b_step: i64, c_step: i64, m: i64, n: i64, k: i64,
    a: Ptr[Real], a_row: i64, a_col: i64,
    b: Ptr[Real], b_row: i64, b_col: i64,
    c: Ptr[Real], c_row: i64, c_col: i64, accumulate: boolean,
) -> i64:
    """Returns 0, or -1 if there is no memory to work in."""
    if (count <= 0) | (m <= 0) | (n <= 0):
        return 0
    if k <= 0:  # the same result, with no loop that runs zero times
        a = b = stack(1, Real)
        a[0] = 0
        k, a_step, a_row, b_step, b_col = 1, 0, 0, 0, 0
    if (b_step == 0) & (a_step == m * a_row) & (c_step == m * c_row):
        count, m = 1, count * m
    elif accumulate & (c_step == 0) & (a_step == k * a_col) & (b_step == k * b_row):
        count, k = 1, count * k
    # A stride along a size of one may be anything.
    a_row, c_row = select(m == 1, 1, a_row), select(m == 1, 1, c_row)
    b_col, c_col = select(n == 1, 1, b_col), select(n == 1, 1, c_col)

    plain = _outer_cycles(LANES, m, n, k, b_row, b_col, c_col)
    transposed = _outer_cycles(LANES, n, m, k, a_col, a_row, c_row)
    plain_dots = _dot_cycles(LANES, m, n, k, a_col, b_row)
    transposed_dots = _dot_cycles(LANES, n, m, k, b_row, a_col)
    cycles = _least(_least(plain, plain_dots), _least(transposed, transposed_dots))
    job, dots = stack(JOB_WORDS, i64), (cycles != plain) & (cycles != transposed)
    first, second, rows, columns = A, B, ROWS, COLUMNS
    if cycles != select(dots, plain_dots, plain):
        a, b, first, second, rows, columns = b, a, B, A, COLUMNS, ROWS
    _describe(job + BATCH, first, second, count, a_step, b_step, c_step)
    _describe(job + rows, first, second, m, a_row, 0, c_row)
    _describe(job + columns, first, second, n, 0, b_col, c_col)
    _describe(job + DEPTH, first, second, k, a_col, b_row, 0)

    wanted = f64(count) * (cycles + CYCLES_A_PRODUCT) * (1.0 / CYCLES_A_PIECE)
    pieces, partial_size = i64(_least(wanted + 1.0, f64(threads(ctx)))), 0
    if wanted < 2.0:
        pieces = 1
    elif _cut_sum(job, pieces, accumulate):
        partial_size = (m * n + LINE - 1) & -LINE
    else:
        pieces = _cut_result(job, pieces, PANEL)
    room = SCRATCH + partial_size
    block = alloc(ctx, pieces * room * ITEM_BYTES)
    if is_null(block):
        return -1
    scratch = cast(block, Real)
    parallel(ctx, _multiply, pieces, pieces, job, a, b, c, scratch, room, dots, accumulate)
    for piece in range(1, select(partial_size == 0, 1, pieces)):
        partial, width = scratch + (piece * room + SCRATCH), job[COLUMNS + SIZE]
        for i in range(job[ROWS + SIZE]):
            move(c + i * job[ROWS + C], job[COLUMNS + C], partial + i * width, 1, width, True)
    release(ctx, block)
    return 0


@local
def _multiply(
    piece: i64, _begin: i64, _end: i64, job: Ptr[i64], a: Ptr[Real], b: Ptr[Real], c: Ptr[Real],
    scratch: Ptr[Real], room: i64, dots: boolean, add: boolean,
) -> None:
    scratch += piece * room
    sizes, rest, axis = stack(JOB_WORDS, i64), piece, 0
    while axis < JOB_WORDS:
        start = 0
        if rest != 0:
            start = remainder(rest, job[axis + PARTS]) * job[axis + PART]
            rest = quotient(rest, job[axis + PARTS])
        sizes[axis] = minimum(job[axis + PART], job[axis + SIZE] - start)
        if sizes[axis] <= 0:
            return
        a, b, c = a + start * job[axis + A], b + start * job[axis + B], c + start * job[axis + C]
        axis += AXIS_WORDS
    m, n, k = sizes[ROWS], sizes[COLUMNS], sizes[DEPTH]
    c_row, c_col = job[ROWS + C], job[COLUMNS + C]
    a_row, a_col, b_row, b_col = job[ROWS + A], job[DEPTH + A], job[DEPTH + B], job[COLUMNS + B]
    partial = (room != SCRATCH) & (piece != 0)
    if partial:
        c, c_row, c_col, add = scratch + SCRATCH, n, 1, False
    for _ in range(sizes[BATCH]):
        if dots:
            by_dot_products(scratch, m, n, k, a, a_row, b, b_row, b_col, c, c_row, c_col, add)
        else:
            by_outer_products(
                scratch, m, n, k, a, a_row, a_col, b, b_row, b_col, c, c_row, c_col, add
            )
        a, b, c = a + job[BATCH + A], b + job[BATCH + B], c + job[BATCH + C]
        add |= partial


@inline
def _describe(
    axis: Ptr[i64], first: i64, second: i64, size: i64, a_stride: i64, b_stride: i64, c_stride: i64
) -> None:
    axis[SIZE] = axis[PART] = size
    axis[PARTS] = 1
    axis[first] = a_stride
    axis[second] = b_stride
    axis[C] = c_stride
# fmt: on


@inline
def _least(x: f64, y: f64) -> f64:
    return select(y < x, y, x)


@inline
def _outer_cycles(lanes: i64, m: i64, n: i64, k: i64, b_row: i64, b_col: i64, c_col: i64) -> f64:
    vectors = f64(quotient(n + lanes - 1, lanes))
    step = f64(maximum(m, 2)) * select(n <= lanes, 0.6, 0.5 * vectors)
    packing = select(b_col == 1, 0.0, select(b_row == 1, 0.3, 1.5) * f64(lanes)) * vectors
    storing = select(c_col == 1, vectors, 2.5 * f64(n))
    return f64(k) * (select(step < 4.0, 4.0, step) + packing) + f64(m) * storing


@inline
def _dot_cycles(lanes: i64, m: i64, n: i64, k: i64, a_col: i64, b_row: i64) -> f64:
    cell = 0.7 * f64(quotient(k + lanes - 1, lanes)) + 4.0
    cycles = f64(n) * (f64(m) * cell + select(b_row == 1, 0.0, 1.5 * f64(k)))
    return select((a_col == 1) & (n <= minimum(m, WIDEST_DOTS)), cycles, inf)


@inline
def _cut_sum(job: Ptr[i64], pieces: i64, accumulate: boolean) -> boolean:
    """Give each piece a part of the sum, if that is much longer than the result is wide."""
    count, depth = job[BATCH + SIZE], job[DEPTH + SIZE]
    axis = job + select(count == 1, DEPTH, BATCH)
    width = maximum(job[ROWS + SIZE], job[COLUMNS + SIZE])
    if count * depth < maximum(4 * width, pieces * SHORTEST_PARTIAL_SUM):
        return False
    if count != 1 and not accumulate & (axis[C] == 0):
        return False
    _cut(axis, pieces, 1)
    if (pieces - 1) * axis[PART] < axis[SIZE]:
        return True
    axis[PARTS], axis[PART] = 1, axis[SIZE]  # the last piece would have no sum to give
    return False


@inline
def _cut_result(job: Ptr[i64], pieces: i64, panel: i64) -> i64:
    """Cut the result into a grid, unless elements of it coincide. Says into how many pieces."""
    batch, rows, columns = job + BATCH, job + ROWS, job + COLUMNS
    batch_apart = _apart(batch, rows) & _apart(batch, columns)
    if not (_apart(rows, columns) & (batch_apart | (batch[C] == 0))):
        return 1
    left, factor = pieces, 2
    while left != 1:
        if remainder(left, factor) != 0:
            factor += 1
            continue
        left = quotient(left, factor)
        axis, unit = rows, TILE_ROWS
        if batch_apart & ((remainder(batch[PART], factor) == 0) | (batch[PART] > 4 * factor)):
            axis, unit = batch, 1
        elif columns[PART] > rows[PART]:
            axis, unit = columns, panel
        _cut(axis, factor * axis[PARTS], unit)
    return pieces


@inline
def _cut(axis: Ptr[i64], parts: i64, unit: i64) -> None:
    axis[PARTS] = parts
    axis[PART] = (quotient(axis[SIZE] - 1, parts * unit) + 1) * unit


@local
def _apart(first: Ptr[i64], second: Ptr[i64]) -> boolean:
    """Whether, in the result, one axis steps over the whole of the other."""
    x, y = absolute(first[C]), absolute(second[C])
    nested = (x >= y * second[SIZE]) | (y >= x * first[SIZE])
    single, other_single = first[SIZE] == 1, second[SIZE] == 1
    return (single | (x != 0)) & (other_single | (y != 0)) & (nested | single | other_single)
