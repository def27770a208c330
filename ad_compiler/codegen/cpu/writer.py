"""Writes blocks of the kernel IR: allocates and releases buffers, and reports failures.

A function that it writes returns 0, the number of an entry of `Lowered.failures`, or -1 if Python
code that it called has raised.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ad_compiler.codegen.cpu import loops
from ad_compiler.codegen.cpu.deferral import Deferral, deferrable_checks
from ad_compiler.codegen.cpu.drivers import Layout, layout_of
from ad_compiler.codegen.cpu.tuning import NEIGHBOURS
from ad_compiler.codegen.cpu.work import is_slight
from ad_compiler.codegen.kernels import steps as ir
from ad_compiler.codegen.kernels.nests import (
    COUNTERS,
    Buffer,
    Item,
    Nest,
    Step,
    nests_in,
    parts,
    steps,
    stores,
)
from ad_compiler.codegen.kernels.scalars import FAULT_WORD, Lines, type_name
from ad_compiler.codegen.kernels.steps import Kernels, Message, Output
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import Var
from ad_compiler.ir.origin import CompileError, Origin
from ad_compiler.ir.types import DType, Type, is_floating

# How each class of step is written: `rule(writer, step)`. That of `Nest` also serves a `Store`,
# and that of `Layout` a loop that is set apart.
RULES: dict[type, Callable[..., None]] = {}

_NO_MEMORY = "compiled code ran out of memory"


def writes(*kinds: type) -> Callable[[Any], Any]:
    def register(rule: Any) -> Any:
        RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


class HostCall(NamedTuple):
    """A call of a `HostRoutine`. Its table has an address and the extents of each of `arrays`,
    which end with the result, and then the attributes that are `sized`."""

    name: str
    arrays: list[tuple[DType, int]]  # with their ranks
    attrs: dict[str, Any]
    sized: list[str]


@dataclass
class Lowered:
    """The table of `entry` holds a word for each of `inputs`, `constants` and `outputs`."""

    source: str = ""
    parameters: list[Var] = field(default_factory=list)  # all, in the order of the program
    inputs: list[Var] = field(default_factory=list)
    strided: list[Var] = field(default_factory=list)  # the inputs that need not be contiguous
    constants: list[Any] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    failures: list[Message] = field(default_factory=list)
    displays: list[Message] = field(default_factory=list)
    host_calls: list[HostCall] = field(default_factory=list)
    calls_python: bool = False


@dataclass
class Module:
    """What the writers of a program and of the functions that it calls have in common."""

    lowered: Lowered
    has_calls: bool  # which only a large program keeps
    functions: dict[str, str] = field(default_factory=dict)  # by the text that follows the name
    drivers: set[str] = field(default_factory=set)  # the names of those that only launch others
    callees: dict[Kernels, tuple[str, list[Message]]] = field(default_factory=dict)
    serials: Iterator[int] = field(default_factory=itertools.count)


def buffers(item: Any) -> Iterator[Buffer]:
    """The buffers that must be alive during an item."""
    for part in dict.fromkeys(part for part in parts(item) if isinstance(part, Buffer)):
        yield part
        yield from buffers(part.owner)


class Writer:
    """Writes one function of the kernel IR, and the kernels that are outlined from it."""

    def __init__(self, kernels: Kernels, module: Module, is_callee: bool = False) -> None:
        self.module, self.lowered = module, module.lowered
        self.failures = [] if is_callee else module.lowered.failures
        self.layout = layout_of(kernels.items, is_callee)
        self.lines = Lines()
        self.lines.names_bounds = self.layout.outlines_all
        self.origin: Origin | None = None
        self.allocated: set[Buffer] = set(kernels.outputs)
        self.recursions: dict[Any, tuple[str, list[Any]]] = {}  # name and free variables, by label
        self.depth = "0"  # of recursion
        self.in_shared_loop = False
        self.deferral: Deferral | None = None  # of the loop that is being written
        self.leaving: Sequence[str] = ()  # the statements of a failure, where it cannot return yet
        self.cursors: dict[Step, str] = {}  # of each `Append` whose records were made in advance
        self.bodies: dict[Any, list[Any]] = {}
        self.literals = kernels.literals
        for step in steps(kernels.items):
            if isinstance(step, ir.Recursion):
                self.bodies.setdefault(step.label, []).append(step.body)
        self.outputs = kernels.outputs
        self.foreign = {*kernels.inputs.values(), *kernels.outputs, *self.literals}

    def function(self, stem: str, text: str) -> str:
        functions = self.module.functions
        return functions.setdefault(text, f"{stem}{len(functions)}")

    def for_each_element(self, count: str, arrays: Sequence[tuple[str, DType]], *body: str) -> None:
        """Run statements on `a[k]` and `b[k]`, in a function that all such loops share."""
        pairs = list(zip("ab", arrays, strict=False))
        if count == "1":
            for statement in body:
                for name, (pointer, _) in pairs:
                    statement = statement.replace(f"{name}[k]", f"({pointer})[0]")
                self.lines.add(statement)
            return
        header = [f"{name}: Unique[{type_name(dtype)}]" for name, (_, dtype) in pairs]
        lines = Lines()
        with lines.under("for k in range(count):"):
            for statement in body:
                lines.add(statement)
        function = self.function("each", lines.function(["count: i64", *header], "None"))
        self.lines.add(f"{function}({count}, {', '.join(pointer for pointer, _ in arrays)})")

    def callee(self, kernels: Kernels) -> tuple[str, list[Message]]:
        """The name of a function that the program calls, and the ways in which it may fail."""
        module = self.module
        if kernels not in module.callees:
            writer = Writer(kernels, module, is_callee=True)
            lines = writer.lines
            parameters = [*kernels.inputs.values(), *kernels.outputs, *writer.literals]
            header = ["ctx: Ptr[i64]", *lines.declarations(parameters)]
            writer.block(kernels.items)
            lines.add("return 0")
            stem = re.sub("[^A-Za-z0-9]", "_", f"call_{kernels.name}_")
            name = self.function(stem, lines.function(header, "i64"))
            module.drivers |= {name} if writer.layout.is_driver else set()
            module.callees[kernels] = name, writer.failures
        return module.callees[kernels]

    def free_in(self, *things: Any) -> list[Any]:
        """What `things` need of the variables and buffers that exist so far."""
        mentioned = dict.fromkeys(part for part in parts(things) if isinstance(part, Var | Buffer))
        mentioned |= dict.fromkeys(buffers(list(mentioned)))
        mentioned |= dict.fromkeys(parts([getattr(part, "shape", ()) for part in mentioned]))
        return [part for part in mentioned if part in self.lines.names and part not in COUNTERS]

    @contextmanager
    def new_function(self, lines: Lines | None = None) -> Iterator[Lines]:
        outer, self.lines = self.lines, lines or Lines()
        yield self.lines
        self.lines = outer

    def status_for(self, error: Any, template: str, types: Any = ()) -> int:
        message = Message(error, template, tuple(types), self.origin)
        if self.failures[-1:] != [message]:
            self.failures.append(message)
        return len(self.failures)

    def fail_if(
        self, condition: str, error: Any, template: str, types: Any = (), shown: Any = ()
    ) -> None:
        leaving = () if error is MemoryError else self.leaving
        if not (self.deferral or leaving or shown):
            return self.lines.add(f"return_if({condition}, {self.status_for(error, template)})")
        with self.lines.under(f"if {condition}:"):
            if self.deferral:
                self.deferral.end_iteration(self.lines)
                self.deferral.report(self.lines)
            self.show(shown, types)
            for statement in leaving or ["return {}"]:
                self.lines.add(statement.format(self.status_for(error, template, types)))

    def changes_arguments(self, body: Sequence[Item]) -> bool:
        changed = {store.target.buffer.memory for x in nests_in(body) for store, _ in stores(x)}
        changed.update(
            *(step.changes for step in steps(body) if not isinstance(step, ir.RoutineCall))
        )
        arguments = (x for x in self.foreign - self.outputs.keys() if isinstance(x, Buffer))
        return any(argument.memory in changed for argument in arguments)

    def deferred_in(self, loop: ir.Loop) -> frozenset[Step]:
        """The checks that can wait for the end of a loop that may be vectorised."""
        is_vector = is_slight(loop) and not loop.carries
        is_unseen = is_vector and not self.changes_arguments(loop.body)
        return deferrable_checks(loop) if is_unseen else frozenset()

    @contextmanager
    def iterating(self, loop: ir.Loop, header: str, may_defer: bool) -> Iterator[None]:
        """Around the body of a loop."""
        lines, checks = self.lines, self.deferred_in(loop) if may_defer else ()
        self.deferral = own = Deferral.begun(lines, checks) if checks else None
        with lines.under(header):
            if own:
                lines.add(f"{own.status} = 0")
            yield
            if own:
                own.end_iteration(lines)
        self.deferral = None
        if own:
            own.report(lines)

    def call(self, function: str, arguments: Sequence[str]) -> None:
        """Call a function that gives a status, and pass a failure on."""
        self.lines.add(f"pass_on({function}({', '.join(arguments)}), 0)")

    def out_of_memory_if(self, condition: str) -> None:
        self.fail_if(condition, MemoryError, _NO_MEMORY)

    def present(self, pointer: str) -> str:
        """An expression for `pointer`, which is null if memory ran out."""
        return f"or_return({pointer}, {self.status_for(MemoryError, _NO_MEMORY)})"

    @contextmanager
    def checking_memory(self) -> Iterator[None]:
        """Around all the code that one context runs."""
        is_on = self.lines.checks_memory
        if is_on:
            self.lines.add(f"ctx[{FAULT_WORD}] = 0")
            self.lines.add("poison_released(ctx, True)")
        yield
        if is_on:
            self.lines.add("poison_released(ctx, False)")
            self.fail_if(f"ctx[{FAULT_WORD}] != 0", SystemError, "an access left its buffer")

    def poll(self) -> None:
        """Let Ctrl-C through."""
        self.lines.add("return_if(interrupted(ctx), -1)")

    def show(self, shown: Sequence[Any], types: Sequence[Type]) -> None:
        """Put values in the context's words, where Python finds them."""
        lines, word = self.lines, 0
        for value, kind in zip(shown, types, strict=True):
            if kind.shape:
                texts = [f"address({lines.address(value[0])})", *map(lines.extent, value[1])]
            else:
                texts = [f"{'f64' if is_floating(kind.dtype) else 'i64'}({lines.scalar(value)})"]
            for text in texts:
                lines.add(f"{'cast(ctx, f64)' if text[:3] == 'f64' else 'ctx'}[{word}] = {text}")
                word += 1
        if word > FAULT_WORD:
            raise CompileError("this message has too many parts", "Split it.", self.origin)

    def allocate(self, name: str, buffer: Buffer, count: str | None = None) -> None:
        lines, itemsize = self.lines, buffer.dtype.itemsize
        nbytes = f"({count}) * {itemsize}" if count else lines.extent(buffer.size * itemsize)
        factors = [lines.extent(n) for n in buffer.shape if not isinstance(n, int)]
        static = sizes.static_size(tuple(n for n in buffer.shape if isinstance(n, int))) or 0
        if static >= 2**50:
            nbytes = "-1"
        elif len(factors) == 1 and static and not count:  # the product of extents may overflow
            nbytes = f"minimum({factors[0]}, {2**52 // static}) * {static * itemsize}"
        elif factors and not count:
            product = " * ".join(f"f64({factor})" for factor in factors)
            nbytes = f"select({product} * {static}.0 < 1e15, {nbytes}, -1)"
        block = self.present(f"alloc(ctx, {nbytes})")
        lines.add(f"{name} = cast({block}, {type_name(buffer.dtype)})")

    def define(self, result: Var | Buffer, text: str) -> None:
        """As a pointer of the right type, if the result is a buffer."""
        text = f"cast({text}, {type_name(result.dtype)})" if isinstance(result, Buffer) else text
        self.lines.add(f"{self.lines.name(result)} = {text}")

    def counted(self, block: Buffer) -> str:
        """A new counted reference to a block. Memory of the caller has none."""
        if block in self.foreign:
            return "null()"
        self.lines.add(f"retain(ctx, {self.lines.name(block)})")
        return self.lines.name(block)

    def _needs(self, item: Item) -> dict[Buffer, None]:
        """With what the recursive functions that it calls use."""
        calls = (step.label for step in steps([item]) if isinstance(step, ir.Recur))
        return dict.fromkeys(buffers([item, [self.bodies[label] for label in calls]]))

    def block(self, items: Sequence[Item]) -> None:
        lines, start = self.lines, len(self.lines.text)
        needs = [self._needs(item) for item in items]
        last = {buffer: position for position, used in enumerate(needs) for buffer in used}
        users = Counter(buffer for used in needs for buffer in used)
        counted: dict[Buffer, None] = {}
        for position, item in enumerate(items):
            self.origin = getattr(item, "origin", None) or self.origin
            own = buffers([item.arguments, item.results] if isinstance(item, Step) else item)
            new = [b for b in dict.fromkeys(own) if b.is_temporary and b not in self.allocated]
            self.allocated.update(new)
            private = [buffer for buffer in new if users[buffer] == 1]
            shrunk = loops.shrinkable(item, private) if isinstance(item, Nest) else {}
            for buffer in (buffer for buffer in new if buffer not in shrunk):
                name = lines.name(buffer)
                # Frames of a recursion stay small, since a thread's stack may be.
                if (
                    buffer.is_tiny
                    and not buffer.is_shared
                    and (self.depth == "0" or buffer.size == 1)
                ):
                    lines.add(f"{name} = stack({buffer.size}, {type_name(buffer.dtype)})")
                else:
                    self.origin = buffer.origin or self.origin
                    self.allocate(name, buffer)
                    counted[buffer] = None
            if isinstance(item, Step):
                counted.update({r: None for r in item.results if getattr(r, "counted", False)})
                RULES[Layout if item in self.layout.apart else type(item)](self, item)
            else:
                neighbours = items[max(position - NEIGHBOURS, 0) : position + NEIGHBOURS + 1]
                RULES[Nest](self, item, shrunk, neighbours)
            lines.known.clear()
            if done := [x for x in needs[position] if x in counted and last[x] == position]:
                lines.add(f"release_all(ctx, {', '.join(map(lines.name, done))})")
        if len(lines.text) == start:
            lines.add("pass")
