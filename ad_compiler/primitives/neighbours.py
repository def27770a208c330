"""Searches of SciPy's k-d trees. They give only positions, so they need no derivative rules.

`a` holds the points and `b` the period of each axis, or zero. `tree` is the options of the tree.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy

from ad_compiler.ir.types import INDEX, INT64, Type
from ad_compiler.primitives.routines import helper, host_routine


@helper
def kd_tree(points: Any, box: Any, options: Any, kept: Any = {}) -> Any:  # noqa: B006
    """The latest tree is `kept`, since most are searched more than once."""
    tree, periods = kept.get(options, (None, None))
    if tree is None or not (np.array_equal(tree.data, points) and np.array_equal(periods, box)):
        leafsize, compact, balanced = options
        boxsize = box if box.any() else None
        tree = scipy.spatial.cKDTree(points, leafsize, compact, True, balanced, boxsize)
        kept.clear()
        kept[options] = tree, box.copy()
    return tree


@helper
def end_to_end(lists: Any) -> Any:
    return np.array([item for each in lists for item in each], np.int64)


@helper
def close_pairs(tree: Any, r: Any, p: float, eps: float, as_set: bool) -> Any:
    """In the order in which a loop over SciPy's result meets them."""
    found = tree.query_pairs(float(r), p, eps, "set" if as_set else "ndarray")
    return np.array(list(found) if as_set else found, np.int64).reshape(-1, 2)


_TREE = "kd_tree(a, b, tree)"

nearest = host_routine(
    "nearest",
    f"{_TREE}.query(c, list(ranks), eps, p, float(d))[1]",
    infer=lambda a, b, x, bound, ranks, **_: Type(INT64, (x.shape[0], len(ranks))),
    noun="nearest",
)
count_within = host_routine(
    "count_within",
    f"{_TREE}.query_ball_point(c, d, p, eps, return_length=True)",
    infer=lambda a, b, x, r, **_: Type(INT64, x.shape[:1]),
    noun="counts",
)
within = host_routine(
    "within",
    f"end_to_end({_TREE}.query_ball_point(c, d, p, eps, return_sorted=in_order))",
    infer=lambda *_, count, **__: Type(INT64, (count,)),
    noun="neighbours",
)
count_close = host_routine(
    "count_close",
    f"len(close_pairs({_TREE}, c, p, eps, False))",
    infer=lambda *_, **__: INDEX,
    noun="count",
)
close = host_routine(
    "close",
    f"close_pairs({_TREE}, c, p, eps, as_set)",
    infer=lambda *_, count, **__: Type(INT64, (count, 2)),
    noun="pairs",
)
