"""The kernels that are not loop nests: the matrix product, scans, sorting and `nonzero`.

Each text follows a function's name, and takes what it writes, then the status, then the rest.
"""

from __future__ import annotations

import textwrap
from typing import NamedTuple

from ad_compiler.codegen.kernels.scalars import type_name
from ad_compiler.ir.types import DType, accumulator_dtype

TILE = 32
# `nonzero` cuts its mask into this many runs, each of which one thread counts and then lists.
NONZERO_RUNS = 1024

_OPENING = """
    if load_i64(status, 0) != 0: return
    thread = i64(cuda.threadIdx.x)"""

_PRODUCT = """
    left = cuda.shared.array(({tile}, {tile} + 1), {register})
    right = cuda.shared.array(({tile}, {tile} + 1), {register})
    totals = cuda.local.array({share}, {register})
    across, down = unsigned_div(n + {tile} - 1, {tile}), unsigned_div(m + {tile} - 1, {tile})
    for job in range(i64(cuda.blockIdx.x), outer * inner * down * across, i64(cuda.gridDim.x)):
        j0, rest = unsigned_mod(job, across) * {tile}, unsigned_div(job, across)
        i0, rest = unsigned_mod(rest, down) * {tile}, unsigned_div(rest, down)
        p, q = unsigned_div(rest, inner), unsigned_mod(rest, inner)
        a0, b0 = p * a_outer + q * a_inner + i0 * a_row, p * b_outer + q * b_inner + j0 * b_column
        height, width = minimum(m - i0, {tile}), minimum(n - j0, {tile})
        for s in range({share}):
            totals[s] = {wide}(0)
        for k0 in range(0, k, {tile}):
            depth = minimum(k - k0, {tile})
            for s in range({share}):
                slow, fast = (s * {threads} + thread) >> {shift}, (s * {threads} + thread) & {last}
                # Neighbouring threads read along whichever axis is contiguous.
                i, x = (slow, fast) if a_column == 1 else (fast, slow)
                if i < height and x < depth:
                    left[i, x] = load_{kind}(a, a0 + i * a_row + (k0 + x) * a_column)
                x, j = (slow, fast) if b_column == 1 else (fast, slow)
                if x < depth and j < width:
                    right[x, j] = load_{kind}(b, b0 + (k0 + x) * b_row + j * b_column)
            cuda.syncthreads()
            for s in range({share}):
                i, j = (s * {threads} + thread) >> {shift}, (s * {threads} + thread) & {last}
                if i < height and j < width:
                    total = totals[s]
                    for x in range(depth):
                        total += left[i, x] * right[x, j]
                    totals[s] = total
            cuda.syncthreads()
        for s in range({share}):
            i, j = (s * {threads} + thread) >> {shift}, (s * {threads} + thread) & {last}
            if i < height and j < width:
                at = p * c_outer + q * c_inner + (i0 + i) * c_row + (j0 + j) * c_column
                store_{out}(c, at, totals[s] + load_{out}(c, at) if accumulate else totals[s])"""

# Computes again each element of a product that is not finite, without the zeros of `a`.
_MASK = """
        j, rest = unsigned_mod(job, n), unsigned_div(job, n)
        i, p = unsigned_mod(rest, m), unsigned_div(rest, m)
        at = p * c_step + i * c_row + j * c_column
        if not absolute(load_{out}(c, at)) < inf:
            total = {wide}(0)
            for x in range(k):
                weight = load_{kind}(a, p * a_step + i * a_row + x * a_column)
                if weight != 0:
                    total += weight * load_{kind}(b, p * b_step + x * b_row + j * b_column)
            store_{out}(c, at, total)"""

_SCAN = """
        at = unsigned_div(job, inner) * length * inner + unsigned_mod(job, inner)
        a = {kind}(0)
        for i in range(length):
            b = load_{kind}(x, at)
            {update}
            at += inner"""

# From the last result `a` and the element `b` to the next result.
_SCAN_STEPS = {
    "cumsum": "a + b",
    "cumprod": "a * b",
    "cummax": "maximum(a, b)",
    "cummin": "minimum(a, b)",
    "cumlogsumexp": "maximum(a, b) + log1p(exp(-absolute(select(a == b, {kind}(0), a - b))))",
    "recurrence": "select(a == {kind}(0), b, load_{kind}(factors, at) * a + b)",
}
_DELAY = "store_{kind}(y, at, a); a = b"

# How many of `count` sorted values precede `key`, or with `right` do not follow it. NaN is last.
_BISECTION = """
        low = 0
        while count > 0:
            half = count >> 1
            probe = {probe}
            a, b = (key, probe) if right else (probe, key)
            if ((a < b) | ((b != b) & (a == a))) != right:
                low, count = low + half + 1, count - half - 1
            else:
                count = half"""

_SEARCH = """
        key, count, right = load_{kind}(x, job), n, side != 0{bisection}
        store_i64(y, job, low)"""

# One pass of a merge sort: each element finds its place among those of the neighbouring run.
_MERGE = """
        at = unsigned_mod(job, n)
        row, run = job - at, unsigned_div(at, width)
        own = at if width == 1 else load_i64(order, job)
        first, right = (run ^ 1) * width, (run & 1) == 1
        key, count = load_{kind}(x, row + own), minimum(n - first, width){bisection}
        store_i64(y, job - select(right, width, 0) + low, own)"""
_NEIGHBOUR = "row + (first if width == 1 else load_i64(order, row + first + low + half))"

_COUNT = """
        found = 0
        for i in range(job * length, minimum((job + 1) * length, n)):
            found += i64(load_boolean(mask, i))
        store_i64(counts, job, found)"""

_LIST = """
        found = 0
        for i in range(job):
            found += load_i64(counts, i)
        for i in range(job * length, minimum((job + 1) * length, n)):
            if load_boolean(mask, i):
                store_i64(y, found, i)
                found += 1"""

ROUTINES = (*_SCAN_STEPS, "delay", "searchsorted")


class Jobs(NamedTuple):
    """`body` runs for each `job` below `stop`. It writes only to the first of its `parameters`."""

    parameters: str
    stop: str
    body: str

    def kernel(self, threads: int) -> str:
        """It gives each job to one thread."""
        loop = f"""
            first_job = i64(cuda.blockIdx.x) * {threads} + thread
            for job in range(first_job, {self.stop}, i64(cuda.gridDim.x) * {threads}):"""
        opening = _OPENING + textwrap.indent(textwrap.dedent(loop), "    ")
        return f"({self.parameters.replace(',', ', status,', 1)}):{opening}{self.body}"


def _kinds(dtype: DType, result: DType) -> dict[str, str]:
    dtypes = {"kind": dtype, "wide": accumulator_dtype(dtype), "out": result}
    return {key: type_name(each) for key, each in dtypes.items()}


def product(dtype: DType, result: DType, threads: int) -> str:
    """Tiles of the operands pass through shared memory. Two batch axes, and any strides."""
    axes = ("outer", "inner", "row", "column")
    strides = ", ".join(f"{matrix}_{axis}" for matrix in "abc" for axis in axes)
    return (
        f"(c, status, a, b, outer, inner, m, n, k, accumulate, {strides}):{_OPENING}"
        + _PRODUCT.format(
            **_kinds(dtype, result),
            register=f"np.{accumulator_dtype(dtype).name}",
            tile=TILE,
            shift=TILE.bit_length() - 1,
            last=TILE - 1,
            threads=threads,
            share=TILE * TILE // threads,
        )
    )


def masking(dtype: DType, result: DType, threads: int) -> str:
    strides = ", ".join(f"{x}_{axis}" for x in "abc" for axis in ("step", "row", "column"))
    parameters = f"c, a, b, count, m, n, k, {strides}"
    return Jobs(parameters, "count * m * n", _MASK.format(**_kinds(dtype, result))).kernel(threads)


def is_product(text: str) -> bool:
    return "accumulate" in text.partition("\n")[0]


def routine(name: str, dtype: DType) -> Jobs:
    """A scan runs along the middle axis of (outer, length, inner), in NumPy's order of rounding."""
    kind = type_name(dtype)
    if name == "searchsorted":
        bisection = _BISECTION.format(probe=f"load_{kind}(table, low + half)")
        body = _SEARCH.format(kind=kind, bisection=bisection)
        return Jobs("y, table, x, n, keys, side", "keys", body)
    update = f"a = b if i == 0 else {_SCAN_STEPS.get(name)}; store_{kind}(y, at, a)"
    update = (_DELAY if name == "delay" else update).format(kind=kind)
    parameters = f"y, {'factors, ' * (name == 'recurrence')}x, outer, length, inner"
    return Jobs(parameters, "outer * inner", _SCAN.format(kind=kind, update=update))


def merge(dtype: DType, threads: int) -> str:
    kind = type_name(dtype)
    bisection = _BISECTION.format(probe=f"load_{kind}(x, {_NEIGHBOUR})")
    body = _MERGE.format(kind=kind, bisection=bisection)
    return Jobs("y, x, order, rows, n, width", "rows * n", body).kernel(threads)


def nonzero(threads: int) -> tuple[str, str]:
    return (
        Jobs("counts, mask, n, length, runs", "runs", _COUNT).kernel(threads),
        Jobs("y, counts, mask, n, length, runs", "runs", _LIST).kernel(threads),
    )
