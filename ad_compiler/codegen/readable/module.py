"""A whole program as one Python module: helpers, constants, forwards, adjoints and the caller."""

from __future__ import annotations

import builtins
import inspect
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import gast
import numpy as np

from ad_compiler.codegen.readable import naming, syntax
from ad_compiler.codegen.readable.statements import Writer, definition, line_of
from ad_compiler.codegen.readable.syntax import Tree, assign, expression, name, one_or_tuple
from ad_compiler.ir import sizes
from ad_compiler.ir.builder import Rewriter
from ad_compiler.ir.nodes import (
    CHECKPOINT,
    CUSTOM,
    Block,
    Const,
    Function,
    Node,
    Var,
    direct_uses,
    mentioned,
    type_of,
)
from ad_compiler.ir.origin import Origin
from ad_compiler.ir.types import INT64, SEQUENCE, Type
from ad_compiler.primitives import helpers, memory, reductions, views
from ad_compiler.primitives.elementwise import Elementwise

_HELPERS = {key: value for key, value in vars(helpers).items() if inspect.isfunction(value)}


class Signature(NamedTuple):
    """`positions` are those of the IR's parameters that the Python function takes."""

    name: str
    positions: list[int]
    saved: list[int]  # of an adjoint: which of the saved values it uses


@dataclass
class Readable:
    """`main` takes the program's parameters at `positions`, and gives a tuple of its results."""

    text: str
    forward: str
    adjoint: str
    main: Signature
    signatures: dict[Function, Signature]
    exceptions: dict[str, type]  # the user's own classes, which the text only has stand-ins for
    captions: dict[str, Origin]  # by the text of each comment


def _is_implicit(node: Node) -> bool:
    is_check = node.op is memory.check
    return is_check and node.attrs["implicit"] and not isinstance(node.operands[0], Const)


def _subjects(check: Node) -> set[Var]:
    """The arrays and sizes that a check is about."""
    found, pending = set(), list(mentioned(check.operands[:1]))
    while pending:
        if (var := pending.pop()) not in found:
            found.add(var)
            if (node := var.node) is None:
                continue
            # A count stands for itself: an operation on what was counted does not check it.
            is_derived = isinstance(node.op, Elementwise) or node.op is reductions.max
            if is_derived or var.type != Type(INT64, ()):
                pending += mentioned(node.operands)
    return found


def _given(nodes: Iterable[Node]) -> set[tuple[Any, Var]]:
    """The arrays and sizes that NumPy sees, each with its line."""
    return {(line_of(node.origin), var) for node in nodes for var in direct_uses(node)}


class _Unchecked(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.originals: dict[Node, Node] = {}

    def visit(self, node: Node) -> None:
        if not _is_implicit(node):
            self.originals[self.copy(node)] = node


def _needed_anyway(body: Block, prune: Any) -> list[Node]:
    """What is still computed with no implicit check to need it. Only that can stand in for one."""
    if not any(map(_is_implicit, body.walk())):
        return []
    unchecked = _Unchecked()
    return [unchecked.originals[node] for node in prune(unchecked.region(body)).walk()]


class _Plain(Rewriter):
    """Without the checks that NumPy makes by itself, and the regions that only rules care about."""

    def __init__(self, needed: list[Node], risky: set[Any]) -> None:
        super().__init__()
        self.risky = risky
        others = (node for node in needed if not isinstance(node.op, Elementwise))
        self.checking = _given(node for node in others if node.op is not memory.check)
        stores = (memory.write, memory.accumulate)
        picking = (memory.gather, memory.read, *stores)
        self.picking = _given(
            node
            for node in needed
            if node.op in picking and len(node.operands) > 1 + (node.op in stores)
        )
        self.indexed = {
            (line_of(node.origin), item.position, extent)
            for node in needed
            if node.op is views.index
            for item, extent in zip(
                filter(None, node.attrs["items"]), type_of(node.operands[0]).shape, strict=True
            )
            if isinstance(item, views.At)
        }

    def _is_made_anyway(self, check: Node) -> bool:
        if "index" not in check.attrs:
            given = self.picking if check.attrs["error"] is IndexError else self.checking
            return any((line_of(check.origin), var) in given for var in _subjects(check))
        # Simplification may have dropped the indexing, or moved it to a longer axis.
        position, extent = check.attrs["index"]
        spellings = position, sizes.wrap(position, extent)
        return any((line_of(check.origin), each, extent) in self.indexed for each in spellings)

    def visit(self, node: Node) -> None:
        if node.op in (CUSTOM, CHECKPOINT):
            self.bind(node.results, self.splice(node.regions[0], self.operands(node.operands)))
        elif _is_implicit(node) and self._is_made_anyway(node):
            self.risky.add(line_of(node.origin))
        else:
            self.copy(node)


class Module:
    def __init__(self, prune: Any) -> None:
        self.prune = prune
        self.names = {"np", "special", "warnings", "_", *_HELPERS}
        self.tables: dict[memory.Literal, str] = {}
        self.exceptions: dict[type, str] = {}
        self.captions: dict[str, Origin] = {}
        self.risky: set[Any] = set()  # the lines at which NumPy may raise
        self.signatures: dict[Function, Signature] = {}
        self.trees: dict[Function, Tree] = {}

    def global_name(self, wanted: str) -> str:
        """Never a builtin's, which it would hide from every function of the module."""
        self.names.add(chosen := naming.unused_name(wanted, self.names.union(vars(builtins))))
        return chosen

    def table(self, literal: memory.Literal) -> str:
        if literal not in self.tables:
            self.tables[literal] = self.global_name("TABLE")
        return self.tables[literal]

    def exception(self, error: type) -> str:
        if getattr(builtins, error.__name__, None) is error:
            return error.__name__
        if error not in self.exceptions:
            self.exceptions[error] = self.global_name(error.__name__)
        return self.exceptions[error]

    def caption(self, origin: Any) -> str:
        here = origin.visible()[0]
        text = syntax.comment(f"{here.label()}  {here.text}").value.id
        self.captions.setdefault(text, origin)
        return text[2:]

    def signature(self, function: Function, is_main: bool = False) -> Signature:
        if function not in self.signatures:
            self._write(function, is_main)
        return self.signatures[function]

    def _write(self, function: Function, is_main: bool) -> None:
        wanted = self.signature(function.adjoint).saved if function.adjoint else []
        results = function.body.results
        count = len(results) - (function.saved if function.adjoint else 0)
        results = [*results[:count], *(results[count + k] for k in wanted)]
        body = Block(function.body.params, function.body.nodes, results)
        body = _Plain(_needed_anyway(body, self.prune), self.risky).region(body)
        writer = Writer(self.prune(body), self, is_main)
        lines = writer.block(body, None)
        kept = [tuple(writer.results[count:])] if function.adjoint else []
        given = writer.results[:count] + kept
        lines.append(gast.Return(syntax.tree_of(tuple(given)) if is_main else one_or_tuple(given)))
        used = naming.prune(lines)
        saved_count = function.saved if function.is_adjoint else 0
        cotangents = body.params[saved_count:] if function.is_adjoint else ()
        is_passed = [param in used or param in cotangents for param in body.params]
        arrays = [
            p for p, passed in zip(body.params, is_passed, strict=True) if passed or not cotangents
        ]
        for position, param in enumerate(body.params):
            places = (
                (x, k) for x in arrays for k, n in enumerate(x.type.shape) if n == sizes.of(param)
            )
            if param in used and (place := next(places, None)):
                lines.insert(
                    0, assign(name(param), expression("x.shape[k]", x=name(place[0]), k=place[1]))
                )
                is_passed[position], is_passed[body.params.index(place[0])] = False, True
        positions = [k for k, passed in enumerate(is_passed) if passed]
        saved = [k for k in positions if k < saved_count]
        parameters = [body.params[k] for k in positions[len(saved) :]]
        if function.is_adjoint:
            parameters.insert(0, record := Var(SEQUENCE, "saved"))
            if saved:
                lines.insert(
                    0,
                    assign(
                        syntax.tree_of(tuple(name(body.params[k]) for k in saved)), name(record)
                    ),
                )
        own_name = self.global_name(function.name)
        self.signatures[function] = Signature(own_name, positions[len(saved) :], saved)
        self.trees[function] = definition(own_name, parameters, lines)

    def text_of(self, function: Function) -> str:
        tree = self.trees[function]
        naming.give_names(tree, self.names)
        text = gast.unparse(gast.fix_missing_locations(tree))
        return "\n".join(map(_without_outer_parentheses, text.splitlines())) + "\n"

    def preamble(self, functions: str) -> list[str]:
        used = _helpers_in(functions)
        sources = [_without_annotations(_HELPERS[key]) for key in _HELPERS if key in used]
        needs_scipy = any("special." in text for text in (functions, *sources))
        parts = ["import numpy as np\n" + "from scipy import special\n" * needs_scipy, *sources]
        parts[0] = "import warnings\n\n" * ("warnings.warn(" in functions) + parts[0]
        for error, own in self.exceptions.items():
            base = "Warning" if issubclass(error, Warning) else "Exception"
            parts.append(f"class {own}({base}):\n    pass\n")
        return parts + [
            f"{own} = {_array_text(literal.array)}\n" for literal, own in self.tables.items()
        ]


def _without_outer_parentheses(line: str) -> str:
    """`return (a, b)` as people write it."""
    head, found, rest = line.partition("return (")
    if found and not head.strip() and isinstance(gast.parse(f"({rest}").body[0].value, gast.Tuple):
        return f"{head}return {rest[:-1]}" if rest != ")" and not rest.endswith(",)") else line
    return line


def _helpers_in(text: str) -> set[str]:
    direct = {
        key
        for key in _HELPERS
        if f"{key}(" in text.replace(f".{key}(", "").replace(f"un{key}(", "")
    }
    called = (_HELPERS[key].__code__.co_names for key in direct)
    return direct.union(other for names in called for other in names if other in _HELPERS)


def _without_annotations(function: Any) -> str:
    (tree,) = gast.parse(inspect.getsource(function)).body
    for node in gast.walk(tree):
        if isinstance(node, gast.FunctionDef):
            node.returns = None
        elif isinstance(node, gast.Name):
            node.annotation = None
    return gast.unparse(tree) + "\n"


def _array_text(array: Any) -> str:
    items = (
        ", ".join(map(repr, array.ravel().tolist()))
        .replace("nan", "np.nan")
        .replace("inf", "np.inf")
    )
    lines = textwrap.fill(items, 96, initial_indent="    ", subsequent_indent="    ")
    return f"np.array([\n{lines}\n], np.{np.dtype(array.dtype).name}).reshape({array.shape})"


def readable(body: Block, function_name: str, prune: Any) -> Readable:
    """`prune` removes dead code from a block: omitted checks leave some."""
    module, main = Module(prune), Function(function_name, body)
    signature = module.signature(main, is_main=True)
    adjoints = [function.adjoint for function in module.trees if function.adjoint]
    forwards = [
        function for function in module.trees if function is not main and function not in adjoints
    ]
    texts = {function: module.text_of(function) for function in (*forwards, *adjoints, main)}
    functions = "\n\n".join(texts.values())
    return Readable(
        "\n\n".join([*module.preamble(functions), functions]),
        "\n\n".join(texts[function] for function in forwards or [main]),
        "\n\n".join(texts[function] for function in adjoints),
        signature,
        module.signatures,
        {own: error for error, own in module.exceptions.items()},
        module.captions,
    )
