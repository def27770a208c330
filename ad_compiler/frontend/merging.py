"""Templates: what values from different paths have in common, and how the rest crosses as IR.

`describe` gives the template of one value and `join` the least template that covers two.
`flatten` turns a value into the operands that a template leaves open, and `build` turns fresh
variables back into a value.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from ad_compiler.frontend.heap import Heap
from ad_compiler.frontend.values import (
    NUMBERS,
    UNBOUND,
    UNUSED,
    Choice,
    StagedParameter,
    identical,
    rebuild_tuple,
)
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import Const, Operand, Var, as_operand, mentioned, type_of
from ad_compiler.ir.sizes import Extent
from ad_compiler.ir.types import BOOL, FLOAT64, INDEX, INT64, DType, Storage, Type
from ad_compiler.library import arithmetic
from ad_compiler.library.array import Kind
from ad_compiler.library.conversion import cast
from ad_compiler.library.promotion import dtype_of
from ad_compiler.library.staging import NeedsConstant, Staged, current, kind_of
from ad_compiler.primitives import memory
from ad_compiler.primitives.core import zeros


@dataclass(frozen=True, eq=False)
class Same:
    """One value on every path. `opened` describes it for when another path differs."""

    value: Any
    opened: Template | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and identical(self.value, other.value)


@dataclass(frozen=True)
class Leaf:
    """An array or a number. An extent of None varies, and travels before the array."""

    dtype: DType
    kind: Kind
    shape: tuple[Extent | None, ...] = ()
    storage: Storage = Storage.VALUE
    is_parameter: bool = False


@dataclass(frozen=True)
class Group:
    """A tuple, list, dict or object. `members` are the mutable ones that it stands for."""

    type: Any
    keys: tuple[Any, ...]
    children: tuple[Template, ...]
    members: tuple[Any, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class Union:
    options: tuple[Template, ...]


Template: TypeAlias = Same | Leaf | Group | Union


def opened(template: Template) -> Template:
    return template.opened or template if isinstance(template, Same) else template


def _options(template: Template) -> tuple[Template, ...]:
    inner = opened(template)
    return inner.options if isinstance(inner, Union) else (template,)


def _joint_dtype(a: Leaf, b: Leaf) -> DType | None:
    if a.dtype == b.dtype:
        return a.dtype
    low, high = sorted((a, b), key=lambda leaf: "buif".index(leaf.dtype.kind))
    if low.kind is Kind.PYTHON and (low.dtype.kind != high.dtype.kind or high.kind > low.kind):
        return high.dtype
    if high.kind is Kind.PYTHON and low.dtype != BOOL:
        if (low.dtype.kind == "f") == (high.dtype.kind == "f"):
            return low.dtype
        return FLOAT64 if low.kind <= Kind.SCALAR else None
    widens = low.kind <= Kind.SCALAR and low.dtype.kind in "iu" and high.dtype == FLOAT64
    return FLOAT64 if widens else None


def _matched(a: Template, b: Template) -> Template | None:
    """The join of two templates, if it needs no tag."""
    if a == b and not isinstance(a, Group):
        return a
    a, b = opened(a), opened(b)
    if isinstance(a, Group) and isinstance(b, Group):
        if a.type is not b.type or set(a.keys) != set(b.keys):
            return None
        if a.keys != b.keys and issubclass(a.type, dict):
            return None
        others = dict(zip(b.keys, b.children, strict=True))
        children = (join(child, others[key]) for key, child in zip(a.keys, a.children, strict=True))
        return Group(a.type, a.keys, tuple(children), a.members + b.members)
    if not (isinstance(a, Leaf) and isinstance(b, Leaf)):
        return None
    alike = (len(a.shape), a.storage, a.is_parameter) == (len(b.shape), b.storage, b.is_parameter)
    dtype = _joint_dtype(a, b)
    if not alike or dtype is None or {a.kind, b.kind} == {Kind.NDARRAY, Kind.TENSOR}:
        return None
    shape = tuple(m if m == n else None for m, n in zip(a.shape, b.shape, strict=True))
    return replace(a, dtype=dtype, kind=max(a.kind, b.kind), shape=shape)


def join(a: Template, b: Template) -> Template:
    if Same(UNUSED) in (a, b) or (isinstance(a, Same) and a == b):
        return b if a == Same(UNUSED) else a
    options = list(_options(a))
    for new in _options(b):
        matches = ((k, _matched(option, new)) for k, option in enumerate(options))
        position, joined = next(((k, m) for k, m in matches if m), (len(options), new))
        options[position : position + 1] = [joined]
    return options[0] if len(options) == 1 else Union(tuple(options))


def is_mixed(template: Template) -> bool:
    """Whether some part has one type on one path and another on another."""
    if isinstance(template, Union):
        bound = [option for option in template.options if option != Same(UNBOUND)]
        return len(bound) > 1 or any(map(is_mixed, bound))
    return isinstance(template, Group) and any(map(is_mixed, template.children))


class Merger:
    """Templates for a region: whatever is older than `horizon` exists outside it."""

    def __init__(self, heap: Heap, attributes: Callable[[Any], Any], horizon: int) -> None:
        self.heap = heap
        self.attributes = attributes  # all those of a plain object, or None
        self.horizon = horizon

    def _is_old(self, item: Any) -> bool:
        return all(var.serial < self.horizon for var in mentioned(item))

    def parts(self, value: Any) -> dict[Any, Any] | None:
        if isinstance(value, tuple | list):
            return dict(enumerate(value))
        return value if isinstance(value, dict) else self.attributes(value)

    def describe(self, value: Any, enclosing: tuple[int, ...] = ()) -> Template:
        if isinstance(value, NUMBERS):
            return Same(value, Leaf(dtype_of(value), kind_of(value)))
        if isinstance(value, Staged):
            shape = tuple(extent if self._is_old(extent) else None for extent in value.extents)
            storage, is_parameter = type_of(value.operand).storage, type(value) is StagedParameter
            leaf = Leaf(value.dtype, value.kind, shape, storage, is_parameter)
            return Same(value, leaf) if self._is_old(value.operand) else leaf
        if isinstance(value, Choice):
            union = Union(tuple(self.describe(option, enclosing) for option in value.options))
            return Same(value, union) if self._is_old(value.tag.operand) else union
        if id(value) in enclosing or (parts := self.parts(value)) is None:
            return Same(value)
        children = tuple(self.describe(part, (*enclosing, id(value))) for part in parts.values())
        if isinstance(value, tuple):
            group = Group(type(value), tuple(parts), children)
            is_old = all(isinstance(child, Same) for child in children)
        else:
            group = Group(type(value), tuple(parts), children, (value,))
            is_old = (self.heap.birth(value) or 0) < self.horizon
        return Same(value, group) if is_old else group

    def option_of(self, union: Union, value: Any) -> int:
        template = self.describe(value)
        return next(k for k, option in enumerate(union.options) if _matched(option, template))

    def flatten(self, template: Template, value: Any) -> list[Operand]:
        if isinstance(template, Leaf):
            return _flatten_leaf(template, value)
        if isinstance(template, Group):
            parts = self.parts(value) or dict.fromkeys(template.keys, UNUSED)
            pairs = zip(template.keys, template.children, strict=True)
            return [each for key, child in pairs for each in self.flatten(child, parts[key])]
        return self._flatten_union(template, value) if isinstance(template, Union) else []

    def _flatten_union(self, union: Union, value: Any) -> list[Operand]:
        options = value.options if isinstance(value, Choice) else () if value is UNUSED else [value]
        present = {self.option_of(union, option): option for option in options}
        if len(present) < len(options):
            raise NeedsConstant(
                "a variable has too many different types here",
                "Give it one dtype and one number of dimensions on every path.",
            )
        tag: Any = next(iter(present), 0)
        if isinstance(value, Choice) and list(present) == list(range(len(present))):
            tag = value.tag
        elif isinstance(value, Choice):
            for own, position in enumerate(present):
                tag = arithmetic.where(value.tag == own, position, tag)
        operands = [cast(tag, INT64).operand]
        for position, option in enumerate(union.options):
            operands += self.flatten(option, present.get(position, UNUSED))
        return operands

    def build(self, template: Template, make: Callable[[Type, str], Var], name: str = "") -> Any:
        """`make` gives a variable for each operand of `flatten`, in order."""
        if isinstance(template, Same):
            return template.value
        if isinstance(template, Leaf):
            shape = tuple(_new_extent(make) if n is None else n for n in template.shape)
            var = make(Type(template.dtype, shape, template.storage), name)
            return StagedParameter(var) if template.is_parameter else Staged(var, template.kind)
        if isinstance(template, Union):
            tag = Staged(make(INDEX, f"{name}_kind"), Kind.PYTHON)
            return Choice(tag, tuple(self.build(each, make, name) for each in template.options))
        parts = {
            key: self.build(child, make, key if isinstance(key, str) else name)
            for key, child in zip(template.keys, template.children, strict=True)
        }
        built = self.rebuilt(template.members[0] if template.members else template.type, parts)
        if template.members:
            self.heap.entangle([built, *template.members])
        return built

    def rebuilt(self, like: Any, parts: dict[Any, Any]) -> Any:
        """A new container or object of the type of `like`."""
        if isinstance(like, tuple | type):
            return rebuild_tuple(like, parts.values())
        if isinstance(like, list):
            return self.heap.fresh(list(parts.values()))
        if isinstance(like, dict):
            (built := like.copy()).clear()
            built.update(parts)
            return self.heap.fresh(built)
        instance = self.heap.fresh_object(object.__new__(type(like)))
        self.heap.fields[id(instance)].update(parts)
        return instance


def _new_extent(make: Callable[[Type, str], Var]) -> Extent:
    var = make(INDEX, "size")
    current().facts.bounds[var] = (0, 2**46)
    return sizes.of(var)


def _flatten_leaf(leaf: Leaf, value: Any) -> list[Operand]:
    builder = current().builder
    if leaf.storage is Storage.SEQUENCE:
        return [
            memory.sequence.emit(builder, Const(0, INT64)) if value is UNUSED else value.operand
        ]
    if value is UNUSED:
        operand = zeros(builder, Type(leaf.dtype, tuple(extent or 0 for extent in leaf.shape)))
    else:
        if isinstance(value, int) and leaf.dtype.kind != "f":
            np.array(value, leaf.dtype)  # raises OverflowError if it does not fit
        operand = cast(value, leaf.dtype).operand
    if leaf.kind >= Kind.NDARRAY and (value is UNUSED or kind_of(value) < Kind.NDARRAY):
        operand = memory.copy.emit(builder, operand)  # it may be written to from here on
    pairs = zip(leaf.shape, type_of(operand).shape, strict=True)
    return [*(as_operand(extent) for known, extent in pairs if known is None), operand]


def collector(variables: list[Var]) -> Callable[[Type, str], Var]:
    """A `make` for `build` that creates variables and notes them in `variables`."""

    def make(type: Type, name: str) -> Var:
        variables.append(Var(type, name.lstrip("$")))
        return variables[-1]

    return make
