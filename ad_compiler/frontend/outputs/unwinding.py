"""What a failure at run time leaves behind.

A compiled call changes the caller's lists, dicts and attributes only when it returns, and a failed
check leaves it at once. So a *careful* program has a branch before each check, which is taken only
if the check is about to fail. That branch runs the `finally` blocks and `with` exits that are open,
and reports the state of the caller's objects, which the launcher then writes back.

A program that writes to no array of the caller's and prints nothing need not be careful: when it
fails, nothing has happened yet, and its careful version is compiled and run in its place.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from numpy.linalg import LinAlgError

from ad_compiler.frontend.control.machine import Machine, negated
from ad_compiler.frontend.outputs.results import Results
from ad_compiler.frontend.state.failures import READ_ONLY
from ad_compiler.frontend.state.layouts import view_chain
from ad_compiler.frontend.state.values import Text
from ad_compiler.ir.builder import Builder
from ad_compiler.ir.nodes import IF, RECUR, RECURSIVE, Block, Const, Node, Op, Operand, Var, type_of
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import INT64
from ad_compiler.primitives import callouts, markers, matrices, memory
from ad_compiler.primitives.core import Role, Term, role_of
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import Staged, integer, require, settled

# The values and statements of all the reports of one program, which bounds its growth.
MOST_REPORTED = 6000

_LASTING = (Role.EFFECT, Role.STORE)
LOST = (
    "this {} comes where compiled code cannot leave the caller's objects as Python would",
    "Test for the condition before changing them, or make the changes after the call.",
)


class Unwinder(Builder):
    """The frontend's builder. It sees each node that can fail before that is emitted."""

    def __init__(self, machine: Machine) -> None:
        super().__init__()
        self.machine = machine
        self.is_exposed = False  # whether some failure has more to do than to raise
        self.reports: list[Results] = []
        self.unreported: set[type[BaseException]] = set()  # errors that may come with no report
        self._reported = 0
        self._waiting: dict[Any, int] = {}  # the most cleanups at a recursive call, by its label
        self._reports_in_advance = False
        self.payload: tuple[Any, ...] | None = None  # of the `raise` that is being emitted

    def add(
        self,
        op: Op,
        operands: Sequence[Operand] = (),
        attrs: dict[str, Any] | None = None,
        results: Sequence[Var] = (),
        regions: Sequence[Block] = (),
    ) -> Node:
        machine, failure = self.machine, getattr(op, "failure", None)
        is_pending = machine.cleanups or machine.heap.initial or self.payload
        if (
            role_of(op) is Role.STORE
            and machine.read_only
            and view_chain(operands[0])[0] in machine.read_only
        ):
            raise ValueError(READ_ONLY)
        if role_of(op) is Role.STORE and (what := machine.detached.get(view_chain(operands[0])[0])):
            raise CompileError(f"{what} cannot be changed in compiled code", "Change a copy.")
        if op in (memory.write, memory.accumulate) and machine.assumed.checks_writes:
            self._require_writable(operands[0])
        elif op in (RECUR, RECURSIVE) and machine.unwinds:
            self._around_recursion((attrs or {})["label"], regions)
        elif (
            failure and op in matrices.FORESEEN and machine.assumed.careful and _is_caught(machine)
        ):
            self._before_routine(op, operands, *failure)
        elif (op is memory.check or failure) and machine.unwinds and is_pending:
            self.is_exposed = True
            if machine.assumed.careful and op is memory.check:
                attrs = self._before_check(operands, attrs or {})
            elif machine.assumed.careful and failure:
                self._before_routine(op, operands, *failure)
        elif _calls_python(op, attrs) and machine.unwinds and is_pending:
            self.is_exposed = True
            if machine.assumed.careful:
                self._before_routine(op, operands, Exception, "")
        node = super().add(op, operands, attrs, results, regions)
        machine.arrays.note(node, self.block)
        if op is memory.check:
            machine.on_failure_point(node)
        return node

    @contextlib.contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        with self.machine.arrays.inside(block), super().inside(block):
            yield block

    def _require_writable(self, target: Operand) -> None:
        inputs, provenance = self.machine.inputs, self.machine.heap.provenance
        root = view_chain(target)[0]
        for var, entry in inputs.parameters.items() if self.machine.unwinds else ():
            if entry.is_read_only and (root is var or root in provenance.addresses):
                inputs.require(f"not {entry.text}.flags.writeable")
                own, its = (integer(provenance.address(x).stamp) for x in (root, var))
                require(own != its, ValueError, READ_ONLY, implicit=False)

    def _before_check(self, operands: Sequence[Operand], attrs: dict[str, Any]) -> dict[str, Any]:
        """Emit the branch, and give the attributes that the check then has."""
        flag, *details = (Staged(settled(operand), Kind.SCALAR) for operand in operands)
        message = Text(attrs["message"], tuple(details)) if details else attrs["message"].format()
        if (block := self._unwound(attrs["error"], message)) is None:
            return _refusing(attrs)
        if block.nodes and isinstance(flag.operand, Const):
            self.block.nodes += () if flag.operand.value else block.nodes
        elif block.nodes:
            super().add(IF, [negated(flag).operand], {}, [], [block, Block()])
        return attrs | {"implicit": False, "of": None} if block.nodes else attrs

    def _before_routine(self, op: Op, operands: Any, error: type[Exception], message: str) -> None:
        """A routine raises from within. Unless a check can foresee that, the report comes first."""
        if op in matrices.FORESEEN and (op is not matrices.cholesky or _is_caught(self.machine)):
            succeeds = markers.everywhere(matrices.FORESEEN[op](Term(self, operands[0])))
            return require(Staged(succeeds.operand, Kind.SCALAR), error, message, implicit=False)
        machine, block = self.machine, self._unwound(error, message, in_advance=True)
        # To report a growing list in every iteration would take quadratic time.
        is_slow = machine.depth and not machine.assumed.is_rerun and self._reports_lists(block)
        if block is None or is_slow:
            self.unreported.add(error)
        else:
            self.block.nodes += block.nodes
            self._reports_in_advance |= bool(block.nodes)

    def _reports_lists(self, block: Block | None) -> bool:
        return block is not None and any(x.has_lists for x in self.reports_in(block).values())

    def _around_recursion(self, label: Any, regions: Sequence[Block]) -> None:
        """A failure cannot run the cleanups of the recursive calls that wait for it."""
        count = len(self.machine.cleanups)
        if not regions:
            self._waiting[label] = max(count, self._waiting.get(label, 0))
        elif self._waiting.get(label, 0) > count:
            self.is_exposed = True
            for node in regions[0].walk():
                if node.op is memory.check and node.attrs["error"] is not CompileError:
                    node.attrs = _refusing(node.attrs)
                elif failure := getattr(node.op, "failure", None):
                    self.unreported.add(failure[0])

    def _unwound(self, error: Any, message: Any, in_advance: bool = False) -> Block | None:
        """The code that runs between an error and the end of the call, if it can be compiled.

        Code that runs `in_advance` must have no effect but the report.
        """
        machine, origin = self.machine, self.origin
        payload, self.payload = self.payload, None
        if self._reported > MOST_REPORTED:
            return None

        def unwind() -> None:
            own = payload[0] if payload else None
            raised = error.__new__(error, message) if own is None else own
            while machine.cleanups:
                machine.cleanups.pop()(raised)
            if in_advance and any(role_of(node.op) in _LASTING for node in self.block.walk()):
                raise CompileError(*LOST)
            self.origin = origin
            with machine.not_unwinding():
                self._report(payload)

        cleanups, machine.cleanups = machine.cleanups, list(machine.cleanups)
        try:
            path = machine.explore(unwind)
            return None if in_advance and path.changes is None else path.block
        except CompileError:
            return None
        finally:
            machine.cleanups, self.origin = cleanups, origin

    def _report(self, payload: tuple[Any, ...] | None) -> None:
        report = Results(self.machine)
        report.collect(payload)
        if not (payload or report.statements or self._reports_in_advance):
            return
        self._reported += len(report.outputs) + sum(len(text) // 20 for text in report.statements)
        parts: list[list[Operand]] = [[Const(len(self.reports), INT64)]]
        words = 0
        for operand in report.outputs:
            if (words := words + memory.words_of(type_of(operand))) > memory.MOST_WORDS:
                parts.append([Const(-1, INT64)])
                words = memory.words_of(type_of(operand))
            parts[-1].append(operand)
        for operands in parts:
            memory.display.emit(self, *operands, template=memory.REPORT)
        self.reports.append(report)

    def reports_in(self, body: Block) -> dict[int, Results]:
        """By their numbers. The others were made in passes over a loop that were given up."""
        numbers: Any = (node.operands[0] for node in body.walk() if memory.is_report(node))
        return {k.value: self.reports[k.value] for k in numbers if k.value >= 0}


def _is_caught(machine: Machine) -> bool:
    return any(issubclass(LinAlgError, kinds) for kinds, _ in machine.catching)


def _calls_python(op: Op, attrs: Any) -> bool:
    return op is memory.display and callouts.callee_of(attrs["template"]) is not None


def _refusing(attrs: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a check that fails as a refusal, since it cannot unwind."""
    message = f"{LOST[0].format(attrs['error'].__name__)}: {attrs['message']}\n{LOST[1]}"
    return attrs | {"error": CompileError, "message": message, "implicit": False, "of": None}


@contextlib.contextmanager
def on_failure(machine: Machine, cleanup: Callable[[BaseException], Any]) -> Iterator[None]:
    """Call `cleanup` wherever the code inside may fail at run time."""
    catching = machine.catching

    def with_its_handlers(error: BaseException) -> None:
        inner, machine.catching = machine.catching, catching
        try:
            cleanup(error)
        finally:
            machine.catching = inner

    outer, machine.cleanups = machine.cleanups, [*machine.cleanups, with_its_handlers]
    try:
        yield
    finally:
        machine.cleanups = outer


@contextlib.contextmanager
def raising(machine: Any, own: BaseException | None, *cause: Any) -> Iterator[None]:
    """Around the check of a `raise`. The arguments are those of `payloads.completed`."""
    machine.builder.payload = (own, *cause) if own is not None or cause else None
    try:
        yield
    finally:
        machine.builder.payload = None
