"""Primitives that give back their first operand, and exist only for their derivatives.

With them a value and its derivative can come from different formulas.
`transforms/autodiff/markers.py` removes them after the last derivative has been taken, and with
them what only they needed.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ad_compiler.primitives import memory, reductions
from ad_compiler.primitives.complexes import with_complex_rules
from ad_compiler.primitives.core import Primitive, Term
from ad_compiler.primitives.elementwise import stop_gradient
from ad_compiler.primitives.routines import Tangents, plus


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Marker(Primitive):
    """The identity on its first operand."""


def marker(name: str, vjp: Callable[..., Any], jvp: Callable[..., Any]) -> Marker:
    """The first operand's derivative passes through. The rules add that of the others."""

    def reverse(position: int, d: Term, y: Term, _: Term, *others: Term, **attrs: Any) -> Any:
        return vjp(position - 1, d, y, *others, **attrs) if position else d

    def forward(tangents: Tangents, y: Term, _: Term, *others: Term, **attrs: Any) -> Any:
        added = jvp(tangents[1:], y, *others, **attrs) if any(tangents[1:]) else None
        return plus(tangents[0], added)

    return Marker(
        name,
        infer=lambda x, *_, **__: x.as_value(),
        evaluate=lambda x, *_, **__: x,
        vjp=reverse,
        jvp=forward,
        cost=0,
    )


# linked(x, z) has the value of `x` and the derivative of `x + z`. Their types are equal.
linked = marker("linked", lambda _, d, *__, **___: d, lambda tangents, *_, **__: tangents[0])


def with_derivative_of(value: Term, formula: Term) -> Term:
    """`value`, differentiated as if `formula` had computed it."""
    return linked(stop_gradient(value), formula)


def everywhere(condition: Term) -> Term:
    if not condition.rank:
        return condition
    return reductions.all(condition, axes=tuple(range(condition.rank)), keepdims=False)


def require(condition: Term, failure: tuple[type[Exception], str]) -> None:
    """For a rule: raise unless the condition holds for every element."""
    error, message = failure
    flag = everywhere(condition).operand
    memory.check.emit(condition.builder, flag, error=error, message=message, implicit=False)


def _tripwire_vjp(position: int, d: Term, y: Term, is_safe: Term, _: Term, *, failure: Any) -> None:
    require(is_safe, failure)


def _tripwire_jvp(tangents: Tangents, y: Term, is_safe: Term, _: Term, *, failure: Any) -> None:
    require(is_safe, failure)


# tripwire(x, is_safe, source) is `x`. Its derivative by `source` raises `failure` unless `is_safe`.
tripwire = marker("tripwire", _tripwire_vjp, _tripwire_jvp)

# The identity on complex numbers that NumPy would give as real ones if they all were.
perhaps_real = marker("perhaps_real", lambda *_: None, lambda *_: None)

with_complex_rules(linked, tripwire, perhaps_real)
