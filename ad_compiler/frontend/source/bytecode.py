"""Whether a piece of source is the code that Python has loaded."""

from __future__ import annotations
import __future__

import ast
import bisect
import copy
import dis
import inspect
import itertools
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any

_KIND = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE
# Whether these are there depends on the code around a function, and changes nothing.
_FILLERS = ("PUSH_NULL", "EXTENDED_ARG", "NOP")


def compiles_to(node: Any, code: CodeType, module_globals: dict[str, Any]) -> bool:
    """Whether this `def` or `lambda`, wherever it stands, does what `code` does."""
    module = _in_context(_bare(node), code)
    # pytest changes each `assert` as it imports a test, and leaves the tool in the module.
    if any(name.startswith("@py") for each in nested(code) for name in each.co_names):
        if (rewriter := module_globals.get("@pytest_ar")) is None:
            return False
        config = getattr(module_globals.get("__loader__"), "config", None)
        rewriter.rewrite_asserts(module := copy.deepcopy(module), b"", None, config)
    flags = code.co_flags & __future__.annotations.compiler_flag
    try:
        with warnings.catch_warnings(action="ignore"):
            outer = compile(module, "<source>", "exec", flags, dont_inherit=True)
    except SyntaxError:
        return False
    functions = (each for each in nested(outer) if each.co_flags & inspect.CO_OPTIMIZED)
    twin = next(each for each in functions if each.co_name == code.co_name)
    return _meaning(twin) == _meaning(code)


def _bare(node: Any) -> Any:
    """Without what is evaluated once, by the definition: the function object holds that."""
    node = copy.copy(node)
    node.args = spec = copy.copy(node.args)
    spec.defaults, spec.kw_defaults = [], [None] * len(spec.kwonlyargs)
    if isinstance(node, ast.Lambda):
        return ast.copy_location(ast.Expr(node), node)
    node.decorator_list, node.type_params, node.returns = [], [], None
    for group in ("posonlyargs", "args", "kwonlyargs", "vararg", "kwarg"):
        held = getattr(spec, group)
        setattr(spec, group, list(map(_plain, held)) if isinstance(held, list) else _plain(held))
    return node


def _plain(parameter: Any) -> Any:
    return parameter and ast.copy_location(ast.arg(parameter.arg), parameter)


def _in_context(statement: Any, code: CodeType) -> ast.Module:
    """Inside a function with the variables that `code` captures, and a class if it is in one."""
    pairs = itertools.pairwise(code.co_qualname.split("."))
    classes = [name for name, inner in pairs if name.isidentifier() and inner != "<locals>"]
    module: Any = ast.parse("def outer():\n class Owner: pass" if classes else "def outer(): pass")
    outer = module.body[0]
    outer.name = "<outer>"
    outer.args.args = [ast.copy_location(ast.arg(name), outer) for name in code.co_freevars]
    if classes:
        outer.body[0].name, outer.body[0].body = classes[-1], [statement]
    else:
        outer.body = [statement]
    # The name that this defines must not become a variable that the function captures.
    if (defined := (code.co_name, *classes)[-1]) not in code.co_freevars:
        outer.body.insert(0, ast.copy_location(ast.Global([defined]), outer))
    if any("super" in each.co_names for each in nested(code)):
        # From Python 3.12 on, `super()` has an instruction unless the module uses that name.
        operations = {step.opname for each in nested(code) for step in dis.get_instructions(each)}
        module.body += [] if "LOAD_SUPER_ATTR" in operations else ast.parse("super").body
    return module


def nested(code: CodeType) -> Iterator[CodeType]:
    """`code` and the code of everything that it defines."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def _meaning(code: CodeType) -> tuple[Any, ...]:
    """What a function computes. Jumps and handlers count instructions, not bytes."""
    if not code.co_flags & inspect.CO_OPTIMIZED:
        return ()  # the body of a class, which is never compiled and spells out where it stands
    listing: Any = dis.Bytecode(code)
    kept = [each for each in dis.get_instructions(code) if each.opname not in _FILLERS]
    offsets = [each.offset for each in kept]

    def place(offset: int) -> int:
        return bisect.bisect_left(offsets, offset)

    operations = [
        (
            each.opname.replace("LOAD_METHOD", "LOAD_ATTR").replace("_BORROW", ""),
            place(each.argval)
            if each.opcode in dis.hasjrel
            else _constant(argument_of(each, code)),
        )
        for each in kept
    ]
    handlers = [tuple(map(place, entry[:3])) for entry in listing.exception_entries]
    counts = code.co_posonlyargcount, code.co_argcount, code.co_kwonlyargcount
    starred = (code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)).bit_count()
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]
    return code.co_flags & _KIND, counts, parameters, operations, handlers


def argument_of(instruction: dis.Instruction, code: CodeType) -> Any:
    """Python 3.11 leaves out the names of a call's keywords."""
    is_constant = instruction.opcode in dis.hasconst
    return code.co_consts[instruction.arg or 0] if is_constant else instruction.argval


def _constant(value: Any) -> Any:
    if isinstance(value, CodeType):
        return _meaning(value)
    if isinstance(value, frozenset):
        return sorted(map(repr, value))
    return value if type(value) is int else repr(value)
