"""How much of a result is rounding: plain Python runs again, with each operation a little off."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import Any

import numpy as np

HOOK = "_rounded"
# A result may be this many times as far off as the worst of the disturbed runs.
MARGIN = 6
TRIALS = 24
_LIBRARIES = ("np.", "math.", "scipy.", "special.", "stats.")


def _hooked(node: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Call(ast.Name(HOOK, ast.Load()), [node], []), node)


class _Hooking(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        return _hooked(self.generic_visit(node))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name = ast.unparse(node.func)
        is_new = name != "np.asarray" and all(word.arg != "out" for word in node.keywords)
        is_library = name.startswith(_LIBRARIES) or name.endswith((".astype", ".sum", ".mean"))
        self.generic_visit(node)
        return _hooked(node) if is_new and is_library else node


def with_hooks(source: str) -> ast.Module:
    """`source` with each new number or array of its functions passed through `HOOK`."""
    tree = ast.parse(source)
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and node.name not in ("inputs", "edit"):
            _Hooking().visit(node)
    return ast.fix_missing_locations(tree)


def is_float(value: Any) -> bool:
    is_numeric = isinstance(value, float | np.floating | np.ndarray)
    return is_numeric and np.asarray(value).dtype.kind == "f"


class Disturbance:
    """Moves floats by up to two units of their last place, or of a coarser precision."""

    def __init__(self, seed: int, precision: float = 0) -> None:
        self.rng, self.precision = np.random.default_rng(seed), precision
        self.least, self.greatest_sum = np.inf, 0.0  # of the magnitudes seen

    def __call__(self, value: Any) -> Any:
        if not is_float(value) or getattr(value, "base", None) is not None:
            return value
        with np.errstate(all="ignore"):
            size = np.abs(value)
            self.least = min(self.least, float(np.min(size, where=size > 0, initial=np.inf)))
            self.greatest_sum = max(self.greatest_sum, float(np.sum(size, dtype=float)))
            unit = size * self.precision if self.precision else np.spacing(size)
            steps = self.rng.integers(-2, 3, np.shape(value), np.int8)
            moved = np.where(np.isfinite(value) & (size > 0), value + steps * unit, value)
        if isinstance(value, np.ndarray):
            return moved.astype(value.dtype)
        return type(value)(moved)


def distance(got: Any, expected: Any) -> np.ndarray:
    """Zero between equal infinities or two NaNs, and infinite between either and anything else."""
    with np.errstate(all="ignore"):
        gap = np.abs(np.subtract(got, expected, dtype=np.result_type(got, expected, float)))
        is_same = (got == expected) | (np.isnan(got) & np.isnan(expected))
        return np.where(is_same, 0, np.where(np.isnan(gap), np.inf, gap))


def tolerance(dtype: Any) -> float:
    """The relative error that needs no explanation."""
    return float(np.finfo(dtype).eps) * (8 if dtype == np.float16 else 64)


def allowance(got: Any, expected: Any, allowed: Any, others: Iterable[Any]) -> Any:
    """`allowed`, widened by the scatter of `others` until it covers `got`, or else None."""
    gap, others, scatter = distance(got, expected), iter(others), 0.0
    while not np.all(gap <= allowed + MARGIN * scatter):
        if (other := next(others, None)) is None:
            return None
        scatter = np.maximum(scatter, distance(other, expected))
    return allowed + MARGIN * scatter
