"""What earlier specialisations, and earlier attempts at this one, have found out."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from ad_compiler.frontend.state.values import identical
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.sizes import Extent


@dataclass
class History:
    """What earlier specialisations of one function saw. It decides what stays a constant."""

    first_seen: dict[Any, Any] = field(default_factory=dict)
    varying: dict[Any, str] = field(default_factory=dict)
    guesses: dict[Any, bool] = field(default_factory=dict)  # by site: see outputs/guesses.py

    def varies(self, key: Any, value: Any, name: str) -> bool:
        if not identical(self.first_seen.setdefault(key, value), value):
            self.varying[key] = name
        return key in self.varying


@dataclass
class Assumptions:
    """Each attempt starts with the cheapest representations, and these are the exceptions.

    A site is the line that made a container or an iterator, with the calls that led there.
    """

    # An entry symbol's key -> a function from the symbols by key to its value.
    bindings: dict[Any, Callable[[dict[Any, Extent]], Extent]] = field(default_factory=dict)
    unshared: set[int] = field(default_factory=set)  # sizes that are equal only by chance
    constant_floats: bool = False
    separate_floats: bool = False  # a long list of them is not passed as one array
    careful: bool = False  # a failure runs the cleanups and reports the state: see unwinding.py
    is_rerun: bool = False  # the program serves only calls that have failed once
    unroll_short_loops: bool = False
    guesses_dtypes: bool = False
    # The kinds of dtype for which a small captured array is guarded by its content.
    constant_tables: str = ""
    written_tables: set[Any] = field(default_factory=set)  # the sources of those that cannot be
    views_apart: bool = False  # a view of a whole array is another object, for `is` to find
    told_apart: set[Any] = field(default_factory=set)  # the equality classes that `is` has met
    # What carries a stamp, for the launcher to find: see provenance.py.
    stamps_objects: bool = False
    stamped_arrays: dict[Any, bool] = field(default_factory=dict)  # dtype -> whether views do too
    checks_writes: bool = False  # some write may be to an array that is read-only
    fixed_lists: set[Any] = field(default_factory=set)  # sites whose items stay separate objects
    distinct: set[Any] = field(default_factory=set)  # sites whose containers are never merged
    resumed_iterators: set[Any] = field(default_factory=set)  # sites that keep a position
    lookups: set[Any] = field(default_factory=set)  # sites whose keys may depend on the data
    deferred: set[Any] = field(default_factory=set)  # lines that are refused only if reached
    # Expressions whose lists live in arrays from the start, with the template of their items.
    indexed_lists: dict[Any, Any] = field(default_factory=dict)

    @property
    def has_stamps(self) -> bool:
        return self.stamps_objects or bool(self.stamped_arrays)

    def about_inputs(self, **others: Any) -> Assumptions:
        """For another way of compiling, in which what was found about the rest may not hold."""
        kept = self.bindings, self.unshared, self.constant_floats, self.separate_floats
        return Assumptions(
            *kept,
            self.careful,
            self.is_rerun,
            deferred=self.deferred,
            guesses_dtypes=self.guesses_dtypes,
            constant_tables=self.constant_tables,
            written_tables=self.written_tables,
            **others,
        )


class WrongGuess(CompileError):
    """Raised at run time by a program that was compiled for another dtype."""


class Reconsider(BaseException):
    """Start over: the assumptions have changed."""


def reconsider_with(assumed: set[Any], sites: Iterable[Any]) -> None:
    """Add `sites` to one of the assumptions and start over, unless it already has them."""
    if new := set(sites) - assumed:
        assumed |= new
        raise Reconsider
