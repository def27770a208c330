"""From a graph of dependences to a sparsity pattern, and to the sweeps that fill it in.

Columns that share no row get one colour, and one forward sweep gives them all (Curtis, Powell and
Reid). Rows and reverse sweeps are alike. The two loops here are compiled, as a user's would be.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy

from ad_compiler.runtime.jit.compiled import Compiled
from ad_compiler.tracer.array import parsed

# Sweeps in the other mode need a program of their own, so they must save at least so many.
FEWEST_SAVED = 32


@parsed
def _ancestors(starts: Any, sources: Any, outputs: int, inputs: int) -> Any:
    """A depth-first search from each output. Its vertices come first, and then the inputs'."""
    seen, stack = np.full(len(starts), -1), np.zeros(len(starts), np.int64)
    ends, found = np.zeros(outputs + 1, np.int64), []
    for output in range(outputs):
        stack[0], depth = output, 1
        while depth:
            depth -= 1
            vertex = stack[depth]
            if outputs <= vertex < outputs + inputs:
                found.append(vertex - outputs)
            for k in range(starts[vertex], starts[vertex + 1]):
                if seen[sources[k]] != output:
                    seen[sources[k]], stack[depth] = output, sources[k]
                    depth += 1
        ends[output + 1] = len(found)
    return np.array(found, np.int64), ends


@parsed
def _greedy(starts: Any, rows: Any, row_starts: Any, columns: Any) -> Any:
    """For each column the first colour that none of its neighbours has, or -1 if it is empty."""
    colours, taken = np.full(len(starts) - 1, -1), np.full(len(starts) + 1, -1)
    for column in range(len(colours)):
        for k in range(starts[column], starts[column + 1]):
            for j in range(row_starts[rows[k]], row_starts[rows[k] + 1]):
                taken[colours[columns[j]] + 1] = column
        if starts[column] < starts[column + 1]:
            colour = 0
            while taken[colour + 1] == column:
                colour += 1
            colours[column] = colour
    return colours


_compiled_ancestors, _compiled_greedy = (
    Compiled(function, options={"device": "cpu"}) for function in (_ancestors, _greedy)
)


def _integers(*arrays: Any) -> list[Any]:
    return [array.astype(np.int64) for array in arrays]


def pattern_of(recorded: Any) -> Any:
    """A CSR array of flags, from a graph as `primitives/patterns.py` describes it."""
    edges, inputs = recorded[:, 1:], int(recorded[1, 0])
    outputs = int(np.count_nonzero(edges[0] < 0))
    ends = edges[:, edges[1] != 0]
    targets, sources = np.where(ends < 0, -1 - ends, ends + (outputs - 1))
    size = outputs + inputs + edges.shape[1]
    graph = scipy.sparse.csr_array((np.ones(len(targets), bool), (targets, sources)), (size, size))
    columns, starts = _compiled_ancestors(*_integers(graph.indptr, graph.indices), outputs, inputs)
    index = np.int32 if max(len(columns), outputs, inputs) < 2**31 else np.int64
    parts = np.ones(len(columns), bool), columns.astype(index), starts.astype(index)
    pattern = scipy.sparse.csr_array(parts, shape=(outputs, inputs))
    pattern.sort_indices()
    return pattern


class Sweeps(NamedTuple):
    """The results of `length` sweeps, laid end to end, have the pattern's `entries` at `places`."""

    is_forward: bool
    length: int
    colours: Any
    places: Any
    entries: Any


def _long_lines(lines: Any) -> Any:
    """Which entries are in the few lines that would need a colour for each of their entries."""
    lengths = np.bincount(lines)
    longest = np.append(np.sort(lengths)[::-1], 0)
    costs = np.arange(len(longest)) + longest
    best = costs.argmin()
    is_worthwhile = 2 * costs[best] + FEWEST_SAVED <= costs[0]
    return lengths[lines] > longest[best if is_worthwhile else 0]


def _coloured(shape: Any, lines: Any, seeds: Any, chosen: Any, is_forward: bool) -> Sweeps:
    lines, seeds = lines[chosen], seeds[chosen]
    by_line = scipy.sparse.csr_array((np.ones(len(lines), bool), (lines, seeds)), shape=shape)
    by_seed = by_line.tocsc()
    indices = by_seed.indptr, by_seed.indices, by_line.indptr, by_line.indices
    colours = _compiled_greedy(*_integers(*indices))
    places = colours[seeds] * shape[0] + lines
    count = max(int(colours.max(initial=0)) + 1, 1)
    return Sweeps(is_forward, count, colours, places, np.flatnonzero(chosen))


def plan(pattern: Any, is_forward: bool) -> list[Sweeps]:
    """In the mode that is asked for, but for lines so long that the other mode is far cheaper."""
    oriented = pattern.tocoo() if is_forward else pattern.tocoo().T
    (lines, seeds), shape = oriented.coords, oriented.shape
    is_long = _long_lines(lines)
    sweeps = [_coloured(shape, lines, seeds, ~is_long, is_forward)]
    if is_long.any():
        sweeps.append(_coloured(shape[::-1], seeds, lines, is_long, not is_forward))
    return sweeps
