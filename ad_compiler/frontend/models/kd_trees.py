"""SciPy's `KDTree` and `cKDTree`. SciPy finds the neighbours, and compiled code their distances."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np
import scipy

from ad_compiler.frontend.state.forms import refuse
from ad_compiler.frontend.state.protocols import MODELS, form, parsed
from ad_compiler.frontend.state.values import Model
from ad_compiler.ir.origin import CompileError
from ad_compiler.library import neighbours
from ad_compiler.library.numpy.registry import provides


class Neighbours(Model):
    """The array of lists that `query_ball_point` gives for several points."""

    stands_for = np.ndarray
    _lists: Any

    def __len__(self) -> Any:
        return len(self._lists)

    def __iter__(self) -> Any:
        return iter(self._lists)

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, int | np.integer):
            refuse("an array of lists takes only an integer as its index", "Make a list of it.")
        return self._lists[key]

    def tolist(self) -> Any:
        return list(self._lists)


class Pairs(Model):
    """The set that `query_pairs` gives, as rows in the order of that set."""

    stands_for = set
    _rows: Any

    def __len__(self) -> Any:
        return len(self._rows)

    def __iter__(self) -> Any:
        return iter([(int(row[0]), int(row[1])) for row in self._rows])


class Tree(Model):
    _points: Any
    _box: Any  # None, or the period of each axis
    _options: Any

    @property
    def data(self) -> Any:
        return self._points

    @property
    def n(self) -> Any:
        return len(self._points)

    @property
    def m(self) -> Any:
        return self._points.shape[1]

    def _parts(self, p: Any) -> Any:
        if p < 1:
            raise ValueError("Only p-norms with 1<=p<=infinity permitted")
        return self._points, np.zeros(self.m) if self._box is None else self._box, self._options

    def _rows(self, x: Any) -> Any:
        if x.ndim == 0 or x.shape[-1] != self.m:
            raise ValueError("x must consist of vectors as long as the points of the tree")
        if not np.isfinite(x).all():
            raise ValueError("'x' must be finite, check for nan or inf values")
        return x.reshape(-1, self.m)

    def query(
        self,
        x: Any,
        k: Any = 1,
        eps: Any = 0.0,
        p: Any = 2.0,
        distance_upper_bound: Any = np.inf,
        workers: Any = 1,
    ) -> Any:
        rows = self._rows(x := _real(x))
        if np.min(k) < 1:
            refuse("a search for no neighbours cannot be compiled", "Make `k` at least 1.")
        found = neighbours.nearest(self._parts(p), rows, k, distance_upper_bound, p, eps)
        gaps = rows[:, None] - self._points[np.minimum(found, self.n - 1)]
        if self._box is not None:
            gaps = gaps - self._box * np.round(gaps / np.where(self._box > 0, self._box, 1.0))
        distances = np.where(found < self.n, np.linalg.norm(gaps, p, axis=-1), np.inf)
        is_single = np.ndim(k) == 0 and found.shape[1] == 1
        if is_single and x.ndim == 1:
            is_wrapper = isinstance(self, scipy.spatial.KDTree)
            return float(distances[0, 0]), found[0, 0] if is_wrapper else int(found[0, 0])
        shape = x.shape[:-1] if is_single else x.shape[:-1] + found.shape[1:]
        return distances.reshape(shape), found.reshape(shape)

    def query_ball_point(
        self,
        x: Any,
        r: Any,
        p: Any = 2.0,
        eps: Any = 0.0,
        workers: Any = 1,
        return_sorted: Any = None,
        return_length: Any = False,
    ) -> Any:
        rows, parts = self._rows(x := _real(x)), self._parts(p)
        radii = np.broadcast_to(r, x.shape[:-1]).reshape(-1)
        counts = neighbours.count_within(parts, rows, radii, p, eps)
        if return_length:
            return counts.reshape(x.shape[:-1])[()]
        if x.ndim > 2:
            refuse("`query_ball_point` takes a point or rows of points", "Reshape them.")
        in_order = x.ndim > 1 if return_sorted is None else return_sorted
        found = neighbours.within(parts, rows, radii, p, eps, counts, in_order)
        if x.ndim == 1:
            return found.tolist()
        ends = np.cumsum(counts)
        lists = [found[ends[i] - counts[i] : ends[i]].tolist() for i in range(len(rows))]
        return _new(Neighbours, _lists=lists)

    def query_pairs(self, r: Any, p: Any = 2.0, eps: Any = 0.0, output_type: Any = "set") -> Any:
        if output_type not in ("set", "ndarray"):
            raise ValueError("Invalid output type")
        rows = neighbours.close(self._parts(p), r, p, eps, output_type == "set")
        return _new(Pairs, _rows=rows) if output_type == "set" else rows


@parsed
def _real(x: Any) -> Any:
    if np.iscomplexobj(x):
        refuse("a k-d tree cannot take complex numbers", "Give it their two parts.")
    return np.asarray(x, np.float64)


@functools.cache
def _model_class(name: str) -> type[Tree]:
    return type(name, (Tree,), {"stands_for": getattr(scipy.spatial, name), "__module__": __name__})


@form()
def _new(machine: Any, cls: Any = None, /, **fields: Any) -> Any:
    return machine.merger().new_object(_model_class(cls) if isinstance(cls, str) else cls, fields)


def _constructor(name: str, default_leafsize: int) -> None:
    @provides(f"scipy.spatial.{name}")
    @parsed
    def construct(
        data: Any,
        leafsize: Any = default_leafsize,
        compact_nodes: Any = True,
        copy_data: Any = False,
        balanced_tree: Any = True,
        boxsize: Any = None,
    ) -> Any:
        points = _real(data).copy() if copy_data else _real(data)
        if points.ndim != 2:
            raise ValueError("data must be of shape (n, m), for n points of dimension m")
        if not np.isfinite(points).all():
            raise ValueError("data must be finite, check for nan or inf values")
        if leafsize < 1:
            raise ValueError("leafsize must be at least 1")
        box = None if boxsize is None else np.zeros(points.shape[1]) + boxsize
        if box is not None and np.any((box > 0) & ((points < 0) | (points >= box))):
            raise ValueError("Some input data are outside of the periodic box.")
        options = leafsize, compact_nodes, balanced_tree
        return _new(name, _points=points, _box=box, _options=options)


_constructor("KDTree", 10)
_constructor("cKDTree", 16)


@functools.lru_cache(maxsize=8)  # a tree never changes
def _fields(tree: Any) -> dict[str, Any]:
    """A tree does not keep its options, and they decide the order of what it finds."""
    for compact, balanced in itertools.product((True, False), repeat=2):
        twin = type(tree)(tree.data, tree.leafsize, compact, False, balanced, tree.boxsize)
        if twin.size == tree.size and np.array_equal(twin.indices, tree.indices):
            options = tree.leafsize, compact, balanced
            return {"_points": tree.data, "_box": tree.boxsize, "_options": options}
    raise CompileError("the points of this k-d tree have changed since it was built", "Rebuild it.")


def _model_of(value: Any) -> Any:
    cls = type(value)
    is_tree = cls.__name__ in ("KDTree", "cKDTree") and cls.__module__.startswith("scipy.")
    return (_model_class(cls.__name__), _fields) if is_tree else None


MODELS.append(_model_of)
