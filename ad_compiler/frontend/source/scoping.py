"""What the syntax of a function says about its names: which are local, and where each is live."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import gast

FUNCTIONS = (gast.FunctionDef, gast.AsyncFunctionDef, gast.Lambda)
COMPREHENSIONS = (gast.ListComp, gast.SetComp, gast.DictComp, gast.GeneratorExp)
COMPREHENSION = "<comprehension>"  # the name of the function that one becomes
_MOST_NESTED_JUMPS = 20
_OF_DICTS = ("get", "pop", "setdefault", "update")
Names = frozenset[str]


def _descend(nodes: Iterable[Any], closed: tuple[type, ...] = ()) -> list[Any]:
    """`nodes` and what they contain, without the insides of nodes of the `closed` types."""
    found = list(nodes)
    for node in found:
        if type(node) is not gast.Name and not isinstance(node, closed):
            for field in node._fields:
                value = getattr(node, field, None)
                if type(value) is list:
                    found += [item for item in value if isinstance(item, gast.AST)]
                elif isinstance(value, gast.AST):
                    found.append(value)
    return found


def _within(nodes: Sequence[Any]) -> list[Any]:
    """`nodes` and what they contain, without the insides of nested scopes."""
    return _descend(nodes, (*FUNCTIONS, *COMPREHENSIONS, gast.ClassDef))


def _assigned(nodes: Sequence[Any], augmented: bool = True) -> Names:
    names, inner = set(), _within(nodes)
    updated = () if augmented else {n.target for n in inner if isinstance(n, gast.AugAssign)}
    for node in inner:
        if isinstance(node, gast.Name):
            if not isinstance(node.ctx, gast.Load) and node not in updated:
                names.add(node.id)
        elif isinstance(node, (gast.FunctionDef, gast.ClassDef)):
            names.add(node.name)
        elif isinstance(node, (gast.MatchAs, gast.MatchStar, gast.MatchMapping)):
            names.update(filter(None, [getattr(node, "name", None) or getattr(node, "rest", None)]))
        elif isinstance(node, COMPREHENSIONS):
            names |= _assigned_by_walrus(node)
        elif isinstance(node, gast.alias):
            names.add(node.asname or node.name.partition(".")[0])
    return frozenset(names)


@functools.lru_cache(maxsize=1024)
def assigned_in(loop: Any) -> tuple[Names, Names]:
    """The names that the body of a loop binds, and those of them that it only updates, as by +=."""
    names = _assigned(loop.body)
    return names, names - _assigned(loop.body, augmented=False)


def _assigned_by_walrus(node: Any) -> set[str]:
    """In a comprehension, `:=` assigns to a variable of the function around it."""
    inner = (child for child in gast.iter_child_nodes(node) if not isinstance(child, gast.Lambda))
    own = {node.target.id} if isinstance(node, gast.NamedExpr) else set()
    return own.union(*map(_assigned_by_walrus, inner))


def _read(*nodes: Any) -> Names:
    inner = _descend(filter(None, nodes))
    targets = (node.target for node in inner if isinstance(node, gast.AugAssign))
    names = (n for n in inner if isinstance(n, gast.Name) and not isinstance(n.ctx, gast.Store))
    return frozenset(n.id for n in (*names, *targets) if isinstance(n, gast.Name))


def parameters(function: Any) -> list[Any]:
    spec = function.args
    named = (*spec.posonlyargs, *spec.args, *spec.kwonlyargs, spec.vararg, spec.kwarg)
    return [name for name in named if name is not None]


def statements_of(function: Any) -> list[Any]:
    if isinstance(function, gast.Lambda):
        return [gast.copy_location(gast.Return(function.body), function.body)]
    return list(function.body)


def always_leaves(block: Sequence[Any]) -> bool:
    """Whether control never reaches the end of `block`."""
    last = block[-1] if block else None
    if isinstance(last, gast.If):
        return always_leaves(last.body) and always_leaves(last.orelse)
    return isinstance(last, gast.Return | gast.Break | gast.Continue)


def always_raises(block: Sequence[Any]) -> bool:
    """Whether every way out of `block` is an error."""
    return isinstance(block[-1], gast.Raise) and not has_jump(block)


def has_break(block: Sequence[Any]) -> bool:
    def breaks(node: Any) -> bool:
        is_loop = isinstance(node, gast.For | gast.While)
        inner = node.orelse if is_loop else list(gast.iter_child_nodes(node))
        return isinstance(node, gast.Break) or has_break(inner)

    return any(map(breaks, block))


def has_jump(block: Sequence[Any]) -> bool:
    kinds = gast.Return | gast.Break | gast.Continue | gast.Yield | gast.YieldFrom
    return any(isinstance(node, kinds) for node in _within(block))


@functools.lru_cache(maxsize=1024)
def in_parts(owner: Any) -> list[list[Any]]:
    """What follows a jump is nested in a branch, so a body with very many is taken in parts."""
    block = analyse(owner).body if isinstance(owner, FUNCTIONS) else owner.body
    parts: list[list[Any]] = [[]]
    jumps = 0
    for statement in block:
        parts[-1].append(statement)
        jumps += len(block) > _MOST_NESTED_JUMPS and has_jump([statement])
        if jumps == _MOST_NESTED_JUMPS:
            parts, jumps = [*parts, []], 0
    return parts


def may_return_true(function: Any) -> bool:
    values = (node.value for node in _within(function.body) if isinstance(node, gast.Return))
    return any(v and not (isinstance(v, gast.Constant) and not v.value) for v in values)


class Analysis(NamedTuple):
    body: list[Any]
    local_names: Names
    global_names: Names
    is_generator: bool
    captured: Names  # a nested function or a handler may read these at any time
    live_after: dict[Any, Names]  # by statement, counting where a jump may go
    live_in_loop: dict[Any, Names]  # between two iterations


@functools.lru_cache(maxsize=1024)
def analyse(function: Any) -> Analysis:
    body = statements_of(function)
    nodes = _within(body)
    shared = {n for node in nodes if isinstance(node, gast.Nonlocal) for n in node.names}
    global_names = frozenset(
        n for node in nodes if isinstance(node, gast.Global) for n in node.names
    )
    local_names = (_assigned(body) | {p.id for p in parameters(function)}) - shared - global_names
    lazy = (*FUNCTIONS, gast.GeneratorExp)
    nested = [node for node in _descend(body, lazy) if isinstance(node, lazy)]
    captured = frozenset(n.id for n in _descend(nested) if isinstance(n, gast.Name))
    captured |= _read(
        *(
            part
            for node in nodes
            if isinstance(node, gast.Try)
            for part in (*node.handlers, *node.finalbody)
        )
    )
    if any(isinstance(node, gast.Name) and node.id == "locals" for node in _descend(body)):
        captured |= local_names
    is_generator = any(isinstance(node, gast.Yield | gast.YieldFrom) for node in nodes)
    analysis = Analysis(body, local_names, global_names, is_generator, captured, {}, {})
    _live_before(body, frozenset(), frozenset(), analysis)
    return analysis


def _makes_a_dict(value: Any) -> bool:
    if not isinstance(value, gast.Call):
        return isinstance(value, gast.Dict | gast.DictComp)
    if isinstance(function := value.func, gast.Attribute):
        return function.attr == "copy" and isinstance(function.value, gast.Name) and not value.args
    return getattr(function, "id", None) == "dict"


def _given_new_dicts(node: Any) -> list[Any]:
    """The targets of an assignment that alone get a dict which it seems to make."""
    if not isinstance(node, gast.Assign) or len(node.targets) > 1:
        return []
    pairs = [(target := node.targets[0], node.value)]
    if isinstance(target, gast.Tuple) and isinstance(node.value, gast.Tuple):
        is_plain = not any(isinstance(x, gast.Starred) for x in (*target.elts, *node.value.elts))
        pairs = list(zip(target.elts, node.value.elts, strict=False)) if is_plain else []
    return [x for x, value in pairs if isinstance(x, gast.Name) and _makes_a_dict(value)]


def _without_escape(node: Any) -> Sequence[Any]:
    """The children of `node` that, if they are dicts, get no other name by it."""
    if isinstance(node, gast.Subscript) or (isinstance(node, gast.keyword) and node.arg is None):
        return [node.value]
    if isinstance(node, gast.Compare) and isinstance(node.ops[-1], gast.In | gast.NotIn):
        return node.comparators[-1:]
    if isinstance(node, gast.Call) and getattr(node.func, "attr", None) in _OF_DICTS:
        return [node.func.value]
    return _given_new_dicts(node)


@functools.lru_cache(maxsize=1024)
def private_dicts(function: Any) -> dict[str, set[int]]:
    """The variables that are the only name of any dict made for them, with the lines that do so."""
    analysis = analyse(function)
    nodes = _descend(analysis.body)
    harmless = {child for node in nodes for child in _without_escape(node)}
    others = {x.id for x in nodes if isinstance(x, gast.Name) and x not in harmless}
    names = analysis.local_names - others - analysis.captured
    lines: dict[str, set[int]] = {}
    for node in _within(analysis.body):
        for name in names.intersection(x.id for x in _given_new_dicts(node)):
            lines.setdefault(name, set()).add(node.lineno)
    return {name: lines[name] for name in lines.keys() - {x.id for x in parameters(function)}}


def _live_before(block: Sequence[Any], live: Names, jumps: Names, found: Analysis) -> Names:
    """`jumps` are the names that are live where a `break` or `continue` leads."""
    for statement in reversed(block):
        found.live_after[statement] = live | jumps
        if isinstance(statement, gast.If):
            arms = (_live_before(b, live, jumps, found) for b in (statement.body, statement.orelse))
            live = _read(statement.test).union(*arms)
        elif isinstance(statement, gast.For | gast.While):
            live = _live_before_loop(statement, live, jumps, found)
        elif isinstance(statement, gast.With):
            live = _read(*statement.items) | _live_before(statement.body, live, jumps, found)
        elif isinstance(statement, gast.Try):
            blocks = [[*statement.body, *statement.orelse], *(h.body for h in statement.handlers)]
            live = live.union(*(_live_before(b, live, jumps, found) for b in blocks))
            for inner in _within(statement.body):  # a handler may go on from any of them
                if inner in found.live_after:
                    found.live_after[inner] |= live
            _live_before(statement.finalbody, live | jumps, jumps, found)
        elif isinstance(statement, gast.Match):
            arms = (_live_before(case.body, live, jumps, found) for case in statement.cases)
            live = live.union(_read(statement), *arms)
        elif isinstance(statement, gast.Break | gast.Continue):
            live = jumps
        elif isinstance(statement, gast.Return | gast.Raise):
            live = _read(statement)
        else:
            live = live - _surely_bound(statement) | _read(statement)
    return live


def _surely_bound(statement: Any) -> Names:
    if isinstance(statement, gast.FunctionDef):
        return frozenset([statement.name])
    return _assigned(statement.targets) if isinstance(statement, gast.Assign) else frozenset()


def _live_before_loop(loop: Any, after: Names, jumps: Names, found: Analysis) -> Names:
    is_for = isinstance(loop, gast.For)
    head = after | _live_before(loop.orelse, after, jumps, found)
    head |= _read(loop.target if is_for else loop.test)
    has_jumps = any(isinstance(n, gast.Break | gast.Continue) for n in _within(loop.body))
    for _ in range(2):  # the second round sees what the first found at the head
        entry = _live_before(loop.body, head, head if has_jumps else frozenset(), found)
        previous, head = head, head | (entry - _assigned([loop.target]) if is_for else entry)
        if head == previous:
            break
    found.live_in_loop[loop] = head | jumps
    return head | _read(loop.iter) if is_for else head


@functools.lru_cache(maxsize=1024)
def as_generator(comprehension: Any) -> Any:
    """A generator function that takes the first iterable and yields the comprehension's items."""
    if isinstance(comprehension, gast.DictComp):
        item = gast.Tuple([comprehension.key, comprehension.value], gast.Load())
    else:
        item = comprehension.elt
    statement = gast.Expr(gast.Yield(item))
    for clause in reversed(comprehension.generators):
        for test in reversed(clause.ifs):
            statement = gast.If(test, [statement], [])
        is_first = clause is comprehension.generators[0]
        source = gast.Name("$items", gast.Load(), None, None) if is_first else clause.iter
        statement = gast.For(clause.target, source, [statement], [], None)
    spec = gast.arguments(
        [gast.Name("$items", gast.Param(), None, None)], [], None, [], [], None, []
    )
    body = [gast.Nonlocal(sorted(_assigned_by_walrus(comprehension))), statement]
    function = gast.FunctionDef(COMPREHENSION, spec, body, [], None, None, [])
    return gast.fix_missing_locations(gast.copy_location(function, comprehension))


@functools.lru_cache(maxsize=1024)
def as_function(generator: Any) -> Any:
    """A function from an item of the iterable to the result, if the expression is that simple."""
    clause, *more = generator.generators
    binds = any(
        isinstance(n, (*FUNCTIONS, gast.GeneratorExp, gast.NamedExpr))
        for n in _descend([generator.elt])
    )
    if more or clause.ifs or binds:
        return None
    take = gast.Assign([clause.target], gast.Name("$items", gast.Load(), None, None), None)
    body, spec = [take, gast.Return(generator.elt)], as_generator(generator).args
    function = gast.FunctionDef(COMPREHENSION, spec, body, [], None, None, [])
    return gast.fix_missing_locations(gast.copy_location(function, generator))
