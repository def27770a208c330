"""Which implementation stands in for which function of NumPy, SciPy or `math`."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import category
from ad_compiler.library.barriers import marked
from ad_compiler.library.conversion import asarray, cast, with_extents
from ad_compiler.library.indexing import assign
from ad_compiler.library.shapes import as_new_view
from ad_compiler.tracer.array import FUNCTIONS, PARSED, Array, F, Kind, implements, member, parsed
from ad_compiler.tracer.staging import current

# By full name, such as "numpy.linalg.norm", "math.sin" or "ndarray.sum".
IMPLEMENTATIONS: dict[str, Callable[..., Any]] = {}
SOLVERS: set[Callable[..., Any]] = set()  # those of them that take callbacks

# Names are bound to objects only once the user has imported their module: SciPy is slow to import.
_SCIPY_MODULES = (
    *("fft", "integrate", "interpolate", "linalg", "ndimage", "optimize", "signal"),
    *("sparse.linalg", "sparse", "spatial", "special", "stats"),
    *("_lib._array_api", "_lib._util", "_lib.array_api_extra"),
)
_unbound: dict[str, list[str]] = {
    module: []
    for module in ("numpy", "math", "cmath", *(f"scipy.{name}" for name in _SCIPY_MODULES))
}

BY_KEYWORD = sys.maxsize  # as the position of an `out` that has none

# Keyword arguments that cannot change a result while they have one of these values. What an
# input holds after it may have been overwritten is left open.
_NEUTRAL = {
    "casting": ("same_kind", "unsafe"),
    "device": (None, "cpu"),
    "like": (None,),
    "order": (None,),
    "out": (None,),
    "overwrite_a": (False, True),
    "overwrite_b": (False, True),
    "overwrite_input": (False, True),
    "subok": (False, True),
}
# These never return their argument itself, although their implementations may.
_NEW_VIEWS = {
    *("T", "broadcast_to", "einsum", "moveaxis", "reshape", "rollaxis", "swapaxes", "transpose")
}
# Beside the ufuncs, these take an `out` that is larger than their result.
_BROADCAST = {
    *("clip", "einsum", "fix", "isneginf", "isposinf", "matmul", "matvec", "outer"),
    *("vecdot", "vecmat", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile"),
}
# These add up in the dtype of `out` if that is wider, and store into one of any dtype.
_ACCUMULATING = {
    *("sum", "prod", "mean", "cumsum", "cumprod", "trace", "reduce", "accumulate"),
    *("nansum", "nanprod", "nancumsum", "nancumprod", "cumulative_sum", "cumulative_prod"),
}
# These need an `out` of the very dtype of their result.
_UNCAST = {"dot", "multi_dot"}


# The files in which every rule takes complex numbers, or fails as the original does. The others
# name such rules to `take_complex`.
_WITH_COMPLEX = """calculus complex_numbers convolution creation diagonals elementwise fourier
    inquiries joining linalg looping matrix_exponential polynomials products reductions reshaping
    scipy_linalg selection sorting statistics
    ad_compiler.frontend.sparse.construction ad_compiler.frontend.sparse.linalg"""


def take_complex(names: str) -> None:
    """After `provides`, for rules that are right for complex arguments too."""
    for name in names.split():
        IMPLEMENTATIONS[_full_name(name)].__dict__["takes_complex"] = True


def takes_complex(rule: Callable[..., Any]) -> bool:
    return getattr(rule, "takes_complex", False)


def _module_of(name: str) -> str | None:
    return next((module for module in _unbound if name.startswith(f"{module}.")), None)


def _full_name(name: str) -> str:
    return name if _module_of(name) else f"ndarray{name}" if name[0] == "." else f"numpy.{name}"


def lookup(original: Any) -> Callable[..., Any] | None:
    """What compiled code calls in place of `original`, if anything."""
    for module, names in _unbound.items():
        if names and module in sys.modules:
            for name in names:
                found: Any = sys.modules[module]
                for attribute in name.removeprefix(f"{module}.").split("."):
                    found = getattr(found, attribute, None)  # older releases lack a few
                if found is not None:
                    implements(found)(IMPLEMENTATIONS[name])
            names.clear()
    if isinstance(original, np.vectorize):
        return _call_vectorized(original)
    if _sorts_arguments(original):
        return original
    try:
        return FUNCTIONS.get(original)
    except TypeError:  # unhashable
        return None


def _sorts_arguments(original: Any) -> bool:
    """SciPy generates these methods for each distribution. They only name what they are given."""
    if not inspect.ismethod(original) or "scipy.stats" not in sys.modules:
        return False
    stats, name = sys.modules["scipy.stats"], getattr(original, "__name__", "")
    is_distribution = isinstance(original.__self__, stats.rv_continuous | stats.rv_discrete)
    return is_distribution and name in ("_parse_args", "_parse_args_stats")


def _call_vectorized(original: np.vectorize) -> Callable[..., Any]:
    """A function that `np.vectorize` made outside compiled code."""

    def call(*args: Any, **kwargs: Any) -> Any:
        stage: Any = current()
        given = original.pyfunc, original.otypes, None, tuple(original.excluded)
        vectorized = stage.call(np.vectorize, given, {"signature": original.signature})
        return stage.call(vectorized, args, kwargs)

    call.__dict__["takes_complex"] = True
    return call


def provides(names: str, out: int | None = None, attribute: bool = False) -> Callable[[F], F]:
    """Register a function under each of `names`, and return it unchanged.

    A name is relative to `numpy` unless it starts with another module's; `.name` is a member of
    ndarrays. The function takes the original's parameters in their order, but for `out`: give the
    position of that one, and the result is stored there.
    """

    home = sys._getframe(1).f_globals["__name__"].removeprefix(f"{__package__}.")

    def register(function: F) -> F:
        for name in names.split():
            module, name = _module_of(name), _full_name(name)
            entry = function if function in PARSED else _entry_point(name, function, out)
            IMPLEMENTATIONS[name] = entry
            if home in _WITH_COMPLEX.split():
                entry.__dict__["takes_complex"] = True
            if name.startswith("ndarray."):
                member(name.removeprefix("ndarray."), ndarray=True, attribute=attribute)(entry)
            else:
                _unbound[module or "numpy"].append(name)
        return function

    return register


def solver(names: str) -> Callable[[F], F]:
    """As `provides`, for a parsed function that hands arguments on to a callback, as they are."""

    def register(function: F) -> F:
        SOLVERS.add(function)
        return provides(names)(parsed(function))

    return register


class UnknownOption(CompileError):
    """A rule has no code for one of the arguments of a call."""


def refuse(what: str, remedy: str = "docs/supported.md lists what can be.") -> NoReturn:
    raise UnknownOption(f"{what} cannot be compiled", remedy)


def constant_of(value: Any) -> Any:
    """An argument that decides which code is compiled, as a plain Python value."""
    if not isinstance(value, Array):
        return value
    return {"f": float, "c": float, "b": bool}.get(category(value.dtype), int)(value)


def option(name: str, value: Any, *supported: Any) -> Any:
    """`value`, which must be one of the supported choices for the argument `name`."""
    if (value := constant_of(value)) not in supported:
        refuse(f"the argument `{name}={value!r}`", f"Use one of {', '.join(map(repr, supported))}.")
    return value


def _without_tensors(value: Any, name: str) -> Any:
    """NumPy sees only the data of a Tensor."""
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(
            _without_tensors(x, name) for x in value
        )
    is_tensor = isinstance(value, Array) and value.kind is Kind.TENSOR
    return asarray(marked(value, f"`{name}`"), Kind.NDARRAY) if is_tensor else value


def _entry_point(name: str, function: Callable[..., Any], out: int | None) -> Callable[..., Any]:
    """`function`, behind a check that no argument goes unheeded."""

    @functools.wraps(function)
    def entry(*given: Any, **named: Any) -> Any:
        args = _without_tensors(list(given), name)
        kwargs = {key: _without_tensors(value, name) for key, value in named.items()}
        target = None
        if out is not None:
            target = args.pop(out) if len(args) > out else kwargs.pop("out", None)
        code = inspect.unwrap(function).__code__
        if len(args) > code.co_argcount and not code.co_flags & inspect.CO_VARARGS:
            refuse(f"`{name}` with {len(given)} positional arguments", "Pass options by keyword.")
        for key in kwargs.keys() - code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
            value = kwargs.pop(key)
            if not isinstance(value, str | int | None) or value not in _NEUTRAL.get(key, ()):
                refuse(f"the argument `{key}` of `{name}`")
        if isinstance(target, Array) and name.rpartition(".")[2] in _ACCUMULATING:
            return _accumulated(
                name, target, inspect.signature(function).bind(*args, **kwargs), function
            )
        result = function(*args, **kwargs)
        if target is not None:
            return _store_result(name, target, result)
        if name.rpartition(".")[2] in _NEW_VIEWS:
            for value in (*args, *kwargs.values()):
                result = as_new_view(result, value)
        return result

    entry.__dict__["out"] = out  # for docs/supported.md
    return entry


def _accumulated(name: str, out: Array, call: Any, function: Callable[..., Any]) -> Any:
    first = next(iter(call.arguments))
    if call.arguments.get("dtype") is None:
        terms = asarray(call.arguments[first])
        call.arguments[first] = cast(terms, np.promote_types(terms.dtype, out.dtype))
    return _store_result(name, out, cast(function(*call.args, **call.kwargs), out.dtype))


def _store_result(name: str, out: Any, result: Any) -> Any:
    function = name.rpartition(".")[2]
    if isinstance(out, Array) and function not in _BROADCAST:
        message = "a result of shape {} cannot be stored in an `out` of shape {}"
        result = with_extents(asarray(result), out.extents, message)
        if function in _UNCAST and result.dtype != out.dtype:
            raise ValueError(f"`out` must have the dtype {result.dtype}, not {out.dtype}")
        if "argm" in function and not np.can_cast(out.dtype, np.intp):
            raise TypeError(f"an `out` of {out.dtype} cannot hold positions")
    return store(out, result)


def store(out: Any, result: Any) -> Any:
    """Put a result where the argument `out` says."""
    (target,) = out if isinstance(out, tuple) else (out,)
    if not isinstance(target, Array) or target.kind < Kind.NDARRAY:
        raise TypeError("`out` must be an array")
    return assign(target, asarray(result))
