"""A parallel map as one kernel: each thread runs whole iterations, with their loops and tapes.

A thread has a piece of one scratch block. It holds the thread's failure, then a stack of
temporaries, and from its end a heap of what outlives a statement, which each iteration begins anew.
The second word of the status says which iteration failed first. It counts from the end, so that
zero means none, and is more than the count if a thread ran out of room.
"""

from __future__ import annotations

import contextlib
import re
import textwrap
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from ad_compiler.codegen.cuda import library
from ad_compiler.codegen.cuda.kernels import loop_header, register
from ad_compiler.codegen.cuda.placement import Placement, temporaries, variables
from ad_compiler.codegen.cuda.scalars import Lines
from ad_compiler.codegen.cuda.teams import span
from ad_compiler.codegen.kernels import steps as ir
from ad_compiler.codegen.kernels.nests import (
    COUNTERS,
    Address,
    Buffer,
    Compute,
    Element,
    Item,
    Nest,
    Step,
    Store,
    nests_in,
    parts,
    steps,
    stores,
)
from ad_compiler.codegen.kernels.records import WORD
from ad_compiler.codegen.kernels.scalars import type_name
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import Const, Var
from ad_compiler.ir.sizes import Extent
from ad_compiler.ir.types import FLOAT64, INDEX, INT64, Type, is_floating
from ad_compiler.primitives import elementwise as ew

EARLIEST = 1
_RECORDS, _LENGTH, _CAPACITY = range(3)  # the words of a thread's own sequence
_FEWEST_RECORDS = 4


class MapKernel(NamedTuple):
    """`text` takes the status, `written`, `others`, and `scratch, room, width, count`.

    The first `width` threads share the first `count` iterations.
    `room` is the bytes that a thread needs, or a guess unless it `is_exact`. Each of `totals` is a
    small sum, and the array in which every thread leaves its part of that.
    """

    text: str
    written: list[Any]
    others: list[Any]
    room: Extent
    is_exact: bool
    may_fail: bool
    totals: dict[Buffer, Buffer]


class _Writer(Lines):
    def __init__(
        self, loop: ir.ParallelLoop, own: Collection[Buffer], failure: Callable[[ir.Check], int]
    ) -> None:
        super().__init__()
        self.own, self.failure = own, failure
        every = list(steps([loop]))
        self.local: set[Any] = {*COUNTERS, *own}
        self.local.update(x for s in every if not isinstance(s, ir.Declare) for x in s.results)
        self.names |= {counter: counter.name for counter in COUNTERS}
        self.summed = {buffer.memory for buffer in loop.summed}
        self.written: set[Any] = set()
        self.allocated: set[Buffer] = set()
        checks = [step for step in every if isinstance(step, ir.Check)]
        self.header = WORD * max((1 + len(check.shown) for check in checks), default=0)
        self.room: Extent = self.header
        self.is_exact = True
        self.times: Extent | None = 1  # that the next line runs in one iteration, at most
        # An array that only its elements are taken of can be the thread's own, and in registers.
        arguments = [
            x
            for step in every[1:]
            if not isinstance(step, ir.Declare | ir.Loop)
            for x in step.arguments
        ]
        pointed = {x.memory for x in _pointers(arguments)}
        used = [x for x in dict.fromkeys(parts(loop.body)) if isinstance(x, Buffer)]
        small = [x for x in used if x.is_tiny and x.size and x.memory not in pointed]
        alone = [x for x in small if all(y is x or y.memory is not x.memory for y in used)]
        self.totals = [x for x in alone if x in loop.summed]
        self.arrays = [*self.totals, *(x for x in small if x in own)]
        self.array_names = {buffer: self.fresh("a") for buffer in self.arrays}

    @contextlib.contextmanager
    def under(self, header: str) -> Iterator[None]:
        with super().under(header):
            yield
        self.known = {}

    @contextlib.contextmanager
    def counting(self, extent: Extent) -> Iterator[Extent]:
        self.local.add(index := Var(INDEX))
        with self.under(f"for {self.name(index)} in range({self.extent(extent)}):"):
            yield sizes.of(index)

    def address(self, address: Address) -> str:
        buffer, offset = address
        return f"{self.name(buffer)} + {self.scalar(offset * buffer.dtype.itemsize)}"

    def place(self, element: Element) -> str:
        buffer, index, kind = element.buffer, self.index(element), type_name(element.buffer.dtype)
        if buffer in self.arrays:
            return self.confined(f"{kind}({self.array_names[buffer]}[{index}])", element)
        return self.confined(f"load_{kind}({self.name(buffer)}, {index})", element)

    def store(self, store: Store) -> None:
        (target, value, combine, _), self.known = store, {}
        buffer, kind = target.buffer, type_name(target.buffer.dtype)
        is_atomic = combine and buffer.memory in self.summed and buffer not in self.arrays
        if combine and not is_atomic:
            value = Compute(combine, buffer.dtype, buffer.dtype, (target, value))
        text, index = self.scalar(value), self.index(target)
        self.known = {}
        if buffer in self.arrays:
            return self.add(f"{self.array_names[buffer]}[{index}] = {text}")
        assert not is_atomic or combine is ew.add
        self.written.add(buffer.memory)
        how = "atomic_add" if is_atomic else "store"
        return self.add(f"{how}_{kind}({self.name(buffer)}, {index}, {text})")

    def _needs(self, nbytes: Extent, times: Extent | None) -> None:
        if times is None or not self.local.isdisjoint(sizes.symbols(nbytes * times)):
            self.is_exact = False
        else:
            self.room += sizes.maximum(nbytes, 0) * times

    def take(self, name: str, nbytes: str, is_lasting: bool) -> None:
        self.add(f"wanted = {nbytes}")
        with self.under("if wanted < 0 or wanted > reserved - top:"):
            self.add(f"store_i64(status, {EARLIEST}, count + 1)")
            self.add("return")
        self.add("reserved -= wanted" if is_lasting else f"{name} = top")
        self.add(f"{name} = reserved" if is_lasting else "top += wanted")

    def allocate(self, buffer: Buffer) -> None:
        nbytes = buffer.size * buffer.dtype.itemsize
        if buffer.dtype.itemsize != WORD:
            nbytes = WORD * sizes.floor_divide(nbytes + WORD - 1, WORD)
        self._needs(nbytes, self.times if buffer.is_shared else 1)
        self.take(self.name(buffer), self.extent(nbytes), buffer.is_shared)

    def block(self, items: Sequence[Item]) -> None:
        mark = None
        for item in items:
            self.origin = getattr(item, "origin", None) or self.origin
            first = temporaries([item.arguments, item.results] if isinstance(item, Step) else item)
            for buffer in (x for x in first if x in self.own and x not in self.arrays):
                if buffer not in self.allocated:
                    if mark is None and not buffer.is_shared:
                        self.add(f"{(mark := self.fresh('mark'))} = top")
                    self.allocated.add(buffer)
                    self.allocate(buffer)
            self.item(item)
        if mark:
            self.add(f"top = {mark}")

    def item(self, item: Item) -> None:
        self.known = {}
        if isinstance(item, Store):
            self.store(item)
        elif isinstance(item, Nest):
            with self.under(
                f"for {COUNTERS[item.depth].name} in range({self.extent(item.extent)}):"
            ):
                for inner in item.body:
                    self.item(inner)
        elif (value := self._expression(item)) is not None:
            self.add(f"{self.name(item.results[0])} = {value}")
        else:
            self._statement(item)

    def _word(self, buffer: Buffer, word: int) -> str:
        return f"load_i64({self.name(buffer)}, {word})"

    def _set(self, buffer: Buffer, word: int, value: Any) -> None:
        self.add(f"store_i64({self.name(buffer)}, {word}, {value})")

    def _expression(self, step: Step) -> str | None:
        match step:
            case ir.Assign(_, value):
                return self.scalar(value)
            case ir.Take(_, source):
                return self.name(source)
            case ir.Point(_, source):
                return self.address(source)
            case ir.Length(_, sequence):
                return self._word(sequence, _LENGTH)
            case ir.Lookup(_, sequence, index, layout):
                is_own = sequence in self.local
                first = self._word(sequence, _RECORDS) if is_own else self.name(sequence)
                return f"{first} + {self.scalar(index)} * {layout.size}"
            case ir.Field(_, record, at):
                return f"{self.name(record)} + {at}"
            case ir.LoadBlock(_, record, at):
                return self._word(record, at // WORD)
        return None

    def _statement(self, step: Step) -> None:
        match step:
            case ir.If(flag, then, otherwise):
                with self.under(f"if {self.scalar(flag)}:"):
                    self.block(then)
                with self.under("else:"):
                    self.block(otherwise)
            case ir.Loop():
                self._loop(step)
            case ir.Check():
                self._check(step)
            case ir.NewSequence(target):
                self._needs(3 * WORD, self.times)
                self.take(self.name(target), str(3 * WORD), is_lasting=True)
                for word in (_RECORDS, _LENGTH, _CAPACITY):
                    self._set(target, word, 0)
            case ir.Append():
                self._append(step)
            case ir.StoreBlock(record, source, at):
                self._set(record, at // WORD, self.name(source))
            case ir.StoreView(record, first, strides, at):
                words = [self.address(first), *map(self.extent, strides)]
                for word, text in enumerate(words, at // WORD):
                    self._set(record, word, text)
            case ir.LoadView(_, _, record, at):
                for word, result in enumerate(step.results, at // WORD):
                    self.add(f"{self.name(result)} = {self._word(record, word)}")
            case ir.Product():
                self._product(step)
            case ir.RoutineCall():
                self._routine(step)
            case ir.Nonzero(mask, count, found):
                self.written.add(found.buffer.memory)
                self.add("found = 0")
                with self.counting(count) as k:
                    is_set = self.scalar(Element(mask.buffer, mask.offset + k))
                    with self.under(f"if {is_set}:"):
                        self.add(f"store_i64({self.address(found)}, found, {self.extent(k)})")
                        self.add("found += 1")
            case _:
                assert isinstance(step, ir.Declare), f"a thread cannot run {type(step).__name__}"

    def _loop(self, step: ir.Loop) -> None:
        outer = self.times
        if outer is None or step.stop is None or step.flag:
            self.times = None
        else:
            self.times = outer * sizes.maximum(step.trips, 0)
        with self.under("while True:" if step.stop is None else loop_header(self, step)):
            if step.flag:
                self.add(f"if not {self.name(step.flag)}: break")
            if step.stop is None and self.header:  # Python would not have begun this iteration
                self._read_earliest()
                self.add("if earliest > count - number: return")
            self.block(step.body)
        self.times = outer

    def _append(self, step: ir.Append) -> None:
        sequence, size = step.sequence, step.layout.size
        self._needs(_FEWEST_RECORDS * size, self.times)  # the sum of all its capacities
        self.add(f"length = {self._word(sequence, _LENGTH)}")
        with self.under(f"if length == {self._word(sequence, _CAPACITY)}:"):
            self.add(f"capacity = maximum(2 * length, {_FEWEST_RECORDS})")
            self.take("moved", f"capacity * {size}", is_lasting=True)
            with self.under(f"for k in range(length * {size // WORD}):"):
                self.add(f"store_i64(moved, k, load_i64({self._word(sequence, _RECORDS)}, k))")
            self._set(sequence, _RECORDS, "moved")
            self._set(sequence, _CAPACITY, "capacity")
        self._set(sequence, _LENGTH, "length + 1")
        self.add(f"{self.name(step.target)} = {self._word(sequence, _RECORDS)} + length * {size}")

    def _product(self, step: ir.Product) -> None:
        (m, n, k), dtype = step.extents, step.matrices[0].first.buffer.dtype
        is_masked = isinstance(step, ir.MaskGemm)
        self.local.add(total := Var(Type(dtype)))
        with contextlib.ExitStack() as inside:
            batch = [(inside.enter_context(self.counting(x.length)), x) for x in step.batch]
            i, j = (inside.enter_context(self.counting(extent)) for extent in (m, n))

            def element(which: int, row: Extent, column: Extent) -> Element:
                (buffer, offset), down, across = step.matrices[which]
                offset += sum(position * axis[1 + which] for position, axis in batch)
                return Element(buffer, offset + row * down + column * across)

            if is_masked:
                inside.enter_context(
                    self.under(f"if not absolute({self.scalar(element(2, i, j))}) < inf:")
                )
            self.add(f"{self.name(total)} = {self.scalar(Const(0, dtype))}")
            with self.counting(k) as x:
                factors = element(0, i, x), element(1, x, j)
                term = Compute(ew.times if is_masked else ew.multiply, dtype, dtype, factors)
                self.add(f"{self.name(total)} += {self.scalar(term)}")
            self.store(
                Store(element(2, i, j), total, ew.add if getattr(step, "accumulates", 0) else None)
            )

    def _routine(self, step: ir.RoutineCall) -> None:
        """The library's jobs, one after another, with variables of their own."""
        jobs = library.routine(step.op.name, step.operands[0].buffer.dtype)
        self.written.add(step.outputs[0].buffer.memory)
        loop = (
            f"for job in range({jobs.stop}):{textwrap.indent(textwrap.dedent(jobs.body), '    ')}"
        )
        text, suffix = f"{jobs.parameters} = {{}}\n{loop}", self.fresh("_")
        assigned = re.findall(r"\w+", " ".join(re.findall(r"^[\w, ]+(?== )|for \w+", text, re.M)))
        text = re.sub(rf"\b({'|'.join(set(assigned) - {'for'})})\b", rf"\1{suffix}", text)
        given = [
            *map(self.address, (*step.outputs, *step.operands)),
            *map(self.extent, step.extents),
        ]
        for line in text.format(", ".join(given)).splitlines():
            self.add(line)

    def _read_earliest(self) -> None:
        self.add(f"word = word_of_i64(status, {EARLIEST})")
        self.add(f"earliest = part_of_i64(status, {EARLIEST}, word)")

    def _check(self, step: ir.Check) -> None:
        self.names["failures"] = "failures"
        with self.under(f"if not {self.scalar(step.flag)}:"):
            self.add(f"store_i64(base, 0, failures + {self.failure(step)})")
            for word, (value, kind) in enumerate(
                zip(step.shown, step.message.types, strict=True), 1
            ):
                wide = type_name(FLOAT64 if is_floating(kind.dtype) else INT64)
                self.add(f"store_{wide}(base, {word}, {wide}({self.scalar(value)}))")
            with self.under("while True:"):
                self._read_earliest()
                swap = f"swap_i64(status, {EARLIEST}, word, count - number)"
                self.add(f"if earliest > count - number or {swap}: return")


def _pointers(things: Any) -> Iterator[Buffer]:
    """The buffers that are mentioned other than for an element."""
    for thing in things:
        if isinstance(thing, Buffer):
            yield thing
        elif isinstance(thing, tuple | list) and not isinstance(thing, Element | Compute):
            yield from _pointers(thing)


def map_kernel(
    loop: ir.ParallelLoop,
    placement: Placement,
    own: Collection[Buffer],
    threads: Var,
    failure: Callable[[ir.Check], int],
) -> MapKernel:
    """`own` are the temporaries of one iteration, and `threads` is how many are launched."""
    writer = _Writer(loop, own, failure)
    add, name = writer.add, writer.name
    writer.local.add(me := Var(INDEX))
    writer.names[me] = "me"
    add(f"me = i64(cuda.blockIdx.x) * {placement.threads} + i64(cuda.threadIdx.x)")
    add(f"if load_i64(status, 0) != 0 or me >= {name(threads)}: return")
    for var in variables([loop, [buffer.shape for buffer in own]]):
        if var in placement.on_device and var not in writer.local:
            writer.local.add(var)
            add(f"{name(var)} = {writer.scalar(Element(placement.slot(var), 0))}")
    for buffer in writer.totals:
        with writer.counting(buffer.size) as k:
            writer.store(Store(Element(buffer, k), Const(0, buffer.dtype)))
    start, _, stride = loop.visited_range
    add("base = scratch + me * room")
    with writer.under("for number in range(me, count if me < width else 0, width):"):
        add(f"top, reserved = base + {writer.header}, base + room")
        add(f"{name(loop.index)} = {writer.extent(start)} + number * {stride}")
        writer.block(loop.body)
    totals = {x: Buffer(x.dtype, (x.size, sizes.of(threads))) for x in writer.totals}
    for buffer, partial in totals.items():
        with writer.counting(buffer.size) as k:
            place = Element(partial, k * sizes.of(threads) + sizes.of(me))
            writer.store(Store(place, Element(buffer, k)))
    taken = [part for part in writer.names if part not in writer.local]
    written = [x for x in taken if isinstance(x, Buffer) and x.memory in writer.written]
    others = [x for x in taken if x not in written]
    flags = [name(x) for x in others if isinstance(x, Var) and x.type.dtype.kind == "b"]
    opening = [
        *(
            f"{writer.array_names[x]} = cuda.local.array({x.size}, {register(x.dtype)})"
            for x in writer.arrays
        ),
        *(f"{flag} = boolean({flag})" for flag in flags),
    ]
    parameters = [
        "status",
        *(writer.names[x] for x in (*written, *others)),
        "scratch",
        "room",
        "width",
        "count",
    ]
    text = "\n".join([f"({', '.join(parameters)}):", *(f"    {x}" for x in opening), *writer.text])
    return MapKernel(
        text, written, others, writer.room, writer.is_exact, bool(writer.header), totals
    )


def widest_step(loop: ir.ParallelLoop) -> list[Extent]:
    """The work of those nests and products in it whose size is known before it starts."""
    inside = list(steps([loop]))
    spans = [span(loops) for item in nests_in(loop.body) for _, loops in stores(item)]
    spans += (sizes.product(x.extents) for x in inside if isinstance(x, ir.Product))
    spans += (x.trips for x in inside[1:] if isinstance(x, ir.ParallelLoop))
    defined = {result for step in inside for result in step.results}
    return [x for x in dict.fromkeys(spans) if defined.isdisjoint(variables(x))]


def reporting(words: int) -> str:
    """The kernel that follows a map which may fail. It reports the earliest failure, if any."""
    return f"""(status, report, scratch, room, width, count):
    earliest = load_i64(status, {EARLIEST})
    if earliest == 0: return
    base = scratch + unsigned_mod(count - earliest, width) * room
    for word in range(minimum({words}, unsigned_div(room, {WORD})) - 1, -1, -1):
        store_i64(report, word, load_i64(base, word))
    store_i64(status, {EARLIEST}, 0)
    store_i64(status, 0, 1)"""
