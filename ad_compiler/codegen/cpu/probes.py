"""Puts probes into the kernel IR, for `profile`: a clock between items, and counts of saved bytes.

A probe inside a loop that does little would change what it measures. Such a loop is one site, and
its time is divided among its lines by their estimated work.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from ad_compiler.codegen.cpu.loops import is_large
from ad_compiler.codegen.cpu.work import is_slight, work
from ad_compiler.codegen.cpu.writer import Writer, writes
from ad_compiler.codegen.kernels import steps as ir
from ad_compiler.codegen.kernels.nests import (
    Buffer,
    Compute,
    Item,
    Step,
    nests_in,
    parts,
    step_class,
    steps,
    stores,
)
from ad_compiler.ir.origin import Origin
from ad_compiler.ir.sizes import Extent

# The first site is the time outside the program. The second is empty, to show what a probe costs.
OUTSIDE, EMPTY = range(2)
CALIBRATIONS = 32
TYPICAL_EXTENT = 64


class Site(NamedTuple):
    shares: dict[Origin | None, float]  # of its time and its bytes


@step_class
class Enter(Step):
    site: int


@step_class
class CountBytes(Step):
    site: int
    nbytes: Extent


@writes(Enter)
def _enter(writer: Writer, step: Enter) -> None:
    writer.lines.add(f"enter_site(ctx, {step.site})")


@writes(CountBytes)
def _count(writer: Writer, step: CountBytes) -> None:
    writer.lines.add(f"count_bytes(ctx, {step.site}, {writer.lines.extent(step.nbytes)})")


def _is_heavy(item: Item) -> bool:
    if isinstance(item, ir.If):
        return any(_is_heavy(inner) for block in item.blocks for inner in block)
    if isinstance(item, ir.Loop):
        return not (is_slight(item) and isinstance(item.trips, int) and item.trips < TYPICAL_EXTENT)
    return is_large(item) or isinstance(item, ir.Product | ir.RoutineCall | ir.Recur)


def _guess(extent: Any) -> int:
    return extent if isinstance(extent, int) else TYPICAL_EXTENT


def _origin(item: Item | None = None) -> Origin | None:
    return getattr(item, "origin", None)


class _Prober:
    def __init__(self, kernels: ir.Kernels) -> None:
        self.sites = [Site({}), Site({})]
        every: list[Any] = [
            *nests_in(kernels.items),
            *(x for x in steps(kernels.items) if not x.blocks),
        ]
        self.makers = {x.target: x.origin for x in every if isinstance(x, ir.NewSequence)}
        late = (item for item in every if (origin := _origin(item)) and origin.is_adjoint)
        arrays = (x for x in parts(list(late)) if isinstance(x, Buffer) and x.is_temporary)
        # What the forward code makes and the adjoint reads, until it has been counted.
        self.kept = {x for x in arrays if x.origin and not x.origin.is_adjoint}
        self.kept -= kernels.outputs.keys()

    def _line_of(self, sequence: Any) -> Origin | None:
        return self.makers.get(sequence)

    def _site(self, shares: dict[Origin | None, Any]) -> int:
        self.sites.append(Site(shares))
        return len(self.sites) - 1

    def _timed(self, items: Sequence[Item]) -> Enter:
        shares: Counter[Origin | None] = Counter()
        for step in (step for step in steps(items) if not step.blocks):
            shares[step.origin] += max(_guess(work(step, _guess)), 1)
        for store, loops in (each for item in nests_in(items) for each in stores(item)):
            count, origin = math.prod(max(_guess(x.extent), 1) for x in loops), _origin(*loops[-1:])
            shares[origin] += count
            for part in (part for part in parts(store) if isinstance(part, Compute)):
                shares[part.node.origin if part.node else origin] += count * part.op.cost
        if len(shares) > 1:
            del shares[None]
        return Enter(self._site({x: share / shares.total() for x, share in shares.items()}))

    def _saved(self, item: Item) -> list[CountBytes]:
        own = [item.arguments, item.results] if isinstance(item, Step) else item
        arrays = [x for x in dict.fromkeys(parts(own)) if isinstance(x, Buffer) and x in self.kept]
        self.kept.difference_update(arrays)
        amounts: list[Any] = [(x.origin, x.size * x.dtype.itemsize) for x in arrays]
        if isinstance(item, ir.StoreBlock) and item.source not in arrays:
            amounts.append(
                (self._line_of(item.record.owner), item.source.size * item.source.dtype.itemsize)
            )
        elif isinstance(item, ir.Append):
            amounts.append((self._line_of(item.sequence), item.layout.size))
        return [CountBytes(self._site({origin: 1.0}), nbytes) for origin, nbytes in amounts]

    def _counted(self, items: Sequence[Item]) -> list[Item]:
        return [x for item in items for x in (*self._inside(item), item, *self._saved(item))]

    def _inside(self, item: Item) -> list[Item]:
        """Probes the blocks of a step. Gives the counts that can precede it."""
        for block in item.blocks if isinstance(item, Step) else ():
            block[:] = self.block(block) if any(map(_is_heavy, block)) else self._counted(block)
        if not (isinstance(item, ir.Loop) and item.stop is not None and not item.flag):
            return []
        fixed = [x for x in item.body if isinstance(x, CountBytes) and isinstance(x.nbytes, int)]
        item.body = [x for x in item.body if not any(x is count for count in fixed)]
        return [CountBytes(x.site, x.nbytes * item.trips) for x in fixed]

    def block(self, items: Sequence[Item]) -> list[Item]:
        probed: list[Item] = []
        for is_heavy, run in itertools.groupby(items, _is_heavy):
            for group in [[item] for item in run] if is_heavy else [list(run)]:
                probed += [self._timed(group), *self._counted(group)]
        return probed


def add_probes(kernels: ir.Kernels) -> list[Site]:
    """In place, for a program that calls no function."""
    prober = _Prober(kernels)
    calibration = [Enter(EMPTY) for _ in range(CALIBRATIONS)]
    kernels.items = [*calibration, *prober.block(kernels.items), Enter(OUTSIDE)]
    return prober.sites
