"""One team as the text of a numba.cuda kernel. Every argument is an int64: a number or an address.

Outside its nests, all lanes of a team compute the same scalars and the first lane stores them.
Stores wait in registers for as long as they can, so most temporaries never reach memory.
"""

from __future__ import annotations

import contextlib
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from ad_compiler.codegen.cuda import teams
from ad_compiler.codegen.cuda.placement import ATOMIC_SUMS, Placement, appends, variables
from ad_compiler.codegen.cuda.scalars import Lines
from ad_compiler.codegen.cuda.teams import Team
from ad_compiler.codegen.kernels.nests import (
    COUNTERS,
    Buffer,
    Compute,
    Element,
    Item,
    Nest,
    Step,
    Store,
    accesses,
    parts,
    steps,
    stores,
)
from ad_compiler.codegen.kernels.scalars import type_name
from ad_compiler.codegen.kernels.steps import (
    Append,
    Assign,
    Check,
    Declare,
    Field,
    If,
    Lookup,
    Loop,
)
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import Const, Var
from ad_compiler.ir.types import BOOL, FLOAT64, FORMATS, INT64, DType, Type, is_floating
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import reductions

# So many arrays of each type of register fit in the 48 KiB of shared memory that a block may have.
_SHARED_ARRAYS = 8


class Cursor(NamedTuple):
    """Where a kernel puts the records that it appends to a sequence."""

    sequence: Buffer


class Kernel(NamedTuple):
    """`text` follows the function's name. It takes `written` and then `others`.

    A string among these is a name in the driver. A block runs `rows` rows at a time.
    """

    text: str
    threads: int
    rows: int
    written: list[Any]
    others: list[Any]
    parameters: list[str]


def loop_header(lines: Lines, step: Loop) -> str:
    """The `for` statement of a counted loop."""
    start, stop, stride = step.visited_range
    bounds = f"{lines.extent(start)}, {lines.extent(stop)}, {stride}"
    return f"for {lines.name(step.index)} in range({bounds}):"


def register(dtype: DType) -> str:
    return f"np.{FORMATS[dtype].register.name}"


def _may_overlap(a: Element, b: Element) -> bool:
    if a.buffer is not b.buffer or a.picks or b.picks:
        return a.buffer.memory is b.buffer.memory
    gap = a.offset - b.offset
    return not isinstance(gap, int) or gap == 0


def _elements(thing: Any) -> Iterator[Element]:
    return (part for part in parts(thing) if isinstance(part, Element))


class _Writer(Lines):
    def __init__(
        self, team: Team, threads: int, dropped: Collection[Buffer], failure: Callable[[Check], int]
    ) -> None:
        super().__init__()
        self.team, self.dropped, self.failure = team, dropped, failure
        self.threads = threads if team.rows or team.splits != 1 else team.lanes
        self.per_block = self.threads // team.lanes
        self.is_padded = team.lanes > 1 and self.per_block > 1
        self.in_step = team.lanes > 1  # whether all lanes run the next line together
        self.names |= {counter: counter.name for counter in COUNTERS}
        self.shared: list[str] = []  # declarations
        self.shared_by_type: dict[str, deque[str]] = defaultdict(deque)  # the next to reuse first
        self.local: set[Any] = set(COUNTERS)
        self.loaded: set[Buffer] = set()
        self.stored: set[Any] = set()
        self.waiting: dict[Element, tuple[str, str]] = {}  # the index and the value of each store
        self.totals: dict[int, Var] = {}  # by the id of the store that they stand in for
        self.read: set[Any] = set()  # memory that lanes have used since the last barrier
        self.changed: set[Any] = set()

    def barrier(self) -> None:
        self.add("cuda.syncthreads()")
        self.read, self.changed = set(), set()

    def touch(self, reads: set[Any], writes: set[Any]) -> None:
        """Keep what lanes are about to do apart from what other lanes may still be doing."""
        if self.in_step:
            if (reads | writes) & self.changed or writes & self.read:
                self.barrier()
            self.read |= reads
            self.changed |= writes

    def index(self, element: Element) -> str:
        text = super().index(element)
        # Lanes without a row repeat the last one, whose indices may not be written yet.
        is_unsure = element.picks and self.is_padded and self.in_step
        return f"select(active, {text}, 0)" if is_unsure else text

    def place(self, element: Element) -> str:
        index, buffer = self.index(element), element.buffer
        if any(_may_overlap(element, other) for other in self.waiting):
            self.flush()
        self.touch({buffer.memory}, set())
        self.loaded.add(buffer)
        self.known[element] = name = self.fresh("t")
        load = f"load_{type_name(buffer.dtype)}({self.name(buffer)}, {index})"
        self.add(f"{name} = {self.confined(load, element)}")
        return name

    def atom(self, scalar: Any) -> str:
        return self.scalar(scalar) if isinstance(scalar, Element) else super().atom(scalar)

    def held(self, scalar: Any, dtype: DType) -> Var:
        """A variable with the present value of `scalar`."""
        text, var = self.scalar(scalar), Var(Type(dtype))
        self.local.add(var)
        self.add(f"{self.name(var)} = {text}")
        return var

    def combined(self, store: Store, a: Any, b: Any) -> Compute:
        dtype = store.target.buffer.dtype
        return Compute(store.combine, dtype, dtype, (a, b))

    def forget(self, is_stale: Callable[[Element], bool]) -> None:
        self.known = {k: v for k, v in self.known.items() if not any(map(is_stale, _elements(k)))}

    def flush(self) -> None:
        waiting = {k: v for k, v in self.waiting.items() if k.buffer not in self.dropped}
        self.waiting = {}
        if waiting:
            self.touch(set(), {element.buffer.memory for element in waiting})
            with self.first_lane():
                for (buffer, *_), (index, value) in waiting.items():
                    self.stored.add(buffer)
                    self.add(
                        f"store_{type_name(buffer.dtype)}({self.name(buffer)}, {index}, {value})"
                    )

    def first_lane(self) -> Any:
        header = f"if lane == 0{' and active' * self.is_padded}:"
        return self.under(header) if self.in_step else contextlib.nullcontext()

    def store(self, store: Store) -> None:
        target, value = store.target, store.value
        if total := self.totals.get(id(store)):
            return self.add(
                f"{self.name(total)} = {self.scalar(self.combined(store, total, value))}"
            )
        if store.combine and self.team.rows and teams.is_scattered(store):
            return self.atomically(store)
        value = self.combined(store, target, value) if store.combine else value
        name, index = self.name(self.held(value, target.buffer.dtype)), self.index(target)
        self.forget(lambda element: _may_overlap(element, target))
        if not target.picks:
            self.known[target] = name
        if target.picks and target in self.waiting:
            self.flush()
        self.waiting.pop(target, None)
        self.waiting[target] = index, name

    def atomically(self, store: Store) -> None:
        buffer, kind = store.target.buffer, type_name(store.target.buffer.dtype)
        value = self.held(store.value, buffer.dtype)
        place = f"{self.name(buffer)}, {self.index(store.target)}"
        self.stored.add(buffer)
        self.loaded.add(buffer)
        with self.first_lane():
            if store.combine is ew.add and buffer.dtype.name in ATOMIC_SUMS:
                return self.add(f"atomic_add_{kind}({place}, {self.name(value)})")
            with self.under("while True:"):
                self.local.add(old := Var(Type(buffer.dtype)))
                self.add(f"word = word_of_{kind}({place})")
                self.add(f"{self.name(old)} = part_of_{kind}({place}, word)")
                new = self.scalar(self.combined(store, old, value))
                with self.under(f"if swap_{kind}({place}, word, {new}):"):
                    self.add("break")

    def counters(self, flat: str, loops: Sequence[Nest]) -> None:
        """Split one index into those of `loops`, the last of which moves fastest."""
        for loop in reversed(loops[1:]):
            extent = self.extent(loop.extent)
            self.add(f"{COUNTERS[loop.depth].name} = unsigned_mod({flat}, {extent})")
            self.add(f"rest = unsigned_div({flat}, {extent})")
            flat = "rest"
        self.add(f"{COUNTERS[loops[0].depth].name} = {flat}")

    def _totals_of(self, nest: Nest) -> list[Store]:
        uses = Counter(access.element.buffer.memory for access in accesses(nest))
        return [
            store
            for store, loops in stores(nest)
            if store.combine and id(store) not in self.totals and not teams.is_scattered(store)
            if len(teams.ignored(store, loops)) == len(loops)
            if self.in_step or uses[store.target.buffer.memory] == 1
        ]

    def nest(self, nest: Nest) -> None:
        self.origin = nest.origin or self.origin
        totals = self._totals_of(nest)
        for store in totals:
            dtype = store.target.buffer.dtype
            start = Const(reductions.IDENTITIES[store.combine](dtype), dtype)
            self.totals[id(store)] = self.held(start, dtype)
        real = [use for use in accesses(nest) if id(use.store) not in self.totals]
        writes = {use.element.buffer.memory for use in real if use.store}
        self.forget(lambda element: element.buffer.memory in writes)
        reads = {x.element.buffer.memory for x in real if x.element not in self.known}
        if any(element.buffer.memory in reads for element in self.waiting):
            self.flush()
        self.touch(reads, writes)
        outside = dict(self.known), self.waiting, self.in_step
        self.waiting = {}
        if self.in_step:
            self.in_step = False
            self._shared_loop(nest)
        else:
            with self.under(
                f"for {COUNTERS[nest.depth].name} in range({self.extent(nest.extent)}):"
            ):
                self.block(nest.body)
        self.known, self.waiting, self.in_step = outside
        if self.in_step:
            for first in range(0, len(totals), _SHARED_ARRAYS):
                self._reduce(totals[first : first + _SHARED_ARRAYS])
        for store in totals:
            finished = store._replace(value=self.totals.pop(id(store)))
            if part := self.team.parts.get(id(store)):
                self._store_part(finished, part)
            else:
                self.store(finished)

    def _store_part(self, finished: Store, part: Element) -> None:
        with self.first_lane():
            self.in_step = False
            self._branch(f"if {self.extent(self.team.splits)} == 1:", [finished])
            self._branch("else:", [Store(part, finished.value)])
            self.in_step = True

    def _shared_loop(self, nest: Nest) -> None:
        (loops, body), team = teams.perfect(nest), self.team
        first = "lane" if team.splits == 1 else f"{COUNTERS[-1].name} * {team.lanes} + lane"
        self.add(f"k = {first}")
        with self.under(
            f"while k < {self.extent(teams.span(loops))}{' and active' * self.is_padded}:"
        ):
            self.counters("k", loops)
            self.block(body)
            self.add(f"k += {self.extent(team.splits * team.lanes)}")

    def _shared_array(self, kind: str) -> str:
        arrays = self.shared_by_type[kind]
        if len(arrays) < _SHARED_ARRAYS:
            name = self.fresh("shared")
            self.shared.append(f"{name} = cuda.shared.array({self.threads}, {kind})")
        else:
            name = arrays.popleft()
            self.barrier()  # other lanes may still be reading its last result
        arrays.append(name)
        return name

    def _reduce(self, totals: Sequence[Store]) -> None:
        """Combine the lanes' totals by a tree in shared memory, and tell every lane the result."""
        gap, arrays = self.per_block if self.team.spread else 1, []
        for store in totals:
            total = self.totals[id(store)]
            name = self._shared_array(register(total.type.dtype))
            arrays.append((store, total, name))
            self.add(f"{name}[thread] = {self.name(total)}")
        self.barrier()
        self.add(f"half = {self.team.lanes // 2}")
        with self.under("while half > 0:"):
            with self.under("if lane < half:"):
                for store, total, name in arrays:
                    self.local.add(other := Var(total.type))
                    self.add(f"{self.name(other)} = {name}[thread + half * {gap}]")
                    self.add(
                        f"{self.name(total)} = {self.scalar(self.combined(store, total, other))}"
                    )
                    self.add(f"{name}[thread] = {self.name(total)}")
            self.barrier()
            self.add("half >>= 1")
        for _, total, name in arrays:
            self.add(f"{self.name(total)} = {name}[thread - lane * {gap}]")

    def items(self, items: Sequence[Item]) -> None:
        for item in items:
            if isinstance(item, Step):
                self.origin = item.origin or self.origin
                self.local.update(item.results if not isinstance(item, Declare) else ())
                self.step(item)
            elif isinstance(item, Nest):
                self.nest(item)
            else:
                self.store(item)

    def block(self, items: Sequence[Item]) -> None:
        self.items(items)
        self.flush()

    def rows(self) -> None:
        """The grid-stride loop."""
        team, per_block = self.team, self.per_block
        splits = [Nest(len(COUNTERS) - 1, team.splits, [])] * (team.splits != 1)
        self.add(f"rows = {self.extent(team.jobs)}")
        self.add(f"row = i64(cuda.blockIdx.x) * {per_block}{' + thread' * (team.lanes == 1)}")
        with self.under("while row < rows:"):
            flat = "row"
            if self.is_padded:
                own = (
                    f"thread & {per_block - 1}"
                    if team.spread
                    else f"unsigned_div(thread, {team.lanes})"
                )
                self.add(f"active = row + ({own}) < rows")
                self.add(f"{(flat := 'own')} = minimum(row + ({own}), rows - 1)")
            self.counters(flat, [*splits, *team.rows])
            self.block(team.body)
            if self.shared:
                self.barrier()
            self.add(f"row += i64(cuda.gridDim.x) * {per_block}")

    def step(self, step: Step) -> None:
        match step:
            case Assign(target, value):
                self.add(f"{self.name(target)} = {self.scalar(value)}")
            case Check():
                self._check(step)
            case If(flag, then, otherwise):
                self._branch(f"if {self.scalar(flag)}:", then)
                self._branch("else:", otherwise)
            case Loop():
                header = "while True:" if step.stop is None else loop_header(self, step)
                self._branch(header, step.body, step.flag)
            case Append(target, sequence, layout):
                cursor = self.name(Cursor(sequence))  # type: ignore[arg-type]
                self.flush()
                self.stored.add(Cursor(sequence))
                self.add(f"{self.name(target)} = {cursor}")
                self.add(f"{cursor} += {layout.size}")
            case Lookup(target, sequence, index, layout):
                offset = f"{self.scalar(index)} * {layout.size}"
                self.add(f"{self.name(target)} = {self.name(sequence)} + {offset}")
            case Field(target, record, at):
                self.add(f"{self.name(target)} = {self.name(record)} + {at}")
            case _:  # the host allocates whatever a kernel stores to
                assert isinstance(step, Declare), f"{type(step).__name__} is for the host"

    def _check(self, step: Check) -> None:
        self.flush()
        if self.in_step:  # a lane that has yet to read the status would skip its share of the above
            self.barrier()
        self.stored.add("status")
        self.names |= {"report": "report", "failures": "failures"}
        with self.under(f"if not {self.scalar(step.flag)}:"):
            with self.first_lane():
                for word, (value, kind) in enumerate(
                    zip(step.shown, step.message.types, strict=True), 1
                ):
                    wide = type_name(FLOAT64 if is_floating(kind.dtype) else INT64)
                    self.add(f"store_{wide}(report, {word}, {wide}({self.scalar(value)}))")
                self.add("store_i64(status, 0, 1)")
                self.add(f"store_i64(report, 0, failures + {self.failure(step)})")
            self.add("return")

    def _branch(self, header: str, items: Sequence[Item], flag: Var | None = None) -> None:
        self.flush()
        self.known = {}
        with self.under(header):
            if flag:
                self.add(f"if not {self.name(flag)}: break")
            self.block(items)
        self.known = {}


def appended(team: Team) -> dict[Cursor, tuple[sizes.Extent, int]]:
    """How many records a kernel adds to each sequence, and their size."""
    found: dict[Cursor, tuple[sizes.Extent, int]] = {}
    for step, count in appends(team.body):
        assert count is not None
        cursor = Cursor(step.sequence)
        found[cursor] = found.get(cursor, (0,))[0] + count, step.layout.size
    return found


def _written(
    team: Team, placement: Placement, dropped: Collection[Buffer], failure: Callable[[Check], int]
) -> _Writer:
    writer, private = (
        _Writer(team, placement.threads, dropped, failure),
        placement.private(team.body),
    )
    defined = dict.fromkeys(x for step in steps(team.body) for x in step.results)
    for var in variables([team.jobs, list(team.body)]):
        is_carried = placement.is_reassigned(var) and var not in private
        if var in placement.on_device and (var not in defined or is_carried):
            writer.local.add(var)
            writer.add(f"{writer.name(var)} = {writer.scalar(Element(placement.slot(var), 0))}")
    if team.rows or team.splits != 1:
        writer.rows()
    else:
        kept = [var for var in defined if isinstance(var, Var) and var not in private]
        writer.block([*team.body, *(Store(Element(placement.slot(var), 0), var) for var in kept)])
    return writer


def kernel(team: Team, placement: Placement, failure: Callable[[Check], int]) -> Kernel:
    """`failure` numbers the checks."""
    private = {x for x in placement.private(team.body) if isinstance(x, Buffer) and x.is_temporary}
    writer = _written(team, placement, (), failure)
    if dropped := private - writer.loaded:
        writer = _written(team, placement, dropped, failure)
    names: dict[Any, str] = {"status": "status"}
    names |= {part: name for part, name in writer.names.items() if part not in writer.local}
    written = [part for part in names if part in writer.stored]
    others = [part for part in names if part not in writer.stored]
    lane = f"thread & {team.lanes - 1}"
    lane = f"unsigned_div(thread, {writer.per_block})" if team.spread else lane
    flags = [part for part in others if isinstance(part, Var) and part.type.dtype == BOOL]
    opening = [
        *writer.shared,
        "if load_i64(status, 0) != 0: return",
        "thread = i64(cuda.threadIdx.x)",
        *[f"lane = {lane}"] * (team.lanes > 1),
        *(f"{names[flag]} = boolean({names[flag]})" for flag in flags),
    ]
    parameters = [names[part] for part in (*written, *others)]
    header = f"({', '.join(parameters)}):"
    text = "\n".join([header, *(f"    {line}" for line in opening), *writer.text])
    return Kernel(text, writer.threads, writer.per_block, written, others, parameters)
