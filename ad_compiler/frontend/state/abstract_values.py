"""Templates: what values from different paths have in common. `join` covers two with one."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from ad_compiler.frontend.state import variants
from ad_compiler.frontend.state.values import UNBOUND, UNUSED, identical
from ad_compiler.frontend.state.variants import Case, Cases
from ad_compiler.ir import sizes
from ad_compiler.ir.sizes import Extent
from ad_compiler.ir.types import INT64, DType, Storage
from ad_compiler.tracer.array import Kind

# Inside a run-time list, a list of more numbers than this is kept as an array.
_LONGEST_FLAT_RECORD = 8


@dataclass(frozen=True, eq=False)
class Same:
    """One value on every path. `opened` describes it for when another path differs."""

    value: Any
    opened: Template | None = None
    is_exact: bool = False  # an equal value will not do, since `is` may tell them apart

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Same):
            return False
        is_exact = self.is_exact or other.is_exact
        return self.value is other.value if is_exact else identical(self.value, other.value)


@dataclass(frozen=True)
class Leaf:
    """An array or a number. An extent of None varies, and travels before the array."""

    dtype: DType
    kind: Kind
    shape: tuple[Extent | None, ...] = ()
    storage: Storage = Storage.VALUE
    is_parameter: bool = False
    cases: Cases = ()  # if it is a number of several types


@dataclass(frozen=True)
class Group:
    """A tuple, list, dict or object. `members` are the mutable ones that it stands for."""

    type: Any
    keys: tuple[Any, ...]
    children: tuple[Template, ...]
    is_list: bool = False
    is_copied: bool = False
    members: tuple[Any, ...] = field(default=(), compare=False)
    is_stamped: bool = False  # its stamp travels before its parts: see provenance.py


@dataclass(frozen=True)
class Listing:
    """A list whose items exist at run time. `children` describe its length and its storage."""

    type: Any
    element: Template
    is_indexed: bool
    children: tuple[Template, ...]
    is_copied: bool = False
    members: tuple[Any, ...] = field(default=(), compare=False)
    is_stamped: bool = False


@dataclass(frozen=True)
class Union:
    options: tuple[Template, ...]


Template: TypeAlias = Same | Leaf | Group | Listing | Union

NOTHING: Template = Same(UNUSED)
_LENGTH = Leaf(INT64, Kind.PYTHON)
_SEQUENCE = Leaf(INT64, Kind.PYTHON, (), Storage.SEQUENCE)


def opened(template: Template) -> Template:
    return template.opened or template if isinstance(template, Same) else template


def walk(template: Template) -> Iterator[Template]:
    """`template` and its parts at any depth."""
    yield template
    inner = getattr(template, "options", getattr(template, "children", ()))
    for part in (template.element,) if isinstance(template, Listing) else inner:
        yield from walk(part)


def is_mixed(template: Template) -> bool:
    """Whether some part has one type on one path and another on another."""
    if isinstance(template, Union):
        bound = [option for option in template.options if option != Same(UNBOUND)]
        return len(bound) > 1 or any(map(is_mixed, bound))
    return isinstance(template, Group) and any(map(is_mixed, template.children))


def is_uniform(template: Template) -> bool:
    """Whether all that it covers has one structure and one shape, and holds no Parameter."""
    return not any(
        isinstance(part, Union)
        or (isinstance(part, Leaf) and (None in part.shape or part.is_parameter))
        for part in walk(template)
    )


def is_number(template: Template) -> bool:
    return isinstance(template, Leaf) and template.kind <= Kind.SCALAR


def column_dtypes(element: Template) -> list[DType]:
    """A dtype for each field of a record, if it has only numbers, and otherwise nothing."""
    parts = [part for part in walk(element) if not isinstance(part, Same)]
    parts = [part for part in parts if not isinstance(part, Group) or part.is_stamped]
    if not all(isinstance(part, Union | Group) or is_number(part) for part in parts):
        return []
    return [dtype for part in parts for dtype in _field_dtypes(part)]


def _field_dtypes(part: Template) -> list[DType]:
    if not isinstance(part, Leaf):
        return [INT64]
    return variants.field_dtypes(part.cases) if part.cases else [part.dtype]


def as_element(template: Template, horizon: int) -> Template:
    """What records are laid out by: no constants, and no extents younger than `horizon`."""
    template = opened(template)
    if isinstance(template, Leaf):
        known = (all(s.serial < horizon for s in sizes.symbols(n)) for n in template.shape)
        shape = tuple(n if old else None for n, old in zip(template.shape, known, strict=True))
        return replace(template, shape=shape)
    if isinstance(template, Union):
        return Union(tuple(as_element(option, horizon) for option in template.options))
    if isinstance(template, Same):
        return template
    children = tuple(as_element(child, horizon) for child in template.children)
    if isinstance(template, Listing) and isinstance(
        getattr(template.children[0], "value", None), int
    ):
        children = (template.children[0], *children[1:])  # rows of one length make a matrix
    template = replace(template, children=children, is_copied=bool(template.members))
    if isinstance(template, Listing):
        inner = as_element(template.element, horizon)
        return template if inner == template.element else laid_out(template, inner)
    is_long = template.is_list and len(children) > _LONGEST_FLAT_RECORD
    if is_long and is_number((listing := _as_listing(template, True)).element):
        return as_element(listing, horizon)
    return template


def laid_out(listing: Listing, element: Template, is_indexed: bool = False) -> Listing:
    """`listing` with new storage, for items of another type."""
    capacity = opened(listing.children[1]).shape[0] if listing.is_indexed else None  # type: ignore[union-attr]
    is_indexed |= listing.is_indexed
    children = (listing.children[0], *_storage(element, is_indexed, capacity))
    return replace(listing, element=element, is_indexed=is_indexed, children=children)


def _storage(element: Template, is_indexed: bool, capacity: Extent | None) -> tuple[Leaf, ...]:
    dtypes = column_dtypes(element)
    columns = tuple(Leaf(dtype, Kind.NDARRAY, (capacity,)) for dtype in dtypes or [INT64])
    return (_SEQUENCE,) if not is_indexed else columns if dtypes else (*columns, _SEQUENCE)


def _as_listing(group: Group, is_indexed: bool) -> Listing:
    element, length = covering(group.children), len(group.children)
    children: tuple[Template, ...] = (Same(length, _LENGTH), *_storage(element, is_indexed, length))
    identity = group.is_copied, group.members, group.is_stamped
    return Listing(group.type, element, is_indexed, children, *identity)


def covering(items: Iterable[Template]) -> Template:
    return as_element(functools.reduce(join, items, NOTHING), sizes.now())


def cases_in(template: Template) -> Cases:
    """The types of a number or of an array without axes. Anything else has none."""
    leaf = opened(template)
    is_value = isinstance(leaf, Leaf) and leaf.storage is Storage.VALUE and not leaf.is_parameter
    if not isinstance(leaf, Leaf) or leaf.shape or not is_value:
        return ()
    if isinstance(template, Same):
        return variants.cases_of(template.value)
    return leaf.cases or (Case(leaf.dtype, leaf.kind),)


def number_of(cases: Cases) -> Leaf:
    if len(cases) == 1:
        return Leaf(cases[0].dtype, cases[0].kind)
    return Leaf(variants.common_dtype(cases), max(case.kind for case in cases), cases=cases)


def _matched_leaves(a: Leaf, b: Leaf) -> Leaf | None:
    if len(a.shape) != len(b.shape) or replace(a, shape=b.shape) != b:
        return None
    return replace(
        a, shape=tuple(m if m == n else None for m, n in zip(a.shape, b.shape, strict=True))
    )


def _matched_lists(a: Group | Listing, b: Group | Listing) -> Listing:
    is_indexed = any(isinstance(each, Listing) and each.is_indexed for each in (a, b))
    first, second = (x if isinstance(x, Listing) else _as_listing(x, is_indexed) for x in (a, b))
    element = covering((first.element, second.element))
    first, second = (
        x
        if (x.element, x.is_indexed) == (element, is_indexed)
        else laid_out(x, element, is_indexed)
        for x in (first, second)
    )
    children = tuple(map(join, first.children, second.children))
    return replace(first, element=element, children=children)


def _matched_groups(a: Group, b: Group) -> Group | None:
    if set(a.keys) != set(b.keys) or (a.keys != b.keys and issubclass(a.type, dict)):
        return None
    others = dict(zip(b.keys, b.children, strict=True))
    children = (join(child, others[key]) for key, child in zip(a.keys, a.children, strict=True))
    return replace(a, children=tuple(children))


def matched(a: Template, b: Template) -> Template | None:
    """The join of two templates, if it needs no tag."""
    if isinstance(a, Same) and a == b:
        return a
    if (first := cases_in(a)) and (second := cases_in(b)):
        cases = variants.joined(first + second)
        return number_of(cases) if variants.can_join(cases) else None
    a, b = opened(a), opened(b)
    if isinstance(a, Leaf) and isinstance(b, Leaf):
        return _matched_leaves(a, b)
    if not (isinstance(a, Group | Listing) and isinstance(b, Group | Listing)) or a.type != b.type:
        return None
    joined: Group | Listing | None
    if isinstance(a, Group) and isinstance(b, Group) and (not a.is_list or a.keys == b.keys):
        joined = _matched_groups(a, b)
    else:
        joined = _matched_lists(a, b)
    members = tuple({id(member): member for member in a.members + b.members}.values())
    return joined and replace(joined, is_copied=a.is_copied or b.is_copied, members=members)


def _options(template: Template) -> tuple[Template, ...]:
    inner = opened(template)
    return inner.options if isinstance(inner, Union) else (template,)


def join(a: Template, b: Template) -> Template:
    if NOTHING in (a, b) or (isinstance(a, Same) and a == b):
        return b if a == NOTHING else a
    options = list(_options(a))
    for new in _options(b):
        matches = ((k, matched(option, new)) for k, option in enumerate(options))
        position, joined = next(((k, m) for k, m in matches if m), (len(options), new))
        options[position : position + 1] = [joined]
    return options[0] if len(options) == 1 else Union(tuple(options))
