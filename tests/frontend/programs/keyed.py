"""Sets and dicts whose keys depend on the data."""

import collections
import copy
import functools

import numpy as np


def visited_positions(x):
    seen, position, total = set(), 0, 0.0
    while position not in seen:
        seen.add(position)
        total += x[position] ** 2
        position = int(abs(x[position]) * 3) % 6
    seen.remove(0)
    return total * sum(k * member for k, member in enumerate(sorted(seen)))


def sparse_grid(x):
    cells = collections.defaultdict(float)
    for k in range(len(x) - 1):
        cells[int(x[k] // 1), k % 2] += x[k] * x[k + 1]
    for cell, mass in cells.items():
        cells[cell] = mass * (1 + cell[0])
    return cells, {int(v) for v in x}


def entries_removed_from_a_copy(x):
    kept = {k: v for k, v in enumerate(x) if v > 0}
    fewer = copy.copy(kept)
    del fewer[max(kept, key=kept.get)]
    return fewer, kept


def key_on_one_path(x):
    result = {"mean": np.mean(x)}
    if x[0] > 0:
        result["first"] = x[0]
    return result


def memoised_recursion(x):
    @functools.cache
    def term(n):
        return x[n] if n < 2 else term(n - 1) * 0.5 + term(n - 2)

    return [term(int(abs(x[0]) * 10))]
