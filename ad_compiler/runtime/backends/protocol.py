"""What a back end is given, and what it offers to the launcher and to pullbacks."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from ad_compiler.frontend.guards.access_paths import Input
from ad_compiler.ir import sizes
from ad_compiler.ir.builder import Builder, substitute
from ad_compiler.ir.nodes import Block, Const, Function, Var, type_of
from ad_compiler.ir.types import INDEX, INT64, SEQUENCE, Type
from ad_compiler.primitives import memory
from ad_compiler.primitives.core import Term
from ad_compiler.runtime.backends import progress
from ad_compiler.runtime.backends.aliasing import require_separate_elements, write_back
from ad_compiler.transforms.nan_checks import with_nan_checks
from ad_compiler.transforms.pipeline import Calls, differentiated

_DENSE = 0x101  # NumPy's flags for C-contiguous and aligned
_ALIGNED, _WRITABLE = 0x100, 0x400


class Job(NamedTuple):
    """A program to compile: the frontend's IR, unless it `is_differentiated`."""

    body: Block
    inputs: Sequence[Input] = ()
    name: str = ""
    debugs_nans: bool = False
    is_differentiated: bool = False
    constant_names: Mapping[float, str] = {}  # for comments

    def differentiated(self, calls: Calls, offers: Collection[str] | None = None) -> Job:
        if self.is_differentiated:
            return self
        progress.reach("differentiating")
        calls, offers = (Calls.NONE, None) if self.debugs_nans else (calls, offers)
        body = differentiated(self.body, calls, offers)
        return self._replace(
            body=with_nan_checks(body) if self.debugs_nans else body, is_differentiated=True
        )


def adjoint_job(adjoint: Function) -> Job:
    """The adjoint as a program of its own: from the bundle, and each cotangent after its shape."""
    builder, mapping = Builder(Block([bundle := Var(SEQUENCE)])), dict[Var, Any]()
    kept = adjoint.body.params[: adjoint.saved]
    layout = memory.layout_of([var.type for var in kept])
    for position, param in enumerate(kept):
        attrs = {"field": position, "layout": layout, "type": substitute(param.type, mapping)}
        mapping[param] = memory.get.emit(builder, bundle, Const(0, INT64), **attrs)
    arguments = list(mapping.values())
    for param in adjoint.body.params[adjoint.saved :]:
        # A parameter's type cannot mention the extents in the bundle, so it has its own.
        extents = [Var(INDEX) for _ in param.type.shape]
        given = Var(param.type.with_shape(tuple(map(sizes.of, extents))), param.name)
        builder.block.params += [*extents, given]
        shape = substitute(param.type.shape, mapping)
        arguments.append(Term(builder, given).reshape(shape).operand)
    builder.block.results += builder.call(adjoint, arguments)
    return Job(builder.block, is_differentiated=True)


class Interface(NamedTuple):
    """A differentiated program's types. It may write to the parameters that are references."""

    parameters: list[Type]
    results: list[Type]

    @classmethod
    def of(cls, body: Block) -> Interface:
        return cls([param.type for param in body.params], list(map(type_of, body.results)))

    @property
    def keeps_residuals(self) -> bool:
        return SEQUENCE in self.results


def adjoints_of(body: Block) -> dict[int, Function]:
    """By the position of each result that is a bundle: the function that takes it."""
    bundles: Any = enumerate(body.results)
    return {k: x.node.attrs["adjoint"] for k, x in bundles if type_of(x) == SEQUENCE}


def indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines or ["pass"]]


@dataclass
class CallSite:
    """The part of a launcher that runs the program, and leaves its results in `o0`, `o1`, ...

    `held` are the positions of the Parameters that it takes, and `varying` of the other arrays.
    At run time, `current[1]` has the former's storage, and `current[3]` what `hold` made of it.
    """

    entries: Sequence[Input]
    interface: Interface
    constant: Callable[[Any], str]  # gives the launcher's name for an object
    held: list[int]
    varying: list[int]
    on_host: set[str]  # the results that the caller gets as ndarrays or numbers
    waits: bool  # whether a failure must be known before the call returns
    texts: list[str]  # of each parameter
    lines: list[str] = field(default_factory=list)
    afterwards: list[str] = field(default_factory=list)  # to run even after a failure

    def is_written(self, position: int) -> bool:
        return self.interface.parameters[position].is_reference

    def make_dense(self, but: Collection[int] = ()) -> None:
        """Copy the arrays that are not contiguous, and later write back what was changed."""
        for position in self.varying:
            given, dtype = self.texts[position], self.interface.parameters[position].dtype
            own = self.texts[position] = f"d{position}"
            flags, example = (
                _ALIGNED if position in but else _DENSE | _WRITABLE * self.is_written(position),
                self.entries[position].example,
            )
            is_usable = f"{given}.flags.num & {flags} == {flags}"
            if getattr(example, "_data", example).dtype != dtype:  # in another byte order
                is_usable = "False"
            copied = f"np.array({given}, {self.constant(dtype)}, order='C')"
            self.lines.append(f"{own} = {given} if {is_usable} else {copied}")
            if self.is_written(position):
                copying = [*self.writing_guards(position, given), f"b{position} = {own}.copy()"]
                self.lines += [f"if {own} is not {given}:", *indented(copying)]
                call = f"{self.constant(write_back)}({given}, b{position}, {own})"
                self.afterwards.append(f"if {own} is not {given}: {call}")

    def writing_guards(self, position: int, given: str) -> list[str]:
        """A program that may write to a read-only array is another one, which checks each write."""
        lines = [f"{self.constant(require_separate_elements)}({given})"]
        if not self.entries[position].is_read_only:
            lines.insert(0, f"if not {given}.flags.writeable: return MISS")
        return lines


class Executable(Protocol):
    """A compiled program. Its class is the back end, and takes a `Job`."""

    interface: Interface
    positions: list[int]  # of the parameters that it takes, with the Parameters first
    from_disk: bool
    has_machine_code: bool  # so that the launcher may use some too, at no cost in start-up

    def __init__(self, job: Job) -> None: ...

    @classmethod
    def lowered_source(cls, job: Job) -> str:
        """What the back end hands to its own compiler."""

    def hold(self, *parameters: Any) -> Any:
        """Bring these Parameters to where the program runs. Gives `current[3]`."""

    def write_call(self, site: CallSite) -> None:
        """A result that is a bundle becomes `(saved, executable, adjoint)`, for `pull`."""

    def pull(self, adjoint: Function, saved: Any, cotangents: Sequence[Any]) -> list[Any]:
        """Run the adjoint of a forward call that has returned."""
