"""How values cross the border of a region.

`describe` gives the template of a value. `flatten` turns a value into the operands that a
template leaves open, and `build` turns fresh variables back into a value.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ad_compiler.frontend.state import records, variants
from ad_compiler.frontend.state.abstract_values import (
    Group,
    Leaf,
    Listing,
    Same,
    Template,
    Union,
    as_element,
    cases_in,
    laid_out,
    matched,
    walk,
)
from ad_compiler.frontend.state.assumptions import Assumptions
from ad_compiler.frontend.state.heap import COPIED, EXTERNAL, Heap
from ad_compiler.frontend.state.provenance import UNKNOWN, Address
from ad_compiler.frontend.state.values import (
    NUMBERS,
    UNUSED,
    Choice,
    Contents,
    Grown,
    Range,
    StagedParameter,
    Text,
    Variables,
    entries_of,
    equality_class,
    grown,
    is_special_number,
    rebuild_tuple,
    takes_attributes,
)
from ad_compiler.frontend.state.variants import Variant
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import Const, Operand, Var, as_extent, as_operand, mentioned, type_of
from ad_compiler.ir.sizes import Extent
from ad_compiler.ir.types import INDEX, INT64, DType, Storage, Type
from ad_compiler.library import arithmetic
from ad_compiler.library.conversion import cast
from ad_compiler.library.promotion import dtype_of
from ad_compiler.primitives import memory
from ad_compiler.primitives.core import zeros
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import NeedsConstant, Staged, current, integer, kind_of

Make = Callable[[Type, str], Var]

# Immutable values that may have run-time parts, with the class that they are rebuilt as.
_COMPOSITES: dict[type, type] = {slice: slice, range: Range, Range: Range, Text: Text}
_TOO_MANY_TYPES = (
    "a variable has too many different types here",
    "Give it one dtype and one number of dimensions on every path.",
)


@dataclass(frozen=True)
class _Attribute:
    """Among the keys of a dict or a tuple that has attributes too."""

    name: str


def _fields_of(value: Any) -> dict[Any, Any]:
    """The keys tell apart what must not be merged: formats, and slices with other gaps."""
    if isinstance(value, Text):
        return {(value.template, k, x.dtype): x for k, x in enumerate(value.values)}
    return {(k, part is None): part for k, part in enumerate((value.start, value.stop, value.step))}


class Merger:
    """Templates for a region: whatever is older than `horizon` exists outside it."""

    def __init__(self, heap: Heap, attributes: Callable[[Any], Any], assumed: Assumptions) -> None:
        self.heap, self.assumed = heap, assumed
        self.attributes = attributes  # all those of a plain object, or None
        self.horizon = sizes.now()

    def _is_old(self, item: Any) -> bool:
        return all(var.serial < self.horizon for var in mentioned(item))

    def parts(self, value: Any) -> dict[Any, Any] | None:
        if isinstance(value, tuple | list):
            return dict(enumerate(value))
        return entries_of(value) if isinstance(value, dict) else self.attributes(value)

    def _all_parts(self, value: Any) -> dict[Any, Any] | None:
        if isinstance(value, dict) and (own := self._own_attributes(value)):
            return dict(dict.items(value)) | {_Attribute(name): x for name, x in own.items()}
        if own := self.heap.on_tuples.copied(value):
            return dict(enumerate(value)) | {_Attribute(name): x for name, x in own.items()}
        return _fields_of(value) if type(value) in _COMPOSITES else self.parts(value)

    def _own_attributes(self, entries: Any) -> dict[str, Any]:
        """Of a dict of a subclass."""
        has_own = self.heap.fields.get(id(entries), entries) is not entries
        return (has_own and self.attributes(entries)) or {}

    def describe(self, value: Any, enclosing: tuple[int, ...] = ()) -> Template:
        if isinstance(value, NUMBERS) and not is_special_number(value):
            if type(value) is int and not -(2**63) <= value < 2**63:
                return Same(value)
            return Same(value, Leaf(dtype_of(value), kind_of(value)))
        if isinstance(value, Variant):
            leaf = Leaf(value.dtype, value.kind, cases=value.cases)
            return Same(value, leaf) if self._is_old(value.fields) else leaf
        if isinstance(value, Staged):
            shape = tuple(extent if self._is_old(extent) else None for extent in value.extents)
            storage, is_parameter = type_of(value.operand).storage, type(value) is StagedParameter
            leaf = Leaf(value.dtype, value.kind, shape, storage, is_parameter)
            return Same(value, leaf) if self._is_old(value.operand) else leaf
        if isinstance(value, Choice):
            union = Union(tuple(self.describe(option, enclosing) for option in value.options))
            return Same(value, union) if self._is_old(value.tag.operand) else union
        is_old = (self.heap.birth(value) or 0) < self.horizon
        if id(value) in enclosing or (is_old and self._stays_distinct(value)):
            return Same(value)
        template = self._describe_parts(value, (*enclosing, id(value)))
        is_exact = bool(self.assumed.told_apart) and self._is_told_apart(value)
        if template is None:
            return Same(value, is_exact=is_exact)
        if isinstance(value, (tuple, *_COMPOSITES)):
            is_old = isinstance(template, Group) and all(type(c) is Same for c in template.children)
        return Same(value, template, is_exact) if is_old else template

    def _is_told_apart(self, value: Any) -> bool:
        is_in_part = isinstance(value, tuple) and any(map(self._is_told_apart, value))
        return is_in_part or equality_class(value) in self.assumed.told_apart

    def _stays_distinct(self, value: Any) -> bool:
        if takes_attributes(value):  # the guards read those of one from outside
            return bool(vars(value))
        if self.heap.birth(value) == EXTERNAL and self.heap.vast.includes(value):
            return True
        distinct = self.assumed.distinct
        is_mutable = distinct and self.heap.birth(value) is not None
        return bool(is_mutable and distinct & self.heap.sites_of(value))

    def _describe_parts(self, value: Any, enclosing: tuple[int, ...]) -> Group | Listing | None:
        cls, is_copied = _COMPOSITES.get(type(value), type(value)), self.heap.is_copied(value)
        is_mutable = not isinstance(value, (tuple, *_COMPOSITES))
        members = (value.owner,) if cls is Contents else (value,) * is_mutable
        is_stamped = self.assumed.stamps_objects and is_mutable and cls is not Contents
        identity = is_copied, members, is_stamped
        if state := grown(value):
            children = tuple(map(self.describe, (state.length, *state.storage)))
            listing = Listing(cls, state.element, state.is_indexed, children, *identity)
            element = as_element(state.element, self.horizon)
            return listing if element == state.element else laid_out(listing, element)
        if (parts := self._all_parts(value)) is None:
            return None
        children = tuple(self.describe(part, enclosing) for part in parts.values())
        is_list = isinstance(value, list | Contents)
        return Group(cls, tuple(parts), children, is_list, *identity)

    def option_of(self, union: Union, value: Any) -> int:
        """Which option covers `value`. One that stands for this very value comes first."""
        if Same(value) in union.options:
            return union.options.index(Same(value))
        template = self.describe(value)
        if isinstance(template, Same) and template.opened is None:  # it may have joined earlier
            template = self._describe_parts(value, ()) or template
        for position, option in enumerate(union.options):
            joined = None if isinstance(option, Same) else matched(option, template)
            if type(joined) is type(option) and (joined == option or not cases_in(option)):
                return position
        raise NeedsConstant(*_TOO_MANY_TYPES)

    def mark_copies(self, template: Template, value: Any, holders: Any = None) -> None:
        """Mark the containers in `value` that go into a list's records, or with `holders` all."""
        if isinstance(template, Union):
            for option in value.options if isinstance(value, Choice) else [value]:
                if option is not UNUSED:
                    own = template.options[self.option_of(template, option)]
                    self.mark_copies(own, option, holders)
        if not isinstance(template, Group | Listing) or value is UNUSED:
            return
        if holders is not None and template.members:
            self.heap.relate([value, *template.members])
            self.heap.holders[id(value)] |= holders
            self.heap.set(value, COPIED, True)
        if isinstance(template, Group):
            parts = self._all_parts(value) or {}
            for key, child in zip(template.keys, template.children, strict=True):
                self.mark_copies(child, parts[key], holders)
        elif not grown(value) and any(getattr(t, "members", ()) for t in walk(template.element)):
            sites = self.heap.sites_of(getattr(value, "owner", value))
            for item in value:
                self.mark_copies(template.element, item, sites)

    def layout(self, element: Template) -> tuple[Type, ...]:
        fields: list[Var] = []
        self.build(element, collector(fields), entangle=False)
        return memory.layout_of([field.type for field in fields])

    def flatten(self, template: Template, value: Any) -> list[Operand]:
        if isinstance(template, Leaf):
            return [*_flatten_leaf(template, value), *self._flatten_address(template, value)]
        if isinstance(template, Union):
            return self._flatten_union(template, value)
        if isinstance(template, Same):
            return []
        parts: Sequence[Any] = [UNUSED] * len(template.children)
        if value is not UNUSED and isinstance(template, Listing):
            state = records.stored(self, value, template.element, template.is_indexed)
            parts = (state.length, *state.storage)
        elif value is not UNUSED and isinstance(template, Group):
            parts = list(map((self._all_parts(value) or {}).get, template.keys))
        pairs = zip(template.children, parts, strict=True)
        operands = [operand for child, part in pairs for operand in self.flatten(child, part)]
        if template.is_stamped:
            operands.insert(0, as_operand(UNKNOWN if value is UNUSED else self.heap.stamp(value)))
        return operands

    def _address_length(self, leaf: Leaf) -> int:
        with_views = self.assumed.stamped_arrays.get(_array_dtype(leaf))
        if with_views is None or leaf.kind < Kind.NDARRAY or leaf.storage is not Storage.VALUE:
            return 0
        return len(Address(UNKNOWN, strides=[0] * len(leaf.shape)).fields(with_views))

    def _flatten_address(self, leaf: Leaf, value: Any) -> list[Operand]:
        fields: list[Extent] = [UNKNOWN] * self._address_length(leaf)
        if fields and isinstance(value, Staged) and value.kind >= Kind.NDARRAY:
            with_views = self.assumed.stamped_arrays[_array_dtype(leaf)]
            address = self.heap.provenance.address(_array_in(value), with_views)
            fields = address.fields(with_views)
        return list(map(as_operand, fields))

    def _flatten_union(self, union: Union, value: Any) -> list[Operand]:
        options = value.options if isinstance(value, Choice) else () if value is UNUSED else [value]
        present = {self.option_of(union, option): option for option in options}
        if len(present) < len(options):
            raise NeedsConstant(*_TOO_MANY_TYPES)
        tag: Any = next(iter(present), 0)
        if isinstance(value, Choice) and list(present) == list(range(tag, tag + len(present))):
            tag = value.tag + tag if tag else value.tag
        elif isinstance(value, Choice):
            for own, position in enumerate(present):
                tag = arithmetic.where(value.tag == own, position, tag)
        operands = [cast(tag, INT64).operand]
        for position, option in enumerate(union.options):
            operands += self.flatten(option, present.get(position, UNUSED))
        return operands

    def build(self, template: Template, make: Make, name: str = "", entangle: bool = True) -> Any:
        """`make` gives a variable for each operand of `flatten`, in order."""
        if isinstance(template, Same):
            return template.value
        if isinstance(template, Leaf):
            value = _build_leaf(template, make, name)
            count = self._address_length(template)
            fields = [as_extent(make(INDEX, _stamp_name(name))) for _ in range(count)]
            if fields and kind_of(value) >= Kind.NDARRAY:
                address = Address(*fields[:3])._replace(strides=fields[3:])  # type: ignore[arg-type]
                self.heap.provenance.addresses[_array_in(value)] = address
            return value
        if isinstance(template, Union):
            tag = Staged(make(INDEX, f"{name}_kind"), Kind.PYTHON)
            return Choice(tag, tuple(self.build(t, make, name, entangle) for t in template.options))
        parts: dict[Any, Any]
        own = as_extent(make(INDEX, _stamp_name(name))) if template.is_stamped else UNKNOWN
        if isinstance(template, Listing):
            self.allow_records(template.members)
            known = template.children[0]
            length = known.value if isinstance(known, Same) else integer(_new_extent(make, "count"))
            storage = tuple(self.build(t, make, name or "items") for t in template.children[1:])
            parts = {0: Grown(template.element, template.is_indexed, length, storage)}
        else:
            parts = {
                key: self.build(child, make, _part_name(name, key, template), entangle)
                for key, child in zip(template.keys, template.children, strict=True)
            }
        if not template.members or template.type is Contents:
            built = self.rebuilt(template.type, parts)
            self.heap.merged_tuples[id(built)] = built
            return built
        built = self.rebuilt(template.members[0], parts)
        self.heap.stand_in(built, template.members, entangle)
        self.heap.provenance.stamps[id(built)] = own
        if template.is_copied:
            self.heap.set(built, COPIED, True)
        return built

    def allow_records(self, lists: Sequence[Any]) -> None:
        fixed = self.assumed.fixed_lists
        if fixed and any(fixed & self.heap.sites_of(each) for each in lists):
            raise NeedsConstant(
                "the lists, dicts or objects in this list are changed, so its length and the "
                "positions in it must be constants",
                "Keep the changing numbers in arrays.",
            )

    def rebuilt(self, like: Any, parts: dict[Any, Any]) -> Any:
        """A new container or object of the type of `like`."""
        if like is Text:
            return Text(next(iter(parts))[0], tuple(parts.values()))
        if like is slice or like is Range:
            return like(*parts.values())
        if isinstance(like, tuple | type):
            return self._rebuilt_tuple(like, parts)
        if isinstance(like, list):
            return self.heap.fresh(type(like)(parts.values()))
        if isinstance(like, dict):
            return self._rebuilt_dict(like, parts)
        return self.new_object(type(like), parts)

    def _rebuilt_tuple(self, like: Any, parts: dict[Any, Any]) -> Any:
        self.heap.on_tuples.require_none(like)
        own = {key.name: x for key, x in parts.items() if isinstance(key, _Attribute)}
        built = rebuild_tuple(like, list(parts.values())[: len(parts) - len(own)])
        if own:
            self.heap.on_tuples.add(built, Variables(own))
        return built

    def _rebuilt_dict(self, like: Any, parts: dict[Any, Any]) -> Any:
        if id(like) not in self.heap.fields:
            (built := like.copy()).clear()
            built.update(parts)
            return self.heap.fresh(built)
        built = self.heap.fresh_object(dict.__new__(type(like)))
        if self.heap.fields[id(like)] is like:  # its items are its attributes
            self.heap.fields[id(built)] = built
        fields = self.heap.fields[id(built)]
        dict.update(fields, self._own_attributes(like))
        for key, part in parts.items():
            if isinstance(key, _Attribute):
                fields[key.name] = part
            else:
                self.heap.set(built, key, part)
        return built

    def new_object(self, cls: type, fields: dict[str, Any]) -> Any:
        instance = self.heap.fresh_object(hollow(cls))
        self.heap.fields[id(instance)].update(fields)
        return instance


def hollow(cls: Any) -> Any:
    """An instance that no code of its class has run on."""
    return next(k for k in cls.__mro__ if k.__module__ in ("builtins", "types")).__new__(cls)


def _part_name(name: str, key: Any, whole: Any) -> str:
    if isinstance(key, str):
        return key
    is_item = name.isidentifier() and whole.type in (tuple, list) and len(whole.keys) > 1
    return f"{name}_at_{key}" if is_item else name


def _stamp_name(name: str) -> str:
    return f"{name or 'object'}_origin"


def _new_extent(make: Make, name: str = "size") -> Extent:
    if isinstance(var := make(INDEX, name), Var):  # and not a loop's closed form
        current().facts.bounds.setdefault(var, (0, 2**46))
    return as_extent(var)


def _array_dtype(leaf: Leaf) -> DType:
    return next((case.dtype for case in leaf.cases if case.is_array), leaf.dtype)


def _array_in(value: Staged) -> Any:
    """The operand of an array, or of the case of a variant that is one."""
    return (value.option(value.cases[-1]) if isinstance(value, Variant) else value).operand


def _build_leaf(leaf: Leaf, make: Make, name: str) -> Any:
    if leaf.cases:
        dtypes = enumerate(variants.field_dtypes(leaf.cases))
        fields = [make(Type(dtype), f"{name}_type" if k == 1 else name) for k, dtype in dtypes]
        return variants.rebuilt(leaf.cases, fields)
    stems = [f"len_{name}", *(f"{name}_shape_{axis}" for axis in range(1, len(leaf.shape)))]
    names = stems if name.isidentifier() else ["size"] * len(stems)
    pairs = zip(leaf.shape, names, strict=False)
    shape = tuple(_new_extent(make, own) if n is None else n for n, own in pairs)
    var = make(Type(leaf.dtype, shape, leaf.storage), name)
    return StagedParameter(var) if leaf.is_parameter else Staged(var, leaf.kind)


def _flatten_leaf(leaf: Leaf, value: Any) -> list[Operand]:
    builder = current().builder
    if leaf.storage is Storage.SEQUENCE:
        return [
            memory.sequence.emit(builder, Const(0, INT64)) if value is UNUSED else value.operand
        ]
    if leaf.cases:
        stand_in = np.zeros((), leaf.dtype)[()]
        return variants.fields_of(stand_in if value is UNUSED else value, leaf.cases)
    if value is UNUSED:
        operand = zeros(builder, Type(leaf.dtype, tuple(extent or 0 for extent in leaf.shape)))
    else:
        operand = cast(value, leaf.dtype).operand
    if leaf.kind >= Kind.NDARRAY and value is UNUSED:
        operand = memory.copy.emit(builder, operand)  # it may be written to from here on
    pairs = zip(leaf.shape, type_of(operand).shape, strict=True)
    return [*(as_operand(extent) for known, extent in pairs if known is None), operand]


def collector(variables: list[Var]) -> Make:
    """A `make` for `build` that creates variables and notes them in `variables`."""

    def make(type: Type, name: str) -> Var:
        variables.append(Var(type, name.lstrip("$")))
        return variables[-1]

    return make
