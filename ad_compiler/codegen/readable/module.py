"""A whole program as one Python module: helpers, constants, forwards, adjoints and the caller."""

from __future__ import annotations

import builtins
import inspect
import linecache
import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import gast

from ad_compiler.codegen.readable import glosses, grouping, naming, syntax, variants
from ad_compiler.codegen.readable.checks import without_implicit_checks
from ad_compiler.codegen.readable.idioms import with_idioms
from ad_compiler.codegen.readable.masks import with_flags_as_arguments
from ad_compiler.codegen.readable.statements import Writer, definition, is_spelt
from ad_compiler.codegen.readable.syntax import (
    Tree,
    assign,
    dtype_text,
    expression,
    name,
    one_or_tuple,
)
from ad_compiler.codegen.readable.wrapping import MOST_COMMENT_LINES, WIDTH, wrapped
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import (
    CALL,
    OPTIONAL,
    Block,
    Function,
    Var,
    defined,
    type_of,
)
from ad_compiler.ir.origin import CompileError, Origin
from ad_compiler.ir.types import SEQUENCE
from ad_compiler.primitives import helpers, memory
from ad_compiler.primitives.complexes import as_pairs

# The back end that runs a module gives it these.
_SUPPLIED = ("call_external", "external_result", "hand_over", "report_state")
_UNNAMED = "unnamed"
_LEGEND = '''"""`f_forward` computes `f`, and gives in `saved` what `f_adjoint` needs of its work.

`f_adjoint` goes through the same lines backwards. `d_x` is the gradient by `x`.
{}"""
'''
# By a pattern that the functions may have.
_NOTES = {
    r"times\(": "Read `times(d, a)` as `d * a`. It keeps out a discarded inf or NaN.\n",
    r"over\(": "Read `over(d, a)` as `d / a`. It keeps out a discarded division by zero.\n",
    r"masked_matmul\(": "Read `masked_matmul(a, b, side)` as `a @ b`, with the same care.\n",
    "_v2": "`x_v2` is the second value that the function calls `x`.\n",
    "_share": "`d_x_share` is a part of `d_x`, which joins the rest later.\n",
    r"\bd_\w+_total\b": "`d_x_total` is all of `d_x`, while that name is still in use.\n",
    r"\bold_": "`old_x` is a copy of `x` from before it was written to.\n",
    "_unmasked": "`d_x_unmasked` is `d_x`, or a share of it, before discarded places are zeroed.\n",
    "_negated_": "A `negated` share is subtracted.\n",
    r"\bd_\w+_scaled =": "`d_x_scaled` is a multiple of `d_x`, on its way to other gradients.\n",
    r"\bfinal_": "`final_x` is a copy of `x` as a loop has left it.\n",
    "_is_used": "`x_is_used` tells a computed zero from the gradient by a discarded value.\n",
    r"_type = \d": "`x_type` is a code for the type of `x`, which decides what may raise.\n",
}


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


class Module:
    def __init__(self, prune: Any, constant_names: Mapping[float, str]) -> None:
        self.prune, self.constants = prune, glosses.telling(constant_names)
        self.homes: dict[str, set[str]] = {}  # the files that each pair's lines are in, by name
        self.versions: dict[str, dict[str, str]] = {}  # the adjoints of each, by their names
        self.names = {"math", "special", "warnings", "_", *helpers.NAMESPACE, *_SUPPLIED}
        self.tables: dict[memory.Literal, str] = {}
        self.exceptions: dict[type, str] = {}
        self.captions: dict[str, Origin] = {}
        self.risky: set[Any] = set()  # the lines at which NumPy may raise
        self.signatures: dict[Function, Signature] = {}
        self.own_names: dict[Any, str] = {}  # by the texts of a pair, and the end of the name
        # These are by the name of a function.
        self.texts: dict[str, str] = {}
        self.kinds: dict[str, str] = {}
        self.parameters: dict[str, list[str]] = {}
        self.mentions: set[str] = set()  # every name in any function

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
        text = syntax.comment(f"{here.label()}  {_statement(here)}").value.id
        self.captions.setdefault(text, origin)
        return text[2:]

    def signature(self, function: Function) -> Signature:
        return self.signatures[function]

    def write_callees(self, body: Block) -> None:
        """Each function after those that it calls, and with its adjoint."""
        calls = [node for node in body.walk() if node.op is CALL]
        # An adjoint is left over only if nothing needs its forward function.
        for call in sorted(calls, key=lambda each: each.attrs["function"].is_adjoint):
            function = call.attrs["function"]
            if function not in self.signatures and not is_spelt(function):
                self.write(function, call.origin)

    def write(self, function: Function, site: Origin | None, is_main: bool = False) -> None:
        """Functions that come out as the same text are written once."""
        pair = [function, function.adjoint] if function.adjoint else [function]
        for each in pair:
            self.write_callees(each.body)
        trees: dict[Function, Tree] = {}
        for each in reversed(pair):  # a forward function saves only what its adjoint uses
            trees[each] = self._definition(each, is_main)
        printed = list(naming.variables(list(trees.values())))
        blocks = (block for each in pair for block in each.body.blocks())
        naming.close_gaps({*printed, *(x for block in blocks for x in defined(block))}, printed)
        meanings = glosses.meanings(each.body for each in pair)
        texts, names = [], dict[Var, str]()
        for each in pair:
            naming.take_names(trees[each], names)
            names = naming.give_names(trees[each], self.names)
            glosses.explain(
                trees[each], names, meanings | self.constants if each.is_adjoint else {}
            )
            texts.append(self._text(trees[each]))
        stem = function.name.removesuffix("_forward") if function.adjoint else function.name
        suffixes = ["_forward", "_adjoint"] if function.adjoint else [""]
        key = stem, is_main, *texts
        if (key, suffixes[0]) not in self.own_names:
            taken = {x.removesuffix(end) for x in self.names for end in suffixes if x.endswith(end)}
            own_lines = ([*x.origin.chain()][-1] for x in function.body.walk() if x.origin)
            files = {origin.file for origin in own_lines} or {""}
            if self.homes.setdefault(stem, files) is not files and self.homes[stem] & files:
                note = variants.note(stem, site, texts[-1], self.versions[stem])
                texts = [variants.with_note(text, note) for text in texts]
            earlier, stem = self.versions.setdefault(stem, {}), naming.unused_name(stem, taken)
            earlier[stem] = texts[-1]
            for each, suffix, text in zip(pair, suffixes, texts, strict=True):
                own = self.global_name(stem + suffix)
                self.parameters[own] = [x.id for x in trees[each].args.args]
                self.parameters[own] *= trees[each].args.vararg is None
                self.texts[own] = self._wrapped(text.replace(f"def {_UNNAMED}(", f"def {own}(", 1))
                self.kinds[own] = "adjoint" if each.is_adjoint else "main" if is_main else "forward"
                self.own_names[key, suffix] = own
        for each, suffix in zip(pair, suffixes, strict=True):
            self.signatures[each] = self.signatures[each]._replace(name=self.own_names[key, suffix])

    def _definition(self, function: Function, is_main: bool) -> Tree:
        """The two functions of a whole derivative pass each other one tuple, which is made here."""
        packs = function.is_whole and function.adjoint is not None
        unpacks = function.is_whole and function.is_adjoint
        kept = self.signatures[function.adjoint].saved if packs else []  # type: ignore[index]
        results = function.body.results
        count = len(results) - function.saved * packs
        results = [*results[:count], *(results[count + k] for k in kept)]
        body = Block(function.body.params, function.body.nodes, results)
        body = with_flags_as_arguments(body)
        body = with_idioms(body) if function.is_adjoint else body
        body = without_implicit_checks(body, self.prune, self.risky)
        writer = Writer(
            body, self, is_apart=is_main or not (function.is_whole or function.is_adjoint)
        )
        lines = writer.block(body, None)
        given = writer.results[:count] + [tuple(writer.results[count:])] * packs
        if lines and syntax.is_comment(lines[-1]) and all(isinstance(x, gast.Name) for x in given):
            lines.pop()
        for k, wanted in enumerate(function.result_names):
            if wanted != "d" and getattr(getattr(given[k], "id", None), "name", "") != wanted:
                lines.append(assign(name(gradient := Var(type_of(results[k]), wanted)), given[k]))
                given[k] = name(gradient)
        if given or is_main or not lines:
            lines.append(
                gast.Return(syntax.tree_of(tuple(given)) if is_main else one_or_tuple(given))
            )
        used = naming.prune(lines)
        saved_count = function.saved * unpacks
        cotangents = body.params[saved_count:] if unpacks else []
        passed = _with_extents_read(lines, body.params, used, cotangents)
        positions = [k for k, param in enumerate(body.params) if param in passed]
        saved = [k for k in positions if k < saved_count]
        parameters = [body.params[k] for k in positions[len(saved) :]]
        if unpacks:
            parameters.insert(0, record := Var(SEQUENCE, "saved"))
            fields = syntax.tree_of(tuple(name(body.params[k]) for k in saved))
            lines[:0] = [assign(fields, name(record))] * bool(saved)
        self.signatures[function] = Signature("", positions[len(saved) :], saved)
        return definition(_UNNAMED, parameters, lines)

    def _text(self, tree: Tree) -> str:
        grouping.roll_calls(tree, lambda callee: self.parameters.get(callee, ()))
        grouping.star_runs(tree)
        grouping.unpack_pairs(tree)
        self.mentions.update(x.id for x in gast.walk(tree) if isinstance(x, gast.Name))
        text = gast.unparse(gast.fix_missing_locations(tree))
        return "\n".join(map(_without_outer_parentheses, text.splitlines()))

    def _wrapped(self, text: str) -> str:
        lines = []
        for line in text.splitlines():
            lines += (parts := wrapped(line))
            if line.strip() in self.captions:  # which may have been broken
                self.captions.setdefault(parts[0].strip(), self.captions[line.strip()])
        return "\n".join(lines) + "\n"

    def preamble(self) -> list[str]:
        used = set(self.mentions)
        texts: dict[str, str] = {}
        functions = {key: x for key, x in helpers.NAMESPACE.items() if inspect.isfunction(x)}
        while missing := used.intersection(functions).difference(texts):
            for key in missing:
                texts[key] = _without_annotations(functions[key])
                used.update(x.id for x in gast.walk(gast.parse(texts[key])) if _is_read(x))
        if "CompileError" in used:
            self.exception(CompileError)
        standard = "".join(
            f"import {module}\n" for module in ("math", "warnings") if module in used
        )
        imports = "import ml_dtypes\n" * ("ml_dtypes" in used)
        imports += "import numpy as np\n" + "import scipy\n" * ("scipy" in used)
        imports += "from scipy import special\n" * ("special" in used)
        parts = ["\n".join(filter(None, [standard, imports]))]
        parts += (texts[key] for key in functions if key in texts)
        for error, own in self.exceptions.items():
            base = "Warning" if issubclass(error, Warning) else "Exception"
            parts.append(f"class {own}({base}):\n    pass\n")
        return parts + [
            f"{own} = {_array_text(literal.array)}\n" for literal, own in self.tables.items()
        ]


def _statement(origin: Origin) -> str:
    """Its line, with as many of those that continue it as a caption has room for."""
    text, number = origin.text, origin.line
    while len(text) < MOST_COMMENT_LINES * WIDTH and (text.endswith("\\") or _is_open(text)):
        if not (more := linecache.getline(origin.file, number := number + 1).strip()):
            break
        text = text.removesuffix("\\").rstrip() + " " * (text[-1] not in "([") + more
    return text


def _is_open(text: str) -> bool:
    return "#" not in text and sum(map(text.count, "([{")) > sum(map(text.count, ")]}"))


def _without_outer_parentheses(line: str) -> str:
    """`return (a, b)` as people write it."""
    head, found, rest = line.partition("return (")
    if found and not head.strip() and isinstance(gast.parse(f"({rest}").body[0].value, gast.Tuple):
        return f"{head}return {rest[:-1]}" if rest != ")" and not rest.endswith(",)") else line
    return line


def _with_extents_read(
    lines: list[Tree], params: list[Var], used: set[Var], cotangents: list[Var]
) -> set[Var]:
    """The parameters that must be passed, once `lines` read what extents they can from arrays."""
    passed = {param for param in params if param in used or param in cotangents}
    reads = []
    for array in [x for x in params if x in passed] + ([] if cotangents else params):
        found: dict[Any, int] = {}
        for axis, extent in enumerate(array.type.shape):
            if isinstance(extent, sizes.Size) and extent.atom in passed:
                found.setdefault(extent.atom, axis)
        if len(found) == 1:
            ((extent, axis),) = found.items()
            if not (extent.name or axis or array.name[:1] in OPTIONAL or array in cotangents):
                extent.name = f"{OPTIONAL}len_{array.name}" * (array.name[:2] != "d_")
            reads.append(assign(name(extent), expression("x.shape[k]", x=name(array), k=axis)))
        elif found:
            by_axis = {axis: extent for extent, axis in found.items()}
            targets = (name(by_axis.get(axis, "_")) for axis in range(array.type.rank))
            reads.append(assign(one_or_tuple(targets), expression("x.shape", x=name(array))))
        passed = passed.difference(found).union([array] if found else [])
    lines[:0] = reads
    return passed


def _is_read(tree: Tree) -> bool:
    return isinstance(tree, gast.Name) and isinstance(tree.ctx, gast.Load)


def _without_annotations(function: Any) -> str:
    (tree,) = gast.parse(inspect.getsource(function)).body
    for node in gast.walk(tree):
        if isinstance(node, gast.FunctionDef):
            node.returns, node.decorator_list = None, []
        elif isinstance(node, gast.Name):
            node.annotation = None
    return (
        "\n".join(part for line in gast.unparse(tree).splitlines() for part in wrapped(line)) + "\n"
    )


def _array_text(array: Any) -> str:
    if array.dtype.kind == "c":  # Python reads no literal of an infinite part, or of a -0.0
        return f"{_array_text(as_pairs(array))}.view(np.{array.dtype.name})[..., 0]"
    items = (
        ", ".join(map(repr, array.ravel().tolist()))
        .replace("nan", "np.nan")
        .replace("inf", "np.inf")
    )
    lines = textwrap.fill(items, 96, initial_indent="    ", subsequent_indent="    ")
    return f"np.array([\n{lines}\n], {dtype_text(array.dtype)}).reshape({array.shape})"


def readable(
    body: Block, function_name: str, prune: Any, constant_names: Mapping[float, str]
) -> Readable:
    """`prune` removes dead code from a block: omitted checks leave some."""
    module, main = Module(prune, constant_names), Function(function_name, body)
    module.write(main, None, is_main=True)
    parts = {
        kind: "\n\n".join(text for own, text in module.texts.items() if module.kinds[own] == kind)
        for kind in ("forward", "adjoint", "main")
    }
    pairs = parts["forward"] + parts["adjoint"]
    notes = "".join(note for text, note in _NOTES.items() if re.search(text, pairs))
    has_derivative = any(function.is_whole for function in module.signatures)
    return Readable(
        f"{_LEGEND.format(notes)}\n" * bool(parts["adjoint"])
        + "\n\n".join([*module.preamble(), *filter(None, parts.values())]),
        "\n\n".join(filter(None, [parts["forward"], "" if has_derivative else parts["main"]])),
        parts["adjoint"],
        module.signatures[main],
        module.signatures,
        {own: error for error, own in module.exceptions.items()},
        module.captions,
    )
