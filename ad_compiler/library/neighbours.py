"""The positions that a search of a k-d tree finds. `tree` is its points, periods and options."""

from __future__ import annotations

from typing import Any

from ad_compiler.ir.types import FLOAT64
from ad_compiler.library import reductions
from ad_compiler.library.conversion import asarray, cast
from ad_compiler.primitives import neighbours
from ad_compiler.primitives.core import Primitive
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import apply, new_extent

_MOST_FOUND = 2**40


def _search(routine: Primitive, tree: Any, *arrays: Any, p: Any, eps: Any, **attrs: Any) -> Any:
    *parts, (leafsize, compact, balanced) = tree
    operands = (cast(asarray(each), FLOAT64) for each in (*parts, *arrays))
    attrs["tree"] = int(leafsize), bool(compact), bool(balanced)
    return apply(routine, *operands, kind=Kind.NDARRAY, p=float(p), eps=float(eps), **attrs)


def nearest(tree: Any, x: Any, k: Any, bound: Any, p: Any, eps: Any) -> Any:
    ranks = map(int, k) if isinstance(k, list | tuple) else range(1, int(k) + 1)
    return _search(neighbours.nearest, tree, x, bound, ranks=tuple(ranks), p=p, eps=eps)


def count_within(tree: Any, x: Any, r: Any, p: Any, eps: Any) -> Any:
    return _search(neighbours.count_within, tree, x, r, p=p, eps=eps)


def within(tree: Any, x: Any, r: Any, p: Any, eps: Any, counts: Any, in_order: Any) -> Any:
    count = new_extent(reductions.sum(counts), _MOST_FOUND)
    return _search(
        neighbours.within, tree, x, r, p=p, eps=eps, count=count, in_order=bool(in_order)
    )


def close(tree: Any, r: Any, p: Any, eps: Any, as_set: bool) -> Any:
    count = new_extent(_search(neighbours.count_close, tree, r, p=p, eps=eps), _MOST_FOUND)
    return _search(neighbours.close, tree, r, p=p, eps=eps, count=count, as_set=as_set)
