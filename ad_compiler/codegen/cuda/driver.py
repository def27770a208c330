"""The Python function that runs a program on a GPU: control flow, allocation and launches.

It hands all work to `run`, a `runtime.cuda.run.Run`. Python's reference counts free its blocks.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ad_compiler.codegen.cuda import kernels, library, maps, teams
from ad_compiler.codegen.cuda.placement import Placement, temporaries, variables
from ad_compiler.codegen.cuda.scalars import Lines
from ad_compiler.codegen.cuda.teams import Team
from ad_compiler.codegen.cuda.tuning import ELEMENTS_PER_LAUNCH
from ad_compiler.codegen.cuda.updates import Updates, tabulated
from ad_compiler.codegen.kernels import steps as ir
from ad_compiler.codegen.kernels.nests import (
    INDICES,
    Address,
    Buffer,
    Element,
    Item,
    Nest,
    Step,
    Store,
    parts,
    steps,
)
from ad_compiler.codegen.kernels.scalars import batches
from ad_compiler.codegen.kernels.steps import Kernels, Message, Output
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import Var
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.sizes import Extent
from ad_compiler.ir.types import INDEX, DType, Storage
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives.vendors import VendorRoutine

# The words through which a failed check reports: its number, and the values in its message.
REPORT_WORDS = 64


@dataclass
class Lowered:
    """`entry(run, *inputs, *constants)` gives a block and a shape for each of `outputs`.

    `kernels` holds the text and the block size of `kernel0`, `kernel1` and so on. The `spare` ones
    run only in the place of a map, or of updates that share a launch.
    """

    driver: str = ""
    kernels: list[tuple[str, int]] = field(default_factory=list)
    spare: set[int] = field(default_factory=set)
    inputs: list[Var] = field(default_factory=list)
    array_dtypes: list[DType | None] = field(default_factory=list)  # None for any other input
    written: list[int] = field(default_factory=list)  # positions among the inputs
    constants: list[Any] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    takes_sequence: bool = False

    @property
    def source(self) -> str:
        texts = [f"@cuda.jit\ndef kernel{k}{text}\n" for k, (text, _) in enumerate(self.kernels)]
        return "\n\n".join([*texts, self.driver])


def _listed(texts: Any) -> str:
    texts = list(texts)
    return f"({', '.join(texts)}{',' * (len(texts) == 1)})"


class _Driver(Lines):
    def __init__(self, program: Kernels, threads: int) -> None:
        super().__init__()
        self.lowered = Lowered(outputs=list(program.outputs.values()))
        self.placement, self.threads = Placement(program, threads), threads
        self.inputs = {x.memory for x in program.inputs.values() if isinstance(x, Buffer)}
        every = list(steps(program.items))
        self.literals = program.literals
        self.sequences = {step.sequence for step in every if isinstance(step, ir.Lookup)}
        captured = [step.blocks for step in every if isinstance(step, ir.Recursion)]
        self.lasting = {*program.outputs, *parts(captured)}
        self.allocated: set[Buffer] = set()
        self.slots: list[Buffer] = []  # those that the present function allocates
        self.fetched: set[Var] = set()
        self.numbers: dict[Any, int] = {}
        self.recursions: dict[Any, str] = {}
        self.is_spare = False

    def message(self, step: ir.Check | ir.Display | ir.RoutineCall) -> int:
        if step not in self.numbers:
            if len(step.message.types) >= REPORT_WORDS:
                raise CompileError("this message has too many parts", "Split it.", step.origin)
            self.numbers[step] = len(self.lowered.messages)
            self.lowered.messages.append(step.message)
        return self.numbers[step]

    def kernel_name(self, text: str, threads: int) -> str:
        if (text, threads) not in self.numbers:
            self.numbers[text, threads] = len(self.lowered.kernels)
            self.lowered.kernels.append((text, threads))
            self.lowered.spare.add(self.numbers[text, threads])
        if not self.is_spare:
            self.lowered.spare.discard(self.numbers[text, threads])
        return f"kernel{self.numbers[text, threads]}"

    def address(self, address: Address) -> str:
        name, offset = self.name(address.buffer), address.offset * address.buffer.dtype.itemsize
        return f"{name}.shifted({self.extent(offset)})" if offset != 0 else name

    def value(self, var: Var) -> str:
        """An expression for a scalar, wherever it is."""
        if var not in self.placement.on_device:
            return self.name(var)
        return f"run.read({self.name(self.placement.slot(var))}, {var.type.dtype.name!r}).item()"

    def fetch(self, thing: Any) -> None:
        """Copy to the host those scalars of the device that `thing` mentions."""
        for var in variables(thing):
            if var in self.placement.on_device and var not in self.fetched:
                self.add(f"{self.name(var)} = {self.value(var)}")
                self.fetched.add(var)

    def allocate(self, buffers: Sequence[Buffer]) -> None:
        for buffer in buffers:
            if buffer not in self.allocated:
                self.fetch(buffer.shape)
                self.allocated.add(buffer)
                nbytes = self.extent(buffer.size * buffer.dtype.itemsize)
                self.add(f"{self.name(buffer)} = run.empty({nbytes})")

    def frame(self, header: str, items: Sequence[Item], finish: Any = None) -> None:
        self.add(header)
        outer, self.slots, start = self.slots, [], len(self.text)
        self.nested(items, finish)
        margin = "    " * (self.indent + 1)
        self.text[start:start] = [f"{margin}{self.name(x)} = run.empty(8)" for x in self.slots]
        self.slots = outer

    def nested(self, items: Sequence[Item], finish: Any = None) -> None:
        fetched, start = set(self.fetched), len(self.text)
        self.indent += 1
        self.block(items)
        if finish:
            finish()
        if len(self.text) == start:
            self.add("pass")
        self.indent -= 1
        self.fetched = fetched

    def block(self, items: Sequence[Item]) -> None:
        groups = list(self.placement.grouped(items))
        used = (parts(list(x.body) if isinstance(x, Team | Updates) else x) for x in groups)
        last = {part: position for position, each in enumerate(used) for part in each}
        owned: list[Buffer] = []
        for position, group in enumerate(groups):
            if isinstance(group, Team):
                owned += self.team(group)
            elif isinstance(group, Updates):
                owned += self.updates(group)
            else:
                own = temporaries([group.arguments, group.results])
                owned += (buffer for buffer in own if buffer not in self.allocated)
                owned += (result for result in group.results if getattr(result, "counted", False))
                self.origin = group.origin or self.origin
                self.allocate(own)
                if not isinstance(group, ir.Loop):
                    self.fetch(group.flag if isinstance(group, ir.Check) else group.arguments)
                self.step(group)
            self.known.clear()
            if done := [x for x in owned if last[x] == position and x not in self.lasting]:
                self.add(f"del {', '.join(map(self.name, done))}")
            owned = [buffer for buffer in owned if last[buffer] > position]

    def team(self, team: Team) -> list[Buffer]:
        """Launch a kernel. Gives the temporaries that were allocated for it."""
        kernel, growth = kernels.kernel(team, self.placement, self.message), kernels.appended(team)
        new = self._allocate_for(kernel)
        self.fetch([team.jobs, list(growth.values())])
        texts: dict[Any, str] = {}
        for cursor, (count, size) in growth.items():
            texts[cursor] = self.fresh("cursor")
            sequence = self.name(cursor.sequence)
            self.add(f"{texts[cursor]} = {sequence}.extend({self.extent(count)}, {size})")
        written, others = (
            [texts.get(x) or self.argument(x) for x in each]
            for each in (kernel.written, kernel.others)
        )
        self.launch(kernel.text, team.jobs, written, others, kernel.threads, kernel.rows)
        return new

    def _allocate_for(self, kernel: kernels.Kernel) -> list[Buffer]:
        buffers = [x for x in (*kernel.written, *kernel.others) if isinstance(x, Buffer)]
        new = [buffer for buffer in buffers if buffer.is_temporary and buffer not in self.allocated]
        self.allocate(new)
        self.slots += (x for x in buffers if x not in self.names)
        return new

    def updates(self, group: Updates) -> list[Buffer]:
        """As `team`. One launch runs all that have the same kernel."""
        new, tables = [], dict[tuple[str, str], list[str]]()
        for team, stop, length in group.members:
            kernel = kernels.kernel(team, self.placement, self.message)
            new += self._allocate_for(kernel)
            written = _listed(f"({self.name(x)}, {x.dtype.name!r})" for x in kernel.written)
            others = (str(length) if x is stop else self.argument(x) for x in kernel.others[1:])
            texts = kernel.text, tabulated(kernel.text, kernel.parameters)
            tables.setdefault(texts, []).append(f"({length}, {written}, {_listed(others)}),")
        for (text, shared), rows in tables.items():
            together = self.kernel_name(shared, self.threads) if len(rows) > 1 else None
            was_spare, self.is_spare = self.is_spare, self.is_spare or bool(together)
            with self.under(f"run.updates({self.kernel_name(text, self.threads)}, {together}, ["):
                for row in rows:
                    self.add(row)
            self.add("])")
            self.is_spare = was_spare
        return new

    def argument(self, part: Var | Buffer | str) -> str:
        if isinstance(part, str):
            return part if part == "failures" else f"run.{part}"
        return self.name(part) + ".data" * (part in self.sequences)

    def map(self, loop: ir.ParallelLoop) -> None:
        """Two functions that run its first iterations, at once or in turn. The run chooses."""
        private, count, threads = self.placement.private([loop]), Var(INDEX), Var(INDEX)
        own = [x for x in temporaries(loop) if x in private and x not in self.allocated]
        kernel = maps.map_kernel(loop, self.placement, own, threads, self.message)
        widest = maps.widest_step(loop)
        self.fetch([loop.start, loop.stop, kernel.room, widest])
        self.allocate([x for x in temporaries(loop) if x not in own])
        name = self.kernel_name(kernel.text, self.threads)
        with self.under(f"def {(at_once := self.fresh('at_once'))}({self.name(count)}):"):
            self._launch_map(kernel, name, count, threads)
        start, _, stride = loop.visited_range
        stop = start + sizes.of(count) * stride
        serial = ir.Loop(loop.index, start, stop, stride, None, False, False, loop.body)
        was_spare, self.is_spare = self.is_spare, True
        with self.under(f"def {(in_turn := self.fresh('in_turn'))}({self.name(count)}):"):
            if loop in self.placement.sequential:
                self.team(Team((), [serial]))
            else:
                self.step(serial)
        self.is_spare = was_spare
        trips, work = (
            self.extent(loop.trips),
            f"max({', '.join(map(self.extent, [0, 0, *widest]))})",
        )
        changed = [x for x in (*kernel.written, *kernel.totals) if x not in kernel.totals.values()]
        arrays = _listed(f"({self.name(x)}, {x.dtype.name!r})" for x in changed)
        is_wide = f"{work} <= {ELEMENTS_PER_LAUNCH} * ({trips})"
        self.add(f"run.choose({name}, {at_once}, {in_turn}, {trips}, {is_wide}, {arrays})")

    def _launch_map(self, kernel: maps.MapKernel, name: str, count: Var, threads: Var) -> None:
        room = f"{self.extent(kernel.room)}, {kernel.is_exact}"
        self.add(f"{self.name(threads)} = run.map_threads({self.name(count)}, {room})")
        self.allocate(list(kernel.totals.values()))
        self.slots += (x for x in kernel.others if isinstance(x, Buffer) and x not in self.names)
        written, others = (_listed(map(self.argument, x)) for x in (kernel.written, kernel.others))
        reporter = self.kernel_name(maps.reporting(REPORT_WORDS), 1) if kernel.may_fail else None
        shape = f"{self.name(count)}, {self.name(threads)}, {room}"
        self.add(f"run.map({name}, {reporter}, {shape}, {written}, {others})")
        for total, partial in kernel.totals.items():
            term = Element(partial, INDICES[0] * sizes.of(threads) + INDICES[1])
            adding = Nest(1, sizes.of(threads), [Store(Element(total, INDICES[0]), term, ew.add)])
            for team in teams.teams(Nest(0, total.size, [adding]), self.threads):
                self.team(team)

    def launch(
        self, text: str, jobs: Extent, written: Any, others: Any, threads: int, per_block: int
    ) -> None:
        blocks = self.extent(sizes.floor_divide(jobs + per_block - 1, per_block))
        name = self.kernel_name(text, threads)
        self.add(f"run.launch({name}, {blocks}, {_listed(written)}, {_listed(others)})")

    def for_each(self, text: str, jobs: Extent, result: str, *others: Any) -> None:
        """Launch a kernel of the library."""
        texts = ["run.status", *map(self.spelled, others)]
        self.launch(text, jobs, [result], texts, self.threads, self.threads)

    def spelled(self, thing: Any) -> str:
        if isinstance(thing, Address):
            return self.address(thing)
        if type(thing) in (tuple, list, ir.Matrix, ir.BatchAxis):
            return _listed(map(self.spelled, thing))
        if isinstance(thing, Buffer):
            return self.name(thing)
        if isinstance(thing, int | sizes.Size):
            return self.extent(thing)
        return thing if isinstance(thing, str) else self.scalar(thing)

    def step(self, step: Step) -> None:
        if (value := self._expression(step)) is not None:
            return self.add(f"{', '.join(map(self.name, step.results))} = {value}")
        match step:
            case ir.If(flag, then, otherwise):
                self.add(f"if {self.scalar(flag)}:")
                self.nested(then)
                self.add("else:")
                self.nested(otherwise)
            case ir.ParallelLoop() if step in self.placement.maps:
                self.map(step)
            case ir.Loop():
                self.fetch([step.start, step.stop])
                self.add("while True:" if step.stop is None else kernels.loop_header(self, step))
                if step.flag:
                    self.add(f"    if not {self.value(step.flag)}: break")
                self.nested(step.body)
            case ir.StoreBlock(record, source, at):
                self.add(f"{self.name(record)}.held[{at}] = {self.name(source)}")
            case ir.StoreView(record, first, strides, at):
                view = ", ".join(map(self.spelled, (first, *strides)))
                self.add(f"{self.name(record)}.held[{at}] = {view}")
            case ir.Report(report, source, shape):
                self.add(f"{self.name(report)} = {self.spelled((source, shape))}")
            case ir.Check(flag, shown):
                self.fetch([value for value in shown if not isinstance(value, Var)])
                self.add(f"if not {self.scalar(flag)}: run.fail({self._shown(step)})")
            case ir.Display():
                self.add(f"run.display({self._shown(step)})")
            case ir.Recursion(frames, label, body):
                self.recursions[label] = name = self.fresh("recursive")
                self.frame(f"def {name}({', '.join(map(self.name, frames))}):", body)
            case ir.Recur(label, frames):
                self.add(f"{self.recursions[label]}{_listed(map(self.name, frames))}")
            case ir.Gemm():
                self._gemm(step)
            case ir.MaskGemm():
                self._mask_gemm(step)
            case ir.Nonzero(mask, count, found):
                self._nonzero(mask, count, found)
            case ir.RoutineCall():
                self._routine(step)
            case _:  # nothing is left to do for a buffer that has been mentioned
                assert isinstance(step, ir.Declare), f"CUDA has no {type(step).__name__}"

    def _expression(self, step: Step) -> str | None:
        """What gives the results of a step, if the host needs only that."""
        match step:
            case ir.Assign(_, value) | ir.Take(_, value) | ir.Borrow(_, value) | ir.Point(_, value):
                return self.spelled(value)
            case ir.NewSequence(_, expected):
                return f"run.sequence({self.scalar(expected)})"
            case ir.Length(_, sequence):
                return f"{self.name(sequence)}.length"
            case ir.Append(_, sequence, layout):
                return f"{self.name(sequence)}.append({layout.size})"
            case ir.Lookup(_, sequence, index):
                return f"{self.name(sequence)}.record({self.scalar(index)})"
            case ir.Field(_, record, at):
                return f"{self.name(record)}.field({at})"
            case ir.LoadBlock() | ir.LoadView():
                return f"{self.name(step.record)}.held[{step.at}]"
        return None

    def _gemm(self, step: ir.Gemm) -> None:
        source, _, target = (matrix.first.buffer for matrix in step.matrices)
        text = library.product(source.dtype, target.dtype, self.threads)
        name, dtypes = self.kernel_name(text, self.threads), (source.dtype.name, target.dtype.name)
        options = f"{step.accumulates}, {target.memory in self.inputs}"
        operands = ", ".join(map(self.spelled, (step.batch, step.extents, step.matrices)))
        self.add(f"run.product({name}, {dtypes}, {operands}, {options})")

    def _mask_gemm(self, step: ir.MaskGemm) -> None:
        with batches(self, step.batch, step.matrices) as ((count, *gaps), (a, b, c)):
            text = library.masking(a[0].buffer.dtype, c[0].buffer.dtype, self.threads)
            m, n, _ = step.extents
            strides = [x for gap, own in zip(gaps, (a, b, c), strict=True) for x in (gap, *own[1:])]
            operands = a[0], b[0], count, *step.extents, *strides
            self.for_each(text, count * m * n, self.address(c[0]), *operands)

    def _nonzero(self, mask: Address, count: Extent, found: Address) -> None:
        length = sizes.floor_divide(count, library.NONZERO_RUNS) + library.TILE
        runs = sizes.floor_divide(count, length) + 1
        (counting, listing), counts = library.nonzero(self.threads), self.fresh("counts")
        self.add(f"{counts} = run.empty({self.extent(8 * runs)})")
        self.for_each(counting, runs, counts, mask, count, length, runs)
        self.for_each(listing, runs, self.address(found), counts, mask, count, length, runs)

    def _routine(self, step: ir.RoutineCall) -> None:
        name, dtype, extents = step.op.name, step.operands[0].buffer.dtype, step.extents
        operands, result = list(map(self.address, step.operands)), self.address(step.outputs[0])
        if name in library.ROUTINES:
            jobs = extents[1] if name == "searchsorted" else extents[0] * extents[2]
            text = library.routine(name, dtype).kernel(self.threads)
            self.for_each(text, jobs, result, *operands, *extents)
        elif name == "argsort":
            merge = self.kernel_name(library.merge(dtype, self.threads), self.threads)
            self.add(f"run.argsort{self.spelled((merge, result, *operands, *extents))}")
        else:
            self.fetch([kind.shape for kind in step.types])
            pairs = zip([*operands, *map(self.address, step.outputs)], step.types, strict=True)
            arrays = [(x, repr(kind.dtype.name), kind.shape) for x, kind in pairs]
            failure = f"failures + {self.message(step)}" if step.op.failure else None
            attrs = ", ".join(
                f"{key}={self.extent(x) if isinstance(x, sizes.Size) else repr(x)}"
                for key, x in step.attrs.items()
            )
            if isinstance(step.op, VendorRoutine):
                given = self.spelled(arrays[: len(operands)]), self.spelled(arrays[len(operands) :])
                return self.add(f"run.vendor({name!r}, dict({attrs}), {', '.join(given)})")
            self.add(f"run.routine({name!r}, dict({attrs}), {failure}, {self.spelled(arrays)})")

    def _shown(self, step: ir.Check | ir.Display) -> str:
        texts = []
        for value, kind in zip(step.shown, step.message.types, strict=True):
            if kind.shape:
                texts.append(f"run.read{self.spelled((value[0], repr(kind.dtype.name), value[1]))}")
            else:
                texts.append(self.value(value) if isinstance(value, Var) else self.scalar(value))
        return f"failures + {self.message(step)}, {_listed(texts)}"


def cuda_source(program: Kernels, order: Sequence[Var], threads: int) -> Lowered:
    """`order` is that of the inputs, less those that are ignored. `threads` fill a block."""
    driver = _Driver(program, threads)
    lowered, driver.indent = driver.lowered, 0
    shapes = [buffer.shape for buffer in (*temporaries(program.items), *program.outputs)]
    shapes += (output.type.shape for output in lowered.outputs)
    used = set(parts([program.items, shapes]))
    lowered.inputs = [var for var in order if program.inputs[var] in used]
    lowered.array_dtypes = [getattr(program.inputs[var], "dtype", None) for var in lowered.inputs]
    lowered.written = [k for k, var in enumerate(lowered.inputs) if var.type.is_reference]
    lowered.takes_sequence = any(var.type.storage is Storage.SEQUENCE for var in lowered.inputs)
    lowered.constants = [literal.array for literal in driver.literals.values()]
    taken = [*(program.inputs[var] for var in lowered.inputs), *driver.literals]

    def finish() -> None:
        known = [buffer for buffer, output in program.outputs.items() if output.is_known]
        driver.allocate(known)
        results = [(x, out.type.shape) if x in known else x for x, out in program.outputs.items()]
        driver.add(f"return {driver.spelled(results)}")

    header = f"def entry({', '.join(['run', *map(driver.name, taken)])}):"
    driver.frame(header, program.items, finish)
    lowered.driver = "\n".join(driver.text) + "\n"
    return lowered
