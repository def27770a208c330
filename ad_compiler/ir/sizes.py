"""Symbolic integers: array extents, indices and loop bounds.

A `Size` is a polynomial in normal form, so `==` on two extents is a proof that they are equal.
Arithmetic that leaves no symbol gives a plain `int`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

_serials = itertools.count()


class Symbol:
    """An integer that is known only at run time. Symbols are ordered by age."""

    __slots__ = ("serial",)

    def __init__(self) -> None:
        self.serial = next(_serials)


class Apply(NamedTuple):
    """A function of extents that a polynomial cannot express: a key of `FUNCTIONS`."""

    function: str
    arguments: tuple[Extent, ...]


Atom: TypeAlias = Symbol | Apply
Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = tuple[tuple[Monomial, int], ...]  # by the age of their atoms, the constant last


class Size:
    """A sum of products of atoms, with at least one atom."""

    __slots__ = ("_hash", "symbols", "terms")

    def __init__(self, terms: Terms, symbols: list[Any] | None = None) -> None:
        self.terms = terms
        self._hash = hash(terms)
        self.symbols: list[Any] = symbols or []  # with repeats
        for monomial, _ in () if symbols else terms:
            for atom in monomial:
                if type(atom) is not Apply:
                    self.symbols.append(atom)
                    continue
                for argument in atom.arguments:
                    if type(argument) is Size:  # nested bounds would repeat theirs many times
                        self.symbols += [x for x in argument.symbols if x not in self.symbols]

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> Any:
        return Size, (self.terms,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self.terms == other.terms

    def __add__(self, other: Extent) -> Extent:
        if isinstance(other, Size):
            return _collect((*self.terms, *other.terms))
        if other == 0:
            return self
        atoms, constant = self.terms[-1]
        terms, total = (self.terms, other) if atoms else (self.terms[:-1], constant + other)
        return Size(terms + terms_of(total), self.symbols)

    def __mul__(self, other: Extent) -> Extent:
        if isinstance(other, int) and other in (0, 1):
            return self if other else 0
        if isinstance(other, int):
            return Size(tuple([(atoms, c * other) for atoms, c in self.terms]), self.symbols)
        return _collect(
            (tuple(sorted(left + right, key=_age)), a * b)
            for left, a in self.terms
            for right, b in terms_of(other)
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Extent:
        return self * -1

    def __sub__(self, other: Extent) -> Extent:
        return self + -other

    def __rsub__(self, other: Extent) -> Extent:
        return -self + other

    def __repr__(self) -> str:
        return " + ".join("*".join(map(str, (c, *atoms))) for atoms, c in self.terms)

    @property
    def atom(self) -> Atom | None:
        """The one atom that this size is, if it is nothing more."""
        atoms, coefficient = self.terms[0]
        return atoms[0] if len(self.terms) == coefficient == len(atoms) == 1 else None


Extent: TypeAlias = int | Size
Shape: TypeAlias = tuple[Extent, ...]


def of(atom: Atom) -> Size:
    return Size((((atom,), 1),))


def terms_of(extent: Extent) -> Terms:
    if isinstance(extent, Size):
        return extent.terms
    return (((), extent),) if extent else ()


def _age(atom: Atom) -> tuple[Any, ...]:
    if isinstance(atom, Symbol):
        return (0, atom.serial)
    keys = [[([_age(a) for a in m], c) for m, c in terms_of(e)] for e in atom.arguments]
    return (1, atom.function, keys)


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Extent:
    totals: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        totals[monomial] = totals.get(monomial, 0) + coefficient
    constant = totals.pop((), 0)
    kept = [term for term in totals.items() if term[1]]
    if len(kept) > 1:
        kept.sort(key=lambda term: list(map(_age, term[0])))
    return Size((*kept, *terms_of(constant))) if kept else constant


def product(extents: Iterable[Extent]) -> Extent:
    total: Extent = 1
    for extent in extents:
        total = total * extent
    return total


def minimum(a: Extent, b: Extent) -> Extent:
    gap = a - b
    return (a if gap <= 0 else b) if isinstance(gap, int) else of(Apply("min", (a, b)))


def maximum(a: Extent, b: Extent) -> Extent:
    gap = a - b
    return (a if gap >= 0 else b) if isinstance(gap, int) else of(Apply("max", (a, b)))


def exact_quotient(a: Extent, b: Extent) -> Extent | None:
    """`a / b` when `b` is one non-zero term that divides every term of `a`."""
    if len(terms_of(b)) != 1:
        return None
    ((factors, divisor),) = terms_of(b)
    terms = []
    for monomial, coefficient in terms_of(a):
        remaining = list(monomial)
        for factor in factors:
            if factor not in remaining:
                return None
            remaining.remove(factor)
        if coefficient % divisor:
            return None
        terms.append((tuple(remaining), coefficient // divisor))
    return _collect(terms)


def floor_divide(a: Extent, b: Extent) -> Extent:
    """Division by zero gives zero: whoever can reach it has emitted a check."""
    if isinstance(b, int):
        if isinstance(a, int) or b == 0:
            return a // b if isinstance(a, int) and b else 0
        constant = dict(a.terms).get((), 0)
        if (quotient := exact_quotient(a - constant, b)) is not None:
            return quotient + constant // b
    return of(Apply("floor_divide", (a, b)))


def modulo(a: Extent, b: Extent) -> Extent:
    if isinstance(b, int) and (isinstance(a, int) or b in (0, 1)):
        return a % b if isinstance(a, int) and b else 0
    return of(Apply("modulo", (a, b)))


def wrap(index: Extent, extent: Extent) -> Extent:
    """Python's reading of a negative index."""
    if isinstance(index, int):
        return index + extent if index < 0 else index
    return of(Apply("wrap", (index, extent)))


def stretch(a: Extent, b: Extent) -> Extent:
    """The extent that `a` and `b` broadcast to, if they do."""
    if a == b or (isinstance(b, int) and b != 1):
        return b
    if b == 1 or isinstance(a, int):
        return b if a == 1 else a
    # Without this, each residual connection would double the expression.
    first, second = _stretched(a), _stretched(b)
    if first >= second or second >= first:
        return a if first >= second else b
    return of(Apply("stretch", (a, b)))


def _stretched(extent: Extent) -> set[Extent]:
    """The extents that were broadcast together to give this one."""
    atom = extent.atom if isinstance(extent, Size) else None
    if isinstance(atom, Apply) and atom.function == "stretch":
        return _stretched(atom.arguments[0]) | _stretched(atom.arguments[1])
    return {extent}


def trip_count(start: Extent, stop: Extent, step: int) -> Extent:
    """The length of a range, or a negative number where that is zero."""
    return floor_divide(stop - start + step - (1 if step > 0 else -1), step)


FUNCTIONS: dict[str, Callable[[Extent, Extent], Extent]] = {
    "min": minimum,
    "max": maximum,
    "floor_divide": floor_divide,
    "modulo": modulo,
    "wrap": wrap,
    "stretch": stretch,
}


def symbols(extent: Extent | None) -> Iterator[Any]:
    """Every symbol in `extent`, with repeats."""
    return iter(extent.symbols if isinstance(extent, Size) else ())


def may_divide_by_zero(extent: Extent) -> bool:
    """If so, only code after the check of its divisor may compute it."""
    return any(
        (atom.function in ("floor_divide", "modulo") and isinstance(atom.arguments[1], Size))
        or any(map(may_divide_by_zero, atom.arguments))
        for atoms, _ in terms_of(extent)
        for atom in atoms
        if isinstance(atom, Apply)
    )


def substitute(
    extent: Extent, lookup: Callable[[Any], Extent | None], known: dict[Apply, Extent] | None = None
) -> Extent:
    """Replace each symbol for which `lookup` gives an extent. `known` has the parts done so far."""
    if not isinstance(extent, Size):
        return extent

    def replaced(atom: Atom) -> Extent:
        if isinstance(atom, Apply):
            if atom not in done:
                arguments = (substitute(a, lookup, done) for a in atom.arguments)
                done[atom] = FUNCTIONS[atom.function](*arguments)
            return done[atom]
        found = lookup(atom)
        return of(atom) if found is None else found

    done = {} if known is None else known
    if isinstance(atom := extent.atom, Symbol):
        return extent if (found := lookup(atom)) is None else found
    if atom is not None:
        return replaced(atom)
    return _collect(
        term
        for monomial, coefficient in extent.terms
        for term in terms_of(product(map(replaced, monomial)) * coefficient)
    )


def coefficient(extent: Extent, atom: Atom) -> Extent | None:
    """The `c` in `extent == c * atom + rest`, or None if `extent` is not linear in `atom`."""
    if not isinstance(extent, Size) or (isinstance(atom, Symbol) and atom not in extent.symbols):
        return 0
    terms = []
    for monomial, factor in extent.terms:
        others = tuple(a for a in monomial if a != atom)
        hidden = (a for a in others if isinstance(a, Apply) and atom in symbols(of(a)))
        if len(monomial) - len(others) > 1 or any(hidden):
            return None
        if len(others) < len(monomial):
            terms.append((others, factor))
    return _collect(terms)


def static_size(shape: Shape) -> int | None:
    """The number of elements, if no extent is symbolic."""
    known = [extent for extent in shape if isinstance(extent, int)]
    return math.prod(known) if len(known) == len(shape) else None


def now() -> int:
    """A time that is later than the age of every symbol so far."""
    return next(_serials)


# Python's spelling of each of `FUNCTIONS`.
PYTHON_SPELLING = {
    "min": "min({0}, {1})",
    "max": "max({0}, {1})",
    "floor_divide": "(({0}) // ({1}))",
    "modulo": "(({0}) % ({1}))",
    "wrap": "(({0}) + ({1}) if ({0}) < 0 else ({0}))",
    "stretch": "(({1}) if ({0}) == 1 else ({0}))",
}


def spell(
    extent: Extent,
    name: Callable[[Any], str],
    functions: dict[str, str] = PYTHON_SPELLING,
    known: Callable[[Apply], str] = lambda _: "",
) -> str:
    """`extent` as an expression. `name` gives the text of each symbol, and `known` may give that
    of a function's value."""

    def factor(atom: Atom) -> str:
        if isinstance(atom, Symbol):
            return name(atom)
        arguments = (spell(a, name, functions, known) for a in atom.arguments)
        return known(atom) or functions[atom.function].format(*arguments)

    text = ""
    for atoms, count in sorted(terms_of(extent), key=lambda term: term[1] < 0):
        factors = [str(abs(count))] * (abs(count) != 1 or not atoms) + list(map(factor, atoms))
        text += (" - " if count < 0 else " + ") + " * ".join(factors)
    return text.removeprefix(" + ").strip() or "0"
