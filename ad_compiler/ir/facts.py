"""What is known about symbolic integers while one signature is being specialised.

Entry symbols (extents and integers that come from the caller) have example values. A question
about them alone is answered from the example and recorded as a guard of the signature, so bounds
and shape checks leave the compiled code altogether. Loop indices have bounds instead.
"""

from __future__ import annotations

from typing import NamedTuple

from ad_compiler.ir import sizes
from ad_compiler.ir.sizes import Apply, Atom, Extent, Size, Symbol

# Entry symbols stay below this, so that polynomials of low degree cannot overflow.
ENTRY_LIMIT = 2**31


class Condition(NamedTuple):
    """`size <relation> 0`."""

    size: Size
    relation: str


class Respecialize(BaseException):
    """Start over: an entry symbol turned out to be a constant or to follow from the others."""

    def __init__(self, symbol: Symbol, value: Extent) -> None:
        self.symbol = symbol
        self.value = value


class Facts:
    def __init__(self) -> None:
        self.examples: dict[Symbol, int] = {}
        self.bounds: dict[Symbol, tuple[Extent | None, Extent | None]] = {}  # inclusive
        self.conditions: dict[Condition, None] = {}

    def example(self, extent: Extent) -> int | None:
        if not all(symbol in self.examples for symbol in sizes.symbols(extent)):
            return None  # even if the others vanish at the example, no guard could name them
        value = sizes.substitute(extent, self.examples.get)
        return value if isinstance(value, int) and not self._divides_by_zero(extent) else None

    def _divides_by_zero(self, extent: Extent) -> bool:
        atoms = (a for monomial, _ in sizes.terms_of(extent) for a in monomial)
        return any(
            (atom.function in ("floor_divide", "modulo") and not self.example(atom.arguments[1]))
            or any(map(self._divides_by_zero, atom.arguments))
            for atom in atoms
            if isinstance(atom, Apply)
        )

    def nonnegative(self, extent: Extent, speculate: bool = True) -> bool:
        """Whether `extent >= 0` is certain; with `speculate`, given the guards that this adds."""
        if isinstance(extent, int):
            return extent >= 0
        if all(c > 0 and all(map(self._never_negative, atoms)) for atoms, c in extent.terms):
            return True
        if speculate and (value := self.example(extent)) is not None:
            if value >= 0:
                self.conditions[Condition(extent, ">=")] = None
            return value >= 0
        atoms = [atom for monomial, _ in extent.terms for atom in monomial]
        atom = max(atoms, key=self._elimination_order)
        slope = sizes.coefficient(extent, atom)
        if slope is None:
            return False
        rest = extent - slope * sizes.of(atom)
        if self.nonnegative(slope, speculate):
            return self._at_limit(rest, slope, atom, True, speculate)
        return self.nonnegative(-slope, speculate) and self._at_limit(
            rest, slope, atom, False, speculate
        )

    def _elimination_order(self, atom: Atom) -> tuple[bool, int, bool]:
        """Inner loop indices go first, since their bounds mention only what is older."""
        symbols = list(sizes.symbols(sizes.of(atom)))
        local = any(symbol not in self.examples for symbol in symbols)
        return local, max(symbol.serial for symbol in symbols), isinstance(atom, Apply)

    def _never_negative(self, atom: Atom) -> bool:
        if isinstance(atom, Apply):
            return atom.function == "stretch" or (atom.function == "max" and 0 in atom.arguments)
        low = self.bounds.get(atom, (None, None))[0]
        return isinstance(low, int) and low >= 0

    def _at_limit(self, rest: Extent, slope: Extent, atom: Atom, low: bool, guess: bool) -> bool:
        """Whether `rest + slope * atom >= 0` at the atom's lowest, or highest, value."""

        def holds(limit: Extent | None) -> bool:
            return limit is not None and self.nonnegative(rest + slope * limit, guess)

        if isinstance(atom, Symbol):
            return holds(self.bounds.get(atom, (None, None))[not low])
        a, b = atom.arguments
        match atom.function:
            case "min" | "max":
                either = (atom.function == "max") == low
                return (holds(a) or holds(b)) if either else (holds(a) and holds(b))
            case "stretch":
                return holds(a) and holds(b)
            case "modulo":
                return self.nonnegative(b - 1, guess) and holds(0 if low else b - 1)
            case "floor_divide" if isinstance(b, int) and b > 0:
                multiple = a - b + 1 if low else a
                return self.nonnegative(b * rest + slope * multiple + b - 1, guess)
        return False

    def compare(self, relation: str, gap: Extent, speculate: bool = True) -> bool | None:
        """Decide `gap <relation> 0`, where `relation` is ">=" or "=="; None if it is open."""
        if relation == ">=":
            if self.nonnegative(gap, speculate):
                return True
            return False if self.nonnegative(-gap - 1, speculate) else None
        if isinstance(gap, int):
            return gap == 0
        if self.nonnegative(gap - 1, False) or self.nonnegative(-gap - 1, False):
            return False
        if speculate and (value := self.example(gap)) is not None:
            if value == 0:
                self._solve(gap)
            self.conditions[Condition(gap, "!=" if value else "==")] = None
            return value == 0
        return None

    def _solve(self, gap: Size) -> None:
        for symbol in sorted(set(sizes.symbols(gap)), key=lambda s: -s.serial):
            slope = sizes.coefficient(gap, symbol)
            if isinstance(slope, int) and slope:
                value = sizes.exact_quotient(slope * sizes.of(symbol) - gap, slope)
                if value is not None:
                    raise Respecialize(symbol, value)

    def pin(self, extent: Extent) -> int | None:
        """The value of `extent` as a constant of the signature, if it can be one."""
        if isinstance(extent, int) or self.example(extent) is None:
            return extent if isinstance(extent, int) else None
        symbol = next(sizes.symbols(extent))
        raise Respecialize(symbol, self.examples[symbol])

    def minimum(self, a: Extent, b: Extent) -> Extent:
        if self.nonnegative(b - a):
            return a
        return b if self.nonnegative(a - b) else sizes.minimum(a, b)

    def maximum(self, a: Extent, b: Extent) -> Extent:
        if self.nonnegative(a - b):
            return a
        return b if self.nonnegative(b - a) else sizes.maximum(a, b)

    def magnitude(self, extent: Extent | None) -> float:
        """An upper bound on `abs(extent)` and on each step of computing it."""
        if not isinstance(extent, Size):
            return float("inf") if extent is None else abs(extent)
        total = 0.0
        for atoms, coefficient in extent.terms:
            term = float(abs(coefficient))
            for atom in atoms:
                term *= max(1.0, self._atom_magnitude(atom))
            total += term
        return total

    def _atom_magnitude(self, atom: Atom) -> float:
        if isinstance(atom, Apply):
            is_least = atom.function == "min" and all(
                self.nonnegative(x, False) for x in atom.arguments
            )
            return (min if is_least else sum)(map(self.magnitude, atom.arguments))
        if atom in self.examples:
            return max(ENTRY_LIMIT, abs(self.examples[atom]))
        return max(map(self.magnitude, self.bounds.get(atom, (None, None))))
