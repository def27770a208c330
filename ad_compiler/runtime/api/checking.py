"""`check_grad`: comparing a gradient with finite differences."""

from __future__ import annotations

import copy
import dataclasses
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ad_compiler.ir.types import is_differentiable
from ad_compiler.runtime.api.gradients import checked_weights
from ad_compiler.runtime.api.jvp_vjp import vjp
from ad_compiler.runtime.jit.compiled import name_of
from ad_compiler.runtime.jit.recompiling import argument_name
from ad_compiler.runtime.objects.cell import Cell
from ad_compiler.runtime.objects.tensor import Parameter, Tensor

# Of a larger array, so many elements are checked one by one, and all of them together.
MOST_ELEMENTS = 32
MOST_REPORTED = 8

Path = tuple[Any, ...]
_ARRAYS = (np.ndarray, np.generic, Tensor, int, float, complex)


def _parts(value: Any) -> dict[Any, Any]:
    if isinstance(value, tuple | list | dict):
        return dict(value) if isinstance(value, dict) else dict(enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {} if callable(value) or inspect.ismodule(value) else getattr(value, "__dict__", {})


def _mapped(function: Callable[[Path, Any], Any], value: Any, path: Path = ()) -> Any:
    """A copy of `value`, with `function` applied to each array and number."""
    if isinstance(value, _ARRAYS):
        return function(path, value)
    parts = {key: _mapped(function, part, (*path, key)) for key, part in _parts(value).items()}
    if isinstance(value, tuple):
        return tuple.__new__(type(value), parts.values())
    twin = copy.copy(value) if parts else value
    store = type(twin).__setitem__ if isinstance(twin, list | dict) else object.__setattr__
    for key, part in parts.items():
        store(twin, key, part)
    return twin


def _floats(value: Any) -> dict[Path, np.ndarray[Any, Any]]:
    found: dict[Path, np.ndarray[Any, Any]] = {}
    _mapped(lambda path, leaf: found.setdefault(path, np.array(leaf)), value)
    return {path: array for path, array in found.items() if is_differentiable(array.dtype)}


def _doubled(x: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return x.astype(np.promote_types(x.dtype, float))


def _like(original: Any, values: Any) -> Any:
    if isinstance(original, Tensor):
        return Tensor(np.asarray(values))
    return np.array(values) if isinstance(original, np.ndarray) else type(original)(values)


class _Variable(NamedTuple):
    """An array to move, its gradient, and how to call the function with other values in it."""

    name: str
    values: np.ndarray[Any, Any]
    gradient: np.ndarray[Any, Any]
    call: Callable[[np.ndarray[Any, Any]], Any]


class _Check:
    def __init__(self, f: Any, args: tuple[Any, ...], weights: tuple[Parameter, ...]) -> None:
        self.f, self.args, self.weights = f, args, weights
        self.random = np.random.default_rng(0)
        output, pullback = vjp(f, *self.arguments(), weights=weights)
        # Random weights, because the plain sum of some outputs, such as a softmax, is constant.
        self.seeds = {
            path: self.random.uniform(0.5, 1.5, x.shape).astype(x.dtype) if x.ndim else 1.0
            for path, x in _floats(output).items()
        }
        for path in (path for path, x in _floats(output).items() if x.dtype.kind == "c"):
            self.seeds[path] = self.seeds[path] * (0.8 + 0.6j)
        if not self.seeds:
            raise TypeError(f"`{name_of(f)}` returns no float, so there is no gradient to check")
        self.gradients = pullback(_mapped(lambda path, _: self.seeds.get(path), output))
        self.centre = _floats(f(*self.arguments()))
        again = _floats(f(*self.arguments()))
        if not all(np.array_equal(x, again[path], True) for path, x in self.centre.items()):
            raise ValueError(
                f"`{name_of(f)}` gives another result on each call, so finite differences mean "
                "nothing; turn off dropout and whatever else is random or keeps state"
            )

    def arguments(self, changed: Path | None = None, values: Any = None) -> tuple[Any, ...]:
        """Copies, since the function may write to them."""
        return _mapped(lambda path, x: _like(x, values if path == changed else x), self.args)

    def variables(self) -> Iterator[_Variable]:
        by_position, by_weight = _floats(self.gradients[0]), self.gradients[1]
        for path, values in _floats(self.args).items():

            def with_argument(moved: Any, path: Path = path) -> Any:
                return self.f(*self.arguments(path, moved))

            if path in by_position:
                yield _Variable(self.name(path), values, by_position[path], with_argument)
        for weight, gradient in zip(self.weights, by_weight, strict=True):

            def with_weight(moved: Any, weight: Any = weight) -> Any:
                kept, weight.asnumpy()[...] = np.array(weight), moved
                try:
                    return _mapped(_copied, self.f(*self.arguments()))
                finally:
                    weight.asnumpy()[...] = kept

            if is_differentiable(weight.dtype):
                yield _Variable(weight.name, np.array(weight), np.asarray(gradient), with_weight)

    def name(self, path: Path) -> str:
        text, value = argument_name(self.f, path[0]), self.args[path[0]]
        for key in path[1:]:
            text += f"[{key!r}]" if isinstance(value, tuple | list | dict) else f".{key}"
            value = _parts(value)[key]
        return text

    def rise(self, output: Any) -> float:
        """How much larger the weighted sum of the outputs is than at the centre."""
        outputs = _floats(output)
        return sum(
            np.vdot(seed, _doubled(outputs[path]) - self.centre[path]).real
            for path, seed in self.seeds.items()
        )

    def faults(self, variable: _Variable, rtol: float | None, atol: float) -> Iterator[str]:
        values, outputs = variable.values, self.centre.values()
        eps = max(float(np.finfo(x.dtype).eps) for x in (values, *outputs))
        rounding = 4 * eps * sum(float(np.linalg.norm(_doubled(x))) for x in outputs)
        scale = eps ** (1 / 3) * np.maximum(np.abs(_doubled(values)), 0.1)
        for place, direction in self.directions(values):
            move = _doubled((values + scale * direction).astype(values.dtype)) - values
            step = float(np.max(np.abs(move)))
            found = float(np.sum(np.conj(variable.gradient) * move, where=move != 0).real) / step
            after, before = (
                variable.call((values + s * move).astype(values.dtype)) for s in (1, -1)
            )
            low, high = sorted((self.rise(after) / step, -self.rise(before) / step))
            # Between the one-sided slopes: that allows for curvature, and for a kink.
            slack = atol + rounding / step + (eps**0.5 if rtol is None else rtol) * abs(found)
            if not (np.isfinite(found) and low - slack <= found <= high + slack):
                yield (
                    f"{variable.name}{place}: the gradient is {found:.7g}, "
                    f"but finite differences give {(low + high) / 2:.7g}"
                )

    def directions(self, values: np.ndarray[Any, Any]) -> Iterator[tuple[str, Any]]:
        for place, direction in self.real_directions(values.shape):
            yield place, direction
            if values.dtype.kind == "c":
                yield f"{place}, imaginary part", 1j * direction

    def real_directions(self, shape: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
        size = int(np.prod(shape))
        for position in sorted(self.random.permutation(size)[:MOST_ELEMENTS]):
            unit = np.zeros(shape)
            unit.flat[position] = 1
            yield str(list(map(int, np.unravel_index(position, shape)))) if shape else "", unit
        if size > MOST_ELEMENTS:
            yield " in a random direction", self.random.choice([-1.0, 1.0], shape)


def _copied(_: Path, leaf: Any) -> Any:
    return np.array(leaf)


def check_grad(
    f: Any, *args: Any, weights: Any = None, rtol: float | None = None, atol: float = 0.0
) -> None:
    """Raise AssertionError, saying where, if the gradient of `f` is not its finite differences.

    It covers every float in `args`, and `weights`: by default a Cell's trainable Parameters.
    `rtol` defaults to the square root of the rounding error of the coarsest dtype involved.
    """
    if weights is None:
        weights = f.trainable_params() if isinstance(f, Cell) else ()
    weights = checked_weights(weights)
    check = _Check(f, args, weights if isinstance(weights, tuple) else (weights,))
    variables = list(check.variables())
    if not variables:
        raise TypeError("there is no float argument and no weight to check a gradient by")
    if faults := [fault for each in variables for fault in check.faults(each, rtol, atol)]:
        lines = [f"the gradient of `{name_of(f)}` differs from finite differences"]
        lines += faults[:MOST_REPORTED]
        lines += [f"and {len(faults) - MOST_REPORTED} more"] * (len(faults) > MOST_REPORTED)
        raise AssertionError("\n  ".join(lines))
