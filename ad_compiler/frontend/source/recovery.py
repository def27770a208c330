"""Source for a function that has none, such as one made by `exec`, written from its bytecode.

Generated functions are simple: expressions, assignments, `if` and `for`. What is written here is
only a guess, which counts once it has compiled to the very same instructions.
"""

from __future__ import annotations

import ast
import dis
import inspect
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple

from ad_compiler.frontend.source.bytecode import argument_of

# These leave no trace in the source. A call's slot for `self` is not kept on the stack here.
_SILENT = """CACHE COPY_FREE_VARS END_FOR EXTENDED_ARG GET_ITER NOP NOT_TAKEN POP_ITER PRECALL
    PUSH_NULL RESUME TO_BOOL"""
_NAMES = ("DEREF", "FAST", "FAST_CHECK", "GLOBAL")
_PREFIXES = {"UNARY_INVERT": "~", "UNARY_NEGATIVE": "-", "UNARY_NOT": "not ", "UNARY_POSITIVE": "+"}
_BRACKETS = {"BUILD_LIST": "[]", "BUILD_SET": "{}", "BUILD_TUPLE": "()"}
# Other spellings, by version, of the instructions that have a rule.
_SYNONYMS = {
    "DICT_MERGE": "DICT_UPDATE",
    "INTRINSIC_LIST_TO_TUPLE": "LIST_TO_TUPLE",
    "INTRINSIC_UNARY_POSITIVE": "UNARY_POSITIVE",
    "LOAD_METHOD": "LOAD_ATTR",
    "LOAD_SMALL_INT": "LOAD_CONST",
    "SET_ADD": "LIST_APPEND",
    "SET_UPDATE": "LIST_EXTEND",
    **{f"LOAD_{kind}": "LOAD_NAME" for kind in _NAMES},
    **{f"STORE_{kind}": "STORE_NAME" for kind in _NAMES},
}
# What holds where each of these jumps is not taken.
_TESTS = {"FALSE": "{}", "TRUE": "not {}", "NONE": "{} is not None", "NOT_NONE": "{} is None"}


class _Unknown(Exception):
    """The instructions have no rule."""


class _Step(NamedTuple):
    name: str
    value: Any
    offset: int
    number: int = 0  # the raw argument
    shown: str = ""


class _Display(NamedTuple):
    """A tuple, list, set or dict, to which later instructions may add."""

    brackets: str
    items: tuple[str, ...]
    constant: Any = None

    def __str__(self) -> str:
        comma = "," * (self.brackets == "()" and len(self.items) == 1)
        return f"{self.brackets[0]}{', '.join(self.items)}{comma}{self.brackets[1]}"


class _Update(NamedTuple):
    """The result of an operator such as `+=`, which is about to be stored."""

    statement: str


def recovered(code: CodeType) -> str | None:
    """The text of a `def` or a `lambda` that may compile to `code`."""
    steps, header = _steps(code), _parameters(code)
    try:
        body = _Reader(steps).block(0, len(steps), [])
        if code.co_name == "<lambda>":
            text = f"lambda {header}: {_as_expression(ast.parse(_joined(body)).body)}"
        else:
            text = _joined([f"def {code.co_name}({header}):", *_indented(body)])
        return ast.unparse(ast.parse(text)) + "\n"
    except (_Unknown, AttributeError, IndexError, SyntaxError, RecursionError):
        return None


def _as_expression(body: list[Any]) -> str:
    """Statements that only choose what to return."""
    first, *rest = body
    if isinstance(first, ast.If):
        arms = _as_expression(first.body), _as_expression(first.orelse or rest or [None])
        return f"({arms[0]} if ({ast.unparse(first.test)}) else {arms[1]})"
    if not isinstance(first, ast.Return) or first.value is None:
        raise _Unknown
    return f"({ast.unparse(first.value)})"


def _joined(lines: list[str]) -> str:
    return "\n".join(lines)


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines or ["pass"]]


def _parameters(code: CodeType) -> str:
    names, count = list(code.co_varnames), code.co_argcount
    positional, named = names[:count], names[count : count + code.co_kwonlyargcount]
    rest = iter(names[count + len(named) :])
    if code.co_posonlyargcount:
        positional.insert(code.co_posonlyargcount, "/")
    star = [f"*{next(rest)}"] if code.co_flags & inspect.CO_VARARGS else ["*"] * bool(named)
    stars = [f"**{next(rest)}"] if code.co_flags & inspect.CO_VARKEYWORDS else []
    return ", ".join([*positional, *star, *named, *stars])


def _steps(code: CodeType) -> list[_Step]:
    """With one name for each kind of instruction, and those that do two things taken apart."""
    steps, previous = [], ""
    for each in dis.get_instructions(code):
        name = each.argrepr if each.opname == "CALL_INTRINSIC_1" else each.opname
        name = name.replace("_BORROW", "").replace("_FORWARD_IF", "_IF")
        value, number = argument_of(each, code), each.arg or 0
        parts = [(name, value)]
        if name.count("_FAST") == 2:
            parts = list(zip(name.replace("FAST_", "FAST ").split(), value, strict=True))
        elif name == "RETURN_CONST":
            parts = [("LOAD_CONST", value), ("RETURN_VALUE", None)]
        elif name == "CALL_FUNCTION_EX" and each.arg is None:
            number = previous != "PUSH_NULL"  # whether there are keywords
        if name not in _SILENT.split() and (name, previous) != ("POP_TOP", "END_FOR"):
            for part, held in parts:
                part = _SYNONYMS.get(part, part)
                steps.append(_Step(part, held, each.offset, number, each.argrepr))
        previous = name
    return steps


def _literal(value: Any) -> Any:
    if isinstance(value, tuple):
        return _Display("()", tuple(str(_literal(item)) for item in value), value)
    if isinstance(value, slice):
        return ":".join(str(_literal(part)) for part in (value.start, value.stop, value.step))
    if isinstance(value, frozenset):
        return _Display("{}", tuple(str(_literal(item)) for item in value))
    if isinstance(value, CodeType):
        raise _Unknown
    return f"({ast.unparse(ast.Constant(value))})"


def _popped(stack: list[Any], count: int) -> list[Any]:
    return [stack.pop() for _ in range(count)][::-1]


def _subscript(owner: Any, key: Any) -> str:
    """Slices cannot stand inside brackets of their own."""
    is_tuple = isinstance(key, _Display) and key.brackets == "()" and key.items
    return f"{owner}[{str(key)[1:-1] if is_tuple else key}]"


def _entries(keys: Any, values: Any) -> _Display:
    return _Display("{}", tuple(f"{key}: {x}" for key, x in zip(keys, values, strict=True)))


def _added(stack: list[Any], item: str) -> None:
    if not isinstance(stack[-1], _Display):
        raise _Unknown
    stack[-1] = _Display(stack[-1].brackets, (*stack[-1].items, item))


def _call(stack: list[Any], count: int, keywords: tuple[str, ...]) -> str:
    callee, *args = _popped(stack, count + 1)
    labels = [""] * (count - len(keywords)) + [f"{name}=" for name in keywords]
    return f"{callee}({', '.join(f'{a}{b}' for a, b in zip(labels, args, strict=True))})"


def _starred_call(stack: list[Any], has_keywords: int) -> str:
    named = stack.pop() if has_keywords else _Display("{}", ())
    callee, args = _popped(stack, 2)
    is_written = isinstance(args, _Display) and args.brackets == "()"
    given = list(args.items) if is_written else [f"*{args}"]
    for entry in named.items if isinstance(named, _Display) else [f"**{named}"]:
        # A display that is merged into the keywords is a run of them.
        held: Any = ast.parse(f"{{{entry}}}", mode="eval").body
        held = held.values[0] if entry.startswith("**{") else held
        for key, value in zip(held.keys, held.values, strict=True):
            given.append(f"{f'{key.value}=' if key else '**'}({ast.unparse(value)})")
    return f"{callee}({', '.join(given)})"


def _binary(stack: list[Any], symbol: str) -> Any:
    left, right = _popped(stack, 2)
    if symbol == "[]":
        return _subscript(left, right)
    is_update = symbol.endswith("=") and symbol not in ("==", "!=", "<=", ">=")
    return _Update(f"{left} {symbol} {right}") if is_update else f"({left} {symbol} {right})"


def _slice(stack: list[Any], count: int) -> str:
    return ":".join(map(str, _popped(stack, count)))


def _sliced(stack: list[Any]) -> str:
    bounds = _slice(stack, 2)
    return _subscript(stack.pop(), bounds)


def _constant_keys(stack: list[Any], count: int) -> _Display:
    keys = stack.pop().items
    return _entries(keys, _popped(stack, count))


def _pairs(stack: list[Any], count: int) -> _Display:
    items = _popped(stack, 2 * count)
    return _entries(items[::2], items[1::2])


def _extend(stack: list[Any], _: _Step) -> None:
    more = stack.pop()
    is_folded = isinstance(more, _Display) and not stack[-1].items and len(more.items) > 2
    for item in more.items if is_folded else [f"*{more}"]:
        _added(stack, item)


# Each takes its operands off the stack, and gives what to put there, if anything.
_EXPRESSIONS: dict[str, Callable[[list[Any], _Step], Any]] = {
    "BINARY_OP": lambda stack, step: _binary(stack, step.shown),
    "BINARY_SLICE": lambda stack, _: _sliced(stack),
    "BINARY_SUBSCR": lambda stack, _: _binary(stack, "[]"),
    "BUILD_CONST_KEY_MAP": lambda stack, step: _constant_keys(stack, step.number),
    "BUILD_MAP": lambda stack, step: _pairs(stack, step.number),
    "BUILD_SLICE": lambda stack, step: _slice(stack, step.number),
    "CALL_FUNCTION_EX": lambda stack, step: _starred_call(stack, step.number),
    "CALL_KW": lambda stack, step: _call(stack, step.number, stack.pop().constant),
    "COMPARE_OP": lambda stack, step: _binary(stack, step.value),
    "CONTAINS_OP": lambda stack, step: _binary(stack, "not in" if step.number else "in"),
    "DICT_UPDATE": lambda stack, _: _added(stack, f"**{stack.pop()}"),
    "IS_OP": lambda stack, step: _binary(stack, "is not" if step.number else "is"),
    "LIST_APPEND": lambda stack, _: _added(stack, str(stack.pop())),
    "LIST_EXTEND": _extend,
    "LIST_TO_TUPLE": lambda stack, _: stack.pop()._replace(brackets="()"),
    "LOAD_ATTR": lambda stack, step: f"{stack.pop()}.{step.value}",
    "LOAD_CONST": lambda _, step: _literal(step.value),
    "LOAD_NAME": lambda _, step: step.value,
    **dict.fromkeys(_PREFIXES, lambda stack, step: f"({_PREFIXES[step.name]}{stack.pop()})"),
    **dict.fromkeys(
        _BRACKETS,
        lambda stack, step: _Display(
            _BRACKETS[step.name], tuple(map(str, _popped(stack, step.number)))
        ),
    ),
}
# Each takes off the stack what an assignment's target is made of.
_TARGETS: dict[str, Callable[[list[Any], _Step], str]] = {
    "STORE_ATTR": lambda stack, step: f"{stack.pop()}.{step.value}",
    "STORE_NAME": lambda _, step: step.value,
    "STORE_SLICE": lambda stack, _: _sliced(stack),
    "STORE_SUBSCR": lambda stack, _: _binary(stack, "[]"),
}
_STATEMENTS = {"POP_TOP": "{}", "RETURN_VALUE": "return {}"}


class _Reader:
    """Runs the instructions on a stack of texts."""

    def __init__(self, steps: list[_Step]) -> None:
        self.steps = steps

    def block(self, at: int, end: int, stack: list[Any]) -> list[str]:
        """The statements from one position up to another."""
        lines: list[str] = []
        keywords: tuple[str, ...] = ()
        while at < end:
            step, at = self.steps[at], at + 1
            if step.name == "KW_NAMES":
                keywords = step.value
            elif step.name == "CALL":
                stack.append(_call(stack, step.number, keywords))
                keywords = ()
            elif step.name in _EXPRESSIONS:
                if (value := _EXPRESSIONS[step.name](stack, step)) is not None:
                    stack.append(value)
            elif step.name in _TARGETS or step.name == "UNPACK_SEQUENCE":
                target, at = self._target(at - 1, stack)
                lines.append(getattr(value := stack.pop(), "statement", f"{target} = {value}"))
            elif step.name in _STATEMENTS:
                lines.append(_STATEMENTS[step.name].format(stack.pop()))
            elif step.name == "RAISE_VARARGS":
                lines.append("raise " + " from ".join(map(str, _popped(stack, step.number))))
            else:
                at = self._jump(at - 1, end, stack, lines)
        return lines

    def _target(self, at: int, stack: list[Any]) -> tuple[str, int]:
        step, at = self.steps[at], at + 1
        if step.name in _TARGETS:
            return _TARGETS[step.name](stack, step), at
        if step.name != "UNPACK_SEQUENCE":
            raise _Unknown
        names = []
        for _ in range(step.number):
            name, at = self._target(at, [])
            names.append(name)
        return f"[{', '.join(names)}]", at

    def _landing(self, jump: _Step) -> int:
        later = (k for k, step in enumerate(self.steps) if step.offset >= jump.value)
        return next(later, len(self.steps))

    def _value(self, at: int, end: int) -> Any:
        stack: list[Any] = []
        if self.block(at, end, stack) or len(stack) != 1:
            raise _Unknown
        return stack[0]

    def _jump(self, at: int, end: int, stack: list[Any], lines: list[str]) -> int:
        """Read what begins with a jump, and give the position after it."""
        step, start = self.steps[at], at + 1
        ahead = [each.name for each in self.steps[at : at + 3]]
        if ahead[::2] == ["COPY", "POP_TOP"] and ahead[1].startswith("POP_JUMP_IF_"):
            step, start = self.steps[start]._replace(name=f"{ahead[1]}_OR_POP"), at + 3
        if not (step.name == "FOR_ITER" or "JUMP_IF_" in step.name):
            raise _Unknown
        stop = min(self._landing(step), end)
        if step.name.endswith("_OR_POP"):
            word = "and" if "FALSE" in step.name else "or"
            stack.append(f"({stack.pop()} {word} {self._value(start, stop)})")
            return stop
        if step.name == "FOR_ITER":
            target, start = self._target(start, [])
            lines += [
                f"for {target} in {stack.pop()}:",
                *_indented(self.block(start, stop - 1, [])),
            ]
            return stop
        if (form := _TESTS.get(step.name.removeprefix("POP_JUMP_IF_"))) is None:
            raise _Unknown
        test, last = form.format(stack.pop()), self.steps[stop - 1]
        has_else = last.name == "JUMP_FORWARD"
        after = min(self._landing(last), end) if has_else else stop
        left: list[Any] = []
        then = self.block(start, stop - has_else, left)
        if left:
            stack.append(f"({left[0]} if {test} else {self._value(stop, after)})")
        else:
            lines += [f"if {test}:", *_indented(then)]
            lines += ["else:", *_indented(self.block(stop, after, []))] if has_else else []
        return after
