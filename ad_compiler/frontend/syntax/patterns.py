"""The patterns of `match`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import gast

from ad_compiler.frontend.datamodel import attributes, operators, subscripts
from ad_compiler.frontend.datamodel.identity import is_same
from ad_compiler.frontend.state.values import Choice, Lookup, python_type
from ad_compiler.frontend.state.variants import Variant
from ad_compiler.frontend.syntax.expressions import Evaluator

Test = Callable[[], Any]


def matches(code: Evaluator, pattern: Any, subject: Any) -> Any:
    """Whether `subject` fits, as a bool or a staged one. Binds the pattern's names."""
    if isinstance(subject, Choice | Variant) and not isinstance(pattern, gast.MatchAs):
        return code.machine.dispatch(functools.partial(matches, code, pattern), subject)
    return _RULES[type(pattern)](code, pattern, subject)


def _until(code: Evaluator, deciding: bool, tests: Iterable[Test]) -> Any:
    """`deciding` as soon as one of the tests gives it, and otherwise its opposite."""
    first, *rest = [*tests] or [lambda: not deciding]
    if not rest:
        return first()
    arms = (lambda: deciding, lambda: _until(code, deciding, rest))
    then, otherwise = arms if deciding else arms[::-1]
    return code.machine.branch(first(), then, otherwise)


def _part(code: Evaluator, pattern: Any, read: Any, subject: Any, key: Any) -> Test:
    return lambda: matches(code, pattern, read(code.machine, subject, key))


def _value(code: Evaluator, pattern: Any, subject: Any) -> Any:
    same = operators.binary(code.machine, "eq", subject, code.visit(pattern.value))
    return operators.truth(code.machine, same)


def _capture(code: Evaluator, pattern: Any, subject: Any) -> Any:
    def bind() -> bool:
        if pattern.name:
            code.store(pattern.name, subject)
        return True

    inner = getattr(pattern, "pattern", None)
    return _until(code, False, [lambda: inner is None or matches(code, inner, subject), bind])


def _sequence(code: Evaluator, pattern: Any, subject: Any) -> Any:
    cls = python_type(subject)
    if not issubclass(cls, Sequence) or issubclass(cls, str | bytes | bytearray):
        return False
    count, length = len(pattern.patterns), operators.length(code.machine, subject)
    star = next((k for k, p in enumerate(pattern.patterns) if isinstance(p, gast.MatchStar)), count)
    tests: list[Test] = [lambda: length == count if star == count else length >= count - 1]
    for k, inner in enumerate(pattern.patterns):
        if k == star:
            rest = slice(k, k + 1 - count or None)
            tests.append(_part(code, inner, _as_list, subject, rest))
        else:
            tests.append(_part(code, inner, subscripts.get_item, subject, k - count * (k > star)))
    return _until(code, False, tests)


def _as_list(machine: Any, subject: Any, part: slice) -> Any:
    return machine.call(list, (subscripts.get_item(machine, subject, part),))


def _mapping(code: Evaluator, pattern: Any, subject: Any) -> Any:
    keys = list(map(code.visit, pattern.keys))
    if isinstance(subject, Lookup):
        raise subject.refusal("a pattern for it")
    if not isinstance(subject, dict) or not all(key in subject for key in keys):
        return False
    pairs = zip(pattern.patterns, keys, strict=True)
    tests = [_part(code, inner, subscripts.get_item, subject, key) for inner, key in pairs]
    if pattern.rest:
        rest = code.machine.heap.fresh({k: v for k, v in subject.items() if k not in keys})
        tests.append(lambda: _capture(code, gast.MatchStar(pattern.rest), rest))
    return _until(code, False, tests)


def _instance(code: Evaluator, pattern: Any, subject: Any) -> Any:
    if not code.machine.call(isinstance, (subject, cls := code.visit(pattern.cls))):
        return False
    if pattern.patterns and cls.__module__ == "builtins":  # as in `float(x)`
        return matches(code, pattern.patterns[0], subject)
    names = [*getattr(cls, "__match_args__", ())[: len(pattern.patterns)], *pattern.kwd_attrs]
    if not all(code.machine.call(hasattr, (subject, name)) for name in names):
        return False
    pairs = zip([*pattern.patterns, *pattern.kwd_patterns], names, strict=True)
    return _until(
        code, False, (_part(code, p, attributes.get_attribute, subject, n) for p, n in pairs)
    )


_RULES: dict[type, Callable[[Evaluator, Any, Any], Any]] = {
    gast.MatchValue: _value,
    gast.MatchSingleton: lambda code, pattern, x: is_same(code.machine, x, pattern.value),
    gast.MatchAs: _capture,
    gast.MatchStar: _capture,
    gast.MatchOr: lambda code, pattern, x: _until(
        code, True, (functools.partial(matches, code, each, x) for each in pattern.patterns)
    ),
    gast.MatchSequence: _sequence,
    gast.MatchMapping: _mapping,
    gast.MatchClass: _instance,
}
