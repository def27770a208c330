"""`random` and `np.random`. Plain Python makes each draw, so the numbers are its very own."""

from __future__ import annotations

import functools
import operator
import random
from collections.abc import Callable
from typing import Any

import numpy as np

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import iteration, operators
from ad_compiler.frontend.effects.door import call_out, method_of, remote
from ad_compiler.frontend.state.protocols import form, parsed
from ad_compiler.frontend.state.values import NUMBERS
from ad_compiler.ir.types import is_inexact
from ad_compiler.library.conversion import asarray
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import Staged, require

# By the names of the parameters that come before `size`: NumPy's distributions.
_FLOATS = {
    "": "random random_sample standard_cauchy standard_exponential standard_normal",
    "scale": "exponential rayleigh",
    "shape": "standard_gamma",
    "df": "chisquare standard_t",
    "a": "pareto power weibull",
    "loc scale": "gumbel laplace logistic normal",
    "low high": "uniform",
    "mean sigma": "lognormal",
    "mean scale": "wald",
    "shape scale": "gamma",
    "a b": "beta",
    "mu kappa": "vonmises",
    "dfnum dfden": "f",
    "df nonc": "noncentral_chisquare",
    "left mode right": "triangular",
}
_INTEGERS = {
    "lam": "poisson",
    "a": "zipf",
    "p": "geometric logseries",
    "n p": "binomial negative_binomial",
    "low high": "integers randint",
    "ngood nbad nsample": "hypergeometric",
}
_DISTRIBUTIONS = {
    name: (parameters.split(), number)
    for table, number in ((_FLOATS, 0.0), (_INTEGERS, 0))
    for parameters, names in table.items()
    for name in names.split()
}
# These give vectors, which are as long as the parameter at this position.
_VECTORS = {
    "dirichlet": (["alpha"], 0, float),
    "multinomial": (["n", "pvals"], 1, int),
    "multivariate_normal": (["mean", "cov"], 0, float),
}
# Of the standard library's generator, by method: a value like its result.
_CONTINUOUS = """betavariate expovariate gammavariate lognormvariate
    paretovariate random triangular vonmisesvariate weibullvariate"""
_STANDARD = {
    **dict.fromkeys(_CONTINUOUS.split(), 0.0),
    **dict.fromkeys(["getrandbits", "randint", "randrange"], 0),
    "seed": None,
}


def _maker(function: Any, cls: type) -> None:
    @form(function)
    def handler(machine: Machine, /, *args: Any, **kwargs: Any) -> Any:
        return call_out(machine, function.__name__, function, args, kwargs, remote(machine, cls))


_maker(np.random.default_rng, np.random.Generator)
_maker(np.random.RandomState, np.random.RandomState)
_maker(random.Random, random.Random)
form(np.random.seed)(lambda m, /, *args, **kw: call_out(m, "seed", np.random.seed, args, kw))


@form()
def _drawn(machine: Any, owner: Any, name: Any, like: Any = None, /, *args: Any, **kw: Any) -> Any:
    return call_out(machine, name, method_of(owner, name), args, kw, like)


def _blank(machine: Machine, size: Any, dtype: Any, *last: Any) -> Any:
    is_one = isinstance(size, NUMBERS) or (isinstance(size, Staged) and not size.ndim)
    shape = [size] if is_one else [] if size is None else iteration.unpacked(machine, size)
    return machine.call(np.zeros, ((*shape, *last), dtype))


def _distribution(machine: Machine, owner: Any, name: str, args: Any, kwargs: Any) -> Any:
    parameters, number = _DISTRIBUTIONS[name]
    given = dict(zip([*parameters, "size", "dtype"], args, strict=False)) | kwargs
    values = [iteration.for_library(machine, given.get(x)) for x in parameters]
    size, dtype = given.get("size"), given.get("dtype", type(number))
    if size is None:
        size = machine.call(
            np.broadcast_shapes, [asarray(x).shape for x in values if x is not None]
        )
        is_numpys = name == "integers" or (name == "randint" and dtype is not int)
        size, like = size or None, np.dtype(dtype).type(0) if is_numpys else number
    like = like if size is None else _blank(machine, size, dtype)
    is_moving = any(isinstance(x, Staged) and is_inexact(x.dtype) for x in values)
    if name not in ("normal", "uniform") or not is_moving:
        return _drawn(machine, owner, name, like, *args, **kwargs)
    # As NumPy computes them, so that a gradient reaches the parameters.
    first, second = (
        default if x is None else machine.call(np.asarray, (x, float))
        for x, default in zip(values, (0.0, 1.0), strict=True)
    )
    if name == "normal":
        require(~machine.call(np.any, (second < 0,)), ValueError, "scale < 0", implicit=False)
    unit = _drawn(machine, owner, "standard_normal" if name == "normal" else "random", like, size)
    result = first + (second if name == "normal" else second - first) * unit
    return machine.call(float, (result,)) if size is None else result


def _vectors(machine: Machine, owner: Any, name: str, args: Any, kwargs: Any) -> Any:
    parameters, position, dtype = _VECTORS[name]
    given = dict(zip([*parameters, "size"], args, strict=False)) | kwargs
    length = operators.length(machine, given[parameters[position]])
    like = _blank(machine, given.get("size"), dtype, length)
    return _drawn(machine, owner, name, like, *args, **kwargs)


def _by_dimensions(machine: Machine, owner: Any, name: str, args: Any, kwargs: Any) -> Any:
    like = _blank(machine, tuple(args), float) if args else 0.0
    return _drawn(machine, owner, name, like, *args, **kwargs)


def _is_count(value: Any) -> bool:
    return isinstance(value, NUMBERS) or (isinstance(value, Staged) and value.kind <= Kind.SCALAR)


form(_is_count)(lambda _, value: _is_count(value))

# These draw positions and take the items themselves, so that a gradient reaches those.


@parsed
def _permutation(owner: Any, x: Any, axis: int = 0) -> Any:
    count = x if _is_count(x) else np.shape(x)[axis]
    order = _drawn(owner, "permutation", np.zeros(count, int), count)
    return order if _is_count(x) else np.take(x, order, axis)


@parsed
def _shuffle(owner: Any, x: Any, axis: int = 0) -> None:
    if isinstance(x, list):
        x[:] = [x[k] for k in _permutation(owner, len(x))]
    else:
        x[...] = _permutation(owner, x, axis)


@parsed
def _choice(owner: Any, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Any:
    like = 0 if size is None else np.zeros(size, int)
    chosen = _drawn(owner, "choice", like, a if _is_count(a) else len(a), size, replace, p)
    return chosen if _is_count(a) else np.asarray(a)[chosen]


def _positions(method: str, owner: Any, count: int, *args: Any, **kwargs: Any) -> Any:
    order = list(range(count))
    found = getattr(owner, method)(order, *args, **kwargs)
    return np.array(order if found is None else found, int)


@form()
def _picked(machine: Any, owner: Any, name: Any, size: Any, /, *args: Any, **kw: Any) -> Any:
    like = _blank(machine, size, int)
    return call_out(machine, name, _positions, (name, owner, *args), kw, like)


@parsed
def _standard_choice(owner: Any, seq: Any) -> Any:
    return seq[operator.index(_picked(owner, "choice", (), len(seq)))]


@parsed
def _standard_choices(owner: Any, population: Any, weights: Any = None, *, k: int = 1) -> Any:
    return [population[i] for i in _picked(owner, "choices", k, len(population), weights, k=k)]


@parsed
def _standard_sample(owner: Any, population: Any, k: int) -> Any:
    return [population[i] for i in _picked(owner, "sample", k, len(population), k)]


@parsed
def _standard_shuffle(owner: Any, x: Any) -> None:
    x[:] = [x[i] for i in _picked(owner, "shuffle", len(x), len(x))]


@parsed
def _standard_uniform(owner: Any, a: Any, b: Any) -> Any:
    return a + (b - a) * _drawn(owner, "random", 0.0)


@parsed
def _gauss(owner: Any, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    return mu + _drawn(owner, "gauss", 0.0, 0.0, 1.0) * sigma


@parsed
def _normalvariate(owner: Any, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    return mu + _drawn(owner, "normalvariate", 0.0, 0.0, 1.0) * sigma


_OF_NUMPY = {"choice": _choice, "permutation": _permutation, "shuffle": _shuffle}
_OF_STANDARD = {
    "choice": _standard_choice,
    "choices": _standard_choices,
    "gauss": _gauss,
    "normalvariate": _normalvariate,
    "sample": _standard_sample,
    "shuffle": _standard_shuffle,
    "uniform": _standard_uniform,
}
_BY_TABLE = {
    **dict.fromkeys(_DISTRIBUTIONS, _distribution),
    **dict.fromkeys(_VECTORS, _vectors),
    **dict.fromkeys(("rand", "randn"), _by_dimensions),
}


def handler_of(cls: type, owner: Any, name: str) -> Callable[..., Any] | None:
    is_numpys = issubclass(cls, np.random.Generator | np.random.RandomState)
    if not (is_numpys or issubclass(cls, random.Random)) or isinstance(owner, type):
        return None
    if function := (_OF_NUMPY if is_numpys else _OF_STANDARD).get(name):
        return lambda machine, args, kwargs: machine.invoke(function, (owner, *args), kwargs)
    if is_numpys and name in _BY_TABLE:
        return lambda machine, *call: _BY_TABLE[name](machine, owner, name, *call)
    if name == "seed" or (name in _STANDARD and not is_numpys):
        draw = functools.partial(call_out, like=_STANDARD[name])
        return lambda machine, *call: draw(machine, name, method_of(owner, name), *call)
    return None
