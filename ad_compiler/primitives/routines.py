"""Primitives that are more than one loop nest: scans, sorting, and special functions.

Scans and sorting take float32, float64 or int64.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ad_compiler.ir import sizes
from ad_compiler.ir.sizes import Shape
from ad_compiler.ir.types import INT64, Type
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import helpers, memory
from ad_compiler.primitives.core import LETTERS, HostRoutine, Routine, Term
from ad_compiler.primitives.elementwise import define, where
from ad_compiler.primitives.reductions import flipped, is_first

Tangents = Sequence[Any]  # of Term, or None for zero
F = TypeVar("F", bound=Callable[..., Any])


def _evaluator(name: str, python: str) -> Callable[..., Any]:
    code = compile(python, f"<{name}>", "eval")

    def evaluate(*arrays: Any, **attrs: Any) -> Any:
        return eval(code, helpers.NAMESPACE, dict(zip(LETTERS, arrays, strict=False), **attrs))

    return evaluate


def routine(name: str, python: str, **fields: Any) -> Routine:
    """The support library's function has the routine's name."""
    return Routine(name, python=python, native=name, evaluate=_evaluator(name, python), **fields)


def host_routine(name: str, python: str, cost: int = 100, **fields: Any) -> HostRoutine:
    """`python` is pure, and changes no operand. An attribute may be a size, but not hold one."""
    return HostRoutine(
        name,
        python=python,
        native="on_host",
        evaluate=_evaluator(name, python),
        extents=lambda *_, **attrs: tuple(x for x in attrs.values() if isinstance(x, sizes.Size)),
        cost=cost,
        **fields,
    )


def helper(function: F) -> F:
    """Let the text of a primitive call `function`, on the terms that `helpers.py` states."""
    assert function.__name__ not in helpers.NAMESPACE, "two helpers have one name"
    helpers.NAMESPACE[function.__name__] = function
    return function


def like_last(*types: Type, **_: Any) -> Type:
    return types[-1].as_value()


def arange(like: Term, length: sizes.Extent) -> Term:
    return Term(like.builder, memory.arange.emit(like.builder, length=length))


def plus(a: Term | None, b: Term | None) -> Any:
    return a + b if a and b else a or b


def _scan_extents(*types: Type, axis: int) -> Shape:
    shape = types[0].shape
    return sizes.product(shape[:axis]), shape[axis], sizes.product(shape[axis + 1 :])


def _backward(factors: Term, d: Term, axis: int) -> Term:
    """The transpose of `recurrence(factors, .)`, applied to `d`."""
    following = delay(flipped(factors, axis), axis=axis)
    return flipped(recurrence(following, flipped(d, axis), axis=axis), axis)


def _recurrence_vjp(position: int, d: Term, y: Term, a: Term, b: Term, *, axis: int) -> Term:
    total = _backward(a, d, axis)
    return total if position else ew.times(total, delay(y, axis=axis))


def _recurrence_jvp(tangents: Tangents, y: Term, a: Term, b: Term, *, axis: int) -> Term:
    through_factors = tangents[0] and ew.times(delay(y, axis=axis), tangents[0])
    return recurrence(a, plus(through_factors, tangents[1]), axis=axis)


# Each element moves one place along `axis`, and zero comes first.
delay: Routine = routine(
    "delay",
    "delay(a, axis)",
    infer=like_last,
    extents=_scan_extents,
    vjp=lambda _, d, y, x, axis: flipped(delay(flipped(d, axis), axis=axis), axis),
    linear=True,
    noun="previous",
)
# y[i] = times(y[i - 1], a[i]) + b[i], from y[0] = b[0]. It is the derivative of every scan, and its
# own too.
recurrence: Routine = routine(
    "recurrence",
    "recurrence(a, b, axis)",
    infer=like_last,
    extents=_scan_extents,
    vjp=_recurrence_vjp,
    jvp=_recurrence_jvp,
    cost=8,
    noun="running",
)
cumsum: Routine = routine(
    "cumsum",
    "np.cumsum(a, axis)",
    infer=like_last,
    extents=_scan_extents,
    vjp=lambda _, d, y, x, axis: flipped(cumsum(flipped(d, axis), axis=axis), axis),
    linear=True,
    cost=4,
    noun="running",
)


def _scan(name: str, python: str, partials: Callable[[Term, Term], tuple[Term, Term]]) -> Routine:
    """`partials(previous, x)` are the derivatives of one step by its two operands."""

    def weights(y: Term, x: Term, axis: int) -> tuple[Term, Term]:
        by_previous, by_element = partials(delay(y, axis=axis), x)
        return by_previous, where(is_first(x, axis), 1, by_element)

    def vjp(_: int, d: Term, y: Term, x: Term, *, axis: int) -> Term:
        by_previous, by_element = weights(y, x, axis)
        return ew.times(_backward(by_previous, d, axis), by_element)

    def jvp(tangents: Tangents, y: Term, x: Term, *, axis: int) -> Term:
        by_previous, by_element = weights(y, x, axis)
        return recurrence(by_previous, ew.times(tangents[0], by_element), axis=axis)

    return routine(
        name,
        python,
        infer=like_last,
        extents=_scan_extents,
        vjp=vjp,
        jvp=jvp,
        cost=8,
        noun="running",
    )


def _winner(a: Term, b: Term) -> tuple[Term, Term]:
    """One for the larger and zero for the other. A tie shares equally."""
    share = where(a.equals(b), 0.5, (a > b).astype(a.dtype))
    return share, 1 - share


def _gap(a: Term, b: Term) -> Term:
    """`a - b`, and zero for equal infinities."""
    return where(ew.isinf(a) & a.equals(b), 0, a - b)


cumprod = _scan("cumprod", "np.cumprod(a, axis)", lambda previous, x: (x, previous))
cummax = _scan("cummax", "np.maximum.accumulate(a, axis)", _winner)
cummin = _scan("cummin", "np.minimum.accumulate(a, axis)", lambda a, b: _winner(a, b)[::-1])
cumlogsumexp = _scan(
    "cumlogsumexp",
    "np.logaddexp.accumulate(a, axis)",
    lambda a, b: (ew.sigmoid(_gap(a, b)), ew.sigmoid(_gap(b, a))),
)

# Along the last axis. NaN sorts last.
argsort = routine(
    "argsort",
    "np.argsort(a, kind='stable')",
    infer=lambda x: Type(INT64, x.shape),
    extents=lambda x: (sizes.product(x.shape[:-1]), x.shape[-1]),
    cost=100,
    noun="order",
)
# Where each element of `b` would go in the sorted vector `a`.
searchsorted = routine(
    "searchsorted",
    "np.searchsorted(a, b, side)",
    infer=lambda table, x, side: Type(INT64, x.shape),
    extents=lambda table, x, side: (table.shape[0], sizes.product(x.shape), int(side == "right")),
    cost=40,
    noun="places",
)

logaddexp = define(
    "logaddexp",
    "np.logaddexp(a, b)",
    "maximum(a, b) + log1p(exp(-absolute(select(a == b, zero, a - b))))",
    lambda d, y, a, b: d * ew.sigmoid(_gap(a, b)),
    lambda d, y, a, b: d * ew.sigmoid(_gap(b, a)),
    cost=40,
)


def _special(name: str, native: str, partial: ew.Partial) -> ew.Elementwise:
    return define(name, f"special.{name}(a).astype(a.dtype)", native, partial, cost=60)


erfc = _special(
    "erfc", "erfc(a)", lambda d, y, a: d * (-2 / math.sqrt(math.pi)) * ew.exp(-ew.square(a))
)
gammaln = _special("gammaln", "lgamma(a)", lambda d, y, a: d * polygamma(0, a))
gamma = _special("gamma", "tgamma(a)", lambda d, y, a: d * y * polygamma(0, a))
# The derivative of order `a + 1` of gammaln at `b`.
polygamma: ew.Elementwise = define(
    "polygamma",
    "special.polygamma(a, b).astype(b.dtype)[()]",
    "polygamma(a, b)",
    None,
    lambda d, y, a, b: d * polygamma(a + 1, b),
    cost=100,
)
ndtri = _special(
    "ndtri", "ndtri(a)", lambda d, y, a: d * math.sqrt(2 * math.pi) * ew.exp(0.5 * ew.square(y))
)
