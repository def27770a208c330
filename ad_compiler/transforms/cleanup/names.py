"""Names each value that the user has not, for readable source.

A name says what the value is, as `sin_theta` does. Where that would be long, it says what part the
value plays in the next one that has a name, as `speed_denominator` does. This runs before
differentiation, so that a forward function and its adjoint agree, and again after it.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import Any

from ad_compiler.ir import sizes
from ad_compiler.ir.flow import Partition, is_memory, transfers
from ad_compiler.ir.nodes import (
    CALL,
    COUNTER,
    IF,
    OPTIONAL,
    PULLBACK,
    Block,
    Const,
    Node,
    Operand,
    Var,
    mentioned,
    negated,
    type_of,
)
from ad_compiler.ir.types import BOOL, INDEX, category, is_differentiable
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory, reductions, views
from ad_compiler.primitives.core import Role, role_of, root_of
from ad_compiler.transforms.cleanup.algebra import made_by

VERSION = "_v"  # `x_v2` is the second value that the user calls `x`
LONGEST_NAME = 22
LONGEST_OF_GIVEN_NAMES = 34  # for a description whose parts are all names of the user's

# By the name of a primitive. Any other of one operand is like `sin_{0}`.
_DESCRIPTIONS = {
    **{"add": "{0}_plus_{1}", "subtract": "{0}_minus_{1}", "negative": "minus_{0}"},
    **{"multiply": "{0}_times_{1}", "times": "{0}_times_{1}", "matmul": "{0}_dot_{1}"},
    **{"divide": "{0}_over_{1}", "over": "{0}_over_{1}", "remainder": "{0}_mod_{1}"},
    **{"power": "{0}_pow_{1}", "square": "{0}_squared", "absolute": "abs_{0}"},
    **{"maximum": "max_{0}_{1}", "larger": "max_{0}_{1}", "hypot": "hypot_{0}_{1}"},
    **{"minimum": "min_{0}_{1}", "smaller": "min_{0}_{1}", "norm": "sqrt_{0}"},
    **{"less": "{0}_below_{1}", "greater": "{0}_above_{1}", "equal": "{0}_is_{1}"},
    **{"less_equal": "{0}_at_most_{1}", "greater_equal": "{0}_at_least_{1}"},
    **{"not_equal": "{0}_is_not_{1}", "logical_not": "not_{0}", "isnan": "{0}_is_nan"},
    **{"isfinite": "{0}_is_finite", "isinf": "{0}_is_inf", "where": "masked_{1}"},
    **{"rounded_tanh": "tanh_{0}", "rounded_sigmoid": "sigmoid_{0}", "inv": "{0}_inverse"},
    **{"sum": "{0}_sum", "max": "{0}_max", "min": "{0}_min", "argsort": "{0}_order"},
    **{"transpose": "{0}_transposed", "reshape": "{0}_reshaped", "unfold": "{0}_windows"},
    **{"gather": "{0}_at_{1}", "nonzero": "{0}_positions", "length": "{0}_length"},
    **{"broadcast": "{0}_repeated", "stop_gradient": "{0}_held", "new": "{0}_copy"},
    **{"arange": "positions"},
}
# For a second operand that is a constant with no name of its own.
_WITH_A_CONSTANT = {
    **dict.fromkeys(("multiply", "times", "divide", "over"), "scaled_{0}"),
    **dict.fromkeys(("add", "subtract"), "shifted_{0}"),
    **{"power": "{0}_power", "maximum": "{0}_floored", "minimum": "{0}_capped"},
}
# What each operand is to the result.
_ROLES = {
    **dict.fromkeys(("divide", "over"), ("numerator", "denominator")),
    **dict.fromkeys(("multiply", "times", "matmul"), ("factor", "factor")),
    **dict.fromkeys(("add", "subtract"), ("term", "term")),
    **dict.fromkeys(("sqrt", "norm"), ("radicand",)),
    **{"power": ("base", "exponent"), "exp": ("exponent",), "square": ("base",)},
    **{
        "where": ("condition", "if_true", "if_false"),
        "sum": ("terms",),
        "solve": ("matrix", "rhs"),
    },
    **{"reshape": ("unshaped",), "transpose": ("untransposed",), "index": ("whole",)},
    **{"gather": ("source", "indices", "indices"), "read": ("source", "indices", "indices")},
}
# What a value is to the user's expression that it becomes by these steps.
_STEPS = [(set(), "{}"), ({"reshape", "index"}, "{} in another shape")]
_LINEAR = "add", "subtract", "negative", "sum", "alias", "reshape"
_LINES: dict[Any, str] = {(True, False): "row", (False, True): "column"}  # by the axes fixed
_NO_LAYERS = "weight", "bias", "random"  # how a caller's own state and the generator's begin
_REPEATED_PREFIX = re.compile(r"^(scaled_|shifted_)\1")
_NUMBERS = {0: "zero", 1: "one", 2: "two", 0.5: "half"}
_DTYPE_KINDS = {"c": "complex", "f": "float", "i": "int", "u": "int", "b": "bool"}


def _size(var: Var) -> sizes.Extent:
    return sizes.product(var.type.shape)


def snapshot_source(value: Any) -> Var | None:
    """The array that a value is the content of, before a later store."""
    is_old = isinstance(value, Var) and value.name.startswith(f"{OPTIONAL}old_")
    is_read = is_old and value.node and value.node.op is memory.read and value.type.shape
    return value.node.operands[0] if is_read else None


def _text(operand: Operand) -> str:
    if isinstance(operand, Const):
        is_small = isinstance(operand.value, int | float) and operand.value in range(-9, 10)
        digit = str(int(operand.value)).replace("-", "minus_") if is_small else ""
        return _NUMBERS.get(operand.value, digit)
    if source := snapshot_source(operand):
        return source.name
    return operand.name.lstrip(OPTIONAL) if isinstance(operand, Var) else _position(operand)


def _position(position: sizes.Extent) -> str:
    """`k`, `3` or `after_k`, or nothing."""
    if isinstance(position, int):
        return str(position)
    if isinstance(atom := position.atom, sizes.Apply):
        return _position(atom.arguments[0]) if atom.function == "wrap" else ""
    symbol = position.symbols[0]
    side = {0: "", 1: "after_", -1: "before_"}.get(position - sizes.of(symbol))  # type: ignore[arg-type]
    return "" if side is None or not _text(symbol) else side + _text(symbol)


def _part(node: Node) -> str:
    """What an index takes of its array."""
    words, items = [], [item for item in node.attrs["items"] if item is not None]
    for item, extent in zip(items, node.operands[0].type.shape, strict=True):  # type: ignore[union-attr]
        if isinstance(item, views.At):
            is_last = item.position == extent - 1 and not isinstance(extent, int)
            words.append("last" if is_last else _position(item.position) or "item")
        elif (ends := (item.start == 0, item.start + item.length == extent)) != (True, True):
            words.append({(True, False): "head", (False, True): "tail"}.get(ends, "middle"))
    picked = tuple(isinstance(item, views.At) for item in items)
    if any(map(str.isdigit, words)):  # a bare number would read as a counter
        number = "_".join(filter(str.isdigit, words))
        return f"{_LINES[picked]}_{number}" if picked in _LINES else "_".join(["at", *words])
    return "_".join(dict.fromkeys(words)) or "expanded"


def common_start(paths: Sequence[Sequence[str]]) -> list[str]:
    """Of a Cell's Parameters. The few that it shares with others, as a mask, do not count."""
    firsts = Counter(path[0] for path in paths if len(path) > 1)
    own = [path[:-1] for path in paths if 2 * firsts[path[0]] > len(paths) and len(path) > 1]
    levels = zip(*own, strict=False)
    return [words[0] for words in itertools.takewhile(lambda x: len(set(x)) == 1, levels)]


def _layer(call: Node) -> str:
    """What a caller calls a Cell: the start that the names of its Parameters share."""
    inputs = (x for x in call.operands if isinstance(x, Var) and x.is_input)
    held = [x.name.split("_") for x in inputs if x.type != INDEX]
    held = held[len(held) > 1 and held[0][0] != held[1][0] :]  # the first may be its input
    shared = common_start([path for path in held if path[0] not in _NO_LAYERS])
    function = call.attrs["function"]
    shared = shared[:-1] if shared[1:] and shared[-1] == function.name else shared
    return (
        "_".join(shared) if shared and function.is_layer else function.name.removesuffix("_forward")
    )


def _description(node: Node, vague: Container[Operand]) -> str:
    """Empty unless its operands have names that say what they are."""
    op, operands = node.op, node.operands
    texts = ["" if x in vague and _text(x) != f"{op.name}_input" else _text(x) for x in operands]
    if op is CALL and node.attrs["function"].is_layer:
        return f"{_layer(node)}_output"
    if op is CALL:
        given = [x.name for x in mentioned(operands) if x.type != INDEX]
        is_of_one = len(given) == 1 and given[0][:1] not in OPTIONAL
        return f"{_layer(node)}_{given[0] if is_of_one else 'result'}"
    if op is views.broadcast and isinstance(operands[0], Const):
        return {0: "zeros", 1: "ones"}.get(operands[0].value, "")
    if op is memory.new and texts[0] in ("zeros", "ones"):
        return ""
    if op is memory.read:
        texts[0] = texts[0] or _text(operands[0]) * (len(texts) == 1)
        return "_at_".join(texts) if all(texts) else ""
    if op in (ew.add, ew.multiply) and isinstance(operands[0], Const):
        operands, texts = operands[::-1], texts[::-1]
    total = made_by(operands[0], reductions.sum) if op is ew.divide else None
    if total and total.origin == node.origin and "mean(" in node.result.meaning:
        return _text(total.operands[0]) and f"{_text(total.operands[0])}_mean"
    if len(operands) == 2 and isinstance(operands[1], Const) and op.name in _WITH_A_CONSTANT:
        template = (
            _WITH_A_CONSTANT[op.name] if not texts[1] or op is not ew.subtract else "{0}_minus_{1}"
        )
        return texts[0] and _REPEATED_PREFIX.sub(r"\1", template.format(*texts))
    if op is views.index:
        return texts[0] and f"{texts[0]}_{_part(node)}"
    if op is ew.where and isinstance(operands[1], Const):
        return texts[2] and f"masked_{texts[2]}" * isinstance(operands[2], Var)
    if op is ew.cast and type_of(operands[0]) == INDEX and not texts[0]:
        return "count"
    if op is ew.cast:
        return texts[0] and f"{texts[0]}_as_{_DTYPE_KINDS[category(node.result.type.dtype)]}"
    if node.results[0].type.dtype == BOOL and operands[1:] and isinstance(operands[-1], Const):
        texts[-1] = texts[-1] or "limit"
    template = _DESCRIPTIONS.get(op.name, f"{op.name}_{{0}}" if len(operands) == 1 else "")
    if texts == [f"{op.name}_input"]:
        return f"{op.name}_output"
    is_known = all(text or f"{{{k}}}" not in template for k, text in enumerate(texts))
    return template.format(*texts) if is_known and not node.regions else ""


def _cotangent_among(node: Node) -> str:
    """The name of a cotangent that the node's result is made from."""
    is_float = any(is_differentiable(result.type.dtype) for result in node.results)
    names = (_text(x) for x in node.operands if isinstance(x, Var) and is_float)
    return next((name for name in names if name.startswith("d_")), "")


def _is_function_of_one(node: Node) -> bool:
    """Such as `relu`, or a layer."""
    if node.op is CALL:
        return bool(node.attrs["function"].is_layer)
    is_unary = isinstance(node.op, ew.Elementwise) and len(node.operands) == 1
    return is_unary and node.op.name not in (*_DESCRIPTIONS, *_ROLES, "cast")


def _later_result(call: Node, var: Var) -> str:
    """A call's result after the first, by its name in the function."""
    inner = _text(call.attrs["function"].body.results[call.results.index(var)])
    return inner and f"{_layer(call)}_{inner}"


def _parameter(call: Node, argument: Var) -> str:
    function = call.attrs["function"]
    own = function.body.params[call.operands.index(argument)].name
    return "" if own[:1] in OPTIONAL or function.is_adjoint else own


def _joined(branch: Node, var: Var) -> str:
    """The name that both arms give a result."""
    arms = (region.results[branch.results.index(var)] for region in branch.regions)
    first, second = (getattr(x, "name", "") for x in arms)
    return first if first == second else ""


def _says_it_all(node: Node) -> bool:
    """Whether the description of its result needs no comment, as `sin_theta` does not."""
    if node.op is CALL:
        return bool(node.attrs["function"].is_layer)
    return all(isinstance(x, Var) and x.name[:1] not in OPTIONAL for x in node.operands)


def _is_whole_or_view(node: Node) -> bool:
    """Whether it is spelt as the array that it comes from."""
    if node.op is memory.read:
        return not node.operands[1:] and root_of(node.operands[0]) is node.operands[0]
    return role_of(node.op) is Role.VIEW and is_memory(node.result)


class _Namer:
    def __init__(self, body: Block, is_adjoint: bool) -> None:
        self.is_adjoint = is_adjoint
        self.users: dict[Any, list[Node]] = defaultdict(list)
        self.becomes = {source: target for source, target, *_ in transfers(body)}
        for node in body.walk():
            for operand in node.operands:
                self.users[operand].append(node)
        tests: set[Node] = set()  # a check of a value says nothing about its role
        for node in reversed([x for x in body.walk() if role_of(x.op) is not Role.STORE]):
            later = [user for result in node.results for user in self.users[result]]
            if all(x.type.dtype == BOOL for x in node.results) or (later and tests >= {*later}):
                tests.add(node)
        for users in self.users.values():
            users.sort(key=tests.__contains__)
        variables = (var for block in body.blocks() for var in _own(block))
        self.vague: set[Var] = set()  # named by their role
        self.taken = set(map(_text, variables))

    def unique(self, name: str, mark: str = COUNTER) -> str:
        candidates = itertools.chain([name], (f"{name}{mark}{k}" for k in itertools.count(2)))
        self.taken.add(chosen := next(each for each in candidates if each not in self.taken))
        return chosen

    def _onward(self, var: Var) -> Iterator[tuple[Var, Node | None]]:
        """The values that this one goes into in turn, each with its first user."""
        for _ in range(LONGEST_NAME):
            yield var, (user := next(iter(self.users[var]), None))
            results = user.results if user else []
            if (later := self.becomes.get(var, next(iter(results), None))) is None:
                return
            var = later

    def _target(self, start: Var) -> str:
        """The first value with a name of the user's that this one goes into."""
        for var, user in self._onward(start):
            if var.name[:1] not in OPTIONAL:
                return var.name
            if user is not None and role_of(user.op) is Role.STORE:
                return _text(root_of(user.operands[0])) or "stored"
            if user is not None and user.op is CALL:
                return _layer(user)
        return "result"

    def _meaning(self, start: Var) -> str:
        """A value that a library function makes on the way has no expression of its own."""
        steps: set[str] = set()
        for var, user in self._onward(start):
            if var.meaning or user is None or user.origin != start.node.origin:  # type: ignore[union-attr]
                if var.meaning and steps == {"negative"}:
                    return negated(var.meaning)
                op: Any = start.node.op  # type: ignore[union-attr]
                noun = isinstance(op, ew.Elementwise) and op.noun
                within = f"the {noun or op.name} within {{}}"
                fitting = (text for ops, text in _STEPS if steps <= ops)
                return var.meaning and next(fitting, within).format(var.meaning)
            is_all = user.op is not views.index or _size(user.result) == _size(var)
            steps.add(user.op.name if is_all else "")
        return ""

    def _change(self, var: Var, user: Node) -> str:
        """The role of the right side of `+=` or `-=`."""
        if user.op is ew.negative and (later := self.users[user.result]):
            return "decrement" if self._change(user.result, later[0]) == "change" else ""
        return "change" if user.op is memory.accumulate and var is user.operands[1] else ""

    def _are_indices(self, start: Var) -> bool:
        for var, user in self._onward(start):
            if user is None or role_of(user.op) is not Role.VIEW:
                is_index = user and user.op.name in ("gather", "read") and var in user.operands[1:]
                return bool(is_index)
        return False

    def _role(self, var: Var, is_cotangent: bool) -> str:
        user, role = next(iter(self.users[var]), None), "value"
        is_tested = any(type_of(x).dtype != BOOL for x in var.node.operands)  # type: ignore[union-attr]
        if var.type.dtype == BOOL and self.is_adjoint and not is_tested:
            return "is_used"  # the flags of kinks come with names
        here = var.node.origin and var.node.origin.visible()[0]  # type: ignore[union-attr]
        if var.type.dtype == BOOL and here and not here.internal:
            return f"condition_{here.line}"
        if var.type.dtype == BOOL:
            role = "condition"
        elif user is not None and user.op is memory.write and var is user.operands[1]:
            return "d_" * is_cotangent + f"new_{self._target(var).removeprefix('d_')}"
        elif user is not None and not is_cotangent and (change := self._change(var, user)):
            role = change
        elif user is not None and _is_function_of_one(user) and not is_cotangent:
            own = user.results[0].name if user.op is not CALL else ""
            function = _layer(user) if user.op is CALL else user.op.name
            return f"{function if own[:1] in OPTIONAL else own}_input"
        elif user is not None and user.op is CALL and (own := _parameter(user, var)):
            return "d_" * is_cotangent + f"{_layer(user)}_input_{own.removeprefix('d_')}"
        elif user is not None and user.op is not IF:
            roles = _ROLES.get(user.op.name, ())
            position = user.operands.index(var)
            is_function = isinstance(user.op, ew.Elementwise) or user.op is CALL
            if role_of(user.op) is Role.VIEW and (noun := getattr(var.node.op, "noun", "")):  # type: ignore[union-attr]
                return "indices" if self._are_indices(var) else "d_" * is_cotangent + noun
            role = (
                roles[position] if position < len(roles) else "argument" if is_function else "part"
            )
        elif var.node is not None and self._target(var) == "result":
            return "d_result" if is_cotangent else "result"
        is_slope = self.is_adjoint and not is_cotangent
        target = "slope" if is_slope else self._target(var).removeprefix("d_")
        return "d_" * is_cotangent + f"{target}_{role}"

    def _share(self, start: Var) -> str:
        """For a value that is only added into one gradient."""
        ending, is_negated = "share", False
        for masked in (x.result for x in self.users[start] if x.op is ew.where):
            if _text(masked).startswith("d_"):
                return f"{_text(masked)}_unmasked"
        for var, user in self._onward(start):
            if _text(var).startswith("d_"):
                return f"{_text(var).removesuffix('_share')}_{'negated_' * is_negated}{ending}"
            if user is not None and user.op is memory.accumulate and len(self.users[var]) == 1:
                return f"{_text(root_of(user.operands[0]))}_{'negated_' * is_negated}{ending}"
            if var in self.becomes and user is None:
                continue
            if user is None or len(self.users[var]) > 1 or user.op.name not in _LINEAR:
                break
            ending = "terms" if user.op.name == "sum" else ending
            is_negated ^= user.op in (ew.negative, ew.subtract) and var is user.operands[-1]
        return ""

    def name(self, node: Node) -> None:
        makers = (x.node.op for x in mentioned(node.operands) if x.node)
        cotangent = _cotangent_among(node) if self.is_adjoint or PULLBACK in makers else ""
        for var in node.results:
            if var.name or not (var.type.is_value or var.type.is_reference):
                continue
            name = _description(node, self.vague) if var is node.results[0] else ""
            name = name or (_later_result(node, var) if node.op is CALL else "")
            if cotangent and node.op in (ew.multiply, ew.times, ew.divide, ew.over, ew.negative):
                name = self._share(var) or f"{cotangent.removesuffix('_scaled')}_scaled"
            elif cotangent and node.op in (ew.add, ew.subtract):
                name = self._share(var) or f"{cotangent.removesuffix('_sum')}_sum"
                whole = name.removesuffix("_share")
                name = whole if whole in map(_text, node.operands) else name
            is_plain = node.op is CALL or all(
                x.name[:1] not in OPTIONAL for x in mentioned(node.operands)
            )
            is_long = len(name) > (
                LONGEST_OF_GIVEN_NAMES if is_plain else LONGEST_NAME + 6 * bool(cotangent)
            )
            if (
                not name
                or (is_long and not name.endswith(("_scaled", "_share", "_terms", "_unmasked")))
                or (cotangent and not name.startswith("d_"))
            ):
                name = self._role(var, bool(cotangent))
                self.vague.add(var)
            if self.is_adjoint:
                var.meaning = OPTIONAL  # a value of the forward pass may happen to have this name
            else:
                is_clear = name in ("result", "count") or (
                    var not in self.vague and _says_it_all(node)
                )
                var.meaning = "" if is_clear else self._meaning(var)
            # Most of an adjoint's values are never printed, so their numbers would have gaps.
            is_unprinted = self.is_adjoint or _is_whole_or_view(node)
            is_free = is_unprinted or (name == "result" and not self.users[var])
            var.name = OPTIONAL + (name if is_free else self.unique(name))
            if var.name != OPTIONAL + name:  # a description with a counter in it would be a riddle
                self.vague.add(var)


def _own(block: Block) -> Sequence[Var]:
    return [*block.params, *(var for node in block.nodes for var in node.results)]


def _in_order(block: Block) -> Iterator[Var]:
    """As they get their values."""
    yield from block.params
    for node in block.nodes:
        for region in node.regions:
            yield from _in_order(region)
        yield from node.results


def _tell_apart(body: Block, namer: _Namer) -> None:
    """A name of the user's that stands for several values is numbered."""
    versions = Partition()
    for source, target, *_ in transfers(body):
        branch = target.node if target.node and target.node.op is IF else None
        is_earlier = branch and getattr(source, "node", None) not in set(branch.walk())
        if isinstance(source, Var) and source.name == target.name and not is_earlier:
            versions.union(source.ancestor, target.ancestor)
    stores = ((k, x) for k, x in enumerate(body.walk()) if role_of(x.op) is Role.STORE)
    last_store = {root_of(node.operands[0]): position for position, node in stores}
    for position, node in enumerate(body.walk()):  # an array, its first content and its last
        first, others = next(iter(node.operands), None), node.operands[1:]
        if not isinstance(first, Var):
            continue
        if node.op is memory.read and first.is_input and not first.type.shape:
            node.result.name = first.name and f"{OPTIONAL}old_{first.name.lstrip(OPTIONAL)}"
        elif node.op in (memory.new, memory.read) and first.name == node.result.name:
            if node.op is memory.read and position < last_store.get(first, -1):
                if first.type.shape and first.name[:1] not in OPTIONAL and not others:
                    node.result.name = OPTIONAL + namer.unique(f"old_{first.name}")
                    node.result.meaning = ""  # which told how the array began
                continue
            versions.union(first.ancestor, node.result.ancestor)
        elif node.op is memory.write and len(others) == 1 and _text(others[0]) == first.name != "":
            others[0].name = f"new_{first.name}"  # type: ignore[union-attr]
    chosen: dict[Any, str] = {}
    is_held: set[str] = set()
    for var in _in_order(body):
        is_index = var.node is None and var.type.is_scalar and var.type.dtype.kind == "i"
        if var.name[:1] in OPTIONAL or is_index:
            continue
        key = versions.find(var.ancestor), var.name
        if key not in chosen:
            chosen[key] = namer.unique(var.name, VERSION) if var.name in is_held else var.name
        is_held.add(var.name)
        var.name = chosen[key]


def name_lists(body: Block) -> Block:
    """In place. The frontend makes the storage of a list before it knows the list's name."""
    flows = Partition()
    pairs = [(a, b) for a, b, *_ in transfers(body) if isinstance(a, Var)]
    for pair in pairs:
        flows.union(*pair)
    ends = [var for pair in pairs for var in pair]
    given = {
        flows.find(x): x.name for x in ends if x.name[:1] not in OPTIONAL and x.name != "items"
    }
    for var in (var for var in ends if var.name == "items"):
        var.name = given.get(flows.find(var), var.name)
    return body


def name_values(body: Block, is_adjoint: bool = False) -> Block:
    """In place, before differentiation unless it `is_adjoint`."""
    for branch in reversed([node for node in body.walk() if node.op is IF and not is_adjoint]):
        for var in (var for var in branch.results if var.name in ("", "result")):
            var.name = _joined(branch, var) or var.name
    namer = _Namer(body, is_adjoint)
    if not is_adjoint:
        _tell_apart(body, namer)
    for node in body.walk():
        namer.name(node)
    return body


def unname_views(body: Block) -> Block:
    """In place, for native code. A view with a name is not merged with the views of it."""
    for node in body.walk():
        if node.op in (views.index, views.transpose):
            node.result.name = ""
    return body


def bundle_names(body: Block) -> dict[Node, str]:
    """For what each call saves."""
    counts: Counter[str] = Counter()
    names = {}
    for call in (node for node in body.walk() if node.op is CALL):
        counts[name := f"{_layer(call)}_saved"] += 1
        names[call] = name if counts[name] == 1 else f"{name}_{counts[name]}"
    return names
