"""The three kinds of callee: builtins, external symbols, and functions in the pointer language."""

import ast
import dis
import enum
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .types import (
    Callee,
    Element,
    NoAlias,
    Overload,
    PerReal,
    Pointer,
    Type,
    Value,
    f32,
    f64,
    specialise,
    void,
)

_BACKWARD_JUMPS = {code for name, code in dis.opmap.items() if "BACKWARD" in name}

Rule = Callable[..., Overload | None]


class SourceError(RuntimeError):
    """A fault in pointer-language source."""

    def __init__(self, message: str, filename: str, function: str, line: int) -> None:
        super().__init__(f"cannot compile {function}, line {line} of {filename}: {message}")
        self.filename = filename
        self.line = line


class Builtin(Callee):
    """A name whose first rule that accepts the argument types says what to emit."""

    def __init__(self, name: str, *rules: Rule) -> None:
        self.name = name
        self.rules = rules

    def resolve(self, *arguments: Type) -> Overload | None:
        return next(filter(None, (rule(*arguments) for rule in self.rules)), None)


def builtin(rule: Rule) -> Builtin:
    """Decorator: a builtin with one rule, whose parameters are the argument types."""
    code = rule.__code__
    variadic = code.co_flags & inspect.CO_VARARGS

    def checked(*arguments: Type) -> Overload | None:
        surplus = len(arguments) - code.co_argcount
        return rule(*arguments) if surplus == 0 or (variadic and surplus > 0) else None

    return Builtin(rule.__name__, checked)


def uniform(
    allowed: Sequence[Type], arity: int, emit: Callable[..., Value], result: Type = None
) -> Rule:
    """A rule for `arity` arguments of one type, which by default is the result's too."""

    def rule(*arguments: Type) -> Overload | None:
        if len(arguments) == arity and arguments[0] in allowed and len(set(arguments)) == 1:
            return Overload(result or arguments[0], emit)
        return None

    return rule


class Prototype(NamedTuple):
    result: Type
    parameters: tuple[Type, ...]
    noalias: tuple[int, ...] = ()

    @classmethod
    def from_annotations(cls, result: Any, parameters: Sequence[Any]) -> "Prototype":
        noalias = tuple(i for i, each in enumerate(parameters) if isinstance(each, NoAlias))
        return cls(_annotated_type(result), tuple(map(_annotated_type, parameters)), noalias)

    def accepts(self, arguments: Sequence[Type], any_pointer: bool = False) -> bool:
        """With `any_pointer`, a `Ptr[u8]` parameter is C's `void *`."""
        return len(arguments) == len(self.parameters) and all(
            given is wanted
            or (any_pointer and wanted.name == "Ptr[u8]" and isinstance(given, Pointer))
            for given, wanted in zip(arguments, self.parameters, strict=True)
        )


def _annotated_type(annotation: Any) -> Type:
    match annotation:
        case None:
            return void
        case Element():
            return annotation.register
        case NoAlias():
            return annotation.pointer
        case Pointer():
            return annotation
    raise TypeError("every parameter and the result must be annotated with a type")


class External(Callee):
    """A C function. `loader` explains how a symbol's name says where to find it."""

    def __init__(
        self, symbol: str, result: Any, *parameters: Any, attributes: Sequence[str] = ()
    ) -> None:
        self.name = symbol
        self.prototype = Prototype.from_annotations(result, parameters)
        self.attributes = attributes

    def emit(self, builder: Any, *values: Value) -> Value:
        return builder.call(
            builder.unit.declare(self.name, self.prototype, self.attributes), values
        )

    def resolve(self, *arguments: Type) -> Overload | None:
        accepted = self.prototype.accepts(arguments, any_pointer=True)
        return Overload(self.prototype.result, self.emit) if accepted else None


@functools.cache
def _definitions(filename: str) -> dict[int, ast.FunctionDef]:
    """The functions of a file, by the line of the first decorator."""
    nodes = ast.walk(ast.parse(Path(filename).read_bytes()))
    found = (node for node in nodes if isinstance(node, ast.FunctionDef))
    return {[*each.decorator_list, each][0].lineno: each for each in found}  # type: ignore[attr-defined]


class Linkage(enum.Enum):
    ENTRY = enum.auto()  # exported from a generated module
    LOCAL = enum.auto()  # private to each object file that calls it
    INLINE = enum.auto()  # copied into each caller
    ELEMENTARY = enum.auto()  # so too, unless the caller is so long that LLVM would choke on it
    SHARED = enum.auto()  # compiled once, into the library of its Python module


class Function(Callee):
    """A Python function in the pointer language. It is generic if an annotation mentions `Real`."""

    def __init__(
        self, python: Any, linkage: Linkage, allocates: bool = False, attributes: Sequence[str] = ()
    ) -> None:
        self.python = python
        self.name = python.__name__
        self.home = (python.__module__ or "").rpartition(".")[2]
        self.linkage = linkage
        self.allocates = allocates
        self.attributes = attributes
        self.is_driver = getattr(python, "is_driver", False)
        self.has_loop = not _BACKWARD_JUMPS.isdisjoint(python.__code__.co_code[::2])
        generic = any(isinstance(each, PerReal) for each in python.__annotations__.values())
        self._prototypes = {
            real: self._read_annotations(real) for real in ((f32, f64) if generic else (None,))
        }
        self.typed: dict[Element | None, Any] = {}  # filled in by `unit`

    def prototype(self, real: Element | None) -> Prototype:
        return self._prototypes[real]

    def symbol(self, real: Element | None) -> str:
        variant = f".{real.name}" if real else ""
        if self.linkage is Linkage.SHARED:
            return f"library:{self.home}{variant}:{self.name}"
        # The prefix keeps a function called `exp` or `free` apart from the C library's.
        private = f"{self.home or 'module'}.{self.name}{variant}"
        return self.name if self.linkage is Linkage.ENTRY else private

    def names(self, real: Element | None) -> Mapping[str, Any]:
        """What its body sees, with each `PerReal` replaced by its value for `real`."""
        names = self.python.__globals__
        return names if real is None else {k: specialise(x, real) for k, x in names.items()}

    @functools.cached_property
    def tree(self) -> ast.FunctionDef:
        """A generated module sets it, since it has no file."""
        code = self.python.__code__
        return _definitions(code.co_filename)[code.co_firstlineno]

    def resolve(self, *arguments: Type) -> Overload | None:
        for real, prototype in self._prototypes.items():
            if prototype.accepts(arguments, any_pointer=bool(self.home)):
                return Overload(prototype.result, self.emitter(real))
        return None

    def emitter(self, real: Element | None = None) -> Callable[..., Value]:
        def emit(builder: Any, *values: Value) -> Value:
            callee = builder.unit.require(self, real)
            is_apart = self.linkage is Linkage.ELEMENTARY and builder.is_crowded
            return builder.call(builder.unit.out_of_line(callee) if is_apart else callee, values)

        return emit

    def error(self, message: str, line: int | None = None) -> SourceError:
        code = self.python.__code__
        return SourceError(message, code.co_filename, self.name, line or code.co_firstlineno)

    def _read_annotations(self, real: Element | None) -> Prototype:
        code, annotations = self.python.__code__, self.python.__annotations__
        result, *parameters = (
            specialise(annotations.get(name, inspect.Parameter.empty), real)
            for name in ("return", *code.co_varnames[: code.co_argcount])
        )
        try:
            return Prototype.from_annotations(result, parameters)
        except TypeError as error:
            raise self.error(str(error)) from None


def driver(python: Any) -> Any:
    """Marks a function of a generated module that only launches others, so is not optimised."""
    python.is_driver = True
    return python


def inline(python: Callable[..., Any]) -> Function:
    return Function(python, Linkage.INLINE)


def elementary(python: Callable[..., Any]) -> Function:
    return Function(python, Linkage.ELEMENTARY)


def local(python: Callable[..., Any]) -> Function:
    return Function(python, Linkage.LOCAL)


def shared(python: Callable[..., Any]) -> Function:
    return Function(python, Linkage.SHARED)


def cold(python: Callable[..., Any]) -> Function:
    """A shared function that is seldom called."""
    return Function(python, Linkage.SHARED, attributes=["cold"])


def allocator(python: Callable[..., Any]) -> Function:
    """A shared function that returns fresh memory, aligned to a cache line."""
    return Function(python, Linkage.SHARED, allocates=True)
