"""The kernel IR: scalar expressions, stores inside loop nests, and the steps between nests."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar, dataclass_transform

from ad_compiler.ir import sizes
from ad_compiler.ir.effects import Effect
from ad_compiler.ir.nodes import Node, Operand, Var
from ad_compiler.ir.origin import Origin
from ad_compiler.ir.sizes import Extent, Shape, Size
from ad_compiler.ir.types import INDEX, DType, Type

# The index of a loop depends only on its depth, so fusing two nests renames nothing.
COUNTERS = tuple(Var(INDEX, f"i{depth}") for depth in range(40))
INDICES = tuple(map(sizes.of, COUNTERS))


@dataclass(eq=False)
class Buffer:
    """A run of elements. Buffers with different `memory` never overlap where one is written.

    A temporary is allocated where it is first used. Any other buffer is defined by a step, and is
    either `counted`, a reference to a block of the pool, or lives as long as its `owner`.
    """

    dtype: DType
    shape: Shape
    is_temporary: bool = True
    counted: bool = False
    owner: Buffer | None = None
    is_shared: bool = False  # something takes a counted reference to it
    is_field: bool = False  # of a record of its owner
    has_gaps: bool = False  # so its shape does not give its bounds
    memory: Any = None
    origin: Origin | None = None

    def __post_init__(self) -> None:
        self.memory = self if self.memory is None else self.memory

    @property
    def size(self) -> Extent:
        return sizes.product(self.shape)

    @property
    def is_tiny(self) -> bool:
        return Type(self.dtype, self.shape).is_tiny


class Pick(NamedTuple):
    """An index that comes from data, and may be negative."""

    index: Any
    extent: Extent
    stride: Extent


class Element(NamedTuple):
    """Where one of its `margins` is negative, a load touches no memory and gives zero."""

    buffer: Buffer
    offset: Extent
    picks: tuple[Pick, ...] = ()
    margins: Shape = ()


class Inside(NamedTuple):
    """True where no margin is negative."""

    margins: Shape


class Address(NamedTuple):
    buffer: Buffer
    offset: Extent = 0


class Compute(NamedTuple):
    """An element-wise primitive, or a cast, on operands of dtype `source`."""

    op: Any
    source: DType
    dtype: DType
    operands: tuple[Any, ...]
    node: Node | None = None  # that it comes from, for profiles


Scalar: TypeAlias = Operand | Element | Compute | Inside


class Store(NamedTuple):
    """`target = value`, or `target = combine(target, value)`.

    Unless it `collides`, iterations meet at one element only along loops that the target ignores.
    """

    target: Element
    value: Scalar
    combine: Any = None
    collides: bool = False


@dataclass(eq=False)
class Nest:
    """A loop of `COUNTERS[depth]`. Its iterations are independent, but for combining stores."""

    depth: int
    extent: Extent
    body: list[Nest | Store]
    origin: Origin | None = None


def result() -> Any:
    """Marks a field of a step that the step defines."""
    return field(metadata={"role": "result"})


def block() -> Any:
    return field(metadata={"role": "block"})


def attribute() -> Any:
    """Marks a field that mentions no variable and no buffer."""
    return field(metadata={"role": "attribute"})


@dataclass(eq=False, kw_only=True)
class Step:
    """Anything else: see steps.py. `changes` is the memory that it writes."""

    is_barrier: ClassVar[bool] = False  # no item is moved past it
    argument_fields: ClassVar[tuple[str, ...]]
    result_fields: ClassVar[tuple[str, ...]]
    block_fields: ClassVar[tuple[str, ...]]

    changes: frozenset[Any] = field(default=frozenset(), metadata={"role": "attribute"})
    origin: Origin | None = field(default=None, metadata={"role": "attribute"})

    @property
    def arguments(self) -> list[Any]:
        return [getattr(self, name) for name in self.argument_fields]

    @property
    def results(self) -> list[Any]:
        return _gather([getattr(self, name) for name in self.result_fields], [])

    @property
    def blocks(self) -> list[list[Item]]:
        return [getattr(self, name) for name in self.block_fields]

    @property
    def effects(self) -> Effect:
        """Its own, without those of its blocks."""
        return Effect.NONE


S = TypeVar("S", bound=Step)


@dataclass_transform(eq_default=False, field_specifiers=(result, block, attribute))
def step_class(cls: type[S]) -> type[S]:
    """A dataclass whose fields are arguments, unless they are marked as something else."""
    cls = dataclass(eq=False)(cls)
    roles = {each.name: each.metadata.get("role", "argument") for each in fields(cls)}
    for role in ("argument", "result", "block"):
        setattr(cls, f"{role}_fields", tuple(name for name in roles if roles[name] == role))
    return cls


Item: TypeAlias = Nest | Store | Step


def parts(thing: Any) -> Iterator[Any]:
    """Every variable, buffer, element and computation that `thing` mentions, at any depth."""
    return iter(_gather((thing,), []))


def _gather(things: Any, found: list[Any]) -> list[Any]:
    for thing in things:
        kind = type(thing)
        if kind is Size:
            found += thing.symbols
        elif kind is Var or kind is Buffer:
            found.append(thing)
        elif kind is Compute:
            found.append(thing)
            _gather(thing.operands, found)
        elif kind is Nest:
            _gather((thing.extent, thing.body), found)
        elif isinstance(thing, (tuple, list)):
            found += [thing] if kind is Element else ()
            _gather(thing, found)
        elif isinstance(thing, Step):
            _gather((thing.arguments, thing.results, thing.blocks), found)
    return found


def steps(items: Sequence[Item]) -> Iterator[Step]:
    """At any depth."""
    for item in items:
        if isinstance(item, Step):
            yield item
            for block in item.blocks:
                yield from steps(block)


def nests_in(items: Sequence[Item]) -> Iterator[Nest | Store]:
    """The items that are not steps, in blocks at any depth."""
    for block in (items, *(block for step in steps(items) for block in step.blocks)):
        yield from (item for item in block if not isinstance(item, Step))


class Access(NamedTuple):
    element: Element
    loops: tuple[Nest, ...]
    store: Store | None  # None for a load


def stores(
    item: Nest | Store, loops: tuple[Nest, ...] = ()
) -> Iterator[tuple[Store, tuple[Nest, ...]]]:
    if isinstance(item, Store):
        yield item, loops
    else:
        for inner in item.body:
            yield from stores(inner, (*loops, item))


def accesses(item: Nest | Store, loops: tuple[Nest, ...] = ()) -> Iterator[Access]:
    for store, around in stores(item, loops):
        yield Access(store.target, around, store)
        for part in parts((store.value, store.target.picks)):
            if isinstance(part, Element):
                yield Access(part, around, None)


def by_buffer(item: Nest | Store) -> dict[Buffer, list[Access]]:
    found: dict[Buffer, list[Access]] = {}
    for access in accesses(item):
        found.setdefault(access.element.buffer, []).append(access)
    return found


def stride(element: Element, loop: Nest) -> Any:
    """An extent, or None if the offset is not linear in the loop's index."""
    return sizes.coefficient(element.offset, COUNTERS[loop.depth])


def slab(element: Element, loops: tuple[Nest, ...]) -> Extent | None:
    """If `loops` cut the buffer into consecutive slabs, and each stays in its own: their size."""
    size = element.buffer.size
    for loop in loops:
        step = stride(element, loop)
        if element.picks or element.margins or step is None or step * loop.extent != size:
            return None
        size = step
    return size


def is_one_to_one(access: Access) -> bool:
    """Whether no two iterations of a store touch the same element."""
    store, element = access.store, access.element
    moves = all(stride(element, loop) not in (0, None) for loop in access.loops)
    return store is not None and moves and not store.collides and not element.picks
