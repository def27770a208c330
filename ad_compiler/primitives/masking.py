"""Primitives with which a derivative ignores what the program discards."""

from __future__ import annotations

from typing import Any

from ad_compiler.primitives.core import MaskedTerm, Term
from ad_compiler.primitives.elementwise import define, divide, over, times, unless_discarded

# Whether a derivative is there at all. Unlike a user's comparison, it keeps a rule linear.
is_present = define("is_present", "a != 0", "a != zero", predicate=True, noun="used")
# Of `arange(n)` and an index below `n`: a unit vector, whose product with a matrix picks a row.
is_chosen = define("is_chosen", "a == b", "a == b", predicate=True, noun="unit")
scaled = define(
    "scaled",
    "scaled(a, b)",
    "select(isinf(b) & isfinite(a), zero, a * b)",
    *times.partials,
    noun="product",
)


class SaturatedCotangent(MaskedTerm):
    """Its zeros win over an infinite factor. A pole's slope may cancel them, so that stays NaN."""

    __slots__ = ()

    def __truediv__(self, other: Any) -> Term:
        return type(self)(self.builder, divide(self, other).operand)


class InnerSaturatedCotangent(SaturatedCotangent):
    """Drops the infinite factor that it wins over, which an outer derivative would meet again."""

    __slots__ = ()

    def __mul__(self, other: Any) -> Term:
        return super().__mul__(unless_discarded(other, self) if isinstance(other, Term) else other)

    __rmul__ = __mul__


class SaturatedTangent(Term):
    """Of a value that an infinite factor makes infinite, and so keeps from moving."""

    __slots__ = ()

    def __mul__(self, other: Any) -> Term:
        return type(self)(self.builder, scaled(self, other).operand)

    def __truediv__(self, other: Any) -> Term:
        return type(self)(self.builder, over(self, other).operand)

    __rmul__ = __mul__

    def __neg__(self) -> Term:
        return type(self)(self.builder, super().__neg__().operand)
