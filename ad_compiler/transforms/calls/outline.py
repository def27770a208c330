"""Outlining: the nodes that one call of a Cell or a helper has emitted become a function.

The frontend evaluates every call, so that a function means exactly what it does in Python. It
notes the call in each node's origin. Calls whose nodes have the same structure share one function,
also across programs, and with it all that has been made from that function.
"""

from __future__ import annotations

import collections
import functools
import itertools
import string
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from ad_compiler.ir import switches
from ad_compiler.ir.builder import Rewriter, with_extents
from ad_compiler.ir.flow import Aliases, is_memory, open_recursions
from ad_compiler.ir.nodes import (
    CALL,
    CUSTOM,
    JVP,
    LOOP,
    PULLBACK,
    RECURSIVE,
    VJP,
    Block,
    Const,
    Function,
    Node,
    Var,
    defined,
    mentioned,
    type_of,
    uses,
)
from ad_compiler.ir.origin import Activation, Origin
from ad_compiler.ir.types import BOOL, INDEX, Type, is_differentiable
from ad_compiler.primitives import memory, reductions, views
from ad_compiler.primitives.core import Role, Routine, is_view, role_of
from ad_compiler.primitives.elementwise import maximum, minimum
from ad_compiler.transforms.autodiff.cotangents import accumulator_type
from ad_compiler.transforms.calls.arguments import hoist_arguments
from ad_compiler.transforms.calls.constants import Skeleton, Slot, Variants
from ad_compiler.transforms.cleanup.algebra import made_by
from ad_compiler.transforms.cleanup.names import common_start, name_values
from ad_compiler.transforms.cleanup.simplify import simplify
from ad_compiler.transforms.memory.lists import lists_to_arrays

# Fewer operations than these read better where they are used.
SMALLEST_LAYER = 2
SMALLEST_HELPER = 6
SMALLEST_IN_LIBRARY = 3
MOST_REMEMBERED = 1024

# Their adjoints are too long to be known at a glance.
_INTRICATE = views.concatenate, reductions.max, reductions.min, reductions.prod
# Nobody would know `np.trace` or `np.roll` by the indices and slices that they are made of.
_OBSCURE = memory.arange, views.concatenate, LOOP

_functions: collections.OrderedDict[Hashable, Function] = collections.OrderedDict()


class _Entry(NamedTuple):
    """A node of a block, with the calls that it is in. The outermost comes first."""

    node: Node
    calls: tuple[Activation, ...]
    position: int


def _weight(node: Node, is_librarys: bool) -> int:
    """A reader knows the steps of a helper of their own, but not those that NumPy's are made of."""
    if not is_librarys:
        return SMALLEST_HELPER // 2 if node.op is LOOP else role_of(node.op) is not Role.VIEW
    if not any(is_differentiable(x.type.dtype) for x in uses(node, extents=False)):
        return 0
    if node.op is views.broadcast or (node.results and node.results[0].type == Type(BOOL)):
        return 0
    if node.op in (maximum, minimum):  # one reads well, but not one within another
        return SMALLEST_IN_LIBRARY - 1
    is_intricate = node.op in _INTRICATE or (isinstance(node.op, Routine) and not node.op.linear)
    is_intricate |= node.op is memory.accumulate and len(node.operands) > 2
    is_intricate |= node.op is views.index and bool(made_by(node.operands[0], views.reshape))
    return SMALLEST_IN_LIBRARY if is_intricate else role_of(node.op) is not Role.VIEW


def _is_small(nodes: Sequence[Node], call: Activation, is_for_reader: bool, in_loop: bool) -> bool:
    """In a loop a call costs a tape, where its steps could be done again instead."""
    inner = (node for node in Block(nodes=list(nodes)).walk() if node.op is not memory.check)
    is_librarys = is_for_reader and call.is_internal and not (call.is_layer or in_loop)
    operations = sum(_weight(node, is_librarys) for node in inner)
    is_obscure = any(node.op in _OBSCURE for node in nodes) and any(_weight(x, True) for x in nodes)
    if is_for_reader and call.is_internal and not call.is_layer and is_obscure:
        return False
    least = SMALLEST_LAYER if call.is_layer else SMALLEST_HELPER
    return operations < (SMALLEST_IN_LIBRARY if is_librarys else least)


def _relative(origin: Origin | None, call: Activation) -> Origin | None:
    """Without the lines that led to the call."""
    if origin is None or origin.activation is call:
        return origin and origin.frame
    caller = _relative(origin.caller, call)
    return caller and origin._replace(caller=caller, activation=None)


class _Body(Rewriter):
    def __init__(self, call: Activation, passed: dict[Slot, Const]) -> None:
        super().__init__()
        self.call = call
        self.numbers = {slot: Var(x.type, "constant") for slot, x in passed.items()}

    def visit(self, node: Node) -> None:
        copy = self.copy(node)
        copy.operands = [self.numbers.get((node, k), x) for k, x in enumerate(copy.operands)]

    def origin_of(self, node: Node) -> Origin | None:
        return _relative(node.origin, self.call)


def _own_names(variables: Sequence[Var], params: Sequence[Var], cell: str) -> list[str]:
    """The names of a Cell's Parameters, without the path that leads to the Cell.

    An optimizer's state is named after a weight, which is among the other `params`.
    """
    weights = [f"_{var.name}" for var in params if var.is_input and var not in variables]
    paths = [functools.reduce(str.removesuffix, weights, x.name).split("_") for x in variables]
    start = common_start(paths)
    # The numbered Cells in it are a container's own. Those in another Cell belong to its attribute.
    is_numbered = any(path[len(start) :][:1] == ["0"] for path in paths)
    start = start[:-1] if is_numbered and cell != "sequential_cell" else start
    prefix = "".join(f"{word}_" for word in start)
    names = ["_".join(path).removeprefix(prefix) for path in paths]
    bare = [name.lstrip("0123456789_") for name in names]
    if len(set(bare)) == len(bare):
        return bare
    return [f"layer_{name}" if name[:1].isdigit() else name for name in names]


def _rename(body: Block, call: Activation) -> None:
    """From the names in the first caller to the function's own."""
    held = [x for x in body.params if x.is_input and x.type != INDEX and call.is_layer]
    held = [x for x in held if x.ancestor not in call.names]
    names = {
        x.ancestor: own
        for x, own in zip(held, _own_names(held, body.params, call.name), strict=True)
    }
    names |= {
        x.ancestor: call.names.get(x.ancestor, x.name)
        for x in mentioned([body.params, body.results])
        if x not in held
    }
    if call.is_internal and not call.is_layer:  # the next caller has other names
        unnamed = (x for x in body.params if x.ancestor not in call.names and x.type != INDEX)
        names |= {x.ancestor: letter for x, letter in zip(unnamed, "xyzw", strict=False)}
        names |= {x.ancestor: "" for x in mentioned(body.results) if x.node and x.type != INDEX}
    for var in (var for block in body.blocks() for var in defined(block)):
        var.name = names.get(var.ancestor, var.name)
        if not var.name and var not in body.results and var.ancestor in call.inner_names:
            var.name = call.inner_names[var.ancestor]
        # A result has the words of its first caller.
        var.meaning = "" if call.is_internal or var in body.results else var.meaning


def _spelling(block: Block, call: Activation) -> str:
    """The user's call of NumPy, if that is all that the block does and it needs no adjoint."""
    if not call.spelling or len(block.results) != 1 or block.results[0].ancestor != call.result:  # type: ignore[union-attr]
        return ""
    places = {f"v{var.ancestor}": f"a{k}" for k, var in enumerate(block.params)}
    wanted = {field for _, field, *_ in string.Formatter().parse(call.spelling) if field}
    has_floats = any(is_differentiable(var.type.dtype) for var in block.params)
    if (
        wanted - places.keys()
        or any(map(is_memory, block.params))
        or (has_floats and is_differentiable(type_of(block.results[0]).dtype))
    ):
        return ""
    return call.spelling.format(**places)


def _function(
    block: Block, call: Activation, variants: dict[Hashable, Variants], is_for_reader: bool
) -> tuple[Function, list[Const]]:
    """And the numbers that it takes after the block's parameters."""
    origins: dict[int, Hashable] = {}

    def other(item: Any) -> Hashable:
        if isinstance(item, Origin) and id(item) not in origins:
            origins[id(item)] = _relative(item, call)
        return origins.get(id(item), item)

    spelling = _spelling(block, call)
    shape = call.name, spelling, switches.optimizes(), (skeleton := Skeleton(other)).block(block)
    slots, constants = list(skeleton.constants), list(skeleton.constants.values())
    positions = variants[shape].arguments(skeleton.constants) if constants and not spelling else []
    passed = {slots[k]: constants[k] for k in positions}
    key = (
        shape,
        is_for_reader,
        tuple([None if slot in passed else x for slot, x in skeleton.constants.items()]),
    )
    if (function := _functions.pop(key, None)) is None:
        body = (copier := _Body(call, passed)).region(block)
        body.params += copier.numbers.values()
        if is_for_reader:
            _rename(body, call)
        simple = lists_to_arrays(simplify(body, None, is_for_reader), is_for_reader)
        extents = mentioned([type_of(result).shape for result in simple.results])
        can_name_them = set(extents) <= {*simple.params, *simple.results}
        body = simple if can_name_them else body
        body = name_values(body) if is_for_reader else body
        function = Function(call.name, body, is_layer=call.is_layer, spelling=spelling)
    _functions[key] = function
    if len(_functions) > MOST_REMEMBERED:
        _functions.popitem(last=False)
    return function, list(passed.values())


class _Outliner:
    def __init__(self, body: Block, is_for_reader: bool) -> None:
        self.aliases, self.is_for_reader = Aliases(body), is_for_reader
        self.loops = 0  # around the cursor
        self._chains: dict[int, tuple[Activation, ...]] = {}
        self.uses = functools.cache(uses)
        origins = {id(node.origin): node.origin for node in body.walk()}.values()
        calls = {id(call): call for origin in origins for call in self._calls(origin)}
        self.counts = collections.Counter(call.name for call in calls.values())
        # A reader prefers the numbers themselves, for as long as that means few functions.
        self.variants: dict[Hashable, Variants] = collections.defaultdict(
            lambda: Variants(most_literal=1 + is_for_reader)
        )

    def _calls(self, origin: Origin | None) -> tuple[Activation, ...]:
        if origin is None:
            return ()
        if id(origin) not in self._chains:
            call = origin.activation
            own = (call,) if call and (self.is_for_reader or not call.is_for_reader) else ()
            self._chains[id(origin)] = self._calls(origin.caller) + own
        return self._chains[id(origin)]

    def block(self, block: Block, around: set[int], is_whole: bool) -> None:
        """In place. `around` has the ids of the calls that the block is in.

        A block that `is_whole` becomes a function anyway, so its only call needs none.
        """
        chains = [
            tuple(call for call in self._calls(node.origin) if id(call) not in around)
            for node in block.nodes
        ]
        for node in block.nodes:
            self.loops += node.op in (LOOP, RECURSIVE)
            for region in node.regions if node.op is not CUSTOM else ():
                inside = around.union(map(id, self._calls(node.origin)))
                self.block(region, inside, node.op in (VJP, JVP))
            self.loops -= node.op in (LOOP, RECURSIVE)
        if not any(chains):
            return
        last_use = {var: k for k, node in enumerate(block.nodes) for var in self.uses(node)}
        leaving = mentioned([block.results, [type_of(x).shape for x in block.results]])
        last_use |= dict.fromkeys(leaving, len(block.nodes))
        depth = is_whole and len({id(chain[0]) for chain in chains if chain}) == 1
        entries = list(map(_Entry, block.nodes, chains, itertools.count()))
        block.nodes = list(self._grouped(entries, depth, last_use))

    def _grouped(
        self, entries: list[_Entry], depth: int, last_use: dict[Var, int]
    ) -> Iterator[Node]:
        for _, group in itertools.groupby(
            entries, lambda x: [*map(id, x.calls[depth : depth + 1])]
        ):
            run = list(group)
            if len(run[0].calls) <= depth:
                yield from (entry.node for entry in run)
                continue
            call, nodes = run[0].calls[depth], list(self._grouped(run, depth + 1, last_use))
            chain = run[0].node.origin.chain()  # type: ignore[union-attr]
            site = next(origin.caller for origin in chain if origin.activation is call)
            setting = self.is_for_reader, self.loops > 0
            if call.name and self.is_for_reader and not _is_small(nodes, call, *setting):
                yield from self._arguments(body := Block(nodes=nodes), call, site)
                nodes = body.nodes
            is_small = _is_small(nodes, call, *setting)
            is_wanted = call.name and (self.is_for_reader or self.counts[call.name] > 1)
            if is_wanted and (not is_small or (call.spelling and self.is_for_reader)):
                own = (var for node in nodes for var in node.results)
                escaping = {var for var in own if last_use.get(var, -1) > run[-1].position}
                nodes = self._as_call(nodes, escaping, call, site, is_small) or nodes
            yield from nodes

    def _arguments(self, body: Block, call: Activation, site: Origin | None) -> list[Node]:
        changed = set().union(*map(self.aliases.stores, body.nodes))
        before = hoist_arguments(
            body, call.start, site, lambda x: self.aliases.find(x) not in changed
        )
        if before:
            self.uses.cache_clear()
        return before

    def _shared_reads(self, nodes: list[Node], escaping: set[Var]) -> list[Node]:
        """An array that is never written again is read once, by the first call that needs it."""
        own = {var for node in nodes for var in node.results}
        changed = set().union(*map(self.aliases.stores, nodes))
        return [
            node
            for node in nodes
            if node.op is memory.read and len(node.operands) == 1 and node.result in escaping
            if node.operands[0] not in own and self.aliases.find(node.operands[0]) not in changed
        ]

    def _suits_native_code(self, classes: set[Any]) -> bool:
        """It passes only dense arrays, and its passes over loops must see every access."""
        return not classes or (not self.loops and classes.isdisjoint(self.aliases.travelling))

    def _as_call(
        self,
        nodes: list[Node],
        escaping: set[Var],
        call: Activation,
        site: Origin | None,
        is_small: bool,
    ) -> list[Node] | None:
        """Nodes that do the same by a call, unless memory crosses the border under two names."""
        before = self._shared_reads(nodes, escaping)
        block = Block(nodes=[node for node in nodes if node not in before])
        own = dict.fromkeys(var for node in block.nodes for var in node.results)
        results = with_extents([var for var in own if var in escaping], own)
        free = [var for node in block.nodes for var in self.uses(node) if var not in own]
        params = _in_order(list(dict.fromkeys(free)), call)
        crossing = list(filter(is_memory, (*params, *results)))
        classes = set(map(self.aliases.find, crossing))
        if (
            len(classes) < len(crossing)
            or not all(var.type.is_reference and not is_view(var) for var in crossing)
            or not (self.is_for_reader or self._suits_native_code(classes))
            or any(node.op in (VJP, JVP, PULLBACK) for node in block.walk())
            or open_recursions(block)
        ):
            return None
        # An array that the call has filled leaves as a value, from which the caller makes its own.
        values = {var: var.twin(var.type.as_value()) for var in results if is_memory(var)}
        block.nodes += (
            Node(memory.read, [var], {}, [var.twin(x.type)]) for var, x in values.items()
        )
        contents = dict(zip(values, block.nodes[len(block.nodes) - len(values) :], strict=True))
        block.params = params
        block.results = [contents[var].result if var in values else var for var in results]
        if is_small and not _spelling(block, call):
            return None
        function, numbers = _function(block, call, self.variants, self.is_for_reader)
        if not _keeps_references_apart(function):
            return None
        attrs = {"function": function}
        made = Node(CALL, [*params, *numbers], attrs, [values.get(x, x) for x in results], [], site)
        for result in made.results:  # such names mean nothing outside
            is_own = call.is_internal and result.name == call.names.get(result.ancestor)
            result.name = "" if is_own or result.name == "result" else result.name
        after = [Node(memory.new, [x], {}, [var], [], site) for var, x in values.items()]
        return [*before, made, *after]


def _keeps_references_apart(function: Function) -> bool:
    """Whether each array that it is given keeps its name, so that a shadow can stand for it."""
    if "apart" not in function.derived:
        aliases, given = Aliases(function.body), list(filter(is_memory, function.body.params))
        function.derived["apart"] = not any(
            aliases.find(param) in aliases.travelling or accumulator_type(param) != param.type
            for param in given
        )
    return function.derived["apart"]


def _in_order(variables: list[Var], call: Activation) -> list[Var]:
    """Extents, the call's own arguments, other values, and then the inputs of the program."""
    places = {ancestor: k for k, ancestor in enumerate(call.names)}

    def rank(var: Var) -> tuple[int, int]:
        if var.ancestor in places:
            return 0, places[var.ancestor]
        return (2, var.ancestor) if var.is_input else (1, 0)

    extents = set(mentioned([var.type.shape for var in variables]))
    return sorted(variables, key=lambda var: (var.type != INDEX or var not in extents, rank(var)))


def outline(body: Block, is_for_reader: bool) -> Block:
    """In place."""
    _Outliner(body, is_for_reader).block(body, set(), is_whole=True)
    return body
