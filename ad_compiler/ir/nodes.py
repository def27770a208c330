"""Structured SSA: variables, nodes, blocks and functions."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from ad_compiler.ir import sizes
from ad_compiler.ir.effects import Effect
from ad_compiler.ir.origin import Origin
from ad_compiler.ir.sizes import Extent, Size
from ad_compiler.ir.types import FLOAT64, INDEX, INT64, DType, Type, converted

# Starts the name of a variable that readable source should show only if it needs one.
OPTIONAL = "?"
# In such a name, precedes a number that only tells it from others.
COUNTER = "#"
# Starts the meaning of a variable that stands for another of the user's too.
ALSO = "also "
# In a meaning, precedes the values of the indices that it mentions.
WITH = ", with "


class Var(sizes.Symbol):
    """Assigned once. `name` is the user's name for it, if it has one.

    `meaning` is the text of the user's expression that it is the value of, if that is short.
    """

    __slots__ = ("ancestor", "meaning", "name", "node", "type")

    def __init__(self, type: Type, name: str = "") -> None:
        super().__init__()
        self.type = type
        self.name, self.meaning = name, ""
        self.node: Node | None = None  # None for a block's parameter
        self.ancestor = self.serial  # of the frontend's variable that this one is a copy of

    @property
    def is_input(self) -> bool:
        """Whether it is a copy of a parameter of the program. Those have negative serials."""
        return self.ancestor < 0

    def twin(self, type: Type | None = None) -> Var:
        return Var(type or self.type).standing_for(self)

    def standing_for(self, other: Var) -> Var:
        self.name, self.meaning, self.ancestor = other.name, other.meaning, other.ancestor
        return self

    def __repr__(self) -> str:
        return f"%{self.name}{self.serial}"


def label(var: Var) -> str:
    """The name of a variable, or else an optional one from the primitive that computes it."""
    noun = getattr(var.node and var.node.op, "noun", None)
    if var.name or var.node is None or noun is None:
        return var.name
    operands = var.node.operands
    subject = getattr(operands[0], "name", "").lstrip(OPTIONAL) if len(operands) == 1 else ""
    return OPTIONAL + (noun or f"{var.node.op.name}_{subject}".rstrip("_"))


def negated(meaning: str) -> str:
    """With the opposite sign."""
    text, *indices = meaning.partition(WITH)
    is_product = text.startswith("-") and not re.search(
        r"[-+%<>=&|^]|//|\bif\b", _outermost(text)[1:]
    )
    return "".join([text[1:].lstrip() if is_product else f"-({text})", *indices])


def _outermost(text: str) -> str:
    """Without what is in brackets."""
    shorter = re.sub(r"\([^()]*\)|\[[^][]*\]", "", text)
    return text if shorter == text else _outermost(shorter)


class Const:
    """A scalar, already rounded to its dtype."""

    __slots__ = ("_text", "type", "value")

    def __init__(self, value: Any, dtype: DType) -> None:
        if not (type(value) is float and dtype == FLOAT64):
            with np.errstate(all="ignore"):
                value = converted(value, dtype).item()
        self.value, self.type = value, Type(dtype)
        self._text = f"{value!r}:{dtype.char}"

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        # By text, so that NaN equals itself and 0.0 differs from -0.0.
        return isinstance(other, Const) and self._text == other._text

    def __repr__(self) -> str:
        return self._text


# A Size operand is index arithmetic that needs no node of its own.
Operand: TypeAlias = Var | Const | Size


def type_of(operand: Operand) -> Type:
    return INDEX if type(operand) is Size else operand.type  # type: ignore[union-attr]


def as_extent(operand: Operand) -> Extent:
    if isinstance(operand, Const):
        return int(operand.value)
    return sizes.of(operand) if isinstance(operand, Var) else operand


def as_operand(extent: Extent) -> Operand:
    if isinstance(extent, int):
        return Const(extent, INT64)
    return extent.atom if isinstance(extent.atom, Var) else extent


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    name: str
    effects: Effect = Effect.NONE

    def __repr__(self) -> str:
        return self.name


@dataclass(eq=False, slots=True)
class Node:
    op: Any  # an Op: each pass knows which kind it has before it
    operands: list[Operand]
    attrs: dict[str, Any] = field(default_factory=dict)
    results: list[Var] = field(default_factory=list)
    regions: list[Block] = field(default_factory=list)
    origin: Origin | None = None

    def __post_init__(self) -> None:
        for result in self.results:
            result.node = self

    @property
    def result(self) -> Var:
        (result,) = self.results
        return result

    def walk(self) -> Iterator[Node]:
        """This node, and then all that are inside it."""
        return Block(nodes=[self]).walk() if self.regions else iter((self,))


@dataclass(eq=False, slots=True)
class Block:
    """Nodes in order. A nested block sees the variables around it."""

    params: list[Var] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    results: list[Operand] = field(default_factory=list)

    def walk(self) -> Iterator[Node]:
        """Every node at any depth, in program order."""
        pending = [iter(self.nodes)]
        while pending:
            for node in pending[-1]:
                yield node
                if node.regions:
                    pending += [iter(region.nodes) for region in reversed(node.regions)]
                    break
            else:
                pending.pop()

    def blocks(self) -> list[Block]:
        """This block, and then the regions at any depth."""
        return [self, *(region for node in self.walk() for region in node.regions)]

    def replace(self, node: Node, nodes: Sequence[Node]) -> None:
        position = self.nodes.index(node)
        self.nodes[position : position + 1] = nodes

    def use_counts(self) -> Counter[Operand]:
        """How often each operand is taken by a node or given by a block, at any depth."""
        counts = Counter(x for node in self.walk() for x in node.operands)
        counts.update(x for block in self.blocks() for x in block.results)
        return counts


@dataclass(eq=False, slots=True)
class Function:
    """A block with no free variables. Many calls may share it, so it never changes.

    A forward function's last `saved` results are the first `saved` parameters of its adjoint.
    """

    name: str
    body: Block
    saved: int = 0
    adjoint: Function | None = None  # of a forward function
    is_adjoint: bool = False
    # The region of a derivative, which has one caller. Any other function's references never
    # alias, and its origins end with its own lines.
    is_whole: bool = False
    is_composite: bool = False  # an operation of the library, for any sizes
    options: Sequence[Any] = ()  # of a composite: its arguments that are not arrays
    is_layer: bool = False  # a Cell's, or a composite
    spelling: str = ""  # the call of NumPy that it is, over its parameters a0, a1, ...
    result_names: Sequence[str] = ()  # of an adjoint's gradients, for a reader
    derived: dict[Any, Any] = field(default_factory=dict)  # what passes have made from it


# if(condition): two regions without parameters, each giving the node's results.
IF = Op("if")

# loop(*initial): one region (index, *carried) -> carried, over range(start, stop, step), from
# the far end if `reverse`. `step` is a constant; `stop` is None for a `while`. If `guarded`, the
# first carried value is a flag that is tested before each iteration. `nonempty` promises at
# least one iteration. In a loop marked `batches`, each iteration has a range of indices to itself,
# which the loops directly inside it visit.
# A loop with `summed` is a parallel map. It carries nothing, and its iterations may run in any
# order and at once: they share no memory that changes, but for adding to the `summed` references.
# A loop with `lag` is a wavefront. Its last node is a loop, which uses none of the others' results.
# Those may run ahead of earlier rows, and step j of row i at the time j + lag * i.
LOOP = Op("loop")

# recursive(*arguments): runs its region, in which each recur(*arguments) node with the same
# attrs["label"] runs that region again.
RECURSIVE = Op("recursive")
RECUR = Op("recur")

# call(*arguments): runs attrs["function"]. `flow.summary` says what that does to its caller.
CALL = Op("call")

# vjp(*inputs): runs its region on the inputs, and gives the region's results and a pullback.
# attrs["outputs"] are the positions of the differentiated results. If it is `selective`, the
# zeros of a cotangent discard those elements of the results.
VJP = Op("vjp")

# pullback(pullback, *cotangents): the gradient of each input of its vjp node.
PULLBACK = Op("pullback")

# jvp(*inputs, *tangents): its region's results, then the tangents of attrs["outputs"].
JVP = Op("jvp")

# custom(*inputs): runs its first region. The second, (*inputs, *results, *cotangents) ->
# gradients, stands in for the first one's adjoint. It has a cotangent for each of attrs["outputs"].
CUSTOM = Op("custom")

# checkpoint(): runs its region, which the adjoint runs again instead of keeping its values.
CHECKPOINT = Op("checkpoint")


def is_counted(node: Node) -> bool:
    """Whether it is a loop that runs over all of its range."""
    return node.op is LOOP and not node.attrs["guarded"] and node.attrs["stop"] is not None


def progress(attrs: dict[str, Any], index: Operand) -> tuple[Extent, Extent]:
    """The iterations of a loop with these `attrs`: in all, and before the one at `index`."""
    trips = sizes.trip_count(attrs["start"], attrs["stop"], attrs["step"])
    number = sizes.floor_divide(as_extent(index) - attrs["start"], attrs["step"])
    return trips, trips - 1 - number if attrs["reverse"] else number


def mentioned(item: Any) -> Iterator[Var]:
    """The variables in an operand, a type or an attribute."""
    return iter(_gather((item,), []))


def _gather(items: Any, found: list[Var]) -> list[Var]:
    for item in items:
        kind = type(item)
        if kind is Var:
            found.append(item)
        elif kind is Size:
            found += item.symbols
        elif kind is not Const and kind is not int and isinstance(item, (tuple, list)):
            _gather(item, found)
    return found


def direct_uses(node: Node, extents: bool = True) -> Iterator[Var]:
    """What a node reads, regions aside. With `extents`, what its types mention counts too."""
    found = _gather(node.operands, [])
    if node.attrs:
        _gather(node.attrs.values(), found)
    for item in (*node.operands, *node.results) if extents else ():
        if type(item) is Var and item.type.shape:
            for extent in item.type.shape:
                if type(extent) is Size:
                    found += [var for var in extent.symbols if var.node is not node]
    return iter(found)


def uses(node: Node, extents: bool = True) -> dict[Var, None]:
    """The variables from outside `node` that it or its regions read, in order."""
    found = dict.fromkeys(direct_uses(node, extents))
    return found | captured(node.regions, extents) if node.regions else found


def captured(regions: Sequence[Block], extents: bool = True) -> dict[Var, None]:
    """The variables from outside that any of these read, in order."""
    return {var: None for region in regions for var in free_variables(region, extents)}


def free_variables(block: Block, extents: bool = True) -> dict[Var, None]:
    used: list[Var] = []
    own: set[Var] = set()

    def visit(block: Block) -> None:
        own.update(block.params)
        _gather([param.type.shape for param in block.params] if extents else (), used)
        for node in block.nodes:
            used.extend(direct_uses(node, extents))
            own.update(node.results)
            for region in node.regions:
                visit(region)
        _gather(block.results, used)
        _gather([type_of(result).shape for result in block.results] if extents else (), used)

    visit(block)
    return {var: None for var in used if var not in own}


def defined(block: Block) -> Iterator[Var]:
    """The variables that belong to `block` itself."""
    yield from block.params
    for node in block.nodes:
        yield from node.results
