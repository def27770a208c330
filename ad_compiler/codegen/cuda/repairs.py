"""Kernels that follow cuDNN, and compute again whatever it may have got wrong.

cuDNN does not know that a discarded value contributes zero even if it is NaN, nor that a mask
replaces a score. Either shows in what it gives: as a number that is not finite, or as a row of
attention that is not regular. These kernels look for that, so on ordinary data they only read.
"""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence

from ad_compiler.codegen.cuda.library import Jobs
from ad_compiler.codegen.kernels.scalars import type_name
from ad_compiler.ir.types import DType, accumulator_dtype
from ad_compiler.primitives.attention import regular_range

DEEPEST_HEAD = 256


def _jobs(parameters: Sequence[str], lines: str) -> Jobs:
    return Jobs(", ".join([*parameters, "jobs"]), "jobs", textwrap.indent(lines, " " * 8))


def _split(flat: str, axes: Sequence[tuple[str, str]]) -> str:
    """Statements that set the indices of `axes`, each a name and its extent."""
    rest = [f"{i}, rest = unsigned_mod(rest, {n}), unsigned_div(rest, {n})" for i, n in axes[::-1]]
    return "; ".join([f"rest = {flat}", *rest])


def _flat(axes: Sequence[tuple[str, str]]) -> str:
    (index, extent), outer = axes[-1], axes[:-1]
    return f"({_flat(outer)}) * {extent} + {index}" if outer else index


_CONVOLUTION = """
if absolute(load_{kind}({target}, job)) < inf: continue
{own}
total = {wide}(0)
for term in range({terms}):
    {others}
    {placed}
    a, b = {operands}
    if {counts}:
        total += a * b
store_{kind}({target}, job, total)"""


def convolution(role: int, masked: int, rank: int, dtype: DType) -> Jobs:
    """For the routine `CONVOLUTIONS[role]` over `rank` axes. A job is an element of the result.

    It takes the result and the operands. Then come the batch, the groups, the channels and the
    filters of a group, and for each axis the extents of x, w and y, the stride, the dilation and
    the first margin.
    """
    kind, wide, axes = type_name(dtype), type_name(accumulator_dtype(dtype)), range(rank)
    n, g, c, f = ("n", "batch"), ("g", "groups"), ("c", "channels"), ("f", "filters")
    i, t, o = ([(f"{x}{k}", f"{x}_extent{k}") for k in axes] for x in "ito")
    layouts = {"x": [n, g, c, *i], "w": [g, f, c, *t], "y": [n, g, f, *o]}
    target, summed = "xwy"[role], ([f, *t], [n, *o], [c, *t])[role]
    loads = {x: f"load_{kind}({x}, {_flat(layouts[x])})" for x in layouts if x != target}
    if target == "x":
        placed = [f"r{k} = i{k} + margin{k} - t{k} * dilation{k}" for k in axes]
        placed += [f"o{k} = unsigned_div(maximum(r{k}, 0), stride{k})" for k in axes]
        inside = [f"o{k} * stride{k} == r{k} and o{k} < o_extent{k}" for k in axes]
    else:
        placed = [f"i{k} = o{k} * stride{k} + t{k} * dilation{k} - margin{k}" for k in axes]
        inside = [f"0 <= i{k} < i_extent{k}" for k in axes]
    edged = "y" if target == "x" else "x"
    loads[edged] = f"({loads[edged]} if {' and '.join(inside)} else {wide}(0))"
    counts = [f"{'ab'[masked]} != 0", *(inside if target == "x" else ())]
    text = _CONVOLUTION.format(
        kind=kind,
        wide=wide,
        target=target,
        own=_split("job", layouts[target]),
        terms=" * ".join(extent for _, extent in summed),
        others=_split("term", summed),
        placed="; ".join(placed),
        operands=", ".join(loads.values()),
        counts=" and ".join(counts),
    )
    by_axis = ("i_extent", "t_extent", "o_extent", "stride", "dilation", "margin")
    extents = [extent for _, extent in (n, g, c, f)]
    return _jobs([target, *loads, *extents, *(f"{x}{k}" for k in axes for x in by_axis)], text)


# The pieces of attention. `row` is a query and `key` a key, both counted through all heads.
_HEAD = """
head = unsigned_div(job, {length})
first_bias = unsigned_div(head, heads) * bias_batch + unsigned_mod(head, heads) * bias_head"""

_SCORE = """
score, is_filled = f32(0), False
for e in range(depth):
    score += load_{kind}(q, row * depth + e) * load_{kind}(k, key * depth + e)
score *= f32({scale})"""

_BIAS = """
added = load_{bias}(bias, first_bias + (row - head * rows) * bias_row + key - head * keys)
is_filled = {fills} and added == -inf
score = f32({fill}) if is_filled else score + added"""

_EACH_KEY = "for key in range(head * keys, (head + 1) * keys):"

_SOFTMAX = f"""
peak, total = f32(-inf), f32(0)
{_EACH_KEY}
    @score
    peak = maximum(peak, score)
{_EACH_KEY}
    @score
    total += exp(score - peak)"""

_WEIGHT_ADJOINT = """
@score
weight, d_weight = exp(score - peak) / total, f32(0)
for e in range(width):
    seed = load_{kind}(d, row * width + e)
    if seed != 0 or not {masks}:
        d_weight += seed * load_{kind}(v, key * width + e)"""

_SCORE_ADJOINT = """
@weight_adjoint
is_dropped = is_filled or ({masks} and d_weight == mean)
d_score = f32(0) if is_dropped else (d_weight - mean) * weight * f32({scale})
counts = d_score != 0 or not ({masks} or {fills})"""

_FORWARD = f"""
@head
row, is_right = job, {{low}} < load_f32(sums, job) < {{high}}
for e in range(width):
    is_right &= absolute(load_{{kind}}(y, row * width + e)) < inf
if is_right:
    @unless_all_hidden
if is_right: continue
@softmax
totals = cuda.local.array({DEEPEST_HEAD}, np.float32)
for e in range(width):
    totals[e] = f32(0)
{_EACH_KEY}
    @score
    for e in range(width):
        totals[e] += exp(score - peak) / total * load_{{kind}}(v, key * width + e)
for e in range(width):
    store_{{kind}}(y, row * width + e, totals[e])
total = peak + log(total)
store_f32(sums, row, total if {{low}} < total < {{high}} else f32(nan))"""

# What cuDNN gives for a row with no finite score differs between its releases.
_UNLESS_ALL_HIDDEN = """
is_right = False
for key in range(keys):
    if load_{bias}(bias, first_bias + (row - head * rows) * bias_row + key) != -inf:
        is_right = True
        break"""

# It also leaves three numbers for each row to the next kernel.
_QUERIES = f"""
@head
row, peak, total, mean = job, load_f32(sums, job), f32(1), f32(0)
for e in range(width):
    mean += load_{{kind}}(d, row * width + e) * load_{{kind}}(y, row * width + e)
is_right = (peak == peak) & (absolute(mean) < inf)
for e in range(depth):
    is_right &= absolute(load_{{kind}}(d_q, row * depth + e)) < inf
if not is_right:
    @softmax
    mean = f32(0)
    {_EACH_KEY}
        @weight_adjoint
        if d_weight != 0 or not {{masks}}:
            mean += d_weight * weight
    totals = cuda.local.array({DEEPEST_HEAD}, np.float32)
    for e in range(depth):
        totals[e] = f32(0)
    {_EACH_KEY}
        @score_adjoint
        for e in range(depth if counts else 0):
            totals[e] += d_score * load_{{kind}}(k, key * depth + e)
    for e in range(depth):
        store_{{kind}}(d_q, row * depth + e, totals[e])
store_f32(notes, 3 * row, peak)
store_f32(notes, 3 * row + 1, total)
store_f32(notes, 3 * row + 2, mean)"""

_KEYS = f"""
@head
key, is_right = job, True
for row in range(head * rows, (head + 1) * rows):
    is_right &= absolute(load_f32(sums, row)) < inf
for e in range(depth):
    is_right &= absolute(load_{{kind}}(d_k, key * depth + e)) < inf
for e in range(width):
    is_right &= absolute(load_{{kind}}(d_v, key * width + e)) < inf
if is_right: continue
totals = cuda.local.array({2 * DEEPEST_HEAD}, np.float32)
for e in range(depth + width):
    totals[e] = f32(0)
for row in range(head * rows, (head + 1) * rows):
    peak, total = load_f32(notes, 3 * row), load_f32(notes, 3 * row + 1)
    mean = load_f32(notes, 3 * row + 2)
    @score_adjoint
    for e in range(depth if counts else 0):
        totals[e] += d_score * load_{{kind}}(q, row * depth + e)
    for e in range(width):
        seed = load_{{kind}}(d, row * width + e)
        if seed != 0 or not {{masks}}:
            totals[depth + e] += seed * weight
for e in range(depth):
    store_{{kind}}(d_k, key * depth + e, totals[e])
for e in range(width):
    store_{{kind}}(d_v, key * width + e, totals[depth + e])"""

_ATTENTION = "q, k, v, bias, heads, rows, keys, depth, width, bias_batch, bias_head, bias_row"


def _expanded(text: str, pieces: dict[str, str]) -> str:
    """With each line `@name` replaced by that piece."""
    lines = []
    for line in text.split("\n"):
        margin, _, name = line.partition("@")
        lines.append(textwrap.indent(_expanded(pieces[name][1:], pieces), margin) if name else line)
    return "\n".join(lines)


def attention(
    dtype: DType, bias: DType | None, scale: float, fill: float | None, masked: int | None = None
) -> tuple[Jobs, Jobs, Jobs]:
    """For the result, for the gradient of q, and for those of k and v. A job is a row of them."""
    (low, high), has_bias = regular_range(fill), bias is not None
    pieces = {
        "head": _HEAD,
        "score": _SCORE + _BIAS * has_bias,
        "softmax": _SOFTMAX,
        "weight_adjoint": _WEIGHT_ADJOINT,
        "score_adjoint": _SCORE_ADJOINT,
        "unless_all_hidden": _UNLESS_ALL_HIDDEN if has_bias else "\npass",
    }
    fields = {"kind": type_name(dtype), "bias": type_name(dtype if bias is None else bias)}
    fields |= {"scale": repr(scale), "fill": repr(-math.inf if fill is None else fill)}
    fields |= {"fills": str(fill is not None), "masks": str(masked is not None)}

    def jobs(own: str, text: str, length: str) -> Jobs:
        text = _expanded(text, pieces).format(length=length, low=low, high=high, **fields)
        return _jobs([*own.split(), _ATTENTION], text)

    return (
        jobs("y sums", _FORWARD, "rows"),
        jobs("d_q notes d y sums", _QUERIES, "rows"),
        jobs("d_k d_v notes d sums", _KEYS, "keys"),
    )
