"""One generated function for each signature: it checks the guards, runs the program, and returns.

A call costs only what this function does, so it is straight-line code with no lookups by name.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ad_compiler.frontend.guards.watching import digest_in_python
from ad_compiler.frontend.outputs.unwinding import LOST
from ad_compiler.frontend.source.sources import caller_origin
from ad_compiler.frontend.specialize import Program
from ad_compiler.frontend.state import payloads
from ad_compiler.frontend.state.protocols import Epoch
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import Block, type_of
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import INDEX, Storage
from ad_compiler.runtime import native, reports
from ad_compiler.runtime.backends.aliasing import are_aliased, require_separate_elements, write_back
from ad_compiler.runtime.backends.native_backend import (
    NativeProgram,
    copied_block,
    residual_context,
)
from ad_compiler.runtime.backends.python_backend import PythonProgram

if TYPE_CHECKING:
    from ad_compiler.runtime.backends.cuda_backend import CudaProgram

MISS = object()
Runner: TypeAlias = "NativeProgram | PythonProgram | CudaProgram"
Launcher = Callable[[tuple[Any, ...], dict[str, Any], Any], Any]

_DENSE = 0x101  # NumPy's flags for C-contiguous and aligned
_WRITABLE = 0x400


# Errors that may come anywhere, and so with no report of the caller's objects.
_ABRUPT = (KeyboardInterrupt, MemoryError, RecursionError)
_UNFINISHED = (
    "The compiled call has not changed lists, dicts, attributes or globals, nor run its `finally` "
    "blocks. What it wrote to arrays stays written."
)


def _lost(error: BaseException) -> CompileError:
    return CompileError(LOST[0].format(type(error).__name__), LOST[1], caller_origin())


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines or ["pass"]]


def _guard_lines(guards: Sequence[str], failure: str) -> list[str]:
    lines = [f"if not ({g[1:]}): return {failure}" if g[0] == "?" else g for g in guards]
    return ["try:", *_indented(lines), "except Exception:", f"    return {failure}"]


class _Writer:
    def __init__(self, program: Program, body: Block, runner: Runner) -> None:
        self.program, self.body, self.runner = program, body, runner
        self.entries = list(program.inputs.parameters.values())
        self.constant = program.inputs.constant
        used = [k for k in runner.positions if self.entries[k].is_array]
        self.held = [k for k in used if self.entries[k].stable]
        self.varying = [k for k in used if not self.entries[k].stable]
        # A derivative by an array that is never read still depends on what that overlaps.
        unread = [k for k, entry in enumerate(self.entries) if entry.is_array and k not in used]
        self.owned = self.held + [k for k in unread if self.entries[k].stable]
        self.given = self.varying + [k for k in unread if not self.entries[k].stable]
        self.texts = [entry.text for entry in self.entries]
        self.watched = program.inputs.watched.settled()
        is_native = self.watched and not isinstance(runner, PythonProgram)
        self.digest = self.constant(native.digest_function() if is_native else digest_in_python)
        self.lines: list[str] = []
        self.afterwards: list[str] = []

    def _data(self, position: int) -> Any:
        example = self.entries[position].example
        return getattr(example, "_data", example)

    def _is_written(self, position: int) -> bool:
        return self.body.params[position].type.is_reference

    def refresh(self) -> list[str]:
        """Rechecks what `Versioned` objects hold, and notes the arrays of the Parameters."""
        arrays = "".join(f"{self.texts[k]}, " for k in self.owned)
        # Either way, a Parameter that is on the other side is brought over.
        count = len(self.held)
        table = f"struct.pack('{count}q', *map(id, map(np.asarray, owned[:{count}])))"
        owning = [f"owned = ({arrays})", f"table, known = {table}, set(map(id, owned))"]
        if not isinstance(self.runner, NativeProgram | PythonProgram):
            holders = ", ".join(self.entries[k].holder for k in self.held)
            # `hold` replaces the storage, and a reference to the old one would count as a view.
            arrays = "".join(f"{self.entries[k].holder}._data, " for k in self.owned)
            owning = [
                f"table, owned = {self.constant(self.runner)}.hold({holders}), ({arrays})",
                "known = {id(y) for x in owned for y in (x, getattr(x, 'mirror', None))}",
            ]
        return [
            "token = Epoch.token",
            f"seen = {self.constant(self.watched)}.snapshot({self.digest})",
            *_guard_lines(list(self.program.inputs.guards[True]), "None"),
            *owning,
            "state[0] = fresh = token, owned, known, table, *seen",
            "return fresh",
        ]

    def launch(self, count: int, has_keywords: bool, carefully: Launcher) -> list[str]:
        arguments = "".join(f"a{position}, " for position in range(count))
        shape = [
            f"{arguments}= args" if count else "?not args",
            *["?not kwargs"] * (not has_keywords),
        ]
        is_old = "current[0] is not Epoch.token"
        is_old += f" or {self.digest}(current[4]) != current[5]" * bool(self.watched)
        self.lines = [
            "current = state[0]",
            f"if ({is_old}) and (current := refresh()) is None: return MISS",
            *_guard_lines([*shape, *self.program.inputs.guards[False]], "MISS"),
        ]
        self._check_aliasing()
        guards, self.lines = self.lines, []
        if isinstance(self.runner, NativeProgram):
            self._make_dense()
            self._run_native(self.runner)
        elif isinstance(self.runner, PythonProgram):
            self._make_dense()
            self._run_python(self.runner)
        else:
            self._run_cuda(self.runner)
        program, results = self.program, self.program.results
        ending = [*results.statements, f"return {results.value}"]
        if program.failure is not None:
            ending[-1] = f"raise {self.constant(program.failure)}"
        if not (program.is_exposed or results.changes_objects):
            return [*guards, *self.lines, *ending]
        lines = [*guards, *[f"report = {self.constant(reports.expect)}()"] * bool(program.reports)]
        lines += ["try:", *_indented(self.lines), f"except {self.constant(_ABRUPT)} as error:"]
        lines += _indented([f"error.add_note({self.constant(_UNFINISHED)})", "raise"])
        if program.is_exposed and not program.is_careful:
            again = f"return {self.constant(carefully)}(args, kwargs, target)"
            return [*lines, "except Exception:", "    pass", "else:", *_indented(ending), again]
        return [*lines, "except Exception as error:", *_indented(self._unwinding()), *ending]

    def _unwinding(self) -> list[str]:
        """Leave the caller's objects as the program's last report has them."""
        lines, constant = [], self.constant
        if unreported := self.program.unreported:
            test = f"isinstance(error, {constant(unreported)})"
            lines.append(f"if {test}: raise {constant(_lost)}(error) from error")
        for number, report in self.program.reports.items():
            outputs = [
                f"{name} = np.asarray(report[{k}], {constant(type_of(operand).dtype)})"
                for k, (operand, name) in enumerate(report.outputs.items(), 1)
            ]
            raising = [f"raise {constant(payloads.completed)}(error, *{report.value})"]
            body = [*outputs, *report.statements, *raising * report.has_value]
            lines += [f"if report[0] == {number}:", *_indented(body)]
        return [*lines, "raise"]

    def _check_aliasing(self) -> None:
        written = tuple(map(self._is_written, (*self.given, *self.owned)))
        names = [self.texts[k] for k in self.given]
        if not (names and len(written) > 1 and any(written)):
            return
        doubts = [f"{name}.base is not None" for name in names]
        doubts += [f"id({name}) in current[2]" for name in names if self.owned]
        doubts += [f"len({{{', '.join(f'id({name})' for name in names)}}}) < {len(names)}"] * (
            len(names) > 1
        )
        arguments = f"({', '.join(names)}, *current[1]), {written}, {len(names)}"
        test = f"{self.constant(are_aliased)}({arguments})"
        self.lines.append(f"if ({' or '.join(doubts)}) and {test}: return MISS")

    def _make_dense(self) -> None:
        for position in self.varying:
            given, dtype = self.texts[position], self.body.params[position].type.dtype
            own = self.texts[position] = f"d{position}"
            flags = _DENSE | _WRITABLE * self._is_written(position)
            is_usable = (
                f"{given}.flags.num & {flags} == {flags}"
                if self._data(position).dtype == dtype
                else "False"
            )
            copied = f"np.array({given}, {self.constant(dtype)}, order='C')"
            self.lines.append(f"{own} = {given} if {is_usable} else {copied}")
            if self._is_written(position):
                copying = [*self._writing_guards(position, given), f"b{position} = {own}.copy()"]
                self.lines += [f"if {own} is not {given}:", *_indented(copying)]
                call = f"{self.constant(write_back)}({given}, b{position}, {own})"
                self.afterwards.append(f"if {own} is not {given}: {call}")

    def _writing_guards(self, position: int, given: str) -> list[str]:
        """A program that may write to a read-only array is another one, which checks each write."""
        lines = [f"{self.constant(require_separate_elements)}({given})"]
        if not self.entries[position].is_read_only:
            lines.insert(0, f"if not {given}.flags.writeable: return MISS")
        return lines

    def _argument(self, position: int) -> str:
        """A parameter as the readable source takes it."""
        kind = self.body.params[position].type
        text = (
            f"np.asarray(current[1][{self.held.index(position)}])"
            if position in self.held
            else self.texts[position]
        )
        if position in (*self.held, *self.varying):
            if kind.is_scalar:
                return f"{text}[()]"
            return f"{text}.copy()" if self._keeps_residuals() and kind.is_value else text
        return f"int({text})" if kind == INDEX else f"{self.constant(kind.dtype.type)}({text})"

    def _keeps_residuals(self) -> bool:
        return any(type_of(result).storage is Storage.SEQUENCE for result in self.body.results)

    def _adjoint(self, position: int) -> str:
        """The function that takes the residuals which are this result."""
        return self.constant(self.body.results[position].node.attrs["adjoint"])  # type: ignore[union-attr]

    def _run_python(self, runner: PythonProgram) -> None:
        arguments = ", ".join(
            [repr(runner.source.main.name), *map(self._argument, runner.positions)]
        )
        call = f"outputs = {self.constant(runner)}.run({arguments})"
        self.lines += ["try:", f"    {call}", "finally:", *_indented(self.afterwards)]
        for k, result in enumerate(map(type_of, self.body.results)):
            array = f"np.array(outputs[{k}], {self.constant(result.dtype)}, order='C')"
            if not result.is_value:
                array = f"(outputs[{k}], {self.constant(runner)}, {self._adjoint(k)})"
            self.lines.append(f"o{k} = {array}")

    def _run_cuda(self, runner: CudaProgram) -> None:
        for position in filter(self._is_written, self.varying):
            self.lines += self._writing_guards(position, self.texts[position])
        values = "".join(f"{self.texts[k]}, " for k in runner.positions[len(self.held) :])
        results = list(enumerate(map(type_of, self.body.results)))
        plain = {
            k for k, kind in results if kind.is_value and f"o{k}" in self.program.results.plain
        }
        # A failure must be known before the caller's objects are changed.
        waits = self.program.is_exposed or self.program.results.changes_objects
        arguments = f"current[3], ({values}), {self.constant(plain)}, {waits}"
        names = ", ".join(f"o{k}" for k, _ in results)
        self.lines.append(f"[{names}] = {self.constant(runner)}.call({arguments})")
        for k in (k for k, kind in results if not kind.is_value):
            self.lines.append(f"o{k} = o{k}, {self.constant(runner)}, {self._adjoint(k)}")

    def _run_native(self, runner: NativeProgram) -> None:
        lowered, constant, lines = runner.lowered, self.constant, self.lines
        words, codes = [], ""
        for position in runner.positions[len(self.held) :]:
            text, kind = self.texts[position], self.body.params[position].type
            words.append(f"id({text})" if position in self.varying else text)
            codes += "d" if position not in self.varying and kind.dtype.kind == "f" else "q"
        words += [str(id(array)) for array in lowered.constants]
        names = dict(zip(lowered.parameters, self.texts, strict=True))
        for k, output in enumerate(lowered.outputs):
            dtype, shape, _ = (
                output.type if output.is_known else INDEX.with_shape((1 + output.type.rank,))
            )
            extents = "".join(f"{sizes.spell(extent, names.__getitem__)}, " for extent in shape)
            lines.append(f"o{k} = empty(({extents}), {constant(dtype)})")
            words.append(f"id(o{k})")
        codes = codes.ljust(len(words), "q")
        table = f"{constant(struct.Struct(codes).pack)}({', '.join(words)})"
        table = f"current[3] + {table}" if self.held else table
        context = residual_context if self._keeps_residuals() else native.thread_context
        lines.append(f"context = {constant(context)}()")
        lines += [f"{constant(runner)}.listen(context)"] * runner.calls_python
        lines += [f"status = {constant(runner.entry)}(context.address, {table})", *self.afterwards]
        lines.append(f"if status: {constant(runner)}.fail(context, status)")
        reported = [
            (k, output.type) for k, output in enumerate(lowered.outputs) if not output.is_known
        ]
        for k, kind in reported:
            array = f"{constant(copied_block)}(o{k}[0], o{k}[1:].tolist(), {constant(kind.dtype)})"
            if not kind.is_value:
                array = f"(int(o{k}[0]), context, {self._adjoint(k)})"
            lines.append(f"o{k} = {array}")
        lines += ["context.reset()"] * (bool(reported) and not self._keeps_residuals())


def build_launcher(
    program: Program,
    body: Block,
    runner: Runner,
    count: int,
    has_keywords: bool,
    carefully: Launcher,
) -> Launcher:
    """`body` is the program after differentiation. The launcher gives `MISS` if a guard fails.

    `carefully` makes the call again with a careful program, after one that was not has failed.
    """
    writer = _Writer(program, body, runner)
    functions = {
        "refresh()": writer.refresh(),
        "launch(args, kwargs, target)": writer.launch(count, has_keywords, carefully),
    }
    text = "".join(
        f"def {header}:\n" + "".join(f"    {line}\n" for line in lines)
        for header, lines in functions.items()
    )
    namespace = {"Epoch": Epoch, "MISS": MISS, "np": np, "empty": np.empty, "struct": struct}
    namespace |= {"state": [(None,)], **program.inputs.constants}
    exec(compile(text, "<ad_compiler launcher>", "exec"), namespace)
    return namespace["launch"]  # type: ignore[return-value]
