"""SciPy's special functions that have a kernel and derivative rules of their own."""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ad_compiler.ir.types import FLOAT64, INT64, is_floating
from ad_compiler.library.arithmetic import trunc, where
from ad_compiler.library.broadcasting import align, broadcast_to
from ad_compiler.library.conversion import asarray, cast, stop_gradient
from ad_compiler.library.numpy.basics import as_ndarray, inexact, unboxed, weak
from ad_compiler.library.numpy.elementwise import as_ufunc
from ad_compiler.library.numpy.registry import constant_of, provides
from ad_compiler.library.promotion import dtype_of
from ad_compiler.primitives.core import Primitive
from ad_compiler.primitives.markers import linked
from ad_compiler.primitives.special import cylinders, elliptic, hypergeometric, probabilities
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import apply, kind_of

Function = Callable[..., Any]

# By name: functions of float64 arrays, for the formulas of other functions.
FUNCTIONS: dict[str, Function] = {}


def doubles(*values: Any) -> list[Any]:
    return [asarray(cast(weak(x), FLOAT64)) for x in values]


def applied(primitive: Primitive) -> Function:
    return lambda *values: apply(primitive, *align(doubles(*values)))


def with_derivative_of(value: Any, formula: Any) -> Any:
    """`value`, differentiated as if `formula` had computed it."""
    return apply(linked, stop_gradient(value), broadcast_to(formula, value.shape))


def by_formula(value: Function, formula: Function) -> Function:
    return lambda *x: with_derivative_of(value(*x), formula(*doubles(*x)))


def scipys_dtype(name: str, *values: Any) -> Any:
    """Which loop a narrow dtype takes differs among SciPy's functions and releases."""
    ones = [dtype_of(x).type(1) for x in values]
    ones = [x.item() if kind_of(v) is Kind.PYTHON else x for x, v in zip(ones, values, strict=True)]
    function = getattr(importlib.import_module("scipy.special"), name)
    with warnings.catch_warnings(action="ignore"):
        return np.asarray(function(*ones)).dtype


def ufunc(name: str, arity: int, function: Function) -> None:
    """Register a function of doubles as one of SciPy's ufuncs, which round their results."""

    def rounded(*values: Any) -> Any:
        dtype = scipys_dtype(name, *values)
        return cast(function(*(cast(x, dtype) if _is_number(x) else x for x in values)), dtype)

    FUNCTIONS[name] = function
    provides(f"scipy.special.{name}")(as_ufunc(rounded, arity))


def _is_number(x: Any) -> bool:
    """A Python float takes the dtype of the loop."""
    return kind_of(x) is Kind.PYTHON and is_floating(dtype_of(x))


_PLAIN = {
    cylinders: """bei beip ber berp i0 i1 iv j0 j1 jv k0 k0e k1 k1e kei keip ker kerp kv kve
        modstruve struve y0 y1 yv""",
    probabilities: """betainc betaincc betainccinv betaincinv chndtr chndtrix dawsn erfcx erfi
        gammainc gammaincc gammainccinv gammaincinv ndtri_exp owens_t stdtr stdtrit""",
    elliptic: "ellipe ellipeinc ellipk ellipkinc ellipkm1 elliprc elliprd elliprf elliprg elliprj",
    hypergeometric: "exp1 expi exprel hyp0f1 hyp1f1 hyp2f1 hyperu spence wrightomega",
}
for _module, _names in _PLAIN.items():
    for _name in _names.split():
        _primitive = getattr(_module, _name)
        ufunc(_name, len(_primitive.partials), applied(_primitive))
# For a real argument, the scale of these is one.
ufunc("jve", 2, FUNCTIONS["jv"])
ufunc("yve", 2, FUNCTIONS["yv"])


def _scaled(primitive: Primitive) -> Function:
    return lambda *values: applied(primitive)(*values, abs(doubles(values[-1])[0]))


def _of_whole_order(primitive: Primitive) -> Function:
    return lambda n, x: applied(primitive)(trunc(*doubles(n)), x)


def _polynomial(name: str) -> Function:
    def evaluate(n: Any, *rest: Any) -> Any:
        is_real = is_floating(dtype_of(weak(n)))
        table = hypergeometric.OF_REAL_DEGREE if is_real else hypergeometric.OF_WHOLE_DEGREE
        return applied(table[name])(n, *rest)

    return evaluate


for _name, _arity in {"i0e": 1, "i1e": 1, "ive": 2}.items():
    ufunc(_name, _arity, _scaled(getattr(cylinders, _name)))
for _primitive in (cylinders.kn, cylinders.yn, hypergeometric.expn):
    ufunc(_primitive.noun, 2, _of_whole_order(_primitive))
for _name, _primitive in hypergeometric.OF_WHOLE_DEGREE.items():
    ufunc(_name, len(_primitive.partials), _polynomial(_name))  # type: ignore[attr-defined]


def _several(parts: list[Primitive]) -> Function:
    def function(*x: Any) -> Any:
        operands = [weak(each) for each in x]
        if len(x) != len(parts[0].partials):  # type: ignore[attr-defined]
            raise TypeError(f"`{parts[0].noun}` does not take {len(x)} operands")
        dtype = scipys_dtype(parts[0].noun, *operands)
        return tuple(unboxed(cast(applied(part)(*operands), dtype)) for part in parts)

    return function


for _parts in (
    *(cylinders.airy, cylinders.airye, elliptic.ellipj),
    *(hypergeometric.fresnel, hypergeometric.shichi, hypergeometric.sici),
):
    provides(f"scipy.special.{_parts[0].noun}")(_several(_parts))


def spherical(name: str, value: Function) -> Function:
    below, above = cylinders.SPHERICAL_SIGNS[name]

    def function(n: Any, z: Any, derivative: Any = False) -> Any:
        n, z = cast(asarray(n), INT64), asarray(z)
        dtype = scipys_dtype(name, n, z)
        if not constant_of(derivative):
            return unboxed(cast(value(n, z), dtype))
        lower = where(n == 0, 0, below * n * value(n - 1, z))
        return unboxed(cast((lower + above * (n + 1) * value(n + 1, z)) / (2 * n + 1), dtype))

    return function


for _name in cylinders.SPHERICAL_SIGNS:
    provides(f"scipy.special.{_name}")(spherical(_name, applied(getattr(cylinders, _name))))


@provides("i0")
def i0(x: Any) -> Any:
    x = inexact(x)
    return as_ndarray(cast(FUNCTIONS["i0"](x), x.dtype))
