"""Python's built-in functions, and the few of the standard library that take functions."""

from __future__ import annotations

import copy
import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ad_compiler.frontend import iteration, methods, objects, operators, text
from ad_compiler.frontend.calls import fill_dataclass
from ad_compiler.frontend.iteration import indexable, one_shot
from ad_compiler.frontend.machine import Machine, escaped
from ad_compiler.frontend.protocols import FORMS, form, parsed
from ad_compiler.frontend.values import (
    NUMBERS,
    UNUSED,
    Closure,
    Counted,
    Range,
    StagedParameter,
    Text,
    grown,
)
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import FLOAT64, INT64
from ad_compiler.library import arithmetic, conversion, shapes
from ad_compiler.library.array import OPERATORS, Kind
from ad_compiler.library.staging import Staged, extent_of, integer, require
from ad_compiler.primitives import memory

# The Python classes of Tensors and of Parameters, by `is_parameter`. The runtime fills this.
TENSOR_CLASSES: dict[bool, type] = {}

_NO_DEFAULT: Any = object()


def _typed_form(*callees: Any) -> Callable[[Any], Any]:
    """A form whose positional arguments are never a `Choice`."""

    def register(handler: Any) -> Any:
        form(*callees)(
            lambda machine, *args, **kwargs: machine.dispatch(
                functools.partial(handler, machine, **kwargs), *args
            )
        )
        return handler

    return register


def _written_in_python(*callees: Any) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        form(*callees)(lambda machine, *args, **kwargs: machine.invoke(function, args, kwargs))
        return parsed(function)

    return register


def _operator_form(handler: Any, name: str) -> Any:
    return lambda machine, *values: handler(machine, name, *values)


FORMS.update(
    {
        len: operators.length,
        bool: lambda machine, value=False: operators.truth(machine, value),
        abs: _operator_form(operators.unary, "abs"),
        pow: _operator_form(operators.binary, "pow"),
        list: lambda machine, source=(): iteration.to_list(machine, source),
        tuple: lambda machine, source=(): tuple(iteration.unpacked(machine, source)),
        slice: lambda _, *bounds: slice(*bounds),
        str: lambda _, value="": text.formatted(value),
        repr: lambda _, value: text.formatted(value, "", "r"),
        format: lambda _, value, spec="": text.formatted(value, spec),
        callable: lambda _, value: callable(value),
        setattr: objects.set_attribute,
        iter: lambda machine, source: one_shot(machine, iteration.items_of(machine, source)),
        functools.partial: lambda _, *args, **kwargs: functools.partial(*args, **kwargs),
        functools.wraps: lambda *_, **__: _unchanged,
        operator.getitem: operators.get_item,
        operator.index: lambda _, value: integer(extent_of(value)),
        object.__init__: lambda _, instance: None,
    }
)
for _name in sorted(OPERATORS.keys() & vars(operator).keys() - {"getitem", "setitem"}):
    FORMS[getattr(operator, _name)] = _operator_form(operators.binary, _name)
for _name in ("neg", "pos", "abs", "invert"):
    FORMS[getattr(operator, _name)] = _operator_form(operators.unary, _name)


def _unchanged(function: Any) -> Any:
    return function


@form(dict)
def _dict(machine: Machine, source: Any = (), /, **entries: Any) -> Any:
    return machine.heap.fresh(methods.as_dict(machine, source) | entries)


@form(set, frozenset)
def _set(machine: Machine, source: Any = ()) -> Any:
    return frozenset(map(operators.static_key, iteration.unpacked(machine, source)))


@_typed_form(range)
def _range(machine: Machine, *bounds: Any) -> Any:
    bounds = tuple(integer(extent_of(bound)) for bound in bounds)
    if not any(isinstance(bound, Staged) for bound in bounds) or len(bounds) > 3:
        return range(*bounds)
    return Range(*((0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]))


@form(enumerate)
def _enumerate(machine: Machine, iterable: Any, start: Any = 0) -> Any:
    items = indexable(machine, iterable)
    if isinstance(items, list):
        return one_shot(machine, [(start + k, item) for k, item in enumerate(items)])
    return one_shot(machine, Counted(0, items.length, 1, lambda k: (start + k, items.at(k))))


@form(zip)
def _zip(machine: Machine, *iterables: Any, strict: bool = False) -> Any:
    sources = [indexable(machine, iterable) for iterable in iterables]
    lengths = [len(items) if isinstance(items, list) else items.length for items in sources]
    for other in lengths[1:] if strict else ():
        message = "zip() was given iterables of lengths {} and {}"
        same = integer(lengths[0]) == integer(other)
        require(same, ValueError, message, lengths[0], other, implicit=False)
    count = functools.reduce(machine.facts.minimum, lengths) if lengths else 0

    def row(k: Any) -> tuple[Any, ...]:
        return tuple(items[k] if isinstance(items, list) else items.at(k) for items in sources)

    if any(isinstance(items, list) for items in sources):
        return one_shot(machine, list(map(row, range(integer(count)))))
    return one_shot(machine, Counted(0, count, 1, row))


@form(reversed)
def _reversed(machine: Machine, iterable: Any) -> Any:
    items = indexable(machine, iterable)
    if isinstance(items, list):
        return one_shot(machine, items[::-1])
    last = items.start + (items.length - 1) * items.step
    return one_shot(machine, Counted(last, items.start - items.step, -items.step, items.item))


@form(sorted)
def _sorted(machine: Machine, iterable: Any, **options: Any) -> Any:
    items = machine.heap.fresh(iteration.unpacked(machine, iterable))
    methods.call(machine, items.sort, (), options)
    return items


@_written_in_python(map)
def _map(function: Any, *iterables: Any) -> Any:
    for arguments in zip(*iterables, strict=False):
        yield function(*arguments)


@_written_in_python(filter)
def _filter(function: Any, iterable: Any) -> Any:
    for item in iterable:
        if item if function is None else function(item):
            yield item


@_written_in_python(itertools.chain)
def _chain(*iterables: Any) -> Any:
    for iterable in iterables:
        yield from iterable


@_written_in_python(itertools.product)
def _product(*iterables: Any, repeat: int = 1) -> Any:
    if repeat != 1:
        yield from _product(*(iterables * repeat))
    elif not iterables:
        yield ()
    else:
        for first in iterables[0]:
            for rest in _product(*iterables[1:]):
                yield (first, *rest)


@_written_in_python(np.ndindex)
def _ndindex(*shape: Any) -> Any:
    extents = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return _product(*[range(extent) for extent in extents])


@_written_in_python(itertools.combinations)
def _combinations(iterable: Any, r: int) -> Any:
    items = iterable if isinstance(iterable, range) else list(iterable)
    for positions in _increasing(0, len(items), r):
        yield tuple([items[position] for position in positions])


@parsed
def _increasing(start: int, stop: int, count: int) -> Any:
    if count == 0:
        yield ()
    else:
        for first in range(start, stop):
            for rest in _increasing(first + 1, stop, count - 1):
                yield (first, *rest)


@_written_in_python(sum)
def _sum(iterable: Any, /, start: Any = 0) -> Any:
    total = start
    for item in iterable:
        total = total + item
    return total


@_written_in_python(math.prod)
def _prod(iterable: Any, /, *, start: Any = 1) -> Any:
    product = start
    for item in iterable:
        product = product * item
    return product


@_written_in_python(any)
def _any(iterable: Any) -> bool:
    for item in iterable:  # noqa: SIM110
        if item:
            return True
    return False


@_written_in_python(all)
def _all(iterable: Any) -> bool:
    for item in iterable:  # noqa: SIM110
        if not item:
            return False
    return True


@_written_in_python(next)
def _next(iterator: Any, default: Any = _NO_DEFAULT) -> Any:
    for item in iterator:
        return item
    if default is _NO_DEFAULT:
        raise StopIteration
    return default


@_written_in_python(functools.reduce)
def _reduce(function: Any, iterable: Any, initial: Any = _NO_DEFAULT) -> Any:
    result, is_empty = UNUSED if initial is _NO_DEFAULT else initial, initial is _NO_DEFAULT
    for item in iterable:
        result, is_empty = item if is_empty else function(result, item), False
    if is_empty:
        raise TypeError("reduce() of empty iterable with no initial value")
    return result


@parsed
def _extreme(pick: Any, beats: Any, items: Any, key: Any = None, default: Any = _NO_DEFAULT) -> Any:
    best = best_score = _NO_DEFAULT
    for item in items:
        score = item if key is None else key(item)
        if best is _NO_DEFAULT:
            best, best_score = item, score
        elif key is None:
            best = pick(best, item)
        elif beats(score, best_score):
            best, best_score = item, score
    if best is not _NO_DEFAULT:
        return best
    if default is _NO_DEFAULT:
        raise ValueError("min() or max() of an empty sequence")
    return default


def _extremum(builtin: Any, beats: str) -> None:
    def of_two(machine: Machine, a: Any, b: Any) -> Any:
        if all(isinstance(x, NUMBERS) or (isinstance(x, Staged) and not x.ndim) for x in (a, b)):
            is_staged = isinstance(a, Staged) or isinstance(b, Staged)
            return OPERATORS[builtin.__name__](a, b) if is_staged else builtin(a, b)
        flag = operators.truth(machine, operators.binary(machine, beats, b, a))
        return machine.branch(flag, lambda: b, lambda: a)

    @_typed_form(builtin)
    def handler(machine: Machine, *values: Any, **options: Any) -> Any:
        if len(values) > 1 and not options:
            return functools.reduce(functools.partial(of_two, machine), values)
        arguments = (builtin, getattr(operator, beats), values[0] if len(values) == 1 else values)
        return machine.invoke(_extreme, arguments, options)


_extremum(max, "gt")
_extremum(min, "lt")


@_written_in_python(divmod)
def _divmod(a: Any, b: Any) -> Any:
    return a // b, a % b


def _single(value: Staged) -> Any:
    message = "only an array of one element can be converted to a Python number"
    require(value.size == 1, TypeError, message, implicit=False)
    return shapes.reshape(value, ())


@_typed_form(float)
def _float(machine: Machine, value: Any = 0.0) -> Any:
    if not isinstance(value, Staged):
        return float(value)
    return arithmetic.as_python(conversion.cast(_single(value), FLOAT64))


@_typed_form(int)
def _int(machine: Machine, value: Any = 0, *base: Any) -> Any:
    if not isinstance(value, Staged):
        return int(value, *base)
    value = _single(value)
    if value.dtype.kind == "f":
        value = conversion.cast(value, FLOAT64)
        require(value == value, ValueError, "cannot convert float NaN to integer", implicit=False)
        require(abs(value) < 2.0**63, OverflowError, "the float is too large", implicit=False)
    return arithmetic.as_python(conversion.cast(value, INT64))


@_typed_form(round)
def _round(machine: Machine, value: Any, ndigits: Any = None) -> Any:
    if not isinstance(value, Staged):
        return round(value, ndigits)
    if ndigits is None:
        return _int(machine, arithmetic.rint(value) if value.dtype.kind == "f" else value)
    rounded = machine.call(np.round, (value, ndigits))
    return arithmetic.as_python(rounded) if value.kind is Kind.PYTHON else rounded


@_typed_form(type)
def type_of_value(machine: Machine, value: Any) -> Any:
    if not isinstance(value, Staged):
        return {Closure: type(_unchanged), Range: range, Text: str}.get(type(value), type(value))
    if value.kind is Kind.TENSOR:
        return TENSOR_CLASSES[isinstance(value, StagedParameter)]
    number = value.dtype.type(0)
    return (type(number.item()), type(number), np.ndarray)[value.kind]


@_typed_form(isinstance)
def _isinstance(machine: Machine, value: Any, classes: Any) -> bool:
    return issubclass(type_of_value(machine, value), classes)


@_typed_form(getattr)
def _getattr(machine: Machine, owner: Any, name: Any, *default: Any) -> Any:
    name = text.constant(name)
    if isinstance(owner, Staged) and owner.kind is Kind.PYTHON and not hasattr(0.0, name):
        owner = owner.dtype.type(0).item()
    try:
        return objects.get_attribute(machine, owner, name)
    except AttributeError:
        if not default:
            raise
        return default[0]


@_typed_form(hasattr)
def _hasattr(machine: Machine, owner: Any, name: Any) -> bool:
    if isinstance(owner, Staged) and owner.kind is not Kind.TENSOR:
        return hasattr(type_of_value(machine, owner), name)
    return _getattr(machine, owner, name, _NO_DEFAULT) is not _NO_DEFAULT


@form(super)
def _super(machine: Machine, *arguments: Any) -> Any:
    if arguments:
        return super(*arguments)
    scope = machine.scopes[-1]
    code, cells = scope.function.__code__, scope.function.__closure__
    if scope.parent is not None or "__class__" not in code.co_freevars:
        raise CompileError("`super()` needs its two arguments here")
    cls = cells[code.co_freevars.index("__class__")].cell_contents
    return super(cls, scope.variables[code.co_varnames[0]])


@_typed_form(print)
def _print(machine: Machine, *values: Any, sep: str = " ", end: str = "\n", flush: Any = 0) -> None:
    shown = [iteration.for_library(machine, v) if grown(v) else v for v in values]
    line = text.joined([text.joined(map(text.formatted, shown), sep), end])
    line = line if isinstance(line, Text) else Text(escaped(line), ())
    memory.display.emit(machine.builder, *(v.operand for v in line.values), template=line.template)


def _copied(machine: Machine, value: Any, memo: dict[int, Any] | None) -> Any:
    """A shallow copy, or with a memo a deep one."""
    if isinstance(value, Staged):
        return conversion.copy(value)
    if grown(value):
        raise CompileError("a list that grows at run time is copied with `list(...)`")
    parts = machine.merger().parts(value)
    if parts is None:
        return value
    if memo is not None:
        for part in parts.values():
            if id(part) not in memo:
                memo[id(part)] = _copied(machine, part, memo)
        parts = {key: memo[id(part)] for key, part in parts.items()}
    return machine.merger().rebuilt(value, parts)


_typed_form(copy.copy)(lambda machine, value: _copied(machine, value, None))
_typed_form(copy.deepcopy)(lambda machine, value: _copied(machine, value, {}))


@form(dataclasses.replace)
def _replace(machine: Machine, instance: Any, /, **changes: Any) -> Any:
    names = [field.name for field in dataclasses.fields(instance) if field.init]
    if unknown := changes.keys() - names:
        raise TypeError(f"{type(instance).__name__} has no field {unknown.pop()!r}")
    kept = {n: objects.get_attribute(machine, instance, n) for n in names if n not in changes}
    twin = machine.heap.fresh_object(object.__new__(type(instance)))
    fill_dataclass(machine, twin, kept | changes)
    return twin
