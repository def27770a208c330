"""The function that runs a program: control flow, memory management and calls of kernels.

It returns 0, or the number of an entry of `Lowered.failures`.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import astunparse

from ad_compiler.codegen.cpu import loops, outlining
from ad_compiler.codegen.cpu.scalars import CHECKED, FAULT_WORD, Lines, type_name
from ad_compiler.codegen.kernels.lowering import WORD, Kernels, Output
from ad_compiler.codegen.kernels.nests import (
    COUNTERS,
    Address,
    Buffer,
    Item,
    Nest,
    Step,
    Store,
    parts,
)
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import Const, Var
from ad_compiler.ir.origin import CompileError, Origin
from ad_compiler.ir.types import TINY, Type

# A nest with no more work than this stays in the driver, where LLVM can unroll it.
LARGEST_INLINE_WORK = 2000
# The words of a context through which values reach Python.
MESSAGE_WORDS = FAULT_WORD
DEEPEST_RECURSION = 1000  # as Python's default


class Message(NamedTuple):
    """`template.format(*values)`, for values of `types` that the context's words describe."""

    error: type[BaseException] | None
    template: str
    types: Sequence[Type]
    origin: Origin | None


@dataclass
class Lowered:
    """The table of `entry` holds a word for each of `inputs`, `constants` and `outputs`."""

    source: str = ""
    parameters: list[Var] = field(default_factory=list)  # all, in the order of the program
    inputs: list[Var] = field(default_factory=list)
    constants: list[Any] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    failures: list[Message] = field(default_factory=list)
    displays: list[Message] = field(default_factory=list)


def _buffers(item: Any) -> Iterator[Buffer]:
    """The buffers that must be alive during an item."""
    for part in dict.fromkeys(part for part in parts(item) if isinstance(part, Buffer)):
        yield part
        yield from _buffers(part.owner)


def _steps(items: Sequence[Item]) -> Iterator[Step]:
    for item in items:
        if isinstance(item, Step):
            yield item
            for block in item.blocks:
                yield from _steps(block)


class _Driver:
    def __init__(self, kernels: Kernels) -> None:
        self.lowered = Lowered(
            parameters=list(kernels.inputs), outputs=list(kernels.outputs.values())
        )
        self.lines = Lines()
        self.functions: dict[str, str] = {}  # the name of each kernel, by its text
        self.recursive_texts: list[str] = []
        self.recursions: dict[Any, tuple[str, list[Any]]] = {}
        self.origin: Origin | None = None
        self.allocated: set[Buffer] = set(kernels.outputs)
        self.depth = "0"
        steps = list(_steps(kernels.items))
        self.shared = {
            step.arguments[-1 if step.kind != "report" else 1]
            for step in steps
            if step.kind in ("share", "keep", "report")
        }
        self.captured: dict[Any, list[Any]] = {}
        for step in steps:
            if step.kind == "function":
                self.captured.setdefault(step.attrs["label"], []).append(step.blocks)
        self.literals = {s.results[0]: s.attrs["literal"] for s in steps if s.kind == "constant"}
        self.foreign = {*kernels.inputs.values(), *kernels.outputs, *self.literals}

    def fail_if(
        self, condition: str, error: Any, template: str, types: Any = (), shown: Any = ()
    ) -> None:
        message, failures = (
            Message(error, template, tuple(types), self.origin),
            self.lowered.failures,
        )
        if failures[-1:] != [message]:
            failures.append(message)
        self.lines.add(f"if {condition}:")
        self.lines.indent += 1
        self.show(shown, types)
        self.lines.add(f"return {len(failures)}")
        self.lines.indent -= 1

    def out_of_memory_if(self, condition: str) -> None:
        self.fail_if(condition, MemoryError, "compiled code ran out of memory")

    def show(self, shown: Sequence[Any], types: Sequence[Type]) -> None:
        lines, word = self.lines, 0
        for value, kind in zip(shown, types, strict=True):
            if kind.shape:
                texts = [f"address({lines.address(value[0])})", *map(lines.extent, value[1])]
            else:
                texts = [f"{'f64' if kind.dtype.kind == 'f' else 'i64'}({lines.scalar(value)})"]
            for text in texts:
                lines.add(f"{'cast(ctx, f64)' if text[:3] == 'f64' else 'ctx'}[{word}] = {text}")
                word += 1
        if word > MESSAGE_WORDS:
            raise CompileError("this message has too many parts", "Split it.", self.origin)

    def allocate(self, name: str, buffer: Buffer, count: str | None = None) -> None:
        lines, itemsize = self.lines, buffer.dtype.itemsize
        nbytes = f"({count}) * {itemsize}" if count else lines.extent(buffer.size * itemsize)
        factors = [f"f64({lines.extent(n)})" for n in buffer.shape if not isinstance(n, int)]
        if factors and not count:  # the product of extents may overflow
            static = sizes.product(n for n in buffer.shape if isinstance(n, int))
            nbytes = f"select({' * '.join(factors)} * {static}.0 < 1e15, {nbytes}, -1)"
        elif not count and buffer.size >= 2**50:  # type: ignore[operator]
            nbytes = "-1"
        lines.add(f"{name} = cast(alloc(ctx, {nbytes}), {type_name(buffer.dtype)})")
        self.out_of_memory_if(f"is_null({name})")

    def _needs(self, item: Item) -> dict[Buffer, None]:
        """With what the recursive functions that it calls use."""
        calls = (step for step in _steps([item]) if step.kind == "recur")
        captured = [self.captured.get(step.attrs["label"], ()) for step in calls]
        return dict.fromkeys(_buffers([item, captured]))

    def block(self, items: Sequence[Item]) -> None:
        lines, start = self.lines, len(self.lines.text)
        needs = [self._needs(item) for item in items]
        last = {buffer: position for position, used in enumerate(needs) for buffer in used}
        users = Counter(buffer for used in needs for buffer in used)
        counted: dict[Buffer, None] = {}
        for position, item in enumerate(items):
            self.origin = getattr(item, "origin", None) or self.origin
            own = [item.arguments, item.results] if isinstance(item, Step) else item
            new = [
                b
                for b in dict.fromkeys(_buffers(own))
                if b.is_temporary and b not in self.allocated
            ]
            self.allocated.update(new)
            shrunk = (
                loops.shrinkable(item, [b for b in new if users[b] == 1])
                if isinstance(item, Nest)
                else {}
            )
            for buffer in new:
                size = sizes.static_size(buffer.shape)
                if buffer in shrunk:
                    continue
                if size is not None and size <= TINY and buffer not in self.shared:
                    lines.add(f"{lines.name(buffer)} = stack({size}, {type_name(buffer.dtype)})")
                else:
                    self.origin = buffer.origin or self.origin
                    self.allocate(lines.name(buffer), buffer)
                    counted[buffer] = None
            if isinstance(item, Step):
                counted.update(
                    dict.fromkeys(r for r in item.results if getattr(r, "counted", False))
                )
                getattr(self, f"_{item.kind}")(item, *item.arguments)
            else:
                self.nest(item, shrunk)
            lines.known.clear()
            for buffer in [b for b in counted if last[b] == position]:
                lines.add(f"release(ctx, {lines.name(buffer)})")
                del counted[buffer]
        if len(lines.text) == start:
            lines.add("pass")

    def nested(self, header: str, items: Sequence[Item], *first: str) -> None:
        self.lines.add(header)
        self.lines.indent += 1
        for line in first:
            self.lines.add(line)
        self.block(items)
        self.lines.indent -= 1

    def nest(self, nest: Nest | Store, shrunk: dict[Buffer, tuple[int, int]]) -> None:
        lines = self.lines
        if isinstance(nest, Nest):
            registers = [buffer for buffer, (_, size) in shrunk.items() if size == 1]
            nest = loops.collapsed(nest, registers)
        work = loops.work(nest)
        if isinstance(nest, Store) or (isinstance(work, int) and work <= LARGEST_INLINE_WORK):
            loops.declare_shrunk(lines, shrunk)
            return loops.write_item(lines, nest, {})
        kernel = outlining.outline(nest, shrunk)
        function = self.functions.setdefault(kernel.text, f"kernel{len(self.functions)}")
        copies: dict[Any, str] = {buffer: lines.fresh("partial") for buffer in kernel.partial}
        arguments = [copies.get(part) or lines.name(part) for part in kernel.arguments]
        arguments[:0] = ["ctx"] * lines.checks_memory
        if not kernel.may_be_shared:
            return lines.add(f"{function}({', '.join(arguments)})")
        pieces, count = lines.fresh("pieces"), lines.extent(nest.extent)
        most = f"floordiv({lines.extent(work)}, {outlining.LEAST_SHARED_WORK // 2})"
        lines.add(f"{pieces} = maximum(minimum(minimum(threads(ctx), {count}), {most}), 1)")
        for buffer, copy in copies.items():
            self.allocate(copy, buffer, f"{pieces} * ({lines.extent(outlining.padded(buffer))})")
        lines.add(f"parallel({', '.join(['ctx', function, count, pieces, *arguments])})")
        for buffer, copy in copies.items():
            total, share = (
                f"{lines.name(buffer)}[k]",
                f"{copy}[piece * ({lines.extent(outlining.padded(buffer))}) + k]",
            )
            lines.add(f"for piece in range({pieces}):")
            lines.add(f"    for k in range({lines.extent(buffer.size)}):")
            combined = loops.combined(kernel.partial[buffer], total, share, buffer.dtype, False)
            lines.add(f"        {total} = {combined}")
            lines.add(f"release(ctx, {copy})")

    def define(self, step: Step, text: str) -> str:
        """Assign the step's result, as a pointer of the right type if it is a buffer."""
        result = step.results[0]
        name = self.lines.name(result)
        self.lines.add(
            f"{name} = cast({text}, {type_name(result.dtype)})"
            if isinstance(result, Buffer)
            else f"{name} = {text}"
        )
        return name

    def _let(self, step: Step, value: Any) -> None:
        self.define(step, self.lines.scalar(value))

    _assign = _let

    def _declare(self, step: Step) -> None:
        """Nothing is left to do for a buffer that has been mentioned."""

    _constant = _declare

    def _block_pointer(self, block: Buffer) -> str:
        """A new counted reference to a block. Memory of the caller has none."""
        if block in self.foreign:
            return "null()"
        self.lines.add(f"retain({self.lines.name(block)})")
        return self.lines.name(block)

    def _share(self, step: Step, block: Buffer) -> None:
        self.define(step, self._block_pointer(block))

    def _take(self, step: Step, carrier: Buffer) -> None:
        self.define(step, self.lines.name(carrier))

    def _borrow(self, step: Step, address: Var) -> None:
        self.define(step, f"null() + {self.lines.name(address)}")

    def _point(self, step: Step, address: Any) -> None:
        self.define(step, self.lines.address(address))

    def _if(self, step: Step, flag: Any) -> None:
        self.nested(f"if {self.lines.scalar(flag)}:", step.blocks[0])
        if step.blocks[1]:
            self.nested("else:", step.blocks[1])

    def _loop(self, step: Step, start: Any, stop: Any, flag: Var | None) -> None:
        lines, stride, (body,) = self.lines, step.attrs["step"], step.blocks
        index, first = lines.name(step.results[0]), []
        if stop is None:
            header = f"while {lines.name(flag)}:"  # type: ignore[arg-type]
        else:
            if step.attrs["reverse"]:
                last = start + (sizes.trip_count(start, stop, stride) - 1) * stride
                start, stop, stride = last, start - stride, -stride
            header = f"for {index} in range({lines.extent(start)}, {lines.extent(stop)}, {stride}):"
            first += [f"if not {lines.name(flag)}:", "    break"] if flag else []
        is_outer = any(inner.kind in ("loop", "gemm") for inner in _steps(body))
        if (
            stop is None
            or is_outer
            or any(not isinstance(loops.work(x), int) for x in body if isinstance(x, Nest))
        ):
            first += ["if interrupted(ctx):", "    return -1"]
        self.nested(header, body, *first)

    def _sequence(self, step: Step, expected: Any) -> None:
        name = self.define(step, f"seq_new(ctx, {self.lines.scalar(expected)})")
        self.out_of_memory_if(f"is_null({name})")

    def _length(self, step: Step, sequence: Buffer) -> None:
        self.define(step, f"seq_length({self.lines.name(sequence)})")

    def _append(self, step: Step, sequence: Buffer) -> None:
        record = step.attrs["record"]
        name = self.define(
            step, f"seq_append(ctx, {self.lines.name(sequence)}, {record.size}, {record.owned})"
        )
        self.out_of_memory_if(f"is_null({name})")

    def _record(self, step: Step, sequence: Buffer, index: Any) -> None:
        name, position = self.lines.name(sequence), self.lines.scalar(index)
        if self.lines.checks_memory:
            position = f"checked(ctx, {position}, seq_length({name}))"
        self.define(step, f"seq_record({name}, {position}, {step.attrs['record'].size})")

    def _field(self, step: Step, record: Buffer) -> None:
        self.define(step, f"{self.lines.name(record)} + {step.attrs['at']}")

    def _keep(self, step: Step, record: Buffer, block: Buffer) -> None:
        pointer = self._block_pointer(block)
        self.lines.add(
            f"store_pointer({self.lines.name(record)}, {step.attrs['at'] // WORD}, {pointer})"
        )

    def _fetch(self, step: Step, record: Buffer) -> None:
        name = self.define(
            step, f"load_pointer({self.lines.name(record)}, {step.attrs['at'] // WORD})"
        )
        self.lines.add(f"retain({name})")

    def _note(self, step: Step, record: Buffer, address: Any, *strides: Any) -> None:
        lines, slot = self.lines, step.attrs["at"] // WORD
        lines.add(f"store_pointer({lines.name(record)}, {slot}, {lines.address(address)})")
        for place, stride in enumerate(strides, slot + 1):
            lines.add(f"cast({lines.name(record)}, i64)[{place}] = {lines.extent(stride)}")

    def _recall(self, step: Step, record: Buffer) -> None:
        lines, slot = self.lines, step.attrs["at"] // WORD
        self.define(step, f"load_pointer({lines.name(record)}, {slot})")
        for place, stride in enumerate(step.results[1:], slot + 1):
            lines.add(f"{lines.name(stride)} = cast({lines.name(record)}, i64)[{place}]")

    def _report(self, step: Step, report: Buffer, block: Buffer, *shape: Any) -> None:
        """The block is kept until the caller has copied it and reset the context."""
        words = [f"address({self._block_pointer(block)})", *map(self.lines.extent, shape)]
        for place, word in enumerate(words):
            self.lines.add(f"{self.lines.name(report)}[{place}] = {word}")

    def _gemm(self, step: Step, batch: Any, extents: Any, matrices: Any) -> None:
        lines, (*outer, inner) = self.lines, batch or [(1, 0, 0, 0)]
        for depth, (count, *_) in enumerate(outer):
            lines.add(f"for {lines.name(COUNTERS[depth])} in range({lines.extent(count)}):")
            lines.indent += 1
        arguments = list(map(lines.extent, (*inner, *extents)))
        for position, (address, *strides) in enumerate(matrices, 1):
            shift = sum(
                sizes.of(COUNTERS[depth]) * steps[position] for depth, steps in enumerate(outer)
            )
            arguments += [
                lines.address(address._replace(offset=address.offset + shift)),
                *map(lines.extent, strides),
            ]
        self.out_of_memory_if(
            f"gemm_batched(ctx, {', '.join(arguments)}, {step.attrs['accumulate']}) < 0"
        )
        lines.indent -= len(outer)

    def _nonzero(self, step: Step, mask: Any, count: Any, found: Any) -> None:
        lines, cursor = self.lines, self.lines.fresh("found")
        lines.add(f"{cursor} = {lines.address(found)}")
        lines.add(f"for k in range({lines.extent(count)}):")
        lines.add(f"    if ({lines.address(mask)})[k]:")
        lines.add(f"        {cursor}[0] = k")
        lines.add(f"        {cursor} = {cursor} + 1")

    def _routine(self, step: Step, *arguments: Any) -> None:
        lines, op, status = self.lines, step.attrs["op"], self.lines.fresh("status")
        texts = [lines.address(x) if isinstance(x, Address) else lines.extent(x) for x in arguments]
        lines.add(f"{status} = {op.native}(ctx, {', '.join(texts)})")
        self.out_of_memory_if(f"{status} < 0")
        if op.failure:
            self.fail_if(f"{status} > 0", *op.failure)

    def _check(self, step: Step, flag: Any, *shown: Any) -> None:
        # Never a literal, which would make Python's compiler drop the code that follows.
        condition = (
            "not is_null(ctx)" if isinstance(flag, Const) else f"not {self.lines.scalar(flag)}"
        )
        self.fail_if(
            condition, step.attrs["error"], step.attrs["message"], step.attrs["types"], shown
        )

    def _display(self, step: Step, *shown: Any) -> None:
        self.show(shown, step.attrs["types"])
        self.lines.add(f"if call_python(ctx, {len(self.lowered.displays)}) != 0:")
        self.lines.add("    return -1")
        self.lowered.displays.append(
            Message(None, step.attrs["template"], step.attrs["types"], step.origin)
        )

    def _function(self, step: Step) -> None:
        outer, (body,), depth = self.lines, step.blocks, self.depth
        others = [
            self.recursions.get(inner.attrs["label"], ("", []))[1]
            for inner in _steps(body)
            if inner.kind == "recur"
        ]
        mentioned = dict.fromkeys(
            part for part in parts([body, others]) if isinstance(part, Var | Buffer)
        )
        mentioned |= dict.fromkeys(
            parts([part.shape for part in mentioned if isinstance(part, Buffer)])
        )
        mentioned |= dict.fromkeys(_buffers(list(mentioned)))
        free = [part for part in mentioned if part in outer.names and part not in COUNTERS]
        self.recursions[step.attrs["label"]] = (name := outer.fresh("recursive"), free)
        self.lines, self.depth = Lines(), "depth + 1"
        self.lines.count = outer.count
        header = ["ctx: Ptr[i64]", "depth: i64", "result: Ptr[i64]"]
        for part in (step.results[0], *free):
            kind = (
                type_name(part.type.dtype)
                if isinstance(part, Var)
                else f"Ptr[{type_name(part.dtype)}]"
            )
            header.append(f"{self.lines.name(part)}: {kind}")
        self.fail_if(
            f"depth > {DEEPEST_RECURSION}", RecursionError, "maximum recursion depth exceeded"
        )
        self.lines.add("if interrupted(ctx):\n        return -1")
        self.block(body)
        self.recursive_texts.append(
            "\n".join(
                [f"def {name}({', '.join(header)}) -> i64:", *self.lines.text, "    return 0"]
            )
        )
        outer.count, self.lines, self.depth = self.lines.count, outer, depth

    def _return(self, step: Step, results: Buffer) -> None:
        self.lines.add(f"store_pointer(result, 0, {self._block_pointer(results)})")

    def _recur(self, step: Step, arguments: Buffer) -> None:
        lines, (name, free) = self.lines, self.recursions[step.attrs["label"]]
        slot, status = lines.fresh("slot"), lines.fresh("status")
        lines.add(f"{slot} = stack(1, i64)")
        texts = ["ctx", self.depth, slot, *map(lines.name, (arguments, *free))]
        lines.add(f"{status} = {name}({', '.join(texts)})")
        lines.add(f"if {status} != 0:")
        lines.add(f"    return {status}")
        self.define(step, f"load_pointer({slot}, 0)")


def native_source(kernels: Kernels, order: Sequence[Var]) -> Lowered:
    """`order` is that of the inputs in the table. Those that the program ignores are left out."""
    driver = _Driver(kernels)
    lowered, lines = driver.lowered, driver.lines
    used = set(parts(kernels.items))
    buffers = [part for part in used if isinstance(part, Buffer)]
    used.update(parts([b.shape for b in buffers if b.is_temporary or lines.checks_memory]))
    lowered.inputs = [var for var in order if kernels.inputs[var] in used]
    lowered.constants = [literal.array for literal in driver.literals.values()]
    table = [*(kernels.inputs[var] for var in lowered.inputs), *driver.literals, *kernels.outputs]
    for slot, part in enumerate(table):
        if isinstance(part, Buffer):
            text = f"array_data(table, {slot}, {type_name(part.dtype)})"
        else:
            words = "cast(table, f64)" if part.type.dtype.kind == "f" else "table"
            text = f"{type_name(part.type.dtype)}({words}[{slot}])"
        lines.add(f"{lines.name(part)} = {text}")
    if lines.checks_memory:
        lines.add(f"ctx[{FAULT_WORD}] = 0")
    driver.block(kernels.items)
    if lines.checks_memory:
        driver.fail_if(f"ctx[{FAULT_WORD}] != 0", SystemError, "an access left its buffer")
    entry = ["def entry(ctx: Ptr[i64], table: Ptr[i64]) -> i64:", *lines.text, "    return 0"]
    functions = [f"def {name}{text}" for text, name in driver.functions.items()]
    functions[:0] = [CHECKED] * lines.checks_memory
    tree = ast.parse("\n".join([*functions, *driver.recursive_texts, *entry]))
    # Its full parentheses show the order of rounding.
    lowered.source = astunparse.unparse(tree).strip() + "\n"
    return lowered
